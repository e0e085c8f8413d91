from contextlib import ExitStack

import numpy as np
import pytest

from gpusvm.solver import overriding
from tests.devices import emulated_gpu, has_gpu


@pytest.fixture
def emulator():
    """The EmulatedRuntime behind device="cuda", even where there is a GPU. It counts launches and memory."""
    with emulated_gpu(checked=False) as runtime:
        yield runtime


@pytest.fixture
def cuda():
    """ "cuda": a real GPU if there is one, and otherwise the emulator."""
    if has_gpu():
        yield "cuda"
    else:
        with emulated_gpu(checked=False):
            yield "cuda"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Runs a test on each back end."""
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def override():
    """A function that sets fields of the solver's `Overrides` until the test ends."""
    with ExitStack() as stack:
        yield lambda **choices: stack.enter_context(overriding(**choices))


class Trace(list):
    def of(self, kind):
        return [event for event in self if event.kind == kind]

    def counts(self, kind):
        return [event.count for event in self.of(kind)]


@pytest.fixture
def trace(override):
    """The events of the test's fits and predictions."""
    events = Trace()
    override(trace=events.append)
    return events


@pytest.fixture
def rng(request):
    """Other data for each of the emulator's orders."""
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    return np.random.default_rng(int(parameters.get("backend") == "emulated1"))

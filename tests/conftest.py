import pytest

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

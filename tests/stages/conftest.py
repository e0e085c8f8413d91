import numpy as np
import pytest

from gpusvm.backends import open_backend
from gpusvm.backends.cuda import discovery
from tests.devices import emulated_gpu, has_gpu


@pytest.fixture(params=["cpu", "emulated0", "emulated1", pytest.param("gpu", marks=pytest.mark.cuda)])
def backend(request):
    """The CPU back end, CUDA on the checked emulator in two orders of blocks and warps, and a real GPU."""
    if request.param == "cpu":
        yield open_backend("cpu")
    elif request.param != "gpu":
        with emulated_gpu(seed=int(request.param[-1])):
            yield discovery.open_gpu(0)
    elif has_gpu():
        yield discovery.open_gpu(0)
    else:
        pytest.skip("no GPU")


@pytest.fixture
def rng(request):
    """Other data for each of the emulator's orders."""
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    return np.random.default_rng(int(parameters.get("backend") == "emulated1"))

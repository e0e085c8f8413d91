"""`CupyRuntime`: against CuPy's own classes where they need no driver, and on a GPU where there is one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest import mock

import cupy
import numpy as np
import pytest
from cupy.cuda.runtime import CUDARuntimeError

import gpusvm
from gpusvm.backends.cuda import arrays, discovery
from gpusvm.backends.cuda.runtime import CupyRuntime
from gpusvm.backends.layout import JOB
from tests.cuda.reference import blobs
from tests.devices import has_gpu

CALLS = {
    "free_memory": lambda runtime: runtime.free_memory(),
    "pooled": lambda runtime: runtime.allocate(8),
    "large": lambda runtime: runtime.allocate(1 << 30),
    "on host": lambda runtime: runtime.allocate(8, on_host=True),
    "write": lambda runtime: runtime.write(4096, np.zeros(1)),
    "read": lambda runtime: runtime.read(4096, np.zeros(1)),
    "synchronize": lambda runtime: runtime.synchronize(),
    "compile": lambda runtime: runtime.compile("__global__ void nothing() {}", "nothing"),
}


@pytest.fixture
def driverless():
    """A runtime that does not stop at choosing its device."""
    with mock.patch.object(cupy.cuda, "MemoryPool"):
        runtime = CupyRuntime(0)
    runtime._device = nullcontext()
    return runtime


@pytest.fixture
def gpu():
    if not has_gpu():
        pytest.skip("no GPU")
    return discovery.kernels_for(0).runtime


@pytest.mark.parametrize("call", CALLS)
def test_cupy_accepts_each_call_as_far_as_the_driver(driverless, call):
    if discovery._driver() is not None:
        pytest.skip("these made-up addresses must not reach a driver")
    with pytest.raises(CUDARuntimeError, match="InsufficientDriver"):
        driverless._pool = cupy.cuda.MemoryPool()
        CALLS[call](driverless)


@pytest.mark.parametrize(("status", "error"), [(2, MemoryError), (700, CUDARuntimeError)])
def test_only_a_full_device_is_a_memory_error(driverless, status, error):
    with mock.patch.object(cupy.cuda, "Memory", side_effect=CUDARuntimeError(status)), pytest.raises(error):
        driverless.allocate(1 << 30)


def test_a_launch_passes_each_argument_by_value_on_the_default_stream(driverless):
    job = np.array([(1, 2, 3, 4, 5, 6, 7, 8, 9)], JOB)
    with mock.patch.object(cupy, "RawModule") as module:
        driverless.compile("", "kernel")((3, 2), 64, (job, np.uint64(2**63), np.int32(5)))
    (grid, block, (struct, *scalars)), options = module().get_function().call_args
    assert (grid, block, options["stream"].ptr) == ((3, 2), (64,), 0)
    assert (type(struct), struct.size, struct.tobytes()) == (np.ndarray, 1, job.tobytes())
    assert [type(scalar) for scalar in scalars] == [np.uint64, np.int32]


@pytest.mark.cuda
@pytest.mark.parametrize(("size", "on_host"), [(5, False), (5, True), (40 << 20, False)])
def test_memory_of_each_kind_holds_what_was_written(gpu, size, on_host):
    values = np.arange(size, dtype=np.float64)
    assert np.array_equal(arrays.read(gpu, arrays.upload(gpu, values.copy(), on_host)), values)


@pytest.mark.cuda
def test_a_failed_allocation_leaves_the_gpu_usable(gpu):
    with pytest.raises(MemoryError):
        gpu.allocate(1 << 45)
    gpusvm.SVC(device="cuda").fit(*blobs(50))


@pytest.mark.cuda
def test_threads_with_streams_of_their_own_get_the_same_bits(gpu):
    X, y = blobs(2000)

    def fit(_):
        stream = cupy.cuda.Stream(non_blocking=True).use()
        values = gpusvm.SVC(device="cuda").fit(X, y).decision_function(X)
        assert cupy.cuda.get_current_stream() is stream
        return values.tobytes()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(fit, range(6)))) == 1

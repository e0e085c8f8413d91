"""Entries past 2^31, in mapped memory of which only the last pages are ever touched."""

import mmap
import sys

import numpy as np
import pytest

from gpusvm import problems
from gpusvm.backends import open_backend
from gpusvm.backends.cuda.arrays import DeviceArray
from gpusvm.backends.layout import BLOCK, FROM_SCRATCH, Evaluator, jobs_for
from gpusvm.kernels import RBF
from gpusvm.precision import ErrorBounds
from gpusvm.solver.data import empty_cache
from gpusvm.solver.smo.waves import place_wave
from tests import reference

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs memory that is never reserved")

_MAP_NORESERVE = 0x4000
LAST = 8


@pytest.fixture(params=["cpu", "cuda"])
def machine(request):
    """A back end, and a function that gives it a host array without a copy."""
    if request.param == "cpu":
        yield open_backend("cpu"), lambda array: array
        return
    memory, held = request.getfixturevalue("emulator")._memory, []

    def lend(array):
        held.append(array)
        memory._library.emu_add_allocation(memory.device, array.ctypes.data, array.nbytes)
        return DeviceArray(array.ctypes.data, array.size, array.dtype, array)

    yield open_backend("cuda"), lend
    for array in held:
        memory._library.emu_remove_allocation(array.ctypes.data)


def untouched(*shape):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)), flags)).reshape(shape)


def assert_update_is_right(backend, evaluator, count, X):
    """`X` holds the last of the evaluator's `count` rows."""
    signs = np.resize([1.0, -1.0], LAST)
    tasks = problems.Tasks(np.array([0, LAST]), np.arange(count - LAST, count), signs, np.ones(LAST))
    wave = place_wave(
        backend, problems.c_svc(tasks, 1.0, 1.0), signs / 2, 128, ErrorBounds(signs**2, 0 * signs)
    )
    jobs = jobs_for(np.array([0]), last=LAST, level=FROM_SCRATCH)
    backend.collect(wave, jobs)
    backend.update(wave, jobs, evaluator)
    expected = reference.kernel_matrix("rbf", X, X) @ signs / 2 - signs
    np.testing.assert_allclose(backend.read(wave.gradient), expected.astype(float), atol=1e-12)


def test_the_last_rows_of_a_whole_gram_matrix(machine):
    (backend, lend), count = machine, 46_400
    X, gram = np.random.default_rng(0).standard_normal((count, 2)), untouched(count, count)
    points, rows = backend.load(X, None, 1 << 30)[0], np.arange(count, dtype=np.int32)
    identity = backend.upload(rows)
    cache = empty_cache(backend)._replace(
        dots64=lend(gram.ravel()), slot=identity, column=identity, stride=count
    )
    corner = np.array([(count - 64, count, count - 64, count)], BLOCK)
    backend.fill(points, cache, rows, identity, corner, True)
    np.testing.assert_allclose(gram[-64:, -64:], X[-64:] @ X[-64:].T, atol=1e-12)
    assert_update_is_right(backend, Evaluator(points, RBF().formula(backend, 0.0), cache), count, X[-LAST:])


def test_the_last_of_two_million_wide_rows(machine):
    (backend, lend), count = machine, 2_100_000
    values, norms = untouched(count, 1024), untouched(count)
    X = values[-LAST:] = np.random.default_rng(0).standard_normal((LAST, 1024)) / 32
    norms[-LAST:] = np.square(X).sum(axis=1)
    values.flags.writeable = False
    points = backend.load(X, None, 1 << 30)[0]._replace(values=lend(values), norms=lend(norms))
    evaluator = Evaluator(points, RBF().formula(backend, 0.0), empty_cache(backend))
    assert_update_is_right(backend, evaluator, count, X)

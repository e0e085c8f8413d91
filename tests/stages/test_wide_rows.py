"""The stages on dense rows that are wide enough for spans of panels and for shared values."""

import numpy as np
import pytest
from scipy import sparse

from gpusvm.backends.layout import BLOCK, FROM_SCRATCH, jobs_for
from gpusvm.kernels import RBF
from gpusvm.solver.data import empty_cache
from tests.stages import reference
from tests.stages.reference import ROUNDING, assert_close, evaluator_of, points_of

WIDTH = 75  # over one run of features, and no multiple of a transposed square


def wide_rows(rng, count):
    return rng.normal(size=(count, WIDTH)) / np.sqrt(WIDTH)


def gradient_in_pieces(backend, batch, X, near, cuts):
    wave, problems = reference.placed(backend, batch), np.arange(len(batch))
    backend.collect(wave, jobs_for(problems, last=batch.sizes, level=FROM_SCRATCH))
    evaluator = evaluator_of(backend, X, RBF(), np.float64)
    for first, last in zip([0, *cuts], [*cuts, max(near)], strict=True):
        ends = {"first": np.minimum(first, near), "last": np.minimum(last, near)}
        backend.update(wave, jobs_for(problems, level=FROM_SCRATCH, mutual_end=near, **ends), evaluator)
    return backend.read(wave.gradient)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_targets_that_are_also_sources_in_any_pieces(backend, rng, container):
    X, batch, near = (
        container(wide_rows(rng, 131) * (rng.random((131, WIDTH)) < 0.6)),
        reference.random_batch(rng, [290, 20], 131),
        [267, 9],
    )
    assert np.count_nonzero(batch.start[:267]) > 0.6 * 267  # or the CPU would share no value
    expected = batch.linear.copy()
    for problem in range(2):
        own = reference.span(batch, problem)
        K = reference.kernel_matrix(RBF(), X[batch.rows[own]], X[batch.rows[own]], batch.gamma[problem])
        expected[own[: near[problem]]] += (K @ batch.start[own])[: near[problem]]
    whole = gradient_in_pieces(backend, batch, X, near, [])
    assert_close(whole, expected, ROUNDING[np.float64])
    assert np.array_equal(gradient_in_pieces(backend, batch, X, near, [64, 192]), whole)


@pytest.mark.parametrize("dtype", ROUNDING)
def test_mirrored_regions_store_both_sides(backend, rng, dtype):
    X, rows, stride = wide_rows(rng, 160), rng.permutation(160).astype(np.int32), 176
    places = backend.upload(np.argsort(rows).astype(np.int32))
    stored = {"dots32" if dtype == np.float32 else "dots64": backend.upload(np.zeros(160 * stride, dtype))}
    cache = empty_cache(backend)._replace(**stored, slot=places, column=places, stride=stride)
    regions = np.array([(0, 75, 75, 160), (0, 13, 0, 13), (13, 75, 13, 75), (75, 160, 75, 160)], BLOCK)

    backend.fill(points_of(backend, X, dtype), cache, rows, backend.upload(rows), regions, True)

    expected = np.pad(X[rows] @ X[rows].T, [(0, 0), (0, 16)])
    expected[:13, 13:75] = expected[13:75, :13] = 0
    assert_close(backend.read(cache.dots).reshape(160, stride), expected, ROUNDING[dtype])

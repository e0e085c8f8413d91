"""Choosing a working set."""

import numpy as np
import pytest

from gpusvm.backends.layout import KEPT, jobs_for
from tests.stages.reference import edit, flags_of, placed, random_batch, sides, span


@pytest.mark.parametrize("groups", [1, 2])
def test_each_bucket_gives_its_worst_violators_once(backend, rng, groups):
    batch = random_batch(rng, [129, 40, 4500, 301], 10, groups)
    wave, gradient = placed(backend, batch, 256), batch.linear
    kept = span(batch, 2)[5:42]
    status = backend.read(wave.status)
    status["kept"][2], status["active"][3] = len(kept), 280
    backend.write(wave.status, status)
    edit(backend, wave.members, 2 * 256 + np.arange(len(kept)), kept)
    edit(backend, wave.flags, kept, flags_of(batch, batch.start)[kept] | KEPT)
    jobs = jobs_for(np.array([3, 0, 2]), first_member=[768, 0, 512], width=[256, 128, 128])

    backend.select(wave, jobs)

    for problem, width in jobs[["problem", "width"]].tolist():
        members = backend.read(wave.members).reshape(-1, 256)[problem, :width]
        active, first = span(batch, problem)[: status["active"][problem]], status["kept"][problem]
        buckets = (width - first) // (2 * groups)
        stripe, column = np.divmod(np.arange(len(active)), buckets)
        bucket_of = (column + (stripe * 2654435761 >> 12 & 0xFFFFF)) % buckets
        expected = list(kept[:first])
        for bucket in range(buckets):
            for group in range(groups):
                risers, fallers = sides(
                    batch, batch.start, np.setdiff1d(active[bucket_of == bucket], kept), group
                )
                riser = min(risers, key=gradient.__getitem__, default=-1)
                faller = max(fallers, key=gradient.__getitem__, default=-1)
                expected += [riser, -1 if faller == riser else faller]
        assert members.tolist() == expected + [-1] * (width - len(expected))


def test_a_problem_that_fits_is_taken_whole(backend, rng):
    batch = random_batch(rng, [1, 128, 77], 10)
    wave, flags = placed(backend, batch), flags_of(batch, batch.start)
    backend.write(wave.flags, (flags | KEPT).astype(np.uint8))

    backend.select(wave, jobs_for(np.arange(3), first_member=[0, 128, 256], width=128))

    for problem, members in enumerate(backend.read(wave.members).reshape(3, 128)):
        assert members.tolist() == [*span(batch, problem), *[-1] * (128 - batch.sizes[problem])]
    assert np.array_equal(backend.read(wave.flags), flags)

import pytest

from gpusvm.estimators.search import batches, runner


@pytest.fixture
def all_batched(monkeypatch):
    """Fails a test in which a trial falls back to a fit of its own, which would give the same scores."""
    monkeypatch.setattr(runner, "_run_unbatched", lambda *_: pytest.fail("a trial was not batched"))


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of problems in each batch that a search gives the solver."""
    sizes, solve = [], batches.solve

    def counting(data, batch, settings):
        sizes.append(len(batch))
        return solve(data, batch, settings)

    monkeypatch.setattr(batches, "solve", counting)
    return sizes

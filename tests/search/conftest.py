import pytest

from gpusvm.estimators.search import runner


@pytest.fixture
def all_batched(monkeypatch):
    """Fails a test in which a trial falls back to a fit of its own, which would give the same scores."""
    monkeypatch.setattr(runner, "_run_unbatched", lambda *_: pytest.fail("a trial was not batched"))

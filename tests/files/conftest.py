import pytest

from gpusvm.files import errors
from gpusvm.files.data import dataset, source


@pytest.fixture
def write(tmp_path):
    """Make a file from text or bytes, with its line ends as given."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(dataset, "CHUNK_CELLS", 12)
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 100)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(errors, "host_memory", lambda: 10_000_000)

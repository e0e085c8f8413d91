"""Numba's disk cache only saves time, so nothing that is wrong with it may stop a fit."""

import importlib.util

import numba
import pytest

SOURCE = """
from gpusvm.backends.cpu.jit import stage

@stage
def double(x):
    return 2 * x
"""


@pytest.fixture
def fresh_import(tmp_path, monkeypatch):
    """Returns a function that imports a compiled function anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "loop.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("loop", tmp_path / "loop.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(importlib.sys.modules, "loop", module)
        spec.loader.exec_module(module)
        return module.double

    return load


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_truncated_file_is_compiled_again_once(files, kept, fresh_import, tmp_path):
    assert fresh_import()(2) == 4
    (path,) = tmp_path.rglob(files)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert fresh_import()(3) == 6
    mended = fresh_import()
    assert (mended(4), sum(mended.stats.cache_hits.values())) == (8, 1)


def test_a_cache_that_cannot_be_written_is_done_without(fresh_import, tmp_path):
    double = fresh_import()
    (folder,) = (tmp_path / "cache").iterdir()
    folder.rmdir()
    folder.write_text("a file where the folder was, which stops even root")
    assert double(2) == 4

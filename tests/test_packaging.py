"""The package installs away from the checkout, with its CUDA sources."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")

SHOW_SOURCES = """
from gpusvm.backends.cuda import sources
assert "__global__" in sources.joined(sources.kernels()["smo"][0])
print(sources.FOLDER)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("gpusvm-*-py3-none-any.whl"))


def git_url(folder):
    """A repository of the working tree as it is now, less what git ignores."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ("git", "--git-dir", folder / ".git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    run("git", "init", folder)
    run(*git, "--work-tree", ROOT, "add", ".", cwd=ROOT)
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_holds_and_finds_the_cuda_sources(source, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:  # a git hook sets these
        monkeypatch.delenv(name)
    site = tmp_path / "site"
    run(*PIP, "install", "--no-deps", "--no-compile", "--target", site, source(tmp_path / "source"))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.chdir(tmp_path)

    found = Path(run(sys.executable, "-c", SHOW_SOURCES).strip())
    assert found.is_relative_to(site)
    assert {path.name: path.read_bytes() for path in found.iterdir()} == {
        path.name: path.read_bytes() for path in (ROOT / "cuda").iterdir()
    }
    assert not (site / "cuda").exists()  # it would hide NVIDIA's namespace package
    assert "train" in run(site / "bin" / "gpusvm", "--help")

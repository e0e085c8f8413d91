"""The frame: help, errors, exit codes and devices."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from gpusvm.backends.cuda import discovery
from gpusvm.cli import main
from gpusvm.cli.options.model import KERNELS
from gpusvm.estimators.base import BaseSVM
from gpusvm.kernels import BY_NAME


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpusvm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"numpy", "scipy", "sklearn", "pandas", "pyarrow", "numba", "cupy", "matplotlib"}


@pytest.mark.parametrize(
    "command", [*main.list_commands(None), "plot boundary", "plot convergence", "plot search"]
)
def test_every_command_has_an_example_and_json(run, command):
    text = run(f"{command} --help").stdout
    assert f"gpusvm {command}" in text.partition("Example")[2]
    assert "--json" in text or command == "plot"


def test_version(run):
    assert run("--version").stdout == f"gpusvm {version('gpusvm')}\n"


def test_every_named_kernel_is_offered():
    assert set(KERNELS) == {*BY_NAME, "precomputed"}


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt(), 130), (MemoryError(), 5), (ValueError("a\n\x1b[2Jb"), 1)]
)
def test_a_failure_is_one_line_and_leaves_the_old_model(run, iris, monkeypatch, error, code):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(BaseSVM, "fit", fail)
    Path("iris.gpusvm").write_text("earlier")
    result = run("train iris.npz", code)
    assert result.stdout == "" and result.stderr.startswith("Error: ") and result.stderr[:-1].isprintable()
    assert Path("iris.gpusvm").read_text() == "earlier"


def test_a_named_gpu_never_falls_back(run, iris, monkeypatch):
    def unusable(_):
        raise discovery.Unusable("CuPy is missing.")

    monkeypatch.setattr(discovery, "open_gpu", unusable)
    run("train iris.npz --device cpu")
    for command in ("train", "predict iris.gpusvm", "evaluate iris.gpusvm"):
        assert "CuPy is missing" in run(f"{command} iris.npz --device cuda", 4).stderr


@pytest.mark.parametrize(
    ("gpus", "code", "auto", "text"),
    [
        ([], 0, "cpu", "No NVIDIA GPU"),
        ([discovery.GpuReport(0, "H100", 80 * 10**9)], 0, "cuda:0", "H100, 80.0 GB free"),
        (
            [discovery.GpuReport(0, "T4", None, "CuPy is missing.", "pip install x")],
            4,
            "cpu",
            "pip install x",
        ),
    ],
)
def test_devices(run, monkeypatch, gpus, code, auto, text):
    monkeypatch.setattr(discovery, "survey", lambda: gpus)
    assert text in run("devices", code).stdout
    result = run("devices --json", code).json
    assert result["auto"] == auto
    assert [gpu["cure"] for gpu in result["gpus"]] == [gpu.cure for gpu in gpus]

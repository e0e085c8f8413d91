"""`train` goes on from its checkpoint."""

from pathlib import Path

import numpy as np
import pytest

from gpusvm.cli import checkpoint
from gpusvm.solver import overriding
from tests.solver.helpers import clusters

FILE = Path("data.gpusvm.checkpoint")
TRAIN = "train data.npz --device cpu --json"


@pytest.fixture(autouse=True)
def data(tmp_path, override):
    X, y = clusters(900, 5, 3, spread=0.5)
    np.savez(tmp_path / "data.npz", X=X, y=y)
    np.savez(tmp_path / "other.npz", X=X, y=y[::-1])
    override(profile={"capacity": 128}, clock=lambda: 0.0)


def stop(run, line, kind, count, error=KeyboardInterrupt, code=130):
    """Run until that many events of a kind have passed."""
    events = []

    def trace(event):
        events.append(event.kind)
        if events.count(kind) > count:
            raise error

    with overriding(trace=trace):
        return run(line, code)


@pytest.mark.parametrize(
    "options", ["", "--scale standard --probability", "-e nu-svc", "-e svr", "-e nu-svr"]
)
def test_the_same_command_resumes_after_ctrl_c(options, run, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    whole = run(f"{TRAIN} {options}").json
    assert "same command" in stop(run, f"{TRAIN} {options}", "round", whole["rounds"] // 2).stderr
    resumed = run(f"{TRAIN} {options} --memory-limit 1GB")
    assert "resuming" in resumed.stderr and not FILE.exists()
    assert resumed.json["steps"] < 0.8 * whole["steps"]
    assert resumed.json["dual_objective"] == pytest.approx(whole["dual_objective"], rel=1e-3)


def test_a_killed_fit_keeps_its_solved_batches(run, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WRITE_PAUSE", 0)
    monkeypatch.setattr("gpusvm.estimators.training.VARIABLE_BYTES", 1 << 60)  # a batch for each pair
    whole = run(TRAIN).json
    stop(run, TRAIN, "batch", 2, SystemExit(137), 137)
    assert 0 < run(TRAIN).json["steps"] < 0.5 * whole["steps"]


def test_a_short_fit_writes_nothing(run, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 3600)
    monkeypatch.setattr(checkpoint, "_WRITE_SECONDS", 3600)
    stop(run, TRAIN, "round", 2)
    assert not FILE.exists()


def test_a_checkpoint_of_another_job_or_a_damaged_one_is_ignored(run, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    whole = run(TRAIN).json
    stop(run, TRAIN, "round", 3)
    kept = FILE.read_bytes()
    for line in (f"{TRAIN} -C 2", "train other.npz -o data.gpusvm --device cpu"):
        assert "other data or options" in run(line).stderr
        assert FILE.read_bytes() == kept
    middle = len(kept) // 2
    for damaged in (b"", kept[:middle], kept[:middle] + b"damage" + kept[middle + 6 :]):
        FILE.write_bytes(damaged)
        result = run(TRAIN)
        assert "damaged" in result.stderr and result.json["steps"] == whole["steps"]


def test_a_time_limit_says_how_many_rows_were_seen(run, override):
    ticks = iter(range(10**9))
    override(clock=lambda: 60.0 * next(ticks))
    for result in (run("train data.npz --device cpu --max-time 1", 3), run("inspect data.gpusvm")):
        assert any(
            line.startswith("Rows seen") and line.endswith(" 256") for line in result.stdout.splitlines()
        )
    assert run("inspect data.gpusvm --json").json["rows_seen"] == 256

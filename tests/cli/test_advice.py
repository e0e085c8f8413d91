"""Warnings and hints are in the command's words, their advice works, and long runs show progress."""

import re
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from gpusvm.estimators import progress

PYTHON_WORDS = r"max_iter|max_time|class_weight|n_splits|zero_division|Scaler|SV[CR]\b|(?<!-)\b(tol|nu|C)\b"


@pytest.fixture(autouse=True)
def uneven(run):
    """Overlapping classes of 30 and 90 rows."""
    random, y = np.random.default_rng(0), np.arange(120) % 4 == 0
    np.savez("uneven.npz", X=random.normal(size=(120, 2)) + y[:, None], y=y.astype(int))


@pytest.mark.parametrize(
    ("options", "code", "advice", "cured"),
    [
        ("--max-iter 2 --cv 3", 3, "Raise --max-iter", "--max-iter 9999 --cv 3"),
        ("--tol 1e-17 --cv 3", 3, "set --tol", "--tol 1e-6 --cv 3"),
        ("-e nu-svc --nu 0.9", 1, "--class-weight balanced", "-e nu-svc --nu 0.9 --class-weight balanced"),
        ("-e nu-svc --nu 0.05 -k linear", 3, "use -e svc", "-e svc -k linear"),
        ("-k linear -C inf", 1, "finite -C", "-k linear -C 10"),
        ("-C 0.001 --cv 3 --metric precision", 0, "the default -C", "--cv 3 --metric precision"),
        ("--cv 100", 1, "too few rows", "--cv 10"),
        ("--cv 3 --metric f1_samples", 1, "f1_macro", "--cv 3 --metric f1_macro"),
        ("-e svr --epsilon 5", 0, "the default --epsilon", "-e svr"),
    ],
)
def test_following_the_advice_ends_the_message(run, options, code, advice, cured):
    message = run(f"train uneven.npz {options}", code).stderr
    assert advice in message and not re.search(PYTHON_WORDS, message)
    assert run(f"train uneven.npz {cured}").stderr == ""


def test_scaling_is_not_advised_twice(run):
    np.savez("uneven.npz", X=100 * np.load("uneven.npz")["X"], y=np.load("uneven.npz")["y"])
    for options, code in (("--tol 1e-17", 3), ("-C 0.001", 0)):
        assert "--scale" in run(f"train uneven.npz {options}", code).stderr
        assert "--scale" not in run(f"train uneven.npz {options} --scale standard", code).stderr


def test_a_sound_model_gets_no_hint(run, iris):
    X, y = iris
    np.savez("large.npz", X=X * 100, y=y)
    assert run("train large.npz --gamma 1e-5").stderr == ""  # it suits these units
    np.savez("setosa.npz", X=np.tile(X[:50], (3, 1)))
    np.savez("few.npz", X=X[:50], y=np.r_[y[:49], 1])
    run("train iris.npz")
    assert run("predict iris.gpusvm setosa.npz").stderr == ""
    assert run("evaluate iris.gpusvm few.npz").stderr == ""
    assert "check the file's units" in run("predict iris.gpusvm large.npz").stderr


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "gpusvm[dask]" in run("tune uneven.npz --scheduler unused", 1).stderr


def test_every_long_command_reports_to_a_log(run, monkeypatch):
    lines = []

    @contextmanager
    def recorded(activity):
        yield lambda status, done=0: lines.append(f"{activity}: {status}")

    monkeypatch.setattr(progress, "_in_log", recorded)
    for command, expected in [
        ("train", r"training: .*steps"),
        ("train --cv 3", "cross-validating: 3 of 3 fits"),
        ("tune -C 1,2 --gamma 1", "cross-validating: 10 of 10 fits"),
        ("predict uneven.gpusvm", "predicting: .* rows"),
        ("evaluate uneven.gpusvm", "predicting: .* rows"),
    ]:
        lines.clear()
        run(f"{command} uneven.npz")
        assert any(re.match(expected, line) for line in lines)

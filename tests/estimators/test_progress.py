"""Progress on a terminal and in a log."""

import io
import itertools
import re
import sys
import threading
from contextlib import nullcontext

import pytest

import gpusvm
from gpusvm.estimators import progress
from tests.search.helpers import blobs
from tests.solver.helpers import clusters

X, y = blobs(classes=3)


class Log(io.StringIO):
    """Standard error, on which a test can wait for a text."""

    def __init__(self):
        super().__init__()
        self._written = threading.Condition()

    def write(self, text):
        with self._written:
            self._written.notify_all()
            return super().write(text)

    def wait_for(self, text):
        with self._written:
            return self._written.wait_for(lambda: text in self.getvalue(), timeout=60)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0.001)
    monkeypatch.setattr(progress, "_NEXT_LINE_SECONDS", 0.001)


def test_a_log_gets_plain_lines_with_the_latest_status(no_pauses, monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := Log())
    threads = threading.active_count()
    with progress.status_display("training", True) as show:
        show("1 of 3 problems, 1,200 steps")
        assert log.wait_for("1 of 3 problems, 1,200 steps")
    assert re.fullmatch(r"(training \d:\d\d:\d\d[\w ,.]*\n)+", log.getvalue())
    assert threading.active_count() <= threads


def test_a_search_counts_its_fits_in_a_log(no_pauses, monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := Log())
    seen = gpusvm.cross_val_score(gpusvm.SVC(), X, y, verbose=1, scoring=lambda *_: log.wait_for("of 5 fits"))
    assert seen.all()


def test_a_run_that_ends_before_the_first_line_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 3600)
    gpusvm.cross_val_score(gpusvm.SVC(), X, y, verbose=1)
    gpusvm.SVC(verbose=True).fit(X, y)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_one_line_that_is_redrawn(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    gpusvm.cross_val_score(gpusvm.SVC(), X, y)
    assert not terminal.getvalue()
    gpusvm.cross_val_score(gpusvm.SVC(), X, y, verbose=1)
    gpusvm.SVC(verbose=True).fit(X, y)
    shown = terminal.getvalue()
    assert "\rcross-validating" in shown and "\rtraining" in shown and "\n" not in shown


@pytest.mark.parametrize("max_time", [None, 1e6])
def test_each_figure_only_improves_across_batches_and_samples(max_time, monkeypatch, override):
    lines, ticks = [], itertools.count()
    override(clock=lambda: next(ticks), profile={"capacity": 128})
    monkeypatch.setattr("gpusvm.estimators.training.VARIABLE_BYTES", 1 << 60)  # a batch for each pair
    monkeypatch.setattr("gpusvm.estimators.base.status_display", lambda *_: nullcontext(lines.append))
    gpusvm.SVC(verbose=True, max_time=max_time, device="cpu").fit(*clusters(1200, 5, 3, spread=0.5))

    def figures(pattern):
        return [float(text.replace(",", "")) for text in re.findall(pattern, "\n".join(lines))]

    for pattern in (r"(\S+) steps", r"(\S+) of 3 problems", r"on (\S+) of"):
        assert figures(pattern) == sorted(figures(pattern))
    assert bool(figures(r"on (\S+) of")) == bool(max_time)
    gaps = figures(r"gap (\S+)%")
    assert gaps == sorted(gaps, reverse=True) and gaps[0] > 60 and gaps[-1] < 1

"""Progress on a terminal and in a log."""

import io
import re
import sys
import threading

import pytest

import gpusvm
from gpusvm.estimators import progress
from tests.search.helpers import blobs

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
    with progress.progress_display(True) as show:
        show(progress.Progress(finished=1, problems=3, steps=1200, violation=0.25))
        assert log.wait_for("1 of 3 problems, 1,200 steps, violation 0.25")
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

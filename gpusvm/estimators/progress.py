"""Progress on standard error: a line that is redrawn on a terminal, and now and then a plain one in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

# A run that ends before anyone would wonder about it leaves no line, and an hour leaves 120.
_FIRST_LINE_SECONDS, _NEXT_LINE_SECONDS = 10.0, 30.0


class ShowStatus(Protocol):
    def __call__(self, status: str, done: int = 0) -> None:
        """`done` counts towards the display's `total`, if it has one."""


@contextmanager
def status_display(activity: str, shown: bool | int, total: int | None = None) -> Iterator[ShowStatus]:
    """Shows the activity, its time so far and the latest status. With a `total`, a terminal gets a bar."""
    if not shown:
        yield lambda status, done=0: None
        return
    with _on_terminal(activity, total) if sys.stderr.isatty() else _in_log(activity) as show:
        yield show


@contextmanager
def _on_terminal(activity: str, total: int | None) -> Iterator[ShowStatus]:
    from tqdm import tqdm

    layout = "{desc} {bar} {elapsed}<{remaining}{postfix}" if total else "{desc} {elapsed}{postfix}"
    with tqdm(desc=activity, total=total, bar_format=layout, leave=False, miniters=0) as line:

        def show(status: str, done: int = 0) -> None:
            line.set_postfix_str(status, refresh=False)
            line.update(max(done - line.n, 0))

        yield show


@contextmanager
def _in_log(activity: str) -> Iterator[ShowStatus]:
    """A thread writes the lines, so they also come while the caller waits for workers."""
    started, ended, latest = time.monotonic(), threading.Event(), ""

    def show(status: str, done: int = 0) -> None:
        nonlocal latest
        latest = f", {status}"

    def write_lines() -> None:
        pause = _FIRST_LINE_SECONDS
        while not ended.wait(pause):
            elapsed = timedelta(seconds=round(time.monotonic() - started))
            print(f"{activity} {elapsed}{latest}", file=sys.stderr, flush=True)
            pause = _NEXT_LINE_SECONDS

    writer = threading.Thread(target=write_lines, daemon=True)
    writer.start()
    try:
        yield show
    finally:
        ended.set()
        writer.join()

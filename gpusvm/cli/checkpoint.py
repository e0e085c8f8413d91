"""A long fit's work in a file beside its model, so that the same command goes on from there."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import clone

from ..estimators.tracking import Start, checkpointing
from ..files.atomic import atomic_write
from ..files.data.dataset import Dataset
from ..files.errors import FileError, require
from ..files.models.archive import Part, read_archive, write_archive
from ..files.models.steps import svm_of
from ..files.models.svm import restored_start, stored_start
from .messages import say

# A kill loses this much work. A fit that is shorter writes nothing.
_WRITE_SECONDS = 20.0
# On a slow disk, the next write waits this many times as long as the last took: 2% of the fit's time.
_WRITE_PAUSE = 50
# Work that is done again in less time than a command takes to start is not worth a file.
_LEAST_SECONDS = 2.0


def fingerprint(model: Any, data: Dataset, *more: Any) -> str:
    """Of all that decides a fit on `data`. Where it runs does not, so it may resume on another machine."""
    model = clone(model)
    svm_of(model).set_params(device="auto", memory_limit=None, verbose=False)
    arrays = (data.X.data, data.X.indices, data.X.indptr) if data.sparse else data.X
    parameters = {name: repr(value) for name, value in svm_of(model).get_params().items()}
    settings = version("gpusvm"), repr(model), parameters, more
    return joblib.hash((settings, arrays, data.y, data.sample_weight, data.groups))


class CheckpointFile:
    """It holds only a point to start from, so a resumed fit is certified like any other."""

    def __init__(self, path: Path, model: Any, data: Dataset) -> None:
        self._path, self._model, self._data = path, model, data
        self._started = time.monotonic()
        self._due = self._started + _WRITE_SECONDS
        self._present: Callable[[], Start | None] = lambda: None
        self._rows = 0  # of the sample in the file, if that is of this job

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._model, self._data)

    def read(self) -> Start | None:
        if not self._path.is_file():
            return None
        try:
            with self._path.open("rb") as file:
                parts, header = read_archive(file)
            if header.value("job", str) != self._fingerprint:
                say("Note", f"{self._path} is of other data or options, so the fit starts afresh")
                return None
            require(len(parts) == 1, "steps")
            start = Start(restored_start(parts[0], self._data.X.shape[0]), header.count("rows", least=1))
        except (FileError, OSError):
            say("Note", f"{self._path} is damaged or unreadable, so the fit starts afresh")
            return None
        say("Note", f"resuming from {self._path}")
        self._rows = start.rows
        return start

    def offer(self, present: Callable[[], Start | None]) -> None:
        self._present = present
        if (started := time.monotonic()) >= self._due:
            self._write()
            self._due = started + max(_WRITE_SECONDS, _WRITE_PAUSE * (time.monotonic() - started))

    def _write(self) -> None:
        start = self._present()
        if start is None or start.rows < self._rows:  # a time limit's samples have not caught up yet
            return
        fields = {"job": self._fingerprint, "rows": start.rows}
        try:
            with atomic_write(self._path) as file:
                write_archive(file, [Part({}, stored_start(start.coefficients))], fields)
            self._rows = start.rows
        except FileError as error:
            say("Warning", f"the fit has no new checkpoint, since {error}")

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Around the fit and the saving of its model, after which the file is no longer needed."""
        try:
            with checkpointing(self):
                yield
        except KeyboardInterrupt:
            if time.monotonic() - self._started >= _LEAST_SECONDS:
                self._write()
            if self._rows:
                say("Note", f"the work so far is in {self._path}; run the same command to resume")
            raise
        if self._rows:
            self._path.unlink(missing_ok=True)

"""The one error that a bad file causes, and the checks that every reader shares."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpusvm.backends.memory import host_memory

FilePath = str | os.PathLike[str]


class FileError(ValueError):
    """A file that cannot be read or written. The message is one line: the file, the cause and the cure."""

    def __init__(self, problem: str, path: FilePath | None = None) -> None:
        message = problem if path is None else f"{os.fspath(path)}: {problem}"
        # Messages quote file contents, which must not break the line or drive the terminal.
        super().__init__("".join(c if c.isprintable() else " " for c in message))
        self.path = path


class UnusableColumn(FileError):
    """A column that says nothing as it is, so that a model is better without it."""

    IDENTIFIER, DATE = "an identifier", "a date or a time"

    def __init__(self, problem: str, column: str = "", kind: str = "") -> None:
        super().__init__(problem)  # the defaults let it be unpickled
        self.column, self.kind = column, kind


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Name `path` in what the block refuses or cannot open. Any other exception is a bug, and passes."""
    try:
        yield
    except FileError as error:
        if error.path is not None:
            raise
        raise FileError(str(error), path) from error
    except OSError as error:
        raise FileError(f"{error.strerror or error}; give the path of a readable file", path) from error
    except MemoryError as error:
        problem = f"does not fit in the {host_memory() / 1e9:.3g} GB of memory that is available"
        raise FileError(f"{problem}; use fewer rows or a larger machine", path) from error


@contextmanager
def library_errors(
    problem: str = "is damaged or cut short", cure: str = "copy or export it again"
) -> Iterator[None]:
    """Blame the file for a failure in the block, which must hold a library's parser and none of our logic.

    zipfile, lzma, NumPy, SciPy and Arrow raise nearly every built-in exception on damaged input.
    """
    try:
        yield
    except (FileError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = str(error)[:200].strip().rstrip(".") or type(error).__name__
        raise FileError(f"{problem} ({cause}); {cure}") from error


def damaged(part: str) -> FileError:
    return FileError(f"the model is damaged ({part}); copy or train it again")


def require(condition: Any, part: str) -> None:
    """Of a model file."""
    if not condition:
        raise damaged(part)


def require_memory(n_bytes: float, what: str) -> None:
    """Refuse an allocation before it is made: the system would kill the process rather than fail it."""
    available = host_memory()
    if n_bytes > available:
        raise FileError(
            f"{what} needs about {n_bytes / 1e9:.3g} GB of memory and {available / 1e9:.3g} GB is available; "
            "use less data or a larger machine"
        )


def quoted(value: object) -> str:
    """A name or value from a file, short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(quoted(name) for name in names[:12]) or "none"
    return shown if len(names) <= 12 else f"{shown} and {len(names) - 12} more"

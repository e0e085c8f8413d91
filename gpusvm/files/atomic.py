"""Output files that are written whole or not at all."""

import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpusvm.files.errors import FileError, FilePath

STDOUT = "-"
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Find out before long work that `path` cannot be written or is one of `inputs`. Changes nothing."""
    if os.fspath(path) == STDOUT:
        return
    output = Path(path)
    with _writing(path):
        for source in inputs:
            if output.is_file() and Path(source).exists() and output.samefile(source):  # sees through links
                raise FileError(f"is the input {os.fspath(source)}; choose another output path", path)
        _refuse_protected(path)
        if not _is_stream(output):
            temporary = _temporary_beside(_final_path(output))
            temporary.touch(exist_ok=False)
            temporary.unlink()


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once the block has ended well and the bytes are on disk.

    A symbolic link is followed and an existing file's permissions are kept. What cannot be replaced ("-",
    /dev/stdout, a pipe, a device) is written directly.
    """
    with _writing(path):
        if os.fspath(path) == STDOUT:
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        _refuse_protected(path)
        if _is_stream(Path(path)):
            with Path(path).open("ab") as stream:  # appending respects a shell's >>
                yield stream
            return
        final = _final_path(Path(path))
        temporary = _temporary_beside(final)
        try:
            with temporary.open("xb") as file:
                with suppress(OSError):  # no earlier file, or a file system without permissions
                    temporary.chmod(stat.S_IMODE(final.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _writing(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, as with `| head`: not a fault of the file
        raise
    except OSError as error:
        cure = (
            "create its folder"
            if isinstance(error, FileNotFoundError)
            else "check permissions and free space"
        )
        raise FileError(
            f"cannot be written ({error.strerror or error}); {cure}, or choose another path", path
        ) from error


def _refuse_protected(path: FilePath) -> None:
    if Path(path).is_dir() or os.fspath(path).endswith(os.sep):
        raise FileError("is a folder; give the name of a file in it", path)
    if Path(path).exists() and not os.access(path, os.W_OK):  # a rename would ignore the file's own mode
        raise FileError("is read-only; make it writable, or choose another path", path)


def _is_stream(path: Path) -> bool:
    return bool(_DESCRIPTOR.fullmatch(str(path))) or (path.exists() and not path.is_file())


def _final_path(path: Path) -> Path:
    with suppress(FileNotFoundError):
        path.stat()  # raises for a loop of links and for a name that is too long
    return path.resolve()


def _temporary_beside(final: Path) -> Path:
    """In the same folder, since only a rename within one file system is atomic."""
    return final.with_name(f".{final.name[:40]}.{secrets.token_hex(6)}.tmp")

"""What goes to standard error, and the exit codes."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

_EXTRAS = {"onnx": "onnx", "distributed": "dask"}  # the extra that installs each optional module


class Exit(IntEnum):
    BAD_INPUT = 1  # 2 is click's, for bad usage
    UNCONVERGED = 3  # the model is saved all the same
    NO_DEVICE = 4
    NO_MEMORY = 5
    INTERRUPTED = 130


def printable(text: object) -> str:
    """One line that cannot drive the terminal, whatever a file has put in it."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def say(kind: str, text: object) -> None:
    """`kind` is "Note", "Hint", "Warning" or "Error"."""
    from tqdm import tqdm

    tqdm.write(f"{kind}: {' '.join(printable(text).split())}", sys.stderr)  # above any line of progress


def flag(parameter: str) -> str:
    return "-C" if parameter == "C" else f"--{parameter.replace('_', '-')}"


@contextmanager
def plain_messages() -> Iterator[None]:
    """A line for each distinct warning; a line and an exit code for each failure that a user can cause."""
    seen: set[str] = set()

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say("Warning", message)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # the readers match them
        warnings.filterwarnings("ignore", "The model is nearly constant")  # the commands have their own hint
        warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")  # shown as "failed"
        try:
            yield
        except KeyboardInterrupt:
            say("Error", "interrupted")
            sys.exit(Exit.INTERRUPTED)
        except (BrokenPipeError, click.exceptions.Exit, click.Abort):  # click ends quietly, as for `| head`
            raise
        except MemoryError as error:
            say("Error", str(error) or "out of memory; use less data or a larger machine")
            sys.exit(Exit.NO_MEMORY)
        except (ValueError, OSError, ModuleNotFoundError) as error:
            extra = _EXTRAS.get(getattr(error, "name", ""))
            say("Error", f"{error}; run: pip install 'gpusvm[{extra}]'" if extra else error)
            sys.exit(Exit.BAD_INPUT)
        except RuntimeError as error:
            from ..backends import DeviceError

            if not isinstance(error, DeviceError):
                raise
            say("Error", error)
            sys.exit(Exit.NO_DEVICE)

"""Each measurement gets a process of its own, so that a crash or a hang costs only that measurement."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from . import Record

_EXIT_SECONDS = 5  # for a process that is done to clean up after itself


def _answer(parent: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output is for the tables
    try:
        function, arguments = parent.recv()
        parent.send(function(*arguments))
    except Exception as error:
        traceback.print_exc()
        parent.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})


def isolated(timeout: float, function: Callable[..., Record], *arguments: Any) -> Record:
    """The function's record, or one with "error" alone."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    child, parent = context.Pipe()
    process = context.Process(target=_answer, args=(parent,))
    process.start()
    parent.close()
    try:
        child.send((function, arguments))
        if not child.poll(timeout):
            return {"error": f"stopped after {timeout:g} s"}
        record = child.recv()
        process.join(_EXIT_SECONDS)
        return record
    except (EOFError, ConnectionError):
        process.join(_EXIT_SECONDS)
        return {"error": f"crashed with exit code {process.exitcode}"}
    finally:
        process.kill()
        process.join()
        child.close()

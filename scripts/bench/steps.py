"""Running gpu-check's steps: each under a time limit, and all under one deadline."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import CHECKOUT


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    limit: float  # seconds
    figures: Path | None = None  # the JSON file that the command writes


@dataclass(frozen=True)
class Outcome:
    result: str  # "passed", "FAILED" or "TIMED OUT"
    seconds: float
    output: str

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def run(step: Step, deadline: float, environment: dict[str, str]) -> Outcome:
    started = time.monotonic()
    with subprocess.Popen(
        step.command,
        cwd=CHECKOUT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # so that its workers can be stopped with it
    ) as process:
        try:
            output = process.communicate(timeout=max(min(step.limit, deadline - started), 0))[0]
            result = "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired as expiry:
            output, result = (expiry.output or b"").decode(errors="replace"), "TIMED OUT"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return Outcome(result, time.monotonic() - started, output)

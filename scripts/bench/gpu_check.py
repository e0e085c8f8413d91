"""Check and time the CUDA back end on this machine's GPU, installing nothing.

Runs the GPU tests, compute-sanitizer if it is here, the benchmark and a sweep of the back end's sizes.
It goes on after a failure and prints one table last.
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from . import CHECKOUT, OURS, Record, report, workloads
from .report import figure
from .steps import Outcome, Step, run

_OPEN_GPU = """
import sys
from bench.contenders import device_context
from gpusvm.backends.cuda import discovery, runtime
with device_context("--emulator" in sys.argv):
    discovery.open_gpu(0)
    print(runtime.device_name(0))
"""

Row = tuple[str, str, str, str]


def _sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def _checks(emulated: bool) -> Iterator[Step]:
    python, flag = sys.executable, ["--emulator"] * emulated
    yield Step("GPU", [python, "-c", _OPEN_GPU, *flag], 40)
    pytest = [python, "-m", "pytest", "-q", "-rfEs", "-m", "cuda", "-p", "bench.pytest_plugin"]
    workers = ["-n", str(min(os.cpu_count() or 1, 8))] if find_spec("xdist") else []
    yield Step("tests", pytest + (["--first", "2"] if emulated else workers), 120)
    exercise = [python, "-m", "bench.exercise", *flag]
    if emulated:
        yield Step("race and bounds checks", exercise, 120)
    elif sanitizer := _sanitizer():
        for tool in ("memcheck", "racecheck", "synccheck"):
            # CuPy probes for features with calls that may fail, so failed calls are not counted as errors.
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
            yield Step(f"sanitizer {tool}", [sanitizer, *options, *exercise], 35)


def _measurements(options: argparse.Namespace, folder: Path) -> Iterator[Step]:
    def benchmark(name: str, limit: float, *arguments: str) -> Step:
        figures = folder / f"{name}.json"
        figures.unlink(missing_ok=True)  # an earlier run's
        device = (
            ["--emulator", "--repeats", "1"] if options.emulator else ["--device", "cuda", "--repeats", "3"]
        )
        command = [sys.executable, "scripts/benchmark", *device, "--json", str(figures), *arguments]
        return Step(name, command, limit, figures)

    if options.emulator:
        yield benchmark("benchmark", 120, "--stages", "--peers", "sklearn", *options.names)
        yield benchmark("sweep", 120, "--sweep", *options.names)
        return
    # The CPU peers take minutes on real data, so they run on generated data only.
    on_gpu = ["--stages", "--peers", "thundersvm,cuml"]
    for name in ("workloads", "data"):
        if path := getattr(options, name):
            on_gpu += [f"--{name}", str(path.resolve())]
    yield benchmark("benchmark", 150, *on_gpu, "--timeout", "30", *options.names)
    yield benchmark("sweep", 60, "--sweep")
    yield benchmark("peers", 60, "narrow", "wide", "multiclass", "--timeout", "15")
    listed = [] if options.names else workloads.known(options.workloads, options.data)
    if large := [workload.name for workload in listed if workload.large]:
        yield benchmark("large", options.deadline, *on_gpu, "--repeats", "1", *large)


def _workload_row(result: Record) -> Row:
    record = result["contenders"][OURS]
    stages = record.get("stages", {})
    figures = {
        "predict": figure(record, "predict", unit=" s"),
        "score": figure(record, "score", ".5f"),
        "violation": figure(record, "violation", ".1e"),
        "objective": figure(record, "objective", ".8g"),
        "fastest peer / ours": figure(result["speedup"], "fit", unit="x"),
        "SMO step": figure(record, "step_microseconds", unit=" µs"),
        **{stage: f"{1e3 * stages[stage]:.1f} ms" for stage in report.slowest_first(stages)[:4]},
    }
    text = ", ".join(result["faults"] + [f"{name} {value}" for name, value in figures.items() if value])
    return f"- {result['workload']}", "FAILED" if result["faults"] else "passed", figure(record, "fit"), text


def _rows(step: Step, outcome: Outcome) -> Iterator[Row]:
    try:
        figures = json.loads(step.figures.read_text()) if step.figures else {}
    except (OSError, ValueError):  # it was stopped before its first figure, or while writing one
        figures = {}
    finding = "" if figures else (outcome.output.strip().splitlines() or [""])[-1][:200]
    if trials := figures.get("sweep"):
        times = [trial["mean"] for trial in trials if "mean" in trial]
        finding = f"best of {len(times)}: Tuning({report.settings(trials[-1]['best'])})"
        if errors := [trial["error"] for trial in trials if "error" in trial]:
            finding += f"; {len(errors)} failed, first with {errors[0]}"
    yield step.name, outcome.result, f"{outcome.seconds:.0f}", finding
    yield from map(_workload_row, figures.get("results", ()))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="benchmark only these workloads")
    add("--data", type=Path, metavar="FOLDER", help="the workloads' data (default: generated workloads)")
    add("--workloads", type=Path, metavar="TOML", help="as for scripts/benchmark")
    add("--output", type=Path, metavar="FOLDER", help="for the log and figures (default: a temporary one)")
    add("--deadline", type=float, default=465, metavar="SECONDS", help="for all steps (default: 465)")
    add("--emulator", action="store_true", help="rehearse with no GPU, on tiny problems")
    options = parser.parse_args()
    if not 0 < options.deadline < math.inf:
        parser.error("--deadline must be a positive number of seconds")
    try:
        workloads.known(options.workloads, options.data)
    except (OSError, ValueError, TypeError) as error:
        parser.error(str(error))
    return options


def main() -> None:
    options = _options()
    deadline = time.monotonic() + options.deadline
    folder = Path(options.output or tempfile.mkdtemp(prefix="gpu-check-")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    paths = [str(CHECKOUT), str(CHECKOUT / "scripts"), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONUNBUFFERED": "1"}
    if options.emulator:
        environment["CUDA_VISIBLE_DEVICES"] = ""  # or the tests would take a real GPU

    rows: list[Row] = []
    passed, log = True, folder / "gpu-check.log"
    with log.open("w", encoding="utf-8", buffering=1) as file:
        for step in [*_checks(options.emulator), *_measurements(options, folder)]:
            print(f"Running: {step.name}", flush=True)
            outcome = run(step, deadline, environment)
            file.write(f"## {step.name}: {outcome.result}\n\n{outcome.output}\n")
            rows += _rows(step, outcome)
            passed &= outcome.passed
            if not outcome.passed:
                print(outcome.output[-1500:], flush=True)
                if step.name == "GPU":  # the tests would pass on the emulator instead
                    break
    if options.emulator:
        rows = [(f"{name} (emulated)", *cells) for name, *cells in rows]
    elif not _sanitizer():
        rows.append(("sanitizer", "skipped", "", "compute-sanitizer is not installed"))
    summary = report.table(
        ["Step or workload", "Result", "Seconds (of a workload: one fit)", "Findings"], rows
    )
    (folder / "summary.md").write_text(summary + "\n", encoding="utf-8")
    print(f"\nThe full log is {log}\n\n{summary}")
    sys.exit(0 if passed else 1)

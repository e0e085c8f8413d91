"""A run's records as Markdown."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from . import OURS, Record

NOTICEABLE_SECONDS = 0.05


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [[str(cell).replace("|", "/") for cell in row] for row in (header, *rows)]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if lines[1:] else ""


def figure(record: Record, key: str, style: str = ".3g", unit: str = "") -> str:
    return "" if record.get(key) is None else format(record[key], style) + unit


def settings(values: Record) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def machine(described: Record) -> str:
    parts = [
        "EMULATED GPU: no time here says anything of a real one"
        if described["emulated"]
        else described["gpu"],
        f"{described['processor']}, {described['cores']} cores, {described['memory_gb']} GB",
        described["system"],
        ", ".join(f"{name} {version}" for name, version in described["versions"].items()),
        f"gpusvm runs on {described['device']}",
    ]
    if described["product_flops"]:
        parts.append(
            f"A float32 matrix product runs there at {described['product_flops'] / 1e9:,.0f} GFLOP/s"
        )
    return ". ".join(filter(None, parts)) + "."


def _times(run: Record) -> str:
    names = list(dict.fromkeys(name for result in run["results"] for name in result["contenders"]))
    header, rows = ["Workload", "Rows x features"], []
    for task in ("fit", "predict"):
        header += [*(f"{name} {task} (s)" for name in names), f"Fastest peer / ours, {task}"]
    for result in run["results"]:
        row = [result["workload"], " x ".join(f"{size:,}" for size in result["shape"] or ())]
        for task in ("fit", "predict"):
            row += [figure(result["contenders"].get(name, {}), task) or "none" for name in names]
            row.append(figure(result["speedup"], task, ".2f", "x"))
        rows.append(row)
    if means := run["geometric_means"]:
        cells = [cell for task in means for cell in (*[""] * len(names), figure(means, task, ".2f", "x"))]
        rows.append(["Geometric mean", "", *cells])
    return table(header, rows)


def _quality(run: Record) -> str:
    columns = {
        "Fit (s)": ("fit", ".3g"),
        "Test score": ("score", ".5f"),
        "KKT violation": ("violation", ".2e"),
        "Objective": ("objective", ".9g"),
        "Support vectors": ("support_vectors", ","),
        "Agrees with sklearn": ("agreement", ".3%"),
    }
    rows = []
    for result in run["results"]:
        for name, record in result["contenders"].items():
            problems = result["faults"] if name == OURS else [record.get("error"), record.get("unchecked")]
            notes = "; ".join(filter(None, [*problems, settings(record.get("best", {}))]))
            same_bits = {True: "yes", False: "NO", None: ""}[record.get("same_bits")]
            figures = [figure(record, *column) for column in columns.values()]
            rows.append([result["workload"], name, *figures, same_bits, notes])
    return table(["Workload", "Library", *columns, "Same bits twice", "Notes"], rows)


def _our_records(run: Record, key: str) -> dict[str, Record]:
    records = {result["workload"]: result["contenders"][OURS] for result in run["results"]}
    return {name: record for name, record in records.items() if key in record}


def _work(run: Record) -> str:
    peak, rows = run["machine"]["product_flops"], []
    for name, record in _our_records(run, "rounds").items():
        counts = [figure(record, "rounds", ","), figure(record, "steps", ",")]
        rate = f"{record['flops'] / peak:.2f}" if peak else ""
        rows.append([name, *counts, figure(record, "values_over_floor", ".2f"), rate])
    ratios = ["Kernel values / (rows x support vectors)", "Arithmetic rate / matrix product's"]
    return table(["Workload", "Rounds", "SMO steps", *ratios], rows)


def slowest_first(seconds: Record) -> list[str]:
    return sorted(seconds, key=seconds.__getitem__, reverse=True)


def _stages(run: Record) -> str:
    records = _our_records(run, "stages")
    notable = {  # a stage that takes at least a hundredth of some fit
        stage: None
        for seconds in (record["stages"] for record in records.values())
        for stage in slowest_first(seconds)
        if seconds[stage] >= 0.01 * sum(seconds.values())
    }
    rows = [
        [
            name,
            *(f"{1e3 * record['stages'].get(stage, 0):,.1f}" for stage in notable),
            figure(record, "step_microseconds"),
        ]
        for name, record in records.items()
    ]
    return table(["Workload", *(f"{stage} (ms)" for stage in notable), "µs per SMO step"], rows)


def _latency(records: Record) -> str:
    jobs = dict.fromkeys(job for record in records.values() for job in record)

    def cell(value: float | str) -> str:
        return value if isinstance(value, str) else f"{1e3 * value:,.3f}"

    rows = [[job, *(cell(record.get(job, "")) for record in records.values())] for job in jobs]
    return table(["Job", *(f"{name} (ms)" for name in records)], rows)


def _memory(sizes: list[Record]) -> str:
    columns = {
        "data_mb": ("X (MB)", ",.0f"),
        "limit_mb": ("Limit (MB)", ",.0f"),
        "vectors_mb": ("Support vectors (MB)", ",.1f"),
        "fit_mb": ("Fit peak (MB)", ",.0f"),
        "fit": ("Fit (s)", ".3g"),
        "predict_mb": ("Predict peak (MB)", ",.0f"),
        "predict": ("Predict (s)", ".3g"),
    }
    rows = [
        [
            f"{size['rows']:,}",
            *(figure(size, key, style) for key, (_, style) in columns.items()),
            size.get("error") or size["ending"],
        ]
        for size in sizes
    ]
    return table(["Rows", *(title for title, _ in columns.values()), "Ending"], rows)


def _sweep(trials: list[Record]) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial.get("seconds", ())))
    rows = [
        [
            *trial["sizes"].values(),
            *(figure(trial.get("seconds", {}), name) for name in names),
            trial.get("error") or figure(trial, "mean"),
        ]
        for trial in trials
    ]
    header = [*trials[0]["sizes"], *(f"{name} (s)" for name in names), "Geometric mean (s)"]
    return f"{table(header, rows)}\n\nBest: Tuning({settings(trials[-1]['best'])})"


def _counts(records: Record) -> str:
    columns = {
        "Rounds": ("rounds", ","),
        "Serial SMO steps": ("serial_steps", ","),
        "Launches": ("launches", ","),
        "Reads": ("reads", ","),
        "Host time a round (µs)": ("host_round_us", ",.0f"),
        "Host time a fit (ms)": ("host_fit_ms", ",.1f"),
        "Estimated float64 share": ("estimated_float64_share", ".0%"),
        "Sparse iterations a term": ("sparse_iterations", ".1f"),
    }
    rows = [
        [
            name,
            *(figure(record, *column) for column in columns.values()),
            record.get("error") or f"{record['model_uploads']} in {record['predictions']} predictions",
        ]
        for name, record in records.items()
    ]
    return table(["Workload", *columns, "Uploads of the model"], rows)


def _lead(result: Record, task: str) -> float:
    """0 where gpusvm did not finish, and infinite where only the peers did not."""
    return result["speedup"].get(task, 0 if "error" in result["contenders"][OURS] else math.inf)


def _drawn(results: list[Record]) -> list[str]:
    columns = {"Job": "workload", "Data": "source", "Model": "model"}
    rows = [
        [
            *(result[key] for key in columns.values()),
            " x ".join(f"{size:,}" for size in result["shape"] or ()),
            *(
                cell
                for task in ("fit", "predict")
                for cell in (
                    figure(result["contenders"][OURS], task),
                    figure(result["peer"], task),
                    figure(result["speedup"], task, ".2f", "x"),
                )
            ),
            "; ".join([*result["faults"], *([] if result["peer"] else ["no peer finished"])]),
        ]
        for result in sorted(results, key=lambda result: _lead(result, "fit"))
    ]
    times = [title for task in ("Fit", "Predict") for title in (f"{task} (s)", "Fastest peer (s)", "Lead")]
    summary = []
    for task in ("fit", "predict"):
        if leads := [(_lead(each, task), each["peer"][task]) for each in results if each["peer"]]:
            long = [lead for lead, seconds in leads if seconds > NOTICEABLE_SECONDS]
            least = f"{min(long):.2f}x" if long else ""
            summary.append([task, len(leads), f"{statistics.median(lead for lead, _ in leads):.2f}x", least])
    header = ["Task", "Jobs", "Median lead", f"Least, where the peer takes over {NOTICEABLE_SECONDS} s"]
    return [table(header, summary), table([*columns, "Rows x features", *times, "Notes"], rows)]


def _linear(results: list[Record]) -> list[str]:
    rows, leads = [], []
    for result in results:
        ours, peer, ratios = result[OURS], result["peer"], {}
        if "fit" in ours and "fit" in peer:
            ratios["lead"] = peer["fit"] / ours["fit"]
            leads += [ratios["lead"]] * result["is_in_mean"]
        if "objective" in ours and "objective" in peer:
            ratios["excess"] = ours["objective"] / peer["objective"] - 1
        cells = [figure(ours, "fit"), figure(peer, "fit"), figure(ratios, "lead", ".1f", "x")]
        cells += [figure(ratios, "excess", ".0e"), figure(ours, "score", ".4f"), figure(peer, "score", ".4f")]
        rows.append([result["name"], *cells, figure(ours, "mb", ".0f"), ", ".join(result["faults"])])
    header = [
        "Job",
        "Fit",
        "Peer",
        "Lead",
        "Objective over the peer's",
        "Score",
        "Peer",
        "MB beside X",
        "Faults",
    ]
    mean = (
        leads
        and f"Linear estimators: {statistics.geometric_mean(leads):.1f}x, and at least {min(leads):.1f}x."
    )
    return [table(header, rows), mean or ""]


def markdown(run: Record) -> str:
    if "latency" in run:
        tables = [_latency(run["latency"])]
    elif "memory" in run:
        tables = [_memory(run["memory"])]
    elif "drawn" in run:
        tables = _drawn(run["drawn"])
    elif "linear" in run:
        tables = _linear(run["linear"])
    elif "counts" in run:
        tables = [_counts(run["counts"]), run["method"]]
    elif "sweep" in run:
        tables = [_sweep(run["sweep"])]
    else:
        tables = [_times(run), _quality(run), _work(run), _stages(run)]
    label = "Emulated:\n\n" if run["machine"]["emulated"] else ""
    return "\n\n".join([machine(run["machine"]), *(label + text for text in tables if text)]) + "\n"

"""The command line of scripts/benchmark."""

import argparse
import json
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from . import OURS, Record, counts, drawn, latency, linear, machine, memory, report, workloads
from .comparison import compare, geometric_means
from .contenders import PEERS, Contender, installed_peers, ours
from .downloads import provide_data
from .isolation import isolated
from .sweep import sweep

_DESCRIPTION = """Time gpusvm beside the peers that are installed, and check each model in float64. Prints
Markdown. Exits with 1 if gpusvm fails, exceeds 2·tol, differs between two fits or disagrees with
scikit-learn on over 0.1% of the test rows."""


def _peer_names(text: str) -> list[str]:
    names = [] if text == "none" else text.split(",")
    if unknown := set(names) - set(PEERS):
        raise argparse.ArgumentTypeError(f"unknown peer {unknown.pop()!r}; choose from {', '.join(PEERS)}")
    return names


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=_DESCRIPTION)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads to run, large or not; * is a wildcard")
    add("--workloads", type=Path, metavar="TOML", help="default: the published ones if --data is given")
    add("--data", type=Path, metavar="FOLDER", help="their data; with neither, it is generated")
    add("--download", action="store_true", help="first fetch the data files that are missing")
    add("--large", action="store_true", help="also run the workloads that are marked large")
    add("--peers", type=_peer_names, default=list(PEERS), help=f"'none', or some of {','.join(PEERS)}")
    add("--device", default="auto", help="gpusvm's device (default: auto)")
    add(
        "--repeats", type=_positive, default=5, help="the most runs of a short job, for a median (default: 5)"
    )
    add(
        "--timeout",
        type=_positive,
        default=1800,
        help="seconds for one library on one workload (default: 1800)",
    )
    add("--emulator", action="store_true", help="emulate the GPU, and make the generated workloads tiny")
    add("--rows", type=_positive, default=20_000, help="the smaller size for --memory (default: 20000)")
    add("--memory-limit", default="200MB", help="gpusvm's memory_limit for --memory (default: 200MB)")
    add("--json", type=Path, metavar="FILE", help="write all figures here, anew after each workload")
    add("--markdown", type=Path, metavar="FILE", help="likewise, the tables")
    add("--jobs", type=_positive, default=60, help="how many jobs --drawn makes (default: 60)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--stages", action="store_true", help="also time each stage, in one more fit")
    mode("--drawn", type=int, metavar="SEED", help="time jobs that are drawn at random instead, worst first")
    mode(
        "--linear",
        action="store_true",
        help="time the linear estimators instead, and with --large max_vectors",
    )
    mode("--latency", action="store_true", help="time small jobs and the command line instead")
    mode("--memory", action="store_true", help="measure peak memory at two sizes of one job instead")
    mode("--sweep", action="store_true", help="find the best sizes for the CUDA back end instead")
    mode("--counts", action="store_true", help="count what a GPU would be asked to do instead; needs none")
    return parser


def _chosen(options: argparse.Namespace) -> list[workloads.Workload]:
    known = workloads.known(options.workloads, options.data, tiny=options.emulator)
    for pattern in options.names:
        if not any(fnmatch(workload.name, pattern) for workload in known):
            raise ValueError(f"no workload {pattern!r} among {', '.join(each.name for each in known)}")
    if options.names:
        return [each for each in known if any(fnmatch(each.name, pattern) for pattern in options.names)]
    if chosen := [workload for workload in known if options.large or not workload.large]:
        return chosen
    raise ValueError("no workload to run; large ones need --large")


def _progress(
    options: argparse.Namespace, contenders: list[Contender], chosen: list[workloads.Workload]
) -> Iterator[Record]:
    """All that has been measured so far, each time it grows."""
    if options.latency:
        records = {each.name: isolated(options.timeout, latency.in_process, each) for each in contenders}
        if not options.emulator:  # the emulator cannot be put behind another process
            records[OURS] |= isolated(options.timeout, latency.command_line, options.device)
        yield {"latency": records, "failed": "error" in records[OURS]}
    elif options.memory:
        sizes = []
        for rows in (options.rows, 10 * options.rows):
            job = contenders[0], rows, options.memory_limit
            sizes.append({"rows": rows} | isolated(options.timeout, memory.measure, *job))
            yield {"memory": sizes, "failed": any("error" in each for each in sizes)}
    elif options.drawn is not None:
        raced = []
        for job in drawn.jobs(options.drawn, options.jobs, chosen if options.data else []):
            raced.append(drawn.race(job, contenders, options.repeats, options.timeout))
            yield {"drawn": raced, "failed": any(result["faults"] for result in raced)}
    elif options.linear:
        raced = []
        for job in linear.jobs(chosen, options.large):
            raced.append(linear.race(job, contenders[0], options.repeats, options.timeout))
            yield {"linear": raced, "failed": any(result["faults"] for result in raced)}
    elif options.counts:
        records, method = {}, f"{counts.describe_step()}\n\n{counts.METHOD}"
        for workload in chosen:
            records[workload.name] = isolated(options.timeout, counts.count, workload, options.repeats)
            failed = any("error" in each for each in records.values())
            yield {"counts": records, "method": method, "failed": failed}
    elif options.sweep:
        trials = []
        for trial in sweep(contenders[0], chosen, options.repeats):
            trials.append(trial)
            yield {"sweep": trials, "failed": any("error" in each for each in trials)}
    else:
        results = []
        for workload in chosen:
            results.append(compare(workload, contenders, options.repeats, options.timeout, options.stages))
            failed = any(result["faults"] for result in results)
            yield {"results": results, "geometric_means": geometric_means(results), "failed": failed}


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.download and not (options.data or options.workloads):
        parser.error("--download needs --data, the folder to fill")
    try:
        chosen = _chosen(options)
        provide_data(chosen, options.download)
    except (OSError, ValueError, TypeError) as error:
        parser.error(str(error))
    for path in (options.json, options.markdown):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    contenders = [ours(options.device, options.emulator), *installed_peers(options.peers)]
    run = {"arguments": sys.argv[1:], "machine": isolated(options.timeout, machine.describe, contenders[0])}
    if "error" in run["machine"]:
        sys.exit(run["machine"]["error"])
    if options.sweep and run["machine"]["device"] == "cpu":
        parser.error("--sweep needs a GPU, or --emulator")

    for measured in _progress(options, contenders, chosen):
        run |= measured
        if options.json:
            options.json.write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
        if options.markdown:
            options.markdown.write_text(report.markdown(run), encoding="utf-8")
    print(report.markdown(run), end="")
    sys.exit(int(run["failed"]))

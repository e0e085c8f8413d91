"""gpusvm devices"""

import sys
from dataclasses import asdict

import click

from ..messages import Exit
from ..results import counted, json_option, print_json, print_table


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the CPU and the GPUs, and say what mends an unusable GPU.

    The exit code is 4 if there are GPUs and none of them works.

    \b
    Example:
      gpusvm devices
    """
    from joblib import cpu_count

    from gpusvm.backends.cuda.discovery import survey
    from gpusvm.backends.memory import host_memory

    gpus, cores, memory = survey(), cpu_count(), host_memory()
    auto = "cuda:0" if gpus and gpus[0].problem is None else "cpu"
    if as_json:
        print_json({"auto": auto, "cpu": {"cores": cores, "memory": memory}, "gpus": list(map(asdict, gpus))})
    else:
        rows = [("cpu", counted(cores, "core") + _free(memory))]
        for gpu in gpus:
            rows.append((f"cuda:{gpu.index}", gpu.name + _free(gpu.memory)))
            if gpu.problem:
                rows.append(("", f"Not usable: {gpu.problem}"))
            if gpu.cure:
                rows.append(("", f"To mend it: {gpu.cure}"))
        if not gpus:
            rows.append(("cuda", "No NVIDIA GPU found. Check nvidia-smi, and give a container --gpus all."))
        print_table([*rows, ("auto", f"uses {auto}")])
    if gpus and all(gpu.problem for gpu in gpus):
        sys.exit(Exit.NO_DEVICE)


def _free(memory: int | None) -> str:
    return "" if memory is None else f", {memory / 1e9:.1f} GB free"

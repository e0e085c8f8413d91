"""Compile CUDA source as CuPy would, but with no driver, and report what ptxas says of each kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuda.bindings import nvrtc

from gpusvm.backends.cuda.runtime import NVRTC_OPTIONS

#: What cupy.cuda.compiler adds to the options of every RawModule.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


class NvrtcError(Exception):
    """NVRTC refused the source or the options."""


@dataclass(frozen=True)
class Report:
    cubin: bytes = field(repr=False)
    registers: int
    spill_bytes: int  # stores and loads together
    stack_frame_bytes: int
    shared_bytes: int
    log: str = field(repr=False)  # the whole compilation's, warnings included


def compile_cubin(source: str, kernel: str, architecture: int) -> Report:
    """Compile one kernel, named by a C++ expression, for an architecture such as 90 (sm_90)."""
    return compile_cubins(source, [kernel], architecture)[kernel]


def compile_cubins(source: str, kernels: Sequence[str], architecture: int) -> dict[str, Report]:
    """Compile several kernels into one cubin."""
    options = [*NVRTC_OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if tuple(call(nvrtc.nvrtcVersion)) >= (12, 9):
        options.append("--no-cache")  # where there is a driver, a cached build would skip ptxas and its log
    (program,) = call(nvrtc.nvrtcCreateProgram, source.encode(), b"source.cu", 0, [], [])
    try:
        for kernel in kernels:
            call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode().rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise NvrtcError(f"{status.name} for sm_{architecture}:\n{log}")
        cubin = fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        symbols = {kernel: call(nvrtc.nvrtcGetLoweredName, program, kernel.encode())[0] for kernel in kernels}
        return {kernel: read_report(cubin, log, symbol.decode()) for kernel, symbol in symbols.items()}
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def call(function, *arguments) -> list:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise NvrtcError(f"{function.__name__}: {status.name}")
    return results


def fetch(program, get_size, get_content) -> bytes:
    content = bytearray(call(get_size, program)[0])
    call(get_content, program, content)
    return bytes(content)


def read_report(cubin: bytes, log: str, symbol: str) -> Report:
    """A kernel's section of the log also covers the functions that it calls without inlining."""
    sections = log.split("Compiling entry function ")
    section = next((text for text in sections if text.startswith(f"'{symbol}'")), "")

    def numbers(unit: str, required: bool = True) -> list[int]:
        found = [int(number) for number in re.findall(rf"(\d+) {unit}", section)]
        if required and not found:
            raise NvrtcError(f"ptxas did not report the {unit} of {symbol}:\n{log}")
        return found

    return Report(
        cubin=cubin,
        registers=numbers("registers")[0],
        spill_bytes=sum(numbers("bytes spill")),
        stack_frame_bytes=max(numbers("bytes stack frame")),
        shared_bytes=sum(numbers("bytes smem", required=False)),
        log=log,
    )

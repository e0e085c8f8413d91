"""Every kernel compiles for real GPUs, and keeps its variables in registers."""

import os
import re

import pytest

from gpusvm.backends.cuda import sources
from gpusvm.backends.cuda.backend import Tuning
from gpusvm.backends.cuda.launch import expression
from tests.cuda.kernel_list import DEFAULT, instantiations
from tests.nvrtc import compile_cubin, compile_cubins

# All cases take a sixth of the suite's time. By default, it compiles for the oldest card and the H100.
IS_THOROUGH = bool(os.environ.get("GPUSVM_ALL_KERNELS"))
ARCHITECTURES = [75, 80, 90, 120] if IS_THOROUGH else [75, 90]
SWEPT = [
    instantiations(Tuning(capacity=2048, smo_threads=threads, tile=tile, fill_tile=tile))
    for threads, tile in [(128, 4), (256, 8), (512, 8)]
]


def check(name, templates, architecture):
    kernels = [expression(name, template) for template in sorted(templates)]
    source = sources.joined(sources.kernels()[name][0])
    for kernel, report in compile_cubins(source, kernels, architecture).items():
        assert (report.spill_bytes, report.stack_frame_bytes) == (0, 0), kernel
        assert report.shared_bytes <= 48 << 10, kernel
        assert "warning" not in report.log


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", DEFAULT)
def test_default_kernels_use_no_local_memory(name, architecture):
    check(name, DEFAULT[name], architecture)


@pytest.mark.skipif(
    not IS_THOROUGH, reason="only scripts/gpu-check uses these sizes; set GPUSVM_ALL_KERNELS=1"
)
@pytest.mark.parametrize("name", ["gram", "update", "kernel_matrix", "fill", "smo"])
def test_swept_kernels_use_no_local_memory(name):
    check(name, set().union(*(swept[name] for swept in SWEPT)) - DEFAULT[name], 90)


@pytest.mark.parametrize("name", DEFAULT if IS_THOROUGH else ["gather", "scatter", "update_linear", "smo"])
def test_a_specialized_kernel_is_the_same_code_under_its_plain_name(name):
    source, kernel = sources.joined(sources.kernels()[name][0]), expression(name, max(DEFAULT[name]))
    template = compile_cubin(source, kernel, 75)
    plain = compile_cubin(*sources.specialized(source, kernel), 75)
    assert f"entry function '{name}'" in plain.log
    assert (plain.registers, plain.shared_bytes) == (template.registers, template.shared_bytes)


def test_no_kernel_is_left_out():
    text = "".join(path.read_text(encoding="utf-8") for path in sources.FOLDER.glob("*.cu*"))
    assert DEFAULT.keys() == sources.kernels().keys()
    assert len(re.findall("__global__", text)) == len(DEFAULT)

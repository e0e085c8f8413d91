"""The host and the kernels agree on every layout, and a wrong launch is refused."""

import re

import numpy as np
import pytest

from gpusvm.backends import layout, linear_stages
from gpusvm.backends.cuda import arrays, discovery, sources
from gpusvm.backends.cuda.arrays import Strided
from gpusvm.backends.cuda.launch import dtype_of
from gpusvm.kernel_functions import Function

RECORDS = {"Factor": layout.FACTOR, "Job": layout.JOB, "Status": layout.STATUS, "Block": layout.BLOCK}
RECORDS["LinearJob"] = linear_stages.LINEAR_JOB
TUPLES = (
    layout.Points,
    layout.Formula,
    layout.Cache,
    layout.Evaluator,
    layout.Wave,
    layout.Terms,
    layout.Gaps,
    Strided,
    linear_stages.Variables,
)
# The host takes the layout of these from the source.
CUDA_ONLY = ("Segment", "FixedSum")


def test_structs_match():
    assert sources.structs().keys() == {*RECORDS, *CUDA_ONLY, *(kind.__name__ for kind in TUPLES)}
    for name, dtype in RECORDS.items():
        assert dtype_of(name, "") == dtype
    for kind in TUPLES:
        assert dtype_of(kind.__name__, "float").names == kind._fields


def test_constants_match():
    header = (sources.FOLDER / "layout.cuh").read_text(encoding="utf-8")
    functions = re.search(r"enum Function \{ (.*) \}", header)[1].split(", ")
    assert list(enumerate(functions)) == [(function.value, function.name) for function in Function]
    constants = {name: int(value) for name, value in re.findall(r"([A-Z_]+) = (-?\d+)", header)}
    on_host = {name: value for name, value in vars(layout).items() if type(value) is int}
    del on_host["EXP_ROUNDINGS"], on_host["GROUP"]  # only the host's plans use them
    assert constants == on_host


def test_linear_constants_match():
    header = (sources.FOLDER / "linear_layout.cuh").read_text(encoding="utf-8")
    constants = {name: int(value) for name, value in re.findall(r"([A-Z_]+) = (\d+)", header)}
    assert constants == {name: value for name, value in vars(linear_stages).items() if type(value) is int}


def test_sources_keep_to_the_line_length():
    for path in sources.FOLDER.glob("*.cu*"):
        assert max(map(len, path.read_text(encoding="utf-8").splitlines())) <= 110, path.name


def test_wrong_arguments_never_reach_the_device(emulator):
    kernels, indices = discovery.kernels_for(0), arrays.upload(emulator, np.zeros(1, np.int32))
    right = {"destination": indices, "indices": indices, "values": indices, "count": 1}
    emulator.events.clear()
    for change, error in [
        ({"values": np.zeros(1, np.int32)}, TypeError),
        ({"values": arrays.empty(emulator, 0, np.int64)}, TypeError),
        ({"values": indices.address}, TypeError),
        ({"count": 1.5}, TypeError),
        ({"count": indices}, TypeError),
        ({"count": 2**31}, OverflowError),
        ({"count": np.int64(2**31)}, OverflowError),
        ({"extra": 1}, TypeError),
    ]:
        with pytest.raises(error):
            kernels.launch("scatter", ("int",), (1,), 32, **{**right, **change})
    with pytest.raises(TypeError, match="scatter takes"):
        kernels.launch("scatter", ("int",), (1,), 32, destination=indices)
    host_matrix = Strided(np.zeros(8, np.uint8), 8, 8, 1, ord("f"), 8)
    with pytest.raises(TypeError, match="bytes must be a device array"):
        kernels.launch("row_moments", (), (1,), 32, matrix=host_matrix, count=1, moments=None)
    for unfit in (np.zeros(2, np.int32), np.zeros(1, np.float32)):
        with pytest.raises(TypeError, match="does not fit"):
            arrays.write(emulator, indices, unfit)
    kernels.launch("scatter", ("int",), (0,), 32, **right)
    assert not emulator.events

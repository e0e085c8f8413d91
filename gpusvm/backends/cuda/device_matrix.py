"""A matrix in GPU memory, such as a caller's CuPy array or PyTorch tensor, read where it lies."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import arrays, discovery
from .arrays import Strided
from .launch import Kernels, blocks
from .points import ROWS_PER_BLOCK, THREADS


def _interface(X: Any) -> dict[str, Any] | None:
    # PyTorch withholds the interface from a tensor that records gradients.
    return getattr(
        X.detach() if getattr(X, "requires_grad", False) is True else X, "__cuda_array_interface__", None
    )


def is_on_device(X: Any) -> bool:
    return type(X) is not np.ndarray and (isinstance(X, DeviceMatrix) or _interface(X) is not None)


def _require_no_nulls(mask: Any) -> None:
    """A mask is false where a value is null. cuDF's is one of bits, and is there only if some are null."""
    if mask is None:
        return
    of_booleans = (_interface(mask) or {}).get("typestr", "").endswith("b1")
    if not of_booleans or DeviceMatrix(mask, as_column=True).row_moments[0].min() < 1:
        raise ValueError(
            "The GPU array has a mask, which marks null values. "
            "Remove those rows or fill in the values, as with cuDF's dropna() or fillna()."
        )


class DeviceMatrix:
    """Indexing it by an array of rows copies those rows to the host, as float64."""

    def __init__(self, X: Any, as_column: bool = False) -> None:
        interface = _interface(X)
        assert interface is not None
        _require_no_nulls(interface.get("mask"))
        shape = self._given_shape = tuple(interface["shape"])
        strides = interface.get("strides")
        self.dtype = np.dtype(interface["typestr"])
        if as_column and len(shape) == 1:
            shape, strides = (*shape, 1), strides and (*strides, 0)
        if len(shape) != 2 or 0 in shape:
            raise ValueError(
                f"Expected 2D array with at least one row and one feature, got shape {shape} on the GPU."
            )
        if self.dtype.kind not in "fiub" or self.dtype.itemsize > 8 or not self.dtype.isnative:
            raise ValueError(f"A GPU array of {self.dtype} is not supported. Convert it to float32.")
        # A misaligned load would end all use of the GPU in this process.
        if any(number % self.dtype.itemsize for number in (interface["data"][0], *(strides or ()))):
            raise ValueError("The GPU array's elements are not aligned. Pass a copy of it.")
        self.shape, self.size = shape, shape[0] * shape[1]
        self.strided = Strided.of(interface["data"][0], X, self.dtype, shape[1], strides)
        self._kernels: Kernels = discovery.gpu_holding(interface["data"][0])
        self.gpu: str = self._kernels.runtime.name
        self._kernels.runtime.synchronize()  # its producer may still be writing, on any stream

    def to_numpy(self, dtype: DTypeLike = np.float64) -> np.ndarray:
        """A copy of the whole matrix on the host."""
        rows = np.arange(self.shape[0])
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8:  # float64 would round large labels
            halves = np.stack([self._as_halves(half)[rows] for half in (0, 1)], axis=-1)
            return halves.astype(np.uint32).view(self.dtype)[..., 0].astype(dtype, copy=False)
        return self[rows].astype(dtype, copy=False)

    @staticmethod
    def to_host(values: Any) -> np.ndarray:
        """`to_numpy` for a caller's labels or weights, which keep their type and shape."""
        matrix = DeviceMatrix(values, as_column=True)
        return matrix.to_numpy(matrix.dtype).reshape(matrix._given_shape)

    def _viewing(self, offset: int, **changes: int) -> "DeviceMatrix":
        view = copy.copy(self)
        view.__dict__.pop("row_moments", None)
        view.strided = self.strided._replace(bytes=self.strided.bytes.from_index(offset), **changes)
        return view

    def _as_halves(self, half: int) -> "DeviceMatrix":
        return self._viewing(4 * half, kind=ord("u"), itemsize=4)

    def row_range(self, first: int, last: int) -> "DeviceMatrix":
        view = self._viewing(first * self.strided.row_stride)
        view.shape = (min(last, self.shape[0]) - first, self.shape[1])
        view.size = view.shape[0] * view.shape[1]
        return view

    def __getitem__(self, rows: Any) -> np.ndarray:
        runtime, rows = self._kernels.runtime, np.asarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            raise IndexError(f"rows must be from 0 to {self.shape[0] - 1}")
        values = arrays.empty(runtime, len(rows) * self.shape[1], np.float64)
        self._kernels.launch(
            "convert_rows", (), (blocks(len(rows), ROWS_PER_BLOCK),), THREADS,
            matrix=self.strided, rows=arrays.upload(runtime, rows), count=len(rows),
            center=None, values=values, norms=None, by_magnitude=0,
        )  # fmt: skip
        return arrays.read(runtime, values).reshape(len(rows), self.shape[1])

    @cached_property
    def row_moments(self) -> tuple[np.ndarray, np.ndarray]:
        runtime, count = self._kernels.runtime, self.shape[0]
        moments = arrays.empty(runtime, 2 * count, np.float64)
        grid = (blocks(count, ROWS_PER_BLOCK),)
        self._kernels.launch(
            "row_moments", (), grid, THREADS, matrix=self.strided, count=count, moments=moments
        )
        means, variances = arrays.read(runtime, moments).reshape(2, count)
        return means, variances

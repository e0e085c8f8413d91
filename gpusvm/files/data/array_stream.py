"""One array of a model file."""

from typing import Any

import numpy as np

from gpusvm.files.data.arrays import numpy_errors


class ArrayStream:
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name = stream, name

    def read(self) -> np.ndarray:
        with numpy_errors(self._name):
            array = np.lib.format.read_array(self._stream, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

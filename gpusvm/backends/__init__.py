"""The devices that the solver runs on. Numba and CuPy are imported only when a back end is opened."""

import re
import warnings

from .cuda import discovery
from .protocol import Backend, Matrix


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


class DeviceWarning(UserWarning):
    """A GPU is present but unusable, so the CPU does the work."""


def gpu_index(device: str) -> int | None:
    """The N of "cuda:N", 0 for "cuda", and None for "auto" and "cpu"."""
    match = re.fullmatch(r"auto|cpu|(cuda)(?::(\d+))?", device)
    if match is None:
        raise ValueError(f"Unknown device {device!r}: use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    return int(match[2] or 0) if match[1] else None


def open_backend(device: str) -> Backend:
    """A back end for one fit or prediction. Only "auto" ever falls back to the CPU."""
    index = gpu_index(device)
    if index is not None or (device == "auto" and discovery.gpu_present()):
        try:
            return discovery.open_gpu(index or 0)
        except discovery.Unusable as cause:
            if index is not None:
                raise DeviceError(f"Cannot use device {device!r}: {cause}") from None
            warnings.warn(f"Using the CPU, although a GPU is present: {cause}", DeviceWarning, stacklevel=2)
    from .cpu import CpuBackend

    return CpuBackend()


def backend_for(device: str, X: Matrix) -> Backend:
    """With "auto", data that is already on a GPU is used there."""
    return open_backend(getattr(X, "gpu", "auto") if device == "auto" else device)

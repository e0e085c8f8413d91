"""The devices that the solver runs on. Numba and CuPy are imported only when a back end is opened."""

import re
import threading
import warnings

from .cuda import discovery
from .protocol import Backend, Matrix

# Multiply-adds that a CPU finishes before a GPU has been sent the model.
_SMALL_PREDICTION = 1e8
_cpu_has_predicted = threading.Event()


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


def backend_for_fit(device: str, X: Matrix) -> Backend:
    """With "auto", data that is already on a GPU trains there."""
    return open_backend(getattr(X, "gpu", "auto") if device == "auto" else device)


def _device_for_small_prediction() -> str:
    """The CPU, unless a GPU is ready and the CPU is not: compiling its loops can take seconds."""
    return "cpu" if _cpu_has_predicted.is_set() else discovery.opened_gpu() or "cpu"


def backend_for_prediction(device: str, X: Matrix, work: float) -> Backend:
    """As for a fit, except that a model from a GPU machine predicts on the CPU of a machine with no GPU."""
    if device != "cpu" and not hasattr(X, "gpu"):
        gpu_index(device)
        if device == "auto" and work < _SMALL_PREDICTION:
            device = _device_for_small_prediction()
        elif not discovery.gpu_present():
            device = "cpu"
    backend = backend_for_fit(device, X)
    if backend.name == "cpu":
        _cpu_has_predicted.set()
    return backend

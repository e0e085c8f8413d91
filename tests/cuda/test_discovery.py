"""Finding a GPU, and saying what is wrong with one."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from cupy.cuda.runtime import CUDARuntimeError

from gpusvm.backends import DeviceError, DeviceWarning, open_backend
from gpusvm.backends.cuda import discovery, runtime


@pytest.fixture
def machine(monkeypatch):
    """Sets up a driver, and the error with which CuPy answers."""

    def set_up(error=None, status=0, version=13000, capability=(9, 0)):
        def fail(*arguments):
            raise error

        driver = SimpleNamespace(
            cuInit=lambda flags: status,
            cuDriverGetVersion=lambda out: setattr(out._obj, "value", version),
            cuDeviceGetAttribute=lambda out, which, index: setattr(out._obj, "value", capability[which - 75]),
        )
        monkeypatch.setattr(discovery, "_driver", lambda: None if status is None else driver)
        monkeypatch.setattr(runtime, "device_count", fail)
        monkeypatch.setattr(runtime, "device_of", fail)

    discovery._working_gpu.cache_clear()
    return set_up


NO_CUPY = ModuleNotFoundError("No module named 'cupy'", name="cupy")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("status", [None, 100, 34], ids=["no driver", "no device", "stub library"])
def test_without_a_gpu_auto_is_silent_and_cuda_fails(machine, status):
    machine(status=status)
    assert open_backend("auto").name == "cpu"
    assert discovery.survey() == []
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        open_backend("cuda")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"error": NO_CUPY}, "not installed.*install cupy-cuda13x"),
        ({"error": NO_CUPY, "version": 12040}, "install cupy-cuda12x"),
        ({"error": NO_CUPY, "capability": (7, 0)}, "install cupy-cuda12x"),
        ({"error": NO_CUPY, "version": 11080}, "driver 525"),
        ({"error": ModuleNotFoundError("No module named 'cuda'", name="cuda")}, "No module named 'cuda'"),
        ({"error": ImportError("\n=====\nFailed to import CuPy.\n")}, "Failed to import CuPy"),
        ({"error": CUDARuntimeError(35), "version": 12040}, "InsufficientDriver.*install cupy-cuda12x"),
        ({"error": CUDARuntimeError(3), "status": 3}, "forked"),
        ({"error": CUDARuntimeError(2)}, "memory is full.*nvidia-smi"),
        ({"error": MemoryError()}, "memory is full"),
        ({"error": CUDARuntimeError(46)}, "another process"),
        ({"error": CUDARuntimeError(803), "status": 803}, "reboot"),
    ],
)
def test_an_unusable_gpu_is_explained(machine, setting, message):
    machine(**setting)
    with pytest.warns(DeviceWarning, match=message):
        assert open_backend("auto").name == "cpu"
    with pytest.raises(DeviceError, match=message):
        open_backend("cuda")
    with pytest.raises(discovery.Unusable, match=message):
        discovery.gpu_holding(4096)
    assert [bool(report.problem) for report in discovery.survey()] == [True]


def test_a_working_gpu(emulator):
    assert open_backend("auto").name == "cuda:0"
    assert discovery.usable_gpus() == [0]
    with pytest.raises(DeviceError, match="no GPU 1; CUDA sees 1"):
        open_backend("cuda:1")


def test_a_forked_child_does_not_inherit_a_gpu(emulator, monkeypatch):
    parents = discovery.kernels_for(0)
    monkeypatch.setattr(discovery, "os", SimpleNamespace(getpid=lambda: -1))
    assert discovery.kernels_for(0) is not parents


def test_the_cpu_leaves_cuda_alone_for_a_later_fork():
    script = """
import sys
from gpusvm.backends import backend_for_fit, backend_for_prediction
from gpusvm.backends.cuda import discovery
backend_for_fit("cpu", None), backend_for_prediction("cpu", None, 1e12)
assert "cupy" not in sys.modules and not discovery._driver.cache_info().misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)

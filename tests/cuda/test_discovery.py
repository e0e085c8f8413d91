"""Finding a GPU, and saying what is wrong with one."""

import subprocess
import sys
import threading
from importlib.metadata import Distribution
from pathlib import Path
from types import SimpleNamespace

import cupy
import pytest
from cupy.cuda.runtime import CUDARuntimeError

from cuda import pathfinder
from gpusvm.backends import DeviceError, DeviceWarning, open_backend
from gpusvm.backends.cuda import discovery, installation, runtime
from gpusvm.prediction import on_device
from gpusvm.prediction.on_device import backend_for_prediction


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

    monkeypatch.setattr(discovery, "_opened", {})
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
    assert discovery.opened_gpu() is None
    assert discovery.kernels_for(0) is not parents


@pytest.fixture
def new_process(emulator, monkeypatch):
    """No device has done anything yet."""
    monkeypatch.setattr(on_device, "_cpu_has_predicted", threading.Event())


def test_a_small_prediction_opens_no_gpu(new_process):
    assert backend_for_prediction("auto", None, 1).name == "cpu"
    assert discovery.opened_gpu() is None
    assert backend_for_prediction("auto", None, 1e12).name == "cuda:0"


def test_a_small_prediction_takes_an_open_gpu_until_the_cpu_is_ready(new_process):
    open_backend("auto")
    assert backend_for_prediction("auto", None, 1).name == "cuda:0"
    backend_for_prediction("cpu", None, 1)
    assert backend_for_prediction("auto", None, 1).name == "cpu"
    assert backend_for_prediction("cuda", None, 1).name == "cuda:0"


def test_a_fit_and_a_small_prediction_on_a_gpu_need_no_numba():
    script = """
import sys
import numpy as np
from sklearn import svm
from gpusvm import SVC
from tests.devices import emulated_gpu
X = np.random.default_rng(0).normal(size=(60, 3))
with emulated_gpu(checked=False):
    found = SVC(tol=1e-6).fit(X, X[:, 0] > 0).decision_function(X[:2])
assert "numba" not in sys.modules
assert np.allclose(found, svm.SVC(tol=1e-6).fit(X, X[:, 0] > 0).decision_function(X[:2]), atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(("build", "has_wheel"), [(12090, True), (12090, False), (13000, True)])
def test_cupy_gets_the_nvrtc_that_it_was_built_for(tmp_path, monkeypatch, build, has_wheel):
    (wheel := tmp_path / "nvidia_cuda_nvrtc_cu12-12.9.dist-info").mkdir()
    (wheel / "RECORD").write_text("libnvrtc.so.12,,\n" * has_wheel)
    subprocess.run(["g++", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libnvrtc.so.12"], check=True)
    monkeypatch.setattr(installation.metadata, "distributions", lambda name: [Distribution.at(wheel)])
    monkeypatch.setattr(cupy.cuda.driver, "get_build_version", lambda: build)
    bound, plain = [], pathfinder.load_nvidia_dynamic_lib

    def first_use():
        bound.append(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)

    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", first_use)
    assert installation.load_cupy.__wrapped__() is cupy
    assert bound == [str(tmp_path / "libnvrtc.so.12")] * (build < 13000 and has_wheel)
    assert pathfinder.load_nvidia_dynamic_lib is plain


def test_cupy_takes_the_library_that_it_is_handed():
    """The real CuPy and NVRTC, with pathfinder unable to find anything."""
    script = """
import cupy
from cuda import pathfinder
from gpusvm.backends.cuda import installation
path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
pathfinder.load_nvidia_dynamic_lib = None
installation._nvrtc_12, cupy.cuda.driver.get_build_version = lambda: path, lambda: 12090
assert installation.load_cupy().cuda.nvrtc.getVersion() >= (12, 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_cpu_leaves_cuda_alone_for_a_later_fork():
    script = """
import sys
from gpusvm.backends import backend_for
from gpusvm.prediction.on_device import backend_for_prediction
from gpusvm.backends.cuda import discovery
backend_for("cpu", None), backend_for_prediction("cpu", None, 1e12)
assert "cupy" not in sys.modules and not discovery._driver.cache_info().misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)

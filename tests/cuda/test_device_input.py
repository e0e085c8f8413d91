"""Data that is already on the GPU."""

import numpy as np
import pytest

import gpusvm
from gpusvm.backends.cuda import discovery
from gpusvm.backends.cuda.device_matrix import DeviceMatrix
from tests.devices import ForeignArray, has_gpu
from tests.stages.reference import assert_close, blobs

VIEWS = {
    "contiguous": lambda X: X,
    "fortran": np.asfortranarray,
    "strided": lambda X: X[::2, 1::3],
    "reversed": lambda X: X[::-1, ::-1],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
}


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_every_type_and_layout_is_read_in_place(backend, rng, dtype):
    whole = rng.integers(-120, 120, (9, 35)).astype(dtype)
    for view in VIEWS.values():
        X = view(whole)
        matrix = DeviceMatrix(ForeignArray(X))
        assert np.array_equal(
            backend.read(backend.load(matrix, None, 1 << 30)[0].values), X.astype(float).ravel()
        )
        assert np.array_equal(matrix.to_numpy(), X.astype(float))
        assert np.array_equal(matrix.row_range(1, 4)[[2, 0]], X[[3, 1]].astype(float))
        assert np.array_equal(DeviceMatrix.to_host(ForeignArray(X[:, 1])), X[:, 1])
        moments = X.astype(float).mean(axis=1), X.astype(float).var(axis=1)
        np.testing.assert_allclose(matrix.row_moments, moments, rtol=1e-12, equal_nan=False)


def test_every_half_precision_number(backend):
    X = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(8, -1)
    assert np.array_equal(DeviceMatrix(ForeignArray(X))[np.arange(8)], X, equal_nan=True)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named_by_its_row(backend, value, word):
    X, y = blobs(40)
    X[23, 2] = value
    with pytest.raises(ValueError, match=f"{word} in row 23"):
        gpusvm.SVC().fit(ForeignArray(X), y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"typestr": "<c8"}, "not supported"),
        ({"typestr": "<V2"}, "not supported"),
        ({"typestr": ">f8"}, "not supported"),
        ({"shape": (0, 2)}, "at least one row"),
        ({"shape": (8,)}, "Expected 2D"),
        ({"strides": (12, 8)}, "not aligned"),
    ],
)
def test_an_array_that_kernels_cannot_read_is_refused(emulator, change, message):
    X = ForeignArray(np.zeros((4, 2)))
    X.__cuda_array_interface__.update(change)
    with pytest.raises(ValueError, match=message):
        DeviceMatrix(X)


def with_mask(array, valid, form):
    masked = ForeignArray(array)
    mask = ForeignArray(valid if form == "booleans" else np.packbits(valid, bitorder="little"))
    if form == "bits":  # as cuDF hands it over; later versions pass the bytes
        mask.__cuda_array_interface__.update(shape=array.shape, typestr="<t1")
    masked.__cuda_array_interface__["mask"] = mask
    return masked


@pytest.mark.parametrize("form", ["booleans", "bits", "bytes"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_a_null_is_refused(emulator, name, form):
    X, y = blobs(40)
    inputs = {"X": X, "y": y, "sample_weight": np.ones(40)}
    valid = np.ones(inputs[name].shape, bool)
    valid.flat[-3] = False
    inputs[name] = with_mask(inputs[name], valid, form)
    for model in (gpusvm.SVC(), gpusvm.SVR()):
        with pytest.raises(ValueError, match=r"null values.*dropna"):
            model.fit(**inputs)


def test_a_mask_that_marks_nothing_is_accepted(emulator):
    X, y = blobs(40)
    model = gpusvm.SVC().fit(*(with_mask(each, np.ones(each.shape, bool), "booleans") for each in (X, y)))
    assert np.array_equal(model.predict(X), gpusvm.SVC().fit(X, y).predict(X))
    with pytest.raises(ValueError, match="null values"):
        model.predict(with_mask(X, X > 0, "booleans"))


def check_fit_from(to_device):
    X, y = blobs(90)
    X, y, weights = X.astype(np.float32), y + 2**60, np.linspace(0.5, 2, 90)
    on_host = gpusvm.SVC(device="cuda", tol=1e-8).fit(X, y, weights)
    model = gpusvm.SVC(tol=1e-8).fit(to_device(X), to_device(y), to_device(weights))
    assert model.device_ == "cuda:0"
    assert model.classes_.tolist() == [2**60, 2**60 + 1]
    assert_close(model.decision_function(to_device(X)), on_host.decision_function(X), 1e-6)


@pytest.mark.cuda
def test_data_labels_and_weights_on_the_device(cuda):
    check_fit_from(ForeignArray)


@pytest.mark.cuda
def test_cupy_arrays():
    if not has_gpu():
        pytest.skip("no GPU")
    cupy = pytest.importorskip("cupy")

    def to_device(array):  # `asarray` would also need CuPy's pinned staging and events
        copy = cupy.empty(array.shape, array.dtype)
        discovery.kernels_for(0).runtime.write(copy.data.ptr, np.ascontiguousarray(array))
        return copy

    check_fit_from(to_device)


@pytest.mark.cuda
def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    if not has_gpu() or not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    check_fit_from(lambda array: torch.from_numpy(array).cuda())


def test_only_support_vectors_and_a_sample_cross_to_the_host(emulator):
    X, y = blobs(1000, 60)
    X[y == 1] += 3
    on_device = ForeignArray(X)
    emulator.events.clear()
    gpusvm.SVC().fit(on_device, y).predict(on_device)
    assert sum(size for event, size in emulator.events if event in ("read", "write")) < X.nbytes / 2

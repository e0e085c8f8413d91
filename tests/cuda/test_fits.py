"""Whole fits under the emulator's checks, and what a round may ask of the device."""

import itertools

import pytest
from scipy import sparse

import gpusvm
from gpusvm.backends.cuda.backend import CudaBackend, Tuning
from gpusvm.backends.layout import STATUS
from gpusvm.solver import overriding
from tests.cuda.kernel_list import DEFAULT
from tests.devices import emulated_gpu
from tests.stages.reference import assert_close, blobs


@pytest.fixture
def small_working_sets(monkeypatch):
    monkeypatch.setattr(CudaBackend, "tuning", Tuning(first_width=128, capacity=128))


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        ("SVC", {}, 3),
        ("SVC", {"kernel": "linear"}, 2),
        ("NuSVC", {"kernel": "poly", "coef0": 1, "nu": 0.2}, 2),
        ("SVR", {"epsilon": 0.3}, 2),
        ("NuSVR", {"nu": 0.1}, 2),
        ("OneClassSVM", {"nu": 0.1}, 1),
    ],
)
def test_a_checked_fit_equals_the_cpu(small_working_sets, name, options, classes):
    X, y = blobs(150, classes=classes)
    method = "predict" if name.endswith("SVR") else "decision_function"

    def values(device):
        model = getattr(gpusvm, name)(tol=1e-6, device=device, **options).fit(X, y)
        assert model.kkt_violation_ <= 1e-6
        return getattr(model, method)(X)

    with emulated_gpu(seed=3) as emulator:
        on_gpu = values("cuda")
    assert_close(on_gpu, values("cpu"), 1e-4)
    for kernel in {kernel for event, kernel in emulator.events if event == "launch"}:
        name, _, template = kernel.rstrip(">").partition("<")
        assert template in {", ".join(map(str, compiled)) for compiled in DEFAULT[name]}


def test_the_order_of_blocks_and_warps_changes_no_bit(small_working_sets):
    X, y = blobs(200)
    X = sparse.csr_array(X)
    results = set()
    for seed in range(2):
        with emulated_gpu(seed=seed):
            results.add(gpusvm.SVC(device="cuda").fit(X, y).decision_function(X).tobytes())
    assert len(results) == 1


def rounds_of(emulator, X, y, **options):
    """The device's events from the start of each round to that of the next, or to the certificate."""
    emulator.events.clear()
    with overriding(trace=lambda event: emulator.events.append((event.kind, 0))):
        gpusvm.SVC(device="cuda", **options).fit(X, y)
    events = emulator.events
    marks = [at for at, (event, _) in enumerate(events) if event in ("round", "certificate")]
    return [events[a + 1 : b] for a, b in itertools.pairwise(marks) if events[a][0] == "round"]


@pytest.mark.parametrize("count", [700, 1400])
@pytest.mark.parametrize("source", ["recomputed", "linear", "row cache"])
def test_a_round_is_a_few_launches_and_one_wait(
    emulator, override, monkeypatch, small_working_sets, source, count
):
    # A start from Newton's method would leave a linear problem hardly any rounds.
    monkeypatch.setattr("gpusvm.solver.linear.batches._LEAST_VARIABLES", count + 1)
    override(storage="rows" if source == "row cache" else "none", profile={"queued_rounds": 0})
    X, y = blobs(count, 190 if source == "row cache" else 4)
    rounds = rounds_of(emulator, X, y, kernel="linear" if source == "linear" else "rbf")

    assert len(rounds) > 3
    assert any(("launch", "scatter<int>") in events for events in rounds) == (source == "row cache")
    for number, events in enumerate(rounds):
        kinds = [event for event, _ in events if event in ("launch", "read", "synchronize")]
        assert kinds.count("launch") <= 8
        assert [kind for kind, _ in itertools.groupby(kinds) if kind != "launch"] == ["read"]
        assert number == 0 or "allocate" not in dict(events)  # the first reserves the scratch memory
        transfers = [size for event, size in events if event in ("read", "write")]
        assert max(transfers) <= max(4 * 128, STATUS.itemsize)
        assert source == "row cache" or len(transfers) <= 4


def test_queued_rounds_are_launches_alone(emulator, override, small_working_sets):
    override(profile={"round_steps": 4, "first_width": 32, "stretch_steps": 10**6})
    rounds = [[kind for kind, _ in events] for events in rounds_of(emulator, *blobs(1400))]
    assert ["launch"] * 4 in rounds
    assert sum("read" in kinds for kinds in rounds) < 0.75 * len(rounds)


def test_the_gradient_is_never_read(emulator, monkeypatch, small_working_sets):
    gradients, read = [], []
    select, plain_read = CudaBackend.select, CudaBackend.read
    monkeypatch.setattr(
        CudaBackend,
        "select",
        lambda self, wave, jobs: (gradients.append(wave.gradient), select(self, wave, jobs)),
    )
    monkeypatch.setattr(
        CudaBackend, "read", lambda self, array: (read.append(array), plain_read(self, array))[1]
    )
    gpusvm.SVC(device="cuda").fit(*blobs(600, classes=3))
    assert gradients
    assert read
    assert not {array.address for array in gradients} & {array.address for array in read}

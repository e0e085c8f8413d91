"""`scripts/benchmark --counts` against the emulator, which runs the same plans on the real kernels."""

from collections import Counter

import pytest

from scripts.bench import counts, report, workloads
from scripts.bench.contenders import ours
from tests.devices import emulated_gpu

TINY = {workload.name: workload for workload in workloads.generated(tiny=True)}


@pytest.mark.parametrize("name", ["wide", "multiclass", "sparse"])
def test_a_replay_counts_what_an_emulated_fit_does(name):
    workload, data = TINY[name], TINY[name].load()
    found = counts.count(workload, repeats=1)
    with emulated_gpu(checked=False) as emulator:
        model = ours("cuda", emulated=False).build(workload).fit(data.X, data.y)
        emulator.events.clear()
        summaries = model.fit(data.X, data.y).model_.summaries
    events = Counter(event for event, _ in emulator.events)
    assert (found["launches"], found["reads"]) == (events["launch"], events["read"])
    assert found["serial_steps"] == pytest.approx(summaries["steps"].max(), rel=0.1)
    assert (found["rounds"], found["model_uploads"]) == (summaries["rounds"].max(), 1)
    assert 0 < found["estimated_float64_share"] < 1
    assert f"| {name} | {found['rounds']} |" in report._counts({name: found})


def test_a_replay_follows_rounds_of_blocks(override, trace):
    override(ordered_from=100, profile={"capacity": 128, "first_width": 128})
    workload = workloads.Workload("local", lambda: workloads.clusters(1500, 3, 2), "SVC", {"gamma": 30.0})
    assert counts.count(workload, repeats=1)["rounds"] > 0
    assert trace.of("blocks")

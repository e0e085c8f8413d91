"""The benchmark, gpu-check and the set-up scripts."""

import bz2
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import pairwise_kernels

import gpusvm
from scripts.bench import (
    comparison,
    contenders,
    downloads,
    drawn,
    gpu_check,
    linear,
    optimality,
    report,
    steps,
    workloads,
)
from scripts.bench.isolation import isolated

SCRIPTS = Path(__file__).parents[1] / "scripts"


def run(*command, **environment):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def brute_force(K, signs, alpha, linear_term, C):
    """LIBSVM's violation and objective, from the whole kernel matrix."""
    Q = np.outer(signs, signs) * K
    scores = -signs * (Q @ alpha + linear_term)
    up, low = np.where(signs > 0, alpha < C, alpha > 0), np.where(signs > 0, alpha > 0, alpha < C)
    return scores[up].max() - scores[low].min(), alpha @ Q @ alpha / 2 + (linear_term * alpha).sum()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("kernel", "classes"), [("rbf", 2), ("poly", 3), ("linear", 4), ("sigmoid", 2), ("rbf", 11)]
)
def test_recomputed_classifier_matches_brute_force(kernel, classes, container, monkeypatch):
    monkeypatch.setattr(optimality, "_TILE_VALUES", 1)
    data = workloads.clusters(240, 6, classes)
    X, y, params = data.X, data.y, {"kernel": kernel, "C": 2.0, "coef0": 0.5, "degree": 2, "tol": 0.05}
    model = svm.SVC(**params).fit(X, y)
    K = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=model._gamma, coef0=0.5, degree=2)
    alphas = np.zeros((classes - 1, len(y)))
    alphas[:, model.support_] = abs(model.dual_coef_)
    pairs = []
    for first, second in combinations(range(classes), 2):
        rows = np.flatnonzero((y == first) | (y == second))
        alpha = np.where(y == first, alphas[second - 1], alphas[first])[rows]
        pairs.append(brute_force(K[np.ix_(rows, rows)], np.where(y[rows] == first, 1, -1), alpha, -1, 2.0))
    violations, objectives = np.transpose(pairs)

    found = optimality.recompute("SVC", params, container(X), y, model.support_, container(model.dual_coef_))
    assert found == pytest.approx((violations.max(), objectives[:45].sum()), rel=1e-9)


def test_recomputed_regression_matches_brute_force():
    X = workloads.clusters(160, 4).X
    y, params = np.sin(X[:, 0]), {"C": 0.5, "gamma": 0.3, "epsilon": 0.2, "tol": 0.05}
    model = svm.SVR(**params).fit(X, y)
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    K, signs = np.tile(pairwise_kernels(X, metric="rbf", gamma=0.3), (2, 2)), np.repeat([1, -1], len(y))
    expected = brute_force(K, signs, np.maximum(np.r_[beta, -beta], 0), 0.2 - np.r_[y, -y], 0.5)
    found = optimality.recompute("SVR", params, X, y, model.support_, model.dual_coef_)
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("factor", [0.9, 1.1, -1, np.nan])
def test_a_spoiled_model_is_a_fault(factor):
    data = workloads.clusters(160, 4)
    model = svm.SVC().fit(data.X, data.y)

    def faults(dual):
        found = optimality.recompute("SVC", {}, data.X, data.y, model.support_, dual)
        return comparison.faults({"same_bits": True, **found._asdict()}, model.tol)

    assert faults(model.dual_coef_) == []
    assert faults(factor * model.dual_coef_) == ["violation over 2·tol"]


def test_ratios_are_to_the_fastest_peer_that_finished():
    records = {
        "gpusvm": {"fit": 1, "predict": 2},
        "one": {"fit": 8, "predict": 4},
        "other": {"fit": 4, "predict": 6},
        "crashed": {"error": "crashed"},
    }
    assert comparison.speedups(records) == {"fit": 4, "predict": 2}
    results = [{"speedup": {"fit": 2}}, {"speedup": {}}, {"speedup": {"fit": 8}}]
    assert comparison.geometric_means(results) == pytest.approx({"fit": 4})


def test_drawn_jobs_follow_their_seed_and_can_be_fitted(monkeypatch):
    monkeypatch.setattr(drawn, "_ROWS", (200, 300))
    monkeypatch.setattr(drawn, "_FEATURES", (2, 40))
    real = [workloads.Workload("real", lambda: workloads.clusters(400, 12, 3))]
    jobs = list(drawn.jobs(5, 12, real))
    assert np.array_equal(drawn.draw(5, 11, real).workload.load().y, jobs[11].workload.load().y)
    assert [job.source for job in drawn.jobs(6, 12, real)] != [job.source for job in jobs]
    assert 0 < sum("real" in job.source for job in jobs) < 12
    for job in jobs:
        data, model = (
            job.workload.load(),
            getattr(gpusvm, job.workload.model)(**job.workload.params, device="cpu"),
        )
        assert np.isfinite(model.fit(data.X, data.y).predict(data.X_test)).all()


def test_drawn_jobs_are_listed_worst_first():
    def result(name, ours, peer):
        times = {"gpusvm": {"fit": ours, "predict": ours}, "peer": {"fit": peer, "predict": peer}}
        figures = {"speedup": comparison.speedups(times), "peer": comparison.fastest_peer(times)}
        return {
            "workload": name,
            "source": "",
            "model": "",
            "shape": (),
            "contenders": times,
            "faults": [],
        } | figures

    summary, listed = report._drawn([result("good", 1, 9), result("brief", 0.02, 0.01), result("poor", 1, 3)])
    assert "| fit | 3 | 3.00x | 3.00x |" in summary
    assert re.findall("good|brief|poor", listed) == ["brief", "poor", "good"]
    lost = result("lost", 1, 9) | {"contenders": {"gpusvm": {"error": "stopped"}}, "speedup": {}}
    assert "| fit | 2 | 4.50x | 0.00x |" in report._drawn([result("good", 1, 9), lost])[0]


def test_a_linear_job_is_judged_by_its_objective(monkeypatch):
    monkeypatch.setattr(linear, "isolated", lambda timeout, function, *arguments: function(*arguments))
    job = next(linear.jobs([workloads.Workload("three", lambda: workloads.clusters(300, 5, 3))], large=False))
    result = linear.race(job, contenders.ours("cpu", False), 1, 60)
    assert not result["faults"]
    assert result["gpusvm"]["objective"] == pytest.approx(result["peer"]["objective"], rel=1e-2)
    job.workload.params["C"] = 1e-3
    assert linear.race(job, contenders.ours("cpu", False), 1, 60)["faults"] == ["a worse objective"]
    assert "three, hinge" in report._linear([result])[0]


def test_a_crash_or_a_hang_costs_one_measurement():
    assert isolated(60, os._exit, 7) == {"error": "crashed with exit code 7"}
    assert isolated(0.1, time.sleep, 600) == {"error": "stopped after 0.1 s"}
    assert isolated(60, int, "x")["error"].startswith("ValueError")


def test_workloads_are_split_thinned_and_scaled_in_that_order(tmp_path):
    rows = np.arange(20.0)
    np.savez(tmp_path / "line.npz", X=rows[:, None], y=rows)
    dump_svmlight_file(np.eye(3), [0, 1, 0], str(tmp_path / "train"))
    dump_svmlight_file(np.eye(2), [1, 0], str(tmp_path / "test"))
    (tmp_path / "w.toml").write_text(
        '[line]\ndata = "line.npz"\nevery = 2\nscale = "minmax"\nmodel = "SVR"\n'
        '[text]\ndata = "train"\ntest = "test"\n'
    )
    line, text = (workload.load() for workload in workloads.from_file(tmp_path / "w.toml", tmp_path))
    assert line.X.ravel() * 17 == pytest.approx([0, 2, 5, 7, 10, 12, 15, 17])
    assert line.X_test.ravel() * 17 == pytest.approx([4, 14])
    assert (line.y.mean(), line.y.std()) == pytest.approx((0, 1))
    assert sparse.issparse(text.X) and text.X_test.shape == (2, 3)


def test_benchmark_goes_on_after_a_failure_and_leaves_large_workloads_out(tmp_path):
    data = workloads.clusters(200, 4)
    np.savez(tmp_path / "some.npz", X=data.X, y=data.y)
    (tmp_path / "w.toml").write_text(
        '[lost]\ndata = "lost.npz"\n[search]\ndata = "some.npz"\ngrid = { C = [0.001, 10] }\nfolds = 2\n'
        '[huge]\ndata = "some.npz"\nlarge = true\n'
    )
    done = run(
        sys.executable, SCRIPTS / "benchmark", "--workloads", tmp_path / "w.toml", "--data", tmp_path,
        "--peers", "sklearn", "--device", "cpu", "--repeats", "1", "--stages",
        "--json", tmp_path / "run.json",
    )  # fmt: skip
    assert done.returncode == 1 and "Geometric mean" in done.stdout, done.stderr
    lost, search = json.loads((tmp_path / "run.json").read_text())["results"]
    assert "lost.npz" in lost["faults"][0] and search["faults"] == []
    ours, reference = search["contenders"].values()
    assert ours["best"] == reference["best"] == {"C": 10}
    assert ours["objective"] == pytest.approx(reference["objective"], rel=1e-5)
    assert ours["agreement"] == 1 and "descend" in ours["stages"]


def test_each_published_workload_is_documented_and_says_where_its_data_is(tmp_path):
    page = (SCRIPTS.parent / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    published = workloads.known(None, tmp_path)
    assert len(published) == 15
    for workload in published:
        assert workload.name in page
        assert list(workload.downloads) == workload.read.args[0]
        assert all(origin["credit"] and origin["urls"] for origin in workload.downloads.values())


TEXT = b"1 1:5 2:6\n0 1:7 2:8\n", b"1 1:9\n"
IDX = bytes(16) + b"\5\6\7\10", bytes(8) + b"\1\0", bytes(16) + b"\11\0", bytes(8) + b"\1"


@pytest.mark.parametrize(
    ("contents", "suffix", "fields"),
    [
        (map(bz2.compress, TEXT), ".bz2", {}),
        ([b"h,5,6\ng,7,8\nh,9,0\n"], ".data", {"format": "csv", "label": 0, "training_rows": 2}),
        (map(gzip.compress, IDX), ".gz", {"format": "idx"}),
    ],
)
def test_downloads_of_each_format_become_the_same_arrays(tmp_path, contents, suffix, fields):
    urls = []
    for number, content in enumerate(contents):
        (file := tmp_path / f"{number}{suffix}").write_bytes(content)
        urls.append(file.as_uri())
    downloads.download(tmp_path / "made.npz", {"urls": urls, **fields})
    with np.load(tmp_path / "made.npz") as made:
        found = {name: made[name].tolist() for name in made}
    assert found == {"X": [[5, 6], [7, 8]], "y": [1, 0], "X_test": [[9, 0]], "y_test": [1]}


def test_missing_data_is_downloaded_once_and_only_on_request(tmp_path):
    public, listing = tmp_path / "public", tmp_path / "w.toml"
    listing.write_text(f'[some]\ndata = "some.xz"\n[downloads."some.xz"]\nurls = ["{public.as_uri()}"]\n')
    chosen = workloads.known(listing, None)
    with pytest.raises(OSError, match="add --download"):
        downloads.provide_data(chosen, may_download=False)
    with pytest.raises(OSError, match="cannot download file:"):
        downloads.provide_data(chosen, may_download=True)
    public.write_bytes(TEXT[0])
    downloads.provide_data(chosen, may_download=True)
    public.unlink()
    downloads.provide_data(chosen, may_download=True)
    assert chosen[0].load().X.toarray().tolist() == [[5, 6], [7, 8]]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_benchmark_measures_memory_at_two_sizes(tmp_path):
    options = ["--rows", "300", "--memory-limit", "30MB", "--device", "cpu", "--json", tmp_path / "run.json"]
    done = run(sys.executable, SCRIPTS / "benchmark", "--memory", *options)
    assert done.returncode == 0 and "Fit peak (MB)" in done.stdout, done.stderr
    small, large = json.loads((tmp_path / "run.json").read_text())["memory"]
    assert (small["data_mb"], large["data_mb"], large["ending"]) == (0.24, 2.4, "converged")
    assert large["vectors_mb"] < large["fit_mb"] < large["limit_mb"] + large["vectors_mb"]


def test_gpu_check_rehearses_on_the_emulator(tmp_path):
    done = run(sys.executable, SCRIPTS / "gpu-check", "--emulator", "sparse", "--output", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert done.stdout.endswith(summary)
    assert all("(emulated) | passed" in row for row in summary.splitlines()[2:])
    assert all(finding in summary for finding in ("2 passed", "kernels launched", "SMO step", "Tuning("))


def test_gpu_check_does_not_pass_without_a_gpu(tmp_path):
    done = run(sys.executable, SCRIPTS / "gpu-check", "--output", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "| GPU | FAILED |" in done.stdout


def test_gpu_check_keeps_to_its_deadline(tmp_path):
    done = run(
        sys.executable, SCRIPTS / "gpu-check", "--emulator", "--deadline", "0.001", "--output", tmp_path
    )
    assert done.returncode == 1 and "| GPU (emulated) | TIMED OUT |" in done.stdout


def test_gpu_check_hands_its_data_folder_to_the_benchmark(tmp_path):
    options = Namespace(emulator=False, workloads=None, data=tmp_path, names=[], deadline=60)
    commands = {step.name: " ".join(step.command) for step in gpu_check._measurements(options, tmp_path)}
    assert f"--data {tmp_path}" in commands["benchmark"]
    assert commands["large"].endswith(f"--data {tmp_path} --repeats 1 fashion covtype")


def test_a_step_ends_at_the_deadline():
    step = steps.Step("hangs", ["sh", "-c", "sleep 600 & sleep 600"], limit=600)
    assert steps.run(step, time.monotonic() + 0.1, {}).result == "TIMED OUT"


@pytest.mark.parametrize(("package", "status"), [("absent_package", 0), ("gpusvm.absent", 2)])
def test_gpu_tests_skip_files_that_need_a_missing_package(tmp_path, package, status):
    (tmp_path / "test_one.py").write_text(f"import {package}")
    (tmp_path / "test_two.py").write_text("def test(): pass")
    done = run(sys.executable, "-m", "pytest", "-p", "bench.pytest_plugin", tmp_path, PYTHONPATH=str(SCRIPTS))
    assert done.returncode == status, done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the image is Linux")
def test_the_images_environment_finds_a_driver_where_gke_mounts_it(tmp_path):
    settings = dict(re.findall(r"([A-Z_]+)=(\S+)", (SCRIPTS.parent / "Dockerfile").read_text()))
    assert settings["NVIDIA_VISIBLE_DEVICES"] == "all"
    (mount := tmp_path / "usr/local/nvidia/lib64").mkdir(parents=True)
    stub = "int cuInit(int flags) { return 4242; }"
    subprocess.run(["g++", "-shared", "-xc", "-", "-o", mount / "libcuda.so.1"], input=stub, text=True)
    program = "from gpusvm.backends.cuda.installation import load_driver; print(load_driver().cuInit(0))"
    done = run(sys.executable, "-c", program, LD_LIBRARY_PATH=f"{tmp_path}{settings['LD_LIBRARY_PATH']}")
    assert done.stdout == "4242\n", done.stderr


def set_up_with(programs, script, folder):
    """Run a copy of a set-up script, with shell one-liners for the programs that it calls."""
    shutil.copytree(SCRIPTS, folder / "scripts")
    (tools := folder / ".venv" / "bin").mkdir(parents=True)
    for name in ("dirname", "sed", "sort"):
        (tools / name).symlink_to(shutil.which(name))
    for name, line in programs.items():
        (tools / name).write_text(f"#!/bin/sh\n{line}\n")
        (tools / name).chmod(0o755)
    return run(folder / "scripts" / script, PATH=str(tools), PYTHON="python3")


@pytest.mark.parametrize(
    ("driver", "capabilities", "target"),
    [
        ("580.1.2", "7.5", ".[cuda13]"),
        ("580.1.2", "12.0 9.0", ".[cuda13]"),
        ("580.1.2", "7.0", ".[cuda12]"),
        ("580.1.2", "12.0 6.1", ".[cuda12]"),
        ("580.1.2", "N/A", ".[cuda12]"),
        ("535.1", "9.0", ".[cuda12]"),
        ("470.1", "N/A", "."),
        ("No devices", "N/A", "."),
    ],
)
def test_demo_installs_the_extra_for_the_driver_and_the_cards(tmp_path, driver, capabilities, target):
    answer = f'case $1 in *compute_cap) printf "%s\\n" {capabilities};; *) echo {driver};; esac'
    programs = {"python": "true", "pip": 'echo "$@"; false', "nvidia-smi": answer}
    assert set_up_with(programs, "demo", tmp_path).stdout.endswith(f"-e {target}\n")


@pytest.mark.parametrize(
    ("programs", "message"),
    [({"python3": "false"}, "needs Python 3.11"), ({"python": "true", "pip": "true"}, "needs g++")],
)
def test_check_names_what_is_missing(tmp_path, programs, message):
    done = set_up_with(programs, "check", tmp_path)
    assert done.returncode == 1 and message in done.stderr

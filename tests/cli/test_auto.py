"""`gpusvm auto` and `AutoSVM`."""

import itertools
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, make_blobs, make_circles
from sklearn.metrics import average_precision_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusvm
from gpusvm.cli.automatic import _for_shell
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.models.steps import svm_of
from gpusvm.tuning import automatic, held_out
from gpusvm.tuning.default_grid import default_grid
from gpusvm.tuning.goal import Goal
from gpusvm.tuning.job import Job
from gpusvm.tuning.rows import sampling_order, splits_of
from scripts.bench.auto_comparison import compare
from scripts.bench.auto_tables import Table, churn
from scripts.bench.workloads import Data

ROWS = 1600  # just too many for all to be held out in turn, which takes six searches


@pytest.fixture(autouse=True)
def thin_grid(monkeypatch):
    """Every other value of each axis, for a quarter of the fits."""

    def thinned(*arguments):
        return {name: values[::2] for name, values in default_grid(*arguments).items()}

    monkeypatch.setattr("gpusvm.tuning.search.default_grid", thinned)


def assert_repeated(run, report):
    """By the printed command, to the bit."""
    first = svm_of(gpusvm.load(report["model"]))
    program, arguments = report["command"].split(" ", 1)
    again = run(f"{arguments} --json").json
    second = svm_of(gpusvm.load(report["model"]))
    assert program == "gpusvm"
    assert all(report[key] == again[key] for key in again.keys() - {"seconds", "target_spread"})
    assert np.array_equal(first.intercept_, second.intercept_)
    assert (first.model_.expansion.vectors != second.model_.expansion.vectors).sum() == 0


def test_a_raw_table_needs_no_options(run):
    names = {"customer": "it's; $(an id)", "joined": "--joined, on", "left": "has left"}
    table = churn(ROWS).rename(columns=names)
    table.to_csv("my table.csv", index=False)
    report = run("auto 'my table.csv' --probability --json").json
    decisions, (ranking, f1) = report["decisions"], report["held_out"]
    assert decisions["Set aside"] == """"it's; $(an id)" (an identifier), '--joined, on' (a date or a time)"""
    assert (ranking["metric"], f1["metric"]) == ("average_precision", "f1")
    assert ranking["baseline"] == pytest.approx((table["has left"] == "yes").mean(), abs=0.005)
    assert ranking["score"] > ranking["baseline"] + 2 * ranking["error"]
    assert report["threshold"]["positive_class"] == "yes"
    assert report["threshold"]["value"] < 0.5
    assert not report["time_bound"]
    assert_repeated(run, report)
    run("predict 'my table.gpusvm' 'my table.csv' -o out.csv")
    assert list(pd.read_csv("out.csv")[names["customer"]]) == list(table[names["customer"]])


def test_the_shell_reads_each_word_back():
    words = ["a b", "it's", '"$HOME" `x` $(x); *', "\t", "\x1b[2J\\n1", "é\u200b'"]
    line = " ".join(map(_for_shell, words))
    assert line.isprintable()
    assert (
        subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode().split("\0")[:-1] == words
    )


def test_a_quantity_far_from_zero_with_weights_and_groups(run, rng):
    X = rng.normal(size=(ROWS, 2))
    y = 1e6 + 50 * X[:, 0] + rng.normal(size=ROWS)
    np.savez("a.npz", X=X, y=y, sample_weight=rng.integers(3, size=ROWS), groups=np.arange(ROWS) // 4)
    report = run("auto a.npz --seed 1 --json").json
    assert (report["estimator"], report["decisions"]["Task"]) == ("LinearSVR", "regression")
    assert np.abs(gpusvm.load("a.gpusvm").predict(X) - 1e6 - 50 * X[:, 0]).max() < 0.5
    assert_repeated(run, report)


def test_many_classes_in_a_file_of_libsvm(run):
    X, y = make_circles(ROWS, noise=0.05, factor=0.5, random_state=0)
    dump_svmlight_file(X, y + 2 * (X[:, 0] > 0), "rings.txt")
    text = run("auto rings.txt").stdout
    lines = {line[:16].strip(): line[16:].strip() for line in text.splitlines()}
    assert lines["Choice"].startswith("RBF")
    assert lines["Schemes"].split()[:8:2] == ["ovo", "ovr", "dag", "ecoc"]
    assert "(always the commonest class: 0.25" in lines["Held out"]
    assert shlex.split(text.splitlines()[-1])[:5] == ["gpusvm", "train", "rings.txt", "--estimator", "svc"]


def test_the_search_goes_beyond_the_grid_and_repeats(rng):
    X = rng.uniform(size=(ROWS, 1))
    y = np.sin(40 * X[:, 0]) > 0
    first, second = (gpusvm.AutoSVM().fit(X, y) for _ in range(2))
    assert first.best_params_["gamma"] > 4
    assert "gamma beyond the default grid" in first.decisions_["Choice"]
    assert first.held_out_[0].score > 0.97
    assert first.held_out_ == second.held_out_
    assert np.array_equal(first.decision_function(X), second.decision_function(X))


def test_no_search_or_fit_sees_the_rows_that_score_it(monkeypatch, rng):
    X, groups = rng.normal(size=(60, 3)), np.arange(60) // 2
    X[:, 0], searched, tested = groups, [], []

    def searching(job, data, *deadlines, real=automatic.Search):
        searched.append(set(data.X[:, 0]))
        return real(job, data, *deadlines)

    def testing(model, goal, trained, data, real=automatic.Tested):
        assert not set(data.X[:, 0]) & (searched[-1] | set(trained.X[:, 0]))
        tested.extend(data.X[:, 0])
        return real(model, goal, trained, data)

    monkeypatch.setattr(automatic, "Search", searching)
    monkeypatch.setattr(automatic, "Tested", testing)
    gpusvm.AutoSVM().fit(X, groups % 2, groups=groups)
    assert sorted(tested) == list(groups)


def test_held_out_scores_and_their_errors(rng):
    X = rng.normal(size=(4000, 1))
    y = np.where(X[:, 0] + rng.normal(size=4000) > 1.5, "a", "b")  # the rare class sorts first
    data, model = Dataset(X, y), gpusvm.LinearSVC().fit(X, y)
    tests = [held_out.Tested(model, Goal.of(y, None, False), data, data)]
    _, accuracy, error, baseline = held_out.held_out_score(tests, "accuracy")
    assert (accuracy, baseline) == (model.score(X, y), (y == "b").mean())
    assert 0.6 < error / np.sqrt(accuracy * (1 - accuracy) / len(y)) < 1.4
    assert tests[0].score("average_precision") == pytest.approx(average_precision_score(y == "a", X[:, 0]))


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ((50, 40), "accuracy"),
        ((70, 30), "roc_auc"),
        ((9, 91), "average_precision"),
        ((50, 9, 40), "balanced_accuracy"),
    ],
)
def test_the_metric_suits_the_classes_sizes(counts, metric):
    assert Goal.of(np.repeat(range(len(counts)), counts), None, False).metric == metric


def test_a_small_sample_and_each_fold_have_the_rare_class():
    y = np.arange(10_000) < 12
    data = Dataset(np.zeros((len(y), 1)), y)
    sample = data.take(sampling_order(data, True, 0)[:100])
    assert [sample.y[test].sum() for _, test in splits_of(sample, True, 5)] == [2] * 5


@pytest.fixture
def clock(monkeypatch, override):
    """One that only fits move: by a second for 1,000 rows, squared if the fit is exact."""
    now = [0.0]

    def fitted(job, setting, data, real=Job.fitted, **more):
        is_exact = not (setting.is_linear or setting.max_vectors)
        now[0] += (data.n_rows / 1000) ** 2 if is_exact else data.n_rows / 1000 * fitted.cost
        return real(job, setting, data, **more)

    monkeypatch.setattr(Job, "fitted", fitted)
    monkeypatch.setattr("gpusvm.tuning.search.growing_sizes", lambda total, least, growth: [300])
    override(clock=lambda: now[0])
    fitted.now = now
    return fitted


@pytest.mark.parametrize("budget_cost", [0.1, 5])
def test_large_data_gets_a_budget_of_vectors_or_else_a_sample(run, clock, budget_cost):
    X, y = make_circles(10_000, noise=0.2, factor=0.5, random_state=0)
    np.savez("a.npz", X=X, y=y)
    clock.cost = budget_cost
    report = run("auto a.npz --max-time 50 --seed 3 --json").json
    assert clock.now[0] < 50
    assert report["time_bound"]
    assert report["held_out"][0]["score"] > 0.85
    if budget_cost < 1:
        assert (report["rows"], report["parameters"]["max_vectors"]) == (10_000, 256)
    else:
        assert 1500 < report["rows"] < 7000
        assert f"a sample of {report['rows']:,} of the 10,000 rows" in report["decisions"]["Training"]
    assert_repeated(run, report)


def test_the_deadline_ends_a_batch(override, trace):
    X, y = make_circles(ROWS, noise=0.2, factor=0.5, random_state=0)
    override(clock=lambda: len(trace.of("round")))
    model = gpusvm.AutoSVM(max_time=4).fit(X, y)
    assert model.time_bound_
    assert model.decisions_["Choice"].startswith("linear, since no RBF")
    assert len(model.predict(X)) == ROWS


def test_a_frame_gives_a_model_to_save(tmp_path, device, override):
    override(
        clock=itertools.count().__next__
    )  # no time for a search, which the emulator would take minutes over
    table = churn(60)
    X, y = table.drop(columns="left"), table["fee"] > 70
    model = gpusvm.AutoSVM(max_time=1, probability=True, device=device).fit(X, y)
    assert model.decisions_["Set aside"] == "'customer' (an identifier), 'joined' (a date or a time)"
    gpusvm.save(model, tmp_path / "model")
    later = X.drop(columns=["customer", "joined"]).iloc[:, ::-1]
    assert np.array_equal(gpusvm.load(tmp_path / "model").predict_proba(later), model.predict_proba(X))
    assert model.score(X, y) > 0.9


def test_sparse_rows_with_several_labels(monkeypatch):
    monkeypatch.setattr(automatic, "SURE_ROWS", 0)  # one search, not six
    X, y = make_blobs(40, centers=[[0, 9], [9, 0], [9, 9]], random_state=0)
    labels = np.column_stack([y != 0, y != 1]).astype(int)
    model = gpusvm.AutoSVM().fit(sparse.csr_array(X), labels)
    assert model.held_out_[0][:2] == ("f1_micro", 1)
    assert np.array_equal(model.predict(sparse.csr_array(X)), labels)


@pytest.mark.parametrize(
    ("rows", "options", "code", "words"),
    [
        ("1,a\n2,b\n3,a", "", 0, "too few rows"),
        ("1,a\n2,a\n3,a", "", 1, "only one class"),
        ("1,a\n2,b\nx3,a", "", 1, "'x3' is not a number"),
        ("1,0.5\n2,1.5\n3,2", "--probability", 2, "--probability needs classes"),
        ("1,0.5\n2,1.5\n3,2", "--task classification", 0, "--classes"),
        ("1,a\n2,b\n3,a", "--metric neg_log_loss", 1, "needs a classifier with --probability"),
    ],
)
def test_tiny_and_faulty_tables(run, tmp_path, rows, options, code, words):
    (tmp_path / "a.csv").write_text(f"x,y\n{rows}\n")
    assert words in run(f"auto a.csv {options}", code).output


def test_it_is_as_good_as_the_untuned_models(run):
    table = churn(2000)
    data = Data.split(table.drop(columns="left"), table["left"].to_numpy())
    result = compare(
        Table("churn", lambda: data), 600, lambda *words: run(shlex.join(map(str, words))).stdout
    )
    assert [score["passes"] for score in result["scores"][:2]] == [True, True]


def excuses(estimator):
    return {
        f"check_sample_weight_equivalence_on_{layout}_data": "Folds are of rows."
        for layout in ("dense", "sparse")
    }


@parametrize_with_checks(
    [gpusvm.AutoSVM(task=task) for task in ("classification", "regression")],
    expected_failed_checks=excuses,
)
def test_estimator_check(estimator, check, monkeypatch):
    monkeypatch.setattr(automatic, "_LEAST_ROWS", 10_000)  # searches would take minutes over all the checks
    check(estimator)


def test_compiling_is_not_charged_and_row_numbers_are_reported(run, clock, monkeypatch):
    def compiling(*arguments, real=automatic.Search):
        with event.trigger_event("numba:compiler_lock"):
            clock.now[0] += 100
        return real(*arguments)

    monkeypatch.setattr(automatic, "Search", compiling)
    X, y = make_circles(ROWS, noise=0.2, factor=0.5, random_state=0)
    pd.DataFrame({"row": range(ROWS), "a": X[:, 0], "b": X[:, 1], "y": y}).to_csv("a.csv", index=False)
    report = run("auto a.csv --max-time 50 --json").json
    assert not report["time_bound"]
    assert report["compile_seconds"] == pytest.approx(100)
    assert report["decisions"]["Set aside"] == "'row' (row labels, or empty)"


def test_log_loss_names_a_class_that_is_too_small():
    X, y = make_blobs(60, centers=2, random_state=0)
    y[0] = 2
    with pytest.raises(ValueError, match=r"every class in every fold.*has 1;"):
        gpusvm.AutoSVM(scoring="neg_log_loss", probability=True).fit(X, y)


def test_the_first_grids_may_outlast_the_search(clock, monkeypatch):
    def slow_grid(*arguments):
        clock.now[0] = 30
        return {name: values[::3] for name, values in default_grid(*arguments).items()}

    monkeypatch.setattr("gpusvm.tuning.search.default_grid", slow_grid)
    model = gpusvm.AutoSVM(max_time=50).fit(*make_circles(ROWS, noise=0.2, factor=0.5, random_state=0))
    assert model.decisions_["Choice"].startswith("RBF")

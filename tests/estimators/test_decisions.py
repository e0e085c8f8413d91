"""Thresholds, false-alarm rates and intervals: against their definitions, and on new rows."""

import dask.array as da
import numpy as np
import pytest
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from gpusvm.estimators.calibration import HeldOut
from gpusvm.estimators.decisions.intervals import IntervalRule
from gpusvm.estimators.decisions.thresholds import ClassRule, Goal
from gpusvm.estimators.interval_wrappers import predict_interval

RANDOM = np.random.default_rng(0)
ALL = RANDOM.normal(size=(6000, 3))
VALUES = ALL[:, 0] + ALL[:, 1] / 2 + RANDOM.normal(size=6000) / 2
LABELS = np.where(VALUES > 0.7, "left", "stayed")
X, NEW, y, NEW_Y = ALL[:800], ALL[800:], LABELS[:800], LABELS[800:]
TARGETS, NEW_TARGETS = VALUES[:800], VALUES[800:]


def assert_share(measured, asked, *counts):
    """Within three standard errors, for those numbers of held-out and of new rows."""
    assert abs(measured - asked) < 3 * np.sqrt(asked * (1 - asked) * sum(1 / count for count in counts))


def covered(ends, targets):
    return (ends[..., 0] <= targets) & (targets <= ends[..., 1])


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("accuracy", metrics.accuracy_score),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("mcc", metrics.matthews_corrcoef),
        ("f0.5", lambda *labels, **weights: metrics.fbeta_score(*labels, beta=0.5, **weights)),
    ],
)
def test_a_metric_is_at_its_maximum(name, metric, side):
    values, weights, targets = X[:60, 0].round(), np.arange(60) % 4 + 0.5, np.sign(TARGETS[:60])
    rule = ClassRule(False, Goal.parse(name), side)
    (chosen,) = rule.findings(HeldOut(np.zeros(60, int), targets, weights, values), 1)["threshold"]

    def score(threshold):
        return metric(targets == side, side * (values - threshold) > 0, sample_weight=weights)

    assert score(chosen) == pytest.approx(max(map(score, np.arange(-3.5, 4))))


@pytest.mark.parametrize(
    "model",
    [SVC(), SVC(C=0.01), NuSVC(), LinearSVC(), SVC(max_vectors=20), LinearSVC(memory_limit="600kB")],
    ids=repr,
)
@pytest.mark.parametrize("name", ["precision", "recall"])
def test_what_was_asked_holds_on_new_rows(model, name):
    model = clone(model).set_params(threshold=f"{name}=0.85").fit(X, y)
    assert model.pos_label_ == "left"  # the rarer
    measured = getattr(metrics, f"{name}_score")(NEW_Y, model.predict(NEW), pos_label="left")
    assert_share(measured, 0.85, 180, 1200)


def test_folds_have_the_scale_of_the_model_where_c_is_low():
    model = SVC(C=0.003, gamma=0.1, threshold="recall=0.7").fit(ALL[:3000], LABELS[:3000])
    assert_share(np.mean(model.predict(ALL[3000:])[LABELS[3000:] == "left"] == "left"), 0.7, 800, 800)


@pytest.mark.parametrize("positive", ["left", "stayed"])
@pytest.mark.parametrize("probability", [False, True])
def test_a_number_changes_the_predictions_alone(device, positive, probability):
    plain = SVC(probability=probability, device=device).fit(X[:80], y[:80])
    model = clone(plain).set_params(threshold=0.3, pos_label=positive).fit(X[:80], y[:80])
    rows, column = NEW[:200], plain.classes_.tolist().index(positive)
    scores = (
        plain.predict_proba(rows)[:, column]
        if probability
        else (2 * column - 1) * plain.decision_function(rows)
    )
    np.testing.assert_array_equal(model.predict(rows) == positive, scores > 0.3)
    np.testing.assert_array_equal(model.decision_function(rows), plain.decision_function(rows))
    assert model.threshold_ == pytest.approx(0.3)
    assert not probability or (model.predict_proba(rows) == plain.predict_proba(rows)).all()


def test_float32_leaves_the_rows_at_a_threshold_open(override):
    at = SVC().fit(X, y).decision_function(NEW[:200])
    model = SVC(threshold=at[0] + 1e-9, pos_label="stayed").fit(X, y)
    other = SVC(threshold=at[0] - 1e-9, pos_label="stayed").fit(X, y)
    override(precision=np.float32)
    assert (model.predict(NEW[:200])[0], other.predict(NEW[:200])[0]) == ("left", "stayed")


def test_a_constant_label_is_always_predicted():
    labels = np.column_stack([np.ones(60, int), np.zeros(60, int), y[:60] == "left"])
    assert (SVC(threshold="mcc").fit(X[:60], labels).predict(NEW)[:, :2] == [1, 0]).all()


def test_each_label_has_its_own_threshold_in_any_batches():
    labels = (VALUES[:, None] > [0, 0.5, 1]).astype(int)
    model = SVC(threshold="recall=0.9").fit(X, labels[:800])
    for recall in metrics.recall_score(labels[800:], model.predict(NEW), average=None):
        assert_share(recall, 0.9, 150, 1000)
    timed = clone(model).set_params(max_time=1000).fit(X, labels[:800])
    np.testing.assert_allclose(timed.threshold_, model.threshold_, atol=0.02)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (SVC(threshold="f1"), np.arange(60) % 3, "two classes"),
        (SVC(threshold="recall=90"), y, "precision=0.9"),
        (SVC(threshold=1.5, probability=True), y, "between 0 and 1"),
        (SVC(threshold="f1", pos_label="gone"), y, "not one of the classes"),
        (SVC(threshold="recall=0.95"), np.arange(60) < 9, "class True: .* at most 0.9\\. "),
        (LinearSVC(threshold="precision=0.99"), y, "out of reach .* at most 0.75"),
        (OneClassSVM(false_alarm_rate=0.01), y, "at least 99 rows.* 0.017 or more"),
        (OneClassSVM(false_alarm_rate=0.1, gamma=1e6), y, "Lower gamma"),
        (OneClassSVM(false_alarm_rate=0.1, kernel="linear"), y, "surround the origin"),
    ],
)
def test_refusals(model, labels, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X[:60], labels[:60])
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    "parameters",
    [{"gamma": 0.01}, {"gamma": 1, "nu": 0.01}, {"gamma": 200}, {"gamma": 0.3, "max_vectors": 20}],
    ids=str,
)
def test_the_false_alarm_rate_holds(parameters):
    model = OneClassSVM(false_alarm_rate=0.05, **parameters).fit(X)
    assert_share(np.mean(model.predict(NEW) < 0), 0.05, 800, 5200)
    np.testing.assert_array_equal(model.predict(NEW) > 0, model.score_samples(NEW) > model.offset_)


def test_a_faint_frontier_is_the_same_in_any_batch_of_rows(device, override):
    model = OneClassSVM(false_alarm_rate=0.05, gamma=100, device=device).fit(X[:60])
    rows = NEW[:300]
    squares = ((rows[:, None] - model.support_vectors_) ** 2).sum(axis=2)
    expected = np.where(np.exp(-100 * squares) @ model.dual_coef_[0] > model.offset_, 1, -1)
    override(ordered_from=1)
    assert model.offset_ < 1e-30 and 0 < np.sum(expected < 0) < 60
    np.testing.assert_array_equal(model.predict(rows), expected)


@pytest.mark.parametrize("model", [SVR(C=100, gamma=3), NuSVR(), LinearSVR(), SVR(max_vectors=20)], ids=repr)
def test_intervals_cover(model):
    fitted = clone(model).set_params(intervals=True).fit(X[:400], TARGETS[:400])
    assert not hasattr(model, "predict_interval")
    for coverage in (0.5, 0.9):
        ends = fitted.predict_interval(NEW, coverage)
        assert_share(covered(ends, NEW_TARGETS).mean(), coverage, 400, 5200)
        np.testing.assert_allclose(ends.mean(axis=1), fitted.predict(NEW), atol=1e-12)


@pytest.mark.parametrize("count", [9, 250, 100_000])
def test_a_radius_is_the_conformal_quantile(count):
    errors, rule = np.random.default_rng(1).permutation(count) + 1.0, IntervalRule()
    found = rule.findings(HeldOut(np.zeros(count, int), errors, np.full(count, 0.1), 2 * errors), 1)
    decoder = rule.finished(None, None, found)[0]
    for coverage in (0.01, 0.5, 0.9):
        rank = np.ceil((count + 1) * coverage)
        assert rank <= decoder.radius(coverage)[0] <= rank + 0.0025 * (count - rank)
    assert decoder.radii.size < 4000
    for coverage, message in [(1 - 0.9 / (count + 1), "at most 0.9"), (90, "between 0 and 1")]:
        with pytest.raises(ValueError, match=message):
            decoder.radius(coverage)


def test_weights_say_which_rows_count(device):
    noise = np.where(ALL[:, 2] > 0, 10, 1) * (VALUES - ALL[:, 0] - ALL[:, 1] / 2)
    weights = np.where(ALL[:, 2] > 0, 1e-3, 1)
    model = LinearSVR(C=4, intervals=True, device=device).fit(X[:200], noise[:200], weights[:200])
    is_covered = covered(model.set_params(device="cpu").predict_interval(NEW, 0.8), noise[800:])
    assert_share(np.average(is_covered, weights=weights[800:]), 0.8, 100, 2600)


def test_intervals_of_several_targets_through_wrappers(tmp_path):
    targets = np.column_stack([1000 * VALUES + 5000, VALUES**2])
    regressor = make_pipeline(StandardScaler(), SVR(intervals=True))
    model = TransformedTargetRegressor(regressor, transformer=StandardScaler()).fit(50 * X, targets[:800])
    ends = predict_interval(model, 50 * NEW)
    for share in covered(ends, targets[800:]).mean(axis=0):
        assert_share(share, 0.9, 800, 5200)
    for name in "model", "again":
        gpusvm.save(model, tmp_path / name)
        model = gpusvm.load(tmp_path / name)
        np.testing.assert_array_equal(model.predict_interval(50 * NEW), ends)
    search = gpusvm.GridSearchCV(model, {"regressor__svr__C": [1]}, cv=2).fit(50 * X, targets[:800])
    np.testing.assert_array_equal(search.predict_interval(50 * NEW), ends)
    assert not hasattr(gpusvm.GridSearchCV(SVR(), {}), "predict_interval")


@pytest.mark.parametrize(
    "model",
    [
        SVC(threshold="f2"),
        SVC(threshold=0.5),
        LinearSVC(threshold=0.2, probability=True),
        OneClassSVM(false_alarm_rate=0.1),
    ],
    ids=repr,
)
def test_batched_folds_decide_as_lone_fits_do(model):
    model = clone(model).set_params(tol=1e-7)
    batched, lone = (
        module.cross_val_predict(model, X[:150], y[:150], cv=3) for module in (gpusvm, model_selection)
    )
    np.testing.assert_array_equal(batched, lone)


def test_a_search_goes_on_past_what_is_out_of_reach():
    search = gpusvm.GridSearchCV(SVC(), {"threshold": ["precision=0.999", "recall=0.8"]}, cv=2)
    with pytest.warns(Warning) as warned:
        search.fit(X[:150], y[:150])
    assert search.best_params_ == {"threshold": "recall=0.8"}
    assert any("out of reach" in str(warning.message) for warning in warned)


def test_the_first_sample_under_a_time_limit_is_enough_for_the_rate():
    with pytest.warns(Warning, match="max_time"):
        model = OneClassSVM(false_alarm_rate=0.002, max_time=1e-9).fit(X)
    assert model.n_samples_seen_ == 499 and np.mean(model.predict(NEW) < 0) < 0.01


@pytest.mark.parametrize(
    "model",
    [SVC(threshold="f2", probability=True), LinearSVC(threshold=0.4), OneClassSVM(false_alarm_rate=0.1)],
    ids=repr,
)
def test_saving_and_converting_keep_the_predictions(tmp_path, model):
    model = clone(model).fit(X[:150], y[:150])
    gpusvm.save(model, tmp_path / "model")
    for other in gpusvm.load(tmp_path / "model"), model.to_sklearn():
        np.testing.assert_array_equal(other.predict(NEW), model.predict(NEW))
        if hasattr(model, "predict_proba"):
            np.testing.assert_allclose(other.predict_proba(NEW), model.predict_proba(NEW), atol=0.006)


def test_dask_arrays():
    rows, new = da.from_array(X, (300, 3)), da.from_array(NEW, (3000, 3))
    ends = LinearSVR(intervals=True).fit(rows, da.from_array(TARGETS, 300)).predict_interval(new, 0.8)
    assert_share(covered(ends.compute(), NEW_TARGETS).mean(), 0.8, 800, 5200)
    predicted = LinearSVC(threshold="recall=0.9").fit(rows, da.from_array(y, 300)).predict(new).compute()
    assert_share(metrics.recall_score(NEW_Y, predicted, pos_label="left"), 0.9, 220, 1400)
    detector = OneClassSVM(false_alarm_rate=0.05, max_vectors=20).fit(rows)
    assert_share(np.mean(detector.predict(new).compute() < 0), 0.05, 800, 5200)


@pytest.mark.parametrize("svm", [SVC(kernel="linear"), SVC(max_vectors=5), LinearSVC(loss="hinge")], ids=repr)
def test_a_constant_model_promises_nothing(svm, device):
    rare = np.arange(200) % 8 == 0
    svm = clone(svm).set_params(device=device)
    with pytest.raises(ValueError, match=r"constant.*class_weight='balanced'"):
        clone(svm).set_params(threshold="recall=0.8").fit(X[:200], rare)
    svm.set_params(probability=True, threshold="f1").fit(X[:200], rare)
    chances = svm.predict_proba(NEW[:100])[:, 1]
    assert np.ptp(chances) < 1e-6
    assert chances[0] == pytest.approx(1 / 8, abs=0.01)
    assert svm.predict(NEW[:100]).all()


def test_small_scores_are_not_taken_for_noise():
    svm = LinearSVC(C=1e-7, threshold="recall=0.8").fit(X, y)
    assert_share(metrics.recall_score(NEW_Y, svm.predict(NEW), pos_label="left"), 0.8, 200, 1400)


@pytest.mark.parametrize(("lead", "is_constant"), [(0.05, True), (2, False)])
def test_one_fold_with_a_faint_slope_does_not_hide_a_constant_model(lead, is_constant):
    targets = np.where(np.arange(100) % 4, -1.0, 1.0)
    values = -1 + 1e-6 * X[:100, 0] + lead * (targets > 0) * (np.arange(100) < 20)
    rule = ClassRule(False, Goal.parse("recall=0.8"), 1, 1e-3, 1.0)
    found = rule.findings(HeldOut(np.zeros(100, int), targets, np.ones(100), values), 1)
    assert found["is_constant"].tolist() == [is_constant]

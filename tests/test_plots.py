"""What the pictures show, read back from the axes."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs, make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpusvm
from gpusvm import plots

X, Y = make_blobs(60, centers=3, cluster_std=0.6, random_state=0)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def contour_points(ax, level):
    sets = [drawn for drawn in ax.collections if isinstance(drawn, ContourSet) and drawn.levels[0] == level]
    return np.vstack([path.vertices for drawn in sets for path in drawn.get_paths()])


def labelled(ax, start):
    """The points of the dots or marks whose label begins so."""
    found = [dots.get_offsets() for dots in ax.collections if dots.get_label().startswith(start)]
    return np.vstack([np.empty((0, 2)), *found])


def rings(ax):
    return np.vstack([labelled(ax, "free"), labelled(ax, "bounded")])


def assert_same_points(found, expected):
    np.testing.assert_allclose(sorted(found.round(9).tolist()), sorted(expected.round(9).tolist()))


def test_the_textbook_margin_in_the_units_of_the_data(ax):
    points, labels = np.array([[2.0, 2], [2, 4], [4, 2], [5, 4]]), ["$a^$", "$a^$", "b", "b"]
    model = make_pipeline(StandardScaler(), gpusvm.SVC(kernel="linear", C=np.inf, tol=1e-9)).fit(
        points, labels
    )
    plots.decision_boundary(model, points, labels, ax=ax)
    np.testing.assert_allclose(contour_points(ax, 0)[:, 0], 3, atol=1e-6)
    assert set(contour_points(ax, 1)[:, 0].round(5)) == {2, 4}
    assert_same_points(rings(ax), points[model[-1].support_])
    ax.figure.savefig(io.BytesIO())  # a label is never read as a formula


def test_margins_of_three_classes_lie_where_a_pair_has_the_value_1(ax):
    plots.decision_boundary(gpusvm.SVC(kernel="linear", tol=1e-7).fit(X, Y), X, Y, ax=ax)
    reference = svm.SVC(kernel="linear", tol=1e-7, decision_function_shape="ovo").fit(X, Y)
    values = np.abs(reference.decision_function(contour_points(ax, 1)))
    assert np.abs(values - 1).min(axis=1).max() < 0.03


def test_other_features_are_held_at_their_medians(ax):
    wide = np.column_stack([X[:, 0] ** 2, X])
    model = gpusvm.OneClassSVM(tol=1e-7).fit(sparse.csr_array(wide))
    plots.decision_boundary(model, sparse.csr_array(wide), features=(2, 1), ax=ax)
    frontier = contour_points(ax, 0)[:, ::-1]
    rows = np.column_stack([np.full(len(frontier), np.median(wide[:, 0])), frontier])
    np.testing.assert_allclose(svm.OneClassSVM(tol=1e-7).fit(wide).decision_function(rows), 0, atol=0.01)


@pytest.mark.parametrize("epsilon", [0.1, 100])
def test_regression_with_or_without_support_vectors(ax, epsilon):
    model = make_pipeline(StandardScaler(), gpusvm.SVR(epsilon=epsilon)).fit(X, X[:, 0])
    plots.decision_boundary(model, X, X[:, 0], ax=ax)
    assert len(rings(ax)) == len(model[-1].support_)
    (mesh,) = ax.findobj(QuadMesh)
    corner = mesh.get_coordinates()[:2, :2].mean(axis=(0, 1))
    assert mesh.get_array()[0, 0] == pytest.approx(model.predict([corner])[0])


@pytest.mark.parametrize(
    ("model", "data", "target", "message"),
    [
        (gpusvm.SVC(kernel="precomputed"), X @ X.T, Y, "precomputed"),
        (gpusvm.SVC(), X[:, :1], Y, "has 1"),
        (gpusvm.SVR(), X, X, "several targets"),
    ],
)
def test_models_with_no_boundary(ax, model, data, target, message):
    with pytest.raises(ValueError, match=message):
        plots.decision_boundary(model.fit(data, target), data, ax=ax)


def test_models_without_free_and_bounded_vectors(ax):
    linear, restricted = gpusvm.LinearSVC().fit(X, Y), gpusvm.SVC().fit(X, Y)
    plots.decision_boundary(linear, X, Y, ax=ax)
    best_two = np.sort(linear.decision_function(contour_points(ax, 0)))[:, -2:]
    assert np.median(np.diff(best_two)) < 1e-6 and not len(rings(ax))
    with pytest.raises(ValueError, match="duality gap"):
        plots.convergence(linear, ax=ax)
    restricted.model_ = replace(restricted.model_, is_restricted=True)
    plots.decision_boundary(restricted, X, Y, ax=ax)
    assert_same_points(labelled(ax, "basis"), restricted.support_vectors_)


def test_convergence(ax):
    model = gpusvm.SVC().fit(X, Y)
    plots.convergence(model, ax=ax)
    violation, tol = (line.get_ydata() for line in ax.lines)
    assert violation[0] == 2 and violation[-1] <= tol[0] == 1e-3
    objective = ax.figure.axes[1].lines[0].get_ydata()
    assert (objective[0], objective[-1]) == pytest.approx((0, model.dual_objective_.sum()))


def test_heat_map_takes_the_best_over_other_parameters(ax):
    grid = {"svc__C": [10, 0.01], "svc__gamma": ["scale", 100, 0.001], "svc__kernel": ["rbf", "sigmoid"]}
    search = GridSearchCV(make_pipeline(svm.SVC()), grid, cv=2).fit(X, Y)
    plots.search_heat_map(search, ax=ax)
    expected = search.cv_results_["mean_test_score"].reshape(2, 3, 2).max(axis=2)[::-1, ::-1]
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.001", "100", "scale"]


def test_a_random_search_is_drawn_as_points(ax):
    places = 10 ** np.random.default_rng(0).normal(size=(20, 2))
    results = {"params": [{"gamma": gamma, "C": C} for gamma, C in places], "mean_test_score": np.arange(20)}
    plots.search_heat_map(results, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), places)
    with pytest.raises(ValueError, match="no scores"):
        plots.search_heat_map({"params": [{"degree": 2}], "mean_test_score": [1]}, ax=ax)


def test_renaming_the_classes_moves_no_region():
    model, images = gpusvm.SVC().fit(X, Y), []
    for names in (["a", "b", "c"], ["z", "a", "m"]):
        model.classes_ = names
        images.append(plots.decision_boundary(model, X, ax=Figure().add_subplot()).images[0].get_array())
    np.testing.assert_array_equal(*images)


def test_free_and_bounded_vectors_and_the_settings(ax):
    reference = svm.SVC(kernel="linear", C=0.05, tol=1e-8).fit(X, Y > 0)
    plots.decision_boundary(gpusvm.SVC(kernel="linear", C=0.05, tol=1e-8).fit(X, Y > 0), X, Y > 0, ax=ax)
    is_bounded = np.isclose(np.abs(reference.dual_coef_[0]), 0.05)
    assert_same_points(labelled(ax, "bounded"), reference.support_vectors_[is_bounded])
    assert_same_points(labelled(ax, "free"), reference.support_vectors_[~is_bounded])
    assert ax.get_title().endswith(f"C = 0.05, margin width {2 / np.linalg.norm(reference.coef_):.3g}")


def test_default_axes_pass_over_categories_and_noise_and_vectors_are_thinned(ax):
    circles, y = make_circles(400, noise=0.15, factor=0.5, random_state=0)
    noise = np.random.default_rng(0).normal(size=(400, 9))
    table = pd.DataFrame(noise / 4).add_prefix("noise ").assign(u=circles[:, 0], v=circles[:, 1])
    table.insert(0, "kind", np.where(noise[:, 0] > 0, "a", "b"))
    model = make_pipeline(gpusvm.TableEncoder(), gpusvm.SVC(gamma=0.5)).fit(table, y)
    plots.decision_boundary(model, table, y, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v") and "γ = 0.5" in ax.get_title()
    assert len(labelled(ax, f"bounded vectors (100 of {len(model[-1].bounded_support_)} ")) == 100


def test_a_boundary_that_no_two_features_show_is_projected(ax):
    wide = np.random.default_rng(0).normal(size=(300, 30)) * np.arange(1, 31)
    y = (wide / np.arange(1, 31)).sum(axis=1) > 0
    model = make_pipeline(StandardScaler(), gpusvm.SVC(kernel="linear")).fit(wide, y)
    model[-1].model_ = model[-1].model_.over_weights()
    plots.decision_boundary(model, wide, y, ax=ax)
    assert ax.get_xlabel() == "PLS component 1" and not len(rings(ax))
    (rows,) = (dots for dots in ax.collections if dots.get_label() == "rows")
    line, inks = contour_points(ax, 0), rows.get_facecolors()[:, 0]
    sides = np.asarray(rows.get_offsets()) @ np.linalg.lstsq(line - [9, 0], np.ones(len(line)))[0]
    assert abs(np.corrcoef(sides > np.median(sides), inks)[0, 1]) > 0.75


@pytest.mark.parametrize("width", [1, 2])
def test_the_tube_is_in_the_units_of_the_target(ax, width):
    y = 50 * np.sin(X[:, 0]) + 10 * X[:, 1]
    model = TransformedTargetRegressor(gpusvm.SVR(epsilon=0.2, tol=1e-7), transformer=StandardScaler())
    plots.regression_tube(model.fit(X[:, :width], y), X[:, :width], y, ax=ax)
    middle, lower, upper = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose([middle - lower, upper - middle], 0.2 * y.std())
    points = np.column_stack([X[:, 0] if width == 1 else model.predict(X), y])
    assert_same_points(labelled(ax, "on the tube"), points[model.regressor_.free_support_])
    assert_same_points(labelled(ax, "outside"), points[model.regressor_.bounded_support_])


def test_precision_against_recall_is_of_the_rarer_class(ax):
    y = np.where(Y == 0, "churn", "stay")
    model = gpusvm.SVC(kernel="linear").fit(X[:, :1], y)
    plots.precision_recall(model, X[:, :1], y, ax=ax)
    precision, recall, _ = metrics.precision_recall_curve(y == "churn", -model.decision_function(X[:, :1]))
    np.testing.assert_array_equal(ax.lines[0].get_data(), [recall, precision])
    with pytest.raises(ValueError, match="rows of the positive class"):
        plots.precision_recall(model, X[Y > 0, :1], y[Y > 0], ax=ax)

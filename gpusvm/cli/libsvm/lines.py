"""The lines that LIBSVM's programs print. Scripts parse them, so the wording is LIBSVM's."""

import warnings
from typing import Any

import numpy as np

from gpusvm.files.exchange.libsvm_model import LibsvmModel
from gpusvm.prediction.pairs import in_class_order


def _regression_lines(truth: np.ndarray, predicted: np.ndarray, before: str, after: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # of a constant, LIBSVM prints NaN too
        correlation = np.corrcoef(truth, predicted)[0, 1]
    return (
        f"{before}Mean squared error = {np.mean((truth - predicted) ** 2):g}{after}\n"
        f"{before}Squared correlation coefficient = {correlation**2:g}{after}"
    )


def validation_lines(truth: np.ndarray, predicted: np.ndarray, regression: bool) -> str:
    if regression:
        return _regression_lines(truth, predicted, "Cross Validation ", "")
    return f"Cross Validation Accuracy = {100 * np.sum(truth == predicted) / len(truth):g}%"


def prediction_lines(truth: np.ndarray, predicted: np.ndarray, regression: bool) -> str:
    if regression:
        return _regression_lines(truth, predicted, "", " (regression)")
    correct = np.sum(truth == predicted)
    return f"Accuracy = {correct / len(truth) * 100:g}% ({correct}/{len(truth)}) (classification)"


def noise_lines(scale: float, gap: str = "") -> str:
    """svm-train has a space as the `gap`, and svm-predict has none."""
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={gap}{scale:g}"
    )


def fit_lines(svm: Any, model: LibsvmModel, X: Any, y: np.ndarray) -> list[str]:
    """A block for each problem, in the file's order."""
    if model.label is not None:
        return [*_pair_lines(svm, model, y), f"Total nSV = {len(model.coefficients)}"]
    sizes, derived = np.abs(model.coefficients), []
    if model.svm_type == "epsilon_svr":
        derived = [f"nu = {sizes.sum() / (svm.C * len(y)):f}"]
    if model.svm_type == "nu_svr" and len(free := svm.free_support_):  # these lie on the tube's edge
        derived = [f"epsilon = {np.median(np.abs(y[free] - svm.predict(X[free]))):f}"]
    counts = len(sizes), len(svm.bounded_support_)
    return _block(svm.n_iter_, derived, -svm.dual_objective_[0], model.rho[0], counts)


def _pair_lines(svm: Any, file: LibsvmModel, y: np.ndarray) -> list[str]:
    order = np.searchsorted(svm.classes_, np.asarray(file.label))
    model, lines = in_class_order(svm.model_, order), []
    class_rows, class_weights = np.unique(y, return_counts=True)[1][order], svm.class_weight_[order]
    by_pair, vector_weights = abs(model.expansion.coefficients), class_weights.repeat(model.support_counts)
    for pair, (first, second) in enumerate(zip(*np.triu_indices(len(order), 1), strict=True)):
        entries = slice(*by_pair.indptr[pair : pair + 2])
        sizes = by_pair.data[entries] / vector_weights[by_pair.indices[entries]]
        mean = by_pair.data[entries].sum() / (class_rows[first] + class_rows[second])
        summary = model.summaries[pair]
        if file.svm_type == "nu_svc":  # LIBSVM's objective has no linear term here
            bound, objective = mean / svm.nu, summary["squared_norm"] / 2
            derived = [f"C = {bound:f}"]
        else:
            bound, objective, alike = svm.C, -summary["dual"], class_weights[first] == class_weights[second]
            derived = [f"nu = {mean / (bound * class_weights[first]):f}"] if alike else []
        vectors = len(sizes), int(np.sum(sizes >= bound * (1 - 1e-9)))
        lines += _block(summary["steps"], derived, objective, file.rho[pair], vectors)
    return lines


def _block(
    steps: int, derived: list[str], objective: float, rho: float, vectors: tuple[int, int]
) -> list[str]:
    return [
        f"optimization finished, #iter = {steps}",
        *derived,
        f"obj = {objective:f}, rho = {rho:f}",
        f"nSV = {vectors[0]}, nBSV = {vectors[1]}",
    ]

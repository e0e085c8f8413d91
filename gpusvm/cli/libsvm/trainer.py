"""A run of gsvm-train: LIBSVM's flags and data as an estimator, and the fit as LIBSVM's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

import gpusvm
from gpusvm.files.data.dataset import Dataset
from gpusvm.files.data.labels import target_spread
from gpusvm.files.data.libsvm_text import serial_numbers
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.reading import read_training
from gpusvm.files.errors import FileError
from gpusvm.files.exchange.libsvm_export import export_model, libsvm_labels
from gpusvm.files.exchange.libsvm_model import DENSITY_MARKS, KERNEL_TYPES, SVM_TYPES, LibsvmModel

from ..hints import is_nearly_constant
from ..messages import say
from .folds import label_order, libsvm_folds
from .lines import fit_lines, noise_lines, validation_lines

_NOISE_FOLDS = 5  # LIBSVM's, for the residuals of regression's probability model


class Trainer:
    def __init__(
        self, path: str, quiet: bool, svm_type: int, kernel_type: int, weights: tuple[tuple[int, float], ...],
        **flags: Any,
    ) -> None:  # fmt: skip
        self.svm_type, self.kernel_type = list(SVM_TYPES)[svm_type], list(KERNEL_TYPES)[kernel_type]
        self.classifies, self.regresses = self.svm_type.endswith("svc"), self.svm_type.endswith("svr")
        self.wants_probability = bool(flags["probability"])
        self.verbose = not quiet

        data, schema = read_training(path, ReadOptions(format="libsvm", index_base=0))  # indices as written
        assert data.y is not None
        if data.y.ndim == 2:
            raise FileError("has several labels in a row, which LIBSVM does not take; use gpusvm train", path)
        self.X, self.y = data.X, data.y
        if self.kernel_type == "precomputed":
            if (serials := serial_numbers(self.X)) is None:
                raise FileError(
                    "-t 4 needs each row to begin with 0:N, where N is the index of its own column", path
                )
            self.X, self.serials = self.X[:, serials].toarray(), serials

        self.svm = getattr(gpusvm, SVM_TYPES[self.svm_type])(kernel=KERNEL_TYPES[self.kernel_type])
        flags["gamma"] = flags["gamma"] or 1 / max(schema.n_features - 1, 1)
        flags["shrinking"], flags["probability"] = bool(flags["shrinking"]), self.wants_probability
        self.svm.set_params(**{name: value for name, value in flags.items() if hasattr(self.svm, name)})
        if self.classifies:
            self.classes = np.unique(self.y)
            if self.y.dtype.kind == "f" or (libsvm_labels(self.classes) != self.classes).any():
                raise FileError("has labels that are not 32-bit integers; for regression, use -s 3", path)
        if weights and self.svm_type == "c_svc":
            self.svm.set_params(class_weight=self._class_weights(weights))
        elif weights:
            say("Warning", "-w has no effect without -s 0, as in LIBSVM")

    def _class_weights(self, weights: tuple[tuple[int, float], ...]) -> dict[int, float]:
        by_class = dict.fromkeys(self.classes.tolist(), 1.0)
        for label, weight in weights:
            if label in by_class:
                by_class[label] *= weight
            else:
                say("Warning", f"-w{label} has no effect: no row has that label")
        return by_class

    def train(self) -> tuple[LibsvmModel, list[str]]:
        """The model, and the lines that describe its fit."""
        if self.classifies and len(self.classes) == 1:
            say("Warning", "the training data has one class only, which the model will always predict")
            return self._constant_model(), ["Total nSV = 0"]
        self.svm.set_params(verbose=self.verbose).fit(self.X, self.y).set_params(verbose=False)
        if self.regresses and self.verbose and is_nearly_constant(self.svm, Dataset(self.X, self.y)):
            spread = target_spread(self.y)
            flags = f"-c {spread:.3g} -p {spread / 10:.3g} -e {spread / 1000:.3g}"
            say("Hint", f"the model is nearly constant; try {flags}, on features scaled by svm-scale")
        order = label_order(self.y) if self.classifies else None
        model = export_model(self.svm, 0, order)
        lines = fit_lines(self.svm, model, self.X, self.y)
        if self.kernel_type == "precomputed":
            model.vectors.data[:] = self.serials[model.vectors.data.astype(int) - 1]
        if self.wants_probability and self.regresses:
            scale = _laplace_scale(self.y - self._held_out(_NOISE_FOLDS))
            model = replace(model, probability={"probA": np.array([scale])})
            lines.append(noise_lines(scale, " "))
        if self.wants_probability and self.svm_type == "one_class":
            model = replace(model, probability=_density_marks(self.svm.decision_function(self.X)))
        return model, lines

    def _constant_model(self) -> LibsvmModel:
        no_pairs, no_vectors = np.empty(0), sparse.csr_array((0, 1))
        probability = {"probA": no_pairs, "probB": no_pairs} if self.wants_probability else {}
        return LibsvmModel(
            self.svm_type, "linear", {}, no_pairs, np.empty((0, 0)), no_vectors,
            label=self.classes, nr_sv=np.zeros(1, int), probability=probability,
        )  # fmt: skip

    def cross_validation_lines(self, folds: int) -> str:
        if folds > len(self.y):
            say("Warning", f"-v {folds} is more than the {len(self.y)} rows; leaving one out at a time")
        return validation_lines(self.y, self._held_out(folds), self.regresses)

    def _held_out(self, folds: int) -> np.ndarray:
        splits = libsvm_folds(self.y, folds, stratified=self.classifies)
        if not self.classifies:
            return gpusvm.cross_val_predict(self.svm, self.X, self.y, cv=splits, verbose=self.verbose)
        if len(self.classes) == 1:
            return self.y
        # With the classes numbered in LIBSVM's order, tied votes go the way they do there.
        order, svm = label_order(self.y), clone(self.svm)
        labels, numbers = self.classes[order], np.argsort(order)[np.searchsorted(self.classes, self.y)]
        if svm.class_weight:
            svm.class_weight = {number: svm.class_weight[label] for number, label in enumerate(labels)}
        method = "predict_proba" if self.wants_probability else "predict"
        # A fold that is left with one class predicts it. It is fitted on all rows, and that fit is ignored.
        parts = [(train, test, np.ptp(numbers[train]) == 0) for train, test in splits.split()]
        cv = [(np.arange(len(numbers)) if constant else train, test) for train, test, constant in parts]
        answers = gpusvm.cross_val_predict(svm, self.X, numbers, cv=cv, method=method, verbose=self.verbose)
        answers = answers.argmax(axis=1) if self.wants_probability else answers
        for train, test, constant in parts:
            if constant:
                answers[test] = numbers[train[0]]
        return labels[answers]


def _laplace_scale(residuals: np.ndarray) -> float:
    """The mean absolute residual, without those beyond five of the distribution's standard deviations."""
    sizes = np.abs(residuals)
    return float(sizes[sizes <= 5 * np.sqrt(2) * sizes.mean()].mean())


def _density_marks(values: np.ndarray) -> dict[str, np.ndarray]:
    """Que and Lin's bins: each side of 0 is cut at its quintiles, with a mark midway between two cuts."""
    values, half = np.sort(values), DENSITY_MARKS // 2
    outliers, inliers = values[values < 0], values[values >= 0]
    if min(len(outliers), len(inliers)) < half:
        say("Warning", f"no probability model was fitted: it needs {half} outliers and {half} inliers")
        return {}
    steps = np.arange(half)
    cuts = np.r_[outliers[steps * len(outliers) // half], 0, inliers[(steps + 1) * len(inliers) // half - 1]]
    return {"prob_density_marks": (cuts[:-1] + cuts[1:]) / 2}

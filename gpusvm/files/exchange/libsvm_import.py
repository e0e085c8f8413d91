"""A LIBSVM model as a fitted estimator that gives LIBSVM's answers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm import kernels
from gpusvm.estimators import ESTIMATORS
from gpusvm.files.data.schema import Schema
from gpusvm.files.exchange.libsvm_model import KERNEL_TYPES, SVM_TYPES, LibsvmModel
from gpusvm.matrices import widened
from gpusvm.prediction import ROUND, SUMMARY, ClassDecoder, Expansion, Model, OutlierDecoder, ValueDecoder
from gpusvm.prediction.pairs import first_class_sign, in_class_order, unpacked
from gpusvm.solver import Ending


@dataclass(frozen=True, kw_only=True)
class ImportedModel(Model):
    """The file says nothing of the fit: `support` is -1, `bounded` is False and the certificate is NaN."""

    file: LibsvmModel


@dataclass(frozen=True, kw_only=True)
class _FileOrderDecoder(ClassDecoder):
    """`classes` is sorted, as everywhere, but LIBSVM settles ties by the order of the file's labels."""

    places: np.ndarray  # in the file, of each of the sorted classes

    def predict(self, values: np.ndarray, break_ties: bool = False) -> np.ndarray:
        if break_ties:
            return super().predict(values, break_ties)
        first, second = np.triu_indices(len(self.classes), 1)
        values = first_class_sign(len(self.classes)) * values
        votes = self._votes(np.where(self.places[first] < self.places[second], values > 0, values >= 0))
        return self.classes[(votes - self.places / len(self.places)).argmax(axis=1)]


def import_model(file: LibsvmModel) -> tuple[Any, Schema]:
    """The estimator and its input. Column 0 is index 1, unless the vectors use index 0."""
    estimator = ESTIMATORS[SVM_TYPES[file.svm_type]](kernel=KERNEL_TYPES[file.kernel_type], **file.parameters)
    kernel, count = kernels.named(estimator.kernel, estimator.degree, estimator.coef0), len(file.coefficients)
    if kernel is None:
        base, vectors = 1, file.vectors.data.astype(np.int32) - 1
        support, width = vectors, int(vectors.max(initial=0)) + 1
    else:
        base = 0 if 0 in file.vectors.indices else 1
        support, width = np.full(count, -1, np.int32), max(file.vectors.shape[1] - base, 1)
        vectors = widened(file.vectors[:, base:], width)
    summaries = np.zeros(max(len(file.rho), 1), SUMMARY)  # a model of one class has no output
    summaries["ending"] = Ending.IMPORTED
    summaries[["violation", "gap", "dual", "squared_norm"]] = np.nan
    coefficients = sparse.csr_array(file.coefficients.T)
    model: Model = ImportedModel(
        Expansion(kernel, file.parameters.get("gamma", 1.0), vectors, coefficients, -file.rho),
        decoder=OutlierDecoder() if file.svm_type == "one_class" else ValueDecoder(),
        support=support,
        support_counts=np.array([count], np.int32),
        bounded=np.zeros(count, bool),
        shape=(count, width),
        rows_seen=count,
        device="unknown",
        summaries=summaries,
        history=np.zeros(0, ROUND),
        any_width=True,
        file=file,
    )
    if file.label is not None and file.nr_sv is not None:
        model = replace(_with_classes(model, file, file.label, file.nr_sv), summaries=summaries)
        estimator.probability = bool(file.probability)
    estimator.model_ = model
    return estimator, Schema(width, label_kind="number", index_base=base, sparse=True, any_width=True)


def _with_classes(model: Model, file: LibsvmModel, labels: np.ndarray, counts: np.ndarray) -> Model:
    sign, order, sigmoids = first_class_sign(len(labels)), np.argsort(labels), None
    if platt := file.probability:
        sigmoids = -np.column_stack([platt["probA"], sign * platt["probB"]])
    weights, absent, no_code = np.ones(len(labels)), np.zeros(len(labels), bool), np.empty((0, 0), np.int8)
    decoder = _FileOrderDecoder("ovo", labels, weights, absent, no_code, sigmoids, places=order)
    coefficients = sign * unpacked(file.coefficients.T, counts)
    expansion = replace(model.expansion, coefficients=coefficients, intercepts=-sign * file.rho)
    as_in_file = replace(model, expansion=expansion, decoder=decoder, support_counts=counts.astype(np.int32))
    return in_class_order(as_in_file, order)

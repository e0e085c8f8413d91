"""A LIBSVM model as a fitted estimator that gives LIBSVM's answers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpusvm import kernels
from gpusvm.estimators import ESTIMATORS
from gpusvm.files.data.schema import Schema
from gpusvm.files.exchange.libsvm_model import KERNEL_TYPES, SVM_TYPES, LibsvmModel
from gpusvm.matrices import widened
from gpusvm.prediction import (
    ROUND,
    SUMMARY,
    ClassDecoder,
    Decoder,
    Expansion,
    Model,
    OutlierDecoder,
    ValueDecoder,
)
from gpusvm.solver import Ending


@dataclass(frozen=True, kw_only=True)
class ImportedModel(Model):
    """The file says nothing of the fit: `support` is -1, `bounded` is False and the certificate is NaN."""

    file: LibsvmModel


@dataclass(frozen=True, kw_only=True)
class _FileOrderDecoder(ClassDecoder):
    """`classes` is sorted, as everywhere, but LIBSVM settles ties by the order of the file's labels."""

    places: np.ndarray  # of each class in the file

    def predict(self, values: np.ndarray, break_ties: bool = False) -> np.ndarray:
        if break_ties:
            return super().predict(values, break_ties)
        first, second = np.triu_indices(len(self.classes), 1)
        values = -values if self.is_binary else values
        votes = self._votes(np.where(self.places[first] < self.places[second], values > 0, values >= 0))
        return self.classes[(votes - self.places / len(self.places)).argmax(axis=1)]


def pairs_in(places: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of `places`: its number among the pairs of `classes`, and -1 if it is reversed there."""
    first, second = (places[side] for side in np.triu_indices(len(places), 1))
    low, high = np.minimum(first, second), np.maximum(first, second)
    return low * (2 * classes - low - 3) // 2 + high - 1, np.sign(second - first)


class _Outputs(NamedTuple):
    """The file's decision functions in the estimators' order."""

    rows: np.ndarray  # each vector's place in the file
    counts: np.ndarray
    coefficients: sparse.csr_array
    intercepts: np.ndarray
    decoder: Decoder


def _outputs(file: LibsvmModel) -> _Outputs:
    if file.label is None or file.nr_sv is None:
        count = len(file.coefficients)
        plain = OutlierDecoder() if file.svm_type == "one_class" else ValueDecoder()
        return _Outputs(
            np.arange(count), np.array([count]), sparse.csr_array(file.coefficients.T), -file.rho, plain
        )
    places, classes = np.argsort(file.label), len(file.label)
    rows = np.argsort(file.label.repeat(file.nr_sv), kind="stable")
    pairs, signs = pairs_in(places, classes)
    signs = -signs if classes == 2 else signs  # a lone pair's value is for its second class
    by_pair = sparse.diags_array(signs * 1.0) @ unpacked(file.coefficients, file.nr_sv)[pairs][:, rows]
    weights, absent, no_code = np.ones(classes), np.zeros(classes, bool), np.empty((0, 0), np.int8)
    sigmoids = None
    if platt := file.probability:
        sigmoids = -np.column_stack([platt["probA"][pairs], signs * platt["probB"][pairs]])
    decoder = _FileOrderDecoder("ovo", file.label[places], weights, absent, no_code, sigmoids, places=places)
    return _Outputs(rows, file.nr_sv[places], by_pair.tocsr(), -signs * file.rho[pairs], decoder)


def import_model(file: LibsvmModel) -> tuple[Any, Schema]:
    """The estimator and its input. Column 0 is index 1, unless the vectors use index 0."""
    rows, counts, coefficients, intercepts, decoder = _outputs(file)
    estimator = ESTIMATORS[SVM_TYPES[file.svm_type]](kernel=KERNEL_TYPES[file.kernel_type], **file.parameters)
    if isinstance(decoder, ClassDecoder) and decoder.sigmoids is not None:
        estimator.probability = True
    kernel, count = kernels.named(estimator.kernel, estimator.degree, estimator.coef0), len(rows)
    if kernel is None:
        base, vectors = 1, file.vectors.data[rows].astype(np.int32) - 1
        support, width = vectors, int(vectors.max(initial=0)) + 1
    else:
        base = 0 if 0 in file.vectors.indices else 1
        support, width = np.full(count, -1, np.int32), max(file.vectors.shape[1] - base, 1)
        vectors = widened(file.vectors[rows][:, base:], width)
    summaries = np.zeros(max(len(intercepts), 1), SUMMARY)
    summaries["ending"] = Ending.IMPORTED
    summaries[["violation", "gap", "dual", "squared_norm"]] = np.nan
    estimator.model_ = ImportedModel(
        Expansion(kernel, file.parameters.get("gamma", 1.0), vectors, coefficients, intercepts),
        support=support,
        support_counts=counts.astype(np.int32),
        bounded=np.zeros(count, bool),
        shape=(count, width),
        device="unknown",
        summaries=summaries,
        history=np.zeros(0, ROUND),
        decoder=decoder,
        rows_seen=count,
        any_width=True,
        file=file,
    )
    return estimator, Schema(width, label_kind="number", index_base=base, sparse=True, any_width=True)


def unpacked(packed: np.ndarray, counts: np.ndarray) -> sparse.csr_array:
    """The file's coefficients as pairs x vectors."""
    classes = len(counts)
    vectors, columns = np.nonzero(packed)
    own = np.arange(classes).repeat(counts)[vectors]
    pair_of = np.zeros((classes, classes), np.int64)
    pair_of[np.triu_indices(classes, 1)] = np.arange(pairs := classes * (classes - 1) // 2)
    rows = (pair_of + pair_of.T)[own, columns + (columns >= own)]
    return sparse.csr_array((packed[vectors, columns], (rows, vectors)), shape=(pairs, len(packed)))

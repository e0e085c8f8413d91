"""A one-vs-one model's outputs, which run (0, 1), (0, 2), ... (1, 2), ... over its classes."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .model import Model


def first_class_sign(classes: int) -> int:
    """The sign of a decision value that favours its pair's first class. In LIBSVM it is always 1."""
    return -1 if classes == 2 else 1


def pair_numbers(one: np.ndarray, other: np.ndarray | int, classes: int) -> np.ndarray:
    """The output that tells two classes apart."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return low * (2 * classes - low - 3) // 2 + high - 1


def packed(model: Model) -> np.ndarray:
    """The coefficients as LIBSVM keeps them: the classes other than a vector's own x vectors."""
    entries, classes = model.expansion.coefficients.tocoo(), len(model.support_counts)
    first, second = (side[entries.row] for side in np.triu_indices(classes, 1))
    own = np.arange(classes).repeat(model.support_counts)[entries.col]
    table = np.zeros((classes - 1, entries.shape[1]))
    table[np.where(own == first, second - 1, first), entries.col] = entries.data
    return table


def unpacked(table: np.ndarray, support_counts: np.ndarray) -> sparse.csr_array:
    """The inverse of `packed`: pairs x vectors."""
    (others, vectors), classes = np.nonzero(table), len(support_counts)
    own = np.arange(classes).repeat(support_counts)[vectors]
    pairs = pair_numbers(own, others + (others >= own), classes)
    shape = classes * (classes - 1) // 2, table.shape[1]
    return sparse.csr_array((table[others, vectors], (pairs, vectors)), shape=shape)


def in_class_order(model: Model, order: np.ndarray) -> Model:
    """The same model over the classes at the positions `order`. It may leave out those with no vectors."""
    decoder, expansion, classes = model.class_decoder, model.expansion, len(model.support_counts)
    assert decoder and decoder.by_pairs
    first, second = (order[side] for side in np.triu_indices(len(order), 1))
    pairs = pair_numbers(first, second, classes)
    signs = np.sign(second - first) * float(first_class_sign(classes) * first_class_sign(len(order)))
    by_class = np.split(np.arange(len(model.support)), model.support_counts.cumsum()[:-1])
    rows = np.concatenate([by_class[place] for place in order])
    if decoder.sigmoids is not None:
        slopes, offsets = decoder.sigmoids[pairs].T
        decoder = replace(decoder, sigmoids=np.column_stack([slopes, signs * offsets]))
    return replace(
        model,
        expansion=replace(
            expansion,
            vectors=expansion.vectors[rows],
            coefficients=sparse.diags_array(signs, format="csr") @ expansion.coefficients[pairs][:, rows],
            intercepts=signs * expansion.intercepts[pairs],
        ),
        decoder=replace(
            decoder,
            classes=decoder.classes[order],
            class_weights=decoder.class_weights[order],
            absent=decoder.absent[order],
        ),
        support=model.support[rows],
        support_counts=model.support_counts[order],
        bounded=model.bounded[rows],
        summaries=model.summaries[pairs],
    )

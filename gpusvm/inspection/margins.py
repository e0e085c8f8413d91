"""How far rows lie from a model's margin or tube."""

from typing import Any

import numpy as np

from ..prediction import ClassDecoder, Model
from ..prediction.pairs import first_class_sign
from ..solver import Ending


def leads(decoder: ClassDecoder, values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The least y·f(x) of each row over the outputs that its class takes part in: 1 on the margin.

    `places` are the rows' positions in the classes, or a multi-label model's matrix of 0 and 1.
    """
    count = len(decoder.classes)
    if places.ndim == 2:
        sides = 2 * places - 1
    elif decoder.by_pairs:
        first, second = np.triu_indices(count, 1)
        sides = first_class_sign(count) * (1 * (places[:, None] == first) - (places[:, None] == second))
    else:
        sides = decoder.code[places]
    return np.where(sides, sides * values, np.inf).min(axis=1, initial=np.inf)


def has_training_vectors(svm: Any) -> bool:
    """Whether the vectors are training rows, each known to be free or bounded. Not weights, or a basis."""
    model: Model = svm.model_
    return model.ending != Ending.IMPORTED and not (model.has_weights_alone or model.is_restricted)


def margin_tolerance(svm: Any) -> float:
    """How far from the margin the fit may have left a row that belongs on it, with room for rounding."""
    is_solved = svm.model_.ending <= Ending.PRECISION_FLOOR
    return 1.01 * float(np.fmax(svm.tol, svm.model_.summaries["violation"].max() if is_solved else 0))


def tube_radius(svm: Any, errors: np.ndarray, is_training: bool = False) -> np.ndarray:
    """ε by output, from rows x outputs of absolute errors.

    ν-SVR does not keep its ε. That is the error of its free vectors, and leaves out a share ν of the rows.
    """
    if not hasattr(svm, "nu"):
        return np.full(errors.shape[1], float(svm.epsilon))
    radii, model = np.quantile(errors, 1 - svm.nu, axis=0), svm.model_
    if is_training and has_training_vectors(svm):
        is_free = (model.expansion.coefficients.toarray() != 0) & ~model.bounded
        for output in np.flatnonzero(is_free.any(axis=1)):
            radii[output] = np.median(errors[model.support[is_free[output]], output])
    return radii

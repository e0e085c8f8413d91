"""All that a fit leaves behind, in host arrays. An estimator's fitted attributes are views of this."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..solver import Expansion
from .schemes import Decoder

#: How one output's problem was solved.
SUMMARY = np.dtype(
    [
        ("ending", "i8"),
        ("steps", "i8"),
        ("rounds", "i8"),
        ("kernel_values", "f8"),
        ("violation", "f8"),
        ("gap", "f8"),
        ("dual", "f8"),
        ("squared_norm", "f8"),  # of w
    ]
)

#: A fit as each round began, and at its end: the sum of its dual objectives, and its worst violation.
ROUND = np.dtype([("objective", "f8"), ("violation", "f8")])


@dataclass(frozen=True)
class Model:
    expansion: Expansion
    support: np.ndarray  # int32: the training row of each vector
    support_counts: np.ndarray  # int32: by class, the order that the vectors are in; otherwise one count
    bounded: np.ndarray  # whether a vector's coefficient is at its bound in some output
    shape: tuple[int, ...]  # of the training input
    device: str
    summaries: np.ndarray  # SUMMARY by output
    history: np.ndarray  # ROUND
    decoder: Decoder | None = None  # classifiers
    sigmoids: np.ndarray | None = None  # outputs x 2: P(positive) = expit(slope · decision + offset)
    training_input: Any = None  # for a kernel function, which needs it to predict

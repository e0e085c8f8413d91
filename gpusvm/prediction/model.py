"""All that a fit leaves behind, in host arrays. An estimator's fitted attributes are views of this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..backends.protocol import Matrix
from ..kernels import Linear
from ..matrices import checked_matrix, widened
from ..sklearn_compat import row_count
from ..solver import Ending
from ..solver.memory import Limit
from . import dag
from .callable_kernel import CallableKernel
from .decoders import ClassDecoder, Decoder, OpenRows, ValueDecoder
from .evaluation import decision_chunks
from .expansion import Expansion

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
    """The methods that take X also take the keywords of `map_values`."""

    expansion: Expansion
    decoder: Decoder
    support: np.ndarray  # int32: the training row of each vector, or -1 where it is none
    support_counts: np.ndarray  # int32: by class, the order that the vectors are in; otherwise one count
    bounded: np.ndarray  # whether a vector's coefficient is at its bound in some output
    shape: tuple[int, ...]  # of the training input
    rows_seen: int  # fewer than the input has, if time ran out
    device: str
    summaries: np.ndarray  # SUMMARY by output
    history: np.ndarray  # ROUND
    callable_kernel: CallableKernel | None = None
    any_width: bool = False  # as in LIBSVM, the features that either X or the vectors lack are 0
    #: The vectors are a basis of training rows: each output may use any of them, and none is bounded.
    is_restricted: bool = False

    @property
    def ending(self) -> Ending:
        return Ending(self.summaries["ending"].max())

    @property
    def class_decoder(self) -> ClassDecoder | None:
        return self.decoder if isinstance(self.decoder, ClassDecoder) else None

    @property
    def has_weights_alone(self) -> bool:
        """Whether its vectors are each output's w, and no training rows."""
        return bool(self.support_counts.sum() < len(self.support))

    def with_intercepts(self, intercepts: np.ndarray) -> "Model":
        """Move the decision values and the predictions. Probabilities and the fit's figures stay."""
        decoder = self.decoder
        if isinstance(decoder, ClassDecoder) and decoder.sigmoids is not None:
            slopes, offsets = decoder.sigmoids.T
            offsets = offsets - slopes * (intercepts - self.expansion.intercepts)
            decoder = replace(decoder, sigmoids=np.column_stack([slopes, offsets]))
        return replace(self, expansion=self.expansion.with_intercepts(intercepts), decoder=decoder)

    def without_thresholds(self) -> "Model":
        """The same predictions and probabilities, from decision values that are moved by the thresholds."""
        if not ((decoder := self.class_decoder) and decoder.thresholds):
            return self
        plain = replace(self, decoder=replace(decoder, thresholds=None))
        return plain.with_intercepts(self.expansion.intercepts - decoder.thresholds.values)

    def over_weights(self) -> "Model":
        """A linear model with the same answers and no support vectors: only w for each output."""
        if not isinstance(self.expansion.kernel, Linear):
            raise ValueError("Only a model with the linear kernel has weights.")
        outputs = len(self.summaries)
        return replace(
            self,
            expansion=self.expansion.over_weights,
            support=np.full(outputs, -1, np.int32),
            support_counts=np.zeros_like(self.support_counts),
            bounded=np.zeros(outputs, bool),
        )

    def predict(self, X: Any, break_ties: bool = False, **where: Any) -> np.ndarray:
        decode, expansion = self._decoding(break_ties), self.expansion
        if self.class_decoder and self.class_decoder.scheme == "dag" and dag.walking_pays(expansion, X):
            by_vector = replace(self, expansion=dag.kernel_values(expansion))
            return by_vector.map_values(X, lambda K: decode(dag.ValuesOnDemand(expansion, K)), **where)
        return self.map_values(X, decode, open_rows=None if break_ties else self.decoder.open_rows, **where)

    def decision_function(self, X: Any, by_pair: bool = False, **where: Any) -> np.ndarray:
        return self.map_values(X, partial(self.decoder.scores, by_pair=by_pair), **where)

    def predict_proba(self, X: Any, **where: Any) -> np.ndarray:
        if not self.class_decoder or self.class_decoder.sigmoids is None:
            raise ValueError("The model has no probabilities. Train a classifier with probability=True.")
        return self.map_values(X, self.class_decoder.probabilities, **where)

    def predict_interval(self, X: Any, coverage: float = 0.9, **where: Any) -> np.ndarray:
        decoder = self.decoder if isinstance(self.decoder, ValueDecoder) else ValueDecoder()
        decoder.radius(coverage)  # a refusal need not wait for the values
        return self.map_values(X, partial(decoder.intervals, coverage=coverage), **where)

    def predict_with(
        self, X: Any, extra: Callable[[np.ndarray], np.ndarray], break_ties: bool = False, **where: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The predictions and `extra` of the decision values, such as the decoder's scores, in one pass."""
        decode, predictions = self._decoding(break_ties), []

        def both(values: np.ndarray) -> np.ndarray:
            predictions.append(decode(values))
            return extra(values)

        extras = self.map_values(X, both, **where)
        return np.concatenate(predictions), extras

    def _decoding(self, break_ties: bool) -> Callable[[Any], np.ndarray]:
        return partial(self.decoder.predict, break_ties=break_ties)

    def map_values(
        self, X: Any, convert: Callable[[np.ndarray], np.ndarray], *, device: str = "auto",
        memory_limit: Limit = None, check_input: bool = True, open_rows: OpenRows | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Apply `convert` to the decision values, as rows x outputs, a chunk of rows at a time."""
        expansion = self.expansion
        matrices: Iterable[Matrix]
        if self.callable_kernel:
            matrices, count = self.callable_kernel.matrices(X, memory_limit), row_count(X)
        else:
            X = checked_matrix(X) if check_input else X
            if X.shape[1] != self.shape[1]:
                expansion, X = self._of_equal_width(X)
            matrices, count = [X], X.shape[0]
        result, done = np.empty(0), 0
        for matrix in matrices:
            for values in decision_chunks(expansion, matrix, device, memory_limit, open_rows):
                converted = convert(values)
                if not done:
                    result = np.empty((count, *converted.shape[1:]), converted.dtype)
                result[done : done + len(converted)] = converted
                done += len(converted)
        return result

    def _of_equal_width(self, X: Matrix) -> tuple[Expansion, Matrix]:
        expansion, width = self.expansion, self.shape[1]
        if not self.any_width:
            raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {width}.")
        if expansion.kernel is None and X.shape[1] < width:
            raise ValueError(f"The model needs {width} precomputed kernel values a row, not {X.shape[1]}.")
        if expansion.kernel is not None and X.shape[1] > width:
            expansion = replace(expansion, vectors=widened(expansion.vectors, X.shape[1]))
        return expansion, widened(X, width)

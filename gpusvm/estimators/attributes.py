"""The fitted attributes that estimators have. Each is read from the model when asked for."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ..kernels import Linear
from ..prediction import Model
from .warm_start import LastFit


def read_only(matrix: Any) -> Any:
    """A view that refuses writes, which a prediction would not see."""
    if sparse.issparse(matrix):
        return type(matrix)((read_only(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    view = matrix.view()
    view.flags.writeable = False
    return view


class FittedAttributes:
    _model: Model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    @property
    def model_(self) -> Model:
        """The fitted model, which predicts by itself. Assigning one makes the estimator fitted."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model

    @model_.setter
    def model_(self, model: Model) -> None:
        self._install(model)

    def _install(self, model: Model) -> None:
        self._model = model
        if not model.callable_kernel:
            self.n_features_in_ = model.shape[1]

    @property
    def intercept_(self) -> Any:
        return self.model_.expansion.intercepts

    @intercept_.setter
    def intercept_(self, values: Any) -> None:
        """Move the decision values and the predictions. Probabilities and the fit's figures stay."""
        self._model = self.model_.with_intercepts(
            np.broadcast_to(values, len(self.model_.summaries)).astype(float)
        )

    @property
    def shape_fit_(self) -> tuple[int, ...]:
        return self.model_.shape

    @property
    def n_samples_seen_(self) -> int:
        """The training rows that the model has seen: all of them, unless `max_time` ended the fit."""
        return self.model_.rows_seen

    @property
    def ending_(self) -> str:
        """ "converged", "precision floor", "step limit" or "time limit": the worst over the outputs."""
        return self.model_.ending.label

    @property
    def fit_status_(self) -> int:
        """0 if the model is certified, and 1 if not."""
        return int(self.model_.summaries["ending"].any())

    @property
    def device_(self) -> str:
        """Where the fit ran: "cpu" or "cuda:N"."""
        return self.model_.device

    @property
    def duality_gap_(self) -> float:
        """The worst output's primal less its dual objective. NaN for a kernel that may be indefinite."""
        return float(self.model_.summaries["gap"].max())

    @property
    def dual_objective_(self) -> np.ndarray:
        """For each output, the dual objective as a maximum. LIBSVM prints its negative."""
        return self.model_.summaries["dual"].copy()

    @property
    def primal_objective_(self) -> np.ndarray:
        return self.model_.summaries["dual"] + self.model_.summaries["gap"]

    @property
    def margin_(self) -> np.ndarray:
        """For each output, the margin's width 2 / ‖w‖ in the kernel's feature space."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 / np.sqrt(self.model_.summaries["squared_norm"])

    @property
    def history_(self) -> np.ndarray:
        """By round, the fields "objective" (dual, summed over the outputs) and "violation" (the worst)."""
        return self.model_.history


class KernelAttributes(FittedAttributes):
    """Those of a model that is made of training rows."""

    _last_fit = LastFit()

    def _install(self, model: Model) -> None:
        super()._install(model)
        self.__dict__.pop("_last_fit", None)

    @property
    def last_fit_(self) -> LastFit:
        """What a warm start needs beside `model_`. Assigning a model clears it."""
        check_is_fitted(self)
        return self._last_fit

    @last_fit_.setter
    def last_fit_(self, last_fit: LastFit) -> None:
        self._last_fit = last_fit

    def _like_vectors(self, matrix: Any) -> Any:
        """Sparse if the training data was, as in scikit-learn."""
        vectors = self.model_.expansion.vectors
        if sparse.issparse(vectors):
            return type(vectors)(matrix)
        return matrix.toarray() if sparse.issparse(matrix) else matrix

    @property
    def support_(self) -> np.ndarray:
        """The training rows that are support vectors."""
        return self.model_.support

    @property
    def support_vectors_(self) -> Any:
        """Those rows, read-only; empty for a precomputed kernel or a kernel function."""
        expansion = self.model_.expansion
        return np.empty((0, 0)) if expansion.kernel is None else read_only(expansion.vectors)

    @property
    def n_support_(self) -> np.ndarray:
        return self.model_.support_counts

    @property
    def dual_coef_(self) -> Any:
        """Outputs x support vectors."""
        return self._like_vectors(self.model_.expansion.coefficients.copy())

    @property
    def coef_(self) -> Any:
        """The linear kernel's w, as outputs x features. It is read-only."""
        if not isinstance(self.model_.expansion.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return read_only(self._like_vectors(self.model_.expansion.weights.copy()))

    @property
    def gamma_(self) -> float:
        """The γ that was used: what "scale" or "auto" came to."""
        return self.model_.expansion.gamma

    @property
    def _gamma(self) -> float:
        return self.gamma_  # scikit-learn has no public name for it, so programs read this one

    @property
    def n_iter_(self) -> Any:
        """SMO steps: one number, or one for each output if there are several."""
        steps = self.model_.summaries["steps"]
        return steps.copy() if len(steps) > 1 or self.model_.class_decoder else int(steps[0])

    @property
    def kkt_violation_(self) -> float:
        """The worst output's violation of the optimality conditions, recomputed in float64."""
        return float(self.model_.summaries["violation"].max())

    @property
    def bounded_support_(self) -> np.ndarray:
        """The rows of `support_` whose coefficient is at its bound in some output."""
        return self.support_[self.model_.bounded]

    @property
    def free_support_(self) -> np.ndarray:
        """The other rows of `support_`. They lie on the margin."""
        return self.support_[~self.model_.bounded]

    @property
    def restricted_(self) -> bool:
        """Whether `max_vectors` restricted the model to a basis. Its certificate is then for that problem."""
        return self.model_.is_restricted

"""A model's steps around its estimator, as plain numbers that another format can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from gpusvm.files.data.tables.encoder import TableEncoder
from gpusvm.files.models.steps import feature_steps, svm_of, target_scalers


@dataclass(frozen=True)
class Preprocessing:
    """By feature: NaN becomes `fills`, and then x becomes (x − origins) / units."""

    fills: np.ndarray | None
    origins: np.ndarray
    units: np.ndarray

    @property
    def scales(self) -> bool:
        return bool(self.origins.any() or (self.units != 1).any())


def split_pipeline(model: Any) -> tuple[Preprocessing, Any]:
    """What comes before the estimator, and the estimator. Any other kind of step is a ValueError."""
    estimator = svm_of(model)
    width = estimator.n_features_in_
    fills, origins, units = None, np.broadcast_to(0.0, width), np.broadcast_to(1.0, width)
    for step in feature_steps(model):
        if type(step) is TableEncoder and step.missing == "fill":  # always the first step
            fills = np.array(step.schema_.fill_values)
        if _only_fills_nan(step) and step.n_features_in_ == width:
            fills = origins + units * step.statistics_ if fills is None else fills
        else:
            origin, unit = _origin_and_unit(step)
            origins, units = origins + units * origin, units * unit
    return Preprocessing(fills, origins, units), estimator


def target_scaling(model: Any) -> tuple[Any, Any]:
    """The origin and unit by output: the model predicts origin + unit · its estimator's prediction."""
    origins, units = 0.0, 1.0
    for scaler in target_scalers(model):
        origin, unit = _origin_and_unit(scaler)
        origins, units = origin + unit * origins, unit * units
    return origins, units


def _only_fills_nan(step: Any) -> bool:
    return type(step) is SimpleImputer and str(step.missing_values) == "nan" and not step.add_indicator


def _origin_and_unit(step: Any) -> tuple[Any, Any]:
    clips = getattr(step, "clip", False)
    if type(step) is TableEncoder:
        return step.origins_, step.units_
    if type(step) is StandardScaler:
        return step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
    if type(step) is MinMaxScaler and not clips:
        return -step.min_ / step.scale_, 1 / step.scale_
    if type(step) is MaxAbsScaler and not clips:
        return 0.0, step.scale_
    raise ValueError(
        f"The step {step!r} cannot be exported; apply it to the data, and export the estimator alone."
    )

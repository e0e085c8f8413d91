"""The names of scikit-learn's that are not public, or that differ between the versions that we support."""

from sklearn.utils._param_validation import (
    Interval,
    InvalidParameterError,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _num_samples as row_count

__all__ = ["Interval", "InvalidParameterError", "StrOptions", "row_count", "validate_parameter_constraints"]

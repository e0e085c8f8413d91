"""Pictures of a model and of a search. Each function draws on `ax`, or on new axes, and returns them."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError("Plots need matplotlib: pip install matplotlib", name="matplotlib")

from .boundary import decision_boundary
from .curves import convergence, precision_recall
from .search import search_heat_map
from .tube import regression_tube

__all__ = ["convergence", "decision_boundary", "precision_recall", "regression_tube", "search_heat_map"]

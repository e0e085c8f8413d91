"""The batched SMO solver. It sees dual problems only: no labels, folds or formulations."""

from .batch import Batch
from .data import TrainingData
from .deadline import Deadline
from .driver import solve
from .expansion import Expansion
from .limits import Progress, Settings
from .solution import Ending, Solution

__all__ = [
    "Batch",
    "Deadline",
    "Ending",
    "Expansion",
    "Progress",
    "Settings",
    "Solution",
    "TrainingData",
    "solve",
]

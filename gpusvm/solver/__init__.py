"""The batched SMO solver. It sees dual problems only: no labels, folds or formulations."""

from .batch import Batch
from .data import TrainingData
from .driver import solve
from .expansion import Expansion
from .limits import Progress, Settings
from .solution import Ending, Solution

__all__ = ["Batch", "Ending", "Expansion", "Progress", "Settings", "Solution", "TrainingData", "solve"]

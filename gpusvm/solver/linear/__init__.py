"""Newton's method for models that are linear in their weights. Read `path.py` first, and then `newton.py`."""

from .batches import START_STEPS, gains_from_start, solve, started

__all__ = ["START_STEPS", "gains_from_start", "solve", "started"]

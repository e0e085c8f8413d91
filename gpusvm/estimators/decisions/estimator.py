"""An estimator whose fit ends with a `Rule`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...prediction import Decoder
from ..base import BaseSVM
from ..plan import Plan
from ..training_input import TrainingInput
from .rule import Rule


class DecidingSVM(BaseSVM):
    """A subclass gives `_rule`, and `_holds_out` where that needs folds."""

    def _rule(self, decoder: Decoder) -> Rule:
        """`decoder` is that of the fit's outline."""
        raise NotImplementedError

    def _plan(self, inputs: TrainingInput, rows: np.ndarray, y: Any, weights: np.ndarray) -> Plan:
        plan = super()._plan(inputs, rows, y, weights)
        plan = replace(plan, rule=self._rule(plan.decoder))
        plan.rule.require_rows(len(plan.task_set.rows))
        if plan.calibration and plan.rule.folds:
            return plan.calibrated(plan.calibration.weights, self._random())
        return plan

"""How many working sets each problem gets in a round. The merge of the last ones tells."""

import numpy as np

from ..batch import Batch
from ..data import TrainingData
from ..settings import Event, overrides
from .blocks import Blocks
from .gradient import Gradient
from .slicing import SlicedStages
from .waves import most_blocks
from .working_sets import WorkingSets

# Each block keeps its own sum of β. A single working set over all neighbourhoods evens those out, and
# decides on shrinking, after this many rounds of blocks.
_ROUNDS_IN_A_ROW = 3
# Blocks double while they can keep this share of their change, and halve under the second.
_GOOD_SHARE, _POOR_SHARE = 0.85, 0.7
# They also double only while this share of their members move, and halve under the second. Tuned on covtype.
_BUSY_SHARE, _IDLE_SHARE = 0.3, 0.1
# Blocks take their steps side by side, so on a GPU too their rounds go deep. Counted on covtype.
_BLOCK_REDUCTION = 0.1


class ParallelSets(WorkingSets):
    """For a batch whose variables are in spatial order. `room` is what its waves were planned for."""

    def __init__(
        self, data: TrainingData, batch: Batch, gradient: Gradient, stages: SlicedStages, room: int
    ) -> None:
        super().__init__(data, batch, gradient, stages)
        self._data, self._batch = data, batch
        self._most = most_blocks(
            data, batch, self._wave.capacity, np.dtype(gradient.dtype).itemsize, room
        ).clip(1)
        self._reduction = min(self._reduction, _BLOCK_REDUCTION)
        self._blocks: dict[int, Blocks] = {}
        self._counts = np.ones(len(batch), int)
        # The rounds of blocks since a single working set. If negative, the single rounds still to come.
        self._streaks, self._pauses = np.zeros(len(batch), int), np.ones(len(batch), int)
        self._in_blocks = np.zeros(len(batch), bool)

    def _select_members(self, jobs: np.ndarray) -> None:
        problems = jobs["problem"]
        counts = np.minimum(self._counts, -(-self._gradient.status["active"] // self._wave.capacity))[
            problems
        ]
        streaks = self._streaks[problems]
        in_blocks = (
            (counts > 1) & (streaks >= 0) & (streaks < _ROUNDS_IN_A_ROW) & (jobs["max_steps"] >= counts)
        )
        self._streaks[problems] = np.where(
            streaks < _ROUNDS_IN_A_ROW, streaks + (in_blocks | (streaks < 0)), 0
        )
        self._in_blocks[problems] = in_blocks
        for problem, count in zip(problems[in_blocks].tolist(), counts[in_blocks].tolist(), strict=True):
            overrides().trace(Event("blocks", count, self._gradient.dtype))
            if problem not in self._blocks:
                most = self._most[problem]
                self._blocks[problem] = Blocks(
                    self._data, self._batch, self._gradient, self._stages, problem, most
                )
            self._in_blocks[problem] = self._blocks[problem].select(count)
        if not (in_blocks := self._in_blocks[problems]).all():
            super()._select_members(jobs[~in_blocks])

    def descend(self, jobs: np.ndarray, steps_left: np.ndarray) -> np.ndarray:
        problems, in_blocks = jobs["problem"], self._in_blocks[jobs["problem"]]
        if not in_blocks.all():
            super().descend(jobs[~in_blocks], steps_left)
        for job, left in zip(jobs[in_blocks], steps_left[in_blocks], strict=True):
            problem = job["problem"]
            status, serial_steps = self._blocks[problem].descend(job, left)
            self._gradient.set_status(problem, status)
            self.serial_steps[problem] += serial_steps
            if not status["sources"]:  # every block is optimal by itself, which the problem need not be
                self._in_blocks[problem], self._streaks[problem] = False, 0
                super()._select_members(job[None])
                super().descend(job[None], steps_left)
        return self._gradient.status[problems]

    def merge(self, problems: np.ndarray, status: np.ndarray) -> None:
        counts, shares = self._counts[problems], np.ones(len(problems))
        in_blocks = self._in_blocks[problems]
        for place in np.flatnonzero(in_blocks):
            shares[place], status["decrease"][place] = self._blocks[problems[place]].merge()
        # Steps that a GPU takes side by side are no sign of crawling.
        self.momentum.follow(problems, status, status["steps"] * (~in_blocks | self._data.profile.on_host))
        filled = status["sources"] / (self._wave.capacity * np.where(in_blocks, counts, 1))
        decides = in_blocks | (counts == 1)
        more, poor = decides & (filled >= _BUSY_SHARE) & (shares >= _GOOD_SHARE), shares < _POOR_SHARE
        fewer = in_blocks & (poor | (filled < _IDLE_SHARE))
        self._counts[problems] = np.clip(
            np.where(fewer, counts // 2, counts << more), 1, self._most[problems]
        )
        # A problem that falls back to one working set waits ever longer before it tries again.
        failed = problems[poor & (self._counts[problems] == 1)]
        self._pauses[failed] *= 4
        self._streaks[failed] = -self._pauses[failed]

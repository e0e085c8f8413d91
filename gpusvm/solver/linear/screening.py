"""Which variables Newton's steps look at: at first a sample, and of dear rows only those near the margin."""

import numpy as np

from .near import Screen
from .pieces import Survey

# These gave the least work on the benchmark's data, and none is sharp.
# In a row's values: the rest of a variable's work, and the work from which sampling and screening pay.
VARIABLE_WORK, _LEAST_SAMPLED, _LEAST_SCREENED = 15, 1.2e6, 1.2e6
# The first sample has this many variables, and this many for each weight. The next has that many times more.
_FIRST_SAMPLE, _SAMPLE_PER_WEIGHT, _GROWTH = 1500, 8, 6
# Variables are near within this many times the way that the last stage moved them.
_RADIUS_IN_MOVES = 4
# Screening again pays if it cuts the reach by this factor.
_NARROWING = 4
# It does not pay if over this share of the variables was curved.
_MOST_CURVED = 0.4
# After this many screens that failed, a problem looks at all its variables.
_MOST_PROBES = 3


class Screening:
    """For the pieces' problems `ids`. A stage is the steps on one sample with one smoothing.

    A variable takes that much `work`, beside a step's fixed cost.
    """

    def __init__(self, survey: Survey, ids: np.ndarray, width: int, work: float, is_squared: bool) -> None:
        self._ids, self._width, self._is_squared, count = ids, width, is_squared, len(ids)
        self._counts = survey.counts[ids]
        self._totals, self._least_near = self._counts.sum(axis=1), _LEAST_SCREENED / work
        #: The variables of each problem's sample: infinite once it has them all.
        self.samples = np.full(count, float(max(_FIRST_SAMPLE, _SAMPLE_PER_WEIGHT * width)))
        self.samples[self._totals * work < _LEAST_SAMPLED] = np.inf
        # How far a typical gradient has moved: since the screen, in this stage, and in the last.
        self._moved, self._moving, self._last_move = np.zeros(count), np.zeros(count), np.full(count, np.inf)
        self._radii, self._least_radii = np.zeros(count), np.zeros(count)
        self._sample_move = np.full(count, np.nan)  # in the first stage on this sample
        self._is_mostly_curved = np.zeros(count, bool)
        self._failures, self._probes = np.zeros(count, int), list[np.ndarray]()

    def screen(self, number: int, problems: np.ndarray, weights: np.ndarray, zones: np.ndarray) -> Screen:
        self.samples[2 * self.samples > self._totals] = np.inf
        samples, zones = self.samples[problems], zones * (not self._is_squared)
        # Each side gives half of a sample, if it can.
        shares = np.minimum(samples[:, None] / np.maximum(2 * self._counts[problems], 1), 1)
        radii = np.maximum(_RADIUS_IN_MOVES * self._last_move[problems], self._least_radii[problems])
        radii = np.maximum(radii, zones / 4 + np.finfo(float).tiny)
        is_cheap = np.minimum(samples, self._totals[problems]) < self._least_near
        radii[is_cheap | self._is_mostly_curved[problems] | (self._failures[problems] > _MOST_PROBES)] = (
            np.inf
        )
        # Each screen of one stage takes in more variables, and in the end all.
        self._radii[problems], self._least_radii[problems], self._moved[problems] = radii, 3 * radii, 0
        probes = tuple(probe[problems] for probe in self._probes)
        return Screen(
            number, self._ids[problems], weights, radii + zones / 2, probes, shares, self._is_squared
        )

    def limit(self, live: np.ndarray, lengths: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Cut steps short at the radius, beyond which far variables change sides. Returns which were."""
        room = self._radii[live] - self._moved[live]
        is_cut = lengths * moves > room
        np.divide(room, moves, out=lengths, where=is_cut)
        self._moved[live] += lengths * moves
        self._moving[live] += lengths * moves
        return is_cut

    def note_failure(self, problem: int, move: np.ndarray) -> None:
        """This move of the weights took many far variables across. All that it moves stay near from now."""
        number = self._failures[problem]
        if number == len(self._probes) < _MOST_PROBES:
            self._probes.append(np.zeros((len(self._ids), self._width)))
        if number < _MOST_PROBES:
            self._probes[number][problem] = move
        self._failures[problem] += 1

    def grow(self, problems: np.ndarray) -> None:
        """The optimum should then move by less than it did for the last sample, as a mean does."""
        grown = np.minimum(_GROWTH, self._totals[problems] / self.samples[problems])
        self._last_move[problems] = self._sample_move[problems] * np.sqrt((1 - 1 / grown) / (_GROWTH - 1))
        self.samples[problems] *= _GROWTH
        self._sample_move[problems] = np.nan

    def begin_stage(self, problems: np.ndarray, curved: np.ndarray) -> None:
        """Before any `grow`."""
        sizes = np.minimum(self.samples[problems], self._totals[problems])
        self._is_mostly_curved[problems] = curved > _MOST_CURVED * sizes
        self._last_move[problems] = self._moving[problems]
        firsts = problems[np.isnan(self._sample_move[problems])]
        self._sample_move[firsts] = self._moving[firsts]
        self._moving[problems] = self._least_radii[problems] = 0

    def is_wasteful(
        self, live: np.ndarray, zones: np.ndarray, near: np.ndarray, curved: np.ndarray
    ) -> np.ndarray:
        """Whether a new screen would leave far fewer variables near."""
        is_wide = (
            _NARROWING * (_RADIUS_IN_MOVES * self._last_move[live] + zones / 2)
            < self._radii[live] + zones / 2
        )
        may_narrow = (
            (self._failures[live] <= _MOST_PROBES) & ~self._is_mostly_curved[live] & (not self._is_squared)
        )
        return is_wide & may_narrow & (near > self._least_near + _NARROWING * curved / 2)

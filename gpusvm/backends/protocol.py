"""What the solver needs from a device: memory and a few array stages, with no policy in them."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from .algebra import Algebra
from .layout import GROUP, Array, Cache, Evaluator, Formula, Gaps, Points, Terms, Wave
from .linear_stages import LinearStages

#: A NumPy array, canonical CSR, or a `DeviceMatrix`.
Matrix = Any


def value_work(entries: float, is_sparse: bool) -> float:
    """The multiply-adds of a kernel value of rows with that many entries.

    The function itself is worth 16, and a sparse entry two, since it must be looked up.
    """
    return 16 + entries * (2 if is_sparse else 1)


@dataclass(frozen=True)
class Profile:
    """The sizes and rough costs from which the solver plans."""

    on_host: bool  # whether its memory is the host's
    first_width: int  # the working set of a problem's first round
    capacity: int  # the largest working set
    reduction: float  # the share of its violation to which a round cuts a working set's
    round_steps: int  # the most SMO steps of a round
    stretch_steps: int  # the fewest SMO steps between two leaps, which must outweigh a leap's cost
    wave_problems: int  # the most problems in a wave
    most_blocks: int  # the most working sets of one problem in a round
    resident_grams: int  # the most working-set matrices that exist at once
    cache_work: int  # multiply-adds per kernel value from which reading one beats computing it
    rate: float  # multiply-adds a second; rough, and never taken from a timing
    chunk_bytes: int  # a prediction's chunk gains nothing from more memory
    dot_run: int | None = None  # features that a dense dot product sums in one run, if not all
    float64_cost: float = 2.0  # of a multiply-add, in float32 ones
    least_chunk_rows: int = GROUP  # a prediction's chunk needs that many to keep the device busy
    queued_rounds: int = 0  # the most that run before the one that the host waits for


class Backend(Protocol):
    """One device, for the length of one fit or prediction. `jobs` is a host array of JOB records."""

    name: str
    profile: Profile

    @property
    def linear(self) -> LinearStages: ...

    def free_memory(self) -> int:
        """Bytes that a fit may plan with when the user sets no limit."""

    def empty(self, size: int, dtype: DTypeLike) -> Array: ...

    def upload(self, array: np.ndarray) -> Array:
        """`array` in the back end's memory. The two may share storage."""

    def write(self, destination: Array, array: np.ndarray) -> None:
        """To the front of `destination`."""

    def gather(self, source: Array, indices: np.ndarray, destination: Array) -> Array:
        """Copy these float64 entries to the front of `destination`, and return that."""

    def scatter(self, destination: Array, indices: np.ndarray, values: np.ndarray) -> None: ...

    def read(self, array: Array) -> np.ndarray:
        """A host copy, once all earlier stages have finished."""

    def synchronize(self) -> None: ...

    def linear_algebra(self) -> AbstractContextManager[Algebra]:
        """On the device, or on the host where the device's libraries are not installed.

        It holds the host's BLAS to one thread.
        """

    def release_scratch(self) -> None:
        """Free what the stages have kept. Called before a wave is placed, and after a model is loaded."""

    def load(
        self, X: Matrix, center: np.ndarray | None, room: int, like: Points | None = None
    ) -> tuple[Points, int]:
        """X − center for float64 arithmetic, and the bytes that it took, at most `room` beside the norms.

        With `like`, the result is dense or sparse as those points are.
        """

    def load_gram(self, K: Matrix, room: int) -> tuple[Points, Cache, int]:
        """A dense kernel matrix as featureless points and their stored products, and the bytes taken.

        Each point's norm is the greatest magnitude in its row.
        """

    def narrow(self, points: Points) -> Points:
        """A float32 copy."""

    def fill(
        self,
        points: Points,
        cache: Cache,
        rows: np.ndarray,
        columns: Array,
        regions: np.ndarray,
        mirror: bool,
    ) -> None:
        """Store BLOCK regions of dot products between `rows` and the rows that `columns` lists.

        `mirror` is for a Gram matrix: only its upper triangle is computed, and stored on both sides.
        `rows` and `columns` are then the same, and in the order of the slots.
        """

    def shrink(self, wave: Wave, jobs: np.ndarray) -> None:
        """Deactivate the variables at a bound that lie beyond the extremes, and snapshot the others."""

    def select(self, wave: Wave, jobs: np.ndarray) -> None:
        """Fill the working set with the kept members and each bucket's worst violators."""

    def descend(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, moved: Cache | None = None) -> None:
        """Run SMO on the working set, and list the variables that moved as sources.

        `moved` holds the rows of all variables that have moved before, and may be used to save products.
        """

    def collect(self, wave: Wave, jobs: np.ndarray) -> None:
        """List as sources the variables of a range that differ from a snapshot."""

    def update(self, wave: Wave, jobs: np.ndarray, evaluator: Evaluator, gaps: Gaps | None = None) -> None:
        """Add K[range, sources] · coefficients to the gradient, or to p if FROM_SCRATCH.

        Sources whose gap to a target is beyond the job's reach may be left out of its sum.

        A job with a `mutual_end` is a piece of the range [0, mutual_end) in float64 FROM_SCRATCH, and the
        pieces come in order. A kernel value between two such targets may then serve both, and the gradient
        need not be written before the last piece.
        """

    def update_linear(self, wave: Wave, jobs: np.ndarray, points: Points) -> None:
        """`update` for the linear kernel: sum the sources into one vector, then take products with it."""

    def measure(self, wave: Wave, jobs: np.ndarray) -> None:
        """Report on the solution over all variables."""

    def terms(self, coefficients: csr_array) -> Terms:
        """An outputs x vectors matrix, ready for `expand`."""

    def expand(
        self,
        points: Points,
        vectors: Points,
        formula: Formula,
        terms: Terms,
        outputs: int,
        gaps: Gaps | None = None,
        reach: float = 0.0,
    ) -> np.ndarray:
        """coefficients · K(vectors, points), as a host array of outputs x points in float64."""

    def expand_bytes(self, vectors: int, outputs: int) -> int:
        """The memory that `expand` needs for each point."""

"""Where dot products are stored: nowhere, in a Gram matrix, or by rows as they are needed.

They are stored in place of kernel values so that problems with different γ share them.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from .. import costs
from ..batch import Batch
from ..data import TrainingData
from ..settings import Event, Settings, overrides
from . import movers
from .cache import RowCache
from .gram import PairGrams, WholeGram, gram_bytes
from .slicing import SlicedStages
from .waves import plan_waves, room_for_waves


def waves_with_storage(
    data: TrainingData, batch: Batch, problems: np.ndarray, dtype: DTypeLike,
    stages: SlicedStages, settings: Settings, solve: movers.Solve,
) -> Iterator[tuple[np.ndarray, int, RowCache | None, int]]:  # fmt: skip
    """Yield each wave's problems and capacity, its row cache if any, and the room that this leaves."""
    for part, cache in _parts(data, batch, problems, dtype, stages, settings, solve):
        room = data.room - (cache.bytes if cache else 0)
        for ids, capacity in plan_waves(data, batch, part, np.dtype(dtype).itemsize, room):
            storage = "rows" if cache else "gram" if data.gram else "none"
            overrides().trace(Event("wave", len(ids), dtype, storage))
            yield ids, capacity, cache, room


def _parts(
    data: TrainingData, batch: Batch, problems: np.ndarray, dtype: DTypeLike,
    stages: SlicedStages, settings: Settings, solve: movers.Solve,
) -> Iterator[tuple[np.ndarray, RowCache | None]]:  # fmt: skip
    """Yield the problems in parts, each with its row cache, or with its products in `data.gram`."""
    storage = overrides().storage
    is_narrow = storage is None and not data.is_wide
    if data.gram_for(dtype) or data.locality or storage == "none" or is_narrow:
        yield problems, None
        return
    data.gram = None  # float32 is of no use to float64
    room = data.room - room_for_waves(data, batch)
    if storage != "rows" and (chosen := _choose_gram(data, batch, dtype, room, settings, solve)):
        gram, precision = chosen
        yield from gram.serve(batch, problems, precision, stages)
        return
    capacity = min(data.count, room // (data.count * np.dtype(dtype).itemsize))
    if data.is_linear or capacity < min(data.count, 2 * data.profile.capacity):  # two rounds' rows must fit
        yield problems, None
    else:
        yield problems, RowCache(data, batch, dtype, overrides().cached_rows or capacity, stages)


def _choose_gram(
    data: TrainingData, batch: Batch, dtype: DTypeLike, room: int, settings: Settings, solve: movers.Solve
) -> tuple[WholeGram | PairGrams, DTypeLike] | None:
    """The Gram matrix that pays and fits in `room`, if any, and its precision."""
    # A Gram matrix may round differently, so calibration folds have no say: they must not change the model.
    primary, work = batch.primary(), data.rows.work
    least = np.float64 if data.is_linear else dtype  # the linear kernel's bound counts on float64 products
    most_rows = math.sqrt(max(room, 0) / np.dtype(least).itemsize)
    gram = PairGrams.of(data, batch, most_rows) or WholeGram(data)
    seconds = gram.products * work * costs.precision_cost(data.profile, least) / data.profile.rate
    if gram_bytes(gram.side, least) > room or seconds > settings.deadline.seconds_left / 2:
        return None
    if data.is_linear or gram.products * work < costs.LEAST_TRIAL_WORK:
        moving = movers.guess(primary)
    else:
        moving = movers.by_trial(data, primary, gram.products, settings, solve)
    if not (overrides().storage or costs.gram_pays(primary, moving, gram.products, work, data.is_linear)):
        return None
    is_exact = costs.exact_gram_pays(moving, gram.products) and gram_bytes(gram.side, np.float64) <= room
    return gram, np.float64 if is_exact else least

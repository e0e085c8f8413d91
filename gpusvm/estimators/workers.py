"""Handing independent pieces of work to the workers of joblib's active back end, each on its own GPU."""

import math
import os
import pickle
import platform
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple

import psutil
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from ..backends.cuda import discovery
from ..backends.cuda.device_matrix import is_on_device

# Of a Dask worker's memory limit: where by default it begins to spill, and what a fit takes even so.
_SPILLING_SHARE, _LEAST_SHARE = 0.6, 0.1


class LocalRank(NamedTuple):
    """A worker's place among those that see the same devices."""

    rank: int
    workers: int
    threads: int = 1  # pieces that it runs at once
    room: float = math.inf  # the bytes that it may take, where it has a limit of its own


_local_rank: ContextVar[LocalRank | None] = ContextVar("local_rank", default=None)


def _gpus_for(device: str) -> list[int]:
    return discovery.usable_gpus() if device in ("auto", "cuda") else []


def placement(device: str) -> tuple[str, int]:
    """The device that this worker takes for an estimator's `device`, and how many fits share its memory."""
    local = _local_rank.get()
    if local is None:
        return device, 1
    devices = [f"cuda:{gpu}" for gpu in _gpus_for(device)] or [device]
    return devices[local.rank % len(devices)], math.ceil(local.workers / len(devices)) * local.threads


def room_on(dask_worker: Any) -> float:
    limit = dask_worker.memory_manager.memory_limit or math.inf
    return max(_SPILLING_SHARE * limit - psutil.Process().memory_info().rss, _LEAST_SHARE * limit)


def own_room() -> float:
    """The host memory that this worker's own limit leaves for each of its threads."""
    return local.room / local.threads if (local := _local_rank.get()) else math.inf


class Workers:
    """The workers that `n_jobs` stands for. With a `count` of 0, the caller does the work itself.

    Unless `joblib.parallel_config` names a back end, they are threads, one for each local GPU. A CPU
    gets none, since the solver already uses all its cores.
    """

    def __init__(self, n_jobs: int | None, device: str, X: Any) -> None:
        backend, _ = get_active_backend(prefer="threads")
        self._client = getattr(backend, "client", None)
        if n_jobs == 1 or _local_rank.get() or is_on_device(X):
            self.count = 0
        elif self._client:
            self.count = 0 if _in_dask_worker() else backend.effective_n_jobs(n_jobs)
        else:
            count = effective_n_jobs(n_jobs)
            if count > 1 and getattr(backend, "uses_threads", False):
                count = min(count, len(_gpus_for(device)))
            self.count = count if count > 1 else 0

    def map(self, work: Callable[[Any, Any], Any], shared: Any, pieces: Iterable[Any]) -> Iterator[Any]:
        """`work(shared, piece)` for each piece, in any order. `shared` goes to each worker once."""
        if self._client:
            yield from _map_on_dask(self._client, self.count, work, shared, iter(pieces))
            return
        pieces = iter(pieces)
        with Parallel(self.count, prefer="threads", batch_size=1) as parallel:
            # joblib does not say which worker runs a call, so each group of calls has one for each rank.
            while group := list(islice(pieces, self.count)):
                yield from parallel(
                    delayed(work_as)(LocalRank(rank, len(group)), work, shared, piece)
                    for rank, piece in enumerate(group)
                )


def work_as(local: LocalRank, work: Callable[[Any, Any], Any], shared: Any, piece: Any) -> Any:
    token = _local_rank.set(local)
    try:
        return work(shared, piece)
    finally:
        _local_rank.reset(token)


def _in_dask_worker() -> bool:
    from distributed.worker import thread_state

    return hasattr(thread_state, "execution_state")


def _devices_seen() -> tuple[str, str | None]:
    return platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES")


def dask_ranks(client: Any) -> dict[str, LocalRank]:
    views, threads = client.run(_devices_seen, on_error="ignore"), client.nthreads()
    sizes, taken, ranks = Counter(views.values()), Counter[Any](), {}
    for address, view in sorted(views.items()):
        ranks[address] = LocalRank(taken[view], sizes[view], threads.get(address, 1))
        taken[view] += 1
    return ranks


def work_in_task(
    ranks: dict[str, LocalRank], work: Callable[[Any, Any], Any], shared: Any, piece: Any
) -> Any:
    """With the rank of the Dask worker that runs this, if one does."""
    if "distributed" not in sys.modules or not _in_dask_worker():
        return work(shared, piece)
    from distributed import get_worker

    of_new_worker = max(ranks.values(), default=LocalRank(0, 1))
    return work_as(ranks.get(get_worker().address, of_new_worker), work, shared, piece)


def _work_on_dask(setup: tuple[Any, ...], piece: bytes) -> Any:
    ranks, config, work, shared = setup
    with config_context(**config):
        return work_in_task(ranks, work, shared, pickle.loads(piece))


def _map_on_dask(
    client: Any, workers: int, work: Callable[[Any, Any], Any], shared: Any, pieces: Iterator[Any]
) -> Iterator[Any]:
    """Through the back end's client, since joblib would scatter the data, which then dies with a worker."""
    from cloudpickle import dumps
    from distributed import as_completed

    def submit(function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(function, *arguments, pure=False)

    def next_tasks(count: int) -> list[Any]:
        return [submit(_work_on_dask, setup, dumps(piece)) for piece in islice(pieces, count)]

    # As a task's result, the data passes between workers, and the scheduler can make it again.
    setup = submit(pickle.loads, dumps((dask_ranks(client), get_config(), work, shared)))
    running = as_completed(next_tasks(2 * workers), loop=client.loop)
    for task in running:
        running.update(next_tasks(1))
        yield task.result()

"""Partitions that stay on the workers of a Dask cluster.

Each is the result of one task, so the scheduler can make it again. Work on them is no task: one message goes
to all workers, and each answers for its own partitions. So the scheduler has nothing to move or to steal.
"""

import asyncio
import pickle
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dask
import numpy as np
from cloudpickle import dumps
from dask.base import is_dask_collection
from dask.core import get_dependencies
from dask.sizeof import sizeof
from distributed import Future, as_completed

from ..workers import LocalRank, dask_ranks, room_on, work_as
from .blocks import graph_of
from .partitions import Partition
from .sums import Total

# While partitions are being made: between two glances at them, and the glances between two at the workers.
_GLANCE_SECONDS, _GLANCES = 0.01, 50
# A call that has lost a worker this often is taken to be what kills them. Dask's own limit is the same.
_MOST_LOSSES = 3
# A choice: room for some work on each of many columns, and a bound on the search through a graph.
_LONGEST_CHAIN = 500

Steps = tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]


class _Box:
    """A partition in a worker's store, with what was last derived from it. Spilling drops that."""

    def __init__(self, partition: Partition, size: int) -> None:
        self.partition, self.size = partition, size
        self.version: str | None = None
        self.derived: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Box, (self.partition, self.size)

    def __sizeof__(self) -> int:
        return self.size


class _Chain(NamedTuple):
    """The tasks that make a block from one stored result, such as those that pick a frame's columns."""

    tasks: dict[Any, Any]
    source: Any
    end: Any

    @classmethod
    def to(cls, end: Any, graph: dict[Any, Any]) -> "_Chain | None":
        tasks, sources, waiting = dict[Any, Any](), set[Any](), [end]
        while waiting and len(tasks) <= _LONGEST_CHAIN and len(sources) <= 1:
            if isinstance(graph.get(key := waiting.pop()), Future):
                sources.add(key)
            elif key not in graph:
                return None
            elif key not in tasks:
                tasks[key] = graph[key]
                waiting += get_dependencies(graph, key)
        return cls(tasks, sources.pop(), end) if len(sources) == 1 and not waiting else None

    def follow(self, stored: Any) -> Any:
        return dask.get({**self.tasks, self.source: (lambda: stored,)}, self.end) if self.tasks else stored


def _chains(blocks: Sequence[tuple[Any, ...]], graph: dict[Any, Any]) -> dict[Any, _Chain]:
    """By their ends. A source that several partitions share, such as the means, is not where the rows are."""
    chains: dict[Any, _Chain] = {}
    for tasks in zip(*blocks, strict=True):
        found = [chain for task in filter(is_dask_collection, tasks) if (chain := _Chain.to(task.key, graph))]
        uses = Counter(chain.source for chain in found)
        chains |= {chain.end: chain for chain in found if uses[chain.source] == 1}
    return chains


def _boxed(make: Callable[..., Partition], number: int, pickled_chains: bytes, *inputs: Any) -> _Box:
    """Rows that the worker stores already must not count twice, or it would spill them."""
    chains = pickle.loads(pickled_chains)
    X, *others = (chain.follow(own) if chain else own for chain, own in zip(chains, inputs, strict=True))
    part = make(number, X, *others)
    is_stored = chains[0] is not None and X is inputs[0] and not hasattr(X, "columns")
    is_shared = is_stored and part.X.dtype == getattr(X, "dtype", None)
    return _Box(part, sum(map(sizeof, part[is_shared:])))


class _Call(NamedTuple):
    """For all workers."""

    name: str
    ranks: dict[str, LocalRank]
    owners: np.ndarray  # each partition's worker, as a place in `ranks`, or -1 if it has answered
    attempts: np.ndarray  # at making each partition
    sharers: int
    version: str
    steps: bytes | None  # None where the workers should have followed them already
    work: bytes
    adds: bool


@dataclass
class _Answer:
    numbers: list[int] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    total: Total = field(default_factory=Total)
    has_derived: bool = False
    error: Exception | None = None


def _key(name: str, number: int, attempt: int) -> str:
    return f"partition-{name}-{number}-{attempt}"


async def _answer(call: _Call, dask_worker: Any) -> _Answer:
    """Runs in the worker's event loop, which alone may touch its store. Its threads do the work."""
    answer, store, loop = _Answer(), dask_worker.data, asyncio.get_running_loop()
    if dask_worker.address not in call.ranks:
        return answer
    own = np.flatnonzero(call.owners == list(call.ranks).index(dask_worker.address)).tolist()
    rank = call.ranks[dask_worker.address]
    lanes = [own[lane :: rank.threads] for lane in range(min(rank.threads, len(own)))]
    # The partitions of a lost worker must find room within the same budget.
    crowding = -(-len(own) // (call.sharers * rank.threads))
    rank = rank._replace(threads=rank.threads * crowding, room=room_on(dask_worker))

    async def work_through(numbers: list[int]) -> None:
        function, arguments = pickle.loads(call.work)
        steps, total = None if call.steps is None else pickle.loads(call.steps), Total()

        def work(box: _Box, number: int) -> Any:
            if box.version != call.version:
                box.version, box.derived, answer.has_derived = None, box.partition, True
                for step, step_arguments in steps or ():
                    box.derived = step(number, box.derived, *step_arguments)
                box.version = call.version
            result = function(number, box.derived, *arguments)
            return total.add(result) if call.adds else result

        keys = {number: _key(call.name, number, call.attempts[number]) for number in numbers}
        # Reading a spilled one pushes out others, so those in memory go first.
        for number in sorted(numbers, key=lambda number: keys[number] not in getattr(store, "fast", store)):
            box = store.get(keys[number])
            if box and not answer.error and (steps is not None or box.version == call.version):
                result = await loop.run_in_executor(dask_worker.executor, work_as, rank, work, box, number)
                answer.numbers.append(number)
                answer.results.append(result)
        answer.total.add(total)

    try:
        await asyncio.gather(*map(work_through, lanes))
    except Exception as error:  # as a result, so that the client can tell it from a lost connection
        answer.error = error
    return answer


@contextmanager
def _without_size_warning() -> Iterator[None]:
    """A local y has to travel with the graph: scattered data would die with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


class Placement:
    """Makes a partition on the worker that has its block of X, and makes it again if that worker is lost."""

    def __init__(
        self, client: Any, make: Callable[..., Partition], blocks: Sequence[tuple[Any, ...]]
    ) -> None:
        self.client, self._make, self._blocks, self.name = client, make, blocks, uuid.uuid4().hex
        self.attempts = np.zeros(len(blocks), np.uint16)
        self._graph = graph_of([task for own in blocks for task in own if is_dask_collection(task)])
        self._chains = _chains(blocks, self._graph)
        self._boxes: dict[int, Any] = {}
        self._homes: dict[int, str] = {}
        self.ranks: dict[str, LocalRank] = {}
        self.owners = np.zeros(0, np.int16)
        #: Counts the changes of owners.
        self.generation = 0
        self.settle()
        loads = np.bincount(self.owners, minlength=len(self.ranks))
        self.sharers = int(np.ceil(loads / [rank.threads for rank in self.ranks.values()]).max())

    def _start(self, numbers: list[int]) -> None:
        """Each with its chains, tied to a worker: a free task might be stolen, and its rows would follow."""
        client = self.client
        graph, chains = self._graph, self._chains
        keys = [task.key for number in numbers for task in self._blocks[number] if is_dask_collection(task)]
        futures = {key: graph[chains[key].source] for key in keys if key in chains}
        if keys := [key for key in keys if key not in futures]:
            with _without_size_warning():
                futures.update(zip(keys, client.get(graph, keys, sync=False), strict=True))
        waiting: dict[Any, dict[int, list[Any]]] = {}
        for number in numbers:
            own = [futures[task.key] if is_dask_collection(task) else task for task in self._blocks[number]]
            waiting.setdefault(own[0], {})[number] = own
        del futures, own  # a block is freed once its partition is made
        for batch in as_completed(waiting, loop=client.loop).batches():
            holders = client.who_has(batch)
            for block in batch:
                _raise_if_failed(block)
                for number, own in waiting.pop(block).items():
                    if not holders.get(block.key):  # lost already, so `settle` starts it again
                        continue
                    self._homes[number] = home = min(holders[block.key])
                    self.attempts[number] += 1
                    own_chains = [chains.get(getattr(task, "key", None)) for task in self._blocks[number]]
                    self._boxes[number] = client.submit(
                        _boxed, self._make, number, dumps(own_chains), *own,
                        key=_key(self.name, number, self.attempts[number]), workers=[home], priority=1,
                    )  # fmt: skip

    def settle(self) -> None:
        """Wait until each partition is on a live worker, and note where."""
        client, numbers = self.client, range(len(self._blocks))
        while True:
            for box in self._boxes.values():
                _raise_if_failed(box)
            found = client.who_has(list(self._boxes.values())) if self._boxes else {}
            holders = {number: found.get(box.key) for number, box in self._boxes.items()}
            absent, live = [number for number in numbers if not holders.get(number)], client.nthreads()
            if lost := [number for number in absent if self._homes.get(number) not in live]:
                self._start(lost)
            elif absent:
                _wait_a_while([self._boxes[number] for number in absent])
            elif self._note_owners([min(holders[number] or ()) for number in numbers]):
                return

    def _note_owners(self, homes: list[str]) -> bool:
        if len(self.owners) and [list(self.ranks)[owner] for owner in self.owners] == homes:
            return True
        ranks = dask_ranks(self.client)
        if not ranks.keys() >= set(homes):
            return False
        places = {address: place for place, address in enumerate(ranks)}
        self.ranks, self.owners = ranks, np.array([places[home] for home in homes], np.int16)
        self.generation += 1
        return True


def _wait_a_while(futures: list[Any]) -> None:
    """Dask's own `wait` works only for the default client."""
    for _ in range(_GLANCES):
        time.sleep(_GLANCE_SECONDS)
        if all(future.done() for future in futures):
            return


def _raise_if_failed(future: Any) -> None:
    if future.status in ("error", "cancelled"):
        future.result()


@dataclass
class ClusterHolder:
    """A `Holder`."""

    placement: Placement
    steps: Steps = ()
    name: str = ""
    _is_derived: bool = False

    @property
    def sharers(self) -> int:
        return self.placement.sharers

    def derive(self, function: Callable[..., Any], *arguments: Any) -> "ClusterHolder":
        steps = (*self.steps, (function, arguments))
        return replace(self, steps=steps, name=uuid.uuid4().hex, _is_derived=False)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        results: dict[int, Any] = {}
        for answer in self._answers(function, arguments, adds=False):
            results.update(zip(answer.numbers, answer.results, strict=True))
        return [results[number] for number in sorted(results)]

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        total = Total()
        for answer in self._answers(function, arguments, adds=True):
            total.add(answer.total)
        return total.value

    def _answers(self, function: Callable[..., Any], arguments: Any, adds: bool) -> Iterator[_Answer]:
        """Until each partition is in exactly one."""
        place, work, losses = self.placement, dumps((function, arguments)), 0
        is_done = np.zeros(len(place.owners), bool)
        while True:
            steps = None if self._is_derived and self.steps else dumps(self.steps)
            call = _Call(
                place.name, place.ranks, np.where(is_done, -1, place.owners), place.attempts, self.sharers,
                f"{self.name}-{place.generation}", steps, work, adds,
            )  # fmt: skip
            replies = place.client.run(_answer, call, on_error="return")
            self._is_derived = True
            for address, reply in replies.items():
                if not isinstance(reply, _Answer):
                    if address in place.ranks and not isinstance(reply, OSError):
                        raise reply
                elif reply.error:
                    raise reply.error
                else:
                    is_done[reply.numbers] = True
                    self._is_derived &= not reply.has_derived
                    yield reply
            if is_done.all():
                return
            owners, self._is_derived = {list(place.ranks)[owner] for owner in place.owners}, False
            place.settle()
            if owners - place.ranks.keys():
                losses += 1
            elif steps is not None:  # the scheduler has yet to hear of a loss
                time.sleep(_GLANCE_SECONDS)
            if losses > _MOST_LOSSES:
                raise MemoryError(
                    f"Workers died {losses} times in one step of the fit, most likely for lack of memory. "
                    "Use more or larger workers, smaller partitions, or a lower memory limit."
                )

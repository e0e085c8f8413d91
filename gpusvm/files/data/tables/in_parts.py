"""A training table that is never in memory whole: what is learned from a file's rows, a part at a time.

A sample shows what each column is. Two passes then find all categories, and the sums for filling and scaling.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpusvm.estimators.targets import MOST_CLASSES
from gpusvm.files.data.columns import Header, Roles, training_roles
from gpusvm.files.data.dataset import Dataset, rows_per_chunk
from gpusvm.files.data.labels import as_kind
from gpusvm.files.data.missing import resolve_missing
from gpusvm.files.data.moments import Moments
from gpusvm.files.data.numbered import joined
from gpusvm.files.data.reading import require_training_rows
from gpusvm.files.data.schema import LabelKind, Schema, label_kind
from gpusvm.files.data.source import DataFile
from gpusvm.files.data.tables.cells import Cells, is_number_type
from gpusvm.files.data.tables.encoder import TableEncoder
from gpusvm.files.data.tables.features import learn_encoding, with_columns
from gpusvm.files.data.tables.folder import Folder, Part
from gpusvm.files.data.tables.parquet import columns_of
from gpusvm.files.data.tables.reader import encoded_runs
from gpusvm.files.errors import FilePath, reading

#: Like the built-in `map`, on this machine or on a cluster.
Mapper = Callable[[Callable[[Part], Any], Sequence[Part]], Iterable[Any]]

# A sample of this many shows a row number as one in a table of up to 500 million rows.
_JUDGED_ROWS = 100_000
# Of a column in each run of rows. More than true, false and their spellings, so a third word is among them.
_JUDGED_WORDS = 8
_SHOWN_ROWS = 500  # as many as the hints look at
_SPREAD_ROWS = 1 << 22  # the targets of a regression that are held: 32 MB


def _drawn(count: int, share: float, seed: int) -> np.ndarray:
    return np.flatnonzero(np.random.default_rng(seed).random(count) < share)


def _telling_rows(cells: Cells) -> np.ndarray:
    """What a sample must not miss: a value in a nearly empty column, and a stray word among numbers."""
    rows = np.flatnonzero(~cells.empty())[:1]
    if cells.values.type not in (pa.string(), pa.large_string()) or not len(words := cells.parse()[1]):
        return rows
    firsts = np.unique(cells.distinct()[1][words], return_index=True)[1]
    return np.append(rows, words[firsts[:_JUDGED_WORDS]])


def _sampled(names: list[str], share: float, part: Part) -> list[tuple[pa.Table, np.ndarray]]:
    found = []
    for table, first in part.tables(names):
        telling = [_telling_rows(Cells(name, table[name])) for name in names]
        rows = np.unique(np.concatenate([_drawn(len(table), share, first), *telling]))
        found.append((table.take(rows), first + rows))
    return found


def _distinct(names: list[str], target: str | None, part: Part) -> dict[str, set[str]]:
    """Of the target, more than there may be classes are of no use."""
    found: dict[str, set[str]] = {name: set() for name in names}
    for table, _ in part.tables(names):
        for name in names:
            most = 2 * MOST_CLASSES if name == target else None
            found[name].update(Cells(name, table[name]).categories()[:most])
    return found


class _Sums(NamedTuple):
    """Of some rows."""

    counts: np.ndarray  # those kept, dropped and filled, and those with a weight
    moments: Moments
    labels: Counter[Any]
    shown: list[Dataset]
    targets: list[Dataset]

    def joined(self, other: "_Sums") -> "_Sums":
        # So many are no classes, and the checks that say so need no more.
        labels = self.labels if len(self.labels) > 2 * MOST_CLASSES else self.labels + other.labels
        shown = [data for data in other.shown if data.n_rows > 1 or not self._has_class_of(data)]
        moments = self.moments.joined(other.moments)
        return _Sums(
            self.counts + other.counts, moments, labels, self.shown + shown, self.targets + other.targets
        )

    def _has_class_of(self, data: Dataset) -> bool:
        return data.y is not None and data.y[0] in self.labels


@dataclass(frozen=True)
class Encoding:
    """From a part to training data."""

    path: FilePath
    names: list[str]
    schema: Schema
    roles: Roles
    kind: LabelKind | None

    @property
    def measured(self) -> Any:
        """The features that have moments."""
        return self.schema.numeric_features if self.schema.sparse else slice(None)

    def read(self, part: Part) -> Iterator[tuple[Dataset, int]]:
        """With its gaps, and the number of its first row."""
        with reading(self.path):
            for table, first in part.tables(self.names):
                cells = [Cells(name, table[name], first_row=first) for name in self.names]
                for raw in encoded_runs(
                    cells, self.schema, self.roles, self.kind, True, lambda *_, **__: None
                ):
                    data = resolve_missing(raw, self.schema, self.schema.missing, first)
                    yield replace(data, ids=None, groups=None, blank=None), first
                    first += raw.n_rows

    def rows(
        self, encoder: TableEncoder, classes: tuple[np.ndarray, np.ndarray] | None, part: Part
    ) -> Iterator[tuple[Any, Any, Any]]:
        """X, y and the weights. `classes` are the file's sorted labels, and the model's for them."""
        for data, _ in self.read(part):
            if data.n_rows:
                y = classes[1][classes[0].searchsorted(data.y)] if classes else data.y  # type: ignore[arg-type]
                yield encoder.transform(data.X), y, data.sample_weight

    def sums(self, all_rows: int, is_regression: bool, part: Part) -> _Sums:
        def of(data: Dataset, first: int) -> _Sums:
            X, weights = data.X[:, self.measured], data.sample_weight
            weighted = data.n_rows if weights is None else np.count_nonzero(weights)
            counts = np.array([data.n_rows, data.dropped_rows, data.filled_rows, weighted])
            shown, labels, targets = [data.take(_drawn(data.n_rows, _SHOWN_ROWS / all_rows, first))], {}, []
            if is_regression:
                own = Dataset(np.empty((data.n_rows, 0)), data.y, weights)
                targets = [own.take(_drawn(data.n_rows, _SPREAD_ROWS / all_rows, first))]
            elif data.y is not None:
                values, firsts, sizes = np.unique(data.y, return_index=True, return_counts=True)
                labels = dict(zip(values[: 2 * MOST_CLASSES + 1].tolist(), sizes.tolist(), strict=False))
                shown += [data.take(np.array([row])) for row in firsts[:_SHOWN_ROWS]]
            moments = Moments.of(X.toarray() if data.sparse else X)
            return _Sums(counts, moments, Counter(labels), [data for data in shown if data.n_rows], targets)

        return reduce(_Sums.joined, (of(*run) for run in self.read(part)))


def _whole(parts: list[Dataset]) -> Dataset:
    return Dataset(*(joined([getattr(data, name) for data in parts]) for name in ("X", "y", "sample_weight")))


def _encoding(source: DataFile, folder: Folder, parts: list[Part], mapper: Mapper) -> Encoding:
    options, names = source.options, columns_of(source, folder)
    training_roles(header := Header(names, given=True), options)  # a wrong option stops the command at once
    share = min(_JUDGED_ROWS, rows_per_chunk(len(names))) / folder.n_rows
    found = [pair for pairs in mapper(partial(_sampled, names, share), parts) for pair in pairs]
    sample, numbers = pa.concat_tables(rows for rows, _ in found), np.concatenate([own for _, own in found])
    cells = [
        Cells(name, own, row_numbers=numbers) for name, own in zip(header.names, sample.columns, strict=True)
    ]
    _, schema, roles = learn_encoding(header, cells, options, source.note)
    stored = dict(zip(header.names, names, strict=True))
    roles = replace(roles, features=[header.names.index(column.name) for column in schema.columns])

    kind: LabelKind | None = "number" if options.regression else None
    target = None if roles.target is None else names[roles.target]
    if target is None or kind or is_number_type(folder.columns.field(target).type):
        target = None
    elif roles.target in {header.resolve(name, "--categorical") for name in options.categorical}:
        target, kind = None, "text"
    asked = [stored[column.name] for column in schema.columns if column.categories]
    asked += [target] if target else []
    values: dict[Any, set[str]] = {name: set() for name in asked}
    for own in mapper(partial(_distinct, asked, target), parts) if asked else ():
        for name in values:
            if name != target or len(values[name]) <= 2 * MOST_CLASSES:
                values[name] |= own[name]
    if target:  # whether its text is numbers depends on all of it
        kind = label_kind(Cells(target, pa.chunked_array([list(values[target])], pa.string())).labels(None))
    columns = [
        replace(column, categories=tuple(sorted(values[stored[column.name]])))
        if column.categories
        else column
        for column in schema.columns
    ]
    schema = replace(with_columns(schema, columns), missing=options.missing or "error")
    return Encoding(source.path, names, schema, roles, kind)


class TableInParts:
    """`summary` has no features. Its y is each class once or, in a regression, the targets or a sample."""

    def __init__(self, source: DataFile, folder: Folder, mapper: Mapper, least_parts: int) -> None:
        self.parts, is_regression = folder.parts(least_parts), source.options.regression
        self.encoding = encoding = _encoding(source, folder, self.parts, mapper)
        sums = reduce(_Sums.joined, mapper(partial(encoding.sums, folder.n_rows, is_regression), self.parts))
        self.n_rows, dropped, filled, weighted = sums.counts.tolist()
        require_training_rows(self.n_rows, weighted > 0)
        self._moments, means = sums.moments, np.zeros(encoding.schema.n_features)
        means[encoding.measured] = sums.moments.means
        labels = sorted(sums.labels)
        self.class_counts = np.array([sums.labels[label] for label in labels])
        summary = Dataset(np.empty((len(labels), 0)), np.array(labels) if labels else None)
        if is_regression:
            summary = _whole(sums.targets)
            summary = replace(summary, y=as_kind(np.asarray(summary.y), "number"))
        self.summary = replace(summary, dropped_rows=dropped, filled_rows=filled, notes=source.take_notes())
        #: Some hundred rows with one of each class, not yet filled or scaled. There may be none.
        self.sample = _whole(sums.shown) if sums.shown else None
        kind = None if summary.y is None else label_kind(summary.y)
        self.schema = replace(encoding.schema, label_kind=kind, fill_values=tuple(means.tolist()))

    def fit(self, encoder: TableEncoder) -> TableEncoder:
        """As if on all rows."""
        schema, numeric = self.schema, self.schema.numeric_features
        origins, units = np.zeros(schema.n_features), np.ones(schema.n_features)
        if encoder.scale:
            own = slice(None) if schema.sparse else numeric
            found = self._moments.origins_and_units(encoder.scale, self.n_rows)
            origins[numeric], units[numeric] = (values[own] for values in found)
        encoder.schema_ = replace(encoder.schema or schema, fill_values=schema.fill_values)
        encoder.origins_, encoder.units_ = origins, units
        return encoder

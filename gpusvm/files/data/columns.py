"""Which column of a table is what: by the user's options in training, then by the model's schema."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.errors import FileError, listed, quoted

# What pandas, Arrow and R call the column of row labels that a file had no name for.
_ROW_LABEL_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1|(?i:row[ ._]?names?)")
_MOST_INDEX_LEVELS = 3  # a longer run of unnamed columns is data under an incomplete header


@dataclass(frozen=True)
class Roles:
    """Positions of columns, from 0."""

    features: list[int]
    target: int | None
    ids: int | None
    weights: int | None
    groups: int | None


def position_names(count: int) -> list[str]:
    return [str(position + 1) for position in range(count)]


def plain_name(name: str) -> str:
    """A name without the differences that retyping makes: case, spaces for underscores, Unicode forms."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


class Header:
    """The names of a table's columns, and those declared as categories. One with no name has its position."""

    def __init__(self, names: Sequence[str], *, given: bool, nominal: Collection[int] = ()) -> None:
        self.names = [name or str(position + 1) for position, name in enumerate(names)]
        self.given, self.nominal = given, set(nominal)
        self.row_labels = _row_labels(names) if given else []
        for position in self.row_labels:
            if not names[position] and self.names[position] in names:  # as in pandas' header ",0,1,2"
                self.names[position] = f"Unnamed: {position}"
        self._exact: dict[str, int] = {}
        self._plain: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            if self._exact.setdefault(name, position) != position:
                raise FileError(f"two columns are named {quoted(name)}; rename one, or check --skip-rows")
            self._plain.setdefault(plain_name(name), []).append(position)
            if name == f"Unnamed: {position}":  # as pandas reads a column with no name
                self._plain.setdefault(str(position + 1), []).append(position)

    def find(self, name: str | None) -> int | None:
        if name is None:
            return None
        similar = self._plain.get(plain_name(name), [])
        return self._exact.get(name, similar[0] if len(similar) == 1 else None)

    def resolve(self, reference: str, option: str) -> int:
        """The column that an option names, by name first and then by position."""
        position = self.find(reference)
        if position is not None:
            return position
        if reference.isdecimal() and 1 <= int(reference) <= len(self.names):
            return int(reference) - 1
        known = f"one of {listed(self.names)}" if self.given else f"a position from 1 to {len(self.names)}"
        raise FileError(f"has no column {quoted(reference)}; give {option} {known}")

    def schema(self, roles: Roles, columns: list[Column]) -> Schema:
        return Schema(
            n_features=sum(column.width for column in columns),
            columns=tuple(columns),
            file_columns=tuple(self.names),
            has_header=self.given,
            target=None if roles.target is None else self.names[roles.target],
            id_column=None if roles.ids is None else self.names[roles.ids],
        )


def _row_labels(names: Sequence[str]) -> list[int]:
    """The unnamed columns that start a table, and any with a name that programs give to row labels."""
    unnamed = list(takewhile(lambda p: names[p] in ("", f"Unnamed: {p}"), range(len(names))))
    if len(unnamed) > _MOST_INDEX_LEVELS:
        unnamed = []
    return [p for p, name in enumerate(names) if p in unnamed or _ROW_LABEL_NAME.fullmatch(name)]


def training_roles(header: Header, options: ReadOptions, row_labels: Collection[int] = ()) -> Roles:
    roles = stated_roles(header, options, row_labels)
    if roles.target is None and roles.features and not options.unlabelled:
        roles = replace(roles, features=roles.features[:-1], target=roles.features[-1])
    if not roles.features:
        raise FileError("has no feature column beside the target; check --delimiter, --format and --ignore")
    return roles


def later_roles(header: Header, options: ReadOptions, schema: Schema, *, labelled: bool) -> Roles:
    """The roles in a file given to a trained model; the features are in the model's order."""
    match = _match_names if header.given and schema.has_header else _match_positions
    roles = match(header, stated_roles(header, options, header.row_labels), schema)
    if labelled and roles.target is None:
        expected = f" {quoted(schema.target)}" if schema.target and schema.has_header else ""
        raise FileError(f"has no target column{expected}; name the column of true labels with --target")
    return roles if labelled else replace(roles, target=None, weights=None, groups=None)


def stated_roles(header: Header, options: ReadOptions, row_labels: Collection[int] = ()) -> Roles:
    stated = {
        "--target": options.target,
        "--id-column": options.id_column,
        "--weight-column": options.weight_column,
        "--group-column": options.group_column,
    }
    target, ids, weights, groups = (None if v is None else header.resolve(v, k) for k, v in stated.items())
    others = {ids, weights, groups, *(header.resolve(name, "--ignore") for name in options.ignore)}
    if target is not None and target in others:
        raise FileError(
            f"the target {quoted(options.target)} is also named by another option; choose one use"
        )
    others |= {target, *row_labels}
    features = [p for p in range(len(header.names)) if p not in others]
    return Roles(features, target, ids, weights, groups)


def _match_names(header: Header, stated: Roles, schema: Schema) -> Roles:
    found = {column.name: header.find(column.name) for column in schema.columns}
    # "Size" and "size" may both be features, and one column cannot stand for the two.
    exact = {
        position
        for name, position in found.items()
        if position is not None and header.names[position] == name
    }
    absent = [n for n, p in found.items() if p is None or (p in exact and header.names[p] != n)]
    if absent:
        raise FileError(
            f"lacks the model's column {listed(absent)}; add or rename it (found: {listed(header.names)})"
        )
    features = [position for position in found.values() if position is not None]
    target = header.find(schema.target)
    ids = header.find(schema.id_column)
    spare = set(stated.features) - {*features, ids}
    if len(spare) > 1:
        spare -= set(map(header.find, schema.file_columns))
    if schema.target is None and len(spare) == 1:
        target = spare.pop()
    return _completed(stated, features, target, ids)


def _match_positions(header: Header, stated: Roles, schema: Schema) -> Roles:
    features = [column.name for column in schema.columns] or position_names(schema.n_features)
    target = schema.target or "\0target"
    trained = list(dict.fromkeys([*(schema.file_columns or features), target]))  # an unknown target is last
    inputs = [name for name in trained if name != target]
    used = {*features, target}
    with_target = sorted([*stated.features, *([] if stated.target is None else [stated.target])])
    layouts = [
        (features, stated.features),
        (inputs, stated.features),
        (trained, with_target),
        ([name for name in trained if name in used], with_target),
        (trained, list(range(len(header.names)))),
    ]
    for names, positions in layouts:
        place = dict(zip(names, positions, strict=False))
        if len(names) == len(positions) and {place[name] for name in features} <= set(stated.features):
            ids = place.get(schema.id_column) if schema.id_column else None
            return _completed(stated, [place[name] for name in features], place.get(target), ids)
    raise FileError(
        f"has {len(stated.features)} columns to use, and the model takes {len(features)} beside the target; "
        "name the others with --ignore, --id-column or --target"
    )


def _completed(stated: Roles, features: list[int], target: int | None, ids: int | None) -> Roles:
    """The user's options outrank what the model remembers."""
    return replace(
        stated,
        features=features,
        target=target if stated.target is None else stated.target,
        ids=ids if stated.ids is None else stated.ids,
    )

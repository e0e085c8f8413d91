"""LIBSVM text data, parsed a block at a time by scikit-learn."""

import bisect
import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from gpusvm.files.data.dataset import Dataset, Matrix
from gpusvm.files.data.labels import label_matrix, label_name, whole_as_integers
from gpusvm.files.data.schema import MAX_FEATURES, Column, Schema
from gpusvm.files.data.source import DataFile
from gpusvm.files.errors import FileError, listed, quoted, require_memory

_Labels = Literal["one", "optional", "lists"]  # what starts each line

_LABEL_LIST = re.compile(r"^[ \t]*[-+\d]+,", re.MULTILINE)
_EMPTY_ROW = re.compile(r"^ $", re.MULTILINE)  # as scikit-learn writes a row with no label and no value
_UNLABELLED_LINE = re.compile(r"^(?=[ \t]*\w+:)", re.MULTILINE)
_UNKNOWN_SERIAL = re.compile(r"(?<!\S)0:\?")  # as LIBSVM's manual writes a test row
_SERIAL = "0"  # the identifier column of a model that was trained on precomputed text
_KERNEL_SAMPLE = 200  # rows that are tested for symmetry: 19,900 pairs leave nothing to chance
_KERNEL_ROUNDING = 1e-3  # of the largest value: allows for text with three or four digits


def read(source: DataFile) -> Iterable[tuple[Dataset, Schema]]:
    return _chunks(source, source.schema) if source.schema else [_learned(source)]


def _learned(source: DataFile) -> tuple[Dataset, Schema]:
    # In regression, "1,5" is more likely a decimal comma.
    has_lists = not source.options.regression and _LABEL_LIST.search(source.first_block)
    labels: _Labels = "lists" if has_lists else "optional" if source.options.unlabelled else "one"
    blocks = list(_blocks(source, labels))
    if not any(X.nnz for X, _ in blocks):
        raise FileError("has no index:value pairs; give a file with features, or check --format")
    base = source.options.index_base
    if base is None:
        base = 0 if any(_uses_index_zero(X) for X, _ in blocks) else 1
    width = max(X.shape[1] for X, _ in blocks) - base
    X = sparse.vstack([_aligned(source, X, base, width) for X, _ in blocks], format="csr")
    schema = Schema(width, index_base=base)
    if has_lists:
        lists = [row for _, y in blocks for row in y]
        schema = replace(schema, label_names=tuple(map(label_name, sorted(set(chain(*lists))))))
        y = label_matrix(lists, schema.label_names)
    else:
        y = whole_as_integers(np.concatenate([y for _, y in blocks]))
    if base == 0 and source.options.index_base is None and (serials := _kernel_serials(X)) is not None:
        require_memory(8 * len(serials) ** 2, "the kernel matrix")
        order = np.argsort(serials)  # so that column j is serial j + 1, as in Python and in exported models
        X, y, serials = X[order], y[order], serials[order]
        columns = tuple(Column(str(serial)) for serial in serials)
        X = X[:, serials].toarray()
        schema = replace(schema, n_features=len(columns), columns=columns, id_column=_SERIAL, index_base=1)
    return Dataset(X, y), schema


def _chunks(source: DataFile, schema: Schema) -> Iterator[tuple[Dataset, Schema]]:
    known_base = schema.index_base if source.options.index_base is None else source.options.index_base
    base, labelled = known_base, source.labelled
    has_lists = schema.label_names or (not labelled and _LABEL_LIST.search(source.first_block))
    labels: _Labels = "lists" if has_lists else "one" if labelled else "optional"
    for X, y in _blocks(source, labels):
        if base is None:
            base = 0 if _uses_index_zero(X) else 1
            if base == 0 and X.nnz == X.shape[0] * X.shape[1] and X.shape[1] == schema.n_features + 1:
                raise FileError(
                    "has one value a row more than the model takes; give --index-base 1 if index 0 is a "
                    "precomputed kernel's serial number, and --index-base 0 if it is a feature"
                )
            if base == 1 and X.shape[1] <= schema.n_features:
                source.note(
                    "Index 1 was taken as the model's first feature; if it is index 0, use --index-base 0."
                )
        elif known_base is None and base == 1 and _uses_index_zero(X):
            raise FileError("uses index 0, though its first rows do not; give --index-base 0")
        if (serials := trained_serials(schema)) is not None:
            X = _kernel_columns(X, serials)
        else:
            X = _aligned(source, X, base, schema.n_features)
        yield Dataset(X, _later_labels(source, y, schema) if labelled else None), schema


def _later_labels(source: DataFile, y: Any, schema: Schema) -> np.ndarray:
    if not schema.label_names:
        return whole_as_integers(y)
    if unknown := sorted(set(map(label_name, chain(*y))) - set(schema.label_names)):
        source.note(f"Labels that the model does not have were left out: {listed(unknown)}.", "labels")
    return label_matrix(y, schema.label_names)


def serial_numbers(X: Matrix) -> np.ndarray | None:
    """Index 0 of each row, if it is the index of a later column, as in LIBSVM's precomputed text."""
    serials = X[:, [0]].toarray().ravel()
    are_indices = X.shape[1] > 1 and (serials == serials.clip(1, X.shape[1] - 1).round()).all()
    return serials.astype(int) if are_indices else None


def _kernel_serials(X: Matrix) -> np.ndarray | None:
    """The serial numbers, if the columns that they name are symmetric. Features are never so by chance."""
    serials = serial_numbers(X)
    if serials is None or not 1 < len(serials) == len(np.unique(serials)):
        return None
    sample = X[:_KERNEL_SAMPLE][:, serials[:_KERNEL_SAMPLE]].toarray()
    rounding = _KERNEL_ROUNDING * np.abs(sample).max()
    return serials if sample.diagonal().any() and np.allclose(sample, sample.T, atol=rounding) else None


def trained_serials(schema: Schema) -> np.ndarray | None:
    """For a model trained on precomputed text, its rows' serial numbers. They name its columns."""
    names = [column.name for column in schema.columns]
    is_kernel = schema.id_column == _SERIAL and schema.index_base and names and all(map(str.isdecimal, names))
    return np.array(names, int) if is_kernel else None


def _kernel_columns(X: Matrix, serials: np.ndarray) -> Matrix:
    if X.shape[1] <= serials.max():
        raise FileError(
            f"has kernel values up to index {X.shape[1] - 1}, and the model needs {serials.max()}; "
            "give each row 0:N and a value for every training row, zeros too"
        )
    return sparse.csr_array(X[:, serials])


def _uses_index_zero(X: Matrix) -> bool:
    return bool(X.nnz) and X.indices.min() == 0


def _aligned(source: DataFile, X: Matrix, base: int, width: int) -> Matrix:
    """Turn the file's indices into the model's columns."""
    X, has_stray_zero = sparse.csr_array(X), base == 1 and _uses_index_zero(X)
    if source.schema and source.schema.any_width:  # later indices follow the model's, and a stray 0 is last
        X.resize(X.shape[0], max(X.shape[1], base + width))
        return sparse.hstack([X[:, 1:], X[:, :1]], format="csr") if has_stray_zero else X[:, base:]
    if X.shape[1] > base + width or has_stray_zero:
        source.note(f"Indices outside the model's {base} to {base + width - 1} were left out.")
    X.resize(X.shape[0], base + width)
    X.indices, X.indptr = sparse.safely_cast_index_arrays(X)  # scikit-learn gives 64 bits
    return X[:, base:]


def _blocks(source: DataFile, labels: _Labels) -> Iterator[tuple[Matrix, Any]]:
    first_line = 1
    for text in source.text_blocks():
        X, y = parse_lines(text, first_line, labels)
        first_line += text.count("\n")
        if len(y):
            yield X, y


def parse_lines(text: str, first_line: int, labels: _Labels = "one") -> tuple[Matrix, Any]:
    """`_parse`, with a FileError that names the first bad line."""
    with suppress(ValueError, OverflowError):
        return _parse(text, labels)
    lines = text.split("\n")  # scikit-learn does not say which it was
    bad = bisect.bisect(range(len(lines)), False, key=lambda last: bool(_fault(lines[: last + 1], labels)))
    raise FileError(
        f"line {first_line + bad}, {quoted(lines[bad])}: {_fault(lines[: bad + 1], labels)}; "
        "write each line as a numeric label and index:value pairs with rising indices"
    )


def _parse(text: str, labels: _Labels) -> tuple[Matrix, Any]:
    """The rows, with each value in the column of its index as written, and their labels or lists of them."""
    if labels == "optional":
        text = _UNLABELLED_LINE.sub("0 ", text)
    if labels == "lists":
        text = _EMPTY_ROW.sub("nan", text)
    if "0:?" in text:
        text = _UNKNOWN_SERIAL.sub("0:0", text)
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, multilabel=labels == "lists")
    if X.shape[1] > MAX_FEATURES:
        raise OverflowError
    return X, [[label for label in row if not math.isnan(label)] for row in y] if labels == "lists" else y


def _fault(lines: list[str], labels: _Labels) -> str:
    try:
        _parse("\n".join(lines), labels)
    except OverflowError:
        return f"an index is {MAX_FEATURES:,} or more"
    except ValueError as error:
        return str(error)[:100].rstrip(".")
    return ""

"""The text of LIBSVM's model files: what one holds, and how it is read, checked and written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gpusvm.files.atomic import atomic_write
from gpusvm.files.data.libsvm_text import parse_lines
from gpusvm.files.errors import FileError, FilePath, library_errors, quoted, reading, require, require_memory

# In the order of svm-train's -s and -t. The values are gpusvm's names for the same.
SVM_TYPES = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "one_class": "OneClassSVM",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
}
KERNEL_TYPES = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
KERNEL_PARAMETERS = {
    "polynomial": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
DENSITY_MARKS = 10  # LIBSVM's fixed number, for a one-class model's probabilities
LARGEST_INTEGER = 2**31 - 1  # LIBSVM reads labels and counts as C's int

_INTEGER_FIELDS = ("degree", "nr_class", "total_sv", "label", "nr_sv")
# LIBSVM reads these in any model, and ignores those that the model has no use for. R's e1071 writes them so.
_OPTIONAL_FIELDS = {"degree", "gamma", "coef0", "label", "nr_sv", "probA", "probB", "prob_density_marks"}


@dataclass(frozen=True)
class LibsvmModel:
    """The file's fields. Pairs of classes run (0, 1), (0, 2), ... over `label`, positive for the first."""

    svm_type: str
    kernel_type: str
    parameters: dict[str, Any]  # the kernel's own, of degree, gamma and coef0
    rho: np.ndarray  # by output: the intercept's negative
    coefficients: np.ndarray  # vectors x (classes − 1): a vector's weight against each other class
    vectors: sparse.csr_array  # columns are indices as written; if precomputed, column 0 is a serial number
    label: np.ndarray | None = None  # classifiers
    nr_sv: np.ndarray | None = None  # classifiers: the vectors are grouped by class
    probability: dict[str, np.ndarray] = field(default_factory=dict)  # probA, probB or prob_density_marks

    @property
    def is_regression(self) -> bool:
        return self.svm_type.endswith("svr")


def is_libsvm_model(start: bytes) -> bool:
    """Whether a file that begins with these bytes is meant as a LIBSVM model."""
    return bool(re.match(rb"(\xef\xbb\xbf)?(\s|#.*\n)*+(svm|kernel)_type\s", start))


def write_libsvm_model(model: LibsvmModel, path: FilePath) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(model))


def _lines(model: LibsvmModel) -> Iterator[str]:
    """Values get 17 digits, not LIBSVM's 8, which are too few for data far from the origin."""
    yield f"svm_type {model.svm_type}"
    yield f"kernel_type {model.kernel_type}"
    fields = {
        **model.parameters,
        "nr_class": model.coefficients.shape[1] + 1,
        "total_sv": len(model.coefficients),
        "rho": model.rho,
        "label": model.label,
        **model.probability,
        "nr_sv": model.nr_sv,
    }
    for name, values in fields.items():
        if values is not None:
            yield name + "".join(f" {value:.17g}" for value in np.ravel(values).tolist())
    yield "SV"
    vectors = model.vectors
    for weights, start, end in zip(model.coefficients, vectors.indptr, vectors.indptr[1:], strict=False):
        pairs = zip(vectors.indices[start:end].tolist(), vectors.data[start:end].tolist(), strict=True)
        yield "".join([f"{w:.17g} " for w in weights.tolist()] + [f"{i}:{v:.17g} " for i, v in pairs])


def read_libsvm_model(path: FilePath) -> LibsvmModel:
    """Every count, index and value is checked here, since the compiled loops check none."""
    with reading(path), Path(path).open(encoding="utf-8-sig") as file:
        if not is_libsvm_model(file.buffer.peek(64)):  # type: ignore[attr-defined]
            raise FileError("is not a LIBSVM model; give one from svm-train, gsvm-train or gpusvm export")
        require_memory(6 * Path(path).stat().st_size, "reading the model")  # copies of the text, and arrays
        with library_errors():
            lines = file.read().split("\n")
        # LIBSVM ends every line. Without this check, a file cut within its last vector would load.
        require(not lines.pop().strip(), "its last line is cut short")
        header = _Fields(lines)
        return _model(header, lines[header.length :])


class _Fields:
    """The lines before the vectors. Each field is taken once, so that what is left over is unknown."""

    def __init__(self, lines: list[str]) -> None:
        self.fields: dict[str, list[str]] = {}
        self.length = 0
        while "SV" not in self.fields:
            require(self.length < len(lines), "it has no SV line")
            if words := lines[self.length].partition("#")[0].split():
                name, *values = words
                require(self.fields.setdefault(name, values) == values, f"{quoted(name)} appears twice")
            self.length += 1
        self._take("SV", 0)

    def _take(self, name: str, count: int) -> list[str]:
        require(name in self.fields, f"it has no {name} line")
        words = self.fields.pop(name)
        require(len(words) == count, f"{name} has {len(words)} values, not {count}")
        return words

    def choice(self, name: str, choices: Any) -> str:
        [word] = self._take(name, 1)
        require(word in choices, f"unknown {name} {quoted(word)}")
        return word

    def numbers(self, name: str, count: int = 1, least: float = -np.inf) -> np.ndarray:
        values = _finite(self._take(name, count), name)
        require((values >= least).all(), f"{name} is below {least}")
        if name not in _INTEGER_FIELDS:
            return values
        require((values == values.clip(-LARGEST_INTEGER - 1, LARGEST_INTEGER).round()).all(), f"bad {name}")
        return values.astype(np.int64)


def _finite(words: list[str], place: str) -> np.ndarray:
    try:
        values = np.array(words, np.float64)
    except ValueError:
        values = np.array([np.nan])
    require(np.isfinite(values).all(), f"{place} has a value that is not a finite number")
    return values


def _model(header: _Fields, lines: list[str]) -> LibsvmModel:
    svm_type, kernel_type = header.choice("svm_type", SVM_TYPES), header.choice("kernel_type", KERNEL_TYPES)
    parameters = {
        name: header.numbers(name, least=-np.inf if name == "coef0" else 0).item()
        for name in KERNEL_PARAMETERS.get(kernel_type, ())
    }
    classes, count = header.numbers("nr_class", least=1).item(), header.numbers("total_sv", least=0).item()
    pairs, label, nr_sv = classes * (classes - 1) // 2, None, None
    if svm_type.endswith("svc"):
        label, nr_sv = header.numbers("label", classes), header.numbers("nr_sv", classes, least=0)
        require(len(set(label)) == classes, "a label appears twice")
        require(nr_sv.sum() == count, "nr_sv does not add up to total_sv")
        optional = {"probA": pairs, "probB": pairs}
    else:
        require(classes == 2, f"nr_class must be 2 for {svm_type}")
        optional = {"prob_density_marks": DENSITY_MARKS} if svm_type == "one_class" else {"probA": 1}
    rho = header.numbers("rho", pairs)
    has_probability = optional.keys() <= header.fields.keys()
    probability = {name: header.numbers(name, size) for name, size in optional.items() if has_probability}
    require((np.diff(probability.get("prob_density_marks", [])) >= 0).all(), "prob_density_marks must rise")
    unknown = sorted(header.fields.keys() - _OPTIONAL_FIELDS)
    require(not unknown, f"unknown field {quoted(' '.join(unknown))}")

    require(len(lines) >= count, f"it has {len(lines)} of its {count} vectors")
    is_vector = re.compile(r"\s*[-+.0-9]").match  # LIBSVM ignores whatever a tool appends
    require(not any(map(is_vector, lines[count:])), f"it has more than its {count} vectors")
    coefficients, vectors = _vectors(lines[:count], classes - 1, header.length + 1)
    if kernel_type == "precomputed":
        serials = vectors.data
        one_each = (np.diff(vectors.indptr) == 1).all() and not vectors.indices.any()
        whole = (serials == serials.clip(1, LARGEST_INTEGER).round()).all()
        require(one_each and whole, "each vector of a precomputed kernel must be 0:serial_number")
    return LibsvmModel(
        svm_type, kernel_type, parameters, rho, coefficients, vectors, label, nr_sv, probability
    )


def _vectors(lines: list[str], columns: int, first_line: int) -> tuple[np.ndarray, sparse.csr_array]:
    coefficients, rows = [], []
    for number, line in enumerate(lines, first_line):
        words = line.split(None, columns)
        require(len(words) >= columns, f"line {number} has too few coefficients")
        require("#" not in line and "qid" not in line, f"line {number} has more than numbers")
        coefficients.append(_finite(words[:columns], f"line {number}"))
        rows.append("0 " + "".join(words[columns:]))  # now a line of a data file
    vectors = sparse.csr_array(parse_lines("\n".join(rows), first_line)[0])
    require(np.isfinite(vectors.data).all(), "a vector has a value that is not a finite number")
    return np.reshape(coefficients, (len(lines), columns)), vectors

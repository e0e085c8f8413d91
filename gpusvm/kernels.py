"""Kernel functions as plain descriptions. They combine by `+`, `*` and a positive scale:

>>> kernel = 0.5 * RBF(gamma=2.0) + Linear() * Cosine()
>>> kernel([[1.0, 0.0]], [[1.0, 0.0]])
array([[1.5]])
"""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .backends import open_backend
from .backends.layout import EXP_ROUNDINGS, FACTOR, Formula
from .backends.protocol import Backend, Matrix
from .kernel_functions import Function
from .loaded_rows import LoadedRows
from .matrices import checked_matrix

__all__ = [
    "RBF",
    "Cosine",
    "Kernel",
    "Laplace",
    "Linear",
    "Polynomial",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Tanimoto",
]

Products = list[tuple[float, list["Elementary"]]]


# Beyond this γ‖x‖², float64 keeps under 11 digits of the RBF kernel of two near rows.
_CANCELLING_EXTENT = 2048


class Roundings(NamedTuple):
    """For some rows in one precision: how many roundings each part of a kernel value can be off by."""

    norms: Any  # the rows' own, squared
    dot: Any  # relative to ‖x‖‖z‖
    norm: Any
    differences: Any  # of a squared distance from differences
    near: float

    @property
    def distance(self) -> Any:
        """Of a squared distance from the dot product, relative to ‖x‖² + ‖z‖²."""
        return self.dot + self.norm + 3


class Kernel:
    """A kernel that both back ends evaluate natively. Pass one as an estimator's `kernel`."""

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel comes to `__rmul__`

    def products(self) -> Products:
        """The kernel multiplied out, as weighted products of elementary kernels."""
        raise NotImplementedError

    def factors(self) -> list["Elementary"]:
        return [factor for _, factors in self.products() for factor in factors]

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # `sum` starts from 0

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__

    def __call__(self, X: Any, Z: Any = None, *, device: str = "cpu") -> np.ndarray:
        """The float64 kernel matrix between the rows of X and those of Z, or of X again."""
        X = checked_matrix(X)
        Z = X if Z is None else checked_matrix(Z)
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features and Z has {Z.shape[1]}; they must be the same.")
        return self.matrix(X, Z, open_backend(device))

    def matrix(self, X: Matrix, Z: Matrix, backend: Backend, gamma: float = 1.0) -> np.ndarray:
        """`__call__` for matrices that are already checked."""
        vectors = LoadedRows.of(
            X, backend, backend.free_memory(), self.uses_distances_only and not sparse.issparse(Z)
        )
        points = vectors.beside(Z, backend)
        formula = self.formula(backend, self.near(max(vectors.norm, points.norm), gamma, np.float64), gamma)
        identity = backend.terms(sparse.eye_array(X.shape[0], format="csr"))
        return backend.expand(points.exact, vectors.exact, formula, identity, X.shape[0])

    def is_positive_semidefinite(self, X: Any, sample: int = 500, random_state: int = 0) -> bool:
        """Whether the kernel matrix of up to `sample` random rows has no eigenvalue below rounding.

        False is proof that the kernel is indefinite. True only says that this sample did not show it.
        """
        X = checked_matrix(X)
        rows = np.random.default_rng(random_state).permutation(X.shape[0])[:sample]
        eigenvalues = np.linalg.eigvalsh(self(X[rows]))
        return bool(eigenvalues[0] >= -1e-10 * np.abs(eigenvalues).max())

    @property
    def uses_distances_only(self) -> bool:
        return all(factor.of_distance for factor in self.factors())

    @property
    def is_bounded(self) -> bool:
        """Whether no factor exceeds 1 on any data."""
        return all(factor.at_most_one for factor in self.factors())

    @property
    def is_always_definite(self) -> bool:
        """Whether the kernel is positive semi-definite on any data."""
        return not any(factor.may_be_indefinite for factor in self.factors())

    def formula(self, backend: Backend, near: float, gamma: float = 1.0) -> Formula:
        table = [
            (
                factor.function,
                factor.degree,
                factor.gamma * gamma,
                factor.coef0,
                weight * (place == len(factors)),
            )
            for weight, factors in self.products()
            for place, factor in enumerate(factors, 1)
        ]
        return Formula(backend.upload(np.array(table, FACTOR)), len(table), near)

    def reach(self, gamma: np.ndarray, value: float) -> np.ndarray:
        """For a kernel of distances: the squared distance beyond which each product is under `value`."""
        with np.errstate(divide="ignore", over="ignore"):
            reaches = [
                np.min(
                    [factor.reach_of(-math.log(value) / (factor.gamma * gamma)) for factor in factors], axis=0
                )
                for _, factors in self.products()
            ]
        return np.max(reaches, axis=0)

    def near(self, norm: float, gamma: float, dtype: DTypeLike) -> float:
        """`Formula.near` for rows whose squared norms reach `norm`."""
        factors = self.factors()
        # The square root of a cancelled difference keeps half its digits. Else float64 is the faster cure.
        has_root = any(isinstance(factor, Laplace) for factor in factors)
        if np.dtype(dtype) == np.float32:
            return 1e-2 * has_root
        steepest = max((factor.gamma for factor in factors if isinstance(factor, RBF)), default=0.0)
        return 1e-4 * (has_root or steepest * float(gamma) * float(norm) > _CANCELLING_EXTENT)


def _require(condition: bool, name: str, wanted: str, value: object) -> None:
    if not condition:
        raise ValueError(f"A kernel's {name} must be {wanted}, not {value!r}.")


class Elementary(Kernel):
    """One function of the back ends. Its subclasses make fields of the parameters that they use."""

    function: ClassVar[Function]
    of_distance: ClassVar[bool] = False  # it depends on x − z alone
    at_most_one: ClassVar[bool] = True
    divides_by_norms: ClassVar[bool] = False
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    def __post_init__(self) -> None:
        _require(
            isinstance(self.gamma, Real) and 0 <= self.gamma < math.inf, "gamma", "0 or more", self.gamma
        )
        _require(
            isinstance(self.degree, Integral) and 0 <= self.degree < 2**31,
            "degree",
            "0, 1, 2, ...",
            self.degree,
        )
        _require(isinstance(self.coef0, Real) and math.isfinite(self.coef0), "coef0", "finite", self.coef0)
        for name in self.parameter_names():  # a NumPy scalar would bring its own precision
            object.__setattr__(self, name, (int if name == "degree" else float)(getattr(self, name)))

    def products(self) -> Products:
        return [(1.0, [self])]

    @property
    def name(self) -> str:
        return self.function.name.lower()

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]  # type: ignore[arg-type]

    @property
    def may_be_indefinite(self) -> bool:
        return self.coef0 < 0

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        """Each row's s and r, with |k| ≤ sᵢsⱼ and an error of at most rᵢ + rⱼ roundings of sᵢsⱼ."""
        raise NotImplementedError

    def reach_of(self, exponent: np.ndarray) -> np.ndarray:
        """For a function of the distance: the squared distance at which it is exp(−γ·exponent)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(Elementary):
    """x·z"""

    function = Function.LINEAR
    at_most_one = False

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        return np.sqrt(rows.norms), rows.dot / 2


@dataclass(frozen=True, kw_only=True)
class Polynomial(Elementary):
    """(γ x·z + coef0)^degree"""

    function = Function.POLY
    at_most_one = False
    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        return np.power(gamma * rows.norms + abs(self.coef0), self.degree / 2), self.degree * (
            rows.dot + 5
        ) / 2


@dataclass(frozen=True)
class Sigmoid(Elementary):
    """tanh(γ x·z + coef0), which is not positive semi-definite in general."""

    function = Function.SIGMOID
    may_be_indefinite = True
    gamma: float = 1.0
    coef0: float = 0.0

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        return 1.0, ((rows.dot + 6) * (gamma * rows.norms + abs(self.coef0)) + EXP_ROUNDINGS / 2 + 5) / 2


@dataclass(frozen=True)
class RBF(Elementary):
    """exp(−γ‖x − z‖²)"""

    function = Function.RBF
    of_distance = True
    gamma: float = 1.0

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        extent = gamma * rows.norms
        count = rows.distance * extent
        if rows.near:
            count = (
                np.minimum(count, np.max(rows.distance) / rows.near) + np.sqrt(extent) + rows.differences / 2
            )
        return 1.0, count + (EXP_ROUNDINGS + 2) / 2

    def reach_of(self, exponent: np.ndarray) -> np.ndarray:
        return exponent


@dataclass(frozen=True)
class Laplace(Elementary):
    """exp(−γ‖x − z‖) with the Euclidean norm. scikit-learn's "laplacian" has the L1 norm instead."""

    function = Function.LAPLACE
    of_distance = True
    gamma: float = 1.0

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        extent = gamma * np.sqrt(rows.norms)
        far = np.max(rows.distance) * np.minimum(extent / math.sqrt(rows.near), 1 / rows.near)
        return 1.0, far + extent + (rows.differences + EXP_ROUNDINGS + 2) / 2

    def reach_of(self, exponent: np.ndarray) -> np.ndarray:
        return exponent**2


@dataclass(frozen=True)
class Cosine(Elementary):
    """x·z / (‖x‖‖z‖), and 0 where either row is all zero."""

    function = Function.COSINE
    divides_by_norms = True

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        return 1.0, (rows.dot + rows.norm + 4) / 2


@dataclass(frozen=True)
class Tanimoto(Elementary):
    """x·z / (‖x‖² + ‖z‖² − x·z). An all-zero row has 1 with another such row, and 0 with any other."""

    function = Function.TANIMOTO
    divides_by_norms = True

    def bounds(self, rows: Roundings, gamma: Any) -> tuple[Any, Any]:
        return 1.0, rows.dot + 2 * rows.norm + 2


#: Each function's class, by the name that estimators, the command line and model files use.
BY_NAME: dict[str, type[Elementary]] = {
    kind.function.name.lower(): kind for kind in Elementary.__subclasses__()
}


def named(name: str, degree: int = 3, coef0: float = 0.0) -> Elementary | None:
    """A function with those of these parameters that it has. Its γ stays 1: each problem brings its own."""
    if name == "precomputed":
        return None
    given, kind = {"degree": degree, "coef0": coef0}, BY_NAME[name]
    return kind(**{key: given[key] for key in kind.parameter_names() if key in given})


@dataclass(frozen=True)
class Sum(Kernel):
    left: Kernel
    right: Kernel

    def products(self) -> Products:
        return self.left.products() + self.right.products()


@dataclass(frozen=True)
class Product(Kernel):
    left: Kernel
    right: Kernel

    def products(self) -> Products:
        return [
            (a * b, first + second)
            for a, first in self.left.products()
            for b, second in self.right.products()
        ]


@dataclass(frozen=True)
class Scaled(Kernel):
    scale: float
    kernel: Kernel

    def __post_init__(self) -> None:
        _require(isinstance(self.scale, Real) and 0 < self.scale < math.inf, "scale", "positive", self.scale)
        object.__setattr__(self, "scale", float(self.scale))

    def products(self) -> Products:
        return [(self.scale * weight, factors) for weight, factors in self.kernel.products()]

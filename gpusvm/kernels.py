"""Kernel functions as plain descriptions. They combine by `+`, `*` and a positive scale:

>>> kernel = 0.5 * RBF(gamma=2.0) + Linear() * Cosine()
>>> kernel([[1.0, 0.0]], [[1.0, 0.0]])
array([[1.5]])
"""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .backends import open_backend
from .backends.layout import FACTOR, Formula, Function
from .backends.protocol import Backend, Matrix
from .matrices import center_of, checked_matrix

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


@dataclass(frozen=True)
class Reach:
    """What bounds the size and the rounding error of kernel values on some data."""

    norm: float  # the greatest squared norm
    terms: int  # the most terms in a dot product
    gamma: float = 1.0  # multiplies the kernel's own

    @property
    def dot_error(self) -> float:
        """The error of a dot product, in roundings of `norm`. The terms' errors add as a random walk."""
        return 2 + math.sqrt(self.terms) / 2


@dataclass(frozen=True)
class Rounding:
    magnitude: float  # no kernel value is greater
    error: float  # of one kernel value
    near: float  # see `Formula.near`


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
        center = center_of(X) if self.uses_distances_only and not sparse.issparse(Z) else None
        room = backend.free_memory()
        vectors, _ = backend.load(X, center, room)
        points, _ = backend.load(Z, center, room, like=vectors)
        norm = max(backend.read(vectors.norms).max(), backend.read(points.norms).max())
        formula = self.formula(backend, self.rounding(Reach(norm, X.shape[1], gamma), np.float64).near, gamma)
        identity = backend.terms(sparse.eye_array(X.shape[0], format="csr"))
        return backend.expand(points, vectors, formula, identity, X.shape[0])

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
        return all(isinstance(factor, RBF | Laplace) for factor in self.factors())

    @property
    def is_always_definite(self) -> bool:
        """Whether the kernel is positive semi-definite on any data."""
        return not any(isinstance(factor, Sigmoid) or factor.coef0 < 0 for factor in self.factors())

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

    def rounding(self, reach: Reach, dtype: DTypeLike) -> Rounding:
        """How large and how wrong a kernel value can be, and whether near pairs need differences."""
        single = np.dtype(dtype) == np.float32
        unit, products = 2.0**-24 if single else 2.0**-53, self.products()

        def with_near(near: float) -> Rounding:
            magnitude = error = 0.0
            for weight, factors in products:
                size, slip = weight, 0.0
                for factor in factors:
                    factor_size, factor_slip = factor.bounds(reach, near)
                    size, slip = size * factor_size, slip * factor_size + size * factor_slip
                magnitude, error = magnitude + size, error + slip
            return Rounding(magnitude, unit * (error + magnitude), near)

        plain = with_near(0.0)
        # Float32 gains from differences only under a square root; otherwise float64 is the faster cure.
        if math.isfinite(plain.error) and (single or plain.error <= 1e-12 * plain.magnitude):
            return plain
        return with_near(1e-2 if single else 1e-4)


def _require(condition: bool, name: str, wanted: str, value: object) -> None:
    if not condition:
        raise ValueError(f"A kernel's {name} must be {wanted}, not {value!r}.")


class Elementary(Kernel):
    """One function of the back ends. Its subclasses make fields of the parameters that they use."""

    function: ClassVar[Function]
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
        for field in fields(self):  # type: ignore[arg-type]  # a NumPy scalar would bring its own precision
            object.__setattr__(
                self, field.name, (int if field.name == "degree" else float)(getattr(self, field.name))
            )

    def products(self) -> Products:
        return [(1.0, [self])]

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        """The greatest value, and the error of one in roundings. This is right for the normalised kernels."""
        return 1.0, 4 * reach.dot_error


@dataclass(frozen=True)
class Linear(Elementary):
    """x·z"""

    function = Function.LINEAR

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        return reach.norm, reach.dot_error * reach.norm


@dataclass(frozen=True, kw_only=True)
class Polynomial(Elementary):
    """(γ x·z + coef0)^degree"""

    function = Function.POLY
    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        with np.errstate(over="ignore"):
            size = float(np.float64(self.gamma * reach.gamma * reach.norm + abs(self.coef0)) ** self.degree)
        return size, size * self.degree * (reach.dot_error + 2)


@dataclass(frozen=True)
class Sigmoid(Elementary):
    """tanh(γ x·z + coef0), which is not positive semi-definite in general."""

    function = Function.SIGMOID
    gamma: float = 1.0
    coef0: float = 0.0

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        return 1.0, 6 + self.gamma * reach.gamma * reach.norm * (reach.dot_error + 2)


@dataclass(frozen=True)
class RBF(Elementary):
    """exp(−γ‖x − z‖²)"""

    function = Function.RBF
    gamma: float = 1.0

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        extent = self.gamma * reach.gamma * reach.norm
        cancellation = 4 * reach.dot_error * extent
        return 1.0, 4 + (
            min(cancellation, reach.dot_error / near + 2 * math.sqrt(extent)) if near else cancellation
        )


@dataclass(frozen=True)
class Laplace(Elementary):
    """exp(−γ‖x − z‖) with the Euclidean norm. scikit-learn's "laplacian" has the L1 norm instead."""

    function = Function.LAPLACE
    gamma: float = 1.0

    def bounds(self, reach: Reach, near: float) -> tuple[float, float]:
        if not near:  # the square root of a cancelled difference keeps half its digits
            return 1.0, math.inf
        extent = self.gamma * reach.gamma * math.sqrt(reach.norm)
        return 1.0, 4 + 2 * extent + reach.dot_error * min(2 * extent / math.sqrt(near), 1 / near)


@dataclass(frozen=True)
class Cosine(Elementary):
    """x·z / (‖x‖‖z‖), and 0 where either row is all zero."""

    function = Function.COSINE


@dataclass(frozen=True)
class Tanimoto(Elementary):
    """x·z / (‖x‖² + ‖z‖² − x·z). An all-zero row has 1 with another such row, and 0 with any other."""

    function = Function.TANIMOTO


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

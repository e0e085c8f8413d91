"""The registry of kernel functions. It imports nothing, so that the command line's help can list them."""

from enum import IntEnum


class Function(IntEnum):
    """A function of a dot product and two squared norms. cuda/layout.cuh numbers them alike."""

    LINEAR = 0
    POLY = 1
    SIGMOID = 2
    RBF = 3
    LAPLACE = 4
    COSINE = 5
    TANIMOTO = 6


#: As `kernel=` and model files spell them.
KERNEL_NAMES = tuple(function.name.lower() for function in Function)

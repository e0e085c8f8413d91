"""Constructor parameters and kernel objects as JSON."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from gpusvm import kernels
from gpusvm.files.errors import damaged, require
from gpusvm.files.models.archive import Part

#: Of a kernel once it is multiplied out. Nested products of sums would otherwise grow without bound.
MOST_KERNEL_FACTORS = 10_000


def stored_kernel(kernel: Any) -> dict[str, Any]:
    if type(kernel) in (kernels.Sum, kernels.Product):
        function = "sum" if type(kernel) is kernels.Sum else "product"
        left, right = stored_kernel(kernel.left), stored_kernel(kernel.right)
        return {"function": function, "left": left, "right": right}
    if type(kernel) is kernels.Scaled:
        return {"function": "scaled", "scale": float(kernel.scale), "kernel": stored_kernel(kernel.kernel)}
    if type(kernel) in kernels.BY_NAME.values():
        return {"function": kernel.name, **asdict(kernel)}
    raise ValueError(
        "A model with a kernel function cannot be saved, since a model file holds no code. "
        "Use gpusvm.kernels or kernel='precomputed', or pickle the model."
    )


def restored_kernel(stored: dict[str, Any]) -> kernels.Kernel:
    try:
        return _kernel_and_size(stored)[0]
    except RecursionError:
        raise damaged("a kernel that is nested too deeply") from None


def _kernel_and_size(stored: dict[str, Any]) -> tuple[kernels.Kernel, int, int]:
    """The kernel, and how many products and factors it has when multiplied out."""
    part = Part(stored)
    function = part.choice("function", {*kernels.BY_NAME, "sum", "product", "scaled"})
    if function in kernels.BY_NAME:
        kind = kernels.BY_NAME[function]
        parameters = {name: part.value(name, type(getattr(kind, name))) for name in kind.parameter_names()}
        return kind(**parameters), 1, 1
    if function == "scaled":
        kernel, products, factors = _kernel_and_size(part.value("kernel", dict))
        return kernels.Scaled(part.value("scale", float), kernel), products, factors
    left, left_products, left_factors = _kernel_and_size(part.value("left", dict))
    right, right_products, right_factors = _kernel_and_size(part.value("right", dict))
    if function == "sum":
        kernel, products, factors = left + right, left_products + right_products, left_factors + right_factors
    else:
        kernel, products = left * right, left_products * right_products
        factors = left_factors * right_products + right_factors * left_products
    require(factors <= MOST_KERNEL_FACTORS, f"a kernel of over {MOST_KERNEL_FACTORS:,} factors")
    return kernel, products, factors


def stored_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: _stored(value, name) for name, value in parameters.items()}


def restored_parameters(part: Part) -> dict[str, Any]:
    return {name: _restored(value) for name, value in part.value("parameters", dict).items()}


def _stored(value: Any, name: str) -> Any:
    """A value that JSON lacks is an object with one key, which names its kind."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.random.RandomState):  # the fit has used it up
        return None
    if isinstance(value, tuple | list):
        return [_stored(entry, name) for entry in value]
    if isinstance(value, dict):
        return {"pairs": [_stored(pair, name) for pair in value.items()]}
    if name == "kernel":
        return {"kernel": stored_kernel(value)}
    raise ValueError(
        f"A model file cannot hold {value!r} in {name}. Use a number or text, or pickle the model."
    )


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_restored, value))
    if not isinstance(value, dict):
        return value
    if "float" in value:
        return float(Part(value).choice("float", ("inf", "-inf", "nan")))
    if "pairs" in value:
        pairs = Part(value).value("pairs", list)
        require(
            all(type(p) is list and len(p) == 2 and not isinstance(p[0], dict | list) for p in pairs), "pairs"
        )
        return dict(map(_restored, pairs))
    return restored_kernel(Part(value).value("kernel", dict))

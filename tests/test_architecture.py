"""Imports point one way, and the heavy ones stay in their back ends."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
#: From the top. `__init__` is the public interface, which the command line uses as any program would.
LAYERS = [
    "__main__", "cli", "__init__", "plots", "files", "estimators", "problems", "solver", "kernels",
    "matrices", "backends", "sklearn_compat",
]  # fmt: skip


def imported_names(path):
    """The absolute name of all that a file imports, also inside functions and for typing."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """Pairs of an importing module and an imported name, each as its dotted parts."""
    return [
        (path.relative_to(ROOT).with_suffix("").parts, tuple(name.split(".")))
        for path in (ROOT / "gpusvm").rglob("*.py")
        for name in imported_names(path)
    ]


def test_every_part_of_the_package_has_a_layer(imports):
    assert {module[1] for module, _ in imports} == set(LAYERS)


def depth(name):
    return LAYERS.index(name[1] if name[1:] and name[1] in LAYERS else "__init__")


def test_imports_point_down(imports):
    upward = [
        (".".join(module), ".".join(name))
        for module, name in imports
        if name[0] == "gpusvm" and depth(name) < depth(module)
    ]
    assert not upward


@pytest.mark.parametrize(
    ("packages", "back_end"), [({"cupy", "cupyx"}, "cuda"), ({"numba", "llvmlite"}, "cpu")]
)
def test_a_compiler_is_imported_by_its_back_end_only(imports, packages, back_end):
    assert {module[1:3] for module, name in imports if name[0] in packages} == {("backends", back_end)}


def test_importing_the_package_loads_no_compiler():
    program = "from gpusvm import *; import sys, gpusvm.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "gpusvm.estimators.classifiers" in loaded
    assert not {"cupy", "numba"} & set(loaded)

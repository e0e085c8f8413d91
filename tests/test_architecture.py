"""Imports point one way, the heavy ones stay in their back ends, and scikit-learn's internals in one file."""

import ast
import graphlib
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from sklearn.model_selection import GridSearchCV

ROOT = Path(__file__).parents[1]
#: From the top. `__init__` is the public interface, which the command line uses as any program would.
LAYERS = [
    "__main__", "cli", "__init__", "plots", "inspection", "tuning", "files", "estimators", "prediction",
    "problems", "solver", "precision", "cells", "kernels", "loaded_rows", "matrices", "backends",
    "kernel_functions", "sklearn_compat",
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


def test_no_modules_import_each_other_in_a_circle(imports):
    def module_of(parts):
        return parts[:-1] if parts[-1] == "__init__" else parts

    graph = {module_of(module): set() for module, _ in imports}
    for module, name in imports:
        if name[0] == "gpusvm":
            while name not in graph and not (ROOT.joinpath(*name).with_suffix(".py")).exists():
                name = name[:-1]
            graph[module_of(module)] |= {name} - {module_of(module)}
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError


def test_the_upper_layers_use_no_private_name_of_an_estimator():
    private = {
        name for path in (ROOT / "gpusvm/estimators").rglob("*.py") for name in attribute_names(path)[1]
    }
    upper = ("cli", "plots", "inspection", "tuning", "files")
    paths = [path for layer in upper for path in ROOT.glob(f"gpusvm/{layer}/**/*.py")]
    found = {
        (path.name, node.attr)
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and is_private(node.attr) and ast.unparse(node.value) != "self"
        if node.attr in private | {"_validate_params"}
    }
    assert not found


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


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_private_modules_and_names_of_scikit_learn_are_imported_in_one_place(imports):
    importers = {
        module[1:] for module, name in imports if name[0] == "sklearn" and any(map(is_private, name))
    }
    assert importers == {("sklearn_compat",)}


def attribute_names(path):
    """The attributes that a file reads or sets, and those that it defines for its own classes."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(value=ast.Name("self"), ctx=ast.Store(), attr=name):
                defined.add(name)
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name):
                used.add(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(str(name)), *_]):
                used.add(name)
    return used, defined


def test_private_attributes_of_scikit_learn_are_used_in_one_place():
    """Outside the back ends, a private attribute must be our own, and must not override scikit-learn's."""
    names = {
        path.relative_to(ROOT).as_posix(): attribute_names(path)
        for path in (ROOT / "gpusvm").rglob("*.py")
        if not {"backends", "sklearn_compat.py"} & set(path.relative_to(ROOT).parts)
    }
    theirs = set(dir(GridSearchCV))  # the largest class that we derive from
    ours = set().union(*(defined for _, defined in names.values())) - theirs
    # A named tuple's methods, and the way in which any estimator declares and checks its parameters.
    allowed = {"_replace", "_asdict", "_fields", "_parameter_constraints", "_validate_params"}
    allowed.add("_schema_of_fit")  # our own, set on a model from outside
    found = {
        (path, name)
        for path, (used, defined) in names.items()
        for name in ((used - ours) | (defined & theirs)) - allowed
        if is_private(name)
    }
    assert not sorted(found)

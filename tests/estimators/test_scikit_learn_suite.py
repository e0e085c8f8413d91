"""The kernel estimators' cases of scikit-learn's own SVM tests, from the installed package, on our classes."""

import importlib.util
import inspect
import re
from unittest import mock

import pytest
from sklearn import svm

import gpusvm

OURS = {name: getattr(gpusvm, name) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")}

#: The tests that must fail, and why. docs/migrating.md lists the same differences for users.
DIFFERENCES = {}


def _swapped():
    return mock.patch.multiple(svm, **OURS)


def _adopt(module_name):
    """Run a fresh copy of the module, and take over each test that names one of the five classes."""
    spec = importlib.util.find_spec(f"sklearn.svm.tests.{module_name}")
    module = importlib.util.module_from_spec(spec)
    with _swapped():
        spec.loader.exec_module(module)
    for name, test in vars(module).items():
        if name.startswith("test_") and re.search(rf"\b({'|'.join(OURS)})\b", inspect.getsource(test)):
            name = f"{module_name}_{name.removeprefix('test_')}"
            marked = (
                pytest.mark.xfail(reason=DIFFERENCES[name], strict=True)(test)
                if name in DIFFERENCES
                else test
            )
            globals()[name] = marked


_adopt("test_svm")
_adopt("test_sparse")


@pytest.fixture(autouse=True)
def our_classes():
    with _swapped():
        yield


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's default

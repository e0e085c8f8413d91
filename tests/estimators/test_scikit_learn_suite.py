"""scikit-learn's own tests of its SVMs, from the installed package, on our classes."""

import importlib.util
import inspect
import re
from unittest import mock

import pytest
from sklearn import svm

from gpusvm.estimators import ESTIMATORS as OURS

#: The tests that must fail, and why. docs/migrating.md lists the same differences for users.
_TWO_PATHS = "It wants a linear and a precomputed fit at tol=1e-3 to agree to 1e-6; they agree to about tol."
DIFFERENCES = {
    "test_svm_precomputed": _TWO_PATHS,
    "test_svm_svc_clone_with_callable_kernel": _TWO_PATHS,
    "test_svm_svr_errors": "A kernel function that returns the wrong shape is refused by fit, not later.",
    "test_svm_bad_input": "A model trained on dense data accepts sparse input instead of refusing it.",
    "test_svm_tweak_params": "It overwrites the private _dual_coef_.",
    "test_svm_svc_raises_error_internal_representation": "It overwrites the private _n_support.",
    "test_svm_probability_raises_futurewarning": "probability=True is not deprecated here.",
    "test_svm_svc_nusvc_probA_probB_deprecated": "probA_ and probB_ are not deprecated here.",
    "test_svm_linearsvc_crammer_singer": "Crammer-Singer is refused.",
    "test_svm_crammer_singer_binary": "Crammer-Singer is refused.",
    "test_svm_linear_svm_convergence_warnings": "It wants LIBLINEAR's steps, and its name in a warning.",
}


def _swapped():
    return mock.patch.multiple(svm, **OURS)


def _adopt(module_name):
    """Run a fresh copy of the module, and take over each test that names one of our classes."""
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
def our_classes(request):
    wanted = getattr(request.node, "callspec", None) and request.node.callspec.params.get("err_msg")
    if "negative dimensions" in str(wanted):
        reason = "Older versions want NumPy's accidental message where NuSVC has no positive weight."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    if request.node.name == "test_svm_linearsvm_liblinear_sample_weight[LinearSVC-params0]":
        reason = "Its L1 problem has many optima, and rounding picks another when the rows are shuffled."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    with _swapped():
        yield


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's default

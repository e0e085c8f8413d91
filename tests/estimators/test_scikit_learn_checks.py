"""scikit-learn's estimator checks. Its own SVMs are excused from all that ours are, and from more."""

from sklearn import svm
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusvm

ESTIMATORS = [gpusvm.SVC(), gpusvm.NuSVC(), gpusvm.SVR(), gpusvm.NuSVR(), gpusvm.OneClassSVM()]
ESTIMATORS += [gpusvm.LinearSVC(), gpusvm.LinearSVR()]


def excuses(estimator):
    reason = "It asks for 1e-7 from a fit at the default tol, and gamma='scale' does not count weights."
    excused = {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}
    if isinstance(estimator, gpusvm.NuSVC):
        excused["check_class_weight_classifiers"] = "Weights of 1000 and 0.0001 make nu=0.5 infeasible."
    return excused


def test_no_excuse_goes_beyond_scikit_learns_own():
    for estimator in ESTIMATORS:
        assert set(excuses(estimator)) <= set(
            PER_ESTIMATOR_XFAIL_CHECKS[getattr(svm, type(estimator).__name__)]
        )


@parametrize_with_checks([*ESTIMATORS, gpusvm.SVC(probability=True)], expected_failed_checks=excuses)
def test_estimator_check(estimator, check):
    check(estimator)

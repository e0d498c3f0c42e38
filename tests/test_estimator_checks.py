import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from widemargin import SVC, LinearSVC

ESTIMATORS = [SVC(kernel="linear"), LinearSVC(), LinearSVC(loss="hinge")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.judges import assert_certified, col, noisy_classes
from tests.test_kernels import rings
from widemargin._kernels.cache import RowCache

pytestmark = pytest.mark.filterwarnings("ignore:The (best|model is)", "ignore:Every row")
Cs = [10.0, 0.01, 1.0, 0.1]


def assert_same_search(estimator, grid, X, y, fit_params=None, atol=1e-6, **options):
    ours, theirs = (
        kind(estimator, grid, **options).fit(X, y, **fit_params or {}) for kind in (wm.PathSearchCV, GridSearchCV)
    )
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_:
        if key.startswith(("split", "mean_t", "std_t")):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=atol)
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(ours.score(X, y), theirs.score(X, y))


@pytest.mark.parametrize("estimator", [wm.LinearSVC(loss="hinge"), wm.LinearSVC()])
def test_each_model_on_the_path_is_certified(estimator):
    X, y = noisy_classes(1500, 20)
    path = wm.regularization_path(estimator, X, y, Cs)
    for position, (C, model) in enumerate(zip(Cs, path.models, strict=True)):
        assert model.get_params() == {**estimator.get_params(), "C": C}
        assert_certified(model, X, y)
        assert_allclose(path.training_errors[position], 1 - model.score(X, y))
        assert_allclose(path.slack_bounds[position], model.hyperplane_.slack(X, y).mean())
    assert (np.diff(path.margins[np.argsort(Cs)]) < 0).all()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_path_stops_at_the_hard_margin(kernel):
    X, y = noisy_classes(400, 3, noise=0)
    path = wm.regularization_path(wm.SVC(kernel=kernel), X, y, 10.0 ** np.arange(12))
    assert_allclose(path.margins[-1], wm.SVC(kernel=kernel, C=np.inf).fit(X, y).margin_, rtol=1e-6)
    assert path.models[-1].n_iter_ == path.models[-2].n_iter_ == 0
    assert wm.certify(path.models[-1], X, y).status == "optimal"


@pytest.mark.parametrize(
    "estimator",
    [wm.SVC(), wm.SVC(kernel="linear", class_weight="balanced"), wm.LogisticRegression(), wm.SVR(), wm.LinearSVR()],
)
def test_scores_are_those_of_independent_fits(estimator):
    X, y, radius = rings(150)
    y = radius if "SVR" in repr(estimator) else y + (X[:, 0] > 1)
    fit_params = {"groups": np.arange(150) % 7, "sample_weight": np.linspace(0.5, 2, 150)}
    assert_same_search(estimator, {"C": Cs}, pd.DataFrame(X), y, fit_params, cv=GroupKFold(3), return_train_score=True)


def test_several_metrics_grids_and_a_precomputed_kernel():
    X, y, _ = rings(120)
    grids = [{"C": Cs, "gamma": [0.1, 1]}, {"kernel": ["linear"]}]
    assert_same_search(wm.SVC(), grids, X, y, scoring=["accuracy", "roc_auc"], refit="roc_auc")
    assert_same_search(wm.SVC(kernel="precomputed"), {"C": Cs}, (X @ X.T + 1) ** 2, y)
    assert_same_search(wm.NuSVC(), {"nu": [0.3, 0.6]}, X, y)


def test_earlier_steps_are_fitted_once_a_fold_and_see_no_held_out_row():
    random, seen = np.random.default_rng(0), []

    class Watched(StandardScaler):
        def fit(self, X, y=None):
            seen.append(len(X))
            return super().fit(X, y)

    X, y = random.normal(size=(100, 2000)), np.arange(100) % 2
    pipeline = make_pipeline(Watched(), SelectKBest(k=20), wm.LinearSVC())
    assert wm.PathSearchCV(pipeline, {"linearsvc__C": Cs}).fit(X, y).best_score_ < 0.7  # A leak would score over 0.8.
    assert seen == [80] * 5 + [100]

    def own_scorer(model, X, y):
        return model.score(X, y) + model.named_steps["selectkbest"].k / 1e4

    assert_same_search(pipeline, {"linearsvc__C": Cs, "selectkbest__k": [5, 20]}, X, y, scoring=own_scorer)


def test_kernel_rows_are_computed_once_for_all_folds_and_values(monkeypatch):
    X, y, _ = rings(1600, 300)
    caches, original = [], RowCache.__init__
    monkeypatch.setattr(RowCache, "__init__", lambda self, *rest: caches.append(self) or original(self, *rest))
    wm.PathSearchCV(wm.SVC(gamma=0.003), {"C": [0.3, 1, 3]}, refit=False).fit(X, y)
    assert len(caches) == 1


@pytest.mark.parametrize("estimator", [wm.LinearSVC(), wm.SVC()])
def test_the_default_grid_follows_the_units(estimator):
    X, y = noisy_classes(200, 4)
    plain, scaled = (wm.PathSearchCV(estimator).fit(X * unit, y) for unit in (1, 1000))
    assert_allclose(plain.cv_results_["mean_test_score"], scaled.cv_results_["mean_test_score"])
    assert plain.best_score_ > 0.7


def test_edge_warning_one_standard_error_and_progress(capsys):
    X, y, _ = rings(300)
    with pytest.warns(UserWarning, match="best C, 0.1, lies at the edge.*larger"):
        wm.PathSearchCV(wm.SVC(gamma=0.3), {"C": [0.001, 0.01, 0.1]}, scoring="roc_auc", verbose=1).fit(X[:, :2], y)
    assert "15 of 15 fits" in capsys.readouterr().err
    search = wm.PathSearchCV(wm.SVC(), {"C": np.logspace(-2, 2, 9)}, one_standard_error=True).fit(X, y)
    means, spreads = (search.cv_results_[f"{name}_test_score"] for name in ("mean", "std"))
    assert search.best_index_ == np.argmax(means >= means.max() - spreads[means.argmax()] / 2)


def test_few_rows_and_failed_fits():
    X, y = col(0, 1, 2, 3, 7, 8, 20), [0, 0, 0, 0, 1, 1, 2]
    assert_array_equal(wm.PathSearchCV(wm.SVC(kernel="linear")).fit(X, y).predict(col(0, 8)), [0, 1])
    with pytest.warns(FitFailedWarning, match="5 of 10 fits failed.*no hard margin"):
        search = wm.PathSearchCV(wm.LinearSVC(), {"C": [1, np.inf]}).fit(*noisy_classes(100, 2))
    assert search.best_params_ == {"C": 1}
    with pytest.raises(wm.NotSeparableError):
        clone(search).set_params(error_score="raise").fit(*noisy_classes(100, 2))


@pytest.mark.parametrize("seed", range(2))
def test_a_path_does_not_inherit_single_precision_error(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(2500, 3))
    y = X[:, 0] * X[:, 1] + 0.02 * random.normal(size=2500) > 0
    for model in wm.regularization_path(wm.SVC(gamma=1.0), X, y, np.logspace(-2, 6, 9)).models:
        assert_allclose(model.certificate_.primal, wm.certify(model, X, y).primal, rtol=1e-7)

"""Our three functions against scikit-learn's, which drives a plain fit of the same estimator for each split."""

import inspect
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut, ShuffleSplit, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import widemargin as wm
from widemargin._estimators.convex import ConvexEstimator
from widemargin._selection import batches, cross_validation, running, split_duals
from widemargin._selection.trials import Ledger, Trials

pytestmark = pytest.mark.filterwarnings("ignore:The (best|model is)", "ignore:Every row")


def blobs(n_rows=36, n_columns=4, n_classes=2):
    """Classes of unequal size, in rows of unequal length, so that a fold's gamma and class weights are its own."""
    random = np.random.default_rng(0)
    y = np.arange(n_rows) % (n_classes + 1) % n_classes
    X = random.normal(size=(n_classes, n_columns))[y] + 1.5 * random.normal(size=(n_rows, n_columns))
    return X * random.uniform(0.5, 2, (n_rows, 1)), y


def assert_same(name, *arguments, atol=1e-5, **options):
    ours, theirs = (getattr(home, name)(*arguments, **options) for home in (wm, model_selection))
    assert type(ours) is type(theirs)
    for mine, other in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
        assert (mine.dtype, mine.shape) == (other.dtype, other.shape)
        assert_allclose(mine, other, atol=atol) if mine.dtype.kind == "f" else assert_array_equal(mine, other)


@pytest.fixture
def no_plain_fits(monkeypatch):
    monkeypatch.setattr(Trials, "run", lambda *_: pytest.fail("A split was left to a plain fit."))
    monkeypatch.setattr(cross_validation, "_stays_here", lambda **_: True)


@pytest.fixture
def fits(monkeypatch):
    """The shape of the rows in each fit that an estimator makes."""
    seen, fit = [], ConvexEstimator._fit
    monkeypatch.setattr(ConvexEstimator, "_fit", lambda self, data: seen.append(data.shape) or fit(self, data))
    return seen


@pytest.mark.parametrize("name", ["cross_val_score", "cross_val_predict", "permutation_test_score"])
def test_the_signature_is_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(home, name)).parameters.values() for home in (wm, model_selection))
    assert [(each.name, each.kind, repr(each.default)) for each in ours] == [
        (each.name, each.kind, repr(each.default)) for each in theirs
    ]


CLASSIFIERS = [
    wm.SVC(),
    wm.SVC(gamma=0.1, C=10, decision_function_shape="ovo"),
    wm.SVC(gamma=0.1, C=1e-3),  # No multiplier is free, so idle rows set the intercept.
    wm.SVC(kernel="linear", class_weight="balanced"),
    wm.SVC(kernel="poly", gamma=0.1, reduction="mean", C=30, class_weight={0: 3}),
    wm.SVC(kernel="linear", fit_intercept=False),
    wm.NuSVC(nu=0.4, gamma=0.1),
    wm.LinearSVC(loss="hinge"),
    wm.LinearSVC(),
    wm.LinearSVC(class_weight="balanced", intercept_scaling=1),
    wm.LogisticRegression(tol=1e-12),
    make_pipeline(StandardScaler(), wm.SVC()),
    make_pipeline(SelectKBest(k=2), wm.SVC(kernel="linear")),
]


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize(("cv", "n_classes"), [(3, 2), (LeaveOneOut(), 3)], ids=str)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=str)
def test_each_row_gets_the_score_of_an_independent_fit(estimator, cv, n_classes, monkeypatch):
    arguments, options = (estimator, *blobs(20, 4, n_classes)), {"cv": cv, "method": "decision_function"}
    expected = model_selection.cross_val_predict(*arguments, **options)
    assert_allclose(wm.cross_val_predict(*arguments, **options), expected, atol=2e-3)
    monkeypatch.setattr(running, "run_batches", lambda *_: None)
    assert_allclose(wm.cross_val_predict(*arguments, **options), expected, atol=2e-3)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("estimator", [wm.SVR(gamma=0.1, epsilon=0.5), wm.NuSVR(), wm.LinearSVR(epsilon=0.5)], ids=str)
def test_regression(estimator):
    X, _ = blobs(24)
    assert_same("cross_val_predict", estimator, X[:, 1:], X[:, 0], cv=LeaveOneOut(), atol=1e-3)
    assert_same("permutation_test_score", estimator, X[:, 1:], X[:, 0], cv=2, n_permutations=2)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("scoring", [None, "f1_macro", "roc_auc", lambda model, X, y: model.n_support_.sum() / len(X)])
@pytest.mark.parametrize(
    "cv", [GroupKFold(3), ShuffleSplit(3, train_size=0.5, random_state=0), [(np.arange(40) % 25, np.arange(20, 36))]]
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_scorers_groups_weights_and_frames(scoring, cv):
    X, y = blobs()
    options = {"groups": np.arange(36) % 4, "params": {"sample_weight": np.linspace(0.5, 3, 36)}}
    X, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(np.array(["no", "yes"])[y], index=np.arange(36)[::-1])
    assert_same("cross_val_score", wm.SVC(class_weight="balanced"), X, y, scoring=scoring, cv=cv, **options)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("estimator", [wm.SVC(kernel="linear"), wm.SVC(), wm.LinearSVC()], ids=str)
def test_lists_sparse_rows_and_rows_without_weight(estimator):
    X, y = blobs(24)
    assert_same("cross_val_predict", estimator, X.tolist(), np.array(["a", "b"])[y].tolist(), cv=3)
    options = {"cv": LeaveOneOut(), "method": "decision_function", "atol": 1e-3}
    assert_same("cross_val_predict", estimator, sp.coo_matrix(X * (X > 0)), y, **options)
    assert_same("cross_val_predict", estimator, X, y, params={"sample_weight": np.arange(24) % 5}, **options)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.filterwarnings("ignore:The kernel is indefinite", "ignore:The precomputed kernel is not quite")
@pytest.mark.parametrize(("shift", "skew"), [(0, 0), (0, 0.1), (-3, 0)])
def test_a_precomputed_kernel(shift, skew):
    X, y = blobs(24)
    kernel = X @ X.T + (1 + shift) * np.eye(24) + skew * (np.tri(24) - np.tri(24).T)
    assert_same("cross_val_predict", wm.SVC(kernel="precomputed"), kernel, y, cv=3, method="decision_function")


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba"])
@pytest.mark.parametrize("estimator", [wm.LogisticRegression(), wm.SVC(probability=True)], ids=str)
def test_probabilities(estimator, method):
    X, y = blobs(36, 4, 3)
    assert_same("cross_val_predict", estimator, X, np.array(["c", "a", "b"])[y], cv=2, method=method, atol=1e-3)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("estimator", [wm.SVC(kernel="linear"), wm.SVC(), wm.LinearSVC(), CLASSIFIERS[-2]], ids=str)
@pytest.mark.parametrize("cv", [3, KFold(3), LeaveOneGroupOut()], ids=str)
def test_the_same_permutations_give_the_same_scores(estimator, cv, monkeypatch):
    monkeypatch.setattr(cross_validation, "_MOST_SPLITS", 7)
    groups = np.array(list("bca"))[np.arange(36) // 12] if isinstance(cv, LeaveOneGroupOut) else None
    assert_same("permutation_test_score", estimator, *blobs(36, 30), cv=cv, groups=groups, n_permutations=4)


@pytest.mark.usefixtures("no_plain_fits")
@pytest.mark.parametrize("estimator", [wm.SVC(gamma=0.1, C=10), wm.LinearSVC()], ids=str)
def test_permutations_of_leave_one_out(estimator):
    assert_same("permutation_test_score", estimator, *blobs(20), cv=LeaveOneOut(), n_permutations=2)


@pytest.mark.parametrize("kind", [KFold, StratifiedKFold])
def test_a_splitter_may_draw_from_the_same_generator(kind):
    def scores(home):
        random = np.random.RandomState(1)
        options = {"cv": kind(3, shuffle=True, random_state=random), "random_state": random, "n_permutations": 4}
        return home.permutation_test_score(wm.SVC(), *blobs(), **options)[1]

    assert_array_equal(scores(wm), scores(model_selection))


@pytest.mark.parametrize(
    "estimator",
    [wm.SVC(gamma=0.02, tol=0.5), wm.LinearSVC(C=0.01, tol=0.5), wm.LogisticRegression(C=0.1, tol=0.5)],
    ids=str,
)
def test_a_loose_tolerance_does_not_leak_the_row_that_is_left_out(estimator):
    X, y = np.random.default_rng(0).normal(size=(40, 60)), np.arange(40) % 2
    assert estimator.fit(X, y).score(X, y) > 0.9
    assert wm.cross_val_score(estimator, X, y, cv=LeaveOneOut()).mean() < 0.6


@pytest.mark.parametrize(("n_rows", "skips"), [(19, False), (20, True)])
def test_leave_one_out_refits_only_for_support_vectors(n_rows, skips, fits):
    X, y = blobs(n_rows)
    X += 3 * y[:, None]
    n_support = len(wm.LinearSVC().fit(X, y).support_)
    fits.clear()
    wm.cross_val_score(wm.LinearSVC(), X, y, cv=LeaveOneOut())
    assert n_support < 15
    assert len(fits) == (1 + n_support if skips else n_rows)


@pytest.mark.parametrize(
    ("estimator", "n_columns", "width"),
    [
        (wm.LogisticRegression(tol=1e-12), 72, 24),
        (wm.LogisticRegression(tol=1e-12), 71, 71),
        (wm.LinearSVC(intercept_scaling=1), 100, 24),
        (wm.LinearSVC(probability=True), 100, 100),
        (wm.SVR(), 100, 100),
    ],
    ids=str,
)
def test_wide_rows_are_shortened_for_linear_models(estimator, n_columns, width, fits):
    X, y = blobs(24, n_columns)
    method = "predict" if isinstance(estimator, wm.SVR) else "decision_function"
    assert_same("cross_val_predict", estimator, X.astype(np.float32), y, cv=2, method=method, atol=1e-4)
    # Centring takes away a direction, and rounding decides whether it counts.
    assert fits[0] in [(24, width), *[(24, 23)] * (n_columns == 72)]


@pytest.fixture
def batched(monkeypatch):
    """The number of problems in each batch."""
    sizes, solve = [], split_duals.solve_batch
    monkeypatch.setattr(
        split_duals,
        "solve_batch",
        lambda matrix, batch, *rest: sizes.append(len(batch.sizes)) or solve(matrix, batch, *rest),
    )
    return sizes


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
@pytest.mark.parametrize(
    "estimator", [wm.SVC(), wm.NuSVC(nu=0.4), wm.LinearSVC(loss="hinge"), CLASSIFIERS[-2]], ids=str
)
def test_small_problems_need_no_estimator_to_be_fitted(estimator, scoring, fits):
    wm.permutation_test_score(estimator, *blobs(36, 30, 3), cv=KFold(2), n_permutations=3, scoring=scoring)
    assert not fits


def test_a_batch_solves_only_for_support_vectors(batched):
    X, y = blobs()
    estimator = wm.SVC(gamma=0.02, C=10)
    wm.cross_val_score(estimator, X, y, cv=LeaveOneOut())
    assert sum(batched) == 1 + len(estimator.fit(X, y).support_) < 36


@pytest.mark.parametrize(
    ("estimator", "limit", "value", "is_batched"),
    [
        (wm.SVC(max_iter=1000), "_MOST_ROWS", 36, True),
        (wm.SVC(max_iter=999), "_MOST_ROWS", 36, False),
        (wm.SVC(max_time=100), "_MOST_ROWS", 36, False),
        (wm.SVC(cache_size=0.005), "_MOST_ROWS", 36, False),
        (wm.SVC(), "_MOST_ROWS", 35, False),
        (wm.SVC(), "_MOST_ENTRIES", 36, True),
        (wm.SVC(), "_MOST_ENTRIES", 35, False),
        (wm.SVC(), "MAX_ROWS", 35, False),
        (wm.SVC(kernel="linear"), "_MOST_NARROW_ROWS", 36, True),
        (wm.SVC(kernel="linear"), "_MOST_NARROW_ROWS", 35, False),
    ],
    ids=str,
)
def test_the_limits_of_a_batch(estimator, limit, value, is_batched, batched, monkeypatch):
    monkeypatch.setattr(batches, limit, value)
    assert_same("cross_val_predict", estimator, *blobs(), cv=2, method="decision_function")
    assert bool(batched) == is_batched


@pytest.mark.parametrize("cv", [5, 9])
def test_a_batch_that_proves_nothing_is_soon_given_up(cv, batched):
    X, y = blobs()
    assert_same("cross_val_score", wm.SVC(kernel="linear"), X + 1e7, y, cv=cv, n_jobs=1)
    assert batched == [1]


def test_failures_are_scikit_learns():
    X, y = blobs(24)
    lonely = np.where(np.arange(24) == 5, 1, 0)
    with pytest.warns(FitFailedWarning, match="1 (of 24 )?fits failed"):
        assert_same("cross_val_score", wm.SVC(gamma=0.1), X, lonely, cv=LeaveOneOut(), error_score=-1)
    with pytest.warns(UserWarning, match="Scoring failed"):
        assert_same("cross_val_score", wm.SVC(), X, y, cv=2, scoring="neg_log_loss")
    for home in (wm, model_selection):
        with pytest.raises(ValueError, match="two classes"):
            home.cross_val_score(wm.SVC(), X, lonely, cv=LeaveOneOut(), error_score="raise")
        with pytest.raises(ValueError, match="All the 5 fits failed"):
            home.cross_val_score(wm.SVC(cache_size="large"), X, y)
        with pytest.raises(ValueError, match="NaN"):
            home.cross_val_predict(wm.SVC(), np.where(X > 3, np.nan, X), y)
        with pytest.raises(ValueError, match="only works for partitions"):
            home.cross_val_predict(wm.SVC(), X, y, cv=ShuffleSplit(2))
        with pytest.raises(ValueError, match="must return a number"):
            home.cross_val_score(wm.SVC(), X, y, scoring=lambda *_: {"a": 1})
        for wrong in ({"n_permutations": 0}, {"scoring": ["f1"]}, {"n_jobs": 0}, {"params": 3}, {"cv": 1}):
            with pytest.raises(ValueError, match=r"must be|no meaning|at least one"):
                home.permutation_test_score(wm.SVC(), X, y, **wrong)


@pytest.mark.parametrize(("estimator", "method"), [(wm.LogisticRegression(), "predict_proba"), (wm.SVC(), "predict")])
@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_a_fold_that_lacks_a_class(estimator, method):
    X, y = blobs(24)
    assert_same("cross_val_predict", estimator, X, np.where(np.arange(24) == 5, -1, y), cv=LeaveOneOut(), method=method)


def test_other_estimators_and_routed_arguments_agree_with_scikit_learn():
    X, y = blobs()
    tree = DecisionTreeClassifier(random_state=0)
    assert_same("cross_val_score", tree, X, y)
    assert_same("cross_val_predict", tree, X, y, method="predict_proba")
    assert_same("permutation_test_score", tree, X, y, n_permutations=2)
    assert_same("cross_val_predict", wm.OneClassSVM(), X)
    with config_context(enable_metadata_routing=True):
        params = {"heft": np.arange(36.0), "groups": np.arange(36) % 4}
        estimator = wm.SVC().set_fit_request(sample_weight="heft")
        assert_same("cross_val_predict", estimator, X, y, cv=GroupKFold(2), params=params, method="decision_function")


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_a_matrix_of_labels(form):
    X, _ = blobs()
    Y, estimator = form((X[:, :3] + X[:, 1:] > 0).astype(int)), OneVsRestClassifier(wm.LinearSVC())
    search = wm.PathSearchCV(estimator, {"estimator__C": [1]}, cv=2, scoring="f1_micro").fit(X, Y)
    assert search.best_score_ == wm.cross_val_score(estimator, X, Y, cv=2, scoring="f1_micro").mean() > 0.7


def test_progress_is_shown_without_a_line_for_each_fit(capsys):
    wm.permutation_test_score(wm.SVC(kernel="linear"), *blobs(20), cv=KFold(2), n_permutations=149, verbose=1)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 100
    assert "150 of 150 sets of labels" in lines[-1]


@pytest.mark.parametrize("estimator", [wm.SVC(), wm.LinearSVC()], ids=str)
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_ends_the_run(estimator, n_jobs, monkeypatch):
    entered, was_interrupted = [], threading.Event()

    def enter(*_):
        entered.append(None)
        if threading.current_thread() is threading.main_thread():
            was_interrupted.set()
            raise KeyboardInterrupt
        was_interrupted.wait()

    monkeypatch.setattr(Ledger, "enter", enter)
    monkeypatch.setattr(cross_validation, "_MOST_SPLITS", 20)
    with pytest.raises(KeyboardInterrupt):
        wm.permutation_test_score(estimator, *blobs(), n_permutations=10**9, n_jobs=n_jobs)
    assert n_jobs > 1 or len(entered) == 1

"""`penalty_factor` and `bounds`, through the estimators. tests/problems/test_penalty.py has them on every storage."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import widemargin as wm
from tests.judges import blobs
from tests.problems.optima import objective, smooth_optimum
from widemargin._problems.penalty import Penalty

X, CLASSES = blobs([70, 60, 50], 5)
X = X + 2 * np.random.default_rng(0).normal(size=X.shape) + [0, 3, 0, 0, -1]
Y, INF = 1 * (CLASSES > 0), np.inf
FACTOR, BOUNDS = np.array([0, 1, 5, 0.2, 1]), (np.array([-INF, 0, -0.01, 0.1, -INF]), np.array([INF, INF, 0.01, 1, 0]))
TERMS = {"penalty_factor": FACTOR, "bounds": BOUNDS}
MODELS = {
    "ridge": (wm.LogisticRegression(C=0.3, **TERMS), 0.0),
    "lasso": (wm.LogisticRegression(C=0.3, l1_ratio=1, **TERMS), 1.0),
    "net": (wm.LogisticRegression(C=0.3, l1_ratio=0.4, **TERMS), 0.4),
    "svm": (wm.LinearSVC(C=0.3, **TERMS), 0.0),
    "sparse svm": (wm.LinearSVC("l1", C=0.3, **TERMS), 1.0),
}


@pytest.mark.parametrize("storage", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("y", [Y, CLASSES, np.c_[Y, CLASSES == 1]], ids=["two", "three", "labels"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_optimum_is_reached_certified_and_saved(tmp_path, kind, y, storage):
    (model, share), name = MODELS[kind], "squared_hinge" if "svm" in kind else "logistic"
    model.fit(storage(X), y)
    w, b, penalty = model.coef_, model.intercept_, Penalty(share, 1 - share, INF, FACTOR, *BOUNDS)
    if y is CLASSES and name == "logistic":
        stated, own = ("softmax", X, y, 0.3, penalty), (w.T, b)
    else:
        stated, own = (
            (name, X, 1 * (CLASSES == 2 if y is CLASSES else Y if y is Y else y[:, 1]), 0.3, penalty),
            (w[-1], b[-1]),
        )
    assert objective(*stated, *own) == pytest.approx(smooth_optimum(*stated), rel=1e-6)
    wm.save(model, tmp_path / "m.wm")
    assert model.certificate_.status == wm.certify(wm.load(tmp_path / "m.wm"), X, y).status == "optimal"
    assert_allclose(wm.to_sklearn(model).decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("kind", [wm.LogisticRegression, wm.LogisticRegressionCV, wm.LinearSVC])
def test_a_series_in_another_order_is_refused(kind):
    frame = pd.DataFrame(X, columns=list("abcde"))
    kind(penalty_factor=pd.Series(FACTOR, frame.columns)).fit(frame, Y)
    with pytest.raises(ValueError, match="by position"):
        kind(penalty_factor=pd.Series(FACTOR, frame.columns[::-1])).fit(frame, Y)


def test_glum_agrees():
    glum = pytest.importorskip("glum")
    settings = {"P1": FACTOR, "P2": FACTOR, "lower_bounds": BOUNDS[0], "upper_bounds": BOUNDS[1], "gradient_tol": 1e-9}
    with warnings.catch_warnings(action="ignore"):
        peer = glum.GeneralizedLinearRegressor(family="binomial", alpha=1 / 0.3 / len(X), l1_ratio=0.4, **settings).fit(
            X, Y
        )
    assert_allclose(MODELS["net"][0].fit(X, Y).coef_[0], peer.coef_, atol=1e-5)


def test_clarabel_agrees():
    clarabel, (n, d), signs = pytest.importorskip("clarabel"), X.shape, 2 * Y - 1
    eye, is_finite = np.eye(d, d + 1 + n), np.isfinite(np.r_[BOUNDS[0], BOUNDS[1]])
    rows = np.vstack([np.c_[-signs[:, None] * X, -signs, -np.eye(n)], np.vstack([-eye, eye])[is_finite]])
    limits, settings = np.r_[-np.ones(n), np.r_[-BOUNDS[0], BOUNDS[1]][is_finite]], clarabel.DefaultSettings()
    settings.verbose, squares = False, sp.diags(np.r_[FACTOR, 0, np.full(n, 0.6)], format="csc")
    cones = [clarabel.NonnegativeConeT(len(limits))]
    found = clarabel.DefaultSolver(squares, np.zeros(d + 1 + n), sp.csc_matrix(rows), limits, cones, settings).solve()
    assert MODELS["svm"][0].fit(X, Y).certificate_.primal == pytest.approx(found.obj_val, rel=1e-7)


@pytest.mark.parametrize("bounds", [None, (0, INF), (-INF, 0)])
@pytest.mark.parametrize("y", [Y, CLASSES], ids=["two", "three"])
@pytest.mark.parametrize("model", [wm.LogisticRegression(l1_ratio=1), wm.LinearSVC("l1")], ids=["logistic", "svm"])
def test_an_automatic_path_starts_where_the_first_penalised_column_enters(model, y, bounds):
    rows = np.c_[X, -X[:, 1] + X[::-1, 2]]
    model.set_params(penalty_factor=[*FACTOR, 1], bounds=bounds)
    path = wm.regularization_path(model, rows, y)
    assert {each.status for each in path.certificates} == {"optimal"}
    assert path.models[0].coef_[:, 1:].any()
    with warnings.catch_warnings(action="ignore"):
        assert not model.set_params(C=0.97 * path.Cs[0]).fit(rows, y).coef_[:, 1:].any()


@pytest.mark.parametrize("width", [5, 700])
def test_searches_score_as_separate_fits_do(width):
    rows, terms = np.c_[X, np.random.default_rng(0).normal(size=(180, width - 5))], {"bounds": (0, INF)}
    expected = [
        wm.cross_val_score(make(C), rows, Y, scoring="neg_log_loss").mean()
        for make in [lambda C: type("Own", (wm.LogisticRegression,), {})(C=C, **terms)]
        for C in (0.01, 1)
    ]
    search = wm.LogisticRegressionCV(Cs=[0.01, 1], scoring="neg_log_loss", **terms).fit(rows, Y)
    assert_allclose(search.scores_[1].mean(axis=0), expected, rtol=2e-3)
    assert search.coef_.min() == 0
    assert wm.certify(search, rows, Y).status == "optimal"


@pytest.mark.parametrize(
    ("settings", "is_infinite"),
    [
        ({"penalty_factor": [0, 1]}, True),
        ({"penalty_factor": [0, 1], "bounds": (0, INF)}, True),
        ({"penalty_factor": [0, 1], "bounds": (-INF, [0, INF])}, False),
        ({"C": INF, "bounds": (0, INF)}, True),
        ({"C": INF, "bounds": (-3, 3)}, False),
    ],
)
def test_a_free_column_that_separates_is_named(settings, is_infinite):
    rows = np.c_[Y * (np.arange(180) % 9 == 0), X[:, 1]]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = wm.LogisticRegression(**settings).fit(rows, Y)
    assert [each.category for each in caught] == [wm.SeparationWarning] * is_infinite
    assert (model.infinite_coefficients_, model.certificate_.status) == ({"x0": 1} if is_infinite else {}, "optimal")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (wm.LogisticRegression(penalty_factor=[1, 1]), "penalty_factor needs one number for each of the 5"),
        (wm.LogisticRegressionCV(bounds=([0] * 6, 1)), "bounds needs one number for each of the 5"),
        (wm.LogisticRegression(penalty_factor=-FACTOR), "not negative"),
        (wm.LogisticRegression(penalty_factor="age"), "penalty_factor must hold numbers"),
        (wm.LogisticRegression(bounds=(0, [1, 1, -1, 1, 1])), "crossed.*column 2"),
        (wm.LogisticRegression(bounds=0), "a pair"),
        (wm.LinearSVC(loss="hinge", bounds=(0, 1)), "loss='hinge'"),
        (wm.LinearSVC(multi_class="crammer_singer", penalty_factor=FACTOR), "crammer_singer"),
        (wm.LinearSVC(C=INF, bounds=(0, 1)), "finite C"),
    ],
)
def test_what_is_wrong_or_unsolved_is_refused_by_name(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, Y)

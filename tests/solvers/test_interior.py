"""The interior-point method, and the problems on which other engines hand over to it."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import widemargin as wm
from tests.cones import joint_optimum, sparse_optimum
from tests.judges import assert_certified, blobs, clarabel_optimum, dense, noisy_classes
from tests.solvers.engines import name_of, only
from tests.solvers.test_working_sets import assert_stationary
from widemargin._core.limits import Limits
from widemargin._operators import as_rows
from widemargin._problems.losses.hinge import HINGE, SQUARED_HINGE
from widemargin._problems.margin_loss import loss_on
from widemargin._problems.penalty import FREE_INTERCEPT, Penalty
from widemargin._problems.problem import Problem
from widemargin._solvers import choose
from widemargin._solvers.interior import path, system
from widemargin._solvers.records import Candidate, Stage, Start
from widemargin._solvers.solve import solve


@pytest.mark.parametrize(
    ("shape", "most_order"),
    [((60, 59), 3000), ((60, 60), 3000), ((60, 150), 60), ((60, 150), 59), ((90, 40), 41), ((90, 40), 40)],
)
@pytest.mark.parametrize("scaling", [np.inf, 3, 0])
@pytest.mark.parametrize("store", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("C", [0.05, 100])
def test_the_interior_point_method_alone_against_clarabel(shape, most_order, scaling, store, C, monkeypatch):
    monkeypatch.setattr(system, "MOST_FACTORED", most_order)
    (X, y), cost = noisy_classes(*shape, noise=0.2), C * np.linspace(0.5, 2, shape[0])
    X = X * np.logspace(-1, 1, shape[1]) * (np.arange(shape[1]) != 3)
    problem = Problem(as_rows(store(X)), loss_on(2.0 * y - 1, cost, 1.0, SQUARED_HINGE), Penalty(1.0, 0.0, scaling))
    found = solve(problem, Limits(1e-6), Start(np.zeros(shape[1]), 0.0), [Stage(partial(path.interior_point, problem))])
    w, b = found.w, found.b
    objective = (
        np.abs(w).sum() + (scaling and abs(b) / scaling) + cost @ np.maximum(0, 1 - (2 * y - 1) * (X @ w + b)) ** 2
    )
    optimum = sparse_optimum(X, y, cost, 1, False, None if scaling == np.inf else scaling)
    assert objective == pytest.approx(optimum)
    assert 0 < np.count_nonzero(w) < min(shape)
    assert scaling or b == 0


@pytest.mark.parametrize("store", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("scaling", [None, 0, 2])
@pytest.mark.parametrize(("n_classes", "ratio"), [(2, 1), (2, 0.3), (3, 1), (3, 0.3), (3, 0), (3, None)])
def test_it_takes_the_logistic_loss_and_many_classes(n_classes, ratio, scaling, store):
    X, y = blobs([22, 15, 9][:n_classes], 5)
    X, weight = X * np.logspace(-1, 1, 5), 1.0 + np.arange(len(y)) % 3
    if ratio is None:
        model, optimum = wm.LinearSVC(multi_class="crammer_singer"), joint_optimum(X, y, 2 * weight, scaling)
        model.set_params(intercept_scaling=scaling or None)
    else:
        scaling = scaling and None  # Only LIBLINEAR's solver has a penalised intercept.
        model, optimum = wm.LogisticRegression(l1_ratio=ratio), sparse_optimum(X, y, 2 * weight, ratio, True, scaling)
    with only(path.interior_point):
        proof = model.set_params(C=2, fit_intercept=scaling != 0).fit(store(X), y, weight).certificate_
    assert proof.status == "optimal"
    assert proof.primal == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("C", [0.1, 100])
def test_under_the_hinge_it_gives_support_vectors(C):
    X, y = noisy_classes(300, 40, noise=0.3)
    with only(path.interior_point):
        model = wm.LinearSVC(loss="hinge", C=C).fit(X, y)
    assert_certified(model, X, y)
    assert model.certificate_.primal == pytest.approx(clarabel_optimum(X, y, C, np.ones(300)), rel=2e-6)
    assert ((2 * y - 1) * model.decision_function(X))[model.support_].max() < 1.01


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "is_first"), [(400, 48, False), (400, 49, True), (1600, 49, True), (1604, 49, False)]
)
def test_where_it_comes_first_under_crammer_and_singers_loss(n_rows, n_columns, is_first, used):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns + 4))
    y = np.argmax(X[:, :4] + X[:, -4:], axis=1)
    model = wm.LinearSVC(multi_class="crammer_singer", C=100).fit(X[:, :-4] * np.logspace(0, 2, n_columns), y)
    assert model.certificate_.status == "optimal"
    assert used[:2] == ["simplex_sweeps", "interior_point" if is_first else "lagrangian"]


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "C", "is_planned"),
    [(2400, 1100, 30, True), (2400, 1100, 15, False), (2400, 1000, 30, False), (2200, 1100, 30, False)],
)
def test_where_it_follows_the_sweeps_under_the_hinge(n_rows, n_columns, C, is_planned):
    X, y = noisy_classes(n_rows, n_columns, density=0.02)
    problem = Problem(as_rows(normalize(X)), loss_on(2.0 * y - 1, np.ones(n_rows), C, HINGE), FREE_INTERCEPT)
    names = [name_of(stage) for stage in choose.choose(problem, Limits(1e-6), solve, False)]
    assert names[:2] == ["box_sweeps", "interior_point" if is_planned else "lagrangian"]


@pytest.mark.parametrize("kind", ["plain", "float32", "offset", "unscaled", "repeated", "sparse"])
@pytest.mark.parametrize("C", [20, 1e4])
def test_nearly_separable_classes_take_few_rounds(kind, C):
    X, y = noisy_classes(250, 700, noise=0.3)
    X = {
        "plain": X,
        "float32": X.astype(np.float32),
        "offset": X + 1e4,
        "unscaled": X * np.logspace(-2, 2, 700),
        "repeated": np.c_[X, X[:, :300]],
        "sparse": sp.csr_matrix(X * (np.abs(X) > 1.5)),
    }[kind]
    model = wm.LinearSVC(penalty="l1", C=C, max_iter=15).fit(X, y)
    if C < 100:
        assert_stationary(model, X, y)
        return
    # Here the slopes magnify the last digits of the scores by 2 C, so the objective is judged instead.
    rows = dense(X).astype(float)
    slack = np.maximum(0, 1 - (2 * y - 1) * (rows @ model.coef_[0] + model.intercept_))
    optimum = sparse_optimum(rows - rows.mean(axis=0), y, np.full(len(y), C), 1, False)
    assert model.certificate_.status == "optimal"
    assert np.abs(model.coef_).sum() + C * slack @ slack <= optimum * (1 + 1e-6)


def test_only_a_fit_that_crawls_is_handed_over(used):
    X, y = noisy_classes(250, 700, noise=0.3)
    assert_stationary(wm.LinearSVC(penalty="l1", C=0.01).fit(X, y), X, y)
    assert used == ["working_sets"]
    assert_stationary(wm.LinearSVC(penalty="l1", C=1000).fit(X, y), X, y)
    assert used[1:3] == ["working_sets", "interior_point"]


def test_working_sets_alone_reach_the_optimum(used, monkeypatch):
    monkeypatch.setattr(choose, "_SHARE_OF_INTERIOR", np.inf)
    X, y = noisy_classes(100, 400, noise=0.3)
    assert_stationary(wm.LinearSVC(penalty="l1", C=50).fit(X, y), X, y)
    assert used == ["working_sets"]


def test_a_result_that_is_not_a_number_is_ignored(used, monkeypatch):
    monkeypatch.setattr(choose, "_SHARE_OF_INTERIOR", 1e-9)
    monkeypatch.setattr(path._Path, "candidate", lambda self: Candidate(np.full((13, 1), np.nan), np.full(80, np.nan)))
    X, y = noisy_classes(80, 12)
    assert_stationary(wm.LinearSVC(penalty="l1").fit(X, y), X, y)
    assert used == ["working_sets", "interior_point", "working_sets"]

"""The interior-point method, and the problems on which other engines hand over to it."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.cones import sparse_optimum
from tests.judges import noisy_classes
from tests.solvers.test_working_sets import assert_stationary
from widemargin._core.limits import Limits
from widemargin._operators import as_rows
from widemargin._problems.losses.hinge import SQUARED_HINGE
from widemargin._problems.margin_loss import loss_on
from widemargin._problems.penalty import Penalty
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
    assert_stationary(wm.LinearSVC(penalty="l1", C=C, max_iter=15).fit(X, y), X, y)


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

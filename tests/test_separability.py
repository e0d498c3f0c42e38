import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from benchmarks.data import task
from tests.judges import SQUARE, P, Y, assert_hulls_meet, col, dense, noisy_classes
from widemargin import separability


def most_rows_separated(X, y):
    """By a linear program: maximise sum(t) with 0 <= t <= 1 and sign * score >= t."""
    A = np.where(y == y.max(), 1, -1)[:, None] * np.c_[X, np.ones(len(X))]
    bounds = [(None, None)] * A.shape[1] + [(0, 1)] * len(A)
    cost = np.r_[np.zeros(A.shape[1]), -np.ones(len(A))]
    return round(-linprog(cost, A_ub=np.c_[-A, np.eye(len(A))], b_ub=np.zeros(len(A)), bounds=bounds).fun)


def checked_count(answer, X, y):
    """Verify the witnesses, and count the rows strictly on their side."""
    if answer.verdict != "separable":
        assert_hulls_meet(answer.hull_weights, X, y)
    if answer.verdict == "overlapping":
        return 0
    w, b = answer.hyperplane.w, answer.hyperplane.b
    agreement, size = np.where(y == y.max(), 1, -1) * (X @ w + b), (np.abs(dense(X)) @ np.abs(w) + abs(b)).max()
    assert agreement.min() >= -1e-12 * size
    return (agreement > 1e-11 * size).sum()


def test_separable():
    answer = separability(P, Y)
    assert (answer.verdict, answer.hull_weights) == ("separable", None)
    assert_allclose([answer.margin, *answer.hyperplane.w, answer.hyperplane.b], [1, 1, -2])
    assert_array_equal(answer.support, [1, 2])


def test_touching():
    answer = separability(pd.DataFrame({"dose": [-1, 0, 0, 1]}), Y)
    assert (answer.verdict, answer.infinite_coefficients) == ("quasi-separable", {"dose": 1})
    assert_array_equal(answer.hull_weights, [0, 1, 1, 0])


def test_overlapping():
    answer = separability(SQUARE, [0, 1, 1, 0])
    assert (answer.verdict, answer.hyperplane) == ("overlapping", None)
    assert_allclose(answer.hull_weights, 0.5)


@pytest.mark.filterwarnings("ignore:The classes are separable, but")
@given(st.integers(0, 10_000), st.integers(4, 60), st.integers(1, 8), st.booleans())
def test_agrees_with_a_linear_program_in_any_units(seed, rows, columns, is_sparse):
    random = np.random.default_rng(seed)
    X = random.integers(-2, 3, (rows, columns)) * (random.random((rows, columns)) < random.random(columns))
    y = np.r_[0, 1, (X @ random.integers(-2, 3, columns) + random.normal(size=rows) * random.choice([0.1, 2]) > 0)[2:]]
    expected = most_rows_separated(X, y)
    verdict = {0: "overlapping", rows: "separable"}.get(expected, "quasi-separable")
    answer = separability(sp.csr_matrix(X) if is_sparse else X, y)
    assert (answer.verdict, checked_count(answer, X, y)) == (verdict, expected)
    assert separability((X + 100) * 10 ** random.uniform(-8, 8, columns), y).verdict == verdict


@pytest.mark.parametrize("name", ["a9a", "covtype_raw", "endometrial_raw"])
def test_known_quasi_separable_sets(name, data_folder):
    X, y = task(name, data_folder)
    answer = separability(X, y)
    assert answer.verdict == "quasi-separable"
    assert checked_count(answer, X, y) > 0


@pytest.mark.parametrize(("gap", "verdict"), [(1e-9, "separable"), (-1e-9, "overlapping")])
def test_a_hair_decides(gap, verdict):
    assert separability(col(-1, 0, gap, 1), Y).verdict == verdict


def test_running_out_of_time_proves_nothing():
    with pytest.warns(UserWarning, match="undecided: the time ran out"):
        assert separability(*noisy_classes(2000, 10), max_time=1e-9).verdict == "undecided"

"""Both sides of each threshold. It is found by bisection, so the two problems are neighbours however it is tuned."""

from bisect import bisect_left
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from benchmarks.data import clicks
from tests.cones import joint_optimum
from tests.conftest import unavailable
from tests.judges import assert_certified, blobs, noisy_classes
from tests.solvers.engines import assert_logistic_optimum, name_of
from tests.solvers.test_working_sets import assert_stationary
from widemargin import SVC, LinearSVC, LinearSVR, LogisticRegression
from widemargin._solvers import choose, solve


class Planned(Exception):
    pass


def plan(model, X, y):
    """The engines that a fit would get."""

    def stop(*given, **more):
        raise Planned([name_of(stage) for stage in choose.choose(*given, **more)])

    with patch.object(solve, "choose", stop), pytest.raises(Planned) as caught:
        model.fit(X, y)
    return caught.value.args[0]


def table(n_rows, n_columns):
    X, y = noisy_classes(n_rows, n_columns)
    return X / n_columns**0.5, y


@cache
def text(n_rows, n_columns=1500):
    X, y = noisy_classes(n_rows, n_columns, density=30 / n_columns)
    return normalize(X), y


def classes(n_rows, n_columns, k):
    X, y = blobs([n_rows // k] * k, n_columns)
    return X / n_columns**0.5, y


def hinge(**more):
    return LinearSVC(loss="hinge", **more)


# A problem of any size, a range of sizes, and the first engine at either end of it.
THRESHOLDS = {
    "a handful": (lambda n: (hinge(), *table(n, 4)), 6, 30, "few_rows", "small_lagrangian"),
    "small work": (lambda n: (hinge(), *table(n, 10)), 3000, 12_000, "small_lagrangian", "lagrangian"),
    "small smooth work": (lambda n: (LinearSVC(), *table(n, 10)), 9000, 40_000, "small_lagrangian", "Factored"),
    "small products": (lambda n: (LinearSVC(), *table(n, 50)), 600, 2400, "small_lagrangian", "Factored"),
    "few iterations": (lambda n: (hinge(max_iter=n), *table(40, 3)), 5, 20, "few_rows", "small_lagrangian"),
    "few rows": (lambda n: (hinge(), *table(n, 150)), 200, 310, "few_rows", "box_sweeps"),
    "few long rows": (lambda n: (hinge(), *table(n, 400)), 350, 600, "few_rows", "box_sweeps"),
    "sweeps in a box": (lambda d: (hinge(), *table(3000, d)), 40, 600, "lagrangian", "box_sweeps"),
    "a piecewise factor": (lambda d: (LinearSVC(), *table(1500, d)), 60, 900, "Factored", "box_sweeps"),
    "wide": (lambda d: (LogisticRegression(), *table(40, d)), 45, 200, "Factored", "in_row_space"),
    "a factor": (lambda d: (LogisticRegression(C=1e3), *table(1500, d)), 20, 900, "Factored", "Iterated"),
    "stiff": (lambda C: (LogisticRegression(C=C), *text(900)), 5, 500, "smooth_sweeps", "Iterated"),
    "entries for sweeps": (lambda n: (LogisticRegression(), *text(n)), 400, 1200, "Iterated", "smooth_sweeps"),
    "iterations for sweeps": (
        lambda n: (LogisticRegression(max_iter=n), *text(900)),
        *(8, 20, "Iterated", "smooth_sweeps"),
    ),
    "a joint factor": (lambda d: (LogisticRegression(), *classes(4000, d, 8)), 2, 80, "Factored", "shared_passes"),
    "shared passes": (lambda n: (LogisticRegression(), *classes(n, 120, 5)), 150, 4000, "Iterated", "shared_passes"),
}


def assert_optimal(model, X, y):
    (assert_logistic_optimum if isinstance(model, LogisticRegression) else assert_certified)(model.fit(X, y), X, y)


@pytest.mark.parametrize(("make", "least", "most", "below", "above"), THRESHOLDS.values(), ids=THRESHOLDS)
def test_both_sides_of_a_threshold(make, least, most, below, above, used):
    assert (plan(*make(least))[0], plan(*make(most))[0]) == (below, above)
    first = bisect_left(range(most), True, least, key=lambda size: plan(*make(size))[0] != below)
    for size, engine in ((first - 1, below), (first, above)):
        used.clear()
        assert_optimal(*make(size))
        assert used[0] == engine


@pytest.mark.parametrize(("longest", "threads", "sweeps"), [(1499, 2, False), (1500, 2, True), (1499, 1, True)])
def test_long_smooth_problems_go_to_newton_if_there_are_threads(monkeypatch, used, longest, threads, sweeps):
    monkeypatch.setattr(choose, "_LONG", longest)
    assert_optimal(LinearSVC(C=0.1, n_jobs=threads), *clicks(1500, 8, 3200))
    assert used[0] == ("box_sweeps" if sweeps else "Iterated")


@pytest.mark.parametrize(("C", "threads", "sweeps"), [(4.9, 2, True), (5.1, 2, False), (5.1, 1, True)])
def test_on_threads_sweeps_give_way_sooner(monkeypatch, used, C, threads, sweeps):
    monkeypatch.setattr(choose, "_ENTRIES_PER_THREAD", 1000)
    assert_optimal(LogisticRegression(C=C, n_jobs=threads), *text(900))
    assert used[0] == ("smooth_sweeps" if sweeps else "Iterated")


def test_a_warm_start_skips_the_sweeps_that_could_not_use_it(used):
    model = LogisticRegression(warm_start=True)
    for C in (1, 2):
        assert_optimal(model.set_params(C=C), *text(900))
    assert used == ["smooth_sweeps", "Iterated"]


@pytest.mark.parametrize(("order", "is_wide"), [(40, True), (39, False)])
def test_the_row_space_needs_a_factor_that_fits(monkeypatch, used, order, is_wide):
    monkeypatch.setattr(choose, "MAX_ORDER", order)
    assert_optimal(LogisticRegression(), *table(40, 200))
    assert (used[0] == "in_row_space") == is_wide


@pytest.mark.parametrize(("n_columns", "first"), [(45, "simplex_sweeps"), (46, "in_row_space")])
def test_wide_rows_under_crammer_and_singer(used, n_columns, first):
    X, y = classes(30, n_columns, 3)
    proof = LinearSVC(multi_class="crammer_singer").fit(X, y).certificate_
    assert (used[0], proof.status) == (first, "optimal")
    assert proof.primal == pytest.approx(joint_optimum(X, y, np.ones(30)), rel=1e-6)


def test_the_interior_point_method_stands_behind_the_classifiers():
    for model in LinearSVC(penalty="l1"), LogisticRegression(l1_ratio=1):
        assert plan(model, *table(50, 5)) == ["working_sets", "interior_point", "working_sets"]
    assert plan(LogisticRegression(), *table(50, 5)) == ["Factored", "interior_point", "Factored"]
    assert "interior_point" not in plan(LinearSVR(), *table(50, 5))


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_only_a_tube_with_a_width_can_be_narrowed(epsilon):
    assert ("narrower_tube" in plan(LinearSVR(epsilon=epsilon), *table(50, 5))) == bool(epsilon)


@pytest.mark.parametrize(("n_rows", "gap"), [(2000, 1e-10), (2001, 1e-6)])
@pytest.mark.parametrize("model", [hinge(), LogisticRegression(), LogisticRegression(l1_ratio=1)], ids=repr)
def test_small_problems_get_more_digits(model, n_rows, gap):
    assert model.fit(*table(n_rows, 10)).certificate_.gap <= gap


@pytest.mark.parametrize(
    ("model", "k", "engines"),
    [
        (LogisticRegression(), 2, ["from_sample", "Factored"]),
        (LogisticRegression(), 3, ["Factored"]),
        (LogisticRegression(l1_ratio=1, tol=1e-8), 2, ["from_sample", "Proximal"]),
        (LogisticRegression(l1_ratio=1, tol=1e-8), 3, ["Proximal"]),
        (LinearSVC(), 2, ["from_sample", "Factored"]),
        (hinge(), 2, ["from_sample", "continued_smoothing"]),
        (SVC(kernel="linear", C=np.inf), 2, ["from_sample"]),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_rows", [19_998, 20_004])
def test_blocks_with_rows_that_can_all_be_fetched_and_with_more(model, k, engines, n_rows):
    try:
        import dask.array as da
    except ImportError:
        unavailable("needs Dask")
    X, y = classes(n_rows, 3, k)
    X[:, 0] += 20 * y * isinstance(model, SVC)
    blocks = da.from_array(X, chunks=(7000, -1))
    assert plan(model, blocks, y) == engines
    model.fit(blocks, y)
    if getattr(model, "l1_ratio", 0):
        assert_stationary(model, X, y)
    else:
        (assert_logistic_optimum if hasattr(model, "l1_ratio") else assert_certified)(model, X, y)

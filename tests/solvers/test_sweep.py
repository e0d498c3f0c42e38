"""A short stretch of the exact-arithmetic sweep over the linear engines, and the draws that once went wrong."""

from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import pytest

from tests.conftest import unavailable
from tests.linear_sweep import draw, outcome
from widemargin._fitting import jobs
from widemargin._solvers.solve import solve

# A draw for each engine.
REACHING = {
    2: "working_sets",
    5: "interior_point",
    9: "from_sample",
    11: "Proximal",
    12: "box_sweeps",
    15: "simplex_sweeps",
    16: "lagrangian",
    18: "in_row_space",
    21: "small_lagrangian",
    25: "few_rows",
    54: "smooth_sweeps",
    90: "shared_passes",
    93: "Factored",
    115: "on_near_rows",
    117: "Iterated",
}
ONCE_WRONG = {
    1: "the multipliers left no room for rounding under L1",
    20: "a huge cell damped its whole column under L1",
    42: "the factors that balance the classes were all zero",
    195: "Crammer-Singer's intercepts were damped",
    73: "rounding the intercept spoiled the multipliers under L1",
    410: "a step for more digits lost a model that was good enough",
    152: "conjugate gradients crawled on scaled columns",
}


def judged(seed):
    if (problem := draw(seed)).storage == "Dask" and not find_spec("dask"):
        unavailable("needs Dask")
    return outcome(problem)


@pytest.mark.parametrize("seed", [seed for seed in range(126, 239) if seed % 7 in (0, 1, 4)])
def test_small_nasty_problems_are_certified_truly(seed):
    assert judged(seed) == "optimal"


@pytest.mark.parametrize(("seed", "engine"), REACHING.items())
def test_each_engine_is_certified_truly(seed, engine, used):
    assert judged(seed) == "optimal"
    assert engine in used


@pytest.mark.parametrize("seed", ONCE_WRONG, ids=ONCE_WRONG.values())
def test_what_once_went_wrong(seed):
    assert judged(seed) == "optimal"


@pytest.mark.parametrize("seed", [0, 2, 14, 21, 25, 42])
def test_the_sweep_sees_through_a_certificate_for_other_weights(seed):
    def spoiled(*given, **more):
        found = solve(*given, **more)
        return replace(found, w=1.02 * found.w)

    with patch.object(jobs, "solve", spoiled):
        assert judged(seed) == "false"

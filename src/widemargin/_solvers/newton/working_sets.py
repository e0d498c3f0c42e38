"""The engine for L1 and bounds: Newton's steps on the weights that may be other than zero.

Each round reads all columns once, to estimate the gap and to choose those weights. Massias, Gramfort and Salmon (2018).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._core.types import Floats, Indices, Mask
from widemargin._problems.passes import Point, evaluate
from widemargin._problems.problem import Problem
from widemargin._problems.tally import Slopes
from widemargin._solvers.newton.engine import balanced_multipliers, constant_model, feasible, first_guess
from widemargin._solvers.newton.proximal import Experience, Proximal
from widemargin._solvers.newton.steps import gap_from_gradient, newton_steps
from widemargin._solvers.records import SMALL_PROBLEM, Candidate, Goal, Iterate
from widemargin._solvers.sampling import sample_stride

# A round takes in as many new weights as are in use, and at least this many for each hyperplane.
_FEWEST_NEW = 64
# A weight whose slope is within this share of its price may well come into use.
_CLOSE = 0.8
# A round ends with a step that gains this share of all its gain, if weights had to be left out; and otherwise at the
# second share, unless under the third share of its weights are new. Then it goes on to the end, or for so many steps.
_ROUGH, _FINE, _FEW_NEW, _MAX_STEPS = 0.3, 0.01, 0.05, 25
# From this share of the entries on, all columns are read in place. That keeps the copies, together, within one of X.
_WORTH_COPYING = 0.5
# With this few entries, their room does not matter.
_FEW_ENTRIES = 2**20
# A set that is solved, and still leaves a gap, is solved this much more closely.
_TIGHTENING = 10


def working_sets(problem: Problem[Any], allowance: float, goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    """Ends once it has done the `allowance` of work."""
    past, point = Experience(allowance), evaluate(problem, constant_model(problem), keeps_multipliers=True)
    if start is None and problem.rows.is_dense and sample_stride(problem) > 1:
        start = Candidate(first_guess(problem, Proximal, goal), None)
    if start is not None:
        point = min(point, evaluate(problem, feasible(problem, start.theta), True), key=lambda each: each.value)
    theta, slopes = point.theta.copy(), problem.ridge * point.theta - point.gradient
    is_warm = bool(theta[:-1].any())
    narrow, own_goal = problem, Goal(goal.limits, goal.aim)
    columns: Indices = np.arange(problem.n_columns)
    while past.allowance >= 0:
        is_chosen, share = _chosen(problem, theta, slopes, is_warm)
        wanted = _columns_to_read(problem, np.flatnonzero(is_chosen[:-1].any(axis=1)))
        kept = np.append(wanted, -1)
        if not np.array_equal(wanted, columns):
            narrow = problem  # The last copy is freed first.
            narrow, columns = _on_columns(problem, wanted), wanted
            point = evaluate(narrow, theta[kept], keeps_multipliers=True)
        own_goal.lower_to(goal.aim)
        point, is_solved = _solved(Proximal(narrow, own_goal, is_chosen[kept], past), point, share)
        theta = theta.copy()
        theta[kept] = point.theta

        scales, beta = balanced_multipliers(problem, point)
        slopes = np.vstack([problem.rows.combine(beta), beta.sum(axis=0)])
        gap, shrinkage = gap_from_gradient(problem, theta, problem.ridge * theta - slopes, point.value)
        is_settled = is_solved and not ((np.abs(slopes) > problem.prices.l1) & ~is_chosen).any()
        yield Iterate(
            point.value,
            gap + (1 - scales.min()) ** 2,
            partial(_candidates, theta, scales, beta, shrinkage),
            is_ready=(is_settled and gap <= goal.tol) or None,
        )
        if is_settled:
            own_goal.lower_to(own_goal.aim / _TIGHTENING)


def _candidates(theta: Floats, scales: Floats, beta: Floats, shrinkage: float) -> Iterator[Candidate]:
    """The model's own slopes, and then the engine's, as Newton's method offers them."""
    yield Candidate(theta, Slopes(shrinkage * scales))
    yield Candidate(theta, shrinkage * (beta if theta.shape[1] > 1 else beta[:, 0]))


def _solved(curvature: Proximal, point: Point, share: float) -> tuple[Point, bool]:
    """Until a step adds under `share` to the gain. The flag tells that there is nothing more to gain here."""
    curvature.keeps_multipliers, first = True, point.value
    for count, found in enumerate(newton_steps(curvature, point), 1):
        fall, point = point.value - found.value, found
        if curvature.is_solved(point):
            break
        is_enough = (share and fall < share * (first - point.value)) or count == _MAX_STEPS
        if is_enough or curvature.past.allowance < 0 or curvature.goal.limits.out_of_time():
            return point, False
    return point, True


def _chosen(problem: Problem[Any], theta: Floats, slopes: Floats, is_warm: bool) -> tuple[Mask, float]:
    """The weights in use and those nearest to it; and how roughly they may be solved for."""
    rows, prices, k = problem.rows, problem.prices, theta.shape[1]
    is_used, norms = (theta != 0) | (prices.l1 == 0), np.append(rows.column_norms, 1.0)
    is_used[-1] = True
    if rows.n_columns <= _FEWEST_NEW and rows.size <= SMALL_PROBLEM:  # Choosing would cost more than it saves.
        return is_used | (norms > 0)[:, None], 0.0
    is_blocked = np.where(slopes > 0, prices.upper <= 0, prices.lower >= 0)
    waiting = np.flatnonzero((np.abs(slopes) > _CLOSE * prices.l1) & ~(is_used | is_blocked))
    excess = (np.abs(slopes.ravel()[waiting]) - prices.l1[waiting // k, 0]) / norms[waiting // k]
    room, leaves_out = max(int(is_used.sum()), _FEWEST_NEW * k), False
    if len(waiting) > room:
        order = np.argpartition(-excess, room)
        waiting, excess, leaves_out = waiting[order[:room]], excess[order[:room]], excess[order[room]] > 0
    is_settled = np.count_nonzero(excess > 0) <= _FEW_NEW * is_used.sum() or is_warm
    is_used.ravel()[waiting] = True
    return is_used, _ROUGH if leaves_out else 0.0 if is_settled else _FINE


def _columns_to_read(problem: Problem[Any], columns: Indices) -> Indices:
    rows, columns = problem.rows, columns if len(columns) else np.zeros(1, np.intp)
    most = _WORTH_COPYING * rows.size if rows.size > _FEW_ENTRIES else rows.size
    is_worth_copying = rows.column_counts[columns].sum() < most or rows.n_columns > 8 * len(columns)
    return columns if is_worth_copying else np.arange(rows.n_columns)


def _on_columns(problem: Problem[Any], columns: Indices) -> Problem[Any]:
    if len(columns) == problem.n_columns:
        return problem
    return replace(problem, rows=problem.rows.with_columns(columns), penalty=problem.penalty.on_columns(columns))

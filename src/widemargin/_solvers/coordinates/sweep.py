"""Dual coordinate ascent: the engine for many columns, while the problem is well conditioned.

    maximise  sum conjugate(beta_i) - |X' beta|^2 / 2

A piecewise loss has a box for its multipliers, a formula for the best one, and shrinking: Hsieh, Chang, Lin, Keerthi
and Sundararajan (2008), and Ho and Lin (2012). Any other solves for the row's best score: Yu, Huang and Lin (2011).

A free intercept is the multiplier of sum(beta) = 0. It is handled by an augmented Lagrangian term, as if the rows had
one more constant column, whose centre moves after every sweep.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin._core.compiled import WORK_PER_CALL, compiled, inlined, prefetch
from widemargin._core.shuffling import fixed_seed, shuffle
from widemargin._core.types import TINY, Floats, Indices
from widemargin._operators.access import Storage, add_row, prefetch_row, prefetch_span, row_dot
from widemargin._problems.form import Shape
from widemargin._problems.margin_loss import clip, shrink, unit_box
from widemargin._problems.pointwise import Packed, row_derivatives
from widemargin._problems.problem import Problem
from widemargin._problems.tally import Slopes
from widemargin._solvers.lagrangian.hulls import raise_if_hulls_meet
from widemargin._solvers.lagrangian.incumbent import Incumbent, PrimalDual
from widemargin._solvers.records import Candidate, Goal, Iterate, parameters

# A row is stubborn if it violates by this fraction of the worst violation. Near duplicates tend to be.
_STUBBORN = 0.05
# The next three groups are tuned. Stubborn rows get sweeps of their own while they are under this share of all.
_FEW_STUBBORN = 1 / 8
# The square of the constant column that stands for a free intercept, beside a typical row's: in a box, or not.
_COUPLING, _SMOOTH_COUPLING = 0.06, 0.3
# The first round: its goal for the violation, and its share of the passes. Later goals fall by a factor between these.
_FIRST_GOAL, _FIRST_SHARE, _LEAST_CUT, _MOST_CUT = 0.1, 1 / 8, 0.5, 0.01
# With this few entries, arranging a round takes as long as many sweeps, so a rough goal may fall much further.
_FEW_ENTRIES, _ROUGH = 50_000, 1e-8
# A violation this small beside the residuals is rounding error. The second keeps an empty row's curvature off zero.
_SETTLED, _LEAST_CURVATURE = 1e-15, 1e-100
# Up to this many rows, the numbers kept for each stay in the cache.
_CACHED_ROWS = 20_000
# A step in a box goes this many times as far as is best for its row alone. Any factor below 2 converges.
_RELAXATION = 1.25
# The proof uses a smooth model's own slopes, so that anyone can repeat it. Its gap is about so many times the sweeps'.
# So many sweeps count as a round.
_OWN_SLOPES, _SWEEPS_PER_ROUND = 3.5, 4
# A row's own equation is solved until a step is this share of the whole move, in so many steps at most.
_CLOSE_ENOUGH, _MAX_STEPS = 0.1, 30
# A multiplier that a step moves by under this share is taken to be linear in it, if the step is this short.
_NEARLY_LINEAR, _SHORT_STEP = 0.2, 1.0
# What the sweeps carry from call to call, as positions in one array.
_INTERCEPT, _BETA_SUM, _CUTOFF, _WORST, _GAP, _LOSS = range(6)


class _Ascent:
    """The state of the sweeps. `scores` holds the one that goes with each multiplier, unless the loss has a box."""

    def __init__(self, problem: Problem[Any], w: Floats, b: float, beta: Floats, share: float) -> None:
        rows, loss, is_free = problem.rows, problem.loss, problem.penalty.has_free_intercept
        coupling = (share * problem.typical_square or 1.0) if is_free else float(problem.penalty.constant_square)
        self.w, self.beta, self.scores = w, beta, np.zeros(0 if loss.form.is_piecewise else len(rows))
        self.state = np.array([b if is_free else coupling * beta.sum(), beta.sum(), math.inf, math.inf, 0, 0])
        self.active, self._random = np.arange(len(rows)), fixed_seed()
        self._fixed = (
            rows.storage,
            rows.index,
            rows.squared_norms,
            loss.target,
            loss.weight,
            loss.packed,
            coupling,
            is_free,
        )

    def sweep(self, goal: float, max_visits: int) -> int:
        arrays = self.active, self.beta, self.scores, self.w, self.state, self._random
        count, visits = _sweeps(*self._fixed, goal, max_visits, *arrays)
        self.active = self.active[:count]
        return visits


def smooth_sweeps(problem: Problem[Any], goal: Goal, _start: None) -> Iterator[Iterate]:
    """A sweep costs as much as one product with the Hessian, and often gains a digit."""
    b = float(problem.loss.best_constant()[0])
    ascent = _Ascent(problem, np.zeros(problem.n_columns), b, np.zeros(len(problem.rows)), _SMOOTH_COUPLING)
    w, state, is_first = ascent.w, ascent.state, True

    def candidates() -> list[Candidate]:
        return [Candidate(parameters(w, state[_INTERCEPT]), Slopes())]

    while True:
        passes = ascent.sweep(0.0, 0) / len(problem.rows)
        objective = float(state[_LOSS] + w @ w / 2)
        gap = 1.0 if is_first else _OWN_SLOPES * abs(float(state[_GAP])) / (objective or 1.0)
        yield Iterate(objective, gap if gap < 1 else 1.0, candidates, 1 / _SWEEPS_PER_ROUND, passes)
        is_first = False


def box_sweeps(problem: Problem[Any], budget: float, goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    """Each round sweeps until no row violates by more than a limit, which then falls. `budget` is in passes."""
    rows, loss, incumbent = problem.rows, problem.loss, Incumbent(problem, start)
    if start is not None:
        yield incumbent.iterate(rounds=0, passes=0)
    b = float(incumbent.b)
    if start is None and loss.one_sided and problem.penalty.has_free_intercept:
        # Beside a rare class, most rows then start at rest.
        b = float(loss.weight @ loss.target) / problem.total_weight
    ascent = _Ascent(problem, incumbent.combination.copy(), b, incumbent.beta.copy(), _COUPLING)
    w, beta, state = ascent.w, ascent.beta, ascent.state
    scale = 1.0 if loss.one_sided else float(np.abs(incumbent.residual).mean())
    limit, spent = _FIRST_GOAL * scale, 0.0
    while True:
        allowance, visits, state[_WORST] = (
            min(budget - spent, max(spent, _FIRST_SHARE * budget)) * len(rows),
            0,
            math.inf,
        )
        while visits < allowance and state[_WORST] > limit and not goal.limits.out_of_time():
            visits += ascent.sweep(limit, int(min(allowance - visits, WORK_PER_CALL / rows.row_length)))
        residual, passes = problem.residual(w, state[_INTERCEPT]), visits / len(rows) + 1
        incumbent.offer(pair := PrimalDual(w.copy(), float(state[_INTERCEPT]), residual, beta.copy(), w.copy()))
        raise_if_hulls_meet(incumbent, pair, goal.limits)
        yield incumbent.iterate(passes=passes)

        spent, worst = spent + passes, float(state[_WORST])
        if worst <= _SETTLED * scale:
            return
        deepest_cut = _MOST_CUT**2 if rows.size <= _FEW_ENTRIES and min(worst, limit) > _ROUGH * scale else _MOST_CUT
        # The gap falls as the violations do, or as their square if the loss is smooth.
        wanted = (goal.aim / max(incumbent.gap, TINY)) ** (0.5 if loss.is_smooth else 1.0)
        limit = min(worst, limit) * max(_LEAST_CUT * min(wanted, 1.0), deepest_cut)
        active = np.empty(len(rows), dtype=np.intp)
        ascent.active = active[: _unsettled(residual, beta, loss.target, loss.weight, loss.shape, worst, active)]


@compiled
def _unsettled(
    residual: Floats, beta: Floats, target: Floats, weight: Floats, shape: Shape, cutoff: float, out: Indices
) -> int:
    count = 0
    for i in range(len(beta)):
        if _violation(residual[i], beta[i], target[i], weight[i], shape) >= -cutoff:
            out[count] = i
            count += 1
    return count


@inlined
def _violation(residual: float, beta: float, target: float, weight: float, shape: Shape) -> float:
    """The steepest ascent that the box allows this multiplier. It is negative where a bound holds it in place."""
    _, ridge, epsilon, _ = shape
    lower, upper = unit_box(target, shape)
    slope = residual - ridge * beta / weight
    up = slope - (epsilon if beta >= 0 else -epsilon) if beta < weight * upper else -np.inf
    down = (epsilon if beta > 0 else -epsilon) - slope if beta > weight * lower else -np.inf
    return up if up > down else down


@inlined
def _best_in_box(residual: float, beta: float, target: float, weight: float, shape: Shape, curvature: float) -> float:
    (_, ridge, epsilon, _), (lower, upper) = shape, unit_box(target, shape)
    wanted = shrink(curvature * beta + residual, epsilon) / (curvature + ridge / weight + _LEAST_CURVATURE)
    return clip(wanted, weight * lower, weight * upper)


@inlined
def _best_score(
    loss: Packed, score: float, beta: float, target: float, cost: float, curvature: float
) -> tuple[float, float, float, float]:
    """Solve t = score + curvature (multiplier(t) - beta), by Newton's method within a bracket.

    Returns t and its multiplier; and the multiplier and the loss at the present score.
    """
    value, unit, second = row_derivatives(loss, score, target)
    t, first, excess = score, unit, curvature * (beta - cost * unit)
    low, high, last = min(score, score - excess), max(score, score - excess), math.inf
    for _ in range(_MAX_STEPS):
        step = excess / (1 + curvature * cost * second)
        if abs(step) <= _CLOSE_ENOUGH * abs(t - score):
            break
        if abs(second * step) <= _NEARLY_LINEAR * abs(unit) and abs(step) <= _SHORT_STEP:
            t, unit = t - step, unit + second * step
            break
        is_closing_in = low <= t - step <= high and abs(step) < abs(last) / 2  # Newton's steps alone can go in circles.
        t, last = t - step if is_closing_in else (low + high) / 2, step
        _, unit, second = row_derivatives(loss, t, target)
        excess = t - score - curvature * (cost * unit - beta)
        low, high = (low, t) if excess > 0 else (t, high)
    return t, cost * unit, cost * first, cost * value


@compiled
def _sweeps(
    storage: Storage,
    index: Indices,
    squared_norms: Floats,
    target: Floats,
    weight: Floats,
    loss: Packed,
    coupling: float,
    recentre: bool,
    goal: float,
    max_visits: int,
    active: Indices,
    beta: Floats,
    scores: Floats,
    w: Floats,
    state: Floats,
    random: Indices,
) -> tuple[int, int]:
    """Sweep in random order until no row violates by more than `goal`. Returns the rows left active and the visits."""
    (_, price, shape), has_box = loss, len(scores) == 0
    b, beta_sum, cutoff = state[_INTERCEPT], state[_BETA_SUM], state[_CUTOFF]
    count, visits, worst, is_large = len(active), 0, np.inf, len(beta) > _CACHED_ROWS
    # A sweep covers `span` rows. After a full one, a few stubborn rows may get sweeps of their own, on credit.
    span, credit = count, 0
    while span < count or (visits <= max_visits and worst > goal):
        shuffle(active[:span], random)
        is_full = span == count
        kept, stubborn, largest, gap, total = 0, 0, 0.0, 0.0, 0.0
        for k in range(span):
            i = active[k]
            if is_large:  # Each of these would be a wait for memory, and each must arrive before the next is known.
                later = np.uint64(active[min(k + 12, span - 1)])
                prefetch(index, later)
                prefetch(target, later)
                prefetch(weight, later)
                prefetch(beta, later)
                prefetch(scores, later)
                prefetch(squared_norms, later)
                prefetch_span(storage, index[active[min(k + 7, span - 1)]])
            prefetch_row(storage, index[active[min(k + 3, span - 1)]])
            score, curvature = b + row_dot(storage, index[i], w), squared_norms[i] + coupling
            if has_box:
                violation = _violation(target[i] - score, beta[i], target[i], weight[i], shape)
            else:  # The row's part of the gap is a divergence, which is about half the symmetric one.
                best, updated, own, value = _best_score(loss, score, beta[i], target[i], price * weight[i], curvature)
                gap, total, scores[i] = gap + (own - beta[i]) * (scores[i] - score) / 2, total + value, best
                violation = TINY
            if is_full:  # Shrink: drop the rows that a bound holds firmly, and put the stubborn ones first.
                if violation < -cutoff:
                    continue
                active[kept] = i
                if has_box and violation > _STUBBORN * cutoff:
                    active[kept], active[stubborn] = active[stubborn], i
                    stubborn += 1
                kept += 1
            if violation <= 0:
                continue
            largest = max(largest, violation)
            # Maximise over this one multiplier, and keep w and b in step.
            if has_box:
                updated = _best_in_box(target[i] - score, beta[i], target[i], weight[i], shape, curvature / _RELAXATION)
            change = updated - beta[i]
            beta[i] = updated
            add_row(storage, index[i], change, w)
            b += coupling * change
            beta_sum += change
        visits += span + 1
        if is_full:
            count, cutoff, worst, credit, state[_GAP], state[_LOSS] = kept, largest, largest, kept, gap, total
            span = stubborn if 0 < stubborn < _FEW_STUBBORN * kept else kept
            if recentre:
                b += coupling * beta_sum
        else:
            credit -= span
            if credit <= 0 or largest < _STUBBORN * worst:
                span = count
    state[_INTERCEPT], state[_BETA_SUM], state[_CUTOFF], state[_WORST] = b, beta_sum, cutoff, worst
    return count, visits

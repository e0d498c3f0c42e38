"""The engine for smooth losses: a start from a sample of the rows, and then Newton's steps on them all."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from widemargin._core.types import Floats
from widemargin._problems.margin_loss import MarginLoss, balance_exactly
from widemargin._problems.passes import Point, evaluate
from widemargin._problems.problem import Linear, Problem
from widemargin._problems.tally import Slopes
from widemargin._solvers.newton.steps import Curvature, gap_from_gradient, newton_steps
from widemargin._solvers.records import Candidate, Goal, Iterate
from widemargin._solvers.sampling import one_in, sample_stride

# A sample's fit ends with a step that gains under this share of its objective, or after so many.
_ROUGH_FALL, _MOST_ROUGH_STEPS = 0.01, 30


def newton(problem: Linear, kind: type[Curvature], goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    curvature = kind(problem, goal)
    # A piecewise loss under the ridge hands its multipliers to the user.
    curvature.keeps_multipliers = isinstance(problem.loss, MarginLoss) and problem.penalty.is_ridge
    point = curvature.evaluate(first_guess(problem, kind, goal) if start is None else feasible(problem, start.theta))
    if start is not None and isinstance(problem, Problem) and not point.value <= _at_zero(problem):
        point = curvature.evaluate(first_guess(problem, kind, goal))
    yield from newton_iterates(curvature, point)


def standing_still(problem: Problem[Any], _goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    """For a problem that comes up when time has run out. It costs only the judge's pass."""
    theta = constant_model(problem) if start is None else feasible(problem, start.theta)
    yield Iterate(math.inf, 1.0, lambda: [Candidate(theta, np.zeros(len(problem.rows)))])


def newton_iterates(curvature: Curvature, point: Point) -> Iterator[Iterate]:
    problem, steps = curvature.problem, newton_steps(curvature, point)
    while True:
        yield iterate_at(problem, point, curvature.rounds, curvature.passes)
        curvature.rounds = curvature.passes = 0.0
        if (found := next(steps, None)) is None:
            return
        point = found


def iterate_at(problem: Linear, point: Point, rounds: float = 1.0, passes: float = 1.0) -> Iterate:
    gap, _ = gap_from_gradient(problem, point.theta, point.gradient, point.value)
    return Iterate(point.value, gap, partial(_candidates, problem, point._replace(curvature=None)), rounds, passes)


def constant_model(problem: Linear) -> Floats:
    theta = np.zeros(problem.shape)
    if problem.penalty.has_free_intercept and isinstance(problem, Problem):
        theta[-1] = problem.loss.best_constant()
    return feasible(problem, theta)


def feasible(problem: Linear, theta: Floats) -> Floats:
    return theta if problem.penalty.is_uniform else np.clip(theta, problem.prices.lower, problem.prices.upper)


def _at_zero(problem: Problem[Any]) -> float:
    """The objective of no weights at all, which a start from other data may be far above."""
    if problem.loss.n_scores > 1:
        return problem.loss.C * problem.total_weight * float(np.log(problem.loss.n_scores))
    if not problem.loss.one_sided:
        return float(problem.loss.at(np.zeros(len(problem.rows)))[0].sum())
    return float(problem.loss.take(slice(1)).at(np.zeros(1))[0, 0] / problem.loss.weight[0] * problem.total_weight)


def _candidates(problem: Linear, point: Point) -> Iterator[Candidate]:
    """Under a large offset, rounding the intercept moves the model's own slopes. The engine's are from before that."""
    loss, is_free = problem.loss, problem.penalty.has_free_intercept
    if not (isinstance(loss, MarginLoss) and problem.penalty.is_ridge and len(point.multipliers)):
        scales = loss.balancing_scales(point.flows) if is_free and point.flows is not None else None
        yield Candidate(point.theta, Slopes(scales))
        if isinstance(problem, Problem) and is_free and point.theta.dtype == np.float64:
            beta = balanced_multipliers(problem, evaluate(problem, point.theta, keeps_multipliers=True))[1]
            yield Candidate(point.theta, beta if loss.n_scores > 1 else beta[:, 0])
        return
    beta = loss.balanced(point.multipliers) if is_free else point.multipliers
    if is_free:
        balance_exactly(beta, loss.weight, loss.cap)
    yield Candidate(point.theta, beta)


def balanced_multipliers(problem: Problem[Any], point: Point) -> tuple[Floats, Floats]:
    """The factors that make the point's multipliers sum to zero, if they must; and the result, as a matrix."""
    loss, beta = problem.loss, point.multipliers.reshape(len(problem.rows), -1)
    if not problem.penalty.has_free_intercept:
        return np.ones(max(loss.n_scores, 2)), beta
    scales = loss.balancing_scales(point.flows) if loss.n_scores == 1 else loss.scales_for(beta)
    return (scales, loss.scaled(beta, scales)) if scales.any() else (np.ones(len(scales)), beta)


def first_guess(problem: Linear, kind: type[Curvature], goal: Goal) -> Floats:
    """The first steps only find the rough direction and scale. Where rows are many, a sample can do that."""
    if not isinstance(problem, Problem) or (stride := sample_stride(problem)) == 1:
        return constant_model(problem)
    curvature = kind(one_in(stride, problem), goal)
    point = curvature.evaluate(first_guess(curvature.problem, kind, goal))
    for _, found in zip(range(_MOST_ROUGH_STEPS), newton_steps(curvature, point), strict=False):
        fall, point = point.value - found.value, found
        if fall < _ROUGH_FALL * point.value or goal.limits.out_of_time():
            break
    return point.theta

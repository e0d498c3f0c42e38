"""Newton's method: a direction from some model of the curvature, and a search along it by whole passes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from widemargin._core.types import Array
from widemargin._problems.passes import Point, evaluate
from widemargin._solvers.records import Goal

_MAX_TRIALS = 50
# A step that had to be cut need only have brought the slope down to this share.
_FLAT_AFTER_CUT = 0.9
# A step must gain this share of what its slope promises, give or take so many roundings of the objective.
_ENOUGH, _ROUNDINGS = 1e-4, 16
# A step that is too short grows by a factor between these. One that is too long is cut to at least this share.
_LEAST_GROWTH, _MOST_GROWTH, _DEEPEST_CUT = 1.5, 8, 1e-3
# The judge charges about this many times an unpenalised column's slope, over its size. It is dear to ask in vain.
_REPAIR = 200


class Curvature:
    """A model of the Hessian, which turns a gradient into a direction. It counts the work that is done for it."""

    # A step ends once the slope has fallen to this share. The dearer a direction is, the more a search is worth.
    flatness = 0.5
    keeps_multipliers = False
    # Whether the last step had to be shortened.
    was_cut = False

    def __init__(self, problem: Any, goal: Goal) -> None:
        self.problem, self.goal = problem, goal
        self.passes = self.rounds = 0.0

    def evaluate(self, theta: Array) -> Point:
        self.passes += 1
        return evaluate(self.problem, theta, self.keeps_multipliers)

    def direction(self, point: Point) -> Array:
        raise NotImplementedError

    def learn(self, before: Point, after: Point) -> None:
        """From a step that was taken. `before` is not needed again."""

    def improve(self) -> bool:
        """After a direction that led nowhere, tell whether there is a better one to try."""
        return False


def newton_steps(curvature: Curvature, point: Point) -> Iterator[Point]:
    """Ever lower points, until rounding error stops all progress."""
    while True:
        found = _line_search(curvature, point, curvature.direction(point))
        if found is not None:
            curvature.learn(point, found)
            yield (point := found)
        elif curvature.goal.limits.out_of_time() or not curvature.improve():
            return


class _Trial(NamedTuple):
    step: float
    value: float
    slope: float


def _line_search(curvature: Curvature, point: Point, direction: Array) -> Point | None:
    """A step that meets Wolfe's conditions. Under L1 or bounds none is longer than 1, which keeps the zeros exact."""
    prices = None if curvature.problem.has_smooth_penalty else curvature.problem.prices

    def slope_at(at: Point) -> float:
        slope = float(np.vdot(at.gradient, direction))
        if prices is None:
            return slope
        # The L1 penalty is taken to be linear between the two ends, which overstates it.
        return slope + float((prices.l1 * (np.abs(point.theta + direction) - np.abs(point.theta))).sum())

    first = _Trial(0.0, point.value, slope_at(point))
    if not -math.inf < first.slope < 0:
        return None
    noise = _ROUNDINGS * float(np.finfo(direction.dtype).eps) * point.value
    curvature.was_cut = False
    low, highs, best, step = first, list[_Trial](), None, 1.0
    for _ in range(_MAX_TRIALS):
        theta = point.theta + direction if step == 1 else point.theta + direction.dtype.type(step) * direction
        found = curvature.evaluate(theta if prices is None else np.clip(theta, prices.lower, prices.upper))
        trial = _Trial(step, found.value, slope_at(found))
        # By convexity the objective rose by no more than its last slope says. Any more is rounding in the scores.
        rise = min(trial.value - first.value, step * trial.slope if math.isfinite(trial.value) else math.inf)
        is_lower = rise <= _ENOUGH * step * first.slope + noise
        if is_lower and (trial.value < first.value - noise or trial.slope < -first.slope):
            best = found if best is None or found.value <= best.value else best
            if trial.slope >= (_FLAT_AFTER_CUT if highs else curvature.flatness) * first.slope or (
                prices is not None and step == 1
            ):
                return found
            low = trial
        else:
            highs.append(trial)
        curvature.was_cut = bool(highs)
        step = _next_step(first, low, highs)
        is_lost = -first.slope * step < noise / _ROUNDINGS**3 and len(highs) > 2
        if (
            not low.step < step < (highs[-1].step if highs else math.inf)
            or is_lost
            or curvature.goal.limits.out_of_time()
        ):
            break
    return best


def _next_step(first: _Trial, low: _Trial, highs: list[_Trial]) -> float:
    if not highs:
        root = first.slope / (first.slope - low.slope) if low.slope > first.slope else math.inf
        return low.step * min(max(root, _LEAST_GROWTH), _MOST_GROWTH)
    high = highs[-1]
    width = high.step - low.step
    if len(highs) > 1 and highs[-2].slope > 1.01 * high.slope > 0:
        # Past a kink the slope is linear, so two trials there find its zero, however narrow the valley is.
        root = high.step - high.slope * (highs[-2].step - high.step) / (highs[-2].slope - high.slope)
        if low.step < root < high.step and (len(highs) < 6 or len(highs) % 2):
            return root
    return low.step + width * min(max(_cubic_minimum(low, high), _DEEPEST_CUT if low.step == 0 else 0.1), 0.7)


def _cubic_minimum(low: _Trial, high: _Trial) -> float:
    """As a share of the way from one trial to the other."""
    mean = 3 * (high.value - low.value) / (high.step - low.step) - low.slope - high.slope
    square = mean * mean - low.slope * high.slope
    if not 0 <= square < math.inf or not mean - low.slope + math.sqrt(square) > 0:
        return 0.0
    return -low.slope / (mean - low.slope + math.sqrt(square))


def gap_from_gradient(problem: Any, theta: Array, gradient: Array, value: Any) -> tuple[float, float]:
    """The relative gap that the point's own multipliers would prove; and the factor that L1 would put on them."""
    if problem.penalty.is_ridge:
        # Balancing the multipliers moves X' beta by about their sum times a row.
        weight = (
            1 + problem.median_square / 4 if problem.penalty.has_free_intercept else problem.penalty.constant_square
        )
        excess = (float(np.vdot(gradient, gradient)) + (weight - 1) * float(gradient[-1] @ gradient[-1])) / 2
        return (excess / value if value else 0.0), 1.0
    # A weight at zero whose slope is within its price adds nothing, and on wide rows nearly all are such.
    places = np.flatnonzero(((theta != 0) | ~(np.abs(gradient) < problem.prices.l1)).any(axis=1))
    prices, theta = problem.prices.take(places), theta[places]
    slopes = prices.l2 * theta - gradient[places]
    is_free = prices.is_unpenalised & (prices.lower < theta) & (theta < prices.upper)
    unbalanced = float((np.abs(theta * slopes) * is_free).sum())
    if is_free[places < problem.n_columns].any():
        unbalanced += _REPAIR * float((np.abs(slopes) * is_free / problem.usual_sizes[places, None]).sum())
    slopes[is_free] = 0
    price, along, shrinkage = prices(theta), float(np.vdot(theta, slopes)), prices.shrinkage(slopes, slopes)
    excess, factor = min(
        (price + float(prices.conjugate(each * slopes).sum()) - each * along + (1 - each) ** 2 * (value - price), each)
        for each in {shrinkage, 1.0 if problem.penalty.l2 else shrinkage}
    )
    return ((max(excess, 0.0) + unbalanced) / value if value else 0.0), factor

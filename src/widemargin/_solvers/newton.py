"""Semismooth Newton on the augmented Lagrangian: the solver whose work barely depends on C or on the data's scale.

Each round adds |beta - centre|^2 / (2 sigma) to the dual. That rounds off the loss's kinks, and leaves a primal that
is piecewise quadratic in (w, b), which Newton's method with an exact line search minimises in a few steps. The
multipliers at that minimum are the next centre, and sigma grows. Only rows near the margin have any curvature.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from widemargin._losses import MarginLoss
from widemargin._solvers.bracket import Bracket
from widemargin._solvers.limits import Limits
from widemargin._solvers.line_search import minimise_along
from widemargin._solvers.narrow_newton import descend_narrow, suits_narrow
from widemargin._solvers.newton_system import NewtonSystem
from widemargin._solvers.problem import Iterate, Problem
from widemargin._solvers.smoothed_loss import fill_multipliers, loss_derivatives, mark_near, squared_distance
from widemargin._types import EPSILON, Floats, Indices, Mask

_MAX_STEPS_PER_ROUND = 60
_MAX_ROUNDS = 300
_MAX_IDLE_ROUNDS = 8
# A round ends when the Newton decrement is this fraction of the distance that the multipliers have moved.
_ACCURACY = 0.15


def newton_iterates(problem: Problem, bracket: Bracket, limits: Limits, start: Iterate | None) -> Iterator[Iterate]:
    """Improve on `start`, or else on the bracket's best, until rounding error stops all progress."""
    loss = problem.loss
    system = NewtonSystem(problem.rows, loss.weight, problem.intercept_freedom, limits, rough_steps=6)
    iterate = start or bracket.best
    sigma = _first_sigma(problem, iterate, max(bracket.gap, 1e-4) if start is None else 1e-2)
    accuracy, reach, growth = _ACCURACY, 0.5 * _spread(problem, iterate) if start else math.inf, 3.0
    record_gap, record_size, idle_rounds = math.inf, 0.0, 0
    for _ in range(_MAX_ROUNDS):
        smoothed = _Smoothed(problem, system, iterate, sigma, accuracy, limits)
        previous, iterate = iterate, smoothed.minimum(reach)
        yield iterate

        largest = float(np.abs(iterate.beta / loss.weight).max())
        idle_rounds += 1
        # Multipliers that are still climbing towards their scale are progress, though the gap does not show it yet.
        if bracket.gap < 0.9 * record_gap or 2 * record_size < largest < 1e40 / (problem.typical_square or 1.0):
            record_gap, record_size, idle_rounds = bracket.gap, max(largest, record_size), 0
        if idle_rounds > _MAX_IDLE_ROUNDS or not math.isfinite(largest):
            return
        # Rows far from the margin may move much further than these, but they have far to go.
        move = (iterate.residual - previous.residual)[smoothed.curved]
        reach = 4 * math.sqrt(float(move @ move) / len(move)) if len(move) else math.inf

        if smoothed.steps >= _MAX_STEPS_PER_ROUND and bracket.latest_mismatch > 1:  # Too stiff: back off.
            sigma, iterate = sigma / 3, iterate._replace(beta=previous.beta, combination=previous.combination)
            continue
        if bracket.latest_gap - bracket.latest_mismatch < max(limits.tol, 1e-3 * bracket.latest_gap):
            accuracy *= 0.1  # What is left of the gap comes from the inexact minimum, and a larger sigma won't help.
            if bracket.latest_mismatch > limits.tol and bracket.gap < 0.5:
                sigma /= 1 if idle_rounds < 2 or loss.squared else 10
                continue
        if largest >= loss.cap:
            growth = 9.0 if smoothed.steps <= 2 else 3.0
        else:
            growth = min(10 * growth, 1e3) if smoothed.steps <= 2 else 10.0 if smoothed.steps < 20 else 3.0
        sigma = _next_sigma(loss, sigma, growth, largest / _spread(problem, iterate))


def _spread(problem: Problem, iterate: Iterate) -> float:
    """The size of a typical residual: a multiplier over this has the units of sigma."""
    return 1.0 if problem.loss.one_sided else float(np.abs(iterate.residual).mean()) or 1.0


def _first_sigma(problem: Problem, start: Iterate, gap: float) -> float:
    """Begin from the data's scale where C is far above it, because a stiff problem takes many short steps."""
    loss, spread = problem.loss, _spread(problem, start)
    natural = 1e4 / (problem.typical_square * float(loss.weight.mean()) or 1.0)
    largest = float(np.abs(start.beta / loss.weight).max())
    if loss.squared:
        return _next_sigma(loss, max(natural, largest / spread), 1.0, math.inf)
    return max(min(0.5 * loss.C / spread, natural), 0.5 * largest / spread / math.sqrt(gap))


def _next_sigma(loss: MarginLoss, sigma: float, growth: float, multiplier_scale: float) -> float:
    if loss.squared and 10 * sigma * growth >= loss.C:
        return 1e8 * loss.C  # The loss is smooth already, and needs no more rounding off.
    # Sigma magnifies the residuals' rounding error, which must stay far below the multipliers.
    return min(sigma * growth, max(0.5 * loss.C, 9 * sigma), 1e8 * multiplier_scale or math.inf)


@dataclass
class _Point:
    """Where the minimisation stands, on the rows in play."""

    w: Floats
    b: float
    pressure: Floats
    beta: Floats
    combination: Floats
    beta_sum: float


class _Smoothed:
    """One round's piecewise quadratic problem."""

    def __init__(
        self, problem: Problem, system: NewtonSystem, start: Iterate, sigma: float, accuracy: float, limits: Limits
    ) -> None:
        self.problem, self.system, self.start, self.limits = problem, system, start, limits
        self.sigma, self.accuracy = sigma, accuracy
        self.stiffness = 1 / (problem.loss.ridge + 1 / sigma)
        self.steps = 0
        self.curved: Indices = np.zeros(0, dtype=np.intp)

    def minimum(self, reach: float) -> Iterate:
        """Minimise, with the rows further than `reach` from any curvature frozen for as long as they stay clear."""
        problem, loss, start = self.problem, self.problem.loss, self.start
        pull = start.beta / (loss.weight * self.sigma)
        point = _Point(start.w, start.b, start.residual + pull, start.beta, start.combination, float(start.beta.sum()))
        self._update_multipliers(problem, point)
        in_play = np.zeros(len(pull), dtype=bool)
        for attempt in count():
            mark_near(point.pressure, loss.target, loss.shape, self.stiffness, reach, in_play)
            positions = np.flatnonzero(in_play)
            if not 0 < len(positions) < 0.5 * len(pull) or problem.rows.size < 20_000:
                self._descend(problem, None, point)
                residual = problem.residual(point.w, point.b)
                break
            trial = _Point(
                point.w, point.b, point.pressure[positions], point.beta[positions], point.combination, point.beta_sum
            )
            self._descend(problem.take(positions), positions, trial)
            residual = problem.residual(trial.w, trial.b)
            pressure = residual + pull
            pressure[positions] = trial.pressure
            beta = self._multipliers(problem, pressure)[0]
            thawed = (beta != point.beta) & ~in_play
            surprise = (beta - point.beta)[thawed]
            if float(surprise @ (surprise / loss.weight[thawed])) <= 0.01 * squared_distance(
                beta, start.beta, loss.weight
            ):
                point.beta[positions] = trial.beta
                point.w, point.b = trial.w, trial.b
                break
            # Frozen rows were overrun. Go only as far as helps the whole problem, and bring them into play.
            self._advance(problem, point, trial.w - point.w, trial.b - point.b, point.pressure - pressure)
            self._update_multipliers(problem, point)
            in_play |= thawed
            reach = reach * 2 if attempt < 3 and not self.limits.out_of_time() else math.inf
        return Iterate(point.w, point.b, residual, point.beta, problem.rows.combine(point.beta))

    def _descend(self, problem: Problem, positions: Indices | None, point: _Point) -> None:
        weight = problem.loss.weight
        centre = self.start.beta if positions is None else self.start.beta[positions]
        curved = self._multipliers(problem, point.pressure)[1]
        if suits_narrow(problem.rows, curved):
            theta, pull = np.append(point.w, point.b), np.append(point.combination, point.beta_sum)
            rules = (
                self.stiffness,
                self.accuracy**2 / self.sigma,
                self.accuracy == _ACCURACY,
                _MAX_STEPS_PER_ROUND - self.steps,
            )
            self.steps += descend_narrow(problem, theta, pull, point.pressure, point.beta, centre, curved, *rules)
            point.w, point.b, point.combination, point.beta_sum = (
                theta[:-1],
                float(theta[-1]),
                pull[:-1],
                float(pull[-1]),
            )
            self.curved = np.flatnonzero(curved) if positions is None else positions[curved]
            return
        while self.steps < _MAX_STEPS_PER_ROUND and not self.limits.out_of_time():
            gradient, b_gradient = self._gradient(point)
            where = np.flatnonzero(curved)
            self.curved = where if positions is None else positions[where]
            dw, db = self.system.step(self.curved, self.stiffness, gradient, b_gradient)
            decrement = -(float(gradient @ dw) + b_gradient * db)
            if not decrement > 0:
                return
            change = problem.rows.dot(dw)
            change += db
            step = self._advance(problem, point, dw, db, change)
            self.steps += 1
            before, curved = curved, self._update_multipliers(problem, point)
            objective = problem.penalty(point.w, point.b) + abs(problem.loss.dual_total(point.beta))
            if step == 0 or decrement < EPSILON**2 * objective:
                return
            if step == 1 and np.array_equal(before, curved) and self.accuracy == _ACCURACY:
                return
            if decrement * max(step, 1) < self.accuracy**2 * squared_distance(point.beta, centre, weight) / self.sigma:
                return

    def _gradient(self, point: _Point) -> tuple[Floats, float]:
        problem = self.problem
        b_gradient = problem.intercept_penalty * point.b - point.beta_sum if problem.intercept_freedom else 0.0
        return point.w - point.combination, b_gradient

    def _advance(self, problem: Problem, point: _Point, dw: Floats, db: float, change: Floats) -> float:
        """Move to the minimum along a direction that changes the scores by `change`."""
        loss = problem.loss
        gradient, b_gradient = self._gradient(point)
        initial_slope = float(gradient @ dw) + b_gradient * db
        if not initial_slope < 0:
            return 0.0
        fixed_curvature = 2 * problem.penalty(dw, db)

        def derivatives(step: float) -> tuple[float, float]:
            slope, curvature = loss_derivatives(
                point.pressure, change, step, point.beta, loss.target, loss.weight, loss.shape, self.stiffness
            )
            return initial_slope + step * fixed_curvature + slope, fixed_curvature + curvature

        step = minimise_along(derivatives, initial_slope, 0.03)
        point.w, point.b = point.w + step * dw, point.b + step * db
        point.pressure -= step * change
        return step

    def _multipliers(self, problem: Problem, pressure: Floats) -> tuple[Floats, Mask]:
        loss = problem.loss
        beta, curved = np.empty(len(pressure)), np.empty(len(pressure), dtype=bool)
        fill_multipliers(pressure, loss.target, loss.weight, loss.shape, self.stiffness, beta, curved)
        return beta, curved

    def _update_multipliers(self, problem: Problem, point: _Point) -> Mask:
        beta, curved = self._multipliers(problem, point.pressure)
        change = beta - point.beta
        point.beta = beta
        point.combination = point.combination + problem.rows.combine(change)
        point.beta_sum += float(change.sum())
        return curved

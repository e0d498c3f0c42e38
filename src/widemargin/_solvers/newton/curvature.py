"""Two models of the curvature: a factored Hessian, from a sample of the rows if they are many; and conjugate gradients.

Byrd, Chin, Neveitt and Nocedal (2011) for sampled Hessians, and Lin, Weng and Keerthi (2008) for inexact steps.
The numbers below set only the speed, and are tuned.
"""

import math
from typing import Any

import numpy as np

from widemargin._core.threads import lazy
from widemargin._core.types import Floats
from widemargin._operators.operator import BLAS_SPEED
from widemargin._problems.passes import Point, hessian_at
from widemargin._problems.problem import Problem
from widemargin._solvers.linalg.hessian_system import IterativeSolver, Solver, factored
from widemargin._solvers.linalg.positive_definite import MAX_ORDER, factoring_cost
from widemargin._solvers.newton.memory import Memory
from widemargin._solvers.newton.steps import Curvature, gap_from_gradient
from widemargin._solvers.records import Goal
from widemargin._solvers.sampling import reweigh, sampled

# A sample has between so many rows for each parameter: as many as this share of a pass affords.
_FEWEST_SAMPLES, _MOST_SAMPLES, _SHARE_OF_PASS = 8, 400, 0.6
# Any Hessian that costs less than this is formed exactly, at every step.
_CHEAP_HESSIAN = 3e5
# A factor is renewed after a step that promised this share of the objective, or this share of what the one before did.
_FAR, _SLOW = 0.06, 0.15
# A step that promised under this share leaves the Hessian as it was.
_UNMOVED = 1e-6
# The objective is flat once a step promises under this share.
_FLAT = 1e-8
# The steps that are remembered, and what one counts for against `max_iter` if it needs no new factor.
_MEMORY, _SHARE_OF_ROUND = 12, 0.2
# The range of relative accuracies for conjugate gradients, and what stands out for their preconditioner.
_ROUGHEST, _FINEST, _STANDS_OUT = 0.3, 1e-3, 2
# Damping is this share of the last step's fall over |W|^2, less so many times the ridge, which needs no such help.
_DAMPING, _RIDGES = 0.1, 100


def _row_cost(problem: Problem[Any]) -> float:
    order = math.prod(problem.shape)
    return problem.rows.gram_cost if problem.loss.n_scores == 1 else order * (4 + order / BLAS_SPEED)


def _first_sample(problem: Problem[Any]) -> float:
    order, (_, k) = math.prod(problem.shape), problem.shape
    affordable = _SHARE_OF_PASS * 2 * problem.rows.size * k / _row_cost(problem)
    size = max(_FEWEST_SAMPLES * order, min(affordable, _MOST_SAMPLES * order), _CHEAP_HESSIAN / _row_cost(problem))
    return size if 2 * size < len(problem.rows) else max(size, len(problem.rows))


def hessian_cost(problem: Problem[Any], size: float | None = None) -> float:
    """Of forming and factoring it. A sample of dense rows is multiplied in float32, at twice the speed."""
    size, rows = size or _first_sample(problem), problem.rows
    speed = 2 if rows.is_dense and problem.loss.n_scores == 1 and size < len(rows) else 1
    return min(size, len(rows)) * _row_cost(problem) / speed + factoring_cost(math.prod(problem.shape))


class Factored(Curvature):
    """L-BFGS on top of a factor, which is renewed, from a larger sample, whenever steps stop shrinking fast."""

    def __init__(self, problem: Any, goal: Goal) -> None:
        super().__init__(problem, goal)
        self.size = _first_sample(problem) if isinstance(problem, Problem) else math.inf
        # On blocks a pass is dear, and brings the Hessian with it. In memory it may be cheaper than a small Hessian.
        self.flatness = 0.2 if isinstance(problem, Problem) and self._is_always_renewed else 0.6
        self._solve: Solver | None = None
        self._diagonal: Floats | None = None
        self._memory, self._promised, self._is_exact = Memory(_MEMORY), [math.inf, math.inf], False

    def direction(self, point: Point) -> Floats:
        self.rounds += _SHARE_OF_ROUND
        if self._solve is None or self._is_due(point):
            self._solve, self._memory.pairs = self._factor(point), []
            self.rounds += 1 - _SHARE_OF_ROUND
        direction = -self._memory.times(point.gradient, self._solve)
        self._promised = [self._promised[1], -float(np.vdot(point.gradient, direction))]
        return direction

    def learn(self, before: Point, after: Point) -> None:
        self._is_exact = False
        if not self._is_always_renewed:
            self._memory.remember(after.theta - before.theta, after.gradient - before.gradient)

    def improve(self) -> bool:
        was_best, self.size, self._solve = self._is_exact, math.inf, None
        return not was_best

    @lazy
    def _is_always_renewed(self) -> bool:
        problem = self.problem
        return not isinstance(problem, Problem) or hessian_cost(problem, math.inf) <= _CHEAP_HESSIAN

    def _is_due(self, point: Point) -> bool:
        before, last = self._promised
        if self._is_always_renewed:
            return not isinstance(self.problem, Problem) or last > min(_UNMOVED * point.value, _UNMOVED**0.5 * before)
        cost = hessian_cost(self.problem, self.size) / self._of_pass
        if last > _FAR * point.value:
            return 2 * (1 + len(self._memory.pairs)) >= cost
        if self.goal.aim < _FLAT**1.5 and last < _UNMOVED * point.value and self.size < math.inf:
            self.size = math.inf  # Many more digits are wanted, and the exact Hessian doubles them at each step.
            return True
        if last < _FLAT * point.value and (self.was_cut or last > before):
            # What is left of the gap lies along directions so steep that only exact steps, with no memory, can see it.
            self._is_always_renewed = True
            return True
        if self.was_cut and cost <= 3:
            self.size *= 1.5
            return True
        is_slow = len(self._memory.pairs) > 1 and last > _SLOW * before
        # A factor that costs many passes must first have had a fair share of that many steps.
        if is_slow and 4 * len(self._memory.pairs) >= cost:
            self.size *= 2
            return True
        return len(self._memory.pairs) >= _MEMORY

    @lazy
    def _of_pass(self) -> float:
        return 2 * self.problem.rows.size * self.problem.loss.n_scores

    def _factor(self, point: Point) -> Solver:
        problem, self._is_exact = self.problem, True
        if not isinstance(problem, Problem):
            return factored(point.curvature, problem.ridge, problem.held)
        hessian = hessian_at(problem, point)
        if self._is_always_renewed:
            return factored(hessian.matrix(), problem.ridge, problem.held)
        self.passes += hessian_cost(problem, self.size) / self._of_pass
        if self.size >= len(problem.rows) and self.size > 4 * _first_sample(problem):
            return factored(hessian.matrix(), problem.ridge, problem.held, threads=problem.rows.threads)
        if self.was_cut and self._diagonal is not None:
            reweigh(problem, self._diagonal)
        precision = np.float32 if problem.rows.is_dense else np.float64  # Only BLAS gains by it.
        self._is_exact, matrix = False, sampled(hessian, problem, self.size).matrix(precision)
        if hessian.n_scores == 1:
            self._diagonal = matrix.diagonal().astype(np.float64)
        if not np.isfinite(matrix.diagonal()).all():
            self.size, self._is_exact, matrix = math.inf, True, hessian.matrix()
        return factored(matrix, problem.ridge, problem.held, float(np.finfo(matrix.dtype).eps), problem.rows.threads)


class Iterated(Curvature):
    """Each system is solved about as accurately as Newton's own error, and no better than the aim requires."""

    flatness = 0.3

    def __init__(self, problem: Any, goal: Goal) -> None:
        super().__init__(problem, goal)
        self._solver = IterativeSolver(problem.held, goal.limits, _STANDS_OUT)
        self._accuracy, self._damping, self._last_solve = _ROUGHEST, 0.0, 0.0

    def direction(self, point: Point) -> Floats:
        problem, solver, hessian = self.problem, self._solver, hessian_at(self.problem, point)
        self.rounds += 1
        if math.prod(problem.shape) <= MAX_ORDER and hessian_cost(problem, math.inf) < self._last_solve:
            return -factored(hessian.matrix(), problem.ridge, problem.held, threads=problem.rows.threads)(
                point.gradient
            )
        # Damping keeps a step from running off where an inexact system misses some curvature.
        ridge, before = (
            problem.ridge + np.append(np.full(problem.n_columns, self._damping), 0)[:, None]
            if self._damping
            else problem.ridge,
            solver.work,
        )
        direction = solver.solve(hessian, ridge, -point.gradient, self._accuracy)
        self._last_solve = solver.work - before
        self.passes += self._last_solve / (2 * problem.rows.size * problem.loss.n_scores)
        return direction

    def learn(self, before: Point, after: Point) -> None:
        fall, length = max(before.value - after.value, 0.0), float(np.vdot(after.theta[:-1], after.theta[:-1]))
        self._damping = max(0.0, 2 * _DAMPING * fall / (length or math.inf) - _RIDGES * float(self.problem.ridge[0, 0]))
        gap, _ = gap_from_gradient(self.problem, after.theta, after.gradient, after.value)
        required = _ROUGHEST * math.sqrt(self.goal.aim / gap) if gap > 0 else 0.0
        self._accuracy = min(_ROUGHEST, max((2 * fall / (after.value or 1.0)) ** 0.25, required, _FINEST))

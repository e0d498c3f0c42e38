"""Newton's steps on a likelihood, measured in standard errors: for Firth's fit, and for profiles.

Firth (1993) takes half the log determinant of the information off the loss. Heinze and Schemper (2002) showed that this
keeps all coefficients finite.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from widemargin._core.certificate import Status
from widemargin._core.limits import Limits
from widemargin._core.types import Array, Floats
from widemargin._problems.information import Span, information_at
from widemargin._problems.passes import Point, evaluate
from widemargin._problems.problem import Problem
from widemargin._solvers.newton.memory import Memory
from widemargin._solvers.newton.steps import Curvature, newton_steps
from widemargin._solvers.records import Goal

_MEMORY = 8
# A plain likelihood's information changes slowly, and is renewed after so many steps.
_STEPS_PER_HESSIAN = 4


class Likelihood(Curvature):
    """The unpenalised loss, or Firth's, on the parameters that `span` covers.

    A point's `curvature` is its covariance, the inverse of its information, where that is known.
    """

    flatness = 0.9

    def __init__(self, problem: Problem[Any], span: Span, is_firth: bool, limits: Limits) -> None:
        super().__init__(problem, Goal(limits, limits.tol))
        self.span, self.is_firth = span, is_firth
        self._memory, self._age = Memory(_MEMORY), 0
        self._covariance: Floats = np.zeros(0)
        self._held: Floats | None = None

    def evaluate(self, theta: Array) -> Point:
        point = evaluate(self.problem, theta, keeps_multipliers=True)
        if not self.is_firth:
            return point
        root, log_determinant = self._root(point)
        if root is None:
            return point._replace(value=math.inf)
        rows, loss, variances = self.problem.rows, self.problem.loss, np.empty(len(point.curvature))

        def visit(part: slice, whitened: Floats, _: Floats) -> None:
            whitened += root[-1]
            np.einsum("ij,ij->i", whitened, whitened, out=variances[part])

        rows.sweep(np.ascontiguousarray(root[:-1]), visit, 0)
        # Each row's leverage, times one half less its probability.
        adjustment = point.curvature * variances * (point.multipliers / loss.weight - loss.target / 2)
        gradient = point.gradient - np.append(rows.combine(adjustment), adjustment.sum())[:, None]
        return Point(
            theta, point.value - log_determinant / 2, gradient, None, point.multipliers + adjustment, root @ root.T
        )

    def _root(self, point: Point) -> tuple[Floats | None, float]:
        """A factor of the covariance, and the log determinant of the information."""
        basis = self.span.basis
        factor, failed = lapack.dpotrf(basis.T @ information_at(self.problem, point) @ basis)
        if failed or not np.isfinite(factor).all():
            return None, -math.inf
        return basis @ lapack.dtrtri(factor)[0], 2 * float(np.log(factor.diagonal()).sum()) - self.span.log_determinant

    def minimum(self, point: Point, covariance: Floats, held: Floats | None = None) -> tuple[Point, Status, int]:
        """From a point near which `covariance` holds, with the combination `held` of the parameters kept as it is.

        It is stationary once a Newton step is under `limits.tol` standard errors. The last result counts the steps.
        """
        self._covariance, self._held, self._memory.pairs, self._age = covariance, held, [], 0
        steps, limits, count = newton_steps(self, point), self.goal.limits, 0
        while (length := self.step_length(point)) > limits.tol:
            if count and (stopped_by := limits.after_round(count, min(length, 1.0))):
                return point, stopped_by, count
            if (found := next(steps, None)) is None:
                return point, Status.STALLED, count
            point, count = found, count + 1
        return point, Status.STATIONARY, count

    def step_length(self, point: Point) -> float:
        self._covariance = point.curvature if self.is_firth else self._covariance
        step = self._solved(point.gradient)
        return math.sqrt(abs(float(np.vdot(self._free_part(point.gradient), step))))

    def direction(self, point: Point) -> Array:
        self._age += 1
        if not self.is_firth and self._age % _STEPS_PER_HESSIAN == 0 and (root := self._root(point)[0]) is not None:
            self._covariance, self._memory.pairs = root @ root.T, []
        return -self._memory.times(point.gradient, self._solved)

    def learn(self, before: Point, after: Point) -> None:
        self._memory.remember(after.theta - before.theta, after.gradient - before.gradient)

    def improve(self) -> bool:
        had_memory, self._memory.pairs = bool(self._memory.pairs), []
        return had_memory

    def _free_part(self, gradient: Array) -> Array:
        """The gradient, less what the held combination's multiplier takes up."""
        if self._held is None:
            return gradient
        along = self._covariance @ self._held
        return gradient - (along @ gradient.T.ravel() / (along @ self._held)) * self._held.reshape(-1, len(gradient)).T

    def _solved(self, gradient: Array) -> Array:
        step = self._covariance @ self._free_part(gradient).T.ravel()
        return np.ascontiguousarray(step.reshape(-1, len(gradient)).T)

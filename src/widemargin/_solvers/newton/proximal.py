"""Newton's direction under L1 or bounds: to the minimum of the penalty plus a quadratic model of the loss.

Yuan, Ho and Lin (2012).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin._core.compiled import compiled
from widemargin._core.threads import lazy
from widemargin._core.types import TINY, Floats, Mask
from widemargin._operators import Operator
from widemargin._problems.passes import Point, hessian_at
from widemargin._problems.problem import Problem
from widemargin._solvers.linalg.positive_definite import MAX_ORDER, factoring_cost
from widemargin._solvers.newton.quadratic import ByColumns, ByGram, Quadratic
from widemargin._solvers.newton.steps import Curvature
from widemargin._solvers.records import Goal

# Damping keeps a coordinate from moving its rows' scores by much more than the first number, where the loss is too
# flat to. It vanishes with the violations, but for the second share of a typical curvature.
_REACH, _LEAST_DAMPING = 3.0, 1e-12
# A step that gains this share of what its slope promises was held back by damping alone. The reach then grows by the
# factor, and shrinks by it after a step that went too far.
_STRAIGHT, _REACH_FACTOR = 0.8, 5
# A gap this small beside the penalty is asked for the sake of the weights' own digits.
_POLISHING = 1e-9
# The range of relative accuracies to which models are minimised; and the share of the aim that violations may leave.
_ROUGHEST, _FINEST, _SHARE_OF_AIM = 0.2, 0.02, 0.3
# In passes over the working set: what coordinate descent is expected to need. Any Hessian below the second is formed.
_PASSES_BY_COLUMNS, _CHEAP = 30, 3e5
# A pass by columns takes this many units for each entry, and so many more in Python.
_PASS_COST, _PASS_SET_UP = 2, 1e5
# A row is long past this many times the usual squared length.
_LONG = 1e3
# A Hessian serves again after a step that gained under this share of the objective, and of what the last step did.
_UNMOVED, _FAST = 3e-3, 0.03


@dataclass
class Experience:
    """What one working set's steps pass on to the next's.

    `allowance` is the work that is left before another engine takes over, in units of one entry of a pass.
    """

    allowance: float = math.inf
    prefers_gram: bool = False
    reach: float = _REACH


class Proximal(Curvature):
    """Moves the parameters that are `is_free`, or all."""

    flatness = 0.9

    def __init__(self, problem: Any, goal: Goal, is_free: Mask | None = None, past: Experience | None = None) -> None:
        super().__init__(problem, goal)
        (width, k), prices = problem.shape, problem.prices
        is_free = np.broadcast_to(prices.lower < prices.upper, problem.shape) & (True if is_free is None else is_free)
        self.places, self.past, self._accuracy = is_free.T.nonzero(), past or Experience(), _ROUGHEST
        self._is_free, self._squares = is_free, np.zeros(0)
        self.l1, self.l2, self.lower, self.upper = (each[self.places[1], 0] for each in prices)
        self._sizes: Floats = np.ones(len(self.l1))
        self.pass_cost, self.gram_cost, self._fall = math.inf, 0.0, math.inf
        self._gram: Floats | None = None
        if isinstance(problem, Problem):
            rows = problem.rows
            self.pass_cost = float(np.append(rows.column_counts, len(rows))[self.places[1]].sum())
            forming = k * (k + 1) / 2 * (len(rows) * rows.gram_cost + 2 * width**2)
            fits = max(len(self.l1), width) <= MAX_ORDER
            self.gram_cost = forming + factoring_cost(len(self.l1)) if fits else math.inf

    def is_solved(self, point: Point) -> bool:
        """Whether the violations would leave no more than the gap that is aimed at."""
        return bool((self._violations(point) <= self._goals(point)).all())

    def direction(self, point: Point) -> Floats:
        self.rounds += 1
        x, direction = point.theta.T[self.places], np.zeros(point.theta.shape)
        direction.T[self.places] = self._minimum_of_model(point, x) - x if len(x) else 0
        return direction

    def learn(self, before: Point, after: Point) -> None:
        self._accuracy = min(_ROUGHEST, max(abs(1 - after.value / before.value) ** 0.25, _FINEST))
        fall, self._fall = self._fall, before.value - after.value
        if self.was_cut or self.gram_cost < _CHEAP or not self._fall <= min(_UNMOVED * after.value, _FAST * fall):
            self._gram = None
        saving = float((self.problem.prices.l1 * (np.abs(before.theta) - np.abs(after.theta))).sum())
        promised = saving + float(np.vdot(before.gradient, before.theta - after.theta))
        if self.was_cut:
            self.past.reach = max(self.past.reach / _REACH_FACTOR, _REACH)
        elif before.value - after.value > _STRAIGHT * promised:
            self.past.reach = min(self.past.reach * _REACH_FACTOR, 1 / _LEAST_DAMPING)

    def _violations(self, point: Point) -> Floats:
        """The distance of each slope from those that the penalty and the bounds allow."""
        x, slope = point.theta.T[self.places], point.gradient.T[self.places]
        _to_violations(x, self.l1, self.lower, self.upper, slope)
        return slope

    def _goals(self, point: Point) -> Floats:
        """Under L1 alone the gap is linear in the violations. A squared part makes it quadratic."""
        size, gap, penalty = (
            np.abs(point.theta.T[self.places]),
            _SHARE_OF_AIM * self.goal.aim * point.value,
            self.problem.penalty,
        )
        goal = gap / max(float(size.sum()), gap / (penalty.l1 or 1.0), TINY)
        if gap >= _POLISHING * float(size @ (self.l1 + self.l2 / 2 * size)):
            goal = max(goal, math.sqrt(2 * gap * penalty.l2 / max(len(size), 1)) / 4)
        # Balancing the multipliers turns an unpenalised slope into slopes along the other columns, by their sizes.
        return goal * np.where(self.l1 + self.l2 > 0, 1.0, self._sizes / self._sizes.max(initial=TINY))

    def _minimum_of_model(self, point: Point, x: Floats) -> Floats:
        """By columns, until that has cost as much as forming the Hessian would."""
        problem, past, limits = self.problem, self.past, self.goal.limits
        hessian = hessian_at(problem, point) if isinstance(problem, Problem) else None
        damping = self._damping(point, hessian)
        slope, goals = point.gradient.T[self.places] - (self.l2 + damping) * x, self._goals(point) / 2
        model = Quadratic(x, slope, self.l1, self.l2 + damping, self.lower, self.upper, goals)
        is_gram_due = self.gram_cost <= _CHEAP + _PASSES_BY_COLUMNS * self.pass_cost or past.prefers_gram
        if hessian is not None and (self.gram_cost == math.inf or not is_gram_due):
            search = ByColumns(model, self._columns, self.places, hessian)
            is_done = search.minimise(self._accuracy, min(self.gram_cost, past.allowance) / self.pass_cost, limits)
            past.allowance -= search.passes * (_PASS_COST * self.pass_cost + _PASS_SET_UP)
            if is_done or self.gram_cost == math.inf or past.allowance < 0:
                return search.x
            x, past.prefers_gram = search.x, True
        if hessian is None:
            self._gram = point.curvature[np.ix_(*[self._is_free.T.ravel()] * 2)]
        elif self._gram is None:
            self._gram, past.allowance = hessian.among(self._is_free), past.allowance - self.gram_cost
        direct = ByGram(model, self._gram.copy(), x)
        x = direct.minimum(self._accuracy, past.allowance, limits)
        past.allowance -= direct.work
        return x

    def _damping(self, point: Point, hessian: Any) -> Floats:
        """A column's size is that of its entries in the curved rows, so a huge cell counts only in one of those."""
        columns = self.places[1]
        if hessian is None:
            diagonal = point.curvature.diagonal().reshape(point.theta.shape[::-1]).mean(axis=0)
            self._squares = diagonal[columns] + TINY
            self._sizes = np.sqrt(self._squares / (diagonal[-1] + TINY))
        elif not len(self._squares) or self._has_long_rows:  # Otherwise the sizes hardly depend on the curvature.
            rows, weights = hessian.rows, hessian.diagonal.mean(axis=1)
            mean = float(weights.mean()) or self.problem.loss.C * self.problem.total_weight / len(rows)
            # A column whose rows have no curvature at all keeps a size, from those of usual length.
            weights = weights + 1e-3 * mean / np.maximum(rows.squared_norms / (self.problem.median_square or 1.0), 1)
            self._squares = np.append(rows.column_squares(weights), weights.sum())[columns] + TINY
            mass = weights.sum() if rows.is_dense else np.append(rows.column_weights(weights), weights.sum())[columns]
            self._sizes = np.sqrt(self._squares / (mass + TINY))
        violations = self._violations(point) / self._sizes
        typical = np.partition(violations, len(violations) // 2)[len(violations) // 2]
        return _LEAST_DAMPING * self._squares + self._sizes**2 * np.maximum(violations, typical) / self.past.reach

    @lazy
    def _has_long_rows(self) -> bool:
        return bool(self.problem.rows.squared_norms.max() > _LONG * self.problem.median_square)

    @lazy
    def _columns(self) -> Operator:
        return self.problem.rows.transposed()


@compiled
def _to_violations(x: Floats, l1: Floats, lower: Floats, upper: Floats, slopes: Floats) -> None:
    for j in range(len(x)):
        up = -slopes[j] - (-l1[j] if x[j] < 0 else l1[j]) if x[j] < upper[j] else 0.0
        down = slopes[j] + (l1[j] if x[j] > 0 else -l1[j]) if x[j] > lower[j] else 0.0
        slopes[j] = max(up, down, 0.0)

"""The interior-point method's systems, by conjugate gradients over a factor.

The factor covers the parameters that the rows hold more firmly than their own ridge does. In the end those are the
weights in use. If they are too many, the classes are factored apart, or the loosest are left out.
"""

import math
from typing import Any

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.threads import in_parallel
from widemargin._core.types import EPSILON, TINY, Floats, Mask
from widemargin._operators.operator import BLAS_SPEED, passes_for
from widemargin._problems.hessian import Hessian
from widemargin._problems.problem import Problem
from widemargin._solvers.linalg.hessian_system import Solver
from widemargin._solvers.linalg.positive_definite import cholesky_solver, conjugate_gradients, factoring_cost

# The largest order that is factored. It takes 650 MB, or half of that in float32.
MOST_FACTORED = 9000
# The rest are tuned. Up to the first order, nothing is left out. From the second on, factors begin in float32.
_FEW, _WORTH_FLOAT32 = 400, 600
# A parameter is loose if the rows give it under this share of its ridge.
_LOOSE = 0.3
# A factor is of help for problems of up to this many times the largest order.
_BEYOND = 1.5
# A solve is cheap below the first share of a factorisation. If all exceed the second, float32 is to blame.
_CHEAP, _SPOILT = 0.3, 1.5
# The diagonal is raised by so many roundings. A large factorisation is this many times as quick as `factoring_cost`.
_ROUNDINGS, _SPEED = 2, 4
# At first so many parameters are factored. That grows by the factor while products cost more than the factorisation.
_FIRST, _GROWTH = 1000, 1.25
# Conjugate gradients: their accuracy, and their most steps.
_ACCURACY, _MAX_STEPS = 1e-3, 200
# The steps that the method usually takes; the passes in each; and what Python adds, in units of one entry of a pass.
_USUAL_STEPS, _PASSES, _SET_UP = 15, 30, 1.5e6
# The units that each claim takes in a pass.
_PER_CLAIM = 20


def interior_cost(problem: Problem[Any]) -> float:
    """Of the whole method, in units of one entry of a pass. It is infinite where no factor would be of much help."""
    rows, (width, k) = problem.rows, problem.shape
    order = min(width * k, len(rows) * max(k - 1, 1))
    if min(order, width * k**0.5) > _BEYOND * MOST_FACTORED:
        return math.inf
    order = min(order, MOST_FACTORED)
    forming = max(k - 1, 1) * len(rows) * rows.gram_cost * min(1, order / width) ** 2
    passes = _PASSES * (passes_for(k) * rows.size + _PER_CLAIM * k * len(rows))
    return _USUAL_STEPS * (forming + factoring_cost(order) / _SPEED + passes + _SET_UP)


class System:
    """`diagonal` is that of the present Hessian."""

    def __init__(self, problem: Problem[Any], limits: Limits) -> None:
        self.rows, self.limits, (width, k) = problem.rows, limits, problem.shape
        self.may_move = np.repeat(np.append(self.rows.column_norms > 0, True)[:, None], k, axis=1)
        self.may_move[problem.held] = False
        if k > 1 and problem.penalty.has_free_intercept:  # Only their differences count.
            self.may_move[-1, 0] = False
        # With rows enough to hold every parameter, leaving some out is of no use.
        self._most = width * k if width < 2 * len(self.rows) and self.rows.is_dense else _FIRST
        self._dtype: Any = np.float32 if width * k >= _WORTH_FLOAT32 else np.float64
        self._factors: list[tuple[Any, Solver]] = []
        self._is_short, self._work, self._factoring, self._solves = False, 0.0, math.inf, 0

    @property
    def is_quick(self) -> bool:
        """Whether one more solve costs little beside a new factor."""
        return self._work < _CHEAP * self._solves * (self._factoring + _SET_UP)

    def renew(self, weights: Floats, ridge: Floats) -> None:
        """For a `Hessian` with these weights. If the last factor served badly, this one is larger, or finer."""
        excess = self._work / (self._factoring + _SET_UP)
        if excess > 1 and self._is_short:
            self._most = int(self._most * max(_GROWTH, min(excess ** (1 / 3), 2)))
        elif excess > _SPOILT:
            self._dtype = np.float64
        self._hessian, self._ridge, self._factors, self._work, self._solves = (
            Hessian(self.rows, weights),
            ridge,
            [],
            0,
            0,
        )
        by_class, k = np.ascontiguousarray(self._hessian.diagonal.T), ridge.shape[1]
        self.diagonal = np.transpose([np.append(self.rows.column_squares(each), each.sum()) for each in by_class])
        self._scaling = self.may_move / (self.diagonal + ridge + TINY)
        firmness = self.may_move * self.diagonal / (ridge + TINY)
        firmness *= firmness > _LOOSE * (firmness.size > _FEW)
        if k > 1 and min(int(np.count_nonzero(firmness)), self._most) > MOST_FACTORED:

            def own_factor(c: int) -> tuple[Any, Solver]:
                kept, own = _firmest(firmness[:, [c]], int(MOST_FACTORED / k**0.5)), Hessian(alone, by_class[c])
                return (np.flatnonzero(kept), c), _factored(own, ridge[:, [c]], kept, self._dtype)

            alone = self.rows.on_threads(1)
            self._factors = in_parallel(own_factor, range(k), self.rows.threads)
        else:
            kept = _firmest(firmness, min(self._most, MOST_FACTORED))
            self._factors = [(kept.T.nonzero()[::-1], _factored(self._hessian, ridge, kept, self._dtype))]
        orders = [len(places[0]) for places, _ in self._factors]
        self._is_short = sum(orders) < int(np.count_nonzero(firmness))
        self._factoring = (
            sum(map(factoring_cost, orders)) / _SPEED + (k - 1) * self.rows.size * (max(orders) / k) / BLAS_SPEED
        )
        self._of_product = 2 * self.rows.size * passes_for(k) + sum(order**2 for order in orders) / 3

    def solve(self, right: Floats, allowance: float) -> Floats:
        """The residual stays in the multipliers, and may cost their objective no more than `allowance`."""
        self._solves += 1
        prices = self.may_move / (np.where(self._ridge > 0, self._ridge, self.diagonal) + TINY)

        def is_tolerable(residual: Floats) -> bool:
            return bool(np.vdot(residual, prices * residual) <= allowance)

        given = self._times, right, self._precondition
        return conjugate_gradients(*given, _ACCURACY, self.limits, _MAX_STEPS, is_tolerable)

    def _times(self, direction: Floats) -> Floats:
        self._work += self._of_product
        return self._hessian.times(direction) + self._ridge * direction

    def _precondition(self, right: Floats) -> Floats:
        rough = right * self._scaling
        for places, solve in self._factors:
            rough[places] = solve(right[places])
        return rough


def _firmest(firmness: Floats, most: int) -> Mask:
    kept = firmness > 0
    if np.count_nonzero(kept) > most:
        kept.flat[np.argpartition(firmness, -most, axis=None)[:-most]] = False
    return kept


def _factored(hessian: Hessian, ridge: Floats, kept: Mask, dtype: Any) -> Solver:
    if not kept.any():
        return np.copy
    matrix, is_spoilt = hessian.among(kept, dtype), False
    diagonal = matrix.diagonal() + ridge.T[kept.T]

    def fill(space: Floats) -> None:
        """The factor takes the matrix's place, which is made again in the rare case that it fails."""
        nonlocal is_spoilt
        if is_spoilt:
            space[:] = hessian.among(kept, dtype)
        np.fill_diagonal(space, diagonal)
        is_spoilt = True

    noise = (30 * EPSILON + _ROUNDINGS * np.finfo(matrix.dtype).eps) * diagonal
    return cholesky_solver(fill, noise, matrix, hessian.rows.threads)

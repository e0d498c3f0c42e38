"""The linear system of a Newton step on a regularised loss.

With row curvatures D, intercept penalty p and gradient (g, g_b), the step solves

    (I + X' D X) dw + X' D 1 db = -g
    1' D X dw + (1' D 1 + p) db = -g_b.

It is solved over the columns, over the rows that have curvature, or by conjugate gradients, whichever is cheapest.
"""

import math

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import EPSILON, Floats, Indices, Mask
from widemargin._operators import Operator
from widemargin._problems.hessian import Hessian
from widemargin._solvers.lagrangian.column_system import ColumnSystem
from widemargin._solvers.linalg.hessian_system import IterativeSolver
from widemargin._solvers.linalg.positive_definite import MAX_ORDER, cholesky_solver, factoring_cost

# Tuned, in units of one entry of a pass. Solving over rows: its passes and its set-up. Conjugate gradients: the passes
# in a solve, and the cost of each column in one.
_ROW_PASSES, _ROW_SET_UP, _ITERATIVE_PASSES, _COLUMN_COST = 4, 1e5, 400, 4
# The rounding error, beside the ridge, that products of rows may have; and the accuracy of an iterative step.
_ROW_ERROR, _ITERATIVE_TOL = 1e-4, 0.02
# A sample of the curved rows has at least this many for each column. It is taken if they are dear, and twice as many.
_SAMPLE_PER_COLUMN = 4
# Knuth's multiplicative hash. It picks the same rows at each step.
_HASH = 0x9E3779B1
# A column stands out if its curvature is this many times a typical row's.
STANDS_OUT = 2


class NewtonSystem:
    """Solves successive systems in which the curvature is `stiffness * weight` on some rows and zero on the rest."""

    def __init__(
        self, rows: Operator, weight: Floats, intercept_ridge: float, limits: Limits, rough_steps: int = 0
    ) -> None:
        self.rows, self.weight, self.intercept_ridge, self.limits = rows, weight, intercept_ridge, limits
        self.rough_steps = rough_steps
        self._columns = ColumnSystem(rows, weight)
        self._row_products = _RowProducts(rows)
        self._space, self._last_solve = np.empty(0), 0.0

    def direction(self, positions: Indices | None, curved: Mask, stiffness: float, gradient: Floats) -> Floats:
        """For the rows at `positions`, or all, and a gradient whose last entry is the intercept's."""
        members = np.flatnonzero(curved) if positions is None else positions[curved]
        return np.append(*self.step(members, stiffness, gradient[:-1], float(gradient[-1])))

    def step(self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float) -> tuple[Floats, float]:
        rows, count = self.rows, len(curved)
        penalty = self.intercept_ridge
        if count == 0:
            return -gradient, -b_gradient / (penalty or stiffness * float(self.weight.mean()))
        by_columns = factoring_cost(rows.n_columns) if rows.n_columns <= MAX_ORDER else math.inf
        size, by_rows = count * rows.row_length, math.inf
        if count <= MAX_ORDER:
            by_rows = 2 * factoring_cost(count) + _ROW_PASSES * size + _ROW_SET_UP
        # Products of rows mix the columns' scales, so they lose digits that products of columns keep.
        if by_rows < by_columns < math.inf and stiffness * EPSILON * self._row_trace(curved) > _ROW_ERROR:
            by_rows = math.inf
        if min(by_rows, by_columns) > max(_ITERATIVE_PASSES * (size + _COLUMN_COST * rows.n_columns), self._last_solve):
            return self._iterated(curved, stiffness, gradient, b_gradient)
        if by_rows < by_columns:
            return self._over_rows(curved, stiffness, gradient, b_gradient, penalty)
        return self._columns.step(*self._thinned(curved, stiffness), gradient, b_gradient, penalty)

    def _iterated(self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float) -> tuple[Floats, float]:
        hessian, right = (
            Hessian(self.rows.take(curved), stiffness * self.weight[curved]),
            np.append(gradient, b_gradient),
        )
        ridge, held = ridge_of(self.rows.n_columns, self.intercept_ridge)
        solver = IterativeSolver(held, self.limits, STANDS_OUT)
        step = solver.solve(hessian, ridge, -right[:, None], _ITERATIVE_TOL)
        self._last_solve = solver.work  # On badly scaled columns it is far more than was expected.
        return step[:-1, 0], float(step[-1, 0])

    def _workspace(self, order: int) -> Floats:
        """Reused, because touching fresh pages takes as long as filling them."""
        if len(self._space) < order**2:
            self._space = np.empty(order**2)
        return self._space[: order**2].reshape(order, order)

    def _row_trace(self, curved: Indices) -> float:
        return float(self.rows.squared_norms[curved] @ self.weight[curved])

    def _thinned(self, curved: Indices, stiffness: float) -> tuple[Indices, float]:
        """In the first steps far more rows are curved than there are columns, and a sample of them will do."""
        wanted = _SAMPLE_PER_COLUMN * self.rows.n_columns
        self.rough_steps -= 1
        if self.rough_steps < 0 or min(len(curved), self.rows.gram_cost) < 2 * wanted:
            return curved, stiffness
        stride = 2 ** int(math.log2(len(curved) / wanted))
        sample = curved[(curved * _HASH >> 16) % stride == 0]
        if len(sample) == 0:
            return curved, stiffness
        return sample, stiffness * self.weight[curved].sum() / self.weight[sample].sum()

    def _over_rows(
        self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float, penalty: float
    ) -> tuple[Floats, float]:
        """Solve for the change in these rows' multipliers, from which the step follows."""
        rows = self.rows.take(curved)
        products = self._row_products.among(curved)
        diagonal = EPSILON * products.diagonal()
        compliance = 1 / (stiffness * self.weight[curved])

        def fill(matrix: Floats) -> None:
            matrix[:] = products
            matrix.ravel()[:: len(matrix) + 1] += compliance

        solve = cholesky_solver(fill, diagonal, self._workspace(len(rows)), rows.threads)
        change, per_intercept = solve(rows.dot(gradient)), solve(np.ones(len(rows)))
        db = float(change.sum() - b_gradient) / (float(per_intercept.sum()) + penalty)
        return rows.combine(change - db * per_intercept) - gradient, db


def ridge_of(n_columns: int, intercept_ridge: float) -> tuple[Floats, Indices]:
    """Each parameter's ridge; and the intercept's place, if it is held at zero."""
    is_held = intercept_ridge == math.inf
    return np.append(np.ones(n_columns), 0.0 if is_held else intercept_ridge)[:, None], np.arange(
        int(is_held)
    ) + n_columns


class _RowProducts:
    """X X' over a changing set of rows."""

    def __init__(self, rows: Operator) -> None:
        self.rows = rows
        self.place = np.full(len(rows), -1)
        self.members: Indices = np.zeros(0, dtype=np.intp)
        self.products: Floats = np.zeros((0, 0))

    def among(self, positions: Indices) -> Floats:
        rows, places = self.rows.take(positions), self.place[positions]
        new = np.flatnonzero(places < 0)
        if 2 * len(new) > len(positions):
            self.products = rows.inner(rows)
        else:
            self.products = self.products.take(places, axis=0).take(places, axis=1)
            if len(new):
                self.products[new] = fresh = rows.take(new).inner(rows)
                self.products[:, new] = fresh.T
        self.place[self.members] = -1
        self.place[positions] = np.arange(len(positions))
        self.members = positions
        return self.products

"""The linear system of a Newton step on a regularised loss.

With row curvatures D, intercept penalty p and gradient (g, g_b), the step solves

    (I + X' D X) dw + X' D 1 db = -g
    1' D X dw + (1' D 1 + p) db = -g_b.

It is solved over the columns, over the rows that have curvature, or by conjugate gradients, whichever is cheapest.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from widemargin._blas import factor_in_place, solve_factored
from widemargin._compiled import compiled
from widemargin._matrix import Rows
from widemargin._solvers.limits import Limits
from widemargin._types import EPSILON, Floats, Indices

# The order of the largest matrix that is factored. It takes 72 MB.
MAX_ORDER = 3000
# Floating-point operations that a factorisation does in the time that a pass takes for one entry.
_FLOPS_PER_ENTRY = 20


def factoring_cost(order: float) -> float:
    """The time of one factorisation with its set-up, in units of one entry of a pass."""
    return order**2 * (order / (3 * _FLOPS_PER_ENTRY) + 4)


def cholesky_solver(fill: Callable[[Floats], None], noise: Floats, space: Floats) -> Callable[[Floats], Floats]:
    """Factor a matrix that is positive definite but for rounding of the size `noise` along its diagonal.

    `fill` writes its upper triangle into `space`, where the factor replaces it.
    """
    for damping in (4.0, 1e3, 1e6, 1e9, 1e12, 1e16):
        fill(space)
        space.ravel()[:: len(space) + 1] += damping * noise
        if factor_in_place(space):
            return partial(solve_factored, space)
    return np.zeros_like


def conjugate_gradients(
    apply: Callable[[Floats], Floats],
    right: Floats,
    precondition: Callable[[Floats], Floats],
    tol: float,
    limits: Limits,
    max_steps: int = 500,
) -> Floats:
    """Solve a positive definite system until the preconditioned residual has shrunk by the factor `tol`."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = np.array(precondition(residual))
    size = float(np.vdot(residual, direction))
    goal = tol**2 * size
    for _ in range(max_steps):
        image = apply(direction)
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * image
        improved = precondition(residual)
        size, previous = float(np.vdot(residual, improved)), size
        if size <= goal or limits.out_of_time():
            break
        direction *= size / previous
        direction += improved
    return solution


class NewtonSystem:
    """Solves successive systems in which the curvature is `stiffness * weight` on some rows and zero on the rest.

    Those rows change little from step to step, so their products are updated and not rebuilt.
    """

    def __init__(
        self, rows: Rows, weight: Floats, intercept_freedom: float, limits: Limits, rough_steps: int = 0
    ) -> None:
        self.rows, self.weight, self.intercept_freedom, self.limits = rows, weight, intercept_freedom, limits
        self.rough_steps = rough_steps
        self._columns = _ColumnProducts(rows, weight)
        self._row_products = _RowProducts(rows)
        self._space = np.empty(0)

    def step(self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float) -> tuple[Floats, float]:
        rows, count = self.rows, len(curved)
        penalty = 1 / self.intercept_freedom if self.intercept_freedom else math.inf
        if count == 0:
            return -gradient, -b_gradient / (penalty or stiffness * float(self.weight.mean()))
        by_columns = factoring_cost(rows.n_columns) if rows.n_columns <= MAX_ORDER else math.inf
        by_rows = 2 * factoring_cost(count) + 4 * count * rows.row_length + 1e5 if count <= MAX_ORDER else math.inf
        # Products of rows mix the columns' scales, so they lose digits that products of columns keep.
        if by_rows < by_columns < math.inf and stiffness * EPSILON * self._row_trace(curved) > 1e-4:
            by_rows = math.inf
        if min(by_rows, by_columns) > 400 * (count * rows.row_length + 4 * rows.n_columns):
            return self._iterate(curved, stiffness, gradient, b_gradient, penalty)
        solve = self._over_rows if by_rows < by_columns else self._over_columns
        return solve(curved, stiffness, gradient, b_gradient, penalty)

    def _workspace(self, order: int) -> Floats:
        """Reused, because touching fresh pages takes as long as filling them."""
        if len(self._space) < order**2:
            self._space = np.empty(order**2)
        return self._space[: order**2].reshape(order, order)

    def _row_trace(self, curved: Indices) -> float:
        return float(self.rows.squared_norms[curved] @ self.weight[curved])

    def _over_columns(
        self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float, penalty: float
    ) -> tuple[Floats, float]:
        products = self._columns
        curved, stiffness = self._thinned(curved, stiffness)
        products.move_to(curved, stiffness)
        b_curvature = stiffness * float(self.weight[curved].sum()) + penalty
        coupling = stiffness * products.total
        fill = partial(_fill_hessian, products.gram, stiffness, coupling, b_curvature)
        solve = cholesky_solver(fill, EPSILON * stiffness * products.peak, self._workspace(len(gradient)))
        dw = solve(coupling * (b_gradient / b_curvature) - gradient)
        return dw, -(b_gradient + float(coupling @ dw)) / b_curvature

    def _thinned(self, curved: Indices, stiffness: float) -> tuple[Indices, float]:
        """In the first steps far more rows are curved than there are columns, and a sample of them will do."""
        columns = self.rows.n_columns
        self.rough_steps -= 1
        if self.rough_steps < 0 or len(curved) < 8 * columns or self.rows.gram_cost < 8 * columns:
            return curved, stiffness
        stride = 2 ** int(math.log2(len(curved) / (4 * columns)))
        sample = curved[(curved * 0x9E3779B1 >> 16) % stride == 0]  # Hashing picks the same rows at each step.
        return (
            (sample, stiffness * self.weight[curved].sum() / self.weight[sample].sum())
            if len(sample)
            else (curved, stiffness)
        )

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

        solve = cholesky_solver(fill, diagonal, self._workspace(len(rows)))
        change, per_intercept = solve(rows.dot(gradient)), solve(np.ones(len(rows)))
        db = float(change.sum() - b_gradient) / (float(per_intercept.sum()) + penalty)
        return rows.combine(change - db * per_intercept) - gradient, db

    def _iterate(
        self, curved: Indices, stiffness: float, gradient: Floats, b_gradient: float, penalty: float
    ) -> tuple[Floats, float]:
        rows, curvature = self.rows.take(curved), stiffness * self.weight[curved]
        return iterative_step(rows, curvature, gradient, b_gradient, penalty, 0.02, self.limits)


def iterative_step(
    rows: Rows, curvature: Floats, gradient: Floats, b_gradient: float, penalty: float, tol: float, limits: Limits
) -> tuple[Floats, float]:
    """An approximate Newton step that forms no matrix."""
    b_curvature = float(curvature.sum()) + penalty
    coupling = rows.combine(curvature)

    def apply(direction: Floats) -> Floats:
        change = rows.dot(direction)
        change -= float(curvature @ change) / b_curvature
        return direction + rows.combine(curvature * change)

    # Plain diagonal scaling would scatter the many eigenvalues that equal 1. So only the largest columns are scaled.
    diagonal = np.maximum(rows.column_squares(curvature) - coupling**2 / b_curvature, 0)
    scaling = 1 / (1 + diagonal / (1 + 10 * np.median(curvature * rows.squared_norms)))
    right = coupling * (b_gradient / b_curvature) - gradient
    dw = conjugate_gradients(apply, right, lambda residual: scaling * residual, tol, limits)
    return dw, -(b_gradient + float(coupling @ dw)) / b_curvature


class _ColumnProducts:
    """X' W X and X' W 1 over a changing set of rows."""

    def __init__(self, rows: Rows, weight: Floats) -> None:
        self.rows, self.weight = rows, weight
        self.members = np.zeros(len(rows), dtype=bool)
        # `peak` is the largest diagonal since the last rebuild, which sets the rounding error that updates leave.
        self.gram = self.total = self.peak = np.zeros(0)

    def move_to(self, positions: Indices, stiffness: float) -> None:
        members = np.zeros_like(self.members)
        members[positions] = True
        changed = np.flatnonzero(members != self.members)
        self.members = members
        if len(changed) < len(positions) and len(self.gram):
            self._add(changed, np.where(members[changed], 1.0, -1.0))
            if not ((stiffness * EPSILON * self.peak > 1e-4) & (self.peak > 10 * self.gram.diagonal())).any():
                return
        order = self.rows.n_columns
        self.gram, self.total, self.peak = np.zeros((order, order)), np.zeros(order), np.zeros(order)
        self._add(positions, np.ones(len(positions)))

    def _add(self, positions: Indices, signs: Floats) -> None:
        rows, weight = self.rows.take(positions), signs * self.weight[positions]
        rows.add_gram(weight, self.gram)
        self.total += rows.combine(weight)
        np.maximum(self.peak, self.gram.diagonal(), out=self.peak)


class _RowProducts:
    """X X' over a changing set of rows."""

    def __init__(self, rows: Rows) -> None:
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


@compiled
def _fill_hessian(gram: Floats, stiffness: float, coupling: Floats, b_curvature: float, out: Floats) -> None:
    """The Hessian in w, once b has been eliminated."""
    for i in range(len(out)):
        ratio = coupling[i] / b_curvature
        source, others, target = gram[i, i:], coupling[i:], out[i, i:]
        for j in range(len(target)):
            target[j] = stiffness * source[j] - ratio * others[j]
        out[i, i] += 1

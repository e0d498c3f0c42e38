"""Solving (H + ridge) x = right for the Hessian of a loss: by a factorisation, or by conjugate gradients.

Parameters have a column for each hyperplane. `ridge` has a row for each of them, and those that are `held` stay zero.
"""

import math
from collections.abc import Callable

import numpy as np

from widemargin._core.compiled import compiled
from widemargin._core.limits import Limits
from widemargin._core.threads import in_parallel
from widemargin._core.types import EPSILON, TINY, Array, Floats, Indices
from widemargin._problems.hessian import Hessian
from widemargin._solvers.linalg.positive_definite import MAX_ORDER, cholesky_solver, conjugate_gradients, factoring_cost

Solver = Callable[[Floats], Floats]

# The rest set only the speed, and are tuned. A product takes this many units to set up.
_PRODUCT_SET_UP = 5e4
# A row's curvature is negligible below this share of the mean one, and this share of the ridge.
_SHARE_OF_MEAN, _SHARE_OF_RIDGE = 1e-3, 0.1
# A block samples so many rows for each column, if that costs no more than so many passes. Blocks are made, or made
# again, once the products since have cost this share of what they do, or the total curvature has moved by this factor.
_SAMPLE_PER_COLUMN, _MOST_PASSES, _SHARE_IN_PRODUCTS, _DRIFT = 3, 100, 0.5, 10
# The diagonal takes two passes, and is made again after so many.
_PASSES_PER_DIAGONAL = 30
_SOME_ROWS = 2000


def factored(hessian: Floats, ridge: Floats, held: Indices, precision: float = EPSILON, threads: int = 1) -> Solver:
    """From the upper triangle. Where the matrix is singular, no score depends on what is chosen."""
    width, k = len(ridge), len(hessian) // len(ridge)
    diagonal = hessian.diagonal().reshape(k, width) + ridge.T
    diagonal[:, held] = 0
    diagonal, fixed = diagonal.ravel(), (np.arange(k)[:, None] * width + held).ravel() if len(held) else held

    def fill(matrix: Floats) -> None:
        matrix[:] = hessian
        if len(fixed):
            matrix[fixed] = matrix[:, fixed] = 0
        matrix.ravel()[:: len(matrix) + 1] = np.where(diagonal > 0, diagonal, 1.0)

    solve = cholesky_solver(fill, (30 * EPSILON + precision) * diagonal, np.empty(hessian.shape), threads)
    if k == 1:
        return lambda right: solve(right[:, 0])[:, None]
    return lambda right: centred(np.ascontiguousarray(solve(right.T.ravel()).reshape(k, width).T))


def centred(direction: Floats) -> Floats:
    """Adding one vector to every class's changes no loss, and the optimum has none of it."""
    if direction.shape[1] > 1:
        direction -= (direction @ np.full(direction.shape[1], 1 / direction.shape[1], direction.dtype))[:, None]
    return direction


class IterativeSolver:
    """For a run of systems on the same rows. `work` is what its products have cost, in entries of a pass.

    A column `stands_out` if its curvature is that many times a typical row's.
    """

    def __init__(self, held: Indices, limits: Limits, stands_out: float) -> None:
        self.held, self.limits, self.stands_out = held, limits, stands_out
        self.work = self._work_at_blocks = self._work_at_diagonal = self._mass_at_blocks = 0.0
        self._blocks: Solver | None = None
        self._moments: tuple[Floats, Floats] | None = None

    def solve(self, hessian: Hessian, ridge: Floats, right: Floats, accuracy: float) -> Floats:
        kept = _without_negligible(hessian, float(ridge[0, 0]))
        cost = 2 * kept.rows.size * hessian.n_scores + _PRODUCT_SET_UP

        def apply(direction: Floats) -> Floats:
            self.work += cost
            image = kept.times(direction)
            image += ridge * direction
            image[self.held] = 0
            return image

        return conjugate_gradients(apply, right, self._preconditioner(hessian, ridge), accuracy, self.limits)

    def _preconditioner(self, hessian: Hessian, ridge: Floats) -> Solver:
        """The diagonal, until products have cost a fair part of what blocks would. Those are renewed likewise."""
        rows, k, width, mass = hessian.rows, hessian.n_scores, len(ridge), float(hessian.diagonal.sum())
        cost = k * (min(len(rows), _SAMPLE_PER_COLUMN * width) * rows.gram_cost + factoring_cost(width))
        is_due = self.work - self._work_at_blocks > _SHARE_IN_PRODUCTS * cost or (self._blocks is None and not ridge[0])
        if width > MAX_ORDER or cost > _MOST_PASSES * k * rows.size or (self._blocks is None and not is_due):
            return self._diagonal(hessian, ridge)
        if self._blocks is None or is_due or not self._mass_at_blocks / _DRIFT < mass < self._mass_at_blocks * _DRIFT:
            self._blocks, self._mass_at_blocks, self._work_at_blocks = self._own_blocks(hessian, ridge), mass, self.work
        return self._blocks

    def _own_blocks(self, hessian: Hessian, ridge: Floats) -> Solver:
        """Each hyperplane's own block of the Hessian, from a sample of rows."""
        rows = hessian.rows.on_threads(1) if hessian.n_scores > 1 else hessian.rows

        def block(weights: Floats) -> Solver:
            squares = np.append(rows.column_squares(weights), 0)
            is_tame = rows.is_dense and float(squares.max()) * np.finfo(np.float32).eps < ridge[:-1].min()
            sample = _importance_sample(weights, _SAMPLE_PER_COLUMN * len(ridge))
            gram = rows.bordered_gram(sample, np.float32 if is_tame else np.float64)
            # A sample misses the columns that few rows use.
            np.fill_diagonal(gram, np.maximum(gram.diagonal(), squares / 2))
            return factored(gram, ridge, self.held, float(np.finfo(gram.dtype).eps), hessian.rows.threads)

        solvers = in_parallel(block, list(np.ascontiguousarray(hessian.diagonal.T)), hessian.rows.threads)
        return lambda right: centred(np.hstack([solve(right[:, [k]]) for k, solve in enumerate(solvers)]))

    def _diagonal(self, hessian: Hessian, ridge: Floats) -> Solver:
        """Eliminating the intercept centres the rows. Then only the columns that stand out are scaled.

        Plain diagonal scaling would scatter the many eigenvalues that equal the ridge.
        """
        rows, weights = hessian.rows, hessian.weights if hessian.n_scores == 1 else hessian.diagonal.mean(axis=1)
        mass, some = float(weights.sum()) + TINY, slice(None, None, 1 + len(rows) // _SOME_ROWS)
        if self._moments is None or self.work - self._work_at_diagonal > _PASSES_PER_DIAGONAL * rows.size:
            means = rows.combine(weights) / mass
            self._moments = means, np.maximum(rows.column_squares(weights) / mass - means**2, 0)
            self._work_at_diagonal = self.work
        traces, (means, variances) = weights[some] * rows.take(some).squared_norms, self._moments
        typical = self.stands_out * float(np.median(traces[traces > 0])) if traces.any() else 0.0
        own, is_held = ridge[:-1, 0], len(ridge) - 1 in self.held
        shares = (
            np.where(own > 0, own / (own + typical + TINY), 1.0)
            if own.min() < own.max() or not own[0]
            else own[0] / (own[0] + typical)
        )
        stiffness = math.inf if is_held else mass + float(ridge[-1, 0])
        centre = means * (mass / stiffness)
        scaling = 1 / (own + shares * mass * (variances + means * (means - centre)) + TINY)
        scaling[self.held[self.held < len(own)]] = 0

        def precondition(right: Floats) -> Floats:
            out, sums = np.empty_like(right), np.zeros(right.shape[1])
            scale_about(right[:-1], centre[:, None], scaling[:, None], right[-1], out[:-1], sums)
            out[-1] = right[-1] / stiffness - sums
            return centred(out)

        return precondition


def _without_negligible(hessian: Hessian, ridge: float) -> Hessian:
    """Leave out the rows, and the classes within a row, that have next to no curvature."""
    rows, diagonal = hessian.rows, hessian.diagonal
    floor = _SHARE_OF_MEAN * float(diagonal.mean())
    # Nor may what is left out rival the ridge, which is all that holds a direction with no other curvature.
    lengths = rows.squared_norms / float(rows.squared_norms.mean() or 1.0)
    floor = (
        min(floor, _SHARE_OF_RIDGE * ridge / float(rows.squared_norms.mean() or 1.0))
        if ridge
        else floor / rows.n_columns**0.5
    )
    matters = diagonal * np.maximum(lengths, 1)[:, None] > floor
    used = np.flatnonzero(matters.any(axis=1))
    if hessian.n_scores > 1:
        return Hessian(rows.take(used), hessian.weights[used] * matters[used])
    return hessian if len(used) > 0.9 * len(rows) else hessian.take(used)


def _importance_sample(weights: Floats, size: int) -> Floats:
    """Weights with the same running sum, of which about `size` are not zero. Heavy rows keep their own."""
    quantum = weights.sum() / size
    if len(weights) <= size or not quantum > 0:
        return weights
    light = np.where(weights < quantum, weights, 0.0)
    return weights - light + quantum * np.diff(np.floor(light.cumsum() / quantum), prepend=0)


@compiled
def scale_about(right: Array, centres: Array, scaling: Array, last: Array, out: Array, sums: Array) -> None:
    """Eliminate the intercepts, whose right sides are `last`, and scale what is left. `sums` gets what they lose by it.

    `centres` and `scaling` have a column for each hyperplane, or one for all.
    """
    if len(sums) == 1:  # A loop over one column would not vectorise.
        total, flat, centre, scale, result = 0.0, right.flat, centres.flat, scaling.flat, out.flat
        for j in range(len(right)):
            value = scale[j] * (flat[j] - centre[j] * last[0])
            result[j], total = value, total + centre[j] * value
        sums[0] += total
        return
    for j in range(len(right)):
        for c in range(len(sums)):
            own = c if centres.shape[1] > 1 else 0
            out[j, c] = value = (right[j, c] - centres[j, own] * last[c]) * scaling[j, own]
            sums[c] += centres[j, own] * value

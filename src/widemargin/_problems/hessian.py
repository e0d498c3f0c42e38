"""The Hessian of a loss in the parameters: as a matrix, or as products with one that is never formed."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from widemargin._core.blas import add_squares
from widemargin._core.compiled import WORK_PER_CALL, compiled, inlined
from widemargin._core.threads import even_slices, in_parallel, lazy, slices_of
from widemargin._core.types import TINY, Floats, Indices, Mask
from widemargin._operators import Operator
from widemargin._operators.access import Storage, add_row, row_dot
from widemargin._operators.operator import BLAS_SPEED, TILE

# The entries in a product that repay threads.
_WORTH_THREADS = 1e6
# On dense rows, matrix products for all classes take as long as a loop over so many, and this share of all.
_SET_UP, _WORTH_BLAS = 4, 0.3
# Each pair of classes gets a Gram matrix of its own if that takes this many units, which hides its set-up.
_WORTH_PAIRS = 3e5
# In float32 a row counts for nothing below this share of the mean curvature. Subnormal numbers are very slow.
_NEGLIGIBLE = 1e-9
# Some columns are copied for their Gram matrix if they are under this share of all.
_WORTH_COPYING = 0.7


@dataclass(frozen=True, eq=False)
class Hessian:
    """With one score, `weights` has each row's curvature.

    With a score for each class it has a row m for each row of data, whose Hessian is diag(m) - m m' / sum(m).
    """

    rows: Operator
    weights: Floats

    @property
    def n_scores(self) -> int:
        return 1 if self.weights.ndim == 1 else self.weights.shape[1]

    def take(self, positions: Indices, factors: Floats | float = 1.0) -> Self:
        return replace(self, rows=self.rows.take(positions), weights=(self.weights[positions].T * factors).T)

    @lazy
    def diagonal(self) -> Floats:
        """Each row's curvature along each score, as a matrix."""
        if self.weights.ndim == 1:
            return self.weights[:, None]
        _diagonal(self.weights, out := np.empty(self.weights.shape))
        return out

    @lazy
    def _classes_per_row(self) -> float:
        return np.count_nonzero(self.weights) / max(len(self.rows), 1)

    def times(self, direction: Floats) -> Floats:
        rows, k = self.rows, self.n_scores
        if k == 1:
            return rows.gram_times(self.weights, direction[:-1, 0], direction[-1, 0])[:, None]
        if not rows.is_dense or self._classes_per_row > _SET_UP + _WORTH_BLAS * k:
            return self._times_for_all_classes(direction)
        by_class, work = np.ascontiguousarray(direction.T), rows.size * self._classes_per_row
        threads = rows.threads if work > _WORTH_THREADS else 1

        def share(part: slice) -> Floats:
            out = np.zeros_like(by_class)
            _add_product(rows.storage, rows.index[part], self.weights[part], by_class, np.empty(k), out)
            return out

        parts = even_slices(len(rows), threads * int(1 + work / WORK_PER_CALL))
        return np.ascontiguousarray(np.sum(in_parallel(share, parts, threads), axis=0).T)

    def _times_for_all_classes(self, direction: Floats) -> Floats:
        def visit(part: slice, change: Floats, totals: Floats) -> Floats:
            _respond(self.weights[part], direction[-1], change, totals)
            return change

        return np.vstack(self.rows.sweep(direction[:-1], visit, self.n_scores, self.n_scores))

    def matrix(self, dtype: Any = np.float64) -> Floats:
        """The upper triangle, with each hyperplane's parameters in a run of their own."""
        rows, k, width = self.rows, self.n_scores, self.rows.n_columns + 1
        if k == 1:
            return rows.bordered_gram(self.weights, dtype)
        if self._is_by_pairs:
            return self.among(np.ones((width, k), dtype=bool), dtype)
        out = np.zeros((k, width, k, width))
        blocks = np.zeros((k, width, width))
        for part in slices_of(len(rows), max(4 * TILE // (k * width), 64)):
            tile, spread = np.ones((part.stop - part.start, width)), np.empty((2, part.stop - part.start, k * width))
            tile[:, :-1] = rows.take(part).to_dense()
            _spread_over_classes(tile, self.weights[part], self.diagonal[part], spread[0], spread[1])
            add_squares(spread[0], -1.0, out.reshape(k * width, -1))
            blocks += (spread[1].T @ tile).reshape(blocks.shape)
        out[range(k), :, range(k)] = blocks
        return out.reshape(k * width, -1)

    @property
    def _is_by_pairs(self) -> bool:
        return len(self.rows) * self.rows.n_columns**2 > _WORTH_PAIRS * BLAS_SPEED

    def among(self, kept: Mask, dtype: Any = np.float64) -> Floats:
        """The rows and columns of `matrix` for some parameters. `kept` has a column for each hyperplane.

        A row's Hessian is a sum over its pairs of classes. So is the whole, with a Gram matrix for each pair.
        """
        columns = np.flatnonzero(kept[:-1].any(axis=1) | (not kept[:-1].any()))
        columns = columns if len(columns) < _WORTH_COPYING * self.rows.n_columns else np.arange(self.rows.n_columns)
        rows = self.rows if len(columns) == self.rows.n_columns else self.rows.with_columns(columns)
        kept, own = kept[np.append(columns, -1)].T, replace(self, rows=rows)
        if self.n_scores == 1 or not own._is_by_pairs:
            whole = own.matrix(dtype)
            return whole if kept.all() else whole[np.ix_(kept.ravel(), kept.ravel())]
        places, starts = [np.flatnonzero(each) for each in kept], np.append(0, kept.sum(axis=1).cumsum())
        weights, out = np.ascontiguousarray(self.weights.T), np.zeros((starts[-1], starts[-1]), dtype)
        shares, pairs = weights / (weights.sum(axis=0) + TINY), list(combinations(range(self.n_scores), 2))
        least = 0.0 if dtype == np.float64 else _NEGLIGIBLE * float(self.diagonal.mean()) / (1 + rows.squared_norms)
        threads = rows.threads if len(pairs) > 2 * rows.threads else 1
        rows = rows.on_threads(rows.threads // threads)

        def gram_of(pair: tuple[int, int]) -> Floats:
            own = weights[pair[0]] * shares[pair[1]]
            gram = rows.bordered_gram(own * (own > least), dtype)
            mirror(gram)
            return gram

        for batch in slices_of(len(pairs), 2 * threads):
            for (a, b), gram in zip(pairs[batch], in_parallel(gram_of, pairs[batch], threads), strict=True):
                for first, second, sign in ((a, a, 1.0), (b, b, 1.0), (a, b, -1.0)):
                    _add_block(gram, places[first], places[second], sign, starts[first], starts[second], out)
        return out


@compiled
def _spread_over_classes(tile: Floats, weights: Floats, diagonal: Floats, crossed: Floats, own: Floats) -> None:
    """Each row once for each class: times the root of the term that couples the classes, and times the diagonal."""
    width = tile.shape[1]
    for i in range(len(tile)):
        mass = TINY
        for c in range(weights.shape[1]):
            mass += weights[i, c]
        for c in range(weights.shape[1]):
            root, curvature = weights[i, c] / math.sqrt(mass), diagonal[i, c]
            row, first, second = tile[i], crossed[i, c * width :], own[i, c * width :]
            for j in range(width):
                first[j], second[j] = root * row[j], curvature * row[j]


@compiled
def _diagonal(weights: Floats, out: Floats) -> None:
    """A class that has nearly all of a row's weight keeps its digits, since the others are summed apart."""
    for i in range(len(weights)):
        largest = others = 0.0
        for c in range(weights.shape[1]):
            largest, others = max(largest, weights[i, c]), others + min(largest, weights[i, c])
        for c in range(weights.shape[1]):
            rest = others if weights[i, c] == largest else largest + others - weights[i, c]
            out[i, c] = weights[i, c] * (rest / (largest + others + TINY))


@inlined
def _heaviest(weights: Floats) -> int:
    """Changes are measured from this class's. Otherwise its weight would magnify the rounding of their mean."""
    top, most = 0, weights[0]
    for c in range(1, len(weights)):
        if weights[c] > most:
            top, most = c, weights[c]
    return top


@compiled
def _respond(weights: Floats, intercepts: Floats, change: Floats, totals: Floats) -> None:
    """Replace changes of the scores, which lack their intercepts, by those of the slopes."""
    for i in range(len(change)):
        mean, mass, top = 0.0, TINY, _heaviest(weights[i])
        level = change[i, top] + intercepts[top]
        for c in range(len(totals)):
            change[i, c] = 0.0 if c == top else change[i, c] + intercepts[c] - level
            mean, mass = mean + weights[i, c] * change[i, c], mass + weights[i, c]
        for c in range(len(totals)):
            change[i, c] = weights[i, c] * (change[i, c] - mean / mass)
            totals[c] += change[i, c]


@compiled
def _add_product(
    storage: Storage, index: Indices, weights: Floats, direction: Floats, change: Floats, out: Floats
) -> None:
    """Each row is read once, and only for the classes that have weight."""
    last = direction.shape[1] - 1
    for i in range(len(index)):
        for c in range(len(direction)):
            change[c] = row_dot(storage, index[i], direction[c]) + direction[c, last] if weights[i, c] > 0 else 0.0
        mean, mass, level = 0.0, TINY, change[_heaviest(weights[i])]
        for c in range(len(direction)):
            change[c] -= level
            mean, mass = mean + weights[i, c] * change[c], mass + weights[i, c]
        for c in range(len(direction)):
            if weights[i, c] > 0:
                factor = weights[i, c] * (change[c] - mean / mass)
                add_row(storage, index[i], factor, out[c])
                out[c, last] += factor


@compiled
def mirror(upper: Floats) -> None:
    for i in range(len(upper)):
        for j in range(i):
            upper[i, j] = upper[j, i]


@compiled
def _add_block(source: Floats, down: Indices, across: Indices, sign: float, top: int, left: int, out: Floats) -> None:
    """Add some rows and columns of a matrix to the block of `out` with this corner."""
    for i in range(len(down)):
        line, row = out[top + i, left:], source[down[i]]
        for j in range(len(across)):
            line[j] += sign * row[np.uint64(across[j])]

"""The kernel matrix of the training rows, as the solver sees it: blocks and products, within a memory budget."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin._core.compiled import compiled
from widemargin._core.threads import in_parallel, lazy, slices_of
from widemargin._core.types import EPSILON, Floats, Indices, Matrix
from widemargin._operators.kernels.cache import RowCache, combined_rows, copy_entries
from widemargin._operators.kernels.functions import Kernel, Points
from widemargin._operators.kernels.tiles import MAX_TILE_BYTES, Columns, dense_value_cost, value_cost
from widemargin._operators.operator import native

# A value that takes fewer nanoseconds than this is computed again sooner than it is stored and fetched.
WORTH_CACHING = 7.0
# With no more rows than this a fit has too few rounds to use a value twice; and a cache of fewer rows is of no use.
_FEW_ROWS, _LEAST_CAPACITY = 1500, 16
# Instead their whole matrix is held, in float64, if they are fewer still or a value takes so long in float32. It may
# take this share of the budget, and so many nanoseconds.
_FEWEST_ROWS, _WORTH_HOLDING, _HELD_SHARE, _HELD_TIME = 300, 3.0, 1 / 8, 1e9
# The nanoseconds that a held value takes.
_GATHER_COST = 2.0
# The most free variables that the solver takes Newton steps on. Those hold four float64 matrices of that order.
MAX_FREE = 1500
_NEWTON_BYTES = 4 * 8 * MAX_FREE**2
# The order of the solver's smallest and largest blocks.
_LEAST_BLOCK, _MOST_BLOCK = 16, 4096
# The share of the budget for one set of tiles. Two may be in use at once.
_TILE_SHARE = 1 / 32
# A row is computed into a full cache only for the sake of more than this share of its values.
_WORTH_EVICTING = 0.25
# The columns that a thread mirrors at a time.
_MIRRORED = 256


class Gram:
    """K over the rows `index` of X. Rows are known by their position in `index`, their id.

    `edges` cut the ids into segments, one for each class where there are many. The cache keeps a row's values segment
    by segment, so the pairs of classes share what they have in common and compute nothing else.
    """

    def __init__(self, kernel: Kernel, X: Matrix, index: Indices, edges: Indices, budget: float, threads: int) -> None:
        self.kernel, self.index, self.edges, self.budget = kernel, index, edges, budget
        self.X = native(X) if isinstance(X, np.ndarray) and kernel.source is None else X
        self.threads = 1 if kernel.name == "callable" else threads  # It may not be safe to call from two.
        # A cache has one user at a time, so it is ruled out while tasks that would share one run side by side.
        self.may_cache = True
        # What the tests for indefiniteness have found, so that fits which share the matrix share them too.
        self.indefinite: dict[Any, bool] = {}
        self._views: dict[Any, GramView] = {}

    @lazy
    def is_held(self) -> bool:
        """Whether the float64 view computes every value once, at the start."""
        size, kernel = len(self.index), self.kernel
        if size > _FEW_ROWS or 8 * size**2 > _HELD_SHARE * self.budget or kernel.is_given:
            return False
        cost = _WORTH_HOLDING if kernel.is_sparse else dense_value_cost(self.X.shape[1], 4)
        return (size <= _FEWEST_ROWS or cost >= _WORTH_HOLDING) and size**2 * cost <= _HELD_TIME

    def view(self, dtype: Any) -> "GramView":
        """The matrix in one precision. It takes over the budget from the other one's cache."""
        for other, view in list(self._views.items()):
            if other != dtype:
                vars(view).pop("caches", None)
        return self._views.get(dtype) or self._views.setdefault(dtype, GramView(self, dtype))

    def exact_columns(self, ids: Indices, threads: int) -> Columns:
        """These rows in float64, to compute values afresh."""
        return self.columns(self.kernel.points(self.X, self.index[ids], threads=threads), threads)

    def score_errors(self, ids: Indices, factors: Floats, is_summed_exactly: bool = False) -> Floats:
        """How far rounding may move each entry of K(ids, ids) factors, in float64.

        Partial sums may be as large as all terms together. The values' own errors are taken to be independent.
        """
        magnitudes, roundings = (each[ids] for each in self._precision)
        terms = np.abs(factors) * magnitudes
        return EPSILON / 2 * magnitudes * ((not is_summed_exactly) * terms.sum() + roundings * math.sqrt(terms @ terms))

    @property
    def magnitudes(self) -> Floats:
        return self._precision[0]

    @lazy
    def _precision(self) -> tuple[Floats, Floats]:
        points = next(iter(self._views.values())).points if self._views else self.kernel.points(self.X, self.index)
        return self.kernel.magnitudes(points), self.kernel.roundings(points)

    def columns(self, points: Points, threads: int) -> Columns:
        share = _TILE_SHARE * self.budget / self.threads
        return Columns(self.kernel, points, threads, int(min(MAX_TILE_BYTES, share)))

    @property
    def max_block(self) -> int:
        """The order of the largest block. With the copies that Newton steps make, blocks take under half the budget."""
        room = self.budget / 2 / self.threads
        return max(_LEAST_BLOCK, int(math.sqrt(max(room / 5, room - _NEWTON_BYTES) / 8)))


class GramView:
    def __init__(self, gram: Gram, dtype: Any) -> None:
        self.gram, self.dtype = gram, dtype
        self.points = gram.kernel.points(gram.X, gram.index, dtype, gram.threads)
        self.cost = value_cost(self.points)
        self.held = None
        if dtype == np.float64 and gram.is_held:
            with np.errstate(all="ignore"):  # The solver names values that overflow.
                self.held = gram.columns(replace(self.points), gram.threads).own_matrix()
            self.cost = _GATHER_COST
        self.is_cached = (self.cost >= WORTH_CACHING or gram.kernel.name == "callable") and len(self.points) > _FEW_ROWS
        self.is_cached &= gram.kernel.name != "precomputed"

    @lazy
    def caches(self) -> list[RowCache]:
        gram = self.gram
        blocks = min(gram.budget / 2, 8 * _MOST_BLOCK**2 + _NEWTON_BYTES) + 2 * _TILE_SHARE * gram.budget
        capacity = int((gram.budget - blocks) / len(self.points) / self.points.terms.itemsize)
        if not (self.is_cached and gram.may_cache) or capacity < _LEAST_CAPACITY:
            return []
        segments = (self.points[start:end] for start, end in pairwise(gram.edges))
        return [RowCache(self.points, gram.columns(segment, gram.threads), capacity) for segment in segments]

    def by_segment(self, ids: Indices) -> list[tuple[RowCache, Indices, Indices]]:
        """For each segment that `ids` touch: its cache, their positions in `ids`, and their places in the segment."""
        parts: list[tuple[RowCache, Indices, Indices]] = []
        for cache, start, end in zip(self.caches, self.gram.edges, self.gram.edges[1:], strict=False):
            positions = np.flatnonzero((ids >= start) & (ids < end))
            if len(positions):
                parts.append((cache, positions, ids[positions] - start))
        return parts

    def block(self, ids: Indices, threads: int, last: tuple[Indices, Floats] | None = None) -> Floats:
        """K(ids, ids). `last` is an earlier block with its ids, from which dear values are taken over."""
        if self.held is not None:
            return _part_of(self.held, ids, threads)
        is_cached = np.all([cache.slot_of[ids] >= 0 for cache, _, _ in self.by_segment(ids)] or [ids < 0], axis=0)
        if not is_cached.any():
            return self._computed(ids, ids, threads)
        last_ids, last_values = last or (ids[:0], np.empty((0, 0), self.dtype))
        places = np.full(len(self.points), -1)
        places[last_ids] = np.arange(len(last_ids))
        places = places[ids]
        old, new = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        known, unknown = np.flatnonzero(is_cached), np.flatnonzero(~is_cached)
        block = np.empty((len(ids), len(ids)), self.dtype)
        copy_entries(last_values, places[old], places[old], block, old, old, threads)
        for cache, positions, columns in self.by_segment(ids[new]):
            copy_entries(cache.rows, cache.slot_of[ids[known]], columns, block, known, new[positions], threads)
        if len(unknown) and len(new):
            values = self._computed(ids[unknown], ids[new], threads)
            copy_entries(values, np.arange(len(unknown)), np.arange(len(new)), block, unknown, new, threads)
        in_parallel(lambda part: _mirror(block, new, old[part]), slices_of(len(old), _MIRRORED), threads)
        return block

    def _computed(self, rows: Indices, columns: Indices, threads: int) -> Floats:
        is_all = np.array_equal(columns, np.arange(len(self.points)))  # Copying long rows can outlast their products.
        points = replace(self.points) if is_all else self.points[columns]
        return self.gram.columns(points, threads).matrix(points if rows is columns else self.points[rows])


class Targets:
    """Rows whose scores are updated again and again."""

    def __init__(self, view: GramView, ids: Indices, threads: int) -> None:
        self.view, self.ids, self.threads = view, ids, threads
        self._places: Indices | slice = slice(None)
        if view.held is None and np.bincount(ids).max(initial=0) > 1:  # `NuSVR` has two variables for each row.
            self.ids, self._places = np.unique(ids, return_inverse=True)
        self._parts = view.by_segment(self.ids)
        self._columns: dict[int, Columns] = {}

    def product(self, sources: Indices, factors: Floats) -> Floats:
        """K(targets, sources) factors."""
        if self.view.held is not None:
            return combined_rows(self.view.held, sources, factors, self.ids, self.threads)
        if not self._parts:
            return self._computed(0, self.ids, sources, factors)[self._places]
        out = np.empty(len(self.ids))
        for number, (cache, positions, places) in enumerate(self._parts):
            # A full row for the sake of a few targets must not push out another.
            slots = cache.slots(sources, self.threads, may_evict=len(places) > _WORTH_EVICTING * cache.rows.shape[1])
            is_kept = slots >= 0
            out[positions] = cache.combine(slots[is_kept], factors[is_kept], places, self.threads)
            if not is_kept.all():
                out[positions] += self._computed(number, self.ids[positions], sources[~is_kept], factors[~is_kept])
        return out[self._places]

    def _computed(self, number: int, ids: Indices, sources: Indices, factors: Floats) -> Floats:
        if number not in self._columns:
            self._columns[number] = self.view.gram.columns(self.view.points[ids], self.threads)
        return self._columns[number].combine(self.view.points[sources], factors)


def _part_of(matrix: Floats, ids: Indices, threads: int) -> Floats:
    places = np.arange(len(ids))
    if len(ids) == len(matrix) and np.array_equal(ids, places):
        return matrix
    block = np.empty((len(ids), len(ids)))
    copy_entries(matrix, ids, ids, block, places, places, threads)
    return block


@compiled
def _mirror(block: Floats, rows: Indices, columns: Indices) -> None:
    """block[rows, columns] = block[columns, rows]', a few columns at a time so that the reads stay in cache."""
    for first in range(0, len(columns), 8):
        for row in rows:
            for column in columns[first : first + 8]:
                block[row, column] = block[column, row]

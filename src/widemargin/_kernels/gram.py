"""The kernel matrix of the training rows, as the solver sees it: blocks and products, within a memory budget."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin._kernels.cache import RowCache
from widemargin._kernels.functions import Kernel, Points
from widemargin._kernels.tiles import MAX_TILE_BYTES, Columns, value_cost
from widemargin._matrix.rows import native
from widemargin._threads import lazy
from widemargin._types import Floats, Indices, Matrix

# A value that takes fewer nanoseconds than this is computed again sooner than it is stored and fetched.
_WORTH_CACHING = 7.0


class Gram:
    """K over the rows `index` of X. Rows are known by their position in `index`, their id.

    `edges` cut the ids into segments, one for each class where there are many. The cache keeps a row's values segment
    by segment, so the pairs of classes share what they have in common and compute nothing else.
    """

    def __init__(self, kernel: Kernel, X: Matrix, index: Indices, edges: Indices, budget: float, threads: int) -> None:
        self.kernel, self.index, self.edges, self.budget = kernel, index, edges, budget
        self.X = native(X) if isinstance(X, np.ndarray) and kernel.source is None else X
        self.threads = 1 if kernel.name == "callable" else threads  # It may not be safe to call from two.
        # A cache has one user at a time, so it is ruled out while tasks run side by side.
        self.may_cache = True
        self._views: dict[Any, GramView] = {}

    def view(self, dtype: Any) -> "GramView":
        """The matrix in one precision. A new view takes over the budget from the last one's cache."""
        if dtype not in self._views:
            for view in self._views.values():
                vars(view)["caches"] = []
            self._views[dtype] = GramView(self, dtype)
        return self._views[dtype]

    def exact_product(self, ids: Indices, factors: Floats, others: Indices, threads: int) -> tuple[Floats, Floats]:
        """K(ids, ids) factors and K(others, ids) factors, computed afresh in float64."""
        support = self.columns(self.kernel.points(self.X, self.index[ids], threads=threads), threads)
        if len(others) == 0:
            return support.times_own(factors), np.zeros(0)
        rest = self.columns(self.kernel.points(self.X, self.index[others], threads=threads), threads)
        return support.times_own(factors), rest.combine(support.points, factors)

    def columns(self, points: Points, threads: int) -> Columns:
        share = self.budget / 32 / self.threads
        return Columns(self.kernel, points, threads, int(min(MAX_TILE_BYTES, share)))

    @property
    def max_block(self) -> int:
        """The order of the largest block. With the copies that Newton steps make, blocks take under half the budget."""
        room = self.budget / 2 / self.threads
        return max(16, int(math.sqrt(max(room / 40, (room - 32 * 1500**2) / 8))))


class GramView:
    def __init__(self, gram: Gram, dtype: Any) -> None:
        self.gram, self.dtype = gram, dtype
        self.points = gram.kernel.points(gram.X, gram.index, dtype, gram.threads)
        self.cost = value_cost(self.points)
        self.is_cached = (self.cost >= _WORTH_CACHING or gram.kernel.name == "callable") and len(self.points) > 1500
        self.is_cached &= gram.kernel.name != "precomputed"

    @lazy
    def caches(self) -> list[RowCache]:
        gram = self.gram
        blocks = min(gram.budget / 2, 8 * 4096**2 + 32 * 1500**2) + gram.budget / 16
        capacity = int((gram.budget - blocks) / len(self.points) / self.points.terms.itemsize)
        if not (self.is_cached and gram.may_cache) or capacity < 16:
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

    def block(self, ids: Indices, threads: int) -> Floats:
        """K(ids, ids)."""
        parts = self.by_segment(ids)
        is_cached = np.all([cache.slot_of[ids] >= 0 for cache, _, _ in parts], axis=0) if parts else np.False_
        if not is_cached.any():
            points = self.points[ids]
            return self.gram.columns(points, threads).matrix(points)
        block = np.empty((len(ids), len(ids)), self.dtype)
        known, unknown = np.flatnonzero(is_cached), np.flatnonzero(~is_cached)
        for cache, positions, places in parts:
            cache.copy_into(block, known, cache.slot_of[ids[known]], positions, places)
        if len(unknown):
            self.gram.columns(self.points[ids], threads).fill(self.points[ids[unknown]], block, unknown)
        return block


class Targets:
    """Rows whose scores are updated again and again."""

    def __init__(self, view: GramView, ids: Indices, threads: int) -> None:
        self.view, self.ids, self.threads = view, ids, threads
        self._parts = view.by_segment(ids)
        self._columns: dict[int, Columns] = {}

    def product(self, sources: Indices, factors: Floats) -> Floats:
        """K(targets, sources) factors."""
        if not self._parts:
            return self._computed(0, self.ids, sources, factors)
        out = np.empty(len(self.ids))
        for number, (cache, positions, places) in enumerate(self._parts):
            # A full row for the sake of a few targets must not push out another.
            slots = cache.slots(sources, may_evict=4 * len(places) > cache.rows.shape[1])
            is_kept = slots >= 0
            out[positions] = cache.combine(slots[is_kept], factors[is_kept], places)
            if not is_kept.all():
                out[positions] += self._computed(number, self.ids[positions], sources[~is_kept], factors[~is_kept])
        return out

    def _computed(self, number: int, ids: Indices, sources: Indices, factors: Floats) -> Floats:
        if number not in self._columns:
            self._columns[number] = self.view.gram.columns(self.view.points[ids], self.threads)
        return self._columns[number].combine(self.view.points[sources], factors)

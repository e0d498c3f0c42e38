"""The interface between data and solvers, and the products that every storage computes in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from widemargin._core.compiled import WORK_PER_CALL
from widemargin._core.exact import exact_sum, two_product, two_sum
from widemargin._core.threads import even_slices, in_parallel, lazy, slices_of
from widemargin._core.types import Array, Floats, Indices, Matrix
from widemargin._operators import loops
from widemargin._operators.access import Storage

# Below this many entries a thread's share takes less time than waking the thread.
_WORK_PER_THREAD = 250_000
# A matrix up to this size is converted, which is quicker than compiling loops for its own type and order.
_COPY_BYTES = 2**21
# A float64 tile for BLAS has this many entries, so that it stays in the second-level cache; but it has enough rows for
# the product to outweigh adding up its result.
TILE, _FEWEST_SWEPT_ROWS = 2**16, 256
# A fused pass works on blocks of about this many entries, which stay in the cache; and of between so many rows.
_BLOCK, _FEWEST_IN_BLOCK, _MOST_IN_BLOCK = 2**14, 32, 256
# The costs below are in units of one entry of a pass. BLAS does about this many multiplications in that time.
BLAS_SPEED = 30
# A loop over the columns of a k-column product does about this many in that time.
_COLUMNS_AT_ONCE = 4
# What is done to a score between the two products of a sweep takes about this many units.
_VISIT_COST = 4
# The threads of a sweep meet, and Ctrl-C is seen, after the work of this many compiled calls.
_CALLS_PER_BATCH = 10
# An entry of an exact product takes about this many units.
_EXACT_COST = 8
# The loss of a row takes about this many units. A fused loop gets so many lines of space.
_ROW_COST, _LINES_OF_SPACE = 12, 6
# Whatever its length, a row takes this many units on its way into a Gram matrix.
_GRAM_SET_UP = 30
# Listing the rows whose factor is not zero pays if a row costs more than this, or if under this share are listed.
_DEAR_ROW, _FEW_USED = 100, 1 / 8


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """Some rows of a matrix, less a constant row `shift`. All results are float64.

    Taking rows and centring make views: the matrix itself is neither copied nor changed.
    """

    storage: Storage
    index: Indices
    n_columns: int
    row_length: float
    threads: int

    def __len__(self) -> int:
        return len(self.index)

    @property
    def size(self) -> float:
        """About how many entries a pass over these rows reads."""
        return len(self) * self.row_length

    @property
    def most_entries(self) -> int:
        """The most terms in one row's inner product."""
        return self.n_columns

    @property
    def is_dense(self) -> bool:
        return len(self.storage) <= 2

    @property
    def block_rows(self) -> int:
        """How many rows a fused pass takes at a time. Rows that are stored by columns need long runs."""
        is_by_columns = bool(self.storage) and not self.storage[0].flags.c_contiguous
        return (
            _MOST_IN_BLOCK
            if is_by_columns
            else int(min(max(_BLOCK / self.row_length, _FEWEST_IN_BLOCK), _MOST_IN_BLOCK))
        )

    @property
    def gram_cost(self) -> float:
        """The time that one row adds to `add_gram`, in units of one entry of a pass."""
        return _GRAM_SET_UP + self.n_columns * (2 + self.n_columns / BLAS_SPEED)

    @property
    @abstractmethod
    def shift(self) -> Floats: ...

    @abstractmethod
    def centred(self) -> Self:
        """The same rows, shifted so that no column has an offset that would cost digits."""

    @abstractmethod
    def unshifted(self) -> Self:
        """The same rows, as the caller gave them."""

    @abstractmethod
    def _add_gram(self, index: Indices, weights: Floats, out: Floats) -> None: ...

    def _dot(self, index: Indices, w: Floats, out: Floats) -> None:
        loops.dot(self.storage, index, w, out)

    def _combine(self, index: Indices, factors: Floats, out: Floats) -> None:
        loops.combine(self.storage, index, factors, out)

    def _combine_many(self, index: Indices, factors: Floats, out: Floats) -> None:
        """Here the k columns come last: `factors` is n x k, and `out` is d x k."""
        for part in slices_of(len(index), self._tile_rows(factors.shape[1])):
            out += self._tile(index[part], np.float64).T @ factors[part]

    def _run(self, loop: Callable[..., None], index: Indices, *by_row: Array, shared: tuple[Any, ...] = ()) -> None:
        """Call a compiled loop on some rows. Rows that are not stored override this, to supply a tile at a time."""
        loop(self.storage, index, *by_row, *shared)

    def take(self, positions: Indices | slice) -> Self:
        return self.with_index(self.index[positions])

    def some(self, count: int) -> Self:
        """About so many of the rows, scattered so that no period in them shows."""
        return self if len(self) <= count else self.take(scattered(count, len(self)))

    def with_index(self, index: Indices) -> Self:
        """Other rows of the same matrix."""
        return replace(self, index=np.ascontiguousarray(index))

    def with_columns(self, columns: Indices) -> "Operator":
        """A compact copy of some columns, given in ascending order, with the same shift and in the same precision."""
        raise NotImplementedError(f"{type(self).__name__} are not stored, and have no columns to take")

    def transposed(self) -> "Operator":
        """A copy whose rows are the shifted columns, and then a column of ones. Float32 stays so, and is rounded."""
        raise NotImplementedError(f"{type(self).__name__} are not stored, and cannot be transposed")

    def followed_by(self, more: Floats) -> "Operator":
        """A compact float64 copy of the shifted rows, with some more at the end."""
        raise NotImplementedError(f"{type(self).__name__} are not stored, and cannot be extended")

    def on_threads(self, threads: int) -> Self:
        return self if threads == self.threads else replace(self, threads=threads)

    def dot(self, w: Floats) -> Floats:
        """X w, for a vector or for a matrix of d x k."""
        out = np.empty((len(self), *w.shape[1:]))
        if w.shape[1:] in ((), (1,)):
            self._for_each(lambda part: self._dot(self.index[part], w.ravel(), out.ravel()[part]))
        else:
            self.sweep(np.ascontiguousarray(w), lambda part, scores, _: np.copyto(out[part], scores), 0)
        return out

    def combine(self, factors: Floats) -> Floats:
        """X' factors, for a vector or for a matrix of n x k. Rows whose factors are zero are not read."""
        out = np.zeros((self.n_columns, *factors.shape[1:]))
        if out.size > self.n_columns:
            return self._accumulate(self._combine_many, factors, out, self.row_length * passes_for(factors.shape[1]))
        self._accumulate(self._combine, factors.ravel(), out.ravel(), self.row_length)
        return out

    def gram_times(self, weights: Floats, w: Floats, constant: float) -> Floats:
        """[X 1]' (weights * (X w + constant)), for which each row is fetched once."""
        return self.fused(loops.add_gram_times, (weights,), (w, float(constant)), self.n_columns + 1)

    def fused(self, loop: Callable[..., None], by_row: tuple[Array, ...], shared: tuple[Any, ...], size: int) -> Floats:
        """The sum over rows that a compiled `loop(storage, index, *by_row, *shared, space, out)` adds to `out`.

        It reads each block of rows once, whatever it does with them. `space` has some lines as long as a block.
        """

        def add(part: slice, out: Floats) -> None:
            space = np.empty((_LINES_OF_SPACE, self.block_rows))
            self._run(loop, self.index[part], *[each[part] for each in by_row], shared=(*shared, space, out))

        return self._summed(add, len(self), np.zeros(size), 2 * self.row_length + _ROW_COST)

    def sweep(
        self, weights: Array, visit: Callable[[slice, Array, Floats], Array | None], width: int, sums: Any = 0
    ) -> tuple[Array, Floats]:
        """X W and X' B in one pass and in the precision of W, which is d x k. Nothing of length n is held.

        For each tile of rows, `visit(positions, X W, totals)` returns those rows of B, with `width` columns, or None.
        It may add to `totals`, which has the shape `sums` and is returned after X' B.
        """
        k = weights.shape[1]
        row_cost = self.row_length * passes_for(k + width) + _VISIT_COST * k
        threads = self._useful_threads(len(self) * row_cost)
        totals = [(np.zeros((self.n_columns, width), weights.dtype), np.zeros(sums)) for _ in range(threads)]
        tiles = even_slices(len(self), threads * -(-len(self) // (threads * self._tile_rows(k))))

        def add(job: tuple[list[slice], Array, Floats]) -> None:
            for part in job[0]:
                self._sweep_tile(self.index[part], weights, lambda scores: visit(part, scores, job[2]), job[1])  # noqa: B023

        # Each thread has a fixed share and one total, so the rounding does not depend on timing.
        per_batch = threads * int(1 + _CALLS_PER_BATCH * WORK_PER_CALL / row_cost / self._tile_rows(k))
        for first in range(0, len(tiles), per_batch):
            batch = tiles[first : first + per_batch]
            in_parallel(add, [(batch[thread::threads], *own) for thread, own in enumerate(totals)], threads)
        product, extra = totals[0]
        for more, more_extra in totals[1:]:
            product += more
            extra += more_extra
        return product, extra

    def _tile_rows(self, k: int) -> int:
        return max(2 * TILE // (self.n_columns + 2 * k), _FEWEST_SWEPT_ROWS)

    def _sweep_tile(self, index: Indices, weights: Array, visit: Callable[[Array], Array | None], out: Array) -> None:
        tile = self._tile(index, weights.dtype)
        if (factors := visit(tile @ weights)) is not None:
            out += tile.T @ factors

    def _tile(self, index: Indices, dtype: Any) -> Array:
        return replace(self, index=index, threads=1).to_dense(dtype=dtype)

    def exact_scores(self, w: Floats, intercept: float) -> tuple[Floats, Floats]:
        """x.w + intercept for the unshifted rows, as pairs whose sums hold twice the digits of float64."""
        high, low, plain = np.full(len(self), float(intercept)), np.zeros(len(self)), self.unshifted()

        def add(part: slice) -> None:
            plain._run(
                loops.add_exact_dots, self.index[part], high[part], low[part], shared=(w, np.empty((2, loops.LANES)))
            )

        self._for_each(add)
        return high, low

    def exact_combine(self, factors: Floats) -> Floats:
        """`combine`, with sums that hold twice the digits until the end, so that the terms may cancel."""
        plain, threads = self.unshifted(), self._useful_threads(_EXACT_COST * (self.size - 4 * self.n_columns))

        def add(job: tuple[slice, Floats]) -> None:
            plain._run(loops.add_exact_rows, self.index[batch][job[0]], factors[batch][job[0]], shared=tuple(job[1]))

        (high, low), *others = totals = np.zeros((threads, 2, self.n_columns))
        for batch in slices_of(len(self), int(threads * WORK_PER_CALL / _EXACT_COST / self.row_length)):
            in_parallel(add, list(zip(even_slices(batch.stop - batch.start, threads), totals, strict=False)), threads)
        for more, more_low in others:
            high, error = two_sum(high, more)
            low += more_low + error
        total = exact_sum(factors)
        carried, error = two_product(self.shift, total)
        return (high - carried) + (low - error - self.shift * exact_sum(np.append(factors, -total)))

    def column_sizes(self, weights: Floats) -> Floats:
        """|X|' weights."""
        return self._column_powers(weights, 1)

    def column_squares(self, weights: Floats) -> Floats:
        """The diagonal of X' diag(weights) X."""
        return self._column_powers(weights, 2)

    def column_weights(self, weights: Floats) -> Floats:
        """For each column, the total weight of the rows that store it."""
        return self._column_powers(weights, 0)

    def column_largest(self) -> Floats:
        """The largest size in each column."""
        found = [np.zeros(self.n_columns)]

        def scan(part: slice) -> None:
            found.append(out := np.zeros(self.n_columns))
            self._run(loops.raise_to_largest, self.index[part], shared=(out,))

        self._for_each(scan)
        return np.max(found, axis=0)

    def _column_powers(self, weights: Floats, power: int) -> Floats:
        """For each column, the weighted sum of |x|^power over its stored entries. The power is 0, 1 or 2."""

        def add(index: Indices, weights: Floats, out: Floats) -> None:
            self._run(loops.add_powers, index, weights, shared=(power, out))

        return self._accumulate(add, weights, np.zeros(self.n_columns), self.row_length)

    def add_gram(self, weights: Floats, out: Floats) -> None:
        """Add X' diag(weights) X to the upper triangle of `out`, or [X 1]' diag(weights) [X 1] if that is larger.

        Dense rows are multiplied in the precision of `out`.
        """
        self._accumulate(self._add_gram, weights, out, self.gram_cost)

    def bordered_gram(self, weights: Floats, dtype: Any = np.float64) -> Floats:
        self.add_gram(weights, out := np.zeros((self.n_columns + 1,) * 2, dtype))
        return out

    def scaled_norms(self, scales: Floats) -> Floats:
        """Each row's squared length, with each column's squares times its scale."""
        out = np.empty(len(self))
        self._for_each(lambda part: self._run(loops.scaled_norms, self.index[part], out[part], shared=(scales,)))
        return out

    @lazy
    def squared_norms(self) -> Floats:
        out = np.empty(len(self))
        self._for_each(lambda part: self._run(loops.squared_norms, self.index[part], out[part]))
        return out

    @lazy
    def column_counts(self) -> Indices:
        """How many entries each column stores."""
        return np.full(self.n_columns, len(self))

    @lazy
    def column_norms(self) -> Floats:
        return np.sqrt(self.column_squares(np.ones(len(self))))

    def to_dense(self, scales: Floats | None = None, dtype: Any = np.float64) -> Floats:
        """A copy of the rows, each times its scale."""
        out = np.zeros((len(self), self.n_columns), dtype)
        factors = np.ones(len(self)) if scales is None else scales
        self._for_each(lambda part: self._run(loops.copy, self.index[part], factors[part], out[part]))
        return out

    def to_matrix(self, column_scales: Floats | float = 1.0) -> Matrix:
        """A float64 copy in the same kind of storage, with each column times its scale."""
        matrix = self.to_dense()
        matrix *= column_scales
        return matrix

    def inner(self, other: Self) -> Floats:
        """The inner product of each of these rows with each of the other's."""
        left = self.to_dense()
        return left @ (left if other is self else other.to_dense()).T

    @lazy
    def own_products(self) -> Floats:
        """X X', for all the problems on these rows. None may change it."""
        return self.inner(self)

    def _useful_threads(self, work: float) -> int:
        return max(1, min(self.threads, int(work / _WORK_PER_THREAD)))

    def _for_each(self, action: Callable[[slice], None], passes: float = 1.0) -> None:
        """Share out the rows, in slices short enough for one compiled call."""
        work = passes * self.size
        if work < 2 * _WORK_PER_THREAD:
            action(slice(None))
            return
        threads = self._useful_threads(work)
        in_parallel(action, even_slices(len(self), threads * int(1 + work / WORK_PER_CALL)), threads)

    def _accumulate(
        self, add: Callable[[Indices, Floats, Floats], None], factors: Floats, out: Floats, row_cost: float
    ) -> Floats:
        """Sum over the rows whose factor is not zero."""
        if len(self) * row_cost < 2 * _WORK_PER_THREAD:
            add(self.index, factors, out)
            return out
        index, is_used = self.index, factors != 0 if factors.ndim == 1 else factors.any(axis=1)
        count = int(np.count_nonzero(is_used))
        # Listing the used rows shares them out evenly, but for short rows takes longer than the sum itself.
        if count < len(self) and (row_cost > _DEAR_ROW or count < _FEW_USED * len(self)):
            used = np.flatnonzero(is_used)
            index, factors = index[used], factors[used]
        return self._summed(lambda part, total: add(index[part], factors[part], total), len(index), out, row_cost)

    def _summed(self, add: Callable[[slice, Floats], None], count: int, out: Floats, row_cost: float) -> Floats:
        """Each thread has a fixed share and one total, so the rounding does not depend on timing."""
        threads = self._useful_threads(count * row_cost - 4 * out.size)  # A total is cleared, filled, read and added.
        if threads == 1 and count * row_cost < WORK_PER_CALL:
            add(slice(None), out)
            return out
        totals = [out, *(np.zeros(out.shape, out.dtype) for _ in range(threads - 1))]
        shares = even_slices(count, threads * int(1 + count * row_cost / threads / WORK_PER_CALL))
        for first in range(0, len(shares), threads):
            in_parallel(lambda job: add(*job), list(zip(shares[first:], totals, strict=False)), threads)
        for total in totals[1:]:
            out += total
        return out


def scattered(count: int, length: int) -> Indices:
    """One position from each of `count` even runs, placed by multiples of the golden ratio."""
    runs = np.arange(count)
    return ((runs + runs * 0.6180339887498949 % 1) * (length / count)).astype(np.intp)


def passes_for(k: int) -> float:
    """About how many single products take as long as one with k columns."""
    return 1 + k / _COLUMNS_AT_ONCE


def copy_type(values: Array) -> type:
    """The type for a copy of some values: one that holds them exactly, and for which loops are compiled anyway."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64


def native(values: Array) -> Array:
    """Values in a type and an order for which loops are already compiled, unless that takes a large copy."""
    if values.nbytes > _COPY_BYTES:
        return read_only(values.view(np.uint8) if values.dtype == bool else values)
    return read_only(np.ascontiguousarray(values, dtype=np.float32 if values.dtype == np.float32 else np.float64))


def read_only(array: Array) -> Array:
    """A view that protects the caller's data. It also gives Numba one type to compile for, writable input or not."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view

"""A linear problem: rows, a loss and a penalty. And many such problems on one matrix."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from widemargin._core.threads import lazy
from widemargin._core.types import Floats, Indices
from widemargin._operators import Operator
from widemargin._problems.penalty import FREE_INTERCEPT, Penalty, Prices

Loss = TypeVar("Loss", bound=Any, covariant=True)
Result = TypeVar("Result")
# A median of about so many rows serves for all.
_SOME_ROWS = 200


class Linear:
    """Minimise penalty(W, b) + loss(X W + b), wherever the rows lie.

    The dual is to maximise the loss's conjugate at multipliers beta, less the penalty's at [X 1]' beta. So a free
    intercept forces sum(beta) = 0. Only then may the rows be shifted.
    """

    loss: Any
    penalty: Penalty
    n_columns: int
    shift: Floats
    offset: float
    # The squared length of a typical row, whatever a few others hold.
    median_square: float
    # With a basis, the features are the rows times it. Models are mapped on their way out, and sums on their way back.
    basis: Floats | None

    def each(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """A pass: `function(part, *arguments)` for each part of the rows, as a `Problem` of its own."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int]:
        """That of the parameters: a column for each hyperplane, with its weights and then its intercept."""
        return self.n_columns + 1, self.loss.n_scores

    @lazy
    def prices(self) -> Prices:
        return self.penalty.prices(self.n_columns)

    @lazy
    def ridge(self) -> Floats:
        """Each parameter's coefficient of x^2 / 2."""
        return self.prices.l2

    @lazy
    def held(self) -> Indices:
        """The parameters that must be zero."""
        if self.penalty.is_uniform:
            return np.arange(self.n_columns, self.n_columns + (not self.penalty.has_intercept))
        return np.flatnonzero((self.prices.lower == 0) & (self.prices.upper == 0))

    @lazy
    def has_smooth_penalty(self) -> bool:
        if self.penalty.l1 or self.penalty.is_uniform:
            return not self.penalty.l1
        return np.count_nonzero((self.prices.lower > -math.inf) | (self.prices.upper < math.inf)) == len(self.held)

    @lazy
    def usual_sizes(self) -> Floats:
        """A rough size of each column's entries, and then the intercept's."""
        return np.append(np.full(self.n_columns, math.sqrt(self.median_square / self.n_columns) or 1.0), 1.0)

    def outward(self, w: Floats) -> Floats:
        return w if self.basis is None else self.basis @ w

    def inward(self, sums: Floats) -> Floats:
        """For sums with a row for each column, and a last one for the intercept."""
        return sums if self.basis is None else np.concatenate([self.basis.T @ sums[:-1], sums[-1:]])


@dataclass(frozen=True, eq=False)
class Problem(Linear, Generic[Loss]):
    """A problem whose rows are in this process."""

    rows: Operator
    loss: Loss
    penalty: Penalty = FREE_INTERCEPT
    basis: ClassVar[None] = None  # type: ignore[misc]

    def __post_init__(self) -> None:
        vars(self).update(n_columns=self.rows.n_columns, offset=self.loss.offset)

    @lazy
    def shift(self) -> Floats:
        return self.rows.shift

    def each(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        return [function(self, *arguments)]

    @lazy
    def typical_square(self) -> float:
        """The mean squared length of a row, which sets the scale of the multipliers."""
        return float(self.rows.squared_norms.mean()) + self.penalty.constant_square

    @lazy
    def median_square(self) -> float:
        some = self.rows.some(_SOME_ROWS).squared_norms
        return float(np.partition(some, len(some) // 2)[len(some) // 2])

    @lazy
    def usual_sizes(self) -> Floats:
        some = self.rows.some(_SOME_ROWS)
        return np.append(np.where(some.column_norms > 0, some.column_norms / math.sqrt(len(some)), np.inf), 1.0)

    @lazy
    def total_weight(self) -> float:
        return float(self.loss.weight.sum())

    def take(self, positions: Indices | slice) -> Self:
        return replace(self, rows=self.rows.take(positions), loss=self.loss.take(positions))

    def scores(self, w: Floats, b: Floats | float) -> Floats:
        scores = self.rows.dot(w)
        scores += b
        return scores

    def residual(self, w: Floats, b: Floats | float) -> Floats:
        return np.subtract(self.loss.target, scores := self.scores(w, b), out=scores)


@dataclass(frozen=True, eq=False)
class Problems:
    """k problems on one matrix, under one penalty. They differ in their targets, their weights or their rows.

    `state(k)` gives problem k's rows, as positions or as None for all, and its loss. It is called on demand, since k
    may be large.
    """

    rows: Operator
    penalty: Penalty
    state: Callable[[int], tuple[Indices | None, Any]]
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: int) -> Problem[Any]:
        (positions, loss), rows = self.state(self.numbers[place]), self.rows
        if positions is not None:
            rows = rows.take(positions).centred() if self.penalty.has_free_intercept else rows.take(positions)
        return Problem(rows, loss, self.penalty)

    def located(self, number: int) -> tuple[Indices, Any]:
        """`state`, with the positions always listed."""
        positions, loss = self.state(number)
        return np.arange(len(self.rows)) if positions is None else positions, loss

    def select(self, places: Iterable[int]) -> Self:
        """Some of the problems, such as those that are still open."""
        return replace(self, numbers=[self.numbers[place] for place in places])

    def on_threads(self, threads: int) -> Self:
        return self if threads == self.rows.threads else replace(self, rows=self.rows.on_threads(threads))

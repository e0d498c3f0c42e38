"""A margin problem whose rows come in blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from widemargin._blocks.sources import RawBlock, Source
from widemargin._losses import MarginLoss
from widemargin._matrix import as_rows
from widemargin._solvers.problem import Problem
from widemargin._types import Floats, Indices

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Shard:
    """One block's share of the problem. `ids` are its rows' numbers in the whole data."""

    number: int
    problem: Problem
    ids: Indices


@dataclass(frozen=True, eq=False)
class Shards:
    """`build` states a block's share, or None if it has no row in the problem. `loss` is the loss, on no rows.

    With a `basis`, the features are the blocks' columns times it. That product is never formed for a whole block:
    models are mapped on their way out, and rows and sums on their way back.
    """

    source: Source
    build: Callable[[RawBlock], Shard | None]
    loss: MarginLoss
    intercept_freedom: float
    n_rows: int
    n_columns: int
    threads: int
    basis: Floats | None = None

    def map(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        results = self.source.map(partial(_on_shard, self.build, function, arguments))
        return [result for result in results if result is not None]

    def outward(self, w: Floats) -> Floats:
        return w if self.basis is None else self.basis @ w

    def inward(self, rows: Floats) -> Floats:
        return rows if self.basis is None else rows @ self.basis

    def gathered(self, pieces: list["Piece"]) -> Problem:
        """The problem on rows that were brought to this process. The list is emptied, to free them as it goes."""
        target, weight = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("target", "weight"))
        matrix, end = np.empty((len(target), self.n_columns)), len(target)
        while pieces:
            rows = pieces.pop().rows
            matrix[end - len(rows) : end], end = self.inward(rows), end - len(rows)
        return Problem(
            as_rows(matrix, self.threads), replace(self.loss, target=target, weight=weight), self.intercept_freedom
        )


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows on their way to the driver. One that stands for many has the id -1."""

    rows: Floats
    target: Floats
    weight: Floats
    ids: Indices

    @classmethod
    def of(cls, shard: Shard, positions: Indices, factor: Floats | float = 1.0) -> "Piece":
        part = shard.problem.take(positions)
        return cls(part.rows.to_dense(), part.loss.target, part.loss.weight * factor, shard.ids[positions])


def _on_shard(
    build: Callable[[RawBlock], Shard | None], function: Callable[..., Result], arguments: Any, block: RawBlock
) -> Result | None:
    shard = build(block)
    with np.errstate(all="ignore"):
        return None if shard is None else function(shard, *arguments)

"""Fitting pairs of classes into one table: the small ones in compiled batches, and the rest as they are handed in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.certificate import Certificate
from widemargin._core.limits import Limits
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._fitting.answers import Answers
from widemargin._fitting.jobs import Outcome
from widemargin._fitting.pair_tiles import PairTiles, Tile
from widemargin._fitting.training import TrainingSet
from widemargin._models.dual_table import pair_of_each_line, pairs_of
from widemargin._problems.batch import Batch
from widemargin._solvers.kernel.batch import BatchSolution, solve_batch
from widemargin._solvers.records import AT_BOUND

# Up to this many rows in a pair, and this many in all pairs together, going on to rounding error costs next to nothing.
_POLISHED_ROWS, _POLISHED_ENTRIES = 300, 5000
# Once time has run out, each pair still gets a model: one with this gap, which takes a few steps.
_HASTY_GAP = 0.5
# Up to this many multiplications, one product for all pairs is quicker than one for each class.
_ONE_PRODUCT = 2**19


class PairTable:
    """`multipliers` is like `dual_coef_`, with a column for each of the data's rows. Threads fill different pairs."""

    def __init__(self, data: TrainingSet) -> None:
        count = math.comb(data.n_classes, 2)
        self.data, self.multipliers = data, np.zeros((data.n_classes - 1, len(data.rows)))
        self.intercepts, self.squared_lengths = np.zeros((2, count))
        self.is_solved, self.is_constant, self.is_saturated = np.zeros((3, count), dtype=bool)
        self.certificates, self.rounds = np.empty(count, dtype=object), np.ones(count, dtype=int)
        # The w of each linear pair that did not come from a batch.
        self._weights: dict[int, Matrix] = {}

    def solve(self, tiles: PairTiles, C: float, nu: float | None, has_intercept: bool, limits: Limits) -> None:
        reach, polish = C * self.data.weight, _is_worth_polishing(tiles)

        def solve_tile(tile: Tile, threads: int) -> None:
            batch = Batch(tile.starts, tile.ids, tile.targets, reach[tile.positions], nu, has_intercept)
            found = solve_batch(tile.matrix, batch, limits, threads, polish=polish)
            if limits.abandoned.is_set():  # Or thousands of pairs would each be wound up by the general solver.
                raise InterruptedError("another part of the search was interrupted")
            if limits.out_of_time() and not found.judge.is_satisfied.all():
                found, certificates = _in_haste(tile, batch, found, limits, threads)
            else:
                certificates = found.judge.certificates()
            self._put_batch(tile, batch, found, certificates)
            if limits.report is not None and (proved := [each.gap for each in certificates if each]):
                limits.report(1, max(proved))

        tiles.for_each(solve_tile)

    def _put_batch(self, tile: Tile, batch: Batch, found: BatchSolution, proofs: list[Certificate | None]) -> None:
        numbers, firsts = tile.numbers, tile.starts[:-1]
        self.multipliers[tile.lines, tile.positions] = found.beta
        self.intercepts[numbers], self.squared_lengths[numbers] = found.intercepts, found.squared_lengths
        self.certificates[numbers] = np.fromiter(proofs, object, len(proofs))
        self.is_solved[numbers] = [each is not None for each in proofs]
        positive = np.add.reduceat(found.scores > 0, firsts, dtype=np.intp)
        self.is_constant[numbers] = (positive == 0) | (positive == batch.sizes)
        self.is_saturated[numbers] = np.logical_and.reduceat(np.abs(found.beta) >= AT_BOUND * batch.reach, firsts)

    def put(self, numbers: Sequence[int], outcomes: Sequence[Outcome]) -> None:
        data, (firsts, seconds) = self.data, pairs_of(self.data.n_classes)
        beta = np.zeros(data.shape[0])
        for number, outcome in zip(numbers, outcomes, strict=True):
            beta[outcome.rows] = outcome.beta
            for code, line in ((firsts[number], seconds[number] - 1), (seconds[number], firsts[number])):
                self.multipliers[line, data.members[code]] = beta[data.rows.index[data.members[code]]]
            beta[outcome.rows] = 0
            self.intercepts[number], self.squared_lengths[number] = outcome.intercept, outcome.squared_length
            self.certificates[number], self.rounds[number] = outcome.certificate, outcome.rounds
            self.is_constant[number], self.is_saturated[number] = outcome.is_constant, outcome.is_saturated
            if len(outcome.w):
                self._weights[number] = sp.csr_matrix(outcome.w[None]) if sp.issparse(data.X) else outcome.w

    def answers(self, fields: dict[str, Any]) -> Answers:
        """`fields` holds the kernel, unless that is linear."""
        data, by_class = self.data, np.concatenate(self.data.members)
        support = by_class[np.count_nonzero(self.multipliers, axis=0)[by_class] > 0]
        fields = fields | {
            "support": data.rows.index[support],
            "multipliers": self.multipliers.take(support, axis=1),
            "support_counts": np.bincount(data.target[support], minlength=data.n_classes),
            "intercepts": self.intercepts.copy(),
            "certificates": tuple(self.certificates),
            "squared_length": float(self.squared_lengths[0]),
        }
        if "kernel" not in fields:
            fields["weights"] = weights = self._sparse_weights() if sp.issparse(data.X) else self._dense_weights()
            fields["intercepts"] -= self.is_solved * (weights @ data.rows.shift)
        return Answers(fields, self.rounds.tolist(), bool(self.is_constant.all()), bool(self.is_saturated.all()))

    def _dense_weights(self) -> Floats:
        rows, pairs = self.data.rows, pair_of_each_line(self.data.n_classes)
        weights = np.zeros((len(self.intercepts), rows.n_columns))
        if weights.size * len(rows) <= _ONE_PRODUCT:
            factors = np.zeros((len(weights), len(rows)))
            factors[pairs[self.data.target].T, np.arange(len(rows))] = self.multipliers
            weights = factors @ rows.to_dense()
        else:
            for code in np.flatnonzero(self.is_solved[pairs].any(axis=1)):
                members = self.data.members[code]
                weights[pairs[code]] += self.multipliers[:, members] @ rows.take(members).to_dense()
        for number, w in self._weights.items():
            weights[number] = w
        return weights

    def _sparse_weights(self) -> Matrix:
        lines, positions = np.nonzero(self.multipliers)
        numbers = pair_of_each_line(self.data.n_classes)[self.data.target[positions], lines]
        lines, positions, numbers = (each[self.is_solved[numbers]] for each in (lines, positions, numbers))
        used, places = np.unique(positions, return_inverse=True)
        shape = len(self.intercepts), len(used)
        factors = sp.csr_matrix((self.multipliers[lines, positions], (numbers, places)), shape)
        weights = factors @ self.data.rows.take(used).to_matrix()
        if self._weights:
            order = np.arange(shape[0])
            order[list(self._weights)] = shape[0] + np.arange(len(self._weights))
            weights = sp.vstack([weights, *self._weights.values()], format="csr")[order]
        weights.sort_indices()
        return weights


def held_out_scores(
    tiles: PairTiles, reach: Floats, nu: float | None, has_intercept: bool, limits: Limits
) -> Floats | None:
    """Each row's score in its own pairs, from the fold that gives it no reach. None unless every fit is proved.

    `reach` has a row for each fold. The result is laid out as `PairTable.multipliers` is.
    """
    scores, polish = np.zeros((len(tiles.counts) - 1, reach.shape[1])), _is_worth_polishing(tiles)
    is_proved = tiles.has_every_pair

    def solve_tile(tile: Tile, threads: int) -> None:
        nonlocal is_proved
        count, size = len(reach), len(tile.ids)
        starts = np.append(size * np.arange(count)[:, None] + tile.starts[:-1], count * size)
        boxes = reach.take(tile.positions, axis=1).ravel()
        batch = Batch(starts, np.tile(tile.ids, count), np.tile(tile.targets, count), boxes, nu, has_intercept)
        found = solve_batch(tile.matrix, batch, limits, threads, polish=polish)
        scores[tile.lines, tile.positions] = np.where(boxes == 0, found.scores, 0).reshape(count, size).sum(axis=0)
        if not found.judge.is_satisfied.all():
            is_proved = False

    if is_proved:
        tiles.for_each(solve_tile)
    return scores if is_proved else None


def _is_worth_polishing(tiles: PairTiles) -> bool:
    counts: Indices = np.sort(tiles.counts)
    return bool(counts[-2:].sum() <= _POLISHED_ROWS and counts.sum() * (len(counts) - 1) <= _POLISHED_ENTRIES)


def _in_haste(
    tile: Tile, batch: Batch, so_far: BatchSolution, limits: Limits, threads: int
) -> tuple[BatchSolution, list[Certificate | None]]:
    """Rough models for the pairs that time has left without one. The general solver would take far longer."""
    hasty = replace(limits, tol=max(_HASTY_GAP, limits.tol), deadline=math.inf)
    found = solve_batch(tile.matrix, batch, hasty, threads, so_far.beta)
    return found, replace(found.judge, tol=limits.tol).certificates(is_late=found.judge.is_satisfied)

"""Margin problems on blocks, solved through small problems in memory.

A sample gives a first model. A pass then brings back the rows near that model's margin, and replaces the others by
one weighted average for each side of it. The loss is convex, so that small problem bounds the whole from below, and
its multipliers spread back over the rows as feasible ones. The next pass measures the new model, and does the same
again. Where that stops paying, Newton passes on the smoothed loss finish the job.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._blocks.shards import Piece, Shard, Shards
from widemargin._blocks.smoothing import smoothed_rounds
from widemargin._certificate import Certificate, Status, relative_gap
from widemargin._losses import MarginLoss, exactly_balanced
from widemargin._solvers.driver import solve
from widemargin._solvers.hulls import HullsMeet
from widemargin._solvers.limits import Limits
from widemargin._solvers.problem import FREE_INTERCEPT, Problem, Solution
from widemargin._types import Floats, Indices

# The most matrix entries in a working set: 160 MB.
WORKING_ENTRIES = 20_000_000
_MAX_HARD_ROUNDS = 200

# The ids of the support vectors, their multipliers, and the bounds on those.
Support = tuple[Indices, Floats, Floats]


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """In the coordinates of the shifted blocks. `support` takes one more pass, so it is left to be asked for."""

    w: Floats
    b: float
    certificate: Certificate
    rounds: int
    support: Callable[[], tuple[Indices, Floats]]


class HullsMeetAt(Exception):
    """The rows `ids`, with these weights, make `point` from either class."""

    def __init__(self, ids: Indices, weights: Floats, point: Floats) -> None:
        self.ids, self.weights, self.point = ids, weights, point


def solve_on_blocks(shards: Shards, limits: Limits) -> BlockSolution:
    with np.errstate(all="ignore"):
        return _Screening(shards, limits).solve()


class _Screening:
    def __init__(self, shards: Shards, limits: Limits) -> None:
        self.shards, self.limits = shards, limits
        self.most = max(WORKING_ENTRIES // (shards.n_columns + 20), 2 * shards.n_columns)
        self.primal, self.dual, self.rounds = math.inf, 0.0, 0
        self.w: Floats = np.zeros(shards.n_columns)
        self.b = 0.0
        self.support: Callable[[], list[Support]] = list
        self.stopped_by: Status | None = None

    def solve(self) -> BlockSolution:
        shards, loss = self.shards, self.shards.loss
        # The sample's error shrinks with its size, and with it the band that must be fetched. This balances the two.
        size = min(
            max(int((shards.n_columns * shards.n_rows**2) ** (1 / 3)), 5000, 8 * shards.n_columns), self.most // 2
        )
        is_whole = shards.n_rows <= min(self.most, 4 * size)
        fit, ids, problem = self._solved(shards.map(_sample, 1.0 if is_whole else size / shards.n_rows), is_whole)
        found = ids[fit.beta != 0], fit.beta[fit.beta != 0], (loss.cap * problem.loss.weight)[fit.beta != 0]
        if is_whole:
            return BlockSolution(fit.w, fit.b, fit.certificate, fit.rounds, partial(self._joined, lambda: [found]))
        self.w, self.b = fit.w, fit.b
        if loss.is_hard:
            self._add_violators(fit, ids, problem)
        elif loss.squared or not self._screen(fit, np.abs(_depth(problem.loss, fit.residual)), size):
            for primal, dual, w, b, support in smoothed_rounds(shards, self.w, self.b, self.limits):
                if self._offer(primal, w, b, dual, support):
                    break
        status = Status.OPTIMAL if self._gap <= self.limits.tol else self.stopped_by or Status.STALLED
        certificate = Certificate(self.primal, self.dual, status)
        return BlockSolution(self.w, self.b, certificate, self.rounds, partial(self._joined, self.support))

    @property
    def _gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    def _offer(self, primal: float, w: Floats, b: float, dual: float, support: Callable[[], list[Support]]) -> bool:
        """Record a round, and tell whether it was the last."""
        if primal <= self.primal:
            self.primal, self.w, self.b = primal, w, b
        if dual > self.dual:
            self.dual, self.support = dual, support
        self.rounds += 1
        self.stopped_by = self.limits.after_round(self.rounds, self._gap)
        return bool(self.stopped_by) or self._gap <= 0.9 * self.limits.tol

    def _solved(self, pieces: list[Piece], is_final: bool, tol: float = 1e-3) -> tuple[Solution, Indices, Problem]:
        ids = np.concatenate([piece.ids for piece in pieces])
        problem = self.shards.gathered(pieces)
        limits = self.limits if is_final else replace(self.limits, tol=tol, max_iter=math.inf, report=None)
        try:
            return solve(problem, limits), ids, problem
        except HullsMeet as proof:
            raise HullsMeetAt(
                ids, proof.weights, problem.rows.combine(proof.weights * (problem.loss.target > 0))
            ) from None

    def _screen(self, fit: Solution, distances: Floats, size: int) -> bool:
        """Tells whether the fit is over. `distances` are a sample's from the margin."""
        shards, wanted, failures = self.shards, min(3 * size, self.most // 2), 0
        dual, support = 0.0, self.support
        while True:
            fraction = min(wanted / shards.n_rows, 1.0)
            anchor = shards.outward(fit.w), fit.b, float(np.quantile(distances, fraction)) + 1e-9, 2 * fraction
            surveys, before = shards.map(_survey, *anchor), self._gap
            primal = _penalty(shards, fit) + sum(total for total, _ in surveys)
            if self._offer(primal, fit.w, fit.b, dual, support):
                return True
            if self._gap > 0.3 * before:
                failures, wanted = failures + 1, min(2 * wanted, self.most // 2)
                if failures > 2:
                    return False
            pieces = [piece for _, piece in surveys]
            del surveys
            edges = np.cumsum([len(piece.ids) for piece in pieces])[:-1]
            fit = self._solved(pieces, False, self.limits.tol / 4)[0]
            dual, support = fit.certificate.dual, partial(self._spread, anchor, np.split(fit.beta, edges))

    def _spread(self, anchor: tuple[Floats, float, float, float], multipliers: list[Floats]) -> list[Support]:
        numbers = self.shards.map(_number)
        return self.shards.map(_spread, *anchor, dict(zip(numbers, multipliers, strict=True)))

    def _add_violators(self, fit: Solution, ids: Indices, problem: Problem) -> None:
        """The hard margin: keep the support vectors, add each block's worst rows, and solve again."""
        shards = self.shards
        for _ in range(_MAX_HARD_ROUNDS):
            kept = np.flatnonzero(fit.beta)
            found = shards.map(
                _worst_rows, shards.outward(fit.w), fit.b, min(20 * shards.n_columns + 2000, self.most) / shards.n_rows
            )
            margin = min(least for least, _ in found) * (1 - 1e-12)
            scale = 1 / margin if margin > 0 else 1.0
            primal = scale**2 * _penalty(shards, fit) if margin > 0 else math.inf
            support = ids[kept], fit.beta[kept], np.full(len(kept), np.inf)
            self._offer(primal, scale * fit.w, scale * fit.b, fit.certificate.dual, partial(list, [support]))
            if self.stopped_by or self._gap <= min(self.limits.tol, 1e-8) or margin > 1 - 1e-9:
                return
            pieces = [piece for _, piece in found]
            old = kept[~np.isin(ids[kept], np.concatenate([piece.ids for piece in pieces]))]
            rows = problem.rows.take(old).to_dense()
            rows = rows if shards.basis is None else np.linalg.lstsq(shards.basis.T, rows.T)[0].T
            pieces.append(Piece(rows, problem.loss.target[old], problem.loss.weight[old], ids[old]))
            fit, ids, problem = self._solved(pieces, False, 1e-9)

    def _joined(self, support: Callable[[], list[Support]]) -> tuple[Indices, Floats]:
        nothing = np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros(0)
        ids, beta, reach = (np.concatenate(parts) for parts in zip(nothing, *support(), strict=True))
        return ids, exactly_balanced(beta, reach) if self.shards.intercept_freedom == FREE_INTERCEPT else beta


def _penalty(shards: Shards, fit: Solution) -> float:
    return 0.5 * (float(fit.w @ fit.w) + (fit.b**2 / shards.intercept_freedom if shards.intercept_freedom else 0.0))


def _depth(loss: MarginLoss, residual: Floats) -> Floats:
    """How far each row is past the kink of its loss."""
    return loss.target * residual if loss.one_sided else np.abs(residual) - loss.epsilon


def _number(shard: Shard) -> int:
    return shard.number


def _sample(shard: Shard, fraction: float) -> Piece:
    """A rare class is sampled more densely, and weighted less."""
    loss = shard.problem.loss
    side = (loss.target > 0).astype(np.intp) * loss.one_sided
    chance = np.minimum(np.maximum(fraction, max(1, 0.2 * fraction * len(side)) / np.bincount(side)), 1)[side]
    is_chosen = np.random.default_rng(shard.number).random(len(side)) < chance
    is_chosen[[side.argmin(), side.argmax()]] = True
    return Piece.of(shard, np.flatnonzero(is_chosen), 1 / chance[is_chosen])


def _partition(shard: Shard, w: Floats, b: float, band: float, most: float) -> tuple[Floats, Indices, list[Indices]]:
    """The residuals, the rows near the margin, and the groups of other rows on which the loss is linear."""
    loss, residual = shard.problem.loss, shard.problem.residual(w, b)
    depth = _depth(loss, residual)
    near, limit = np.flatnonzero(np.abs(depth) <= band), int(most * len(depth)) + 20
    if len(near) > limit:
        near = np.sort(near[np.argsort(np.abs(depth[near]), kind="stable")[:limit]])
    group = (depth > 0) + 2 * ((loss.target if loss.one_sided else residual) > 0).astype(np.int8)
    group[near] = -1
    return residual, near, [members for code in range(4) if len(members := np.flatnonzero(group == code))]


def _survey(shard: Shard, *anchor: Any) -> tuple[float, Piece]:
    residual, near, groups = _partition(shard, *anchor)
    piece, parts = Piece.of(shard, near), [shard.problem.take(members) for members in groups]
    weights = np.array([part.loss.weight.sum() for part in parts])
    means = [part.rows.combine(part.loss.weight / total) for part, total in zip(parts, weights, strict=True)]
    targets = [
        part.loss.target[0] if part.loss.one_sided else np.average(part.loss.target, weights=part.loss.weight)
        for part in parts
    ]
    arrays = np.r_[piece.target, targets], np.r_[piece.weight, weights], np.r_[piece.ids, np.full(len(parts), -1)]
    return shard.problem.loss.total(residual), Piece(np.vstack([piece.rows, *means]), *arrays)


def _spread(shard: Shard, w: Floats, b: float, band: float, most: float, multipliers: dict[int, Floats]) -> Support:
    (_, near, groups), loss, small = _partition(shard, w, b, band, most), shard.problem.loss, multipliers[shard.number]
    beta = np.zeros(len(loss.target))
    beta[near] = small[: len(near)]
    for members, total in zip(groups, small[len(near) :], strict=True):
        beta[members] = loss.weight[members] * np.clip(total / loss.weight[members].sum(), -loss.cap, loss.cap)
    return shard.ids[beta != 0], beta[beta != 0], (loss.cap * loss.weight)[beta != 0]


def _worst_rows(shard: Shard, w: Floats, b: float, fraction: float) -> tuple[float, Piece]:
    depth = _depth(shard.problem.loss, shard.problem.residual(w, b))
    count = min(int(fraction * len(depth)) + 20, len(depth))
    return 1 - float(depth.max()), Piece.of(shard, np.sort(np.argpartition(-depth, count - 1)[:count]))

"""The loop that every margin fit on blocks goes through. A sample gives a first model, and passes improve on it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from widemargin._blocks.hard_margin import hard_margin_rounds
from widemargin._blocks.screening import screened_rounds
from widemargin._blocks.shards import Round, Shard, Shards, Support
from widemargin._blocks.smoothing import smoothed_rounds
from widemargin._blocks.working_set import Piece, WorkingSet
from widemargin._certificate import Certificate, Status, relative_gap
from widemargin._losses import exactly_balanced
from widemargin._solvers.limits import Limits
from widemargin._solvers.problem import FREE_INTERCEPT, Solution, unshifted_intercept
from widemargin._types import EPSILON, Floats, Indices


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """For the blocks' own columns, unshifted. `support` takes one more pass, so it is left to be asked for."""

    w: Floats
    b: float
    squared_length: float
    certificate: Certificate
    rounds: int
    support: Callable[[], tuple[Indices, Floats]]


def solve_on_blocks(shards: Shards, limits: Limits) -> BlockSolution:
    """Solve to the tolerance or to a limit. Raises `HullsMeetAt` if a hard margin does not exist."""
    is_whole = shards.n_rows <= min(shards.most_rows, 2 * shards.working_rows)
    fraction = 1.0 if is_whole else shards.working_rows / 2 / shards.n_rows
    with np.errstate(all="ignore"):
        sample = WorkingSet.of(shards, shards.map(_sample, fraction))
        fit = sample.solve(limits if is_whole else limits.for_step(1e-3))
        if is_whole:
            best = Round(
                fit.certificate.primal, fit.w, fit.b, fit.certificate.dual, partial(list, [sample.support(fit.beta)])
            )
            return _solution(shards, best, limits.tol, fit.certificate.status, fit.rounds)
        best = Round(math.inf, fit.w, fit.b, 0.0, list)
        rounds = _rounds(shards, sample, fit, limits, lambda: best)
        del sample, fit
        count, stopped_by = 0, None
        for found in rounds:
            best = best.improved_by(found)
            count, gap = count + 1, relative_gap(best.primal, best.dual)
            stopped_by = limits.after_round(count, gap)
            if stopped_by or gap <= min(0.9 * limits.tol, 1e-8 if shards.loss.is_hard else 1):
                break
        return _solution(shards, best, limits.tol, stopped_by, count)


def _solution(shards: Shards, best: Round, tol: float, stopped_by: Status | None, rounds: int) -> BlockSolution:
    """Undoing a large shift rounds the intercept. Where that could show in the objective, a pass measures it again."""
    loss, w, b, primal = shards.loss, best.w, best.b, best.primal
    error = EPSILON * abs(float(shards.shift @ shards.outward(w)))
    if error * loss.C * shards.total_weight > 1e-3 * tol * primal:
        models = [(scale * w, scale * b) for scale in (1.0, 1 + 4 * error + 1e-12)]  # Stretching clears the margin.
        rounded = [
            (shards.outward(w), b + unshifted_intercept(shards.outward(w), b, shards.shift)[1]) for w, b in models
        ]
        primals = sum(shards.map(_losses, rounded)) + np.array([shards.penalty(*model) for model in models])
        (w, b), primal = models[primals.argmin()], float(primals.min())
    otherwise = Status.STALLED if stopped_by in (None, Status.OPTIMAL) else stopped_by
    certificate = Certificate(
        primal, best.dual, Status.OPTIMAL if relative_gap(primal, best.dual) <= tol else otherwise
    )
    intercept = unshifted_intercept(shards.outward(w), b, shards.shift)[0]
    return BlockSolution(
        shards.outward(w), intercept, float(w @ w), certificate, rounds, partial(_joined, shards, best.support)
    )


def _losses(shard: Shard, models: list[tuple[Floats, float]]) -> Floats:
    return np.array([shard.problem.loss.total(shard.problem.residual(w, b)) for w, b in models])


def _rounds(
    shards: Shards, sample: WorkingSet, fit: Solution, limits: Limits, best: Callable[[], Round]
) -> Iterator[Round]:
    if shards.loss.is_hard:
        yield from hard_margin_rounds(shards, sample, fit, limits)
        return
    screened = () if shards.loss.squared else screened_rounds(shards, sample, fit, limits)
    del sample, fit  # One working set at a time is held.
    yield from screened
    yield from smoothed_rounds(shards, best().w, best().b, limits)


def _sample(shard: Shard, fraction: float) -> Piece:
    """A rare class is sampled more densely."""
    loss = shard.problem.loss
    side = (loss.target > 0).astype(np.intp) * loss.one_sided
    chance = np.minimum(np.maximum(fraction, max(1, 0.2 * fraction * len(side)) / np.bincount(side)), 1)[side]
    is_chosen = np.random.default_rng(shard.number).random(len(side)) < chance
    is_chosen[[side.argmin(), side.argmax()]] = True
    return Piece.of(shard, np.flatnonzero(is_chosen), chance[is_chosen])


def _joined(shards: Shards, support: Callable[[], list[Support]]) -> tuple[Indices, Floats]:
    nothing = np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros(0)
    ids, beta, reach = (np.concatenate(parts) for parts in zip(nothing, *support(), strict=True))
    beta = exactly_balanced(beta, reach) if shards.intercept_freedom == FREE_INTERCEPT else beta
    return ids[beta != 0], beta[beta != 0]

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
from widemargin._solvers.problem import FREE_INTERCEPT, Solution
from widemargin._types import Floats, Indices


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """In the coordinates of the shifted blocks. `support` takes one more pass, so it is left to be asked for."""

    w: Floats
    b: float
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
            support = partial(_joined, shards, partial(list, [sample.support(fit.beta)]))
            return BlockSolution(fit.w, fit.b, fit.certificate, fit.rounds, support)
        best = Round(math.inf, fit.w, fit.b, 0.0, list)
        rounds = _rounds(shards, sample, fit, limits, lambda: best)
        del sample, fit
        count, gap, stopped_by = 0, 1.0, None
        for found in rounds:
            best = best.improved_by(found)
            count, gap = count + 1, relative_gap(best.primal, best.dual)
            stopped_by = limits.after_round(count, gap)
            if stopped_by or gap <= min(0.9 * limits.tol, 1e-8 if shards.loss.is_hard else 1):
                break
    status = Status.OPTIMAL if gap <= limits.tol else stopped_by or Status.STALLED
    certificate = Certificate(best.primal, best.dual, status)
    return BlockSolution(best.w, best.b, certificate, count, partial(_joined, shards, best.support))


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
    return ids, exactly_balanced(beta, reach) if shards.intercept_freedom == FREE_INTERCEPT else beta

"""The one-class machine on Nystroem's features, as a two-class hinge with one more row.

Give every row the label +1, and add the origin with the label -1 and nu times their weight. With rho = 1 - b, a row
then pays C max(0, rho - w.x), and the origin C nu n (2 - rho) for as long as rho < 2. That is the one-class objective
plus a constant. C only scales w and rho, so it is set to bring rho near 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._fitting.blocks import shards_of
from widemargin._fitting.jobs import Outcome
from widemargin._fitting.tasks import Task
from widemargin._operators import as_rows
from widemargin._operators.blocks.block_set import BlockSet
from widemargin._operators.blocks.sources import RawBlock, Source
from widemargin._operators.dense import DenseRows
from widemargin._problems.judge import Bound, Judge
from widemargin._problems.losses.hinge import HINGE
from widemargin._problems.margin_loss import loss_on
from widemargin._problems.penalty import FREE_INTERCEPT
from widemargin._problems.problem import Linear, Problem, Result
from widemargin._problems.shards import Shard
from widemargin._solvers.records import Solution
from widemargin._solvers.solve import solve

# The range that rho must end in, and the most fits that may be spent on bringing it there.
_LOWEST, _HIGHEST, _MOST_FITS = 0.05, 1.95, 5
# The gap to which a sample is fitted, and the least that is asked of any fit.
_SAMPLE_GAP, _LEAST_GAP = 1e-4, 1e-11
# Scores that differ by less than this share of rho weigh so little in the objective that its gap does not place rho.
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True, eq=False)
class _WithOrigin:
    """The blocks of a source, and a last one without rows, which stands for the origin."""

    source: Source
    number: int

    @property
    def n_columns(self) -> int:
        return self.source.n_columns

    def map(self, function: Callable[[RawBlock], Result]) -> list[Result]:
        return [*self.source.map(function), function(RawBlock(self.number, None, None, None))]


def _shard(build: Callable[[RawBlock], Shard | None], origin: Shard, block: RawBlock) -> Shard | None:
    if block.X is None:
        return origin
    return (shard := build(block)) and replace(shard, loss=replace(shard.loss, target=np.ones(len(shard.ids))))


def one_class_on_blocks(
    data: BlockSet, sample: Floats, nu: float, limits: Limits, approximation: str, *layout: Any
) -> Outcome:
    """`sample` has some rows' features. `layout` is the rest of what `shards_of` takes.

    The result is scaled as LIBSVM's is, with multipliers that sum to nu n.
    """
    total, shift = nu * data.total_weight, data.encoding.shift

    def on_sample(reach: float) -> Linear:
        signs, weight = np.append(np.ones(len(sample)), -1), np.append(np.full(len(sample), 1 / nu / len(sample)), 1)
        rows = as_rows(np.vstack([sample, np.zeros(sample.shape[1])])).centred()
        return Problem(rows, loss_on(signs, weight, reach, HINGE))

    def on_all(reach: float) -> Linear:
        loss, number = loss_on(-np.ones(1), np.array([total]), reach / total, HINGE), len(data.encoding.starts) - 1
        shards = shards_of(data, Task(), replace(loss, target=np.zeros(0), weight=np.zeros(0)), FREE_INTERCEPT, *layout)
        rows = DenseRows.of(np.zeros((1, len(shift))), 1).shifted_by(shift)
        origin = Shard(rows, loss, FREE_INTERCEPT, number=number, ids=np.array([data.n_rows]))
        source, build = _WithOrigin(data.source, number), partial(_shard, shards.build, origin)
        return replace(shards, source=source, build=build, n_rows=shards.n_rows + 1)

    first = 1 / (float(np.mean(sample @ sample.mean(axis=0))) or 1.0)
    rough, reach = _in_range(on_sample, first, limits.for_step(_SAMPLE_GAP))
    # The constant, 2 reach, swells the objective, so its relative gap must be smaller by as much.
    share = float(rough.w @ rough.w) / 4 / reach * min(1.0, 1 / max(1 - rough.b, _LOWEST))
    tight = replace(limits, tol=max(limits.tol * share / 4, _LEAST_GAP))
    found, reach = _in_range(on_all, reach / max(1 - rough.b, _LOWEST), tight)
    proof, scale, error = found.certificate, total / reach, 1e-13 * reach
    high, low = (Bound(scale**2 * max(2 * reach - each, 0.0), scale**2 * error) for each in (proof.dual, proof.primal))
    judge = Judge(limits.tol, high, low) if found.b > -1 or nu == 1 else Judge(limits.tol)
    w, certificate = scale * found.w, judge.certificate(proof.status, approximation=approximation)
    rho, factors, scores = scale * (1 - found.b), layout[-1] @ w, sample @ w
    if np.median(np.abs(scores - np.median(scores))) < _LEAST_SPREAD * rho and not limits.out_of_time():
        rho = _best_rho(on_all(reach), factors, nu)
    return Outcome(factors, -rho, float(w @ w), certificate, found.rounds, None, np.zeros(0))


def _best_rho(problem: Linear, factors: Floats, nu: float) -> float:
    """The weighted nu-quantile of the scores. It minimises the objective for these factors, so the proof stands."""
    scores, weight = np.hstack(problem.each(_weighted_scores, factors))
    mass = np.cumsum(weight[order := np.argsort(scores)])
    return float(scores[order[np.searchsorted(mass, nu * mass[-1])]])


def _weighted_scores(part: Problem[Any], factors: Floats) -> Floats:
    return np.array([part.rows.exact_scores(factors, 0.0)[0], part.loss.weight])[:, part.loss.target > 0]


def _in_range(problem_at: Callable[[float], Linear], reach: float, limits: Limits) -> tuple[Solution, float]:
    """A fit whose rho is near 1, and its reach: the sum of its rows' multipliers."""
    for count in range(1, _MOST_FITS + 1):
        rho = 1 - (found := solve(problem_at(reach), limits)).b
        if _LOWEST < rho < _HIGHEST or count == _MOST_FITS or limits.out_of_time():
            break
        reach /= max(rho, _LOWEST**2) if rho < 1 else 2 * rho
    return found, reach

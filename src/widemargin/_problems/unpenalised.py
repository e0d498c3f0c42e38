"""A true lower bound where some columns, or the intercept, have no penalty.

The dual then demands X' beta = 0 in those columns, which rounding never leaves exact. So the judge shows that exactly
feasible multipliers lie near the given ones, and charges for the way there. The way is to scale each multiplier by a
factor between 1 - share and 1. That keeps it feasible and, since the conjugate is concave and not negative at zero,
costs at most that share of the terms' sizes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from widemargin._core.threads import lazy, slices_of
from widemargin._core.types import EPSILON, TINY, Floats, Indices
from widemargin._problems.hessian import Hessian
from widemargin._problems.passes import summed
from widemargin._problems.problem import Linear, Problem
from widemargin._problems.tally import Model, Multipliers, Tally, multipliers_of

# A larger matrix takes over 400 MB, and no bound is sought.
MAX_ORDER = 7000
# A pivot within so many roundings, for each column, may be zero. A sum within so many of its terms' size may be too.
_PIVOT_ROUNDINGS, _SUM_ROUNDINGS = 4, 1000
# The rows are measured, so many numbers at once, where the columns' sizes would overstate their lengths so many times.
_NUMBERS_AT_ONCE, _ILL_CONDITIONED = 2**20, 10


class Repair(NamedTuple):
    """The share by which multipliers may have to shrink.

    An imbalance that is left as it is costs a `charge`, and counts as an error of the length `stray` in X' beta.
    """

    share: float = 0.0
    charge: float = 0.0
    stray: float = 0.0


class Projection:
    """The matrix that some multipliers are repaired with. It is dear, and serves every measurement of them.

    `free` are the unpenalised parameters.
    """

    def __init__(self, problem: Linear, model: Model, multipliers: Multipliers, free: Indices) -> None:
        self.problem, self.model, self.multipliers, self.free = problem, model, multipliers, free

    @lazy
    def sums(self) -> tuple[Floats, Floats]:
        parts = self.problem.each(_weighted_gram, self.model, self.multipliers, self.free)
        return np.sum([each for each, _ in parts], axis=0), np.max([each for _, each in parts], axis=0)


def repairs(projection: Projection, found: Tally, primal: float) -> tuple[Repair, Repair]:
    """For the sums as they were computed, and for the worst that rounding allows."""
    problem, free = projection.problem, projection.free
    imbalance, error = float(np.abs(found.combination[-1]).sum()), float(found.errors[-1])
    if len(free) == 0 or found.sizes[-1] == 0:
        return Repair(), Repair()
    if free[0] < problem.n_columns or (problem.loss.n_scores > 1 and _has_unpriced_columns(problem)):
        return _by_projection(projection, found)
    if problem.loss.n_scores == 1:  # Scale down the heavier sign, which has at least half of the size.
        return Repair(2 * imbalance / found.sizes[-1]), Repair(2 * (imbalance + error) / found.sizes[-1])
    # Flows between classes may be too thin to scale an imbalance away, so it is priced by the optimal intercepts.
    # A row's loss is at least another class's lead over its own, so no two differ by over `apart + 2 |W| length`.
    weights, lengths = summed(problem.each(_class_lengths, math.sqrt(problem.median_square) or 1.0))
    apart, length = primal / problem.loss.C / float(weights.min()), float((lengths / weights).max())
    worst = imbalance + error * problem.loss.n_scores
    return Repair(0.0, imbalance * apart / 2, imbalance * length), Repair(0.0, worst * apart / 2, worst * length)


def _has_unpriced_columns(problem: Linear) -> bool:
    penalty = problem.penalty
    return not (penalty.l1 + penalty.l2) * (1.0 if penalty.factor is None else float(penalty.factor.min()))


def _class_lengths(part: Problem[Any], usual: float) -> tuple[Floats, Floats]:
    """Any smaller weights serve, so the longest rows get next to none."""
    lengths, loss = np.sqrt(part.rows.squared_norms), part.loss
    weights = loss.weight / (1 + lengths / usual)
    totals, lengths = (np.bincount(loss.codes, each, loss.n_scores) * 1.0 for each in (weights, weights * lengths))
    return totals, lengths


def _by_projection(projection: Projection, found: Tally) -> tuple[Repair, Repair]:
    """Solve H v = X' beta on the free columns, where H weighs each row by its multiplier's size.

    Taking that size times x.v off each multiplier makes the sums vanish, and |x.v| <= |x| |v| in the norms of H.
    """
    problem, free = projection.problem, projection.free
    k, hopeless = problem.loss.n_scores, (Repair(math.inf), Repair(math.inf))
    if k * len(free) > MAX_ORDER:
        return hopeless
    gram, largest = projection.sums
    residual, sizes, errors = (
        found.combination[free].T.ravel(),
        np.tile(found.sizes[free], k),
        np.tile(found.errors[free], k),
    )
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), TINY))
    if not np.isfinite(gram).all():
        return hopeless
    gram = gram * np.outer(scale, scale)
    factor, order, rank, _ = lapack.dpstrf(gram.T, _PIVOT_ROUNDINGS * len(gram) * EPSILON, lower=1, overwrite_a=1)
    kept, rest = order[:rank] - 1, order[rank:] - 1
    inverse = np.tril(lapack.dtrtri(factor[:rank, :rank], lower=1)[0]) if rank else np.zeros((0, 0))
    whitened, norm = inverse @ (scale * residual)[kept], float(np.linalg.norm(inverse))
    # What is left lies along columns that are combinations of the others. It must be rounding error, as they are.
    left = np.abs(residual[rest] - factor[rank:, :rank] @ whitened / scale[rest])
    if not (left <= _SUM_ROUNDINGS * EPSILON * sizes[rest] + errors[rest]).all():
        return hopeless
    extent = (scale * np.tile(largest, k))[kept]
    longest = norm * float(np.linalg.norm(extent))
    if norm > _ILL_CONDITIONED * math.sqrt(rank):  # No row goes far along the direction that makes `norm` large.
        whitening = np.zeros((k, problem.n_columns + 1, rank))
        whitening[kept // len(free), free[kept % len(free)]] = (inverse * scale[kept]).T
        longest = max(problem.each(_longest_row, whitening))
    move = longest * float(np.linalg.norm(whitened))
    if norm <= _ILL_CONDITIONED * math.sqrt(rank):  # Then v has its digits, and each column can be bounded by itself.
        move = min(move, float(extent @ np.abs(inverse.T @ whitened)))
    error, reach = longest * norm * float(np.linalg.norm((scale * errors)[kept])), 4 * (1 if k == 1 else 4)
    return Repair(reach * move), Repair(reach * (move + error))


def _weighted_gram(part: Problem[Any], model: Model, multipliers: Multipliers, free: Indices) -> tuple[Floats, Floats]:
    """H, and the largest size in each free column."""
    beta, columns, k = multipliers_of(part, model, multipliers), free[free < part.n_columns], part.loss.n_scores
    rows = part.rows if len(columns) == part.n_columns else part.rows.with_columns(np.union1d(columns, [0]))
    places = np.append(np.arange(rows.n_columns)[rows.n_columns - len(columns) :], rows.n_columns)[: len(free)]
    gram = Hessian(rows, np.abs(beta) if k == 1 else part.loss.shares(beta)).matrix()
    kept = (np.arange(k)[:, None] * (rows.n_columns + 1) + places).ravel()
    return gram[np.ix_(kept, kept)], np.append(rows.column_largest(), 1.0)[places]


def _longest_row(part: Problem[Any], whitening: Floats) -> float:
    """In the norm of the inverse of H, whose factor has a layer for each hyperplane."""
    longest = 0.0
    for some in slices_of(len(part.rows), _NUMBERS_AT_ONCE // whitening.shape[2]):
        rows = part.rows.take(some)
        squares = sum(np.square(rows.dot(layer[:-1]) + layer[-1]).sum(axis=1) for layer in whitening)
        longest = max(longest, math.sqrt(np.max(squares)))
    return longest

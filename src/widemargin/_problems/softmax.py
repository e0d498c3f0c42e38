"""The softmax loss, and what it shares with any loss in which a row has a score for each class.

Such a loss works on a tile of scores, with a row for each row of data. Row i's multipliers are cost_i (e_i - q_i),
where e_i marks its own class and q_i is a distribution over the classes.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import lstsq

from widemargin._core.compiled import EXPONENT_BITS, bits_of, compiled, float_of, strictly_compiled, use_widest_vectors
from widemargin._core.elementary import LEAST_EXPONENT, log, log1p
from widemargin._core.types import EPSILON, Array, Floats, Indices, Mask
from widemargin._problems.judge import Bound

# In float32, lower log odds count as these. That keeps products clear of subnormal numbers.
_LEAST_IN_FLOAT32 = -40.0
# A bound that is e to this power times its value proves nothing already, and a larger one could overflow.
_HOPELESS = 50.0
# Of the flows between classes: the imbalance that counts as none.
_BALANCED = 1e-11
_FINEST_GRID = 2.0**-1000


@dataclass(frozen=True)
class JointLoss:
    codes: Indices
    weight: Floats
    C: float
    n_scores: int
    one_sided: ClassVar[bool] = True
    is_hard: ClassVar[bool] = False
    offset: ClassVar[float] = 0.0

    def take(self, index: Indices | slice) -> Self:
        return replace(self, codes=self.codes[index], weight=self.weight[index])

    def own(self, values: Array, part: slice = slice(None)) -> Array:
        """Each row's entry for its own class."""
        return values[np.arange(len(values)), self.codes[part]]

    def add_flows(self, part: slice, beta: Floats, flows: Floats) -> None:
        """Add each row's multipliers to its class's row of `flows`."""
        _add_flows(beta, self.codes[part], flows)

    def balancing_scales(self, flows: Floats) -> Floats:
        """A factor of at most 1 for each class's multipliers that makes them sum to zero.

        The flows between classes are the rates of a Markov chain, and the factors are its stationary distribution.
        """
        flows = flows - np.diag(flows.sum(axis=1))  # Rounding leaves rows that do not quite sum to zero.
        sizes = np.abs(flows).max(axis=0)
        system = (flows / np.where(sizes > 0, sizes, 1.0)).T
        if not np.isfinite(system).all():
            return np.zeros(len(flows))
        scales = 1 - lstsq(system, system.sum(axis=1), 1e-13, check_finite=False, lapack_driver="gelsy")[0]
        is_sound = scales.min() >= 0 and scales.max() > 0 and np.abs(system @ scales).max() <= _BALANCED * scales.max()
        return scales / scales.max() if is_sound else np.zeros(len(flows))

    def scaled(self, beta: Floats, scales: Floats) -> Floats:
        return beta * scales[self.codes, None]

    def scales_for(self, beta: Floats) -> Floats:
        """The balancing factors for all rows' multipliers."""
        self.add_flows(slice(None), beta, flows := np.zeros((self.n_scores, self.n_scores)))
        return self.balancing_scales(flows)

    def on_grid(self, part: slice, beta: Floats) -> Floats:
        """Multipliers near these, of which each row sums to exactly zero. They are NaN unless these were feasible."""
        _on_grid(beta, self.codes[part], self.C * self.weight[part], out := np.empty(beta.shape))
        return out

    def measured(self, part: slice, scores: Floats, intercepts: Floats, errors: Floats) -> Bound:
        """The loss of scores that lack their intercepts, and may be off by `errors`. A smooth one leaves its slopes."""
        raise NotImplementedError

    def exact_total(self, high: Floats, low: Floats) -> Bound:
        raise NotImplementedError

    def gain(self, part: slice, beta: Floats) -> float:
        """The loss's part of the dual objective, for feasible multipliers."""
        raise NotImplementedError


@dataclass(frozen=True)
class Softmax(JointLoss):
    """`ruled_out` marks the classes that a row's probability may not go to, as if their scores were minus infinity."""

    ruled_out: Mask | None = None
    is_smooth: ClassVar[bool] = True

    def take(self, index: Indices | slice) -> Self:
        return replace(super().take(index), ruled_out=None if self.ruled_out is None else self.ruled_out[index])

    def differentiate(self, part: slice, scores: Array, intercepts: Array, curvature: Array | None = None) -> float:
        """Replace scores that lack their intercepts by their multipliers, in their own precision. Returns the loss.

        `curvature` gets the diagonal of each row's Hessian, cost q (1 - q), unless it is empty.
        """
        kind, own = scores.dtype.type, np.empty(len(scores), scores.dtype)
        if self.ruled_out is not None:
            scores[self.ruled_out[part]] = -math.inf
        floor = kind(_LEAST_IN_FLOAT32 if kind is np.float32 else LEAST_EXPONENT)
        _behind_best(scores, intercepts, self.codes[part], own, floor)
        np.exp(scores, out=scores)
        if self.ruled_out is not None:
            scores[self.ruled_out[part]] = 0
        total = _from_odds(scores, self.codes[part], self.weight[part], float(self.C), own)
        if curvature is not None and len(curvature):
            np.abs(scores, out=curvature)
            curvature *= np.maximum(1 - curvature / (self.C * self.weight[part, None]).astype(kind), 0)
        return total

    def shares(self, beta: Floats) -> Floats:
        """cost * q, from which `Hessian` makes the whole of each row's."""
        shares = -beta
        shares[np.arange(len(beta)), self.codes] += self.C * self.weight
        return np.maximum(shares, 0, out=shares)

    def best_constant(self) -> Floats:
        logs = np.log(np.bincount(self.codes, self.weight, self.n_scores) + EPSILON * self.weight.min())
        return logs - logs.mean()

    def measured(self, part: slice, scores: Floats, intercepts: Floats, errors: Floats) -> Bound:
        """An error e in the scores multiplies the odds of the wrong classes by exp(2 e) at most."""
        total = self.differentiate(part, scores, intercepts)
        moved = float(self.own(scores, part) @ np.expm1(np.minimum(2 * errors, _HOPELESS)))
        return Bound(
            total,
            moved + (len(scores) + self.n_scores + 8) * EPSILON * total if errors.max() < _HOPELESS / 2 else math.inf,
        )

    def exact_total(self, high: Floats, low: Floats) -> Bound:
        leads = (high - self.own(high)[:, None]) + (low - self.own(low)[:, None])
        errors = 2 * EPSILON * np.minimum(np.abs(leads).max(axis=1), -LEAST_EXPONENT)
        return self.measured(slice(None), leads, np.zeros(self.n_scores), errors)

    def gain(self, part: slice, beta: Floats) -> float:
        return _entropy(beta, self.codes[part], self.weight[part], float(self.C))


@compiled
def _add_flows(beta: Floats, codes: Indices, flows: Floats) -> None:
    for i in range(len(beta)):
        line = flows[codes[i]]
        for c in range(len(line)):
            line[c] += beta[i, c]


@strictly_compiled
def _on_grid(beta: Floats, codes: Indices, cost: Floats, out: Floats) -> None:
    """On the grid of a row's own multiplier, its sums make no error. Rounding down would add up over the rows."""
    for i in range(len(beta)):
        own = min(beta[i, codes[i]], cost[i])
        grid = max(2 * EPSILON * float_of(bits_of(own) & EXPONENT_BITS), _FINEST_GRID)
        left, total = np.floor(min(2 * own, cost[i]) / grid) * grid, 0.0
        for c in range(beta.shape[1]):
            share = min(np.rint(-beta[i, c] / grid) * grid, left - total) if c != codes[i] else 0.0
            out[i, c], total = -share if share >= 0 else math.nan, total + share
        out[i, codes[i]] = total


@compiled
def _behind_best(scores: Array, intercepts: Array, codes: Indices, own: Array, floor: float) -> None:
    for i in range(len(scores)):
        best = scores[i, 0] + intercepts[0]
        for j in range(scores.shape[1]):
            scores[i, j] += intercepts[j]
            best = scores[i, j] if scores[i, j] > best else best
        own[i] = scores[i, codes[i]] - best
        for j in range(scores.shape[1]):
            behind = scores[i, j] - best
            scores[i, j] = floor if behind < floor else behind


@compiled
def _from_odds(odds: Array, codes: Indices, weight: Floats, C: float, own_log_odds: Array) -> float:
    total, kind = 0.0, odds.dtype.type
    for i in range(len(odds)):
        own, odds[i, codes[i]], others = odds[i, codes[i]], 0, kind(0)
        for j in range(odds.shape[1]):
            others += odds[i, j]
        total += weight[i] * ((log1p(1.0 * others) if own == 1 else log(1.0 * others + own)) - own_log_odds[i])
        share = kind(C * weight[i]) / (own + others)
        for j in range(odds.shape[1]):
            odds[i, j] *= -share
        odds[i, codes[i]] = others * share
    return C * total


@compiled
def _entropy(beta: Floats, codes: Indices, weight: Floats, C: float) -> float:
    use_widest_vectors()
    total = 0.0
    for i in range(len(beta)):
        cost, others = C * weight[i], 0.0
        for c in range(beta.shape[1]):
            q = -beta[i, c] * (1 / cost)
            others -= q * log(q) if q > 0 else 0.0
        wrong = beta[i, codes[i]] / cost
        total += cost * (others - ((1 - wrong) * log1p(-wrong) if wrong < 1 else 0.0))
    return total

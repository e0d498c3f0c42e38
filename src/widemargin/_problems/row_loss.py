"""A loss of one score, on some rows. It sees targets and scores, never the data."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from widemargin._core.compiled import compiled
from widemargin._core.exact import SUM_ERROR
from widemargin._core.types import EPSILON, Floats, Indices
from widemargin._problems.form import Form, Shape
from widemargin._problems.judge import Bound
from widemargin._problems.losses.hinge import HINGE
from widemargin._problems.pointwise import Packed, conjugates, differentiate, number_of

# For a very rare class, each of Newton's first steps moves the log odds by about 1.
_MAX_STEPS = 60


@dataclass(frozen=True)
class RowLoss:
    """C times the weighted sum of what the `form` charges each row. Weights are positive.

    After `centred`, `target` is what was `given` less `offset`, rounded.
    """

    target: Floats
    weight: Floats
    C: float
    form: Form = HINGE
    epsilon: float = 0.0
    offset: float = 0.0
    given: Floats | None = None
    n_scores: ClassVar[int] = 1

    @property
    def one_sided(self) -> bool:
        return self.form.one_sided

    @property
    def is_smooth(self) -> bool:
        """Whether the loss has a slope everywhere. If so, a row's score fixes its multiplier."""
        return self.ridge > 0

    @property
    def is_hard(self) -> bool:
        return math.inf == self.C

    @property
    def cap(self) -> float:
        return self.form.cap * self.C

    @property
    def ridge(self) -> float:
        return self.form.ridge / self.C

    @property
    def shape(self) -> Shape:
        return float(self.cap), float(self.ridge), float(self.epsilon), self.form.one_sided

    @property
    def packed(self) -> Packed:
        form = self.form
        return number_of(form), float(self.C), (float(form.cap), float(form.ridge), float(self.epsilon), form.one_sided)

    def take(self, index: Indices | slice) -> Self:
        given = None if self.given is None else self.given[index]
        return replace(self, target=self.target[index], weight=self.weight[index], given=given)

    def centred(self, offset: float) -> Self:
        """A free intercept absorbs any offset of the targets, so it is taken out before it can cost digits."""
        return replace(self, target=self.target - offset, offset=offset, given=self.target) if offset else self

    def sides(self) -> Indices:
        """1 for the rows of the positive class, and 0 for all others. In regression every row is on side 0."""
        return ((self.target > 0) & self.one_sided).view(np.uint8)

    def at(self, scores: Floats) -> Floats:
        """Three lines: each row's loss, multiplier and curvature."""
        _at(self.packed, scores, self.target, self.weight, out := np.empty((3, len(scores))))
        return out

    def best_constant(self) -> Floats:
        """The score with the least loss on all rows, by Newton's method on one row for each class."""
        score, total, lead = 0.0, float(self.weight.sum()), float(self.weight @ self.target)
        totals = np.maximum([total - lead, total + lead], EPSILON * total) / 2
        pair = replace(self, target=np.array([-1.0, 1.0]), weight=totals)
        for _ in range(_MAX_STEPS if self.one_sided else 0):
            _, multiplier, curvature = pair.at(np.full(2, score)).sum(axis=1).tolist()
            if not curvature or abs(multiplier) <= EPSILON * curvature * (1 + abs(score)):
                break
            score += multiplier / curvature
        return np.array([score])

    def balancing_scales(self, flows: Floats) -> Floats:
        """A factor of at most 1 for the negative multipliers and one for the positive, given the size of their sums."""
        return flows[::-1] / most if 0 < (most := flows.max()) < math.inf else np.ones(2)

    def scaled(self, beta: Floats, scales: Floats) -> Floats:
        return beta * np.where(beta > 0, scales[1], scales[0])

    def scales_for(self, beta: Floats) -> Floats:
        """The balancing factors for all rows' multipliers."""
        return self.balancing_scales(flows_in(beta))

    def exact_total(self, high: Floats, low: Floats) -> Bound:
        """The loss of the scores high + low, which include the offset."""
        values, multipliers, _ = replace(self, target=self.target if self.given is None else self.given).at(high)
        total, moved = float(values.sum()), np.abs(multipliers * low) + self.weight * low * low / self.ridge
        return Bound(total, SUM_ERROR * total + float(moved.sum()))

    def exact_dual(self, beta: Floats) -> Bound:
        """The loss's part of the dual objective, to the last few bits. It is -inf if the multipliers are infeasible."""
        _conjugates(self.packed, beta, self.target, self.weight, terms := np.empty(len(beta)))
        return Bound(float(terms.sum()), 2 * SUM_ERROR * float((np.abs(terms) + np.abs(beta * self.target)).sum()))


def flows_in(beta: Floats) -> Floats:
    """The sizes of the sums of the negative and of the positive multipliers."""
    return np.array([-np.minimum(beta, 0).sum(), np.maximum(beta, 0).sum()])


@compiled
def _at(loss: Packed, scores: Floats, target: Floats, weight: Floats, out: Floats) -> None:
    differentiate(loss, scores, target, weight, out)


@compiled
def _conjugates(loss: Packed, beta: Floats, target: Floats, weight: Floats, out: Floats) -> None:
    conjugates(loss, beta, target, weight, out)

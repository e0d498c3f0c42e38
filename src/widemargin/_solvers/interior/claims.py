"""The rows' side of the interior-point method.

Each of its losses is the most that claims u >= 0 against a row can earn:

    sum over claims of  u (lead + margin) - ridge u^2 / 2 - entropy * u log(u / cost)

A claim's lead is that of some class's score over the row's own. Unless the loss has a ridge, the row's own class has a
claim too, and together they come to its cost. A claim's slack is how far it falls short of being worth raising.
"""

from typing import Any

import numpy as np

from widemargin._core.types import Floats
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.losses.hinge import HINGE, SQUARED_HINGE
from widemargin._problems.losses.logistic import LOGISTIC
from widemargin._problems.problem import Problem

# A claim that gives way this many times as readily as all others might as well be free. More would only cost digits.
_EASIEST = 1e6


def has_claims(loss: Any) -> bool:
    return loss.n_scores > 1 or loss.form in (HINGE, SQUARED_HINGE, LOGISTIC)


class Claims:
    """Arrays have a column for each claim. With one score, the other class's comes first."""

    def __init__(self, problem: Problem[Any]) -> None:
        loss = self.loss = problem.loss
        self.cost, self.is_joint = (loss.C * loss.weight)[:, None], loss.n_scores > 1
        self.entropy = float(not isinstance(loss, CrammerSinger) if self.is_joint else loss.form == LOGISTIC)
        self.has_total = self.is_joint or loss.form != SQUARED_HINGE
        self.ridge = 0.0 if self.has_total else loss.form.ridge / self.cost
        count = loss.n_scores if self.is_joint else 1 + self.has_total
        self.is_other = np.arange(count) != (loss.codes[:, None] if self.is_joint else np.ones((len(self.cost), 1)))
        self.level, usual = float(self.cost.mean()) / count, problem.median_square or 1.0
        # A long row's leads move further, so its slacks begin larger.
        slacks = np.sqrt(np.maximum(problem.rows.squared_norms / usual, 1))[:, None]
        self.sizes = np.minimum(self.level / slacks, self.cost / count) * self.is_other
        self.sizes += ~self.is_other * (self.cost - self.sizes.sum(axis=1, keepdims=True))
        self.slacks = self.level / self.sizes

    def linearised(self, scores: Floats) -> Floats:
        """Note how far each claim is from its best size at these scores, and how readily it gives way."""
        self._earnings = self._leads(scores) + (1 - self.entropy) * self.is_other - self.ridge * self.sizes
        if self.entropy:
            self._earnings -= np.log(self.sizes / self.cost)
        self._ease = ease = self.sizes / (self.entropy + self.slacks + self.ridge * self.sizes)
        self._easiest = np.arange(len(ease)), ease.argmax(axis=1)
        if self.has_total:
            most, ease[self._easiest] = ease[self._easiest], 0.0
            ease[self._easiest] = np.minimum(most, _EASIEST * ease.sum(axis=1))
        return ease if self.is_joint else 1 / (1 / ease).sum(axis=1)

    def drifted(self, of_products: Floats) -> Floats:
        """The multipliers after a step that would leave the scores as they are."""
        return self.multipliers(self.sizes + self._response(0.0, of_products))

    def moves(self, of_scores: Floats, of_products: Floats) -> tuple[Floats, Floats]:
        of_sizes = self._response(self._leads(of_scores), of_products)
        return of_sizes, (of_products - self.slacks * of_sizes) / self.sizes

    def multipliers(self, sizes: Floats) -> Floats:
        if not self.is_joint:
            return self.loss.target[:, None] * (np.minimum(sizes, self.cost) if self.has_total else sizes)[:, :1]
        others = sizes * self.is_other
        return ~self.is_other * others.sum(axis=1, keepdims=True) - others

    def on_bounds(self) -> Floats:
        """The sizes for one score, with each claim that is smaller than its slack given up."""
        is_kept = self.sizes / self.cost > self.slacks
        return np.where(is_kept[:, [-1]], self.sizes, self.cost) * is_kept[:, :1]

    def loss_estimate(self) -> float:
        return abs(float(np.vdot(self.sizes, self._earnings + self.ridge * self.sizes / 2)))

    def _leads(self, scores: Floats) -> Floats:
        if self.is_joint:
            return scores - self.loss.own(scores)[:, None]
        return -self.loss.target[:, None] * scores * self.is_other

    def _response(self, of_leads: Floats | float, of_products: Floats) -> Floats:
        wish = self._earnings + self.slacks + of_products / self.sizes + of_leads
        if self.has_total:  # The easiest claim makes up the total. Measuring from it keeps the others' digits.
            wish -= wish[self._easiest][:, None]
            wish -= (np.einsum("ij,ij->i", wish, self._ease) / self._ease.sum(axis=1))[:, None]
        return wish * self._ease

"""A linear margin problem, and the forms that an answer to it takes."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from widemargin._certificate import Certificate
from widemargin._compiled import strictly_compiled
from widemargin._losses import MarginLoss
from widemargin._matrix import Rows
from widemargin._threads import lazy
from widemargin._types import Floats, Indices

FREE_INTERCEPT = math.inf
NO_INTERCEPT = 0.0


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise |w|^2 / 2 + b^2 / (2 intercept_freedom) + loss(target - X w - b).

    The dual is to maximise loss.dual_total(beta) - |X' beta|^2 / 2 - intercept_freedom sum(beta)^2 / 2 over the loss's
    box. A free intercept therefore forces sum(beta) = 0. Only then may the rows be shifted.
    """

    rows: Rows
    loss: MarginLoss
    intercept_freedom: float = FREE_INTERCEPT

    @property
    def has_free_intercept(self) -> bool:
        return self.intercept_freedom == FREE_INTERCEPT

    @property
    def intercept_penalty(self) -> float:
        """The coefficient of b^2 / 2. Where there is no intercept, b stays zero and needs none."""
        return 1 / self.intercept_freedom if self.intercept_freedom else 0.0

    @lazy
    def typical_square(self) -> float:
        """The mean squared length of a row, which sets the scale of the multipliers."""
        return float(self.rows.squared_norms.mean()) + (0.0 if self.has_free_intercept else self.intercept_freedom)

    @lazy
    def total_weight(self) -> float:
        return float(self.loss.weight.sum())

    def take(self, positions: Indices) -> Self:
        return replace(self, rows=self.rows.take(positions), loss=self.loss.take(positions))

    def residual(self, w: Floats, b: float) -> Floats:
        residual = self.rows.dot(w)
        _subtract_scores(self.loss.target, float(b), residual)
        return residual

    def penalty(self, w: Floats, b: float) -> float:
        return 0.5 * (float(w @ w) + self.intercept_penalty * b * b)

    def dual(self, beta: Floats, combination: Floats) -> float:
        """The dual objective of feasible multipliers, given X' beta."""
        length = float(combination @ combination)
        if not self.has_free_intercept:
            length += self.intercept_freedom * float(beta.sum()) ** 2
        return self.loss.dual_total(beta) - 0.5 * length


@strictly_compiled
def _subtract_scores(target: Floats, b: float, products: Floats) -> None:
    for i in range(len(target)):
        products[i] = target[i] - (products[i] + b)


def unshifted_intercept(w: Floats, b: float, shift: Floats) -> tuple[float, float]:
    """The intercept for rows that are not shifted, and how far its rounding moves every score."""
    carried = shift.astype(np.longdouble) @ w if shift.any() else np.longdouble(0)
    intercept = float(b - carried)
    return intercept, float(intercept + carried - b)


class Iterate(NamedTuple):
    """A model and multipliers in the box, with the two products that it takes to judge them."""

    w: Floats
    b: float
    residual: Floats
    beta: Floats
    combination: Floats


class Start(NamedTuple):
    """An earlier fit to begin from, and the C that it had. Its multipliers need not be feasible any more."""

    w: Floats
    b: float
    beta: Floats
    C: float

    def growth(self, loss: MarginLoss) -> float:
        """The factor for the multipliers under a new loss: those that C held back move with it."""
        was_held = loss.squared or np.abs(self.beta / loss.weight).max() >= self.C * (1 - 1e-9)
        return loss.C / self.C if was_held and 0 < loss.C / self.C < math.inf else 1.0


@dataclass(frozen=True, eq=False)
class Solution:
    """A finished fit, in the caller's coordinates."""

    w: Floats
    b: float
    residual: Floats
    beta: Floats
    certificate: Certificate
    rounds: int

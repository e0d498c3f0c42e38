"""What a model pays for its size.

Parameters are one array with a column for each hyperplane: its weights, and then its intercept.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from widemargin._core.compiled import strictly_compiled
from widemargin._core.threads import lazy
from widemargin._core.types import EPSILON, Floats, Indices, Mask


class Prices(NamedTuple):
    """A parameter x pays l1 |x| + l2 x^2 / 2, and must lie between its bounds. Each field has a row for each."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats

    def __call__(self, theta: Floats) -> float:
        _price(np.ascontiguousarray(theta), *self, out := np.empty(theta.shape))
        return float(out.sum())

    @property
    def is_unpenalised(self) -> Mask:
        return (self.l1 + self.l2 == 0) & (self.upper - self.lower == math.inf)

    def take(self, places: Indices) -> "Prices":
        return Prices(*(each[places] for each in self))

    def conjugate(self, slopes: Floats) -> Floats:
        """For each parameter, the most that slope * x can exceed its price by. It may be infinite."""
        _conjugate(np.ascontiguousarray(slopes), *self, out := np.empty(slopes.shape))
        return out

    def shrinkage(self, lowest: Floats, highest: Floats) -> float:
        """The factor that brings slopes in this range within their L1 price, wherever no bound holds them back."""
        steepest = _steepest(
            np.ascontiguousarray(lowest), np.ascontiguousarray(highest), self.l1, self.lower, self.upper
        )
        return (1 - 4 * EPSILON) / steepest if not steepest <= 1 else 1.0


@dataclass(frozen=True)
class Penalty:
    """The sum over columns of factor * (l1 |w| + l2 w^2 / 2), for weights between `lower` and `upper`.

    The intercept pays as the weight of a constant column of size `intercept_scaling` would. An infinite size leaves it
    unpenalised, and zero holds it at 0. The last three fields have an entry for each column, one for all, or None.
    """

    l1: float = 0.0
    l2: float = 1.0
    intercept_scaling: float = math.inf
    factor: Floats | None = None
    lower: Floats | None = None
    upper: Floats | None = None

    @property
    def has_intercept(self) -> bool:
        return self.intercept_scaling > 0

    @lazy
    def has_free_intercept(self) -> bool:
        return self.intercept_scaling == math.inf

    @property
    def is_uniform(self) -> bool:
        """Whether all columns are treated alike."""
        return self.factor is None and self.lower is None and self.upper is None

    @lazy
    def is_ridge(self) -> bool:
        """Whether the weights pay |w|^2 / 2. Only then are they a combination of the rows, w = X' beta."""
        return self.l1 == 0 and self.l2 == 1 and self.is_uniform

    @property
    def intercept_ridge(self) -> float:
        """The coefficient of b^2 / 2. It is infinite where there is no intercept."""
        return self.l2 / self.intercept_scaling**2 if self.has_intercept else math.inf

    @lazy
    def constant_square(self) -> float:
        """A penalised intercept is the weight of a constant column. This is its square, or zero if there is none."""
        return 0.0 if self.has_free_intercept else self.intercept_scaling**2

    def __call__(self, w: Floats, b: Floats | float) -> float:
        """The ridge's price, for one hyperplane or several."""
        held = self.intercept_ridge * float(np.vdot(b, b)) if self.constant_square else 0.0
        return (float(np.vdot(w, w)) + held) / 2

    def prices(self, n_columns: int) -> Prices:
        table, scaling = np.empty((4, n_columns + 1, 1)), self.intercept_scaling or math.inf
        factor, reach = 1.0 if self.factor is None else self.factor, math.inf if self.has_intercept else 0.0
        table[0, :-1, 0], table[1, :-1, 0] = self.l1 * factor, self.l2 * factor
        table[2, :-1, 0] = -math.inf if self.lower is None else self.lower
        table[3, :-1, 0] = math.inf if self.upper is None else self.upper
        table[:, -1, 0] = self.l1 / scaling, self.l2 / scaling**2, -reach, reach
        return Prices(*table)

    def check_width(self, n_columns: int) -> None:
        for name, each in (("penalty_factor", self.factor), ("bounds", self.lower), ("bounds", self.upper)):
            if each is not None and each.shape not in ((), (n_columns,)):
                raise ValueError(f"{name} needs one number for each of the {n_columns} columns, but has {each.size}.")

    def on_columns(self, columns: Indices) -> Self:
        factor, lower, upper = (
            each if each is None or each.ndim == 0 else each[columns] for each in (self.factor, self.lower, self.upper)
        )
        return replace(self, factor=factor, lower=lower, upper=upper)


FREE_INTERCEPT, NO_INTERCEPT = Penalty(), Penalty(intercept_scaling=0.0)


@strictly_compiled
def _price(theta: Floats, l1: Floats, l2: Floats, lower: Floats, upper: Floats, out: Floats) -> None:
    for j in range(len(theta)):
        for c in range(theta.shape[1]):
            x = theta[j, c]
            out[j, c] = abs(x) * (l1[j, 0] + l2[j, 0] / 2 * abs(x)) if lower[j, 0] <= x <= upper[j, 0] else math.inf


@strictly_compiled
def _conjugate(slopes: Floats, l1: Floats, l2: Floats, lower: Floats, upper: Floats, out: Floats) -> None:
    for j in range(len(slopes)):
        for c in range(slopes.shape[1]):
            slope = slopes[j, c]
            best = 0.0 if abs(slope) <= l1[j, 0] else (slope - math.copysign(l1[j, 0], slope)) / l2[j, 0]
            best = lower[j, 0] if best < lower[j, 0] else upper[j, 0] if best > upper[j, 0] else best
            gain = best * (slope - l2[j, 0] / 2 * best) - l1[j, 0] * abs(best)
            out[j, c] = gain if abs(best) < math.inf else math.inf


@strictly_compiled
def _steepest(lowest: Floats, highest: Floats, l1: Floats, lower: Floats, upper: Floats) -> float:
    steepest = 0.0
    for j in range(len(lowest)):
        for c in range(lowest.shape[1] if l1[j, 0] > 0 else 0):
            up, down = (
                highest[j, c] if upper[j, 0] == math.inf else 0.0,
                -lowest[j, c] if lower[j, 0] == -math.inf else 0.0,
            )
            if not (up <= steepest * l1[j, 0] and down <= steepest * l1[j, 0]):
                steepest = max(up, down) / l1[j, 0] if up + down < math.inf else math.inf
    return steepest

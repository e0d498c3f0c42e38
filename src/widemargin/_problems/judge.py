"""The only source of a `Certificate`.

Solvers propose a model and multipliers. `measure` takes both afresh, from the very numbers that the user will get,
and says how much rounding may have moved each measurement. The judge takes the view that is least kind to the fit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin._core.certificate import Certificate, Status
from widemargin._core.threads import lazy
from widemargin._core.types import Floats, Mask

# Solvers aim a tenth below the tolerance, so each of the two bounds may use up half of that.
_SHARE_FOR_ROUNDING = 0.05
# However loose the tolerance, the bounds that are reported keep this many digits.
_LOOSEST_MEASUREMENT = 1e-6
# The gaps of more certificates than this are quicker to work out as an array.
_MANY = 50


class Bound(NamedTuple):
    """An objective as it was computed, and the most by which rounding can have moved it."""

    value: float
    error: float = 0.0

    def plus(self, other: "Bound") -> "Bound":
        return Bound(self.value + other.value, self.error + other.error)

    def minus(self, other: "Bound") -> "Bound":
        return Bound(self.value - other.value, self.error + other.error)


# Every objective here is a sum of terms that are not negative.
NO_PRIMAL, NO_DUAL = Bound(math.inf), Bound(0.0)


@dataclass
class Judge:
    """Holds the best bounds on one problem's optimum, and says what they prove."""

    tol: float
    primal: Bound = NO_PRIMAL
    dual: Bound = NO_DUAL
    # False if the measurements themselves show that the problem is not convex.
    is_convex: bool = True

    def negligible(self, objective: float) -> float:
        """The error that a quick measurement may have. One with more is to be repeated in exact arithmetic."""
        return negligible_share(self.tol) * objective

    def offer_primal(self, bound: Bound) -> bool:
        """Keep a model's objective if it is surely the best so far, and tell whether it is."""
        is_best = bound.value + bound.error < self.primal.value + self.primal.error
        self.primal = bound if is_best else self.primal
        return is_best

    def offer_dual(self, bound: Bound) -> bool:
        is_best = bound.value - bound.error > self.dual.value - self.dual.error
        self.dual = bound if is_best else self.dual
        return is_best

    @property
    def is_contradicted(self) -> bool:
        """No dual can exceed a primal. If one does, some premise is false, and the pair proves nothing."""
        return self.dual.value - self.dual.error > self.primal.value + self.primal.error

    @property
    def gap(self) -> float:
        """The largest relative gap that the bounds allow."""
        highest, lowest = self.primal.value + self.primal.error, max(self.dual.value - self.dual.error, 0.0)
        if self.is_contradicted or not (0 <= highest < math.inf and lowest < math.inf):
            return 1.0
        return (highest - lowest) / highest if highest else 0.0

    @property
    def is_vague(self) -> bool:
        """Whether rounding takes up much of the tolerance."""
        return self.primal.error + self.dual.error > self.tol / 4 * abs(self.primal.value)

    @property
    def is_satisfied(self) -> bool:
        return self.gap <= self.tol and not self.is_contradicted and self.primal.value < math.inf

    def certificate(
        self, stopped_by: Status | None = None, *, is_convex: bool = True, approximation: str | None = None
    ) -> Certificate:
        """`stopped_by` is the limit that ended the fit, if one did."""
        primal, dual = float(self.primal.value), float(self.dual.value)
        if not (is_convex and self.is_convex):
            return Certificate(primal, dual, Status.INDEFINITE, approximation)
        if self.is_satisfied:
            return Certificate(primal, min(dual, primal), Status.OPTIMAL, approximation)
        # The bounds that are reported must not look like a proof either.
        surely = 0.0 if self.is_contradicted else dual - self.dual.error - self.primal.error
        looks_closed = not primal - dual > self.tol * primal
        dual = max(0.0, min(surely, primal) if looks_closed and primal < math.inf else dual)
        status = Status.STALLED if stopped_by in (None, Status.OPTIMAL) else stopped_by
        return Certificate(primal, dual, status, approximation)


@dataclass(frozen=True, eq=False)
class BatchJudge:
    """The judge of many convex problems at once. It finds a problem optimal, or leaves it to be solved again.

    `bounds` has a row for each: the primal, its error, the dual, and its error. A problem without bounds has NaN.
    """

    tol: float
    bounds: Floats

    @lazy
    def is_satisfied(self) -> Mask:
        """Where `Judge` would be, and would not ask for a finer measurement."""
        primal, primal_error, dual, dual_error = self.bounds.T
        with np.errstate(all="ignore"):
            highest, lowest = primal + primal_error, dual - dual_error
            is_closed = (lowest <= highest) & ((highest - lowest) / highest <= self.tol) & (lowest >= 0)
            return is_closed & (np.maximum(primal_error, dual_error) <= negligible_share(self.tol) * primal)

    def certificates(self, is_late: Mask | None = None) -> list[Certificate | None]:
        """A problem that `is_late` gets one even if it is not optimal. Its bounds then show their errors."""
        primal, primal_error, dual, dual_error = self.bounds.T
        is_proved, statuses = self.is_satisfied, (None, Status.MAX_TIME, Status.OPTIMAL)
        kinds = np.where(is_proved, 2, 0 if is_late is None else is_late)
        dual = np.minimum(np.where(is_proved, dual, np.maximum(dual - dual_error - primal_error, 0)), primal)
        found = zip(primal.tolist(), dual.tolist(), map(statuses.__getitem__, kinds.tolist()), strict=True)
        return [Certificate(high, low, status) if status else None for high, low, status in found]


def without_bound(primal: float, status: Status) -> Certificate:
    """For an objective that is not convex, whose fit can never be called optimal."""
    assert status != Status.OPTIMAL
    return Certificate(float(primal), -math.inf, status)


def negligible_share(tol: float) -> float:
    """The fraction of an objective by which a measurement of it may err."""
    return _SHARE_FOR_ROUNDING * min(tol, _LOOSEST_MEASUREMENT)


def worst_of(certificates: Sequence[Certificate]) -> Certificate:
    statuses = {each.status for each in certificates}
    worst = statuses & {Status.INDEFINITE} or statuses - {Status.OPTIMAL} or statuses
    certificates = certificates if worst == statuses else [each for each in certificates if each.status in worst]
    if len(certificates) > _MANY:
        primal, dual = np.array([[each.primal for each in certificates], [each.dual for each in certificates]])
        if ((dual >= 0) & (dual <= primal) & (primal > 0) & (primal < math.inf)).all():
            return certificates[int(np.argmax((primal - dual) / primal))]
    return max(certificates, key=lambda each: each.gap)

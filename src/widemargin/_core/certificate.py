"""The proof that comes with a fit."""

import math
from dataclasses import dataclass
from enum import StrEnum

# Bounds that cross by no more than this fraction are equal.
_ROUNDING = 1e-9


class Status(StrEnum):
    """Why a fit ended."""

    __module__ = "widemargin"

    OPTIMAL = "optimal"
    MAX_ITER = "max_iter"
    MAX_TIME = "max_time"
    STALLED = "stalled"
    INDEFINITE = "indefinite"
    STATIONARY = "stationary"

    def __repr__(self) -> str:
        return repr(self.value)


def relative_gap(primal: float, dual: float) -> float:
    """(primal - dual) / primal. It is 1, which proves nothing, without finite bounds or with ones that cross."""
    if not (math.isfinite(primal) and math.isfinite(dual)) or dual - primal > _ROUNDING * abs(primal):
        return 1.0
    return 0.0 if primal <= dual else (primal - dual) / (abs(primal) or abs(dual))


@dataclass(frozen=True)
class Certificate:
    """The proof of how close a fit is to the optimum: two bounds with `dual <= optimum <= primal`.

    A fit minimises an objective, the penalty on the weights plus C times the training loss. The bounds enclose the
    least objective that any model can reach. Estimators keep this record as `certificate_`, and `certify` returns one.

    Attributes
    ----------
    primal : float
        The objective of the fitted model.
    dual : float
        A lower bound on the objective of every model, from the dual problem.
    gap : float
        The relative duality gap, `(primal - dual) / primal`.
    status : str
        'optimal' if the gap is within the tolerance. Otherwise, what ended the fit: 'max_iter' or 'max_time' for those
        limits, 'stalled' if rounding error stopped all progress, or 'indefinite' if the kernel is not positive
        semi-definite, so that `dual` bounds nothing. Firth's fit is not convex and has no lower bound. It ends as
        'stationary' once a Newton step would move no coefficient by a millionth of its standard error.
    approximation : str or None
        The approximate kernel whose problem the bounds are for, in words. None for an exact one.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> certificate = LinearSVC(loss="hinge").fit([[0], [1], [3], [4]], [0, 0, 1, 1]).certificate_
    >>> certificate.status, round(certificate.primal, 6), certificate.gap <= 1e-6
    ('optimal', 0.5, True)
    """

    __module__ = "widemargin"

    primal: float
    dual: float
    status: Status
    approximation: str | None = None

    @property
    def gap(self) -> float:
        """The fraction of the objective that a better model could still save, at most."""
        return relative_gap(self.primal, self.dual)

    def __repr__(self) -> str:
        scope = f", approximation={self.approximation!r}" if self.approximation else ""
        return (
            f"Certificate(status={self.status!r}, gap={self.gap:.2g}, "
            f"primal={self.primal!r}, dual={self.dual!r}{scope})"
        )

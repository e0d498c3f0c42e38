"""The one dual problem behind all kernel machines, and how far a point is from solving it.

    maximise  linear' beta - beta' K beta / 2 - epsilon sum |beta|    over  lower <= beta <= upper,

where each group of variables keeps the sum that it starts with. The gradient is linear - K beta. A group's multiplier,
its level, is the intercept of the ordinary machines; the nu machines have two levels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin._core.compiled import bits_of, compiled, float_of, helper, inlined, use_widest_vectors
from widemargin._core.types import EPSILON, Floats, Indices

# Scaling leaves a multiplier that was at its bound a rounding error away from the new one: past this share of it.
_AT_BOUND = 1 - 1e-12
# A variable is inside its box if it clears the bounds by this share of the box, or of the largest variable.
_CLEARANCE = 1e-11
# A sum that misses by more than this share of its terms is wrong, and not merely rounded.
SUM_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Dual:
    """Variable t belongs to the row `ids[t]`. Group g is the variables from `edges[g]` to `edges[g + 1]`."""

    ids: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    epsilon: float
    edges: Indices
    sums: tuple[float, ...]
    is_margin: bool = False
    # With no linear term and fixed sums, the problem is to find the shortest w.
    is_homogeneous: bool = False

    @property
    def groups(self) -> Iterator[tuple[int, int, float]]:
        """Where each group starts and ends, and its sum."""
        return zip(self.edges, self.edges[1:], self.sums, strict=False)

    def take(self, positions: Indices) -> "Dual":
        """The problem in some of the variables, which must be in order."""
        arrays = self.ids[positions], self.linear[positions], self.lower[positions], self.upper[positions]
        return Dual(
            *arrays, self.epsilon, positions.searchsorted(self.edges), self.sums, self.is_margin, self.is_homogeneous
        )

    def objective(self, beta: Floats, gradient: Floats) -> float:
        return 0.5 * float(beta @ (self.linear + gradient)) - self.epsilon * float(np.abs(beta).sum())

    def is_feasible(self, beta: Floats) -> bool:
        """Whether the variables are in the box, and have their sums but for rounding."""
        if not ((self.lower <= beta) & (beta <= self.upper) & np.isfinite(beta)).all():
            return False
        parts = ((beta[start:end], total) for start, end, total in self.groups)
        return all(abs(part.sum() - total) <= SUM_ROUNDING * np.abs(part).sum() for part, total in parts)

    def feasible_near(self, wish: Floats, lengths: Floats | None = None) -> Floats:
        """A point in the box with the right sums. What is missing goes to as few variables as possible.

        Given their rows' `lengths`, it goes to the shortest, since a long one would leave its rounding in every score.
        """
        beta = np.where(wish < _AT_BOUND * self.lower, self.lower, wish)
        beta = np.where(wish > _AT_BOUND * self.upper, self.upper, beta)
        for start, end, total in self.groups:
            part = beta[start:end]
            sign = math.copysign(1, total - part.sum())
            missing, opposed = abs(total - part.sum()), sign * part < 0
            if missing <= 4 * EPSILON * np.abs(part).sum():
                continue
            if (opposing := -sign * part[opposed].sum()) >= missing:
                part[opposed] *= 1 - missing / opposing
            else:
                limit = (self.upper if sign > 0 else self.lower)[start:end]
                order = np.lexsort((part == 0,) if lengths is None else (lengths[start:end], part == 0))
                room = np.minimum(np.abs(limit - part)[order], 2 * missing)
                wanted = np.maximum(missing - (room.cumsum() - room), 0)
                part[order] = np.where(wanted >= room, limit[order], part[order] + sign * wanted)
        return beta


class Optimality(NamedTuple):
    """`rise` and `fall` are the slopes for raising and for lowering each variable, measured from its group's level.

    A variable is in order if rise <= 0 <= fall. `slack` is the duality gap of the model with these levels.
    """

    levels: list[float]
    rise: Floats
    fall: Floats
    violation: float
    slack: float


def assess(dual: Dual, beta: Floats, gradient: Floats) -> Optimality:
    rise, fall = np.empty((2, len(beta)))
    levels, violation, slack, has_groups = [], 0.0, 0.0, len(dual.edges) > 1
    for start, end in zip(dual.edges, dual.edges[1:], strict=False) if has_groups else [(0, len(beta))]:
        arrays = (array[start:end] for array in (beta, gradient, dual.lower, dual.upper, rise, fall))
        level, spread, part = _assess(dual.epsilon, has_groups, *arrays)
        levels.append(level)
        violation, slack = max(violation, spread), slack + part
    return Optimality(levels, rise, fall, violation, slack)


def complementarity(
    dual: Dual, beta: Floats, gradient: Floats, levels: list[float], errors: Floats
) -> tuple[float, float]:
    """The duality gap of the model with these levels; and how much larger it may be, given the gradient's errors."""
    edges = dual.edges if dual.sums else np.array([0, len(beta)])
    residual = gradient - np.repeat(levels, np.diff(edges))
    slack, worst = _slacks(residual, errors, beta, dual.lower, dual.upper, dual.epsilon)
    return slack, worst - slack if slack < math.inf else 0.0


@inlined
def _slack(residual: float, beta: float, lower: float, upper: float, epsilon: float) -> float:
    """What the best multiplier for this residual would gain over `beta`."""
    above = (upper - beta) * (residual - epsilon) + epsilon * (abs(beta) - beta)
    below = (lower - beta) * (residual + epsilon) + epsilon * (abs(beta) + beta)
    within = epsilon * abs(beta) - beta * residual
    return above if residual > epsilon else below if residual < -epsilon else within


@inlined
def worst_slack(residual: float, error: float, beta: float, lower: float, upper: float, epsilon: float) -> float:
    """The most that it can be, if the residual is known to within `error`."""
    above = _slack(residual + error, beta, lower, upper, epsilon)
    return max(above, _slack(residual - error, beta, lower, upper, epsilon))


@compiled
def _slacks(
    residual: Floats, errors: Floats, beta: Floats, lower: Floats, upper: Floats, epsilon: float
) -> tuple[float, float]:
    total = worst = 0.0
    for t in range(len(beta)):
        total += _slack(residual[t], beta[t], lower[t], upper[t], epsilon)
        worst += worst_slack(residual[t], errors[t], beta[t], lower[t], upper[t], epsilon)
    return total, worst


@inlined
def _flipped(bits: int) -> int:
    return bits ^ ((bits >> 63) & (2**63 - 1))


@inlined
def _rank(value: float) -> int:
    """An integer that is ordered as the numbers are."""
    return _flipped(bits_of(value))


def _level_and_slack(
    epsilon: float,
    has_level: bool,
    beta: Floats,
    gradient: Floats,
    lower: Floats,
    upper: Floats,
    rise: Floats,
    fall: Floats,
) -> tuple[float, float, float]:
    use_widest_vectors()
    # Extremes are found among integers, since those vectorise.
    highest, lowest, most = _rank(-np.inf), _rank(np.inf), 0
    for t in range(len(beta)):
        x, slope = beta[t], gradient[t]
        up, down = slope - (epsilon if x >= 0 else -epsilon), slope - (epsilon if x > 0 else -epsilon)
        rise[t] = up = up if x < upper[t] else -np.inf
        fall[t] = down = down if x > lower[t] else np.inf
        highest, lowest, most = max(highest, _rank(up)), min(lowest, _rank(down)), max(most, bits_of(abs(x)))
    top, bottom, largest = float_of(_flipped(highest)), float_of(_flipped(lowest)), float_of(most)
    # Variables inside their box fix the level. Without any, it is the midpoint of what the others allow.
    total, count, high, low = 0.0, 0, -np.inf, np.inf
    for t in range(len(beta)):
        x, up, room = beta[t], rise[t], _CLEARANCE * min(largest, upper[t] - lower[t])
        is_inside = (x > lower[t] + room) & (x < upper[t] - room) & ((abs(x) > room) | (epsilon == 0))
        total, count = total + (up if is_inside else 0.0), count + is_inside
    for t in range(0 if count else len(beta)):
        room = _CLEARANCE * min(largest, upper[t] - lower[t])
        is_zero = abs(beta[t]) <= room
        if beta[t] < upper[t] - room:
            high = max(high, gradient[t] - (epsilon if is_zero or beta[t] > 0 else -epsilon))
        if beta[t] > lower[t] + room:
            low = min(low, gradient[t] - (-epsilon if is_zero or beta[t] < 0 else epsilon))
    level = 0.0
    if has_level and count:
        level = total / count
    elif has_level and (high > -np.inf or low < np.inf):
        level = low if high == -np.inf else high if low == np.inf else 0.5 * (high + low)
    slack = 0.0
    for t in range(len(beta)):
        rise[t] -= level
        fall[t] -= level
        slack += _slack(gradient[t] - level, beta[t], lower[t], upper[t], epsilon)
    return level, top - bottom if has_level else 2 * max(top, -bottom), slack


# A group's level, its violation and its slack. The second is for other compiled loops.
_assess, assess_group = compiled(_level_and_slack), helper(_level_and_slack)

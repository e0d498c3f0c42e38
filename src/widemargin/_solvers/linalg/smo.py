"""Sequential minimal optimisation on a small dense dual, with second-order selection of the pair.

    maximise  linear' beta - beta' K beta / 2 - epsilon sum |beta|    over  lower <= beta <= upper

The variables may be cut into groups, each of which keeps its sum. With no groups they move one at a time.

Platt, "Sequential minimal optimization: a fast algorithm for training support vector machines" (1998). The pair is
chosen as in Fan, Chen and Lin, "Working set selection using second order information for training support vector
machines" (2005).
"""

from typing import Any

import numpy as np

from widemargin._core.compiled import bits_of, compiled, float_of, helper, inlined, use_widest_vectors
from widemargin._core.types import Floats, Indices

# The search for a pair packs an index into the low bits of each score. An integer maximum vectorises; argmax does not.
MAX_VARIABLES = 4096
_INDEX = MAX_VARIABLES - 1
# The offset of a variable that a bound holds. It is finite, so that differences and squares of it are numbers.
_HELD = 1e150
# Curvature is taken to be at least this share of a diagonal entry, its rounding error; and never zero.
_FLAT, _LEAST_CURVATURE = 1e-13, 1e-100


def smo(
    kernel: Floats,
    beta: Floats,
    gradient: Floats,
    box: tuple[Floats, Floats],
    epsilon: float,
    group_edges: Indices,
    tol: float,
    max_steps: int,
) -> int:
    """Improve `beta` and its `gradient`, linear - K beta, in place. Returns the steps taken."""
    return _smo(kernel, beta, gradient, *box, epsilon, group_edges, tol, max_steps, np.empty((3, len(beta))))


@inlined
def _offsets(beta: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What to add to a gradient to get the gain of raising this variable, and the cost of lowering it."""
    rise = (-epsilon if beta >= 0 else epsilon) if beta < upper else -_HELD
    fall = (-epsilon if beta > 0 else epsilon) if beta > lower else _HELD
    return rise, fall


@inlined
def _rough_reciprocal(value: float) -> float:
    """1 / value to within 6%, by subtracting its bits from a constant. That is enough to rank pairs."""
    return float_of(0x7FDE623822FC16E6 - bits_of(value))


@inlined
def _packed(score: float, position: Any) -> int:
    """An integer that is ordered as the score is."""
    bits = bits_of(score)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_INDEX) | position


def _steps(
    kernel: Floats,
    beta: Floats,
    gradient: Floats,
    lower: Floats,
    upper: Floats,
    epsilon: float,
    edges: Indices,
    tol: float,
    max_steps: int,
    space: Floats,
) -> int:
    use_widest_vectors()
    size, groups = len(beta), len(edges) - 1
    rise, fall, diagonal = space[0], space[1], space[2]
    for t in range(size):
        rise[t], fall[t] = _offsets(beta[t], lower[t], upper[t], epsilon)
        diagonal[t] = kernel[t, t]
    steps = settled = group = 0
    level = 0.0
    while steps < max_steps and settled < max(groups, 1):
        # Choose i to raise and j to lower. In a group, i has the steepest slope, and j makes the pair gain the most.
        best = -(2**63)
        if groups > 0:
            group = group + 1 if group + 1 < groups else 0
            first, last = np.uint64(edges[group]), np.uint64(edges[group + 1])
            # Measured from the last level, the scores are small, so packing them loses nothing that matters.
            for t in range(first, last):
                best = max(best, _packed((gradient[t] + rise[t]) - level, np.int64(t)))
            i = best & _INDEX
            top = gradient[i] + rise[i]
            level = top if groups == 1 and top > -_HELD / 2 else 0.0
            row, best, worst, floor = kernel[i], 0, 0, _LEAST_CURVATURE + _FLAT * abs(diagonal[i])
            for t in range(first, last):
                gain = top - (gradient[t] + fall[t])
                gain = gain if gain > 0 else 0.0
                curvature = diagonal[i] + diagonal[t] - 2 * row[t]
                worst = max(worst, bits_of(gain))
                score = gain * gain * _rough_reciprocal(curvature if curvature > floor else floor)
                best = max(best, (bits_of(score) & ~_INDEX) | np.int64(t))
            j = best & _INDEX
            gain, curvature = top - (gradient[j] + fall[j]), diagonal[i] + diagonal[j] - 2 * row[j]
            is_settled = worst <= bits_of(tol) or not gain > 0
        else:  # The steepest variable moves alone, and -1 stands for its missing partner.
            for t in range(size):
                best = max(best, _packed(max(gradient[t] + rise[t], -gradient[t] - fall[t]), t))
            t = best & _INDEX
            gain, curvature = max(gradient[t] + rise[t], -gradient[t] - fall[t]), diagonal[t]
            floor = _LEAST_CURVATURE
            i, j = (t, -1) if gradient[t] + rise[t] > 0 else (-1, t)
            is_settled = not gain > tol
        if is_settled:
            settled += 1
            continue
        settled = 0
        steps += 1

        # Go to the maximum along that direction, or to a bound. A step also stops at zero, the kink of epsilon |beta|.
        ceiling = 0.0 if epsilon > 0 and beta[i] < 0 else upper[i]
        bottom = 0.0 if epsilon > 0 and beta[j] > 0 else lower[j]
        room_up = ceiling - beta[i] if i >= 0 else np.inf
        room_down = beta[j] - bottom if j >= 0 else np.inf
        step = min(gain / max(curvature, floor), room_up, room_down)
        up, down = step if i >= 0 else 0.0, step if j >= 0 else 0.0
        if i >= 0:
            beta[i] = ceiling if step == room_up else min(beta[i] + step, ceiling)
            rise[i], fall[i] = _offsets(beta[i], lower[i], upper[i], epsilon)
        if j >= 0:
            beta[j] = bottom if step == room_down else max(beta[j] - step, bottom)
            rise[j], fall[j] = _offsets(beta[j], lower[j], upper[j], epsilon)
        raised, lowered = kernel[i], kernel[j]
        for t in range(size):
            gradient[t] -= up * raised[t] - down * lowered[t]
    return steps


# The second is for other compiled loops. The matrix and the three rows of `space` may be longer than `beta`.
_smo, smo_steps = compiled(_steps), helper(_steps)

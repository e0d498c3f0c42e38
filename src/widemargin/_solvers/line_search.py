"""Exact line search on a convex function, by Newton's method on its slope, kept safe by a bracket."""

import math
from collections.abc import Callable


def minimise_along(derivatives: Callable[[float], tuple[float, float]], initial_slope: float, tol: float) -> float:
    """The step at which the slope has fallen to `tol` times its size at zero.

    `derivatives(step)` gives the slope and the curvature there. The first trial is 1, the full Newton step.
    """
    low, high, step = 0.0, math.inf, 1.0
    low_slope = initial_slope
    for _ in range(60):
        slope, curvature = derivatives(step)
        if abs(slope) <= -tol * initial_slope:
            return step
        if slope < 0:
            low, low_slope = step, slope
        else:
            high = step
        if high - low <= 1e-12 * low:
            break
        newton = step - slope / curvature if curvature > 0 else math.nan
        if low < newton < high:
            step = newton
        elif high == math.inf:
            step *= 8
        elif low == 0:  # The scale of the step is still unknown, so follow the secant down.
            step = high * max(min(low_slope / (low_slope - slope), 0.5), 1e-3) if slope < math.inf else high * 1e-3
        else:
            step = math.sqrt(low * high)
    return low

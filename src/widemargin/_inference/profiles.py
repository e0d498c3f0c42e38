"""Profile likelihood: the best that the other parameters can do while one coefficient is held at some value."""

import math

import numpy as np
from scipy.special import ndtr

from widemargin._core.certificate import Status
from widemargin._core.types import Floats
from widemargin._problems.information import Span
from widemargin._solvers.newton.likelihood import Likelihood

# An end is taken once it is within this many standard errors, and then corrected. It is given up after so many fits.
_CLOSE, _MOST_FITS = 1e-3, 50
# No fit starts more than this many times as far out as the last.
_GROWTH = 2


def profile(likelihood: Likelihood, theta: Floats, span: Span, contrast: Floats, reach: float) -> list[float]:
    """The p-value of a coefficient's being zero, and the ends of its interval. NaN stands for what was not found.

    The root of twice the rise of the objective is nearly linear in the coefficient, so Newton's method soon finds where
    it equals `reach`. Each fit starts from the one before.
    """
    best, covariance = likelihood.evaluate(theta), span.basis @ span.basis.T
    along, estimate = covariance @ contrast, float(contrast @ theta.T.ravel())
    error = math.sqrt(along @ contrast)
    tangent = along.reshape(-1, len(theta)).T / error**2

    def rise(start: Floats) -> tuple[float, float, Floats]:
        """The root, its slope along the coefficient, and the best parameters."""
        point = likelihood.evaluate(np.ascontiguousarray(start))
        if point.value < math.inf:
            point, status, _ = likelihood.minimum(point, covariance, contrast)
        if not best.value - _CLOSE < point.value < math.inf or status != Status.STATIONARY:
            return math.nan, math.nan, start
        root = math.sqrt(max(2 * (point.value - best.value), 0.0))
        return root, float(np.vdot(point.gradient, tangent)) / (root or math.nan), point.theta

    def end(sign: float) -> float:
        near, far, distance, way = 0.0, math.inf, reach * error, sign * tangent
        for _ in range(_MOST_FITS):
            root, slope, found = rise(theta + distance * way)
            way, step = (found - theta) / distance, (reach - root) / (sign * slope or math.nan)
            if abs(step) < _CLOSE * error:
                return estimate + sign * (distance + step)
            near, far = (distance, far) if root < reach else (near, distance)
            wanted = min(distance + step, _GROWTH * distance)
            distance = wanted if near < wanted < far else min((near + far) / 2, _GROWTH * distance)
        return math.nan

    def at_zero() -> float:
        """Far from the estimate the tangent is a poor start, and no weights at all may be a better one."""
        starts = theta - estimate * tangent, np.zeros(theta.shape)
        return rise(min(starts, key=lambda start: likelihood.evaluate(np.ascontiguousarray(start)).value))[0]

    return [2 * float(ndtr(-at_zero())), end(-1.0), end(1.0)]

"""The proof for a kernel fit. Whatever precision the solver used, this rests on scores recomputed in float64."""

import math
from dataclasses import dataclass

import numpy as np

from widemargin._certificate import Certificate, Status, relative_gap
from widemargin._kernels.gram import Gram
from widemargin._losses import exactly_balanced
from widemargin._solvers.dual import Dual, Standing, assess
from widemargin._types import EPSILON, Floats


@dataclass(frozen=True, eq=False)
class DualSolution:
    beta: Floats
    gradient: Floats
    levels: list[float]
    squared_length: float
    certificate: Certificate
    rounds: int = 0
    # The sum of |beta| whose products were made in float32, which sets the error that `gradient` may hold.
    rough_mass: float = 0.0


def estimated_gap(dual: Dual, standing: Standing, objective: float, squared_length: float) -> float:
    """The gap, as far as the solver's own gradients show it."""
    primal = objective if dual.is_homogeneous else objective + standing.slack
    gap = 0.0 if standing.slack <= 0 else standing.slack / abs(primal) if 0 < abs(primal) < math.inf else 1.0
    if _may_separate(dual, standing, objective, squared_length):
        margin = 1 - max(standing.violation, 0) / 2
        gap = min(gap, abs(2 - 2 * margin * (objective / squared_length + 0.5)))
    return gap


def refresh(
    gram: Gram, dual: Dual, beta: Floats, gradient: Floats, standing: Standing, error: Floats | float, threads: int
) -> None:
    """Recompute the gradient of every support vector, and of every other variable within `error` of being one.

    The rest add exactly nothing to either bound.
    """
    support = np.flatnonzero(beta)
    if len(support) == 0:
        gradient[:] = dual.linear
        return
    near = np.flatnonzero((beta == 0) & (np.maximum(standing.rise, -standing.fall) > -2 * error - standing.violation))
    products = gram.exact_product(dual.ids[support], beta[support], dual.ids[near], threads)
    for positions, scores in zip((support, near), products, strict=True):
        gradient[positions] = dual.linear[positions] - scores


def certified(
    dual: Dual, beta: Floats, gradient: Floats, largest_value: float, tol: float, otherwise: Status
) -> DualSolution:
    """Both bounds, from an accurate gradient. `largest_value` is the kernel's."""
    standing = assess(dual, beta, gradient)
    levels, slack = standing.levels, standing.slack
    length, objective = float(beta @ (dual.linear - gradient)), dual.objective(beta, gradient)
    if _may_separate(dual, standing, objective, length) and (
        better := _stretched(dual, beta, gradient, slack, largest_value)
    ):
        beta, gradient, levels, slack = better
        length, objective = float(beta @ (dual.linear - gradient)), dual.objective(beta, gradient)
    if dual.sums == (0.0,):
        beta = exactly_balanced(beta, np.maximum(dual.upper, -dual.lower))
    # The shortest w is a minimum, so its two bounds change sign and places.
    primal, lower = (-objective, -objective - slack) if dual.is_homogeneous else (objective + slack, objective)
    rounding = EPSILON * largest_value * float(beta @ beta)  # Large multipliers that nearly cancel blur both bounds.
    status = Status.OPTIMAL if relative_gap(primal, min(lower, primal) - rounding) <= tol else otherwise
    return DualSolution(beta, gradient, levels, length, Certificate(primal, lower, status))


def _may_separate(dual: Dual, standing: Standing, objective: float, squared_length: float) -> bool:
    """With no row held at C, the objective is half the squared length."""
    return dual.is_margin and 0 < 2 * objective < 1.1 * squared_length and standing.violation < 1


def _stretched(
    dual: Dual, beta: Floats, gradient: Floats, slack: float, largest_value: float
) -> tuple[Floats, Floats, list[float], float] | None:
    """The model scaled until no row has slack, if that is feasible and has the smaller gap."""
    scores = dual.linear - gradient
    low, high = float(scores[dual.linear > 0].min()), float(scores[dual.linear < 0].max())
    margin, level = ((low - high) / 2, -(low + high) / 2) if dual.sums else (min(low, -high), 0.0)
    margin -= 8 * EPSILON * largest_value * float(np.linalg.norm(beta))
    if not margin > 0:
        return None
    beta, scores = beta / margin, scores / margin
    rest = float(beta @ (scores - dual.linear))
    rounding_in_slack = 8 * EPSILON * float(dual.upper.max()) * len(beta)
    if rest >= slack + rounding_in_slack or (beta > dual.upper).any() or (beta < dual.lower).any():
        return None
    return beta, dual.linear - scores, [level / margin], rest

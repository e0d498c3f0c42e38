"""Both objectives of a linear problem, measured from a model and multipliers by a pass of the judge's own."""

import math
from typing import Any

import numpy as np

from widemargin._core.exact import SUM_ERROR
from widemargin._core.types import EPSILON, Floats, Indices
from widemargin._problems.judge import NO_DUAL, Bound, Judge
from widemargin._problems.passes import summed
from widemargin._problems.problem import Linear
from widemargin._problems.rounding import half_square, shifted_intercepts
from widemargin._problems.tally import Model, Multipliers, Slopes, Tally, exact_loss_of, flows_of, tally
from widemargin._problems.unpenalised import Projection, Repair, repairs


def measure(problem: Linear, w: Floats, intercepts: Floats, multipliers: Multipliers, tol: float) -> Judge:
    """`w` has a column for each hyperplane, and `intercepts` are for the caller's own rows and targets."""
    model, price = model_of(problem, w, intercepts), _price(problem, w, intercepts)
    is_own, free = isinstance(multipliers, Slopes), _free_parameters(problem, w)
    may_balance = is_own and problem.penalty.has_free_intercept
    if isinstance(multipliers, Slopes) and multipliers.scales is None:
        multipliers, may_balance = (
            _balanced(problem, model) if may_balance else Slopes(np.ones(max(len(intercepts), 2))),
            False,
        )
    if isinstance(multipliers, Slopes) and multipliers.scales is not None:
        # Only scaling down keeps slopes feasible, and a joint loss with corners has none.
        has_slopes = problem.loss.is_smooth or problem.loss.n_scores == 1
        multipliers, may_balance = Slopes(multipliers.scales.clip(0, 1) * has_slopes), may_balance and has_slopes
    judge, exact_loss, exact_dual, may_shrink = Judge(tol), problem.loss.is_hard, False, not callable(multipliers)
    projection = Projection(problem, model, multipliers, free)
    while True:
        if multipliers is not projection.multipliers:
            projection = Projection(problem, model, multipliers, free)
        found = Tally(*summed(problem.each(tally, model, multipliers, exact_loss, exact_dual)))
        if problem.basis is not None:
            found = _in_basis(problem, found)
        judge.primal = price.plus(Bound(found.loss, found.loss_error))
        highest = judge.primal.value + judge.primal.error
        as_computed, at_worst = repairs(projection, found, highest)
        value, _ = _dual(problem, found, as_computed, free, 0.0)
        surely, shrinkage = _dual(problem, found, at_worst, free, 1.0)
        judge.offer_dual(Bound(value, value - surely) if surely > 0 else NO_DUAL)

        negligible = judge.negligible(judge.primal.value if judge.primal.value < math.inf else value)
        is_vague = value > 0 and not value - surely <= negligible
        if not (exact_loss or judge.primal.error <= negligible < math.inf):
            exact_loss, exact_dual = True, exact_dual or is_vague
        elif is_vague and not exact_dual:
            exact_dual = True
        elif judge.is_satisfied:
            return judge
        elif may_balance and as_computed.share * highest + as_computed.charge > negligible:
            multipliers, may_balance = _balanced(problem, model), False
        elif may_shrink and shrinkage < 1:
            multipliers, may_shrink = _shrunk(multipliers, shrinkage, is_vague or exact_dual), False
        else:
            return judge


def objective(problem: Linear, w: Floats, intercepts: Floats) -> Bound:
    """The primal alone, to the last few bits."""
    return _price(problem, w, intercepts).plus(
        Bound(*summed(problem.each(exact_loss_of, problem.outward(w), intercepts)))
    )


def model_of(problem: Linear, w: Floats, intercepts: Floats) -> Model:
    w = np.ascontiguousarray(problem.outward(w))
    return Model(w, intercepts, shifted_intercepts(w, intercepts, problem.shift, problem.offset))


def _price(problem: Linear, w: Floats, intercepts: Floats) -> Bound:
    penalty = problem.penalty
    if not penalty.is_ridge:
        price = problem.prices(np.concatenate([w, intercepts[None]]))
        return Bound(price, SUM_ERROR * price if price < math.inf else 0.0)
    if not penalty.has_intercept and intercepts.any():
        return Bound(math.inf)
    return (
        half_square(w).plus(half_square(intercepts / penalty.intercept_scaling))
        if penalty.constant_square
        else half_square(w)
    )


def _free_parameters(problem: Linear, w: Floats) -> Indices:
    """Those that no penalty holds, nor a bound that they lie on."""
    if problem.penalty.is_ridge:
        return np.arange(len(w), len(w) + problem.penalty.has_free_intercept)
    prices = problem.prices
    is_inside = ((prices.lower[:-1] < w) & (w < prices.upper[:-1])).any(axis=1)
    return np.flatnonzero(prices.is_unpenalised[:, 0] & np.append(is_inside, True))


def _balanced(problem: Linear, model: Model) -> Slopes:
    return Slopes(problem.loss.balancing_scales(sum(problem.each(flows_of, model))))


def _shrunk(multipliers: Any, factor: float, is_rounding: bool) -> Multipliers:
    """Where rounding has taken the slopes past their prices it will do so again, so they get that much room twice."""
    factor = factor**3 if is_rounding else factor
    return Slopes(factor * np.asarray(multipliers.scales)) if isinstance(multipliers, Slopes) else factor * multipliers


def _in_basis(problem: Any, found: Tally) -> Tally:
    """The features are kernel values, so their errors are taken to be independent, as with any kernel."""
    stretch = float(np.linalg.norm(problem.basis)) / math.sqrt(len(problem.basis))
    error = stretch * min(found.error, EPSILON * found.mass)
    length = math.sqrt(problem.median_square) * float(found.sizes[-1])
    return found._replace(combination=problem.inward(found.combination), mass=length, error=error)


def _dual(problem: Linear, found: Tally, repair: Repair, free: Indices, n_errors: float) -> tuple[float, float]:
    """The dual objective, with the rounding errors counted `n_errors` times; and the factor that L1 puts on beta."""
    if not repair.share < 1:
        return -math.inf, 1.0
    gain = found.gain - repair.share * found.gain_size - n_errors * found.gain_error
    errors, penalty = repair.share * found.sizes + n_errors * found.errors, problem.penalty
    if penalty.is_ridge:
        length = (
            math.sqrt(np.vdot(found.combination[:-1], found.combination[:-1]))
            + repair.share * found.mass
            + repair.stray
            + n_errors * found.error
        )
        total = float(np.linalg.norm(np.abs(found.combination[-1]) + errors[-1])) if penalty.constant_square else 0.0
        conjugate = (length * length + penalty.constant_square * total * total) / 2
        return gain - repair.charge - conjugate * (1 + n_errors * (found.combination.size + 8) * EPSILON), 1.0
    errors[:-1] += repair.stray
    lowest, highest = found.combination - errors[:, None], found.combination + errors[:, None]
    lowest[free] = highest[free] = 0
    prices = problem.prices
    if penalty.is_uniform:  # A slope within its price has a conjugate of zero, and on wide rows nearly all are such.
        places = np.flatnonzero(~(np.maximum(highest, -lowest) < prices.l1).all(axis=1))
        prices, lowest, highest = prices.take(places), lowest[places], highest[places]

    def shrunk(factor: float) -> float:
        conjugates = np.maximum(prices.conjugate(factor * lowest), prices.conjugate(factor * highest))
        return factor * gain - repair.charge - float(conjugates.sum() + n_errors * SUM_ERROR * np.abs(conjugates).sum())

    shrinkage = prices.shrinkage(lowest, highest)
    return max((shrunk(factor), factor) for factor in {shrinkage, 1.0 if penalty.l2 else shrinkage})

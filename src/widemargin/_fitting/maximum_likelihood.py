"""Logistic regression with unpenalised columns, where separation may send coefficients to infinity.

The rows that some direction separates are set aside, since their loss tends to zero. The rest have a finite optimum.
The model returned is that optimum, moved along the direction until the separated rows' loss is lost in rounding.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.certificate import Status
from widemargin._core.errors import SeparationWarning, warn
from widemargin._core.exact import SUM_ERROR
from widemargin._core.limits import Limits
from widemargin._core.types import Array, Floats, Indices, Mask, Matrix
from widemargin._operators import Operator
from widemargin._problems.judge import Bound, Judge
from widemargin._problems.measure import objective
from widemargin._problems.passes import evaluate
from widemargin._problems.problem import Problem
from widemargin._problems.rounding import given_intercepts
from widemargin._solvers.newton.engine import feasible
from widemargin._solvers.records import Solution, Start, shifted_parameters
from widemargin._solvers.separation.collinear import (
    MAX_COLUMNS,
    Collinearity,
    are_clearly_independent,
    collinear_columns,
)
from widemargin._solvers.separation.facial_reduction import Standardised, Undecided, find_separation
from widemargin._solvers.solve import solve

# Log odds at which a row's loss is below the rounding error of the others'.
_CERTAIN = 40.0
# A fit that has a finite optimum seldom takes more rounds than this. A smaller probability than the second may be zero.
_USUAL_ROUNDS, _DOUBTFUL = 25, 1e-8


def maximum_likelihood(
    problem: Problem[Any], limits: Limits, start: Start | None, names: Array | None, classes: Array, label: int | None
) -> tuple[Solution, dict[Any, int]]:
    """The fit, and the sign of each infinite coefficient. `label` is the one of many that these classes belong to."""
    rows, loss, free = problem.rows, problem.loss, np.flatnonzero(problem.prices.is_unpenalised[:-1])
    if not len(free):
        return solve(problem, limits, start), {}
    if len(free) < min(len(rows), MAX_COLUMNS):
        found = solve(problem, replace(limits, max_iter=min(limits.max_iter, _USUAL_ROUNDS)), start)
        if _is_surely_finite(problem, found, free):
            return found, {}
    collinear = _collinear(problem)
    remark = collinearity_remark(collinear, names) if len(rows) > rows.n_columns else ""
    try:
        direction, ruled_out = _separation(problem, free, Limits(1e-3, deadline=limits.deadline))
    except Undecided as reason:
        warn(
            f"Could not tell whether the likelihood has a finite maximum: {reason}. {remark}".strip(), SeparationWarning
        )
        return _of_least_norm(problem, limits, collinear), {}
    if not ruled_out.any():
        if remark:
            warn(remark)
        return _of_least_norm(problem, limits, collinear), {}

    overlap, finite = np.flatnonzero(ruled_out.sum(axis=0) < len(ruled_out) - 1), None
    theta = feasible(problem, np.zeros(problem.shape))
    if len(overlap):
        rest = replace(problem, loss=replace(loss, ruled_out=ruled_out.T) if loss.n_scores > 1 else loss).take(overlap)
        finite = _of_least_norm(rest, limits, _collinear(rest))
        theta = _shifted(problem, finite)
    shifted = np.vstack([direction[:, :-1].T, direction[:, -1] + direction[:, :-1] @ rows.shift])
    lead, gain = (_leads(problem.scores(each[:-1], each[-1]).T, _codes(loss))[ruled_out] for each in (theta, shifted))
    theta = theta + max(0.0, float(((_CERTAIN - lead) / gain).max())) * shifted

    infinite = infinite_coefficients(direction, names, classes)
    if label is not None:
        infinite = {(label, name): sign for name, sign in infinite.items()}
    listed = ", ".join(f"{name} = {'+' if sign > 0 else '-'}inf" for name, sign in list(infinite.items())[:20])
    more = f" and {len(infinite) - 20} more (see infinite_coefficients_)" if len(infinite) > 20 else ""
    advice = "A finite C gives a finite optimum" + ", and so does penalty='firth'" * (
        loss.n_scores == 1 and label is None
    )
    if problem.penalty.l1 or problem.penalty.l2:
        advice = "A penalty_factor above 0 gives a finite optimum"
    warn(
        f"The classes are {'quasi-separable' if len(overlap) else 'separable'}, so the likelihood has no maximum: "
        f"{listed}{more}. Large finite values stand in for these, and any other coefficient is at its limit. "
        f"{advice}. {remark}".strip(),
        SeparationWarning,
    )
    return _moved_to(theta, finite, problem, limits.tol), infinite


def _is_surely_finite(problem: Problem[Any], found: Solution, free: Indices) -> bool:
    """A proof has multipliers that cancel. No direction separates a row that has one, and those rows may fix w."""
    if found.certificate.status != Status.OPTIMAL or not problem.penalty.lower is problem.penalty.upper is None:
        return False
    sizes = np.abs(evaluate(problem, _shifted(problem, found), keeps_multipliers=True).multipliers)
    is_held = sizes.reshape(len(problem.rows), -1).min(axis=1) > _DOUBTFUL * problem.loss.C * problem.loss.weight
    return are_clearly_independent(_on(problem.rows, free), 1.0 * is_held, problem.penalty.has_intercept)


def _on(rows: Operator, columns: Indices) -> Operator:
    return rows if len(columns) == rows.n_columns else rows.with_columns(columns)


def _collinear(problem: Problem[Any]) -> Collinearity:
    """Under a penalty or bounds, those settle what the data leave open."""
    if problem.penalty.is_uniform:
        return collinear_columns(problem.rows, problem.penalty.has_intercept)
    return Collinearity.none(problem.n_columns)


def collinearity_remark(collinear: Collinearity, names: Array | None) -> str:
    columns = _column_names(len(collinear.is_involved) - 1, names)
    involved = [columns[column] for column in np.flatnonzero(collinear.is_involved)]
    if not len(collinear.redundant):
        return ""
    return (
        f"These columns are collinear, to the precision of their values: {_listed(involved)}. So the data do not "
        "determine their coefficients, and those of least norm were chosen: do not read them as effects. "
        f"Drop {_listed([columns[column] for column in sorted(collinear.redundant)])}, or use a finite C."
    )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def _column_names(count: int, names: Array | None) -> list[str]:
    return [*((f"x{column}" for column in range(count)) if names is None else map(str, names)), "intercept"]


def _codes(loss: Any) -> Indices:
    return loss.codes if loss.n_scores > 1 else (loss.target > 0).astype(np.intp)


def _shifted(problem: Problem[Any], found: Solution) -> Floats:
    return shifted_parameters(found.w, found.b, problem.shift)


def _moved_to(
    theta: Floats, found: Solution | None, problem: Problem[Any], tol: float, is_rounded: bool = False
) -> Solution:
    """Another model, with the lower bound that was found. With none the loss tends to zero, and no gap can close."""
    theta = feasible(problem, theta)
    w, intercepts = theta[:-1].copy(), given_intercepts(theta[:-1], theta[-1], problem.shift, 0.0)
    judge = Judge(tol, objective(problem, w, intercepts))
    if found is not None:
        # The columns' own rounding lets a move along them change the loss a little. The bound is unsure by as much.
        error = abs(judge.primal.value - found.certificate.primal) * is_rounded
        judge.dual = Bound(max(found.certificate.dual - error, 0.0), SUM_ERROR * found.certificate.dual)
    certificate, rounds = judge.certificate(found.certificate.status if found else None), found.rounds if found else 0
    if len(intercepts) == 1:
        return Solution(w[:, 0], float(intercepts[0]), None, certificate, rounds)
    return Solution(w, intercepts, None, certificate, rounds)


def _of_least_norm(problem: Problem[Any], limits: Limits, collinear: Collinearity) -> Solution:
    """Collinear columns leave the weights undetermined. The shortest are those that ever larger values of C tend to.

    The fit holds the redundant columns at zero. Then whatever changes no score is taken out of its weights.
    """
    redundant, idle, _ = collinear
    if len(redundant) == 0:
        return solve(problem, limits)
    upper = np.where(np.isin(np.arange(problem.n_columns), redundant), 0.0, np.inf)
    found = solve(replace(problem, penalty=replace(problem.penalty, lower=-upper, upper=upper)), limits)
    theta, lengths = _shifted(problem, found), np.linalg.norm(idle[:-1], axis=0)
    amounts = np.linalg.lstsq(idle[:-1] / lengths, theta[:-1], rcond=None)[0]
    return _moved_to(theta - idle / lengths @ amounts, found, problem, limits.tol, is_rounded=True)


def infinite_coefficients(direction: Floats, names: Array | None, classes: Array) -> dict[Any, int]:
    """Name the entries of a direction that are not zero. With several hyperplanes, a name is (class, column)."""
    columns = _column_names(direction.shape[1] - 1, names)
    return {
        columns[column] if len(direction) == 1 else (classes.tolist()[code], columns[column]): int(np.sign(value))
        for code, column, value in zip(*np.nonzero(direction), direction[direction != 0], strict=True)
    }


def _separation(problem: Problem[Any], free: Indices, limits: Limits) -> tuple[Floats, Mask]:
    """A direction of the `free` columns, in the caller's units; and for each class the rows that it rules out."""
    rows, codes, count = _on(problem.rows, free), _codes(problem.loss), max(problem.loss.n_scores, 2)
    data = Standardised.of(rows, problem.penalty.has_intercept)
    rival, row = np.nonzero(np.arange(count)[:, None] != codes)
    A = data.signed(2.0 * codes - 1)[row] if count == 2 else _contrasts(data.matrix, row, codes[row], rival, count)
    sides = 1.0 * np.isfinite(problem.prices.lower[free, 0]) - np.isfinite(problem.prices.upper[free, 0])
    if count == 2 and sides.any():  # A bound is one more row that the direction must not be wrong on.
        walls = sp.diags(sides, shape=(len(free), A.shape[1]), format="csr")[sides != 0]
        A = sp.vstack([A, walls], format="csr") if sp.issparse(A) else np.vstack([A, walls.toarray()])
    found = find_separation(A, data.noise, limits, rows.threads)
    ruled_out = np.zeros((count, len(rows)), dtype=bool)
    ruled_out[rival, row] = found.separated[: len(row)]
    direction = np.array([np.append(*data.in_original_units(part)) for part in found.direction.reshape(count - 1, -1)])
    if count > 2:  # Only differences between classes matter, so choose the version with the most zeros.
        direction = np.vstack([np.zeros(direction.shape[1]), direction])
        size = np.abs(direction).max(axis=0)
        direction -= np.quantile(direction, 0.5, axis=0, method="lower")
        direction[:, :-1] -= (sides > 0) * direction[:, :-1].min(axis=0) + (sides < 0) * direction[:, :-1].max(axis=0)
        direction[np.abs(direction) <= 1e-11 * size] = 0
    whole = np.zeros((len(direction), problem.n_columns + 1))
    whole[:, np.append(free, -1)] = direction
    return whole, ruled_out


def must_diverge(problem: Problem[Any], places: Indices) -> Mask:
    """For some parameters, whether fewer rows can be separated without each. The others only happened to move."""

    def n_separated(own: Problem[Any], free: Indices) -> int:
        return int(_separation(own, free, Limits(1e-3))[1].sum()) if len(free) else 0

    every, through_origin = np.arange(problem.n_columns), replace(problem.penalty, intercept_scaling=0.0)
    without = (
        n_separated(problem, np.delete(every, place))
        if place < len(every)
        else n_separated(replace(problem, rows=problem.rows.unshifted(), penalty=through_origin), every)
        for place in places.tolist()
    )
    try:
        return np.fromiter(without, int) < n_separated(problem, every)
    except Undecided:
        return np.zeros(len(places), dtype=bool)


def _contrasts(matrix: Matrix, row: Indices, own: Indices, rival: Indices, count: int) -> Matrix:
    """For each row and rival class, the linear form 'own score less the rival's', with class 0's scores fixed at 0."""
    repeated = sp.csr_matrix(matrix)[row]
    blocks = [sp.diags(1.0 * (own == code) - (rival == code)) @ repeated for code in range(1, count)]
    return sp.hstack(blocks, format="csr")


def _leads(scores: Floats, codes: Indices) -> Floats:
    """By how much each row's own class is ahead of each class."""
    scores = np.vstack([np.zeros(len(codes)), scores]) if len(scores) == 1 else scores
    return scores[codes, np.arange(len(codes))] - scores

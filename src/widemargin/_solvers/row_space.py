"""A problem with far more columns than rows, solved on short rows that have the same inner products.

Under the ridge the weights are a combination of the rows, so the two problems have the same multipliers.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin._core.types import Floats, Indices
from widemargin._operators import Operator, as_rows
from widemargin._problems.problem import Problem
from widemargin._solvers.records import Candidate, Goal, Iterate, Solve, Start, parameters


def spanned(rows: Operator) -> tuple[Floats, Indices]:
    """The short rows as a triangle, from Cholesky's method with pivots; and the order in which it has them."""
    factor, order, rank, _ = lapack.dpstrf(rows.own_products, lower=True)
    return np.tril(factor[:, : rank if np.isfinite(factor.diagonal()).all() else 0]), order - 1


def in_row_space(problem: Problem[Any], solve: Solve, goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    rows = problem.rows
    factor, order = spanned(rows)
    if (rank := factor.shape[1]) == 0:
        return
    spanning, triangle = rows.take(order[:rank]), factor[:rank]
    earlier = None
    if start is not None:
        earlier = Start(solve_triangular(triangle, spanning.dot(start.theta[:-1]), lower=True), start.theta[-1])
    short = replace(problem, rows=as_rows(factor[np.argsort(order)], rows.threads))
    found = solve(
        short,
        replace(goal.limits, tol=max(goal.aim, goal.tol / 4), report=None),
        earlier,
        scale=rows.size / factor.size,
    )
    w = spanning.combine(solve_triangular(triangle, found.w, lower=True, trans="T", check_finite=False))
    candidates = [Candidate(parameters(w, found.b), found.beta)]
    yield Iterate(found.certificate.primal, found.certificate.gap, lambda: candidates, found.rounds, is_ready=True)

"""Fisher's information, and the combinations of parameters that it says anything about.

Parameters are flattened with each hyperplane's in a run of their own, and the intercept last.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin._core.types import Floats
from widemargin._operators import Operator
from widemargin._problems.hessian import mirror
from widemargin._problems.passes import Point, hessian_at
from widemargin._problems.problem import Problem

# A matrix of this order takes 200 MB, and its eigenvectors most of a minute.
MAX_ORDER = 5000
# Along a direction that has under this share of its columns' information, there is none but rounding.
_NO_INFORMATION = 1e-11
# Where all rows are separated, even the largest information is rounding. So it counts as at least this.
_RAREST = 1e-4
# A combination is left open if this share of it lies along such directions.
_OPEN = 1e-4


def check_order(order: int, purpose: str) -> None:
    if order > MAX_ORDER:
        raise ValueError(f"{purpose} takes at most {MAX_ORDER:,} coefficients, and this model has {order:,}.")


def information_at(problem: Problem[Any], point: Point) -> Floats:
    mirror(matrix := hessian_at(problem, point).matrix())
    return matrix


class Span(NamedTuple):
    """`basis` whitens a matrix on its range, and so is a root of its inverse. `null` has the other directions.

    `log_determinant` is that of basis' basis, where the basis is square.
    """

    basis: Floats
    null: Floats
    scales: Floats
    log_determinant: float

    @classmethod
    def of(cls, matrix: Floats, sizes: Floats) -> "Span":
        """Each parameter's `size` is the diagonal entry that it might have. One whose size is zero is held at zero."""
        moving = np.flatnonzero(sizes)
        scales, directions = np.ones(len(sizes)), np.zeros((len(sizes), len(moving)))
        scales[moving] = sizes[moving] ** -0.5
        values, directions[moving] = np.linalg.eigh((matrix * scales * scales[:, None])[np.ix_(moving, moving)])
        is_known = values > _NO_INFORMATION * values.max(initial=_RAREST)
        basis = scales[:, None] * directions[:, is_known] / np.sqrt(values[is_known])
        log_determinant = 2 * np.log(scales).sum() - np.log(values[is_known]).sum()
        return cls(basis, directions[:, ~is_known], scales, float(log_determinant))

    @classmethod
    def of_columns(cls, rows: Operator, weight: Floats, has_intercept: bool) -> "Span":
        mirror(gram := rows.bordered_gram(weight))
        return cls.of(gram, gram.diagonal() * np.append(np.ones(rows.n_columns), has_intercept))

    def leaves_open(self, combinations: Any) -> Any:
        """For each row of a matrix of combinations."""
        scaled = combinations * self.scales
        return np.linalg.norm(scaled @ self.null, axis=1) > _OPEN * np.linalg.norm(scaled, axis=1)

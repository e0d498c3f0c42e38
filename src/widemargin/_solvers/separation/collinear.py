"""Finding the columns that are combinations of others, in any units, and to the precision that they were given in."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from widemargin._core.inputs import as_dense, single_spacing
from widemargin._core.types import EPSILON, TINY, Floats, Indices, Mask
from widemargin._operators import Operator
from widemargin._problems.information import Span
from widemargin._solvers.separation.facial_reduction import Standardised, Undecided, null_space

# Past this many columns their matrix of products takes over 400 MB, and none is looked for.
MAX_COLUMNS = 7000
# A column that keeps this share of its squared length, once the earlier ones are taken out, is no combination of them.
_CLEARLY_INDEPENDENT = 1e-9
# A float32 total errs by about so many units in its last place. What is this many times any noise is surely none.
_SINGLE_ROUNDINGS, _ABOVE_NOISE = 1.5, 100
# A float64 entry errs by so many roundings of its column's offset.
_OFFSET_ROUNDINGS = 8
_SOME_ROWS = 1000


class Collinearity(NamedTuple):
    """Columns that can be left out; and as many vectors (w, b), as columns, that give every row the score 0."""

    redundant: Indices
    null_vectors: Floats
    # The columns, and then the intercept, that have a part in those vectors.
    is_involved: Mask

    @classmethod
    def none(cls, n_columns: int) -> "Collinearity":
        return cls(np.zeros(0, dtype=np.intp), np.zeros((n_columns + 1, 0)), np.zeros(n_columns + 1, dtype=bool))


def collinear_columns(rows: Operator, has_intercept: bool) -> Collinearity:
    width, nothing = rows.n_columns + 1, Collinearity.none(rows.n_columns)
    if rows.n_columns > MAX_COLUMNS or are_clearly_independent(rows, np.ones(len(rows)), has_intercept):
        return nothing
    data = Standardised.of(rows, has_intercept)
    noise = data.column_noise.copy()
    noise[: rows.n_columns] += _single_rounding(rows) / data.scale
    # A column far from the origin has few digits left. Shrunk to the others' noise, it does not blur their differences.
    evening = noise.min() / noise
    try:
        basis = evening[:, None] * as_dense(null_space(data.matrix @ sp.diags(evening), noise.min()))
    except Undecided:
        return nothing
    w = basis[: rows.n_columns]
    if w.shape[1] == 0:
        return nothing
    redundant = lapack.dgeqp3(w.T)[1][: w.shape[1]] - 1
    is_involved = (np.abs(basis) > np.minimum(_ABOVE_NOISE * noise @ np.abs(basis), np.abs(basis).max(0) / 2)).any(1)
    w = w / data.scale[:, None]
    b = basis[-1] - (data.centre - rows.shift) @ w if has_intercept else np.zeros(w.shape[1])
    moves_intercept = (np.abs(b - rows.shift @ w) > _ABOVE_NOISE * noise @ np.abs(basis)).any()
    return Collinearity(redundant, np.vstack([w, b]), np.append(is_involved[: width - 1], moves_intercept))


def check_conditioning(rows: Operator, has_intercept: bool, purpose: str) -> None:
    """Refuse columns that are independent, but so barely that their matrix of products has lost some direction."""
    rank = Span.of_columns(rows, np.ones(len(rows)), has_intercept).basis.shape[1]
    if rank < rows.n_columns + has_intercept - len(collinear_columns(rows, has_intercept).redundant):
        raise ValueError(
            f"Some columns are too nearly collinear for {purpose}, as powers of a calendar year are. "
            "Centre a column before you take its powers or products, or drop one of them."
        )


def are_clearly_independent(rows: Operator, weights: Floats, has_intercept: bool) -> bool:
    """Of the columns, on the rows with weight. A quick test that copies nothing, and errs only by saying no."""
    width = rows.n_columns + has_intercept
    gram = rows.bordered_gram(weights)
    factor, failed = lapack.dpotrf(gram[:width, :width])
    noise = np.append(_single_rounding(rows) + _OFFSET_ROUNDINGS * EPSILON * np.abs(rows.shift), 0)[:width]
    share = np.max((_ABOVE_NOISE * noise) ** 2 * gram[-1, -1] / (gram.diagonal()[:width] + TINY))
    return not failed and bool(
        (factor.diagonal() ** 2 > max(_CLEARLY_INDEPENDENT, share) * gram.diagonal()[:width]).all()
    )


def _single_rounding(rows: Operator) -> Floats:
    some = rows.unshifted().take(slice(None, None, 1 + len(rows) // _SOME_ROWS)).to_dense()
    return _SINGLE_ROUNDINGS * single_spacing(some)

"""When all the fits of a search may share short rows with the same inner products as the wide ones.

That is a mere rotation, and tells a fit nothing of the held-out rows.
"""

import math
from typing import Any

import numpy as np

from widemargin._core.types import Floats
from widemargin._estimators.parameters import wants_probabilities
from widemargin._operators import as_rows
from widemargin._solvers.row_space import spanned

# Rows must be this many times as long as they are many, and be few enough for some fits to repay the factorisation.
_WIDE, _ROWS_FOR_EACH_FIT, _MOST_ROWS = 3, 50, 2000
# A direction this many times shorter than the longest would lose half its digits in the inner products.
_LOPSIDED = 2.0**13


def is_worth_shortening(shape: tuple[int, ...], n_fits: int) -> bool:
    return len(shape) == 2 and 0 < shape[0] <= min(shape[1] / _WIDE, _ROWS_FOR_EACH_FIT * n_fits, _MOST_ROWS)


def sees_only_inner_products(estimator: Any, largest_C: float | None) -> bool:
    """Calibration deals out the rows by their content, and only the ridge penalty keeps w among the rows."""
    is_linear = getattr(estimator, "kernel", "linear") == "linear" and estimator._recipe().penalty.is_ridge
    is_penalised = math.inf not in (largest_C, estimator._recipe().C)
    return is_linear and is_penalised and not wants_probabilities(estimator)


def shortened(X: Floats, may_shift: bool, threads: int) -> Floats | None:
    """None if rounding would hide some of what sets the rows apart. Centring them takes away one direction."""
    rows = as_rows(X, threads)
    with np.errstate(all="ignore"):
        factor, order = spanned(rows.centred() if may_shift else rows)
    lengths = factor.diagonal()
    is_clear = len(lengths) and np.count_nonzero(_LOPSIDED * lengths > lengths[0]) >= len(X) - may_shift
    return factor[np.argsort(order)] if is_clear else None

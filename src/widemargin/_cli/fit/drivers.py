"""How much each column moves a linear model's scores. A large weight on a category of three rows moves little."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.inputs import as_dense
from widemargin._core.types import Floats, Matrix

# The spreads are measured on about so many entries, and on at most so many hyperplanes.
_ENTRIES, _HYPERPLANES, _LISTED = 2**22, 100, 1000
# An effect under this share of the largest is what the solver's tolerance left.
_NOISE = 1e-6


def spread_rows(X: Matrix) -> Matrix:
    """Rows from all over X, few enough to measure spreads on."""
    step = 1 + (X.nnz if sp.issparse(X) else X.size) // _ENTRIES
    return X[::step] if sp.issparse(X) else np.asarray(X[::step])


def spreads_of(X: Matrix) -> Floats:
    if not sp.issparse(X):
        return X.std(axis=0)
    squares, means = (np.ravel(as_dense(each.mean(axis=0))) for each in (X.multiply(X), X))
    return np.sqrt(np.maximum(squares - means**2, 0))


def drivers(X: Matrix, weights: Floats, names: Any, columns: Sequence[str] | None) -> list[dict[str, Any]]:
    """Whole columns by the standard deviation of their part of the score, each with the feature that does most of it.

    `names` are the features', and `columns` has the column that each comes from.
    """
    weights = weights[:: 1 + len(weights) // _HYPERPLANES]
    effects = np.sqrt(np.mean(weights**2, axis=0)) * spreads_of(X)
    owners, whole = np.arange(len(effects)), effects
    if columns is not None:
        owners = np.unique(columns, return_inverse=True)[1]
        parts = (X @ sp.csr_matrix((w, (np.arange(len(w)), owners))) for w in weights)
        whole = np.sqrt(np.mean([spreads_of(part) ** 2 for part in parts], axis=0))
    order = np.lexsort((-effects, -whole[owners]))
    leaders = order[np.sort(np.unique(owners[order], return_index=True)[1])][:_LISTED].tolist()
    return [
        {"column": (columns or names)[k], "spread": whole[owners[k]], "feature": names[k]}
        | ({"direction": int(np.sign(weights[0, k]))} if len(weights) == 1 else {})
        for k in leaders
        if effects[k] > _NOISE * effects.max()
    ]

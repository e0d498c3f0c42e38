"""Which columns pushed a linear model to each of its answers.

A column's push is its weight times its prepared value. A standardised column's is therefore measured from its mean.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.threads import slices_of
from widemargin._core.types import Array, Floats, Matrix
from widemargin._estimators.parts import feature_names, final_view, model_of
from widemargin._models.dual_table import pairs_of
from widemargin._models.model import Model
from widemargin._tables.table import plain

_SHOWN, _ENTRIES_AT_ONCE = 3, 2**22


def explanations(model: Any, memo: dict[str, Any], X: Matrix, predicted: Array) -> list[str]:
    """With one score, a push is towards the second class or a higher value. With more, towards the row's own class."""
    final, rows = final_view(model, X)
    fitted, lines = model_of(final), []
    names: Any = range(memo["first_index"], 2**62) if "first_index" in memo else feature_names(model)
    directions = _directions(fitted)
    codes = np.searchsorted(fitted.classes, predicted) if len(directions) > 1 else np.zeros(len(predicted), int)
    for part in slices_of(len(codes), 2**14 if sp.issparse(rows) else _ENTRIES_AT_ONCE // rows.shape[1]):
        block = sp.csr_matrix(rows[part])
        pushes = block.data * directions[codes[part].repeat(np.diff(block.indptr)), block.indices]
        for own in map(slice, block.indptr[:-1], block.indptr[1:]):
            largest = own.start + np.argsort(-np.abs(pushes[own]), kind="stable")[:_SHOWN]
            lines.append(
                "; ".join(
                    f"{names[block.indices[place]]} ({'+' * bool(pushes[place] > 0)}{plain(pushes[place], 3)})"
                    for place in largest
                    if pushes[place]
                )
            )
    return lines


def _directions(model: Model) -> Floats:
    """For each class, the weights of its lead over the mean of the others."""
    weights = model.normals
    if model.has_pairs:
        first, second = pairs_of(model.n_classes)
        totals = np.zeros((model.n_classes, weights.shape[1]))
        np.add.at(totals, first, weights)
        np.subtract.at(totals, second, weights)
        return totals / (model.n_classes - 1)
    return weights if len(weights) == 1 else (weights - weights.mean(axis=0)) * len(weights) / (len(weights) - 1)

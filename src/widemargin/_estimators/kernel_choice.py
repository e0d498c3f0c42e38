"""From an estimator's kernel parameters and its data to a settled kernel."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._estimators.training import TrainingSet
from widemargin._kernels.functions import Kernel
from widemargin._threads import slices_of
from widemargin._types import Matrix

# Sparse rows are made dense only if they are this short and this full, since a matrix product is then much faster.
_MAX_DENSIFIED_COLUMNS, _MIN_DENSIFIED_FILL = 512, 1 / 30


def settled_kernel(estimator: Any, data: TrainingSet, may_centre: bool) -> Kernel:
    if callable(estimator.kernel):
        return Kernel("callable", source=estimator.kernel)
    if estimator.kernel == "precomputed":
        _check_precomputed(data.X)
        return Kernel("precomputed", source=data.X)
    rows = data.rows
    is_narrow = rows.n_columns <= _MAX_DENSIFIED_COLUMNS and rows.row_length >= _MIN_DENSIFIED_FILL * rows.n_columns
    is_sparse = estimator.kernel == "tanimoto" or (sp.issparse(data.X) and not is_narrow)
    centre = (
        rows.shift
        if estimator.kernel in ("rbf", "laplacian") or (estimator.kernel == "linear" and may_centre)
        else None
    )
    gamma = settled_gamma(estimator.gamma, data)
    return Kernel(estimator.kernel, gamma, int(estimator.degree), float(estimator.coef0), is_sparse, centre)


def settled_gamma(gamma: float | str, data: TrainingSet) -> float:
    """ "scale" is 1 / (columns * the variance of all entries), with each row counted by its weight."""
    if gamma != "scale":
        return 1 / data.rows.n_columns if gamma == "auto" else float(gamma)
    fractions = data.sample_weight / data.sample_weight.sum()
    offsets = data.rows.combine(fractions)
    means = data.rows.shift + offsets
    total = float(fractions @ data.rows.squared_norms - offsets @ offsets + np.sum((means - means.mean()) ** 2))
    return 1 / total if total > 1e-300 else 1.0


def _check_precomputed(X: Matrix) -> None:
    if sp.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported. Pass X.toarray().")
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix, but X has shape {X.shape}.")
    allowance = 1e-5 * max(abs(float(X.max())), abs(float(X.min())))
    parts = slices_of(len(X), 256)
    for number, rows in enumerate(parts):
        for columns in parts[number:]:
            difference = np.abs(X[rows, columns].astype(np.float64) - X[columns, rows].T)
            if difference.max() > allowance:
                i, j = np.add(np.unravel_index(difference.argmax(), difference.shape), (rows.start, columns.start))
                raise ValueError(f"A precomputed kernel must be symmetric, but X[{i}, {j}] differs from X[{j}, {i}].")

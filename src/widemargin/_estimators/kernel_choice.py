"""From an estimator's kernel parameters and its data to a settled kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._estimators.training import TrainingSet
from widemargin._kernels.functions import Kernel
from widemargin._threads import slices_of
from widemargin._types import Floats, Matrix

# Sparse rows are made dense only if they are this short and this full, since a matrix product is then much faster.
_MAX_DENSIFIED_COLUMNS, _MIN_DENSIFIED_FILL = 512, 1 / 30


def settled_kernel(estimator: Any, data: TrainingSet, may_centre: bool) -> Kernel:
    rows = data.rows
    if estimator.kernel == "precomputed":
        _check_precomputed(data.X)
        return Kernel("precomputed", source=data.X)
    is_narrow = rows.n_columns <= _MAX_DENSIFIED_COLUMNS and rows.row_length >= _MIN_DENSIFIED_FILL * rows.n_columns
    centre = rows.shift if may_centre or estimator.kernel != "linear" else None
    is_sparse = sp.issparse(data.X) and not is_narrow
    return named_kernel(estimator, rows.n_columns, partial(total_variance, data), is_sparse, centre)


def named_kernel(
    estimator: Any, n_columns: int, variance: Callable[[], float], is_sparse: bool, centre: Floats | None
) -> Kernel:
    """`centre` is a point amid the rows, for the kernels that a shift leaves as they are."""
    name, gamma = estimator.kernel, estimator.gamma
    if callable(name):
        return Kernel("callable", source=name)
    gamma = scale_gamma(variance()) if gamma == "scale" else 1 / n_columns if gamma == "auto" else float(gamma)
    centre = centre if name in ("rbf", "laplacian", "linear") else None
    return Kernel(name, gamma, int(estimator.degree), float(estimator.coef0), is_sparse or name == "tanimoto", centre)


def scale_gamma(variance: float) -> float:
    return 1 / variance if variance > 1e-300 else 1.0


def total_variance(data: TrainingSet) -> float:
    """The number of columns times the variance of all entries, with each row counted by its weight."""
    fractions = data.sample_weight / data.sample_weight.sum()
    offsets = data.rows.combine(fractions)
    means = data.rows.shift + offsets
    return float(fractions @ data.rows.squared_norms - offsets @ offsets + np.sum((means - means.mean()) ** 2))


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

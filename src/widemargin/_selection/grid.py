"""What a search tries when the caller does not say: the folds, and the values."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin._core.inputs import row_weights
from widemargin._core.types import Array, Indices
from widemargin._estimators.svr import SVR
from widemargin._fitting.hyperplanes import Hyperplanes, has_l1
from widemargin._fitting.kernel_choice import scale_gamma, total_variance
from widemargin._fitting.training import TrainingSet

FOLDS = 5
# Under an L1 penalty, values start this many times above where all weights are zero, and span so many decades.
_FIRST_WEIGHT, _SPARSE_DECADES, _SPARSE_STEPS = 1.01, 4, 13
# The half-width of a regression's tube, as a fraction of the targets' spread.
_TUBE = 0.15


def dealt_folds(labels: Array, seed: int | None = None) -> list[tuple[Indices, Indices]]:
    """Stratified folds that work with any class sizes. A class of one row is never held out."""
    codes = np.unique(labels, return_inverse=True)[1].ravel()
    order = np.arange(len(codes)) if seed is None else np.random.default_rng(seed).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    order = order[np.bincount(codes)[codes[order]] > 1]
    if len(order) == 0:
        raise ValueError("Cross-validation needs a class with at least two rows. Choose C yourself.")
    held = [np.sort(order[fold::FOLDS]) for fold in range(min(FOLDS, len(order)))]
    return [(np.delete(np.arange(len(codes)), test), test) for test in held]


def default_grid(estimator: Any, data: TrainingSet) -> dict[str, list[float]]:
    """Values that span the data's own scale, so that a change of units changes the grid and not the models."""
    kernel = getattr(estimator, "kernel", "linear")
    if not hasattr(estimator, "C"):
        grid = {"nu": [0.05, 0.1, 0.2, 0.3, 0.5, 0.7]}
    elif has_l1(recipe := estimator._recipe()):
        grid = {"C": sparse_steps(recipe, data, _SPARSE_STEPS)}
    else:
        low, high = _linear_range(data) if kernel == "linear" else _kernel_range(kernel, data)
        unit = float(data.sample_weight.sum()) if estimator.reduction == "mean" else 1.0
        if (factor := recipe.penalty.factor) is not None and factor.any():
            unit *= float(np.median(factor[factor > 0]))
        if not is_classifier(estimator) and not getattr(estimator, "loss", "").startswith("squared"):
            unit *= float(np.std(data.target)) or 1.0
        grid = {"C": _steps(low * unit / data.weight.mean(), high * unit / data.weight.mean())}
    if kernel in ("rbf", "laplacian", "poly", "sigmoid") and estimator.gamma == "scale":
        factors = (1 / 16, 1 / 4, 1, 4, 16) if kernel in ("rbf", "laplacian") else (1 / 4, 1)
        grid["gamma"] = [_rounded(scale_gamma(total_variance(data)) * factor) for factor in factors]
    return grid


def scaled_epsilon(estimator: Any, y: Any, weight: Any) -> dict[str, float]:
    """A tube in the targets' units, if the estimator has `SVR`'s default one, which may hold all the targets."""
    if not isinstance(estimator, SVR) or estimator.epsilon != SVR().epsilon:
        return {}
    y = np.ravel(np.asarray(y, dtype=np.float64))
    spread, epsilon = spread_and_tube(y[row_weights(weight, len(y)) > 0])
    return {"epsilon": epsilon} if spread else {}


def spread_and_tube(y: Array) -> tuple[float, float]:
    """The targets' median distance from their median, and the half-width of a tube that suits it."""
    spread = float(np.median(np.abs(y - np.median(y))) or np.std(y))
    return spread, _rounded(_TUBE * spread, 1)


def without_alpha(estimator: Any) -> dict[str, float]:
    """Default values of C replace the estimator's own penalty, also where that was given as `alpha`."""
    return {"alpha": 1.0} if vars(estimator).get("alpha", 1) != 1 else {}


def sparse_steps(recipe: Hyperplanes, data: TrainingSet, count: int, decades: float = _SPARSE_DECADES) -> list[float]:
    """From the smallest C that gives some weight other than zero. Any will do if there is no such C."""
    first = _FIRST_WEIGHT * recipe.smallest_useful_C(data)
    return [_rounded(C, 4) for C in np.logspace(0, decades, count) * (first if first < math.inf else 1.0)]


def _linear_range(data: TrainingSet) -> tuple[float, float]:
    """From where the model only compares the classes' means, to where even a modest column is hardly penalised."""
    rows = data.rows
    typical = float(rows.squared_norms.mean()) or 1.0
    high = 300 / typical
    if rows.row_length > rows.n_columns / 20:
        variances = rows.column_squares(np.full(len(rows), 1 / len(rows)))
        high = max(high, 30 / float(np.median(variances[variances > 0]))) if variances.any() else high
    return min(10 / len(rows), 0.1) / typical, high


def _kernel_range(kernel: Any, data: TrainingSet) -> tuple[float, float]:
    size = float(np.abs(data.X.diagonal()).mean()) or 1.0 if kernel == "precomputed" else 1.0
    return 0.1 / size, 100 / size


def _steps(low: float, high: float) -> list[float]:
    """Round values half a decade apart, or a decade if that would be many."""
    first, last = math.floor(2 * math.log10(low)), math.ceil(2 * math.log10(high))
    stride = 1 if last - first <= 14 else 2
    return [_rounded(10 ** (step / 2), 1) for step in range(first - first % stride, last + stride, stride)]


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")

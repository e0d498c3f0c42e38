"""The models along a range of C, each started from the one before."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from widemargin._core.certificate import Certificate, Status
from widemargin._core.docstrings import documented
from widemargin._core.inputs import as_dense, from_tensor, is_label_matrix, label_matrix, row_weights
from widemargin._core.threads import serial_blas
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._estimators.convex import ConvexEstimator
from widemargin._estimators.linear_svm import LinearSVC, LinearSVR
from widemargin._estimators.logistic import LogisticRegression
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.parameters import check_parameters
from widemargin._estimators.slack import slack_of_rows
from widemargin._estimators.svc import SVC, NuSVC
from widemargin._estimators.svr import SVR, NuSVR
from widemargin._fitting.hyperplanes import has_l1
from widemargin._fitting.training import TrainingSet
from widemargin._problems.losses.hinge import HINGE
from widemargin._selection.grid import default_grid, scaled_epsilon, sparse_steps, without_alpha

_KNOWN = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, LogisticRegression)
_STEPS, _DECADES = 20, 3


@dataclass(frozen=True, eq=False)
class RegularizationPath:
    """The result of `regularization_path`: a fitted model for each value of C, and some figures on each.

    Every attribute has one entry for each C, in the order given.

    Attributes
    ----------
    Cs : ndarray
        The values of C.
    models : list of estimators
        The fitted models.
    certificates : list of Certificate
        Each model's proof of how close it is to the optimum.
    margins : ndarray
        `1 / ||w||`, the distance from the boundary to where the score is 1 or -1. NaN unless there are two classes.
    n_support : ndarray
        The number of support vectors. For logistic regression, which depends on all rows, and for many labels, whose
        models list none, the number of rows.
    training_errors : ndarray
        The weighted error rate on the training rows. Of many labels, a row is wrong if any is. For regression, the
        mean absolute error.
    slack_bounds : ndarray
        The mean slack, by which rows fall short of the margin or lie outside the tube, plus `epsilon` for regression.
        The training error cannot exceed it.

    Examples
    --------
    >>> from widemargin import SVC, regularization_path
    >>> path = regularization_path(SVC(kernel="linear"), [[0], [1], [3], [4]], [0, 0, 1, 1], [0.1, 10])
    >>> path.n_support.tolist(), path.training_errors.tolist()
    ([4, 2], [0.0, 0.0])
    """

    __module__ = "widemargin"

    Cs: Floats
    models: list[Any]
    margins: Floats
    n_support: Indices
    training_errors: Floats
    slack_bounds: Floats

    @property
    def certificates(self) -> list[Certificate]:
        """Each model's proof of how close it is to the optimum."""
        return [model.certificate_ for model in self.models]


@documented
def regularization_path(
    estimator: Any, X: Matrix, y: Any, Cs: Any = None, *, sample_weight: Any = None
) -> RegularizationPath:
    """Fit a model at each of several values of C, faster than by separate fits.

    Each fit starts from the solution for the next smaller C. Once no row violates the margin, larger values share one
    solution. A subclass, or a model with `n_components`, is fitted afresh for each value by its own `fit`.

    Parameters
    ----------
    estimator : estimator
        One of widemargin's that has a parameter C. It is copied, and not changed.
    Cs : array-like of shape (n_values,) or None
        The values of C, in any order. Under an L1 or elastic-net penalty, None takes 20 values over three decades, from
        the smallest that gives a weight other than zero. Otherwise it takes those that `PathSearchCV` would try,
        and like it scales `SVR`'s default `epsilon` to the targets.

    Returns
    -------
    RegularizationPath
        The fitted models, with their margins, training errors and certificates.

    Examples
    --------
    >>> from widemargin import SVC, regularization_path
    >>> path = regularization_path(SVC(kernel="linear"), [[0], [1], [3], [4]], [0, 0, 1, 1], [0.1, 10])
    >>> path.margins.round(3)
    array([2., 1.])
    """
    if not isinstance(estimator, ConvexEstimator) or not hasattr(estimator, "C"):
        raise ValueError(f"regularization_path needs a widemargin estimator with a parameter C. Got {estimator!r}.")
    X, y = from_tensor(X), from_tensor(y, "y")
    if Cs is None:
        estimator = clone(estimator).set_params(**without_alpha(estimator))
        Cs = _default_values(clone(estimator), X, y, sample_weight)
        estimator.set_params(**scaled_epsilon(estimator, y, sample_weight))
    values = np.array(Cs, dtype=np.float64, ndmin=1)
    if values.ndim != 1 or len(values) == 0:
        raise ValueError("Cs must be a list of at least one value.")
    if can_walk(estimator):
        for C in values.tolist():
            check_parameters(clone(estimator).set_params(C=C), estimator._rules)
        order, walker = np.argsort(values, kind="stable"), clone(estimator)
        with serial_blas():
            fitted = list(walk(walker, walker._training_set(X, y, sample_weight), values[order].tolist()))
        models = [fitted[rank] for rank in np.argsort(order)]
    else:
        models = [clone(estimator).set_params(C=C) for C in values.tolist()]
        for model in models:
            model.fit(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
    if is_label_matrix(y):
        y = label_matrix(y, np.shape(y)[0])
        weight = row_weights(sample_weight, y.shape[0])
    else:
        y = np.ravel(y)
        is_fitted = np.isin(y, models[0].classes_) if is_classifier(estimator) else 1
        weight = row_weights(sample_weight, len(y)) * is_fitted
    errors, bounds = np.transpose([_error_and_bound(model, X, y, weight) for model in models])
    margins = np.array([getattr(model, "margin_", np.nan) for model in models])
    n_support = np.array([len(getattr(model, "support_", np.flatnonzero(weight))) for model in models])
    return RegularizationPath(values, models, margins, n_support, errors, bounds)


def _default_values(estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> list[float]:
    check_parameters(estimator, estimator._rules)
    data, recipe = estimator._training_set(X, y, sample_weight), estimator._recipe()
    return sparse_steps(recipe, data, _STEPS, _DECADES) if has_l1(recipe) else default_grid(estimator, data)["C"]


def can_walk(estimator: Any) -> bool:
    """A walk goes round `fit`, which a subclass may have changed. A fit with `n_components` has no warm start."""
    return type(estimator) in _KNOWN and (vars(estimator).get("n_components") is None or estimator.kernel == "linear")


def walk(estimator: Any, data: TrainingSet, Cs: Sequence[float | None]) -> Iterator[Any]:
    """Yield a fitted model for each of the ascending `Cs`. `estimator` must have produced `data`.

    An estimator without a C takes None.
    """
    data, model, hard = replace(data, is_trial=True), estimator, None
    for C in Cs:
        if hard is None and C is not None and math.inf > C and _has_room_to_spare(model, data):
            hard = refitted(model, data, C=math.inf)
        if hard is not None and hard.certificate_.status == Status.OPTIMAL:
            model = copy.copy(hard).set_params(C=C)
            if _has_room_to_spare(model, data):
                model.n_iter_ = 0 * hard.n_iter_
                yield model
                continue
        yield (model := refitted(model, data) if C is None else refitted(model, data, C=C))


def refitted(model: Any, data: TrainingSet, **changes: Any) -> Any:
    """A copy of `model` with some parameters changed, fitted from where `model` stands."""
    new = copy.copy(model)
    vars(new).update(changes, warm_start=True)
    new._fit(data)
    new.warm_start = model.warm_start
    return new


def _has_room_to_spare(model: Any, data: TrainingSet) -> bool:
    """Whether a hinge model holds no multiplier at its bound, so that raising C would change nothing."""
    fitted, recipe = model._model, model._recipe()
    # The folds of a calibration may have no room where the whole has.
    if fitted.support is None or recipe.form != HINGE or recipe.calibrates:
        return False
    weight = data.weight[np.searchsorted(data.rows.index, fitted.support)]
    has_room = (np.abs(as_dense(fitted.multipliers)) < 0.99 * recipe.loss_for(data).C * weight).all()
    return bool(has_room and model.certificate_.status == Status.OPTIMAL and model.certificate_.gap < 1e-3)


def _error_and_bound(model: Any, X: Matrix, y: Any, weight: Floats) -> tuple[float, float]:
    if y.ndim == 2:
        has_label, scores = as_dense(y), model.decision_function(X)
        errors = ((scores > 0) != has_label).any(axis=1)
        slack = np.maximum(0, 1 - np.where(has_label, scores, -scores).min(axis=1))
    else:
        predictions = model.predict(X)
        errors = predictions != y if is_classifier(model) else np.abs(predictions - y)
        slack = slack_of_rows(model, X, y) + getattr(model, "epsilon", 0.0)
    return tuple(np.average([errors, slack], axis=1, weights=weight))

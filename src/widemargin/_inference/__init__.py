"""Standard errors, tests and intervals for a logistic regression without a penalty, or for Firth's."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.utils.validation import check_is_fitted

from widemargin._core.certificate import Status
from widemargin._core.docstrings import documented
from widemargin._core.threads import serial_blas
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.logistic import LogisticRegression
from widemargin._estimators.parameters import FLAG, number, one_of
from widemargin._estimators.parts import feature_names, final_view, split_model
from widemargin._fitting.maximum_likelihood import must_diverge
from widemargin._inference.profiles import profile
from widemargin._inference.sums import Sums, block_sums, memory_sums
from widemargin._inference.table import Inference
from widemargin._operators.blocks.sources import is_dask
from widemargin._problems.information import Span, check_order
from widemargin._solvers.separation.collinear import check_conditioning

_RULES = {
    "robust": FLAG,
    "level": number(lambda level: 0 < level < 1, "a number between 0 and 1, such as 0.95"),
    "intervals": one_of("wald", "profile", None),
}
# On the model's own rows its objective agrees to this share, and it lies within so many standard errors of the optimum.
_SAME_OBJECTIVE, _AT_OPTIMUM = 1e-7, 0.01
# With fewer groups than this, clustered errors tend to be too small.
_FEW_GROUPS = 30
# A robust variance under this share of the plain one is zero but for rounding.
_VANISHED = 1e-8
# Up to so many diverging coefficients are each tested for whether they must.
_MOST_TESTED = 20


@documented
def inference(
    model: Any,
    X: Matrix,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    robust: bool = False,
    level: float = 0.95,
    intervals: str | None = None,
) -> Inference:
    """Give a logistic regression's coefficients their standard errors, p-values and confidence intervals.

    The errors come from the exact Hessian of the likelihood. A penalty shrinks the estimates by unknown amounts, so a
    penalised model is refused. So are rows other than those that it was fitted on.

    Parameters
    ----------
    model : estimator
        A `LogisticRegression` fitted with `C=np.inf` or with `penalty='firth'`: alone, or at the end of a pipeline.
        It may have up to 5,000 coefficients.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows. A Dask collection takes one pass, and allows neither groups nor profiles.
    y : array-like of shape (n_samples,)
        Their classes.
    groups : array-like of shape (n_samples,) or None
        Each row's cluster, such as a patient. Rows of one cluster may be related. It implies `robust`.
    robust : bool
        Whether to give sandwich errors, which hold even if the model's probabilities are not right.
    level : float
        The share of intervals that are to cover the truth.
    intervals : {'wald', 'profile'} or None
        'wald' is the estimate give or take some standard errors. 'profile' follows the likelihood, which is better on
        few rows and takes longer, and its p-values are those of likelihood ratios. None is 'profile' for Firth's fit
        without robust errors, and otherwise 'wald'.

    Returns
    -------
    Inference
        The figures, which print as a table of odds ratios.

    Examples
    --------
    >>> from widemargin import LogisticRegression, inference
    >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [40, 10, 20, 30]
    >>> model = LogisticRegression(C=float("inf")).fit(X, y, sample_weight=counts)
    >>> inference(model, X, y, sample_weight=counts).standard_errors.round(3)
    array([0.354, 0.456])
    """
    for name, value in {"robust": robust, "level": level, "intervals": intervals}.items():
        if not _RULES[name].accepts(value):
            raise ValueError(f"{name} must be {_RULES[name].wanted}. Got {value!r}.")
    robust = bool(robust) or groups is not None
    _check_model(split_model(model)[1], robust)
    final, X = final_view(model, X)
    is_firth = final.penalty == "firth"
    intervals = intervals or ("profile" if is_firth and not robust else "wald")
    if intervals == "profile" and robust:
        raise ValueError("Profile intervals trust the likelihood, and robust or groups do not. Use intervals='wald'.")
    if is_dask(X) and (groups is not None or intervals == "profile" or is_firth or final.class_weight is not None):
        raise ValueError("groups, profile intervals, class_weight and Firth's fit need the rows in memory.")
    with serial_blas(), np.errstate(all="ignore"):
        if is_dask(X):
            sums = block_sums(final, X, y, sample_weight, robust)
        else:
            sums = memory_sums(final, X, y, sample_weight, robust, groups)
        return _inferred(final, feature_names(model), sums, level, intervals)


def _check_model(model: Any, robust: bool) -> None:
    if not isinstance(model, LogisticRegression):
        raise ValueError(
            f"inference needs widemargin's LogisticRegression, with C=np.inf or penalty='firth'. Got {model!r}."
        )
    check_is_fitted(model)
    recipe, fitted = model._recipe(), model._model
    if math.inf > recipe.C:
        raise ValueError(
            "This model is penalised, so its estimates are shrunk, and errors and intervals would not be valid. "
            "Fit LogisticRegression(C=np.inf), or LogisticRegression(penalty='firth')."
        )
    if recipe.penalty.lower is not None or recipe.penalty.upper is not None:
        raise ValueError("Errors and intervals are not valid under bounds. Fit the model without them.")
    if fitted.has_labels:
        raise ValueError("inference takes classes, and not many labels. Fit the label of interest alone.")
    if model.class_weight is not None and not robust:
        raise ValueError("class_weight counts rows that were never seen. Fit without it, or give robust=True.")
    if not fitted.certificates:
        raise ValueError("inference needs a model that was fitted here, and this one was imported or set by hand.")
    if model.certificate_.status in (Status.MAX_ITER, Status.MAX_TIME):
        raise ValueError(f"The fit stopped short of the optimum. Raise {model.certificate_.status}, and fit again.")
    check_order((len(fitted.classes) - 1) * (fitted.normals.shape[1] + 1), "inference")


def _inferred(model: Any, columns: list[str], sums: Sums, level: float, intervals: str) -> Inference:
    (width, k), is_firth = sums.theta.shape, model.penalty == "firth"
    is_moving = np.append(np.ones(width - 1), model.fit_intercept) * (np.arange(k) >= (k > 1))[:, None]
    # A constant column is zero once it is centred, and would hide that it leaves the intercept open.
    squares = np.where(
        sums.squares > 0, sums.squares, sums.count * np.append(np.where(sums.shift, sums.shift, 1), 1) ** 2
    )
    sizes, diagonal = (squares * is_moving).ravel(), sums.information.diagonal()
    if sums.problem and model.certificate_.status == Status.OPTIMAL and not model.infinite_coefficients_:
        # A huge cell that is fitted with certainty swells its column's squares, and adds no information.
        sizes = np.minimum(sizes, np.where(diagonal > 0, diagonal, np.inf))
    span = Span.of(sums.information, sizes)
    _check_rows(model, sums, span)
    if span.null.size and sums.problem:
        check_conditioning(sums.problem.rows, model.fit_intercept, "errors and intervals")

    contrasts = _contrasts(sums.shift, k, model.fit_intercept)
    estimates, whitened = contrasts @ sums.theta.T.ravel(), contrasts @ span.basis
    is_open = span.leaves_open(contrasts) | ~whitened.any(axis=1)
    covariance, notes = whitened @ whitened.T, list[str]()
    if sums.scatter is not None:
        plain, covariance = covariance.diagonal(), whitened @ (span.basis.T @ sums.scatter @ span.basis) @ whitened.T
        if count := sums.n_groups:
            if sums.count < max(count, span.basis.shape[1] + 1):
                raise ValueError(
                    "sample_weight must hold counts, and these add up to fewer rows than there are groups."
                )
            covariance *= count / (count - 1) * (sums.count - 1) / max(sums.count - span.basis.shape[1], 1)
            notes += [f"With only {count} groups, these errors may be too small."] * (count < _FEW_GROUPS)
        if is_firth:  # Separated rows have next to no residuals, and would vouch for any estimate.
            np.fill_diagonal(covariance, np.maximum(plain, covariance.diagonal()))
        is_blind = ~is_open & (covariance.diagonal() < _VANISHED * plain)
        is_blind |= ~is_open & np.resize(np.append(False, sums.is_confined)[not model.fit_intercept :], len(is_open))
        notes += ["?: a coefficient that rests on one group, or one row, has no robust error."] * bool(is_blind.any())
        covariance[is_blind], covariance[:, is_blind] = np.nan, np.nan
    covariance[is_open], covariance[:, is_open], estimates[is_open] = np.nan, np.nan, np.nan
    errors, reach = np.sqrt(covariance.diagonal()), -ndtri((1 - level) / 2)
    figures = np.array([2 * ndtr(-np.abs(estimates) / errors), estimates - reach * errors, estimates + reach * errors])
    for place in np.flatnonzero(~is_open) if intervals == "profile" else ():
        figures[:, place] = profile(sums.likelihood(span), sums.theta, span, contrasts[place], reach)

    names = ["intercept"] * bool(model.fit_intercept) + columns
    signs = _infinite_signs(model, names, contrasts @ sums.theta.T.ravel())
    if sums.problem and k == 1 and len(moved := np.flatnonzero(signs)) > 1:
        places = (moved - bool(model.fit_intercept)) % width
        signs[moved] *= must_diverge(sums.problem, places) if len(moved) <= _MOST_TESTED else 0
    if intervals == "profile" and np.isnan(figures[:, ~is_open]).any():
        notes.append("?: the likelihood has another peak there, or too little information, so no profile was found.")
    estimates[is_open & (signs != 0)] = math.inf * signs[is_open & (signs != 0)]
    errors_kind = "plain" if sums.scatter is None else "clustered" if sums.n_groups else "robust"
    estimates, errors, p_values, lower, upper = np.reshape([estimates, errors, *figures], (5, *[k - 1] * (k > 1), -1))
    method = "Firth's fit" if is_firth else "maximum likelihood"
    about = model.classes_, level, intervals, errors_kind, method, sums.count, notes
    return Inference(names, estimates, errors, p_values, lower, upper, covariance, *about)


def _check_rows(model: Any, sums: Sums, span: Span) -> None:
    primal = model.certificate_.primal
    if not abs(sums.objective - primal) <= _SAME_OBJECTIVE * (abs(primal) + 1):
        raise ValueError(
            f"These are not the rows that the model was fitted on: its objective was {primal:.9g}, and is "
            f"{sums.objective:.9g} on them. Give the same X, y and sample_weight as to fit."
        )
    if not np.linalg.norm(span.basis.T @ sums.gradient.T.ravel()) <= _AT_OPTIMUM:
        raise ValueError(
            "The model is not at the optimum of these rows. Give the training rows, or fit with a lower tol."
        )


def _contrasts(shift: Floats, k: int, has_intercept: bool) -> Floats:
    """The coefficients to report, as combinations of the shifted rows' parameters."""
    own = np.roll(np.eye(len(shift) + 1), 1, axis=0)
    own[0, :-1] = -shift
    classes = np.eye(1) if k == 1 else np.column_stack([-np.ones(k - 1), np.eye(k - 1)])
    return np.kron(classes, own[not has_intercept :])


def _infinite_signs(model: Any, names: list[str], stand_ins: Floats) -> Floats:
    """1 or -1 for each coefficient that separation sends to infinity, and 0 for the rest."""
    infinite, classes = model.infinite_coefficients_, model.classes_.tolist()
    own = getattr(model, "feature_names_in_", [f"x{column}" for column in range(model.n_features_in_)])
    keys = ["intercept", *own][-len(names) :]
    if len(classes) == 2:
        return np.array([infinite.get(key, 0) for key in keys])
    is_moved = [(label, key) in infinite or (classes[0], key) in infinite for label in classes[1:] for key in keys]
    return np.sign(stand_ins) * is_moved

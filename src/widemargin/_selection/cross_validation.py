"""scikit-learn's three functions of cross-validation, as sets of trials with one candidate.

Calls without targets or on Dask go to scikit-learn's function as they came. So do wrong arguments, which it explains.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state, indexable

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.inputs import from_tensor, is_label_matrix
from widemargin._core.types import Array, Floats, Matrix
from widemargin._estimators.parameters import RULES
from widemargin._fitting.labels import plain_labels
from widemargin._operators.blocks.sources import is_dask
from widemargin._selection.candidates import is_known
from widemargin._selection.folds import count_rows
from widemargin._selection.permutations import p_value, permuted_splits
from widemargin._selection.results import fold_means
from widemargin._selection.routing import routed
from widemargin._selection.running import counting, outcomes_of
from widemargin._selection.scoring import NO_SCORES, Scoring
from widemargin._selection.splits import Split, splits_of
from widemargin._selection.trials import Outcome, Trials, warn_of_failures

_BY_CLASS = ("decision_function", "predict_proba", "predict_log_proba")
# Permutations are drawn as they are needed: at a time, as many as have this many labels, or this many splits.
_MOST_LABELS, _MOST_SPLITS = 2**18, 4000


@documented
def cross_val_score(
    estimator: Any,
    X: Matrix,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Floats:
    """Score an estimator on each held-out fold, as scikit-learn's function does, with the work shared.

    For widemargin's SVMs and `LogisticRegression`, alone or at the end of a pipeline, the folds share kernel values.
    Leave-one-out starts from the model of all rows, and skips the rows that cannot change it. The scores are still
    those of independent fits: whatever depends on the training rows, such as `gamma='scale'` or a scaler, is worked out
    for each fold. Any other estimator is fitted afresh for each fold.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline to judge. It is copied, and not changed.
    y : array-like of shape (n_samples,) or (n_samples, n_labels), or None
        Each row's class or target. None for an estimator that takes none.
    n_jobs : int or None
        The number of threads for fits that share their work, where None is all cores. Other fits go through joblib.

    Returns
    -------
    ndarray of shape (n_splits,)
        The score on each fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import LeaveOneOut
    >>> from widemargin import SVC, cross_val_score
    >>> X, y = load_iris(return_X_y=True)
    >>> scores = cross_val_score(SVC(kernel="linear"), X, y, cv=LeaveOneOut())
    >>> len(scores), int(scores.sum())
    (150, 147)
    """
    arguments = dict(locals())
    if not (_stays_here(**arguments) and (isinstance(error_score, Real) or error_score == "raise")):
        return model_selection.cross_val_score(**arguments)
    trials = _trials("cross_val_score", estimator, X, y, groups, cv, params, Scoring(estimator, scoring), error_score)
    with counting("cross_val_score", len(trials.splits), "fits", verbose) as count:
        outcomes = outcomes_of(trials, n_jobs, pre_dispatch, count)
    scores = _scores(trials, outcomes)
    warn_of_failures(outcomes, error_score)
    return scores


@documented
def cross_val_predict(
    estimator: Any,
    X: Matrix,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    method: str = "predict",
) -> Array:
    """Predict each row by a model that has not seen it, as scikit-learn's function does, with the work shared.

    Every row must be held out exactly once. The work is shared as in `cross_val_score`.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline that predicts. It is copied, and not changed.
    y : array-like of shape (n_samples,) or (n_samples, n_labels), or None
        Each row's class or target. None for an estimator that takes none.
    n_jobs : int or None
        The number of threads for fits that share their work, where None is all cores. Other fits go through joblib.
    method : {'predict', 'decision_function', 'predict_proba', 'predict_log_proba'}
        The method to call on the held-out rows.

    Returns
    -------
    ndarray
        What the method gives, in the order of the rows. Columns for classes are in the order of the sorted labels.

    Examples
    --------
    >>> from widemargin import SVC, cross_val_predict
    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low", "low", "low", "high", "high", "high"]
    >>> cross_val_predict(SVC(kernel="linear"), X, y, cv=3).tolist()
    ['low', 'low', 'low', 'high', 'high', 'high']
    """
    arguments = dict(locals())
    is_sound = _stays_here(**arguments) and method in ("predict", *_BY_CLASS) and hasattr(estimator, method)
    # Another's model of several outputs may give a list of arrays.
    if not (is_sound and (is_known(estimator) or sp.issparse(y) or not is_label_matrix(y))):
        return model_selection.cross_val_predict(**arguments | {"y": plain_labels(y)})
    trials = _trials("cross_val_predict", estimator, X, y, groups, cv, params, Scoring(estimator, NO_SCORES), "raise")
    order = np.concatenate([split.test for split in trials.splits])
    if not np.array_equal(np.sort(order), np.arange(trials.n_rows)):
        raise ValueError("cross_val_predict only works for partitions: cv must hold out every row exactly once.")
    with counting("cross_val_predict", len(trials.splits), "fits", verbose) as count:
        outcomes = outcomes_of(replace(trials, method=method), n_jobs, pre_dispatch, count)
    parts = [outcome.predictions for outcome in outcomes]
    if method in _BY_CLASS and len(outcomes[0].classes) and not is_label_matrix(y):
        labels = np.unique(y)
        parts = [_for_all_classes(outcome, labels, method) for outcome in outcomes]
    return (sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts))[np.argsort(order)]


def _for_all_classes(outcome: Outcome, labels: Array, method: str) -> Floats:
    """As in scikit-learn, a class that the fold's model has not seen gets the lowest possible value."""
    own, count = outcome.predictions, len(outcome.classes)
    if count == len(labels):
        return own
    fault = f"Number of classes in training fold ({count}) does not match total number of classes ({len(labels)})"
    if own.shape[1:] != (count,):
        raise ValueError(f"{fault}, and its {method} has no column for each class. Use stratified folds.")
    warn(f"{fault}, so the others get the lowest possible value. Stratified folds avoid that.", RuntimeWarning)
    padded = np.full((len(own), len(labels)), 0 if method == "predict_proba" else np.finfo(own.dtype).min, own.dtype)
    padded[:, np.searchsorted(labels, outcome.classes)] = own
    return padded


@documented
def permutation_test_score(
    estimator: Any,
    X: Matrix,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
) -> tuple[float, Floats, float]:
    """Test whether a cross-validated score beats chance, as scikit-learn's function does, with the work shared.

    The targets are shuffled many times, and each shuffle is cross-validated as the true targets were. The same
    `random_state` draws the same shuffles as in scikit-learn. All the fits share their work as in `cross_val_score`.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline to judge. It is copied, and not changed.
    groups : array-like of shape (n_samples,) or None
        Each row's group. Targets are shuffled only within a group, and the splitter is given the groups too.
    n_permutations : int
        The number of shuffles.
    n_jobs : int or None
        The number of threads for fits that share their work, where None is all cores. Other fits go through joblib.
    random_state : int, RandomState or None
        Draws the shuffles.

    Returns
    -------
    score : float
        The mean score for the true targets, over the folds that have one.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each shuffle.
    pvalue : float
        The fraction of the shuffles that score at least as well, with the true targets counted as one of them.
        Shuffles without a score are left out. NaN if the true targets have no score.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, permutation_test_score
    >>> X, y = load_iris(return_X_y=True)
    >>> score, _, pvalue = permutation_test_score(SVC(), X, y, n_permutations=19)
    >>> print(score.round(2), pvalue)
    0.97 0.05
    """
    arguments = dict(locals())
    if not (_stays_here(**arguments) and isinstance(n_permutations, Integral) and n_permutations > 0):
        score, others, _ = model_selection.permutation_test_score(**arguments)
        return score, others, p_value(score, others)
    scorers, (X, y, groups) = Scoring(estimator, scoring), indexable(from_tensor(X), plain_labels(y), groups)
    fit_params, split_params = _routed("permutation_test_score", estimator, groups, cv, params, scorers)
    splitter = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    drawn = permuted_splits(splitter, X, y, groups, int(n_permutations), check_random_state(random_state), split_params)
    means: list[float] = []
    n_missing = 0
    with counting("permutation_test_score", n_permutations + 1, "sets of labels", verbose) as count:
        for batch in _some_at_a_time(drawn):
            trials = Trials(estimator, [{}], X, list(chain(*batch)), fit_params, scorers, ("test",), "raise")
            share = len(batch) / len(trials.splits)
            outcomes = outcomes_of(trials, n_jobs, "2*n_jobs", lambda done: count(len(means) + round(done * share)))  # noqa: B023
            scores, ends = _scores(trials, outcomes), np.cumsum([0, *map(len, batch)])
            means.extend(fold_means(scores[None, start:end])[0] for start, end in pairwise(ends))
            n_missing += np.isnan(scores).sum()
    score, others = means[0], np.array(means[1:])
    if np.isnan(score):
        warn("The score is NaN on every fold, and so is the p-value. Use larger folds, or another scoring.")
    elif n_missing:
        warn(f"The score is NaN on {n_missing} folds of the true and shuffled targets, so only the others are used.")
    return score, others, p_value(score, others)


def _stays_here(
    estimator: Any, X: Matrix, y: Any, groups: Any, n_jobs: Any, params: Any, scoring: Any = None, **_others: Any
) -> bool:
    is_misrouted = get_config()["enable_metadata_routing"] and groups is not None
    is_sound = isinstance(params, dict | None) and (isinstance(scoring, str | None) or callable(scoring))
    has_rows = not is_dask(X) and count_rows(X) and count_rows(y)
    is_estimator = isinstance(estimator, BaseEstimator)
    return bool(is_estimator and is_sound and has_rows and RULES["n_jobs"].accepts(n_jobs) and not is_misrouted)


def _routed(owner: str, estimator: Any, groups: Any, cv: Any, params: Any, scoring: Scoring) -> tuple[Any, Any]:
    """The arguments of the estimator, and of the splitter."""
    if params and get_config()["enable_metadata_routing"]:
        return routed(owner, estimator, cv, scoring, params)
    return params or {}, {"groups": groups}


def _trials(
    owner: str, estimator: Any, X: Matrix, y: Any, groups: Any, cv: Any, params: Any, scoring: Scoring, error_score: Any
) -> Trials:
    X, y, groups = indexable(from_tensor(X), plain_labels(y), groups)
    fit_params, split_params = _routed(owner, estimator, groups, cv, params, scoring)
    splitter = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    splits = splits_of(splitter.split(X, y, **split_params), y, count_rows(X) or 0)
    return Trials(estimator, [{}], X, splits, fit_params, scoring, ("test",), error_score)


def _scores(trials: Trials, outcomes: list[Outcome]) -> Floats:
    tables = trials.tables(outcomes)
    if "test_score" not in tables:
        raise ValueError("scoring must return a number, but it gave a dict.")
    return tables["test_score"][0]


def _some_at_a_time(permutations: Iterator[list[Split]]) -> Iterator[list[list[Split]]]:
    for first in permutations:
        yield [first, *islice(permutations, min(_MOST_LABELS // first[0].n_rows, _MOST_SPLITS // len(first)))]

"""From a dataset to a fitted model: suiting the defaults, choosing C, and estimating how well all of that does."""

import re
import shlex
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import widemargin
from widemargin._cli.fit.estimate import Estimate, scoring_for
from widemargin._cli.fit.folds import Folds, folds_of
from widemargin._cli.reading.datasets import Dataset, spelled
from widemargin._core.errors import warn
from widemargin._core.progress import progress_display
from widemargin._estimators.parameters import wants_probabilities
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._selection.grid import spread_and_tube
from widemargin._selection.refusals import FitFailed
from widemargin._selection.results import best_of, edge_advice, fold_means
from widemargin._tables.table import listed

_SEARCHED_ENTRIES = 5_000_000
# Up to so many rows, each fold's C comes from a search of its own.
_NESTED_ROWS = 1000
# A class is rare up to this share of an equal part. Of three or more, it also needs enough rows to be learned.
_RARE, _FEWEST_RARE_ROWS = 0.2, 5
# So many classes that are whole numbers are grades, whose ends are rare by nature.
_GRADES = 5


@dataclass(frozen=True)
class Fitted:
    model: Any
    search: Any
    estimate: Estimate | None
    # On new values of a column that may name subjects.
    on_new_subjects: Estimate | None
    seconds: float = 0.0


def _sampled(dataset: Dataset) -> Dataset:
    """Streamed rows are too many to search on."""
    rows = slice(None, None, -(-dataset.X.shape[0] * dataset.X.shape[1] // _SEARCHED_ENTRIES))
    X, y, weight = (None if part is None else np.asarray(part[rows]) for part in (dataset.X, dataset.y, dataset.weight))
    dataset.notes.append(
        f"cross-validated on {len(range(dataset.X.shape[0])[rows]):,} rows, prepared once for all folds"
    )
    return replace(dataset, X=X, y=y, weight=weight)


def _suited(estimator: Any, dataset: Dataset, given: dict[str, Any], metric: str | None, rare: float) -> str | None:
    """Suit the defaults to the target, and name the measure that will choose C. `rare` is a share of an equal part."""
    chooses, is_logistic = "C" not in given, type(estimator).__name__ == "LogisticRegression"
    if dataset.task == "values":
        spread, epsilon = spread_and_tube(dataset.y)
        if (
            getattr(estimator, "epsilon", 0)
            and "epsilon" not in given
            and spread
            and (chooses or estimator.epsilon > spread)
        ):
            estimator.epsilon = epsilon
        return metric or "mae"
    if dataset.task != "classes":
        return metric
    classes, codes, counts = np.unique(dataset.y, return_inverse=True, return_counts=True)
    shares, is_balanced = (totals := np.bincount(codes, dataset.weight)) / totals.sum(), "class_weight" in given
    are_grades = classes.dtype.kind == "f" and len(classes) >= _GRADES
    is_cared_for = (shares > 0) & (len(classes) == 2 or (counts >= _FEWEST_RARE_ROWS) & (not are_grades))
    position = int(np.where(is_cared_for, shares, np.inf).argmin())
    is_rare = is_cared_for[position] and (share := float(shares[position])) * len(classes) <= rare * (1 + 1e-9)
    if is_rare and chooses and not is_balanced and metric != "accuracy":
        names = spelled(classes, dataset.memo)
        start = f"{names[position]!r} is rare ({share:.1%} of the rows), so"
        # Weights would distort a model's own probabilities. An SVM's are calibrated afterwards, without them.
        if is_balanced := type(estimator)._model.link is None:
            estimator.class_weight = "balanced"
            dataset.notes.append(
                f"{start} {'both' if len(names) == 2 else 'all'} classes got the same total weight; "
                "--metric accuracy turns that off"
            )
        if hasattr(estimator, "predict_proba") and len(names) == 2:
            dataset.memo["threshold"] = share if position else 1 - share
            dataset.notes.append(
                f"{start} predict names it once its probability is above {share:.3g}; see its --threshold"
            )
            return metric or ("log-loss" if is_logistic or not hasattr(estimator, "C") else "auc")
        if not is_balanced:
            # A class of a row or two would be named far too often by its own share.
            dataset.memo["priors"] = dict(zip(classes.tolist(), np.maximum(shares, share).tolist(), strict=True))
            dataset.notes.append(
                f"{start} predict weighs each probability against its class's share; --metric accuracy turns that off"
            )
            return metric or "log-loss"
    return metric or (
        "balanced-accuracy" if is_balanced and not is_logistic else "log-loss" if is_logistic else "accuracy"
    )


def fit_model(estimator: Any, dataset: Dataset, given: dict[str, Any], metric: str | None, estimates: bool) -> Fitted:
    """`estimates` asks for cross-validation even if there is no C to choose.

    A hinge may give up on a smaller class, even one that is not rare, with w = 0. Such scores say nothing of its
    probability, so a fit that is to have probabilities is then made again, with that class treated as rare.
    """
    began, notes = time.perf_counter(), len(dataset.notes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = _fit_once(estimator, dataset, given, metric, estimates, _RARE)
        may_weigh = wants_probabilities(estimator) and not (estimator.class_weight or "C" in given)
        if may_weigh and metric != "accuracy" and fitted.estimate and fitted.estimate.misses_a_class:
            del caught[:], dataset.notes[notes:]
            fitted = _fit_once(estimator, dataset, given, metric, estimates, 1.0)
    for each in caught:
        warn(str(each.message), each.category)
    return replace(fitted, seconds=time.perf_counter() - began)


def _fit_once(
    estimator: Any, dataset: Dataset, given: dict[str, Any], asked: str | None, estimates: bool, rare: float
) -> Fitted:
    search, shows_progress = None, sys.stderr.isatty()
    chooses_C, metric = hasattr(estimator, "C") and "C" not in given, _suited(estimator, dataset, given, asked, rare)
    scoring = "f1_micro" if metric is None else scoring_for(metric, dataset, estimator)
    if scoring == "accuracy" and not asked:  # Then the search may turn to AUC, where accuracy tells nothing.
        scoring = None
    estimates = estimates or chooses_C or (not hasattr(estimator, "C") and not dataset.encoder)
    trial_set = _sampled(dataset) if estimates and dataset.encoder else dataset
    model = estimator if dataset.front is None else Pipeline([("columns", dataset.front), ("model", estimator)])
    prefix, choices = "" if dataset.front is None else "model__", list[dict[str, Any]]()
    folds = folds_of(trial_set, dataset.groups) if estimates else Folds([], np.arange(0))
    dataset.notes += folds.notes
    if chooses_C and not folds.splits:
        dataset.notes.append("too few rows to cross-validate, so C is 1")
    trial = estimator.get_params()
    if chooses_C and folds.splits:
        needs_probabilities = scoring in ("neg_log_loss", "roc_auc_ovr")
        estimator.set_params(**{name: False for name in ("probability",) if name in trial and not needs_probabilities})
        search = widemargin.PathSearchCV(
            model, cv=folds.splits, scoring=scoring, refit=False, n_jobs=estimator.n_jobs, verbose=shows_progress
        )
        search._scales_epsilon = False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The best C.* edge of the grid")  # The command has no grid to widen.
            search.fit(trial_set.X, trial_set.y, sample_weight=trial_set.weight)
        if search.chosen_by_ != "score":
            by = "AUC" if search.chosen_by_ == "roc_auc" else "log loss"
            dataset.notes.append(f"no C was clearly more accurate than a constant guess, so {by} chose among them")
        elif edge_advice(search.cv_results_, "score", prefix, ties_count=False):
            dataset.notes.append("the best C lies at the end of those tried; -C sets one beyond")
        choices = _choices_by_fold(search, trial_set, folds) if metric else []
        estimator.set_params(**trial)
        model.set_params(**search.best_params_)
    quiet = {"verbose": 0} if hasattr(estimator, "verbose") else {}
    estimator.set_params(**dict.fromkeys(quiet, shows_progress))
    with _in_the_tables_terms(dataset):
        model.fit(dataset.X, dataset.y, **{prefix + "sample_weight": dataset.weight})
    estimator.set_params(**quiet)
    estimate = on_new_subjects = None
    if folds.splits and metric is not None:
        try:
            with progress_display("Cross-validating", shows_progress):
                estimate = Estimate(model, trial_set, folds, metric, choices)
                if (subjects := dataset.subjects) and (wider := folds_of(dataset, dataset.groups, subjects)).splits:
                    on_new_subjects = Estimate(model, dataset, wider, metric)
        except ValueError as error:
            dataset.notes.append(f"cross-validation failed: {error}")
    if dataset.subjects:
        name = dataset.subjects.name
        dataset.notes.append(f"{name!r} may name subjects; to predict for new ones, use --group {shlex.quote(name)}")
    if isinstance(encoder := dataset.encoder or dataset.front, TableEncoder) and encoder.flagged:
        names = [encoder.numeric[place] for place in encoder.flagged]
        dataset.notes.append(f"gaps in {listed(names)} tell of the target, so they got an indicator")
    if dataset.labels is not None:
        estimator.classes_ = dataset.labels
    model = Pipeline([("columns", dataset.encoder), ("model", estimator)]) if dataset.encoder else model
    estimate, on_new_subjects = (each if each and each.own else None for each in (estimate, on_new_subjects))
    return Fitted(model, search, estimate, on_new_subjects)


def _choices_by_fold(search: Any, dataset: Dataset, folds: Folds) -> list[dict[str, Any]]:
    """What the search chooses without each fold. A choice scored on the rows that made it would look too good.

    On few rows the search is run again inside each fold's training rows. On many, the other folds' scores choose.
    """
    candidates, table, choices = search.cv_results_["params"], search._deciding_table, []
    for fold, (train, _) in enumerate(folds.splits):
        choice = candidates[len(candidates) // 2]
        if len(dataset.y) > _NESTED_ROWS and table.shape[1] > 1:
            choice = candidates[best_of(fold_means(np.delete(table, fold, axis=1)))]
        elif inner := folds.within(train, dataset.y):
            again = clone(search).set_params(cv=inner, param_grid=search.param_grid_, verbose=0)
            with warnings.catch_warnings(action="ignore"), suppress(FitFailed):
                choice = again.fit(dataset.X, dataset.y, sample_weight=dataset.weight).best_params_
        choices.append(choice)
    return choices


@contextmanager
def _in_the_tables_terms(dataset: Dataset) -> Iterator[None]:
    """The library numbers rows and columns. The user knows lines and names."""

    def name(found: re.Match[str]) -> str:
        if isinstance(dataset.front, TableEncoder):
            return str(dataset.front.get_feature_names_out()[int(found[1])])
        return f"index {int(found[1]) + dataset.memo['first_index']}" if "first_index" in dataset.memo else found[0]

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    except widemargin.NotSeparableError as error:
        heaviest = np.argsort(-error.hull_weights, kind="stable")[: min(6, np.count_nonzero(error.hull_weights))]
        sides, places = (
            str(error).partition(": ")[0],
            ", ".join(dataset.place(row) for row in np.sort(heaviest).tolist()),
        )
        error.args = (f"{sides}: they overlap, most of all at {places}. Use a finite -C.",)
        raise
    for each in caught:
        is_numbered = each.category is widemargin.SeparationWarning or "are collinear" in str(each.message)
        warn(re.sub(r"\bx(\d+)\b", name, str(each.message)) if is_numbered else str(each.message), each.category)

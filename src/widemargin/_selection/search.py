"""Cross-validated search that walks C instead of fitting each value from nothing."""

import time
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import assert_all_finite, indexable

from widemargin._errors import warn
from widemargin._estimators.certified import CertifiedEstimator
from widemargin._estimators.parameters import FLAG, Rule, check_parameters, number, one_of
from widemargin._estimators.progress import progress_display
from widemargin._selection.folds import Fold, final_step
from widemargin._selection.grid import FOLDS, dealt_folds, default_grid
from widemargin._selection.results import cv_results, edge_advice, simplest_within_one_standard_error
from widemargin._selection.trials import Scoring, Trials
from widemargin._threads import serial_blas, thread_count
from widemargin._types import Indices, Matrix

_RULES = {
    "one_standard_error": FLAG,
    "return_train_score": FLAG,
    "error_score": one_of("raise") | number(lambda _: True, "a number", Real),
    "refit": FLAG | Rule(lambda value: isinstance(value, str) or callable(value), "a metric's name or a function"),
}


class PathSearchCV(GridSearchCV):
    """`GridSearchCV` for widemargin's estimators, and for pipelines that end in one.

    It gives the scores of independent fits, but starts each C from the one below, and fits earlier pipeline steps
    once for each fold. Without `param_grid` it takes the range of C, and of gamma, from the data; `param_grid_` holds
    what was tried. `one_standard_error` picks the smallest C whose score is within a standard error of the best.
    `n_jobs` defaults to all cores.
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        one_standard_error: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(
        self, X: Matrix, y: Any = None, *, groups: Any = None, sample_weight: Any = None, **fit_params: Any
    ) -> Self:
        """Search, and refit the best candidate on all rows. `sample_weight` weighs both the fits and the scores."""
        check_parameters(self, _RULES)
        prefix, final = final_step(self.estimator)
        if y is None:
            raise ValueError("PathSearchCV requires y to be passed, but the target y is None.")
        X, y, groups = indexable(X, y if hasattr(y, "__len__") else np.asarray(y), groups)
        assert_all_finite(np.asarray(y), input_name="y")
        if sample_weight is not None:
            fit_params[prefix + "sample_weight"] = sample_weight
        if unknown := [name for name in fit_params if name.startswith(prefix) and name != prefix + "sample_weight"]:
            raise TypeError(f"{type(final).__name__}.fit takes no argument {unknown[0]!r}.")
        splits, scoring = self._splits(X, y, groups), Scoring(self.estimator, self.scoring, sample_weight)
        grid = self._grid(X, y, splits[0][0], fit_params)
        candidates = list(ParameterGrid(grid))
        trials = Trials(self.estimator, candidates, X, y, splits, fit_params, scoring, self.return_train_score)
        if not all(isinstance(path.final, CertifiedEstimator) for path in trials.paths):
            raise ValueError(
                "PathSearchCV needs one of widemargin's support vector machines or its LogisticRegression, or a "
                f"Pipeline that ends in one. Got {final!r}."
            )
        with serial_blas(), progress_display("PathSearchCV", bool(self.verbose)) as show:
            tables = trials.run(thread_count(self.n_jobs), self.error_score, show)
        if trials.errors:
            message = f"{len(trials.errors)} of {len(candidates) * len(splits)} fits failed."
            warn(f"{message} The first said: {trials.errors[0]}", FitFailedWarning)

        results = cv_results(candidates, tables)
        chosen = self._choose(results, len(splits), prefix, is_multimetric="test_score" not in tables)
        if self.refit:
            began = time.perf_counter()
            best = clone(self.estimator).set_params(**clone(chosen["best_params_"], safe=False)).fit(X, y, **fit_params)
            chosen.update(best_estimator_=best, refit_time_=time.perf_counter() - began)
            if hasattr(best, "feature_names_in_"):
                chosen["feature_names_in_"] = best.feature_names_in_
        self.__dict__.update(chosen, cv_results_=results, n_splits_=len(splits), param_grid_=grid)
        self.multimetric_ = "test_score" not in tables
        return self

    @property
    def scorer_(self) -> Any:
        """Derived and not stored, so that a fitted search is plain data and fits in a model file."""
        if not hasattr(self, "cv_results_"):
            raise AttributeError("scorer_ needs a fitted search.")
        scorers = Scoring(self.estimator, self.scoring, None).scorers
        return scorers.get("score", scorers)

    def _splits(self, X: Matrix, y: Any, groups: Any) -> list[tuple[Indices, Indices]]:
        classifies = is_classifier(self.estimator)
        splitter = check_cv(self.cv, y, classifier=classifies)
        if self.cv is None and type(splitter).__name__ == "StratifiedKFold":
            counts = np.unique(np.ravel(y), return_counts=True)[1]
            if counts.min() < FOLDS < counts.sum() + FOLDS - 1:
                return dealt_folds(np.ravel(y))
        everything = np.arange(len(y))
        splits = [(everything[train], everything[test]) for train, test in splitter.split(X, y, groups)]
        if not splits:
            raise ValueError("cv gave no splits.")
        return splits

    def _grid(self, X: Matrix, y: Any, train: Indices, fit_params: Mapping[str, Any]) -> Any:
        prefix, final = final_step(self.estimator)
        if self.param_grid is not None or not isinstance(final, CertifiedEstimator):
            return self.param_grid or {}
        fold, final = Fold.of(self.estimator, X, y, train, {}, fit_params), clone(final)
        check_parameters(final, final._rules)
        grid = default_grid(final, final._training_set(fold.X, fold.y, fold.weight))
        return {prefix + name: values for name, values in grid.items()}

    def _choose(self, results: dict[str, Any], n_splits: int, prefix: str, is_multimetric: bool) -> dict[str, Any]:
        if callable(self.refit):
            index = self.refit(results)
            return {"best_index_": index, "best_params_": results["params"][index]}
        if is_multimetric and not self.refit:
            return {}
        metric = self.refit if is_multimetric and isinstance(self.refit, str) else "score"
        if f"mean_test_{metric}" not in results:
            raise ValueError(f"With several metrics, refit must name one of them or be False. Got {self.refit!r}.")
        means = results[f"mean_test_{metric}"]
        if np.isnan(means).all():
            raise ValueError("Every candidate has a fold without a score, so none can be chosen.")
        for advice in edge_advice(results, metric, prefix, ties_count=self.param_grid is not None):
            warn(advice)
        index = int(np.nanargmax(means))
        if self.one_standard_error:
            index = simplest_within_one_standard_error(results, n_splits, metric, prefix)
        return {"best_index_": index, "best_params_": results["params"][index], "best_score_": float(means[index])}

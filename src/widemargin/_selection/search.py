"""Cross-validated search that walks C instead of fitting each value from nothing."""

import time
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import assert_all_finite, indexable
from sklearn.utils.validation import has_fit_parameter

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.inputs import from_tensor, row_weights
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._estimators.convex import ConvexEstimator
from widemargin._estimators.parameters import FLAG, Allowed, check_parameters, number, one_of
from widemargin._fitting.labels import plain_labels
from widemargin._operators.blocks.sources import is_dask
from widemargin._selection.folds import Fold, count_rows, earlier_steps, final_step
from widemargin._selection.grid import FOLDS, dealt_folds, default_grid, scaled_epsilon, without_alpha
from widemargin._selection.results import (
    best_of,
    check_scores,
    cv_results,
    edge_advice,
    fold_means,
    simplest_within_one_standard_error,
)
from widemargin._selection.routing import routed
from widemargin._selection.running import counting, outcomes_of
from widemargin._selection.scoring import Scoring, told_of_classes
from widemargin._selection.second_opinion import SecondOpinion
from widemargin._selection.splits import Split, splits_of
from widemargin._selection.trials import Outcome, Trials, warn_of_failures

_RULES = {
    "one_standard_error": FLAG,
    "return_train_score": FLAG,
    "error_score": one_of("raise") | number(lambda _: True, "a number", Real),
    "refit": FLAG | Allowed(lambda value: isinstance(value, str) or callable(value), "a metric's name or a function"),
}


@documented
class PathSearchCV(GridSearchCV):
    """A grid search by cross-validation, like `GridSearchCV`, that shares work between values of C.

    The rows are split into folds. Each candidate setting is fitted on all folds but one, and scored on the one held
    out. For widemargin's SVMs and `LogisticRegression`, alone or at the end of a pipeline, each C starts from the
    solution for the next smaller one, and earlier pipeline steps are fitted once for each fold. The scores are still
    those of independent fits. Any other estimator, a subclass included, is fitted afresh each time.

    After `fit`, the methods `predict`, `decision_function`, `score` and so on use the best estimator, as in
    `GridSearchCV`.

    Parameters
    ----------
    estimator : estimator
        The model or pipeline to tune.
    param_grid : dict, list of dicts or None
        The values to try for each parameter, by name. None takes a range of C, or of nu, and of a kernel's gamma from
        the scale of the data, and scales `SVR`'s default `epsilon` to the targets. That needs one of widemargin's SVMs
        or its `LogisticRegression`.
    cv : int, splitter, iterable of (train, test) indices, or None
        The folds, as in scikit-learn. None is five folds, which for a classifier keep the classes' proportions. Unlike
        in scikit-learn, classes may then have fewer than five rows: each is spread over as many folds as it has rows,
        and a class's only row is never held out, so that every fit sees every class.
    scoring : str, callable, list, dict or None
        The metric or metrics, as in `GridSearchCV`. Higher is better. None uses the estimator's `score`. If that
        is accuracy, and no candidate beats a constant guess by a standard error, the choice is made by log loss, or by
        AUC for a model without probabilities. Folds on which the score is NaN are left out, with a warning.
    refit : bool, str or callable
        Whether to fit the best candidate on all rows. With several metrics, the name of the one that decides. A
        callable takes `cv_results_`, and returns the index of its choice.
    one_standard_error : bool
        Whether to choose the simplest candidate whose mean score is within one standard error of the best. The simplest
        has the smallest C or largest alpha, then the largest nu, then the smallest gamma.
    n_jobs : int or None
        The number of threads for fits that share their work, where None is all cores. Other fits go through joblib,
        which reads it as for `GridSearchCV`.
    return_train_score : bool
        Whether `cv_results_` also has the scores on the training folds.

    Attributes
    ----------
    best_estimator_ : estimator
        The chosen candidate, fitted on all rows. Only with `refit`.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its mean score on the held-out folds. Not set if `refit` is a callable.
    chosen_by_ : str
        What made the choice: 'score' or a metric's name in `cv_results_`; or else 'neg_log_loss' or 'roc_auc'. Not set
        if `refit` is a callable.
    best_index_ : int
        Its position in `cv_results_`.
    cv_results_ : dict of arrays
        Every candidate's parameters, scores and times, under the keys of `GridSearchCV`.
    param_grid_ : dict or list of dicts
        The grid that was searched.
    scorer_ : callable or dict
        The scorer or, with several metrics, each by its name.
    multimetric_ : bool
        Whether there are several metrics.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        The seconds that the fit on all rows took.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, PathSearchCV
    >>> X, y = load_iris(return_X_y=True)
    >>> search = PathSearchCV(SVC(kernel="linear"), {"C": [0.01, 1, 100]}).fit(X, y)
    >>> search.best_params_, round(search.best_score_, 2)
    ({'C': 1}, 0.98)
    """

    __module__ = "widemargin"

    # Off for the command, which can tell an `epsilon` that was given from an equal default.
    _scales_epsilon = True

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

    @documented
    def fit(
        self, X: Matrix, y: Any = None, *, groups: Any = None, sample_weight: Any = None, **fit_params: Any
    ) -> Self:
        """Score every candidate on every fold, and fit the best one on all rows.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_labels), or None
            Each row's class or target. None for an estimator that takes none.
        sample_weight : array-like of shape (n_samples,) or None
            The rows' weights, for both the fits and the scores. Without metadata routing, they go to a pipeline's last
            step.
        **fit_params : dict
            Passed to the estimator's `fit`. A value with an entry for each row is split along with X.

        Returns
        -------
        self
            This estimator.
        """
        check_parameters(self, _RULES)
        final = final_step(self.estimator)[1]
        if y is None and (is_classifier(self.estimator) or is_regressor(self.estimator)):
            raise ValueError("PathSearchCV requires y to be passed, but the target y is None.")
        X, y, groups = indexable(
            *map(from_tensor, (X, y if y is None or hasattr(y, "__len__") else np.asarray(y), groups))
        )
        y = plain_labels(y)
        if y is not None and not sp.issparse(y) and isinstance(final, ConvexEstimator):
            assert_all_finite(np.asarray(y), input_name="y")
        sample_weight = from_tensor(sample_weight, "sample_weight")
        scoring, n_rows = Scoring(self.estimator, self.scoring, pads_classes=True), count_rows(X) or len(X)
        if sample_weight is not None and count_rows(sample_weight) is None:  # It must be split with the rows.
            sample_weight = row_weights(sample_weight, n_rows)
        fit_params, split_params = self._route(scoring, groups, sample_weight, fit_params)
        splits = self._splits(X, y, n_rows, split_params)
        grid = self._grid(X, y, splits[0].train, fit_params)
        candidates = list(ParameterGrid(grid))
        if not candidates:
            raise ValueError("param_grid holds no candidates.")
        sides = ("test", "train") if self.return_train_score else ("test",)
        trials = Trials(self.estimator, candidates, X, splits, fit_params, scoring, sides, self.error_score)
        second = SecondOpinion(trials) if self.scoring is None and not callable(self.refit) else None
        outcomes = self._run(trials)
        if second:
            second.take_from(outcomes)
        tables = trials.tables(outcomes)

        results = cv_results(candidates, tables)
        errors = (each.fit_error or each.score_error for each in outcomes)
        chosen = self._choose(second, tables, results, next(filter(None, errors), None))
        if self.refit:
            began = time.perf_counter()
            best = trials.configured(chosen["best_params_"])
            best.fit(*((X,) if y is None else (X, y)), **fit_params)
            chosen.update(best_estimator_=best, refit_time_=time.perf_counter() - began)
            if hasattr(best, "feature_names_in_"):
                chosen["feature_names_in_"] = best.feature_names_in_
        warn_of_failures(outcomes, self.error_score)  # After the refit, whose error says more about bad data.
        self.__dict__.update(chosen, cv_results_=results, n_splits_=len(splits), param_grid_=grid)
        self.multimetric_ = "test_score" not in tables
        return self

    @documented
    def score(self, X: Matrix, y: Any = None, **params: Any) -> float:
        """Measure the best estimator by `scoring`, or by its own `score`.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_labels), or None
            Each row's class or target. None for an estimator that takes none.
        **params : dict
            For the scorer, under scikit-learn's metadata routing.

        Returns
        -------
        float
            The score.
        """
        return super().score(X, y if is_dask(X) else plain_labels(y), **params)

    @property
    def scorer_(self) -> Any:
        """The scorer or, with several metrics, each by its name."""
        # Derived and not stored, so that a fitted search is plain data and fits in a model file.
        if not hasattr(self, "cv_results_"):
            raise AttributeError("scorer_ needs a fitted search.")
        scorers = Scoring(self.estimator, self.scoring).scorers
        scorers = {name: told_of_classes(scorer, self) for name, scorer in scorers.items()}
        return scorers.get("score", scorers)

    def _run(self, trials: Trials) -> list[Outcome]:
        with counting("PathSearchCV", len(trials.candidates) * len(trials.splits), "fits", self.verbose) as count:
            return outcomes_of(trials, self.n_jobs, self.pre_dispatch, count)

    def _route(self, scoring: Scoring, groups: Any, weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """Give the scorers their arguments, and return those for the estimator and for the splitter."""
        if not get_config()["enable_metadata_routing"]:
            if weight is not None:
                prefix = "" if has_fit_parameter(self.estimator, "sample_weight") else final_step(self.estimator)[0]
                params[prefix + "sample_weight"] = weight
                if unweighted := scoring.weigh(weight):
                    warn(f"The scoring {unweighted} does not support sample_weight, so only the fits are weighted.")
            return params, {"groups": groups}
        given = {name: value for name, value in (("groups", groups), ("sample_weight", weight)) if value is not None}
        return routed(type(self).__name__, self.estimator, self.cv, scoring, given | params)

    def _splits(self, X: Matrix, y: Any, n_rows: int, params: Mapping[str, Any]) -> list[Split]:
        classifies = is_classifier(self.estimator)
        splitter = check_cv(self.cv, y, classifier=classifies)
        if self.cv is None and type(splitter).__name__ == "StratifiedKFold":
            counts = np.unique(np.ravel(y), return_counts=True)[1]
            if counts.min() < FOLDS < counts.sum() + FOLDS - 1:
                return splits_of(dealt_folds(np.ravel(y)), y, n_rows)
        return splits_of(splitter.split(X, y, **params), y, n_rows)

    def _grid(self, X: Matrix, y: Any, train: Indices, fit_params: Mapping[str, Any]) -> Any:
        prefix, final = final_step(self.estimator)
        if self.param_grid is not None:
            return self.param_grid or {}
        if not isinstance(final, ConvexEstimator) or y is None:
            raise ValueError(
                "Without param_grid, PathSearchCV needs y and one of widemargin's support vector machines or its "
                f"LogisticRegression, or a Pipeline that ends in one. Got {final!r}."
            )
        if get_config()["enable_metadata_routing"]:  # Only the data's scale matters here.
            fit_params = {prefix + name: value for name, value in fit_params.items() if name == "sample_weight"}
        if not all(
            step in (None, "passthrough") or hasattr(step, "transform") for _, step in earlier_steps(self.estimator)
        ):
            raise ValueError("Give param_grid: there is no default for a pipeline with a step that has no transform.")
        fold, final = Fold.of(self.estimator, X, y, train, {}, fit_params), clone(final)
        check_parameters(final, final._rules)
        grid = default_grid(
            clone(final).set_params(**without_alpha(final)), final._training_set(fold.X, fold.y, fold.weight)
        )
        weight = fit_params.get(prefix + "sample_weight")
        fixed = without_alpha(final) | (scaled_epsilon(final, y, weight) if self._scales_epsilon else {})
        grid |= {name: [value] for name, value in fixed.items()}
        return {prefix + name: values for name, values in grid.items()}

    def _choose(
        self,
        second: SecondOpinion | None,
        tables: Mapping[str, Floats],
        results: dict[str, Any],
        failure: Exception | None,
    ) -> dict[str, Any]:
        candidates, is_multimetric = results["params"], "test_score" not in tables
        if callable(self.refit):
            index = self.refit(results)
            return {"best_index_": index, "best_params_": candidates[index]}
        if is_multimetric and not self.refit:
            return {}
        metric = self.refit if is_multimetric and isinstance(self.refit, str) else "score"
        if (table := tables.get(f"test_{metric}")) is None:
            raise ValueError(f"With several metrics, refit must name one of them or be False. Got {self.refit!r}.")
        check_scores(table, failure)
        scores = results[f"mean_test_{metric}"]
        if second and (other := second.given(table, self._run)):
            metric, table = other
        self._deciding_table = table
        means, prefix = fold_means(table), final_step(self.estimator)[0]
        deciding = {"params": candidates, f"mean_test_{metric}": means}
        for advice in edge_advice(deciding, metric, prefix, ties_count=self.param_grid is not None):
            warn(advice)
        index = best_of(means)
        if self.one_standard_error and len(candidates) > 1:
            index = simplest_within_one_standard_error(candidates, table, prefix)
        best = {"best_index_": index, "best_params_": candidates[index], "best_score_": float(scores[index])}
        return {**best, "chosen_by_": metric}

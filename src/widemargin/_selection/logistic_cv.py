"""Logistic regression that chooses its own penalty by cross-validation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.inputs import NUMERIC_TYPES, row_weights
from widemargin._core.types import Array, Floats, Indices, Matrix
from widemargin._estimators.classifier import Classifier, SparseCoefficients
from widemargin._estimators.convex import ConvexEstimator
from widemargin._estimators.logistic import LogisticRegression
from widemargin._estimators.parameters import (
    COUNT,
    FLAG,
    FRACTION,
    NONE,
    NOT_NEGATIVE,
    RULES,
    Allowed,
    column_terms,
    one_of,
)
from widemargin._estimators.validation import validated
from widemargin._fitting.recipe import Recipe
from widemargin._models.model import Model
from widemargin._models.term_sizes import term_sizes
from widemargin._operators.blocks.sources import is_dask
from widemargin._selection.folds import params_of
from widemargin._selection.guessing import is_no_better_than_guessing, neg_log_loss
from widemargin._selection.results import best_of, check_scores, fold_means
from widemargin._selection.running import counting, outcomes_of
from widemargin._selection.scoring import Scoring, told_of_classes
from widemargin._selection.splits import splits_of
from widemargin._selection.trials import Trials

_PASSED_ON = ("fit_intercept", "tol", "max_iter", "n_jobs", "intercept_scaling", "penalty_factor", "bounds")
# The score of a class that a fold has not seen. Its probability is about the least that the log loss tells from zero.
_ABSENT = -36.0
_DEFAULT_COUNT = 10


def _list_of(rule: Allowed, things: str) -> Allowed:
    return Allowed(lambda values: np.ndim(values) == 1 and len(values) > 0 and all(map(rule.accepts, values)), things)


@documented
class LogisticRegressionCV(SparseCoefficients, Classifier, ConvexEstimator):
    """`LogisticRegression` that chooses C, and the share of the L1 penalty, by cross-validation.

    Within a fold, each C starts from the solution for the next smaller one. The defaults and the attributes' shapes are
    those of scikit-learn 1.9. With `alphas`, the shapes are those of 1.10.

    Parameters
    ----------
    alphas : int, array-like or None
        In the place of `Cs`, the strengths `1 / C` of the penalty, where 0 is none; or their number, from 1e4 to 1e-4.
    Cs : int or array-like
        The values of C to try; or their number, spread evenly in logarithm from 1e-4 to 1e4.
    l1_ratios : array-like, None or 'warn'
        The values of `l1_ratio` to try. Without any, `penalty` decides, and by default that is L2.
    penalty : {'deprecated', 'l2', 'l1', 'elasticnet'}
        As in `LogisticRegression`: 'l2' and 'l1' overrule `l1_ratios`.
    scoring : str, callable, None or 'warn'
        The measure to maximise, as in scikit-learn. `score` uses it too. The second of two classes is the positive one.
        None and 'warn' mean accuracy, but log loss makes the choice if no setting beats a constant guess by a standard
        error. Folds on which the score is NaN are left out, with a warning.
    solver : {'lbfgs', 'liblinear', 'newton-cg', 'newton-cholesky', 'sag', 'saga'}
        Ignored, since the solver is chosen from the data. Accepted for compatibility with scikit-learn.
    tol : float or None
        The relative duality gap that every fit reaches. None means 1e-6.
    refit : bool
        Whether to fit the best setting on all rows. Otherwise the model is the mean of each fold's best, and has no
        certificate.
    intercept_scaling : float
        Ignored, with a warning if it is not 1.
    use_legacy_attributes : bool or 'warn'
        False gives the attributes their plainer shapes, in which `C_` and `l1_ratio_` are numbers. 'warn' means True
        unless `alphas` is given.

    Attributes
    ----------
    classes_
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights w: one row for two classes, and otherwise one for each class.
    intercept_, certificate_, certificates_, hyperplane_, margin_
    Cs_, alphas_, l1_ratios_ : ndarray
        The values that were tried. Without `l1_ratios` or `alphas`, the last is `[None]`.
    C_, l1_ratio_ : ndarray or float
        The chosen values, repeated for each row of `coef_`.
    alpha_ : float
        The inverse of the chosen C.
    scores_ : dict or ndarray
        For the class of each row of `coef_`, the same scores by fold, C and, if given, ratio. The plainer shape is one
        array, by fold, ratio and C.
    coefs_paths_ : dict or ndarray
        Likewise each fit's weights, followed by any intercept. The plainer shape is by fold, ratio, C and class.
    n_iter_ : ndarray
        The rounds that each fit took: by fold, C and any ratio, after an axis of length 1; or in the plainer shape.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import LogisticRegressionCV
    >>> model = LogisticRegressionCV(Cs=[0.01, 10], l1_ratios=[1]).fit(*load_iris(return_X_y=True))
    >>> model.C_.tolist(), model.certificate_.status
    ([10.0, 10.0, 10.0], 'optimal')
    """

    __module__ = "widemargin"

    # The weights of `score` are the scorer's to ask for.
    __metadata_request__score: ClassVar[Mapping[str, str]] = {"sample_weight": UNUSED}
    _model = LogisticRegression._model
    _rules: ClassVar[Mapping[str, Allowed]] = {
        **LogisticRegression._rules,
        "alphas": COUNT | _list_of(NOT_NEGATIVE, "a list of numbers that are not negative") | NONE,
        "Cs": COUNT | _list_of(RULES["C"], "a list of positive numbers"),
        "l1_ratios": _list_of(FRACTION, "an array-like of numbers between 0 and 1") | NONE | one_of("warn"),
        "penalty": one_of("l1", "l2", "elasticnet", "deprecated"),
        "refit": FLAG,
        "scoring": Allowed(lambda value: isinstance(value, str | None) or callable(value), "a name or a function"),
        "use_legacy_attributes": FLAG | one_of("warn"),
    }

    def __init__(
        self,
        *,
        alphas: Any = None,
        Cs: Any = _DEFAULT_COUNT,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "lbfgs",
        tol: float | None = None,
        max_iter: int | None = 100,
        class_weight: Mapping[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        self._set_parameters(locals())

    @documented
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Score every setting on every fold, and fit the best one on all rows.

        Parameters
        ----------
        **params : dict
            For the splitter and the scorer, under scikit-learn's metadata routing.

        Returns
        -------
        self
            This estimator.
        """
        if is_dask(X):
            raise ValueError("LogisticRegressionCV needs its rows in memory. On Dask, use LogisticRegression.")
        with self._all_or_nothing():
            X, y = validated(self, X, y, accept_sparse="csr", dtype=NUMERIC_TYPES)
            column_terms(self)  # Its trials will not see the columns' names.
            weight = None if sample_weight is None else row_weights(sample_weight, len(y))
            final, ratios = self._plain(X, y, weight), self._ratios()
            Cs, alphas = self._strengths()
            candidates = [{"C": C, "l1_ratio": ratio} for ratio in ratios for C in Cs.tolist()]
            score_params, split_params = self._routed("fit", weight, params)
            splits = splits_of(check_cv(self.cv, y, classifier=True).split(X, y, **split_params), y, len(y))
            fit_params, classes = (
                {} if weight is None else {"sample_weight": weight},
                np.array(list(final.class_weight)),
            )
            trials = Trials(
                final, candidates, X, splits, fit_params, Scoring(final, None), (), "raise", keeps_models=True
            )
            scores, likelihoods, paths, rounds = (
                np.reshape(table, (len(splits), len(ratios), len(Cs), *np.shape(table[0])))
                for table in zip(*self._figures(trials, classes, score_params), strict=True)
            )
            table = scores.reshape(len(splits), -1).T
            check_scores(table)
            is_default = self.scoring in (None, "warn")
            is_guess = is_default and is_no_better_than_guessing(table, splits, score_params.get("sample_weight"))
            best, self._model = self._chosen(trials, classes, likelihoods if is_guess else scores, paths)
            self._term_sizes = term_sizes(self._model, X)
            self._describe(Cs, alphas, np.array(ratios), best)
            self._tabulate(scores, paths if self.fit_intercept else paths[..., :-1], rounds)
        return self

    @documented
    def score(self, X: Matrix, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Measure the predictions by `scoring`.

        Parameters
        ----------
        **params : dict
            For the scorer, under scikit-learn's metadata routing.

        Returns
        -------
        float
            The score.
        """
        params = self._routed("score", sample_weight, params)[0]
        return told_of_classes(self._scorer, self, y, params, keeps_1=False)(self, X, y, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn where further arguments go.

        Returns
        -------
        MetadataRouter
            To the splitter and the scorer.
        """
        to_scorer = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        return router.add(scorer=self._scorer, method_mapping=to_scorer)

    def _recipe(self) -> Recipe:
        return LogisticRegression(fit_intercept=self.fit_intercept)._recipe()

    @property
    def _scorer(self) -> Any:
        return get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)

    @property
    def _has_ratios(self) -> bool:
        return not isinstance(self.l1_ratios, str | None)

    @property
    def _has_legacy_shapes(self) -> bool:
        return self.alphas is None if self.use_legacy_attributes == "warn" else bool(self.use_legacy_attributes)

    @property
    def _takes_alphas(self) -> bool:
        return self.alphas is not None and _is_default(self.Cs)

    def _strengths(self) -> tuple[Floats, Floats]:
        """The values of C, and of alpha. Those that were given stay exact."""
        if not (self.alphas is None or _is_default(self.alphas) or _is_default(self.Cs)):
            raise ValueError("You must set either 'alphas' or 'Cs', but not both.")
        given, first = (self.alphas, 4) if self._takes_alphas else (self.Cs, -4)
        values = np.logspace(first, -first, int(given)) if isinstance(given, Integral) else np.array(given, dtype=float)
        return (_inverse(values), values) if self._takes_alphas else (values, _inverse(values))

    def _ratios(self) -> list[float]:
        given = list(map(float, self.l1_ratios)) if self._has_ratios else []
        if self.penalty == "elasticnet" and not given:
            raise ValueError("l1_ratios must be an array-like of numbers between 0 and 1 when penalty is elasticnet.")
        if self.penalty not in ("l1", "l2"):
            return given or [0.0]
        if given:
            warn(f"l1_ratios parameter is only used when penalty is 'elasticnet'. Got (penalty={self.penalty})")
        return [float(self.penalty == "l1")] * max(len(given), 1)

    def _plain(self, X: Matrix, y: Array, weight: Floats | None) -> LogisticRegression:
        """As in scikit-learn, balanced class weights are those of all the rows."""
        final = LogisticRegression(class_weight=self.class_weight, **{name: vars(self)[name] for name in _PASSED_ON})
        data = final._training_set(X, y, weight)
        assert data.classes is not None
        assert data.class_weight is not None
        return final.set_params(class_weight=dict(zip(data.classes, data.class_weight.tolist(), strict=True)))

    def _routed(self, method: str, weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of the scorer, and of the splitter."""
        weights = {} if weight is None else {"sample_weight": weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return dict(routed["scorer"]["score"]), dict(routed["splitter"].get("split", {}))
        if params:
            raise ValueError(f"Passing {sorted(params)} to {method} is only supported if enable_metadata_routing=True.")
        return weights, {}

    def _figures(self, trials: Trials, classes: Array, params: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
        """For each split and candidate: the score, minus the log loss, the hyperplanes of all classes, the rounds."""
        y, count = trials.splits[0].y, len(trials.candidates)
        present = [np.intersect1d(y[split.train], classes) for split in trials.splits]
        solved = [number for number, own in enumerate(present) if len(own) > 1]
        with counting("LogisticRegressionCV", count * len(solved), "fits", self.verbose) as tell:
            fits = replace(trials, splits=[trials.splits[number] for number in solved])
            outcomes = outcomes_of(fits, self.n_jobs, "2*n_jobs", tell) if solved else []
        for number, split in enumerate(trials.splits):
            X, held, own = trials.X[split.test], y[split.test], params_of(params, split.test, len(y))
            for candidate in range(count):
                fitted = outcomes[candidate * len(solved) + solved.index(number)].model if number in solved else None
                theta = _of_all_classes(fitted, present[number], classes, X.shape[1])
                model = trials.configured(trials.candidates[candidate])
                model.classes_, model.coef_, model.intercept_ = classes, theta[:, :-1], theta[:, -1]
                score = told_of_classes(self._scorer, model, held, own, keeps_1=False)(model, X, held, **own)
                is_default = self.scoring in (None, "warn") and not np.isnan(score)
                likelihood = neg_log_loss(model, X, held, own.get("sample_weight")) if is_default else np.nan
                yield score, likelihood, theta, int(np.max(getattr(fitted, "n_iter_", 0)))

    def _chosen(self, trials: Trials, classes: Array, scores: Floats, paths: Floats) -> tuple[Indices, Model]:
        """The best candidate or, without `refit`, each fold's. Ties go to the first C, and then the first ratio."""
        numbers = np.arange(scores[0].size).reshape(scores[0].shape).T.ravel()
        by_fold = scores.reshape(len(scores), -1)[:, numbers]
        folds = np.flatnonzero(~np.isnan(by_fold).all(axis=1) | np.isnan(by_fold).all())
        best = numbers[[best_of(means) for means in ([fold_means(by_fold.T)] if self.refit else by_fold[folds])]]
        mean = paths.reshape(len(scores), len(numbers), *paths.shape[3:])[folds, best].mean(axis=0)
        model = replace(type(self)._model, classes=classes, weights=mean[:, :-1].copy(), intercepts=mean[:, -1].copy())
        if not self.refit:
            return best, model
        final = trials.configured({**trials.candidates[best[0]], "warm_start": True})
        final._model = model
        return best, final.fit(trials.X, trials.splits[0].y, **trials.fit_params)._model

    def _describe(self, Cs: Floats, alphas: Floats, ratios: Floats, best: Indices) -> None:
        unlisted = [None] if self.alphas is None else ratios
        self.Cs_, self.alphas_, self.l1_ratios_ = Cs, alphas, np.array(self.l1_ratios if self._has_ratios else unlisted)
        mean = (alphas if self._takes_alphas else Cs)[best % len(Cs)].mean()
        C, self.alpha_ = map(float, (_inverse(mean), mean) if self._takes_alphas else (mean, _inverse(mean)))
        ratio = float(ratios[best // len(Cs)].mean())
        self.C_: Any = np.full(len(self.coef_), C) if self._has_legacy_shapes else C
        self.l1_ratio_: Any = np.full(len(self.coef_), ratio) if self._has_legacy_shapes else ratio

    def _tabulate(self, scores: Floats, paths: Floats, rounds: Array) -> None:
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths
        self.n_iter_ = rounds
        if self._has_legacy_shapes:
            scores, paths, rounds = (
                each.swapaxes(1, 2) if self._has_ratios else each[:, 0] for each in (scores, paths, rounds)
            )
            labels = self.classes_[-paths.shape[-2] :]
            self.scores_ = {label: scores.copy() for label in labels}
            self.coefs_paths_, self.n_iter_ = dict(zip(labels, np.moveaxis(paths, -2, 0), strict=True)), rounds[None]


def _is_default(values: Any) -> bool:
    return isinstance(values, Integral) and values == _DEFAULT_COUNT


def _inverse(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return 1 / values


def _of_all_classes(fitted: Any, present: Array, classes: Array, width: int) -> Floats:
    """A fit's weights and intercepts. A class that its training rows lack gets next to no probability."""
    theta = np.zeros((len(classes), width + 1))
    theta[~np.isin(classes, present), -1] = _ABSENT
    if fitted is not None:
        own = np.column_stack([fitted.coef_, fitted.intercept_])
        own = np.vstack([-own, own]) / 2 if len(own) == 1 else own
        theta[np.isin(classes, fitted.classes_)] = own[np.isin(fitted.classes_, classes)]
    return theta if len(classes) > 2 else theta[1:] - theta[:1]

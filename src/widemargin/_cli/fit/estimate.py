"""How a model does on rows that it has not seen: the measure, and the figures from held-out predictions."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin._cli.decision import predictions
from widemargin._cli.fit.folds import Folds
from widemargin._cli.reading.datasets import Dataset, spelled
from widemargin._cli.settings import CLASS_METRICS, VALUE_METRICS
from widemargin._core.types import Array, Floats, Indices

# The chance at which a lead over guessing counts. The folds share their training rows, which can double a lead's
# variance, so this makes a test at 5%.
_CHANCE = 0.01
# A class is missed if its recall is below this.
_MISSED = 0.05
_LOWER_IS_BETTER = ("log-loss", "mae", "rmse", "mse")


def scoring_for(metric: str, dataset: Dataset, estimator: Any) -> Any:
    """As a search takes it. With two classes, F1 is that of the smaller one."""
    known = VALUE_METRICS if dataset.task == "values" else CLASS_METRICS if dataset.task == "classes" else {}
    if metric not in known:
        raise ValueError(
            f"--metric {metric} does not suit this target. " + f"Use one of {', '.join(known)}." * bool(known)
        )
    classes, counts = np.unique(dataset.y, return_counts=True)
    if not hasattr(estimator, "predict_proba") and (metric == "log-loss" or (metric == "auc" and len(classes) > 2)):
        raise ValueError(f"--metric {metric} needs probabilities here. Add --probability, or use --model logistic.")
    if metric == "f1" and len(classes) == 2:
        return metrics.make_scorer(metrics.f1_score, pos_label=classes[::-1][counts[::-1].argmin()], zero_division=0)
    return "roc_auc_ovr" if metric == "auc" and len(classes) > 2 else known[metric]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One fold's rows. `scores` rank the second of two classes, and `shares` has the probability of every class."""

    truth: Array
    weight: Floats
    predicted: Array
    scores: Floats | None = None
    shares: Floats | None = None

    def measure(self, metric: str, classes: Array | None, counts: Array | None) -> float:
        truth, predicted, options = self.truth, self.predicted, {"sample_weight": self.weight}
        if classes is None or counts is None:
            functions = {
                "mae": metrics.mean_absolute_error,
                "rmse": metrics.root_mean_squared_error,
                "mse": metrics.mean_squared_error,
                "r2": metrics.r2_score,
            }
            return float(functions[metric](truth, predicted, **options))
        truth, predicted = np.searchsorted(classes, truth), np.searchsorted(classes, predicted)
        if metric == "log-loss" and self.shares is not None:
            return float(
                np.average(-np.log(np.maximum(self.shares[np.arange(len(truth)), truth], 2e-16)), weights=self.weight)
            )
        if metric == "auc":
            ranked = {1: self.scores} if self.shares is None or len(classes) == 2 else dict(enumerate(self.shares.T))
            found = [
                metrics.roc_auc_score(truth == code, scores, **options)
                for code, scores in ranked.items()
                if 0 < np.mean(truth == code) < 1
            ]
            return float(np.mean(found)) if found else np.nan
        if metric == "f1":
            labels = [1 - counts[::-1].argmin()] if len(classes) == 2 else None
            return float(metrics.f1_score(truth, predicted, labels=labels, average="macro", zero_division=0, **options))
        return float(
            (metrics.accuracy_score if metric == "accuracy" else metrics.balanced_accuracy_score)(
                truth, predicted, **options
            )
        )

    def merits(self, metric: str, classes: Array | None) -> Floats:
        """Each row's part in the measure, with higher as better. Ranks stand in for the noisy parts of a log loss."""
        if classes is None:
            return -(np.abs(self.truth - self.predicted) ** (1 if metric == "mae" else 2))
        if metric in ("auc", "log-loss"):
            is_own = self.truth[:, None] == classes
            scores = np.multiply.outer(np.asarray(self.scores), [-1, 1]) if self.shares is None else self.shares
            ranks = (stats.rankdata(scores, axis=0) - 0.5) / len(scores) - 0.5
            return (ranks * (is_own - is_own.mean(axis=0))).sum(axis=1)
        return 1.0 * (self.truth == self.predicted)


class Estimate:
    """Held-out predictions of a model, and of the best constant on the same folds.

    `choices` has the parameters for each fold, which its own rows had no say in.
    """

    def __init__(
        self, model: Any, dataset: Dataset, folds: Folds, metric: str, choices: Sequence[dict[str, Any]] = ()
    ) -> None:
        self.metric, self.memo, self.held_out = metric, dataset.memo, folds.held_out
        self.classes: Array | None = None
        self.counts: Array | None = None
        if dataset.task == "classes":
            self.classes, self.counts = np.unique(dataset.y, return_counts=True)
        weight = np.ones(len(dataset.y)) if dataset.weight is None else dataset.weight
        splits = zip(folds.splits, choices or [{}] * len(folds.splits), strict=True)
        kept = [(train, test, choice) for (train, test), choice in splits if weight[train].any() and weight[test].any()]
        with warnings.catch_warnings(action="ignore"):  # They would repeat the fit's own.
            self.own = [
                self._held_out(clone(model).set_params(**choice), dataset, train, test, weight)
                for train, test, choice in kept
            ]
        self.constant = [self._constant(dataset.y, weight, train, test) for train, test, _ in kept]
        # A constant from the training rows alone errs against the held-out ones, and is too easy to beat.
        self.rival = [self._constant(dataset.y, weight, np.arange(len(weight)), test) for _, test, _ in kept]
        self.units = [folds.units[test] for _, test, _ in kept]

    def _held_out(self, model: Any, dataset: Dataset, train: Indices, test: Indices, weight: Floats) -> HeldOut:
        name = ("model__" if isinstance(model, Pipeline) else "") + "sample_weight"
        model.fit(dataset.X[train], dataset.y[train], **{name: None if dataset.weight is None else weight[train]})
        X, scores, shares = dataset.X[test], None, None
        if self.classes is not None and hasattr(model, "predict_proba"):
            shares = np.zeros((len(test), len(self.classes)))
            shares[:, np.searchsorted(self.classes, model.classes_)] = model.predict_proba(X)
        if self.classes is not None and len(self.classes) == 2:
            scores = model.decision_function(X) if shares is None else shares[:, 1]
        return HeldOut(dataset.y[test], weight[test], predictions(model, X, self.memo), scores, shares)

    def _constant(self, y: Array, weight: Floats, train: Indices, test: Indices) -> HeldOut:
        if self.classes is None:
            median = np.quantile(y[train], 0.5, weights=weight[train], method="inverted_cdf")
            guess = median if self.metric == "mae" else np.average(y[train], weights=weight[train])
            return HeldOut(y[test], weight[test], np.full(len(test), guess))
        totals = np.bincount(np.searchsorted(self.classes, y[train]), weight[train], len(self.classes))
        shares = np.tile(totals / totals.sum(), (len(test), 1))
        return HeldOut(y[test], weight[test], self.classes[shares.argmax(axis=1)], shares[:, -1], shares)

    def figures(self, metric: str, folds: list[HeldOut] | None = None) -> tuple[float, float]:
        """The mean over the folds, and its standard error."""
        with warnings.catch_warnings(action="ignore"):
            values = np.array([fold.measure(metric, self.classes, self.counts) for fold in folds or self.own])
            values = values[~np.isnan(values)]
            return float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else 0.0

    def pooled(self, name: str) -> Array:
        return np.concatenate([getattr(fold, name) for fold in self.own])

    @property
    def misses_a_class(self) -> bool:
        truth, predicted = self.pooled("truth"), self.pooled("predicted")
        return any(np.mean(predicted[truth == label] == label) < _MISSED for label in np.unique(truth))

    def _has_sure_lead(self) -> bool:
        """A one-sided t-test of the lead, in which the rows of one unit count as one observation."""
        pairs, weight = zip(self.own, self.rival, strict=True), self.pooled("weight")
        leads = [
            own.merits(self.metric, self.classes) - rival.merits(self.metric, self.classes) for own, rival in pairs
        ]
        if self.metric in ("balanced-accuracy", "f1"):
            codes = np.unique(self.pooled("truth"), return_inverse=True)[1]
            weight = weight / np.maximum(np.bincount(codes, weight), 1e-300)[codes]
            leads = [1.0 * (own.truth == own.predicted) - 1 / (codes.max() + 1) for own in self.own]
        units = np.unique(np.concatenate(self.units), return_inverse=True)[1]
        with warnings.catch_warnings(action="ignore"):
            sums = np.bincount(units, weight * np.concatenate(leads))
            return bool(stats.ttest_1samp(sums, 0, alternative="greater").pvalue < _CHANCE)

    def summary(self, is_balanced: bool) -> dict[str, Any]:
        plain = "mae" if self.classes is None else "balanced-accuracy" if is_balanced else "accuracy"
        (error, spread), (usual, _) = self.figures(plain), self.figures(plain, self.constant)
        (score, score_spread), (constant, _) = self.figures(self.metric), self.figures(self.metric, self.constant)
        is_ahead = score < constant if self.metric in _LOWER_IS_BETTER else score > constant
        found = {
            "error": error if self.classes is None else 1 - error,
            "standard_error": spread,
            "constant_error": usual if self.classes is None else 1 - usual,
            "is_balanced": is_balanced,
            "folds": len(self.own),
            "metric": self.metric,
            "score": score,
            "score_standard_error": score_spread,
            "constant_score": constant,
            "beats_constant": is_ahead and self._has_sure_lead(),
            "held_out": self.held_out,
        }
        if self.classes is None:
            everyone = HeldOut(*map(self.pooled, ("truth", "weight", "predicted")))
            with warnings.catch_warnings(action="ignore"):
                found["r2"] = everyone.measure("r2", None, None)
        else:
            found["classes"] = by_class(
                self.pooled("truth"), self.pooled("predicted"), self.classes, self.memo, self.pooled("weight")
            )
        return found


def by_class(truth: Array, predicted: Array, classes: Array, memo: Any, weight: Floats | None = None) -> dict[str, Any]:
    """Precision is the share of a class's predictions that are right. Recall is the share of its rows found."""
    weight, found = np.ones(len(truth)) if weight is None else weight, {}
    for label, name in zip(classes.tolist(), spelled(classes, memo), strict=True):
        is_true, is_named = truth == label, predicted == label
        right, named, present = (float(weight[each].sum()) for each in (is_true & is_named, is_named, is_true))
        found[name] = {
            "precision": right / named if named else None,
            "recall": right / present if present else None,
            "rows": int(is_true.sum()),
        }
    return found


def class_lines(classes: dict[str, Any], most: int = 12) -> str:
    def share(value: float | None) -> str:
        return "     -" if value is None else f"{value:6.1%}"

    lines = [
        f"precision {share(each['precision'])}  recall {share(each['recall'])}  {name} ({each['rows']:,} rows)".replace(
            "\n", " "
        )
        for name, each in list(classes.items())[:most]
    ]
    return "\n".join(lines + [f"and {len(classes) - most:,} more: see --json"] * (len(classes) > most))

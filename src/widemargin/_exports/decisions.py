"""A classifier inside scikit-learn's calibration, or behind a threshold: what its export computes."""

import warnings
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin._core.types import Array, Floats
from widemargin._exports.plan import Plan, check_answers, flattened


class Sigmoid(NamedTuple):
    slope: float
    offset: float


class Ramps(NamedTuple):
    """A line through these points, and level beyond them."""

    x: Floats
    y: Floats


Curve: TypeAlias = Sigmoid | Ramps


class Member(NamedTuple):
    """One model, and how its scores, or its own probabilities, become probabilities.

    That is by a curve for each, or by the softmax of the scores times `sharpness`. With neither, they are its own.
    """

    plan: Plan
    curves: tuple[Curve, ...] = ()
    sharpness: float | None = None
    reads_probabilities: bool = False

    def probabilities(self, rows: Floats) -> Floats:
        final, X = self.plan.final, self.plan.prepared(rows)
        values = (
            final.predict_proba(X)[:, -len(self.curves) :] if self.reads_probabilities else final.decision_function(X)
        )
        values = values.reshape(len(rows), -1)
        if self.sharpness is not None:
            return softmax(self.sharpness * (values if values.shape[1] > 1 else np.hstack([-values, values])), axis=1)
        shares = np.column_stack(
            [
                expit(curve.slope * own + curve.offset) if isinstance(curve, Sigmoid) else np.interp(own, *curve)
                for curve, own in zip(self.curves, values.T, strict=True)
            ]
        )
        shares = (
            np.hstack([1 - shares, shares])
            if len(self.curves) == 1
            else shares + (shares.sum(axis=1, keepdims=True) == 0)
        )
        return shares / shares.sum(axis=1, keepdims=True)


class Threshold(NamedTuple):
    """The class numbered `positive` is named where its probability, or its score, is at least `level`."""

    level: float
    positive: int
    is_probability: bool


@dataclass(frozen=True, eq=False)
class Decision:
    """The members' mean probabilities name the likeliest class, unless there is a threshold."""

    whole: Any
    members: list[Member]
    threshold: Threshold | None

    @property
    def first(self) -> Plan:
        return self.members[0].plan

    @property
    def is_calibrated(self) -> bool:
        return bool(self.members[0].curves) or self.members[0].sharpness is not None

    def answers(self, rows: Array) -> dict[str, Array]:
        """By the model itself."""
        methods = {"label": "predict", "scores": "decision_function", "probabilities": "predict_proba"}
        with warnings.catch_warnings(action="ignore"):
            return {
                name: getattr(self.whole, each)(rows.copy())
                for name, each in methods.items()
                if hasattr(self.whole, each)
            }


def exportable(model: Any) -> Plan | Decision:
    *front, final = _unwrapped(model)
    threshold = None
    if isinstance(final, FixedThresholdClassifier | TunedThresholdClassifierCV):
        check_answers(final)
        check_is_fitted(final)
        threshold, (*inner, final) = _threshold_of(final), _unwrapped(getattr(final, "estimator_", final.estimator))
        front += inner
    if isinstance(final, CalibratedClassifierCV):
        check_answers(final)
        check_is_fitted(final)
        found = Decision(
            model, [_member(front, each, final.classes_) for each in final.calibrated_classifiers_], threshold
        )
    elif threshold:
        found = Decision(model, [Member(Plan.of(make_pipeline(*front, final)))], threshold)
    else:
        return Plan.of(model)
    if found.first.encoder is not None or found.first.model.has_labels:
        raise ValueError("A calibration or a threshold cannot be exported around a table's model, or many labels.")
    return found


def _unwrapped(model: Any) -> list[Any]:
    *front, final = flattened(model) or [model]
    return [*front, *(_unwrapped(final.estimator) if type(final) is FrozenEstimator else [final])]


def _threshold_of(wrapper: Any) -> Threshold:
    is_probability = wrapper.response_method != "decision_function" and hasattr(wrapper, "predict_proba")
    if isinstance(wrapper, TunedThresholdClassifierCV):
        level, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        level, positive = is_probability / 2 if wrapper.threshold == "auto" else wrapper.threshold, wrapper.pos_label
    if len(classes := wrapper.classes_.tolist()) != 2:
        raise ValueError(f"{type(wrapper).__name__} needs a model of two classes, and this has {len(classes)}.")
    return Threshold(float(level), 1 if positive is None else classes.index(positive), is_probability)


def _member(front: list[Any], fitted: Any, classes: Array) -> Member:
    """Versions of scikit-learn calibrate a model's scores or its probabilities. A trial on some rows tells which."""
    inner = _unwrapped(fitted.estimator)
    own, first = Plan.of(make_pipeline(*inner)), fitted.calibrators[0]
    if own.model.n_classes != len(fitted.classes) or (own.model.has_pairs and not own.shows_votes):
        raise ValueError("A calibration cannot be exported if a member lacks a class, or scores pairs of classes.")
    if hasattr(first, "beta_"):
        member = Member(own, sharpness=float(first.beta_))
    elif hasattr(first, "a_"):
        member = Member(own, tuple(Sigmoid(-float(each.a_), -float(each.b_)) for each in fitted.calibrators))
    else:
        ramps = ((each.X_thresholds_, each.y_thresholds_) for each in fitted.calibrators)
        member = Member(own, tuple(Ramps(x.astype(np.float64), y.astype(np.float64)) for x, y in ramps))
    others = [member._replace(reads_probabilities=True)] if own.model.link and member.curves else []
    with warnings.catch_warnings(action="ignore"):
        expected = fitted.predict_proba((rows := own.sample_rows()).copy())
        for each in (member, *others):
            if np.allclose(each.probabilities(rows), expected, atol=1e-5):
                final = copy(own.final)  # It may have been fitted to the classes' numbers.
                final.classes_ = classes
                return each._replace(plan=Plan.of(make_pipeline(*front, *inner[:-1], final)))
    raise ValueError("This CalibratedClassifierCV computes its probabilities in a way that an export cannot follow.")

"""How far rows fall short of a fitted model's margin."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin._types import Floats, Matrix


def agreement_of_rows(model: Any, X: Matrix, y: Any) -> Floats:
    """y f(x) for two classes. For more, the same in the row's worst contest, so it is negative if the row is wrong."""
    classes, labels = model.classes_, np.asarray(y).ravel()
    is_own = labels[:, None] == classes
    if len(classes) == 2:
        return np.where(is_own[:, 1], 1, -1) * model.decision_function(X)
    if hasattr(model, "n_support_") and hasattr(model, "_scores"):
        first, second = np.triu_indices(len(classes), 1)
        scores = model._scores(X)
        return np.where(is_own[:, first], scores, np.where(is_own[:, second], -scores, np.inf)).min(axis=1)
    scores = model.decision_function(X)
    lead = np.where(is_own, scores, 0).sum(axis=1) - np.where(is_own, -np.inf, scores).max(axis=1)
    return lead / 2 if hasattr(model, "support_") else lead  # Against the rest, the margins lie at +1 and -1.


def slack_of_rows(model: Any, X: Matrix, y: Any) -> Floats:
    """At least 1 on each misclassified row. For regression, the distance from the tube."""
    if is_classifier(model):
        return np.maximum(0, 1 - agreement_of_rows(model, X, y))
    return np.maximum(0, np.abs(np.ravel(y) - model.predict(X)) - getattr(model, "epsilon", 0.0))

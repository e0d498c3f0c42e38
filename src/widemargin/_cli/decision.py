"""How the command turns a model's answers into predictions."""

from collections.abc import Mapping
from typing import Any

from widemargin._core.types import Array, Matrix


def predictions(model: Any, X: Matrix, memo: Mapping[str, Any]) -> Array:
    """A "threshold" is the probability above which the second class is named. "priors" divide the probabilities."""
    if (threshold := memo.get("threshold")) is not None:
        return model.classes_[1 * (model.predict_proba(X)[:, 1] > threshold)]
    if (priors := memo.get("priors")) is not None:
        shares = [priors[label] for label in model.classes_.tolist()]
        return model.classes_[(model.predict_proba(X) / shares).argmax(axis=1)]
    return model.predict(X)

"""One fold of a search: its earlier pipeline steps fitted once, and its rows ready for any number of final fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from widemargin._inputs import row_weights
from widemargin._types import Floats, Indices, Matrix


def final_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, and that step."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    prefix, step = final_step(estimator.steps[-1][1])
    return f"{estimator.steps[-1][0]}__{prefix}", step


def earlier_steps(estimator: Any) -> list[tuple[str, Any]]:
    if not isinstance(estimator, Pipeline):
        return []
    name, last = estimator.steps[-1]
    inner = earlier_steps(last)
    return [*estimator.steps[:-1], *([(name, Pipeline(inner))] if inner else [])]


def rows_of(data: Any, index: Indices) -> Any:
    return None if data is None else _safe_indexing(data, index)


@dataclass(frozen=True, eq=False)
class Fold:
    """`X`, `y` and `weight` are for the final step. Without earlier steps they are all the rows, of which those held
    out have weight zero, so nothing is copied and the folds can share kernel values."""

    X: Matrix
    y: Any
    weight: Floats | None
    front: Pipeline | None
    scored: dict[str, tuple[Indices, Matrix]]

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Matrix,
        y: Any,
        train: Indices,
        scored: Mapping[str, Indices],
        fit_params: Mapping[str, Any],
    ) -> "Fold":
        steps, weight_name = earlier_steps(estimator), final_step(estimator)[0] + "sample_weight"
        weight = fit_params.get(weight_name)
        if not steps:
            counts = np.bincount(train, minlength=len(y)) * row_weights(weight, len(y))
            return cls(X, y, counts, None, {name: (index, rows_of(X, index)) for name, index in scored.items()})

        def rows(index: Indices) -> Matrix:
            return np.asarray(X)[np.ix_(index, train)] if get_tags(estimator).input_tags.pairwise else rows_of(X, index)

        own = {
            name: rows_of(value, train) if np.shape(value)[:1] == (len(y),) else value
            for name, value in fit_params.items()
            if name != weight_name
        }
        front = clone(Pipeline(steps))
        transformed = front.fit_transform(rows(train), rows_of(y, train), **own)
        prepared = {name: (index, front.transform(rows(index))) for name, index in scored.items()}
        return cls(
            transformed,
            rows_of(y, train),
            None if weight is None else row_weights(weight, len(y))[train],
            front,
            prepared,
        )

    def assembled(self, name: str, model: Any) -> Any:
        """The whole fitted estimator, with `model` as its last step."""
        return model if self.front is None else Pipeline([*self.front.steps, (name, model)])

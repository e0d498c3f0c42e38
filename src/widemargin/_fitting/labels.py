"""What a fit of many labels adds to their problems: the labels that are constant, and probabilities for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.inputs import from_tensor, is_label_matrix, label_matrix
from widemargin._core.limits import Limits
from widemargin._fitting.calibration import calibrate
from widemargin._fitting.jobs import Outcome
from widemargin._fitting.recipe import Fit, Recipe
from widemargin._fitting.training import TrainingSet
from widemargin._models.links import Link
from widemargin._models.model import Budget
from widemargin._problems.form import Form
from widemargin._problems.judge import Judge
from widemargin._problems.margin_loss import loss_on

# Log odds whose probability is exactly 1 in float64. Infinite ones would be refused by scikit-learn's metrics.
_CERTAIN = 750.0
_MOST_LISTED = 10


def plain_labels(y: Any) -> Any:
    """A 0/1 matrix of nullable or mixed columns as integers, since scikit-learn's metrics take it for objects."""
    y = from_tensor(y, "y")
    if is_label_matrix(y) and not sp.issparse(y) and np.asarray(y).dtype == object:
        with suppress(ValueError):  # Anything else is for a fit or a metric to take or refuse.
            return label_matrix(y, len(y)).astype(np.int64)
    return y


def varying(data: TrainingSet) -> list[int]:
    """The labels that have a problem to solve: some rows have them, and some do not."""
    return np.flatnonzero(~data.is_constant_label).tolist()


def merged(data: TrainingSet, solved: Sequence[Outcome], form: Form, tol: float) -> list[Outcome]:
    """An outcome for every label, given those of the `varying` ones."""
    rest = iter(solved)
    return [
        _constant(data, label, form, tol) if is_constant else next(rest)
        for label, is_constant in enumerate(data.is_constant_label)
    ]


def constant_labels_remark(data: TrainingSet) -> str | None:
    if not data.has_labels or not (labels := np.flatnonzero(data.is_constant_label).tolist()):
        return None
    listed = ", ".join(map(str, labels[:_MOST_LISTED])) + ", ..." * (len(labels) > _MOST_LISTED)
    return (
        f"{len(labels)} of the {data.n_classes} labels {'is' if len(labels) == 1 else 'are'} the same in all training "
        f"rows, and will be predicted as that constant: {listed}."
    )


def calibrate_each(fit: Fit, recipe: Recipe, data: TrainingSet, limits: Limits, budget: Budget) -> Fit:
    """Give each label the sigmoid that it would get alone."""
    table, remark = np.tile([_CERTAIN, 0.0], (data.n_classes, 1)), fit.remark
    for label in varying(data):
        alone = calibrate(Fit(fit.model.of_label(label), [0]), recipe, data.alone(label), limits, budget)
        table[label], remark = alone.model.calibration, alone.remark or remark
    return fit._replace(model=replace(fit.model, link=Link.PLATT, calibration=table), remark=remark)


def _constant(data: TrainingSet, label: int, form: Form, tol: float) -> Outcome:
    """All rows on the margin, or past all doubt. The intercept is free, as nothing else would do."""
    sign = np.array([1.0 if len(data.members[label]) else -1.0])
    on_one_row = loss_on(sign, np.array([data.total_weight]), 1.0, form)
    score = sign if on_one_row.at(sign)[0, 0] == 0 else _CERTAIN * sign
    certificate = Judge(tol, on_one_row.exact_total(score, 0 * score)).certificate()
    return Outcome(np.zeros(data.shape[1]), float(score[0]), 0.0, certificate, 0, None, np.zeros(0), is_constant=True)

"""What to tell the user about a machine that has no margin, or is optimal and still of no use."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms

from widemargin._core.errors import NotSeparableError
from widemargin._core.inputs import as_dense
from widemargin._fitting.answers import Answers
from widemargin._fitting.jobs import NoMargin
from widemargin._fitting.recipe import Data
from widemargin._fitting.tasks import Task
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Model, Rule

# gamma times the mean squared distance between rows, below which a kernel is flat and above which it is saturated.
_FLAT, _SATURATED = 0.02, 100
# Scores hardly vary if, on so many rows, they span less than this. The last is the rounding of an objective.
_SOME_ROWS, _FLAT_SCORES, _ROUNDING = 1000, 1e-3, 1e-14


def no_margin(
    proof: NoMargin, task: Task, data: Data, nu: float | None, has_intercept: bool, kernel: Any
) -> ValueError:
    """The caller's own kernel values are already rounded. A nu machine's proof rests on any kernel's."""
    assert data.classes is not None
    is_rounded = kernel.is_given or (nu is not None and kernel.name != "linear")
    sides = task.sides(data.classes) + (", to the precision of the kernel's values" if is_rounded else "")
    if nu is not None:
        advice = "Raise nu." if kernel.name == "linear" else "Raise nu, or scale the columns if their sizes differ."
        return ValueError(f"nu={nu} gives w = 0 for {sides}: they overlap in more than that fraction. {advice}")
    weights = np.bincount(proof.rows, proof.weights, data.shape[0]).astype(np.float64)
    heaviest = np.sort(np.argsort(-weights, kind="stable")[: min(6, int(np.count_nonzero(weights)))])
    where = (
        "" if proof.point is None else f", at {np.array2string(proof.point, precision=6, threshold=6, separator=', ')}"
    )
    reason = (
        f"their convex hulls meet{where}" if has_intercept else "no hyperplane through the origin lies between them"
    )
    return NotSeparableError(
        f"There is no hard margin between {sides}: {reason}. The proof is in hull_weights, "
        f"whose heaviest rows are {heaviest.tolist()}. Use a finite C.",
        weights,
        proof.point,
    )


def advice_if_stalled(rule: Rule, nu: float | None, answers: Answers) -> str | None:
    if answers.has_no_direction:
        return (
            "The origin lies among the rows, so w = 0 to the precision of the kernel's values, and predictions are "
            "noise. Use kernel='rbf', or do not centre the columns."
        )
    if nu is not None and rule != Rule.VALUE:
        return "The margin is so narrow that w is lost in rounding, and predictions may be noise. Raise nu."
    return None


def degeneracy(model: Model, data: TrainingSet, answers: Answers, nu: float | None) -> str | None:
    classifies = model.classes is not None
    may_be_constant = model.support_vectors is not None and not (classifies and model.kernel is None)
    if may_be_constant and answers.is_constant:
        if classifies or np.ptp(data.target) > 0:
            return f"The model is constant: it predicts the same for every training row. {_cause(model, data, nu)}"
    elif classifies and nu is None and answers.is_saturated:
        return (
            "Every row is a support vector at its bound, so the model only compares the classes' means. "
            "C is too small for the scale of these data: raise it."
        )
    return None


def zero_weights(model: Model, data: Data) -> str | None:
    """Weights are zero to rounding if the certificate cannot tell them from zero, and the scores hardly vary."""
    if model.weights is None or not model.is_proved or model.rule == Rule.NOVELTY:
        return None
    squares, proofs = row_norms(model.weights, squared=True), model.certificates
    is_zero = squares <= [2 * (each.primal - each.dual) + _ROUNDING * each.primal for each in proofs]
    enough = np.any if model.rule == Rule.LABELS else np.all
    if not enough(is_zero):
        return None
    # A regression's scores have the unit of its targets, which its mean loss shows.
    flat = _FLAT_SCORES * (proofs[0].primal / (model.C or 1.0) / data.total_weight if model.classes is None else 1.0)
    if isinstance(data, TrainingSet):
        is_zero &= ~data.is_constant_label if data.has_labels else np.ptp(data.target) > 0
        some = data.rows.take(slice(None, None, 1 + len(data.rows) // _SOME_ROWS))
        is_zero[is_zero] = [np.ptp(some.dot(w)) <= flat for w in as_dense(model.weights[is_zero])]
    else:
        is_zero &= squares * data.variance <= flat**2
    if not enough(is_zero):
        return None
    whose = f" of labels {np.flatnonzero(is_zero)[:20].tolist()}" if model.rule == Rule.LABELS else ""
    cure = "Lower epsilon" if model.classes is None else "Give a rare class more weight, with class_weight='balanced'"
    return (
        f"The model{whose} is constant: its weights are zero to rounding, so its scores are noise and rank nothing. "
        f"No hyperplane does better under this loss. {cure}, or use other columns or a kernel."
    )


def _cause(model: Model, data: TrainingSet, nu: float | None) -> str:
    if len(model.support) == 0:
        return "Every target lies inside the tube: lower epsilon, or rescale y."
    if (kernel := model.kernel) is not None and kernel.name in ("rbf", "laplacian", "poly", "sigmoid"):
        reach = kernel.gamma * 2 * float(data.rows.squared_norms.mean())
        if reach < _FLAT:
            return f"At gamma={kernel.gamma:.3g} the kernel is nearly constant: scale the columns, or raise gamma."
        if reach > _SATURATED:
            return f"At gamma={kernel.gamma:.3g} the kernel is saturated: scale the columns, or lower gamma."
    return (
        "nu is probably too large: lower it."
        if nu and model.classes is not None
        else "C is probably too small: raise it."
    )

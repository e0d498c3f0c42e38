"""Judging a linear model that keeps no multipliers. The lower bound comes from solving its problem again."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin._certify.machines import twin_of
from widemargin._certify.match import check_match
from widemargin._core.certificate import Certificate
from widemargin._core.exact import SUM_ERROR
from widemargin._core.inputs import row_weights
from widemargin._core.limits import Limits
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.base import Estimator
from widemargin._estimators.linear_svm import LinearSVC
from widemargin._estimators.logistic import LogisticRegression
from widemargin._estimators.parameters import check_parameters, column_terms
from widemargin._estimators.parts import model_of
from widemargin._fitting.hyperplanes import Hyperplanes
from widemargin._fitting.training import TrainingSet
from widemargin._models.links import Link
from widemargin._problems.judge import Bound, Judge
from widemargin._problems.losses import forms
from widemargin._problems.measure import objective
from widemargin._problems.problem import Problems

# The problem is solved again to this share of the tolerance, in at most so many rounds.
_SHARE_OF_TOL, _MAX_ROUNDS = 0.1, 1000


class _LiblinearHyperplanes(Hyperplanes):
    """Against the rest, LIBLINEAR weighs only the one class."""

    def problems(self, data: TrainingSet) -> Problems:
        problems = super().problems(data)

        def state(number: int) -> tuple[None, Any]:
            loss = problems.state(number)[1]
            return None, replace(loss, weight=np.where(loss.target > 0, data.weight, data.sample_weight))

        return replace(problems, state=state) if len(problems) > 1 else problems


def has_only_hyperplanes(estimator: Any) -> bool:
    settings = getattr(estimator, "__dict__", {})
    is_special = settings.get("penalty") == "l1" or settings.get("multi_class") == "crammer_singer"
    is_special |= isinstance(estimator, LinearSVC) and bool(column_terms(estimator))
    is_special |= settings.get("loss") in forms() and not forms()[settings["loss"]].is_piecewise
    return _is_named(estimator, "LogisticRegression") or (_is_named(estimator, "LinearSVC") and is_special)


def certify_hyperplanes(estimator: Any, X: Matrix, y: Any, sample_weight: Any, tol: float | None) -> list[Certificate]:
    check_is_fitted(estimator)
    is_ours, model = isinstance(estimator, Estimator), model_of(estimator)
    twin, recipe = _stated(estimator, y, sample_weight)
    twin.fit_intercept = recipe.centres_rows  # It now only reads the data.
    data = twin._training_set(X, y, sample_weight)
    check_match(estimator, data)
    tol = tol or (estimator.tol if is_ours else None) or recipe.default_tol
    with warnings.catch_warnings(action="ignore"):
        solved = recipe.fit(replace(data, is_trial=True), Limits(_SHARE_OF_TOL * tol, _MAX_ROUNDS), model).model
    weights, intercepts = np.ascontiguousarray(model.normals), np.ravel(model.intercepts).astype(np.float64)
    theta, certificates = np.column_stack([weights, np.broadcast_to(intercepts, len(weights))]), []
    for number, found in enumerate(solved.certificates):
        certificates.append(
            Judge(tol, _objective(recipe, data, theta, number), Bound(found.dual, SUM_ERROR * found.dual)).certificate()
        )
    return certificates


def _is_named(estimator: Any, part: str) -> bool:
    return any(part in kind.__name__ for kind in type(estimator).__mro__)


def _stated(estimator: Any, y: Any, sample_weight: Any) -> tuple[Any, Hyperplanes]:
    """An estimator of ours that reads the data as this one did, and the problem that it solved."""
    if _is_named(estimator, "LinearSVC"):
        twin = twin_of(estimator)
        if not isinstance(estimator, Estimator) and twin.multi_class == "crammer_singer":
            twin.penalty = "l2"  # scikit-learn ignores it.
        recipe = twin._recipe()
        is_foreign = recipe.penalty.l1 and not isinstance(estimator, Estimator)
        return twin, _LiblinearHyperplanes(**vars(recipe)) if is_foreign else recipe

    settings, model = vars(estimator), model_of(estimator)
    if (
        model.n_classes > 2
        and not model.has_labels
        and (settings.get("multi_class") == "ovr" or model.link == Link.SIGMOIDS)
    ):
        raise ValueError("certify covers multinomial models. For one against the rest, certify each class's own model.")
    if settings.get("penalty") == "firth":
        raise ValueError("Firth's objective is not convex, so no gap can be proved. inference checks that it is flat.")
    known = (
        "penalty",
        "alpha",
        "C",
        "l1_ratio",
        "fit_intercept",
        "class_weight",
        "reduction",
        "penalty_factor",
        "bounds",
    )
    twin = LogisticRegression(**{name: settings[name] for name in known if name in settings})
    if "l1_ratio_" in settings:  # It chose by cross-validation. scikit-learn 1.10 keeps alpha_ in place of C_.
        for name in ("l1_ratio", "C" if "C_" in settings else "alpha"):
            setattr(twin, name, np.ravel(settings[f"{name}_"])[0])
    elif "C" not in settings:  # skglm weighs the penalty against the mean loss.
        twin.alpha *= row_weights(sample_weight, len(y)).sum()
    check_parameters(twin, twin._rules)
    recipe = twin._recipe()
    if settings.get("solver") == "liblinear" and twin.fit_intercept and not isinstance(estimator, Estimator):
        scaling = 1.0 if settings["intercept_scaling"] == "deprecated" else float(settings["intercept_scaling"])
        return twin, replace(recipe, penalty=replace(recipe.penalty, intercept_scaling=scaling))
    return twin, recipe


def _objective(recipe: Hyperplanes, data: TrainingSet, theta: Floats, number: int) -> Bound:
    problem, scale = recipe.problems(data)[number], recipe.objective_scale(data)
    if data.has_labels and data.is_constant_label[number]:  # Its intercept is free, whatever the settings.
        problem = replace(problem, penalty=replace(problem.penalty, intercept_scaling=math.inf))
    own = theta[number : number + problem.loss.n_scores].T
    return Bound(*(each / scale for each in objective(problem, own[:-1], own[-1])))

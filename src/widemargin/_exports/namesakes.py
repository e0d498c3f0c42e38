"""A linear model as an instance of scikit-learn's own class, for tools that look at the class."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectFromModel
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from widemargin._core.docstrings import documented
from widemargin._core.originals import original
from widemargin._core.types import Floats
from widemargin._estimators.base import Estimator
from widemargin._estimators.discriminant import LinearDiscriminantAnalysis
from widemargin._estimators.logistic import LogisticRegression
from widemargin._estimators.perceptron import Perceptron
from widemargin._exports.plan import best_of, check_own, flattened
from widemargin._models.links import Link
from widemargin._models.model import Rule

_SETTINGS = (
    "C",
    "epsilon",
    "loss",
    "fit_intercept",
    "class_weight",
    "alpha",
    "eta0",
    "shrinkage",
    "priors",
    "n_components",
)
_OF_DISCRIMINANT = ("priors_", "means_", "xbar_", "scalings_", "explained_variance_ratio_")


@documented
def to_sklearn(model: Any) -> Any:
    """Give a linear model as a fitted estimator of scikit-learn's, with the same scores and predictions.

    `LinearSVC`, `LinearSVR`, `LogisticRegression`, `Perceptron` and `LinearDiscriminantAnalysis` become their
    namesakes. `LogisticRegressionCV` becomes a `LogisticRegression`, and a machine with the linear kernel a `LinearSVC`
    or `LinearSVR`. Pairs of classes come in a `OneVsOneClassifier`, and many labels in a `OneVsRestClassifier`.
    An SVM's calibrated probabilities do not carry over. A model whose scores would change is refused, as under
    `decision_function_shape='ovo'`, and so is one with a part of ours that scikit-learn lacks.

    Parameters
    ----------
    model : estimator
        A fitted linear model of widemargin's: alone, as a search's best model, or anywhere inside scikit-learn's
        pipelines and wrappers.

    Returns
    -------
    estimator
        A copy that shares nothing with `model`. A pipeline stays a pipeline.

    Examples
    --------
    >>> from widemargin import LinearSVC, to_sklearn
    >>> twin = to_sklearn(LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]))
    >>> type(twin).__module__, twin.predict([[3.5]]).tolist()
    ('sklearn.svm._classes', [1])
    """
    if isinstance(model := best_of(model), Estimator) or not isinstance(model, BaseEstimator):
        return _converted(model)
    if isinstance(model, Pipeline):
        flattened(model)  # It refuses a subclass that answers in its own way.
    check_is_fitted(model)
    twins = {id(part): _twin_within(part, holders) for part, holders in _parts_of_ours(model, (), set())}
    if not twins:
        raise ValueError(f"Only widemargin's estimators can be exported, and {model!r} holds none.")
    return copy.deepcopy(model, twins)


def _parts_of_ours(value: Any, holders: tuple[Any, ...], seen: set[int]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each with the estimators that it lies in."""
    if id(value) in seen or isinstance(value, type | str | int | float):
        return
    seen.add(id(value))
    if isinstance(value, BaseEstimator) and any(kind.__module__ == "widemargin" for kind in type(value).__mro__):
        yield value, holders
        return
    if isinstance(value, BaseEstimator) or type(value).__module__.startswith("sklearn"):
        value, holders = getattr(value, "__dict__", ()), (*holders, value)
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _parts_of_ours(part, holders, seen)


def _twin_within(part: Any, holders: tuple[Any, ...]) -> Any:
    if hasattr(part, "best_estimator_"):
        return to_sklearn(part)
    if not isinstance(part, Estimator):
        raise ValueError(f"scikit-learn has nothing like this model's {type(part).__name__}. Use save, or an export.")
    if not part.__sklearn_is_fitted__():  # A wrapper's template.
        return _unfitted(part)
    twin, wrappers = _converted(part), [each for each in holders if not isinstance(each, Pipeline)]
    needed = "coef_" if any(isinstance(each, SelectFromModel) for each in wrappers) else "predict_proba"
    if wrappers and hasattr(part, needed) and not hasattr(twin, needed):
        raise ValueError(f"{type(wrappers[0]).__name__} may use the {needed} of {part!r}, which would not carry over.")
    return twin


def _converted(model: Any) -> Any:
    check_own(model)
    fitted = model._model
    if fitted.has_pairs and model.decision_function_shape == "ovo":
        raise ValueError("scikit-learn's linear models have no scores for pairs. Set decision_function_shape='ovr'.")
    if fitted.kernel is not None or fitted.rule == Rule.NOVELTY:
        raise ValueError(
            f"to_sklearn needs a linear classifier or regressor. For {model!r}, use export_onnx or export_c."
        )
    weights = fitted.normals
    intercepts = np.broadcast_to(np.ravel(fitted.intercepts), len(weights))
    if not (fitted.has_labels or fitted.has_pairs or (fitted.link == Link.SIGMOIDS and len(weights) > 1)):
        return _namesake(model, weights, intercepts, fitted.classes)

    sign = -1 if fitted.has_pairs else 1  # There, a pair's second class is the positive one.
    members = [
        _namesake(model, sign * w[None], sign * b[None], np.arange(2)) for w, b in zip(weights, intercepts, strict=True)
    ]
    whole = (OneVsOneClassifier if fitted.has_pairs else OneVsRestClassifier)(_unfitted(model))
    whole.estimators_, whole.classes_, whole.n_features_in_ = members, np.array(fitted.classes), weights.shape[1]
    if fitted.has_pairs:
        whole.pairwise_indices_ = None
        for member in members:  # The whole hands them arrays.
            vars(member).pop("feature_names_in_", None)
    else:
        targets = np.eye(len(weights), dtype=int) if fitted.has_labels else whole.classes_
        whole.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(
            sp.csr_matrix(targets) if fitted.has_sparse_labels else targets
        )
    return _with_names(whole, model)


def _unfitted(model: Any) -> Any:
    if isinstance(model, Perceptron):
        twin = original("Perceptron")(penalty=model.penalty, l1_ratio=model.l1_ratio)
    elif isinstance(model, LinearDiscriminantAnalysis):
        twin = original("LinearDiscriminantAnalysis")()
    elif type(model)._model.link is not None:
        ratio = getattr(model, "_l1_share", 0.0)
        twin = original("LogisticRegression")(**({"l1_ratio": ratio, "solver": "saga"} if ratio else {}))
    elif model._model.rule == Rule.VALUE:
        twin = original("LinearSVR")()
    else:
        twin = original("LinearSVC")(
            loss="hinge", **{name: vars(model)[name] for name in ("penalty", "multi_class") if name in vars(model)}
        )
    names = vars(model).keys() & vars(twin)
    settings = {name: copy.deepcopy(vars(model)[name]) for name in _SETTINGS if name in names}
    if isinstance(model, LogisticRegression):  # scikit-learn has `alpha` from 1.10, and takes it or `C`.
        del settings["C"]
        settings |= {"alpha": 1 / model._loss_weight} if "alpha" in names else {"C": model._loss_weight}
    return twin.set_params(**settings)


def _namesake(model: Any, weights: Floats, intercepts: Floats, classes: Any) -> Any:
    twin = _unfitted(model)
    twin.coef_, twin.intercept_ = np.array(weights[0] if classes is None else weights), np.array(intercepts, np.float64)
    twin.n_features_in_ = weights.shape[1]
    if classes is not None:
        twin.classes_ = np.array(classes)
    if isinstance(model, LinearDiscriminantAnalysis) and hasattr(model, "scalings_"):
        vars(twin).update({name: np.array(getattr(model, name)) for name in _OF_DISCRIMINANT})
        twin._max_components = twin._n_features_out = model.scalings_.shape[1]
    return _with_names(twin, model)


def _with_names(twin: Any, model: Any) -> Any:
    if hasattr(model, "feature_names_in_"):
        twin.feature_names_in_ = model.feature_names_in_.copy()
    return twin

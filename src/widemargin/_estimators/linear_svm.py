"""The linear machines with LIBLINEAR's parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from widemargin._core.docstrings import documented
from widemargin._estimators.base import ModelField
from widemargin._estimators.classifier import Classifier, SparseCoefficients
from widemargin._estimators.convex import ConvexEstimator
from widemargin._estimators.parameters import (
    FINITE_C,
    Allowed,
    column_terms,
    loss_named,
    one_of,
    wants_probabilities,
)
from widemargin._estimators.regressor import Regressor
from widemargin._fitting.hyperplanes import Hyperplanes
from widemargin._fitting.machine import Machine
from widemargin._fitting.recipe import Data, Fit
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.losses import forms
from widemargin._problems.losses.hinge import HINGE
from widemargin._problems.penalty import Penalty


class LinearMachine(ConvexEstimator):
    support_ = ModelField("support")
    dual_coef_ = ModelField("multipliers")

    @property
    def _ridge(self) -> Penalty:
        return Penalty(intercept_scaling=float(self.intercept_scaling or math.inf) if self.fit_intercept else 0.0)

    def _machine(self, **settings: Any) -> Machine:
        rule, is_mean = type(self)._model.rule, self.reduction == "mean"
        return Machine(rule, forms()[self.loss], self._ridge, self.C, is_mean, budget=self._budget, **settings)


@documented
class LinearSVC(SparseCoefficients, Classifier, LinearMachine):
    """A linear support vector classifier, with one hyperplane for each class against the rest.

    For two classes, labelled y = 1 and y = -1, it finds the score `f(x) = w.x + b` that minimises::

        ||w||^2 / 2 + C sum(max(0, 1 - y f(x))^2)

    The first term widens the margin, the band where scores lie between -1 and 1. The second charges each row that falls
    inside it or on the wrong side. With more classes, the one with the highest score wins.

    `penalty_factor` and `bounds` need the squared hinge, and the model then has no `support_` or `dual_coef_`.

    If y is a 0/1 matrix, each of its columns is a label with a hyperplane of its own, and a row gets all the labels
    whose scores are positive. Such a model has no `support_` or `dual_coef_`.

    Parameters
    ----------
    penalty : {'l2', 'l1'}
        'l1' puts `||w||_1` in place of the first term, which makes the weights of the least useful columns exactly
        zero. It needs the squared hinge and a finite C, and the model has no `support_` or `dual_coef_`.
    loss : {'squared_hinge', 'hinge'}
        Whether a row's shortfall from the margin is squared, as above, or not, as in `SVC`.
    dual : bool or 'auto'
        Ignored, since the solver is chosen from the data. Accepted for compatibility with scikit-learn.
    C : float
        The weight of the training loss against the penalty on w. A larger C fits the training rows more closely.
        `np.inf` is the hard margin, which no row may violate; if the classes allow none, `fit` raises
        `NotSeparableError`.
    multi_class : {'ovr', 'crammer_singer'}
        'ovr' fits each class against the rest. 'crammer_singer' fits all together, with one hinge for each row: its own
        class should outscore every other by 1. That model ignores `loss`, needs the L2 penalty and a finite C, and has
        one certificate and no `support_` or `dual_coef_`.

    Attributes
    ----------
    classes_, certificate_, certificates_, coef_, intercept_, hyperplane_, margin_, support_, dual_coef_, n_iter_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> X, y = [[0], [1], [3], [4]], ["low", "low", "high", "high"]
    >>> model = LinearSVC(C=float("inf")).fit(X, y)
    >>> model.predict([[2.5]]).tolist(), round(model.margin_, 6)
    (['high'], 1.0)
    """

    __module__ = "widemargin"

    _rules: ClassVar[Mapping[str, Allowed]] = {
        "loss": loss_named(one_sided=True),
        "penalty": Allowed(one_of("l1", "l2").accepts, "'l1' or 'l2' (for the elastic net, use LogisticRegression)"),
    }
    _takes_labels = True

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float | None = None,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = 1000,
        probability: bool = False,
        reduction: str = "sum",
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        self._set_parameters(locals())

    def _recipe(self) -> Machine | Hyperplanes:
        if terms := column_terms(self):
            return self._by_column(terms)
        if self.multi_class == "crammer_singer":
            return self._joint()
        if self.penalty == "l1":
            return self._sparse()
        if forms()[self.loss].is_piecewise:
            return self._machine(calibrates=wants_probabilities(self))
        if math.inf == self.C:
            raise ValueError(f"There is no hard margin (C=np.inf) with loss={self.loss!r}. Use a finite C.")
        return Hyperplanes(forms()[self.loss], self._ridge, **self._common_settings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class != "crammer_singer"
        return tags

    def _by_column(self, terms: dict[str, Any]) -> Hyperplanes:
        if not forms()[self.loss].ridge or self.multi_class == "crammer_singer" or math.inf == self.C:
            raise ValueError(
                "penalty_factor and bounds need loss='squared_hinge', multi_class='ovr' and a finite C. "
                f"Got loss={self.loss!r}, multi_class={self.multi_class!r} and C={self.C:g}."
            )
        penalty = replace(self._ridge, l1=float(self.penalty == "l1"), l2=float(self.penalty == "l2"), **terms)
        return Hyperplanes(forms()[self.loss], penalty, **self._common_settings)

    def _joint(self) -> Hyperplanes:
        if self.penalty == "l1":
            raise ValueError(
                "multi_class='crammer_singer' needs penalty='l2'. For penalty='l1', use multi_class='ovr'."
            )
        if math.inf == self.C:
            raise ValueError("multi_class='crammer_singer' needs a finite C. For a hard margin, use multi_class='ovr'.")
        return Hyperplanes(HINGE, self._ridge, joint=CrammerSinger, **self._common_settings)

    def _sparse(self) -> Hyperplanes:
        if not forms()[self.loss].ridge:
            raise ValueError(
                f"The combination of penalty='l1' and loss={self.loss!r} is not supported. "
                "Use loss='squared_hinge', or penalty='l2'."
            )
        if math.inf == self.C:
            raise ValueError("There is no hard margin (C=np.inf) with penalty='l1'. Use a finite C, or penalty='l2'.")
        return Hyperplanes(forms()[self.loss], replace(self._ridge, l1=1.0, l2=0.0), **self._common_settings)

    @property
    def _common_settings(self) -> dict[str, Any]:
        is_mean, calibrates = self.reduction == "mean", wants_probabilities(self)
        return {"C": float(self.C), "is_mean": is_mean, "calibrates": calibrates, "budget": self._budget}


@documented
class LinearSVR(Regressor, LinearMachine):
    """Linear support vector regression.

    It finds the function `f(x) = w.x + b` that minimises::

        ||w||^2 / 2 + C sum(max(0, |y - f(x)| - epsilon))

    Errors up to `epsilon` cost nothing. Larger ones cost their size rather than its square, so outliers have little
    pull.

    Parameters
    ----------
    loss : {'epsilon_insensitive', 'squared_epsilon_insensitive'}
        Whether the part of an error beyond `epsilon` counts as it is, as above, or squared.
    dual : bool or 'auto'
        Ignored, since the solver is chosen from the data. Accepted for compatibility with scikit-learn.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights w.
    intercept_, certificate_, certificates_, support_, dual_coef_, n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from widemargin import LinearSVR
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 100, 7, 9]  # A line, and one outlier.
    >>> model = LinearSVR(C=10).fit(X, y)
    >>> model.coef_.round(3), model.intercept_.round(3)
    (array([2.]), array([1.]))
    """

    __module__ = "widemargin"

    _rules: ClassVar[Mapping[str, Allowed]] = {
        "loss": loss_named(one_sided=False),
        **FINITE_C,
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float | None = None,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int | None = 1000,
        reduction: str = "sum",
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _recipe(self) -> Machine:
        return self._machine(epsilon=self.epsilon)

    def _keep(self, fit: Fit, data: Data) -> None:
        super()._keep(fit, data)
        self.coef_ = fit.model.weights[0]  # A vector, as in scikit-learn.

"""Logistic regression."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._estimators.classifier import Classifier, SparseCoefficients
from widemargin._estimators.convex import ConvexEstimator
from widemargin._estimators.parameters import (
    DEPRECATED,
    FRACTION,
    INTEGER,
    NONE,
    NOT_NEGATIVE,
    POSITIVE,
    RULES,
    Allowed,
    column_terms,
    one_of,
)
from widemargin._fitting.firth import Firth
from widemargin._fitting.hyperplanes import Hyperplanes
from widemargin._fitting.recipe import Data, Fit, has_labels
from widemargin._models.links import Link
from widemargin._models.model import Model, Rule
from widemargin._problems.losses.logistic import LOGISTIC
from widemargin._problems.penalty import Penalty
from widemargin._problems.softmax import Softmax


@documented
class LogisticRegression(SparseCoefficients, Classifier, ConvexEstimator):
    """Logistic regression with an L2, L1 or elastic-net penalty, multinomial for more than two classes.

    For two classes, labelled y = 1 and y = -1, it finds the log odds `f(x) = w.x + b` that minimise::

        r ||w||_1 + (1 - r) ||w||^2 / 2 + C sum(log(1 + exp(-y f(x))))

    Here r is `l1_ratio`. Above its default of 0, the weights of the least useful columns are exactly zero.

    With more classes, each has its own w and b, and the probabilities are the softmax of their scores. The intercept is
    never penalised. If y is a 0/1 matrix, each of its columns is a label with a model of two classes to itself.

    Parameters
    ----------
    penalty : {'deprecated', 'l2', 'l1', 'elasticnet', 'firth', None}
        The older way to choose the penalty. The default, named as in scikit-learn, leaves the choice to `l1_ratio`, as
        'elasticnet' does. 'l2' and 'l1' overrule it, and None is the same as `C=np.inf`. 'firth' is Firth's fit of two
        classes, which is finite under separation and has less bias than maximum likelihood. C plays no part in it.
    alpha : float
        `1 / C`, the weight of the penalty against the training loss, as in scikit-learn 1.10. 0 is maximum likelihood.
        Set `alpha` or `C`, and leave the other at 1.
    C : float
        The weight of the training loss against the penalty on w. A larger C fits the training rows more closely.
        `np.inf` is maximum likelihood; where that has no finite optimum, a `SeparationWarning` names the infinite
        coefficients.
    l1_ratio : float or None
        The share of the L1 penalty: 0 or None for L2, 1 for L1, and anything between for the elastic net.
    tol : float or None
        The fit stops when the relative duality gap is this small, which proves that no model has an objective lower by
        more than this fraction. None means 1e-6, and 0 means 1e-12.
    intercept_scaling : float
        Ignored, with a warning if it is not 1. For a penalised intercept, add a constant column to X and set
        `fit_intercept=False`.
    solver : str
        Any of scikit-learn's names for one. Ignored, since the solver is chosen from the data.
    multi_class : {'auto', 'ovr', 'multinomial'}
        Accepted only where it names the model above: 'ovr' with two classes or many labels, or 'multinomial' with more
        classes.
    warm_start : bool
        Whether to start from the last fit, which saves time after a small change of C or of the data. It has no effect
        on Dask or without a penalty.

    Attributes
    ----------
    classes_
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights w: one row for two classes, and otherwise one for each class or label.
    intercept_, certificate_
    certificates_ : list of Certificate
        Holds `certificate_` alone, since all classes are fitted in one problem. Many labels have one each.
    hyperplane_
    margin_ : float
        `1 / ||w||`: the distance over which the log odds change by 1. Only for two classes.
    infinite_coefficients_ : dict
        The sign, 1 or -1, of each coefficient that an unpenalised fit sends to infinity, because it separates some
        rows. A key is a column's name, such as 'x0', or 'intercept'; with more than two classes or with many labels, a
        pair of a class or label and such a name.
    n_iter_ : ndarray of shape (1,) or (n_labels,)
        The number of rounds that the solver took.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from widemargin import LogisticRegression
    >>> X, y = [[0], [1], [3], [4]], ["low", "low", "high", "high"]
    >>> LogisticRegression().fit(X, y).predict_proba([[2]]).round(3)
    array([[0.5, 0.5]])
    """

    __module__ = "widemargin"

    _takes_labels = True
    _model = Model(Rule.LARGEST, link=Link.SOFTMAX)
    _rules: ClassVar[Mapping[str, Allowed]] = {
        "penalty": one_of("l1", "l2", "elasticnet", "firth", None, "deprecated"),
        "alpha": NOT_NEGATIVE,
        "C": RULES["C"] | DEPRECATED,
        "l1_ratio": FRACTION | NONE,
        "dual": RULES["dual"] | DEPRECATED,
        "intercept_scaling": POSITIVE | DEPRECATED,
        "n_jobs": INTEGER | NONE,
        "tol": NOT_NEGATIVE | NONE,
        "multi_class": one_of("auto", "ovr", "multinomial", "deprecated"),
        "solver": one_of(
            "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"
        ),
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int | None = 100,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        reduction: str = "sum",
        max_time: float | None = None,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        self._set_parameters(locals())

    def _recipe(self) -> Hyperplanes:
        C, names = self._loss_weight, vars(self).get("feature_names_in_")
        share = self._l1_share * (math.inf > C)
        penalty = Penalty(share, 1 - share, math.inf if self.fit_intercept else 0.0, **column_terms(self))
        return (Firth if self.penalty == "firth" else Hyperplanes)(
            LOGISTIC, penalty, C, self.reduction == "mean", Softmax, names, budget=self._budget
        )

    @property
    def _converts_by_blocks(self) -> bool:
        return math.inf > self._loss_weight  # Separation is only diagnosed in memory.

    @property
    def _loss_weight(self) -> float:
        """The C that `C`, `alpha` and `penalty` state between them."""
        C = 1.0 if self.C == "deprecated" else float(self.C)
        if C != 1 and self.alpha != 1:
            raise ValueError(f"You must set either 'alpha' or 'C', but not both. Got alpha={self.alpha} and C={C:g}.")
        return math.inf if self.penalty in (None, "firth") or self.alpha == 0 else C / float(self.alpha)

    @property
    def _l1_share(self) -> float:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        return {"l1": 1.0, "l2": 0.0, "firth": 0.0, None: 0.0}.get(self.penalty, float(self.l1_ratio or 0))

    def _fit(self, data: Data) -> None:
        if self.multi_class == "multinomial" and has_labels(data):
            raise ValueError("Many labels are fitted one by one, so leave out multi_class='multinomial'.")
        n_classes = 2 if has_labels(data) else data.n_classes
        if self.multi_class == "ovr" and n_classes > 2:
            raise ValueError("In place of multi_class='ovr', wrap the model in scikit-learn's OneVsRestClassifier.")
        if self.multi_class == "multinomial" and n_classes == 2:
            raise ValueError(
                "For two classes, leave out multi_class='multinomial' and double C: the model is the same."
            )
        if self.intercept_scaling not in (1, "deprecated") and self.fit_intercept:
            warn(
                "intercept_scaling is ignored: the intercept is never penalised. For a penalised one, add a column "
                "of that constant to X and set fit_intercept=False."
            )
        if self.l1_ratio and self.l1_ratio != self._l1_share:
            warn(
                f"l1_ratio parameter is only used when penalty is 'elasticnet'. Got (penalty={self.penalty}). "
                "Leave out penalty, or l1_ratio."
            )
        super()._fit(data)

    def _keep(self, fit: Fit, data: Data) -> None:
        self.n_iter_, self.infinite_coefficients_ = np.array(fit.rounds), dict(fit.infinite_coefficients)

"""Linear discriminant analysis."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.originals import original
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._estimators.blockwise import blockwise
from widemargin._estimators.classifier import Classifier
from widemargin._estimators.parameters import FLAG, FRACTION, NATURAL, NONE, NOT_NEGATIVE, Allowed, one_of, only
from widemargin._fitting.discriminant import rows_needed, shrunk_discriminant
from widemargin._fitting.recipe import Data
from widemargin._fitting.training import TrainingSet
from widemargin._models.hyperplane import linear_scores
from widemargin._models.links import Link
from widemargin._models.model import Model, Rule
from widemargin._operators import Operator, as_rows
from widemargin._operators.blocks.block_set import Block, BlockSet, check_width
from widemargin._solvers.blocks.moments import BlockClassRows
from widemargin._solvers.discriminant import ClassRows, discriminant


@documented
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Classifier):
    """Linear discriminant analysis (LDA): the best classifier if the classes are Gaussian and share one covariance.

    It estimates each class's mean and the common covariance, and predicts the most probable class. The boundaries are
    hyperplanes. `transform` reduces the rows to the few directions that separate the classes best, Fisher's axes.

    Parameters
    ----------
    solver : {'svd', 'lsqr', 'eigen'}
        All give the same model. As in scikit-learn, the last two also store `covariance_`.
    shrinkage : float, 'auto' or None
        How far to move the covariance towards a diagonal one, from 0 to 1, which helps when rows are few. 'auto' takes
        Ledoit and Wolf's estimate. None is 0, unless there are under about three rows for each column. Then it shrinks
        by an estimated amount, and also calibrates the scores on held-out rows, which no other value does.
    priors : array-like of shape (n_classes,) or None
        Each class's probability before a row is seen. None takes the classes' shares of the training weight.
    n_components : int or None
        How many axes `transform` returns. The most, and the default, is `min(n_features, n_classes - 1)`.
    store_covariance : bool
        Whether to keep `covariance_`.
    tol : float
        The least standard deviation that a direction is taken to have, once the columns are standardised. It keeps the
        weights finite where the covariance is singular. It falls in proportion where the classes' means differ along
        such a direction by under 0.01, and the direction is left out if that may be rounding or chance.
    covariance_estimator : None
        Not implemented, so any other value is refused. Use `shrinkage`.

    Attributes
    ----------
    classes_
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights w: one row for two classes, and otherwise one for each class.
    intercept_, hyperplane_
    priors_ : ndarray of shape (n_classes,)
        The priors that were used. They sum to 1.
    means_ : ndarray of shape (n_classes, n_features)
        Each class's mean.
    xbar_ : ndarray of shape (n_features,)
        The overall mean, which `transform` subtracts.
    covariance_ : ndarray of shape (n_features, n_features)
        The covariance within the classes, averaged by class size. Only if `store_covariance` or `solver` asks for it.
    scalings_ : ndarray of shape (n_features, n_components)
        Fisher's axes, scaled so that a class has unit spread along each. An axis along which the means do not differ is
        left out.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each axis's share of the variance between the classes.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import LinearDiscriminantAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LinearDiscriminantAnalysis().fit(X, y)
    >>> model.score(X, y), model.transform(X).shape
    (0.98, (150, 2))
    """

    __module__ = "widemargin"

    _model = Model(Rule.LARGEST, link=Link.SOFTMAX)
    _rules: ClassVar[Mapping[str, Allowed]] = {
        "solver": one_of("svd", "lsqr", "eigen"),
        "shrinkage": FRACTION | one_of("auto", None),
        "n_components": NATURAL | NONE,
        "store_covariance": FLAG,
        "tol": NOT_NEGATIVE,
        "covariance_estimator": only(None, because="only shrinkage is implemented"),
    }

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: None = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Under `patch_sklearn`, a pickle of scikit-learn's class finds ours by its name. It must stay what it was."""
        if "_sklearn_version" not in state:
            super().__setstate__(state)
            return
        self.__class__, self.__dict__ = original("LinearDiscriminantAnalysis"), {}
        self.__setstate__(state)

    def _fit(self, data: Data) -> None:
        codes, by_columns = range(data.n_classes), isinstance(data, BlockSet)
        classes: list[Any]
        if isinstance(data, BlockSet):
            check_width(data.shape[1])
            classes = [BlockClassRows(partial(data.each, partial(_class_rows, code))) for code in codes]
        else:
            classes = [_class_rows(code, data) for code in codes]
        most = min(len(classes) - 1, self.n_features_in_)
        if (self.n_components or 0) > most:
            raise ValueError(f"n_components cannot be larger than min(n_features, n_classes - 1), which is {most}.")
        self.priors_ = self._priors(np.array([members.count for members in classes]))
        floor, fit = max(self.tol**2, 1e-14), None
        if self.shrinkage is None and (rows := _in_memory(data)):
            fit = shrunk_discriminant(*rows, self.priors_, floor, self.store_covariance or by_columns)
        fit = fit or discriminant(classes, self.priors_, self.shrinkage, floor, self.store_covariance or by_columns)
        self.means_, self.xbar_ = fit.means, fit.centre
        self.__dict__.pop("covariance_", None)
        if fit.covariance is not None and (self.store_covariance or self.solver != "svd"):
            self.covariance_ = fit.covariance

        offsets = fit.means - fit.centre
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors_)
        intercept = log_priors + fit.biases - 0.5 * (offsets * fit.directions).sum(axis=1) - fit.directions @ fit.centre
        weights, intercept = (
            np.diff(part, axis=0) if len(classes) == 2 else part for part in (fit.directions, intercept)
        )
        self._model = Model(Rule.LARGEST, intercept, data.classes, weights, link=Link.SOFTMAX, n_dropped=data.n_dropped)
        self._keep_axes(offsets, fit.directions / fit.scale, self.n_components or most)

    def _priors(self, counts: Floats) -> Floats:
        if self.priors is None:
            return counts / counts.sum()
        priors = np.array(self.priors, dtype=np.float64)
        if priors.shape != counts.shape:
            raise ValueError(f"priors has shape {priors.shape}, but there are {len(counts)} classes.")
        if not (np.isfinite(priors).all() and priors.min() >= 0 and priors.any()):
            raise ValueError("priors must be non-negative and finite, and not all zero.")
        if abs(priors.sum() - 1) > 1e-5:
            warn("The priors do not sum to 1, so they were rescaled.")
        return priors / priors.sum()

    def _keep_axes(self, offsets: Floats, directions: Floats, count: int) -> None:
        """Fisher's axes: those along which the means spread most, in units of the spread within a class.

        An axis along which they do not spread at all is left out.
        """
        roots = np.sqrt(self.priors_)[:, None]
        values, vectors = np.linalg.eigh((roots * offsets) @ (roots * directions).T)
        values, vectors = values[::-1], vectors[:, ::-1]
        values = np.where(values > 1e-14 * values[0], values, 0.0)
        count = min(count, int(np.count_nonzero(values)) or 1)
        axes = (roots * directions).T @ vectors[:, :count] / np.sqrt(np.where(values > 0, values, np.inf)[:count])
        self.scalings_ = axes * np.where(axes[np.abs(axes).argmax(axis=0), np.arange(count)] < 0, -1, 1)
        self.explained_variance_ratio_ = values[:count] / (values.sum() or 1.0)

    @property
    def _n_features_out(self) -> int:
        return self.scalings_.shape[1]

    @blockwise
    @documented
    def transform(self, X: Matrix) -> Floats:
        """Project the rows on Fisher's axes, the directions that separate the classes best.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Each row's coordinates along the axes, measured from `xbar_`.
        """
        return linear_scores(self._checked(X), self.scalings_, -self.xbar_ @ self.scalings_)


def _in_memory(data: Data) -> tuple[Operator, Indices, Floats] | None:
    """The rows, their classes and their weights. Blocks are fetched only if their rows may be too few."""
    if not isinstance(data, BlockSet):
        return data.rows, data.target, data.weight
    if data.counts.sum() - data.n_classes >= rows_needed(data.shape[1]):
        return None
    X, codes, weight = map(np.concatenate, zip(*data.each(_arrays_of, tuple), strict=True))
    return as_rows(X).centred(), codes, weight


def _arrays_of(block: Block) -> tuple[Floats, Indices, Floats]:
    return block.rows.unshifted().to_dense(), block.target, block.weight


def _class_rows(code: int, data: TrainingSet | Block) -> ClassRows | None:
    members = np.flatnonzero(data.target == code)
    return ClassRows(data.rows.take(members), data.weight[members]) if len(members) else None

"""Novelty detection."""

from typing import Any, Self

from sklearn.base import OutlierMixin

from widemargin._core.docstrings import documented
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._estimators.blockwise import blockwise
from widemargin._estimators.kernel_svm import KernelMachine
from widemargin._fitting.machine import Machine
from widemargin._models.model import Model, Rule
from widemargin._problems.losses.tube import TUBE
from widemargin._problems.penalty import NO_INTERCEPT


@documented
class OneClassSVM(OutlierMixin, KernelMachine):
    """Novelty detection: a region that holds most of the training rows, so that new rows outside it stand out.

    It separates the rows from the origin of the kernel's space by the widest margin. With the RBF kernel, that encloses
    the places where rows are dense. It needs no labels.

    Parameters
    ----------
    nu : float
        At most this fraction of the training rows lie outside the region, and at least this fraction are support
        vectors. It lies above 0, and is at most 1.
    random_state : int, RandomState or None
        Picks the landmarks under `n_components`, where None acts as 0. The exact fit does not use it.

    Attributes
    ----------
    certificate_, certificates_, coef_, intercept_
    offset_ : ndarray of shape (1,)
        The value of `score_samples` on the region's boundary. It is the negative of `intercept_`.
    support_, support_vectors_, n_support_, dual_coef_, n_iter_, fit_status_, shape_fit_, n_features_in_,
    feature_names_in_, components_, component_coef_

    Examples
    --------
    >>> from widemargin import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [10]])
    array([ 1, -1])
    """

    __module__ = "widemargin"

    _model = Model(Rule.NOVELTY)

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float | None = None,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 2000,
        verbose: int = False,
        max_iter: int | None = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        n_components: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._set_parameters(locals())

    @documented
    def fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region that holds the rows. If the fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        y : None
            Ignored. Accepted so that the model works in a pipeline.

        Returns
        -------
        self
            This estimator.
        """
        return super().fit(X, None, sample_weight)

    @property
    def offset_(self) -> Floats:
        """What `decision_function` takes off `score_samples`."""
        return -self.intercept_

    def _recipe(self) -> Machine:
        return self._machine(
            TUBE, penalty=NO_INTERCEPT, nu=self.nu, n_components=self.n_components, random_state=self.random_state
        )

    @blockwise
    @documented
    def decision_function(self, X: Matrix) -> Floats:
        """Score each row by how far inside the region it lies.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive inside the region, and negative outside.
        """
        return self._scores(X)[:, 0]

    @documented
    def score_samples(self, X: Matrix) -> Floats:
        """Score each row by how typical it is of the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            `decision_function` plus `offset_`. Higher is more typical.
        """
        return self.decision_function(X) + self.offset_

    @blockwise
    @documented
    def predict(self, X: Matrix) -> Indices:
        """Tell the usual rows from the novel ones.

        Returns
        -------
        ndarray of shape (n_samples,)
            1 inside the region or on its boundary, and -1 outside.
        """
        return self._model.predictions(self.decision_function(X))

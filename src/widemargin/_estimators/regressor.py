"""What the regressors share."""

from typing import Any

from sklearn.base import RegressorMixin

from widemargin._core.docstrings import documented
from widemargin._core.inputs import from_tensor
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.base import Estimator
from widemargin._estimators.blockwise import blockwise, r_squared_on_dask
from widemargin._models.model import Model, Rule
from widemargin._operators.blocks.sources import is_dask


class Regressor(RegressorMixin, Estimator):
    _model = Model(Rule.VALUE)

    @blockwise
    @documented
    def predict(self, X: Matrix) -> Floats:
        """Predict each row's target.

        Returns
        -------
        ndarray of shape (n_samples,)
            The fitted function at each row.
        """
        return self._scores(X)[:, 0]

    @documented
    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """Measure the quality of the predictions by R squared.

        Returns
        -------
        float
            The fraction of the targets' weighted variance that the predictions account for: 1 if they are exact, and
            negative if they are worse than the mean.
        """
        y, sample_weight = from_tensor(y, "y"), from_tensor(sample_weight, "sample_weight")
        return r_squared_on_dask(self, X, y, sample_weight) if is_dask(X) else super().score(X, y, sample_weight)

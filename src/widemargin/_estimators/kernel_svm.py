"""What the machines with LIBSVM's parameters share: a choice of kernel, and their support vectors."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import validate_data

from widemargin._core.inputs import as_dense, from_tensor
from widemargin._core.types import Matrix
from widemargin._estimators.base import ModelField
from widemargin._estimators.convex import ConvexEstimator
from widemargin._fitting.kernel_choice import KernelChoice
from widemargin._fitting.machine import Machine
from widemargin._fitting.narrowing import is_wide
from widemargin._fitting.recipe import Data, Fit
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Budget
from widemargin._models.support_vectors import BorrowedRows
from widemargin._operators.blocks.sources import is_dask
from widemargin._operators.kernels.items import Labelled, as_items, unwrapped
from widemargin._problems.form import Form


class KernelMachine(ConvexEstimator):
    support_ = ModelField("support")
    dual_coef_ = ModelField("multipliers")
    n_support_ = ModelField("support_counts")
    components_ = ModelField("landmarks")
    component_coef_ = ModelField("landmark_factors")

    @property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` points to."""
        if isinstance(self._model.support_vectors, BorrowedRows):
            self._model = replace(self._model, support_vectors=self._model.support_vectors.copy())
        if self._model.landmarks is not None:
            raise AttributeError("A model with n_components has components_ in place of support vectors.")
        if self._model.support_vectors is None:
            raise AttributeError(
                "support_vectors_ was not copied, to save memory, and X has changed or came in blocks. Use support_."
            )
        return unwrapped(self._model.support_vectors)

    @property
    def _gamma(self) -> float:
        """What "scale" or "auto" came to. Code written for scikit-learn reads this, for want of a public name."""
        return 0.0 if self._model.kernel is None else self._model.kernel.gamma

    def _machine(self, form: Form, **settings: Any) -> Machine:
        kernel = KernelChoice(self.kernel, self.gamma, self.degree, self.coef0)
        return Machine(self._model.rule, form, kernel=kernel, budget=self._budget, keeps_vectors=True, **settings)

    @property
    def _budget(self) -> Budget:
        return Budget(self.n_jobs, float(self.cache_size) * 2**20)

    def _centres_now(self, X: Matrix) -> bool:
        """A centre has the full width, so wide rows get theirs once they have been narrowed."""
        return self._centres_rows and (vars(self).get("n_components") is not None or not is_wide(X))

    def _keep(self, fit: Fit, data: Data) -> None:
        super()._keep(fit, data)
        self.shape_fit_, self.fit_status_ = data.shape, int(not fit.model.is_proved)

    def _weighted_rows(self, X: Matrix, y: Any, sample_weight: Any) -> TrainingSet:
        """The caller's own kernel gets the rows as given. For all but a table of numbers, positions stand in."""
        X = from_tensor(X)
        if not callable(self.kernel) or sp.issparse(X) or is_dask(X):
            return super()._weighted_rows(X, y, sample_weight)
        is_approximate = self._fits_by_blocks
        if _is_finite_table(X):
            data = super()._weighted_rows(X, y, sample_weight)
            keeps_labels = isinstance(as_items(X), Labelled) and not is_approximate and _takes(self.kernel, X)
            return replace(data, X=Labelled(X)) if keeps_labels else data
        if is_approximate:
            raise ValueError("n_components needs rows of numbers. Leave it out to use a kernel on other objects.")
        items = as_items(X)
        data = super()._weighted_rows(np.arange(len(items), dtype=np.float64)[:, None], y, sample_weight)
        self.n_features_in_ = items.shape[1] if len(items.shape) > 1 else 1
        return replace(data, X=items)

    def _checked(self, X: Matrix) -> Matrix:
        X, kernel, rows = from_tensor(X), self._model.kernel, self._model.support_vectors
        if kernel is None or kernel.name != "callable" or rows is None or sp.issparse(rows) or sp.issparse(X):
            return super()._checked(X)
        if "feature_names_in_" in vars(self) and isinstance(as_items(X), Labelled):
            validate_data(self, X, reset=False, skip_check_array=True)
        return as_items(X if isinstance(rows, Labelled) else np.asarray(X) if hasattr(X, "shape") else X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags


def _is_finite_table(X: Any) -> bool:
    if isinstance(X, np.ndarray) and X.dtype.kind not in "biuf":
        return False
    values = as_items(np.asarray(X) if hasattr(X, "shape") else X)
    return values.ndim == 2 and values.dtype.kind in "biuf" and bool(np.isfinite(values).all())


def _takes(kernel: Any, frame: Any) -> bool:
    """Whether a kernel works on a frame of numbers. One that was written for arrays goes on getting them."""
    rows = Labelled(frame)
    left, right = rows[:2], rows[-3:]
    try:
        values = as_dense(kernel(left.frame, right.frame)).astype(np.float64)
    except Exception:  # Whatever it is, the kernel will raise it again if arrays do not suit either.
        return False
    return values.shape == (len(left), len(right)) and bool(np.isfinite(values).all())

"""What all estimators share: the way into a fit, its limits, and the way into a prediction."""

import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import validate_data

from widemargin._blocks.sources import DaskSource, LocalSource, Source, is_dask
from widemargin._blocks.training import BlockSet
from widemargin._certificate import Certificate, Status
from widemargin._estimators.blockwise import blockwise, needs_converting
from widemargin._estimators.parameters import Rule, check_parameters
from widemargin._estimators.progress import digits_gained, progress_display
from widemargin._estimators.training import TrainingSet
from widemargin._geometry import Hyperplane, linear_scores
from widemargin._inputs import NUMERIC_TYPES, row_weights, sound_sparse
from widemargin._solvers.limits import Limits
from widemargin._threads import serial_blas, thread_count
from widemargin._types import Floats, Matrix

LINEAR_TOL = 1e-6

_NEEDS_MEMORY = (
    "This {} needs its rows in memory. On Dask, use a linear SVC or SVR, or one with n_components, "
    "or LinearSVC, LinearSVR, LogisticRegression with a finite C, or LinearDiscriminantAnalysis."
)
_ADVICE = {
    Status.MAX_ITER: "Raise max_iter, or fit again with warm_start=True to go on from here.",
    Status.MAX_TIME: "Raise max_time, or fit again with warm_start=True to go on from here.",
    Status.STALLED: "Rounding error stopped all progress. Standardise the columns, lower C, or raise tol.",
}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, however deep the fit has gone."""
    frame, level = sys._getframe(), 1
    while frame.f_back and f"{os.sep}widemargin{os.sep}_" in frame.f_code.co_filename:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Estimator(BaseEstimator):
    _rules: ClassVar[Mapping[str, Rule]] = {}

    def _set_parameters(self, arguments: Mapping[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Weight k counts as k copies of a row, and weight 0 as no row.

        If the fit fails or is interrupted, the estimator stays as it was.
        """
        with self._all_or_nothing():
            check_parameters(self, self._rules)
            if is_dask(X) or (needs_converting(X) and self._fits_by_blocks):
                if getattr(self, "probability", False):
                    raise ValueError("probability=True needs the rows in memory.")
                self._fit_blocks(self._block_set(X, y, sample_weight))
            else:
                self._fit(self._training_set(X, y, sample_weight))
        return self

    def _fit_blocks(self, data: BlockSet) -> None:
        raise NotImplementedError

    @property
    def _is_approximate(self) -> bool:
        return False

    @property
    def _fits_by_blocks(self) -> bool:
        return True

    def _block_set(self, X: Matrix, y: Any, sample_weight: Any) -> BlockSet:
        if not self._fits_by_blocks:
            raise ValueError(_NEEDS_MEMORY.format(type(self).__name__))
        for name in [name for name in vars(self) if name.endswith("_")]:  # Such a fit has fewer attributes.
            delattr(self, name)
        source: Source
        if is_dask(X) and y is not None:
            source = DaskSource(X, y, sample_weight)
            self.n_features_in_ = source.n_columns
            if all(isinstance(name, str) for name in getattr(X, "columns", [None])):
                self.feature_names_in_ = np.array(X.columns, dtype=object)
        else:
            X, y = validate_data(
                self, sound_sparse(X), y, accept_sparse="csr", dtype="numeric", ensure_all_finite=False
            )
            block_bytes = min(2**24, getattr(self, "cache_size", 2000) * 2**20 / 8 / thread_count(self.n_jobs))
            width = X.shape[1] + 20  # A pass makes about this many numbers for each row.
            weight = None if sample_weight is None else row_weights(sample_weight, len(y))
            source = LocalSource(X, y, weight, thread_count(self.n_jobs), max(64, int(block_bytes / 8 / width)))
        classifies = isinstance(self, ClassifierMixin)
        data = BlockSet.of(source, classifies, getattr(self, "class_weight", None), self._centres_rows)
        if classifies:
            self.classes_: Any = data.encoding.classes
            self.class_weight_ = data.encoding.class_weight
        return data

    def _fit(self, data: TrainingSet) -> None:
        raise NotImplementedError

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            with serial_blas():
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    @property
    def _centres_rows(self) -> bool:
        """Whether a shift of the rows leaves the problem as it is."""
        return True

    def _training_set(self, X: Matrix, y: Any, sample_weight: Any) -> TrainingSet:
        data = self._weighted_rows(X, y, sample_weight)
        if isinstance(self, ClassifierMixin):
            data, self.class_weight_ = data.with_classes(getattr(self, "class_weight", None), self._centres_rows)
            self.classes_ = data.classes
        return data

    def _weighted_rows(self, X: Matrix, y: Any, sample_weight: Any, reset: bool = True) -> TrainingSet:
        if is_dask(X):
            raise ValueError(_NEEDS_MEMORY.format(type(self).__name__))
        options = {"reset": reset, "accept_sparse": "csr", "dtype": NUMERIC_TYPES, "ensure_all_finite": False}
        if reset and self._is_plain(X) and type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "biu":
            self.n_features_in_ = X.shape[1]
        elif isinstance(self, OutlierMixin):
            X = validate_data(self, sound_sparse(X), **options)
            y = np.zeros(X.shape[0])
        else:
            X, y = validate_data(self, sound_sparse(X), y, **options)
        if not isinstance(self, ClassifierMixin):
            y = np.ascontiguousarray(y, dtype=np.float64)
            if not np.abs(y).max() < 1e140:
                raise ValueError("Input y contains NaN, infinity, or a value too large to square in float64.")
        return TrainingSet.of(X, y, row_weights(sample_weight, len(y)), thread_count(self.n_jobs), self._centres_rows)

    def _is_plain(self, X: Matrix) -> bool:
        """Whether scikit-learn's validation, which takes longer than a small fit, would hand X back as it is."""
        is_array = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in NUMERIC_TYPES
        return is_array and not hasattr(self, "feature_names_in_")

    def _checked(self, X: Matrix) -> Matrix:
        """Rows to predict, as an array or a CSR matrix."""
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if self._is_plain(X) and X.shape[1] == self.n_features_in_ and len(X) < 100 and np.isfinite(X).all():
            return X
        return validate_data(self, sound_sparse(X), reset=False, accept_sparse="csr", dtype=NUMERIC_TYPES)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class CertifiedEstimator(Estimator):
    """An estimator that solves convex problems, and keeps the proof."""

    @contextmanager
    def _limits(self, data: TrainingSet | None = None, default_tol: float = LINEAR_TOL) -> Iterator[Limits]:
        shared, needs_proof = (data.abandoned, data.needs_proof) if data else (None, True)
        tol = self.tol or default_tol
        max_iter = math.inf if self.max_iter in (None, -1) else self.max_iter
        with progress_display(type(self).__name__, bool(self.verbose)) as show:

            def report(rounds: int, gap: float) -> None:
                show(digits_gained(gap, tol), f"round {rounds}, gap {gap:.1e}")

            deadline = time.monotonic() + (self.max_time or math.inf)
            limits = Limits(
                tol,
                max_iter,
                deadline,
                report if self.verbose else None,
                shared or threading.Event(),
                needs_proof,
            )
            try:
                yield limits
            except BaseException as error:
                if shared is None or not isinstance(error, ValueError):  # A search outlives a failed trial.
                    limits.abandoned.set()
                raise
            if limits.abandoned.is_set():
                raise InterruptedError("another part of the search was interrupted")

    def _effective_C(self, data: TrainingSet) -> float:
        return float(self.C) / (float(data.sample_weight.sum()) if self.reduction == "mean" else 1.0)

    def _keep_certificates(self, certificates: Sequence[Certificate], tol: float, is_explained: bool = False) -> None:
        self.certificates_ = list(certificates)
        self.certificate_ = worst = worst_of(certificates)
        if worst.status == Status.INDEFINITE:
            warn(
                "The kernel is indefinite on these data, so no optimum is claimed and the model may be poor. "
                "Use a positive semi-definite kernel, such as 'rbf'.",
                ConvergenceWarning,
            )
        elif worst.status in _ADVICE and not is_explained:
            warn(
                f"{type(self).__name__} stopped ({worst.status}) with a gap of {worst.gap:.1e}, short of tol={tol:g}. "
                f"It holds the best model found. {_ADVICE[worst.status]}",
                ConvergenceWarning,
            )


def worst_of(certificates: Sequence[Certificate]) -> Certificate:
    return max(certificates, key=lambda one: (one.status == Status.INDEFINITE, one.status != Status.OPTIMAL, one.gap))


class LinearModelMixin:
    """For estimators whose scores are X coef_' + intercept_."""

    coef_: Floats
    intercept_: Floats

    @property
    def hyperplane_(self) -> Hyperplane:
        """The decision boundary between two classes. `classes_[1]` lies on its positive side."""
        if len(getattr(self, "classes_", ())) != 2 or not np.any(getattr(self, "coef_", 0)):
            raise AttributeError("hyperplane_ needs a fitted linear model of two classes whose coef_ is not zero.")
        return Hyperplane(self.coef_[0], self.intercept_[0])

    def _scores(self: Any, X: Matrix) -> Floats:
        """One column for each hyperplane."""
        return self._scores_of_checked(self._checked(X))

    def _scores_of_checked(self, X: Matrix) -> Floats:
        return linear_scores(X, self.coef_.T, self.intercept_)


class LinearClassifierMixin(ClassifierMixin, LinearModelMixin):
    """For classifiers with one score for two classes, and otherwise one score for each class."""

    @blockwise
    def decision_function(self, X: Matrix) -> Floats:
        """The score of each class; for two classes, one score that is positive for `classes_[1]`."""
        return self._by_class(self._scores(X))

    def _by_class(self, scores: Floats) -> Floats:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @blockwise
    def predict(self, X: Matrix) -> Any:
        """The class with the largest score."""
        return labels_of(self.decision_function(X), self.classes_)


class SoftmaxClassifierMixin(LinearClassifierMixin):
    """For classifiers whose scores are log probabilities, up to a constant."""

    @blockwise
    def predict_log_proba(self, X: Matrix) -> Floats:
        """The logarithm of each class's probability."""
        return log_probabilities(self.decision_function(X))

    @blockwise
    def predict_proba(self, X: Matrix) -> Floats:
        """Each class's probability, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))


def log_probabilities(scores: Floats) -> Floats:
    return log_expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else log_softmax(scores, axis=1)


def labels_of(scores: Floats, classes: Any) -> Any:
    return classes[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

"""What all estimators share: a model behind scikit-learn's attributes, and the ways into a fit and a prediction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from widemargin._core.docstrings import documented
from widemargin._core.inputs import is_label_matrix
from widemargin._core.memory import check_model_size
from widemargin._core.threads import serial_blas
from widemargin._core.types import Floats, Matrix
from widemargin._estimators import validation
from widemargin._estimators.blockwise import needs_converting
from widemargin._estimators.old_attributes import upgraded
from widemargin._estimators.parameters import Allowed, check_parameters
from widemargin._fitting.recipe import Data
from widemargin._fitting.training import OneClassLeft, TrainingSet
from widemargin._models.hyperplane import Hyperplane
from widemargin._models.model import Budget, Model, Rule
from widemargin._models.term_sizes import term_sizes
from widemargin._operators.blocks.block_set import TooWide
from widemargin._operators.blocks.sources import is_dask


class ModelField:
    """A fitted attribute that is a field of the estimator's model. Setting it gives the estimator a changed copy."""

    def __init__(self, field: str) -> None:
        self.field = field

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, _owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if (value := getattr(estimator._model, self.field)) is None:
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self.name!r}")
        return value

    def __set__(self, estimator: Any, value: Any) -> None:
        estimator._model = replace(estimator._model, **{self.field: value})

    def __delete__(self, estimator: Any) -> None:
        self.__set__(estimator, None)


class Estimator(BaseEstimator):
    _rules: ClassVar[Mapping[str, Allowed]] = {}
    # Whether y may be a 0/1 matrix, with a column for each label.
    _takes_labels: ClassVar[bool] = False
    # Each class has an empty model, which a fit replaces.
    _model: Model
    # What an export needs to know of the training rows to tell whether float32 serves.
    _term_sizes: tuple[float, float] | None = None

    coef_ = ModelField("weights")
    intercept_ = ModelField("intercepts")

    def _set_parameters(self, arguments: Mapping[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    @documented
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If the fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, which are not changed. A NumPy memory map is read where it lies. `LinearSVC`,
            `LinearSVR`, `LogisticRegression` and `LinearDiscriminantAnalysis` also take a Dask array or data frame, as
            do `SVC` and `SVR` with the linear kernel, and they and `OneClassSVM` with `n_components`.
        y : array-like of shape (n_samples,), or {array-like, sparse matrix} of shape (n_samples, n_labels)
            Each row's class or, in regression, its target. `LinearSVC` and `LogisticRegression` also take a 0/1 matrix
            with a column for each of two or more labels, and fit each label as they would fit it alone.

        Returns
        -------
        self
            This estimator.
        """
        with self._all_or_nothing():
            if is_dask(X) or (needs_converting(X) and self._converts_by_blocks and not is_label_matrix(y)):
                try:
                    self._fit(blocks := validation.block_set(self, X, y, sample_weight))
                    self._term_sizes = term_sizes(self._model, blocks.encoding.shift[None])
                    return self
                except TooWide:  # A memory map can still be converted whole.
                    if is_dask(X):
                        raise
            try:
                self._fit(data := self._training_set(X, y, sample_weight))
                self._term_sizes = term_sizes(self._model, data.X)
            except OneClassLeft as found:
                self._fit_one_class(found)
        return self

    def _fit(self, data: Data) -> None:
        raise NotImplementedError

    def _fit_one_class(self, found: OneClassLeft) -> None:
        raise ValueError(str(found)) from None

    @property
    def _centres_rows(self) -> bool:
        """Whether a shift of the rows leaves the problem as it is."""
        return True

    def _centres_now(self, X: Matrix) -> bool:
        """Whether these rows are centred on the way in."""
        return self._centres_rows

    @property
    def _fits_by_blocks(self) -> bool:
        return True

    @property
    def _converts_by_blocks(self) -> bool:
        """Whether a memory map that needs converting is fitted by blocks."""
        return self._fits_by_blocks

    @property
    def _budget(self) -> Budget:
        return Budget(self.n_jobs)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Check the parameters; and if what follows fails, undo it."""
        check_parameters(self, self._rules)
        before = dict(vars(self))
        try:
            with serial_blas():
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _training_set(self, X: Matrix, y: Any, sample_weight: Any) -> TrainingSet:
        data = self._weighted_rows(X, y, sample_weight)
        if not isinstance(self, ClassifierMixin):
            return data
        class_weight = vars(self).get("class_weight")
        if data.has_labels:
            check_model_size(data.target.shape[1], data.shape[1], "labels")
            return data.with_labels(class_weight)
        data = data.with_classes(class_weight, self._centres_rows)
        if data.n_classes > 2 and type(self)._model.rule == Rule.LARGEST:
            check_model_size(data.n_classes, data.shape[1], "classes")
        return data

    def _weighted_rows(self, X: Matrix, y: Any, sample_weight: Any) -> TrainingSet:
        return validation.weighted_rows(self, X, y, sample_weight)

    def _checked(self, X: Matrix) -> Matrix:
        """Rows to predict, as an array or a CSR matrix."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return validation.rows_to_predict(self, X)

    def _scores(self, X: Matrix) -> Floats:
        """One column for each task."""
        return self._model.scores(self._checked(X), self._budget)

    @property
    def hyperplane_(self) -> Hyperplane:
        """The decision boundary between two classes. `classes_[1]` lies on its positive side."""
        model = self._model
        if not model.has_two_classes or model.weights is None or not model.normals.any():
            raise AttributeError("hyperplane_ needs a fitted linear model of two classes whose coef_ is not zero.")
        return Hyperplane(model.normals[0], np.ravel(model.intercepts)[0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(type(self), state))

    def __sklearn_is_fitted__(self) -> bool:
        """Coefficients that were set by hand stand for a fit."""
        return self._model.weights is not None or self._model.kernel is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

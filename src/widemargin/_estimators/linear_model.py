"""Predicting from `coef_` and `intercept_`."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit, log_softmax
from sklearn.utils.validation import check_is_fitted

from widemargin._estimators.blockwise import Classifier, blockwise
from widemargin._geometry import Hyperplane, linear_scores
from widemargin._inputs import as_dense
from widemargin._types import Floats, Matrix


class LinearModelMixin:
    """For estimators whose scores are X coef_' + intercept_."""

    coef_: Matrix
    intercept_: Floats

    @property
    def hyperplane_(self) -> Hyperplane:
        """The decision boundary between two classes. `classes_[1]` lies on its positive side."""
        normals = as_dense(getattr(self, "coef_", 0))
        if len(getattr(self, "classes_", ())) != 2 or not normals.any():
            raise AttributeError("hyperplane_ needs a fitted linear model of two classes whose coef_ is not zero.")
        return Hyperplane(normals[0], self.intercept_[0])

    def _scores(self: Any, X: Matrix) -> Floats:
        """One column for each hyperplane."""
        return self._scores_of_checked(self._checked(X))

    def _scores_of_checked(self, X: Matrix) -> Floats:
        if sp.issparse(self.coef_) and sp.issparse(X):
            return (X @ self.coef_.T).toarray() + self.intercept_
        return linear_scores(X, self.coef_.T, self.intercept_)


class LinearClassifierMixin(Classifier, LinearModelMixin):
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


class SparseCoefficientsMixin:
    coef_: Matrix

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = as_dense(self.coef_)
        return self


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

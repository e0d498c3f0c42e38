"""What the classifiers share."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin._core.docstrings import documented
from widemargin._core.inputs import as_dense, from_tensor
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.base import Estimator, ModelField
from widemargin._estimators.blockwise import accuracy_on_dask, blockwise
from widemargin._estimators.ensembles import calibration_has_more, for_ensembles, hides_probabilities
from widemargin._estimators.parameters import wants_probabilities
from widemargin._fitting.labels import plain_labels
from widemargin._fitting.training import OneClassLeft
from widemargin._models.links import Link, log_probabilities
from widemargin._models.model import Model, Rule
from widemargin._operators.blocks.sources import is_dask

# The log odds of the only class with weight. Infinite ones would drown the other members of an ensemble.
_SURE_LOG_ODDS = 10.0


def _has_probabilities(estimator: Any) -> bool:
    if type(estimator)._model.link is None and not wants_probabilities(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return not hides_probabilities(estimator._model)


class Classifier(ClassifierMixin, Estimator):
    _model = Model(Rule.LARGEST)

    classes_ = ModelField("classes")

    @blockwise
    @documented
    def decision_function(self, X: Matrix) -> Floats:
        """Score each row by `w.x + b`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, one score, which is positive for `classes_[1]`. For more, the score of each class. For
            many labels, the score of each label.
        """
        model = self._model
        decision = model.decision(self._scores(X))
        return for_ensembles(decision, model.classes, model.n_dropped) if model.n_dropped else decision

    @blockwise
    @documented
    def predict(self, X: Matrix) -> Any:
        """Predict the class with the highest score or, of many labels, all whose scores are positive.

        Returns
        -------
        ndarray of shape (n_samples,), or {ndarray, sparse matrix} of shape (n_samples, n_labels)
            The class labels; or a 0/1 matrix, which is sparse if the one given to `fit` was.
        """
        return self._model.predictions(self.decision_function(X))

    @available_if(_has_probabilities)
    @blockwise
    @documented
    def predict_proba(self, X: Matrix) -> Floats:
        """Estimate the probability of each class. An SVM needs `probability=True` for this, and `Perceptron` lacks it.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`. An SVM's are calibrated to the classes' true rates, while
            `predict` follows the scores, so it may name a class that is not the most probable. Many labels each have
            their own probability, and these need not sum to 1.
        """
        if self._model.n_dropped:
            calibration_has_more(self._model.classes)  # For its refusals.
        if self._model.link in (Link.SOFTMAX, Link.SIGMOIDS):
            if self._model.has_labels:
                return expit(scores := self._scores(X), out=scores)
            return np.exp(self.predict_log_proba(X))
        X = self._checked(X)
        if self._model.link is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._model.from_scores(X, self._budget, self._model.calibrated_probabilities)

    @available_if(_has_probabilities)
    @blockwise
    @documented
    def predict_log_proba(self, X: Matrix) -> Floats:
        """Estimate the logarithm of the probability of each class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The natural logarithm of `predict_proba`.
        """
        if (link := self._model.link) in (Link.SOFTMAX, Link.SIGMOIDS):
            decision = self.decision_function(X)
            return log_expit(decision) if self._model.has_labels else log_probabilities(link, decision)
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @documented
    def score(self, X: Matrix, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy of the predictions.

        Returns
        -------
        float
            The weighted fraction of rows whose class, or all of whose labels, are predicted correctly.
        """
        if is_dask(X):
            return accuracy_on_dask(self, X, y, sample_weight)
        return super().score(X, plain_labels(y), from_tensor(sample_weight, "sample_weight"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._takes_labels
        return tags

    def _fit_one_class(self, found: OneClassLeft) -> None:
        """Always name the class that has weight. An ensemble's draw may leave no other."""
        if self._model.rule == Rule.VOTES:  # As in scikit-learn.
            super()._fit_one_class(found)
        for name in [name for name in vars(self) if name.endswith("_") and not name.endswith("_in_")]:
            delattr(self, name)
        signs = np.where(found.labels == found.winner, 1.0, -1.0)[int(len(found.labels) == 2) :]
        link, table = type(self)._model.link, None
        intercepts = signs * (1.0 if link is None else _SURE_LOG_ODDS)
        if wants_probabilities(self):
            link = Link.PLATT if len(signs) == 1 else Link.MAPPED_SOFTMAX
            table = _SURE_LOG_ODDS * np.eye(len(signs), len(signs) + 1)
        weights = np.zeros((len(signs), self.n_features_in_))
        self._model = Model(Rule.LARGEST, intercepts, found.labels, weights, link=link, calibration=table)


class SparseCoefficients:
    coef_: Any

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory if most of it is zero.

        Returns
        -------
        self
            This estimator.
        """
        check_is_fitted(self)
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a dense array again, after `sparsify`.

        Returns
        -------
        self
            This estimator.
        """
        check_is_fitted(self)
        self.coef_ = as_dense(self.coef_)
        return self

"""Hyperplanes, and what they measure."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from widemargin._core.docstrings import documented
from widemargin._core.inputs import as_dense, describe_bad_row, from_tensor, label_signs, sound_sparse
from widemargin._core.types import Floats, Matrix

_CONVERTED_AT_ONCE = 2**20


def linear_scores(X: Matrix, weights: Floats, intercept: Floats | float) -> Floats:
    """X weights + intercept in float64. Rows of a narrower type are converted a few at a time."""
    if X.dtype == np.float64 or X.size <= _CONVERTED_AT_ONCE:
        return X @ weights + intercept
    step = max(1, _CONVERTED_AT_ONCE * X.shape[0] // X.size)
    return np.concatenate([X[start : start + step] @ weights for start in range(0, X.shape[0], step)]) + intercept


@documented
@dataclass(frozen=True, eq=False)
class Hyperplane:
    """The points x with `w.x + b = 0`, and the distances of rows from them.

    The positive side is the one that w points to. A hyperplane cannot be changed once it is made. A fitted linear
    classifier of two classes has its own as `hyperplane_`.

    Parameters
    ----------
    w : array-like of shape (n_features,)
        The weights, finite and not all zero. Kept as an attribute.
    b : float
        The intercept. Kept as an attribute.

    Attributes
    ----------
    normal : ndarray of shape (n_features,)
        The unit vector towards the positive side, `w / ||w||`.

    Examples
    --------
    >>> from widemargin import Hyperplane
    >>> plane = Hyperplane(w=[3, 4], b=-5)
    >>> plane.normal
    array([0.6, 0.8])
    >>> plane.signed_distance([[3, 4], [0, 0]])
    array([ 4., -1.])
    """

    __module__ = "widemargin"

    w: Floats
    b: float

    def __init__(self, w: Any, b: float = 0.0) -> None:
        weights = np.array(w, dtype=np.float64, ndmin=1)
        if weights.ndim != 1 or np.size(b) != 1:
            raise ValueError(
                f"w must be a vector and b a number, but their shapes are {weights.shape} and {np.shape(b)}."
            )
        intercept = float(np.asarray(b).item())
        if not (np.isfinite(weights).all() and np.isfinite(intercept)):
            raise ValueError("w and b must be finite.")
        if not weights.any():
            raise ValueError("w is zero, so it defines no hyperplane.")
        weights.flags.writeable = False
        object.__setattr__(self, "w", weights)
        object.__setattr__(self, "b", intercept)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hyperplane) and self.b == other.b and np.array_equal(self.w, other.w)

    def __hash__(self) -> int:
        return hash((*self.w.tolist(), self.b))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.w, self.b)

    @property
    def normal(self) -> Floats:
        """The unit vector towards the positive side."""
        return self.w / norm(self.w)

    @documented
    def signed_distance(self, X: Matrix) -> Floats:
        """Measure each row's distance from the hyperplane.

        Returns
        -------
        ndarray of shape (n_samples,)
            The distances, negative on the negative side. A single point, given as a vector, gives one number.
        """
        distance = self._scores(X) / norm(self.w)
        return distance[0] if np.ndim(X) == 1 else distance

    @documented
    def project(self, X: Matrix) -> Floats:
        """Find the nearest point on the hyperplane to each row.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The points, dense even if X is sparse.
        """
        offset = np.multiply.outer(self.signed_distance(X), self.normal)
        return as_dense(X) - offset

    @documented
    def margin(self, X: Matrix, y: Any) -> float:
        """Measure how far the hyperplane keeps from the nearest row.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Each row's class, of two. The greater label belongs on the positive side.

        Returns
        -------
        float
            The least distance of a row, counted as negative for a row on the wrong side.
        """
        return float(self._agreement(X, y).min() / norm(self.w))

    @documented
    def canonical(self, X: Matrix, y: Any) -> Self:
        """Rescale w and b so that the nearest row scores 1 or -1, as in an SVM. The margin is then `1 / ||w||`.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Each row's class, of two. The greater label belongs on the positive side.

        Returns
        -------
        Hyperplane
            The same set of points, with the new w and b.

        Raises
        ------
        ValueError
            If some row is not strictly on its own side.
        """
        agreement = self._agreement(X, y)
        least = agreement.min()
        if least <= 0:
            raise ValueError(
                "Only a hyperplane that separates the classes has a canonical form, "
                f"and row {agreement.argmin()} is not on its own side."
            )
        return type(self)(self.w / least, self.b / least)

    @documented
    def slack(self, X: Matrix, y: Any) -> Floats:
        """Measure how far each row's score falls short of the margin, which is its hinge loss.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Each row's class, of two. The greater label belongs on the positive side.

        Returns
        -------
        ndarray of shape (n_samples,)
            `max(0, 1 - y (w.x + b))`, with y as 1 or -1. The error rate cannot exceed its mean.
        """
        return np.maximum(0.0, 1 - self._agreement(X, y))

    def _agreement(self, X: Matrix, y: Any) -> Floats:
        scores = self._scores(X)
        if len(scores) == 0:
            raise ValueError("X has no rows.")
        return label_signs(y, len(scores)) * scores

    def _scores(self, X: Matrix) -> Floats:
        rows = sound_sparse(X) if sp.issparse(X) else np.atleast_2d(from_tensor(X))
        if rows.dtype.kind not in "biuf":
            rows = rows.astype(np.float64)
        if rows.ndim != 2 or rows.shape[1] != len(self.w):
            raise ValueError(f"X has shape {rows.shape}, but the hyperplane needs rows of {len(self.w)} columns.")
        with np.errstate(invalid="ignore", over="ignore"):
            scores = linear_scores(rows, self.w, self.b)
        if not np.isfinite(scores).all():
            raise ValueError(describe_bad_row(rows, int(np.isfinite(scores).argmin())))
        return scores

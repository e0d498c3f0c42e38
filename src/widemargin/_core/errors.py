"""The errors and warnings that callers may want to catch by name, and the way to warn."""

import os
import sys
import warnings
from typing import Any

from widemargin._core.types import Floats


class NotSeparableError(ValueError):
    """No hyperplane separates the classes, so a fit with `C=np.inf` has no solution.

    This `ValueError` carries the proof: a point that is a weighted average of the rows of each class, and so would have
    to lie on both sides of a separating hyperplane.

    Parameters
    ----------
    message : str
        The error's text.
    hull_weights : ndarray of shape (n_samples,)
        The weights of those averages, which sum to 1 in each class. Kept as an attribute.
    point : ndarray of shape (n_features,) or None, default=None
        The common average. None with a kernel, in whose space it lies. Kept as an attribute.

    Examples
    --------
    >>> from widemargin import LinearSVC, NotSeparableError
    >>> try:
    ...     LinearSVC(C=float("inf")).fit([[0], [1], [2]], ["a", "b", "a"])
    ... except NotSeparableError as error:
    ...     print(error.hull_weights.round(3), error.point.round(3))
    [0.5 1.  0.5] [1.]
    """

    __module__ = "widemargin"

    def __init__(self, message: str, hull_weights: Floats, point: Floats | None = None) -> None:
        super().__init__(message)
        self.hull_weights = hull_weights
        self.point = point

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.hull_weights, self.point)


class SeparationWarning(UserWarning):
    """An unpenalised logistic regression has no finite optimum, because a hyperplane separates some of the rows.

    The likelihood then grows for ever as some coefficients do. The fit gives those large finite values, and names them
    in `infinite_coefficients_`. Any finite C avoids this, and so does `penalty='firth'`.

    Examples
    --------
    >>> import warnings
    >>> from widemargin import LogisticRegression, SeparationWarning
    >>> with warnings.catch_warnings(action="ignore", category=SeparationWarning):
    ...     model = LogisticRegression(C=float("inf")).fit([[0], [0], [1], [1]], [0, 1, 1, 1])
    >>> model.infinite_coefficients_
    {'x0': 1}
    """

    __module__ = "widemargin"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, however deep the fit has gone."""
    frame, level = sys._getframe(), 1
    while frame.f_back and f"{os.sep}widemargin{os.sep}_" in frame.f_code.co_filename:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

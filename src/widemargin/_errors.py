"""The errors and warnings that callers may want to catch by name."""

from typing import Any

from widemargin._types import Floats


class NotSeparableError(ValueError):
    """No hyperplane separates the classes, so there is no hard margin.

    Attributes:
        hull_weights: One weight per row, summing to 1 in each class. The two classes' weighted averages coincide.
        point: That common average, which lies in both convex hulls. None with a kernel.
    """

    def __init__(self, message: str, hull_weights: Floats, point: Floats | None = None) -> None:
        super().__init__(message)
        self.hull_weights = hull_weights
        self.point = point

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.hull_weights, self.point)


class SeparationWarning(UserWarning):
    """An unpenalised logistic fit has no finite optimum, because a hyperplane separates some of the rows."""

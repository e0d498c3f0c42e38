"""The order of labels and the cross-validation that LIBSVM's and LIBLINEAR's trainers have in common."""

from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import KFold

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.libsvm.results import regression_figures
from widemargin._core.errors import warn
from widemargin._core.types import Array, Floats, Indices
from widemargin._files.model_header import Header


def fold_count(flags: Flags, n_rows: int, default: int = 0) -> int:
    if (folds := int(flags.number("v", default))) < 2:
        raise ValueError("-v needs at least 2 folds.")
    if n_rows < 2:
        raise ValueError("Cross-validation needs at least two rows.")
    if folds > n_rows:
        warn(f"There are more folds than rows, so each of the {n_rows} rows is a fold.")
    return min(folds, n_rows)


def print_cross_validation(predicted: Floats, y: Floats, is_regression: bool) -> None:
    if is_regression:
        error, correlation = regression_figures(predicted, y)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")


def folds_of(y: Floats, count: int, by_class: bool) -> Iterator[Indices]:
    if not by_class:
        return (test for _, test in KFold(count, shuffle=True, random_state=0).split(y))
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(by_first_appearance(y)[1][order], kind="stable")]
    return (order[fold::count] for fold in range(count))


def by_first_appearance(y: Floats) -> tuple[Array, Array]:
    """The labels in LIBSVM's order, and each row's position among them."""
    if (y % 1).any():
        raise ValueError(
            f"Class labels must be whole numbers, but one is {y[y % 1 != 0][0]:g}. For regression, choose another -s."
        )
    labels, first_rows, codes = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first_rows)
    return Header.whole_labels(labels[order]), np.argsort(order)[codes]

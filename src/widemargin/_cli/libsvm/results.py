"""Predictions and their figures, as LIBSVM and LIBLINEAR both write them."""

from pathlib import Path

import numpy as np

from widemargin._cli.libsvm.flags import Flags
from widemargin._core.streams import replacing
from widemargin._core.types import Array, Floats


def write_predictions(output: Path, predicted: Array, labels: Array | None, shares: Floats | None) -> None:
    lines = [f"{value:.17g}" for value in predicted.tolist()]
    if shares is not None and labels is not None:
        rows = (" ".join(f"{share:g}" for share in row) for row in shares.tolist())
        lines = [f"labels {' '.join(map(str, labels))}", *map(" ".join, zip(lines, rows, strict=True))]
    with replacing(output) as file:
        file.write("\n".join([*lines, ""]).encode())


def say_figures(flags: Flags, predicted: Array, y: Floats, is_regression: bool, after_accuracy: str = "") -> None:
    if is_regression:
        error, correlation = regression_figures(predicted, y)
        flags.say(f"Mean squared error = {error:g} (regression)")
        flags.say(f"Squared correlation coefficient = {correlation:g} (regression)")
    else:
        right, count = int(np.sum(predicted == y)), len(predicted)
        flags.say(f"Accuracy = {100 * right / count:g}% ({right}/{count}){after_accuracy}")


def regression_figures(predicted: Floats, y: Floats) -> tuple[float, float]:
    """The mean squared error and the squared correlation."""
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(predicted, y)[0, 1] if len(y) > 1 else np.nan
        return float(np.mean((predicted - y) ** 2)), float(correlation**2)

"""Reasons to distrust a model, however well it was fitted."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin._cli.reading.datasets import Dataset
from widemargin._core.types import Array
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._tables.table import listed, plain

# On fewer rows than this, or with fewer for each category, a perfect column may be chance.
_FEWEST_ROWS, _ROWS_PER_CATEGORY = 50, 10
# A column gives the target away if it leaves under this share of the constant model's errors, or of its variance.
_NEARLY_ALL = 0.02
_MOST_ROWS = 20_000


def doubts(dataset: Dataset, summary: dict[str, Any]) -> Iterator[str]:
    estimate = summary.get("cross_validation", {})
    if estimate.get("beats_constant") is False:
        yield (
            f"The model is no better than a constant guess, as far as these rows show: its cross-validated "
            f"{estimate['metric']} is {plain(estimate['score'], 3)}, against {plain(estimate['constant_score'], 3)}. "
            "Try more rows, other columns, or --kernel rbf."
        )
    if (wider := estimate.get("new_subjects")) and wider["error"] > estimate["error"] + 2 * wider["standard_error"]:
        amount = plain if summary["task"] == "values" else "{:.1%}".format
        yield (
            f"On new values of {wider['column']!r} the error is {amount(wider['error'])}, and not "
            f"{amount(estimate['error'])}. If predictions are for new ones, use --group {shlex.quote(wider['column'])}"
        )
    classes = estimate.get("classes", {})
    if missed := [name for name, each in classes.items() if each["precision"] is None and each["rows"]]:
        yield f"In cross-validation the model never predicted {listed(missed)}. --balanced helps rare classes."
    elif missed := ([] if "inference" in summary else summary.get("never_predicted", [])):
        yield f"The model never predicts {listed(missed)}, even on its training rows. --balanced helps rare classes."
    for name in _giveaways(dataset):
        yield (
            f"Column {name!r} alone all but gives the target away. If it is not known when a prediction is due, "
            f"leave it out: --drop {shlex.quote(name)}"
        )


def _giveaways(dataset: Dataset) -> Iterator[str]:
    encoder = dataset.front
    if (
        not isinstance(encoder, TableEncoder)
        or dataset.y is None
        or len(encoder.names) < 2
        or len(dataset.y) < _FEWEST_ROWS
    ):
        return
    rows = slice(None, None, 1 + len(dataset.y) // _MOST_ROWS)
    y = dataset.y[rows] if dataset.task == "values" else np.unique(dataset.y[rows], return_inverse=True)[1]
    for name, is_text, cells in zip(encoder.names, encoder.is_text, dataset.X[rows].T, strict=True):
        if name in encoder.words:
            continue
        values = cells.astype(str if is_text else float)
        if _is_told_by_value(values, y) or (
            not is_text and (_is_told_by_value(np.isnan(values), y) or _is_told_by_size(values, y))
        ):
            yield name


def _is_told_by_value(values: Array, y: Array) -> bool:
    codes = np.unique(values, return_inverse=True)[1]
    if codes.max() == 0 or (codes.max() + 1) * _ROWS_PER_CATEGORY > len(y):
        return False
    if y.dtype.kind == "f":
        return bool(np.var(y - (np.bincount(codes, y) / np.bincount(codes))[codes]) < _NEARLY_ALL**2 * np.var(y))
    table = np.zeros((codes.max() + 1, y.max() + 1))
    np.add.at(table, (codes, y), 1)
    return bool(len(y) - table.max(axis=1).sum() < _NEARLY_ALL * (len(y) - table.sum(axis=0).max()))


def _is_told_by_size(values: Array, y: Array) -> bool:
    if np.isnan(values).any() or np.ptp(values) == 0 or np.ptp(y) == 0:
        return False
    if y.dtype.kind == "f":
        return bool(1 - np.corrcoef(values, y)[0, 1] ** 2 < _NEARLY_ALL / 10)
    if y.max() != 1:
        return False
    order = np.argsort(values, kind="stable")
    below = y[order].cumsum()
    errors = (below + (1 - y).sum() - (np.arange(1, len(y) + 1) - below))[np.append(np.diff(values[order]) > 0, True)]
    return bool(min(errors.min(), len(y) - errors.max()) < _NEARLY_ALL * min(y.sum(), len(y) - y.sum()))

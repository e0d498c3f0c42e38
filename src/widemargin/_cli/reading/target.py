"""The column to predict."""

from collections import Counter
from typing import Any

import numpy as np

from widemargin._core.errors import warn
from widemargin._core.types import Array, Floats, Mask
from widemargin._tables.columns import EXACT_BELOW, Columns
from widemargin._tables.spellings import answer_of, are_answers, is_told_by_case, slips, unticked_label
from widemargin._tables.table import listed

# Pairs of classes grow with the square of this. More labels than this are an identifier or a measurement.
MAX_CLASSES = 1000
# So few different values with a unit, such as 3 stars, are labels.
_FEW_LABELS = 12
# From so many on, whole numbers are pointed out as classes.
_MANY_LABELS = 6
# Beside yes and no, these are no answer.
_DASHES = ["-", "--", "\u2013", "\u2014"]


def is_measurement(values: Floats) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    is_many = len(distinct) > max(20, min(len(values) / 20, MAX_CLASSES)) or (
        len(distinct) > 20 and np.ptp(distinct) > 2 * len(distinct)
    )
    return len(distinct) > 2 and bool(is_many or (distinct % 1).any() or len(distinct) == len(values) > 5)


def _is_spread_like_a_quantity(values: Floats) -> bool:
    """Whether neighbouring numbers are about as common as each other, which the numbers of classes need not be."""
    counts = np.sqrt(np.unique(values[~np.isnan(values)], return_counts=True)[1])
    return len(counts) > _FEW_LABELS and bool(np.mean(np.diff(counts) ** 2) < np.var(counts) > 0.5)


class Target:
    """How to read the column to predict. `blank` is the label of an empty cell, where all others hold a tick."""

    def __init__(self, columns: Columns, position: int, task: str | None, is_text: bool, keeps_case: bool) -> None:
        table = columns.table
        self.name, self.is_verbatim, cells = table.names[position], is_text, table.texts(position)
        self.keeps_case = keeps_case or is_told_by_case(cells)
        self.blank = None if task == "values" else unticked_label(np.array([cell.casefold() for cell in cells], object))
        is_few = task != "values" and len(set(cells.tolist())) <= _FEW_LABELS
        is_plain = not np.isnan(np.fmax(table.with_point[:, position], table.with_comma[:, position])).all()
        self.is_numeric = not (is_text or self.blank or (is_few and not is_plain)) and columns.is_numeric(position)
        if self.is_numeric:
            values = columns.numbers(position, f", or use --text {self.name!r} if these are labels")
            if task is None:
                task = "values" if is_measurement(values) or _is_spread_like_a_quantity(values) else "classes"
                if task == "classes" and (count := len(np.unique(values[~np.isnan(values)]))) >= _MANY_LABELS:
                    remark = f"the {count} different numbers of {self.name!r} as classes; if they measure something,"
                    if count > _FEW_LABELS:
                        warn(f"Took {remark} use --model svr. --model svm confirms them as classes.")
                    else:
                        columns.notes[f"took {remark} use --model svr"] = None
            self.is_numeric = not ((values % 1 > 0) | (np.abs(values) >= EXACT_BELOW)).any()
        self.task, self._tick = task or "classes", ""

    def read(self, columns: Columns, position: int) -> tuple[Array, Mask, dict[Any, str]]:
        """The targets, the rows that have one, and how each numeric label was first written."""
        table, is_numeric = columns.table, self.is_numeric or self.task == "values"
        y = columns.numbers(position) if is_numeric else self._labels(columns, position)
        used, spellings = ~np.isnan(y) if is_numeric else y != "", {}
        if not used.any():
            raise ValueError(f"Column {self.name!r} of {table.name} is empty.")
        if not used.all() and (words := sorted(set(table.texts(position)[~used].tolist()) - {""})):
            columns.notes[f"took {listed(words)} in column {self.name!r} to mean no value"] = None
        if is_numeric and self.task == "classes":
            distinct, first_rows = np.unique(y[used], return_index=True)
            spellings = dict(zip(distinct.tolist(), table.texts(position)[used][first_rows].tolist(), strict=True))
        return y[used], used, spellings

    def _labels(self, columns: Columns, position: int) -> Array:
        labels, table = columns.categories(position, keeps_case=self.keeps_case), columns.table
        if self.blank:
            columns.notes[
                f"read an empty cell of column {self.name!r} as {self.blank!r}, since all others hold a tick"
            ] = None
            self._tick = self._tick or max(ticks := Counter(filter(None, labels)), key=ticks.__getitem__, default="")
            is_tick = np.isin(labels, [label for label in set(labels) if answer_of(label)])
            return np.where(table.texts(position) == "", self.blank, np.where(is_tick, self._tick, labels))
        if not self.is_verbatim and are_answers(set(labels).difference(_DASHES)):
            labels[np.isin(labels, _DASHES)] = ""
        for slip, meant in ({} if self.is_verbatim else slips(labels)).items():
            labels[row := int((labels == slip).argmax())] = meant
            warn(
                f"{table.name}, {table.place(row)}: read {slip!r} in column {self.name!r} as {meant!r}. "
                f"--text {self.name!r} keeps it apart."
            )
        return labels

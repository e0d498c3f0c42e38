"""The columns that say which rows belong together, and which came first. Cross-validation must respect both."""

import re

import numpy as np

from widemargin._core.types import Array, Indices
from widemargin._tables.columns import Columns
from widemargin._tables.dates import are_day_numbers, moment
from widemargin._tables.names import is_subject_name

# Fewer different values than this are no subjects. Without a telling name or form, it takes twice as many.
_FEWEST_SUBJECTS = 5
_REPLICATE = re.compile(r"(.+)([-_./ #][^-_./ #]+|(?<=\d)[A-Za-z]{1,3}\d*)")
_YEAR_LAST = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d)")


def groups_of(columns: Columns, position: int, rows: Indices) -> Indices:
    """A number for each row's group. A row without a name is one to itself."""
    notes, names = dict(columns.notes), _without_replicates(columns.categories(position)[rows].tolist())
    columns.notes, codes = notes, {name: code for code, name in enumerate(dict.fromkeys(names))}
    return np.array([codes[name] if name else -1 - row for row, name in enumerate(names)], dtype=np.intp)


def _without_replicates(names: list[str]) -> list[str]:
    """In 309_1, 309_2, 311_1 and 311_2 the subjects are 309 and 311."""
    if len(set(names)) < len(names) or not all(parts := [_REPLICATE.fullmatch(name) for name in names]):
        return names
    stems, ends = ([found[side] for found in parts if found] for side in (1, 2))
    return stems if len(set(stems)) >= _FEWEST_SUBJECTS and 2 * len(set(ends)) <= len(names) else names


def likeness_to_subjects(name: str, values: Array, y: Array) -> int:
    """0 for an ordinary feature. A subject shows by the column's name, by serial codes, or by having one target."""
    is_text, is_named = values.dtype == object, is_subject_name(name)
    if not (is_text or (is_named and not (values % 1 > 0).any())):
        return 0
    distinct = set(values.tolist() if is_text else values[~np.isnan(values)].tolist())
    if not (3 if is_named else _FEWEST_SUBJECTS) <= len(distinct) < len(values):
        return 0
    is_serial = is_text and all(re.fullmatch(r"[^\W\d]{1,8}[-_ ]?\d+|", text) for text in distinct)
    if len(distinct) < 2 * _FEWEST_SUBJECTS and not (is_named or is_serial):
        return 0
    has_one_target = len(set(zip(values.tolist(), y.tolist(), strict=True))) <= 1.1 * len(distinct)
    return 4 * is_named + 2 * has_one_target + is_serial


def times_of(columns: Columns, position: int, rows: Indices) -> Indices:
    """Each row's rank among the different times."""
    table, texts = columns.table, columns.table.texts(position)[rows]
    if all(_YEAR_LAST.fullmatch(text) for text in set(texts)) and not are_day_numbers(texts.astype(float), True):
        texts = np.array([_YEAR_LAST.sub(r"\1/\2/\3", text) for text in texts], dtype=object)
    if columns.has_only_numbers(position) and not any("/" in text for text in texts[:1]):
        readings = [columns.numbers(position, are_measured=False)[rows]]
    else:
        by_text = ({text: moment(text, is_day_first) for text in set(texts)} for is_day_first in (True, False))
        readings = [np.array([known[text] for text in texts], "datetime64[s]") for known in by_text]
    best = min(readings, key=lambda each: np.isnan(each).sum())
    if np.isnan(best).any():
        row = int(np.isnan(best).argmax())
        where = f"{table.name}, {table.place(rows[row])}: {texts[row][:60]!r} in column {table.names[position]!r}"
        raise ValueError(f"{where} is no date or number, which --time needs. Write it as in 2024-12-31.")
    first, last = (
        np.unique(each if not np.isnan(each).any() else best, return_inverse=True)[1]
        for each in (readings[0], readings[-1])
    )
    if (first != last).any():
        row = int((readings[0] != readings[-1]).argmax())
        where = f"{table.name}, {table.place(rows[row])}: {texts[row]!r} in column {table.names[position]!r}"
        raise ValueError(f"{where} may have the day or the month first. For --time, write dates as in 2024-12-31.")
    return first

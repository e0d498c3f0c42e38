"""Rows that stand in a table and are not data: units, repeated headers, totals and footnotes."""

import re
import warnings
from functools import cache
from itertools import takewhile

import numpy as np

from widemargin._core.inputs import folded
from widemargin._core.types import Array, Floats, Indices, Mask
from widemargin._tables.amounts import BLANK, UNDETECTED, UNIT
from widemargin._tables.table import Table, counted

_TOTAL = r"(grand )?(sub)?totals?|totale|gesamt|summe|sum"
_STATISTIC = re.compile(rf"(?i)({_TOTAL}|average|avg|mean|median|count|n|min(imum)?|max(imum)?|std?|sd|stdev)\W*")
_WITH_TOTAL = re.compile(rf"(?i)(.{{0,30}}\W)?({_TOTAL})(\W.{{0,30}})?")
# The columns that a row's title may stand in, the rows at the end that may be asides, and the fewest rows to judge by.
_TITLE_COLUMNS, _LAST_ROWS, _FEWEST_ROWS = 3, 12, 3
# Under the header may stand descriptions, units and a rule.
_UNIT_ROWS = 3
# A total may be off by this share, since the cells above it were rounded.
_ROUNDED = 2e-3


def without_asides(table: Table) -> Table:
    if table.layout is None or len(table) < _FEWEST_ROWS:
        return table
    finder, notes = _Finder(table), []
    for noun, find in (
        ("repeated header", finder.headers),
        ("row of units", finder.units),
        ("footnote", finder.footnotes),
        ("row of totals", finder.totals),
    ):
        if len(rows := find()):
            finder.is_data[rows] = False
            what = counted(len(rows), noun.split(" of")[0]) + noun[noun.find(" of") :] * (" of" in noun)
            notes.append(f"left out {what} ({'first at ' * (len(rows) > 1)}{table.place(int(rows[0]))})")
    return table.without_rows(~finder.is_data, notes) if notes else table


class _Finder:
    def __init__(self, table: Table) -> None:
        self.table, self.is_data = table, np.ones(len(table), dtype=bool)
        self.is_number: Mask = ~(np.isnan(table.with_point) & np.isnan(table.with_comma))
        self.is_word: Mask = ~(self.is_number | table.is_missing) & (table.marks != UNDETECTED)
        self.titles: list[Array] = [table.texts(position) for position in range(min(_TITLE_COLUMNS, len(table.names)))]

    def headers(self) -> Indices:
        if not (self.table.layout and self.table.layout.has_header):
            return np.zeros(0, np.intp)
        names = self.table.names
        matches = [
            np.isin(texts, [text for text in set(texts) if folded(text) == folded(name)])
            for texts, name in zip(self.titles, names, strict=False)
        ]
        return np.flatnonzero(np.sum(matches, axis=0) >= min(2, len(matches)))

    def units(self) -> Indices:
        """First rows with words above numbers, no number, and no word that their column has again."""
        return np.array(list(takewhile(self._has_units, range(min(_UNIT_ROWS, len(self.table) - 1)))), np.intp)

    def _has_units(self, row: int) -> bool:
        is_numeric = self.is_number[row + 1 :].sum(axis=0) > self.is_word[row + 1 :].sum(axis=0)
        is_bare = self.is_number[row] & (self.table.marks[row] != UNIT)
        if is_bare.any() or not (self.is_word[row] & is_numeric).any() or not self.is_data[row]:
            return False
        if self.is_number[row].sum() >= (self.is_word[row] & is_numeric).sum():
            return False
        others = (self.table.texts(int(position)) for position in np.flatnonzero(self.is_word[row] & ~is_numeric))
        return not any(column[row] in column[row + 1 :] for column in others)

    def footnotes(self) -> Indices:
        """Words alone in a column of numbers; and last rows with one cell, of words that are no value of its column."""
        found, first, n_cells = list[int](), self.titles[0], (~self.table.is_missing).sum(axis=1)
        is_numeric = self.is_number.sum(axis=0) > self.is_word.sum(axis=0)
        is_remark = (self.is_word & is_numeric).any(axis=1) & ~self.is_number.any(axis=1) & self.is_data
        is_remark &= (n_cells <= 2) & (len(self.table.names) > 2)
        texts = cache(self.table.texts)
        for row in np.flatnonzero(is_remark).tolist():
            position = int(self.is_word[row].argmax())
            is_blank = self.table.marks[row, position] == BLANK
            is_remark[row] = not is_blank if n_cells[row] == 1 else texts(position)[row].endswith(":")
        for row in range(len(self.table) - 1, max(len(self.table) - _LAST_ROWS, 1) - 1, -1):
            is_alone = self.is_word[row, 0] and self.table.is_missing[row, 1:].all() and len(self.table.names) > 1
            if is_remark[row]:
                continue
            if not (is_alone and re.search(r"[\s:*]", first[row]) and np.count_nonzero(first == first[row]) == 1):
                break
            found.append(row)
        return np.union1d(np.array(found, np.intp), np.flatnonzero(is_remark))

    def totals(self) -> Indices:
        """Rows whose numbers add up those above them; or, at the end and under such a title, are their statistics."""
        rows = np.flatnonzero(self.is_data)
        is_statistic, is_total = map(self._titled, (_STATISTIC, _WITH_TOTAL))
        found, start = list[int](), 0
        for place in np.flatnonzero((is_statistic | is_total)[rows]).tolist():
            row = rows[place]
            is_alone = is_statistic[row] and self.is_word[row].sum() == 1
            # One sum can be chance. It counts under a bare title, or where a cell is empty.
            needed = 1 if is_alone or self.table.is_missing[row].any() else 2
            parts = [rows[start:place]] * bool(is_total[row])
            if is_last := len(rows) - place <= _LAST_ROWS:
                parts.append(np.setdiff1d(rows[:place], found))
            matches = (self._matches(part, row, is_alone and is_last) for part in parts if len(part) > 1)
            if any(each.sum() >= max(needed, self.is_number[row].sum() / 2) for each in matches):
                found, start = [*found, row], place + 1
        last = rows[-1]
        if not found and len(rows) > _FEWEST_ROWS:  # Under no title, or one in any language.
            sums, n_words = self._matches(rows[:-1], last, False), self.is_word[last].sum()
            needed = 1 if self.table.is_missing[last].any() and not n_words else 2
            found = [last] * bool(sums.sum() >= needed and (sums == self.is_number[last]).all() and n_words <= 1)
        return np.array(found, np.intp)

    def _titled(self, pattern: re.Pattern[str]) -> Mask:
        """A word that many rows have is a category."""
        found = np.zeros(len(self.table), dtype=bool)
        for texts, is_word in zip(self.titles, self.is_word.T, strict=False):
            own = np.isin(texts, list(filter(pattern.fullmatch, set(texts[is_word]))))
            found |= own & (own.sum() <= max(1, len(own) / 4))
        return found

    def _matches(self, above: Indices, row: int, may_be_statistic: bool) -> Mask:
        """The columns in which the row holds the sum of those above, or another statistic of them."""
        found = np.zeros(len(self.table.names), dtype=bool)
        for values in (self.table.with_point, self.table.with_comma):
            own, earlier = values[row], values[above]
            is_larger = np.abs(own) > np.abs(np.nan_to_num(earlier)).max(axis=0)
            found |= is_larger & np.isclose(own, np.nansum(earlier, axis=0), rtol=_ROUNDED, atol=0)
            if may_be_statistic:
                found |= (np.abs(_statistics(earlier) - own) <= _rounding(own)).any(axis=0)
        return found


def _statistics(values: Floats) -> Floats:
    with warnings.catch_warnings(action="ignore"):  # A column may have no numbers.
        usual = [each(values, axis=0) for each in (np.nanmean, np.nanmedian, np.nanmin, np.nanmax, np.nanstd)]
        return np.array([*usual, np.nanstd(values, axis=0, ddof=1), np.isfinite(values).sum(axis=0)])


def _rounding(values: Floats) -> Floats:
    """Half of the last digit shown."""
    return np.select([values.round(digits) == values for digits in range(3)], [0.5, 0.05, 0.005], 5e-4) * 1.001

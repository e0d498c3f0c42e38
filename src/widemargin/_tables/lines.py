"""From lines to a table, with an account of those that are not one row each: titles, blanks and quoted line breaks."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee

import numpy as np

from widemargin._core.errors import warn
from widemargin._core.types import Floats
from widemargin._tables.amounts import EMPTY, read_cells
from widemargin._tables.layout import Layout, Record, all_records
from widemargin._tables.table import Table, check_width, counted

# Python's strings take several times the room of an array's, so only this many are held at a time.
_CELLS_AT_ONCE = 2**18
# What is left around a table that was copied from Markdown.
_FENCE = re.compile(r"```\w*")


class Records:
    """Those of delimited text. Lines are numbered from 1, as an editor shows them."""

    def __init__(self, lines: Iterable[str], name: str, layout: Layout, offset: int) -> None:
        self._lines, self._name, self._layout, self._offset = lines, name, layout, offset
        self._continuations, self._suspects = list[int](), list[int]()
        separator = re.escape(layout.delimiter)
        cell = rf'(?: *+"(?:[^"]++|"")*+"[^\S\n{separator}]*+|(?! *")[^\n{separator}]*+)'
        self._well_quoted = re.compile(rf"{cell}(?:{separator}{cell})*+\n?")

    def __iter__(self) -> Iterator[Record]:
        parsed, verbatim = tee(self._lines)
        for record in all_records(parsed, self._layout.delimiter, self._offset, f"{self._name}, "):
            own_lines = list(islice(verbatim, record.end - record.start))
            if len(own_lines) > 1:
                self._check_line_breaks(record, own_lines)
            yield record

    def notes(self) -> list[str]:
        """Also warns, if quoted text looks like rows."""
        if self._suspects:
            warn(
                f"{self._name}: the quote on line {self._suspects[0] - 1} may be a stray one. Quoted text takes in "
                f"{counted(len(self._suspects), 'line')} with the look of rows. If they are rows, remove the quotes."
            )
        return _note(self._continuations, "joined {} to a quoted cell that begins earlier", "line")

    def _check_line_breaks(self, record: Record, lines: list[str]) -> None:
        if not self._well_quoted.fullmatch("".join(lines)):
            raise ValueError(
                f"{self._name}, line {record.start + 1}: a quote is left open, and takes in the "
                f"{counted(len(lines) - 1, 'line')} after it. Close it or remove it."
            )
        later = range(record.start + 2, record.end + 1)
        self._continuations += later
        # Two stray quotes can make valid CSV. Only the look of the lines between them gives them away.
        separators = len(self._layout.names) - 1
        if 2 * sum(line.count(self._layout.delimiter) >= separators for line in lines) > len(lines):
            self._suspects += later


class LineAudit:
    """Refuses what cannot be a row, and keeps count of the rest."""

    def __init__(self, name: str, layout: Layout, is_aligned: bool = False) -> None:
        """Where spaces align the columns, a short row does not show which of its cells is missing."""
        check_width(len(layout.names), name)
        self._name, self._layout, self._is_aligned = name, layout, is_aligned
        self._titles, self._blanks, self._short = list[int](), list[int](), list[int]()
        self._lines, self._gaps = array("q"), array("q")

    def table(self, records: Iterable[Record], held: Floats | None = None) -> Table:
        """`held` has a workbook's numbers, by line and column. Those need no decimal mark."""
        rows, names, parts = self._rows(records), self._layout.names, []
        while cells := list(chain.from_iterable(islice(rows, max(1, _CELLS_AT_ONCE // len(names))))):
            parts.append((np.array(cells, dtype=np.dtypes.StringDType()), *read_cells(cells)))
        if not parts:
            raise ValueError(f"{self._name} has no rows.")
        lines, shape = np.array(self._lines), (len(self._lines), len(names))
        texts, numbers, marks = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        texts, numbers, marks = texts.reshape(shape), numbers.reshape(2, *shape), marks.reshape(shape)
        if held is not None:
            np.copyto(numbers, held[lines - 1], where=~np.isnan(held[lines - 1]))
        kept = self._without_padding((marks != EMPTY).any(axis=0).tolist())
        chosen = slice(None) if len(kept) == len(names) else kept
        return Table(
            self._name,
            [names[k] or f"column{k + 1}" for k in kept],
            numbers[0][:, chosen],
            numbers[1][:, chosen],
            marks[:, chosen],
            lambda position: texts[:, kept[position]].astype(object),
            lambda row: f"line {lines[row]}",
            self._layout,
            _note(self._titles, "skipped {} above the table", "line")
            + _note(self._blanks, "skipped {} among the rows", "blank line")
            + _note(self._short, "took the last cells of {} to be empty", "short row"),
            np.array(self._gaps),
        )

    def _rows(self, records: Iterable[Record]) -> Iterator[list[str]]:
        names, end = self._layout.names, self._layout.lines_before_rows
        width, needed = len(names), max((k + 1 for k, name in enumerate(names) if name), default=1)
        for start, stop, cells in records:
            if not any(cells) or (_FENCE.fullmatch(cells[0]) and not any(cells[1:])):
                continue
            if start < end:
                self._titles += range(start + 1, stop + 1) if stop < end or not self._layout.has_header else ()
                continue
            if any(cells[width:]) or (self._is_aligned and 1 < len(cells) < needed):
                raise ValueError(
                    f"{self._name}, line {start + 1}: {len(cells)} cells, where {needed} are expected. "
                    "Look for an open quote or a stray separator, or see --delimiter and --skip."
                )
            self._lines.append(start + 1)
            self._gaps.append(start - end)
            self._short += [start + 1] * (len(cells) < needed)
            self._blanks += range(end + 1, start + 1)
            end = stop
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    def _without_padding(self, has_values: list[bool]) -> list[int]:
        """Trailing separators make columns that have neither a name nor a value."""
        layout = self._layout
        kept = [k for k, name in enumerate(layout.names) if has_values[k] or (name and layout.has_header)]
        return kept if layout.has_header or not kept else list(range(kept[-1] + 1))


def _note(lines: Sequence[int], text: str, noun: str) -> list[str]:
    if not lines:
        return []
    return [f"{text.format(counted(len(lines), noun))} ({'first at ' * (len(lines) > 1)}line {lines[0]})"]

"""Finding, from a table's first lines, its separator, its header and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from widemargin._core.inputs import folded
from widemargin._tables.amounts import MISSING

# In order of preference: a comma comes last because it may be a decimal mark.
_DELIMITERS = "\t;|,"
_LOOKS_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_YEAR, _MOST_TITLES = re.compile(r"(19|20)\d\d"), 3
HEAD_LINES = 200
# Also bounds the text that an open quote gathers before it is refused.
LONGEST_CELL = 2**21


@dataclass(frozen=True)
class TableOptions:
    """What the user has said about a file. `known_names` are columns that its header should hold.

    Without an `encoding`, text that is not in one of Unicode's is taken to be in the `usual_encoding`.
    """

    encoding: str | None = None
    delimiter: str | None = None
    skip: int = 0
    header: bool | None = None
    known_names: Sequence[str] = ()
    usual_encoding: str | None = None


class Record(NamedTuple):
    """Cells, with the number of lines before them and up to their end."""

    start: int
    end: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """`names` has one entry for each cell of a row, empty if the header gives none."""

    delimiter: str
    names: list[str]
    lines_before_rows: int
    has_header: bool


def all_records(lines: Iterable[str], delimiter: str, offset: int = 0, where: str = "") -> Iterator[Record]:
    """Blank ones too. `offset` lines come before these, and `where` begins a message."""
    csv.field_size_limit(LONGEST_CELL)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), offset
    try:
        for cells in reader:
            yield Record(start, offset + reader.line_num, [cell.strip() for cell in cells])
            start = offset + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{where}line {start + 1} cannot be read ({error}). Is a quote left open?") from None


def find_delimiter(head: Sequence[str], name: str, options: TableOptions) -> tuple[str, list[Record]]:
    """With the rows that it gives, other than blank ones."""
    known = set(map(folded, options.known_names))

    def rows_by(delimiter: str) -> list[Record]:
        return [record for record in all_records(head, delimiter, options.skip, f"{name}, ") if any(record.cells)]

    def fitness(delimiter: str) -> tuple[bool, bool, int]:
        width, count = _usual_width(rows := rows_by(delimiter))
        return _named_header(rows, known, width) is not None, width > 1, count

    delimiter = options.delimiter or max(_DELIMITERS, key=fitness)
    return delimiter, rows_by(delimiter)


def find_layout(rows: Sequence[Record], delimiter: str, name: str, options: TableOptions) -> Layout:
    known = set(map(folded, options.known_names))
    if not rows:
        raise ValueError(f"{name} has no rows.")
    width = _usual_width(rows)[0]
    first, has_header = _named_header(rows, known, width), options.header
    if first is None:
        first = next((number for number, row in enumerate(rows) if _is_full(row, width)), 0)
        has_header = _is_header(rows[first], rows[first + 1 :]) if has_header is None else has_header
    if has_header is False:
        return Layout(delimiter, [f"column{number + 1}" for number in range(width)], rows[first].start, False)
    names = rows[first].cells
    if repeated := [each for each, count in Counter(names).items() if each and count > 1]:
        raise ValueError(
            f"The header of {name}, line {rows[first].end}, has two columns named {repeated[0]!r}. "
            "Give each column a name of its own, in one row."
        )
    return Layout(delimiter, names, rows[first].end, True)


def aligned_by_spaces(head: Sequence[str], options: TableOptions) -> re.Pattern[str] | None:
    """What separates the cells, if runs of spaces do. Two at least are tried first, since names may hold one."""
    lines = [line.strip() for line in head if line.strip()]
    if options.delimiter or set(map(folded, lines)) & set(map(folded, options.known_names)) or len(lines) < 2:
        return None
    if any(2 * sum(mark in line for line in lines) > len(lines) and mark in lines[0] for mark in _DELIMITERS):
        return None
    for gap in (re.compile(r" {2,}"), re.compile(" +")):
        widths = Counter(len(gap.split(line)) for line in lines)
        width, count = widths.most_common(1)[0]
        if (
            width > 1
            and count >= len(lines) - _MOST_TITLES * (len(lines) > 10)
            and any(map(_LOOKS_NUMERIC.fullmatch, gap.split(lines[len(lines) // 2])))
        ):
            return gap
    return None


def _usual_width(rows: Sequence[Record]) -> tuple[int, int]:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _is_full(row: Record, width: int) -> bool:
    """A title fills a cell or two, even when a spreadsheet has padded it with separators."""
    return len(row.cells) >= width - 1 and sum(map(bool, row.cells)) >= max(min(2, width), width / 2)


def _named_header(rows: Sequence[Record], known: set[str], width: int) -> int | None:
    """A title may name a column too, but it fills fewer cells."""
    known = {name for name in known if not (name.isdecimal() and int(name) <= width)}  # That is a position.
    matches = [len(known.intersection(map(folded, row.cells))) if _is_full(row, width) else 0 for row in rows]
    if not any(matches):
        return None
    first = matches.index(max(matches))
    rivals = [
        number for number in range(first, min(first + _MOST_TITLES + 1, len(rows))) if matches[number] == matches[first]
    ]
    return max(rivals, key=lambda number: sum(map(bool, rows[number].cells)))


def _is_header(first: Record, rest: Sequence[Record]) -> bool:
    if first.cells == [str(number) for number in range(len(first.cells))] and len(first.cells) > 2:
        return True
    years = [int(cell) for cell in first.cells if _YEAR.fullmatch(cell)]
    if (
        len(years) > 1
        and len({later - year for year, later in pairwise(years)} - {0}) == 1
        and len(set(years)) == len(years)
    ):
        below = [
            cell for row in rest for cell, name in zip(row.cells, first.cells, strict=False) if _YEAR.fullmatch(name)
        ]
        if 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in below) < len(below):
            return True
    recurs = False
    for position, cell in enumerate(first.cells):
        below = [row.cells[position] for row in rest if position < len(row.cells)]
        below = [value for value in below if value.casefold() not in MISSING]
        is_word = cell.casefold() not in MISSING and not _LOOKS_NUMERIC.fullmatch(cell)
        if is_word and below and all(map(_LOOKS_NUMERIC.fullmatch, below)):
            return True
        recurs |= cell in below or bool(_LOOKS_NUMERIC.fullmatch(cell))
    return not recurs

"""Workbooks. A sheet's rows count as its lines, and its numbers and durations are taken as it holds them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from widemargin._core.inputs import folded
from widemargin._tables.layout import HEAD_LINES, Record, TableOptions, find_layout
from widemargin._tables.lines import LineAudit
from widemargin._tables.table import Table, listed

# How a zip archive begins, as in xlsx and ods; and how the older xls does.
_BEGINNINGS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _ROWS_WITH_NAMES = 2**20, 2**14, 2**15 - 1, 30


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _BEGINNINGS


def read_workbook(path: Path, name: str, sheet: str | None, options: TableOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        title = _chosen_sheet(book, name, sheet, options.known_names)
        found = book.get_sheet_by_name(title, load_merged_cells=(content := _ods_content(path)) is None)
        rows: list[list[Any]] = found.to_python(skip_empty_area=False, preserve_errors=True)  # Or #N/A would be empty.
    except CalamineError as error:
        raise ValueError(f"{name} cannot be read as an Excel workbook: {error}.") from None
    for (top, left), (bottom, _) in () if content else found.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if rows and left < len(rows[0]) else ():
            row[left] = rows[top][left]

    def records(end: int | None) -> Iterable[Record]:
        return (Record(k, k + 1, list(map(_shown, rows[k]))) for k in range(len(rows))[options.skip : end])

    layout = find_layout([each for each in records(options.skip + HEAD_LINES) if any(each.cells)], ",", name, options)
    table = LineAudit(name, layout).table(records(None), np.array([list(map(_held, row)) for row in rows]))
    if content and table.is_missing.any() and re.search(rb'number-rows-spanned="(?!1")', content):
        raise ValueError(f"{name} has merged cells, which cannot be read from an ods file. Save it as xlsx.")
    notes = [f"read the sheet {title!r}; --sheet names another"] * (sheet is None and len(book.sheet_names) > 1)
    return replace(table, notes=[*notes, *table.notes])


def _ods_content(path: Path) -> bytes | None:
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive:
        return archive.read("content.xml")
    return None


def _held(cell: Any) -> float:
    return cell / timedelta(hours=1) if type(cell) is timedelta else cell if type(cell) in (float, int) else math.nan


def _chosen_sheet(book: Any, name: str, sheet: str | None, known_names: Sequence[str]) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    titles = book.sheet_names
    if sheet is not None:
        by_key = {str(number): title for number, title in enumerate(titles, 1)} | {
            folded(each): each for each in titles
        }
        if folded(sheet) not in by_key:
            raise ValueError(f"{name} has no sheet {sheet!r}. --sheet takes one of {listed(titles)}.")
        return by_key[folded(sheet)]
    titles = [
        each.name
        for each in book.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ]
    if not titles:
        raise ValueError(f"{name} shows no sheet of cells. --sheet takes one of {listed(book.sheet_names)}.")
    if len(titles) == 1:
        return titles[0]
    tops = {
        title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(nrows=_ROWS_WITH_NAMES)
        for title in titles
    }
    known = set(map(folded, known_names))
    fitness = {
        title: (max((len(known & {folded(_shown(cell)) for cell in row}) for row in top), default=0), len(top) > 1)
        for title, top in tops.items()
    }
    if len(best := [title for title in titles if fitness[title] == max(fitness.values())]) > 1:
        raise ValueError(f"{name} has several sheets that could hold the table: {listed(best)}. Choose with --sheet.")
    return best[0]


def _shown(cell: Any) -> str:
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    text = str(getattr(cell, "value", cell))  # An error's value is what the sheet shows.
    return text.upper() if type(cell) is bool else " ".join(text.splitlines()).strip()


def write_workbook(file: IO[bytes], rows: Iterable[Sequence[Any]], scratch: Path) -> None:
    """Text is stored as text, so nothing becomes a formula or a link."""
    from xlsxwriter import Workbook

    book = Workbook(file, {"constant_memory": True, "tmpdir": str(scratch), "nan_inf_to_errors": True})
    sheet = book.add_worksheet("predictions")
    sheet.freeze_panes(1, 0)
    try:
        for number, row in enumerate(rows):
            if number >= _MAX_ROWS or len(row) > _MAX_COLUMNS:
                raise ValueError(f"A workbook holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} cells. Write a .csv file.")
            for place, cell in enumerate(row):
                # XlsxWriter cuts long text short, and says so only by what it returns.
                if (sheet.write_string if isinstance(cell, str) else sheet.write_number)(number, place, cell):
                    raise ValueError(
                        f"A workbook's cell holds {_MAX_CHARACTERS:,} characters, and row {number + 1}, "
                        f"column {place + 1} has more. Write a .csv file."
                    )
    finally:
        book.close()

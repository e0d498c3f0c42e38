"""Where predictions go: to the terminal or a pipe, a CSV file, a workbook, or into the JSON document."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, Self

from widemargin._cli.output import inert, printable
from widemargin._core.progress import progress_display
from widemargin._core.streams import replacing
from widemargin._core.types import Array
from widemargin._tables.workbook import write_workbook


class Sink:
    """An input row that was skipped gets an empty one, so that the others stay beside theirs."""

    def __init__(self, output: Path | None, prints: bool, has_lists: bool, scratch: Path) -> None:
        suffix = "" if output is None else output.suffix.lower()
        if suffix in (".xls", ".ods", ".xlsb", ".xlsm"):
            raise ValueError(f"Cannot write {output}: the one kind of workbook that is written is .xlsx.")
        self.output, self.prints, self.has_lists, self.scratch, self.is_workbook = (
            output,
            prints,
            has_lists,
            scratch,
            suffix == ".xlsx",
        )
        self.held: dict[str, list[Any]] = {}
        self._file: IO[bytes] | None = None
        self._rows: list[Sequence[Any]] = []
        self._is_first = True

    @contextmanager
    def opened(self) -> Iterator[Self]:
        with replacing(self.output) if self.output else nullcontext() as self._file:
            yield self
            if self.is_workbook and self._file is not None:
                with progress_display("Writing the workbook", sys.stderr.isatty()):
                    write_workbook(self._file, self._rows, self.scratch)

    def add(self, columns: dict[str, list[Any]], gaps: Array | None) -> None:
        if self._file is None and not self.prints:
            for name, values in columns.items():
                self.held.setdefault(name, []).extend(values)
            return
        rows: list[Sequence[Any]] = list(zip(*columns.values(), strict=True))
        if gaps is not None:
            rows = [each for row, gap in zip(rows, gaps.tolist(), strict=True) for each in [*[()] * gap, row]]
        rows[:0], self._is_first = [list(columns)] * (self._is_first and (len(columns) > 1 or self.is_workbook)), False
        if self.is_workbook:
            self._rows += rows
        elif self._file is not None:
            self._file.write(self._as_text(rows, len(columns)).encode())
        else:
            text = self._as_text(rows, len(columns))
            sys.stdout.write(printable(text) if sys.stdout.isatty() else text)

    def _as_text(self, rows: list[Sequence[Any]], width: int) -> str:
        if self.has_lists and width == 1:  # As LIBSVM text has them, without quotes.
            return "".join(f"{inert(labels)}\n" for (labels,) in rows)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
        return text.getvalue()

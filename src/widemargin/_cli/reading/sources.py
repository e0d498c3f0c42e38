"""From a path to rows: telling the formats apart, and reading each."""

import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from widemargin._cli.output import printable
from widemargin._cli.settings import Reading
from widemargin._core.progress import progress_display
from widemargin._core.streams import decompressed
from widemargin._tables.amounts import amount_of
from widemargin._tables.asides import without_asides
from widemargin._tables.delimited import read_delimited
from widemargin._tables.habits import Habits
from widemargin._tables.layout import TableOptions
from widemargin._tables.parquet import is_parquet, parquet_tables
from widemargin._tables.table import Table
from widemargin._tables.workbook import is_workbook, read_workbook

_LIBSVM_LINE = re.compile(
    rb"^(\xef\xbb\xbf)?[ \t]*([-+]?[\w.+]+|\d+(, *\d+)+)[ \t]+(qid|\d+):[^\s,;]*(\s|$)", re.MULTILINE
)
# A folder of Parquet files is read in pieces of this many cells.
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Source:
    """A file that can be read more than once, the name that the user knows it by, and a folder for temporary files."""

    path: Path
    name: str
    reading: Reading
    scratch: Path
    # The one file of a folder that is to be read, if not all are.
    only: Path | None = None

    @property
    def is_libsvm(self) -> bool:
        if (
            is_parquet(self.path)
            or is_workbook(self.path)
            or {".csv", ".tsv"} & {suffix.lower() for suffix in self.path.suffixes}
        ):
            return False
        with decompressed(self.path) as file:
            return bool(_LIBSVM_LINE.search(file.read(2**16)))

    def tables(self, known_names: Sequence[str], habits: Habits | None = None) -> Iterator[Table]:
        """One table, or a folder's in pieces. Each is valid until the next is read."""
        # A list has commas, but so has -999,0.
        said = [[word] if amount_of(word).with_comma < math.inf else word.split(",") for word in self.reading.missing]
        missing = [*dict.fromkeys([*(habits.missing if habits else []), *map(str.strip, chain(*said))])]
        for table in self._as_stored(known_names, habits):
            table = table.with_missing(missing)
            if is_parquet(self.path):
                yield table
            else:
                yield without_asides(table) if habits is None or habits.has_new_rules else replace(table, gaps=None)

    def _as_stored(self, known_names: Sequence[str], habits: Habits | None) -> Iterator[Table]:
        if is_parquet(self.path):
            yield from parquet_tables(
                self.path, self.name, self.scratch, _CELLS_AT_ONCE if self.path.is_dir() else None, self.only
            )
            return
        said = self.reading
        encoding = "utf-8-sig" if str(said.encoding).lower() in ("utf8", "utf-8") else said.encoding
        options = TableOptions(
            encoding, said.delimiter, said.skip, said.header, known_names, habits.encoding if habits else None
        )
        if said.sheet is not None and not is_workbook(self.path):
            raise ValueError(f"--sheet is for a workbook, and {self.name} is none.")
        with progress_display(f"Reading {printable(self.name)}", sys.stderr.isatty()):
            if is_workbook(self.path):
                table = read_workbook(self.path, self.name, said.sheet, options)
            else:
                table = read_delimited(self.path, self.name, options)
        yield table


@contextmanager
def opened(reading: Reading) -> Iterator[Source]:
    with tempfile.TemporaryDirectory(prefix="widemargin-", ignore_cleanup_errors=True) as folder:
        path, name = reading.path, "standard input" if str(reading.path) == "-" else str(reading.path)
        if str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
            path = Path(folder, "input")
            with path.open("wb") as copy:
                if str(reading.path) == "-":
                    shutil.copyfileobj(sys.stdin.buffer, copy)
                else:
                    with reading.path.open("rb") as pipe:
                        shutil.copyfileobj(pipe, copy)
        yield Source(path, name, reading, Path(folder))

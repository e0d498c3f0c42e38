"""Reading CSV, TSV and Parquet through DuckDB. Columns go by position in SQL, so no name is ever part of a query."""

import difflib
import glob
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np

from widemargin._files.streams import decompressed
from widemargin._files.table_layout import MISSING, Layout, TableOptions, find_layout, records
from widemargin._inputs import folded
from widemargin._types import Array, Floats, Mask

_MOST_LISTED = 12
MAX_COLUMNS = 50_000
_HEAD_LINES = 200
_SPACE = " \t\u00a0\u202f"
_NUMERIC_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL")

# A cell as a number, with the given decimal mark and any of the others between groups of thousands.
_MACROS = rf"""
CREATE MACRO bare(v) AS regexp_replace(replace(v, chr(8722), '-'), '^([-+]?)[$€£¥] ?|[{_SPACE}]?[$€£¥%]$', '\1', 'g');
CREATE MACRO number(v, mark, grouping) AS CASE
    WHEN regexp_full_match(v, '[-+]?(\d+[' || mark || ']?\d*|[' || mark || ']\d+)([eE][-+]?\d+)?')
        THEN try_cast(replace(v, mark, '.') AS DOUBLE)
    WHEN regexp_full_match(v, '[-+]?[1-9]\d{{0,2}}([' || grouping || '''{_SPACE}]\d{{3}})+([' || mark || ']\d*)?')
        THEN try_cast(replace(regexp_replace(v, '[' || grouping || '''{_SPACE}]', '', 'g'), mark, '.') AS DOUBLE)
    END;
"""


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as numbers, read with a decimal point and with a decimal comma, NaN where they are none; and as text.

    `name` stands for the file in messages, and `place` describes a row to the user.
    """

    name: str
    names: list[str]
    with_point: Floats
    with_comma: Floats
    is_missing: Mask
    texts: Callable[[int], Array]
    place: Callable[[int], str]
    layout: Layout | None = None

    def __len__(self) -> int:
        return len(self.is_missing)

    def find(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        matches = [position for position, each in enumerate(self.names) if folded(each) == folded(name)]
        return matches[0] if len(matches) == 1 else None

    def position(self, name: str) -> int:
        """The column that the user means: by name, or by number from 1, or from -1 at the end."""
        if (position := self.find(name)) is not None:
            return position
        if name.removeprefix("-").isdecimal():
            if not 0 < abs(int(name)) <= len(self.names):
                raise ValueError(f"{self.name} has no column {name}: its columns are numbered 1 to {len(self.names)}.")
            return int(name) - (int(name) > 0) + len(self.names) * (int(name) < 0)
        raise self.no_such_column(name)

    def no_such_column(self, name: str) -> ValueError:
        by_key = {folded(each): each for each in self.names}
        close = difflib.get_close_matches(folded(name), by_key, n=1)
        hint = f"Did you mean {by_key[close[0]]!r}?" if close else f"Its columns are {listed(self.names)}."
        if self.layout and not self.layout.has_header:
            hint = f"It seems to have no header, so give a position from 1 to {len(self.names)}, or use --header."
        elif self.layout and not close:
            hint += " If they were misread, see --delimiter and --skip."
        return ValueError(f"{self.name} has no column {name!r}. {hint}")


def listed(items: Sequence[Any]) -> str:
    shown = ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:_MOST_LISTED])
    return shown + f" and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)


def _connection(scratch: Path) -> Any:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(scratch),
    }
    connection = duckdb.connect(config=settings)
    connection.execute("SET enable_progress_bar = false;" + _MACROS)
    return connection


def _fetch(connection: Any, query: str) -> list[Array]:
    return list(connection.execute(query).fetchnumpy().values())


def _table(
    connection: Any,
    name: str,
    names: list[str],
    is_typed: Sequence[bool],
    place: Callable[[int], str],
    layout: Layout | None,
) -> Table:
    """From the table `cells`, whose columns c0, c1, ... hold trimmed text, or numbers where `is_typed`."""
    (n_rows,) = connection.execute("SELECT count(*) FROM cells").fetchone()
    if n_rows == 0:
        raise ValueError(f"{name} has no rows.")
    numbers = np.empty((n_rows, len(names)))
    with_comma, is_missing = numbers, np.empty(numbers.shape, dtype=bool)
    if typed := np.flatnonzero(is_typed).tolist():
        columns = _fetch(connection, f"SELECT {', '.join(f'coalesce(c{k}, 0.0 / 0.0)' for k in typed)} FROM cells")
        for position, column in zip(typed, columns, strict=True):
            numbers[:, position], is_missing[:, position] = column, np.isnan(column)
    if loose := np.flatnonzero(np.logical_not(is_typed)).tolist():
        point, comma, missing = _fetch(
            connection,
            f"""SELECT coalesce(number(w, '.', ','), 0.0 / 0.0),
                coalesce(number(w, ',', '.'), 0.0 / 0.0), lower(v) IN {MISSING}
            FROM (SELECT v, bare(v) AS w
                FROM (SELECT unnest([{", ".join(f"c{k}" for k in loose)}]) AS v FROM cells))""",
        )
        numbers[:, loose], is_missing[:, loose] = point.reshape(n_rows, -1), missing.reshape(n_rows, -1)
        with_comma = numbers.copy()
        with_comma[:, loose] = comma.reshape(n_rows, -1)

    def texts(position: int) -> Array:
        text = f"regexp_replace(c{position}::VARCHAR, '\\.0$', '')" if is_typed[position] else f"c{position}"
        return _fetch(connection, f"SELECT coalesce({text}, '') FROM cells")[0]

    return Table(name, names, numbers, with_comma, is_missing, texts, place, layout)


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_tables(
    path: Path, name: str, scratch: Path, most_cells: int | None = None, only: Path | None = None
) -> Iterator[Table]:
    """Each file of a folder in turn, or `only` one of them, in pieces of at most `most_cells`."""
    if only or not path.is_dir():
        files = [only or path]
    else:
        files = sorted(each for each in path.rglob("*") if each.suffix in (".parquet", ".pq") and each.is_file())
    if not files:
        raise ValueError(f"{name} is a folder with no .parquet files.")
    for file in files:
        label, source = name if file == path else str(file), glob.escape(str(file.resolve()))
        try:
            connection = _connection(scratch)
            schema = connection.execute(
                "DESCRIBE SELECT * FROM read_parquet(?, hive_partitioning = false)", [source]
            ).fetchall()
            (n_rows,) = connection.execute("SELECT count(*) FROM read_parquet(?)", [source]).fetchone()
            _check_width(len(schema), label)
            is_typed = [
                any(word in kind for word in _NUMERIC_TYPES)
                and kind[-1] != "]"
                and "STRUCT" not in kind
                and kind != "INTERVAL"
                for _, kind, *_ in schema
            ]
            columns = [
                f"#{k + 1}::DOUBLE" if typed else f"trim(coalesce(#{k + 1}::VARCHAR, ''))"
                for k, typed in enumerate(is_typed)
            ]
            names = [row[0] for row in schema]
            keys = {key: value for key, value in _partition_keys(file.relative_to(path)) if key not in names}
            columns, is_typed = columns + ["?::VARCHAR"] * len(keys), is_typed + [False] * len(keys)
            selection = ", ".join(f"{column} AS c{k}" for k, column in enumerate(columns))
            step = max(1, n_rows if most_cells is None else most_cells // len(schema))
            for first in range(0, n_rows or int(file == path), step):
                connection.execute(
                    f"""CREATE OR REPLACE TABLE cells AS SELECT {selection}
                    FROM read_parquet(?, hive_partitioning = false, file_row_number = true)
                    WHERE file_row_number >= {first} AND file_row_number < {first + step}""",
                    [*keys.values(), source],
                )
                yield _table(connection, label, [*names, *keys], is_typed, _row_numbering(first), None)
        except duckdb.Error as error:
            raise ValueError(f"{label} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _partition_keys(file: Path) -> Iterator[tuple[str, str]]:
    """A partitioned folder keeps some columns in its subfolders' names, as in year=2024/."""
    for key, is_key, value in (part.partition("=") for part in file.parts[:-1]):
        if is_key:
            yield unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value).strip()


def _row_numbering(first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row + 1}"


def _check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {width:,} columns, above the limit of {MAX_COLUMNS:,} for a table. Use LIBSVM text."
        )


def read_delimited(path: Path, name: str, options: TableOptions, scratch: Path) -> Table:
    body = scratch / "rows.csv"
    layout = _copy_rows(path, name, options, body)
    width, offset = len(layout.names), options.skip + layout.lines_before_rows
    _check_width(width, name)

    def place(row: int) -> str:
        with body.open(encoding="utf-8") as lines:
            return f"line {offset + 1 + next(islice(records(lines, layout.delimiter), row, None)).start}"

    connection = _connection(scratch)
    try:
        _load_rows(connection, body, layout.delimiter, width)
    except duckdb.Error:  # Ragged rows or loose quotes: mend what is harmless, and name what is not.
        _load_rows(connection, _regularised(body, layout, name, offset), layout.delimiter, width)
    table = _table(connection, name, layout.names, [False] * width, place, layout)
    kept = [
        k for k, each in enumerate(layout.names) if not table.is_missing[:, k].all() or (each and layout.has_header)
    ]
    if not layout.has_header and kept:
        kept = list(range(kept[-1] + 1))
    arrays = (array if len(kept) == width else array[:, kept] for array in (table.with_point, table.with_comma))
    names = [layout.names[k] or f"column{k + 1}" for k in kept]
    return Table(
        name,
        names,
        next(arrays),
        next(arrays),
        table.is_missing[:, kept],
        lambda k: table.texts(kept[k]),
        place,
        layout,
    )


def _copy_rows(path: Path, name: str, options: TableOptions, body: Path) -> Layout:
    """Write the rows alone, in UTF-8 and with one kind of line ending."""
    try:
        with decompressed(path) as raw, io.TextIOWrapper(raw, encoding=options.encoding) as text:
            head = list(islice(text, options.skip, options.skip + _HEAD_LINES))
            if any("\0" in line for line in head):
                raise UnicodeError
            try:
                layout = find_layout(head, options)
            except ValueError as error:
                raise ValueError(f"{name} cannot be read as a table: {error}.") from None
            with body.open("w", encoding="utf-8", newline="\n") as copy:
                copy.writelines(chain(head[layout.lines_before_rows :], text))
    except UnicodeError:
        encoding = options.encoding.removesuffix("-sig")
        raise ValueError(
            f"{name} is not {encoding} text. Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a known text encoding.") from None
    return layout


def _load_rows(connection: Any, body: Path, delimiter: str, width: int) -> None:
    types = ", ".join(f"'c{k}': 'VARCHAR'" for k in range(width))
    trimmed = ", ".join(f"trim(coalesce(c{k}, ''), '{_SPACE}') AS c{k}" for k in range(width))
    connection.execute(
        f"""CREATE OR REPLACE TABLE cells AS SELECT * FROM (
            SELECT {trimmed} FROM read_csv(?, delim = ?, quote = '"', escape = '"', header = false, auto_detect = false,
                                           max_line_size = {2**21 + 32 * width}, columns = {{{types}}})
        ) WHERE concat({", ".join(f"c{k}" for k in range(width))}) <> ''""",
        [glob.escape(str(body)), delimiter],
    )


def _regularised(body: Path, layout: Layout, name: str, offset: int) -> Path:
    width, regular = len(layout.names), body.with_name("regular.csv")
    needed = max(position + 1 for position, each in enumerate(layout.names) if each)
    with body.open(encoding="utf-8") as lines, regular.open("w", encoding="utf-8", newline="\n") as out:
        for row in records(lines, layout.delimiter):
            if len(row.cells) < needed or any(row.cells[width:]):
                raise ValueError(
                    f"{name}, line {offset + row.start + 1}: {len(row.cells)} cells, where {needed} are expected. "
                    "Look for an open quote or a stray separator, or see --delimiter and --skip."
                )
            cells = (row.cells + [""] * width)[:width]
            out.write(layout.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n")
    return regular

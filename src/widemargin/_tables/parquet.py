"""Reading a Parquet file, or a folder of them. Columns go by position in SQL, so no name is ever part of a query.

DuckDB keeps the order of rows through its file readers, FROM with one table, SELECT, LIMIT and OFFSET.
"""

import glob
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np

from widemargin._core.errors import warn
from widemargin._core.types import Array
from widemargin._tables.amounts import EMPTY, read_cells
from widemargin._tables.table import Table, check_width, counted, listed

_SUFFIXES = (".parquet", ".parq", ".pq")
_EXACT_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DECIMAL\(.*\)")
# Windows delivers Ctrl-C only between waits.
_SECONDS_BETWEEN_LOOKS = 0.05


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_tables(
    path: Path, name: str, scratch: Path, most_cells: int | None = None, only: Path | None = None
) -> Iterator[Table]:
    """Each file of a folder in turn, or `only` one of them, in pieces of at most `most_cells`."""
    for file in [only or path] if only or not path.is_dir() else _data_files(path, name):
        label, source = name if file == path else str(file), glob.escape(str(file.resolve()))
        try:
            connection = _connect(scratch)
            schema = connection.execute(
                "DESCRIBE SELECT * FROM read_parquet(?, hive_partitioning = false)", [source]
            ).fetchall()
            (n_rows,) = connection.execute("SELECT count(*) FROM read_parquet(?)", [source]).fetchone()
            check_width(len(schema), label)
            names = [own or made for own, (made, *_) in zip(_names(connection, source), schema, strict=True)]
            if repeated := [each for each, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{label} has two columns named {repeated[0]!r}.")
            readings = [_reading(f"#{k + 1}", kind) for k, (_, kind, *_) in enumerate(schema)]
            columns, is_typed = map(list, zip(*readings, strict=True))
            keys = {key: value for key, value in _partition_keys(file.relative_to(path)) if key not in names}
            columns, is_typed = columns + ["?::VARCHAR"] * len(keys), is_typed + [False] * len(keys)
            selection = ", ".join(f"{column} AS c{k}" for k, column in enumerate(columns))
            step = max(1, n_rows if most_cells is None else most_cells // len(schema))
            for first in range(0, n_rows or int(file == path), step):
                rows = f"read_parquet(?, hive_partitioning = false) LIMIT {step} OFFSET {first}"
                query = f"CREATE OR REPLACE TABLE cells AS SELECT {selection} FROM {rows}"
                _fetch(connection, query, [*keys.values(), source])
                yield _loaded_table(connection, label, [*names, *keys], is_typed, _row_numbering(first))
        except duckdb.Error as error:
            raise ValueError(f"{label} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _connect(scratch: Path) -> Any:
    settings: dict[str, Any] = dict.fromkeys(["autoinstall_known_extensions", "autoload_known_extensions"], False)
    connection = duckdb.connect(config=settings | {"preserve_insertion_order": True, "temp_directory": str(scratch)})
    return connection.execute("SET enable_progress_bar = false")


def _fetch(connection: Any, query: str, parameters: Sequence[Any] = ()) -> list[Array]:
    """The query runs in another thread: left to itself, DuckDB may finish it before it heeds Ctrl-C."""
    with ThreadPoolExecutor(1) as thread:
        columns = thread.submit(lambda: connection.execute(query, parameters).fetchnumpy())
        try:
            while wait([columns], _SECONDS_BETWEEN_LOOKS).not_done:
                pass
        finally:
            while not columns.done():  # An interrupt is lost if the query has yet to begin.
                connection.interrupt()
                wait([columns], _SECONDS_BETWEEN_LOOKS)
    return list(columns.result().values())


def _loaded_table(
    connection: Any, name: str, names: list[str], is_typed: list[bool], place: Callable[[int], str]
) -> Table:
    """Columns hold numbers where `is_typed`, whose text keeps every digit."""
    own = (f"coalesce(c{k}::DOUBLE, 'nan'::DOUBLE)" if typed else f"c{k}" for k, typed in enumerate(is_typed))
    columns = _fetch(connection, f"SELECT {', '.join(own)} FROM cells")
    if not len(columns[0]):
        raise ValueError(f"{name} has no rows.")
    numbers, marks = np.empty((2, len(names), len(columns[0]))), np.empty((len(names), len(columns[0])), np.uint8)
    for k, column in enumerate(columns):
        numbers[:, k], marks[k] = (column, EMPTY * np.isnan(column)) if is_typed[k] else read_cells(column.tolist())

    def texts(k: int) -> Array:
        digits = rf"regexp_replace(c{k}::VARCHAR, '(\.\d*[1-9])0+$|\.0+$', '\1')"
        return _fetch(connection, f"SELECT coalesce({digits if is_typed[k] else f'c{k}'}, '') FROM cells")[0]

    return Table(name, names, numbers[0].T, numbers[1].T, marks.T, texts, place)


def _names(connection: Any, source: str) -> Iterator[str]:
    """As the file has them: to DuckDB's queries, a column T after a column t is T_1."""
    _, *fields = connection.execute("SELECT name, num_children FROM parquet_schema(?)", [source]).fetchall()
    nested = 0  # The fields still to come of a list, map or struct, which are listed depth first.
    for name, children in fields:
        if not nested:
            yield name
        nested = max(nested - 1, 0) + (children or 0)


def _reading(column: str, kind: str) -> tuple[str, bool]:
    """The SQL for a column's cells, and whether they are numbers. A double would round a 64-bit identifier."""
    if _EXACT_TYPE.fullmatch(kind):
        return column, True
    if kind in ("FLOAT", "DOUBLE"):
        return f"{column}::DOUBLE", True
    if kind == "INTERVAL":  # In hours, as a workbook's durations are.
        return f"epoch({column}) / 3600", True
    return f"trim(coalesce({column}::VARCHAR, ''))", False


def _data_files(folder: Path, name: str) -> list[Path]:
    files, others = list[Path](), list[Path]()
    for file in _visible_files(folder, set()):
        is_data = file.suffix.lower() in _SUFFIXES if file.suffix else is_parquet(file)  # Hive gives no suffix.
        (files if is_data else others).append(file)
    if not files:
        raise ValueError(f"{name} is a folder with no .parquet files.")
    if others:
        names = listed([str(file.relative_to(folder)) for file in others])
        warn(f"Left out {counted(len(others), 'file')} of {name} not named as Parquet: {names}.")
    return files


def _visible_files(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """In the order of their names. Writers keep drafts and records under names like _temporary and .staging."""
    visited.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        is_partition = "=" in entry.name and entry.is_dir()
        if entry.name.startswith(".") or (entry.name.startswith("_") and not is_partition):
            continue
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in visited:
            yield from _visible_files(entry, visited)


def _partition_keys(file: Path) -> Iterator[tuple[str, str]]:
    """A partitioned folder keeps some columns in its subfolders' names, as in year=2024/."""
    for key, is_key, value in (part.partition("=") for part in file.parts[:-1]):
        if is_key:
            yield unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value).strip()


def _row_numbering(first: int) -> Callable[[int], str]:
    return lambda row: f"row {first + row + 1}"

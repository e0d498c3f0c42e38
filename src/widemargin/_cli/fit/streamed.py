"""A folder of Parquet files as a training set that is never held in memory.

One reading gathers the targets and the columns' statistics. A second writes the prepared rows to a temporary memory
map; or, with a scheduler, each worker prepares its own files.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from widemargin._cli.reading.datasets import Dataset, feature_cells, table_datasets
from widemargin._cli.reading.sources import Source
from widemargin._cli.settings import Roles
from widemargin._core.inputs import as_dense
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._tables.columns import Columns
from widemargin._tables.habits import Habits
from widemargin._tables.parquet import is_parquet


@contextmanager
def streamed_dataset(source: Source, roles: Roles, task: str | None, scheduler: str | None) -> Iterator[Dataset]:
    if not is_parquet(source.path):
        raise ValueError(
            f"--scheduler needs Parquet files that the workers can read, and {source.name} is not Parquet."
        )
    if roles.group or roles.time:
        raise ValueError("--group and --time need the rows in memory, so they take one file and no scheduler.")
    encoder, pieces = None, []
    for piece in table_datasets(source, roles, task):
        if piece.front.words:
            raise ValueError("Free text needs the rows in memory, so it takes one file and no scheduler.")
        encoder = (encoder or piece.front).partial_fit(piece.X, piece.y)
        pieces.append(replace(piece, X=len(piece.X), groups=None, subjects=None, place=lambda row: f"row {row + 1}"))
    first, n_rows = pieces[0], sum(piece.X for piece in pieces)
    assert encoder is not None
    y, weight = (
        None if getattr(first, name) is None else np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("y", "weight")
    )
    spellings = {label: text for piece in reversed(pieces) for label, text in piece.memo["spellings"].items()}
    notes = [
        f"{note} (in the first piece)" if note.startswith("imputed") and len(pieces) > 1 else note
        for note in first.notes
    ]
    habits = first.memo["habits"] | ({"ranges": {}} if len(pieces) > 1 else {})  # Those are the first piece's only.
    whole = replace(
        first,
        y=y,
        weight=weight,
        front=None,
        encoder=encoder,
        memo={**first.memo, "spellings": spellings, "habits": habits},
        notes=notes,
        unlabelled=sum(piece.unlabelled for piece in pieces),
    )
    width, memo = len(encoder.get_feature_names_out()), first.memo
    if scheduler is None:
        # Windows cannot remove a mapped file, nor its folder. This one goes by itself, with the last view of it.
        with tempfile.TemporaryFile() as file:
            file.writelines(rows.tobytes() for rows in _prepared(source, encoder, memo))
            file.flush()
            mapped = np.memmap(file, np.float64, "r", shape=(n_rows, width))
        yield replace(whole, X=mapped)
        return
    with _client(scheduler):
        import dask
        import dask.array as da

        files = [
            (Path(name), sum(piece.X for piece in group)) for name, group in groupby(pieces, lambda piece: piece.origin)
        ]
        parts = [
            da.from_delayed(
                dask.delayed(_file_rows)(
                    replace(source, path=source.path.absolute(), only=path.absolute()), encoder, memo
                ),
                (length, width),
                float,
            )
            for path, length in files
        ]
        yield replace(whole, X=da.concatenate(parts).persist())


def _prepared(source: Source, encoder: TableEncoder, memo: dict[str, Any]) -> Iterator[Floats]:
    habits = Habits.of(memo)
    for table in source.tables([], habits):
        columns = Columns(table, source.reading.decimal, habits)
        cells = feature_cells(columns, encoder)
        if memo["target"] is not None:
            position = table.position(memo["target"])
            is_numeric = memo["target"] in memo["habits"]["sizes"]
            used = ~np.isnan(columns.numbers(position)) if is_numeric else columns.categories(position) != ""
            cells = cells[used | (table.texts(position) == "") if memo["blank"] else used]
        for start in range(0, len(cells), 2**14):
            rows: Matrix = encoder.transform(cells[start : start + 2**14])
            yield as_dense(rows)


def _file_rows(source: Source, encoder: TableEncoder, memo: dict[str, Any]) -> Floats:
    with tempfile.TemporaryDirectory() as scratch:
        return np.concatenate(list(_prepared(replace(source, scratch=Path(scratch)), encoder, memo)))


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: install widemargin with its extra, [dask].") from None
    return Client(address, timeout=10)

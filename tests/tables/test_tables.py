"""Every cell stays in its row, and every line is read or counted."""

import json
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import widemargin as wm
from widemargin._tables import lines
from widemargin._tables.delimited import read_delimited
from widemargin._tables.layout import LONGEST_CELL, TableOptions
from widemargin._tables.parquet import parquet_tables

ROW_GROUP = 122_880  # DuckDB scans a longer table in several threads.


@pytest.fixture
def read(tmp_path):
    def run(text, **options):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8", newline="")
        return read_delimited(tmp_path / "a.csv", "a.csv", TableOptions(**options))

    return run


def write_parquet(query, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    duckdb.sql(f"COPY ({query}) TO '{path}' (FORMAT parquet)")


def numbered_rows(first, end):
    return f"""SELECT range AS a, (-range)::VARCHAR AS b, CASE WHEN range % 7 > 0 THEN 'r' || range END AS c
        FROM range({first}, {end})"""


def assert_numbered(table, first):
    expected = first + np.arange(len(table))
    for numbers in (table.with_point, table.with_comma):
        assert_array_equal(numbers[:, :2], np.c_[expected, -expected])
    assert_array_equal(table.is_missing[:, 2], expected % 7 == 0)
    assert table.texts(2).tolist() == [f"r{k}" if k % 7 else "" for k in expected.tolist()]


@pytest.mark.parametrize("n_rows", [ROW_GROUP, ROW_GROUP + 1])
def test_cells_stay_in_their_rows(tmp_path, n_rows):
    duckdb.sql(f"COPY ({numbered_rows(0, n_rows)}) TO '{tmp_path / 'a.csv'}'")
    write_parquet(numbered_rows(0, n_rows), tmp_path / "a.parquet")
    text = read_delimited(tmp_path / "a.csv", "a", TableOptions())
    for table in (text, *parquet_tables(tmp_path / "a.parquet", "a", tmp_path)):
        assert len(table) == n_rows
        assert_numbered(table, 0)


def test_cells_stay_in_their_rows_through_the_pieces_of_a_folder(tmp_path):
    write_parquet(numbered_rows(0, ROW_GROUP + 30), tmp_path / "data/0.parquet")
    write_parquet(numbered_rows(ROW_GROUP + 30, ROW_GROUP + 50), tmp_path / "data/1.parquet")
    lengths = []
    for table in parquet_tables(tmp_path / "data", "data", tmp_path, most_cells=3 * (ROW_GROUP + 10)):
        assert_numbered(table, sum(lengths))
        lengths.append(len(table))
    assert lengths == [ROW_GROUP + 10, 20, 20]


@pytest.mark.parametrize("width", [1, 2, 7, 8])
def test_cells_find_their_places_when_read_in_pieces(read, monkeypatch, width):
    monkeypatch.setattr(lines, "_CELLS_AT_ONCE", 7)
    values = np.arange(5 * width).reshape(5, width)
    assert_array_equal(read(pd.DataFrame(values).add_prefix("x").to_csv(index=False)).with_point, values)


def test_a_long_csv_fits_and_predicts_as_its_frame_does(command):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(250_000, 2)).round(4), columns=["a", "b"])
    labels = np.where(frame.a > 0, "yes", "no")
    frame.assign(y=labels).to_csv("a.csv", index=False)
    command("fit", "a.csv", "--target", "y", "--model", "lda", "-o", "m.wm")
    expected = wm.load("m.wm").predict(frame)
    assert np.mean(expected == labels) > 0.98
    assert command("predict", "m.wm", "a.csv").out.split() == expected.tolist()


def with_notes(notes, n_rows=999):
    """A table whose last column is 'ok', except on the given lines."""
    rows = (f"{k % 10}.5,{'yes' if k % 10 > 4 else 'no'},{notes.get(k, 'ok')}\n" for k in range(2, n_rows + 2))
    return f"x,y,{notes.get(1, 'note')}\n" + "".join(rows)


@pytest.mark.parametrize("line", [2, 150, 200, 201, 402, 999])
def test_an_open_quote_is_refused_wherever_it_is(command, line):
    Path("a.csv").write_text(with_notes({line: '"oops'}))
    assert f"a.csv, line {line}: a quote is left open" in command("fit", "a.csv", "--target", "y", code=1).err


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (with_notes({1: '"note'}), 1),
        ('"Shop export\n' + with_notes({}), 1),
        (with_notes({1: '"note', 50: '"oops'}), 1),
        (with_notes({300: '"oops', 900: '"oops'}), 300),
        (with_notes({300: '"oops', 900: '"well quoted"'}), 300),
        (with_notes({300: '"oops'}, n_rows=LONGEST_CELL // 10), 300),
    ],
    ids=["header", "title", "header and row", "two openings", "before a quoted cell", "longer than a cell"],
)
def test_stray_quotes_are_refused_with_their_line(read, text, line):
    with pytest.raises(ValueError, match=rf"line {line}\b.*quote"):
        read(text)


def test_a_quote_that_takes_in_no_other_line_loses_none(read):
    table = read(with_notes({5: '5" nail', 9: 'a 3" one', 1000: '"oops'}))
    assert (len(table), table.texts(2)[3], table.texts(2)[-1], table.notes) == (999, '5" nail', "oops", [])


@pytest.mark.parametrize(("first", "last"), [(1, 30), (2, 3), (150, 900), (300, 1000)])
def test_stray_quotes_that_pair_up_are_counted_and_warned_of(read, first, last):
    with pytest.warns(UserWarning, match=f"quote on line {first} may be a stray one.* {last - first} line"):
        table = read(with_notes({first: '"oops', last: 'nail 5"'}))
    assert len(table) + last - first == 999
    assert re.fullmatch(rf"joined {last - first} lines? to a quoted cell.*line {first + 1}\)", *table.notes)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("line", [2, 199, 1000])
def test_a_cell_may_hold_line_breaks(read, line, ending):
    table = read(with_notes({line: ' "Dear ""Sir"",\n\nthanks" '}).replace("\n", ending))
    assert (len(table), table.texts(2)[line - 2]) == (999, 'Dear "Sir",\n\nthanks')
    assert table.place(998) == f"line {1000 if line == 1000 else 1002}"
    assert table.notes == [f"joined 2 lines to a quoted cell that begins earlier (first at line {line + 1})"]


def test_the_longest_cell(read):
    assert len(read(with_notes({500: f'"{"a" * (LONGEST_CELL - 100)}\nb"'})).texts(2)[498]) == LONGEST_CELL - 98
    with pytest.raises(ValueError, match="line 500"):
        read(with_notes({500: "a" * 2 * LONGEST_CELL}))


@pytest.mark.parametrize("gap", ["", " ", "  ", "   "])
def test_spaces_before_a_quote_change_nothing(read, gap):
    assert_array_equal(read(f'a,b\n1,{gap}"2"\n{gap}"3",4\n').with_point, [[1, 2], [3, 4]])


def test_fit_and_predict_count_the_lines_that_they_skip(command):
    Path("a.csv").write_text("Shop export\nMarch\n" + with_notes({9: "ok\n,,", 500: "ok\n"}) + "\n\n")
    expected = [
        "skipped 2 lines above the table (first at line 1)",
        "skipped 2 blank lines among the rows (first at line 12)",
    ]
    summary = json.loads(command("fit", "a.csv", "--target", "y", "--model", "lda", "-o", "m.wm", "--json").out)
    assert (summary["rows"], summary["notes"][:2]) == (999, expected)
    assert all(note in command("predict", "m.wm", "a.csv").err for note in expected)


def test_an_empty_line_of_a_single_column_is_counted(read):
    table = read("x\n1\n\n3\n")
    assert (table.place(1), table.notes) == ("line 4", ["skipped 1 blank line among the rows (line 3)"])


def test_only_the_finished_files_of_a_folder_are_data(tmp_path):
    folder = tmp_path / "_exports/.data"
    data = ["000000_0", "_day=1/a.parquet", "b.PARQUET", "c.parq"]
    drafts = ["_temporary/0/a.parquet", ".staging/a.parquet", "_day=1/_temporary/a.parquet", "._a.parquet", "_a.pq"]
    for number, name in enumerate([*data, "../../linked/a.parquet", *drafts, "a.parquet.bak"]):
        write_parquet(f"SELECT {number} AS a", folder / name)
    (folder / "_SUCCESS").touch()
    (folder / "link").symlink_to(tmp_path / "linked")
    (folder / "loop").symlink_to(folder)
    with pytest.warns(UserWarning, match=r"Left out 1 file .*'a\.parquet\.bak'"):
        assert [table.with_point[0, 0] for table in parquet_tables(folder, "data", tmp_path)] == [0, 1, 2, 3, 4]


def test_rows_with_no_target_are_counted_in_every_file_of_a_folder(command):
    write_parquet("SELECT range / 7 AS x, range // 10 AS y FROM range(20)", "data/0.parquet")
    write_parquet("SELECT range / 7 AS x, nullif(range // 10, 0) AS y FROM range(20)", "data/1.parquet")
    assert "left out 10 rows with no y" in command("fit", "data", "--target", "y", "--model", "lda").out


def test_a_nested_parquet_column_is_text(tmp_path):
    write_parquet("SELECT 1.5::DECIMAL(4, 1) AS a, MAP {'k': 1} AS b, [1] AS c", tmp_path / "a.parquet")
    (table,) = parquet_tables(tmp_path / "a.parquet", "a", tmp_path)
    assert_array_equal(table.with_point, [[1.5, np.nan, np.nan]])

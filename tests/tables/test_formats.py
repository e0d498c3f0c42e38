"""What a Parquet file or a workbook holds arrives as it is: its digits, its names, its errors and its durations."""

import csv
import io
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal
from python_calamine import CalamineWorkbook

import widemargin as wm
from tests.tables.test_tables import write_parquet
from widemargin._cli.fit.streamed import streamed_dataset
from widemargin._cli.reading.sources import opened
from widemargin._cli.settings import Reading, Roles
from widemargin._tables import delimited
from widemargin._tables.layout import TableOptions
from widemargin._tables.parquet import parquet_tables
from widemargin._tables.workbook import read_workbook, write_workbook

A = np.random.default_rng(0).normal(size=60)
Y = (A + np.random.default_rng(1).normal(size=60) > 0).astype(int).tolist()
LONG = 2**62 + 1


@pytest.fixture
def fit(command):
    def run(path, *options, target="y", code=0):
        printed = command("fit", path, "--target", target, "-C", 1, "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


def weights(summary):
    return summary["hyperplanes"][0]["coefficients"]


def save(path, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".parquet"):
        pq.write_table(pa.table(columns), path)
    else:
        with Path(path).open("w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def add_sheet(book, title=None, **columns):
    sheet = book.add_worksheet(title)
    for place, (name, cells) in enumerate(columns.items()):
        sheet.write_column(0, place, [name, *cells])
    return sheet


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (-(2**63) + 1, "BIGINT", None),
        (2**64 - 1, "UBIGINT", None),
        (10**30 + 1, "DECIMAL(38, 0)", None),
        (1000, "INTEGER", None),
        ("12345678901234567890.10", "DECIMAL(30, 2)", "12345678901234567890.1"),
        ("100.00", "DECIMAL(5, 2)", "100"),
        ("100.0", "DOUBLE", "100"),
        ("1.5e+20", "DOUBLE", None),
    ],
)
def test_a_parquet_numbers_text_has_every_digit(tmp_path, value, kind, text):
    write_parquet(f"SELECT unnest(['{value}', NULL])::{kind} AS a", tmp_path / "a.parquet")
    (table,) = parquet_tables(tmp_path / "a.parquet", "a", tmp_path)
    assert table.texts(0).tolist() == [text or str(value), ""]
    assert_allclose(table.with_point[:, 0], [float(value), np.nan], rtol=1e-15)


@pytest.mark.parametrize("path", ["a.parquet", "a.csv"])
def test_long_whole_numbers_stay_apart_in_every_role(fit, command, path):
    keys, labels = [LONG + k for k in range(60)], [LONG + y for y in Y]
    save(path, a=A, key=keys, site=[LONG + k % 3 for k in range(60)], y=labels)
    assert set(weights(fit(path))) == {"a", *(f"site={LONG + k}" for k in range(3))}
    rows = list(csv.DictReader(io.StringIO(command("predict", "m.wm", path, "--id", "key").out)))
    assert [int(row["key"]) for row in rows] == keys
    assert {int(row["prediction"]) for row in rows} == set(labels)
    assert fit(path, "--group", "site")["cross_validation"]["held_out"] == "whole groups"


def test_large_measurements_stay_quantities(fit):
    save("a.parquet", a=(A * 1e17).astype(np.int64), y=Y)
    assert list(weights(fit("a.parquet"))) == ["a"]


@pytest.mark.parametrize("path", ["a.parquet", "a.csv"])
def test_names_that_differ_in_case_are_other_columns(fit, command, path):
    save(path, t=A[::-1], x=A, T=3 * A)
    found = weights(fit(path, "--model", "linear-svr", target="T"))
    assert found == pytest.approx({"t": 0, "x": 3}, abs=0.2)
    save(path, t=A, x=A)
    assert "scored" not in json.loads(command("predict", "m.wm", path, "--json").out)
    save(path, T=A, x=A)
    assert "no column 't'" in command("predict", "m.wm", path, code=1).err


def test_parquet_names_are_found_past_nested_columns(tmp_path):
    columns = {"s": [{"a": 1, "b": [{"S": 2}]}], "S": [1], "l": [[1]], "L": [2], "S_1": [3]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (table,) = parquet_tables(tmp_path / "a.parquet", "a", tmp_path)
    assert table.names == list(columns)
    assert_array_equal(table.with_point, [[np.nan, 1, np.nan, 2, 3]])


def test_a_repeated_parquet_name_is_refused(fit):
    pq.write_table(pa.table([A, A, Y], names=["a", "a", "y"]), "a.parquet")
    assert "two columns named 'a'" in fit("a.parquet", code=1)


@pytest.mark.parametrize("name", ["file_row_number", "File_Row_Number", "file_index", "filename", "row_index", "c1"])
def test_a_parquet_column_may_have_a_name_that_duckdb_uses(tmp_path, name):
    values = np.random.default_rng(0).integers(9, size=(50, 6))
    columns = dict(zip([name, *"abcde"], values.T, strict=True))
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=7)
    pieces = [table.with_point for table in parquet_tables(tmp_path / "a.parquet", "a", tmp_path, most_cells=6 * 20)]
    assert_array_equal(np.vstack(pieces), values)


def test_a_parquet_interval_is_hours(tmp_path):
    write_parquet("SELECT unnest([INTERVAL 30 HOUR, INTERVAL 90 MINUTE, NULL]) AS a", tmp_path / "a.parquet")
    (table,) = parquet_tables(tmp_path / "a.parquet", "a", tmp_path)
    assert_array_equal(table.with_point[:, 0], [30, 1.5, np.nan])


def test_a_folders_memory_map_leaves_no_file_to_remove(tmp_path, monkeypatch):
    """Windows cannot remove a file that is mapped."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    save(str(tmp_path / "data/0.parquet"), a=A, y=Y)
    with opened(Reading(tmp_path / "data")) as source, streamed_dataset(source, Roles("y"), None, None) as dataset:
        assert isinstance(dataset.X, np.memmap)
        assert not list(source.scratch.iterdir())
    assert_allclose(dataset.X[:, 0], (A - A.mean()) / A.std())
    del dataset
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#REF!", "#NAME?", "#NULL!", "#NUM!", "#VALUE!"])
def test_a_workbooks_error_is_not_a_blank(fit, command, error):
    ticks = ["x" * y for y in Y]
    with xlsxwriter.Workbook("good.xlsx") as book:
        add_sheet(book, a=A, y=ticks)
    with xlsxwriter.Workbook("bad.xlsx") as book:
        sheet = add_sheet(book, a=A, y=ticks)
        for row in range(1, 11):
            sheet.write_formula(row, 1, "=NA()", None, error)
    assert "only one class" in fit("bad.xlsx", code=1)
    fit("good.xlsx")
    assert json.loads(command("predict", "m.wm", "bad.xlsx", "--json").out)["scored"] == 50


def test_an_error_among_ticks_is_left_out_of_a_later_file(fit):
    ticks = ["x" * y for y in Y]
    save("data/0.parquet", a=A[:30], y=ticks[:30])
    save("data/1.parquet", a=A[30:], y=["#N/A"] * 10 + ticks[40:])
    save("a.csv", a=np.r_[A[:30], A[40:]], y=ticks[:30] + ticks[40:])
    found, clean = (fit(path, "--model", "logistic", "--no-scale") for path in ("data", "a.csv"))
    assert weights(found) == pytest.approx(weights(clean), rel=1e-3)


@pytest.mark.parametrize("how", ["hide", "very_hidden"])
def test_only_a_visible_sheet_is_chosen_unasked(fit, how):
    with xlsxwriter.Workbook("a.xlsx") as book:
        old = add_sheet(book, "old", b=A, y=Y)
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=old!$A$2:$A$9"})
        book.add_chartsheet().set_chart(chart)
        add_sheet(book, "data", a=A, y=Y).activate()
        getattr(old, how)()
    assert list(weights(fit("a.xlsx"))) == list(weights(fit("a.xlsx", target="2"))) == ["a"]
    assert list(weights(fit("a.xlsx", "--sheet", "old"))) == ["b"]


@pytest.mark.parametrize("form", ["[h]:mm", "[h]:mm:ss", "[mm]:ss"])
@pytest.mark.parametrize("hours", [np.arange(60) % 5 * 10.5, np.arange(60) / 8, np.arange(60) - 20.0])
def test_durations_are_hours(fit, command, form, hours):
    with xlsxwriter.Workbook("a.xlsx") as book:
        add_sheet(book, a=A, y=Y, spent=[]).write_column(1, 2, hours / 24, book.add_format({"num_format": form}))
    save("a.csv", a=A, y=Y, spent=hours)
    clean, found = fit("a.csv", "--keep", "spent"), fit("a.xlsx")
    assert weights(found) == pytest.approx(weights(clean))
    assert "read the durations in 'spent' as hours" in found["notes"]
    assert command("predict", "m.wm", "a.xlsx").out == command("predict", "m.wm", "a.csv").out
    assert wm.load("m.wm")[0].is_text == [False, False]


def test_durations_and_errors_of_an_ods_file(tmp_path):
    cells = [
        'office:value-type="string"><text:p>spent</text:p>',
        'office:value-type="time" office:time-value="PT06H30M00S"><text:p>06:30:00</text:p>',
        'office:value-type="time" office:time-value="PT30H00M00S"><text:p>30:00:00</text:p>',
        'office:value-type="string" office:string-value="" calcext:value-type="error"><text:p>#N/A</text:p>',
    ]
    rows = "".join(f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>" for cell in cells)
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr(
            "content.xml",
            f'<office:document-content><table:table table:name="a">{rows}</table:table></office:document-content>',
        )
    table = read_workbook(tmp_path / "a.ods", "a", None, TableOptions(header=True))
    assert_array_equal(table.with_point[:, 0], [6.5, 30, np.nan])
    assert table.texts(0)[2] == "#N/A"


def test_text_is_written_to_a_workbook_as_it_is(tmp_path):
    texts = ["=1+1", "{=A1}", "<r><t>a</t></r>", "<r></r></is><f>1</f><is><r></r>", "007", "_x0041_", "a" * 32_767]
    write_workbook(file := io.BytesIO(), [texts], tmp_path)
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(file.getvalue())).get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python() == [texts]


@pytest.mark.parametrize("text", ["a" * 32_768, "\N{GRINNING FACE}" * 16_384], ids=["letters", "pairs of units"])
def test_text_too_long_for_a_workbook_is_refused(fit, command, text):
    save("a.parquet", a=A, y=Y, remark=[text] * 60)
    fit("a.parquet", "--drop", "remark")
    Path("out.xlsx").write_text("earlier")
    printed = command("predict", "m.wm", "a.parquet", "--id", "remark", "-o", "out.xlsx", code=1)
    assert "32,767 characters, and row 2, column 1" in printed.err
    assert Path("out.xlsx").read_text() == "earlier"


@pytest.mark.parametrize("ending", ["\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_the_encoding_is_found_wherever_its_sample_ends(tmp_path, monkeypatch, encoding, ending):
    word = "ż\N{GRINNING FACE}"
    text = "\ufeff" * (encoding != "utf-8") + f"x,y{ending}" + f"1,{word}{ending}" * 20
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    for size in range(40, 64, 4):
        monkeypatch.setattr(delimited, "_SAMPLE_BYTES", size)
        table = delimited.read_delimited(tmp_path / "a.csv", "a", TableOptions())
        assert (table.names, set(table.texts(1))) == (["x", "y"], {word})

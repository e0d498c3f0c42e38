"""Tables as people type and save them: each gives the clean file's model, or a message that names the cause."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook

import widemargin as wm
from tests.conftest import ROOT

NOISE = np.random.default_rng(0).integers(1, 99, 40).tolist()


def table(cell=lambda i: i - 9.5, name="v", label=lambda i: "yes" if i >= 20 else "no", separator=","):
    text = io.StringIO()
    rows = [["x", name, "y"], *([NOISE[i], cell(i), label(i)] for i in range(40))]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


CLEAN = table()


@pytest.fixture
def fit(command):
    def run(content, *options, code=0, target="y"):
        Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        printed = command("fit", "data.csv", "--target", target, "-C", 1, "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


@pytest.fixture
def predict(command):
    def run(content, *options, code=0):
        Path("new.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return command("predict", "m.wm", "new.csv", *options, code=code)

    return run


def weights(summary):
    return {name: round(value, 8) for name, value in summary["hyperplanes"][0]["coefficients"].items()}


def remarks(summary):
    return " ".join(summary["notes"] + summary["warnings"])


def workbook(sheets):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"strings_to_numbers": True}) as book:
        for title, text in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(csv.reader(io.StringIO(text))):
                sheet.write_row(number + 2, 1, row)
    return content.getvalue()


SAVED = {
    "UTF-16": table(separator="\t").encode("utf-16"),
    "Windows": ("Umsätze in €\n" + CLEAN).encode("cp1252"),
    "aligned": "".join(f"{x:>5}{v:>9}   {y}\n" for x, v, y in csv.reader(io.StringIO(CLEAN))),
    "fenced": f"```csv\n{CLEAN}```\n",
    "single spaces": table(separator=" "),
    "workbook": workbook({"About": "Sales by row\nMade in May", "Data": "Sales\n\n" + CLEAN}),
    "short rows": CLEAN.replace("y\n", "y,note\n", 1),
    "title with the target": "Target:,y,\n\n" + CLEAN,
    "units": CLEAN.replace("\n", "\nkg,mm,\n", 1),
    "header again": CLEAN.replace("no\n", "no\nX,V,Y\n", 1),
    "totals": CLEAN + "Total,400,\nAverage,10,\n",
    "bare totals": CLEAN + f"{sum(NOISE)},400,\n",
    "footnotes": CLEAN + "\nSource: the shop\n* estimated\n",
    "descriptions and units": CLEAN.replace("\n", "\nIts mass,Its length,\nkg,mm,\n", 1),
    "remarks anywhere": CLEAN.replace("no\n", "no\nPage 2\n", 1) + "Note:,rounded\n,* provisional\nConfidential\n",
    "kept as text": table(lambda i: [f"'{i - 9.5}", f'="{i - 9.5}"', f"\u200b{i - 9.5}"][i % 3]),
    "one unit, spelt twice": table(lambda i: f"{i - 9.5} sq meter{'s' * (i % 2)}"),
    "digits and a word": table(label=lambda i: "Yes." if i == 30 else int(i >= 20)),
    "answers out of order": table(label=lambda i: [["no", "no", "No"], ["Yes", "Yes", "yes"]][i >= 20][i % 3]),
    "several ticks": table(label=lambda i: ["x", "✅", "yes"][i % 3] * (i >= 20)),
    "brackets": table(lambda i: f"({9.5 - i})" if i < 10 else i - 9.5),
    "accounting": table(lambda i: f" $ ({9.5 - i:.2f})" if i < 10 else f" $  {i - 9.5:.2f} "),
    "currency code": table(lambda i: f"EUR {i - 9.5}".replace(".", ","), separator=";"),
    "full-width digits": table(lambda i: "".join(chr(ord(sign) + 0xFEE0) for sign in str(i - 9.5))),
    "unit": table(lambda i: f"{i - 9.5} mg/dL"),
    "limits": table(lambda i: "<-9.5" if i == 0 else ">29.5" if i == 39 else i - 9.5),
    "answers": table(label=lambda i: [["no", "N", "FALSE"], ["yes", "y", "True"]][i >= 20][i % 4 % 3]),
    "ticks": table(label=lambda i: "x" * (i >= 20)),
    "a slip": table(label=lambda i: "yse" if i == 30 else "yes" if i >= 20 else "no"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_the_model_is_the_clean_files(fit, predict, kind):
    expected, found = weights(fit(CLEAN)), fit(SAVED[kind])
    assert (weights(found), found["rows"], len(found["classes"])) == (expected, 40, 2)
    assert json.loads(predict(SAVED[kind], "--json").out)["correct"] >= 39


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (lambda i: f"${2 * i}.00" if i else " $ -   ", lambda i: 2 * i),
        (lambda i: f"₹{i + 1},20,000", lambda i: 120_000 + 100_000 * i),
        (lambda i: f"{i}%" if i % 2 else i / 100, lambda i: i / 100),
        (lambda i: ["#DIV/0!", "-", "#VALUE!", "n.a."][i // 10] if i % 10 == 0 else i, lambda i: i if i % 10 else ""),
    ],
)
def test_numbers_as_typed(fit, typed, plain):
    assert weights(fit(table(typed))) == weights(fit(table(plain)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table(lambda i: f"{i} {'g' if i == 7 else 'kg'}"), "line 9: '7 g' in column 'v' has another unit"),
        (table(lambda i: "5k" if i == 7 else i), "line 9: '5k' in column 'v' has another unit"),
        (table(lambda i: 70 if i == 7 else f"{i}%"), "line 9: '70' in column 'v' stands among percentages"),
        (table(lambda i: ["late", "lost"][i // 20] if i % 9 == 1 else i), "line 3: column 'v' holds numbers.*--text"),
        (table(lambda i: f"{'€' if i == 7 else '$'}{i}"), "line 9: '€7' in column 'v' has another unit"),
        (table(lambda i: "$5k" if i == 7 else f"${i}"), "line 9: '.5k' in column 'v' has another unit"),
        (table(lambda i: "1O" if i == 7 else i), "line 9: '1O' in column 'v'"),
        (table(lambda i: 1e300 if i == 7 else i), "line 9: '1e.300' in column 'v' is too large"),
        (table(label=lambda i: "gone" * (i >= 20)), "'y' has only one class, 'gone', and 20 rows with no value"),
        (workbook({"May": CLEAN, "June": CLEAN}), "several sheets.*--sheet"),
        (workbook({"May": CLEAN})[:900], "cannot be read as an Excel workbook"),
    ],
    ids=range(11),
)
def test_what_is_unclear_is_named(fit, content, cause):
    assert re.search(cause, fit(content, code=1))


def test_a_workbooks_numbers_have_no_decimal_mark(fit):
    found = fit(workbook({"Data": table(lambda i: "7,5" if i == 6 else i + 1.125)}))
    assert weights(found) == weights(fit(table(lambda i: 7.5 if i == 6 else i + 1.125)))


def test_a_sheet_by_name_and_years_as_names(fit):
    assert fit(workbook({"May": CLEAN[:200], "June": CLEAN}), "--sheet", "june")["rows"] == 40
    years = table(label=lambda i: i * 1.5).replace("x,v,y", "2021,2022,2023")
    assert [fit(years, target=target)["rows"] for target in ("2023", "-1")] == [40, 40]


@pytest.mark.parametrize(
    ("name", "cell", "columns"),
    [
        ("Price Index", lambda i: 100 + 3 * i, {"Price Index"}),
        ("paid", lambda i: 100 + 3 * i, {"paid"}),
        ("Number of calls", lambda i: 100 + 3 * i, {"Number of calls"}),
        ("Customer Number", lambda i: 100 + 3 * i, set()),
        ("customerid", lambda i: 100 + i // 2, set()),
        ("Account No.", lambda i: f"A{i // 3}", set()),
        ("v", lambda i: "soon" if i == 3 else f"2024-01-{1 + i % 9:02}", set()),
        ("Order Date", lambda i: 45_000 + 3 * i, set()),
        ("signup_date", lambda i: 20240101 + i % 9, set()),
        ("Sales to date", lambda i: 45_000 + 3 * i, {"Sales to date"}),
        ("v", lambda i: ["Jan-24", "3rd May 2024"][i % 2], set()),
        ("v", lambda i: ["soon", "late", "never"][i] if i < 3 else f"2024-01-0{1 + i % 2}", set()),
        ("v", lambda i: f"{i // 2}:30", {"v"}),
        ("SKU", lambda i: 100 + 3 * i, set()),
        ("Case", lambda i: 1001 + i, set()),
        ("year", lambda i: 1980 + i, {"year"}),
        ("v", lambda i: "<0.5" if i < 25 else i, {"v"}),
        ("v", lambda i: ["Yes", "No", "Y", "N", "maybe"][i % 5], {"v=Yes", "v=No", "v=maybe"}),
        ("zip", lambda i: [10115, 94105][i % 2], {"zip=10115", "zip=94105"}),
        ("v", lambda i: ["0123", "4567"][i % 2], {"v=0123", "v=4567"}),
        ("v", lambda i: ["<=50K", ">50K"][i % 2], {"v=<=50K", "v=>50K"}),
        ("v", lambda i: ["AA", "Aa", "aa"][i % 3], {"v=AA", "v=Aa", "v=aa"}),
        ("v", lambda i: ["EU", "NA"][i % 2], {"v=EU", "v=NA"}),
        ("v", lambda i: ["Total", "Part"][i % 2], {"v=Total", "v=Part"}),
    ],
)
def test_what_a_column_is(fit, name, cell, columns):
    found = fit(table(cell, name))
    assert (set(weights(found)) - {"x"}, found["rows"]) == (columns, 40)
    assert columns or name in remarks(found)


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        (lambda i: 999_999 if i == 7 else i, "'999999' in column 'v' (line 9) dwarfs"),
        (lambda i: 45_000 + 3 * i, "may be dates"),
        (lambda i: "not done" if i < 25 else i, "'v' is partly numbers"),
    ],
)
def test_what_is_doubtful_is_noted(fit, cell, note):
    assert note in remarks(fit(table(cell)))


def test_an_error_or_a_dash_is_no_class(fit):
    found = fit(table(label=lambda i: ["#REF!", "-"][i] if i < 2 else "yes" if i >= 20 else "no"))
    assert (found["classes"], found["rows"]) == (["no", "yes"], 38)


def test_predict_knows_codes_without_their_zeros_and_refuses_another_currency(fit, predict):
    fit(table(lambda i: ["02134", "02139"][i >= 20]))
    assert predict("x,v\n50,2134\n50,2139.0\n").out == "no\nyes\n"
    fit(table(lambda i: f"${i}"))
    assert predict("x,v\n50,<1\n50,>USD 39\n").out == "no\nyes\n"
    assert "another unit than the training table" in predict("x,v\n50,€3\n", code=1).err


def test_letter_case_is_merged_with_a_note_or_kept_on_request(fit, predict):
    content = table(lambda i: ["mb", "Mb"][i >= 20])
    assert "--case" in remarks(fit(content))
    fit(content, "--case", "v")
    assert predict("x,v\n1,Mb\n1,mb\n").out == "yes\nno\n"


def test_predict_reads_as_fit_did(fit, predict):
    fit(table(lambda i: f"1.{100 + 20 * i}", separator="\t"), "--decimal", ",")
    assert predict("x\tv\n50\t1.100\n50\t1.800\n").out == "no\nyes\n"
    fit(table(lambda i: f"{2 * i}%"))
    assert predict("x,v\n50,0.7\n50,0.1\n50,70%\n").out == "yes\nno\nyes\n"
    assert "among percentages" in predict("x,v\n50,70\n", code=1).err
    fit(table(lambda i: 2 * i))
    assert predict("x,v\n50,70%\n").out == "yes\n"
    fit(table(lambda i: ["юг", "север"][i >= 20]).encode("cp1251"), "--encoding", "cp1251")
    assert [predict("x,v\n50,север\n".encode(code)).out for code in ("cp1251", "utf-8")] == ["yes\n"] * 2


def test_output_rows_stay_beside_theirs_and_gaps_are_reported(fit, predict):
    fit(CLEAN)
    printed = predict("x,v\n50,-9\n,\nx,v\n50,29\n,29\n")
    assert printed.out == "no\n\n\nyes\nyes\n"
    assert "missing values in x (1)" in printed.err


def test_a_model_of_the_first_format_reads_by_its_own_rules(predict):
    shutil.copy(ROOT / "tests/files/version_1/command.wm", "m.wm")
    encoder = wm.load("m.wm")[0]
    words = iter(encoder.categories_)
    usual = [next(words)[-1] if is_text else "70" for is_text in encoder.is_text]
    typed = [cell.swapcase() if is_text else "70%" for cell, is_text in zip(usual, encoder.is_text, strict=True)]
    lines = (",".join(row) for row in (encoder.names, usual, typed, ["NA"] * len(usual), ["?"] * len(usual)))
    rows = predict("\n".join(lines), "--scores").out.splitlines()
    assert rows[1] == rows[2] != rows[3] == rows[4]


def test_predictions_to_act_on(fit, predict):
    fit(CLEAN, "--model", "logistic")
    new = "who,x,v,y\n007,50,9,no\n=1+1,50,29,yes\n"
    printed = predict(new, "--id", "who", "--explain", "--threshold", 0.01)
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [(row["who"], row["prediction"]) for row in rows] == [("007", "yes"), ("'=1+1", "yes")]
    assert rows[1]["explanation"].startswith("v (+")
    assert re.search(r"precision +50.0% +recall 100.0% +yes", printed.err)
    predict(new, "--id", "who", "--probabilities", "-o", "out.xlsx")
    cells = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [row[:2] for row in cells] == [["who", "prediction"], ["007", "no"], ["=1+1", "yes"]]
    assert_allclose([sum(row[2:]) for row in cells[1:]], 1)
    fit(CLEAN)
    assert "--probability" in predict(new, "--threshold", 0.3, code=1).err


def test_messages_speak_of_lines_columns_and_flags(fit):
    assert re.search(r"most of all at line \d+, line", fit(table(label=lambda i: "ab"[i % 2]), "-C", "inf", code=3))
    assert "v = +inf" in remarks(fit(CLEAN, "--model", "logistic", "-C", "inf"))
    assert "warm_start" not in remarks(fit(CLEAN, "--model", "logistic", "--max-iter", 1))

"""Tables from laboratories and clinics: codes for no value, durations, merged cells, free text, and new rows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import widemargin as wm
from widemargin._tables.amounts import amount_of, read_cells

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 200)).round(2)
Y, ROWS = np.where(X + NOISE / 2 > 0, "yes", "no"), np.arange(200)


@pytest.fixture
def fit(command):
    def run(*options, code=0, encoding="utf-8", **columns):
        pd.DataFrame({"y": Y} | columns).to_csv("data.csv", index=False, encoding=encoding)
        printed = command("fit", "data.csv", "--target", "y", "-C", 1, "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


@pytest.fixture
def predict(command):
    def run(*options, code=0, **columns):
        pd.DataFrame(columns).to_csv("new.csv", index=False)
        return command("predict", "m.wm", "new.csv", *options, code=code)

    return run


def weights(summary):
    return summary["hyperplanes"][0]["coefficients"]


def with_gaps(values, cell):
    return [value if row % 15 else cell for row, value in enumerate(values)]


@pytest.mark.parametrize(
    ("cell", "options"), [(-999, ()), (9999, ()), (-200, ()), (0, ("--missing", 0)), ("n.t.", ("--missing", "x,N.T."))]
)
def test_a_placeholder_is_a_gap_in_training_and_afterwards(fit, predict, cell, options):
    expected = weights(fit(t=with_gaps(20 + 3 * X, ""), x=NOISE))
    assert weights(fit(*options, t=with_gaps(20 + 3 * X, cell), x=NOISE)) == pytest.approx(expected)
    assert predict("--scores", t=[cell], x=[1]).out == predict("--scores", t=[""], x=[1]).out


def test_a_lone_code_is_a_gap_and_a_price_is_none(fit):
    assert weights(fit(t=[-999, *X[1:]])) == pytest.approx(weights(fit(t=[np.nan, *X[1:]])))
    assert fit(x=X, y=np.array([19, 49, 999])[np.digitize(X, [0, 1])])["classes"] == ["19", "49", "999"]


def test_an_index_titres_and_blood_pressures(command):
    columns = {"": RANDOM.permutation(900)[:200], "titre": np.resize(["1:10", "1:20", "1:40"], 200)}
    pressures = [f"{100 + row % 50}/{70 + row % 7}" for row in ROWS]
    pd.DataFrame(columns | {"BP": pressures, "y": Y}).to_csv("other.csv", index=False)
    readings = json.loads(command("fit", "other.csv", "--target", "y", "--json").out)["column_readings"]
    assert (readings["column1"], readings["titre"]) == ("left out (an identifier)", "categories")
    assert "two numbers" in readings["BP"]


def test_sums_are_totals_under_any_title(fit):
    a, b = 50 + X, ROWS % 9
    assert fit(site=[*Y, "Razem"], a=[*a, a.sum().round(2)], y=[*b, b.sum()])["rows"] == 200


def test_a_folder_hides_no_column_that_its_first_file_lacks(command):
    Path("p").mkdir()
    pd.DataFrame({"x": X, "crp": X, "late": X, "y": Y}).to_parquet("p/1.parquet")
    pd.DataFrame({"x": X, "crp": np.nan, "y": Y}).to_parquet("p/0.parquet")
    assert "'crp' is empty at first" in command("fit", "p", "--target", "y", code=1).err
    assert "Left out column 'late'" in command("fit", "p", "--target", "y", "--keep", "crp").err


def test_keep_takes_a_placeholder_as_it_is_and_a_common_zero_is_none(fit, predict):
    assert "imputed" not in " ".join(fit("--keep", "t", t=with_gaps(X, -999), z=with_gaps(500 + NOISE, 0))["notes"])
    assert "missing" not in predict(t=[-999], z=[0]).err


@pytest.mark.parametrize("cell", ["ND", "BDL", "n.d.", "<LOD"])
def test_not_detected_is_at_the_low_end(fit, predict, cell):
    lead = np.exp(1 + X).round(2)
    fit(lead=[cell if value < 1 else value for value in lead], y=np.where(lead > 2, "fail", "pass"))
    assert predict(lead=[cell, 9]).out.split() == ["pass", "fail"]


def test_only_a_gap_that_tells_something_gets_an_indicator(fit, command):
    found = fit(told=np.where((Y == "yes") & (ROWS % 2 == 0), np.nan, NOISE), idle=with_gaps(X, ""))
    assert set(weights(found)) == {"told", "idle", "told=(missing)"}
    assert "told=(missing)" in command("export", "m.wm", "-o", "m.h").out


@pytest.mark.parametrize(("name", "procedure"), [("Eve", "Total hip"), ("Max", "Repair"), ("Sum", "Mean")])
def test_a_row_is_totals_only_by_its_numbers(fit, predict, name, procedure):
    fit(procedure=np.where(ROWS % 2, "Repair", "Total hip"), age=50 + 10 * X)
    rows = {"name": ["Ann", "Bo", "Cy", name], "procedure": ["Repair"] * 3 + [procedure], "age": [31, 47, 52, 85]}
    assert f"{name},yes" in predict("--id", "name", **rows).out


def test_merged_cells_hold_for_all_their_rows(fit, command):
    sites = np.where(ROWS // 20 % 2, "Oslo", "Bergen")
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for place, column in enumerate((["site"], ["x", *X], ["y", *Y])):
            sheet.write_column(0, place, column)
        for top in range(0, 200, 20):
            sheet.merge_range(top + 1, 0, top + 20, 0, sites[top])
    found = json.loads(command("fit", "a.xlsx", "--target", "y", "-C", 1, "--json").out)
    assert weights(found) == pytest.approx(weights(fit(site=sites, x=X)))


@pytest.mark.parametrize("form", ["{}:{:02}:00", "{}h {}m", "{:02}:{:02}", "PT{}H{}M"])
def test_durations_and_times_of_day_are_hours(fit, form):
    minutes = (600 + 120 * X).astype(int)
    found = fit(spent=[form.format(*divmod(each, 60)) for each in minutes], x=NOISE)
    assert weights(found) == pytest.approx(weights(fit(spent=minutes / 60, x=NOISE)), rel=1e-4)
    assert found["column_readings"] == {"y": "the target", "spent": "numbers (hours)", "x": "numbers"}


@pytest.mark.parametrize("name", ["NO", "index", "refractive index", "patient age"])
def test_a_measurement_is_no_identifier_by_its_name(fit, name):
    assert name in weights(fit(**{name: (50 + 10 * X).round()}, x=NOISE))


def test_whole_number_targets(fit):
    size = np.random.default_rng(1).normal(size=1000)
    assert fit(x=size, y=np.round(12 + 2.5 * size))["task"] == "values"
    labels = fit(x=X, y=ROWS % 15)
    assert labels["task"] == "classes"
    assert "--model svr" in " ".join(labels["warnings"])
    assert "--model svr" in " ".join(fit(x=X, y=ROWS % 6)["notes"])
    assert "--model svr" not in " ".join(fit(x=X, y=ROWS % 5)["notes"])


MESSAGES = [
    " ".join([*RANDOM.choice(["see", "you", "the", "at", "now", "soon", "call", "home", "we"], 6), word])
    for word in np.where(Y == "yes", "prize", "lunch")
]


@pytest.mark.parametrize("model", ["svm", "logistic", "lda"])
def test_free_text_is_learned_from_where_it_is_all_there_is(fit, predict, command, model):
    pd.DataFrame({"text": MESSAGES, "y": Y}).to_csv("a.csv", index=False)
    command("fit", "a.csv", "--target", "y", "--model", model, "-o", "m.wm", "--report", "r.html")
    assert re.search(r'yes,"?text:prize \(\+', predict("--explain", text=["A PRIZE for you!"]).out)
    assert wm.load("m.wm").predict(pd.DataFrame({"text": ["lunch at home"]})).tolist() == ["no"]
    assert "'text' is free text" in command("export", "m.wm", "-o", "m.h", code=1).err


def test_beside_other_columns_free_text_needs_asking_for(fit):
    assert fit(text=MESSAGES, x=NOISE)["column_readings"]["text"] == "left out (free text)"
    assert {"text:prize", "x"} < set(weights(fit("--words", "text", text=MESSAGES, x=NOISE)))


@pytest.mark.parametrize(("n_rows", "rest"), [(2, False), (10, False), (11, True)])
def test_all_bad_cells_are_named_at_once(fit, n_rows, rest):
    a, b = ([word if row < n_rows else value for row, value in enumerate(X)] for word in ("oops", "1..2"))
    message = fit(a=a, b=b, code=1)
    assert len(re.findall(r"line \d+: column '[ab]'.*--missing", message)) == min(2 * n_rows, 20)
    assert ("2 more" in message) == rest


@pytest.mark.parametrize(("dose", "is_far"), [(7400, True), (0.005, True), (-40, True), (11, False), (0.5, False)])
def test_predict_points_out_values_far_from_training(fit, predict, dose, is_far):
    fit(dose=5 + X)
    assert ("far outside the training range" in predict(dose=[5, dose]).err) == is_far


def test_predict_takes_no_column_for_another_that_differs_by_case(fit, predict):
    fit("--drop", "Temp", temp=X, Temp=NOISE, Co=NOISE, depth=X)
    assert "no column 'temp'" in predict(Temp=[1], Co=[1], depth=[1], code=1).err
    assert "no column 'Co'" in predict(temp=[1], CO=[1], depth=[1], code=1).err
    assert predict(temp=[3], Co=[1], DEPTH=[3]).out == "yes\n"


@pytest.mark.parametrize("answers", [("yes", "no"), ("TRUE", "FALSE"), ("Y", "0")])
def test_predict_takes_answers_for_ones_and_zeros(fit, predict, answers):
    fit(smoker=1 * (Y == "yes"), x=NOISE)
    assert predict(smoker=answers, x=[0, 0]).out.split() == ["yes", "no"]


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1250", ["Łódź", "Gdańsk", "Białystok", "Częstochowa", "Świnoujście"]),
        ("cp1251", ["Москва", "Новосибирск", "Казань", "Екатеринбург"]),
        ("cp1252", ["München", "Düsseldorf", "Köln", "Gießen"]),
    ],
)
def test_a_code_page_is_found(fit, encoding, towns):
    found = fit(encoding=encoding, town=np.resize(towns, 200), x=X)
    assert set(weights(found)) == {"x", *(f"town={town}" for town in towns)}


def test_the_summary_and_the_report_list_every_column(command):
    pd.DataFrame({"id": ROWS, "zip": ROWS % 3 + 1000, "mass": X, "y": Y}).to_csv("a.csv", index=False)
    printed = command("fit", "a.csv", "--target", "y", "--report", "r.html").out
    for name, reading in {"id": "left out (an identifier)", "zip": "categories", "mass": "numbers"}.items():
        assert f"{reading}: {name}" in printed
        assert f"<td>{name}</td><td>{reading}</td>" in Path("r.html").read_text("utf-8")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text("0123456789.,-e+ ", max_size=9).map(str.strip), min_size=1))
def test_numbers_read_in_bulk_are_those_of_the_grammar(cells):
    numbers, marks = read_cells(cells)
    assert_array_equal(np.c_[numbers.T, marks], [amount_of(cell)[:3] for cell in cells])

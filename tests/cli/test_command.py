import csv
import gzip
import io
import json
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widemargin as wm

_random = np.random.default_rng(0)
HEADER = ["id", "size", "price", "colour", "note", "kind"]
ROWS = [
    [
        f"r{k}",
        f"{size:.2f}",
        f"{price:.1f}" if k % 9 else "",
        colour,
        f"seen on day {k}, at noon",
        "yes" if size + (colour == "red") > 5.5 else "no",
    ]
    for k, (size, price, colour) in enumerate(
        zip(_random.uniform(3, 7, 40), _random.uniform(900, 1500, 40), ["red", "blue"] * 20, strict=True)
    )
]


def as_text(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


CLEAN = as_text()


@pytest.fixture
def fit(command):
    def run(content=CLEAN, *options, name="data.csv", code=0):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        printed = command("fit", name, "--target", "kind", "-C", 1, "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


def weights_of(summary):
    return {name.lower(): round(value, 8) for name, value in summary["hyperplanes"][0]["coefficients"].items()}


def test_demo(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    printed = command("demo").out
    assert "(optimal)" in printed
    assert "<img" in Path(re.search(r"file://(\S+)", printed)[1]).read_text()


def test_a9a_from_file_to_accuracy(command, data_folder):
    assert "11433.39" in command("fit", data_folder / "libsvm/a9a", "-C", 1, "-o", "a9a.wm").out
    assert "85.0%" in command("predict", "a9a.wm", data_folder / "libsvm/a9a.t", "-o", "labels").out
    assert set(Path("labels").read_text().split()) == {"+1", "-1"}


@pytest.mark.parametrize(
    ("name", "target", "accuracy"),
    [
        ("penguins.csv", "species", 0.98),
        ("titanic.csv", "survived", 0.78),
        ("winequality-red.csv", "quality", 0.57),
        ("bank.csv", "y", 0.88),
        ("adult.data", 15, 0.84),
    ],
)
def test_public_tables_need_only_a_target(command, data_folder, name, target, accuracy):
    summary = json.loads(command("fit", data_folder / "csv" / name, "--target", target, "-o", "m.wm", "--json").out)
    assert summary["certificate"]["status"] == "optimal"
    assert 1 - summary["cross_validation"]["error"] > accuracy
    assert json.loads(command("predict", "m.wm", data_folder / "csv" / name, "--json").out)["accuracy"] > accuracy


@pytest.mark.parametrize(
    "content",
    [
        as_text([[re.sub(r"(?<=\d)\.", ",", cell) for cell in row] for row in (HEADER, *ROWS)], delimiter=";"),
        as_text([[re.sub(r"^1(\d{3}\.)", r"$1,\1", cell) for cell in row] for row in (HEADER, *ROWS)]),
        as_text(delimiter="\t"),
        as_text(quoting=csv.QUOTE_ALL).replace('","', '",  "'),
        "\ufeff" + as_text(lineterminator="\r\n"),
        re.sub(r",(?! )", ", ", CLEAN),
        CLEAN.replace("\nr1", "\n\n,,,,,\n  \nr1") + "\n\n",
        CLEAN.replace("\n", ",\n"),
        "Shop export, by kind\n\n" + CLEAN,
        "Shop export,,,,,\n" + CLEAN,
        as_text([[name.upper() for name in HEADER], *ROWS]),
        CLEAN.replace(",,", ",NA,").replace("red", "Red", 3),
        gzip.compress(CLEAN.encode()),
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_gives_the_clean_result(fit, content):
    assert weights_of(fit(content)) == weights_of(fit())


def test_parquet_standard_input_and_another_encoding(fit, command, monkeypatch):
    expected = weights_of(fit())
    duckdb.sql("COPY (FROM read_csv('data.csv', types = {'kind': 'VARCHAR'})) TO 'copy' (FORMAT parquet)")
    assert weights_of(fit(Path("copy").read_bytes(), name="data[1].parquet")) == expected
    assert weights_of(fit(CLEAN.encode("utf-16"), "--encoding", "utf-16")) == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert weights_of(json.loads(command("fit", "-", "--target", -1, "-C", 1, "--json").out)) == expected


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.replace(ROWS[4][1], "tiny", 1), [], "line 6: column 'size' holds numbers, but has 'tiny'"),
        (CLEAN.replace("kind", "kinds"), [], "Did you mean 'kinds'"),
        (CLEAN.replace("blue", "blé").encode("cp1252"), ["--encoding", "utf-8"], "--encoding"),
        (CLEAN + "r99,4.5,1,red,a,yes,7\n", [], "line 42: 7 cells"),
        (CLEAN.replace("price", "size"), [], "two columns named 'size'"),
        ("a;kind\n1,234;x\n2,345;y\n", [], "could be 1234 or 1.234.*--decimal"),
        (CLEAN, ["--no-impute"], "line 2: 'price' is missing"),
        (CLEAN, ["--gamma", 1], "does not apply"),
        (CLEAN, ["-o", "data.csv"], "overwrite"),
        (CLEAN.replace(",no\n", ",yes\n"), [], "only one class"),
        ("", [], "no rows"),
        (",".join(HEADER), [], "no rows"),
    ],
    ids=range(12),
)
def test_a_fault_is_named_and_the_old_model_stays(fit, content, options, cause):
    Path("m.wm").write_text("earlier")
    assert re.search(cause, fit(content, *options, code=1))
    assert Path("m.wm").read_text() == "earlier"


def test_coefficients_are_in_the_users_units_and_the_model_loads_in_python(fit):
    summary, frame = fit(), pd.read_csv("data.csv").dropna()
    plane = summary["hyperplanes"][0]
    indicators = pd.get_dummies(frame[["size", "price", "colour"]], prefix_sep="=")
    by_hand = sum(indicators[name] * value for name, value in plane["coefficients"].items()) + plane["intercept"]
    assert_allclose(wm.load("m.wm").decision_function(frame), by_hand, atol=1e-9)
    assert "id (an identifier), note (free text)" in summary["notes"][-1]


def test_predict_matches_columns_by_name(fit, command):
    fit(CLEAN, "--probability")
    Path("new.csv").write_text("Colour,extra,PRICE,size\nred,1,1000,6.9\ngreen,2,,3\n")
    printed = command("predict", "m.wm", "new.csv")
    assert printed.out == "yes\nno\n"
    assert "'green'" in printed.err
    table = pd.read_csv(io.StringIO(command("predict", "m.wm", "new.csv", "--scores", "--probabilities").out))
    assert list(table) == ["prediction", "score", "probability no", "probability yes"]
    Path("new.csv").write_text("colour,size\nred,3\n")
    assert "no column 'price'" in command("predict", "m.wm", "new.csv", "-o", "out", code=1).err
    assert not list(Path().glob("*out*"))


def test_names_and_labels_stay_text(fit, command):
    content = CLEAN.replace("size", '"<b>$x_$""); --\x1b[31m"').replace(",yes", ",=1+<i>").replace(",no\n", ",-1.5\n")
    fit(content, "--report", "r.html")
    assert set(command("predict", "m.wm", "data.csv").out.split()) == {"'=1+<i>", "-1.5"}
    assert "\x1b" not in command("fit", "data.csv", "--target", "kind").out
    page = Path("r.html").read_text()
    assert "=1+&lt;i&gt;" in page
    assert not re.search(r"<[bi]>|(src|href)=\"(?!data:)", page)


@pytest.mark.parametrize(
    "model", ["svm", "logistic", "lda", "perceptron", "linear-svc", "nu-svc", "svr", "LinearSVR", "nu-svr", "one-class"]
)
def test_every_model_fits_reports_and_predicts(command, model):
    Path("data.csv").write_text(CLEAN)
    target = "size" if "svr" in model.lower() else "kind"
    command("fit", "data.csv", "--target", target, "--model", model, "-o", "m.wm", "--report", "r.html")
    assert len(command("predict", "m.wm", "data.csv").out.split()) == 40


def test_kernel_search_with_few_rows_and_weights(command):
    Path("data.csv").write_text("x,w,y\n0,1,a\n1,2,a\n2,1,a\n7,1,b\n8,0.5,b\n20,1,c\n")
    summary = json.loads(
        command(
            "fit", "data.csv", "--target", "y", "--weight", "w", "--kernel", "rbf", "--json", "--report", "r.html"
        ).out
    )
    assert (summary["columns"], summary["training_error"], summary["cross_validation"]["folds"]) == (1, 0, 5)


def test_the_model_keeps_the_index_base_and_width(command):
    Path("train").write_text("1 0:1 2:1\n2 1:1\n")
    Path("test").write_text("2 1:1 9:5\n1 2:3\n")
    command("fit", "train", "-C", "inf", "-o", "m.wm")
    assert command("predict", "m.wm", "test").out == "2\n1\n"


def test_check_and_the_hard_margin(command):
    Path("data.csv").write_text("dose,y\n-1,a\n0,a\n\n0,b\n1,b\n")
    printed = command("check", "data.csv", "--target", "y").out
    assert re.search(r"quasi-separable.*dose = \+inf.*line 3, line 5", printed, re.DOTALL)
    assert "no hard margin" in command("fit", "data.csv", "--target", "y", "-C", "inf", code=3).err


def test_help_loads_no_heavy_library(python):
    code = (
        "import sys; sys.argv[1:] = ['fit', '--help']\nfrom widemargin._cli "
        "import main\ntry: main()\nfinally: print(*sys.modules)"
    )
    printed = python(code).split()
    assert "Examples:" in printed
    assert not {"numpy", "numba", "sklearn", "duckdb", "matplotlib"} & set(printed)


@pytest.mark.parametrize(
    ("flags", "model", "ratio"),
    [
        ("--penalty L1", "LogisticRegression", None),
        ("--penalty elasticnet", "LogisticRegression", 0.5),
        ("--penalty l1 --model svm", "LinearSVC", None),
    ],
)
def test_a_sparse_penalty_lists_the_columns_that_it_kept(command, flags, model, ratio):
    rows = np.random.default_rng(0).normal(size=(150, 30))
    names = ",".join([*(f"gene{column}" for column in range(30)), "ill"])
    np.savetxt("genes.csv", np.c_[rows, rows[:, 4] > rows[:, 9]], delimiter=",", header=names, comments="")
    found = json.loads(command("fit", "genes.csv", "--target", "ill", *flags.split(), "--json").out)
    assert (found["model"], found["parameters"].get("l1_ratio")) == (model, ratio)
    assert set(found["kept_columns"][:2]) == {"gene4", "gene9"}
    assert set(found["kept_columns"]) == set(found["hyperplanes"][0]["coefficients"])
    assert (
        "of 30, strongest first: gene"
        in command("fit", "genes.csv", "--target", "ill", *flags.split(), "-C", 0.03, "--report", "r.html").out
    )

"""What `fit` says about new rows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import widemargin as wm

RANDOM = np.random.default_rng(0)
X, NOISE, CHANCE = RANDOM.normal(size=600), RANDOM.normal(size=600), RANDOM.random(600)


@pytest.fixture
def fit(command):
    def run(*options, code=0, **columns):
        pd.DataFrame(columns).to_csv("data.csv", index=False)
        printed = command("fit", "data.csv", "--target", "y", "-o", "m.wm", "--json", *options, code=code)
        return printed.err if code else json.loads(printed.out)

    return run


@pytest.mark.parametrize("model", ["svm", "logistic", "lda"])
@pytest.mark.parametrize("rare", ["abuse", "theft"])
def test_a_rare_class_is_found(fit, command, model, rare):
    y = np.where(expit(1.2 * X - 3.3) > CHANCE, rare, "fine")
    found = fit("--model", model, x=X, y=y)
    estimate = found["cross_validation"]
    assert estimate["classes"][rare]["recall"] > 0.5
    assert estimate["error"] > estimate["constant_error"] == pytest.approx(np.mean(y == rare), abs=0.01)
    assert (estimate["metric"] == "log-loss") == (model != "svm")
    assert not found["warnings"]
    assert json.loads(command("predict", "m.wm", "data.csv", "--json").out)["classes"][rare]["recall"] > 0.5


@pytest.mark.parametrize(
    ("model", "slope", "offset", "others"),
    [
        ("svm", 1.2, -3.3, ["fine"]),
        ("nu-svc --nu 0.8", 1.2, -3.3, ["fine"]),
        ("linear-svc", 1.2, -3.3, ["fine"]),
        ("svm", 0.8, -1.7, ["fine"]),
        ("svm", 1.2, -3.3, ["fine", "good"]),
    ],
)
def test_an_svm_learns_the_probability_of_a_small_class(fit, model, slope, offset, others):
    risk = expit(slope * X + offset)
    y = np.where(risk > CHANCE, "abuse", np.where(NOISE > 0, others[0], others[-1]))
    found = fit("--model", *model.split(), "--probability", x=X, z=NOISE, y=y)
    assert found["cross_validation"]["classes"]["abuse"]["recall"] > 0.4
    assert not found["warnings"]
    saved = wm.load("m.wm")
    given = saved.predict_proba(pd.DataFrame({"x": X, "z": NOISE}))[:, 0]
    assert np.ptp(saved[-1].coef_) > 1e-3
    assert roc_auc_score(y == "abuse", given) > roc_auc_score(y == "abuse", risk) - 0.05
    assert given.mean() == pytest.approx(np.mean(y == "abuse"), rel=0.15)


def test_auc_chooses_C_where_accuracy_cannot(fit):
    found = fit("--model", "linear-svc", x=X, y=expit(0.6 * X - 1.7) > CHANCE)
    assert "AUC chose" in " ".join(found["notes"])
    assert not found["cross_validation"]["metric_chose_C"]


def test_noise_and_a_class_that_is_never_named_are_warned_of(fit):
    warnings = " ".join(fit(x=X, y=np.where(CHANCE < 0.2, "a", "b"))["warnings"])
    assert "no better than a constant" in warnings
    assert "never predicted 'a'" in warnings


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_regression_in_any_unit(fit, unit):
    assert fit(x=X, y=unit * (X + 0.1 * NOISE))["cross_validation"]["error"] < 0.09 * unit


@pytest.mark.parametrize("metric", ["Balanced Accuracy", "f1", "auc", "log_loss"])
def test_each_metric_leaves_the_error_its_meaning(fit, metric):
    estimate = fit("--metric", metric, "--model", "logistic", x=X, y=X + NOISE > 0)["cross_validation"]
    assert 0.2 < estimate["error"] < 0.3
    assert estimate["beats_constant"]
    assert "mae, rmse" in fit("--metric", metric, x=X, y=NOISE, code=1)


WHO = np.arange(600) // 10
RELATED = {"a": X[WHO] + NOISE / 1000, "b": NOISE[WHO], "y": CHANCE[WHO] < 0.5}
MEMORISING = "--kernel", "rbf", "--gamma", 300, "-C", 10, "--metric", "accuracy"


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ({"customer_id": WHO}, ()),
        ({"MouseID": [f"{300 + who}_{row % 10}" for row, who in enumerate(WHO)]}, ()),
        ({"k": WHO}, ("--group", "k")),
        ({"a": X[WHO]}, ()),
        ({"sample_id": [f"{300 + who}.{row % 10}" for row, who in enumerate(WHO)]}, ()),
        ({"sample_id": [f"S{who}{'abcdefghij'[row % 10]}" for row, who in enumerate(WHO)]}, ()),
    ],
    ids=["identifier", "replicates", "named", "identical rows", "fractions", "letters"],
)
def test_related_rows_share_a_fold(fit, column, options):
    assert fit(*MEMORISING, **RELATED)["cross_validation"]["error"] < 0.05
    assert fit(*MEMORISING, *options, **RELATED | column)["cross_validation"]["error"] > 0.3


def test_copies_share_a_fold_whatever_run_they_name(fit):
    measured = {name: np.tile(each, 3) for name, each in zip("abcdefghijklmno", X.reshape(15, 40), strict=True)}
    assert "identical rows share a fold (80" in " ".join(
        fit(**measured, run=np.arange(120) // 40, y=np.arange(120) % 2)["notes"]
    )


def test_rows_that_are_alike_by_chance_are_no_copies(fit):
    found = fit(a=X > 0, b=NOISE > 0, y=(X > 0) ^ (CHANCE < 0.3))
    assert found["cross_validation"]["error"] == pytest.approx(0.3, abs=0.05)
    assert "identical" not in " ".join(found["notes"])


@pytest.mark.parametrize(("name", "form"), [("donor", "{}"), ("source", "D{}"), ("source", "lab {} east")])
def test_a_possible_subject_gets_the_error_on_new_ones_too(fit, name, form):
    values = [form.format(chr(97 + who % 26) * (1 + who // 26) if "D" not in form else who) for who in WHO]
    found = fit(**{name: values}, x=NOISE, y=WHO % 2)
    estimate = found["cross_validation"]
    assert estimate["error"] < 0.05 < 0.3 < estimate["new_subjects"]["error"]
    assert f"--group {name}" in " ".join(found["warnings"])


@pytest.mark.parametrize("n_rows", [60, 1001])
def test_noise_is_seldom_said_to_beat_guessing(fit, n_rows):
    tables = (np.random.default_rng(seed).normal(size=(12, n_rows)) for seed in range(12))
    fits = [fit(**dict(zip("abcdefghijkl", each, strict=True)), y=np.arange(n_rows) % 2) for each in tables]
    assert sum(each["cross_validation"]["beats_constant"] for each in fits) <= 1
    assert np.mean([each["cross_validation"]["error"] for each in fits]) > 0.5 - 0.25 / n_rows**0.5


@pytest.mark.parametrize("model", ["svm", "logistic", "lda"])
def test_a_rare_third_class_is_found_by_predict_and_by_the_export(fit, command, model):
    y = np.repeat(["ok", "late", "fraud"], [360, 220, 20])
    x = X + np.repeat([0, 3, -1.3], [360, 220, 20])
    found = fit("--model", model, x=x, y=y)
    assert found["cross_validation"]["classes"]["fraud"]["recall"] > 0.5
    predicted = command("predict", "m.wm", "data.csv").out.split()
    assert found["training_error"] == pytest.approx(np.mean(predicted != y))
    command("export", "m.wm", "-o", "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("m.onnx")
    assert session.run(["label"], {"X": x[:, None]})[0].tolist() == predicted


def test_a_class_that_a_fixed_C_loses_is_named(fit):
    assert "never predicts 'a'" in " ".join(fit("-C", 1, x=X, y=np.where(CHANCE < 0.05, "a", "b"))["warnings"])


def test_drivers_are_whole_columns_by_what_they_move(fit):
    site, y = np.where(np.arange(600) < 3, "Alta", np.where(CHANCE < 0.5, "Oslo", "Bergen")), 1e5 * (X + NOISE / 3)
    found = fit("-C", 1e7, "--report", "r.html", site=site, x=X, y=y + 4e5 * (site == "Alta"))
    assert [each["column"] for each in found["drivers"]] == ["x", "site"]
    assert found["drivers"][0]["spread"] == pytest.approx(1e5, rel=0.1)
    assert 0.75 < found["cross_validation"]["r2"] < 0.92
    assert not re.search(r"off by [\d.]+e", Path("r.html").read_text("utf-8"))


@pytest.mark.parametrize("model", ["svm", "linear-svc", "nu-svc --nu 0.8", "svr", "lda"])
def test_a_linear_models_file_holds_no_row(fit, model):
    y = np.where(np.arange(600) == 0, 2, X + NOISE > 0) if model == "lda" else X + NOISE > 0
    found = fit("--model", *model.split(), "--no-scale", x=X, z=CHANCE, y=X + NOISE if model == "svr" else y)
    content = Path("m.wm").read_bytes()
    assert not any(value.tobytes() in content for value in X)
    assert found["training_rows_in_model"] == 0


def test_a_kernel_model_says_how_many_rows_it_holds(fit):
    found = fit("--kernel", "rbf", "-C", 1, x=X, y=X + NOISE > 0)
    assert found["training_rows_in_model"] == len(wm.load("m.wm")[-1].support_vectors_) > 0


@pytest.mark.parametrize("y", [X > 0, np.digitize(X, [-1, 0, 1]), X], ids=["two", "four", "values"])
def test_a_model_without_rows_still_goes_to_libsvm(fit, command, y):
    fit("-C", 1, "--no-scale", x=X, z=NOISE, y=1 * y)
    command("export", "m.wm", "-o", "m.libsvm")
    expected = wm.load("m.wm").predict(pd.DataFrame({"x": X, "z": NOISE}))
    assert wm.import_libsvm("m.libsvm").predict(np.c_[X, NOISE]) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d%m%Y", "%m%d%Y", "%Y%m%d", "%b %d, %Y"])
def test_time_tests_on_later_rows(fit, form):
    day = RANDOM.permutation(600)
    dates, y = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D"), (X > 0) ^ (day >= 100)
    found = fit("--time", "when", "-C", 1, when=dates.strftime(form), x=X, y=y)
    assert found["columns"] == 1
    assert found["cross_validation"]["error"] > 0.2 > found["training_error"]
    unclear = [f"{1 + k % 12}/{1 + k % 7}/2023" for k in day]
    assert "day or the month first" in fit("--time", "when", when=unclear, x=X, y=y, code=1)


@pytest.mark.parametrize("kind", ["word", "gap", "size", "none"])
def test_a_column_that_gives_the_target_away(fit, kind):
    y = X + NOISE > 0
    leak = {"word": np.where(y, "left", "here"), "gap": np.where(y, CHANCE, np.nan), "size": y + CHANCE, "none": CHANCE}
    assert ("--drop after" in " ".join(fit("-C", 1, x=X, after=leak[kind], y=y)["warnings"])) == (kind != "none")


def test_the_report_opens_with_its_verdict(fit):
    fit("--model", "logistic", "--report", "r.html", dose=X, noise=CHANCE, y=np.where(X + NOISE > 0, "well", "ill"))
    page = Path("r.html").read_text()
    order = [
        "is better than guessing",
        "dose (towards well)",
        "What to distrust",
        "confusion",
        "higher threshold",
        "Calibration",
    ]
    assert sorted(order, key=page.index) == order

"""C headers, compiled and run on every row."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import widemargin as wm
from tests.conftest import unavailable
from tests.exports.models import FOUR, KINDS, X, fitted, scores_of, spoiled
from widemargin._exports import c_model
from widemargin._files.model_file import write_model

PROGRAM = """
#include <stdio.h>
#include "model.h"
#include "model.h"
int main(void)
{
    REAL x[model_N_INPUTS], out[model_N_SCORES];
    while (fread(x, sizeof x, 1, stdin)) {
        model_scores(x, out);
        for (int k = 0; k < model_N_SCORES; k++) printf("%.17g ", (double) out[k]);
        printf("%.17g\\n", (double) PREDICTION);
    }
    return 0;
}
"""


def compiled(folder, program):
    if not shutil.which("gcc"):
        unavailable("needs gcc")
    (folder / "main.c").write_text(program)
    flags = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O1"
    subprocess.run(["gcc", *flags, "main.c", "-lm", "-o", "main"], cwd=folder, check=True)
    return lambda given=b"": subprocess.run([folder / "main"], input=given, capture_output=True, check=True).stdout


def answers(folder, rows, predicts=True):
    program = PROGRAM.replace("REAL", "float" if rows.dtype == np.float32 else "double")
    printed = compiled(folder, program.replace("PREDICTION", "model_predict(x)" if predicts else "0"))(rows.tobytes())
    table = np.loadtxt(printed.splitlines(), ndmin=2)
    return table[:, :-1], table[:, -1]


@pytest.mark.parametrize("kind", KINDS)
def test_the_header_answers_as_the_model_does(kind, tmp_path):
    model, rows = fitted(kind)
    assert wm.export_c(model, tmp_path / "model.h") > 0
    (scores, predicted), expected = answers(tmp_path, rows, "labels" not in kind), model.predict(rows)
    assert_allclose(scores, scores_of(model, rows).reshape(len(rows), -1), atol=1e-8)
    if "labels" not in kind and hasattr(model, "classes_"):
        assert_array_equal(model.classes_[predicted.astype(int)], expected)
    elif "labels" not in kind:
        assert_allclose(predicted, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_predict_refuses_gets_no_class(kind, tmp_path):
    model, (rows, is_refused) = fitted(kind)[0], spoiled(kind)
    wm.export_c(model, tmp_path / "model.h")
    scores, predicted = answers(tmp_path, rows, "labels" not in kind)
    assert is_refused[5:15].all()
    assert np.isnan(scores[is_refused]).all()
    assert_allclose(scores[~is_refused].ravel(), scores_of(model, rows[~is_refused]).ravel(), atol=1e-8)
    if "labels" not in kind:
        assert_array_equal(
            predicted[is_refused], 0 if kind == "one class" else np.nan if KINDS[kind][1] == "value" else -1
        )


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kind", ["LogisticRegression", "LinearSVC", "LinearSVR"])
def test_float32_warns_of_large_columns_that_cancel(kind, storage, tmp_path):
    start, duration = 1.7e9 + 1e7 * X[:, 0], 200 * X[:, 1]
    y = duration if kind == "LinearSVR" else duration + 50 * X[:, 2] > 300
    wm.save(getattr(wm, kind)().fit(storage(np.c_[start, start + duration]), y), tmp_path / "model.wm")
    with pytest.warns(UserWarning, match="In float32"):
        wm.export_c(wm.load(tmp_path / "model.wm"), tmp_path / "model.h", dtype="float32")


def test_float32_is_quiet_for_large_columns_that_do_not_cancel(tmp_path):
    rows = (1e5 * X).astype(np.float32)
    model = wm.LinearSVR(fit_intercept=False).fit(rows, rows[:, 0] - rows[:, 1])
    wm.export_c(model, tmp_path / "model.h", dtype="float32")
    assert_allclose(answers(tmp_path, rows)[1], model.predict(rows), atol=0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("labels", ["0 1", "1 0", "2 0 1"])
def test_an_imported_model_breaks_ties_as_in_python(labels, dtype, tmp_path):
    count, rows = len(labels.split()), np.zeros((1, 1), dtype)
    header = f"solver_type L2R_L2LOSS_SVC\nnr_class {count}\nlabel {labels}\nnr_feature 1\nbias -1\nw\n"
    (tmp_path / "text").write_text(header + ("1\n" if count == 2 else "1 2 3\n"))
    model = wm.import_liblinear(tmp_path / "text")
    wm.export_c(model, tmp_path / "model.h", dtype=dtype)
    assert_array_equal(answers(tmp_path, rows)[1], model.predict(rows))
    runtime = pytest.importorskip("onnxruntime")
    wm.export_onnx(model, tmp_path / "model.onnx", rows)
    assert_array_equal(runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": rows})[0], model.predict(rows))


def test_the_limit_on_size_counts_the_multipliers(tmp_path, monkeypatch):
    monkeypatch.setattr(c_model, "_MOST_NUMBERS", 2 * X.size)
    wm.export_c(wm.SVC().fit(X, FOUR), tmp_path / "model.h")
    with pytest.raises(ValueError, match="too large"):
        wm.export_c(wm.SVC().fit(X, np.arange(len(X)) % 20), tmp_path / "model.h")


@pytest.mark.parametrize("kind", ["coupled", "search", "sparse L1", "poly SVC"])
def test_float32_is_quiet_where_it_serves(kind, tmp_path):
    model, rows = fitted(kind)
    assert wm.export_c(model, tmp_path / "model.h", dtype="float32") < wm.export_c(model, tmp_path / "double.h")
    assert_array_equal(model.classes_[answers(tmp_path, rows.astype(np.float32))[1].astype(int)], model.predict(rows))


@pytest.mark.parametrize("kind", ["SVC", "LinearSVC", "scaled"])
def test_float32_warns_of_an_offset(kind, tmp_path):
    model = (KINDS["search"][0].estimator if kind == "scaled" else getattr(wm, kind)()).fit(X + 1.7e9, FOUR > 1)
    with pytest.warns(UserWarning, match="In float32"):
        wm.export_c(model, tmp_path / "model.h", dtype="float32")


def test_labels_stay_text(tmp_path):
    model = fitted("LDA")[0]
    wm.export_c(model, tmp_path / "model.h")
    program = '#include <stdio.h>\n#include "model.h"\n'
    program += (
        'int main(void) { for (int k = model_NO_CLASS; k < model_N_CLASSES; k++) printf("%s|", model_classes[k]); }\n'
    )
    assert compiled(tmp_path, program)().decode().split("|")[:-1] == ["", *model.classes_]


@pytest.mark.parametrize("settings", [{"name": "x; int y"}, {"name": "9"}, {"dtype": "int8"}])
def test_bad_settings_are_named(settings, tmp_path):
    with pytest.raises(ValueError, match=next(iter(settings))):
        wm.export_c(fitted("LDA")[0], tmp_path / "model.h", **settings)


def test_the_command_exports_a_table_model_and_names_its_inputs(command, tmp_path):
    colours = np.array(["red", "blue"])[FOUR % 2]
    lines = (
        f"{100 * a},{colour},{'yes' if label > 1 else 'no'}\n"
        for a, colour, label in zip(X[:, 0], colours, FOUR, strict=True)
    )
    Path("data.csv").write_text("size,colour,y\n" + "".join(lines))
    command("fit", "data.csv", "--target", "y", "--model", "logistic", "-C", 1, "-o", "m.wm")
    expected = np.array(command("predict", "m.wm", "data.csv").out.split()) == "yes"
    rows = np.c_[100 * X[:, 0], colours == "blue", colours == "red"]

    assert "1  colour=blue" in command("export", "m.wm", "-o", "model.h").out
    assert_array_equal(answers(tmp_path, rows)[1], expected)
    assert json.loads(command("export", "m.wm", "-o", "model.h", "--json").out)["inputs"][0] == "size"
    assert "numbered from 0" in command("export", "m.wm", "-o", "m.txt", "--format", "liblinear").err
    assert_array_equal(wm.import_liblinear("m.txt").predict(rows), expected)

    assert "--format" in command("export", "m.wm", "-o", "m.bin", code=1).err
    assert "--no-scale" in command("export", "m.wm", "-o", "m.libsvm", code=1).err
    command("fit", "data.csv", "--target", "y", "--kernel", "rbf", "--no-scale", "-C", 1, "-o", "m.wm")
    command("export", "m.wm", "-o", "m.libsvm")
    expected = np.array(command("predict", "m.wm", "data.csv").out.split()) == "yes"
    assert_array_equal(wm.import_libsvm("m.libsvm").predict(rows), expected)


@pytest.mark.parametrize(("kind", "threshold"), [("gaps", 0.1), ("Platt", 0.499), ("Platt", 0.9)])
def test_the_command_keeps_the_threshold_of_a_rare_class(kind, threshold, command, tmp_path):
    model, rows = fitted(kind)
    write_model(model, {"threshold": threshold}, "m.wm")
    expected = model.predict_proba(rows)[:, 1] > threshold
    assert f"above {threshold}" in command("export", "m.wm", "-o", "model.h").out
    assert_array_equal(answers(tmp_path, rows)[1], expected)
    runtime = pytest.importorskip("onnxruntime")
    command("export", "m.wm", "-o", "m.onnx")
    assert_array_equal(runtime.InferenceSession("m.onnx").run(None, {"X": rows})[0], expected)
    if kind == "Platt":
        assert "holds no threshold" in command("export", "m.wm", "-o", "m.libsvm").err


def test_the_command_keeps_the_spelling_of_labels_and_points_out_fractions(command):
    Path("data.csv").write_text("share,y\n" + "".join(f"{row}%,00{row // 20}\n" for row in range(40)))
    command("fit", "data.csv", "--target", "y", "--model", "logistic", "-C", 1, "-o", "m.wm")
    shown = command("export", "m.wm", "-o", "model.h").out
    assert "share (a fraction" in shown
    assert "0: 000, 1: 001" in shown
    assert '"000", "001"' in Path("model.h").read_text()

"""ONNX files, run by ONNX Runtime on rows that the export has not seen."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.exports.models import FOUR, KINDS, X, fitted, scores_of, spoiled
from widemargin._exports import onnx_graph

onnx, runtime = map(pytest.importorskip, ("onnx", "onnxruntime"))


def run(content, rows):
    session = runtime.InferenceSession(content)
    return session.run(None, {session.get_inputs()[0].name: rows})


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_answers_as_the_model_does(kind, tmp_path):
    model, rows = fitted(kind)
    wm.export_onnx(model, path := tmp_path / "model.onnx", rows[:5])
    onnx.checker.check_model(path, full_check=True)
    first, *rest = run(path.read_bytes(), rows)
    if rest:
        assert_array_equal(first, model.predict(rows))
    assert_allclose(rest[0] if rest else first, scores_of(model, rows), atol=1e-8)
    assert len(rest) == hasattr(model, "decision_function") + hasattr(model, "predict_proba")
    if len(rest) == 2:
        assert_allclose(rest[1], model.predict_proba(rows), atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_rows_give_the_type_of_the_input(dtype, tmp_path):
    model, rows = fitted("coupled")
    wm.export_onnx(model, path := tmp_path / "model.onnx", rows.astype(dtype))
    assert_array_equal(run(path.read_bytes(), rows.astype(dtype))[0], model.predict(rows.astype(dtype)))


def test_a_file_that_disagrees_is_not_written(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_text("kept")
    monkeypatch.setattr(onnx_graph, "_FAR", np.inf)
    with pytest.raises(ValueError, match="would differ"):
        wm.export_onnx(fitted("far apart")[0], path, fitted("far apart")[1])
    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    ("model", "rows", "named"),
    [
        (wm.SVC(kernel="precomputed"), X @ X.T, "precomputed"),
        (wm.SVC(kernel=np.inner), X, "callable"),
        (make_pipeline(PCA(), wm.SVC()), X, "PCA"),
        (make_pipeline(SimpleImputer(missing_values=-1), wm.SVC()), X, "missing_values=-1"),
        (PCA(), X, "Only widemargin's"),
    ],
)
def test_what_cannot_be_exported_is_named(model, rows, named, tmp_path):
    model.fit(rows, FOUR)
    for export in (lambda path: wm.export_onnx(model, path, rows), lambda path: wm.export_c(model, path)):
        with pytest.raises(ValueError, match=named):
            export(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_its_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"pip install \"widemargin\[onnx\]\""):
        wm.export_onnx(fitted("LDA")[0], tmp_path / "model.onnx", X)


@pytest.mark.parametrize(
    ("step", "named"), [(StandardScaler(), "not fitted"), (StandardScaler().fit(X[:, :2]), "2 columns")]
)
def test_steps_that_do_not_fit_the_model_are_named(step, named, tmp_path):
    with pytest.raises(ValueError, match=named):
        wm.export_c(make_pipeline(step, fitted("LDA")[0]), tmp_path / "model.h")


def test_a_frame_may_mix_numbers_flags_and_gaps(tmp_path):
    frame = pd.DataFrame({"size": X[:, 0], "flag": X[:, 1] > 1, "count": pd.array([None, *FOUR[1:]], "Int64")})
    model = make_pipeline(SimpleImputer(), wm.LinearDiscriminantAnalysis()).fit(frame, FOUR > 1)
    wm.export_onnx(model, path := tmp_path / "model.onnx", frame)
    assert_array_equal(run(path.read_bytes(), frame.astype(float).to_numpy())[0], model.predict(frame))


@pytest.mark.parametrize("kind", KINDS)
def test_refused_rows_get_no_class_and_a_batch_may_be_empty(kind, tmp_path):
    (model, sound), (rows, is_refused) = fitted(kind), spoiled(kind)
    wm.export_onnx(model, path := tmp_path / "model.onnx", sound[:5])
    notes = {each.key: json.loads(each.value) for each in onnx.load(path).metadata_props}
    outputs, content = run(path.read_bytes(), rows), path.read_bytes()
    assert_allclose(outputs[len(outputs) > 1][~is_refused], scores_of(model, rows[~is_refused]), atol=1e-8)
    for values in outputs[len(outputs) > 1 :]:
        assert np.isnan(values[is_refused]).all()
    if len(outputs) > 1:
        assert notes["no_class"] == ("?" if KINDS[kind][1] == "four" else 0 if kind == "one class" else -1)
        assert_array_equal(outputs[0][is_refused], notes["no_class"])
        assert_array_equal(outputs[0][~is_refused], model.predict(rows[~is_refused]))
    assert [each.shape for each in run(content, rows[:0])] == [each[:0].shape for each in outputs]


@pytest.mark.parametrize(("classes", "mark"), [([-1, 1], -2), ([0.0, 1.0], np.nan), (["a", "b"], "")])
def test_the_mark_of_no_class_is_no_class(classes, mark, tmp_path):
    wm.export_onnx(wm.LinearSVC().fit(X, np.array(classes)[FOUR % 2]), path := tmp_path / "model.onnx", X)
    assert_array_equal(run(path.read_bytes(), X[:1] * np.nan)[0], [mark])


def test_the_check_runs_the_steps_in_the_type_of_the_rows(tmp_path):
    model, path = make_pipeline(StandardScaler(), wm.LogisticRegression()), tmp_path / "model.onnx"
    far = (20 * X + 2e7).astype(np.float32)
    with pytest.raises(ValueError, match="round in float32"):
        wm.export_onnx(model.fit(far, FOUR > 1), path, far)
    for rows in (far.astype(np.float64), X.astype(np.float32)):
        wm.export_onnx(model.fit(rows, FOUR > 1), path, rows[:2])
        assert_allclose(run(path.read_bytes(), rows)[1], model.decision_function(rows), atol=1e-5)


def test_the_limit_on_size_counts_every_number(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MOST_NUMBERS", 3 * X.size)
    for kernel in ("rbf", "laplacian"):
        wm.export_onnx(wm.SVC(kernel=kernel).fit(X, FOUR), tmp_path / "model.onnx", X)
        with pytest.raises(ValueError, match="too large"):
            wm.export_onnx(wm.SVC(kernel=kernel).fit(X, np.arange(len(X)) % 20), tmp_path / "model.onnx", X)


class Contrary(Pipeline):
    def predict(self, X):
        return ~super().predict(X)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (TunedThresholdClassifierCV(LogisticRegression(), cv=2), "Only widemargin's"),
        (TunedThresholdClassifierCV(LogisticRegression(), cv=0.5, refit=False), "Only widemargin's"),
        (GridSearchCV(wm.LogisticRegression(), {}, cv=2, refit=False), "refit=True"),
        (Contrary([("last", wm.LogisticRegression())]), "its own predict"),
    ],
)
def test_a_wrapper_is_refused_for_the_true_reason(model, named, tmp_path):
    with pytest.raises(ValueError, match=named):
        wm.export_onnx(model.fit(X, FOUR > 1), tmp_path / "model.onnx", X)


@pytest.mark.parametrize("source", ["from sklearn import gone", "import something_that_it_needs"])
def test_a_broken_package_is_not_called_missing(source, tmp_path, monkeypatch):
    (tmp_path / "skl2onnx.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "skl2onnx", raising=False)
    with pytest.raises(ImportError, match=f"is installed, but.*{source.split()[-1]}"):
        wm.register_onnx_converters()

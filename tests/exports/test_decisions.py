"""Probabilities in C; and calibrated or thresholded models in C, in ONNX and as scikit-learn's own."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV as Calibrated
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.model_selection import TunedThresholdClassifierCV as Tuned
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.exports import models
from tests.exports.test_c import compiled
from tests.files import wrapped
from tests.files.wrapped import SCALED, THREE, TWO, X

ROWS = np.random.default_rng(0).normal(size=(200, 3))
DECISIONS = {
    "sigmoid": (Calibrated(SCALED), TWO),
    "sigmoids of votes": (Calibrated(wm.SVC(), cv=2), THREE),
    "isotonic": (make_pipeline(StandardScaler(), Calibrated(wm.SVC(), method="isotonic", cv=3)), TWO),
    "isotonic of three": (Calibrated(wm.LogisticRegression(), method="isotonic", ensemble=False), THREE),
    "temperature": (Calibrated(SCALED, method="temperature"), THREE),
    "temperature of two": (Calibrated(SCALED, method="temperature"), TWO),
    "frozen": (Calibrated(FrozenEstimator(wm.LinearDiscriminantAnalysis().fit(X, TWO))), TWO),
    "fixed": (Fixed(wm.LogisticRegression(), threshold=0.2), TWO),
    "fixed for the first": (Fixed(wm.SVC(probability=True), threshold=0.7, pos_label="down"), TWO),
    "fixed score": (Fixed(SCALED, threshold=0.4, pos_label="down"), TWO),
    "tuned": (Tuned(SCALED, scoring=make_scorer(f1_score, pos_label="down")), TWO),
    "tuned calibration": (Tuned(Calibrated(SCALED, cv=2), cv=2), TWO),
}
PROGRAM = """
#include <stdio.h>
#include "model.h"
int main(void)
{
    double x[model_N_INPUTS], out[model_N_CLASSES] = {0};
    while (fread(x, sizeof x, 1, stdin)) {
        PROBABILITIES;
        for (int k = 0; k < model_N_CLASSES; k++) printf("%.17g ", out[k]);
        printf("%d\\n", PREDICTION);
    }
    return 0;
}
"""


def in_c(model, rows, folder, predicts=True):
    wm.export_c(model, folder / "model.h")
    program = PROGRAM.replace("PROBABILITIES", "model_probabilities(x, out)" * hasattr(model, "predict_proba"))
    printed = compiled(folder, program.replace("PREDICTION", "model_predict(x)" if predicts else "0"))(rows.tobytes())
    table = np.loadtxt(printed.splitlines())
    return table[:, :-1], table[:, -1].astype(int)


def test_c_gives_every_kind_of_probabilities(tmp_path):
    found = {kind: models.fitted(kind) for kind in models.KINDS if hasattr(models.fitted(kind)[0], "predict_proba")}
    assert len(found) > 5
    for model, rows in found.values():
        assert_allclose(in_c(model, rows, tmp_path, False)[0], model.predict_proba(rows), atol=1e-8)


@pytest.mark.parametrize("kind", DECISIONS)
@pytest.mark.parametrize("form", ["C", "ONNX"])
def test_an_export_decides_as_the_wrapper_does(tmp_path, kind, form):
    model, rows = clone(DECISIONS[kind][0]).fit(X, DECISIONS[kind][1]), np.r_[ROWS, [[0, np.nan, 0]]]
    if form == "C":
        shares, codes = in_c(model, rows, tmp_path)
        labels, is_refused = model.classes_[codes], codes[-1] == -1
    else:
        runtime = pytest.importorskip("onnxruntime")
        wm.export_onnx(model, tmp_path / "m.onnx", X)
        labels, *_, shares = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": rows})
        is_refused = labels[-1] not in model.classes_
    assert is_refused
    assert_array_equal(labels[:-1], model.predict(ROWS))
    if hasattr(model, "predict_proba"):
        assert_allclose(shares[:-1], model.predict_proba(ROWS), atol=1e-8)
        assert np.isnan(shares[-1]).all()


def test_the_command_exports_a_saved_wrapper(command):
    wm.save(wrapped.fitted("sigmoid")[0], "m.wm")
    assert "0: down, 1: up" in command("export", "m.wm", "-o", "m.h").out
    assert "calibration or threshold" in command("export", "m.wm", "-o", "m.sql", code=1).err


@pytest.mark.parametrize("name", [name for name in wrapped.WRAPPED if name not in ("search", "two metrics")])
def test_to_sklearn_leaves_nothing_of_ours_in_a_wrapper(name):
    twin, expected = wm.to_sklearn(model := wrapped.fitted(name)[0]), wrapped.answers(model)
    assert b"widemargin" not in pickle.dumps(twin)
    for method, found in wrapped.answers(twin).items():
        assert np.ravel(found).tolist() == pytest.approx(np.ravel(expected[method]).tolist())


@pytest.mark.parametrize("selector", [SelectFromModel(wm.LinearSVC()), RFE(wm.SVC(kernel="linear"))])
def test_to_sklearn_converts_the_model_in_a_selector(selector):
    twin = wm.to_sklearn(model := make_pipeline(selector, wm.PathSearchCV(wm.LinearSVC(), {"C": [1]})).fit(X, THREE))
    assert b"widemargin" not in pickle.dumps(twin)
    assert_allclose(twin.decision_function(ROWS), model.decision_function(ROWS))


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (wm.SVC(kernel="linear", decision_function_shape="ovo"), THREE, "no scores for pairs"),
        (make_pipeline(SelectFromModel(wm.SVC(kernel="linear")), wm.LinearSVC()), THREE, "coef_"),
        (Fixed(wm.LinearSVC(probability=True)), TWO, "predict_proba"),
        (make_pipeline(wm.TableEncoder(list("abc"), [False] * 3), wm.LinearSVC()), TWO, "TableEncoder"),
    ],
)
def test_to_sklearn_refuses_what_would_change(model, y, cause):
    with pytest.raises(ValueError, match=cause):
        wm.to_sklearn(model.fit(X, y))

"""Models inside scikit-learn's wrappers. As a program, this saves them in a folder, with their answers."""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn import model_selection as select
from sklearn import preprocessing as prepare
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

import widemargin as wm

X = np.sin(np.arange(180.0) ** 2).reshape(60, 3)
VALUES = np.exp(X[:, 0] + np.cos(np.arange(60.0) ** 3) / 2)
TWO, THREE, GRID = np.where(VALUES > 1, "up", "down"), np.digitize(VALUES, [0.7, 1.5]), {"C": [0.1, 1]}
SCALED = make_pipeline(prepare.StandardScaler(), wm.LinearSVC())
WRAPPED = {
    "sigmoid": (CalibratedClassifierCV(SCALED, cv=2), TWO),
    "isotonic": (CalibratedClassifierCV(wm.LinearSVC(), method="isotonic", cv=2, ensemble=False), THREE),
    "fixed": (select.FixedThresholdClassifier(wm.LogisticRegression(), threshold=0.3, pos_label="down"), TWO),
    "tuned": (select.TunedThresholdClassifierCV(SCALED, cv=2, thresholds=5), TWO),
    "against the rest": (OneVsRestClassifier(wm.LogisticRegression()), THREE),
    "labels": (OneVsRestClassifier(wm.LinearSVC()), 1 * (X > 0)),
    "outputs": (MultiOutputRegressor(wm.LinearSVR()), np.c_[VALUES, -VALUES]),
    "logarithm": (TransformedTargetRegressor(wm.LinearSVR(), func=np.log1p, inverse_func=np.expm1), VALUES),
    "power": (TransformedTargetRegressor(wm.LinearSVR(), transformer=prepare.PowerTransformer()), VALUES),
    "search": (
        select.GridSearchCV(
            wm.LinearSVC(),
            GRID,
            cv=select.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
            scoring="f1_macro",
        ),
        TWO,
    ),
    "two metrics": (
        select.GridSearchCV(
            wm.LinearSVR(),
            GRID,
            cv=select.PredefinedSplit(np.arange(60) % 2),
            scoring=["r2", "neg_mean_absolute_error"],
            refit="r2",
        ),
        VALUES,
    ),
    "polynomial": (make_pipeline(prepare.PolynomialFeatures((2, 3)), wm.LogisticRegression()), TWO),
    "splines": (make_pipeline(prepare.SplineTransformer(), wm.LinearSVR()), VALUES),
    "bins": (make_pipeline(prepare.KBinsDiscretizer(3, strategy="uniform"), wm.LogisticRegression()), THREE),
}


def fitted(name):
    if name == "frozen":
        return CalibratedClassifierCV(FrozenEstimator(wm.LogisticRegression().fit(X, TWO))).fit(X, TWO), TWO
    return WRAPPED[name][0].fit(X, WRAPPED[name][1]), WRAPPED[name][1]


def answers(model, rows=1.2 * X[:8]):
    methods = ("predict", "decision_function", "predict_proba")
    return {name: getattr(model, name)(rows).tolist() for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder, models = Path(sys.argv[1]), {name: fitted(name)[0] for name in WRAPPED}
    for name, model in models.items():
        wm.save(model, folder / f"{name.replace(' ', '_')}.wm")
    expected = {name.replace(" ", "_"): answers(model) for name, model in models.items()}
    (folder / "expected.json").write_text(json.dumps({"rows": (1.2 * X[:8]).tolist(), "answers": expected}) + "\n")

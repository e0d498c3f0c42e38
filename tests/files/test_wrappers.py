"""scikit-learn's wrappers in model files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.tree import DecisionTreeClassifier

import widemargin as wm
from tests.files.wrapped import THREE, TWO, VALUES, WRAPPED, X, answers, fitted

STORED = Path(__file__).parent / "version_2/wrappers"


@pytest.mark.parametrize("name", [*WRAPPED, "frozen"])
def test_a_wrapper_answers_the_same_and_can_be_fitted_again(tmp_path, name):
    model, y = fitted(name)
    wm.save(model, tmp_path / "m.wm")
    loaded = wm.load(tmp_path / "m.wm")
    assert answers(loaded) == answers(model) == answers(clone(loaded).fit(X, y))
    assert loaded.score(X, y) == model.score(X, y)


@pytest.mark.parametrize("name", [name.replace(" ", "_") for name in WRAPPED])
def test_files_from_the_lowest_scikit_learn_answer_the_same(name):
    found = answers(wm.load(STORED / f"{name}.wm"))
    for method, expected in json.loads((STORED / "expected.json").read_text())["answers"][name].items():
        assert np.ravel(found[method]).tolist() == pytest.approx(np.ravel(expected).tolist())


def test_pairs_of_classes(tmp_path):
    wm.save(model := OneVsOneClassifier(wm.LinearSVC()).fit(X, THREE), tmp_path / "m.wm")
    assert answers(wm.load(tmp_path / "m.wm")) == answers(model)


def test_code_and_other_libraries_models_are_refused(tmp_path):
    own = TransformedTargetRegressor(wm.LinearSVR(), func=lambda y: 2 * y, inverse_func=lambda y: y / 2).fit(X, VALUES)
    for model, cause in (
        (own, "holds no code"),
        (OneVsRestClassifier(DecisionTreeClassifier()).fit(X, TWO), "DecisionTree"),
    ):
        with pytest.raises(ValueError, match=cause):
            wm.save(model, tmp_path / "m.wm")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["against the rest", "sigmoid", "search"])
def test_a_members_arrays_are_checked(tmp_path, name):
    model = clone(WRAPPED[name][0]).fit(X, WRAPPED[name][1])
    member = getattr(model, "best_estimator_", None) or getattr(model, "estimators_", [None])[0]
    (member or model.calibrated_classifiers_[1].estimator[-1]).coef_ = np.ones((1, 9))
    with pytest.raises(ValueError, match="weights has shape"):
        wm.save(model, tmp_path / "m.wm")


@pytest.mark.parametrize("name", WRAPPED)
def test_the_command_predicts_with_a_wrapper_or_says_why_not(command, name):
    wm.save(model := fitted(name)[0], "m.wm")
    pd.DataFrame(X, columns=list("abc")).to_csv("a.csv", index=False)
    if name in ("labels", "outputs"):
        assert "widemargin.load" in command("predict", "m.wm", "a.csv", code=1).err
    else:
        assert len(command("predict", "m.wm", "a.csv").out.split()) == len(model.predict(X))

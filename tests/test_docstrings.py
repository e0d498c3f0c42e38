"""Every public docstring stands alone, names exactly what exists, and has an example that runs."""

import dataclasses
import doctest
import inspect
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.base import BaseEstimator

import widemargin as wm
from widemargin._core import glossary
from widemargin._core.docstrings import documented, entries, split_sections

PUBLIC = {name: getattr(module, name) for module in (wm, wm.plot) for name in module.__all__}
CLASSES = {name: kind for name, kind in PUBLIC.items() if inspect.isclass(kind)}
ESTIMATORS = {name: kind for name, kind in CLASSES.items() if issubclass(kind, BaseEstimator)}
# Users receive these and do not make them, so their fields are listed as attributes.
RECORDS = (wm.Certificate, wm.Inference, wm.RegularizationPath, wm.Separability)
# Between them, the default and these settings give an estimator all its attributes.
VARIANTS = [{}, {"kernel": "linear"}, {"n_components": 1}, {"trace": True}, {"store_covariance": True}]


def own_members(kind):
    """The public methods and properties that we wrote, rather than scikit-learn."""
    for name, member in inspect.getmembers(kind, lambda member: callable(member) or isinstance(member, property)):
        module = getattr(getattr(member, "fget", member), "__module__", None) or ""
        if module.startswith("widemargin") and not name.startswith("_"):
            yield name, member


MEMBERS = {f"{owner}.{name}": member for owner, kind in CLASSES.items() for name, member in own_members(kind)}
EVERYTHING = PUBLIC | MEMBERS
CALLABLES = {name: each for name, each in EVERYTHING.items() if callable(each) and each not in RECORDS}


def section(target, title):
    return entries(split_sections(inspect.cleandoc(target.__doc__))[1].get(title, ""))


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_docstring_stands_alone(name):
    text = EVERYTHING[name].__doc__
    assert text
    assert "docs/" not in text
    assert ".md" not in text


@pytest.mark.parametrize("name", CALLABLES)
def test_each_parameter_has_a_type_its_default_and_a_description(name):
    target = CALLABLES[name]
    parameters = {} if target is wm.SeparationWarning else dict(inspect.signature(target).parameters)
    parameters.pop("self", None)
    listed = {key.lstrip("*"): text for key, text in section(target, "Parameters").items()}
    assert list(listed) == list(parameters)
    for key, parameter in parameters.items():
        kind, _, description = listed[key].partition("\n")
        assert kind
        assert description.strip()
        assert parameter.default is parameter.empty or kind.endswith(f", default={parameter.default!r}")


def fitted_variants(kind):
    X, y = pd.DataFrame({"a": np.arange(12.0), "b": np.arange(12.0) % 3}), np.arange(12) // 6
    model = kind(wm.LinearSVC(), {"C": [1]}, cv=2) if kind is wm.PathSearchCV else kind()
    for settings in VARIANTS:
        if settings.keys() <= model.get_params(deep=False).keys():
            with warnings.catch_warnings(action="ignore"):
                yield kind(**model.get_params(deep=False) | settings).fit(X, y)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_attributes_are_those_of_a_fitted_estimator(name):
    found = {
        key
        for model in fitted_variants(ESTIMATORS[name])
        for key in dir(model)
        if key.endswith("_") and not key.startswith("_") and hasattr(model, key)
    }
    assert set(section(ESTIMATORS[name], "Attributes")) == found


@pytest.mark.parametrize("kind", RECORDS)
def test_the_attributes_of_a_record_are_its_fields_and_properties(kind):
    properties = {name for name, member in own_members(kind) if isinstance(member, property)}
    assert set(section(kind, "Attributes")) == {field.name for field in dataclasses.fields(kind)} | properties


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    if name == "export_onnx":
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    pyplot.close("all")
    assert attempted
    assert not failed


@pytest.mark.parametrize(("title", "text"), [("Parameters", glossary.PARAMETERS), ("Attributes", glossary.ATTRIBUTES)])
def test_every_entry_of_the_glossary_is_used(title, text):
    descriptions = {entry.partition("\n")[2] for each in EVERYTHING.values() for entry in section(each, title).values()}
    assert [name for name, entry in entries(text).items() if entry.partition("\n")[2] not in descriptions] == []


def test_a_docstring_overrides_the_glossary():
    @documented
    def fit(X, C=2):
        """Fit.

        Parameters
        ----------
        C : int
            Its own meaning.
        """

    shared = entries(glossary.PARAMETERS)["X"]
    assert section(fit, "Parameters") == {"X": shared, "C": "int, default=2\n    Its own meaning."}


def test_an_entry_for_no_parameter_is_an_error():
    def fit(X):
        """Fit.

        Parameters
        ----------
        renamed : int
            It is gone.
        """

    with pytest.raises(TypeError, match="renamed"):
        documented(fit)


def test_without_docstrings_there_is_nothing_to_fill_in(python):
    code = "from widemargin import Hyperplane; print(Hyperplane.margin.__doc__, Hyperplane([2]).normal)"
    assert python(code, PYTHONOPTIMIZE="2") == "None [1.]\n"

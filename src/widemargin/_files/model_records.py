"""Estimators, steps and splitters as records of named fields. Only the classes listed here go into a model file.

A record holds a class's name, its constructor's parameters, its public fitted attributes, and the few fields below.
"""

import inspect
import sys
from importlib import import_module
from typing import Any

import numpy as np

from widemargin._files.model_steps import public_state, restore
from widemargin._models.links import Link
from widemargin._models.model import Model, Rule
from widemargin._operators.kernels.functions import Kernel

SELECTORS = (
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "GenericUnivariateSelect"),
    *("VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"),
)
# The functions, types and marks of a gap that a parameter may name. A file holds only the name.
_NAMED = {
    "sklearn.feature_selection": (
        "chi2",
        "f_classif",
        "f_regression",
        "r_regression",
        "mutual_info_classif",
        "mutual_info_regression",
    ),
    "numpy": (
        *("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("bool_", "number", "integer", "floating", "object_"),
        *("log", "log1p", "log2", "log10", "exp", "expm1", "exp2", "sqrt", "square", "cbrt", "sinh", "arcsinh"),
    ),
    "builtins": ("float", "int", "bool", "object", "str"),
    "pandas": ("NA", "NaT"),
}
_CLASSES = {
    "widemargin": (
        *("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "LogisticRegression"),
        *("Perceptron", "LinearDiscriminantAnalysis", "LogisticRegressionCV", "PathSearchCV", "TableEncoder"),
    ),
    "scipy.interpolate": ("BSpline",),
    "sklearn.calibration": (
        "CalibratedClassifierCV",
        "_CalibratedClassifier",
        "_SigmoidCalibration",
        "_TemperatureScaling",
    ),
    "sklearn.compose": ("ColumnTransformer", "make_column_selector", "TransformedTargetRegressor"),
    "sklearn.frozen": ("FrozenEstimator",),
    "sklearn.isotonic": ("IsotonicRegression",),
    "sklearn.multiclass": ("OneVsRestClassifier", "OneVsOneClassifier", "_ConstantPredictor"),
    "sklearn.multioutput": ("MultiOutputRegressor", "MultiOutputClassifier"),
    "sklearn.decomposition": ("PCA", "TruncatedSVD"),
    "sklearn.feature_extraction.text": ("CountVectorizer", "HashingVectorizer", "TfidfTransformer", "TfidfVectorizer"),
    "sklearn.feature_selection": SELECTORS,
    "sklearn.impute": ("SimpleImputer",),
    "sklearn.model_selection": (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "LeaveOneOut", "TimeSeriesSplit"),
        *("RepeatedKFold", "RepeatedStratifiedKFold", "GroupShuffleSplit", "LeaveOneGroupOut", "LeavePGroupsOut"),
        *("LeavePOut", "PredefinedSplit", "GridSearchCV", "FixedThresholdClassifier", "TunedThresholdClassifierCV"),
    ),
    "sklearn.pipeline": ("Pipeline", "FeatureUnion"),
    "sklearn.preprocessing": (
        *("MaxAbsScaler", "MinMaxScaler", "Normalizer", "RobustScaler", "StandardScaler"),
        *("OneHotEncoder", "OrdinalEncoder", "FunctionTransformer", "LabelBinarizer"),
        *("PolynomialFeatures", "SplineTransformer", "KBinsDiscretizer", "PowerTransformer", "QuantileTransformer"),
    ),
}
# A file calls a private class by its name without the underscore.
_MODULES = {name.lstrip("_"): (module, name) for module, names in _CLASSES.items() for name in names}
# Where `partial_fit` goes on from, for each of a perceptron's hyperplanes.
_RUN_FIELDS = ("current", "reported", "visits", "mistakes")

Record = dict[str, Any]


def listed_class(name: str) -> Any:
    if name not in _MODULES:
        raise ValueError(f"it names the class {name!r}, which this widemargin does not read")
    module, own_name = _MODULES[name]
    if (kind := getattr(import_module(module), own_name, None)) is None:
        raise ValueError(f"it holds a {name}, which needs a newer scikit-learn")
    return kind


def is_listed(kind: type) -> bool:
    module, name = _MODULES.get(kind.__name__.lstrip("_"), ("", ""))
    return getattr(sys.modules.get(module), name, None) is kind


def name_of(value: Any) -> str | None:
    """The name of a listed function, type or mark. Only a module that is imported can have supplied it."""
    names = (name for module, names in _NAMED.items() if sys.modules.get(module) for name in names)
    return next((name for name in names if named(name) is value), None)


def named(name: str) -> Any:
    if (module := next((module for module, names in _NAMED.items() if name in names), None)) is None:
        raise ValueError(f"it names the function or type {name!r}, which this widemargin does not read")
    return getattr(import_module(module), name)


def record_of(instance: Any) -> Record:
    state, name = dict(vars(instance)), type(instance).__name__.lstrip("_")
    if name == "BSpline":
        state = {key: getattr(instance, key) for key in ("t", "c", "k", "extrapolate")}
    state |= state.pop("cvargs", {})  # Where a repeated splitter keeps n_splits, beside the class that it repeats.
    state = {key: value for key, value in state.items() if not (key == "cv" and isinstance(value, type))}
    parameters = {key: state[key] for key in inspect.signature(type(instance)).parameters if key in state}
    attributes = {key: value for key, value in state.items() if key not in parameters and not key.startswith("_")}
    record: Record = {"class": name, "parameters": parameters, "attributes": public_state(instance, attributes)}
    parameters.pop("force_int_remainder_cols", None)  # It changes no result, and is on its way out.
    if "_metadata_request" in state:
        raise ValueError(f"A model file cannot hold the metadata requests of {instance!r}. Use pickle for this model.")
    if output := state.get("_sklearn_output_config", {}).get("transform"):
        record["output"] = output
    if "_fit_dtype" in state:
        record["input_dtype"] = state["_fit_dtype"].str
    if (model := state.get("_model")) is not None:
        record["model"] = _fields_of(model) | {"certificates": list(model.certificates)}
    if sizes := state.get("_term_sizes"):
        record["term_sizes"] = list(sizes)
    if "_state" in state:
        record["runs"] = [dict(zip(_RUN_FIELDS, run, strict=True)) for run in state["_state"]]
    return record


def rebuilt(record: Record) -> Any:
    kind = listed_class(record["class"])
    instance = kind(**_known_parameters(kind, record["parameters"]))
    state = vars(instance)
    for name, value in restore(instance, record["attributes"]).items():
        if name.startswith("_") or callable(getattr(kind, name, None)):
            raise ValueError(f"in its {kind.__name__}, {name} belongs to its class")
        state[name] = value
    if "output" in record:
        instance.set_output(transform=record["output"])
    if "input_dtype" in record:
        _type_imputer(instance, record["input_dtype"])
    if "model" in record:
        state["_model"] = _model_from(record["model"])
    if "term_sizes" in record:
        size, spread = map(float, record["term_sizes"])
        state["_term_sizes"] = size, spread
    if "runs" in record:
        state["_state"] = [tuple(run[name] for name in _RUN_FIELDS) for run in record["runs"]]
    return instance


def _fields_of(value: Model | Kernel) -> Record:
    """The fields that are set, with single numbers as JSON's."""
    return {
        name: _fields_of(item) if isinstance(item, Kernel) else item.item() if isinstance(item, np.generic) else item
        for name in value.__dataclass_fields__
        if (item := getattr(value, name)) is not None
    }


def _model_from(fields: Record) -> Model:
    builders: Record = {"rule": Rule, "link": Link, "certificates": tuple, "kernel": lambda each: Kernel(**each)}
    return Model(**{name: builders[name](value) if name in builders else value for name, value in fields.items()})


def _type_imputer(imputer: Any, dtype: str) -> None:
    """Versions of scikit-learn keep the types of rows and of statistics in other ways. A fit of one cell shows how."""
    like = type(imputer)(strategy=imputer.strategy).fit(np.zeros((1, 1), dtype))
    vars(imputer).update({name: value for name, value in vars(like).items() if name.startswith("_")})
    if imputer.statistics_.dtype == object:
        imputer.statistics_ = imputer.statistics_.astype(like.statistics_.dtype)


def _known_parameters(kind: type, given: Record) -> Record:
    """A parameter that only the writer's version has can be left out while it is switched off."""
    known = inspect.signature(kind).parameters
    for name, value in given.items():
        if name not in known and value is not None and value is not False:
            raise ValueError(f"its {kind.__name__} has {name}={value!r}, a parameter that the installed one lacks")
    return {name: value for name, value in given.items() if name in known}

"""Whether a model's parts fit together. Compiled loops check no index, so a file is checked whole before it is used.

A layout gives each array's kind and axes, such as "real tasks features". An axis has the same length wherever it
appears in one estimator. A name that ends in "?" may be absent or None.
"""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.certificate import Certificate
from widemargin._estimators.base import Estimator
from widemargin._estimators.parameters import FINITE, FLAG, NATURAL, NONE, NOT_NEGATIVE, RULES, Allowed, number
from widemargin._files.model_records import SELECTORS
from widemargin._models.links import Link
from widemargin._models.model import Model, Rule
from widemargin._models.support_vectors import BorrowedRows
from widemargin._operators.kernels.functions import NAMES

Layout = Mapping[str, str]

# What NumPy types each kind may have, and what its values must be. Only a "matrix" may be sparse.
_KINDS: dict[str, tuple[str, Callable[[Any], Any], str]] = {
    "real": ("iuf", np.isfinite, "finite numbers"),
    "matrix": ("biuf", np.isfinite, "finite numbers"),
    "extended": ("iuf", lambda values: ~np.isnan(values), "numbers"),
    "gappy": ("iuf", lambda _: True, "numbers"),
    "count": ("i", lambda values: values >= 0, "integers that are not negative"),
    "text": ("UO", lambda values: [isinstance(value, str) for value in values.flat], "strings"),
    "filling": ("iufO", lambda _: True, "numbers or objects"),
    "any": ("biufSUMmO", lambda _: True, "values"),
}

_LINEAR = {"weights": "matrix tasks features"}
_NYSTROEM = {"landmarks": "matrix landmarks features", "landmark_factors": "real tasks landmarks"}
_SUPPORT = {"support": "count vectors", "multipliers": "matrix duals vectors"}
_COUNTS = {**_SUPPORT, "support_counts": "count groups"}
_VECTORS = {**_COUNTS, "support_vectors": "matrix vectors features"}
_MODEL_NUMBERS = {
    "C": RULES["C"] | NONE,
    "squared_length": number(lambda _: True, "a number") | NONE,
    "n_dropped": NATURAL,
    "certificates": Allowed(lambda proofs: _is_list_of(proofs, Certificate), "a list of certificates"),
}
_KERNEL_FIELDS = {
    "name": Allowed(lambda name: isinstance(name, str) and name in NAMES, "the name of a kernel"),
    "gamma": NOT_NEGATIVE,
    "degree": NATURAL,
    "coef0": FINITE,
    "is_sparse": FLAG,
    "source": NONE,
}
_DISCRIMINANT = {
    "priors_": "real classes",
    "means_": "real classes features",
    "xbar_": "real features",
    "scalings_": "real features outputs",
    "explained_variance_ratio_": "real outputs",
    "covariance_?": "real features features",
}
_TEXT, _ENCODERS = ("CountVectorizer", "TfidfVectorizer", "HashingVectorizer"), ("OneHotEncoder", "OrdinalEncoder")
_STEPS: dict[str, Layout] = {
    "TableEncoder": dict.fromkeys(("fill_", "mean_", "scale_", "present_", "squares_"), "real numbers"),
    "StandardScaler": dict.fromkeys(("mean_?", "var_?", "scale_?"), "gappy features"),
    "RobustScaler": dict.fromkeys(("center_?", "scale_?"), "gappy features"),
    "MinMaxScaler": dict.fromkeys(("min_", "scale_", "data_min_", "data_max_", "data_range_"), "gappy features"),
    "MaxAbsScaler": dict.fromkeys(("scale_", "max_abs_"), "gappy features"),
    "SimpleImputer": {"statistics_": "filling features"},
    "PCA": {"components_": "real outputs features", "mean_": "real features", "explained_variance_": "real outputs"},
    "TruncatedSVD": {"components_": "real outputs features"},
    "PolynomialFeatures": {},
    "SplineTransformer": {},
    "KBinsDiscretizer": {"n_bins_": "count features", "bin_edges_": "any features"},
    "PowerTransformer": {"lambdas_": "gappy features"},
    "QuantileTransformer": {"quantiles_": "gappy quantiles features", "references_": "real quantiles"},
    "_ConstantPredictor": {},
    "TfidfTransformer": {"idf_?": "real features"},
    **{
        name: {"scores_?": "gappy features", "variances_?": "gappy features", "support_?": "any features"}
        for name in SELECTORS
    },
    **{
        name: {}
        for name in ("Normalizer", "FunctionTransformer", "ColumnTransformer", "FeatureUnion", *_TEXT, *_ENCODERS)
    },
}
_SEARCHES = "PathSearchCV", "GridSearchCV"
_EXPANDERS = "PolynomialFeatures", "SplineTransformer", "KBinsDiscretizer"
# The attribute in which each wrapper keeps the model, or the list of models, that it hands its rows to.
_WRAPPERS = {
    **dict.fromkeys(
        ("OneVsRestClassifier", "OneVsOneClassifier", "MultiOutputRegressor", "MultiOutputClassifier"), "estimators_"
    ),
    **dict.fromkeys(("FixedThresholdClassifier", "TunedThresholdClassifierCV"), "estimator_"),
    **dict.fromkeys(("_CalibratedClassifier", "FrozenEstimator"), "estimator"),
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "TransformedTargetRegressor": "regressor_",
}
# A scaler's flags, and the statistic that each calls for.
_SWITCHES = {"with_mean": "mean_", "with_std": "scale_", "with_centering": "center_", "with_scaling": "scale_"}
# Fitting checks all parameters again. These are the ones that prediction reads.
_SETTINGS = ("cache_size", "decision_function_shape", "n_jobs", "probability")


def check_model(model: Any) -> None:
    """Raise a ValueError that names the first part of a fitted model that does not fit the rest."""
    _widths(model)


def _widths(model: Any) -> tuple[int | None, int | None]:
    """Check a model, and return how many columns it takes and gives. None is as many as it is given."""
    name = type(model).__name__
    if not isinstance(model, Estimator) and name not in (*_STEPS, *_WRAPPERS, "Pipeline", *_SEARCHES):
        raise ValueError(f"a {name} stands where a fitted estimator should")
    parts = _Parts(model)
    if name == "Pipeline":
        return _pipeline_widths(parts)
    if name in _WRAPPERS:
        return _wrapper_widths(parts)
    if name in _SEARCHES:
        return _search_widths(parts)
    if "n_features_in_" in parts.values:
        parts.follow({"n_features_in_": NATURAL})
        parts.lengths["features"] = parts.get("n_features_in_")
    if "feature_names_in_" in parts.values:
        parts.match({"feature_names_in_": "text features"})
    (_check_estimator if isinstance(model, Estimator) else _check_step)(parts)
    return parts.lengths.get("features"), parts.lengths.get("outputs", parts.lengths.get("features"))


class _Parts:
    """One object's attributes, and the lengths of the axes met so far."""

    def __init__(self, model: Any, lengths: dict[str, int] | None = None) -> None:
        self.model, self.values, self.lengths = model, dict(vars(model)), {} if lengths is None else lengths

    def get(self, name: str) -> Any:
        return self.values.get(name)

    def require(self, condition: Any, fault: str) -> None:
        if not condition:
            raise ValueError(f"in its {type(self.model).__name__}, {fault}")

    def follow(self, rules: Mapping[str, Allowed]) -> None:
        for name, rule in rules.items():
            self.require(rule.accepts(self.get(name)), f"{name} must be {rule.wanted}")

    def match(self, layout: Layout) -> None:
        for name, description in layout.items():
            if (value := self.get(name.removesuffix("?"))) is not None or not name.endswith("?"):
                self.match_one(name.removesuffix("?"), value, description)

    def match_if_present(self, layout: Layout) -> None:
        """For arrays that come all together or not at all."""
        if any(self.get(name) is not None for name in layout):
            self.match(layout)

    def match_one(self, name: str, value: Any, description: str) -> None:
        kind, *axes = description.split()
        types, is_sound, wanted = _KINDS[kind]
        is_sparse = kind == "matrix" and sp.issparse(value)
        is_array = isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value)
        self.require(
            (is_array or is_sparse)
            and value.dtype.kind in types
            and np.all(is_sound(value.data if is_sparse else value)),
            f"{name} must be an array of {wanted}",
        )
        self.require(value.ndim == len(axes), f"{name} has shape {value.shape}, but its axes are ({', '.join(axes)})")
        shape = tuple(self.lengths.setdefault(axis, length) for axis, length in zip(axes, value.shape, strict=True))
        self.require(value.shape == shape, f"{name} has shape {value.shape}, but ({', '.join(axes)}) is {shape}")


def _check_estimator(parts: _Parts) -> None:
    estimator, lengths = parts.model, parts.lengths
    model, empty, rules = estimator._model, type(estimator)._model, {**RULES, **estimator._rules}
    parts.follow({name: rules[name] for name in _SETTINGS if name in parts.values})
    links: tuple[Link | None, ...]
    links = (None, Link.PLATT, Link.MAPPED_SOFTMAX) if empty.link is None else (Link.SOFTMAX, Link.SIGMOIDS)
    if has_labels := model.has_labels and estimator._takes_labels:
        links = (None, Link.PLATT) if empty.link is None else (Link.SIGMOIDS,)
    is_own = has_labels or model.rule == empty.rule
    parts.require(is_own and model.link in links, "the model's rule or link is another class's")
    parts.require(model.kernel is None or "features" in lengths, "a kernel needs n_features_in_")
    _check_fields(model, _Parts(model, lengths))
    parts.match({"class_weight_?": "real classes"})
    parts.match_if_present(_DISCRIMINANT)
    lengths["weights"], runs = lengths["features"] + 1, parts.get("_state") or []
    parts.require(len(runs) in (0, lengths["tasks"]), "runs must list each hyperplane")
    for current, reported, *counts in runs:
        parts.match_one("a run", current, "real weights")
        parts.match_one("a run", reported, "real weights")
        parts.require(all(map(NATURAL.accepts, counts)), "a run must count its visits and mistakes")


def _check_fields(model: Model, parts: _Parts) -> None:
    if model.kernel is None:
        _allow_setting_by_hand(parts.values)
    parts.lengths |= {"tasks": 1, "duals": 1, "groups": 1}
    if model.rule in (Rule.LARGEST, Rule.VOTES, Rule.LABELS):
        _check_classes(model, parts)
    else:
        parts.follow(dict.fromkeys(("classes", "link"), NONE))
    is_shared = np.size(model.intercepts) == 1  # As set by hand.
    parts.match_one("intercepts", np.atleast_1d(model.intercepts), "extended one" if is_shared else "extended tasks")
    parts.follow({**_MODEL_NUMBERS, "has_sparse_labels": FLAG if model.has_labels else NONE})
    parts.match_if_present(_COUNTS if model.rule == Rule.VOTES or model.support_counts is not None else _SUPPORT)
    parts.match_if_present(_NYSTROEM)
    if model.kernel is None:
        parts.match(_LINEAR if isinstance(model.support_vectors, BorrowedRows | None) else _LINEAR | _VECTORS)
    else:
        kernel = _Parts(model.kernel, parts.lengths)
        kernel.follow(_KERNEL_FIELDS)
        kernel.match({"centre?": "real features"})
        if model.kernel.name == "precomputed":
            parts.match(_COUNTS)
            parts.require(
                model.support.max(initial=-1) < parts.lengths["features"], "support points past the last column"
            )
        elif model.landmarks is None:
            parts.match(_VECTORS)
    if model.support_counts is not None:
        total = sum(model.support_counts.tolist())
        parts.require(total == len(model.support), f"support_counts adds up to {total}, not to the length of support")


def _allow_setting_by_hand(values: dict[str, Any]) -> None:
    """A linear model also predicts from lists, and from a vector for a lone hyperplane."""
    for name, shaped in (("weights", np.atleast_2d), ("classes", np.atleast_1d)):
        if values[name] is not None and not sp.issparse(values[name]):
            values[name] = shaped(values[name])


def _check_classes(model: Model, parts: _Parts) -> None:
    parts.match({"classes": "any classes"})
    count, by_pairs = parts.lengths["classes"], model.rule == Rule.VOTES
    by_pairs |= count == 2 and not model.has_labels
    labels = {label for label in parts.get("classes").tolist() if label == label}  # NaN is no label.
    parts.require(len(labels) == count >= 2, "classes must hold two or more distinct labels")
    tasks = count * (count - 1) // 2 if by_pairs else count
    parts.lengths |= {"tasks": tasks, "duals": count - 1 if by_pairs else tasks}
    parts.lengths["groups"] = count if model.rule == Rule.VOTES else 1
    if model.link in (Link.PLATT, Link.MAPPED_SOFTMAX):
        is_platt = model.link == Link.PLATT
        parts.require(is_platt == (by_pairs or model.has_labels), f"the link {model.link} does not suit the scores")
        parts.lengths["terms"] = 2 if is_platt else count + 1
        parts.match({"calibration": "real tasks terms"})
    else:
        parts.follow({"calibration": NONE})


def _check_step(parts: _Parts) -> None:
    name = type(parts.model).__name__
    if name == "TableEncoder":
        _check_encoder(parts)
    parts.match(_STEPS[name])
    for flag, statistic in _SWITCHES.items():
        parts.require(not parts.get(flag) or parts.get(statistic) is not None, f"{flag} needs {statistic}")
    if name in _TEXT:
        _check_vectorizer(parts)
    elif name == "ColumnTransformer":
        for _, step, columns in parts.get("transformers_"):
            chosen = np.ravel(columns)  # A step that gets no column is left unfitted.
            if not isinstance(step, str) and not all(isinstance(each, bool | np.bool_) and not each for each in chosen):
                _widths(step)
        parts.lengths["outputs"] = max(part.stop for part in parts.get("output_indices_").values())
    elif name == "FeatureUnion":
        widths = [_widths(step)[1] for _, step in parts.get("transformer_list") if step != "drop"]
        parts.require(None not in widths, "every part must be fitted")
        parts.lengths["outputs"] = sum(filter(None, widths))
    elif name in ("SimpleImputer", *SELECTORS, *_ENCODERS, *_EXPANDERS):  # They drop or add columns.
        if (inner := parts.get("estimator_")) is not None:
            _widths(inner)
        parts.lengths["outputs"] = len(parts.model.get_feature_names_out())


def _check_vectorizer(parts: _Parts) -> None:
    parts.require(parts.get("input") == "content", "input must be 'content': a model from a file opens no other files")
    if (vocabulary := parts.get("vocabulary_")) is not None:
        parts.require(sorted(vocabulary.values()) == list(range(len(vocabulary))), "vocabulary_ must number its terms")
    parts.lengths["outputs"] = parts.get("n_features") if vocabulary is None else len(vocabulary)
    parts.require(NATURAL.accepts(parts.lengths["outputs"]), "vocabulary_ is missing")


def _check_encoder(parts: _Parts) -> None:
    names, is_text, categories = (parts.get(name) for name in ("names", "is_text", "categories_"))
    parts.match_one("names", np.array(names, dtype=object), "text features")
    parts.match_one("is_text", np.array(is_text), "any features")
    parts.require(all(map(FLAG.accepts, is_text)), "is_text must hold True or False")
    words, vocabularies, idfs = (parts.get(name) or [] for name in ("words", "vocabularies_", "idfs_"))
    parts.require(
        _is_list_of(categories, list)
        and len(categories) + len(words) == sum(is_text)
        and all(_is_list_of(known, str) and len(set(known)) == len(known) > 0 for known in categories),
        "categories_ must list the distinct categories of each text column",
    )
    texts = {name for name, is_one in zip(names, is_text, strict=True) if is_one}
    parts.require(len(texts.intersection(words)) == len(words) == len(vocabularies), "words must name text columns")
    for place, (vocabulary, idf) in enumerate(zip(vocabularies, idfs, strict=True)):
        parts.match_one("a vocabulary", np.array(sorted(set(vocabulary)), dtype=object), f"text words{place}")
        parts.match_one("its IDF", idf, f"real words{place}")
    parts.lengths["numbers"], flagged = len(names) - sum(is_text), parts.model.flagged
    parts.require(set(flagged) <= set(range(parts.lengths["numbers"])), "gaps_ must number numeric columns")
    parts.require(_maps_to_numbers(parts.get("placeholders") or {}), "placeholders must list each column's numbers")
    parts.lengths["outputs"] = len(parts.model.outputs())
    parts.follow({"impute": FLAG})
    parts.require(np.count_nonzero(parts.get("scale_")) == parts.lengths["numbers"], "scale_ must not be zero")


def _pipeline_widths(parts: _Parts) -> tuple[int | None, int | None]:
    steps = parts.get("steps")
    is_named = _is_list_of(steps, list | tuple) and all(len(step) == 2 and isinstance(step[0], str) for step in steps)
    parts.require(is_named and steps, "steps must be pairs of a name and an estimator")
    first = width = None
    for position, (name, step) in enumerate(steps, 1):
        if step is None or (isinstance(step, str) and step == "passthrough"):
            continue
        takes, gives = _widths(step)
        parts.require(position == len(steps) or hasattr(step, "transform"), f"step {name!r} does not transform")
        if takes is not None:
            parts.require(width in (None, takes), f"step {name!r} takes {takes} columns, but is given {width}")
            first = takes if first is None and width is None else first
        width = width if gives is None else gives
    return first, width


def _wrapper_widths(parts: _Parts) -> tuple[int | None, int | None]:
    field = _WRAPPERS[name := type(parts.model).__name__]
    members = parts.get(field) or (parts.get("estimator") if name == "FixedThresholdClassifier" else None)
    parts.require(members, f"{field} is missing")
    widths = {_widths(member)[0] for member in (members if isinstance(members, list | tuple) else [members])} - {None}
    parts.require(len(widths) <= 1, "its members take different numbers of columns")
    if name == "TransformedTargetRegressor":
        _widths(parts.get("transformer_"))
    return next(iter(widths), None), None


def _search_widths(parts: _Parts) -> tuple[int | None, int | None]:
    results, index = parts.get("cv_results_"), parts.get("best_index_")
    parts.require(
        isinstance(results, dict) and _is_list_of(results.get("params"), dict), "cv_results_ lacks its params"
    )
    count = len(results["params"])
    parts.require(all(len(column) == count for column in results.values()), "cv_results_ has columns of unequal length")
    parts.require(
        index is None or (isinstance(index, Integral) and -count <= int(index) < count), "best_index_ is no row"
    )
    parts.require(hasattr(parts.get("estimator"), "fit"), "estimator must be an estimator")
    if not parts.get("refit") and "best_estimator_" not in vars(parts.model):
        return None, None
    return _widths(parts.get("best_estimator_"))


def _maps_to(kind: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and _is_list_of(list(value.values()), kind)


def _maps_to_numbers(value: Any) -> bool:
    return isinstance(value, dict) and all(_is_list_of(each, Real) for each in value.values())


_HABITS: dict[str, Callable[[Any], bool]] = {
    "decimal": lambda value: value in (None, ".", ","),
    "encoding": lambda value: isinstance(value, str | None),
    "marks": lambda value: _maps_to(str)(value) and set(value.values()) <= {".", ","},
    "units": _maps_to(str),
    "sizes": _maps_to(float),
    "floors": _maps_to(float),
    "ranges": lambda value: _maps_to_numbers(value) and all(len(ends) == 2 for ends in value.values()),
    "missing": lambda value: _is_list_of(value, str),
    "twins": lambda value: _is_list_of(value, str),
}


def check_notes(notes: Any) -> None:
    """The notes tell the command how to read rows for the model."""
    rules: dict[str, Callable[[Any], bool]] = {
        "first_index": lambda value: isinstance(value, Integral) and value in (0, 1),
        "target": lambda value: isinstance(value, str | None) and "spellings" in notes,
        "spellings": lambda value: isinstance(value, dict) and _is_list_of(list(value.values()), str),
        "habits": lambda value: (
            isinstance(value, dict)
            and {"sizes"} <= value.keys() <= _HABITS.keys()
            and all(_HABITS[name](each) for name, each in value.items())
        ),
        "blank": lambda value: isinstance(value, str | None),
        "threshold": lambda value: isinstance(value, float) and 0 < value < 1,
        "priors": lambda value: _maps_to(float)(value) and all(0 < share <= 1 for share in value.values()),
        "headerless": lambda value: value is None or (_is_list_of(value, str) and "target" in notes),
    }
    if not isinstance(notes, dict):
        raise ValueError("its notes are not a dict")
    for name, accepts in rules.items():
        if name in notes and not accepts(notes[name]):
            raise ValueError(f"its note {name!r} is not valid")


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)

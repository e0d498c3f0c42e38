"""Steps whose fitted state is partly private to scikit-learn. A file holds public fields, and this restores the rest.

Where it can, it lets the installed version fit a few made-up rows, and so set up whatever that version keeps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import check_scoring

Fields = dict[str, Any]

_VECTORIZERS, _ENCODERS = ("CountVectorizer", "TfidfVectorizer"), ("OneHotEncoder", "OrdinalEncoder")
# Private attributes that are plain data, under the names that a file has for them.
_RENAMED = {
    "TransformedTargetRegressor": {"training_dim_": "_training_dim"},
    "KBinsDiscretizer": {"encoder_": "_encoder"},
    "PowerTransformer": {"scaler_": "_scaler"},
}
# Attributes that are code. `restore` makes them again from the rest.
_DERIVED = {"GridSearchCV": "scorer_", "IsotonicRegression": "f_"}


def public_state(step: Any, attributes: Fields) -> Fields:
    """A fitted step's attributes, with those that are properties, and without types of scikit-learn's own."""
    name, found = type(step).__name__, dict(attributes)
    found |= {public: vars(step)[own] for public, own in _RENAMED.get(name, {}).items() if own in vars(step)}
    found.pop(_DERIVED.get(name, ""), None)
    if name in _VECTORIZERS and "vocabulary_" in found:
        found["vocabulary_"] = {
            term if type(term) is str else str(term): int(column) for term, column in step.vocabulary_.items()
        }
        found |= {"idf_": step.idf_} if getattr(step, "use_idf", False) else {}
    elif name in _ENCODERS and "categories_" in found and (step.min_frequency or step.max_categories):
        found["infrequent_categories_"] = step.infrequent_categories_
    elif name == "SimpleImputer" and found.get("indicator_") is not None:
        found["indicator_"] = step.indicator_.features_
    elif name == "ColumnTransformer" and "transformers_" in found:
        found["transformers_"] = [
            (part, inner, getattr(columns, "data", None) if hasattr(columns, "future_dtype") else columns)
            for part, inner, columns in step.transformers_
        ]
    return found


def restore(step: Any, attributes: Fields) -> Fields:
    """Set up a new step's private state, and give the attributes that remain to be set."""
    name, rest = type(step).__name__, dict(attributes)
    vars(step).update({own: rest.pop(public) for public, own in _RENAMED.get(name, {}).items() if public in rest})
    if name == "GridSearchCV" and "cv_results_" in rest:
        scorer = check_scoring(step.estimator, step.scoring)
        step.scorer_ = getattr(scorer, "_scorers", scorer)
    elif name == "IsotonicRegression" and "X_thresholds_" in rest:
        with _meanwhile(step, increasing=bool(rest["increasing_"])):
            step.fit(rest["X_thresholds_"], rest["y_thresholds_"])
    elif name == "PolynomialFeatures" and "n_output_features_" in rest:
        if step.fit(sp.csr_matrix((1, rest["n_features_in_"]))).n_output_features_ != rest["n_output_features_"]:
            raise ValueError("in its PolynomialFeatures, n_output_features_ does not follow from the degree")
    elif name == "SplineTransformer" and "bsplines_" in rest:  # From scikit-learn 1.10 it skips constant columns.
        step._unique_knot_mask = np.array([np.ptp(each.t) == 0 for each in rest["bsplines_"]])
    elif name == "TunedThresholdClassifierCV" and "best_threshold_" in rest:
        step._curve_scorer = step._get_curve_scorer()
    elif name == "TfidfVectorizer" and "vocabulary_" in rest:
        with _meanwhile(step, vocabulary=rest["vocabulary_"], input="content", lowercase=False, stop_words=None):
            step.fit([""])
        if step.use_idf:
            step.idf_ = rest.pop("idf_")
    elif name in _ENCODERS and "categories_" in rest:
        _fit_categories(step, rest["categories_"], rest.pop("infrequent_categories_", None), rest.get("drop_idx_"))
    elif name == "SimpleImputer" and rest.get("indicator_") is not None:
        rows = np.zeros((2, len(rest["statistics_"])))
        rows[0, rest["indicator_"]] = np.nan
        rest["indicator_"] = type(step)(add_indicator=True).fit(rows).indicator_
    elif name == "ColumnTransformer" and "transformers_" in rest:
        _index_columns(step, rest)
    return rest


@contextmanager
def _meanwhile(step: Any, **parameters: Any) -> Iterator[None]:
    before = {name: vars(step)[name] for name in parameters}
    vars(step).update(parameters)
    yield
    vars(step).update(before)


def _fit_categories(encoder: Any, categories: list[Any], infrequent: list[Any] | None, dropped: Any) -> None:
    """In the made-up rows a frequent category stands at least twice, and an infrequent one once.

    The private state holds only positions. So the rows hold those, or NaN for a gap, whatever the categories' type.
    """
    rows, listed = np.empty((2 * max(map(len, categories)), len(categories))), []
    for column, own, rare in zip(rows.T, categories, infrequent or [None] * len(categories), strict=True):
        values, names = own.tolist(), set() if rare is None else set(map(repr, rare.tolist()))
        codes, is_rare = np.arange(len(values), dtype=float), np.array([repr(value) in names for value in values])
        if is_rare.all():
            raise ValueError(f"its {type(encoder).__name__} has a column of only infrequent categories")
        if isinstance(values[-1], float | np.floating) and np.isnan(values[-1]):
            codes[-1] = np.nan
        column[:] = np.r_[codes[is_rare], np.resize(codes[~is_rare], len(rows) - is_rare.sum())]
        listed.append(codes)
    settings = {"categories": listed, "min_frequency": 2 if infrequent else None, "max_categories": None}
    if not isinstance(getattr(encoder, "drop", None), str | None):
        settings["drop"] = [codes[place] for codes, place in zip(listed, dropped, strict=True)]
    with _meanwhile(encoder, **settings):
        encoder.fit(rows)


def _index_columns(whole: Any, attributes: Fields) -> None:
    """No made-up rows can stand for a data frame, so this sets private names."""
    numbers, names = np.arange(attributes["n_features_in_"]), list(attributes.get("feature_names_in_", []))

    def positions(columns: Any) -> list[int]:
        if isinstance(columns, slice):
            start, stop = (
                names.index(end) + after if isinstance(end, str) else end
                for after, end in enumerate((columns.start, columns.stop))
            )
            return numbers[start : stop : columns.step].tolist()
        chosen = [
            names.index(each) if isinstance(each, str) else each for each in np.atleast_1d(np.array(columns, object))
        ]
        return numbers[chosen].tolist()

    parts = attributes["transformers_"]
    whole._transformer_to_input_indices = {"remainder": []} | {name: positions(columns) for name, _, columns in parts}
    whole._columns = [columns for name, _, columns in parts if name != "remainder"]
    whole._remainder = "remainder", whole.remainder, whole._transformer_to_input_indices["remainder"]

"""`fit --inference`: a logistic regression whose coefficients are read as effects."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin._cli.reading.datasets import Dataset, spelled
from widemargin._estimators.parts import final_view
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._inference import inference
from widemargin._inference.table import Inference
from widemargin._problems.information import check_order


def unpenalised(kind: str | None, given: dict[str, Any], option: str) -> dict[str, Any]:
    """The parameters of a logistic regression without a penalty, or of Firth's."""
    clashes = {
        "--model": kind not in (None, "LogisticRegression"),
        "--penalty": given.get("penalty", "firth") != "firth",
        "--l1-ratio": "l1_ratio" in given,
        "--kernel": given.get("kernel", "linear") != "linear",
        "--balanced": "class_weight" in given and option == "--inference",
        "-C": given.get("C", math.inf) != math.inf,
    }
    if clash := next((name for name, is_given in clashes.items() if is_given), None):
        raise ValueError(f"{option} fits logistic regression that nothing shrinks or reweighs. Leave out {clash}.")
    return given | {"C": math.inf}


def keep_finite(estimator: Any, dataset: Dataset) -> None:
    """Turn to Firth's fit if two classes are separated."""
    if dataset.task == "labels":
        raise ValueError("--inference takes classes, and these rows have lists of labels.")
    X = dataset.X if dataset.front is None else clone(dataset.front).fit_transform(dataset.X)
    check_order(X.shape[1] + 1, "--inference")
    if estimator.penalty != "firth" and len(np.unique(dataset.y)) == 2:
        with warnings.catch_warnings(action="ignore"):
            if clone(estimator).fit(X, dataset.y, dataset.weight).infinite_coefficients_:
                estimator.penalty = "firth"
                dataset.notes.append("the classes are separated, so maximum likelihood is infinite; used Firth's fit")


def effects_of(model: Any, dataset: Dataset, columns: Any) -> Inference:
    final, X = (model[-1], dataset.X) if dataset.encoder else final_view(model, dataset.X)
    groups = dataset.groups and dataset.groups.codes
    found, notes = inference(final, X, dataset.y, sample_weight=dataset.weight, groups=groups), []
    if isinstance(encoder := dataset.encoder or dataset.front, TableEncoder) and encoder.references:
        notes.append(f"Reference levels: {', '.join(map('='.join, encoder.references.items()))}.")
    if units := dataset.memo.get("habits", {}).get("units"):
        each = (f"{name} {'100 percentage points' if unit == '%' else f'1 {unit}'}" for name, unit in units.items())
        notes.append(f"One unit is, for {', '.join(each)}.")
    if dataset.groups:
        notes.append(f"Errors are clustered by {dataset.groups.name}.")
    if any(note.startswith("imputed") for note in dataset.notes):
        notes.append("Missing numbers count as if their mean had been measured, so those intervals are too narrow.")
    names, classes = ["intercept", *map(str, columns)], np.array(spelled(found.classes, dataset.memo))
    return replace(found, names=names, classes=classes, notes=notes + found.notes)


def as_record(found: Inference) -> dict[str, Any]:
    keys = ({"class": label, "name": name} for label in found.classes[1:].tolist() for name in found.names)
    return {
        **{name: getattr(found, name) for name in ("method", "intervals", "errors", "level")},
        "against": found.classes[0],
        "coefficients": [key | figures for key, figures in zip(keys, found._records(), strict=True)],
        "notes": found._footnotes(),
    }

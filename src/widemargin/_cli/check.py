"""`widemargin check`."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

import widemargin
from widemargin._cli.output import print_fields, print_json
from widemargin._cli.reading.datasets import Dataset, read_dataset, spelled
from widemargin._cli.reading.sources import opened
from widemargin._cli.settings import Reading, Roles
from widemargin._core.types import Indices

_MEANINGS = {
    "separable": "a hyperplane has every row strictly on its own side",
    "quasi-separable": "a hyperplane has no row on its wrong side, but some lie on it",
    "overlapping": "every hyperplane has rows on its wrong side",
    "undecided": "floating point or the time limit left the question open",
}
_MAX_CLASSES = 30


def run_check(reading: Reading, roles: Roles, max_time: float | None, as_json: bool) -> None:
    if Path(reading.path).is_dir():
        raise ValueError(f"check needs its rows in memory, so it takes one file, and {reading.path} is a folder.")
    with opened(reading) as source:
        dataset = read_dataset(source, roles, "classes")
        if dataset.task == "labels":
            raise ValueError(f"check compares classes, but the rows of {source.name} have lists of labels.")
        X = dataset.X if dataset.front is None else dataset.front.fit_transform(dataset.X)
        first = dataset.memo.get("first_index", 0)
        names = range(first, first + X.shape[1]) if dataset.front is None else dataset.front.get_feature_names_out()
        classes, codes = np.unique(dataset.y, return_inverse=True)
        if not 2 <= len(classes) <= _MAX_CLASSES:
            raise ValueError(f"check compares 2 to {_MAX_CLASSES} classes in pairs, but the target has {len(classes)}.")
        answers = []
        for pair in combinations(range(len(classes)), 2):
            rows = np.flatnonzero(np.isin(codes, pair))
            weight = None if dataset.weight is None else dataset.weight[rows]
            found = widemargin.separability(X[rows], codes[rows], sample_weight=weight, max_time=max_time)
            answers.append(
                {"classes": spelled(classes[list(pair)], dataset.memo), **_record(found, names, rows, dataset)}
            )
    if as_json:
        verdict = next(word for word in reversed(_MEANINGS) if any(answer["verdict"] == word for answer in answers))
        print_json({"verdict": verdict, "notes": dataset.all_notes(), "pairs": answers})
        return
    print_fields([("preparation", "\n".join(dataset.all_notes()))] if dataset.all_notes() else [])
    for answer in answers:
        print_fields(_fields(answer))


def _record(found: Any, names: Any, rows: Indices, dataset: Dataset) -> dict[str, Any]:
    """Rows are counted from 1, among those that have a target."""
    record = {"verdict": found.verdict, "margin": found.margin}
    if found.hyperplane is not None:
        w = found.hyperplane.w
        record["hyperplane"] = {
            "coefficients": {names[k]: w[k] for k in np.flatnonzero(w)},
            "intercept": found.hyperplane.b,
        }
        record["infinite_coefficients"] = {
            name if name == "intercept" else names[int(name[1:])]: sign
            for name, sign in found.infinite_coefficients.items()
        }
    if found.support is not None:
        record["support"] = rows[found.support] + 1
    if found.hull_weights is not None:
        record["hull_weights"] = weights = found.hull_weights[found.support]
        record["heaviest"] = [
            dataset.place(row - 1) for row in record["support"][np.argsort(-weights, kind="stable")[:6]]
        ]
    return record


def _fields(answer: dict[str, Any]) -> list[tuple[str, str]]:
    verdict = answer["verdict"]
    fields = [("classes", " and ".join(answer["classes"])), ("verdict", f"{verdict}: {_MEANINGS[verdict]}")]
    if verdict == "separable":
        fields += [("margin", f"{answer['margin']:.9g}"), ("support vectors", f"{len(answer.get('support', ())):,}")]
    if verdict == "quasi-separable":
        infinite = [f"{name} = {'+' if sign > 0 else '-'}inf" for name, sign in answer["infinite_coefficients"].items()]
        more = f" and {len(infinite) - 20} more" * (len(infinite) > 20)
        fields.append(
            ("logistic fit", f"with no penalty, {', '.join(infinite[:20])}{more} (towards {answer['classes'][1]})")
        )
    if "heaviest" in answer:
        fields.append(
            (
                "conflict",
                (
                    f"the hulls share a point, made of {len(answer['support']):,} "
                    f"rows; most of all {', '.join(answer['heaviest'])}"
                ),
            )
        )
    return fields

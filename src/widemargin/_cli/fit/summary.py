"""What there is to say about a fit: as a record for JSON, and as lines for people."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin._cli.decision import predictions
from widemargin._cli.fit.drivers import drivers, spread_rows, spreads_of
from widemargin._cli.fit.estimate import class_lines
from widemargin._cli.label_scores import label_counts, label_figures
from widemargin._cli.reading.datasets import Dataset, spelled
from widemargin._estimators.parts import (
    coefficients_in_own_units,
    feature_names,
    final_view,
    hyperplane_names,
    model_of,
    split_model,
)
from widemargin._estimators.slack import slack_of_rows
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._selection.results import standard_errors
from widemargin._tables.table import counted, listed, plain

_SHOWN_COEFFICIENTS, _SHOWN_COLUMNS, _SHOWN_NAMES, _SHOWN_DRIVERS = 10, 50, 200, 5
_SETTINGS = ("kernel", "C", "nu", "gamma", "epsilon", "n_components")


def summarise(model: Any, search: Any, dataset: Dataset) -> dict[str, Any]:
    final, X = (model[-1], dataset.X) if dataset.encoder else final_view(model, dataset.X)
    labels = spelled(getattr(final, "classes_", []), dataset.memo)
    settings = {name: getattr(final, name) for name in _SETTINGS if getattr(final, name, None) is not None}
    fitted, penalty = model_of(final), vars(final).get("penalty")
    if is_sparse := penalty in ("l1", "elasticnet"):
        settings |= {"penalty": penalty} | ({"l1_ratio": final.l1_ratio} if penalty == "elasticnet" else {})
    if penalty == "firth":
        settings = {"penalty": penalty}
    if settings.pop("gamma", None) is not None and fitted.kernel is not None and fitted.kernel.name != "tanimoto":
        settings["gamma"] = fitted.kernel.gamma
    summary: dict[str, Any] = {
        "rows": X.shape[0],
        "columns": X.shape[1],
        "target": dataset.memo.get("target"),
        "task": dataset.task,
    }
    summary |= {"classes": labels, "notes": dataset.all_notes(), "model": type(final).__name__, "parameters": settings}
    if dataset.readings:
        summary["column_readings"] = dataset.readings
    held = fitted.support if fitted.landmarks is None else fitted.landmarks
    summary["training_rows_in_model"] = 0 if fitted.kernel is None else held.shape[0]
    if search is not None:
        summary["cross_validation"] = _cross_validation(search)
    if fitted.certificates and fitted.has_two_classes and not is_sparse:
        summary["margin"] = final.margin_
    if fitted.support is not None:
        summary["support_vectors"] = len(final.support_)
    if hasattr(final, "n_mistakes_"):
        summary |= {"mistakes": final.n_mistakes_, "passes": final.n_iter_}
    summary |= _training_figures(final, X, dataset)
    if fitted.certificates:
        summary["certificate"] = {
            name: getattr(final.certificate_, name) for name in ("status", "gap", "primal", "dual", "approximation")
        }
    if fitted.weights is not None:
        weights, intercepts = coefficients_in_own_units(model)
        names, meanings = column_names(model, dataset), hyperplane_names(final, labels)
        rows, encoder = spread_rows(X), dataset.encoder or dataset.front
        columns = [column for column, _ in encoder.outputs()] if isinstance(encoder, TableEncoder) else None
        summary["drivers"], spreads = drivers(rows, fitted.normals, names, columns), spreads_of(rows)
        if is_sparse:
            strength = np.abs(fitted.normals).max(axis=0)
            summary["kept_columns"] = [
                names[k] for k in np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]
            ]
        summary["hyperplanes"] = [
            {
                "scores": meaning,
                "intercept": b,
                "coefficients": {
                    names[k]: w[k]
                    for k in np.lexsort((-np.abs(normal), -np.abs(normal) * spreads))[:1000]
                    if normal[k] or not is_sparse
                },
            }
            for meaning, w, b, normal in zip(meanings, weights, intercepts, fitted.normals, strict=True)
        ]
    return summary


def column_names(model: Any, dataset: Dataset) -> Any:
    if "first_index" in dataset.memo:
        return range(dataset.memo["first_index"], dataset.memo["first_index"] + split_model(model)[1].n_features_in_)
    return feature_names(model)


def _training_figures(final: Any, X: Any, dataset: Dataset) -> dict[str, Any]:
    if dataset.task == "labels":
        found = label_figures(label_counts(final.predict(X), dataset.y))
        return {"training_error": 1 - found["accuracy"], "training_micro_f1": found["micro_f1"]}
    errors: list[Any] = []
    slack: list[Any] = []
    named = set[Any]()
    for start in range(0, X.shape[0], 2**18):
        rows, y = X[start : start + 2**18], None if dataset.y is None else dataset.y[start : start + 2**18]
        predicted = np.asarray(predictions(final, rows, dataset.memo))
        named.update(predicted.tolist() if dataset.task == "classes" else ())
        errors.append(
            predicted < 0
            if dataset.task == "novelty"
            else predicted != y
            if dataset.task == "classes"
            else np.abs(predicted - y)
        )
        if dataset.task == "classes" and model_of(final).support is not None and "threshold" not in dataset.memo:
            slack.append(slack_of_rows(final, rows, y))
    figures = {"outside" if dataset.task == "novelty" else "training_error": errors, "slack_bound": slack}
    missed = spelled(
        [label for label in np.asarray(getattr(final, "classes_", [])).tolist() if label not in named], dataset.memo
    )
    return ({"never_predicted": missed} if missed else {}) | {
        name: float(np.average(np.concatenate(parts), weights=dataset.weight))
        for name, parts in figures.items()
        if parts
    }


def _cross_validation(search: Any) -> dict[str, Any]:
    """The figures for many labels. For any other target they come from an `Estimate`."""
    spread = standard_errors(search.cv_results_, search.n_splits_)[search.best_index_]
    return {
        **({"micro_f1": search.best_score_, "standard_error": spread} if search.scoring == "f1_micro" else {}),
        "is_balanced": False,
        "metric_chose_C": search.chosen_by_ == "score",
        "folds": search.n_splits_,
        "grid": {name.removeprefix("model__"): values for name, values in search.param_grid_.items()},
    }


def summary_fields(summary: dict[str, Any], with_coefficients: bool = True) -> list[tuple[str, str]]:
    def amount(value: float) -> str:
        return plain(value) if summary["task"] == "values" else f"{value:.2%}"

    classes = f"{'many labels:' if summary['task'] == 'labels' else 'classes'} {listed(summary['classes'])}"
    target = [summary["target"]] * bool(summary["target"]) + [classes] * bool(summary["classes"])
    settings = (
        f"{name} = {value if isinstance(value, str) else format(value, '.4g')}"
        for name, value in summary["parameters"].items()
    )
    fields = [
        ("data", f"{summary['data']}: {summary['rows']:,} rows, {summary['columns']:,} features"),
        ("target", ": ".join(target)),
        ("columns", _reading_lines(summary.get("column_readings", {}))),
        ("preparation", "\n".join(summary["notes"])),
        ("model", ", ".join([summary["model"], *settings])),
    ]
    kind = "mean absolute error" if summary["task"] == "values" else "error"
    if "standard_error" in (found := summary.get("cross_validation", {})):
        name, key = ("micro-F1", "micro_f1") if "micro_f1" in found else (kind, "error")
        figure = (
            f"{'balanced ' * found['is_balanced']}{name} {amount(found[key])} +/- {amount(found['standard_error'])}"
        )
        fields += _estimate_fields(found, figure, amount)
    if "margin" in summary:
        fields.append(("margin", f"{summary['margin']:.6g}"))
    if "support_vectors" in summary:
        fields.append(("support vectors", f"{summary['support_vectors']:,}"))
    if held := summary["training_rows_in_model"]:
        fields.append(("rows in model", f"a kernel model holds {counted(held, 'training row')}, which its file shows"))
    if "mistakes" in summary:
        fields.append(("mistakes", f"{summary['mistakes']:,} in {summary['passes']:,} passes"))
    if "outside" in summary:
        fields.append(("rows outside", amount(summary["outside"])))
    elif "training_micro_f1" in summary:
        f1 = amount(summary["training_micro_f1"])
        fields.append(
            ("training error", f"{amount(summary['training_error'])} of rows have a wrong label (micro-F1 {f1})")
        )
    else:
        aside = (
            f" (slack bound {summary['slack_bound']:.2%})"
            if "slack_bound" in summary
            else f" ({kind})" * (kind != "error")
        )
        fields.append(("training error", amount(summary["training_error"]) + aside))
    if proof := summary.get("certificate"):
        gap = "none is proved, since Firth's fit is not convex" if proof["dual"] == -np.inf else f"{proof['gap']:.1e}"
        fields += [("objective", f"{proof['primal']:.7g}"), ("gap", f"{gap} ({proof['status']})")]
        fields.append(("gap is for", proof["approximation"] or ""))
    fields.append(("time", f"{summary['seconds']:.2f} s"))
    if (kept := summary.get("kept_columns")) is not None:
        shown = ", ".join(str(name).replace("\n", " ") for name in kept[:_SHOWN_COLUMNS]) or "none"
        rest = f", and {len(kept) - _SHOWN_COLUMNS:,} more: see --json" * (len(kept) > _SHOWN_COLUMNS)
        fields.append(("kept columns", f"{len(kept):,} of {summary['columns']:,}, strongest first: {shown}{rest}"))
    strongest = [
        f"{each['column']} ({plain(each['spread'], 2)})" for each in summary.get("drivers", [])[:_SHOWN_DRIVERS]
    ]
    fields.append(("moved most by", ", ".join(strongest * ("inference" not in summary)).replace("\n", " ")))
    planes = summary.get("hyperplanes", []) if with_coefficients else []
    fields += [
        ("coefficients", _coefficient_lines(plane, _SHOWN_COEFFICIENTS if len(planes) < 4 else 3))
        for plane in planes[:6]
    ]
    fields.append(("", f"{len(planes) - 6} more hyperplanes: see --json" * (len(planes) > 6)))
    return [(name, value) for name, value in fields if value]


def _reading_lines(readings: dict[str, str]) -> str:
    by_reading = dict[str, list[str]]()
    for name, reading in readings.items():
        by_reading.setdefault(reading, []).append(name.replace("\n", " "))
    return "\n".join(
        f"{reading}: {', '.join(names[:_SHOWN_NAMES])}"
        + f", and {len(names) - _SHOWN_NAMES:,} more: see --json" * (len(names) > _SHOWN_NAMES)
        for reading, names in by_reading.items()
    )


def _estimate_fields(found: dict[str, Any], figure: str, amount: Callable[[float], str]) -> list[tuple[str, str]]:
    grid = " and ".join(
        f"{name} from {values[0]:g} to {values[-1]:g}" for name, values in found.get("grid", {}).items()
    )
    folds = f"{found['folds']} folds" + f" of {found.get('held_out')}" * (
        found.get("held_out", "random rows") != "random rows"
    )
    lines = [f"{figure} ({folds}{f'; best of {grid}' * bool(grid)})"]
    if "metric" in found:
        lines.append(f"a constant guess has {amount(found['constant_error'])}")
        scores = f"{plain(found['score'])} +/- {plain(found['score_standard_error'], 2)}"
        role = ", which chose C," * found.get("metric_chose_C", False)
        lines.append(f"{found['metric']}{role} is {scores}, against {plain(found['constant_score'])} for the constant")
    if "r2" in found:
        lines.append(f"R² is {found['r2']:.3f}")
    if wider := found.get("new_subjects"):
        figure = f"{amount(wider['error'])} +/- {amount(wider['standard_error'])}"
        lines.append(f"on new values of {wider['column']!r} the error is {figure}; see --group")
    return [("cross-validated", "\n".join(lines)), ("by class", class_lines(found.get("classes", {})))]


def _coefficient_lines(plane: dict[str, Any], most: int) -> str:
    shown = [*list(plane["coefficients"].items())[:most], ("(intercept)", plane["intercept"])]
    lines = (f"{'+' * bool(value >= 0) + plain(value):>12}  {str(name).replace(chr(10), ' ')}" for name, value in shown)
    return "\n".join([f"{plane['scores']}, in the data's own units, strongest first", *lines])

"""`widemargin export`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from widemargin._cli.output import check_outputs, print_fields, print_json
from widemargin._cli.reading.datasets import spelled
from widemargin._cli.sql import query_of
from widemargin._core.errors import warn
from widemargin._core.streams import replacing
from widemargin._estimators.linear_svm import LinearSVC, LinearSVR
from widemargin._exports.c_header import write_c
from widemargin._exports.decisions import Decision, exportable
from widemargin._exports.onnx_file import write_onnx
from widemargin._exports.plan import Fill, Plan, Scale
from widemargin._exports.single_precision import single_precision_doubt
from widemargin._files.liblinear_model import export_liblinear
from widemargin._files.libsvm_model import export_libsvm
from widemargin._files.model_file import read_model
from widemargin._models.model import Model, Rule
from widemargin._tables.table import listed

_BY_SUFFIX = {
    ".onnx": "onnx",
    ".h": "c",
    ".c": "c",
    ".sql": "sql",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".liblinear": "liblinear",
}
_SHOWN_INPUTS = 200


def run_export(
    path: Path,
    output: Path,
    form: str | None,
    name: str | None,
    dtype: str,
    table: str | None,
    identifiers: list[str],
    as_json: bool,
) -> None:
    check_outputs([output], [path])
    if (form := form or _BY_SUFFIX.get(output.suffix.lower())) is None:
        raise ValueError(f"The ending of {output} names no format. Use {', '.join(_BY_SUFFIX)}, or give --format.")
    model, notes = read_model(path)
    if form != "sql" and (table is not None or identifiers):
        raise ValueError("--table and --id are for SQL.")
    if table is not None and not all(table.split(".")):
        raise ValueError(f"--table needs a name, as in data or sales.data. Got {table!r}.")
    decision = found if isinstance(found := exportable(model), Decision) else None
    if decision and form not in ("onnx", "c"):
        raise ValueError(f"{form.upper()} cannot hold scikit-learn's calibration or threshold. Export ONNX or C.")
    plan = replace(found.first if isinstance(found, Decision) else found, threshold=notes.get("threshold"))
    classes = None if plan.model.classes is None else np.asarray(plan.model.classes).tolist()
    if classes and "priors" in notes:
        plan = replace(plan, handicaps=-np.log([notes["priors"][label] for label in classes]))
    summary: dict[str, Any] = {"saved": output, "format": form, "inputs": plan.input_names}
    if form == "sql":
        query, summary["inputs"] = query_of(plan, notes, table or "data", identifiers)
        with replacing(output) as file:
            file.write(query.encode())
        summary["table"] = table or "data"
    elif form == "onnx":
        try:
            write_onnx(decision or plan, output, plan.sample_rows().astype(dtype))
        except ImportError as error:
            raise ValueError(str(error)) from None
        if dtype == "float32" and (doubt := single_precision_doubt(plan)):
            warn(doubt)
    elif form == "c":
        if classes:  # The header names them in text, so a code such as 007 stays whole.
            plan.final._model = replace(plan.model, classes=np.array(spelled(classes, notes)))
        summary["bytes"] = write_c(decision or plan, output, name or "model", dtype)
    else:
        (export_libsvm if form == "libsvm" else export_liblinear)(_for_text_format(plan, form), output)
    summary |= {"first_input": int(form not in ("onnx", "c")), "width": plan.width}
    units = notes.get("habits", {}).get("units")
    extras = {"classes": classes, "threshold": plan.threshold, "units": units}
    summary |= {key: value for key, value in extras.items() if value}
    if as_json:
        print_json(summary)
    else:
        print_fields(_fields(summary, notes))


def _for_text_format(plan: Plan, form: str) -> Any:
    """Those formats have no steps and only whole labels. A linear model takes in the scalers, and text is numbered."""
    final, model = plan.final, plan.model
    if plan.steps and (form == "libsvm" or not all(isinstance(step, Scale | Fill) for step in plan.steps)):
        if any(not isinstance(step, Fill) and not _does_nothing(step) for step in plan.steps):
            raise ValueError(
                f"{form.upper()}'s format cannot hold this model's scaling. Fit with --no-scale, or export ONNX or C."
            )
    elif model.kernel is None:
        weights, intercepts = plan.in_own_units()
        model = replace(model, weights=weights, intercepts=intercepts) if plan.steps else model
    if model.classes is not None and not all(re.fullmatch(r"-?\d+(\.0)?", str(label)) for label in model.classes):
        warn(f"{form.upper()} needs whole numbers as labels, so the classes are numbered from 0 in their order.")
        model = replace(model, classes=np.arange(model.n_classes))
    if plan.threshold is not None:
        warn(
            f"{form.upper()}'s format holds no threshold, so its labels will differ from predict's. "
            f"Compare the second class's probability with {plan.threshold:.3g}, or export ONNX or C."
        )
    if plan.handicaps is not None:
        warn(f"{form.upper()}'s format cannot favour rare classes, so its labels will differ from predict's.")
    if form == "liblinear" and hasattr(final, "kernel"):
        final, model = _without_kernel(model)
    final._model = model
    return final


def _does_nothing(step: Any) -> bool:
    return isinstance(step, Scale) and not step.centre.any() and bool((step.factor == 1).all())


def _without_kernel(model: Model) -> tuple[Any, Model]:
    if model.kernel is not None or model.has_pairs or model.rule == Rule.NOVELTY:
        raise ValueError(
            "LIBLINEAR's format has no kernels or pairs of classes. Fit with --model linear-svc, or export ONNX or C."
        )
    final = LinearSVR() if model.rule == Rule.VALUE else LinearSVC(loss="hinge")
    return final, Model(final._model.rule, model.intercepts, model.classes, model.normals)


def _fields(summary: dict[str, Any], notes: dict[str, Any]) -> list[tuple[str, str]]:
    first, names = summary["first_input"], summary["inputs"]
    size = f", whose numbers take {summary['bytes']:,} bytes" if "bytes" in summary else ""
    inputs = f"{summary['width']:,} numbers, from position {first}"
    if "table" in summary:
        inputs = f"the columns {listed(names)} of the table {summary['table']!r}"
    elif names:
        hints = {name: " (a fraction: 50% is 0.5)" for name, unit in summary.get("units", {}).items() if unit == "%"}
        lines = [
            f"{first + place:>5}  {name}{hints.get(name, '')}".replace("\n", " ")
            for place, name in enumerate(names[:_SHOWN_INPUTS])
        ]
        rest = [f"and {len(names) - _SHOWN_INPUTS:,} more: see --json"] * (len(names) > _SHOWN_INPUTS)
        inputs = "\n".join([f"{inputs}, in the data's own units; COLUMN=CATEGORY is 1 or 0", *lines, *rest])
    elif "first_index" in notes:
        inputs += f", which is the training file's index {notes['first_index']}"
    classes = ", ".join(f"{place}: {label}" for place, label in enumerate(spelled(summary.get("classes", []), notes)))
    if "threshold" in summary:
        classes += f"; the second where its probability is above {summary['threshold']:.3g}"
    fields = [("saved", f"{summary['saved']} ({summary['format']}{size})"), ("inputs", inputs), ("classes", classes)]
    return [(name, value) for name, value in fields if value]

"""Writing a model as ONNX, once ONNX Runtime has shown that the file agrees with it."""

import json
import warnings
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from widemargin._core.docstrings import documented
from widemargin._core.inputs import as_dense
from widemargin._core.streams import PathLike, replacing
from widemargin._core.types import Array, Floats, Matrix
from widemargin._core.version import __version__
from widemargin._exports.decisions import Decision, exportable
from widemargin._exports.plan import TOLERANCE, Plan

# The oldest layout of the file that suits its operators, so that older runtimes read it.
_IR_VERSION = 8
# The export is checked on at most this many of the caller's rows, and entries.
_MOST_ROWS, _MOST_ENTRIES = 1000, 2**24
_FEW_ROWS = 20


def needed(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError) or error.name != name:
            raise ImportError(
                f"{name} is installed, but importing it fails, as it does beside a version of another library that it "
                f"does not support: {error}"
            ) from error
        raise ImportError(f'ONNX export needs {name}. Install it with: pip install "widemargin[onnx]"') from error


@documented
def export_onnx(model: Any, path: PathLike, X: Matrix) -> None:
    """Write a fitted model as an ONNX file, after checking it against the model with ONNX Runtime.

    The input is `X`, a dense matrix with any number of rows. The outputs are `label`, or for regression `value`; then
    `scores`, as `decision_function` gives them; then `probabilities`, where the model has them. Numbers are float64.
    A row that `predict` refuses, such as one with NaN, gets NaN for its numbers and a label that is no class: as a
    rule -1 or the empty text. The file's metadata give it under `no_class`.

    Parameters
    ----------
    model : estimator
        Any of widemargin's with a built-in kernel: alone, as a search's best model, or in a pipeline after
        scikit-learn's scalers or `SimpleImputer`. It may be calibrated or thresholded by scikit-learn's wrappers.
    path : str or path-like
        The file to write. An existing one is replaced only once the new one has passed its check.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        A few typical rows. They give the input's type, and the file is checked on up to 1,000 of them, in that type.

    Raises
    ------
    ValueError
        If a part cannot be exported, or if the file's scores differ by more than 1e-4 of their range.

    Examples
    --------
    >>> from widemargin import SVC, export_onnx
    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["low", "low", "high", "high"]
    >>> export_onnx(SVC().fit(X, y), "model.onnx", X)
    """
    source = exportable(model)
    plan = source.first if isinstance(source, Decision) else source
    if not hasattr(X, "__getitem__") and not hasattr(X, "tocsr"):
        raise ValueError(f"X must hold some rows of {plan.width} numbers. Got {X!r}.")
    count = max(1, min(_MOST_ROWS, _MOST_ENTRIES // plan.width))
    write_onnx(source, path, plan.inputs(X.tocsr()[:count] if hasattr(X, "tocsr") else X[:count]))


def write_onnx(source: Plan | Decision, path: PathLike, rows: Array) -> None:
    onnx, runtime = needed("onnx"), needed("onnxruntime")
    from widemargin._exports.onnx_graph import OPSET, Graph, decided, labels_of, no_class, outputs_of

    def described(name: str, values: Array) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ["rows", *values.shape[1:]])

    if isinstance(source, Decision):
        plan, expected, outputs = source.first, source.answers(rows), decided(source, graph := Graph(), "X")
    else:
        plan, expected, outputs = source, _answers(source, rows), outputs_of(source, graph := Graph(), "X")
    notes: dict[str, Any] = {"inputs": plan.input_names} if plan.input_names else {}
    if "label" in expected:
        expected["label"], notes["no_class"] = expected["label"].astype(labels_of(plan).dtype), no_class(plan).item()
    nodes = graph.nodes + [onnx.helper.make_node("Identity", [node], [name]) for name, node in outputs.items()]
    ends = [described("X", rows)], [described(name, expected[name]) for name in outputs]
    file = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, type(plan.final).__name__, *ends, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="widemargin",
        producer_version=__version__,
    )
    onnx.helper.set_model_props(file, {name: json.dumps(note) for name, note in notes.items()})
    content = file.SerializeToString()
    found = runtime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, {"X": rows})
    if isinstance(source, Decision):
        _check_decision(source, dict(zip(outputs, found, strict=True)), expected)
    else:
        _check(plan, rows, dict(zip(outputs, found, strict=True)), expected)
    with replacing(path) as stream:
        stream.write(content)


def _seen_by_model(plan: Plan, rows: Array) -> Floats:
    """The pipeline's own steps serve wherever they can, since the plan's are what is being checked.

    They get a copy, which they may change, and in the rows' own precision, since that is what they compute in.
    """
    if plan.encoder is not None:
        return plan.prepared(rows)
    copy = rows.astype(rows.dtype if rows.dtype.kind == "f" else np.float64)
    return np.asarray(reduce(lambda X, step: step.transform(X), plan.front, copy))


def _answers(plan: Plan, rows: Array) -> dict[str, Array]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        final, X = plan.final, _seen_by_model(plan, rows)
        if not hasattr(final, "decision_function"):
            return {"value": final.predict(X)}
        answers = {"label": as_dense(final.predict(X)), "scores": final.decision_function(X)}
        if plan.model.link:
            answers["probabilities"] = final.predict_proba(X)
        if plan.threshold is not None:
            answers["label"] = final.classes_[1 * (answers["probabilities"][:, 1] > plan.threshold)]
        if plan.handicaps is not None:
            answers["label"] = final.classes_[(answers["scores"] + plan.handicaps).argmax(axis=1)]
        return answers


def _check_decision(decision: Decision, found: dict[str, Array], expected: dict[str, Array]) -> None:
    threshold = decision.threshold
    values = expected["probabilities" if threshold is None or threshold.is_probability else "scores"]
    if threshold is None:
        leads = np.diff(np.sort(values, axis=1)[:, -2:])[:, 0]
    else:
        own = values[:, threshold.positive] if threshold.is_probability else values * (2 * threshold.positive - 1)
        leads = np.abs(own - threshold.level)
    for name, wanted in expected.items():
        if name == "label":
            is_wrong = (found[name] != wanted) & (leads > 2 * TOLERANCE * max(np.abs(values).max(), 1))
        else:
            is_wrong = ~(np.abs(found[name] - wanted) <= TOLERANCE * max(np.abs(wanted).max(), 1))
        _refuse(name, is_wrong.reshape(len(values), -1).any(axis=1), "Give both of them float64 rows.")


def _refuse(name: str, is_wrong: Array, advice: str) -> None:
    if is_wrong.any():
        raise ValueError(
            f"The ONNX file's {name} would differ from the model's on {is_wrong.sum()} of {len(is_wrong)} rows, "
            f"such as row {is_wrong.argmax()}, so nothing was written. {advice}"
        )


def _check(plan: Plan, rows: Array, found: dict[str, Array], expected: dict[str, Array]) -> None:
    """Where a score is near a tie, the label may go either way, and so may votes and the order of probabilities."""
    model = plan.model
    with warnings.catch_warnings(action="ignore"):
        scores = model.scores(_seen_by_model(plan, rows).astype(np.float64))
    is_single = bool(plan.front) and rows.dtype.kind == "f" and rows.itemsize < 8
    # A few rows may happen to score alike, and the steps' rounding would then seem large beside their range.
    others = model.scores(plan.prepared(plan.sample_rows())) if is_single and len(rows) < _FEW_ROWS else scores
    spread, largest = float(max(np.ptp(scores), np.ptp(others))), float(np.abs(scores).max())
    allowed = TOLERANCE * (spread or largest) + 1e-12 * largest + float(np.finfo(np.float32).smallest_normal)
    advice = (
        f"The pipeline's steps round in {rows.dtype}, and the file's do not. Give both of them float64 rows."
        if is_single
        else "Scale any columns of extreme size."
    )
    is_clear = np.full(len(rows), True) if "value" in expected else (np.abs(scores) > allowed).all(axis=1)
    is_clear &= plan.threshold is None or (np.abs(scores - plan.cut) > allowed).all(axis=1)
    if model.n_classes > 2 and not model.has_labels:
        decision = model.decision(scores) + (0 if plan.handicaps is None else plan.handicaps)
        leads = np.diff(np.sort(decision, axis=1)[:, -2:])[:, 0] > 2 * allowed
        is_clear = is_clear & leads if model.has_pairs else leads
    for name, values in expected.items():
        if name == "label":
            is_wrong = (found[name] != values).reshape(len(rows), -1).any(axis=1) & is_clear
        else:
            errors = np.abs(found[name] - values).reshape(len(rows), -1).max(axis=1)
            is_wrong = ~(errors <= (TOLERANCE if name == "probabilities" else allowed))
            is_wrong &= is_clear | (name != "probabilities" and not plan.shows_votes) | np.isnan(errors)
        _refuse(name, is_wrong, advice)

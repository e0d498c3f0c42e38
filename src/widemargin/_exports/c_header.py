"""A model as one C99 header, which allocates nothing and needs only libm."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.streams import PathLike, replacing
from widemargin._exports.c_model import CModel
from widemargin._exports.decisions import Decision, Member, Sigmoid, exportable
from widemargin._exports.plan import Plan
from widemargin._exports.single_precision import single_precision_doubt


@documented
def export_c(model: Any, path: PathLike, *, name: str = "model", dtype: Any = "float64") -> int:
    """Write a fitted model as a C99 header that allocates nothing and needs only the maths library.

    `NAME_scores(x, out)` fills `out` with the `NAME_N_SCORES` values of `decision_function`, or of `predict` in
    regression. `NAME_predict(x)` returns the class's index in `classes_` and in `NAME_classes`; or the value;
    or 1 and -1 for one class. A model of many labels has only scores. `x` holds `NAME_N_INPUTS` unscaled numbers.
    If the model has probabilities, `NAME_probabilities(x, out)` fills `out` with `NAME_N_CLASSES` of them.

    A row that `predict` refuses, such as one with NaN, has NaN for its scores and its value, and `NAME_NO_CLASS` for
    its class. That is -1, or 0 for one class.

    Parameters
    ----------
    model : estimator
        Any of widemargin's with a built-in kernel: alone, as a search's best model, or in a pipeline after
        scikit-learn's scalers or `SimpleImputer`. It may be calibrated or thresholded by scikit-learn's wrappers.
        A `CalibratedClassifierCV` has no scores.
    path : str or path-like
        The file to write. An existing one is replaced only once the new one is complete.
    name : str
        The C identifier that all the header's names begin with.
    dtype : {'float64', 'float32'}
        The type of the inputs, the constants and the arithmetic. 'float32' warns where it would change answers.

    Returns
    -------
    int
        The size of the model's numbers in the compiled program, in bytes.

    Examples
    --------
    >>> from widemargin import LinearSVC, export_c
    >>> export_c(LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]), "model.h")
    16
    """
    return write_c(exportable(model), path, name, dtype)


def write_c(source: Plan | Decision, path: PathLike, name: str, dtype: Any) -> int:
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(
            f"name must be a C identifier: a letter, and then letters, digits or underscores. Got {name!r}."
        )
    if dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f"dtype must be 'float64' or 'float32'. Got {dtype!r}.")
    header = CModel(plan := source.first if isinstance(source, Decision) else source, name, np.dtype(dtype))
    if isinstance(source, Decision):
        text = header.text([*_decision(source, header)])
    else:
        text = header.text([*header.functions(), *header.own_predict()])
    if header.f and (doubt := single_precision_doubt(plan)):
        warn(doubt)
    with replacing(path) as file:
        file.write(text.encode("ascii"))
    return header.size


def _decision(decision: Decision, top: CModel) -> Iterator[str]:
    """The members come first, each under a name of its own."""
    name, real, threshold, k = top.name, top.real, decision.threshold, top.model.n_classes
    row, parts = f"(const {real} *x, {real} *out)", list[CModel]()
    for number, member in enumerate(decision.members):
        parts.append(part := CModel(member.plan, f"{name}_{number}", top.dtype))
        part.count, functions = top.count, part.functions()
        if decision.is_calibrated:
            functions.append(part.function(f"void {part.name}_calibrated{row}", [*_calibrated(member, part)]))
        top.count, top.size = part.count, top.size + part.size
        yield from (f"#define {part.name}_N_INPUTS {name}_N_INPUTS", *part.arrays, *functions)
    if decision.is_calibrated:
        mean = [f"{real} own[{k}];\nfor (int c = 0; c < {k}; c++) out[c] = 0;"]
        mean += [f"{part.name}_calibrated(x, own);\nfor (int c = 0; c < {k}; c++) out[c] += own[c];" for part in parts]
        yield top.function(
            f"void {name}_probabilities{row}", [*mean, f"for (int c = 0; c < {k}; c++) out[c] /= {len(parts)};"]
        )
    else:
        for kind in ["scores", "probabilities"][: 1 + bool(top.model.link)]:
            yield top.function(f"void {name}_{kind}{row}", [f"{name}_0_{kind}(x, out);"])
    if threshold is None:
        yield top.predict("probabilities", k, top.largest(k))
        return
    level, is_reached = top.number(threshold.level), ">=" if threshold.positive else "<"
    own = f"out[{threshold.positive}]" if threshold.is_probability else "out[0]" if threshold.positive else "-out[0]"
    yield top.predict(
        "probabilities" if threshold.is_probability else "scores", 2, f"return {own} {is_reached} {level};"
    )


def _calibrated(member: Member, part: CModel) -> Iterator[str]:
    """As `Member.probabilities`."""
    k, real = part.model.n_classes, part.real
    first = int(k == 2)  # The one score of two classes is the second's.
    yield (
        f"{part.name}_probabilities(x, out);"
        if member.reads_probabilities
        else f"{part.name}_scores(x, out + {first});"
    )
    yield f"if (isnan(out[1])) {{ for (int c = 0; c < {k}; c++) out[c] = NAN; return; }}"
    if member.sharpness is not None:
        yield "out[0] = -out[1];" * first + f"for (int c = 0; c < {k}; c++) out[c] *= {part.number(member.sharpness)};"
        yield from part.softmax()
        return
    for c, curve in enumerate(member.curves, first):
        if isinstance(curve, Sigmoid):
            yield f"out[{c}] = {part.sigmoid(f'{part.number(curve.slope)} * out[{c}] + {part.number(curve.offset)}')};"
        else:
            x, y, last = part.array(f"knots{c}", curve.x), part.array(f"levels{c}", curve.y), len(curve.x) - 1
            between = f"{y}[j] + ({y}[j + 1] - {y}[j]) * (s - {x}[j]) / ({x}[j + 1] - {x}[j])"
            yield f"{{\n    const {real} s = out[{c}];\n    out[{c}] = s <= {x}[0] ? {y}[0] : {y}[{last}];"
            yield f"    for (long j = 0; j < {last}; j++)"
            yield f"        if ({x}[j] < s && s <= {x}[j + 1]) out[{c}] = {between};\n}}"
    yield from ["out[0] = 1 - out[1];"] if first else part.normalised()

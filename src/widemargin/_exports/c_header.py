"""A model as one C99 header, which allocates nothing and needs only libm."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.docstrings import documented
from widemargin._core.errors import warn
from widemargin._core.inputs import as_dense
from widemargin._core.streams import PathLike, replacing
from widemargin._core.types import Array
from widemargin._exports.plan import Clip, Fill, Normalize, Plan, Scale
from widemargin._exports.single_precision import single_precision_doubt
from widemargin._models.model import Rule

# Compilers give up on much larger sources.
_MOST_NUMBERS = 5e7
# Vectors are stored by their nonzeros if under this share of their entries are such.
_SPARSE = 1 / 3
# A distance from nonzeros alone is the row's size less a correction. Under this share of that size, it has lost digits.
_CANCELLED = 1 / 16
# For each kernel: what an input `a` and a vector's entry `b` add to `sum`, and the value that follows from it.
_KERNELS = {
    "linear": ("a * b", "sum"),
    "poly": ("a * b", "pow{f}({gamma} * sum + {coef0}, {degree})"),
    "sigmoid": ("a * b", "tanh{f}({gamma} * sum + {coef0})"),
    "rbf": ("(a - b) * (a - b)", "exp{f}(-{gamma} * sum)"),
    "laplacian": ("fabs{f}(a - b)", "exp{f}(-{gamma} * sum)"),
    "tanimoto": (
        "fabs{f}(a - b)",
        "empty + {name}_totals[v] > 0 ? (empty + {name}_totals[v] - sum) / (empty + {name}_totals[v] + sum) : 1",
    ),
}


@documented
def export_c(model: Any, path: PathLike, *, name: str = "model", dtype: Any = "float64") -> int:
    """Write a fitted model as a C99 header that allocates nothing and needs only the maths library.

    `NAME_scores(x, out)` fills `out` with the `NAME_N_SCORES` values of `decision_function`, or of `predict` in
    regression. `NAME_predict(x)` returns the class's index in `classes_` and in `NAME_classes`; or the value;
    or 1 and -1 for one class. A model of many labels has only scores. `x` holds `NAME_N_INPUTS` unscaled numbers.

    A row that `predict` refuses, such as one with NaN, has NaN for its scores and its value, and `NAME_NO_CLASS` for
    its class. That is -1, or 0 for one class.

    Parameters
    ----------
    model : estimator
        Any of widemargin's with a built-in kernel: alone, as a search's best model, or in a pipeline after
        scikit-learn's scalers or `SimpleImputer`.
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
    return write_c(Plan.of(model), path, name, dtype)


def write_c(plan: Plan, path: PathLike, name: str, dtype: Any) -> int:
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(
            f"name must be a C identifier: a letter, and then letters, digits or underscores. Got {name!r}."
        )
    if dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f"dtype must be 'float64' or 'float32'. Got {dtype!r}.")
    header = _Header(plan, name, np.dtype(dtype))
    text = header.text()
    if header.f and (doubt := single_precision_doubt(plan)):
        warn(doubt)
    with replacing(path) as file:
        file.write(text.encode("ascii"))
    return header.size


def quoted(text: Any) -> str:
    """A string literal of the text's UTF-8 bytes, in which nothing can end a comment or form a trigraph."""
    letters = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?*' else f"\\{byte:03o}"
        for byte in str(text).encode(errors="replace")
    )
    return f'"{"".join(letters)}"'


class _Header:
    def __init__(self, plan: Plan, name: str, dtype: np.dtype[Any]) -> None:
        self.plan, self.model, self.name, self.dtype = plan, plan.model, name, dtype
        self.real, self.f = ("float", "f") if dtype == np.float32 else ("double", "")
        self.arrays: list[str] = []
        self.count = self.size = 0

    def text(self) -> str:
        name, plan = self.name, self.plan
        functions = [*self._value(), *self._tasks(), *self._scores(), *self._predict()]
        sizes = {"INPUTS": plan.width, "SCORES": self.model.n_classes if plan.shows_votes else len(plan.intercepts)}
        inputs = [self._declared("const char *const", "inputs", map(quoted, plan.input_names or []))]
        lines = [
            f"/* {type(plan.final).__name__}, from widemargin: {self.size:,} bytes of numbers. Link with -lm. */",
            f"#ifndef {name}_WIDEMARGIN_H\n#define {name}_WIDEMARGIN_H\n\n#include <math.h>\n#include <stdint.h>\n",
            *(f"#define {name}_N_{kind} {size}" for kind, size in sizes.items()),
            *(inputs if plan.input_names else []),
            *self._classes(),
            *self.arrays,
            *functions,
            "\n#endif\n",
        ]
        return "\n".join(lines)

    def _classes(self) -> Iterator[str]:
        name, model = self.name, self.model
        if model.rule not in (Rule.VALUE, Rule.LABELS):
            yield f"\n#define {name}_NO_CLASS ({0 if model.rule == Rule.NOVELTY else -1})"
        if model.classes is not None:
            yield f"#define {name}_N_CLASSES {model.n_classes}"
            yield self._declared("const char *const", "texts", map(quoted, ["", *model.classes]))
            yield "/* The index -1, for no class, gives an empty text. */"
            yield f"static const char *const *const {name}_classes = {name}_texts + 1;"

    def _declared(self, kind: str, what: str, items: Any) -> str:
        items = list(items) or ["0"]
        rows = (", ".join(items[start : start + 5]) for start in range(0, len(items), 5))
        return f"\nstatic {kind} {self.name}_{what}[] = {{\n    " + ",\n    ".join(rows) + "\n};"

    def _number(self, value: float) -> str:
        if np.isnan(value):  # A scaler's statistic for a column that was empty.
            return "NAN"
        if np.isinf(value):  # LIBSVM's files can hold such an intercept.
            return "INFINITY" if value > 0 else "-INFINITY"
        if abs(value) > np.finfo(self.dtype).max:
            raise ValueError(f"The model holds the number {value:g}, which {self.dtype} cannot. Use dtype='float64'.")
        return f"{self.dtype.type(value)!s}{self.f}"

    def _check_size(self, more: int) -> None:
        if self.count + more > _MOST_NUMBERS:
            raise ValueError(f"This model is too large for a header, which may have {_MOST_NUMBERS:,.0f} numbers.")

    def _array(self, what: str, values: Array) -> str:
        is_index = values.dtype.kind in "iu"
        self._check_size(values.size)
        self.count += values.size
        self.size += values.size * (4 if is_index else self.dtype.itemsize)
        items = map(str if is_index else self._number, values.ravel().tolist())
        self.arrays.append(self._declared("const int32_t" if is_index else f"const {self.real}", what, items))
        return f"{self.name}_{what}"

    def _function(self, signature: str, lines: list[str]) -> str:
        return f"\nstatic inline {signature}\n{{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"

    def _value(self) -> Iterator[str]:
        """The comparison of a row with vector v. `empty` is the sum for a vector of zeros."""
        name, real, kernel = self.name, self.real, self.model.kernel
        vectors = sp.csr_matrix(self.plan.vectors, dtype=float, copy=True)
        vectors.sum_duplicates()
        self._check_size(vectors.nnz + (self.plan.factors.size if kernel else 0))
        settings = {key: f"({self._number(float(getattr(kernel, key, 0)))})" for key in ("gamma", "coef0", "degree")}
        term, value = (
            each.format(f=self.f, name=name, **settings) for each in _KERNELS[kernel.name if kernel else "linear"]
        )
        if kernel and kernel.name == "tanimoto":
            self._array("totals", np.ravel(vectors.sum(axis=1)))
        if vectors.nnz < _SPARSE * np.prod(vectors.shape, dtype=float):
            starts, columns = self._array("starts", vectors.indptr), self._array("columns", vectors.indices)
            a, b = f"x[{columns}[j]]", f"{self._array('vectors', vectors.data)}[j]"
            entry = f"{name}_term({a}, {b}) - {name}_term({a}, 0)"
            loop = [
                f"{real} sum = empty;",
                f"for (long j = {starts}[v]; j < {starts}[v + 1]; j++)",
                f"    sum += {entry};",
            ]
            if term != _KERNELS["linear"][0]:
                stored = f"j < {starts}[v + 1] && {columns}[j] == column"
                loop += [
                    f"if (sum < {self._number(_CANCELLED)} * empty) {{ /* Digits have cancelled. */\n    sum = 0;",
                    f"    for (long column = 0, j = {starts}[v]; column < {name}_N_INPUTS; column++)",
                    f"        sum += {name}_term(x[column], {stored} ? {name}_vectors[j++] : 0);\n}}",
                ]
        else:
            entry = f"{name}_term(x[j], {self._array('vectors', as_dense(vectors))}[v * {name}_N_INPUTS + j])"
            loop = [
                f"{real} sum = 0;",
                "(void) empty;",
                f"for (long j = 0; j < {name}_N_INPUTS; j++)",
                f"    sum += {entry};",
            ]
        yield self._function(f"{real} {name}_term({real} a, {real} b)", [f"return {term};"])
        yield self._function(f"{real} {name}_value(const {real} *x, long v, {real} empty)", [*loop, f"return {value};"])

    def _steps(self) -> Iterator[str]:
        """No step takes infinity, and neither a normalizer nor the model takes NaN."""
        each, f = f"for (long j = 0; j < {self.name}_N_INPUTS; j++)", self.f
        not_finite = f"{each} is_refused |= !isfinite(x[j]);"
        yield "int is_refused = 0;"
        if self.plan.steps:
            yield f"{each} is_refused |= isinf(x[j]) != 0;"
            yield f"{self.real} z[{self.name}_N_INPUTS];\n{each} z[j] = x[j];\nx = z;"
        for number, step in enumerate(self.plan.steps):
            match step:
                case Scale(centre, factor):
                    shift, scale = self._array(f"centre{number}", centre), self._array(f"factor{number}", factor)
                    yield f"{each} z[j] = (z[j] - {shift}[j]) * {scale}[j];"
                case Fill(values):
                    yield f"{each} z[j] = isnan(z[j]) ? {self._array(f'fill{number}', values)}[j] : z[j];"
                case Clip(low, high):
                    least, most = self._number(low), self._number(high)  # fmin and fmax would swallow NaN.
                    yield f"{each} z[j] = z[j] < {least} ? {least} : z[j] > {most} ? {most} : z[j];"
                case Normalize(norm):
                    size = f"size{number}"
                    grown = {
                        "l1": f"{size} + fabs{f}(z[j])",
                        "l2": f"hypot{f}({size}, z[j])",
                        "max": f"fmax{f}({size}, fabs{f}(z[j]))",
                    }
                    yield not_finite
                    yield f"{self.real} {size} = 0;\n{each} {size} = {grown[norm]};"
                    yield f"{each} z[j] /= {size} > 0 ? {size} : 1;"
        yield not_finite
        if self.plan.refuses_negatives:
            yield f"{each} is_refused |= x[j] < 0;"

    def _tasks(self) -> Iterator[str]:
        """A score for each hyperplane."""
        name, real, plan, count, n = (
            self.name,
            self.real,
            self.plan,
            len(self.plan.intercepts),
            self.plan.vectors.shape[0],
        )
        lines = [
            *self._steps(),
            f"{real} empty = 0;",
            f"for (long j = 0; j < {name}_N_INPUTS; j++) empty += {name}_term(x[j], 0);",
        ]
        lines += [f"for (long t = 0; t < {count}; t++) out[t] = 0;", f"for (long v = 0; v < {n}; v++) {{"]
        lines += [f"    const {real} value = {name}_value(x, v, empty);"]
        factors = self.model.kernel and self._array("factors", plan.factors.T)
        if self.model.kernel is None:
            lines += ["    out[v] = value;"]
        elif plan.is_by_class:
            k, groups = self.model.n_classes, np.arange(self.model.n_classes).repeat(self.model.support_counts)
            lines += [
                f"    for (long line = 0; line < {k - 1}; line++) {{",
                f"        const long own = {self._array('groups', groups)}[v];",
                "        const long first = line < own ? line : own, second = line < own ? own : line + 1;",
                f"        const long pair = first * ({2 * k - 3} - first) / 2 + second - 1;",
                f"        out[pair] += {factors}[v * {k - 1} + line] * value;",
                "    }",
            ]
        else:
            lines += [f"    for (long t = 0; t < {count}; t++) out[t] += {factors}[v * {count} + t] * value;"]
        lines += [
            "}",
            f"for (long t = 0; t < {count}; t++) out[t] += {self._array('intercepts', plan.intercepts)}[t];",
        ]
        lines += [
            f"for (long t = 0; t < {count}; t++) is_refused |= isnan(out[t]) != 0;",
            f"for (long t = 0; t < {count} && is_refused; t++) out[t] = NAN;",
        ]
        yield self._function(f"void {name}_hyperplanes(const {real} *x, {real} *out)", lines)

    def _scores(self) -> Iterator[str]:
        name, real, k = self.name, self.real, self.model.n_classes
        if self.model.has_pairs:
            votes = [
                f"{real} pairs[{len(self.plan.intercepts)}], sums[{k}];\n{name}_hyperplanes(x, pairs);",
                f"for (long c = 0; c < {k}; c++) out[c] = sums[c] = 0;",
                f"for (long first = 0, t = 0; first < {k}; first++)",
                f"    for (long second = first + 1; second < {k}; second++, t++) {{",
                "        out[pairs[t] >= 0 ? first : second] += 1;",
                "        sums[first] += pairs[t];\n        sums[second] -= pairs[t];\n    }",
                f"for (long c = 0; c < {k}; c++) out[c] += sums[c] / (3 * (fabs{self.f}(sums[c]) + 1));",
            ]
            yield self._function(f"void {name}_votes(const {real} *x, {real} *out)", votes)
        source = "votes" if self.plan.shows_votes else "hyperplanes"
        yield self._function(f"void {name}_scores(const {real} *x, {real} *out)", [f"{name}_{source}(x, out);"])

    def _predict(self) -> Iterator[str]:
        name, real, model = self.name, self.real, self.model
        count, source = model.n_classes if model.n_classes > 2 else 1, "votes" if model.has_pairs else "hyperplanes"
        best = f"int best = 0;\nfor (int c = 1; c < {count}; c++) best = out[c] > out[best] ? c : best;\nreturn best;"
        if self.plan.handicaps is not None:
            handicaps = self._array("handicaps", self.plan.handicaps)
            best = f"for (int c = 0; c < {count}; c++) out[c] += {handicaps}[c];\n{best}"
        ending = {Rule.VALUE: "return out[0];", Rule.NOVELTY: "return out[0] >= 0 ? 1 : -1;"}
        lines = [
            f"{real} out[{count}];\n{name}_{source}(x, out);",
            *([] if model.rule == Rule.VALUE else [f"if (isnan(out[0])) return {name}_NO_CLASS;"]),
            ending.get(model.rule, best if count > 1 else f"return out[0] > {self._number(self.plan.cut)};"),
        ]
        if not model.has_labels:
            yield self._function(
                f"{real if model.rule == Rule.VALUE else 'int'} {name}_predict(const {real} *x)", lines
            )

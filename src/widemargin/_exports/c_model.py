"""One model's arrays and functions, in C99."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.inputs import as_dense
from widemargin._core.types import Array
from widemargin._exports.plan import Clip, Fill, Normalize, Plan, Scale
from widemargin._models.links import Link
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


def quoted(text: Any) -> str:
    """A string literal of the text's UTF-8 bytes, in which nothing can end a comment or form a trigraph."""
    letters = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?*' else f"\\{byte:03o}"
        for byte in str(text).encode(errors="replace")
    )
    return f'"{"".join(letters)}"'


class CModel:
    def __init__(self, plan: Plan, name: str, dtype: np.dtype[Any]) -> None:
        self.plan, self.model, self.name, self.dtype = plan, plan.model, name, dtype
        self.real, self.f = ("float", "f") if dtype == np.float32 else ("double", "")
        self.arrays: list[str] = []
        self.count = self.size = 0

    def functions(self) -> list[str]:
        """Those for scores and probabilities. Making them gathers the `arrays`."""
        found, signature = (
            [*self._value(), *self._tasks(), *self._scores()],
            f"(const {self.real} *x, {self.real} *out)",
        )
        if self.model.link:
            found.append(self.function(f"void {self.name}_probabilities{signature}", [*self._probabilities()]))
        return found

    def text(self, functions: list[str]) -> str:
        name, plan = self.name, self.plan
        sizes = {"INPUTS": plan.width, "SCORES": self.model.n_classes if plan.shows_votes else len(plan.intercepts)}
        inputs = [self.declared("const char *const", "inputs", map(quoted, plan.input_names or []))]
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
            yield self.declared("const char *const", "texts", map(quoted, ["", *model.classes]))
            yield "/* The index -1, for no class, gives an empty text. */"
            yield f"static const char *const *const {name}_classes = {name}_texts + 1;"

    def declared(self, kind: str, what: str, items: Any) -> str:
        items = list(items) or ["0"]
        rows = (", ".join(items[start : start + 5]) for start in range(0, len(items), 5))
        return f"\nstatic {kind} {self.name}_{what}[] = {{\n    " + ",\n    ".join(rows) + "\n};"

    def number(self, value: float) -> str:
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

    def array(self, what: str, values: Array) -> str:
        is_index = values.dtype.kind in "iu"
        self._check_size(values.size)
        self.count += values.size
        self.size += values.size * (4 if is_index else self.dtype.itemsize)
        items = map(str if is_index else self.number, values.ravel().tolist())
        self.arrays.append(self.declared("const int32_t" if is_index else f"const {self.real}", what, items))
        return f"{self.name}_{what}"

    def function(self, signature: str, lines: list[str]) -> str:
        return f"\nstatic inline {signature}\n{{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"

    def _value(self) -> Iterator[str]:
        """The comparison of a row with vector v. `empty` is the sum for a vector of zeros."""
        name, real, kernel = self.name, self.real, self.model.kernel
        vectors = sp.csr_matrix(self.plan.vectors, dtype=float, copy=True)
        vectors.sum_duplicates()
        self._check_size(vectors.nnz + (self.plan.factors.size if kernel else 0))
        settings = {key: f"({self.number(float(getattr(kernel, key, 0)))})" for key in ("gamma", "coef0", "degree")}
        term, value = (
            each.format(f=self.f, name=name, **settings) for each in _KERNELS[kernel.name if kernel else "linear"]
        )
        if kernel and kernel.name == "tanimoto":
            self.array("totals", np.ravel(vectors.sum(axis=1)))
        if vectors.nnz < _SPARSE * np.prod(vectors.shape, dtype=float):
            starts, columns = self.array("starts", vectors.indptr), self.array("columns", vectors.indices)
            a, b = f"x[{columns}[j]]", f"{self.array('vectors', vectors.data)}[j]"
            entry = f"{name}_term({a}, {b}) - {name}_term({a}, 0)"
            loop = [
                f"{real} sum = empty;",
                f"for (long j = {starts}[v]; j < {starts}[v + 1]; j++)",
                f"    sum += {entry};",
            ]
            if term != _KERNELS["linear"][0]:
                stored = f"j < {starts}[v + 1] && {columns}[j] == column"
                loop += [
                    f"if (sum < {self.number(_CANCELLED)} * empty) {{ /* Digits have cancelled. */\n    sum = 0;",
                    f"    for (long column = 0, j = {starts}[v]; column < {name}_N_INPUTS; column++)",
                    f"        sum += {name}_term(x[column], {stored} ? {name}_vectors[j++] : 0);\n}}",
                ]
        else:
            entry = f"{name}_term(x[j], {self.array('vectors', as_dense(vectors))}[v * {name}_N_INPUTS + j])"
            loop = [
                f"{real} sum = 0;",
                "(void) empty;",
                f"for (long j = 0; j < {name}_N_INPUTS; j++)",
                f"    sum += {entry};",
            ]
        yield self.function(f"{real} {name}_term({real} a, {real} b)", [f"return {term};"])
        yield self.function(f"{real} {name}_value(const {real} *x, long v, {real} empty)", [*loop, f"return {value};"])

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
                    shift, scale = self.array(f"centre{number}", centre), self.array(f"factor{number}", factor)
                    yield f"{each} z[j] = (z[j] - {shift}[j]) * {scale}[j];"
                case Fill(values):
                    yield f"{each} z[j] = isnan(z[j]) ? {self.array(f'fill{number}', values)}[j] : z[j];"
                case Clip(low, high):
                    least, most = self.number(low), self.number(high)  # fmin and fmax would swallow NaN.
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
        factors = self.model.kernel and self.array("factors", plan.factors.T)
        if self.model.kernel is None:
            lines += ["    out[v] = value;"]
        elif plan.is_by_class:
            k, groups = self.model.n_classes, np.arange(self.model.n_classes).repeat(self.model.support_counts)
            lines += [
                f"    for (long line = 0; line < {k - 1}; line++) {{",
                f"        const long own = {self.array('groups', groups)}[v];",
                "        const long first = line < own ? line : own, second = line < own ? own : line + 1;",
                f"        const long pair = first * ({2 * k - 3} - first) / 2 + second - 1;",
                f"        out[pair] += {factors}[v * {k - 1} + line] * value;",
                "    }",
            ]
        else:
            lines += [f"    for (long t = 0; t < {count}; t++) out[t] += {factors}[v * {count} + t] * value;"]
        lines += [
            "}",
            f"for (long t = 0; t < {count}; t++) out[t] += {self.array('intercepts', plan.intercepts)}[t];",
        ]
        lines += [
            f"for (long t = 0; t < {count}; t++) is_refused |= isnan(out[t]) != 0;",
            f"for (long t = 0; t < {count} && is_refused; t++) out[t] = NAN;",
        ]
        yield self.function(f"void {name}_hyperplanes(const {real} *x, {real} *out)", lines)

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
            yield self.function(f"void {name}_votes(const {real} *x, {real} *out)", votes)
        source = "votes" if self.plan.shows_votes else "hyperplanes"
        yield self.function(f"void {name}_scores(const {real} *x, {real} *out)", [f"{name}_{source}(x, out);"])

    def sigmoid(self, value: str) -> str:
        return f"1 / (1 + exp{self.f}(-({value})))"

    def normalised(self) -> Iterator[str]:
        """Shares that are all zero become equal."""
        each = f"for (int c = 0; c < {self.model.n_classes}; c++)"
        yield f"{self.real} total = 0;\n{each} total += out[c];"
        yield f"{each} out[c] = total == 0 ? ({self.real}) 1 / {self.model.n_classes} : out[c] / total;"

    def softmax(self) -> Iterator[str]:
        each = f"for (int c = 0; c < {self.model.n_classes}; c++)"
        yield f"{self.real} top = out[0];\n{each} top = out[c] > top ? out[c] : top;"
        yield f"{each} out[c] = exp{self.f}(out[c] - top);"
        yield from self.normalised()

    def _probabilities(self) -> Iterator[str]:
        """As in `_models/links.py`."""
        model, count, k, table = self.model, len(self.plan.intercepts), self.model.n_classes, self.model.calibration
        each, terms = f"for (long t = 0; t < {count}; t++)", "" if table is None else self.array("calibration", table)
        yield f"{self.real} s[{count}];\n{self.name}_hyperplanes(x, s);"
        if model.link == Link.PLATT:
            yield f"{each} s[t] = {terms}[2 * t] * s[t] + {terms}[2 * t + 1];"
        if model.has_two_classes:
            yield f"out[0] = {self.sigmoid('-s[0]')};\nout[1] = {self.sigmoid('s[0]')};"
        elif model.has_labels:
            yield f"{each} out[t] = {self.sigmoid('s[t]')};"
        elif model.link == Link.PLATT:
            yield from self._coupled()
        else:
            if model.link == Link.MAPPED_SOFTMAX:
                yield f"{each} {{\n    out[t] = {terms}[t * {k + 1} + {k}];"
                yield f"    for (long c = 0; c < {k}; c++) out[t] += {terms}[t * {k + 1} + c] * s[c];\n}}"
            elif model.link == Link.SIGMOIDS:
                yield f"{each} out[t] = fmin{self.f}(s[t], 0) - log1p{self.f}(exp{self.f}(-fabs{self.f}(s[t])));"
            else:
                yield f"{each} out[t] = s[t];"
            yield from self.softmax()

    def _coupled(self) -> Iterator[str]:
        """The system is positive definite, so elimination needs no pivots."""
        k, real = self.model.n_classes, self.real
        each = f"for (int i = 0; i < {k}; i++)"
        yield f"{real} a[{k}][{k}];\n{each} out[i] = a[i][i] = 1;"
        yield f"for (int i = 0, t = 0; i < {k}; i++)\n    for (int j = i + 1; j < {k}; j++, t++) {{"
        yield f"        const {real} odds = s[t] < -16 ? -16 : s[t] > 16 ? 16 : s[t];"
        yield f"        const {real} won = {self.sigmoid('odds')}, lost = {self.sigmoid('-odds')};"
        yield "        a[i][j] = a[j][i] = 1 - won * lost;"
        yield "        a[i][i] += lost * lost;\n        a[j][j] += won * won;\n    }"
        yield f"for (int p = 0; p < {k}; p++)\n    {each} {{"
        yield f"        const {real} factor = i == p ? 0 : a[i][p] / a[p][p];"
        yield f"        for (int j = 0; j < {k}; j++) a[i][j] -= factor * a[p][j];"
        yield "        out[i] -= factor * out[p];\n    }"
        yield f"{each} out[i] = out[i] / a[i][i] < {self.number(1e-15)} ? {self.number(1e-15)} : out[i] / a[i][i];"
        yield from self.normalised()

    def largest(self, count: int) -> str:
        return f"int best = 0;\nfor (int c = 1; c < {count}; c++) best = out[c] > out[best] ? c : best;\nreturn best;"

    def predict(self, source: str, count: int, ending: str) -> str:
        name, real, is_value = self.name, self.real, self.model.rule == Rule.VALUE
        lines = [f"{real} out[{count}];\n{name}_{source}(x, out);"]
        lines += [] if is_value else [f"if (isnan(out[0])) return {name}_NO_CLASS;"]
        return self.function(f"{real if is_value else 'int'} {name}_predict(const {real} *x)", [*lines, ending])

    def own_predict(self) -> Iterator[str]:
        model, count = self.model, self.model.n_classes if self.model.n_classes > 2 else 1
        ending = self.largest(count) if count > 1 else f"return out[0] > {self.number(self.plan.cut)};"
        if self.plan.handicaps is not None:
            handicaps = self.array("handicaps", self.plan.handicaps)
            ending = f"for (int c = 0; c < {count}; c++) out[c] += {handicaps}[c];\n{ending}"
        ending = {Rule.VALUE: "return out[0];", Rule.NOVELTY: "return out[0] >= 0 ? 1 : -1;"}.get(model.rule, ending)
        if not model.has_labels:
            yield self.predict("votes" if model.has_pairs else "hyperplanes", count, ending)

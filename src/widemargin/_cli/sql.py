"""A linear model as one SELECT. Names and categories are only ever quoted, and no text goes into a comment."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from widemargin._cli.reading.datasets import spelled
from widemargin._core.inputs import folded
from widemargin._exports.plan import Fill, Plan, Scale
from widemargin._models.dual_table import pairs_of
from widemargin._models.model import Rule
from widemargin._tables.amounts import MISSING, amount_of
from widemargin._tables.dates import is_date
from widemargin._tables.habits import Habits
from widemargin._tables.placeholders import placeholders_beyond
from widemargin._tables.spellings import answer_of, usual_spellings

# SQLite takes 2,000 columns in a result, and copies a subquery's terms into each place that uses them.
_MOST_COLUMNS, _MOST_CLASSES = 1900, 30
# So many of a column's categories are tried as dates.
_SOME = 3
# The usual spellings, in lower case, of what the command reads as a gap, as not detected, and as an answer.
_BLANKS = "-", "--", ".", "n.a.", "none", "missing", "unknown"
_ERRORS = "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"
_UNDETECTED = (
    "nd",
    "n.d.",
    "n/d",
    "bdl",
    "<dl",
    "lod",
    "<lod",
    "loq",
    "<loq",
    "blq",
    "bql",
    "not detected",
    "undetected",
)
_ANSWERS = "yes", "y", "true", "t", "1", "1.0", "no", "n", "false", "f", "0", "0.0"
_SPACES, _DIGITS = " \t\n\xa0", "'0123456789'"
_NINES = np.outer([-1, 1], 10.0 ** np.arange(2, 8) - 1).ravel()
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def query_of(plan: Plan, memo: dict[str, Any], table: str, identifiers: Sequence[str]) -> tuple[str, list[str]]:
    """The query, and the columns that it reads."""
    names, encoder, habits = _checked_columns(plan, Habits.of(memo)), plan.encoder, Habits.of(memo)
    if taken := next((each for each in identifiers if each.lower() in ("prediction", "score", "probability")), None):
        raise ValueError(f"--id {taken} would clash with the query's own column of that name.")
    weights, intercepts = plan.in_own_units()
    outputs = encoder.outputs() if encoder else [(name, name) for name in names]
    numeric, fills = encoder.numeric if encoder else names, plan.fillings()
    texts, cells, terms = list[str](), list[str](), [[_number(b)] for b in intercepts]

    def add(cell: str, factors: Iterable[float]) -> None:
        cells.append(f"{cell} AS v{len(cells)}")
        for own, factor in zip(terms, factors, strict=True):
            own.append(f"{_number(factor)} * v{len(cells) - 1}")

    for place, name in enumerate(numeric):
        texts.append(f"{_digits(name, habits)} AS c{place}")
        read = partial(_reading, f"c{place}", name, habits, (encoder.placeholders or {}).get(name) if encoder else [])
        add(read(_number(fills[place]), None), weights[:, place])
        if encoder and place in encoder.flagged:
            add(read("1", "0"), weights[:, outputs.index((name, f"{name}=(missing)"))])
    for name, known in zip(encoder.categorical, encoder.categories_, strict=True) if encoder else ():
        assert encoder is not None
        places = [place for place, (column, _) in enumerate(outputs) if column == name]
        shown, text = [each for each in known if each != encoder.references.get(name)], _trimmed(name)
        texts.append(f"REPLACE({text if name in encoder.cased else f'LOWER({text})'}, '  ', ' ') AS c{len(texts)}")
        cells.append(f"{_category(f'c{len(texts) - 1}', known, shown, name in encoder.cased, habits)} AS v{len(cells)}")
        for own, w in zip(terms, weights[:, places], strict=True):
            cases = "".join(f" WHEN {code} THEN {_number(each)}" for code, each in enumerate(w))
            own.append(f"CASE v{len(cells) - 1} WHEN -1 THEN 0{cases} END")

    carried = [f"k{place}" for place in range(len(identifiers))]
    first = [*(f"t.{_name(name)} AS {key}" for name, key in zip(identifiers, carried, strict=True)), *texts]
    query = _select(first, f"{'.'.join(map(_name, table.split('.')))} AS t")
    scores, (*stages, last) = [f"{_sum(own)} AS s{k}" for k, own in enumerate(terms)], list(_decision(plan, memo))
    for depth, stage in enumerate([cells, scores, *stages]):
        query = _select([*carried, *stage], f"({query}) AS q{depth}")
    named = [f"{key} AS {_name(name)}" for name, key in zip(identifiers, carried, strict=True)]
    return _select([*named, *last], f"({query}) AS scored") + "\n", names


def _checked_columns(plan: Plan, habits: Habits) -> list[str]:
    names = list(plan.encoder.names) if plan.encoder else plan.input_names
    if plan.model.kernel is not None or plan.model.has_labels or not names:
        raise ValueError("SQL needs a linear model that was fitted on a table, with one answer for each row.")
    if other := next((step for step in plan.steps if not isinstance(step, Scale | Fill)), None):
        raise ValueError(f"SQL cannot hold this model's step {type(other).__name__}. Export ONNX or C.")
    if (
        len(names) + len(plan.encoder.flagged if plan.encoder else ()) > _MOST_COLUMNS
        or plan.model.n_classes > _MOST_CLASSES
    ):
        raise ValueError(f"SQL takes at most {_MOST_COLUMNS:,} columns and {_MOST_CLASSES} classes. Export ONNX or C.")
    for name in names:
        if unit := habits.units.get(name):
            raise ValueError(
                f"SQL cannot read column {name!r}, whose cells have a unit ({unit}). Fit on plain numbers."
            )
        if name in habits.twins:
            raise ValueError(f"SQL cannot tell column {name!r} from one that differs only in letter case. Rename it.")
    for name, known in zip(plan.encoder.categorical, plan.encoder.categories_, strict=True) if plan.encoder else ():
        if any(is_date(each) and not re.fullmatch(r"\d{4}-\d\d(-\d\d)?", each) for each in known[:_SOME]):
            raise ValueError(
                f"SQL cannot match the dates in column {name!r}. Write them as in 2024-12-31, and fit again."
            )
    return names


def _trimmed(name: str) -> str:
    return f"COALESCE(TRIM(CAST(t.{_name(name)} AS TEXT), '{_SPACES}'), '')"


def _digits(name: str, habits: Habits) -> str:
    """A cell of a numeric column as text, whatever its type: without the sign of a limit, and with a decimal point."""
    text = f"LTRIM(LOWER({_trimmed(name)}), '<>= ')"
    if habits.marks.get(name) == ",":
        return f"CASE WHEN {text} LIKE '%,%' THEN REPLACE(REPLACE({text}, '.', ''), ',', '.') ELSE {text} END"
    if name in habits.marks and habits.sizes.get(name, 0) >= 1000:
        return f"CASE WHEN {text} || '.' LIKE '%,___.%' THEN REPLACE({text}, ',', '') ELSE {text} END"
    return text


def _reading(cell: str, name: str, habits: Habits, codes: Sequence[float] | None, gap: str, rest: str | None) -> str:
    """`gap` for a gap, and otherwise `rest` or the number. Other text, which SQLite would take for 0, gives NULL."""
    cases = [(_is_among(cell, [*MISSING, *_BLANKS, *_ERRORS, *map(str.lower, habits.missing)]), gap)]
    cases.append((_is_among(cell, _UNDETECTED), rest or _number(habits.floors[name]) if name in habits.floors else gap))
    for answer in (True, False) if habits.sizes.get(name) == 1 else ():
        cases.append((_is_among(cell, (each for each in _ANSWERS if answer_of(each) is answer)), rest or f"{answer:d}"))
    exponent = f"RTRIM(LTRIM(LTRIM(LTRIM(LTRIM({cell}, '+-'), {_DIGITS}), '.'), {_DIGITS}), {_DIGITS})"
    slips = (
        f"RTRIM({cell}, 'e+-') <> {cell} OR LTRIM({cell}, '+-.') LIKE 'e%' OR {cell} LIKE '%..%' OR {cell} LIKE '--%'"
    )
    cases.append((f"{exponent} NOT IN ('', 'e', 'e+', 'e-') OR {slips}", "NULL"))
    if codes != [] and name in habits.ranges:
        codes = [*(codes or ()), *placeholders_beyond(_NINES, *habits.ranges[name])]
    codes = [*(codes or ()), *(value for word in habits.missing if not math.isnan(value := amount_of(word).with_point))]
    number = f"CAST({cell} AS DOUBLE PRECISION)"
    cases.append((f"ABS({number}) > 1e150", "NULL"))
    cases += [(f"{number} IN ({', '.join(map(_number, dict.fromkeys(codes)))})", gap)] * bool(codes)
    return f"CASE{''.join(f' WHEN {test} THEN {result}' for test, result in cases)} ELSE {rest or number} END"


def _is_among(cell: str, words: Iterable[str]) -> str:
    """One string in place of a list, for each of whose items DuckDB would set aside a vector."""
    return f"{_text('|'.join(['', *dict.fromkeys(words), '']))} LIKE '%|' || {cell} || '|%'"


def _category(cell: str, known: list[str], shown: list[str], is_cased: bool, habits: Habits) -> str:
    """A cell's place in `shown`, or -1. SQLite lowers only ASCII, so other letters are listed in their usual cases."""
    forms: list[Callable[[str], str]] = [str] if is_cased else [str, str.lower, str.upper, str.title, str.capitalize]
    spellings = [form(each) + end for each in known for form in forms for end in ("", ".")] + [*_ANSWERS]
    spellings += [f"{int(each)}{end}" for each in known if each.isascii() and each.isdecimal() for end in ("", ".0")]
    meant = usual_spellings(Counter(spellings), known, str if is_cased else folded, True)
    gaps = [*MISSING, *_ERRORS, *habits.missing]
    meant = {form(gap): "" for gap in gaps for form in (str, str.upper, str.title)} | meant
    keys: dict[str, dict[str, None]] = {each: {} for each in shown}
    by_key = {
        (each if is_cased else each.translate(_ASCII_LOWER)).replace("  ", " "): own for each, own in meant.items()
    }
    for each in known:  # How DuckDB lowers a dotted capital, and how a typed column shows 1.50.
        by_key.setdefault(each if is_cased else each.replace("İ", "i").lower(), each)
        if re.fullmatch(r"-?\d*\.\d+", each):
            by_key.setdefault(repr(float(each)), each)
    for key, category in by_key.items():
        keys.get(category, {})[key] = None
    cases = "".join(f" WHEN {_text(key)} THEN {code}" for code, each in enumerate(shown) for key in keys[each])
    return f"CASE {cell}{cases} ELSE -1 END" if cases else "-1"


def _decision(plan: Plan, memo: dict[str, Any]) -> Iterator[list[str]]:
    """The stages that lead from the scores s0, s1, ... to the result."""
    model = plan.model
    if model.rule == Rule.VALUE:
        yield ["s0 AS prediction", "s0 AS score"]
        return
    if model.rule == Rule.NOVELTY:
        yield ["CASE WHEN s0 >= 0 THEN 1 WHEN s0 < 0 THEN -1 END AS prediction", "s0 AS score"]
        return
    texts, classes = spelled(model.classes, memo), range(model.n_classes)
    are_numbers = np.asarray(model.classes).dtype.kind != "O" and all(
        re.fullmatch(r"0|-?[1-9]\d{0,14}", each) for each in texts
    )
    labels = texts if are_numbers else [*map(_text, texts)]
    if model.has_two_classes:
        cut, (slope, offset) = _number(plan.cut), (1, 0) if model.calibration is None else model.calibration[0]
        odds = f"{_number(slope)} * s0 + {_number(offset)}"
        probability = [f"CASE WHEN {odds} < -700 THEN 0 ELSE 1 / (1 + EXP(-({odds}))) END AS probability"]
        prediction = f"CASE WHEN s0 > {cut} THEN {labels[1]} WHEN s0 <= {cut} THEN {labels[0]} END AS prediction"
        yield [prediction, "s0 AS score", *(probability if model.link else [])]
        return
    if model.has_pairs:  # As `votes_of`.
        sides = [
            [
                (t, c == first)
                for t, (first, second) in enumerate(zip(*pairs_of(len(texts)), strict=True))
                if c in (first, second)
            ]
            for c in classes
        ]
        votes = [
            _sum([f"CASE WHEN s{t} {'>=' if wins else '<'} 0 THEN 1 ELSE 0 END" for t, wins in own]) for own in sides
        ]
        sums = [_sum([f"s{t}" if wins else f"(-s{t})" for t, wins in own]) for own in sides]
        yield [f"{votes[c]} + {sums[c]} / (3 * (ABS({sums[c]}) + 1)) AS s{c}" for c in classes]
    handicaps = np.zeros(len(texts)) if plan.handicaps is None else plan.handicaps
    ranked = [f"s{c} + {_number(handicaps[c])}" if handicaps.any() else f"s{c}" for c in classes]
    leads = [" AND ".join(f"{ranked[c]} >= {other}" for other in ranked[c + 1 :] or ranked[c:]) for c in classes]
    for_each = {"prediction": labels, "score": [f"s{c}" for c in classes]}
    yield [
        f"CASE{''.join(f' WHEN {lead} THEN {each}' for lead, each in zip(leads, own, strict=True))} END AS {name}"
        for name, own in for_each.items()
    ]


def _select(columns: Sequence[str], source: str) -> str:
    return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"


def _sum(terms: Sequence[str]) -> str:
    """By halves, since databases limit the depth of an expression."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if len(terms) > 8 else f"({' + '.join(terms)})"


def _number(value: float) -> str:
    """With an exponent, which makes it a double and not a decimal."""
    return "NULL" if math.isnan(value) else f"({np.format_float_scientific(value, trim='0')})"


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold {text!r}, which has a NUL character.")
    return quote + text.replace(quote, 2 * quote) + quote


def _name(name: str) -> str:
    return _quoted(name, '"')


def _text(text: str) -> str:
    return _quoted(text, "'")

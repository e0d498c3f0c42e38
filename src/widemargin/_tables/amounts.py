"""The grammar of numbers as people type them: with a currency or a unit, as a limit of detection, or as a duration."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from widemargin._core.types import Array, Floats

# What a cell's number does not show. An EMPTY cell has no value in any column, and a BLANK one in a column of numbers.
EMPTY, BLANK, UNDETECTED, LIMIT, PERCENT, UNIT, LEADING_ZERO, TWO_PARTS = (1 << bit for bit in range(8))
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null")
# The unit of a duration or a time of day.
HOURS = "hours"
HOURS_IN = {
    **dict.fromkeys(["d", "day", "days"], 24.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", HOURS], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 1 / 60),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1 / 3600),
}

_CURRENCY = (
    r"(?:[A-Z]{0,2}[$]|[¢-¥\u20a0-\u20c0]|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW"
    r"|RUB|TRY|SGD|HKD|Rs\.?|kr\.?|Fr\.)"
)
_UNIT = (
    r'["″]|(?:sq\.? |square |cu\.? |fl\.? |per |/ ?)?(?:[^\W\d_]|°)[^\s\d()]{0,11}'
    r"(?:[23]|(?<=/)[\d.]+ ?[^\W\d_]+[23]?)?"
)
_AMOUNT = re.compile(
    rf"(?P<limit>[<>]=?|[≤≥~])? ?(?P<open>\()?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY})? ?(?P<inner>[-(])? ?"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?[.,]?|[.,]\d+)(?P<power>[eE][-+]?\d+)?(?P<minus>-(?= |$))?(?P<close>\))? ?"
    rf"(?P<unit>{_CURRENCY}|%|{_UNIT})?(?P<last>\))?"
)
_SPAN = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(HOURS_IN, key=len, reverse=True))})")
_DURATION = re.compile(
    rf"(?P<minus>-)?(?:pt?)?(?P<spans>(?:{_SPAN.pattern}[,t]? ?)*)"
    r"(?P<clock>\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?|\d\d?(?= ?[ap]))? ?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZERO = re.compile(rf"{_CURRENCY} ?-+\?*|-+ ?{_CURRENCY}")
# How spreadsheets keep a number as text, and the dash that stands for no cents.
_WRAPPING = re.compile(r"""^'|^="(.*)"$|(?<=\d)[.,]-+(?= |$)""")
ERROR = re.compile(r"(?i)#(?:[^\W\d]|[/0¡¿])+[!?]|#(n/[adb]|nv|getting_data)|#{3,}|err:\d+")
_BLANK = re.compile(rf"{ERROR.pattern}|-+|\.|#[a-z/0_]*|n\.? ?a\.?|none|missing|unknown")
_UNDETECTED = re.compile(
    r"(?i)<? ?(n[./]? ?d|b\.?d\.?l|b?l?lo[dq]|blq|bql|bld)\.?|< ?(m?dl|m?rl|ld|lq)|(not |non-?|un)detect(ed|able)?"
    r"|below (the )?(lo[dq]|detection( limit)?|limit)"
)
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2019": "'"})
_PLAIN |= {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # The full-width forms.
_PLAIN |= dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"), "")  # Invisible, from pasting.
_SIGNS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥"}
_LONGEST = 400
# Nearly all numbers are bare: whole; or with a point or a comma, which may also stand between thousands.
_BARE = re.compile(
    r"-?(?:([1-9]\d*|0)|([1-9]\d{0,2}\.\d{3})|([1-9]\d{0,2},\d{3})|(?:[1-9]\d*|0)(?:(\.\d+)|(,\d+))(?:[eE][-+]\d+)?)",
    re.ASCII,
)
# For each of those forms, the factors on its value that give it under a decimal point and under a decimal comma.
_FACTORS = np.array([[0, 0], [1, 1], [1, 1000], [1000, 1], [1, np.nan], [np.nan, 1]])


class Amount(NamedTuple):
    """The number under a decimal point and under a decimal comma, or NaN where the cell does not allow that."""

    with_point: float = math.nan
    with_comma: float = math.nan
    marks: int = 0
    unit: str = ""


def read_cells(cells: Sequence[str]) -> tuple[Floats, Array]:
    """The two numbers and the marks that `amount_of` gives each cell. Bare numbers are converted in bulk."""
    forms = np.array([found.lastindex if found else 0 for found in map(_BARE.fullmatch, cells)], dtype=np.intp)
    numbers, marks, is_bare = np.empty((2, len(cells))), np.zeros(len(cells), np.uint8), forms > 0
    values = np.array(" ".join(compress(cells, is_bare.tolist())).replace(",", ".").split(), dtype=np.float64)
    factors = _FACTORS[forms[is_bare]].T
    numbers[:, is_bare] = np.where(factors > 1, (factors * values).round(), factors * values)
    if others := [amount_of(cell)[:3] for cell in compress(cells, (~is_bare).tolist())]:
        *numbers[:, ~is_bare], marks[~is_bare] = np.transpose(others)
    return numbers, marks


@lru_cache(2**14)
def amount_of(text: str) -> Amount:
    if len(text) > _LONGEST or text.lower() in MISSING:
        return Amount(marks=EMPTY * (len(text) <= _LONGEST))
    text = _WRAPPING.sub(r"\1", " ".join(text.translate(_PLAIN).split()))
    if _UNDETECTED.fullmatch(text) or _BLANK.fullmatch(text):
        return Amount(marks=UNDETECTED if _UNDETECTED.fullmatch(text) else BLANK)
    if _ZERO.fullmatch(text):
        return Amount(0.0, 0.0)
    if duration := _duration(text.lower()):
        return duration
    if not (found := _AMOUNT.fullmatch(text)) or text.count("(") != text.count(")"):
        return Amount()
    sign = -1 if "(" in text or "-" in (found["sign"], found["inner"], found["minus"]) else 1
    point, comma = (sign * _number(found["digits"], found["power"] or "", *marks) for marks in (".,", ",."))
    if math.isnan(point) and math.isnan(comma):
        return Amount()
    unit = (found["currency"] or "") + (found["unit"] or "")
    marks = LIMIT * bool(found["limit"]) | (PERCENT if unit == "%" else UNIT * bool(unit))
    return Amount(point, comma, marks | LEADING_ZERO * bool(re.fullmatch(r"0\d+(\.\d+)?", text)), unit.casefold())


def _duration(text: str) -> Amount | None:
    """A lone span, such as 5 m, is left to be a number with its unit."""
    if not (found := _DURATION.fullmatch(text)):
        return None
    spans, clock = _SPAN.findall(found["spans"]), found["clock"].split(":") if found["clock"] else []
    if not (len(clock) > 1 or (clock and found["half"]) or len(spans) + text.startswith("pt") > 1):
        return None
    hours = sum(float(part) / 60**place for place, part in enumerate(clock))
    hours = hours % 12 + 12 * (found["half"] == "p") if found["half"] else hours
    whole = sum(float(count) * HOURS_IN[unit] for count, unit in spans)
    hours = hours + whole if not found["minus"] else hours - whole if spans else -hours  # As in -1 day, 4:00:00.
    return Amount(hours, hours, UNIT | TWO_PARTS * (len(clock) == 2 and not (spans or found["half"])), HOURS)


def unit_key(unit: str) -> str:
    """The same for USD and $, and for year and years."""
    return _SIGNS.get(unit) or re.sub(r"(?<=[a-z]{2})s?\.?$", "", unit)


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit, re.IGNORECASE))


def _number(digits: str, power: str, mark: str, other: str) -> float:
    """Groups have three digits or, as in India, two before the last."""
    whole, _, fraction = digits.partition(mark)
    is_grouped = re.fullmatch(rf"\d*|[1-9]\d{{0,2}}([{other}' ]\d{{2,3}})*[{other}' ]\d{{3}}", whole)
    if not (is_grouped and re.fullmatch(r"\d*", fraction)):
        return math.nan
    return float(f"0{''.join(filter(str.isdecimal, whole))}.{fraction}0{power}")

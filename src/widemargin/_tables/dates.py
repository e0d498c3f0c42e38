"""Dates, which dateutil reads."""

import re
from datetime import datetime
from functools import lru_cache

import numpy as np
from dateutil.parser import parse

from widemargin._core.types import Floats

# As spreadsheets count days: from 1910 to 2060, and from 2000 to 2035.
_DAYS, _RECENT_DAYS = (3654, 58441), (36526, 49310)
# dateutil also takes a band such as 10-49. A date has three numbers, or a year, or a month's name beside a number.
_ENOUGH = re.compile(r"\d[-/.]\d+[-/.]\d|\b(19|20)\d\d\b|\d\W*[a-z]{3}|[a-z]{3}\W*\d", re.IGNORECASE)
_LONGEST = 60


def moment(text: str, is_day_first: bool) -> datetime | None:
    """None also if only the other order of day and month makes sense of it."""
    first = re.match(r"(\d\d?)[-/.]\d\d?[-/.]\d", text)
    found = _parsed(text, is_day_first and bool(first), 1)
    return None if found and first and int(first[1]) != (found.day if is_day_first else found.month) else found


def is_date(text: str) -> bool:
    """A text without a month would take that of the default."""
    first, second = (_parsed(text, False, month) if _ENOUGH.search(text) else None for month in (1, 3))
    return first is not None and first == second


@lru_cache(2**14)
def _parsed(text: str, is_day_first: bool, usual_month: int) -> datetime | None:
    try:
        usual = datetime(2000, usual_month, 1)
        return parse(text, default=usual, dayfirst=is_day_first, ignoretz=True) if len(text) <= _LONGEST else None
    except (ValueError, ArithmeticError):
        return None


def are_day_numbers(values: Floats, is_named: bool) -> bool:
    """Whether they look like dates that lost their format, as 45292 and 20240101 do. Without a name, it takes more."""
    low, high = _DAYS if is_named else _RECENT_DAYS
    if values.min() > 19e6 and values.max() < 21e6:
        return bool(np.isin(values // 100 % 100, range(1, 13)).all() and np.isin(values % 100, range(1, 32)).all())
    return bool(low <= values.min() and 20_000 < values.max() <= high and (is_named or (values % 10).any()))

"""Telling the columns that are nothing to learn from, as they stand: identifiers, dates and free text."""

import re
from collections import Counter

import numpy as np

from widemargin._core.types import Array, Floats
from widemargin._tables.dates import are_day_numbers, is_date
from widemargin._tables.names import is_date_name, is_identifier_name, may_be_identifier_name

IDENTIFIER, DATES, FREE_TEXT = "an identifier", "dates", "free text"
# With more different values than this, a column is not a few codes.
FEW_CODES = 12
# So many of a column's different texts are tried as dates.
_TRIED_AS_DATES = 100


def why_useless(name: str, values: Array, has_unit: bool) -> str | None:
    """`values` are those that are not missing."""
    if len(values) == 0:
        return "empty"
    return _of_texts(name, Counter(values.tolist())) if values.dtype == object else _of_numbers(name, values, has_unit)


def _are_varied(n_distinct: int, n_values: int) -> bool:
    return n_distinct > FEW_CODES or n_distinct > 0.9 * n_values


def _of_numbers(name: str, values: Floats, has_unit: bool) -> str | None:
    if is_date_name(name) and are_day_numbers(values, is_named=True):
        return DATES
    if has_unit:
        return None
    if (values % 1).any():  # In 101.1, 101.2, 102.1 and 102.2 the fraction numbers the replicates.
        n_stems, n_ends = len(np.unique(values // 1)), len(np.unique((values % 1).round(6)))
        is_grid = len(np.unique(values)) == len(values) >= 0.8 * n_stems * n_ends
        return IDENTIFIER if is_grid and is_identifier_name(name) else None
    steps, n_distinct = np.diff(values), len(np.unique(values))
    is_start = values[0] in (0, 1) or (values[0] > 1000 and not 1500 < values[0] < 2100)
    if len(values) >= 20 and is_start and (steps == 1).all():
        return IDENTIFIER
    is_numbering = (steps >= 0).all() or (n_distinct == len(values) and np.ptp(values) < 2 * n_distinct)
    is_named = is_identifier_name(name) or (is_numbering and may_be_identifier_name(name))
    return IDENTIFIER if is_named and _are_varied(n_distinct, len(values)) else None


def _of_texts(name: str, counts: Counter[str]) -> str | None:
    tried, n_values = dict(counts.most_common(_TRIED_AS_DATES)), counts.total()
    dated = [count for text, count in tried.items() if is_date(text)]
    if 2 * len(dated) > len(tried) or 2 * sum(dated) > sum(tried.values()):
        return DATES
    if len(counts) > FEW_CODES and all(re.fullmatch(r"\d{2,3} ?/ ?\d{2,3}", text) for text in tried):
        return "two numbers in each cell, which need a column each"
    words, is_named = sum(len(text.split()) for text in counts) / len(counts), is_identifier_name(name)
    is_named |= words <= 2 and may_be_identifier_name(name)
    is_varied = len(counts) > max(20, n_values / 2) or len(counts) == n_values >= 8
    if is_varied or (is_named and _are_varied(len(counts), n_values)) or (words > 6 and len(counts) > 50):
        return FREE_TEXT if words > 2 and not is_named else IDENTIFIER
    is_serial = len(counts) > 20 and len({re.sub(r"\d{3,}", "0", text) for text in counts}) == 1
    return IDENTIFIER if is_serial and n_values < 20 * len(counts) else None

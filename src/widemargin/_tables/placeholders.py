"""Numbers such as -999, which an instrument or a clerk writes where there is no measurement."""

import re

import numpy as np

from widemargin._core.types import Floats
from widemargin._tables.kinds import FEW_CODES

_NINES, _ROUND = re.compile(r"-?(9{2,}[789]?|8{3,}|7{3,})(\.9+)?"), re.compile(r"-\d0*")
# A column may have a few codes side by side, such as 998 and 999. Its thinning out is judged on so many values.
_MOST, _NEIGHBOURS = 3, 10
_ENDS = (slice(_MOST), 0), (slice(-_MOST, None), -1)


def placeholders_in(values: Floats) -> list[float]:
    """The values that are repeated far outside the range of the rest. Zero is never one."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 3 or not any(counts[end].max() > 1 or _is_usual(distinct[end][place]) for end, place in _ENDS):
        return []
    for n_low, n_high in sorted(np.ndindex(_MOST + 1, _MOST + 1), key=sum, reverse=True)[:-1]:
        end = len(distinct) - n_high
        ends, rest = np.r_[:n_low, end : len(distinct)], distinct[n_low : max(end, 0)]
        if len(rest) > 1 and all(_stands_apart(distinct[place], counts[place], rest) for place in ends):
            return distinct[ends].tolist()
    return []


def _stands_apart(value: float, count: int, rest: Floats) -> bool:
    """The more a number looks like a code, the less far out it need be."""
    if value == 0 or (count < 2 and not (_is_usual(value) and len(rest) > FEW_CODES)):
        return False
    nearest = rest[:_NEIGHBOURS] if value < rest[0] else rest[: -_NEIGHBOURS - 1 : -1]
    gap, width, text = abs(value - nearest[0]), rest[-1] - rest[0], _text(value)
    if count < 2:
        return bool(gap > 3 * width)
    if not (_NINES.fullmatch(text) or _ROUND.fullmatch(text)):
        return bool(len(rest) > FEW_CODES and count > 2 and gap > 10 * width)
    if len(rest) <= FEW_CODES:
        is_price = value > 0 and width > 2 * FEW_CODES  # Beside 19 and 49, a 999 is one more tier.
        return bool(gap > 5 * width and len(text) > 1 + (value < 0) * (rest[0] < 0) and not is_price)
    return bool(gap > 3 * np.ptp(nearest) and (gap > width / 2 or value < 0 <= rest[0]))


def placeholders_beyond(values: Floats, low: float, high: float) -> list[float]:
    """In new rows, even one such as 9999 is a placeholder if it is far outside the range of the training rows."""
    is_far = (np.maximum(low - values, values - high) > high - low) | ((values < 0) & (low >= 0))
    return [value for value in np.unique(values[is_far]).tolist() if _NINES.fullmatch(_text(value))]


def _is_usual(value: float) -> bool:
    """These are placeholders even if they stand only once."""
    return value in (-99, -999, -9999, -99999, -999.9, 9999, 99999)


def _text(value: float) -> str:
    return f"{value:.15g}"

"""A table as the command sees it, whatever kind of file it came from."""

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from widemargin._core.inputs import folded
from widemargin._core.threads import lazy
from widemargin._core.types import Array, Floats, Mask
from widemargin._tables.amounts import EMPTY, amount_of
from widemargin._tables.layout import Layout

_MOST_LISTED = 12
MAX_COLUMNS = 50_000


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as numbers, read with a decimal point and with a decimal comma, NaN where they are none; and as text.

    `name` stands for the file in messages, and `place` describes a row to the user. `notes` account for the lines of
    the file that are not rows. `marks` has a bit for each thing that a cell's number does not show, and `gaps` tells
    how many skipped rows stand before each row.
    """

    name: str
    names: list[str]
    with_point: Floats
    with_comma: Floats
    marks: Array
    texts: Callable[[int], Array]
    place: Callable[[int], str]
    layout: Layout | None = None
    notes: Sequence[str] = ()
    gaps: Array | None = None
    encoding: str | None = None
    # The user's own words for no value.
    missing: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.marks)

    @lazy
    def is_missing(self) -> Mask:
        return self.marks == EMPTY

    def with_missing(self, words: Sequence[str]) -> "Table":
        """A word stands for itself in any letter case, and a number for its value."""
        if not words:
            return self
        keys, values = set(map(folded, words)), [np.fmin(*amount_of(word)[:2]) for word in words]
        is_number = ~np.isnan(np.fmin(self.with_point, self.with_comma))
        is_missing = np.isin(np.where(np.isnan(self.with_point), self.with_comma, self.with_point), values)
        for position in np.flatnonzero((~is_number & ~self.is_missing).any(axis=0)).tolist():
            texts = self.texts(position)
            is_missing[:, position] |= np.isin(texts, [text for text in set(texts) if folded(text) in keys])
        point, comma = (np.where(is_missing, np.nan, each) for each in (self.with_point, self.with_comma))
        marks = np.where(is_missing, EMPTY, self.marks)
        return replace(self, with_point=point, with_comma=comma, marks=marks, missing=words)

    def without_rows(self, dropped: Mask, notes: Sequence[str]) -> "Table":
        kept, gaps = np.flatnonzero(~dropped), np.zeros(len(self), int) if self.gaps is None else self.gaps
        if not len(kept):
            raise ValueError(f"{self.name} has no rows.")
        arrays = {name: getattr(self, name)[kept] for name in ("with_point", "with_comma", "marks")}
        return replace(
            self,
            texts=lambda position: self.texts(position)[kept],
            place=lambda row: self.place(int(kept[row])),
            notes=[*self.notes, *notes],
            gaps=np.diff((gaps + dropped).cumsum()[kept], prepend=0),
            **arrays,
        )

    def find(self, name: str, others: Collection[str] = ()) -> int | None:
        """In any letter case, but never a column that is exactly one of the `others`."""
        if name in self.names:
            return self.names.index(name)
        matches = [position for position, each in enumerate(self.names) if folded(each) == folded(name)]
        matches = [position for position in matches if self.names[position] not in others]
        return matches[0] if len(matches) == 1 else None

    def position(self, name: str) -> int:
        """The column that the user means: by name, or by number from 1, or from -1 at the end."""
        if (position := self.find(name)) is not None:
            return position
        if name.removeprefix("-").isdecimal():
            if not 0 < abs(int(name)) <= len(self.names):
                raise ValueError(f"{self.name} has no column {name}: its columns are numbered 1 to {len(self.names)}.")
            return int(name) - (int(name) > 0) + len(self.names) * (int(name) < 0)
        raise self.no_such_column(name)

    def no_such_column(self, name: str) -> ValueError:
        by_key = {folded(each): each for each in self.names}
        close = difflib.get_close_matches(folded(name), by_key, n=1)
        hint = f"Did you mean {by_key[close[0]]!r}?" if close else f"Its columns are {listed(self.names)}."
        if self.layout and not self.layout.has_header:
            hint = f"It seems to have no header, so give a position from 1 to {len(self.names)}, or use --header."
        elif self.layout and not close:
            hint += " If they were misread, see --delimiter and --skip."
        return ValueError(f"{self.name} has no column {name!r}. {hint}")


def listed(items: Sequence[Any]) -> str:
    shown = ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:_MOST_LISTED])
    return shown + f" and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)


def plain(value: float, digits: int = 4) -> str:
    """An amount as people write it: 123,500 and not 1.235e+05."""
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {width:,} columns, above the limit of {MAX_COLUMNS:,} for a table. Use LIBSVM text."
        )

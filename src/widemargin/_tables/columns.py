"""The rules by which fitting and predicting both read a column, as numbers or as categories."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin._core.inputs import folded
from widemargin._core.types import Array, Floats, Indices, Mask
from widemargin._tables import amounts
from widemargin._tables.amounts import ERROR, HOURS, HOURS_IN, amount_of, is_currency, unit_key
from widemargin._tables.habits import Habits
from widemargin._tables.kinds import FEW_CODES
from widemargin._tables.names import is_postcode_name
from widemargin._tables.placeholders import placeholders_beyond, placeholders_in
from widemargin._tables.spellings import answer_of, are_answers, has_na_as_code, usual_spellings
from widemargin._tables.table import Table, counted, listed, plain

# Endings that change a number, so that a bare one beside them is not in their unit. An o is a mistyped zero.
_NO_UNIT = re.compile(r"\W?(k|m|b|bn|mn|mio|thousand|million|cr|dr|o+)")
# The unit of durations in which 59:30 is less than an hour.
_RACE_TIMES = "hours, with 59:30 as minutes"
# So few different words among many numbers are remarks on measurements.
_FEW_WORDS = 6
# A number this many times the next is a slip or a placeholder. Above the limit, its square overflows.
_FAR_OUT, _LARGEST = 1000, 1e150
_SCREENFUL = 20
# A new value is far out at so many times the training range's width beyond it.
_FAR_WIDTHS = 3
# From here on, doubles skip whole numbers.
EXACT_BELOW = 2**53
_WHOLE = re.compile(r"([-+]?\d{1,300})(\.0*)?")


@dataclass(eq=False)
class _Reading:
    """A column's cells under either mark. `units` has the rows of each unit."""

    by_mark: dict[str, Floats]
    marks: Array
    units: dict[str, Indices]

    def has(self, mark: int) -> Mask:
        return (self.marks & mark) > 0

    def strays(self, mark: str) -> Mask:
        return ~np.isfinite(self.by_mark[mark]) & ~self.has(amounts.EMPTY | amounts.BLANK | amounts.UNDETECTED)

    @property
    def counts(self) -> tuple[int, int]:
        return int(self.strays(".").sum()), int(self.strays(",").sum())

    @property
    def numbers(self) -> Floats:
        return np.fmax(*self.by_mark.values())


class Columns:
    """`habits` are the training table's, if this is another. `seen` gathers this one's, and `notes` its oddities.

    Reading goes on past a bad cell, so that `refuse_bad_cells` can name them all. Call that before using the values.
    """

    def __init__(self, table: Table, decimal: str | None, habits: Habits | None = None) -> None:
        self.table, self.decimal, self.habits, self.is_first = table, decimal, habits or Habits(), habits is None
        self.seen, self.notes = Habits(decimal=decimal, encoding=table.encoding), dict[str, None]()
        # The columns whose numbers and words all count as they stand, and the placeholders in the others.
        self.verbatim, self.placeholders = set[int](), dict[str, list[float]]()
        self.novelties = list[str]()
        by_mark = ((".", table.with_point), (",", table.with_comma))
        is_whole = {mark: (~np.isnan(values) | table.is_missing).all(axis=0) for mark, values in by_mark}
        self._marks_seen = [mark for mark, other in (".,", ",.") if (is_whole[mark] & ~is_whole[other]).any()]
        self._readings, self._numbers = dict[int, _Reading](), dict[int, Floats]()
        self._faults, self._is_bad = dict[tuple[int, int], str](), dict[int, Mask]()

    def refuse_bad_cells(self) -> None:
        if self._faults:
            lines = [f"{self.table.name}, {self._faults[cell]}" for cell in sorted(self._faults)[:_SCREENFUL]]
            count = sum(int(is_bad.sum()) for is_bad in self._is_bad.values())
            rest = [f"and {count - len(lines):,} more."] * (count > len(lines))
            raise ValueError("\n".join([f"{count:,} cells cannot be read."] * (len(lines) > 1) + lines + rest))

    def fault(self, position: int, is_bad: Mask, complaint: str, form: str = "{cell!r} in column {name!r}") -> None:
        if not (rows := np.flatnonzero(is_bad).tolist()):
            return
        table, texts = self.table, self.table.texts(position)
        self._is_bad[position] = is_bad | self._is_bad.get(position, False)
        for row in rows[:_SCREENFUL]:
            cell = form.format(cell=texts[row][:60], name=table.names[position], row=row + 1)
            self._faults.setdefault((row, position), f"{table.place(row)}: {cell} {complaint}")

    def forget(self, position: int) -> None:
        """A column that is left out has no bad cells, and nothing of it is remembered."""
        self._faults = {cell: fault for cell, fault in self._faults.items() if cell[1] != position}
        self._is_bad.pop(position, None)
        seen = self.seen
        for known in (self.placeholders, seen.ranges, seen.sizes, seen.floors, seen.units):
            known.pop(self.table.names[position], None)

    def _note(self, position: int, is_meant: Mask, meaning: str) -> None:
        if len(rows := np.flatnonzero(is_meant)):
            words, place = listed([*dict.fromkeys(self.table.texts(position)[rows])]), self.table.place(int(rows[0]))
            where = f"in column {self.table.names[position]!r} {meaning.partition(';')[0]}"
            way_out = "".join(meaning.partition(";")[1:])
            self.notes[f"read {words} {where} ({counted(len(rows), 'cell')}, from {place}){way_out}"] = None

    def _reading(self, position: int) -> _Reading:
        if position not in self._readings:
            table, units = self.table, dict[str, list[int]]()
            by_mark = {".": table.with_point[:, position].copy(), ",": table.with_comma[:, position].copy()}
            self._readings[position] = found = _Reading(by_mark, table.marks[:, position].copy(), {})
            if len(rows := np.flatnonzero(found.has(amounts.UNIT))):
                for row, text in zip(rows.tolist(), table.texts(position)[rows], strict=True):
                    units.setdefault(amount_of(text).unit, []).append(row)
                found.units = {unit: np.array(own) for unit, own in units.items()}
            if table.names[position] in self.habits.sizes:
                self._take_answers(position, found)
            elif found.marks.max() > amounts.EMPTY and self._are_words(position, found):
                for values in by_mark.values():
                    values[found.has(amounts.UNIT | amounts.LIMIT)] = np.nan
                found.marks, found.units = found.marks & amounts.EMPTY, {}
        return self._readings[position]

    def _are_words(self, position: int, reading: _Reading) -> bool:
        """Bands such as <=50K, and codes such as 12B, are categories."""
        numbers, is_dressed = reading.numbers, reading.has(amounts.UNIT | amounts.LIMIT)
        bare, units = numbers[~is_dressed & ~np.isnan(numbers)], [*reading.units]
        if not (len(bare) or is_dressed.any()):
            return True
        if 2 * reading.has(amounts.LIMIT).sum() > len(bare) + is_dressed.sum():
            return len(np.unique(bare)) <= FEW_CODES
        if reading.has(amounts.TWO_PARTS).sum() == is_dressed.sum() > 0:  # Titres, such as 1:10, 1:20 and 1:40.
            steps = (numbers[is_dressed] - 1) * 60 / ((numbers[is_dressed].min() - 1) * 60 or np.nan)
            if numbers[is_dressed].max() < 2 and np.isin(steps.round(6), 2 ** np.arange(6)).all():
                return True
        if len(units) < 2 or 2 * len(bare) >= is_dressed.sum() or _are_durations(units) or all(map(is_currency, units)):
            return False
        return len(units) > 3 or len(set(self.table.texts(position)[is_dressed])) <= FEW_CODES

    def _take_answers(self, position: int, reading: _Reading) -> None:
        """Yes and no, where the training column had nothing above 1."""
        if self.habits.sizes[self.table.names[position]] == 1 and len(rows := np.flatnonzero(reading.strays("."))):
            answers = np.array([answer_of(text) for text in self.table.texts(position)[rows]], dtype=np.float64)
            for values in reading.by_mark.values():
                values[rows] = np.fmax(values[rows], answers)

    def _mark(self, position: int) -> str:
        """The decimal mark that the column shows; or else the one that it had in training, or that the file shows."""
        reading, table, name = self._reading(position), self.table, self.table.names[position]
        point, comma = reading.counts
        shown = "." if point < comma else "," if comma < point else None
        mark = self.decimal or shown or self.habits.marks.get(name) or self.habits.decimal
        if mark is None and len(self._marks_seen) == 1:
            mark = self._marks_seen[0]
        if mark is None and point == 0 and (differs := np.abs(reading.by_mark["."] - reading.by_mark[","]) > 0).any():
            row, delimiter = int(differs.argmax()), table.layout.delimiter if table.layout else ","
            if delimiter == ";" or (delimiter != "," and "," in table.texts(position)[row]):
                either = " or ".join(f"{values[row]:g}" for values in reading.by_mark.values())
                advice = f"could be {either}. Name the decimal mark: --decimal . or --decimal ,"
                self.fault(position, np.arange(len(table)) == row, advice)
        if mark:
            self.seen.marks[name] = mark
        return mark or "."

    def is_numeric(self, position: int) -> bool:
        """Whether the column is meant to hold numbers, though a word or two may have strayed in."""
        reading = self._reading(position)
        is_present = ~reading.has(amounts.EMPTY | amounts.BLANK)
        present, strays = np.count_nonzero(is_present), min(reading.counts)
        if strays in (0, present):
            return strays == 0
        texts, is_stray = self.table.texts(position), reading.strays(".") & reading.strays(",")
        if are_answers(set(texts[is_present])):
            return False
        if strays <= 0.05 * present or (strays == 1 and present > 2):
            return True
        are_remarks = len(set(texts[is_stray])) <= _FEW_WORDS and len(np.unique(reading.numbers)) > FEW_CODES
        if strays <= present / 2 and are_remarks:
            return True
        if strays <= present / 2 or are_remarks:
            row, share = int(is_stray.argmax()), "partly" if strays > present / 2 else "mostly"
            self.notes[
                f"column {self.table.names[position]!r} is {share} numbers, but counts as text since "
                f"{self.table.place(row)} has {texts[row][:60]!r}; correct such cells, or see --missing and --text"
            ] = None
        return False

    def is_code(self, position: int) -> bool:
        """Whether its numbers name things, as postcodes do, and measure nothing."""
        has_zeros = bool(self._reading(position).has(amounts.LEADING_ZERO).any())
        if found := is_postcode_name(name := self.table.names[position]) or has_zeros or self._merges_numbers(position):
            note = f"read the numbers of {name!r} as codes, and not as quantities; --keep reads them as numbers"
            self.notes[note] = None
        return found

    def _merges_numbers(self, position: int) -> bool:
        """Whether different whole numbers round to one double, as 64-bit identifiers do."""
        values = self.table.with_point[:, position]
        if not (is_long := np.abs(values) >= EXACT_BELOW).any():
            return False
        whole = {int(found[1]) for text in self.table.texts(position)[is_long] if (found := _WHOLE.fullmatch(text))}
        return len(set(map(float, whole))) < len(whole)

    def has_only_numbers(self, position: int) -> bool:
        return min(self._reading(position).counts) == 0

    def numbers(self, position: int, remedy: str = "", are_measured: bool = True) -> Floats:
        """NaN where a value is missing. Only measurements have placeholders."""
        if position in self._numbers:
            return self._numbers[position]
        reading, mark = self._reading(position), self._mark(position)
        form = "column {name!r} holds numbers, but has {cell!r} (data row {row})."
        self.fault(position, reading.strays(mark), f"Correct the cell, or name it with --missing{remedy}.", form)
        values = np.where(reading.strays(mark), np.nan, reading.by_mark[mark])
        if self.habits.has_new_rules:
            self._note(position, reading.has(amounts.BLANK), "as missing")
            self._note(position, reading.has(amounts.LIMIT), "as the limit itself")
            self._in_one_unit(position, reading, values, remedy)
            if are_measured and position not in self.verbatim:
                self._without_placeholders(position, values)
            self._as_fractions(position, reading.has(amounts.PERCENT), values)
            self._check_sizes(position, values, remedy)
            self._at_low_end(position, reading.has(amounts.UNDETECTED), values)
            if len(present := values[np.abs(values) <= _LARGEST]):
                self.seen.note_range(self.table.names[position], present)
            self._point_out_novelties(position, values)
        self._numbers[position] = values
        return values

    def _without_placeholders(self, position: int, values: Floats) -> None:
        name = self.table.names[position]
        if self.is_first:
            found, way_out = placeholders_in(values), f"; --keep {shlex.quote(name)} takes such numbers as they are"
        else:
            found, way_out = self.placeholders.get(name, []), ""
            found = found + (
                placeholders_beyond(values, *self.habits.ranges[name]) if name in self.habits.ranges else []
            )
        if found:
            self._note(position, is_placeholder := np.isin(values, found), f"as missing{way_out}")
            self.placeholders[name], values[is_placeholder] = found, np.nan

    def _point_out_novelties(self, position: int, values: Floats) -> None:
        """A value in another unit may be far above the training range, or a sliver of its low end."""
        if (name := self.table.names[position]) not in self.habits.ranges:
            return
        low, high = self.habits.ranges[name]
        is_far = np.maximum(low - values, values - high) > _FAR_WIDTHS * (high - low or abs(high) or 1)
        if len(rows := np.flatnonzero(is_far | ((values > 0) & (values < low / 10)))):
            self.novelties.append(
                f"Column {name!r} has {counted(len(rows), 'value')} far outside the training range of {plain(low)} to "
                f"{plain(high)}, such as {self.table.texts(position)[rows[0]][:60]!r} at "
                f"{self.table.place(int(rows[0]))}. Check the unit, or see --missing."
            )

    def _at_low_end(self, position: int, is_undetected: Mask, values: Floats) -> None:
        """What was not detected is taken to be half of the least that was. Nothing that can be negative has a limit."""
        name, least = self.table.names[position], np.fmin.reduce(values)
        if self.is_first and least >= 0:
            self.seen.floors[name] = float(f"{least / 2:.2g}")
        floor = (self.seen if self.is_first else self.habits).floors.get(name, np.nan)
        meaning = "as missing" if np.isnan(floor) else f"as {plain(floor)}, below all that was detected; see --missing"
        self._note(position, is_undetected, meaning)
        values[is_undetected] = floor

    def _check_sizes(self, position: int, values: Floats, remedy: str) -> None:
        name, sizes = self.table.names[position], np.fmax(np.abs(values), 0)
        if (largest := sizes[row := int(sizes.argmax())]) > _LARGEST:
            self.fault(position, sizes > _LARGEST, f"is too large to compute with. Correct or empty the cell{remedy}.")
        others = sizes[(sizes > 0) & (sizes < largest)]
        usual = self.habits.sizes.get(name) or (float(others.max()) if len(others) > FEW_CODES else np.inf)
        if largest > _FAR_OUT * usual and name not in self.habits.ranges:
            self.notes[
                f"{self.table.texts(position)[row][:60]!r} in column {name!r} ({self.table.place(row)}) dwarfs the "
                f"other values, which reach {plain(usual)}; correct it if it is a slip, or name it with --missing"
            ] = None

    def _in_one_unit(self, position: int, reading: _Reading, values: Floats, remedy: str) -> None:
        if not reading.units:
            return
        name, units, is_bare = self.table.names[position], reading.units, ~reading.has(amounts.UNIT) & (values != 0)
        usual, first = self.habits.units.get(name), max(units, key=lambda unit: len(units[unit]))
        source, is_bare = "the training table" if usual else "the rest", is_bare & ~np.isnan(values)
        if set(units) <= set(HOURS_IN) and (usual in (HOURS, _RACE_TIMES) if usual else _are_durations([*units])):
            for unit, rows in units.items():
                values[rows] *= HOURS_IN[unit]
            is_short = reading.has(amounts.TWO_PARTS)
            is_race = (values[is_short] >= 24).any() and (values[~is_short] >= 1).any()
            self.seen.units[name] = usual = usual or (_RACE_TIMES if is_race else HOURS)
            values[is_short] /= 60 if usual == _RACE_TIMES else 1
            self.fault(position, is_bare & self.is_first, f"has no unit, and stands among durations. Add one{remedy}.")
            self.notes[f"read the durations in {name!r} as {usual}"] = None
            return
        usual = "none" if len(units) == 1 and _NO_UNIT.fullmatch(first) and is_bare.any() else usual or first
        is_other = np.zeros(len(values), dtype=bool)
        for unit, rows in units.items():
            is_other[rows] = unit_key(unit) != unit_key(usual)
        self.fault(position, is_other, f"has another unit than {source} ({usual}). Use one unit{remedy}.")
        self.seen.units[name] = usual
        self.notes[f"read column {name!r} in the unit {usual!r} (as at {self.table.place(units[first][0])})"] = None

    def _as_fractions(self, position: int, is_percent: Mask, values: Floats) -> None:
        """A percentage is its fraction, unless the training column counted in hundreds without the sign."""
        name = self.table.names[position]
        was_percent, size = self.habits.units.get(name) == "%", self.habits.sizes.get(name, 0.0)
        if was_percent or (is_percent.any() and size <= 2):
            values[is_percent] /= 100
            most = max(1.0, 2 * size, 2 * float(np.fmax.reduce(np.abs(values[is_percent]), initial=0)))
            complaint = "stands among percentages, and may lack its sign. Add the %, write the fraction, or use --drop."
            self.fault(position, ~is_percent & (np.abs(values) > most), complaint)
            self.seen.units[name] = "%"

    def categories(self, position: int, known: Sequence[str] = (), keeps_case: bool = False) -> Array:
        """Empty where a value is missing. Spellings of one value become the `known` one, or else the commonest."""
        table, is_new = self.table, self.habits.has_new_rules
        cells, is_missing, name = table.texts(position), table.is_missing[:, position], table.names[position]
        if is_new and (is_na := is_missing & (cells == "NA")).any() and "NA" not in self.table.missing:
            if "NA" in known or (not known and (position in self.verbatim or has_na_as_code(cells, is_missing))):
                is_missing = is_missing & ~is_na
            elif not known:
                self._note(position, is_na, f"as missing; --keep {shlex.quote(name)} takes it for a value")
        texts = np.where(is_missing, "", cells)
        if is_new and (errors := {text for text in set(texts) if ERROR.fullmatch(text)}.difference(known)):
            self._note(position, is_error := np.isin(texts, [*errors]), "as missing")
            texts[is_error] = ""
        spelling = usual_spellings(Counter(texts), known if is_new else (), str if keeps_case else folded, is_new)
        if is_new and not known and (merged := [text for text, usual in spelling.items() if text != usual]):
            way_out = "; --case keeps letter case apart" * (folded(merged[0]) == folded(spelling[merged[0]]))
            where = f"in column {name!r} (from {table.place(int((texts == merged[0]).argmax()))})"
            meant = listed([*dict.fromkeys(map(spelling.get, merged))])
            self.notes[f"read {listed(merged)} as {meant} {where}{way_out}"] = None
        return np.array([spelling[text] for text in texts], dtype=object)


def _are_durations(units: Sequence[str]) -> bool:
    return set(units) <= set(HOURS_IN) and (HOURS in units or len({HOURS_IN[unit] for unit in units}) > 1)

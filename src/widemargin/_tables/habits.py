"""How a model's training table was read, so that later tables are read alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from widemargin._core.types import Floats


@dataclass
class Habits:
    """Without `has_new_rules`, 70% is 70, and no row is skipped. `missing` has the user's own words for no value."""

    has_new_rules: bool = True
    decimal: str | None = None
    encoding: str | None = None
    missing: list[str] = field(default_factory=list)
    # The names that differ from another only in letter case.
    twins: list[str] = field(default_factory=list)
    # By column: its decimal mark, its unit, and its largest size. Under the unit %, numbers are fractions.
    marks: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    # By column: its range, and the number that stands for "not detected".
    ranges: dict[str, list[float]] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, memo: Mapping[str, Any]) -> "Habits":
        """A model of the command's that remembers none was fitted under the first rules."""
        return cls(**memo["habits"]) if "habits" in memo else cls(has_new_rules="target" not in memo)

    def as_notes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "has_new_rules"}

    def note_range(self, name: str, values: Floats) -> None:
        """It is rounded outwards, or the model would hold the highest and the lowest cell."""
        low, high = float(values.min()), float(values.max())
        digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
        if abs(digits) < 300:
            scale = 10.0**digits
            low, high = round(math.floor(low * scale) / scale, digits), round(math.ceil(high * scale) / scale, digits)
        self.ranges[name], self.sizes[name] = [low, high], max(-low, high)

"""`svm-scale`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.output import check_outputs
from widemargin._core.errors import warn
from widemargin._core.streams import replacing
from widemargin._core.threads import slices_of
from widemargin._core.types import Floats, Indices
from widemargin._files.libsvm_text import read_libsvm_data
from widemargin._operators.wide_rows import columns_at, used_columns


@dataclass(frozen=True)
class Ranges:
    """Each index's least and greatest value go to `bounds`. `target` is (lower, upper, least, greatest) for y."""

    bounds: tuple[float, float]
    indices: Indices
    least: Floats
    greatest: Floats
    target: tuple[float, ...] | None

    def text(self) -> str:
        lines = [] if self.target is None else ["y", "{:.17g} {:.17g}\n{:.17g} {:.17g}".format(*self.target)]
        lines += ["x", "{:.17g} {:.17g}".format(*self.bounds)]
        lines += [
            "{} {:.17g} {:.17g}".format(*row) for row in zip(self.indices, self.least, self.greatest, strict=True)
        ]
        return "\n".join([*lines, ""])


def svm_scale(flags: Flags) -> None:
    if {"s", "r"} <= flags.values.keys():
        raise ValueError("-s and -r cannot be used together.")
    path, saved = Path(flags.files[0]), Path(flags.values["s"][0]) if "s" in flags.values else None
    check_outputs([saved], [path])
    data = read_libsvm_data(path)
    used, y = used_columns(data.by_index), data.y
    X = columns_at(data.by_index, used)
    least, greatest = (extreme.toarray().ravel() for extreme in (X.min(axis=0), X.max(axis=0)))
    varies = least < greatest
    varying, least, greatest = (values[varies] for values in (used, least, greatest))
    target = (flags.number("y", 0), flags.number("y", 0, 1), y.min(), y.max()) if "y" in flags.values else None
    ranges = Ranges((flags.number("l", -1), flags.number("u", 1)), varying, least, greatest, target)
    if "r" in flags.values:
        ranges = _restored(Path(flags.values["r"][0]), target)
        for index in np.setdiff1d(varying, ranges.indices)[:10]:
            warn(f"feature index {index} is in {path} but not in the range file, and is scaled to 0")
    if ranges.bounds[0] >= ranges.bounds[1] or (ranges.target and ranges.target[0] >= ranges.target[1]):
        raise ValueError("The upper limit must be above the lower one.")
    if saved:
        with replacing(saved) as file:
            file.write(ranges.text().encode())
    X = columns_at(data.by_index, ranges.indices)
    y = _mapped(y, *ranges.target) if ranges.target else y
    for part in slices_of(len(y), 2**20 // (1 + len(ranges.indices))):
        for label, row in zip(
            y[part], _mapped(X[part].toarray(), *ranges.bounds, ranges.least, ranges.greatest), strict=True
        ):
            pairs = zip(ranges.indices[row != 0].tolist(), row[row != 0].tolist(), strict=True)
            sys.stdout.write(f"{label:.17g} {''.join(f'{index}:{value:g} ' for index, value in pairs)}\n")


def _mapped(values: Floats, lower: float, upper: float, least: Floats | float, greatest: Floats | float) -> Floats:
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - least) / (greatest - least)
    return np.where(values == least, lower, np.where(values == greatest, upper, between))


def _restored(path: Path, target: tuple[float, ...] | None) -> Ranges:
    words = path.read_text(encoding="utf-8-sig", errors="replace").split()
    try:
        if words[0] == "y":
            target, words = tuple(map(float, words[1:5])), words[5:]
        table = np.array(words[3:], dtype=np.float64).reshape(-1, 3)
        if words[0] == "x" and np.isfinite(table).all() and ((table[:, 0] >= 0) & (table[:, 0] <= 1e8)).all():
            table = table[table[:, 1] != table[:, 2]]
            return Ranges(
                (float(words[1]), float(words[2])), table[:, 0].astype(np.intp), table[:, 1], table[:, 2], target
            )
    except (IndexError, ValueError):
        pass
    raise ValueError(f"{path} is not a range file of svm-scale.")

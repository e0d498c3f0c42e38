"""The `word value...` lines that begin the model files of LIBSVM and LIBLINEAR."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widemargin._files.streams import PathLike
from widemargin._types import Array, Floats


class Header:
    """The lines up to `last_word` as `fields`, and those after it as `body`."""

    def __init__(self, path: PathLike, last_word: str, program: str) -> None:
        self.path, self.program = path, program
        lines = [line.strip() for line in Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()]
        if last_word not in lines[:100]:
            raise self.fault(f"it has no line {last_word!r}")
        end = lines.index(last_word)
        self.fields = {line.split()[0]: line.split()[1:] for line in lines[:end] if line}
        self.body = [line for line in lines[end + 1 :] if line]

    def fault(self, reason: str) -> ValueError:
        return ValueError(f"{self.path} cannot be read as a {self.program} model: {reason}.")

    def choice(self, word: str, options: Mapping[str, Any]) -> Any:
        value = " ".join(self.fields.get(word, []))
        if value not in options:
            raise self.fault(f"its {word} is {value!r}, and not one of {', '.join(options)}")
        return options[value]

    def numbers(self, word: str, count: int) -> Floats:
        if len(self.fields.get(word, [])) != count:
            raise self.fault(f"its line {word!r} should hold {count} values")
        return self.table([" ".join(self.fields.get(word, []))], count)[0]

    def count(self, word: str) -> int:
        return max(0, int(self.numbers(word, 1)[0]))

    def table(self, lines: Sequence[str], width: int) -> Floats:
        try:
            values = np.array([line.split() for line in lines], dtype=np.float64).reshape(len(lines), width)
        except ValueError:
            raise self.fault(f"it has a line that should hold {width} numbers, and does not") from None
        if not np.isfinite(values).all():
            raise self.fault("it holds NaN or infinity")
        return values

    @staticmethod
    def text(fields: Mapping[str, Any], last_word: str) -> str:
        lines = (" ".join([word, *map(str, np.ravel(value).tolist())]) for word, value in fields.items())
        return "\n".join([*lines, last_word, ""])

    @staticmethod
    def whole_labels(classes: Array) -> Array:
        if classes.dtype.kind not in "biuf" or (classes % 1).any() or np.abs(classes.astype(np.float64)).max() >= 2**31:
            raise ValueError(f"This format needs whole numbers as labels, but the classes are {classes.tolist()}.")
        return classes.astype(np.int64)

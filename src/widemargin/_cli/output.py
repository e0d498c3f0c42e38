"""What the command prints, and how it exits."""

import io
import json
import math
import re
import sys
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any

issued_warnings: list[str] = []

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_FLAGS = {
    ", or fit again with warm_start=True to go on from here": "",
    " (see infinite_coefficients_)": "",
    "Use pocket=True or average=True, or a soft margin such as LinearSVC": "Use --model svm",
    "aise max_iter": "aise --max-iter",
    "aise max_time": "aise --max-time",
    "raise tol": "raise --tol",
    "penalty='firth'": "--penalty firth",
    "kernel='rbf'": "--kernel rbf",
    "model__C": "C",
    "model__gamma": "gamma",
}


class ExitCode(IntEnum):
    """Typer itself exits with 2 on bad usage."""

    BAD_INPUT = 1
    NOT_SEPARABLE = 3


def printable(text: str) -> str:
    """Users' names must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def with_flags(message: str) -> str:
    """The library's advice, in the command's terms."""
    for phrase, flag in _FLAGS.items():
        message = message.replace(phrase, flag)
    return message


def inert(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell) else cell


def escape_what_cannot_be_shown() -> None:
    """A name that the streams' encoding lacks is printed as an escape."""
    _reconfigure(sys.stdout, errors="backslashreplace")
    _reconfigure(sys.stderr, errors="backslashreplace")


def keep_whole_on_stdout(labels: Iterable[str]) -> None:
    """To a program that reads our output, an escaped label would be another label."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        "".join(labels).encode(encoding)
    except UnicodeEncodeError:
        if not sys.stdout.isatty():
            _reconfigure(sys.stdout, encoding="utf-8")
            complain(f"Warning: The predictions are written in UTF-8, since {encoding} cannot hold the labels.")


def _reconfigure(stream: object, **settings: Any) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(**settings)


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_fields(fields: Iterable[tuple[str, str]], to_stderr: bool = False) -> None:
    for name, value in fields:
        print(
            printable(f"{name:<17}{value}".replace("\n", "\n" + " " * 17)), file=sys.stderr if to_stderr else sys.stdout
        )


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(_plain({**document, "warnings": issued_warnings}), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no infinity, so that is written as text; NaN is null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return str(value) if isinstance(value, Path) else value


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would destroy an input."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(
                f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}."
            )
        if path.resolve() in taken and (path.is_file() or not path.exists()):
            raise ValueError(f"Writing {path} would overwrite another file of this command. Choose another name.")
        taken.append(path.resolve())

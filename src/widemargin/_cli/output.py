"""What the command prints, and how it exits."""

import sys
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    BAD_INPUT = 1
    BAD_USAGE = 2
    NOT_SEPARABLE = 3
    NOT_CERTIFIED = 4


def printable(text: str) -> str:
    """Users' names must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_fields(fields: Iterable[tuple[str, str]]) -> None:
    for name, value in fields:
        print(printable(f"{name:<17}{value}".replace("\n", "\n" + " " * 17)))

"""The `widemargin` command. Its modules import the library only once a command runs, so that help is quick."""

import os
import sys
import warnings
from importlib import import_module
from pathlib import Path

from widemargin._cli.interrupts import exit_on_signals
from widemargin._cli.libsvm.flags import parse_flags
from widemargin._cli.output import ExitCode, complain, escape_what_cannot_be_shown, issued_warnings, with_flags
from widemargin._cli.settings import LIBSVM_TOOLS


def main() -> None:
    """Also runs as `widemargin-svm-train` and its like, for scripts that need a program's name to be one word."""
    own_name = Path(sys.argv[0]).stem.removeprefix("widemargin-")
    arguments = [own_name, *sys.argv[1:]] if own_name in LIBSVM_TOOLS else sys.argv[1:]
    if arguments[:1] == ["run"] and arguments[1:2] not in ([], ["-h"], ["--help"]):
        import_module("widemargin._cli.run").run_program(arguments[1:])
        return
    issued_warnings.clear()
    warnings.showwarning = _show_warning
    escape_what_cannot_be_shown()
    try:
        with exit_on_signals():
            _dispatch(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        complain(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(ExitCode.BAD_INPUT)
    except MemoryError:
        complain("Error: there is not enough memory for these data.")
        sys.exit(ExitCode.BAD_INPUT)
    except ValueError as error:
        complain(f"Error: {error}")
        sys.exit(ExitCode.NOT_SEPARABLE if "hull_weights" in vars(error) else ExitCode.BAD_INPUT)


def _dispatch(arguments: list[str]) -> None:
    if arguments and arguments[0] in LIBSVM_TOOLS:  # Their flags follow LIBSVM's rules, not Typer's.
        flags, name = parse_flags(arguments[0], arguments[1:]), arguments[0].replace("-", "_")
        getattr(import_module(f"widemargin._cli.libsvm.{name}"), name)(flags)
    else:
        from widemargin._cli.app import app

        app(arguments, prog_name="widemargin")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if (text := with_flags(str(message))) not in issued_warnings:
        issued_warnings.append(text)
        complain(f"Warning: {text}")

"""The `widemargin` command. Its modules import the library only once a command runs, so that help is quick."""

import os
import sys
import warnings

from widemargin._cli.output import ExitCode, complain


def main() -> None:
    from widemargin._cli.app import app

    warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
    try:
        app(prog_name="widemargin")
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
        sys.exit(ExitCode.NOT_SEPARABLE if hasattr(error, "hull_weights") else ExitCode.BAD_INPUT)

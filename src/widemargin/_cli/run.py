"""`widemargin run`. The program's arguments, warnings, signals, errors and exit code are its own."""

import runpy
import sys
from pathlib import Path

from widemargin._cli.output import ExitCode, complain
from widemargin._patching import patch_sklearn


def run_program(arguments: list[str]) -> None:
    is_module = arguments[0] == "-m" and len(arguments) > 1
    sys.argv = arguments[is_module:]
    if not (is_module or Path(sys.argv[0]).exists()):
        complain(f"Error: {sys.argv[0]}: No such file or directory.")
        sys.exit(ExitCode.BAD_INPUT)
    patch_sklearn()
    sys.path.insert(0, str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")

"""The suites in which overhead is everything: tiny fits, a whole process, and reading a file."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import svm
from sklearn.datasets import load_iris, load_svmlight_file

import widemargin
from benchmarks.linear import Load
from benchmarks.measure import Contender
from benchmarks.table import Race


def _repeatedly(action: object, times: int = 1) -> Contender:
    return Contender(lambda: [action() for _ in range(times)], warm_up=action)


def fits(_: Load) -> Iterator[Race]:
    wide = np.random.default_rng(0).normal(size=(100, 30_000)), np.arange(100) % 2
    for name, data, times in (("iris, 50 fits", load_iris(return_X_y=True), 50), ("100 x 30,000", wide, 1)):
        for kernel in ("linear", "rbf"):
            ours, peer = (
                partial(_repeatedly, partial(lib.SVC(kernel=kernel).fit, *data), times) for lib in (widemargin, svm)
            )
            yield Race(f"{name}, {kernel}", ours, {"SVC": peer})


def start_up(_: Load) -> Iterator[Race]:
    def process(library: str) -> Contender:
        code = (
            f"from {library} import SVC; from sklearn.datasets import load_iris; SVC().fit(*load_iris(return_X_y=True))"
        )
        return _repeatedly(partial(subprocess.run, [sys.executable, "-c", code], check=True))

    yield Race(
        "import, fit iris, exit", partial(process, "widemargin"), {"scikit-learn": partial(process, "sklearn.svm")}
    )


def reading(load: Load) -> Iterator[Race]:
    for name in ("a9a", "reuters"):
        with tempfile.NamedTemporaryFile() as file:
            widemargin.write_libsvm(*load(name), file.name)
            ours, peer = (
                partial(_repeatedly, partial(read, file.name)) for read in (widemargin.read_libsvm, load_svmlight_file)
            )
            yield Race(name, ours, {"load_svmlight_file": peer})

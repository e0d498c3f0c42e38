"""Each task's distance from its floor, and the gain from all cores: python -m benchmarks.floors [FOLDER]"""

import sys
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import widemargin
from benchmarks import data, kernel, linear


def seconds(action: object, repeat: int) -> float:
    return min(timeit.repeat(action, number=1, repeat=repeat))


def timings(model: object, X: object, y: np.ndarray, repeat: int) -> tuple[float, float]:
    """On one thread, and on all."""
    model.fit(X[::5], y[::5])
    return tuple(seconds(lambda jobs=jobs: model.set_params(n_jobs=jobs).fit(X, y), repeat) for jobs in (1, None))


folder = Path(sys.argv[1]) if sys.argv[1:] else None
large, square = np.ones((50_000, 1000)), np.ones((2000, 2000), np.float32)
bandwidth = large.nbytes / seconds(lambda: large @ large[0], 5)
rate = 2 * 2000**3 / seconds(lambda: square @ (square + 0), 5)
print(f"Memory bandwidth {bandwidth / 1e9:.0f} GB/s; float32 matrix product {rate / 1e9:.0f} GFLOP/s.\n")
print("| task | times the floor | gain from all cores |\n|---|---|---|")
for name, C in linear.TASKS:
    X, y = data.task(name, folder)
    one, every = timings(widemargin.LinearSVC(loss="hinge", C=C), X, y, 1 if X.size > 5e6 else 3)
    size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
    print(f"| linear: {name}, C = {C} | {every / (size / bandwidth):.0f} | {one / every:.1f} |", flush=True)
for name, C in kernel.TASKS:
    X, y = data.task(name, folder)
    model = kernel.machine("widemargin", name, C=C)
    one, every = timings(model, X, y, 1)
    # With many classes, a support vector needs values against its own class and those that it supports against.
    values = (np.count_nonzero(model.dual_coef_) + len(model.support_)) * len(y) / (len(model.dual_coef_) + 1)
    print(f"| kernel: {name} | {every / (2 * X.shape[1] * values / rate):.1f} | {one / every:.1f} |", flush=True)

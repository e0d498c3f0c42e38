"""Each task's distance from its floor, gain from all cores, and growth: python -m benchmarks.floors [FOLDER]"""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import widemargin
from benchmarks import data, kernel, linear
from benchmarks.measure import measure


def seconds(action: Callable[[], Any]) -> float:
    return min(timeit.repeat(action, number=1, repeat=9))


def pass_bytes(X: Any, _model: Any) -> float:
    return X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes


def kernel_row_flops(X: Any, model: Any) -> float:
    """With many classes, a support vector needs values against its own class and those that it supports against."""
    segments = np.count_nonzero(model.dual_coef_) + len(model.support_)
    return 2 * X.size * segments / (len(model.dual_coef_) + 1)


def print_row(
    title: str, make: Callable[..., Any], X: Any, y: np.ndarray, work: Callable[..., float], rate: float
) -> None:
    tenth = np.sort(np.random.default_rng(0).permutation(len(y))[: len(y) // 10])
    whole, alone, small = (
        measure(linear.fitting(partial(make, n_jobs=jobs), rows, labels, partial(work, X)), limit=None)
        for jobs, rows, labels in ((None, X, y), (1, X, y), (None, X[tenth], y[tenth]))
    )
    cells = [
        f"{whole.seconds / (whole.quality / rate):.3g}",
        f"{alone.seconds / whole.seconds:.1f}",
        f"{small.seconds:.2g} → {whole.seconds:.2g}",
        f"{small.megabytes:.0f} → {whole.megabytes:.0f}",
    ]
    print("|", " | ".join([title, *cells]), "|", flush=True)


def machine_rates() -> tuple[float, float]:
    large, (left, right) = np.ones((50_000, 1000)), np.ones((2, 2000, 2000), np.float32)
    return large.nbytes / seconds(lambda: large @ large[0]), 2 * 2000**3 / seconds(lambda: left @ right)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    bandwidth, flop_rate = machine_rates()
    print(f"Memory bandwidth {bandwidth / 1e9:.0f} GB/s; float32 matrix product {flop_rate / 1e9:.0f} GFLOP/s.\n")
    print("| task | times the floor | gain from all cores | s, a tenth → all rows | MB |\n" + "|---" * 5 + "|")
    for name, C in linear.TASKS:
        make = partial(widemargin.LinearSVC, loss="hinge", C=C)
        print_row(f"linear: {name}, C = {C}", make, *data.task(name, folder), pass_bytes, bandwidth)
    for name, C in kernel.TASKS:
        make = partial(kernel.machine, "widemargin", name, C=C)
        print_row(f"RBF: {name}", make, *data.task(name, folder), kernel_row_flops, flop_rate)

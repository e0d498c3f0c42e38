"""Random ordinary problems, against each estimator's namesake in scikit-learn: python -m benchmarks.sweep SEED

Named tasks show how fast a fit can be. These show where it is slow. Both sides run at their defaults, apart from C.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import discriminant_analysis, linear_model, svm
from sklearn.exceptions import ConvergenceWarning

import widemargin
from benchmarks import data
from benchmarks.measure import TIME_LIMIT, Contender, measure

_PATIENCE = 0.6
_WITH_KERNEL = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
# Draws take these in turn. The most used estimators stand twice.
ESTIMATORS: list[tuple[str, dict[str, Any]]] = [
    *[("SVC", each) for each in ({}, {"kernel": "linear"}, {"kernel": "poly"}, {"probability": True})],
    *[(name, {}) for name in _WITH_KERNEL[1:]],
    *[("LinearSVC", each) for each in ({}, {}, {"loss": "hinge"}, {"penalty": "l1"})],
    *[("LogisticRegression", each) for each in ({}, {}, {"l1_ratio": 1, "solver": "saga"})],
    *[("LinearSVR", {}), ("LinearDiscriminantAnalysis", {}), ("Perceptron", {"tol": 1e-3})],
]
ON_PUBLIC_DATA: list[tuple[str, dict[str, Any]]] = [
    *[("SVC", each) for each in ({}, {}, {"kernel": "linear"}, {"kernel": "poly"})],
    *[("LinearSVC", each) for each in ({}, {}, {"loss": "hinge"}, {"penalty": "l1"})],
    ("LinearSVC", {"multi_class": "crammer_singer"}),
    *[("LogisticRegression", each) for each in ({}, {}, {"l1_ratio": 1}, {"l1_ratio": 0.5})],
    *[("SVR", {}), ("LinearSVR", {})],
]
_WITH_VALUES = ["abalone", "cadata"]
_WITH_CLASSES = [
    *["a9a", "banking77", "covtype_50k", "fashion_mnist", "ijcnn1", "letter", "news20_tfidf", "reuters", "sector"],
    *["shuttle", "skin", "spam", "w8a"],
]
_read = cache(data.read)


class Draw(NamedTuple):
    name: str
    settings: dict[str, Any]
    X: Any
    y: np.ndarray
    source: str = ""

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items() if name != "solver")
        storage = "sparse" if sp.issparse(self.X) else self.X.dtype
        classes = f", {len(np.unique(self.y))} classes" * (self.y.dtype.kind == "i")
        return f"{self.name}({settings}), {self.source}{self.X.shape[0]:,} x {self.X.shape[1]:,} {storage}{classes}"


def _spread(random: np.random.Generator, least: float, most: float) -> float:
    return least * (most / least) ** random.random()


def public_draw(folder: Path, seed: int, number: int) -> Draw:
    """Some rows of a public set. A third of the tables stay unscaled, and a quarter of the draws get wrong labels."""
    random, (name, settings) = np.random.default_rng([seed, number]), ON_PUBLIC_DATA[number % len(ON_PUBLIC_DATA)]
    source = str(random.choice(_WITH_VALUES if "SVR" in name else _WITH_CLASSES))
    X, y = _read(folder, source)
    most = 10_000 if name in _WITH_KERNEL or source == "fashion_mnist" else 100_000
    kept = random.choice(len(y), int(_spread(random, 1000, min(len(y), most))), replace=False)
    X, y, words = X[kept], y[kept], [source]
    if not sp.issparse(X):
        if source == "fashion_mnist":
            X /= 255
        elif source != "banking77":  # Its embeddings have one scale.
            X, words = (X, ["unscaled", source]) if random.random() < 1 / 3 else (data.standardise(X), words)
        X = X.astype(random.choice(["float32", "float64"]))
    if "SVR" in name:
        y = data.standardise(y.astype(float))
    else:
        classes, y = np.unique(y, return_inverse=True)
        if len(classes) > 2 and random.random() < 0.4:
            y = 1 * (random.permutation(len(classes))[y] <= random.integers(len(classes) // 2))
        if random.random() < 0.25:
            y, words = np.where(random.random(len(y)) < 0.1, random.permutation(y), y), ["mislabelled", *words]
    settings = settings | {"C": float(f"{_spread(random, 0.01, 100):.0e}")}
    if "l1_ratio" in settings:
        settings["solver"] = "liblinear" if settings["l1_ratio"] == 1 and y.max() == 1 else "saga"
    return Draw(name, settings, X, y, " ".join(words) + ", ")


def draw(seed: int, number: int) -> Draw:
    """Sizes, C and noise are spread evenly in logarithm. Three draws in ten are like text."""
    random, (name, settings) = np.random.default_rng([seed, number]), ESTIMATORS[number % len(ESTIMATORS)]
    spread = partial(_spread, random)
    n_rows = int(spread(60, 5000 if name in _WITH_KERNEL else 60_000))
    X = (
        _text(n_rows, spread, random)
        if random.random() < 0.3 and "Discr" not in name
        else _table(n_rows, spread, random)
    )
    n_classes = min(int(random.choice([2, 2, 2, 3, 10, 60])), n_rows // 10)
    signal = X @ random.standard_normal((X.shape[1], n_classes))
    noisy = (signal - signal.mean(axis=0)) / signal.std(axis=0) + random.normal(0, spread(0.05, 1), signal.shape)
    if "SVR" in name or name == "OneClassSVM":
        y = noisy[:, 0]
    elif name == "NuSVC" or "probability" in settings:  # These need classes of some size.
        y = noisy[:, 0].argsort().argsort() * n_classes // n_rows
    else:
        y = noisy.argmax(axis=1)
    has_C = "C" in getattr(widemargin, name)().get_params()
    return Draw(name, settings | ({"C": float(f"{spread(0.03, 30):.0e}")} if has_C else {}), X, y)


def _text(n_rows: int, spread: Callable[[float, float], float], random: np.random.Generator) -> Any:
    width, length = int(spread(1000, 300_000)), int(spread(10, 100))
    places = np.arange(n_rows).repeat(length), random.zipf(1.15, n_rows * length) % width
    return sp.csr_matrix((np.full(n_rows * length, length**-0.5), places), (n_rows, width))


def _table(n_rows: int, spread: Callable[[float, float], float], random: np.random.Generator) -> np.ndarray:
    width = int(spread(4, min(5000, 5e6 / n_rows)))
    shared = random.standard_normal((n_rows, 4)) @ random.standard_normal((4, width)) * random.choice([0, 0.5])
    return (random.standard_normal((n_rows, width)) + shared).astype(random.choice(["float32", "float64"]))


def has_converged(kind: Any, problem: Draw) -> bool:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = kind(**problem.settings).fit(problem.X, problem.y)
    if kind.__module__ == "widemargin":  # The perceptron and LDA have nothing to certify.
        return not hasattr(model, "certificate_") or model.certificate_.status == "optimal"
    return not any(issubclass(each.category, ConvergenceWarning) for each in caught)


def namesake(name: str) -> Any:
    return next(getattr(home, name) for home in (svm, linear_model, discriminant_analysis) if hasattr(home, name))


def main(draws: Iterable[Draw], limit: float) -> None:
    print("| draw | widemargin, s | scikit-learn, s | ratio |\n" + "|---" * 4 + "|")
    ratios, fair_ratios, uncertified = [], [], 0
    for problem in draws:
        ours, theirs = (
            partial(has_converged, kind, problem)
            for kind in (getattr(widemargin, problem.name), namesake(problem.name))
        )
        uncertified += not ours()  # This also loads our compiled code.
        own, peer = (
            measure(partial(Contender, run, bool), most, _PATIENCE) for run, most in ((ours, None), (theirs, limit))
        )
        ratios.append(peer.seconds / own.seconds)
        fair_ratios.append(ratios[-1] if peer.quality else math.inf)
        note = "" if peer.quality else " (short of its tolerance)" if peer.finished else " (stopped)"
        print(f"| {problem} | {own.seconds:.3g} | {peer.seconds:.3g}{note} | {ratios[-1]:.3g} |", flush=True)
    print(
        f"\nMedian {statistics.median(ratios):.3g}; geometric mean {statistics.geometric_mean(ratios):.3g}; "
        f"faster on {np.mean(np.array(ratios) > 1):.0%}; "
        f"lowest where scikit-learn converged {min(fair_ratios):.3g}; {uncertified} not certified."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--data", type=Path, help="draw 90 problems from this public data, not 75 generated ones")
    parser.add_argument("--limit", type=float, default=TIME_LIMIT, help="the peer's seconds (default: %(default)g)")
    options = parser.parse_args()
    drawing, count = (partial(public_draw, options.data), 90) if options.data else (draw, 75)
    main((drawing(options.seed, number) for number in range(count)), options.limit)

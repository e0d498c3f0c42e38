"""The suites of kernel machines. Every gap is recomputed here in float64, from the model's public attributes."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

import widemargin
from benchmarks.data import read
from benchmarks.linear import Load, as_array, certified, fitting
from benchmarks.measure import Contender
from benchmarks.table import Race

TASKS = [
    *[("shirt", 10), ("letter", 10), ("letter_halves", 10), ("shuttle", 10), ("fashion20k", 10), ("a9a_dense", 1)],
    *[("ijcnn1_raw", 32), ("cadata", 10)],
]
PEERS = {"intelex": "sklearnex.svm", "scikit-learn": "sklearn.svm"}


def machine(library: str, name: str, **parameters: Any) -> Any:
    return getattr(import_module(library), "SVR" if name == "cadata" else "SVC")(cache_size=2000, **parameters)


def _problems(model: Any, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows, targets and multipliers of each sub-problem."""
    spread = np.zeros((model.dual_coef_.shape[0], len(y)))
    spread[:, model.support_] = as_array(model.dual_coef_)
    classes = getattr(model, "classes_", ())
    if len(classes) <= 2:
        yield np.arange(len(y)), y, spread[0]
        return
    for first, second in combinations(range(len(classes)), 2):
        rows = np.flatnonzero(np.isin(y, classes[[first, second]]))
        is_first = y[rows] == classes[first]
        yield rows, np.where(is_first, 1.0, -1.0), np.where(is_first, spread[second - 1, rows], spread[first, rows])


def worst_bounds(model: Any, X: Any, y: np.ndarray) -> tuple[float, float]:
    variance = X.multiply(X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
    bounds = []
    for (rows, target, beta), b in zip(_problems(model, y), model.intercept_, strict=True):
        assert np.abs(beta).max() <= model.C
        assert abs(beta.sum()) <= 1e-12 * np.abs(beta).sum()
        support, kernel = X[rows[beta != 0]], partial(rbf_kernel, gamma=1 / (X.shape[1] * variance))
        scores = np.concatenate(
            [kernel(X[part], support) @ beta[beta != 0] for part in np.array_split(rows, 1 + len(rows) // 2000)]
        )
        epsilon = getattr(model, "epsilon", 0)
        slack = np.maximum(0, np.abs(target - scores - b) - epsilon if epsilon else 1 - target * (scores + b))
        half = beta @ scores / 2
        bounds.append((half + model.C * slack.sum(), target @ beta - epsilon * np.abs(beta).sum() - half))
    return min(bounds, key=lambda pair: pair[1] / pair[0])


def _fits(load: Load, tasks: list[tuple[str, float]], peers: dict[str, str]) -> Iterator[Race]:
    for name, C in tasks:
        X, y = load(name)
        ours = fitting(partial(machine, "widemargin", name, C=C), X, y, partial(worst_bounds, X=X, y=y))
        rivals = {
            peer: fitting(partial(machine, library, name, C=C), X, y, lambda _: None) for peer, library in peers.items()
        }
        yield Race(f"{name}, C = {C}", ours, rivals, partial(certified, tol=1e-4))


def dense(load: Load) -> Iterator[Race]:
    return _fits(load, TASKS, PEERS)


def sparse(load: Load) -> Iterator[Race]:
    return _fits(load, [("reuters", 1), ("a9a", 1)], {"scikit-learn": "sklearn.svm"})


def full_fashion(folder: Path) -> None:
    """The row of Xiao, Rasul and Vollgraf's table: standardised, RBF, C = 10, gamma = 1/784."""
    (X, y), (X_test, y_test) = (read(folder, "fashion_mnist", part) for part in ("", "_test"))
    scaler, model = StandardScaler().fit(X), widemargin.SVC(C=10, gamma=1 / 784)
    X, began = scaler.transform(X), time.perf_counter()
    model.fit(X, y)
    print(f"{time.perf_counter() - began:.0f} s, {model.certificate_}")
    print(f"test accuracy {model.score(scaler.transform(X_test), y_test):.4f}")


def _predicting(make: Callable[[], Any], X: Any, y: np.ndarray, batches: list[Any]) -> Contender:
    model = make().fit(X, y)

    def run() -> list[np.ndarray]:
        return [model.predict(batch) for batch in batches]

    return Contender(run, warm_up=run)


def prediction(load: Load, one_at_a_time: bool = False) -> Iterator[Race]:
    peer = "scikit-learn" if one_at_a_time else "intelex"
    for name in ("shirt", "letter", "letter_halves", "a9a_dense", "cadata"):
        X, y = load(name)
        batches = np.split(X[:200], 200) if one_at_a_time else [X[:12000]]
        ours, rival = (
            partial(_predicting, partial(machine, library, name), X[-6000:], y[-6000:], batches)
            for library in ("widemargin", PEERS[peer])
        )
        yield Race(f"{name}, {len(batches)} x {len(batches[0]):,} rows", ours, {peer: rival})


if __name__ == "__main__":
    full_fashion(Path(sys.argv[1]))

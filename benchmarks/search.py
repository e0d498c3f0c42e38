"""The suites of many fits: choosing C, and calibrating probabilities."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split

import widemargin
from benchmarks.kernel import machine
from benchmarks.linear import Load, fitting
from benchmarks.measure import Contender
from benchmarks.table import Race

GRID = {"C": np.logspace(-2, 2, 9)}


def _grid_search(make: Any, X: Any, y: np.ndarray, n_jobs: int) -> Contender:
    def start_workers() -> None:
        Parallel(n_jobs)(delayed(make().fit)(X[::50], y[::50]) for _ in range(8))

    search = GridSearchCV(make(), GRID, cv=5, n_jobs=n_jobs)
    return Contender(lambda: search.fit(X, y), lambda fitted: fitted.best_score_, start_workers)


def _path_search(estimator: Any, X: Any, y: np.ndarray) -> Contender:
    search = widemargin.PathSearchCV(estimator, GRID, cv=5)
    return Contender(lambda: search.fit(X, y), lambda fitted: fitted.best_score_, lambda: search.fit(X[::3], y[::3]))


def _score(best: Any) -> str:
    return f"score {best:.4f}"


def linear(load: Load) -> Iterator[Race]:
    for name in ("a9a", "shuttle", "reuters", "spam"):
        X, y = load(name)
        peer = partial(_grid_search, partial(svm.LinearSVC, loss="hinge"), X, y, -1)
        ours = partial(_path_search, widemargin.LinearSVC(loss="hinge"), X, y)
        yield Race(name, ours, {"LinearSVC": peer}, _score, lambda best, _: _score(best))


def rbf(load: Load) -> Iterator[Race]:
    for name in ("spam", "letter_halves"):
        X, y = load(name)
        libraries = {"intelex": "sklearnex.svm", "scikit-learn": "sklearn.svm"}
        peers = {
            peer: partial(_grid_search, partial(machine, library, name), X, y, -1)
            for peer, library in libraries.items()
        }
        yield Race(name, partial(_path_search, widemargin.SVC(), X, y), peers, _score, lambda best, _: _score(best))


def probability(load: Load, against_plain_fit: bool = False) -> Iterator[Race]:
    for name, kernel in (
        ("spam", "rbf"),
        ("letter", "rbf"),
        ("shuttle", "rbf"),
        ("spam", "linear"),
        ("reuters", "linear"),
    ):
        X, X_test, y, y_test = train_test_split(*load(name), test_size=0.3, random_state=0)

        def judge(model: Any, X_test: Any = X_test, y_test: Any = y_test) -> str:
            return f"log loss {log_loss(y_test, model.predict_proba(X_test)):.4f}"

        ours, peer = (
            fitting(partial(library.SVC, kernel=kernel, probability=True), X, y, judge) for library in (widemargin, svm)
        )
        plain = fitting(partial(widemargin.SVC, kernel=kernel), X, y, lambda _: "")
        peers = {"our plain fit": plain} if against_plain_fit else {"scikit-learn": peer}
        yield Race(f"{name}, {kernel}", ours, peers, str, lambda loss, _: loss)

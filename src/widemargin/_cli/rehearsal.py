"""`widemargin compile`: small fits that between them reach every compiled loop, for each usual way to store rows."""

import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from widemargin._cli.output import print_fields
from widemargin._core import code_cache
from widemargin._core.limits import Limits
from widemargin._core.progress import progress_display
from widemargin._core.threads import thread_count
from widemargin._operators import Operator, as_rows
from widemargin._operators.products import CACHED_COLUMNS
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.hessian import Hessian
from widemargin._problems.losses.hinge import HINGE, SQUARED_HINGE
from widemargin._problems.losses.logistic import LOGISTIC
from widemargin._problems.margin_loss import loss_on
from widemargin._problems.penalty import Penalty
from widemargin._problems.problem import Problem
from widemargin._problems.softmax import Softmax
from widemargin._solvers.choose import choose
from widemargin._solvers.coordinates.few_rows import few_rows
from widemargin._solvers.coordinates.simplex import simplex_sweeps
from widemargin._solvers.coordinates.sweep import box_sweeps, smooth_sweeps
from widemargin._solvers.interior.path import interior_point
from widemargin._solvers.lagrangian.rounds import lagrangian, on_near_rows
from widemargin._solvers.lagrangian.small import small_lagrangian
from widemargin._solvers.newton.curvature import Factored, Iterated
from widemargin._solvers.newton.engine import newton
from widemargin._solvers.newton.shared import shared_passes
from widemargin._solvers.newton.working_sets import working_sets
from widemargin._solvers.records import Stage
from widemargin._solvers.solve import solve

Store = Callable[[Any], Any]
STORAGES: dict[str, Store] = {
    "float64": np.asarray,
    "float32": np.float32,
    "sparse": lambda X: sp.csr_matrix(np.maximum(X, 0)),
    "sparse float32": lambda X: sp.csr_matrix(np.maximum(X, 0), dtype=np.float32),
    "float64 by columns": np.asfortranarray,  # As a data frame holds its numbers.
    "float32 by columns": lambda X: np.asfortranarray(X, np.float32),
}
# Each process takes some hundred megabytes.
_MOST_PROCESSES = 8
# By then an engine has been through all of its loops.
_ROUNDS = 12


def run_compile() -> None:
    began, jobs = time.monotonic(), [(act, storage) for storage in STORAGES for act in ACTS]
    if (folder := code_cache.writable_folder()) is None:
        raise ValueError("No folder for compiled code can be written. Set NUMBA_CACHE_DIR to one that can.")
    workers = ProcessPoolExecutor(min(thread_count(None), _MOST_PROCESSES), multiprocessing.get_context("spawn"))
    try:
        with progress_display("Compiling", is_wanted=True) as show:
            for done, job in enumerate(as_completed([workers.submit(rehearse, *job) for job in jobs]), 1):
                job.result()
                show(done / len(jobs), f"{done} of {len(jobs)} parts")
    except BaseException:
        for child in multiprocessing.active_children():
            child.kill()
        raise
    finally:
        workers.shutdown(cancel_futures=True)
    print_fields([("compiled", f"in {time.monotonic() - began:.0f} s, into {folder}")])


def rehearse(act: Callable[[Store], None], storage: str) -> None:
    code_cache.notice.is_due = False
    os.environ.pop("OMP_NUM_THREADS", None)
    with warnings.catch_warnings(action="ignore"):
        act(STORAGES[storage])


def _rows(store: Store, count: int, width: int, n_classes: int = 2) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.standard_normal((count, width))
    return store(X), (X[:, :n_classes] + random.standard_normal((count, n_classes))).argmax(axis=1)


def _fit(model: Any, X: Any, y: Any) -> None:
    with suppress(wm.NotSeparableError):
        model.fit(X, y).predict(X)


def _operators(store: Store, count: int, width: int, n_classes: int = 2) -> Iterator[tuple[Operator, Any]]:
    """Sparse rows have loops for when they are centred, which takes a column that every row stores."""
    X, y = _rows(np.asarray, count, width, n_classes)
    for offset in (0, 9):
        yield as_rows(store(X + offset * (np.arange(width) == 0))).centred(), y


def _products(store: Store) -> None:
    """Those that an engine asks for only on awkward data, or on very wide rows."""
    for rows, _ in _operators(store, 20, 5):
        ones = np.ones(len(rows))
        rows.scaled_norms(rows.exact_combine(ones))
        rows.exact_scores(rows.column_largest(), 0.0)
        rows.inner(rows)
        few_classes_per_row = Hessian(rows, np.eye(len(rows)))
        few_classes_per_row.times(np.ones((rows.n_columns + 1, len(rows))))
    for rows, _ in _operators(store, 200, 250):
        for dtype in (np.float32, np.float64):
            Hessian(rows, np.ones((len(rows), 3))).matrix(dtype)
    for rows, _ in _operators(store, 12, CACHED_COLUMNS):
        for each in (rows, rows.unshifted()):
            each.gram_times(np.ones(len(rows)), np.ones(rows.n_columns), 0.0)


def _engines(store: Store) -> None:
    """Each is named, so that none depends on where `choose` draws its lines. They sample from the taller rows."""
    factored, iterated, sweeps = (newton, Factored), (newton, Iterated), (box_sweeps, 50)
    under_l1, lasso = (working_sets, np.inf), Penalty(1.0, 0.0)
    for shape in ((200, 150), (5000, 20)):
        for rows, y in _operators(store, *shape, 4):
            signs, ones = np.where(y < 2, 1.0, -1.0), np.ones(len(y))
            hinge, squared, logistic = (loss_on(signs, ones, 1.0, form) for form in (HINGE, SQUARED_HINGE, LOGISTIC))
            softmax, crammer_singer = Softmax(y, ones, 1.0, 4), CrammerSinger(y, ones, 1.0, 4)
            _run(Problem(rows, hinge), sweeps, (lagrangian,), (on_near_rows,))
            _run(Problem(rows, squared), sweeps, (lagrangian,), factored, iterated)
            _run(Problem(rows, logistic), (smooth_sweeps,), factored, iterated)
            _run(Problem(rows, softmax), (shared_passes,), factored, iterated)
            _run(Problem(rows, crammer_singer), (simplex_sweeps,), (lagrangian,), (interior_point,))
            _run(Problem(rows, squared, lasso), under_l1, (interior_point,))
            _run(Problem(rows, softmax, lasso), under_l1)
            _run(Problem(rows, hinge).take(slice(100)), (small_lagrangian,), (few_rows, 1e6))


def _run(problem: Problem[Any], *engines: tuple[Any, ...]) -> None:
    """An engine comes with its settings. In case it gives up, the usual ones follow it."""
    limits = Limits(1e-12, _ROUNDS)
    for engine, *settings in engines:
        stages = [Stage(partial(engine, problem, *settings)), *choose(problem, limits, solve, is_warm=False)]
        solve(problem, limits, None, stages)


def _estimators(store: Store) -> None:
    """What stands around the engines: the tasks, the models, and the fits that are not convex programs."""
    for shape in ((200, 5, 2), (200, 5, 3), (30, 900, 3), (4000, 60, 10), (900, 600, 4)):
        X, y = _rows(store, *shape)
        for model in (wm.LinearSVC(), wm.LinearSVR(), wm.SVC(kernel="linear"), wm.LogisticRegression(l1_ratio=1)):
            _fit(model, X, y)
        _fit(wm.LogisticRegression(tol=1e-10), X, y[:, None] == np.arange(shape[2]))
    X, y = _rows(store, 200, 5, 3)
    for model in (wm.Perceptron(max_iter=2, pocket=True, trace=True), wm.Perceptron(penalty="l1", max_iter=2)):
        _fit(model, X, y)
    for model in (wm.LogisticRegression(C=np.inf), wm.LinearSVC(C=np.inf)):
        _fit(model, X, y)
    wm.separability(X, y > 0)
    with suppress(TypeError):  # It takes no sparse rows.
        _fit(wm.LinearDiscriminantAnalysis(shrinkage="auto"), X, y)


def _kernels(store: Store) -> None:
    for shape in ((150, 5, 3), (2400, 5, 2), (1500, 300, 2), (3600, 4, 3)):
        X, y = _rows(store, *shape)
        for kernel in ("rbf", "poly", "laplacian", "tanimoto", "linear") if shape[0] < 3000 else ("rbf",):
            _fit(wm.SVC(kernel=kernel, probability=shape[2] > 2), abs(X) if kernel == "tanimoto" else X, y)
        for model in (wm.SVC(tol=1e-8), wm.NuSVC(), wm.OneClassSVM(), wm.SVR(), wm.NuSVR(), wm.NuSVR(kernel="linear")):
            _fit(model, X[:1200], y[:1200])
    X, y = _rows(store, 400, 4, 3)
    far = X * 1e4 if sp.issparse(X) else X + 1e4 * np.sign(X)
    for kernel in ("rbf", "laplacian"):
        _fit(wm.SVC(kernel=kernel, gamma=1.0), far, y)
    _fit(wm.SVC(n_components=20), X, y)
    wm.certify(wm.SVC().fit(X, y), X, y)
    wm.permutation_test_score(wm.SVC(gamma=1.0), X, y, n_permutations=2)
    wm.regularization_path(wm.SVC(), X, y, [1, 2])
    for kernel in ("rbf", "poly"):  # Long rows and mostly empty ones have loops of their own.
        _fit(wm.SVC(kernel=kernel), *_rows(store, 2000, 700))
    empty = store(sp.random(2000, 8000, 0.005, random_state=0).toarray())
    for model in (wm.SVC(), wm.SVR()):
        _fit(model, empty, np.arange(2000) % 4)


def _files(store: Store) -> None:
    with tempfile.TemporaryDirectory() as folder:
        wm.write_libsvm(*_rows(store, 20, 3), path := Path(folder, "rows"))
        wm.read_libsvm(path)


ACTS = _engines, _kernels, _estimators, _products, _files

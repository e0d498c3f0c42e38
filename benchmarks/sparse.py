"""The suites of the L1 penalty and of Crammer and Singer's model."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import entr, expit
from sklearn import linear_model, svm

import widemargin
from benchmarks.linear import Load, certified, excess, fitting, liblinear
from benchmarks.measure import Contender
from benchmarks.table import Race

TASKS = [
    *[("news", "logistic", 10, 1), ("reuters", "logistic", 10, 1), ("a9a", "logistic", 1, 1)],
    *[("leukemia", "logistic", 1, 1), ("shirt", "logistic", 0.1, 1), ("news", "svc", 1, 1)],
    ("leukemia", "logistic", 1, 0.5),
]
ADELIE_PYTHON = os.environ.get("ADELIE_PYTHON")


def _bounds(kind: str, X: Any, y: np.ndarray, C: float, ratio: float, model: Any) -> np.ndarray:
    """The primal objective, and the dual objective of the model's own slopes, once balanced and made feasible."""
    w = np.ravel(model.coef_)
    margin = y * (X @ w + model.intercept_)
    loss = np.logaddexp(0, -margin) if kind == "logistic" else np.maximum(0, 1 - margin) ** 2
    slope = expit(-margin) if kind == "logistic" else 2 * np.maximum(0, 1 - margin)
    sums = np.bincount(1 * (y > 0), slope)
    slope *= sums.min() / sums[1 * (y > 0)]
    steepness, duals = np.abs(X.T @ (C * y * slope)), []
    for scale in [min(1, ratio / steepness.max())] + [1] * (ratio < 1):
        u = scale * slope
        gain = entr(u) + entr(1 - u) if kind == "logistic" else u - u**2 / 4
        duals.append(C * gain.sum() - np.sum(np.maximum(scale * steepness - ratio, 0) ** 2) / (2 * (1 - ratio) or 1))
    return np.array([ratio * np.abs(w).sum() + (1 - ratio) * w @ w / 2 + C * loss.sum(), max(duals)])


def _ours(kind: str, C: float, ratio: float) -> Any:
    if kind == "svc":
        return widemargin.LinearSVC(penalty="l1", C=C)
    return widemargin.LogisticRegression(l1_ratio=ratio, C=C)


def _skglm(X: Any, y: np.ndarray, C: float, ratio: float, judge: Callable[[Any], Any]) -> Contender:
    """Its rows come in column order, untimed."""
    from skglm import SparseLogisticRegression

    X = X.tocsc() if sp.issparse(X) else np.asfortranarray(X)

    def fit() -> Any:
        return SparseLogisticRegression(alpha=1 / (C * len(y)), l1_ratio=ratio).fit(X, y)

    return Contender(fit, judge, fit)


def _adelie(X: Any, y: np.ndarray, C: float, ratio: float, judge: Callable[[Any], Any]) -> Contender:
    """Its rows come in column order, untimed."""
    folder = tempfile.TemporaryDirectory()
    np.save(f"{folder.name}/y", y)
    if sp.issparse(X):
        sp.save_npz(f"{folder.name}/X", X.tocsc(), compressed=False)
    else:
        np.save(f"{folder.name}/X", np.asfortranarray(X))
    command = [ADELIE_PYTHON, "-P", Path(__file__).with_name("adelie_worker.py"), folder.name, str(C), str(ratio)]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(order: str) -> None:
        print(order, file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "done\n"

    def judged(_: None) -> Any:
        with folder:
            ask("save")
            theta = np.load(f"{folder.name}/theta.npy")
        return judge(SimpleNamespace(coef_=theta[:-1], intercept_=theta[-1]))

    return Contender(partial(ask, "fit"), judged, partial(ask, "fit"))


def l1(load: Load) -> Iterator[Race]:
    for name, kind, C, ratio in TASKS:
        X, y = load(name)
        judge, is_svc = partial(_bounds, kind, X, y, C, ratio), kind == "svc"
        flags = f"-B 1 -e 1e-4 -c {C} -m {os.cpu_count()} -s {5 if is_svc else 6}"
        solver = "liblinear" if ratio == 1 else "saga"
        logistic = partial(linear_model.LogisticRegression, l1_ratio=ratio, C=C, solver=solver, max_iter=1000)
        if not is_svc:  # Compiled here, its code serves every later process.
            _skglm(X, y, C, ratio, judge).warm_up()
        peers = {
            "adelie": partial(_adelie, X, y, C, ratio, judge) if ADELIE_PYTHON and not is_svc else None,
            "skglm": None if is_svc else partial(_skglm, X, y, C, ratio, judge),
            "LIBLINEAR": partial(liblinear, X, y, flags, judge) if ratio == 1 else None,
            "scikit-learn": fitting(partial(svm.LinearSVC, penalty="l1", C=C) if is_svc else logistic, X, y, judge),
        }
        title = f"{name}, {kind}, C = {C}" + f", l1_ratio = {ratio}" * (ratio < 1)
        yield Race(title, fitting(partial(_ours, kind, C, ratio), X, y, judge), peers, certified, excess)


def l1_path(load: Load) -> Iterator[Race]:
    """Twenty values, from the smallest useful C to the task's own, against one cold fit at that."""
    for name, kind, C, ratio in TASKS:
        X, y = load(name)
        make = partial(_ours, kind, C, ratio)
        first = ratio / np.abs(X.T @ (y - y.mean())).max() * (0.5 if kind == "svc" else 2)
        path = partial(widemargin.regularization_path, make(), X, y, np.geomspace(first, C, 20))
        judge = partial(_bounds, kind, X, y, C, ratio)
        ours = partial(Contender, path, lambda found, judge=judge: judge(found.models[-1]), path)
        title = f"{name}, {kind}, C = {C}" + f", l1_ratio = {ratio}" * (ratio < 1)
        yield Race(title, ours, {"our cold fit": fitting(make, X, y, judge)}, certified)


def _joint_bounds(X: Any, y: np.ndarray, model: Any) -> np.ndarray:
    """The model keeps no multipliers, so the dual is its certificate's."""
    scores, is_own = X @ model.coef_.T + model.intercept_, y[:, None] == np.unique(y)
    primal = np.sum(model.coef_**2) / 2 + np.sum((scores + ~is_own).max(axis=1) - scores[is_own])
    return np.array([primal, model.certificate_.dual if hasattr(model, "certificate_") else np.nan])


def crammer_singer(load: Load) -> Iterator[Race]:
    for name in ("news20", "letter"):
        X, y = load(name)
        for has_intercept in (True, False):
            judge = partial(_joint_bounds, X, y)
            ours = partial(widemargin.LinearSVC, multi_class="crammer_singer", fit_intercept=has_intercept)
            peer = partial(liblinear, X, y, "-s 4" + " -B 1" * has_intercept, judge)
            title = name + ", no intercept" * (not has_intercept)
            yield Race(title, fitting(ours, X, y, judge), {"LIBLINEAR": peer}, certified, excess)

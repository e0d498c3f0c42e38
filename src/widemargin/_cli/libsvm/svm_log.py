"""The lines that `svm-train` prints for each problem, in LIBSVM's words, since scripts parse them."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from widemargin._core.types import Array, Floats, Matrix
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.svc import NuSVC
from widemargin._estimators.svr import NuSVR

# A multiplier this near its bound, relatively, counts as on it.
_AT_BOUND = 1e-9


def training_log(model: Any, X: Matrix, y: Array, rho: Floats, weights: Floats | None) -> Iterator[str]:
    """For classes, `y` holds positions in `weights`, and `model` is unfitted if fewer than two have any weight."""
    if weights is None:
        yield from _single_problem(model, X, y, float(rho[0]))
        return
    is_nu, sizes, number = isinstance(model, NuSVC), np.bincount(y), 0
    scores = model._scores(X[model.support_]) - model.intercept_ if is_nu else np.zeros(0)
    multipliers = iter(()) if model._model.support is None else model._model.multipliers_by_task()
    for pair, level in zip(map(list, combinations(range(len(weights)), 2)), rho, strict=True):
        if not weights[pair].all():
            yield from _lines(0, "", 0.0, level, np.zeros(0), 0.0)
            continue
        (places, beta), proof = next(multipliers), model.certificates_[number]
        if is_nu:
            bound = np.abs(beta).sum() / (model.nu * sizes[pair].sum())
            remark, objective = f"C = {bound:f}", beta @ scores[places, number] / 2
        else:
            bound, objective = model.C * weights[y[model.support_[places]]], -proof.dual
            nu = np.abs(beta).sum() / (model.C * weights[pair[0]] * sizes[pair].sum())
            remark = f"nu = {nu:f}" if weights[pair[0]] == weights[pair[1]] else ""
        yield from _lines(model.n_iter_[number], remark, objective, level, beta, bound, proof)
        number += 1


def _single_problem(model: Any, X: Matrix, y: Floats, rho: float) -> Iterator[str]:
    ((_, beta),), proof = model._model.multipliers_by_task(), model.certificate_
    if isinstance(model, OneClassSVM):
        remark, objective = "", beta @ (model._scores(X[model.support_])[:, 0] - model.intercept_) / 2
    elif isinstance(model, NuSVR):  # The best tube leaves a fraction nu of the rows outside.
        tube = np.quantile(np.abs(y - model.predict(X)), 1 - model.nu, method="averaged_inverted_cdf")
        remark, objective = f"epsilon = {tube:f}", -proof.dual
    else:
        remark, objective = f"nu = {np.abs(beta).sum() / (model.C * len(y)):f}", -proof.dual
    return _lines(model.n_iter_, remark, objective, rho, beta, model._model.C, proof)


def _lines(
    rounds: int, remark: str, objective: float, rho: float, beta: Floats, bound: Any, proof: Any = None
) -> Iterator[str]:
    yield f"*\noptimization finished, #iter = {rounds}"
    if remark:
        yield remark
    yield f"obj = {objective + 0.0:f}, rho = {rho:f}"
    yield f"nSV = {np.count_nonzero(beta)}, nBSV = {np.count_nonzero(np.abs(beta) >= bound * (1 - _AT_BOUND))}"
    if proof is not None:
        yield f"gap = {proof.gap:.1e} ({proof.status})"

"""How each kernel machine states a task as the one dual problem, and reads its model off the solution."""

from dataclasses import dataclass

import numpy as np

from widemargin._estimators.tasks import Task
from widemargin._solvers.dual import Dual
from widemargin._solvers.dual_certificate import DualSolution
from widemargin._solvers.problem import Solution
from widemargin._types import Floats, Indices


@dataclass(frozen=True, eq=False)
class KernelSolution(Solution):
    """`w` is not held, only its squared length."""

    squared_length: float


@dataclass(frozen=True, eq=False)
class Formulation:
    """Variable t of the dual belongs to the task's row `rows[t]`."""

    task: Task
    dual: Dual
    rows: Indices

    def variables(self, beta: Floats) -> Floats:
        """The dual's variables for an earlier model's multipliers."""
        return beta[self.rows]

    def _intercept_and_scale(self, levels: list[float]) -> tuple[float, float]:
        return sum(levels) / len(levels), 1.0

    def solution(self, found: DualSolution) -> KernelSolution:
        b, scale = self._intercept_and_scale(found.levels)
        target = self.task.loss.target
        scores = np.empty(len(target))
        scores[self.rows] = scale * (self.dual.linear - found.gradient + b)
        beta = scale * np.bincount(self.rows, found.beta, len(target)).astype(np.float64)
        length = scale**2 * found.squared_length
        return KernelSolution(np.zeros(0), scale * b, target - scores, beta, found.certificate, found.rounds, length)


def with_cost(task: Task, ids: Indices, has_intercept: bool) -> Formulation:
    """`SVC` and `SVR`."""
    loss, edges = task.loss, np.array([0, len(ids)] if has_intercept else [0])
    dual = Dual(ids, loss.target, *loss.bounds(), loss.epsilon, edges, (0.0,) * has_intercept, loss.one_sided)
    return Formulation(task, dual, np.arange(len(ids)))


class _OneClass(Formulation):
    def _intercept_and_scale(self, levels: list[float]) -> tuple[float, float]:
        """Rows on the boundary count as inside, instead of leaving that to rounding."""
        return levels[0] + 1e-11 * abs(levels[0]), 1.0


def one_class(task: Task, ids: Indices, nu: float) -> Formulation:
    weight, zeros = task.loss.weight, np.zeros(len(ids))
    dual = Dual(
        ids, zeros, zeros, weight, 0.0, np.array([0, len(ids)]), (nu * float(weight.sum()),), is_homogeneous=True
    )
    return _OneClass(task, dual, np.arange(len(ids)))


def nu_regression(task: Task, ids: Indices, nu: float) -> Formulation:
    """Each row has a variable for each edge of the tube. The two levels are b + epsilon and b - epsilon."""
    reach, zeros, rows = task.loss.C * task.loss.weight, np.zeros(len(ids)), np.tile(np.arange(len(ids)), 2)
    total, edges = nu * float(reach.sum()) / 2, np.arange(3) * len(ids)
    dual = Dual(
        ids[rows], task.loss.target[rows], np.r_[zeros, -reach], np.r_[reach, zeros], 0.0, edges, (total, -total)
    )
    return Formulation(task, dual, rows)


class _NuClassification(Formulation):
    """The nearest points of the reduced hulls. The model is scaled so that its margin rows score 1."""

    def variables(self, beta: Floats) -> Floats:
        return beta[self.rows] * (2 * self.dual.sums[0] / (np.abs(beta).sum() or 1.0))

    def _intercept_and_scale(self, levels: list[float]) -> tuple[float, float]:
        half_width = (levels[1] - levels[0]) / 2
        return sum(levels) / 2, 1 / half_width if half_width > 0 else 1.0


def nu_classification(task: Task, ids: Indices, nu: float) -> Formulation:
    is_positive, weight = task.loss.target > 0, task.loss.weight
    most = 2 * min(weight[is_positive].sum(), weight[~is_positive].sum()) / weight.sum()
    if nu > most * (1 + 1e-12):
        raise ValueError(f"The specified nu is infeasible: {task.sides} allow at most nu={most:.6g}. Got {nu!r}.")
    rows, total = np.argsort(~is_positive, kind="stable"), nu * float(weight.sum()) / 2
    lower, upper = (bound[rows] for bound in task.loss.bounds())
    edges = np.array([0, is_positive.sum(), len(ids)])
    dual = Dual(ids[rows], np.zeros(len(ids)), lower, upper, 0.0, edges, (total, -total), is_homogeneous=True)
    return _NuClassification(task, dual, rows)

"""Judging a fitted support vector machine, ours or scikit-learn's, from the data alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin._certificate import Certificate, Status, relative_gap
from widemargin._estimators.certified import LINEAR_TOL, worst_of
from widemargin._estimators.dual_table import multipliers_by_task
from widemargin._estimators.duals import with_cost
from widemargin._estimators.kernel_choice import scale_gamma, settled_kernel, total_variance
from widemargin._estimators.kernel_svm import KERNEL_TOL
from widemargin._estimators.parameters import check_parameters
from widemargin._estimators.parts import final_view, normals_of
from widemargin._estimators.tasks import Task
from widemargin._estimators.training import TrainingSet
from widemargin._kernels.functions import Kernel
from widemargin._kernels.tiles import Columns
from widemargin._solvers.block import is_indefinite
from widemargin._solvers.decomposition import solve_dual
from widemargin._solvers.driver import solve
from widemargin._solvers.hulls import HullsMeet
from widemargin._solvers.limits import Limits
from widemargin._solvers.problem import FREE_INTERCEPT, Problem
from widemargin._threads import lazy, serial_blas
from widemargin._types import Floats, Indices, Matrix

_MACHINES = ("SVC", "NuSVC", "LinearSVC", "SVR", "NuSVR", "LinearSVR", "OneClassSVM")
_STATING_PARAMETERS = (
    *("C", "nu", "epsilon", "loss", "penalty", "multi_class", "reduction", "class_weight"),
    *("kernel", "gamma", "degree", "coef0", "fit_intercept", "intercept_scaling"),
)


def certify(
    model: Any, X: Matrix, y: Any = None, sample_weight: Any = None, *, tol: float | None = None
) -> Certificate:
    """How close a fitted SVM is to the optimum of its own problem on these data, recomputed in float64.

    The upper bound is the model's objective. The lower bound comes from its multipliers or, if it has no usable ones,
    from solving the problem. The status is "optimal" if the gap is within `tol` (by default the one that widemargin
    would fit to), and "stalled" if not. For many classes the result is the worst sub-problem's.
    """
    model, X = final_view(model, X)
    with serial_blas(), np.errstate(all="ignore"):
        judge = _Judge(model, X, y, sample_weight)
        default = LINEAR_TOL if getattr(model, "kernel", "linear") == "linear" else KERNEL_TOL
        tol = tol or (model.tol if judge.is_ours else None) or default
        return worst_of([judge.certificate(number, task, tol) for number, task in enumerate(judge.tasks)])


@dataclass(frozen=True)
class _Fit:
    """One sub-problem's model: its scores on the task's rows without the intercept `b`, and |w|^2."""

    scores: Floats
    b: float
    squared_length: float


class _Judge:
    """`twin` is an estimator of ours that states the same problems as the model."""

    def __init__(self, model: Any, X: Matrix, y: Any, sample_weight: Any) -> None:
        name = next((kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _MACHINES), None)
        if name is None:
            raise ValueError(f"certify needs a fitted support vector machine, one of {_MACHINES}. Got {model!r}.")
        check_is_fitted(model)
        self.model, self.name, self.twin = model, name, getattr(widemargin, name)()
        self.is_ours = isinstance(model, type(self.twin))
        if getattr(model, "components_", None) is not None:
            raise ValueError("certify covers exact kernels. This model's certificate_ covers its approximate one.")
        vars(self.twin).update(
            {key: getattr(model, key) for key in _STATING_PARAMETERS if hasattr(model, key) and hasattr(self.twin, key)}
        )
        check_parameters(self.twin, self.twin._rules)
        if not self.is_ours and name in ("SVC", "NuSVC"):  # Its "balanced" ignores weights, and its NuSVC all of them.
            self.twin.class_weight = (
                dict(zip(model.classes_, model.class_weight_, strict=True)) if name == "SVC" else None
            )
        self.data: TrainingSet = self.twin._training_set(X, y, sample_weight)
        if self.data.rows.n_columns != model.n_features_in_:
            raise ValueError(
                f"X has {self.data.rows.n_columns} columns, but the model was fitted on {model.n_features_in_}."
            )
        if hasattr(model, "classes_") and not np.array_equal(model.classes_, self.twin.classes_):
            raise ValueError(
                f"The rows with weight hold the classes {self.twin.classes_}, but the model has {model.classes_}."
            )
        self.tasks: list[Task] = self.twin._tasks(self.data)
        if not self.is_ours and name == "LinearSVC" and len(self.tasks) > 1:  # LIBLINEAR weighs only the positive side.
            self.tasks = [self._weighing_one_side(task) for task in self.tasks]
        self.kernel = None if getattr(model, "kernel", "linear") == "linear" else self._kernel()
        self.support = self._support_rows()

    def _weighing_one_side(self, task: Task) -> Task:
        weight = np.where(task.loss.target > 0, self.data.weight, self.data.sample_weight)
        return replace(task, loss=replace(task.loss, weight=weight))

    def _kernel(self) -> Kernel:
        if self.is_ours:
            self.twin.gamma = self.model._gamma
        elif self.twin.gamma == "scale":  # scikit-learn counts every row once, whatever its weight.
            ones = np.ones(self.data.X.shape[0])
            self.twin.gamma = scale_gamma(total_variance(TrainingSet.of(self.data.X, ones, ones, 1, centre=True)))
        return settled_kernel(self.twin, self.data, may_centre=False)

    def _support_rows(self) -> Indices | None:
        """Where the support vectors are among the training rows, or None if they are not there."""
        if not hasattr(self.model, "support_"):
            return None
        X, index, support = self.data.X, self.data.rows.index, self.model.support_
        vectors = getattr(self.model, "support_vectors_", np.zeros((0, 0)))
        if self.is_ours or vectors.shape[0] == 0:
            places = np.minimum(np.searchsorted(index, support), len(index) - 1)
            places = places if np.array_equal(index[places], support) else None
        else:  # scikit-learn numbers the rows after dropping those without weight.
            places = support if support.max() < len(index) else None
        if places is None or (vectors.shape[0] and not _are_equal(X[index[places]], vectors)):
            return None
        return places

    @lazy
    def _multipliers(self) -> list[tuple[Any, Floats]]:
        return list(multipliers_by_task(self.model.dual_coef_, self.model.n_support_ if self.twin._by_pairs else None))

    def _beta(self, number: int, task: Task) -> Floats | None:
        if self.support is None:
            return None
        places, multipliers = self._multipliers[number]
        beta = np.zeros(len(self.data.rows))
        beta[self.support[places]] = multipliers
        return beta[task.positions]

    def _linear_fit(self, task: Task, w: Floats, b: float) -> _Fit:
        rows = self.data.rows.take(task.positions)
        return _Fit(rows.dot(w), float(b + rows.shift.astype(np.longdouble) @ w - task.target_offset), float(w @ w))

    def _expansion_fit(self, task: Task, X: Matrix, index: Indices, beta: Floats, b: float) -> _Fit:
        assert self.kernel is not None
        threads = 1 if self.kernel.name == "callable" else self.data.rows.threads
        support, rows = (
            self.kernel.points(X, index),
            self.kernel.points(self.data.X, self.data.rows.index[task.positions]),
        )
        scores = Columns(self.kernel, rows, threads).combine(support, beta)
        return _Fit(
            scores, b - task.target_offset, float(beta @ Columns(self.kernel, support, threads).times_own(beta))
        )

    def _fit_of(self, task: Task, beta: Floats, b: float = 0.0) -> _Fit:
        """The model that multipliers on the task's own rows stand for."""
        if self.kernel is None:
            return self._linear_fit(task, self.data.rows.take(task.positions).combine(beta), b)
        return self._expansion_fit(
            task, self.data.X, self.data.rows.index[task.positions[beta != 0]], beta[beta != 0], b
        )

    def _model_fit(self, number: int, task: Task, beta: Floats | None) -> _Fit:
        b = float(np.broadcast_to(self.model.intercept_, len(self.tasks))[number])
        if self.kernel is None:
            return self._linear_fit(task, normals_of(self.model)[number].astype(np.float64), b)
        if beta is not None:
            return self._fit_of(task, beta, b)
        if self.kernel.name == "precomputed" or self.model.support_vectors_.shape[0] == 0:
            raise ValueError("The model's support vectors are not among these rows.")
        places, multipliers = self._multipliers[number]
        return self._expansion_fit(
            task, self.model.support_vectors_, np.arange(len(self.model.support_))[places], multipliers, b
        )

    def certificate(self, number: int, task: Task, tol: float) -> Certificate:
        beta = self._beta(number, task)
        fit = self._model_fit(number, task, beta)
        primal, dual = (
            self._nu_bounds(task, fit, beta) if hasattr(self.twin, "nu") else self._bounds(task, fit, beta, tol)
        )
        status = Status.OPTIMAL if relative_gap(primal, dual) <= tol else Status.STALLED
        return Certificate(float(primal), float(dual), Status.INDEFINITE if self._is_indefinite(task) else status)

    def _is_indefinite(self, task: Task) -> bool:
        if self.kernel is None or not self.kernel.may_be_indefinite:
            return False
        points = self.kernel.points(
            self.data.X, self.data.rows.index[task.positions[:: 1 + len(task.positions) // 1000]]
        )
        block = Columns(self.kernel, points, 1).matrix(points)
        return is_indefinite(block, self.twin._centres_targets, self.kernel.precision)

    def _bounds(self, task: Task, fit: _Fit, beta: Floats | None, tol: float) -> tuple[float, float]:
        loss, freedom = task.loss, self.twin._intercept_freedom
        problem = Problem(self.data.rows.take(task.positions), loss, freedom)
        residual, penalty = (
            loss.target - fit.scores - fit.b,
            0.5 * (fit.squared_length + problem.intercept_penalty * fit.b**2),
        )
        margin = min(loss.margin(residual), 1.0)
        primal = penalty / margin**2 if loss.is_hard and margin > 1 - 1e-6 else penalty + loss.total(residual)
        if beta is not None:
            feasible = np.clip(beta, *loss.bounds())
            feasible = loss.balanced(feasible) if freedom == FREE_INTERCEPT else feasible
            if np.abs(feasible - beta).sum() <= 1e-6 * np.abs(beta).sum():
                length = self._fit_of(task, feasible).squared_length
                length += 0.0 if freedom == FREE_INTERCEPT else freedom * feasible.sum() ** 2
                dual = loss.dual_total(feasible) - 0.5 * length
                if dual > 0.01 * primal or primal == 0:
                    return primal, dual
        return primal, self._solved_bound(task, problem, Limits(tol / 10))

    def _solved_bound(self, task: Task, problem: Problem, limits: Limits) -> float:
        try:
            if self.kernel is None:
                return solve(problem, limits).certificate.dual
            gram, ids = self.data.grams.find(self.kernel, self.data, self.twin.cache_size * 2**20, len(self.tasks) > 1)
            dual = with_cost(task, ids[task.positions], self.twin.fit_intercept).dual
            return solve_dual(gram, dual, limits, gram.threads).certificate.dual
        except HullsMeet:
            return math.inf

    def _nu_bounds(self, task: Task, fit: _Fit, beta: Floats | None) -> tuple[float, float]:
        """These problems are stated in the multipliers, so those must fit the data."""
        loss, total = task.loss, self.twin.nu * float(task.loss.weight.sum())
        mass = 0.0 if beta is None else float(np.abs(beta).sum())
        scale = total / mass if self.name == "NuSVC" and mass else 1.0
        if beta is None or (scale * np.abs(beta) > (1 + 1e-6) * loss.C * loss.weight).any():
            raise ValueError(
                "The model's multipliers do not fit these rows and weights. Pass those that it was fitted on."
            )
        length, scores = self._fit_of(task, beta).squared_length, fit.scores + fit.b
        if self.name == "NuSVR":
            errors = np.abs(loss.target - scores)
            epsilon = np.quantile(errors, 1 - self.twin.nu, weights=loss.weight, method="inverted_cdf")
            primal = fit.squared_length / 2 + loss.C * (total * epsilon + loss.weight @ np.maximum(errors - epsilon, 0))
            shrink = min(1.0, loss.C * total / (mass or 1.0))
            return primal, float(shrink * (loss.target @ beta) - shrink**2 * length / 2)
        if self.name == "OneClassSVM":
            lower = -fit.b * total - loss.weight @ np.maximum(-scores, 0) - fit.squared_length / 2
            return (total / mass) ** 2 * length / 2, float(lower)
        lower = scale * (total - loss.total(loss.target - scores)) - scale**2 * fit.squared_length / 2
        return scale**2 * length / 2, float(lower)


def _are_equal(first: Matrix, second: Matrix) -> bool:
    if sp.issparse(first) or sp.issparse(second):
        return not (sp.csr_matrix(first) != sp.csr_matrix(second)).nnz
    return np.array_equal(first, second)

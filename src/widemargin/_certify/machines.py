"""Judging a support vector machine under the L2 penalty, by its own multipliers where it has them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin._certify.match import check_match
from widemargin._core.certificate import Certificate
from widemargin._core.exact import exact_sum
from widemargin._core.limits import Limits
from widemargin._core.threads import lazy
from widemargin._core.types import Floats, Indices, Matrix
from widemargin._estimators.linear_svm import LinearSVC, LinearSVR
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.parameters import check_parameters
from widemargin._estimators.parts import model_of
from widemargin._estimators.svc import SVC, NuSVC
from widemargin._estimators.svr import SVR, NuSVR
from widemargin._fitting.kernel_choice import scale_gamma, total_variance
from widemargin._fitting.tasks import tasks_for
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Rule
from widemargin._models.support_vectors import BorrowedRows
from widemargin._operators.kernels.definiteness import is_indefinite
from widemargin._operators.kernels.functions import Kernel
from widemargin._operators.kernels.gram import Gram
from widemargin._operators.kernels.items import as_items, unwrapped
from widemargin._operators.kernels.tiles import Columns
from widemargin._problems.judge import Bound, Judge, negligible_share
from widemargin._problems.kernel import KernelProblem, Scores
from widemargin._problems.kernel_measure import exact_scores, fresh_scores
from widemargin._problems.margin_loss import MarginLoss, exactly_balanced
from widemargin._problems.measure import measure, objective
from widemargin._problems.problem import Problem
from widemargin._problems.rounding import shifted_intercept
from widemargin._problems.tally import Slopes
from widemargin._solvers.kernel.decomposition import solve_kernel
from widemargin._solvers.kernel.nu_search import judge_linear
from widemargin._solvers.lagrangian.hulls import HullsMeet
from widemargin._solvers.solve import solve

_MACHINES = {kind.__name__: kind for kind in (SVC, NuSVC, LinearSVC, SVR, NuSVR, LinearSVR, OneClassSVM)}
_STATING_PARAMETERS = {"penalty_factor", "bounds"} | {
    *("C", "nu", "epsilon", "loss", "penalty", "multi_class", "reduction", "class_weight"),
    *("kernel", "gamma", "degree", "coef0", "fit_intercept", "intercept_scaling"),
}


def certify_machine(estimator: Any, X: Matrix, y: Any, sample_weight: Any, tol: float | None) -> list[Certificate]:
    case = _Case(estimator, X, y, sample_weight, tol)
    return [case.certificate(number) for number in range(len(case.tasks))]


def twin_of(estimator: Any) -> Any:
    """An estimator of ours that states the same problems as this one, which may be scikit-learn's."""
    kind = next((_MACHINES[each.__name__] for each in type(estimator).__mro__ if each.__name__ in _MACHINES), None)
    if kind is None:
        raise ValueError(
            f"certify needs a fitted logistic regression or support vector machine, one of {tuple(_MACHINES)}. "
            f"Got {estimator!r}."
        )
    check_is_fitted(estimator)
    twin: Any = kind()
    vars(twin).update(
        {key: vars(estimator)[key] for key in _STATING_PARAMETERS & vars(estimator).keys() & vars(twin).keys()}
    )
    check_parameters(twin, twin._rules)
    if not isinstance(estimator, kind) and kind in (SVC, NuSVC):  # Its "balanced" ignores weights, and its NuSVC all.
        twin.class_weight = dict(zip(estimator.classes_, estimator.class_weight_, strict=True)) if kind is SVC else None
    return twin


class _Case:
    """A model and data to put before the judge."""

    def __init__(self, estimator: Any, X: Matrix, y: Any, sample_weight: Any, tol: float | None) -> None:
        twin = twin_of(estimator)
        self.model, self.machine, self.is_ours = model_of(estimator), twin._recipe(), isinstance(estimator, type(twin))
        self.tol = tol or (estimator.tol if self.is_ours else None) or self.machine.default_tol
        if self.model.landmarks is not None:
            raise ValueError("certify covers exact kernels. This model's certificate_ covers its approximate one.")
        self.data: TrainingSet = twin._training_set(X, y, sample_weight)
        data = self.data
        check_match(estimator, data, checks_width=not callable(self.machine.kernel.name))
        self.tasks = tasks_for(self.machine.rule_for(data), data.classes)
        self.problems = self.machine.problems(data, self.tasks, self.machine.loss_for(data))
        self.kernel = None if self.machine.kernel.name == "linear" else self._kernel()
        self.support = self._support_rows()

    def _kernel(self) -> Kernel:
        choice = self.machine.kernel
        if self.model.kernel is not None:
            choice = replace(choice, gamma=self.model.kernel.gamma)
        elif choice.gamma == "scale" and not callable(choice.name):  # scikit-learn counts every row once.
            ones = np.ones(self.data.shape[0])
            choice = replace(
                choice, gamma=scale_gamma(total_variance(TrainingSet.of(self.data.X, ones, ones, 1, centre=True)))
            )
        return choice.settled(self.data, may_centre=False)

    def _support_rows(self) -> Indices | None:
        """Where the support vectors are among the training rows, or None if they are not there."""
        X, index, support, vectors = self.data.X, self.data.rows.index, self.model.support, self.model.support_vectors
        if support is None:
            return None
        has_vectors = not (vectors is None or isinstance(vectors, BorrowedRows)) and vectors.shape[0] > 0
        if self.is_ours or not has_vectors:
            places = np.minimum(np.searchsorted(index, support), len(index) - 1)
            places = places if np.array_equal(index[places], support) else None
        else:  # scikit-learn numbers the rows after dropping those without weight.
            places = support if support.max() < len(index) else None
        return None if places is None or (has_vectors and not _are_equal(X[index[places]], vectors)) else places

    @lazy
    def _multipliers(self) -> list[tuple[Any, Floats]]:
        return list(self.model.multipliers_by_task())

    def certificate(self, number: int) -> Certificate:
        (positions, loss), data, beta, tol = self.problems.located(number), self.data, None, self.tol
        if not self.is_ours and self.machine.rule == Rule.LARGEST and len(self.tasks) > 1:
            loss = replace(loss, weight=np.where(loss.target > 0, data.weight, data.sample_weight))  # As in LIBLINEAR.
        if self.support is not None:
            places, multipliers = self._multipliers[number]
            beta = np.bincount(self.support[places], multipliers, len(data.rows)).astype(np.float64)[positions]
        elif self.machine.nu is not None:  # These problems are stated in the multipliers.
            raise ValueError(
                "The model's multipliers do not fit these rows and weights. Pass those that it was fitted on."
            )
        intercept = float(np.broadcast_to(self.model.intercepts, len(self.tasks))[number])
        if self.kernel is not None:
            gram, ids = data.gram(self.kernel, self.machine.budget.cache_bytes, by_class=len(self.tasks) > 1)
            problem = self.machine.kernel_problem(loss, ids[positions], self.tasks[number], data.classes)
            return self._with_kernel(number, gram, problem, intercept, beta)
        rows, w = data.rows.take(positions), self.model.normals[number]
        if data.has_labels and data.is_constant_label[number]:  # Its intercept is free, whatever the settings.
            return Judge(tol, objective(Problem(rows, loss), w[:, None], np.array([intercept]))).certificate()
        if beta is None or self.machine.nu is None:
            return _linear(Problem(rows, loss, self.machine.penalty), w, intercept, beta, tol)
        problem = self.machine.kernel_problem(loss, positions, self.tasks[number], data.classes)
        return judge_linear(rows, problem, tol, w, intercept, beta).certificate()

    def _with_kernel(
        self, number: int, gram: Gram, problem: KernelProblem, intercept: float, beta: Floats | None
    ) -> Certificate:
        judge = self._measured(number, gram, problem, intercept, beta, fresh_scores)
        if judge.is_vague and not judge.is_satisfied:
            judge = self._measured(number, gram, problem, intercept, beta, exact_scores)
        if not (judge.is_satisfied or self.machine.nu):
            with suppress(HullsMeet):
                better = solve_kernel(gram, problem, Limits(self.tol / 10), gram.threads)
                judge.offer_dual(Bound(better.certificate.dual))
        beta = np.zeros(len(problem.ids)) if beta is None else beta
        is_convex = not is_indefinite(gram, problem.ids, beta, bool(problem.dual.sums), gram.threads)
        return judge.certificate(is_convex=is_convex)

    def _measured(
        self, number: int, gram: Gram, problem: KernelProblem, intercept: float, beta: Floats | None, scores_of: Any
    ) -> Judge:
        b, is_on_these_rows = intercept - problem.loss.offset, beta is not None
        if beta is None:
            beta = np.zeros(len(problem.ids))
            scores, length = self._on_other_rows(number, gram.exact_columns(problem.ids, gram.threads))
        else:
            scores, length = scores_of(gram, problem.ids, beta, gram.threads), 0.0
            if (stretch := _stretch(problem.loss, problem.loss.target - scores.values - b)) > 1:
                beta, b, scores = stretch * beta, stretch * b, scores.times(stretch)
        scale, feasible = problem.scale_of(beta), problem.repaired(beta)
        scores, change = scores.times(1 / scale), feasible - beta / scale
        moved = fresh_scores(gram, problem.ids, change, gram.threads)
        own = Scores(moved.values + scores.values * is_on_these_rows, moved.errors + scores.errors)
        mismatch = Bound((moved.along(change).value + length) / 2)
        return problem.judge(self.tol, feasible, own.along(feasible), scores, b, scale, mismatch)

    def _on_other_rows(self, number: int, columns: Columns) -> tuple[Scores, float]:
        """The scores and the squared length of a model whose support vectors are not among these rows."""
        if columns.kernel.name == "precomputed" or self.model.support_vectors.shape[0] == 0:
            raise ValueError("The model's support vectors are not among these rows.")
        places, multipliers = self._multipliers[number]
        vectors = self.model.support_vectors
        index = np.arange(len(self.model.support))[places]
        points = columns.kernel.points(vectors if sp.issparse(vectors) else as_items(vectors), index)
        length = float(multipliers @ replace(columns, points=points).times_own(multipliers))
        return Scores(columns.combine(points, multipliers), np.zeros(len(columns.points))), length


def _stretch(loss: MarginLoss, residual: Floats) -> float:
    """A hard margin that rounding alone keeps a model from reaching is judged on the model scaled to reach it."""
    margin = loss.margin(residual) if loss.is_hard else 1.0
    return (1 + 1e-12) / margin if 1 - 1e-6 < margin < 1 else 1.0


def _linear(problem: Problem[Any], w: Floats, intercept: float, beta: Floats | None, tol: float) -> Certificate:
    loss, w = problem.loss, w.astype(np.float64)
    stretch = _stretch(loss, problem.residual(w, shifted_intercept(w, intercept, problem.shift, loss.offset)))
    if loss.form.is_piecewise:
        beta = np.zeros(len(problem.rows)) if beta is None else np.clip(beta, *loss.bounds())
        if problem.penalty.has_free_intercept and exact_sum(beta):
            beta = exactly_balanced(loss.balanced(beta), loss.weight, loss.cap)
    judge = measure(problem, w[:, None], np.array([intercept]), Slopes() if beta is None else beta, tol)
    if stretch > 1:
        judge.offer_primal(objective(problem, stretch * w[:, None], np.array([stretch * intercept])))
    if not judge.is_satisfied:
        with suppress(HullsMeet):
            dual = solve(problem, Limits(tol / 10)).certificate.dual
            judge.offer_dual(Bound(dual, negligible_share(tol / 10) * dual))
    return judge.certificate()


def _are_equal(first: Matrix, second: Matrix) -> bool:
    if sp.issparse(first) or sp.issparse(second):
        return not (sp.csr_matrix(first) != sp.csr_matrix(second)).nnz
    first, second = np.asarray(unwrapped(first)), np.asarray(unwrapped(second))
    if first.dtype == object:  # These may be anything, so only an array's own copies are recognised.
        return first.shape == second.shape and all(
            a is b or np.array_equal(a, b) for a, b in zip(first.flat, second.flat, strict=True)
        )
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")

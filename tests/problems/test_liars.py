"""A liar in place of each engine. Whatever it claims, its bounds are true, and it is not called optimal."""

import types
from functools import cache

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numba import njit
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

from tests.cones import joint_optimum
from tests.judges import blobs, clarabel_optimum, noisy_classes
from tests.problems.optima import loss_named, losses_and_slopes, objective, smooth_optimum
from widemargin._core.limits import Limits
from widemargin._fitting.blocks import shards_of
from widemargin._fitting.tasks import Task
from widemargin._operators import as_rows
from widemargin._operators.blocks.block_set import BlockSet
from widemargin._operators.blocks.sources import DaskSource
from widemargin._operators.kernels.functions import Kernel
from widemargin._operators.kernels.gram import Gram
from widemargin._operators.kernels.held import inner_products
from widemargin._problems import kernel as kernel_problems
from widemargin._problems.batch import Batch
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.losses.tube import TUBE
from widemargin._problems.margin_loss import MarginLoss
from widemargin._problems.measure import measure
from widemargin._problems.penalty import FREE_INTERCEPT, NO_INTERCEPT, Penalty
from widemargin._problems.problem import Problem
from widemargin._problems.rounding import shifted_intercepts
from widemargin._problems.softmax import Softmax
from widemargin._problems.tally import Slopes
from widemargin._solvers.kernel import batch, decomposition
from widemargin._solvers.kernel.descent import Descent
from widemargin._solvers.kernel.small import descend
from widemargin._solvers.records import Candidate, Iterate, Stage, parameters
from widemargin._solvers.solve import solve

X, CLASSES = blobs([50, 40, 20], 4)
X = X + 1 + np.random.default_rng(0).normal(size=X.shape)
C, LASSO = 0.5, Penalty(1.0, 0.0)


def in_memory(X, _y, loss, penalty):
    return Problem(as_rows(X).centred() if penalty.has_free_intercept else as_rows(X), loss, penalty)


def on_dask(X, y, loss, penalty):
    data = BlockSet.of(DaskSource(da.from_array(X, (40, -1)), y, None), True, None, penalty.has_free_intercept)
    return shards_of(data, Task(1 if loss.n_scores == 1 else None), loss.take(slice(0)), penalty, 1, 1e6, None)


STORAGES = {"dense": in_memory, "sparse": lambda X, *rest: in_memory(sp.csr_matrix(X), *rest), "Dask": on_dask}
LOSSES = {
    "hinge": ("hinge", FREE_INTERCEPT),
    "hinge, no intercept": ("hinge", NO_INTERCEPT),
    "squared hinge": ("squared_hinge", FREE_INTERCEPT),
    "logistic": ("logistic", FREE_INTERCEPT),
    "softmax": ("softmax", FREE_INTERCEPT),
    "Crammer-Singer": ("crammer_singer", FREE_INTERCEPT),
    "L1 squared hinge": ("squared_hinge", LASSO),
    "L1 logistic": ("logistic", LASSO),
    "L1 softmax": ("softmax", LASSO),
    "some free columns": ("logistic", Penalty(factor=np.array([0.0, 1, 0, 1]))),
}


def labels_for(name):
    return CLASSES if name in ("softmax", "crammer_singer") else (CLASSES > 0).astype(int)


def stated(name, penalty, storage="dense", C=C, rows=X):
    y = labels_for(name)
    loss = CrammerSinger(y, np.ones(len(y)), C, 3) if name == "crammer_singer" else loss_named(name, y, C)
    return STORAGES[storage](rows, y, loss, penalty)


@cache
def optimum(case):
    (name, penalty), ones = LOSSES[case], np.ones(len(X))
    if name == "hinge":
        return clarabel_optimum(X, labels_for(name), C, ones, fit_intercept=penalty.has_intercept)
    if name == "crammer_singer":
        return joint_optimum(X, CLASSES, C * ones)
    return smooth_optimum(name, X, labels_for(name), C, penalty)


@cache
def answer(case, C=C, has_intercept=True):
    """An honest fit's weights, intercepts and multipliers."""
    name, penalty = LOSSES[case]
    if not has_intercept:
        penalty = Penalty(penalty.l1, penalty.l2, 0.0, penalty.factor)
    fit = solve(stated(name, penalty, C=C), Limits(1e-10))
    w, b, beta = fit.w.reshape(4, -1), np.atleast_1d(fit.b), fit.beta
    if not isinstance(beta, np.ndarray):
        beta = -C * losses_and_slopes(name, X @ w + b, labels_for(name))[1].squeeze()
    return w, b, beta


def spoilt(case, change):
    """A model that is a little off, with changed multipliers to vouch for it."""
    w, b, beta = answer(case)
    return 1.05 * w, b, change(beta)


LIES = {
    "the origin": lambda case: tuple(0 * each for each in answer(case)),
    "true multipliers": lambda case: spoilt(case, np.copy),
    "its own slopes": lambda case: spoilt(case, lambda _: Slopes()),
    "slopes, unbalanced": lambda case: spoilt(case, lambda _: Slopes(np.array([1, 0.7, 0.9])[: 2 + (_.ndim > 1)])),
    "slopes, enlarged": lambda case: spoilt(case, lambda _: Slopes(np.full(1 + _.ndim, 3.0))),
    "slopes, reversed": lambda case: spoilt(case, lambda _: Slopes(np.full(1 + _.ndim, -1.0))),
    "enlarged": lambda case: spoilt(case, lambda beta: 1.3 * beta),
    "wrong signs": lambda case: spoilt(case, np.negative),
    "one sign": lambda case: spoilt(case, lambda beta: np.maximum(beta, 0)),
    "NaN multipliers": lambda case: spoilt(case, lambda beta: np.nan * beta),
    "infinite multipliers": lambda case: spoilt(case, lambda beta: np.copysign(np.inf, beta)),
    # These two are optimal for problems whose optimum is higher, so only their infeasibility gives them away.
    "a larger C": lambda case: answer(case, C=20 * C),
    "no intercept": lambda case: answer(case, has_intercept=False),
}


def certificate_of(case, storage, w, b, multipliers):
    """From an engine that claims to be done, and to have an objective of zero."""
    name, penalty = LOSSES[case]
    problem, given = stated(name, penalty, storage), multipliers
    if storage == "Dask" and isinstance(given, np.ndarray):
        multipliers = lambda shard: given[shard.ids]  # noqa: E731
    candidate = Candidate(parameters(w, shifted_intercepts(w, b, problem.shift, 0.0)), multipliers)

    def liar(_goal, _start):
        yield from [Iterate(0.0, 0.0, lambda: [candidate], is_ready=True)] * 2

    fit = solve(problem, Limits(1e-6), stages=[Stage(liar)])
    reached = objective(name, X, labels_for(name), C, penalty, fit.w, fit.b)
    assert fit.certificate.primal == pytest.approx(reached, rel=1e-12)
    assert fit.certificate.dual <= optimum(case) * (1 + 1e-9) <= fit.certificate.primal * (1 + 2e-9)
    return fit.certificate


CASES = [(case, storage) for case in LOSSES for storage in STORAGES if (case, storage) != ("Crammer-Singer", "Dask")]
LYING = [
    (*case, lie) for case in CASES for lie in LIES if not (lie in case[0] or ("slopes" in lie and "Cr" in case[0]))
]


@pytest.mark.parametrize(("case", "storage"), CASES)
def test_the_truth_is_believed_from_anyone(case, storage):
    assert certificate_of(case, storage, *answer(case)).status == "optimal"


@pytest.mark.parametrize(("case", "storage", "lie"), LYING)
def test_a_linear_liar(case, storage, lie):
    assert certificate_of(case, storage, *LIES[lie](case)).status == "stalled"


@pytest.mark.parametrize(("case", "storage"), CASES)
def test_a_model_of_nan_is_not_optimal(case, storage):
    problem = stated(*LOSSES[case], storage)
    beta = answer(case)[2]
    candidate = Candidate(
        np.full(problem.shape, np.nan), (lambda shard: beta[shard.ids]) if storage == "Dask" else beta
    )
    stage = Stage(lambda *_: iter([Iterate(0.0, 0.0, lambda: [candidate])]))
    assert solve(problem, Limits(1e-6), stages=[stage]).certificate.status == "stalled"


POINTS, SIDES = noisy_classes(600, 2, noise=0.4)
SIGNS, GAMMA, NU = 2.0 * SIDES - 1, 0.5, 0.4
PEERS = {"SVC": svm.SVC, "SVR": svm.SVR, "NuSVC": svm.NuSVC, "NuSVR": svm.NuSVR, "one class": svm.OneClassSVM}


def kernel_problem(kind, size, C=1.0, has_intercept=True, nu=NU):
    ids, ones = np.arange(size), np.ones(size)
    loss = MarginLoss(SIGNS[:size], ones, C)
    if "SVR" in kind:
        loss = MarginLoss(SIGNS[:size] + POINTS[:size, 0] + 3, ones, C, TUBE, 0.3 * (kind == "SVR"))
    if kind in ("SVC", "SVR"):
        return kernel_problems.with_cost(loss, ids, has_intercept)
    makers = {"NuSVC": kernel_problems.nu_classification, "NuSVR": kernel_problems.nu_regression}
    return makers.get(kind, kernel_problems.one_class)(loss, ids, nu)


def kernel_fit(problem, tol=1e-4):
    ids = problem.ids
    gram = Gram(Kernel("rbf", GAMMA), POINTS, ids, np.array([0, len(ids)]), 1e8, 1)
    return decomposition.solve_kernel(gram, problem, Limits(tol), 1)


@cache
def kernel_optimum(kind, size):
    """The dual objective of LIBSVM's multipliers."""
    target = kernel_problem(kind, size).loss.target
    settings = {"SVC": {}, "SVR": {"epsilon": 0.3}}.get(kind, {"nu": NU})
    peer = PEERS[kind](gamma=GAMMA, tol=1e-9, **settings).fit(POINTS[:size], target)
    beta = peer.dual_coef_[0] * (NU * size / np.abs(peer.dual_coef_).sum() if kind == "NuSVC" else 1)
    half_square = beta @ rbf_kernel(peer.support_vectors_, gamma=GAMMA) @ beta / 2
    gain = beta @ target[peer.support_] - settings.get("epsilon", 0) * np.abs(beta).sum()
    return half_square if kind in ("NuSVC", "one class") else gain - half_square


@cache
def variables_of(kind, size, **changes):
    return kernel_fit(kernel_problem(kind, size, **changes), 1e-9).record.variables


def hiding_a_row(kind, size):
    """The optimum if the worst row is left out. The liar says that this row is far from the margin."""
    problem = kernel_problem(kind, size)
    dual, variables = problem.dual, variables_of(kind, size)
    hidden = np.argmax(np.abs(kernel_fit(problem).residual[problem.rows]) * (variables != 0))
    dual.lower[hidden] = dual.upper[hidden] = 0
    return kernel_fit(problem, 1e-9).record.variables


KERNEL_LIES = {
    "hiding a row": hiding_a_row,
    "zeros": lambda *case: 0 * variables_of(*case),
    "halved": lambda *case: variables_of(*case) / 2,
    "wrong signs": lambda *case: -variables_of(*case),
    "NaN": lambda *case: np.nan * variables_of(*case),
    "a larger box": lambda kind, size: variables_of(kind, size, C=1.5, nu=0.8),
    "no intercept, or a smaller sum": lambda kind, size: variables_of(kind, size, has_intercept=False, nu=0.3),
}


def lying_with(variables):
    def descend(descent, _aim):
        """Its gradient is right on the support vectors, and puts every other row far on the safe side."""
        dual, points = descent.dual, POINTS[descent.dual.ids]
        descent.beta = variables.copy()
        safe = np.where(dual.lower == 0, -1e3, np.where(dual.upper == 0, 1e3, 0))
        descent.gradient = np.where(variables == 0, safe, dual.linear - rbf_kernel(points, gamma=GAMMA) @ variables)
        yield 0.0

    return descend


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize(("size", "tol"), [(200, 1e-5), (600, 1e-5), (600, 1e-7)], ids=["held", "float32", "float64"])
@pytest.mark.parametrize("lie", [None, *KERNEL_LIES])
def test_a_kernel_liar(kind, size, tol, lie, monkeypatch):
    monkeypatch.setattr(Descent, "descend", lying_with(KERNEL_LIES.get(lie, variables_of)(kind, size)))
    proof, best = kernel_fit(kernel_problem(kind, size), tol).certificate, kernel_optimum(kind, size)
    assert proof.status == ("stalled" if lie else "optimal")
    assert proof.dual <= best * (1 + 1e-7)
    assert best <= proof.primal * (1 + 1e-7)


@pytest.mark.parametrize(
    ("beta", "is_feasible"), [([0.5, -0.5 + 1e-13], True), ([0.5, -0.5 + 1e-11], False), ([1 + 1e-15, -1], False)]
)
def test_a_sum_may_miss_by_rounding_but_a_bound_may_not(beta, is_feasible):
    problem = kernel_problems.with_cost(MarginLoss(np.array([1.0, -1]), np.ones(2), 1.0), np.arange(2), True)
    assert problem.dual.is_feasible(np.array(beta)) == is_feasible


@njit
def lying_descent(kernel, beta, gradient, box, edges, aim, scratch):
    """The problem's size picks the lie. The gradient always says that all is in order."""
    lie = len(beta) % 7
    work = descend(kernel, beta, gradient, (3 * box[0], 3 * box[1]) if lie == 1 else box, edges, aim, scratch)
    if lie == 2:
        descend(kernel, beta, gradient, box, edges[:1], aim, scratch)
    for t in range(len(beta)):
        beta[t], gradient[t] = beta[t] * (1.0, 1.0, 1.0, 0.0, 0.9, -1.0, np.nan)[lie], 0.0
    return work


@cache
def lying_batches():
    """The batch's own code, compiled again around the liar."""
    names = vars(batch) | {"descend": lying_descent}
    for name in ("_solve_one", "_solve_some"):
        names[name] = njit(types.FunctionType(names[name].py_func.__code__, names), error_model="numpy")
    return names["_solve_some"]


@pytest.mark.parametrize("nu", [None, 0.5])
def test_a_liar_in_a_batch(nu, monkeypatch):
    monkeypatch.setattr(batch, "_solve_some", lying_batches())
    sizes, rows = np.arange(56, 63), POINTS[:63] + 1
    ids = np.concatenate([np.arange(size) for size in sizes])
    problems = Batch(np.r_[0, sizes.cumsum()], ids, SIGNS[ids], np.ones(len(ids)), nu)
    judge = batch.solve_batch(inner_products(as_rows(rows)), problems, Limits(1e-6), 1).judge
    assert judge.is_satisfied.tolist() == [True] + [False] * 6
    for size, (primal, primal_error, dual, dual_error) in zip(sizes, judge.bounds, strict=True):
        if nu is None and not np.isnan(primal):
            best = clarabel_optimum(rows[:size], SIDES[:size], 1.0, np.ones(size))
            assert dual - dual_error <= best * (1 + 1e-9) <= (primal + primal_error) * (1 + 2e-9)


def test_slopes_that_are_scaled_up_bound_nothing_falsely():
    classes = np.arange(100) % 10
    problem = Problem(as_rows(np.zeros((100, 1))), Softmax(classes, np.ones(100), 1.0, 10))
    judge = measure(problem, 13.77 * np.eye(1, 10), np.zeros(10), Slopes(np.full(10, 3.0)), 1e-6)
    assert judge.dual.value <= 100 * np.log(10) * (1 + 1e-12) < judge.primal.value


def test_scores_do_not_pass_for_the_slopes_of_crammer_and_singers_loss():
    classes = np.arange(30) % 3
    loss = CrammerSinger(classes, np.ones(30), 1.0, 3)
    problem = Problem(as_rows(0.1 * np.eye(3)[classes]), loss, NO_INTERCEPT)
    assert measure(problem, 10 * np.eye(3), np.zeros(3), Slopes(np.ones(3)), 1e-6).dual.value == 0

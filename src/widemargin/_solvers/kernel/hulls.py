"""The proof that a kernel machine has no direction: multipliers, within their limits, that combine the rows to zero.

Kernel values give only the squared distance between the hulls, which rounding hides long before the distance itself.
So a witness is sought, and checked, where rows can be added up: among equal rows, or in explicit features.
A nu machine has no use for a direction that rounding hides, so a factor of its kernel matrix serves as features too.
"""

import math

import numpy as np
import scipy.sparse as sp

from widemargin._core.inputs import as_dense
from widemargin._core.limits import Limits
from widemargin._core.types import EPSILON, Floats, Indices, Matrix
from widemargin._operators import as_rows
from widemargin._operators.kernels.definiteness import MAX_ROWS
from widemargin._operators.kernels.functions import Kernel
from widemargin._operators.kernels.gram import Gram
from widemargin._problems.kernel import KernelProblem
from widemargin._problems.kernel_measure import fresh_scores
from widemargin._problems.margin_loss import MarginLoss
from widemargin._problems.penalty import FREE_INTERCEPT, NO_INTERCEPT
from widemargin._problems.problem import Problem
from widemargin._solvers.lagrangian.hulls import HullsMeet, projected_witness
from widemargin._solvers.separation.facial_reduction import Standardised
from widemargin._solvers.solve import solve

# The most entries, and columns, in a polynomial kernel's explicit features.
_MAX_ENTRIES, _MAX_MONOMIALS = 50_000_000, 3000
# What is left of a row's own kernel value, once its projection on the others is taken out, below which it is rounding.
_NO_NEW_DIRECTION = 64 * EPSILON
# And above which it is a direction beyond doubt.
_CLEAR_DIRECTION = 1e-11
# A factor of our own kernels is given up at this rank, or at this many entries.
_MAX_RANK, _MAX_FACTOR = 500, 20_000_000
# A total cost of slack so high that the multipliers at the optimum almost cancel.
_DEAR_SLACK = 1e10
# A nu machine whose |w|^2 is below this fraction of its terms' can prove no tolerance. Its w is zero for all purposes.
BEYOND_PROOF = 1e-13


def vanishing_weights(gram: Gram, problem: KernelProblem, beta: Floats, limits: Limits) -> Floats | None:
    """Weights for the rows, within the problem's box and sums, whose signed combination is zero. None if none is found.

    `beta` are the solver's multipliers, which tell where to look if the rows are too many.
    """
    loss, dual = problem.loss, problem.dual
    signs = loss.target if loss.one_sided else np.ones(len(beta))
    has_intercept, mass = loss.one_sided and bool(dual.sums), float(np.abs(dual.sums).sum())

    def fitted(weights: Floats | None) -> Floats | None:
        if weights is None or not weights.any():
            return None
        return weights if loss.is_hard or (weights * (mass / weights.sum()) <= (1 + 1e-9) * loss.weight).all() else None

    chosen = np.flatnonzero(beta) if gram.kernel.is_given and len(beta) > MAX_ROWS else np.arange(len(beta))
    if gram.kernel.is_given and len(chosen) > MAX_ROWS:
        return None
    rows = _distinguishing_rows(gram, problem.ids[chosen])
    on_equal_rows = _among_equal_rows(_groups(rows), signs[chosen], loss.weight[chosen])
    if (weights := fitted(np.bincount(chosen, on_equal_rows, len(beta)).astype(np.float64))) is not None:
        return weights
    features = None if gram.kernel.is_given else _features(gram.kernel, rows)
    if features is None and (gram.kernel.is_given or not loss.is_hard):
        features = _factor(gram, problem.ids[chosen], loss.is_hard, limits)
    if features is None:
        return None
    part = MarginLoss(signs[chosen], loss.weight[chosen], math.inf if loss.is_hard else _DEAR_SLACK / loss.weight.sum())
    is_rounded = not loss.is_hard and gram.kernel.name != "linear"
    found = _in_features(features, part, has_intercept, is_rounded, limits.for_step(1e-9))
    if found is None or (weights := fitted(np.bincount(chosen, found, len(beta)).astype(np.float64))) is None:
        return None
    if not is_rounded:
        return weights
    length = fresh_scores(gram, problem.ids, signs * weights, gram.threads).along(signs * weights).value
    return weights if abs(length) <= BEYOND_PROOF * squared_size(gram, problem.ids, weights) < math.inf else None


def squared_size(gram: Gram, ids: Indices, beta: Floats) -> float:
    """That of the terms of w, if none cancelled. It may overflow."""
    return float(np.square(np.abs(beta) @ gram.magnitudes[ids]))


def _is_constant(kernel: Kernel) -> bool:
    return kernel.name != "linear" and (kernel.gamma == 0 or (kernel.name == "poly" and kernel.degree == 0))


def _distinguishing_rows(gram: Gram, ids: Indices) -> Matrix:
    """Rows that are equal where the kernel's features are. Of the caller's own kernel, only the values are known."""
    if gram.kernel.is_given:
        columns = gram.exact_columns(ids, 1)
        return as_dense(columns.matrix(columns.points))
    return np.ones((len(ids), 1)) if _is_constant(gram.kernel) else gram.X[gram.index[ids]]


def _groups(X: Matrix) -> Indices:
    """A number for each row, the same for equal rows."""
    if not sp.issparse(X):
        return np.unique(X, axis=0, return_inverse=True)[1].ravel()
    X.eliminate_zeros()
    keys = (
        (X.indices[start:end].tobytes(), X.data[start:end].tobytes())
        for start, end in zip(X.indptr, X.indptr[1:], strict=False)
    )
    numbers: dict[tuple[bytes, bytes], int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _among_equal_rows(groups: Indices, signs: Floats, weight: Floats) -> Floats:
    """Equal rows with opposite labels cancel under any kernel. Under a strictly positive definite one, only they do."""
    negative, positive = (np.bincount(groups, weight * (signs == sign))[groups] for sign in (-1, 1))
    return weight * np.minimum(negative, positive) / np.where(signs > 0, positive, negative)


def _features(kernel: Kernel, X: Matrix) -> Matrix | None:
    """Rows that depend on each other just as the kernel's own features do, if those are few."""
    if kernel.name == "linear" or _is_constant(kernel):
        return X
    if kernel.name != "poly":
        return None
    from sklearn.preprocessing import PolynomialFeatures

    count = math.comb(X.shape[1] + kernel.degree - (not kernel.coef0), kernel.degree)
    if kernel.degree > 1 and (count > _MAX_MONOMIALS or count * X.shape[0] > _MAX_ENTRIES):
        return None
    degrees = (0 if kernel.coef0 else kernel.degree, kernel.degree)
    return PolynomialFeatures(degrees, include_bias=bool(kernel.coef0)).fit_transform(X.astype(np.float64))


def _factor(gram: Gram, ids: Indices, must_be_clear: bool, limits: Limits) -> Floats | None:
    """Cholesky's, with pivots, for the matrix scaled to a unit diagonal. None if the rank is too high.

    A rank that only fades into rounding is not clear, and may hide a margin there.
    """
    columns, lengths = gram.exact_columns(ids, 1), np.maximum(gram.magnitudes[ids], 1e-150)
    most = len(ids) if gram.kernel.is_given else min(len(ids), _MAX_RANK, _MAX_FACTOR // len(ids))
    factor, left = np.zeros((most, len(ids))), np.ones(len(ids))
    if gram.kernel.is_given:  # Its magnitudes only bound the diagonal.
        left = columns.matrix(columns.points).diagonal() / lengths**2
    for rank in range(most + 1):
        pivot = int(left.argmax())
        if not left[pivot] > (_NO_NEW_DIRECTION if must_be_clear else _CLEAR_DIRECTION):
            return np.ascontiguousarray(factor[: max(rank, 1)].T * lengths[:, None])
        if rank == most or left[pivot] < _CLEAR_DIRECTION or limits.out_of_time():
            break
        values = columns.matrix(columns.points[pivot : pivot + 1])[0] / (lengths * lengths[pivot])
        factor[rank] = (values - factor[:rank, pivot] @ factor[:rank]) / math.sqrt(left[pivot])
        left -= factor[rank] ** 2
    return None


def _in_features(
    features: Matrix, loss: MarginLoss, has_intercept: bool, is_rounded: bool, limits: Limits
) -> Floats | None:
    rows = as_rows(features.tocsr().sorted_indices() if sp.issparse(features) else features)
    rows = as_rows(Standardised.of(rows.centred() if has_intercept else rows, has_intercept=False).matrix)
    problem = Problem(rows, loss, FREE_INTERCEPT if has_intercept else NO_INTERCEPT)
    try:
        beta = solve(problem, limits).beta
    except HullsMeet as proof:
        return proof.weights
    if is_rounded:
        return np.abs(beta)
    support = np.flatnonzero(np.abs(beta) > 1e-6 * loss.C * loss.weight)
    found = projected_witness(problem.take(support), beta[support] / loss.C, limits) if len(support) else None
    return None if found is None else np.bincount(support, found, len(beta)).astype(np.float64)

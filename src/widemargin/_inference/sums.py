"""All that inference needs from the rows, in one pass: the objective, its gradient, the information and the scatter."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from widemargin._certify.match import check_match
from widemargin._core.inputs import row_weights
from widemargin._core.limits import Limits
from widemargin._core.threads import slices_of
from widemargin._core.types import Floats, Indices, Mask, Matrix
from widemargin._estimators.validation import block_source
from widemargin._fitting.firth import firth_likelihood
from widemargin._fitting.training import TrainingSet
from widemargin._operators import Operator
from widemargin._operators.blocks.sources import RawBlock
from widemargin._problems.hessian import mirror
from widemargin._problems.information import Span, information_at
from widemargin._problems.passes import evaluate
from widemargin._problems.problem import Problem
from widemargin._solvers.newton.likelihood import Likelihood
from widemargin._solvers.records import shifted_parameters

# A profile's fits end within this many standard errors of their optimum, or after so many steps.
_PROFILE_LIMITS = 1e-4, 200
_ENTRIES_AT_ONCE = 2**20
_ROUNDINGS = 1e-13


@dataclass(frozen=True, eq=False)
class Sums:
    """At the parameters `theta`, for the rows less `shift`.

    `squares` has each column's weighted sum of squares, and `scatter` that of the rows' or the groups' gradients.
    """

    theta: Floats
    shift: Floats
    count: float
    objective: float
    gradient: Floats
    squares: Floats
    information: Floats
    scatter: Floats | None
    n_groups: int = 0
    # For each column, whether all its nonzeros lie in one group.
    is_confined: Mask | bool = False
    problem: Problem[Any] | None = None
    firth: Likelihood | None = None

    def likelihood(self, span: Span) -> Likelihood:
        assert self.problem is not None
        return self.firth or Likelihood(self.problem, span, False, Limits(*_PROFILE_LIMITS))


def memory_sums(model: Any, X: Matrix, y: Any, weight: Any, robust: bool, groups: Any) -> Sums:
    twin = clone(model)
    data = twin._training_set(X, y, weight)
    _check_columns(model, twin)
    check_match(model, data)
    if groups is None:
        return _sums(model, data, robust)
    labels = np.asarray(groups)
    if labels.shape != data.shape[:1]:
        raise ValueError(
            f"groups needs one label for each of the {data.shape[0]:,} rows, but has shape {labels.shape}."
        )
    if labels.dtype == object:
        labels = np.array(
            [np.nan if label is None or str(label) in ("nan", "<NA>") else label for label in labels], object
        )
    if (labels != labels).any():
        raise ValueError(f"groups has no label for row {(labels != labels).argmax()}.")
    distinct, codes = np.unique(
        labels.astype(str if labels.dtype == object else labels.dtype)[data.rows.index], return_inverse=True
    )
    if len(distinct) < 2:
        raise ValueError("groups needs at least two different labels.")
    return replace(_sums(model, data, True, codes), n_groups=len(distinct), is_confined=_confined(data.rows, codes))


def block_sums(model: Any, X: Matrix, y: Any, weight: Any, robust: bool) -> Sums:
    """Each block is centred by itself, which spares a pass for the centre of all."""
    twin = clone(model)
    source = block_source(twin, X, y, weight)
    _check_columns(model, twin)
    total, *others = filter(None, source.map(partial(_of_block, model, robust)))
    for own in others:
        moved = np.eye(len(own.theta))
        moved[:-1, -1] = own.shift - total.shift
        whole = np.kron(np.eye(own.theta.shape[1]), moved)
        total = replace(
            total,
            count=total.count + own.count,
            objective=total.objective + own.objective,
            gradient=total.gradient + moved @ own.gradient,
            squares=total.squares + moved**2 @ own.squares,
            information=total.information + whole @ own.information @ whole.T,
            scatter=total.scatter + whole @ own.scatter @ whole.T if own.scatter is not None else None,
        )
    return total


def _check_columns(model: Any, twin: Any) -> None:
    if model.n_features_in_ != twin.n_features_in_:
        raise ValueError(f"X has {twin.n_features_in_} columns, but the model was fitted on {model.n_features_in_}.")
    fitted, given = (getattr(each, "feature_names_in_", None) for each in (model, twin))
    if fitted is not None and given is not None and not np.array_equal(fitted, given):
        raise ValueError(f"X must have the model's columns, in their order: {fitted.tolist()}.")


def _of_block(model: Any, robust: bool, block: RawBlock) -> Sums | None:
    if not block.X.shape[0] or not np.any(1 if block.weight is None else block.weight):
        return None
    X, y = block.X.tocsr() if sp.issparse(block.X) else np.asarray(block.X, np.float64), np.ravel(block.y)
    data = TrainingSet.of(X, y, row_weights(block.weight, len(y)), 1, model.fit_intercept)
    return replace(_sums(model, data.with_known_classes(model.classes_, None, data.weight), robust), problem=None)


def _sums(model: Any, data: TrainingSet, robust: bool, groups: Indices | None = None) -> Sums:
    problem = model._recipe().problems(data)[0]
    rows, theta = problem.rows, shifted_parameters(model._model.normals.T, model.intercept_, problem.shift)
    point = evaluate(problem, theta, keeps_multipliers=True)
    information, firth, scatter = information_at(problem, point), None, None
    if model.penalty == "firth":
        point = (firth := firth_likelihood(problem, Limits(*_PROFILE_LIMITS))).evaluate(theta)
    if robust:
        slopes = point.multipliers.reshape(len(rows), -1)
        scatter = _of_rows(rows, slopes, data.sample_weight) if groups is None else _of_groups(rows, slopes, groups)
    squares = np.append(rows.column_squares(data.weight), data.weight.sum())
    found = data.total_weight, point.value, point.gradient, squares, information, scatter
    return Sums(theta, rows.shift, *found, problem=problem, firth=firth)


def _confined(rows: Operator, groups: Indices) -> Mask:
    """A column lies in one group if the groups' numbers, weighted by its squares, have no variance."""
    plain, numbers = rows.unshifted(), groups.astype(np.float64)
    mass, first, second = (plain.column_squares(numbers**power) for power in range(3))
    return second * mass - first**2 <= _ROUNDINGS * second * mass


def _of_rows(rows: Operator, slopes: Floats, counts: Floats) -> Floats:
    """A row that counts k times has k gradients, each a k-th of its own."""
    if slopes.shape[1] > 1:
        return _of_groups(rows, slopes / np.sqrt(counts)[:, None], np.arange(len(rows)))
    mirror(scatter := rows.bordered_gram(slopes[:, 0] ** 2 / counts))
    return scatter


def _of_groups(rows: Operator, slopes: Floats, groups: Indices) -> Floats:
    """The rows are taken in the order of their groups, so that only one group's sum is ever unfinished."""
    size, order = slopes.shape[1] * (rows.n_columns + 1), np.argsort(groups, kind="stable")
    scatter, unfinished, last = np.zeros((size, size)), np.zeros(size), groups[order[0]]
    for part in slices_of(len(order), 1 + _ENTRIES_AT_ONCE // size):
        own, tile = order[part], np.ones((part.stop - part.start, rows.n_columns + 1))
        tile[:, :-1], places = rows.take(own).to_dense(), (groups[own] - last, np.arange(len(own)))
        totals = np.hstack([sp.csr_matrix((each, places)) @ tile for each in slopes[own].T])
        totals[0] += unfinished
        scatter += totals[:-1].T @ totals[:-1]
        unfinished, last = totals[-1], groups[own[-1]]
    return scatter + np.outer(unfinished, unfinished)

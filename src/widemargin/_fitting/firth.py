"""Firth's logistic regression. Its objective need not be convex, so the fit claims a stationary point and no gap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._core.certificate import Status
from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._fitting.hyperplanes import Hyperplanes
from widemargin._fitting.jobs import Outcome
from widemargin._fitting.maximum_likelihood import collinearity_remark
from widemargin._fitting.recipe import Data, Fit
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Model
from widemargin._problems.information import Span, check_order
from widemargin._problems.judge import without_bound
from widemargin._problems.problem import Problem
from widemargin._problems.rounding import given_intercepts
from widemargin._solvers.newton.likelihood import Likelihood
from widemargin._solvers.records import SMALL_PROBLEM, Solution
from widemargin._solvers.separation.collinear import check_conditioning, collinear_columns

# In standard errors: a step that rounding cannot hide, and the longest that may be left.
_FINEST_STEP, _LONGEST_STEP = 1e-9, 1e-6
# Each start is where the plain likelihood's step has become this short, or so many steps after the last.
_STEP_LENGTHS, _PLAIN_STEPS = (1.0, 0.5, 0.2, 0.05, 0.01), 8
# Rows are few up to this many for each coefficient.
_FEW_ROWS_EACH = 30


@dataclass(frozen=True)
class Firth(Hyperplanes):
    @property
    def fits_by_blocks(self) -> bool:
        return False

    def fit(self, data: Data, limits: Limits, start: Model | None) -> Fit:
        assert isinstance(data, TrainingSet)
        if data.has_labels or data.n_classes > 2:
            raise ValueError("penalty='firth' is for two classes, and y has more, or many labels. Use a finite C.")
        if not self.penalty.is_uniform:
            raise ValueError("penalty='firth' takes neither penalty_factor nor bounds.")
        check_order(data.shape[1] + 1, "penalty='firth'")
        problem = self.problems(data)[0]
        likelihood = firth_likelihood(problem, replace(limits, tol=min(max(limits.tol, _FINEST_STEP), _LONGEST_STEP)))
        remark, has_intercept = None, self.penalty.has_intercept
        if likelihood.span.basis.shape[1] < problem.n_columns + has_intercept:
            check_conditioning(problem.rows, has_intercept, "Firth's fit")
            remark = collinearity_remark(collinear_columns(problem.rows, has_intercept), self.names)
        with np.errstate(all="ignore"):
            starts = (likelihood.evaluate(theta) for theta in _starts(problem, likelihood.span, limits))
            ends = [likelihood.minimum(start, start.curvature) for start in starts if start.value < math.inf]
        point, status, rounds = min(ends, key=lambda end: (end[1] != Status.STATIONARY, round(end[0].value, 7)))
        w, proof = point.theta[:-1], without_bound(point.value, status)
        found = Solution(
            w[:, 0], float(given_intercepts(w, point.theta[-1], problem.shift, 0.0)[0]), None, proof, rounds
        )
        return Fit(self._model(data, [Outcome.of_weights(found)]), [rounds], remark or None)


def _starts(problem: Problem[Any], span: Span, limits: Limits) -> Iterator[Floats]:
    """Points on the way from zero to maximum likelihood, whose steps need no leverages.

    Few rows can give Firth's objective several minima along that way, so they get several starts.
    """
    is_small, theta = problem.total_weight < _FEW_ROWS_EACH * len(span.scales), np.zeros(problem.shape)
    for length in _STEP_LENGTHS[: None if is_small and problem.rows.size <= SMALL_PROBLEM else 1]:
        plain = Likelihood(problem, span, False, replace(limits.for_step(length), max_iter=_PLAIN_STEPS))
        yield (theta := plain.minimum(plain.evaluate(theta), 4 * span.basis @ span.basis.T)[0].theta)
    if is_small:
        yield np.zeros(problem.shape)


def firth_likelihood(problem: Problem[Any], limits: Limits) -> Likelihood:
    """Where columns are collinear, the determinant is taken on their span."""
    span = Span.of_columns(problem.rows, problem.loss.weight, problem.penalty.has_intercept)
    return Likelihood(problem, span, True, limits)

"""Firth's logistic regression. Its objective need not be convex, so the fit claims a stationary point and no gap."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._core.certificate import Certificate
from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._fitting.hyperplanes import Hyperplanes
from widemargin._fitting.jobs import Outcome
from widemargin._fitting.maximum_likelihood import collinearity_remark
from widemargin._fitting.recipe import Data, Fit
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Model
from widemargin._problems.hessian import mirror
from widemargin._problems.information import Span, check_order
from widemargin._problems.problem import Problem
from widemargin._problems.rounding import given_intercepts
from widemargin._solvers.newton.likelihood import Likelihood
from widemargin._solvers.records import Solution
from widemargin._solvers.separation.collinear import collinear_columns

# In standard errors: a step that rounding cannot hide, and the longest that may be left.
_FINEST_STEP, _LONGEST_STEP = 1e-9, 1e-6
# The plain likelihood leads until its step is this short, for at most so many steps.
_ROUGH_STEP, _PLAIN_STEPS = 1.0, 6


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
        with np.errstate(all="ignore"):
            first = likelihood.evaluate(_near_optimum(problem, likelihood.span, limits))
            point, status, rounds = likelihood.minimum(first, first.curvature)
        w, proof = point.theta[:-1], Certificate(float(point.value), -math.inf, status)
        found = Solution(
            w[:, 0], float(given_intercepts(w, point.theta[-1], problem.shift, 0.0)[0]), None, proof, rounds
        )
        remark = None
        if likelihood.span.basis.shape[1] < problem.n_columns + self.penalty.has_intercept:
            remark = collinearity_remark(collinear_columns(problem.rows, self.penalty.has_intercept), self.names)
        return Fit(self._model(data, [Outcome.of_weights(found)]), [rounds], remark or None)


def _near_optimum(problem: Problem[Any], span: Span, limits: Limits) -> Floats:
    """From zero, by a few steps on the plain likelihood, which need no leverages."""
    plain = Likelihood(problem, span, False, replace(limits.for_step(_ROUGH_STEP), max_iter=_PLAIN_STEPS))
    return plain.minimum(plain.evaluate(np.zeros(problem.shape)), 4 * span.basis @ span.basis.T)[0].theta


def firth_likelihood(problem: Problem[Any], limits: Limits) -> Likelihood:
    """Where columns are collinear, the determinant is taken on their span."""
    mirror(gram := problem.rows.bordered_gram(problem.loss.weight))
    sizes = gram.diagonal() * np.append(np.ones(problem.n_columns), problem.penalty.has_intercept)
    return Likelihood(problem, Span.of(gram, sizes), True, limits)

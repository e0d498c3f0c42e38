"""The way in for every linear problem: choose the engines, drive them, and have the judge measure what they find."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._problems.judge import Judge
from widemargin._problems.measure import measure
from widemargin._problems.problem import Linear
from widemargin._problems.rounding import given_intercepts
from widemargin._solvers.choose import aim_for, choose
from widemargin._solvers.drive import drive
from widemargin._solvers.records import Candidate, Solution, Stage, Start, shifted_parameters


def solve(
    problem: Linear, limits: Limits, start: Start | None = None, stages: Sequence[Stage] = (), scale: float = 1.0
) -> Solution:
    """Solve to the tolerance or to a limit. Raises `HullsMeet` if a hard margin does not exist.

    `stages` are the engines to use, in place of those that `choose` would. The whole fit is `scale` times this size.
    """
    with np.errstate(all="ignore"):
        examiner, first = _Examiner(problem, limits.tol), None if start is None else _resumed(problem, start)
        stages = stages or choose(problem, limits, solve, is_warm=start is not None)
        stopped_by, rounds = drive(stages, examiner, limits, aim_for(problem, scale), first)
    (w, intercepts), certificate = examiner.model, examiner.judge.certificate(stopped_by)
    if problem.loss.n_scores == 1:
        return Solution(w[:, 0], float(intercepts[0]), examiner.multipliers, certificate, rounds)
    return Solution(w, intercepts, examiner.multipliers, certificate, rounds)


def _resumed(problem: Linear, start: Start) -> Candidate:
    theta = shifted_parameters(start.w, start.b, problem.shift, problem.offset)
    theta[-1] *= problem.penalty.has_intercept
    return Candidate(theta, start.beta if len(start.beta) else None, start.growth(problem.loss))


class _Examiner:
    """The best model and the best multipliers need not come from the same candidate."""

    def __init__(self, problem: Linear, tol: float) -> None:
        self.problem, self.judge = problem, Judge(tol)
        self.model: tuple[Floats, Floats] = np.zeros(0), np.zeros(0)
        self.multipliers: Any = None

    def examine(self, candidate: Candidate) -> None:
        """The intercepts are rounded as the user will get them."""
        problem, w = self.problem, np.array(candidate.theta[:-1], dtype=np.float64)
        b = candidate.theta[-1].astype(np.float64)
        intercepts = given_intercepts(problem.outward(w), b, problem.shift, problem.offset)
        if len(b) > 1 and problem.penalty.has_free_intercept:  # Only their differences count.
            intercepts -= intercepts.mean()
        found = measure(problem, w, intercepts, candidate.multipliers, self.judge.tol)
        if self.judge.offer_primal(found.primal) or not len(self.model[0]):
            self.model = w, intercepts
        if self.judge.offer_dual(found.dual) or self.multipliers is None:
            self.multipliers = candidate.multipliers

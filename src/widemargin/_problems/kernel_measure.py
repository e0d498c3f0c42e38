"""The judge's view of a kernel machine. It is given only the variables. The scores that matter are made in float64."""

from dataclasses import dataclass

import numpy as np

from widemargin._core.threads import slices_of
from widemargin._core.types import EPSILON, Floats, Indices
from widemargin._operators import as_rows
from widemargin._operators.kernels.gram import Gram, Targets
from widemargin._problems.dual import Dual, Optimality, assess
from widemargin._problems.judge import Judge
from widemargin._problems.kernel import KernelProblem, Scores
from widemargin._problems.kernel_scores import RunningScores

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Measured:
    """A model as the user would get it, with the judge's view. `beta` and `scores` still lack `scale`."""

    beta: Floats
    scores: Scores
    intercept: float
    scale: float
    squared_length: float
    judge: Judge


@dataclass(frozen=True, eq=False)
class Measurer:
    """`dual` is what the solver works on. It only picks the intercept, and the rows that get float64."""

    running: RunningScores
    problem: KernelProblem
    dual: Dual
    tol: float

    def measure(self, variables: Floats) -> Measured:
        """Variables that are not feasible are made so first. The running scores go on from the confirmed ones."""
        problem, running = self.problem, self.running
        if not problem.dual.is_feasible(variables):
            variables = problem.dual.feasible_near(np.where(np.isfinite(variables), variables, 0.0))
        given, rough = problem.by_row(variables), Scores(*np.empty((2, len(problem.ids))))
        beta = problem.feasible(given)  # That may move one off its bound, so it sets no level.
        stray = float(np.abs(beta - given) @ self._magnitudes)
        rough.values[problem.rows], rough.errors[problem.rows] = running.of_all(variables), running.errors(stray)
        found = self._judged(variables, beta, self._confirmed(variables, beta, rough), None)
        if not (found.judge.is_satisfied or running.is_rough) and found.judge.is_vague:
            scores = exact_scores(running.view.gram, problem.ids, beta, running.threads)
            found = self._judged(variables, beta, scores, self._surest_levels(variables, scores))
        running.correct(found.scores.values[problem.rows], stray)
        return found

    def _judged(self, variables: Floats, beta: Floats, scores: Scores, levels: list[float] | None) -> Measured:
        problem = self.problem
        intercept, scale = problem.intercept_and_scale(levels or self._optimality(variables, scores.values).levels)
        length = scores.along(beta)
        judge = problem.judge(self.tol, beta, length, scores, intercept - problem.loss.offset, scale)
        return Measured(beta, scores, intercept, scale, length.value, judge)

    def stretched(self, found: Measured) -> Measured | None:
        """The model scaled until no row has slack, if that is feasible. With a large C, even rounding error is dear."""
        dual, (values, errors) = self.problem.dual, found.scores
        if not dual.is_margin:
            return None
        errors = errors + 2 * EPSILON * (np.abs(values) + abs(found.intercept))
        low, high = (
            float((values - 2 * errors)[dual.linear > 0].min()),
            float((values + 2 * errors)[dual.linear < 0].max()),
        )
        margin, level = ((low - high) / 2, -(low + high) / 2) if dual.sums else (min(low, -high), 0.0)
        if not margin > 0:
            return None
        variables = found.beta / margin
        if (variables > dual.upper).any() or (variables < dual.lower).any():
            return None
        beta, rough, sizes = self.problem.feasible(variables), found.scores.times(1 / margin), self._magnitudes
        errors = rough.errors + sizes * ((np.abs(beta - variables) + EPSILON * np.abs(beta)) @ sizes)
        return self._judged(
            variables, beta, self._confirmed(variables, beta, Scores(rough.values, errors)), [level / margin]
        )

    @property
    def _magnitudes(self) -> Floats:
        return self.running.view.gram.magnitudes[self.problem.ids]

    def _optimality(self, variables: Floats, values: Floats) -> Optimality:
        return assess(self.dual, variables, self.dual.linear - values[self.problem.rows])

    def _surest_levels(self, variables: Floats, scores: Scores) -> list[float] | None:
        """A row whose score is in doubt has little say in its group's level."""
        dual, rows = self.dual, self.problem.rows
        is_inside = (dual.lower < variables) & (variables < dual.upper) & (variables != 0)
        trust = is_inside / np.square(scores.errors[rows] / scores.errors.max())
        slopes = dual.linear - scores.values[rows] - dual.epsilon * np.sign(variables)
        levels = [float(trust[a:b] @ slopes[a:b] / trust[a:b].sum()) for a, b, _ in dual.groups]
        return levels if np.isfinite(levels).all() else None

    def _confirmed(self, variables: Floats, beta: Floats, rough: Scores) -> Scores:
        """The `rough` scores are kept only for rows that their error cannot make matter."""
        problem, gram, threads, whole = self.problem, self.running.view.gram, self.running.threads, self.running.whole
        support, fine = np.flatnonzero(beta), gram.score_errors(problem.ids, beta)
        values: Floats = np.zeros(len(beta))
        if len(support) == 0:
            return Scores(values, fine)
        if gram.is_held:
            targets = Targets(gram.view(np.float64), problem.ids, threads)
            return Scores(targets.product(problem.ids[support], beta[support]), fine)
        if whole is not None and not self.running.is_rough:
            places = np.empty(len(beta), dtype=np.intp)
            places[problem.rows] = np.arange(len(problem.rows))
            factors = np.zeros(len(problem.rows))
            factors[places] = beta
            return Scores((factors @ whole)[places], fine)

        values, errors = rough.values.copy(), rough.errors + fine
        columns = gram.exact_columns(problem.ids[support], threads)
        values[support] = columns.times_own(beta[support])
        is_near = np.ones(len(beta), dtype=bool)
        if (np.abs(values - rough.values) <= errors).all():  # The support vectors bear out the errors claimed.
            optimality = self._optimality(variables, values)
            clearance = -np.maximum(optimality.rise, -optimality.fall) - optimality.violation
            is_near = np.bincount(problem.rows, ~(clearance > 2 * errors[problem.rows]), len(beta)) > 0
        near = np.flatnonzero(is_near & (beta == 0))
        if len(near):
            values[near] = gram.exact_columns(problem.ids[near], threads).combine(columns.points, beta[support])
        return Scores(values, np.where(is_near | (beta != 0), fine, errors))


def exact_scores(gram: Gram, ids: Indices, beta: Floats, threads: int) -> Scores:
    """With sums that make no error, which leaves that of the kernel's values."""
    support, values = np.flatnonzero(beta), np.zeros(len(ids))
    columns = gram.exact_columns(ids[support], threads)
    for part in slices_of(len(ids), _VALUES_AT_ONCE // len(support)) if len(support) else ():
        tile = columns.matrix(gram.exact_columns(ids[part], threads).points)
        values[part] = np.add(*as_rows(tile, threads).exact_scores(beta[support], 0.0))
    return Scores(values, gram.score_errors(ids, beta, is_summed_exactly=True))


def fresh_scores(gram: Gram, ids: Indices, beta: Floats, threads: int) -> Scores:
    support = np.flatnonzero(beta)
    columns = gram.exact_columns(ids, threads)
    return Scores(columns.combine(columns.points[support], beta[support]), gram.score_errors(ids, beta))

"""The solver of all kernel machines: decomposition into blocks, with shrinking.

    maximise  linear' beta - beta' K beta / 2 - epsilon sum |beta|    over  lower <= beta <= upper,

where each group of variables keeps its sum. `Descent` improves beta, often in float32. Here it takes turns with the
judge, who measures in float64.

Osuna, Freund and Girosi, "An improved training algorithm for support vector machines" (1997). Shrinking is from
Joachims, "Making large-scale support vector machine learning practical" (1999).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import EPSILON, Floats
from widemargin._operators.kernels.gram import Gram
from widemargin._problems.dual import Dual, assess
from widemargin._problems.judge import Judge
from widemargin._problems.kernel import KernelProblem
from widemargin._problems.kernel_measure import Measured, Measurer
from widemargin._problems.kernel_scores import Record
from widemargin._solvers.drive import Ending, drive
from widemargin._solvers.kernel.descent import Descent
from widemargin._solvers.records import Goal, Iterate, Solution, Stage

# Up to this many variables, going on to rounding error costs next to nothing.
_SMALL_PROBLEM, _SMALL_GAP = 300, 1e-12
_HARD_MARGIN_GAP = 1e-7
# The running gap is only an estimate, so the descent aims at this share of the tolerance.
_SHARE_OF_TOL = 0.8
# float32 serves down to this tolerance, and up to this ratio of a multiplier's range to a typical target.
_FINEST_IN_FLOAT32, _WIDEST_IN_FLOAT32 = 1e-5, 200
# float32 gets so many verdicts.
_ROUGH_VERDICTS = 2


def precision_for(gram: Gram, dual: Dual, tol: float) -> type:
    """float32, where its error of about 1e-7 in each kernel value stays far below what the tolerance allows."""
    if gram.kernel.name != "rbf" or tol < _FINEST_IN_FLOAT32 or len(dual.ids) <= _SMALL_PROBLEM or gram.is_held:
        return np.float64
    reach = float((dual.upper - dual.lower).max()) / (float(np.abs(dual.linear).mean()) or 1.0)
    return np.float32 if reach <= _WIDEST_IN_FLOAT32 else np.float64


@dataclass(frozen=True, eq=False)
class KernelSolution(Solution):
    """`w` is not held, only its squared length. The `record` lets a later fit start from this one."""

    residual: Floats
    squared_length: float
    record: Record
    # Whether w = 0 is proved to be the optimum, which no relative gap can show.
    has_no_direction: bool


def solve_kernel(
    gram: Gram,
    problem: KernelProblem,
    limits: Limits,
    threads: int,
    start: KernelSolution | Floats | None = None,
    scale: float = 1.0,
) -> KernelSolution:
    """Solve to the tolerance or to a limit. Raises `HullsMeet` if two classes are proved to leave no margin.

    The first point is `scale` times `start`: some multipliers, or an earlier solution on the same rows.
    """
    dual, aim = problem.dual, _SHARE_OF_TOL * limits.tol
    with np.errstate(all="ignore"):
        descent = Descent(gram.view(precision_for(gram, dual, limits.tol)), problem, limits, threads)
        if len(dual.ids) <= _SMALL_PROBLEM:
            aim = min(aim, _SMALL_GAP)
        elif descent.watch.is_hard:
            aim = min(aim, _HARD_MARGIN_GAP)
        _begin(descent, start, scale)
        examiner = _Examiner(descent)
        stages = [Stage(partial(engine, descent, examiner)) for engine in (_in_float32, _in_float64, _tightened)]
        ending = drive(stages, examiner, limits, aim, None)
        return _solution(descent, examiner.best, ending)


def _begin(descent: Descent, start: KernelSolution | Floats | None, scale: float) -> None:
    dual = descent.dual
    if isinstance(start, KernelSolution):
        descent.scores.resume(start.record, scale)
        descent.move_near(scale * start.record.variables)
    elif start is not None:
        descent.move_near(descent.problem.variables(scale * start))
    elif any(dual.sums):
        descent.move_near(descent.beta)


class _Examiner:
    """The descent goes on from the scores that the judge has confirmed."""

    best: Measured

    def __init__(self, descent: Descent) -> None:
        self.descent, self.judge = descent, Judge(descent.limits.tol)

    def examine(self, variables: Floats) -> None:
        descent, problem = self.descent, self.descent.problem
        measurer = Measurer(descent.scores, problem, descent.dual, self.judge.tol)
        found = measurer.measure(variables)
        record = descent.scores.record()
        descent.beta, descent.gradient = record.variables.copy(), descent.dual.linear - record.values
        if not found.judge.is_satisfied and (stretched := measurer.stretched(found)):
            found = min(found, stretched, key=lambda each: each.judge.gap)
        if found.judge.gap <= self.judge.gap:
            self.best, self.judge = found, found.judge


def _descents(descent: Descent, goal: Goal, most: float) -> Iterator[Iterate]:
    """A round's gap is that of the active variables alone, so only a finished descent is ready for the judge."""
    candidates, count = lambda: [descent.beta], 0
    while count < most and not descent.watch.ends_fit:
        for gap in descent.descend(goal.aim):
            yield Iterate(math.inf, gap, candidates, is_advancing=True, is_ready=False)
        yield Iterate(math.inf, 0.0, candidates, rounds=0, is_ready=True)
        count += 1


def _in_float32(descent: Descent, _examiner: _Examiner, goal: Goal, _start: object) -> Iterator[Iterate]:
    return _descents(descent, goal, _ROUGH_VERDICTS * descent.scores.is_rough)


def _in_float64(descent: Descent, _examiner: _Examiner, goal: Goal, _start: object) -> Iterator[Iterate]:
    if descent.scores.is_rough:
        descent.change_to_float64()
    return _descents(descent, goal, math.inf)


def _tightened(descent: Descent, examiner: _Examiner, goal: Goal, _start: object) -> Iterator[Iterate]:
    """Ask for a little more margin, or a narrower tube, so that rounding leaves no slack for C to make dear."""
    dual, found = descent.dual, examiner.best
    error = float(found.scores.errors[found.beta != 0].max(initial=0)) + EPSILON * abs(found.intercept)
    violation = max(assess(dual, descent.beta, descent.gradient).violation, 0.0)
    room = 2 * (2 * error + violation)  # A score errs once when it is solved for, and once when it is judged.
    if dual.is_homogeneous:  # Each row gets room for its own error, since a long one's is far the largest.
        own = 4 * np.sign(dual.upper + dual.lower) * found.scores.errors[descent.problem.rows]
        descent.dual, descent.gradient = replace(dual, linear=own), descent.gradient + own
    elif dual.is_margin and room < goal.tol:
        descent.dual = replace(dual, linear=(1 + room) * dual.linear)
        descent.gradient = descent.gradient + room * dual.linear
    elif room < dual.epsilon * goal.tol:
        descent.dual = replace(dual, epsilon=dual.epsilon - room)
    goal.lower_to(_SMALL_GAP)
    return _descents(descent, goal, 0 if descent.dual is dual else math.inf)


def _solution(descent: Descent, found: Measured, ending: Ending) -> KernelSolution:
    problem, watch, scale, values = descent.problem, descent.watch, found.scale, found.scores.values
    watch.test_definiteness(found.beta)
    if watch.w_may_vanish and found.judge.gap >= 1 and ending.stopped_by is None:
        watch.after_stall(found.beta, found.squared_length)
    return KernelSolution(
        w=np.zeros(0),
        b=found.intercept,
        residual=problem.loss.target - (scale * values + (found.intercept - problem.loss.offset)),
        beta=scale * found.beta,
        certificate=found.judge.certificate(ending.stopped_by, is_convex=not watch.is_indefinite),
        rounds=ending.rounds,
        squared_length=scale**2 * found.squared_length,
        record=descent.scores.record(),
        has_no_direction=watch.has_no_direction,
    )

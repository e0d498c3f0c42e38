"""Running a fit's problems. This alone decides whether threads go to several problems at once, or to one's rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widemargin._core.certificate import Certificate
from widemargin._core.limits import Limits
from widemargin._core.threads import in_parallel
from widemargin._core.types import Floats, Indices
from widemargin._fitting.gram_store import GramStore
from widemargin._operators import Operator
from widemargin._operators.kernels.gram import Gram
from widemargin._problems.kernel import KernelProblem, NuRegression
from widemargin._problems.margin_loss import MarginLoss, exactly_balanced
from widemargin._problems.measure import model_of
from widemargin._problems.problem import Problems
from widemargin._problems.shards import Shard, Shards
from widemargin._problems.tally import Model, multipliers_of
from widemargin._solvers.blocks.working_set import HullsMeetAt
from widemargin._solvers.kernel.decomposition import precision_for, solve_kernel
from widemargin._solvers.kernel.nu_search import finish_linear, finish_nu_regression
from widemargin._solvers.lagrangian.hulls import HullsMeet
from widemargin._solvers.newton.separate import shared_starts
from widemargin._solvers.records import AT_BOUND, Solution, Start
from widemargin._solvers.solve import solve

Result = TypeVar("Result")
Starts = Callable[[int], Start | None]

# Smaller problems spend their time in Python, where threads only get in each other's way. The engines of piecewise
# losses stay in compiled code for longer at a time.
_ENTRIES_WORTH_A_THREAD, _PIECEWISE_WORTH_A_THREAD, _KERNEL_ROWS_WORTH_A_THREAD = 200_000, 20_000, 300


class Outcome(NamedTuple):
    """One problem's answer, however its rows were stored. `rows` numbers the caller's rows with a multiplier.

    A loss that the classes share has a row of `w`, and an intercept, for each.
    """

    w: Floats
    intercept: Any
    squared_length: float
    certificate: Certificate
    rounds: int
    rows: Indices | None
    beta: Floats
    # Whether it predicts the same for all its rows; whether all are at their bound; whether w = 0 was proved optimal.
    is_constant: bool = False
    is_saturated: bool = False
    has_no_direction: bool = False

    @classmethod
    def of_weights(cls, found: Solution) -> "Outcome":
        return cls(
            found.w.T, found.b, float(np.vdot(found.w, found.w)), found.certificate, found.rounds, None, np.zeros(0)
        )

    @classmethod
    def of(
        cls, found: Solution, loss: MarginLoss, index: Indices, squared_length: float, scores: Floats | None
    ) -> "Outcome":
        """Without `scores`, the model is not said to be constant."""
        used, is_constant = (found.beta != 0).nonzero()[0], False
        if scores is not None:
            least, most = scores.min(), scores.max()
            is_constant = least > 0 or most <= 0 if loss.one_sided else most - least <= 1e-3 * np.ptp(loss.target)
        is_saturated = len(used) == len(index) and (np.abs(found.beta) >= AT_BOUND * loss.cap * loss.weight).all()
        answer = found.w, found.b, squared_length, found.certificate, found.rounds, index[used], found.beta[used]
        return cls(*answer, bool(is_constant), bool(is_saturated))


@dataclass
class NoMargin(Exception):
    """Problem `number` has a witness: these rows, with these weights, make one point from either class."""

    number: int
    rows: Indices
    weights: Floats
    point: Floats | None


def run(job: Callable[[int, int], Result], count: int, threads: int, may_overlap: bool) -> list[Result]:
    """`job(number, its threads)` for each number: side by side if they may overlap, with those left over sharing."""
    if not may_overlap or threads == 1:
        return [job(number, threads) for number in range(count)]
    whole = count - count % threads
    alone = in_parallel(lambda number: job(number, 1), range(whole), threads)
    return alone + in_parallel(lambda number: job(number, threads // (count - whole)), range(whole, count), threads)


def solve_linear(problems: Problems, starts: Starts, limits: Limits, with_support: bool = False) -> list[Outcome]:
    def job(place: int, threads: int) -> Outcome:
        problem, number = shared.setdefault(threads, problems.on_threads(threads))[place], problems.numbers[place]
        rows, loss = problem.rows, problem.loss
        try:
            found = solve(
                problem, limits.after(rounds), starts(number), scale=len(problems) * len(rows) / len(problems.rows)
            )
        except HullsMeet as proof:
            point = rows.combine(proof.weights * (loss.target > 0)) + rows.shift
            raise NoMargin(number, rows.index, proof.weights, point) from None
        found = replace(found, rounds=int(min(rounds + found.rounds, max(limits.max_iter, 1)))) if rounds else found
        if not with_support:
            return Outcome.of_weights(found)
        return Outcome.of(
            found, loss, rows.index, float(found.w @ found.w), None if loss.one_sided else rows.dot(found.w)
        )

    starts, rounds = shared_starts(problems, starts, limits)
    shared: dict[int, Problems] = {}  # Problems with the same threads share what their rows have worked out.
    is_large = False
    if len(problems) > 1:
        loss = problems.state(problems.numbers[0])[1]
        is_piecewise = loss.form.is_piecewise and problems.penalty.is_ridge
        is_large = len(loss.weight) * problems.rows.row_length > (
            _PIECEWISE_WORTH_A_THREAD if is_piecewise else _ENTRIES_WORTH_A_THREAD
        )
    return run(job, len(problems), problems.rows.threads, is_large)


def solve_kernels(
    gram: Gram, by_number: Mapping[int, KernelProblem], rows: Operator, store: GramStore, starts: Starts, limits: Limits
) -> list[Outcome]:
    """`store` keeps each problem's last solution, whose scores serve a start from it on the same `rows`."""
    numbers, problems = list(by_number), list(by_number.values())

    def job(place: int, threads: int) -> Outcome:
        number, problem = numbers[place], problems[place]
        start, index = starts(number), gram.index[problem.ids]
        beta, scale = (None, 1.0) if start is None else (start.beta, start.growth(problem.loss))
        last_rows, last = store.solutions.get(number, (None, None))
        is_last = last is not None and last_rows is rows and beta is not None and np.array_equal(last.beta, beta)
        try:
            found = solve_kernel(gram, problem, limits, threads, last if is_last else beta, scale)
        except HullsMeet as proof:
            raise NoMargin(number, index, proof.weights, None) from None
        answer: Any = found
        with np.errstate(all="ignore"):
            if gram.kernel.name == "linear":
                answer = finish_linear(rows.with_index(index), problem, found, limits)
            elif isinstance(problem, NuRegression):
                answer = found = finish_nu_regression(gram, problem, found, limits, threads)
        store.solutions[number] = rows, found
        outcome = Outcome.of(answer, problem.loss, index, found.squared_length, problem.loss.target - found.residual)
        return outcome._replace(has_no_direction=found.has_no_direction)

    precisions = {precision_for(gram, problem.dual, limits.tol) for problem in problems}
    views = [gram.view(dtype) for dtype in (np.float32, np.float64) if dtype in precisions]
    is_large = len(problems) > 1 and len(problems[0].rows) > _KERNEL_ROWS_WORTH_A_THREAD and gram.threads > 1
    gram.may_cache = not is_large or any(view.is_cached for view in views)
    return run(job, len(problems), gram.threads, not gram.may_cache)


def solve_blocks(
    problems: Sequence[Shards], limits: Limits, approximation: str | None = None, with_support: bool = False
) -> list[Outcome]:
    """Each pass is spread over the blocks, so the problems take turns."""

    def job(number: int, _threads: int) -> Outcome:
        shards = problems[number]
        try:
            found = solve(shards, limits)
        except HullsMeetAt as proof:
            point = None if approximation else proof.point + shards.shift
            raise NoMargin(number, proof.ids, proof.weights, point) from None
        certificate = replace(found.certificate, approximation=approximation)
        outcome = Outcome.of_weights(found)._replace(w=shards.outward(found.w).T, certificate=certificate)
        if not with_support:
            return outcome
        model = model_of(shards, found.w[:, None], np.array([found.b]))
        ids, beta, weight = map(np.concatenate, zip(*shards.each(_support_of, model, found.beta), strict=True))
        beta = exactly_balanced(beta, weight, shards.loss.cap) if shards.penalty.has_free_intercept else beta
        return outcome._replace(rows=ids[beta != 0], beta=beta[beta != 0])

    return run(job, len(problems), 1, may_overlap=False)


def _support_of(shard: Shard, model: Model, multipliers: Any) -> tuple[Indices, Floats, Floats]:
    beta = multipliers_of(shard, model, multipliers)
    return shard.ids[beta != 0], beta[beta != 0], shard.loss.weight[beta != 0]

"""Which engines a problem gets, in what order, and for how long. Any choice gives the same answer, at another speed.

Costs are in units of one entry of a product X w, and the numbers are tuned.
"""

import math
from functools import partial
from typing import Any

from widemargin._core.limits import FEW_ITERATIONS, Limits
from widemargin._operators import Operator
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.margin_loss import MarginLoss
from widemargin._problems.problem import Linear, Problem
from widemargin._problems.shards import Shards
from widemargin._solvers.blocks.engines import continued_smoothing, from_sample
from widemargin._solvers.coordinates.few_rows import few_rows
from widemargin._solvers.coordinates.simplex import simplex_sweeps
from widemargin._solvers.coordinates.sweep import box_sweeps, smooth_sweeps
from widemargin._solvers.interior.claims import has_claims
from widemargin._solvers.interior.path import interior_point
from widemargin._solvers.interior.system import MOST_FACTORED, interior_cost
from widemargin._solvers.lagrangian.rounds import afresh, lagrangian, narrower_tube, on_near_rows
from widemargin._solvers.lagrangian.small import small_lagrangian
from widemargin._solvers.linalg.positive_definite import MAX_ORDER, factoring_cost
from widemargin._solvers.newton.curvature import Factored, Iterated, hessian_cost
from widemargin._solvers.newton.engine import newton, standing_still
from widemargin._solvers.newton.proximal import Proximal
from widemargin._solvers.newton.shared import shared_passes
from widemargin._solvers.newton.shared_costs import Costs
from widemargin._solvers.newton.working_sets import working_sets
from widemargin._solvers.records import SMALL_PROBLEM, Solve, Stage
from widemargin._solvers.row_space import in_row_space
from widemargin._solvers.sampling import sample_stride

# A gap of 1e-6 fixes w to three digits only. Where more cost next to nothing, or are the point, we go on to these. A
# smooth problem's gap is the square of its gradient, so that one can go much lower.
_SMALL_GAP, _SMALL_SMOOTH_GAP, _HARD_MARGIN_GAP, _HARD_MARGIN_GAP_ON_BLOCKS = 1e-11, 1e-20, 1e-9, 1e-8
# A fit with more hyperplanes than this is small only if its rows are that much fewer.
_FEW_PLANES = 3
# One compiled call takes a problem with this much work in a step, or the second if it is smooth; and with so many
# products in its first Hessian. A line search costs so many more columns, and a factorisation is so many times as fast.
_SMALL_WORK, _SMALL_SMOOTH_WORK, _SMALL_PRODUCTS, _SEARCH_COST, _FACTORING_SPEED = 1e5, 3e5, 3e6, 6, 12
# On so few rows, as in an exercise, SMO lands on the exact values, and on the same as with a kernel.
_HANDFUL = 10
# Rows are few up to the first number, or up to the second if they are at least as long as they are many.
_FEW_ROWS, _FEW_LONG_ROWS = 300, 2000
# The augmented Lagrangian takes about so many factorisations. A cheaper engine may spend this share of that first.
_FACTORISATIONS, _SHARE_TO_TRY = 30, 0.25
# SMO may always visit this many entries. Sweeps need more than the fewest passes to be worth starting.
_FREE_WORK, _FEWEST_PASSES, _MOST_PASSES = 1e6, 15, 1000
# Sweeps over more rows than this wait for memory, on one thread.
_LONG = 200_000
# Sweeps crawl on dense rows that outnumber their columns so many times.
_TALL = 4
# From so many rows on, it pays to copy those near the margin.
_MANY_ROWS = 30_000
# Under a smooth loss, Newton's method takes the time of so many sweeps, and gains a thread for every so many entries.
_NEWTON_SWEEPS, _ENTRIES_PER_THREAD = 80, 2e6
# The sweeps that are needed grow with a typical row's greatest curvature. They pay up to this, on one thread or more.
_STIFFEST, _STIFFEST_ON_THREADS = 20, 1.25
# A Hessian is factored if that takes no more than so many passes, or this much work for each score.
_PASSES_PER_FACTOR, _CHEAP_FACTOR = 12, 3e5
# A piecewise loss has Newton's method for so many passes. After that it is so stiff that it needs its kinks rounded.
# Where a Hessian is too dear to factor, so are the rounds that would follow, and it has so many times as long.
_PIECEWISE_PASSES, _ITERATED_PASSES = 100, 5
# The interior-point method takes over after this share of its own cost, and under L1 on stiff text so much sooner.
_SHARE_OF_INTERIOR, _SOONER = 0.25, 4
# Under Crammer and Singer's loss it needs fewer factorisations than the augmented Lagrangian, but more passes.
# It comes first from so many parameters on, unless there are so many rows for each.
_MANY_PARAMETERS, _ROWS_PER_PARAMETER = 200, 8
# Under the hinge it follows the sweeps past this C for rows of length 1, and so many columns. They keep this share.
_STIFF, _MANY_COLUMNS, _SHARE_BEFORE_INTERIOR = 20, 1000, 0.5


def aim_for(problem: Linear, scale: float) -> float:
    if not isinstance(problem, Problem):
        return _HARD_MARGIN_GAP_ON_BLOCKS if problem.loss.is_hard else 1.0
    k = problem.loss.n_scores
    if (
        problem.rows.size * max(1.0, scale * k / (1 if isinstance(problem.loss, CrammerSinger) else _FEW_PLANES))
        > SMALL_PROBLEM
    ):
        return _HARD_MARGIN_GAP if problem.loss.is_hard else 1.0
    return _SMALL_SMOOTH_GAP if problem.penalty.is_ridge and not _is_piecewise(problem) else _SMALL_GAP


def choose(problem: Linear, limits: Limits, solve: Solve, is_warm: bool) -> list[Stage]:
    if isinstance(problem, Shards):
        return _on_blocks(problem, solve)
    assert isinstance(problem, Problem)
    if limits.is_overdue() and problem.loss.n_scores == 1 and not problem.loss.is_hard:
        return [Stage(partial(standing_still, problem))]
    if not problem.has_smooth_penalty:
        return _under_l1(problem)
    if _is_piecewise(problem) and problem.penalty.is_ridge:
        return _piecewise(problem, limits, solve, is_warm)
    stages = []
    if problem.penalty.is_ridge and _is_wide(problem.rows):
        stages.append(Stage(partial(in_row_space, problem, solve)))
    elif problem.penalty.is_ridge and limits.max_iter >= FEW_ITERATIONS:
        stages += _quick_starts(problem, is_warm)
    if not (interior := _interior(problem)):
        return [*stages, _newton(problem)]
    return [*stages, _newton(problem, interior_cost(problem) / _pass_cost(problem)), *interior, _newton(problem)]


def _is_piecewise(problem: Linear) -> bool:
    return isinstance(problem.loss, MarginLoss | CrammerSinger)


def _is_wide(rows: Operator) -> bool:
    return len(rows) <= MAX_ORDER and 1.5 * len(rows) < rows.row_length


def _is_worth_factoring(problem: Problem[Any]) -> bool:
    (width, k), affordable = problem.shape, _PASSES_PER_FACTOR * _pass_cost(problem)
    return width * k <= MAX_ORDER and hessian_cost(problem) <= affordable + k * _CHEAP_FACTOR


def _pass_cost(problem: Problem[Any]) -> float:
    rows, k = problem.rows, problem.loss.n_scores
    return 2 * rows.size if k == 1 else Costs(rows, k).of_pass


def _newton(problem: Problem[Any], budget: float = math.inf) -> Stage:
    return Stage(partial(newton, problem, Factored if _is_worth_factoring(problem) else Iterated), budget)


def _quick_starts(problem: Problem[Any], is_warm: bool) -> list[Stage]:
    """The engines whose steps are cheaper than Newton's, and which suffice while the problem is well conditioned."""
    rows, loss = problem.rows, problem.loss
    if _is_worth_factoring(problem):
        return []
    if loss.n_scores > 1:
        costs = Costs(rows, loss.n_scores)
        return [Stage(partial(shared_passes, problem), costs.budget(loss.n_scores))] * costs.is_worth_trying(True)
    threads = min(rows.threads, max(1.0, rows.size / _ENTRIES_PER_THREAD))
    stiffness = float(loss.weight @ rows.squared_norms) / len(rows) / loss.ridge
    if is_warm or rows.size <= SMALL_PROBLEM or len(rows) > _LONG:
        return []
    if stiffness > (_STIFFEST if threads < 2 else _STIFFEST_ON_THREADS):
        return []
    return [Stage(partial(smooth_sweeps, problem), _NEWTON_SWEEPS / threads)]


def _piecewise(problem: Problem[Any], limits: Limits, solve: Solve, is_warm: bool) -> list[Stage]:
    """Cheap engines get a share of what the augmented Lagrangian would cost, and leave the rest to it."""
    rows, loss, stages = problem.rows, problem.loss, []
    order = min(rows.n_columns, len(rows)) * loss.n_scores
    allowance = _FACTORISATIONS * factoring_cost(min(order, MAX_ORDER)) + len(rows) * min(rows.gram_cost, rows.size)
    allowance *= _SHARE_TO_TRY * (order / MAX_ORDER if order > MAX_ORDER else 1)
    passes = min(allowance / rows.size / loss.n_scores, _MOST_PASSES)
    last = Stage(partial(lagrangian, problem)), Stage(partial(afresh, problem))
    if isinstance(loss, CrammerSinger):
        first = partial(in_row_space, problem, solve) if _is_wide(rows) else partial(simplex_sweeps, problem)
        stages = [Stage(first, math.inf if _is_wide(rows) else max(passes, _FEWEST_PASSES))]
        size = math.prod(problem.shape)
        is_interior_quicker = size >= max(_MANY_PARAMETERS, len(rows) / _ROWS_PER_PARAMETER) and size <= MOST_FACTORED
        return [*stages, *[last[0]] * (not is_interior_quicker), *_interior(problem), last[0]]
    if _is_small(problem) and limits.max_iter >= FEW_ITERATIONS and not limits.out_of_time():
        stages.append(Stage(partial(small_lagrangian, problem)))
    is_long = len(rows) > _LONG and not rows.is_dense and rows.threads > 1
    is_tall = rows.is_dense and len(rows) > _TALL * rows.n_columns
    if len(rows) <= max(_FEW_ROWS, min(_FEW_LONG_ROWS, rows.row_length)):
        stages.append(Stage(partial(few_rows, problem, _FREE_WORK + allowance)))
    elif loss.is_smooth and (is_long or is_tall or _is_worth_factoring(problem)):
        budget = _PIECEWISE_PASSES * (1 if _is_worth_factoring(problem) else _ITERATED_PASSES)
        stages.append(_newton(problem, math.inf if is_long else budget))
    elif loss.is_capped and not is_warm and len(rows) >= _MANY_ROWS and sample_stride(problem) > 1:
        stages.append(Stage(partial(on_near_rows, problem)))
    elif passes > _FEWEST_PASSES:
        interior = _interior(problem) * _is_nearly_square_program(problem)
        passes = _SHARE_BEFORE_INTERIOR * passes if interior else passes
        stages += [Stage(partial(box_sweeps, problem, passes), passes), *interior]
    return [*stages, *last, *[Stage(partial(narrower_tube, problem))] * bool(loss.epsilon)]


def _is_nearly_square_program(problem: Problem[Any]) -> bool:
    """Whether a fit that sweeps cannot finish will have about as many rows on the margin as there are columns.

    Conjugate gradients crawl on those, and the augmented Lagrangian would need too many factorisations.
    """
    is_square = _MANY_COLUMNS < problem.rows.n_columns < min(len(problem.rows) / 2, MOST_FACTORED)
    return is_square and problem.loss.is_capped and _is_stiff_text(problem)


def _is_stiff_text(problem: Problem[Any]) -> bool:
    is_stiff = _STIFF < problem.loss.C * problem.median_square < math.inf
    return is_stiff and _is_piecewise(problem) and not problem.rows.is_dense


def _is_small(problem: Problem[Any]) -> bool:
    rows, loss = problem.rows, problem.loss
    work = rows.size + _SEARCH_COST * len(rows) + rows.n_columns**3 / _FACTORING_SPEED
    is_quick = work <= (_SMALL_SMOOTH_WORK if loss.is_smooth else _SMALL_WORK)
    return is_quick and rows.size * rows.row_length <= _SMALL_PRODUCTS and len(rows) > _HANDFUL and not loss.is_hard


def _interior(problem: Problem[Any]) -> list[Stage]:
    return [Stage(partial(interior_point, problem))] * (has_claims(problem.loss) and problem.penalty.is_uniform)


def _under_l1(problem: Problem[Any]) -> list[Stage]:
    """Or under bounds. Nearly separable classes make it almost a linear program, and working sets crawl on that."""
    interior, last = _interior(problem), Stage(partial(working_sets, problem, math.inf))
    allowance = _SHARE_OF_INTERIOR * interior_cost(problem) / (_SOONER if _is_stiff_text(problem) else 1)
    return [Stage(partial(working_sets, problem, allowance)), *interior, last] if interior else [last]


def _on_blocks(shards: Shards, solve: Solve) -> list[Stage]:
    """A pass brings back the whole Hessian, since passes are what is dear."""
    loss = shards.loss
    stages = [Stage(partial(from_sample, shards, solve))] * (loss.n_scores == 1)
    if loss.is_smooth:
        return [*stages, Stage(partial(newton, shards, Factored if shards.has_smooth_penalty else Proximal))]
    return stages if loss.is_hard else [*stages, Stage(partial(continued_smoothing, shards))]

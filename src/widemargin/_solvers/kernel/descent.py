"""The rounds of a kernel fit. They keep the gradient up to date and estimate the gap, but prove nothing.

Each round solves the dual on a block of the most violating variables, and updates the gradient of the active ones.
Variables that seem settled at a bound leave the active set, and their gradients catch up when it has converged.
The numbers below set only the speed, and are tuned.
"""

from collections.abc import Generator, Iterator

import numpy as np

from widemargin._core.limits import FEW_ITERATIONS, Limits
from widemargin._core.types import EPSILON, Floats, Indices
from widemargin._operators.kernels.gram import GramView
from widemargin._problems.dual import assess
from widemargin._problems.kernel import KernelProblem
from widemargin._problems.kernel_scores import RunningScores
from widemargin._solvers.kernel.block import solve_block
from widemargin._solvers.kernel.watch import Watch
from widemargin._solvers.kernel.working_set import Active, is_free, next_block, unsettled
from widemargin._solvers.linalg.smo import MAX_VARIABLES

# A block's first size, and for how many variables it is twice that. It doubles after idle rounds, and now and then.
_BLOCK, _MANY_VARIABLES, _IDLE_TO_GROW, _ROUNDS_TO_GROW = 512, 6000, 5, 200
# Nanoseconds. A whole matrix that takes no longer than this is quicker than several rounds.
_QUICK_BLOCK = 2e6
# The active set shrinks only to under this share, and no oftener than every so many rounds.
_WORTH_SHRINKING, _ROUNDS_TO_SHRINK = 0.8, 2
# From far, the dropped variables are checked on the way, before effort goes into polishing the wrong problem. From
# near, the rest go a little past the aim, to leave room for them. All three are multiples of the aim.
_FAR, _ON_THE_WAY, _PAST = 300, 30, 0.7
# A round is idle unless it cuts the gap by this factor, or gains this share of it.
_PROGRESS, _GAIN = 0.7, 0.01
# The idle rounds that end a descent: on a block that is the whole active set; or else for each block in it.
_IDLE_IF_WHOLE, _IDLE_PER_BLOCK = 3, 20
# A block's violation is cut to this share. A whole one's goes at least to the second, and as far as the aim requires.
_BLOCK_SHARE, _WHOLE_SHARE = 0.15, 0.1
# Turns of SMO and Newton steps on a block, and on a whole one.
_TURNS, _TURNS_IF_WHOLE = 2, 8
# The error of a gradient, in roundings of its linear term and of its largest product.
_LINEAR_ROUNDINGS, _PRODUCT_ROUNDINGS = 100, 10
# Beyond this, the product of two kernel values would be about to overflow.
_LARGEST_VALUE = 1e150


class Descent:
    """`gradient` is linear - K beta. It comes from `scores`, which are the judge's."""

    def __init__(self, view: GramView, problem: KernelProblem, limits: Limits, threads: int) -> None:
        self.problem, self.limits = problem, limits
        self.dual = dual = problem.dual
        self.scores = RunningScores(view, dual.ids, threads)
        self.watch = Watch(view.gram, problem, limits, threads)
        self.max_block = min(view.gram.max_block, MAX_VARIABLES)
        self.block_size = min(2 * _BLOCK if len(dual.ids) > _MANY_VARIABLES else _BLOCK, self.max_block)
        self.beta: Floats = np.zeros(len(dual.ids))
        self.gradient: Floats = dual.linear.copy()
        self.rounds = 0

    @property
    def view(self) -> GramView:
        return self.scores.view

    def move_near(self, wish: Floats) -> None:
        """Go to a feasible point near `wish`."""
        self.beta = self.dual.feasible_near(wish, self.view.gram.magnitudes[self.dual.ids])
        self.gradient = self.dual.linear - self.scores.of_all(self.beta)

    def change_to_float64(self) -> None:
        """The gradient is computed afresh, to be rid of float32's errors."""
        self.scores = RunningScores(self.view.gram.view(np.float64), self.dual.ids, self.scores.threads)
        self.move_near(self.problem.variables(self.problem.by_row(self.beta)))

    def descend(self, aim: float) -> Iterator[float]:
        """Rounds until the gap over all variables seems to be within `aim`, or progress ends. Each yields its gap."""
        active, is_stuck = yield from self._shrinking_rounds(self._all_variables(), aim)
        while active.gap > aim and not is_stuck and not self.watch.ends_fit:
            active, is_stuck = yield from self._shrinking_rounds(active, aim)

    def _all_variables(self) -> Active:
        dual, beta, gradient, everything = self.dual, self.beta, self.gradient, np.arange(len(self.beta))
        totals = dual.objective(beta, gradient), float(beta @ (dual.linear - gradient))
        return Active(everything, dual, beta, gradient, assess(dual, beta, gradient), *totals, everything[:0])

    def _shrinking_rounds(self, active: Active, aim: float) -> Generator[float, None, tuple[Active, bool]]:
        """Run rounds on a shrinking active set, then bring all gradients up to date. Tells whether progress ended."""
        first_gap, goal, has_shrunk = active.gap, aim, False
        record_gap, record_objective, idle = first_gap, active.objective, 0
        may_shrink_from = self.rounds or _ROUNDS_TO_SHRINK
        while active.gap > goal or self.rounds == 0:
            if self.rounds >= may_shrink_from and len(active.beta) > self.block_size:
                kept = unsettled(active.optimality)
                if 0 < len(kept) < _WORTH_SHRINKING * len(active.beta):
                    self.scores.narrow(kept)
                    active, may_shrink_from, has_shrunk = active.take(kept), self.rounds + _ROUNDS_TO_SHRINK, True
                    goal = aim * (_ON_THE_WAY if first_gap > _FAR * aim else _PAST)
            before = active.objective
            self._round(active, aim)
            self._count_round(active)
            yield active.gap
            if self.watch.ends_fit:
                break

            gap, gain, idle = active.gap, active.objective - record_objective, idle + 1
            if gap < _PROGRESS * record_gap or gain > _GAIN * min(gap, 1) * abs(active.objective):
                record_gap, record_objective, idle = min(gap, record_gap), active.objective, 0
            is_whole = len(active.block) == len(active.beta)
            may_grow = not is_whole and self.block_size < self.max_block
            if may_grow and (idle > _IDLE_TO_GROW or self.rounds % _ROUNDS_TO_GROW == 0):
                self.block_size, idle = min(2 * self.block_size, self.max_block), 0
            patience = _IDLE_IF_WHOLE if is_whole else _IDLE_PER_BLOCK * (1 + len(active.beta) / self.block_size)
            if idle > patience or active.objective < before:
                break
        is_stuck = active.gap > max(goal, aim) and not (has_shrunk and active.gap < 0.5 * first_gap)
        if not has_shrunk:
            return active, is_stuck
        self.gradient = self.dual.linear - self.scores.of_all(self.beta)
        return self._all_variables(), is_stuck

    def _count_round(self, active: Active) -> None:
        """Show a finished round to the watch, which may cut the fit short."""
        if self.watch.w_may_vanish:
            self.watch.after_round(self.rounds, self.beta, active.squared_length, self.scores.is_rough)
        self.rounds += 1

    def _next_block(self, active: Active) -> Indices:
        size = len(active.beta)
        if size <= self.block_size or (size <= self.max_block and size**2 * self.view.cost < _QUICK_BLOCK):
            return np.arange(size)
        free = is_free(active.dual, active.beta)
        if size <= self.max_block and 2 * np.count_nonzero(free) > size:
            return np.arange(size)
        # A new variable costs a kernel row. Where rows are dear, fewer at a time waste less on mistaken ones.
        most_new = self.block_size // 2 if self.view.is_cached and self.rounds else self.block_size
        return next_block(active.dual, active.optimality, active.block[free[active.block]], self.block_size, most_new)

    def _round(self, active: Active, aim: float) -> None:
        """Solve on a block, and update everything that depends on its variables."""
        block = active.block = self._next_block(active)
        if len(block) == 0:
            return
        is_whole, gap = len(block) == len(active.beta), active.gap
        part = active.dual if is_whole else active.dual.take(block)
        kernel = self._block_kernel(part.ids)
        old, slope = active.beta[block], active.gradient[block]
        new, new_slope = old.copy(), slope.copy()
        noise = _LINEAR_ROUNDINGS * float(np.abs(part.linear).max())
        lengths = np.sqrt(
            np.abs(kernel.diagonal(), dtype=np.float64)
        )  # A long row's own noise is no limit for the others.
        noise += _PRODUCT_ROUNDINGS * float(np.sort(lengths)[len(old) // 2] * np.abs(old * lengths).max())
        # A gap near 1 says little of how far there is to go, so it calls for more care.
        share = min(_WHOLE_SHARE, (0.1 if gap > 0.99 else 0.5) * aim / gap) if is_whole and gap else _BLOCK_SHARE
        turns = _TURNS_IF_WHOLE if is_whole else _TURNS
        if self.scores.is_rough or self.limits.max_iter < FEW_ITERATIONS:
            turns = 1
        tol = max(share * active.optimality.violation, EPSILON * noise)
        solve_block(kernel, part, new, new_slope, tol, turns, self.limits)

        change, middle = new - old, 0.5 * (slope + new_slope)
        active.beta[block] = self.beta[active.positions[block]] = new
        active.gradient[:] = active.dual.linear - self.scores.of_active(self.beta)
        active.objective += float(change @ middle) - part.epsilon * float((np.abs(new) - np.abs(old)).sum())
        active.squared_length += 2 * float(change @ (part.linear - middle))
        active.optimality = assess(active.dual, active.beta, active.gradient)

    def _block_kernel(self, ids: Indices) -> Floats:
        kernel = self.scores.block(ids)
        if not float(np.abs(kernel.diagonal()).max()) < _LARGEST_VALUE:
            raise ValueError("The kernel's values overflow. Rescale X, or lower gamma or degree.")
        return kernel

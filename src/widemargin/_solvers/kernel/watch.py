"""Two reasons why a kernel fit may have no answer to converge to: w is zero, or the kernel is indefinite."""

import math

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._operators.kernels.definiteness import is_indefinite
from widemargin._operators.kernels.gram import Gram
from widemargin._problems.kernel import KernelProblem
from widemargin._solvers.kernel.hulls import BEYOND_PROOF, squared_size, vanishing_weights
from widemargin._solvers.lagrangian.hulls import HullsMeet

# A squared length below this fraction of its terms' may be zero. No gap can close then, so few more rounds are made.
_LOST_IN_ROUNDING, _MAX_ROUNDS_LOST = 1e-14, 10
# One that is negative by this fraction is beyond the rounding even of float32.
_SURELY_NEGATIVE = 1e-6
# A nu machine crawls towards zero, so from this fraction on, and this round, a witness is sought another way.
_SUSPICIOUS, _PATIENCE = 1e-7, 20


class Watch:
    def __init__(self, gram: Gram, problem: KernelProblem, limits: Limits, threads: int) -> None:
        self.gram, self.problem, self.limits, self.threads = gram, problem, limits, threads
        self.is_hard = bool(problem.dual.upper.max() == math.inf)
        self.w_may_vanish = self.is_hard or problem.dual.is_homogeneous
        self.is_indefinite = self.has_no_direction = self._has_sought_witness = False
        self._rounds_lost = 0

    @property
    def ends_fit(self) -> bool:
        return self.has_no_direction or self._rounds_lost > _MAX_ROUNDS_LOST

    def after_round(self, rounds: int, variables: Floats, squared_length: float, is_rough: bool) -> None:
        """Once w is lost in the rounding of its terms, see whether it can really be zero."""
        scale = squared_size(self.gram, self.problem.dual.ids, variables)
        if self.is_hard and rounds.bit_count() <= 1:  # At powers of two, so that the tests stay a small share.
            self.test_definiteness(self.problem.by_row(variables))
        self.is_indefinite |= self.gram.kernel.may_be_indefinite and bool(squared_length < -_SURELY_NEGATIVE * scale)
        if self.is_indefinite and self.is_hard:
            raise ValueError("The kernel is indefinite, so there is no hard margin. Use a finite C.")
        if variables.any() and squared_length <= _LOST_IN_ROUNDING * scale:
            self._rounds_lost += not is_rough
            self.seek_witness(self.problem.by_row(variables))
        elif not self.is_hard and rounds >= _PATIENCE and squared_length <= _SUSPICIOUS * scale:
            self.seek_witness(self.problem.by_row(variables))

    def after_stall(self, beta: Floats, squared_length: float) -> None:
        """For a fit whose bounds allow w = 0. A nu machine's own multipliers may be witness enough."""
        self.seek_witness(beta)
        if self.is_hard or self.is_indefinite or self.gram.kernel.name == "linear":  # That has better solvers to come.
            return
        if abs(squared_length) <= BEYOND_PROOF * squared_size(self.gram, self.problem.ids, beta) < math.inf:
            self._conclude(np.abs(beta))

    def test_definiteness(self, beta: Floats) -> None:
        is_centred = bool(self.problem.dual.sums)
        self.is_indefinite |= is_indefinite(self.gram, self.problem.ids, beta, is_centred, self.threads)

    def seek_witness(self, beta: Floats) -> None:
        """Try, once, to prove that w is zero. For two classes that raises `HullsMeet`."""
        if self._has_sought_witness:
            return
        self._has_sought_witness = True
        self.test_definiteness(beta)
        weights = None if self.is_indefinite else vanishing_weights(self.gram, self.problem, beta, self.limits)
        if weights is not None:
            self._conclude(weights)

    def _conclude(self, weights: Floats) -> None:
        if self.problem.loss.one_sided:
            sides = self.problem.loss.sides()
            raise HullsMeet(weights / (np.bincount(sides, weights)[sides] if self.problem.dual.sums else weights.sum()))
        self.has_no_direction = True

"""Following the central path of a linear classifier's problem.

Nearly separable classes, raw columns and huge cells all make a problem almost a linear program. Engines that guess
which weights and rows are in use then crawl. Here every inequality keeps some room, which shrinks at one rate for all.
Mehrotra (1992). The further corrections are those of Gondzio (1996).
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._problems.margin_loss import MarginLoss, exactly_balanced
from widemargin._problems.problem import Problem
from widemargin._solvers.interior.claims import Claims
from widemargin._solvers.interior.system import System
from widemargin._solvers.records import Candidate, Goal, Iterate

# The most steps, and what one counts for against `max_iter`.
_MAX_STEPS, _SHARE_OF_ROUND = 150, 0.25
# A step shorter than the first number is corrected, so many times at most, while that lengthens it by the third.
_LONG, _MOST_CORRECTIONS, _LEAST_GAIN = 0.9, 3, 0.02
# A correction looks this much further, and brings the products there within this factor of their target.
_FURTHER, _BAND = 0.3, 10
# A step goes this share of the way to the boundary.
_SHARE_OF_ROOM = 0.99
# A gap below the first is rounding error. So many steps in a row that go under the second share of the way are a jam.
_ROUNDING, _SHORT, _MOST_SHORT = 1e-15, 0.02, 8
# The judge is asked once the running gap is this share of the aim. That gap leaves out the error of the linear solves,
# and the last step, which is cheap beside the rest, settles which weights are zero.
_SHARE_OF_AIM = 0.05
# The error of a linear solve may cost this share of the present gap.
_SHARE_FOR_SOLVES = 0.1


def interior_point(problem: Problem[Any], goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    """It cannot use a start, and only its last steps are any good. So the judge sees the start too.

    Rounding spoils the steps all at once, so it also sees the one before.
    """
    path, n_short, latest = _Path(problem, goal.limits), 0, list[Candidate]()
    for _ in range(_MAX_STEPS):
        length = path.step()
        n_short = n_short + 1 if length < _SHORT else 0
        if not (path.gap > 0 and n_short < _MOST_SHORT):
            return
        latest = [path.candidate(), *latest[:1]]
        candidates = partial(_candidates, latest, start, path.gap)
        yield Iterate(math.inf, min(path.gap / _SHARE_OF_AIM, 1.0), candidates, _SHARE_OF_ROUND, is_advancing=True)
        if path.gap < _ROUNDING:
            return


def _candidates(own: list[Candidate], start: Candidate | None, gap: float) -> list[Candidate]:
    return own if start is None else [*own, start] if gap < _SHORT else [start, own[0]]


class _Path:
    """A weight under L1 is the difference of two `parts`. Their `rooms` are its price less its slope, and plus it.

    Each part times its room goes to zero, as does each of the rows' claims times its slack.
    """

    def __init__(self, problem: Problem[Any], limits: Limits) -> None:
        self.problem, self.system = problem, System(problem, limits)
        self.theta, self.claims = np.zeros(problem.shape), Claims(problem)
        self.is_priced = np.broadcast_to((problem.prices.l1 > 0) & self.system.may_move, problem.shape)
        self.l1 = np.broadcast_to(problem.prices.l1, problem.shape)[self.is_priced]
        self.rooms = np.array([self.l1, self.l1])
        self.parts = self.claims.level / self.rooms
        # The share of the first point's infeasibility that is left.
        self.left, self.gap = 1.0, 1.0
        self.is_used = np.ones(problem.shape, dtype=bool)

    @property
    def _pairs(self) -> list[tuple[Floats, Floats]]:
        return [(self.parts, self.rooms), (self.claims.sizes, self.claims.slacks)]

    def step(self) -> float:
        """Newton's step towards products of zero tells how far to aim, and what to correct for."""
        problem, claims, (parts, rooms), pairs = self.problem, self.claims, self._pairs[0], self._pairs
        ease, ridge = (parts / rooms).sum(axis=0), problem.ridge * np.ones(problem.shape)
        ridge[self.is_priced] += 1 / ease
        self.system.renew(claims.linearised(problem.scores(self.theta[:-1], self.theta[-1])), ridge)
        descent = -problem.ridge * self.theta
        descent[self.is_priced] -= (rooms[1] - rooms[0]) / 2
        products = [x * z for x, z in pairs]
        total = sum(float(each.sum()) for each in products)

        def towards(of_parts: Floats, of_claims: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
            """From the wanted change in the products, to the moves of the parameters and of each pair."""
            drift, beta = of_parts[0] / rooms[0] - of_parts[1] / rooms[1], claims.drifted(of_claims)
            right = descent + np.vstack([problem.rows.combine(beta), beta.sum(axis=0)])
            right[self.is_priced] += drift / ease
            move = self.system.solve(right, _SHARE_FOR_SOLVES * total)
            rise = (move[self.is_priced] - drift) / ease
            of_rooms = np.array([-rise, rise])
            of_weights = (of_parts - parts * of_rooms) / rooms, of_rooms
            return move, [of_weights, claims.moves(problem.scores(move[:-1], move[-1]), of_claims)]

        _, moves = towards(*(-each for each in products))
        length = _room(pairs, moves)
        reached = sum(float(each.sum()) for each in _products(pairs, moves, length))
        target = (reached / total) ** 3 * total / sum(each.size for each in products)
        wanted = [target - own - dx * dz for own, (dx, dz) in zip(products, moves, strict=True)]
        move, moves = towards(*wanted)
        length = _room(pairs, moves, 1 / _SHARE_OF_ROOM)
        for _ in range(_MOST_CORRECTIONS if length < _LONG and self.system.is_quick else 0):
            trial = _products(pairs, moves, min(1.0, length + _FURTHER))
            wanted = [
                own + np.maximum(np.clip(each, target / _BAND, target * _BAND) - each, -target * _BAND)
                for own, each in zip(wanted, trial, strict=True)
            ]
            better = towards(*wanted)
            if not (longer := _room(pairs, better[1], 1 / _SHARE_OF_ROOM)) > length + _LEAST_GAIN:
                break
            (move, moves), length = better, longer
        length *= _SHARE_OF_ROOM
        self.theta = self.theta + length * move
        for (x, z), (dx, dz) in zip(pairs, moves, strict=True):
            x += length * dx
            z += length * dz
        self.theta[self.is_priced] = parts[0] - parts[1]  # Otherwise the first steps' rounding would stay for good.
        self.left *= 1 - length
        value = problem.prices(self.theta) + claims.loss_estimate()
        self.gap = max(sum(float(np.vdot(x, z)) for x, z in pairs) / value, self.left)
        self.is_used[self.is_priced] = self.system.diagonal[self.is_priced] * (parts / rooms).sum(axis=0) > 1
        return length

    def candidate(self) -> Candidate:
        """No weight is exactly zero, so those are cleared that the barrier holds more firmly than the rows do."""
        loss, penalty, claims = self.problem.loss, self.problem.penalty, self.claims
        if isinstance(loss, MarginLoss) and penalty.is_ridge:  # The user gets these, and tells support vectors by them.
            beta = claims.multipliers(claims.on_bounds())[:, 0]
            beta = exactly_balanced(loss.balanced(beta), loss.weight, loss.cap) if penalty.has_free_intercept else beta
            return Candidate(self.theta, beta)
        beta = claims.multipliers(claims.sizes)
        beta = loss.scaled(beta, loss.scales_for(beta)) if penalty.has_free_intercept else beta
        return Candidate(self.theta * self.is_used, beta if loss.n_scores > 1 else beta[:, 0])


def _products(pairs: list[tuple[Floats, Floats]], moves: list[tuple[Floats, Floats]], length: float) -> list[Floats]:
    return [(x + length * dx) * (z + length * dz) for (x, z), (dx, dz) in zip(pairs, moves, strict=True)]


def _room(pairs: list[tuple[Floats, Floats]], moves: list[tuple[Floats, Floats]], most: float = 1.0) -> float:
    """The longest step that leaves all positive."""
    ratios = (move / x for both in zip(pairs, moves, strict=True) for x, move in zip(*both, strict=True))
    return -1 / float(np.min([each.min(initial=-1 / most) for each in ratios]))

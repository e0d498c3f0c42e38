"""Minimising a quadratic plus an L1 penalty, by coordinate descent and a subspace step every few sweeps.

Sweeps find out which weights are zero, but crawl where columns are correlated. That step is Newton's step for the other
weights: by a factorisation if the Hessian is at hand, and otherwise by conjugate gradients.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from widemargin._core.compiled import WORK_PER_CALL, compiled, inlined
from widemargin._core.limits import Limits
from widemargin._core.threads import in_parallel, slices_of
from widemargin._core.types import EPSILON, TINY, Floats, Indices
from widemargin._operators import Operator
from widemargin._operators.access import Storage, entry, row_dot, row_span
from widemargin._problems.hessian import Hessian, mirror
from widemargin._problems.margin_loss import clip, shrink
from widemargin._solvers.linalg.orthant import minimise_in_orthant
from widemargin._solvers.linalg.positive_definite import conjugate_gradients, factor_with_damping, factoring_cost

# The sweeps that come before a subspace step at least, and the most steps in one minimisation.
_SWEEPS_PER_STEP, _MAX_STEPS = 5, 40
# By columns, a subspace step is taken once a sweep gains more than this share of the last one's gain.
_SLOW = 0.6
# Its products repay threads from so many entries. It is not solved more closely than this, as its signs may be wrong.
_WORTH_THREADS, _FINEST_STEP, _MOST_PRODUCTS = 400_000, 0.03, 20
# With the Hessian, sweeps between steps read about so many entries, which takes as long as a step's calls from Python.
_ENTRIES_PER_STEP = 2e5
# A weight that stops at zero in such a step costs this many passes over the factor.
_PASSES_PER_DROP = 1.0
# The Hessian makes accuracy cheap, so its models are minimised this much more closely.
_FINER = 0.03
# The shares of a step that are tried, with weights stopped at zero, before one that goes only as far as the first zero.
_SHARES_OF_STEP = 1.0, 0.3, 0.1


class Quadratic(NamedTuple):
    """slope.x + (x - centre)' H (x - centre) / 2 + l1.|x| + l2.x^2 / 2, within bounds.

    A slope may be off by as much as `goals`.
    """

    centre: Floats
    slope: Floats
    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    goals: Floats

    def face(self, x: Floats) -> Indices:
        """The coordinates along which the model is smooth at x."""
        return np.flatnonzero(((x != 0) | (self.l1 == 0)) & (self.lower < x) & (x < self.upper))


def _without_hessian(model: Quadratic, x: Floats) -> float:
    """The other terms, less their value at the centre."""
    centre = model.centre
    return float((model.slope + model.l2 * (x + centre) / 2) @ (x - centre) + model.l1 @ (np.abs(x) - np.abs(centre)))


def _landings(model: Quadratic, x: Floats, move: Floats) -> Iterator[Floats]:
    """Points along a subspace step, from far to near. Weights stop at zero."""
    first_zero = float(np.where((move * x < 0) & (model.l1 > 0), -x / move, 1.0).min(initial=1.0))
    for share in [*(each for each in _SHARES_OF_STEP if each > first_zero), first_zero * (1 + 4 * EPSILON)]:
        moved = x + share * move
        yield np.clip(np.where((moved * x <= 0) & (model.l1 > 0), 0.0, moved), model.lower, model.upper)


class ByGram:
    """`hessian` holds an upper triangle, and is used up."""

    def __init__(self, model: Quadratic, hessian: Floats, start: Floats) -> None:
        self.model, self.hessian, self.x = model, hessian, start.copy()
        mirror(hessian)
        self.work = 0.0

    def minimum(self, accuracy: float, most_work: float, limits: Limits) -> Floats:
        enough, count = 0.0, int(_SWEEPS_PER_STEP + _ENTRIES_PER_STEP / (self.hessian.size + 100))
        for _ in range(_MAX_STEPS):
            image = self.hessian @ (self.x - self.model.centre)
            first, last = _sweep_gram(
                self.hessian, *self.model[1:], self.x, image, count, enough, (_FINER * accuracy) ** 2
            )
            enough = enough or (_FINER * accuracy) ** 2 * first
            self.work += count * self.hessian.size / 2
            if last <= enough or self.work > most_work or limits.out_of_time():
                break
            self._subspace_step(image, limits)
        return self.x

    def _subspace_step(self, image: Floats, limits: Limits) -> None:
        """To the minimum over the weights that are not zero, as long as they keep their signs."""
        model, x = self.model, self.x
        face = model.face(x)
        gradient = (model.slope + image + model.l2 * x + model.l1 * np.sign(x))[face]
        diagonal = self.hessian.diagonal()[face] + model.l2[face]

        def fill(matrix: Floats) -> None:
            _symmetric_part(self.hessian, face, matrix)
            np.fill_diagonal(matrix, diagonal)

        factor, moved, trial = np.empty((len(face), len(face))), x[face], x.copy()
        if not (len(face) and factor_with_damping(fill, 30 * EPSILON * diagonal, factor)):
            return
        minimise_in_orthant(factor, gradient, moved, model.l1[face] > 0, limits)
        trial[face] = moved
        # A bound in the way cuts the step short. The sweeps then hold that weight there.
        bounded = np.clip(trial, model.lower, model.upper)
        if (is_past := bounded != trial).any():
            trial = np.clip(
                x + ((bounded - x)[is_past] / (trial - x)[is_past]).min() * (trial - x), model.lower, model.upper
            )
        self.work += factoring_cost(len(face)) + _PASSES_PER_DROP * factor.size * np.count_nonzero(moved == 0)
        rise = _without_hessian(model, trial) - _without_hessian(model, x)
        if rise + float((trial - x) @ (image + self.hessian @ (trial - x) / 2)) < 0:
            self.x = trial


class ByColumns:
    """`places` gives each coordinate's hyperplane, and its column.

    `change` is what the move from the centre does to the scores. A softmax sees only its excess over `mean`.
    """

    def __init__(self, model: Quadratic, columns: Operator, places: tuple[Indices, ...], hessian: Hessian) -> None:
        self.model, self.x, curvature = model, model.centre.copy(), np.ascontiguousarray(hessian.diagonal.T)
        self.weights, self.probability = curvature, curvature[:0]
        if hessian.n_scores > 1:
            self.weights = np.ascontiguousarray(hessian.weights.T)
            self.probability = self.weights / (self.weights.sum(axis=0) + TINY)
        self.change, self.mean = np.zeros_like(curvature), np.zeros(curvature.shape[1])
        self.layout = columns.storage, places[0].copy(), places[1].copy()
        self.batch, self.all = int(WORK_PER_CALL / columns.row_length / 4), np.arange(len(self.x))
        self.diagonal, self.passes = np.empty(len(self.x)), 0
        self.threads = columns.threads if columns.size > _WORTH_THREADS else 1
        for part in slices_of(len(self.x), self.batch):
            _diagonal(*self.layout, self.all[part], curvature, self.diagonal)

    def minimise(self, accuracy: float, most_passes: float, limits: Limits) -> bool:
        """Tell whether it got there."""
        enough, last, random = 0.0, np.inf, np.random.default_rng(0)  # In a fixed order, sweeps can be far slower.
        for _ in range(_SWEEPS_PER_STEP * _MAX_STEPS):
            gain = self._sweep(random.permutation(self.all), limits)
            enough = enough or accuracy**2 * gain
            if gain <= enough or limits.out_of_time():
                return True
            if self.passes > most_passes:
                break
            if gain > _SLOW * last:
                self._subspace_step(0.5 * (enough / gain) ** 0.5, limits)
                gain = np.inf
            last = gain
        return False

    def _sweep(self, order: Indices, limits: Limits) -> float:
        state, self.passes = (self.weights, self.probability, self.change, self.mean), self.passes + 1
        parts = takewhile(lambda _: not limits.is_overdue(), slices_of(len(order), self.batch))
        return sum(
            _sweep_columns(*self.layout, order[part], *state, self.diagonal, *self.model[1:], self.x) for part in parts
        )

    def _subspace_step(self, accuracy: float, limits: Limits) -> None:
        model, x, move = self.model, self.x, np.zeros(len(self.x))
        face = model.face(x)

        def apply(direction: Floats) -> Floats:
            move[face], self.passes = direction, self.passes + 1
            return self._slopes(face, *self._moved(face, move)) + model.l2[face] * direction

        gradient = (model.slope + model.l2 * x + model.l1 * np.sign(x))[face] + self._slopes(
            face, self.change, self.mean
        )
        scaling = 1 / (self.diagonal + model.l2)[face]
        move[face] = conjugate_gradients(
            apply,
            -gradient,
            lambda right: scaling * right,
            max(accuracy, _FINEST_STEP),
            limits,
            _MOST_PRODUCTS + self.passes // 2,
        )
        value = self._value(x, self.change, self.mean)
        for trial in _landings(model, x, move):
            change, mean = self._moved(face, trial - x)
            if self._value(trial, change := change + self.change, mean := mean + self.mean) < value:
                self.x, self.change, self.mean = trial, change, mean
                return

    def _moved(self, face: Indices, move: Floats) -> tuple[Floats, Floats]:
        def share(part: slice) -> tuple[Floats, Floats]:
            change, mean = np.zeros_like(self.change), np.zeros_like(self.mean)
            _add_moves(*self.layout, face[part], move, self.probability, change, mean)
            return change, mean

        (change, mean), *rest = in_parallel(share, self._shares(face), self.threads)
        for more, more_mean in rest:
            change += more
            mean += more_mean
        return change, mean

    def _slopes(self, face: Indices, change: Floats, mean: Floats) -> Floats:
        residuals, out = self.weights * (change - mean), np.empty(len(face))
        in_parallel(
            lambda part: _column_dots(*self.layout, face[part], residuals, out[part]), self._shares(face), self.threads
        )
        return out

    def _shares(self, face: Indices) -> list[slice]:
        return slices_of(len(face), min(self.batch, -(-len(face) // self.threads)))

    def _value(self, x: Floats, change: Floats, mean: Floats) -> float:
        return _without_hessian(self.model, x) + _weighted_squares(self.weights, change, mean) / 2


@inlined
def _best_value(x: float, slope: float, curvature: float, l1: float, l2: float) -> float:
    """Of one coordinate, given the slope and the curvature of the terms other than the penalty."""
    return shrink(curvature * x - slope, l1) / (curvature + l2) if curvature + l2 > 0 else x


@compiled
def _symmetric_part(upper: Floats, kept: Indices, out: Floats) -> None:
    for i in range(len(kept)):
        for j in range(i, len(kept)):
            out[i, j] = out[j, i] = upper[kept[i], kept[j]]


@compiled
def _sweep_gram(
    hessian: Floats,
    slope: Floats,
    l1: Floats,
    l2: Floats,
    lower: Floats,
    upper: Floats,
    goals: Floats,
    x: Floats,
    image: Floats,
    count: int,
    enough: float,
    share: float,
) -> tuple[float, float]:
    """The gains of the first sweep and of the last. One in which all slopes were within their goals counts as none."""
    first = gain = 0.0
    for sweep in range(count):
        gain, is_settled = 0.0, True
        for a in range(len(x)):
            best = clip(_best_value(x[a], slope[a] + image[a], hessian[a, a], l1[a], l2[a]), lower[a], upper[a])
            move, x[a] = best - x[a], best
            if move != 0:
                gain += (hessian[a, a] + l2[a]) * move * move
                is_settled &= (hessian[a, a] + l2[a]) * abs(move) <= goals[a]
                for b in range(len(x)):
                    image[b] += move * hessian[a, b]
        first = first if sweep else gain
        if is_settled or gain <= (enough or share * first):
            return first, 0.0
    return first, gain


@compiled
def _diagonal(
    storage: Storage, planes: Indices, columns: Indices, order: Indices, curvature: Floats, out: Floats
) -> None:
    for a in order:
        (start, count), own, total = row_span(storage, columns[a]), curvature[planes[a]], 0.0
        for offset in range(count):
            row, value = entry(storage, start, offset)
            total += own[row] * value * value
        out[a] = total


@inlined
def _add_move(
    storage: Storage, plane: int, column: int, move: float, probability: Floats, change: Floats, mean: Floats
) -> None:
    (start, count), own = row_span(storage, column), change[plane]
    for offset in range(count):
        row, value = entry(storage, start, offset)
        own[row] += move * value
    if len(probability):
        shares = probability[plane]
        for offset in range(count):
            row, value = entry(storage, start, offset)
            mean[row] += move * value * shares[row]


@compiled
def _add_moves(
    storage: Storage,
    planes: Indices,
    columns: Indices,
    order: Indices,
    moves: Floats,
    probability: Floats,
    change: Floats,
    mean: Floats,
) -> None:
    for a in order:
        _add_move(storage, planes[a], columns[a], moves[a], probability, change, mean)


@compiled
def _column_dots(
    storage: Storage, planes: Indices, columns: Indices, order: Indices, residuals: Floats, out: Floats
) -> None:
    for place in range(len(order)):
        out[place] = row_dot(storage, columns[order[place]], residuals[planes[order[place]]])


@compiled
def _sweep_columns(
    storage: Storage,
    planes: Indices,
    columns: Indices,
    order: Indices,
    weights: Floats,
    probability: Floats,
    change: Floats,
    mean: Floats,
    diagonal: Floats,
    slope: Floats,
    l1: Floats,
    l2: Floats,
    lower: Floats,
    upper: Floats,
    goals: Floats,
    x: Floats,
) -> float:
    gain, is_settled = 0.0, True
    for a in order:
        (start, count), total = row_span(storage, columns[a]), slope[a]
        weight, own = weights[planes[a]], change[planes[a]]
        if len(probability):
            for offset in range(count):
                row, value = entry(storage, start, offset)
                total += value * weight[row] * (own[row] - mean[row])
        else:
            for offset in range(count):
                row, value = entry(storage, start, offset)
                total += value * weight[row] * own[row]
        best = clip(_best_value(x[a], total, diagonal[a], l1[a], l2[a]), lower[a], upper[a])
        move, x[a] = best - x[a], best
        if move != 0:
            gain += (diagonal[a] + l2[a]) * move * move
            is_settled &= (diagonal[a] + l2[a]) * abs(move) <= goals[a]
            _add_move(storage, planes[a], columns[a], move, probability, change, mean)
    return 0.0 if is_settled else gain


@compiled
def _weighted_squares(weights: Floats, change: Floats, mean: Floats) -> float:
    total = 0.0
    for plane in range(len(weights)):
        for row in range(len(mean)):
            total += weights[plane, row] * (change[plane, row] - mean[row]) ** 2
    return total

"""The judge's pass over one part of the rows: every sum that the two objectives need, with its rounding error.

It is given a model and multipliers, and trusts nothing else. The quick pass is in float64, and its errors are the worst
that any order of summation allows. The exact one keeps twice the digits.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin._core.compiled import compiled, use_widest_vectors
from widemargin._core.exact import exact_sum
from widemargin._core.types import EPSILON, Floats, Indices
from widemargin._operators.access import Storage
from widemargin._operators.products import add_rows, dot_rows
from widemargin._problems.judge import Bound
from widemargin._problems.passes import NOTHING
from widemargin._problems.pointwise import Packed, conjugates, differentiate
from widemargin._problems.problem import Problem
from widemargin._problems.row_loss import flows_in

# The quick pass begins its sums afresh after this many rows at least, and after so many entries for each column.
_RUN_ROWS, _RUN_PER_COLUMN = 512, 1
# The roundings in a row's own loss or conjugate, at most. The second is added to the terms of a score.
_ROW_ROUNDINGS, _SCORE_ROUNDINGS = 50, 4


class Slopes(NamedTuple):
    """Multipliers that follow from the model: minus the loss's slopes, times a factor for each sign or each class.

    Without factors, the judge finds them by one more pass.
    """

    scales: Floats | None = None


# Or they are given: for the rows in memory, or as a function of a block.
Multipliers: TypeAlias = Slopes | Floats | Callable[[Any], Floats]


class Model(NamedTuple):
    """A column of weights for each hyperplane, and the intercepts for the caller's rows and for the shifted ones."""

    w: Floats
    intercepts: Floats
    b: Floats


class Tally(NamedTuple):
    """Each field adds up over the parts."""

    loss: float
    loss_error: float
    # The loss's part of the dual, the total size of its terms, and its error.
    gain: float
    gain_size: float
    gain_error: float
    # [X 1]' beta. The sums of the sizes of its terms are `mass`, as a length, and `sizes`, for each column and for the
    # intercept. Rounding may have moved it by `error` and `errors`. Under a ridge, only the intercept has an entry.
    combination: Floats
    mass: float
    sizes: Floats
    error: float
    errors: Floats


def multipliers_of(part: Problem[Any], model: Model, multipliers: Multipliers) -> Floats:
    if not isinstance(multipliers, Slopes):
        return multipliers(part) if callable(multipliers) else multipliers
    loss, scales = part.loss, multipliers.scales
    if loss.n_scores == 1:
        beta = loss.at(part.scores(model.w[:, 0], model.b[0]))[1]
    else:
        loss.differentiate(slice(None), beta := part.rows.dot(model.w), model.b)
    return beta if scales is None else loss.scaled(beta, scales)


def flows_of(part: Problem[Any], model: Model) -> Floats:
    """The sums of the model's own multipliers: the sizes of those of each sign, or those of each class's rows."""
    loss = part.loss
    if loss.n_scores == 1:
        return flows_in(multipliers_of(part, model, Slopes()))

    def visit(rows: slice, scores: Floats, flows: Floats) -> None:
        loss.differentiate(rows, scores, model.b)
        loss.add_flows(rows, scores, flows)

    return part.rows.sweep(model.w, visit, 0, (loss.n_scores, loss.n_scores))[1]


def tally(part: Problem[Any], model: Model, multipliers: Multipliers, exact_loss: bool, exact_dual: bool) -> Tally:
    if exact_dual or not isinstance(multipliers, Slopes):
        multipliers = multipliers_of(part, model, multipliers)
    found = (_one_score if part.loss.n_scores == 1 else _many_scores)(part, model, multipliers)
    if exact_loss:
        loss = exact_loss_of(part, model.w, model.intercepts)
        found = found._replace(loss=loss.value, loss_error=loss.error)
    return _exact_dual(part, found, multipliers) if exact_dual and isinstance(multipliers, np.ndarray) else found


def exact_loss_of(part: Problem[Any], w: Floats, intercepts: Floats) -> Bound:
    planes = zip(np.ascontiguousarray(w.T), intercepts, strict=True)
    high, low = np.transpose([part.rows.exact_scores(*plane) for plane in planes], (1, 2, 0))
    return (
        part.loss.exact_total(high[:, 0].copy(), low[:, 0])
        if len(intercepts) == 1
        else part.loss.exact_total(high.copy(), low)
    )


def _exact_dual(part: Problem[Any], found: Tally, beta: Floats) -> Tally:
    rows, loss = part.rows, part.loss
    if loss.n_scores == 1:
        gain = loss.exact_dual(beta)
        found = found._replace(gain=gain.value, gain_error=gain.error)
    else:
        beta = loss.on_grid(slice(None), beta)
        found = found._replace(gain=loss.gain(slice(None), beta))
    columns = np.ascontiguousarray(beta.reshape(len(beta), -1).T)
    combination = np.transpose([np.append(rows.exact_combine(each), exact_sum(each)) for each in columns])
    sizes = found.sizes
    if not part.penalty.is_ridge:
        sizes = np.append(rows.column_sizes(np.abs(columns).max(axis=0)), sizes[-1])
    twice_rounded = 8 * len(rows) * EPSILON**2
    errors = 2 * EPSILON * np.abs(combination[-len(sizes) :]).max(axis=1)
    errors[:-1] += twice_rounded * sizes[:-1]
    error = 2 * EPSILON * float(np.linalg.norm(combination[:-1])) + twice_rounded * found.mass
    return found._replace(combination=combination, sizes=sizes, error=error, errors=errors)


def _score_error(part: Problem[Any], model: Model) -> tuple[float, float]:
    """A score errs by at most the first number times its row's length, plus the second."""
    w, largest_b = model.w, max(map(abs, model.b.tolist()))
    longest = math.sqrt(float(np.vdot(w, w) if w.shape[1] == 1 else np.einsum("ij,ij->j", w, w).max()))
    largest_target = 1.0 if part.loss.one_sided else float(np.abs(part.loss.target).max()) + part.loss.epsilon
    per_length = (part.rows.most_entries + _SCORE_ROUNDINGS) * EPSILON * longest
    return per_length, 2 * EPSILON * (largest_b + largest_target)


def _sizes(part: Problem[Any], size: float, squares: float) -> Floats:
    """By Cauchy's inequality, from the sum of the multipliers' sizes and that of their squares."""
    return np.array([size]) if part.penalty.is_ridge else np.append(math.sqrt(squares) * part.rows.column_norms, size)


def _one_score(part: Problem[Any], model: Model, multipliers: Any) -> Tally:
    rows, loss, width = part.rows, part.loss, part.rows.n_columns
    is_own, run = isinstance(multipliers, Slopes), int(max(_RUN_ROWS, _RUN_PER_COLUMN * width / rows.row_length))
    scales = multipliers.scales.tolist() if is_own and multipliers.scales is not None else (1.0, 1.0)
    by_row = loss.target, loss.weight, rows.squared_norms, NOTHING if is_own else np.ascontiguousarray(multipliers)
    given = loss.packed, model.w[:, 0], float(model.b[0]), tuple(scales), _score_error(part, model), run
    out = rows.fused(_tally, by_row, given, 2 * (width + _N_SUMS))[: width + _N_SUMS]
    _, size, squares, mass, total, first_order, errors, squared_errors, gain, gain_size, linear = out[width:].tolist()

    roundings = (min(len(rows), run + rows.block_rows) + len(rows) / run + 2 * rows.threads + _ROW_ROUNDINGS) * EPSILON
    # No slope exceeds the cap, and none changes faster than the greatest curvature allows.
    moved = min(loss.cap * errors, first_order + squared_errors / loss.ridge / 2 if loss.is_smooth else math.inf)
    sizes = _sizes(part, size, squares)
    gain_error = roundings * (gain_size + linear)
    sums = out[: width + 1, None], mass, sizes, roundings * mass, roundings * sizes
    return Tally(total, moved + roundings * total, gain, gain_size, gain_error, *sums)


def _many_scores(part: Problem[Any], model: Model, multipliers: Any) -> Tally:
    rows, loss, k, (per_length, constant) = part.rows, part.loss, part.loss.n_scores, _score_error(part, model)

    def visit(tile: slice, scores: Floats, totals: Floats) -> Floats:
        lengths = np.sqrt(rows.squared_norms[tile])
        measured = loss.measured(tile, scores, model.b, per_length * lengths + constant)
        if not isinstance(multipliers, Slopes):
            scores = loss.on_grid(tile, multipliers[tile])
        elif multipliers.scales is not None:
            scores *= multipliers.scales[loss.codes[tile], None]
        own = loss.own(scores, tile)  # No other of a row's multipliers is larger, and together they are as large.
        totals[:k] += scores.sum(axis=0)
        totals[k:] += *measured, loss.gain(tile, scores), own.sum(), own @ own, math.sqrt(2) * own @ lengths
        return scores

    combination, totals = rows.sweep(model.w, visit, k, k + 6)
    total, moved, gain, size, squares, mass = totals[k:].tolist()
    roundings, sizes = (len(rows) + k + _ROW_ROUNDINGS) * EPSILON, _sizes(part, 2 * size, squares)
    sums = np.concatenate([combination, totals[None, :k]]), mass, sizes, roundings * mass, roundings * sizes
    return Tally(total, moved + roundings * total, gain, gain, roundings * (gain + size), *sums)


_N_SUMS = 11


@compiled
def _tally(
    storage: Storage,
    index: Indices,
    target: Floats,
    weight: Floats,
    squared_norms: Floats,
    given: Floats,
    loss: Packed,
    w: Floats,
    b: float,
    scales: tuple[float, float],
    score_error: tuple[float, float],
    run: int,
    space: Floats,
    out: Floats,
) -> None:
    """The second half of `out` gathers a run of rows, and is then added to the first."""
    use_widest_vectors()
    values, slopes, terms, own, recent = space[0], space[1], space[2], space[4], out[len(out) // 2 :]
    sums, since = recent[len(w) :], 0
    for start in range(0, len(index), space.shape[1]):
        block = index[start : start + space.shape[1]]
        scores, y, weights, squares = space[3][: len(block)], target[start:], weight[start:], squared_norms[start:]
        dot_rows(storage, block, w, scores)
        for i in range(len(block)):
            scores[i] += b
        differentiate(loss, scores, y, weights, space)
        for i in range(len(block)):
            own[i] = slopes[i] * (scales[1] if slopes[i] > 0 else scales[0])
        beta = (given[start:] if len(given) else own)[: len(block)]
        conjugates(loss, beta, y, weights, terms)
        add_rows(storage, block, beta, recent)

        signed = size = square = mass = total = first_order = errors = squared_errors = gain = gain_size = linear = 0.0
        for i in range(len(block)):
            length = math.sqrt(squares[i])
            error = score_error[0] * length + score_error[1]
            signed, size, square = signed + beta[i], size + abs(beta[i]), square + beta[i] * beta[i]
            mass, total, first_order = (
                mass + abs(beta[i]) * length,
                total + values[i],
                first_order + abs(slopes[i]) * error,
            )
            errors, squared_errors = errors + weights[i] * error, squared_errors + weights[i] * error * error
            gain, gain_size, linear = gain + terms[i], gain_size + abs(terms[i]), linear + abs(beta[i] * y[i])
        found = signed, size, square, mass, total, first_order, errors, squared_errors, gain, gain_size, linear
        for place in range(_N_SUMS):
            sums[place] += found[place]
        since += len(block)
        if since >= run or start + len(block) == len(index):
            for place in range(len(recent)):
                out[place], recent[place] = out[place] + recent[place], 0.0
            since = 0

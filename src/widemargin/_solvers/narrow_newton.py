"""One round of Newton steps in a single compiled call, for when few rows are in play and they have few columns.

There a step takes less time than Python would spend arranging it, and would hold the GIL for most of that.
Vectors here have the intercept as their last entry: `theta` is (w, b), and `pull` is (X' beta, sum beta).
"""

import math

import numpy as np

from widemargin._compiled import compiled, helper
from widemargin._losses import Shape
from widemargin._matrix import Rows
from widemargin._matrix.access import Storage, add_row, entry, row_dot, row_span
from widemargin._solvers.line_search import MAX_TRIALS, next_trial
from widemargin._solvers.problem import Problem
from widemargin._solvers.smoothed_loss import Rule, ends_round, loss_derivatives, squared_distance, unit_multiplier
from widemargin._types import EPSILON, Floats, Indices, Mask


def suits_narrow(rows: Rows, curved: Mask) -> bool:
    return rows.n_columns <= 160 and rows.size <= 5e5 and int(np.count_nonzero(curved)) * rows.row_length**2 <= 2e7


def descend_narrow(
    problem: Problem,
    theta: Floats,
    pull: Floats,
    pressure: Floats,
    beta: Floats,
    centre: Floats,
    curved: Mask,
    stiffness: float,
    rule: Rule,
    max_steps: int,
) -> int:
    """Update the arrays in place, and return the number of steps."""
    rows, loss, order = problem.rows, problem.loss, len(theta)
    b_penalty = problem.intercept_penalty if problem.intercept_freedom else math.inf
    data = rows.storage, rows.index, loss.target, loss.weight, loss.shape
    space = np.zeros((2, order, order)), np.zeros((3, order)), np.empty(len(rows))
    curved[:] = False
    rules = stiffness, b_penalty, rule, max_steps
    return _descend(*data, theta, pull, pressure, beta, centre, curved, *rules, *space)


@helper
def _add_square(storage: Storage, row: int, factor: float, gram: Floats, peak: Floats) -> None:
    """Add factor * (x, 1)(x, 1)' to the lower triangle. `peak` keeps the largest diagonal, which sets its error."""
    (start, count), last = row_span(storage, row), len(gram) - 1
    for first in range(count):
        column, value = entry(storage, start, first)
        for second in range(first + 1):
            other_column, other_value = entry(storage, start, second)
            gram[column, other_column] += factor * value * other_value
        gram[last, column] += factor * value
        peak[column] = max(peak[column], gram[column, column])
    gram[last, last] += factor
    peak[last] = max(peak[last], gram[last, last])


@helper
def _newton_direction(
    gram: Floats, peak: Floats, stiffness: float, b_penalty: float, factor: Floats, gradient: Floats, out: Floats
) -> None:
    """By Cholesky's method, with the diagonal raised by its rounding error."""
    order = len(gram) - (b_penalty == np.inf)
    for i in range(order):
        row, noise = factor[i], 16 * EPSILON * stiffness * peak[i]
        for j in range(i + 1):
            total, other = stiffness * gram[i, j], factor[j]
            for k in range(j):
                total -= row[k] * other[k]
            if j < i:
                row[j] = total * other[j]
            else:  # The diagonal is kept as its reciprocal. An intercept that no row holds moves as if one did.
                ridge = 1.0 if i < len(gram) - 1 else b_penalty if b_penalty or total > noise else stiffness
                row[i] = 1 / math.sqrt(ridge + max(total + noise, noise))
        total = -gradient[i]
        for k in range(i):
            total -= row[k] * out[k]
        out[i] = total * row[i]
    for i in range(order - 1, -1, -1):
        row = factor[i]
        out[i] = value = out[i] * row[i]
        for k in range(i):
            out[k] -= row[k] * value


@compiled
def _descend(
    storage: Storage,
    index: Indices,
    target: Floats,
    weight: Floats,
    shape: Shape,
    theta: Floats,
    pull: Floats,
    pressure: Floats,
    beta: Floats,
    centre: Floats,
    curved: Mask,
    stiffness: float,
    b_penalty: float,
    rule: Rule,
    max_steps: int,
    matrices: Floats,
    vectors: Floats,
    change: Floats,
) -> int:
    gram, peak, gradient, direction = matrices[0], vectors[0], vectors[1], vectors[2]
    last, step, decrement, steps = len(theta) - 1, 0.0, np.inf, 0
    while True:
        n_curved, moved, size = 0, 0, 0.0
        for i in range(len(index)):
            pressure[i] -= step * change[i] if steps else 0.0
            unit, is_curved = unit_multiplier(pressure[i], target[i], shape, stiffness)
            if weight[i] * unit != beta[i]:
                add_row(storage, index[i], weight[i] * unit - beta[i], pull)
                pull[last] += weight[i] * unit - beta[i]
                beta[i] = weight[i] * unit
            if is_curved != curved[i]:
                _add_square(storage, index[i], weight[i] if is_curved else -weight[i], gram, peak)
                curved[i], moved = is_curved, moved + 1
            n_curved, size = n_curved + is_curved, size + abs(beta[i] * target[i])
        distance = squared_distance(beta, centre, weight) if steps else 0.0
        if steps >= max_steps or (steps > 0 and ends_round(rule, step, decrement, size, distance, n_curved, moved)):
            return steps

        for j in range(last):
            gradient[j] = theta[j] - pull[j]
        gradient[last] = b_penalty * theta[last] - pull[last] if b_penalty < np.inf else 0.0
        _newton_direction(gram, peak, stiffness, b_penalty, matrices[1], gradient, direction)
        decrement, fixed = (
            -gradient[last] * direction[last],
            b_penalty * direction[last] ** 2 if direction[last] else 0.0,
        )
        for j in range(last):
            decrement -= gradient[j] * direction[j]
            fixed += direction[j] ** 2
        if not 0 < decrement < np.inf:
            return steps
        for i in range(len(index)):
            change[i] = row_dot(storage, index[i], direction) + direction[last]

        low, low_slope, high, step = 0.0, -decrement, np.inf, 1.0
        for _ in range(MAX_TRIALS):
            rise, curvature = loss_derivatives(pressure, change, step, beta, target, weight, shape, stiffness)
            slope = rise + step * fixed - decrement
            if abs(slope) <= 0.03 * decrement:
                low = step
            else:
                low, low_slope, high, step = next_trial(low, low_slope, high, step, slope, fixed + curvature)
            if step == low:
                break
        step, steps = low, steps + 1
        for j in range(last + 1):
            theta[j] += step * direction[j]

"""Dual ascent under Crammer and Singer's loss, on one row's multipliers at a time.

A row's best multipliers are a projection onto a simplex. Between full sweeps, only its contested classes are looked at.
The intercepts act as prices on the sums of the multipliers. Keerthi and others (2008).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from widemargin._core.compiled import WORK_PER_CALL, compiled, prefetch, strictly_compiled
from widemargin._core.threads import slices_of
from widemargin._core.types import Array, Floats, Indices
from widemargin._operators.access import Storage, entry, prefetch_row, row_span
from widemargin._problems.crammer_singer import project
from widemargin._problems.problem import Problem
from widemargin._solvers.lagrangian.incumbent import Incumbent, PrimalDual
from widemargin._solvers.records import Candidate, Goal, Iterate

# A free intercept is the weight of a constant column with this share of a row's squared length, re-centred every sweep.
_CONSTANT_SHARE = 0.03
# A class is contested if its score is within this many times the mean violation of the row's best.
_NEAR = 3.0
# Each step goes this many times as far as is best for its row alone (over-relaxation). Any factor below 2 converges.
_RELAXATION = 1.5
# A round's sweeps end when they gain this share of what its first did, or at this number.
_SHARE_OF_GAIN, _MAX_SWEEPS = 0.003, 8
# Rows with this many times the typical violation, often near duplicates, get up to so many sweeps of their own.
_STUBBORN, _MOST_EXTRA_SWEEPS = 1.5, 30
# In passes for all classes: what a round's own products take, and a sweep, for one class.
_ROUND_PASSES, _VISIT_COST = 0.5, 6


def simplex_sweeps(problem: Problem[Any], goal: Goal, start: Candidate | None) -> Iterator[Iterate]:
    rows, loss, penalty, random = problem.rows, problem.loss, problem.penalty, np.random.default_rng(0)
    incumbent, typical = Incumbent(problem, start), float(rows.squared_norms.mean()) or 1.0
    constant = _CONSTANT_SHARE * typical if penalty.has_free_intercept else float(penalty.constant_square)
    beta, weights, totals = incumbent.beta.copy(), incumbent.combination.copy(), incumbent.beta.sum(axis=0)
    prices = incumbent.b - constant * totals if penalty.has_free_intercept else np.zeros(len(totals))
    contested, counts = np.empty(beta.shape, np.int32), np.empty(len(rows), np.int32)
    curvature = np.maximum(rows.squared_norms + constant, 1e-12 * typical) / _RELAXATION
    violations, space, cost = np.zeros(len(rows)), np.empty(len(totals)), loss.C * loss.weight
    fixed, visits = (rows.storage, rows.index, cost, curvature, constant), 0

    def sweep(order: Indices) -> None:
        nonlocal visits
        visits += len(order)
        for part in slices_of(len(order), int(WORK_PER_CALL / rows.row_length / loss.n_scores)):
            if goal.limits.is_overdue():
                break
            _sweep(*fixed, order[part], contested, counts, prices, totals, weights, beta, violations, space)
        if penalty.has_free_intercept:
            prices[:] += constant * totals

    while True:
        b = prices + constant * totals
        residual = problem.residual(weights, b)
        if visits:
            incumbent.offer(PrimalDual(w := weights.copy(), b, residual, beta.copy(), w))
            yield incumbent.iterate(passes=_ROUND_PASSES + _VISIT_COST * visits / len(rows) / loss.n_scores)
        visits = 1
        _violations(residual, loss.codes, cost, beta, violations)
        near = _NEAR * violations.sum() / max(np.count_nonzero(violations), 1)
        _list_contested(residual, loss.codes, cost, beta, near, contested, counts)
        order, first = np.flatnonzero(counts > 1), 0.0
        for _ in range(_MAX_SWEEPS):
            sweep(random.permutation(order))
            gain, credit = float(violations[order] @ violations[order]), len(order)
            typical_violation = (gain / max(len(order), 1)) ** 0.5
            stubborn = order[violations[order] > _STUBBORN * typical_violation]
            for _ in range(_MOST_EXTRA_SWEEPS):
                if (credit := credit - len(stubborn)) < 0 or not len(stubborn):
                    break
                sweep(random.permutation(stubborn))
                if violations[stubborn].max(initial=0) < typical_violation / 3:
                    break
            first = first or gain
            if gain <= _SHARE_OF_GAIN * first or goal.limits.out_of_time():
                break


@compiled
def _violations(residual: Floats, codes: Indices, cost: Floats, beta: Floats, out: Floats) -> None:
    """The largest residual among the multipliers that may rise, less the least of all."""
    for i in range(len(residual)):
        least, most = np.inf, -np.inf
        for c in range(residual.shape[1]):
            least = min(least, residual[i, c])
            most = max(most, residual[i, c]) if beta[i, c] < (cost[i] if c == codes[i] else 0.0) else most
        out[i] = most - least


@compiled
def _list_contested(
    residual: Floats, codes: Indices, cost: Floats, beta: Floats, near: float, contested: Array, counts: Array
) -> None:
    """A row's own class comes first. A row in which no two classes contend has a count of 1."""
    for i in range(len(residual)):
        least, count, own = np.inf, 1, codes[i]
        for c in range(residual.shape[1]):
            least = min(least, residual[i, c])
        contested[i, 0] = own
        for c in range(residual.shape[1]):
            if c != own and (beta[i, c] < 0 or residual[i, c] <= least + near):
                contested[i, count], count = c, count + 1
        counts[i] = count if count > 2 or beta[i, own] < cost[i] or residual[i, own] <= least + near else 1


@strictly_compiled
def _sweep(
    storage: Storage,
    index: Indices,
    cost: Floats,
    curvature: Floats,
    constant: float,
    order: Indices,
    contested: Array,
    counts: Array,
    prices: Floats,
    totals: Floats,
    weights: Floats,
    beta: Floats,
    violations: Floats,
    values: Floats,
) -> None:
    k = np.uint64(len(totals))
    for place in range(len(order)):
        i, least, most = order[place], np.inf, -np.inf
        prefetch_row(storage, index[order[min(place + 1, len(order) - 1)]])
        (start, length), count, classes = row_span(storage, index[i]), counts[i], contested[i]
        for offset in range(length):
            at = entry(storage, start, offset)[0] * k
            prefetch(weights, at + np.uint64(classes[0]))
            prefetch(weights, at + np.uint64(classes[count - 1]))
        for a in range(0, count, 2):
            one, other, first, second = np.uint64(classes[a]), np.uint64(classes[min(a + 1, count - 1)]), 0.0, 0.0
            for offset in range(length):
                column, value = entry(storage, start, offset)
                first, second = first + value * weights[column, one], second + value * weights[column, other]
            values[min(a + 1, count - 1)], values[a] = second, first
        for a in range(count):
            c = classes[a]
            residual = (a == 0) - (values[a] + prices[c] + constant * totals[c])
            least, most = min(least, residual), max(most, residual) if beta[i, c] < (a == 0) * cost[i] else most
            values[a] = beta[i, c] + residual / curvature[i]
        violations[i] = most - least
        if most > least:
            project(values[:count], 0, cost[i])
            for a in range(count):
                c = np.uint64(classes[a])
                move, beta[i, c] = values[a] - beta[i, c], values[a]
                totals[c] += move
                for offset in range(length if move else 0):
                    column, value = entry(storage, start, offset)
                    weights[column, c] += move * value

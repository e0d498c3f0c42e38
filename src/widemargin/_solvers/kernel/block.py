"""Solving the dual on a block of variables whose kernel matrix is in memory.

SMO finds which variables end at a bound, but converges slowly on the rest when the matrix is ill conditioned, as it
is for a large C. So when it tires, Newton steps on the free variables take a turn. They follow Scheinberg, "An
efficient implementation of an active set method for SVMs" (2006), but update an inverse where that updates a factor.
"""

from itertools import pairwise

import numpy as np
from scipy.linalg import blas, lapack

from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._operators.kernels.gram import MAX_FREE
from widemargin._problems.dual import Dual
from widemargin._solvers.linalg.smo import smo

# A turn of SMO has so many steps for each variable, and some more, but visits no more entries than the last. Tuned.
_STEPS_PER_VARIABLE, _MORE_STEPS, _SMO_WORK = 20, 500, 30_000_000
# A turn of Newton steps reads its matrix's entries this often in all. Full steps after the first only mend rounding.
_NEWTON_WORK, _MAX_FULL_STEPS = 3e8, 3
# As shares of the diagonal, for each variable: what is added to factor it, and the least curvature believed.
_DAMPING, _LEAST_CURVATURE = 1e-13, 1e-16


def solve_block(
    kernel: Floats, dual: Dual, beta: Floats, gradient: Floats, tol: float, turns: int, limits: Limits
) -> None:
    """Improve `beta` and `gradient` in place, until the violation is within `tol` or the turns run out."""
    steps = min(_STEPS_PER_VARIABLE * len(beta) + _MORE_STEPS, _SMO_WORK // len(beta))
    for turn in range(turns):
        if turn and kernel.dtype == np.float64:
            _newton_on_free(kernel, dual, beta, gradient, limits)
        taken = smo(kernel, beta, gradient, (dual.lower, dual.upper), dual.epsilon, dual.edges, tol, steps)
        if taken < steps or limits.out_of_time():
            return


def _newton_on_free(kernel: Floats, dual: Dual, beta: Floats, gradient: Floats, limits: Limits) -> None:
    """Head for the optimum of the free variables. Each one that meets a bound is fixed there, and the rest go on."""
    free = np.flatnonzero((beta > dual.lower) & (beta < dual.upper) & ((beta != 0) | (dual.epsilon == 0)))
    if not 1 < len(free) <= MAX_FREE:
        return
    face, x, matrix = dual.take(free), beta[free], kernel[np.ix_(free, free)]
    lower, upper, slope = face.lower, face.upper, gradient[free] - dual.epsilon * np.sign(x)
    if dual.epsilon:
        lower, upper = np.where(x > 0, 0.0, lower), np.where(x < 0, 0.0, upper)
    groups = [slice(*ends) for ends in pairwise(face.edges) if ends[1] > ends[0]]
    inverse = _constrained_inverse(matrix, groups)
    if inverse is None:
        return
    is_moving, full_steps = np.ones(len(x), dtype=bool), 0
    for _ in range(min(len(x) + _MAX_FULL_STEPS, int(_NEWTON_WORK / len(x) ** 2))):
        direction = blas.dsymv(1.0, inverse, slope) * is_moving
        for group in groups:
            direction[group] -= is_moving[group] * direction[group].sum() / max(is_moving[group].sum(), 1)
        image = matrix @ direction
        gain, curvature = float(slope @ direction), float(image @ direction)
        if not gain > 0 or full_steps >= _MAX_FULL_STEPS or limits.out_of_time():
            break
        bounds = np.where(direction > 0, upper, lower)
        room = np.where(direction != 0, (bounds - x) / direction, np.inf)
        first = int(room.argmin())
        curvature = max(curvature, _LEAST_CURVATURE * len(x) * float(matrix.diagonal() @ direction**2))
        step = min(gain / curvature, room[first])
        if not step < np.inf:
            break
        x, slope = np.clip(x + step * direction, lower, upper), slope - step * image
        if step < room[first]:
            full_steps += 1
            continue
        x[first], is_moving[first] = bounds[first], False
        column = np.concatenate([inverse[:first, first], inverse[first, first:]])
        if not column[first] > 0:
            break
        inverse = blas.dsyr(-1 / column[first], column, a=inverse, overwrite_a=True)
    change = np.zeros(len(beta))
    change[free] = x - beta[free]
    beta[free] = x
    gradient -= change @ kernel


def _constrained_inverse(matrix: Floats, groups: list[slice]) -> Floats | None:
    """The upper triangle of the inverse on the space where each group sums to zero. None if there is none."""
    damped = np.array(matrix, order="F")
    damped[np.diag_indices(len(matrix))] *= 1 + _DAMPING * len(matrix)
    factor, failed = lapack.dpotrf(damped, overwrite_a=True)
    if failed:
        return None
    inverse = lapack.dpotri(factor, overwrite_c=True)[0]
    for group in groups:
        members = np.zeros(len(matrix))
        members[group] = 1
        image = blas.dsymv(1.0, inverse, members)
        inverse = blas.dsyr(-1 / image[group].sum(), image, a=inverse, overwrite_a=True)
    return inverse

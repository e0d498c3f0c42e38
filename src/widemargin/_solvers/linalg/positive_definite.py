"""Solving positive definite systems, directly or by iteration, and what that costs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from widemargin._core.blas import factor_in_place, solve_factored
from widemargin._core.compiled import compiled
from widemargin._core.limits import Limits
from widemargin._core.types import Floats

# The order of the largest matrix that is factored. It takes 72 MB.
MAX_ORDER = 3000
# Floating-point operations that a factorisation does in the time that a pass takes for one entry.
_FLOPS_PER_ENTRY = 20
# Filling and solving take about this many entries' time for each entry of the matrix.
_SET_UP = 4
# Multiples of its rounding error that are added to the diagonal in turn, until it can be factored.
_DAMPINGS = 4.0, 1e3, 1e6, 1e9, 1e12, 1e16
_MAX_CONJUGATE_STEPS = 500


def factoring_cost(order: float) -> float:
    """The time of one factorisation with its set-up, in units of one entry of a pass."""
    return order**2 * (order / (3 * _FLOPS_PER_ENTRY) + _SET_UP)


def factor_with_damping(fill: Callable[[Floats], None], noise: Floats, space: Floats, threads: int = 1) -> bool:
    """Factor a matrix that is positive definite but for rounding of the size `noise` along its diagonal.

    `fill` writes its upper triangle into `space`, where the factor replaces it. Tells whether that succeeded.
    """
    for damping in _DAMPINGS:
        fill(space)
        space.ravel()[:: len(space) + 1] += damping * noise
        if factor_in_place(space, threads):
            return True
    return False


def cholesky_solver(
    fill: Callable[[Floats], None], noise: Floats, space: Floats, threads: int = 1
) -> Callable[[Floats], Floats]:
    """Solves with such a matrix. If it cannot be factored, every solution is zero."""
    return partial(solve_factored, space) if factor_with_damping(fill, noise, space, threads) else np.zeros_like


def conjugate_gradients(
    apply: Callable[[Floats], Floats],
    right: Floats,
    precondition: Callable[[Floats], Floats],
    tol: float,
    limits: Limits,
    max_steps: int = _MAX_CONJUGATE_STEPS,
    is_tolerable: Callable[[Floats], bool] = lambda _: True,
) -> Floats:
    """Solve a positive definite system until the residual is tolerable and, preconditioned, has shrunk by `tol`."""
    solution, residual = np.zeros(right.shape), right.copy()
    direction = np.array(precondition(residual))
    size = float(np.vdot(residual, direction))
    goal = tol**2 * size
    for _ in range(max_steps):
        image = apply(direction)
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:
            break
        _advance(size / curvature, direction.ravel(), image.ravel(), solution.ravel(), residual.ravel())
        improved = precondition(residual)
        size, previous = float(np.vdot(residual, improved)), size
        if (size <= goal and is_tolerable(residual)) or limits.out_of_time():
            break
        direction *= size / previous
        direction += improved
    return solution


@compiled
def _advance(step: float, direction: Floats, image: Floats, solution: Floats, residual: Floats) -> None:
    for i in range(len(solution)):
        solution[i] += step * direction[i]
        residual[i] -= step * image[i]

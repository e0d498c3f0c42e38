"""What engines begin from and propose, and what a solve ends with."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin._core.certificate import Certificate, relative_gap
from widemargin._core.limits import Limits
from widemargin._core.types import Floats
from widemargin._problems.rounding import shifted_intercepts

# A multiplier that is this share of its bound is on it, but for rounding.
AT_BOUND = 1 - 1e-9
# With this few entries, going on to rounding error costs next to nothing.
SMALL_PROBLEM = 20_000


class Candidate(NamedTuple):
    """Parameters for the shifted rows, with a column for each hyperplane; and multipliers as the judge takes them.

    One that comes from an earlier fit has a `growth`: the factor by which its multipliers may move under the new C.
    """

    theta: Floats
    multipliers: Any
    growth: float | None = None


class Iterate(NamedTuple):
    """An engine's own view of where it stands. It steers the fit, and proves nothing.

    `candidates()` gives the model to put before the judge, and then any variants in case that one falls short.
    """

    objective: float
    gap: float
    candidates: Callable[[], Iterable[Any]]
    # What this step counts for against `max_iter`, and its work in passes over the rows.
    rounds: float = 1.0
    passes: float = 1.0
    # Progress that neither the objective nor the gap shows.
    is_advancing: bool = False
    # Whether to have it judged now. None leaves that to its gap.
    is_ready: bool | None = None


class Goal:
    """The gap that engines aim at, which the driver lowers if the judge is not satisfied. `limits` have it as `tol`."""

    def __init__(self, limits: Limits, aim: float) -> None:
        self.tol, self.limits = limits.tol, replace(limits, tol=aim)

    @property
    def aim(self) -> float:
        return self.limits.tol

    def lower_to(self, aim: float) -> None:
        self.limits = replace(self.limits, tol=min(aim, self.aim))


Engine: TypeAlias = Callable[[Goal, Any], Iterator[Iterate]]


class Stage(NamedTuple):
    """An engine, and the passes that it may spend before the next would have been quicker."""

    engine: Engine
    budget: float = math.inf


class Start(NamedTuple):
    """An earlier fit to begin from, in the caller's coordinates, and the C that it had.

    Its multipliers need not be feasible any more, and may be empty.
    """

    w: Floats
    b: Any
    beta: Floats = np.zeros(0)
    C: float = math.nan

    def growth(self, loss: Any) -> float:
        """The factor for the multipliers under a new loss: those that C held back move with it."""
        if not (len(self.beta) and 0 < loss.C / self.C < math.inf):
            return 1.0
        was_held = loss.is_smooth or np.abs(self.beta / loss.weight).max() >= loss.form.cap * self.C * AT_BOUND
        return loss.C / self.C if was_held else 1.0


@dataclass(frozen=True, eq=False)
class Solution:
    """A finished fit, in the caller's coordinates. A loss of many scores has a column of `w` and a `b` for each."""

    w: Floats
    b: Any
    beta: Any
    certificate: Certificate
    rounds: int


# Some engines reduce their problem to smaller ones, and are handed the way to solve those.
Solve: TypeAlias = Callable[..., Solution]


def estimated_gap(primal: float, dual: float) -> float:
    """From an engine's running values. Where they cross, it has no more to gain."""
    return relative_gap(primal, min(dual, primal) if math.isfinite(dual) else dual)


def parameters(w: Floats, b: Any) -> Floats:
    """Weights and intercepts in one array, with a column for each hyperplane."""
    theta = np.empty((len(w) + 1, w.size // len(w)))
    theta[:-1], theta[-1] = w.reshape(len(w), -1), b
    return theta


def shifted_parameters(w: Floats, b: Any, shift: Floats, offset: float = 0.0) -> Floats:
    """The same hyperplanes' parameters for the rows less `shift`."""
    theta = parameters(w, b)
    theta[-1] = shifted_intercepts(theta[:-1], theta[-1], shift, offset)
    return theta

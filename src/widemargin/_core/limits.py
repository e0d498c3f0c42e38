"""When a fit must stop, and who is told how it is going."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from widemargin._core.certificate import Status

# A `max_iter` below this asks for cheap rounds, and rules out the solvers that do everything in one.
FEW_ITERATIONS = 10
# For this long past the deadline, a problem that has yet to begin still gets one round.
_GRACE = 0.25


@dataclass(frozen=True)
class Limits:
    """The stopping rules of one fit. Its sub-problems share them, the deadline included."""

    tol: float
    max_iter: float = math.inf
    deadline: float = math.inf
    report: Callable[[int, float], None] | None = None
    abandoned: threading.Event = field(default_factory=threading.Event)

    def for_step(self, tol: float) -> "Limits":
        """For a problem that is solved within one round."""
        return replace(self, tol=tol, max_iter=math.inf, report=None)

    def after(self, rounds: int) -> "Limits":
        """For a solver that takes over from one that has used some rounds."""
        return replace(self, max_iter=max(self.max_iter - rounds, 1)) if rounds else self

    def out_of_time(self) -> bool:
        """Whether to wind up now: the deadline has passed, or another thread has met an error or Ctrl-C."""
        return self.abandoned.is_set() or time.monotonic() > self.deadline

    def is_overdue(self) -> bool:
        return time.monotonic() > self.deadline + _GRACE

    def after_round(self, rounds: int, gap: float) -> Status | None:
        """Report a finished round, and name the limit that forbids another, if one does."""
        if self.report is not None:
            self.report(rounds, gap)
        if self.out_of_time():
            return Status.MAX_TIME
        return Status.MAX_ITER if rounds >= self.max_iter else None

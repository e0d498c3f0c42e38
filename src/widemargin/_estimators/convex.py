"""The estimators of convex problems. Each states a recipe; this fits it within the limits, and reports the proof."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning

from widemargin._core.certificate import Certificate, Status
from widemargin._core.errors import warn
from widemargin._core.limits import Limits
from widemargin._core.progress import digits_gained, progress_display
from widemargin._estimators.base import Estimator
from widemargin._fitting.labels import constant_labels_remark
from widemargin._fitting.recipe import Data, Fit, Recipe
from widemargin._fitting.remarks import zero_weights
from widemargin._fitting.training import TrainingSet
from widemargin._problems.judge import worst_of

# What tol=0 asks for: about the least gap that float64 can prove.
_LEAST_TOL = 1e-12
_IF_STALLED = "Rounding error stopped all progress. Standardise the columns, lower C, or raise tol."


class ConvexEstimator(Estimator):
    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def _fit(self, data: Data) -> None:
        recipe = self._recipe()
        with self._limits(recipe.default_tol, data.abandoned if isinstance(data, TrainingSet) else None) as limits:
            fit = recipe.fit(data, limits, self._model if self.warm_start else None)
        self._model = fit.model
        self._keep(fit, data)
        # Without rounds it has said why itself.
        if not fit.model.is_proved and any(fit.rounds) and self.certificate_.status != Status.STATIONARY:
            warn(self._shortfall(fit, limits.tol, can_resume=isinstance(data, TrainingSet)), ConvergenceWarning)
        is_trial = isinstance(data, TrainingSet) and data.is_trial
        if remark := fit.remark or (None if is_trial else zero_weights(fit.model, data)):
            warn(remark)
        if isinstance(data, TrainingSet) and not is_trial and (remark := constant_labels_remark(data)):
            warn(remark)

    def _keep(self, fit: Fit, data: Data) -> None:
        """Set the attributes that describe the fit, and are no part of the model."""
        self.n_iter_: object = max(fit.rounds)

    @property
    def _centres_rows(self) -> bool:
        return self._recipe().centres_rows

    @property
    def _fits_by_blocks(self) -> bool:
        return self._recipe().fits_by_blocks

    @property
    def certificates_(self) -> list[Certificate]:
        """The certificate of each problem that the fit solved."""
        if not self._model.certificates:
            raise AttributeError("Only a model that was fitted here, to two or more classes, has certificates.")
        return list(self._model.certificates)

    @property
    def certificate_(self) -> Certificate:
        """The worst of `certificates_`."""
        return worst_of(self.certificates_)

    @property
    def margin_(self) -> float:
        """`1 / ||w||` for two classes: the distance from the boundary to where the score is 1 or -1."""
        if not self._model.has_two_classes:
            raise AttributeError("margin_ needs a fitted model of two classes.")
        return self._model.margin

    @contextmanager
    def _limits(self, default_tol: float, shared: threading.Event | None) -> Iterator[Limits]:
        """`shared` is set when a search that this fit is part of is abandoned."""
        tol = default_tol if self.tol is None else float(self.tol) or _LEAST_TOL
        max_iter = math.inf if self.max_iter in (None, -1) else max(1, int(self.max_iter))
        with progress_display(type(self).__name__, bool(self.verbose)) as show:

            def report(rounds: int, gap: float) -> None:
                show(digits_gained(gap, tol), f"round {rounds}, gap {gap:.1e}")

            deadline = time.monotonic() + (self.max_time or math.inf)
            limits = Limits(tol, max_iter, deadline, report if self.verbose else None, shared or threading.Event())
            try:
                yield limits
            except BaseException as error:
                if shared is None or not isinstance(error, Exception):  # A search outlives a failed trial.
                    limits.abandoned.set()
                raise
            if limits.abandoned.is_set():
                raise InterruptedError("another part of the search was interrupted")

    def _shortfall(self, fit: Fit, tol: float, can_resume: bool) -> str:
        worst = self.certificate_
        if worst.status == Status.INDEFINITE:
            return (
                "The kernel is indefinite on these data, so no optimum is claimed and the model may be poor. "
                "Use a positive semi-definite kernel, such as 'rbf'."
            )
        resume = ", or fit again with warm_start=True to go on from here" * can_resume
        advice = fit.advice or _IF_STALLED if worst.status == Status.STALLED else f"Raise {worst.status}{resume}."
        advice += f" {fit.advice}" * (fit.advice is not None and worst.status != Status.STALLED and not can_resume)
        return (
            f"{type(self).__name__} stopped ({worst.status}) with a gap of {worst.gap:.1e}, short of tol={tol:g}. "
            f"It holds the best model found. {advice}"
        )

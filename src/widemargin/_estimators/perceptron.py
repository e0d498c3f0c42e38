"""The perceptron."""

import copy
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, repeat
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_random_state

from widemargin._estimators.base import Estimator, LinearClassifierMixin, warn
from widemargin._estimators.parameters import COUNT, FLAG, NONE, NOT_NEGATIVE, POSITIVE, Rule, check_parameters, only
from widemargin._estimators.progress import progress_display
from widemargin._estimators.training import TrainingSet
from widemargin._inputs import class_weights
from widemargin._matrix import Rows
from widemargin._solvers.limits import Limits
from widemargin._solvers.perceptron import Pass, perceptron_passes, total_update
from widemargin._solvers.separation import Undecided, is_separable
from widemargin._threads import in_parallel
from widemargin._types import Array, Floats, Indices, Matrix

_MAX_TRACE = 50_000_000


@dataclass
class _Run:
    """The state of one class's perceptron. Each vector holds the weights and then the intercept."""

    theta: Floats
    mean: Floats
    visits: int = 0
    mistakes: int = 0
    passes: int = 0
    is_clean: bool = False
    pocket: tuple[float, Floats] | None = None
    history: list[Pass] = field(default_factory=list)


class Perceptron(LinearClassifierMixin, Estimator):
    """Rosenblatt's perceptron, one class against the rest.

    It cycles through the rows, and where y (w.x + b) <= 0 adds eta0 y x to w and eta0 y to b. It stops at the first
    pass without a mistake. `average` returns the mean of the weights over all visits, and `pocket` the weights with
    the fewest training errors among those tried. A row's weight multiplies its step.

    The parameters and attributes are described in docs/api.md.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "penalty": only(None, because="Rosenblatt's rule has none"),
        "early_stopping": only(False, because="stopping on held-out rows is not implemented"),
        "eta0": POSITIVE,
        "max_iter": COUNT,
        "n_iter_no_change": COUNT,
        "tol": NOT_NEGATIVE | NONE,
        **dict.fromkeys(("shuffle", "average", "pocket", "trace"), FLAG),
    }

    def __init__(
        self,
        *,
        penalty: None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = None,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        average: bool = False,
        pocket: bool = False,
        trace: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._set_parameters(locals())

    @property
    def _centres_rows(self) -> bool:
        return False

    def fit(  # type: ignore[override]
        self, X: Matrix, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        """Run the rule from the given weights, or from zero, until a pass is clean or a limit is reached."""
        with self._all_or_nothing():
            check_parameters(self, self._rules)
            data = self._training_set(X, y, sample_weight)
            limits = Limits(1e-3, deadline=time.monotonic() + (self.max_time or math.inf))
            runs = self._first_runs(coef_init, intercept_init, self.warm_start)
            self._train(data, runs, self.max_iter, limits)
            unfinished = [number for number, run in enumerate(runs) if not run.is_clean]
            if unfinished:
                warn(self._diagnosis(data, unfinished, limits), ConvergenceWarning)
        return self

    def partial_fit(self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over a batch, from where the last one ended. The first call needs all the `classes`."""
        with self._all_or_nothing():
            check_parameters(self, self._rules)
            if self.pocket or self.class_weight == "balanced":
                raise ValueError("partial_fit sees one batch, so it cannot use pocket or class_weight='balanced'.")
            is_first = not hasattr(self, "classes_")
            if is_first and (classes is None or len(np.unique(classes)) < 2):
                raise ValueError("The first call to partial_fit needs classes: all the labels, at least two.")
            if is_first:
                self.classes_ = np.unique(classes)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
            data = self._weighted_rows(X, y, sample_weight, reset=is_first)
            per_class = class_weights(self.class_weight, self.classes_, np.ones(len(self.classes_)))
            data = data.with_known_classes(self.classes_, per_class)
            runs = self._first_runs(None, None, False) if is_first else [_Run(*copy.deepcopy(s)) for s in self._state]
            self._train(data, runs, 1, Limits(1.0))
        return self

    def criterion(self, X: Matrix, y: Any) -> float:
        """The perceptron criterion: the total distance of the misclassified rows, summed over the hyperplanes."""
        scores, labels = self._scores(X), np.asarray(y)
        if labels.shape != (len(scores),) or not np.isin(labels, self.classes_).all():
            raise ValueError(f"y must hold one of the classes {self.classes_.tolist()} for each row of X.")
        signs = np.where(labels[:, None] == self.classes_[-len(self.coef_) :], 1.0, -1.0)
        return sum(map(_criterion, (signs * scores).T, self.coef_))

    def _first_runs(self, coef: Any, intercept: Any, resumes: bool) -> list[_Run]:
        theta = np.zeros((len(self.classes_) if len(self.classes_) > 2 else 1, self.n_features_in_ + 1))
        if resumes and np.shape(getattr(self, "coef_", ())) == theta[:, :-1].shape:
            theta[:] = [state[0] for state in self._state]
        for name, given, part in (("coef_init", coef, theta[:, :-1]), ("intercept_init", intercept, theta[:, -1])):
            if given is not None:
                if np.size(given) != part.size or not np.isfinite(given).all():
                    raise ValueError(
                        f"{name} must be finite and have shape {part.shape}. Its shape is {np.shape(given)}."
                    )
                part[:] = np.reshape(given, part.shape)
        return [_Run(start.copy(), start.copy()) for start in theta]

    def _signs(self, data: TrainingSet, number: int) -> Floats:
        return np.where(data.target == (number if len(self.classes_) > 2 else 1), 1.0, -1.0)

    def _train(self, data: TrainingSet, runs: list[_Run], max_passes: int, limits: Limits) -> None:
        if self.average and self.pocket:
            raise ValueError("Choose average or pocket, not both.")
        seed = check_random_state(self.random_state).randint(2**31) if self.shuffle else None
        rows = data.rows.on_threads(1) if len(runs) > 1 else data.rows
        with progress_display("Perceptron", bool(self.verbose)) as show:

            def train_one(number: int) -> None:
                run, steps = runs[number], self.eta0 * data.weight * self._signs(data, number)
                best_loss, idle, orders = math.inf, 0, _orders(len(rows), seed, run.visits)
                run.passes = 0
                for done in perceptron_passes(rows, steps, run.theta, self.fit_intercept, orders):
                    self._record(run, rows, steps, done)
                    show(run.passes / max_passes, f"pass {run.passes}, {len(done.mistakes)} mistakes")
                    idle = idle + 1 if self.tol is not None and done.loss > best_loss - self.tol * len(rows) else 0
                    best_loss = min(best_loss, done.loss)
                    if (
                        run.is_clean
                        or run.passes >= max_passes
                        or idle >= self.n_iter_no_change
                        or limits.out_of_time()
                    ):
                        return

            try:
                in_parallel(train_one, range(len(runs)), data.rows.threads if rows.size > 1e5 else 1)
            except BaseException:
                limits.abandoned.set()
                raise
        self._keep(data, runs)

    def _record(self, run: _Run, rows: Rows, steps: Floats, done: Pass) -> None:
        places, wrong = done.mistakes, done.order[done.mistakes]
        run.passes, run.visits, run.mistakes = run.passes + 1, run.visits + len(rows), run.mistakes + len(places)
        run.is_clean = len(places) == 0
        if self.average:
            this_mean = done.start + total_update(rows, steps, wrong, 1 - places / len(rows), self.fit_intercept)
            run.mean += (this_mean - run.mean) * (len(rows) / run.visits)
        if self.pocket:  # Counting errors takes a pass, so only the last weights and the longest-lived are tried.
            updates = int(np.diff(places, prepend=0, append=len(rows)).argmax())
            for theta in (done.start + total_update(rows, steps, wrong[:updates], 1.0, self.fit_intercept), run.theta):
                errors = float(np.abs(steps) @ (steps * (rows.dot(theta[:-1]) + theta[-1]) <= 0))
                if run.pocket is None or errors < run.pocket[0]:
                    run.pocket = errors, theta.copy()
        if self.trace:
            if (run.mistakes + run.passes) * len(run.theta) + run.passes * len(rows) > _MAX_TRACE:
                raise ValueError(f"The trace would hold more than {_MAX_TRACE:,} numbers. Lower max_iter.")
            run.history.append(done)

    def _keep(self, data: TrainingSet, runs: list[_Run]) -> None:
        theta = np.array([run.pocket[1] if run.pocket else run.mean if self.average else run.theta for run in runs])
        if not np.isfinite(theta).all():
            raise ValueError("The weights overflowed. Rescale X, or lower eta0.")
        self.coef_, self.intercept_ = theta[:, :-1].copy(), theta[:, -1].copy()
        self.n_iter_, self.n_mistakes_ = max(run.passes for run in runs), sum(run.mistakes for run in runs)
        self.t_ = runs[0].visits + 1.0
        self._state: list[Any] = [(run.theta, run.mean, run.visits, run.mistakes) for run in runs]
        self.__dict__.pop("trace_", None)
        if self.trace:
            traces = [self._trace(data, run, self._signs(data, number)) for number, run in enumerate(runs)]
            self.trace_ = traces[0] if len(traces) == 1 else traces

    def _trace(self, data: TrainingSet, run: _Run, signs: Floats) -> Bunch:
        wrong = np.concatenate([done.order[done.mistakes] for done in run.history])
        steps = (self.eta0 * data.weight * signs)[wrong]
        updates = np.column_stack([data.rows.take(wrong).to_dense(steps), steps * self.fit_intercept])
        path = np.vstack([run.history[0].start, updates]).cumsum(axis=0)
        mistakes = np.array([len(done.mistakes) for done in run.history])
        criterion = [
            _criterion(signs * (data.rows.dot(end[:-1]) + end[-1]), end[:-1]) for end in path[mistakes.cumsum()]
        ]
        rows = data.rows.index[wrong]
        return Bunch(
            rows=rows, coef=path[:, :-1], intercept=path[:, -1], mistakes=mistakes, criterion=np.array(criterion)
        )

    def _diagnosis(self, data: TrainingSet, unfinished: list[int], limits: Limits) -> str:
        start = f"The perceptron still made mistakes in pass {self.n_iter_}"
        try:
            for number in unfinished:
                if not is_separable(data.rows, self._signs(data, number), self.fit_intercept, limits):
                    which = f" (class {self.classes_.tolist()[number]!r} against the rest)" * (len(self.classes_) > 2)
                    return (
                        f"{start}, and always will: these data are not separable{which}. "
                        "Use pocket=True or average=True, or a soft margin such as LinearSVC."
                    )
        except Undecided as reason:
            return f"{start}. Whether more would help is undecided: {reason}."
        return (
            f"{start}. A separating hyperplane exists, so it needs more passes: raise max_iter, or centre the columns."
        )


def _orders(length: int, seed: int | None, visits: int) -> Iterator[Indices]:
    if seed is None:
        return repeat(np.arange(length))
    random = np.random.default_rng([seed, visits])
    return (random.permutation(length) for _ in count())


def _criterion(agreement: Array, w: Floats) -> float:
    total, length = float(np.maximum(-agreement, 0).sum()), float(np.linalg.norm(w))
    return total / length if length else math.inf if total else 0.0

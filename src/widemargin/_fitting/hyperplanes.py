"""Fitting a linear classifier that keeps only its weights: any smooth loss and penalty, or Crammer and Singer's."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.errors import SeparationWarning, warn
from widemargin._core.limits import Limits
from widemargin._core.threads import thread_count
from widemargin._core.types import Array, Floats
from widemargin._fitting import blocks, jobs, labels
from widemargin._fitting.calibration import calibrate
from widemargin._fitting.maximum_likelihood import maximum_likelihood
from widemargin._fitting.narrowing import on_used_columns
from widemargin._fitting.recipe import LINEAR_TOL, Data, Fit, has_labels
from widemargin._fitting.tasks import Task, problems_of, tasks_for
from widemargin._fitting.training import TrainingSet
from widemargin._models.links import Link
from widemargin._models.model import Budget, Model, Rule
from widemargin._operators.blocks.block_set import BlockSet
from widemargin._problems.crammer_singer import CrammerSinger
from widemargin._problems.form import Form
from widemargin._problems.hessian import mirror
from widemargin._problems.information import Span
from widemargin._problems.losses.logistic import LOGISTIC
from widemargin._problems.margin_loss import loss_on
from widemargin._problems.passes import evaluate
from widemargin._problems.penalty import Penalty
from widemargin._problems.problem import Problem, Problems
from widemargin._problems.shards import Shards
from widemargin._problems.softmax import JointLoss
from widemargin._solvers.newton.engine import constant_model
from widemargin._solvers.records import Start, shifted_parameters
from widemargin._solvers.solve import solve

_IF_SEPARATED = "The unpenalised columns may separate some rows, which a fit in memory would tell. Penalise them."
_OPEN_ON_BLOCKS = (
    "The rows leave some unpenalised coefficients open: their columns are collinear, or separate some rows. "
    "Do not read them as effects. inference marks them, and a fit in memory tells the cause."
)
# The model without its penalised columns is found to this gap, in at most so many rounds.
_NULL_GAP, _NULL_ROUNDS = 1e-9, 30


@dataclass(frozen=True)
class Hyperplanes:
    """More than two classes share the `joint` loss if there is one, and are otherwise fitted each against the rest.

    An infinite C is maximum likelihood, and `names` are the columns', for its warnings.
    """

    form: Form
    penalty: Penalty
    C: float
    # Whether C is to be divided by the rows' total weight.
    is_mean: bool
    joint: type[JointLoss] | None = None
    names: Array | None = None
    calibrates: bool = False
    budget: Budget = field(default_factory=Budget)
    default_tol: float = LINEAR_TOL

    @property
    def centres_rows(self) -> bool:
        return self.penalty.has_free_intercept

    @property
    def fits_by_blocks(self) -> bool:
        return self.joint is not CrammerSinger

    def fit(self, data: Data, limits: Limits, start: Model | None) -> Fit:
        if self.joint is CrammerSinger and has_labels(data):
            raise ValueError("Many labels are fitted one by one, so leave out multi_class='crammer_singer'.")
        self.penalty.check_width(data.shape[1])
        if math.inf == self.C or not self.penalty.is_uniform:
            fit = self._fit(data, limits, start)
        else:
            fit = on_used_columns(self._fit, data, limits, start, self.centres_rows)
        if not (self.calibrates and isinstance(data, TrainingSet)):
            return fit
        finish = labels.calibrate_each if data.has_labels else calibrate
        return finish(fit, replace(self, calibrates=False), data, limits, self.budget)

    def tasks(self, data: Data) -> list[Task]:
        if self.joint is not None and data.n_classes > 2 and not has_labels(data):
            return [Task()]
        return tasks_for(Rule.LABELS if has_labels(data) else Rule.LARGEST, data.classes)

    def loss_for(self, data: Data) -> Any:
        """The loss of every task, on no rows yet."""
        C, nothing = self.C / (data.total_weight if self.is_mean else 1.0) if math.inf > self.C else 1.0, np.zeros(0)
        if self.joint is not None and self.tasks(data) == [Task()]:
            return self.joint(nothing.astype(np.intp), nothing, C, data.n_classes)
        return loss_on(nothing, nothing, self.objective_scale(data) * C, self.form)

    def objective_scale(self, data: Data) -> int:
        """Crammer and Singer's two hyperplanes are opposite. Their difference has the hinge, at twice the cost."""
        return 2 if self.joint is CrammerSinger and data.n_classes == 2 else 1

    @property
    def _charged(self) -> Penalty:
        return self.penalty if math.inf > self.C else replace(self.penalty, l1=0.0, l2=0.0, factor=None)

    @property
    def _may_diverge(self) -> bool:
        """Whether some weights are free, under a loss that never reaches zero."""
        has_free_columns = self.penalty.factor is not None and not self.penalty.factor.all()
        return self.form == LOGISTIC and (math.inf == self.C or has_free_columns)

    def problems(self, data: TrainingSet) -> Problems:
        self.penalty.check_width(data.shape[1])
        return problems_of(data, self.tasks(data), self.loss_for(data), self._charged)

    def smallest_useful_C(self, data: TrainingSet) -> float:
        """Under L1, some weight is not zero above it. It is infinite if no column tells anything about the classes."""
        problems = self._varying(data)
        return self.C * min((_smallest_useful_factor(problems[k]) for k in range(len(problems))), default=math.inf)

    def _varying(self, data: TrainingSet) -> Problems:
        return self.problems(data).select(labels.varying(data)) if data.has_labels else self.problems(data)

    def _fit(self, data: Data, limits: Limits, start: Model | None) -> Fit:
        infinite: dict[Any, int] = {}
        if isinstance(data, BlockSet):
            given = self.loss_for(data), self._charged, thread_count(self.budget.n_jobs), blocks.WORKING_BYTES, None
            problems = [blocks.shards_of(data, task, *given) for task in self.tasks(data)]
            outcomes = jobs.solve_blocks(problems, limits)
            if self._may_diverge and self.penalty.lower is None and _leaves_some_open(problems[0], outcomes[0]):
                warn(_OPEN_ON_BLOCKS, SeparationWarning)
        elif not self._may_diverge:
            outcomes = jobs.solve_linear(self._varying(data), self._starts(data, start), limits)
        else:
            outcomes = self._with_free_columns(data, limits, start, infinite)
        if isinstance(data, TrainingSet) and data.has_labels:
            outcomes = labels.merged(data, outcomes, self.form, limits.tol)
        fit = Fit(self._model(data, outcomes), [each.rounds for each in outcomes], infinite_coefficients=infinite)
        advice = _IF_SEPARATED if self._may_diverge and isinstance(data, BlockSet) else None
        return fit._replace(remark=self._remark(fit.model, data), advice=advice)

    def _starts(self, data: TrainingSet, model: Model | None) -> Callable[[int], Start | None]:
        count = data.n_classes if data.has_labels or data.n_classes > 2 else 1
        if model is None or (held := model.hyperplanes(count, data.shape[1])) is None:
            return lambda _: None
        return partial(_start_of, held, self.tasks(data) == [Task()])

    def _with_free_columns(
        self, data: TrainingSet, limits: Limits, start: Model | None, infinite: dict[Any, int]
    ) -> list[jobs.Outcome]:
        problems, starts, outcomes = self._varying(data), self._starts(data, start if math.inf > self.C else None), []
        for place, number in enumerate(problems.numbers):
            naming = (np.arange(2), number) if data.has_labels else (data.classes, None)
            found, own = maximum_likelihood(problems[place], limits, starts(number), self.names, *naming)
            outcomes.append(jobs.Outcome.of_weights(found))
            infinite.update(own)
        return outcomes

    def _model(self, data: Data, outcomes: list[jobs.Outcome]) -> Model:
        scale, is_labels = self.objective_scale(data), has_labels(data)
        proofs = [each.certificate for each in outcomes]
        return Model(
            Rule.LABELS if is_labels else Rule.LARGEST,
            np.hstack([each.intercept for each in outcomes]),
            data.classes,
            np.vstack([each.w for each in outcomes]),
            link=None if self.form != LOGISTIC else Link.SIGMOIDS if is_labels or len(outcomes) > 1 else Link.SOFTMAX,
            certificates=tuple(replace(each, primal=each.primal / 2, dual=each.dual / 2) for each in proofs)
            if scale > 1
            else tuple(proofs),
            n_dropped=data.n_dropped,
            has_sparse_labels=sp.issparse(data.target) if isinstance(data, TrainingSet) and is_labels else None,
        )

    def _remark(self, model: Model, data: Data) -> str | None:
        if not self.penalty.l1 or model.weights.any() or not model.is_proved:
            return None
        remark = f"At C={self.C:g} every weight is zero, so the model predicts the same for all rows."
        if isinstance(data, BlockSet):
            return f"{remark} Try a larger C."
        if data.is_trial or not len(self._varying(data)):
            return None
        least = self.smallest_useful_C(data)
        advice = f"The smallest useful C is just above {least:.4g}." if least < math.inf else "No C would change that."
        return f"{remark} {advice}"


def _leaves_some_open(shards: Shards, found: jobs.Outcome) -> bool:
    """Whether the information on the free parameters has vanished along some direction, as against that at zero."""
    theta = shifted_parameters(found.w.T, found.intercept, shards.shift)
    at_end, at_zero = (evaluate(shards, each).curvature for each in (theta, 0 * theta))
    mirror(at_end)
    is_free = shards.prices.is_unpenalised & (np.arange(theta.shape[1]) >= (theta.shape[1] > 1))
    return bool(Span.of(at_end, at_zero.diagonal() * is_free.T.ravel()).null.size)


def _smallest_useful_factor(problem: Problem[Any]) -> float:
    """The factor on the loss above which some weight that L1 holds at zero, or at its nearest bound, leaves that."""
    theta, (l1, _, lower, upper) = constant_model(problem), problem.prices
    if not l1[:-1].all():
        low, high = (np.where(l1 > 0, theta[:, :1], ends)[:-1, 0] for ends in (lower, upper))
        null = solve(
            replace(problem, penalty=replace(problem.penalty, lower=low, upper=high)), Limits(_NULL_GAP, _NULL_ROUNDS)
        )
        theta = shifted_parameters(null.w, null.b, problem.shift)
    slopes = problem.ridge * theta - evaluate(problem, theta).gradient
    is_movable = np.where(slopes > 0, theta < upper, theta > lower) & (l1 > 0)
    steepest = float((np.abs(slopes) * is_movable / np.where(l1 > 0, l1, 1))[:-1].max())
    return 1 / steepest if steepest else math.inf


def has_l1(recipe: Any) -> bool:
    return isinstance(recipe, Hyperplanes) and recipe.penalty.l1 > 0


def _start_of(held: Floats, is_joint: bool, number: int) -> Start:
    return Start(held[:, :-1].T, held[:, -1]) if is_joint else Start(held[number, :-1], held[number, -1])

"""Fitting any support vector machine: state its tasks, have them solved, and gather a model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from widemargin._core.limits import FEW_ITERATIONS, Limits
from widemargin._core.threads import slices_of, thread_count
from widemargin._core.types import Array, Floats, Indices, Matrix
from widemargin._fitting import blocks, labels, remarks
from widemargin._fitting.answers import Answers
from widemargin._fitting.calibration import calibrate
from widemargin._fitting.jobs import NoMargin, Outcome, Starts, solve_blocks, solve_kernels, solve_linear
from widemargin._fitting.kernel_choice import KernelChoice
from widemargin._fitting.narrowing import Narrowing, is_wide, on_used_columns
from widemargin._fitting.novelty import one_class_on_blocks
from widemargin._fitting.pair_tiles import PairTiles
from widemargin._fitting.pairs import PairTable, held_out_scores
from widemargin._fitting.recipe import KERNEL_TOL, LINEAR_TOL, Data, Fit, has_labels
from widemargin._fitting.tasks import Task, problems_of, tasks_for
from widemargin._fitting.training import TrainingSet
from widemargin._models.model import Budget, Model, Rule
from widemargin._models.support_vectors import copy_rows, kept_rows
from widemargin._operators.blocks.block_set import BlockSet
from widemargin._operators.blocks.nystroem import random_rows
from widemargin._operators.kernels.functions import Kernel
from widemargin._operators.wide_rows import used_columns
from widemargin._problems import kernel as kernel_problems
from widemargin._problems.form import Form
from widemargin._problems.kernel import KernelProblem
from widemargin._problems.margin_loss import MarginLoss, loss_on
from widemargin._problems.penalty import FREE_INTERCEPT, Penalty
from widemargin._problems.problem import Problems
from widemargin._solvers.records import Start

# Past this many rows in blocks, the support vectors stay with their blocks, and the model does not list them.
_MAX_ROWS_WITH_SUPPORT = 2_000_000
# The entries of dense weights that pairs on sparse rows hold at a time.
_WEIGHTS_AT_ONCE = 2**21
# The rows that set the scale of a one-class fit on landmarks.
_NOVELTY_SAMPLE = 4000
_IF_FAR_FROM_LANDMARKS = (
    "Too many rows have almost no features, so do not use it. Use the RBF kernel on standardised columns, with a "
    "lower gamma or more n_components."
)


@dataclass(frozen=True)
class Machine:
    """A support vector machine's settings. `nu` takes the place of C, or for regression of `epsilon`."""

    rule: Rule
    form: Form
    penalty: Penalty = FREE_INTERCEPT
    C: float = 1.0
    # Whether C is to be divided by the rows' total weight.
    is_mean: bool = False
    epsilon: float = 0.0
    nu: float | None = None
    kernel: KernelChoice = field(default_factory=KernelChoice)
    n_components: int | None = None
    random_state: Any = None
    budget: Budget = field(default_factory=Budget)
    calibrates: bool = False
    # Whether a linear model is to keep its support vectors too.
    keeps_vectors: bool = False

    @property
    def is_linear(self) -> bool:
        """Whether the linear solvers take it. The nu machines go to the kernel solver, whatever their kernel."""
        return self.kernel.name == "linear" and self.nu is None

    @property
    def is_approximate(self) -> bool:
        return self.n_components is not None and self.kernel.name not in ("linear", "precomputed")

    @property
    def fits_by_blocks(self) -> bool:
        return self.is_linear or self.is_approximate

    @property
    def centres_rows(self) -> bool:
        return self.kernel.name != "linear" or self.penalty.has_free_intercept

    @property
    def default_tol(self) -> float:
        return LINEAR_TOL if self.kernel.name == "linear" or self.is_approximate else KERNEL_TOL

    def narrows(self, X: Matrix) -> bool:
        """Whether the fit is made on the used columns alone. A kernel of the caller's gets the rows as they are."""
        return self.keeps_vectors and is_wide(X) and not (self.kernel.is_given or self.is_approximate)

    def fit(self, data: Data, limits: Limits, start: Model | None) -> Fit:
        try:
            if isinstance(data, TrainingSet) and self.narrows(data.X):
                return self._fit_narrowed(data, limits, start)
            if self.keeps_vectors:
                return self._fit(data, limits, start)
            return on_used_columns(self._fit, data, limits, start, self.centres_rows)
        except NoMargin as proof:
            task, has_intercept = self._tasks(data)[proof.number], self.penalty.has_intercept
            raise remarks.no_margin(proof, task, data, self.nu, has_intercept, self.kernel) from None

    def _fit(self, data: Data, limits: Limits, start: Model | None) -> Fit:
        loss = self.loss_for(data)
        if isinstance(data, BlockSet) or self.is_approximate:
            answers = self._answers(data, *self._on_blocks(data, self._tasks(data), loss, limits))
        else:
            answers = self._in_memory(data, loss, limits, start)
        model = self._model(data, answers.fields, loss.C)
        fit = Fit(model, answers.rounds, advice=remarks.advice_if_stalled(self.rule, self.nu, answers))
        if self.is_approximate and self.rule == Rule.NOVELTY:
            fit = fit._replace(advice=_IF_FAR_FROM_LANDMARKS)
        if isinstance(data, BlockSet):
            return fit
        remark = None if data.is_trial or self.is_approximate else remarks.degeneracy(model, data, answers, self.nu)
        if remark and model.is_proved:
            fit = fit._replace(remark=remark)
        return self._calibrated(fit, data, limits) if self.calibrates else fit

    def _fit_narrowed(self, data: TrainingSet, limits: Limits, start: Model | None) -> Fit:
        narrowing = Narrowing.of(data, used_columns(data.X), self.centres_rows)
        machine = replace(self, kernel=self.kernel.for_width(narrowing.data, data.shape[1]))
        fit = narrowing.run(machine._fit, limits, start)
        return fit._replace(model=narrowing.wide_model(fit.model))

    def _tasks(self, data: Data) -> list[Task]:
        return tasks_for(self.rule_for(data), data.classes)

    def rule_for(self, data: Data) -> Rule:
        return Rule.LABELS if has_labels(data) else self.rule

    def loss_for(self, data: Data) -> Any:
        """The loss of every task, on no rows yet."""
        C = float(self.C) / (data.total_weight if self.is_mean else 1.0)
        is_centred = self.rule == Rule.VALUE and self.penalty.has_free_intercept
        offset = data.typical_target(self.epsilon) if is_centred else 0.0
        return loss_on(np.zeros(0), np.zeros(0), C, self.form, float(self.epsilon), offset)

    def problems(self, data: TrainingSet, tasks: list[Task], loss: MarginLoss) -> Problems:
        return problems_of(data, tasks, loss, self.penalty)

    def kernel_problem(self, loss: MarginLoss, ids: Indices, task: Task, classes: Array | None) -> KernelProblem:
        if self.nu is None:
            return kernel_problems.with_cost(loss, ids, self.penalty.has_free_intercept)
        if classes is None:
            return (kernel_problems.nu_regression if self.rule == Rule.VALUE else kernel_problems.one_class)(
                loss, ids, self.nu
            )
        if self.nu > (most := kernel_problems.largest_nu(loss)) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: {task.sides(classes)} allow at most nu={most:.6g}. Got {self.nu!r}."
            )
        return kernel_problems.nu_classification(loss, ids, self.nu)

    def _in_memory(self, data: TrainingSet, loss: MarginLoss, limits: Limits, start: Model | None) -> Answers:
        if data.has_labels:  # Their multipliers are not kept, since they could number rows times labels.
            problems = self.problems(data, self._tasks(data), loss)
            starts = _starts_from(start, problems, data.shape[0])
            solved = solve_linear(problems.select(labels.varying(data)), starts, limits)
            outcomes = labels.merged(data, solved, self.form, limits.tol)
            return self._answers(data, outcomes, {"has_sparse_labels": sp.issparse(data.target)})
        kernel = None if self.is_linear else self.kernel.settled(data, self.penalty.has_free_intercept)
        fields: dict[str, Any] = {}
        if kernel is not None and kernel.name != "linear":
            fields["kernel"] = replace(kernel, source=None) if kernel.name == "precomputed" else kernel
        if self.rule != Rule.VOTES:
            return self._answers(data, self._one_by_one(data, kernel, loss, limits, start)(None), fields)

        table = PairTable(data)
        if tiles := self._tiles(data, kernel if fields else None, limits):
            table.solve(tiles, loss.C, self.nu, self.penalty.has_free_intercept, limits)
        if left := np.flatnonzero(~table.is_solved).tolist():
            solve = self._one_by_one(data, kernel, loss, limits, start)
            is_bulky = self.is_linear and sp.issparse(data.X)  # Each w is dense until the table has it.
            count = max(_WEIGHTS_AT_ONCE // data.shape[1], 2 * data.rows.threads) if is_bulky else len(left)
            for part in slices_of(len(left), count):
                table.put(left[part], solve(left[part]))
        return table.answers(fields)

    def _tiles(self, data: TrainingSet, kernel: Kernel | None, limits: Limits) -> PairTiles | None:
        """The pairs that are solved in batches. Those need no start, and take a single round."""
        if self.rule != Rule.VOTES or self.is_approximate or limits.max_iter < FEW_ITERATIONS:
            return None
        if math.inf == self.C and data.n_classes == 2:  # The general solver is quicker to prove that there is none.
            return None
        return PairTiles.of(data, kernel, self.penalty.has_free_intercept, self.budget.cache_bytes)

    def _one_by_one(
        self, data: TrainingSet, kernel: Kernel | None, loss: MarginLoss, limits: Limits, start: Model | None
    ) -> Callable[[Sequence[int] | None], list[Outcome]]:
        """The general solvers, as a function of the tasks' numbers. None stands for all."""
        tasks = self._tasks(data)
        problems = self.problems(data, tasks, loss)
        starts = _starts_from(start, problems, data.shape[0])

        def solve(numbers: Sequence[int] | None) -> list[Outcome]:
            if kernel is None:
                return solve_linear(
                    problems if numbers is None else problems.select(numbers), starts, limits, self.form.is_piecewise
                )
            gram, ids = data.gram(kernel, self.budget.cache_bytes, by_class=len(tasks) > 1)
            duals = {}
            for number in numbers or problems.numbers:
                positions, own = problems.located(number)
                duals[number] = self.kernel_problem(own, ids[positions], tasks[number], data.classes)
            return solve_kernels(gram, duals, data.rows, data.grams, starts, limits)

        return solve

    def _on_blocks(
        self, data: Data, tasks: list[Task], loss: MarginLoss, limits: Limits
    ) -> tuple[list[Outcome], dict[str, Any]]:
        threads = 1 if callable(self.kernel.name) else thread_count(self.budget.n_jobs)
        if isinstance(data, TrainingSet):
            data = blocks.as_blocks(data, threads, self.budget.cache_bytes, self.centres_rows)
        if self.n_components is None or not self.is_approximate:
            shards = [
                blocks.shards_of(data, task, loss, self.penalty, threads, blocks.WORKING_BYTES, None) for task in tasks
            ]
            return solve_blocks(
                shards, limits, None, self.form.is_piecewise and data.n_rows <= _MAX_ROWS_WITH_SUPPORT
            ), {}
        seed = check_random_state(self.random_state or 0).randint(2**31)
        landmarks = blocks.landmarks_of(data, self.kernel, self.n_components, seed)
        is_novelty, basis = self.rule == Rule.NOVELTY, landmarks.basis()
        shift = landmarks(landmarks.rows).mean(axis=0) * (self.penalty.has_free_intercept or is_novelty)
        mapped, room = data.mapped_by(landmarks.features, shift), self.budget.cache_bytes / 5
        approximation = f"Nystroem kernel on {len(basis)} rows"
        if self.nu is not None and is_novelty:
            sample = landmarks(random_rows(data, _NOVELTY_SAMPLE, seed + 1)) @ basis
            outcomes = [one_class_on_blocks(mapped, sample, self.nu, limits, approximation, threads, room, basis)]
        else:
            shards = [blocks.shards_of(mapped, task, loss, self.penalty, threads, room, basis) for task in tasks]
            outcomes = solve_blocks(shards, limits, approximation)
        factors = np.array([each.w for each in outcomes])
        return outcomes, {"kernel": landmarks.kernel, "landmarks": landmarks.rows, "landmark_factors": factors}

    def _answers(self, data: Data, outcomes: list[Outcome], fields: dict[str, Any]) -> Answers:
        return Answers.of(outcomes, data.n_classes if self.rule == Rule.VOTES else 0, fields)

    def _model(self, data: Data, fields: dict[str, Any], C: float) -> Model:
        if "support" in fields and self.keeps_vectors and isinstance(data, TrainingSet):
            fields["support_vectors"] = _support_vectors(data.X, fields["support"], self.kernel.name, data.rows.threads)
            if sp.issparse(data.X):  # As in scikit-learn.
                fields |= {name: sp.csr_matrix(fields[name]) for name in ("weights", "multipliers") if name in fields}
        return Model(rule=self.rule_for(data), classes=data.classes, C=C, n_dropped=data.n_dropped, **fields)

    def _calibrated(self, fit: Fit, data: TrainingSet, limits: Limits) -> Fit:
        kernel = fit.model.kernel  # With the same gamma, the folds find their kernel values in the cache.
        trial = replace(
            self, calibrates=False, kernel=replace(self.kernel, gamma=kernel.gamma) if kernel else self.kernel
        )
        if data.has_labels:
            return labels.calibrate_each(fit, trial, data, limits, self.budget)

        def all_at_once(factors: Floats, limits: Limits) -> Floats | None:
            is_stripped = kernel is not None and kernel.name == "precomputed"  # The model has not kept the matrix.
            tiles = self._tiles(data, self.kernel.settled(data, True) if is_stripped else kernel, limits)
            C = self.C / data.total_weight if self.is_mean else self.C
            reach = np.where(factors > 0, C, 0.0) * factors * data.weight
            has_intercept = self.penalty.has_free_intercept
            return None if tiles is None else held_out_scores(tiles, reach, self.nu, has_intercept, limits)

        return calibrate(fit, trial, data, limits, self.budget, all_at_once)


def _support_vectors(X: Matrix, support: Indices, kernel: Any, threads: int) -> Any:
    if callable(kernel):
        return X[support]
    if kernel == "precomputed":
        return np.empty((0, 0))
    return (kept_rows if kernel == "linear" else copy_rows)(X, support, threads)


def _starts_from(model: Model | None, problems: Problems, n_rows: int) -> Starts:
    """Each problem's part of an earlier model, as far as that has the right shape."""
    count, n_columns = len(problems), problems.rows.n_columns
    held = None if model is None else model.hyperplanes(count, n_columns)
    multipliers = [] if model is None or model.support is None else list(model.multipliers_by_task())
    if model is None or (held is None and not len(multipliers) == count == np.size(model.intercepts)):
        return lambda _: None

    def start(number: int) -> Start:
        positions, loss = problems.located(number)
        beta = np.zeros(n_rows)
        if len(multipliers) == count:
            beta = np.zeros(max(n_rows, model.support.max(initial=0) + 1))
            beta[model.support[multipliers[number][0]]] = multipliers[number][1]
        w, b = (
            (np.zeros(n_columns), model.intercepts[number])
            if held is None
            else (held[number, :-1].copy(), held[number, -1])
        )
        return Start(w, float(b), beta[problems.rows.index[positions]], model.C or loss.C)

    return start

"""Trials the quick way: each C starts from the one below, and splits share earlier steps, kernel values or a start.

This reports no refusal: whatever it does not finish is left to a plain fit, which then fails as it would anywhere.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import config_context, get_config
from sklearn.utils import check_array

from widemargin._core.certificate import Status
from widemargin._core.inputs import NUMERIC_TYPES
from widemargin._core.threads import serial_blas
from widemargin._core.types import Mask
from widemargin._fitting import jobs
from widemargin._fitting.gram_store import GramStore
from widemargin._fitting.training import TrainingSet
from widemargin._operators.kernels.gram import WORTH_CACHING
from widemargin._operators.kernels.tiles import dense_value_cost
from widemargin._selection import row_space
from widemargin._selection.candidates import Path
from widemargin._selection.folds import Fold, final_step, rows_of
from widemargin._selection.leave_out import forgetful_tol, has_fixed_kernel, idle_rows, leave_few_out
from widemargin._selection.path import refitted, walk
from widemargin._selection.refusals import REFUSALS, refusing
from widemargin._selection.trials import Ledger, Trials


class _Whole(NamedTuple):
    """A model of all the rows, and the rows that it does not depend on."""

    model: Any
    is_idle: Mask


class Shortcut:
    """Enters in the ledger each trial that it finishes, for paths that have their earlier steps in common."""

    def __init__(self, trials: Trials, paths: list[Path], ledger: Ledger) -> None:
        self.trials, self.paths, self.ledger, self.prefix = trials, paths, ledger, final_step(trials.estimator)[0]
        # Whether every fold has all the rows as they were given, and differs only in their weights.
        self._has_all_rows = not self.prefix and not trials.scoring.is_custom
        self._abandoned = threading.Event()

    def run(self, threads: int) -> None:
        if not self._waiting(self.paths, range(len(self.trials.splits))):
            return
        try:
            with suppress(*REFUSALS):
                self._shorten_wide_rows(threads)
            if not all(map(self._shares_kernel_between_folds, self.paths)):
                self._run_paths(self.paths, threads, None)
                return
            for path in self.paths:
                with suppress(*REFUSALS):
                    with refusing(TypeError):
                        whole = path.fresh_final(threads)._training_set(self.trials.X, self.trials.splits[0].y, None)
                    self._run_paths([path], threads, GramStore((whole.rows.index, whole.target)))
        finally:
            self._abandoned.set()

    def _shorten_wide_rows(self, threads: int) -> None:
        X, n_fits = self.trials.X, len(self.trials.splits) * sum(len(path.Cs) for path in self.paths)
        may_rotate = self._has_all_rows and not self.trials.keeps_models and not sp.issparse(X)
        if not (may_rotate and row_space.is_worth_shortening(getattr(X, "shape", ()), n_fits)):
            return
        finals = [path.fresh_final(1) for path in self.paths]
        if all(map(row_space.sees_only_inner_products, finals, (path.Cs[-1][0] for path in self.paths))):
            with refusing(TypeError):
                X = check_array(X, dtype=NUMERIC_TYPES)
            with serial_blas():
                short = row_space.shortened(X, all(final._centres_rows for final in finals), threads)
            if short is not None:
                self.trials = replace(self.trials, X=short)

    def _shares_kernel_between_folds(self, path: Path) -> bool:
        kernel = getattr(path.final, "kernel", "linear")
        if not self._has_all_rows or kernel in ("linear", "precomputed") or not has_fixed_kernel(path.final):
            return False
        width = 0 if callable(kernel) else np.shape(rows_of(self.trials.X, np.arange(1)))[-1]
        return callable(kernel) or dense_value_cost(width, 4) >= WORTH_CACHING

    def _run_paths(self, paths: list[Path], threads: int, store: GramStore | None) -> None:
        """Splits that share a `store` of kernel values take turns."""
        for splits in self.trials.by_labels():
            if waiting := self._waiting(paths, splits):
                self._run_splits(paths, waiting, threads, store)

    def _waiting(self, paths: list[Path], splits: Sequence[int]) -> list[int]:
        candidates = [candidate for path in paths for _, candidate in path.Cs]
        return [split for split in splits if self.ledger.lacks_any(candidates, split)]

    def _run_splits(self, paths: list[Path], splits: list[int], threads: int, store: GramStore | None) -> None:
        config, wholes = get_config(), [self._wholes(path, splits, threads, store) for path in paths]

        def run_split(number: int, own_threads: int) -> None:
            with config_context(**config), suppress(*REFUSALS):  # Each thread has its own configuration.
                split, fold = splits[number], self._fold(paths[0], splits[number])
                for path, whole in zip(paths, wholes, strict=True):
                    if not self._waiting([path], [split]):
                        continue
                    final = path.fresh_final(own_threads, threads // own_threads)
                    if whole:
                        models = self._from_wholes(whole, final, fold, split, store)
                    else:
                        models = self._walk(path, final, fold, store)
                    self._score(path, models, fold, split)

        # A user's kernel is called from one thread only.
        may_overlap = store is None and not any(callable(vars(path.final).get("kernel")) for path in paths)
        jobs.run(run_split, len(splits), threads, may_overlap)

    def _fold(self, path: Path, split: int) -> Fold:
        trials, rows = self.trials, self.trials.splits[split]
        scored = trials.scored_rows(split)
        return Fold.of(
            path.estimator, trials.X, rows.y, rows.train, scored, trials.fit_params, trials.scoring.is_custom
        )

    def _score(self, path: Path, models: Iterator[Any], fold: Fold, split: int) -> None:
        with suppress(*path.refusals):
            began = time.perf_counter()
            for (_, candidate), model in zip(path.Cs, models, strict=False):
                if self._abandoned.is_set():
                    return
                fit_time = time.perf_counter() - began
                shown = fold.assembled(self.prefix, model) if self.trials.scoring.is_custom else model
                self.ledger.enter(candidate, split, self.trials.scored(shown, split, fold.scored, fit_time))
                began = time.perf_counter()

    def _data(self, final: Any, fold: Fold, store: GramStore | None) -> TrainingSet:
        with refusing(TypeError):
            data = final._training_set(fold.X, fold.y, fold.weight)
        return replace(data, grams=store or GramStore(), is_trial=True, abandoned=self._abandoned)

    def _walk(self, path: Path, final: Any, fold: Fold, store: GramStore | None) -> Iterator[Any]:
        for number, model in enumerate(walk(final, self._data(final, fold, store), [C for C, _ in path.Cs])):
            # Short of the optimum, a model depends on its start. One that ran out of time is not repeatable anyway.
            if number and model.certificate_.status not in (Status.OPTIMAL, Status.MAX_TIME):
                return
            yield model

    def _wholes(self, path: Path, numbers: Sequence[int], threads: int, store: GramStore | None) -> list[_Whole]:
        """A certified model of all rows for each C, if the splits are such that those help."""
        trials, splits = self.trials, [self.trials.splits[number] for number in numbers]
        if self._has_all_rows and leave_few_out(splits):
            with suppress(*path.refusals):
                fold = Fold.of(path.estimator, trials.X, splits[0].y, np.arange(trials.n_rows), {}, trials.fit_params)
                final = path.fresh_final(threads)
                data = self._data(final, fold, store)
                final.tol = forgetful_tol(final.tol, trials.n_rows)
                models = list(walk(final, data, [C for C, _ in path.Cs]))
                if all(model.certificate_.status == Status.OPTIMAL for model in models):
                    return [_Whole(model, idle_rows(model, data)) for model in models]
        return []

    def _from_wholes(
        self, wholes: list[_Whole], final: Any, fold: Fold, split: int, store: GramStore | None
    ) -> Iterator[Any]:
        data, shares = None, {name: value for name, value in vars(final).items() if name in ("n_jobs", "cache_size")}
        for whole, is_idle in wholes:
            if is_idle[self.trials.splits[split].test].all():
                yield whole
                continue
            data = data or self._data(final, fold, store)
            model = refitted(whole, data, **shares)
            if model.certificate_.status != Status.OPTIMAL:
                return
            yield model

"""`liblinear-train`."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier, is_regressor

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.libsvm.folds import by_first_appearance, fold_count, folds_of, print_cross_validation
from widemargin._cli.libsvm.liblinear_predict import predictions, read_rows, scores_of
from widemargin._cli.output import check_outputs, complain
from widemargin._core.errors import warn
from widemargin._core.inputs import as_dense
from widemargin._core.memory import check_model_size
from widemargin._core.types import Array, Floats, Indices, Matrix
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.parameters import check_parameters
from widemargin._files.liblinear_model import CRAMMER_SINGER, SOLVERS, LiblinearModel
from widemargin._operators.wide_rows import columns_at, used_columns

_MAY_FREE_BIAS = 0, 2, 5, 6, 11
# The solvers that -C serves, with the largest C that it tries; and the steps into which it cuts the range of p.
_LARGEST_C, _STEPS_OF_P = {0: 2.0**10, 2: 2.0**10, 11: 2.0**20}, 20


def liblinear_train(flags: Flags) -> None:
    data_path = Path(flags.files[0])
    model_path = Path(flags.files[1] if len(flags.files) > 1 else f"{data_path.name}.model")
    check_outputs([] if flags.values.keys() & {"v", "C"} else [model_path], [data_path])
    solver = _solver(flags)
    estimator, data = _estimator(flags, solver), read_rows(data_path)
    X, y = data.matrix(1), data.y
    if is_classifier(estimator):
        for label in flags.class_weights.keys() - set(by_first_appearance(y)[0].tolist()):
            warn(f"class label {label} specified in weight is not found")
    if not flags.values.keys() & {"v", "C"}:
        trainer = _Trainer(estimator, solver, flags, X, y)
        stored = trainer.train()
        flags.say_all(trainer.log(stored))
        stored.write(model_path)
        return
    folds = _Folds(estimator, solver, flags, X, y)
    if "C" in flags.values:
        _search(folds, flags, solver, X, y)
    else:
        print_cross_validation(folds.predictions(), y, is_regressor(estimator))


def _solver(flags: Flags) -> int:
    if (solver := flags.number("s", 2 if "C" in flags.values else 1)) not in SOLVERS:
        raise ValueError(f"-s must be one of {', '.join(map(str, SOLVERS))}. Got {solver:g}.")
    if "C" in flags.values and "s" not in flags.values:
        complain("Solver not specified. Using -s 2")
    if "C" in flags.values and solver not in _LARGEST_C:
        raise ValueError("-C searches only for -s 0, 2 and 11.")
    if "R" in flags.values and (flags.number("B", -1) != 1 or solver not in _MAY_FREE_BIAS):
        raise ValueError("-R needs -B 1, and one of -s 0, 2, 5, 6 and 11.")
    if SOLVERS[int(solver)][1] is OneClassSVM and flags.number("B", -1) >= 0:
        raise ValueError("-s 21 has its own offset, so leave out -B.")
    for name, value in [
        ("c", flags.number("c", 1)),
        ("e", flags.number("e", 1)),
        *((f"w{label}", weight) for label, weight in flags.class_weights.items()),
    ]:
        if not 0 < value < math.inf:
            raise ValueError(f"-{name} needs a positive number. Got {value:g}.")
    return int(solver)


def _estimator(flags: Flags, solver: int) -> Any:
    _, kind, settings = SOLVERS[solver]
    model = kind(**settings)
    parameters = {
        "C": flags.number("c", 1.0),
        "epsilon": flags.number("p", 0.1),
        "nu": flags.number("n", 0.5),
        "tol": min(flags.number("e", 1e-4) / 100, 1e-6),
        "fit_intercept": "R" in flags.values,
        "n_jobs": int(flags.number("m", -1)),
        "warm_start": True,
    }
    check_parameters(
        model.set_params(**{name: value for name, value in parameters.items() if hasattr(model, name)}), model._rules
    )
    return model


class _Trainer:
    """Goes from a file's rows to a file's model. Training again starts from the last time."""

    def __init__(self, estimator: Any, solver: int, flags: Flags, X: Matrix, y: Floats) -> None:
        self.solver, self.bias, self.is_bias_free = solver, max(flags.number("B", -1), -1), "R" in flags.values
        if self.bias >= 0 and not self.is_bias_free:
            X = sp.hstack([X, np.full((len(y), 1), self.bias)], format="csr")
        self.labels: Array | None
        self.y: Array
        self.labels, self.y = by_first_appearance(y) if is_classifier(estimator) else (None, y)
        self.factors = np.array(
            [flags.class_weights.get(label, 1.0) for label in ([] if self.labels is None else self.labels)]
        )
        check_model_size(max(len(self.factors), 1), X.shape[1], "classes")
        self.width, self.columns = X.shape[1], used_columns(X)  # Only those are fitted, so a huge index costs little.
        self.X, self.models = columns_at(X, self.columns), defaultdict[int, Any](lambda: clone(estimator))

    def _problems(self) -> Iterator[tuple[Array, Floats | None]]:
        """Each fit's targets and weights. Against the rest, a class's factor counts only for its own rows."""
        count, codes = len(self.factors), self.y
        if self.labels is None:
            yield self.y, None
        elif count == 2 or (count > 2 and self.solver == CRAMMER_SINGER):
            yield codes == 0 if count == 2 else codes, self.factors[codes]
        elif count > 2 and (self.factors == 1).all():
            yield sp.eye(count, dtype=bool, format="csr")[codes], None
        elif count > 2:
            yield from ((codes == code, np.where(codes == code, self.factors[code], 1.0)) for code in range(count))

    def train(self, **changes: float) -> LiblinearModel:
        fits = [
            self.models[number].set_params(**changes).fit(self.X, *each) for number, each in enumerate(self._problems())
        ]
        normals = np.vstack([as_dense(fit.coef_) for fit in fits] or [np.zeros(len(self.columns))])
        weights = np.zeros((len(normals), max(self.width, self.columns[-1] + 1) + self.is_bias_free))
        weights[:, self.columns] = normals
        weights = weights[:, : self.width + self.is_bias_free]
        if self.is_bias_free and fits:
            weights[:, -1] = np.concatenate([fit.intercept_ for fit in fits])
        if self.solver == CRAMMER_SINGER and len(self.factors) == 2:
            weights = np.vstack([weights, -weights]) / 2
        rho = -float(fits[0].intercept_[0]) if SOLVERS[self.solver][1] is OneClassSVM else 0.0
        return LiblinearModel(self.solver, self.labels, self.bias, weights, rho)

    def log(self, stored: LiblinearModel) -> Iterator[str]:
        if not self.models:
            yield "WARNING: training data in only one class."
        for model in self.models.values():
            for proof in model.certificates_:
                yield f"Objective value = {proof.primal:f}, gap = {proof.gap:.1e} ({proof.status})"
        if SOLVERS[self.solver][2].get("penalty") == "l1":
            yield f"#nonzeros/#features = {np.count_nonzero(stored.weights.any(axis=0))}/{stored.weights.shape[1]}"


class _Folds:
    def __init__(self, estimator: Any, solver: int, flags: Flags, X: Matrix, y: Floats) -> None:
        self.X, self.tests = X, list[Indices](folds_of(y, fold_count(flags, len(y), 5), is_classifier(estimator)))
        trains = (np.delete(np.arange(len(y)), test) for test in self.tests)
        self.trainers: Any = (_Trainer(estimator, solver, flags, X[train], y[train]) for train in trains)
        self.trainers = list(self.trainers) if "C" in flags.values else self.trainers  # Otherwise each is used once.

    def predictions(self, **changes: float) -> Floats:
        """Each row's prediction while it was held out."""
        predicted = np.empty(self.X.shape[0])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The model is constant|Every row|At C=")  # A grid visits such corners.
            for trainer, test in zip(self.trainers, self.tests, strict=True):
                stored = trainer.train(**changes)
                predicted[test] = predictions(stored, scores_of(stored, self.X[test]))
        return predicted


def _search(folds: _Folds, flags: Flags, solver: int, X: Matrix, y: Floats) -> None:
    print(f"Doing parameter search with {len(folds.tests)}-fold cross validation.")
    longest = float(X.multiply(X).sum(axis=1).max()) + max(flags.number("B", -1), 0) ** 2 or 1.0
    if solver != 11:
        rates = {}
        for C in _doubling(flags, solver, 1 / (len(y) * longest * (1 + solver / 2))):
            rates[C] = 100 * np.mean(folds.predictions(C=C) == y)
            flags.say(f"log2c={math.log2(C):7.2f}\trate={rates[C]:g}")
        best = max(rates, key=rates.__getitem__)
        print(f"Best C = {best:g}  CV accuracy = {rates[best]:g}%")
        return
    errors, tubes = {}, np.arange(_STEPS_OF_P)[::-1] * np.abs(y).max() / _STEPS_OF_P
    for p in tubes[tubes <= (flags.number("p", 0) or math.inf)].tolist():  # To LIBLINEAR, -p 0 is no limit.
        # Below this C, the fit takes next to nothing off the loss at w = 0.
        least = 0.01 * np.sum(np.maximum(np.abs(y) - p, 0) ** 2) / (8 * longest * np.abs(y).sum() ** 2 or 1.0)
        for C in _doubling(flags, solver, least or _LARGEST_C[solver]):
            errors[C, p] = np.mean((folds.predictions(C=C, epsilon=p) - y) ** 2)
            flags.say(f"log2c={math.log2(C):7.2f}\tp={p:7.2f}\tMean squared error={errors[C, p]:g}")
    C, p = min(errors, key=errors.__getitem__)
    print(f"Best C = {C:g} Best p = {p:g}  CV MSE = {errors[C, p]:g}")


def _doubling(flags: Flags, solver: int, least: float) -> Iterator[float]:
    """All the way up: beside a column of large values, the weights can rest for many doublings and then move again."""
    C = min(flags.number("c", 0) or 2.0 ** math.floor(math.log2(least)), _LARGEST_C[solver])
    while _LARGEST_C[solver] >= C:
        yield C
        C *= 2

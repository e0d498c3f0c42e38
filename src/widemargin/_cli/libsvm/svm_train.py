"""`svm-train`."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.libsvm.folds import by_first_appearance, fold_count, folds_of, print_cross_validation
from widemargin._cli.libsvm.svm_log import training_log
from widemargin._cli.libsvm.svm_predict import LAPLACE, predictions
from widemargin._cli.output import check_outputs
from widemargin._core.errors import warn
from widemargin._core.types import Array, Floats, Indices, Matrix
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.parameters import check_parameters
from widemargin._estimators.svc import SVC
from widemargin._files.libsvm_model import KERNEL_PARAMETERS, KERNELS, MACHINES, LibsvmModel
from widemargin._files.libsvm_text import read_libsvm_data
from widemargin._operators.wide_rows import columns_at, used_columns

_PROBABILITY_FOLDS = 5


def svm_train(flags: Flags) -> None:
    data_path = Path(flags.files[0])
    model_path = Path(flags.files[1] if len(flags.files) > 1 else f"{data_path.name}.model")
    check_outputs([] if "v" in flags.values else [model_path], [data_path])
    data = read_libsvm_data(data_path)
    rows, y = data.by_index, data.y
    trainer = _Trainer(_estimator(flags, largest_index=rows.shape[1] - 1), flags, bool(flags.choice("b", 0, 2)))
    if is_classifier(trainer.estimator):
        for label in flags.class_weights.keys() - set(by_first_appearance(y)[0].tolist()):
            warn(f"class label {label} specified in weight is not found")
    elif trainer.calibrates and not is_regressor(trainer.estimator):
        raise ValueError("-b 1 is not implemented for the one-class machine.")
    if "v" not in flags.values:
        trainer.train(rows, y).write(model_path)
        return
    predicted = trainer.held_out_predictions(rows, y, fold_count(flags, len(y)))
    print_cross_validation(predicted, y, is_regressor(trainer.estimator))


def _estimator(flags: Flags, largest_index: int) -> Any:
    model = list(MACHINES.values())[flags.choice("s", 0, 5)]()
    kernel, tol = list(KERNELS.values())[flags.choice("t", 2, 5)], flags.number("e", 1e-3) / 100
    of_kernel = {
        "degree": int(flags.number("d", 3)),
        "gamma": flags.number("g", 0.0) or 1 / max(largest_index, 1),
        "coef0": flags.number("r", 0.0),
    }
    parameters = {
        "kernel": kernel,
        **{name: of_kernel[name] for name in KERNEL_PARAMETERS[kernel]},
        "C": flags.number("c", 1.0),
        "nu": flags.number("n", 0.5),
        "epsilon": flags.number("p", 0.1),
        "cache_size": flags.number("m", 2000),
        "shrinking": bool(flags.choice("h", 1, 2)),
        "tol": min(tol, 1e-6) if kernel == "linear" else tol,
    }
    return model.set_params(**{name: value for name, value in parameters.items() if hasattr(model, name)})


@dataclass(frozen=True)
class _Trainer:
    """Goes from a file's rows, in which column k holds index k, to a file's model."""

    estimator: Any
    flags: Flags
    calibrates: bool

    def train(self, rows: Matrix, y: Floats) -> LibsvmModel:
        model = clone(self.estimator)
        if is_classifier(model):
            return self._classifier(model.set_params(probability=self.calibrates), rows, y)
        stored, X = _fitted(model, rows, y)
        if stored.machine is OneClassSVM and model.nu == 1:  # All rows lie outside, so nothing bounds rho.
            stored = replace(stored, rho=np.array([np.inf]))
        if self.calibrates:
            errors = np.abs(replace(self, calibrates=False).held_out_predictions(rows, y, _PROBABILITY_FOLDS) - y)
            scale = errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean()
            self.flags.say(LAPLACE.format(scale))
            stored = replace(stored, prob_a=np.array([scale]))
        self.flags.say_all(training_log(model, X, y, stored.rho, None))
        return stored

    def _classifier(self, model: Any, rows: Matrix, y: Floats) -> LibsvmModel:
        labels, codes = by_first_appearance(y)
        weights = np.ones(len(labels))
        if isinstance(model, SVC):  # LIBSVM's nu-SVC has no class weights.
            weights[:] = [self.flags.class_weights.get(label, 1.0) for label in labels.tolist()]
            model.class_weight = dict(enumerate(weights.tolist()))
        if np.count_nonzero(weights) > 1:
            stored, X = _fitted(model, rows, codes)
        else:
            check_parameters(model, model._rules)
            stored, X = LibsvmModel.without_vectors(model), None
        stored = stored.with_weightless_classes(labels, weights > 0)
        if len(labels) == 1:
            self.flags.say("WARNING: training data in only one class.")
        else:
            self.flags.say_all(training_log(model, X, codes, stored.rho, weights))
        self.flags.say(f"Total nSV = {stored.counts.sum()}")
        return stored

    def held_out_predictions(self, rows: Matrix, y: Floats, count: int) -> Floats:
        if len(y) < 2:
            raise ValueError("Cross-validation needs at least two rows.")
        predicted = np.empty(len(y))
        for test in folds_of(y, min(count, len(y)), is_classifier(self.estimator)):
            train = np.delete(np.arange(len(y)), test)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The model is constant|Every row")  # A grid visits such corners.
                predicted[test] = predictions(self.train(rows[train], y[train]), rows[test], self.calibrates)[0]
        return predicted


def _fitted(model: Any, rows: Matrix, y: Array) -> tuple[LibsvmModel, Matrix]:
    """Also returns the matrix that was fitted. It has only the columns in use, so a huge index costs nothing."""
    if model.kernel == "precomputed":
        X = columns_at(rows, _serial_numbers(rows)).toarray()
        return replace(LibsvmModel.of(model.fit(X, y)), vectors=rows[:, :1][model.support_]), X
    columns = used_columns(rows)
    X = columns_at(rows, columns)
    return LibsvmModel.of(model.fit(X, y), columns), X


def _serial_numbers(rows: Matrix) -> Indices:
    serials = rows[:, :1].toarray().ravel()
    if serials.min() < 1 or serials.max() >= rows.shape[1] or (serials % 1).any():
        raise ValueError("With -t 4, each row must begin 0:serial, with a serial number from 1 to the largest index.")
    return serials.astype(np.intp)

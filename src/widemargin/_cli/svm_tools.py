"""`svm-train` and `svm-predict`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import KFold

import widemargin
from widemargin._cli.libsvm_flags import Flags
from widemargin._cli.output import check_outputs
from widemargin._errors import warn
from widemargin._files.libsvm_model import KERNELS, MACHINES, read_libsvm_model, write_libsvm_model
from widemargin._files.libsvm_text import LibsvmData, read_libsvm_data
from widemargin._files.streams import replacing
from widemargin._types import Array, Floats, Matrix

_LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\nz: "
    "Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)


def svm_train(flags: Flags) -> None:
    data_path = Path(flags.files[0])
    model_path = Path(flags.files[1] if len(flags.files) > 1 else f"{data_path.name}.model")
    check_outputs([] if "v" in flags.values else [model_path], [data_path])
    data = read_libsvm_data(data_path)
    model = _estimator(flags, largest_index=data.by_index.shape[1] - 1)
    X, y, labels = _square_kernel(data) if model.kernel == "precomputed" else data.by_index, data.y, np.zeros(0)
    if is_classifier(model):
        labels, y = _by_first_appearance(data.y)
        for label in flags.class_weights.keys() - set(labels.tolist()):
            warn(f"class label {label} specified in weight is not found")
        if isinstance(model, widemargin.SVC):  # LIBSVM's nu-SVC has no class weights.
            model.class_weight = {
                code: flags.class_weights.get(label, 1.0) for code, label in enumerate(labels.tolist())
            }
    if "v" in flags.values:
        if (folds := flags.number("v", 0)) < 2:
            raise ValueError("-v needs at least 2 folds.")
        predicted = _held_out_predictions(model, X, y, int(folds))
        if is_regressor(model):
            print(
                (
                    "Cross Validation Mean squared error = {:g}\nCross "
                    "Validation Squared correlation coefficient = {:g}"
                ).format(*_regression_figures(predicted, y))
            )
        else:
            print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")
        return
    laplace_scale = None
    if flags.choice("b", 0, 2):
        if is_regressor(model):
            errors = np.abs(_held_out_predictions(model, X, y, 5) - y)
            laplace_scale = float(errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean())
            flags.say(_LAPLACE.format(laplace_scale))
        elif is_classifier(model):
            model.probability = True
        else:
            raise ValueError("-b 1 is not implemented for the one-class machine.")
    model.fit(X, y)
    for proof, intercept in zip(model.certificates_, model.intercept_, strict=True):
        objective, rho = proof.primal if hasattr(model, "nu") and not is_regressor(model) else -proof.dual, -intercept
        flags.say(
            f"obj = {objective:f}, rho = {-rho if len(labels) == 2 else rho:f}, gap = {proof.gap:.1e} ({proof.status})"
        )
    flags.say(f"Total nSV = {len(model.support_)}")
    if is_classifier(model):
        model.classes_ = labels
    if model.kernel == "precomputed":
        model.support_ = _serial_numbers(data)[model.support_] - 1
    write_libsvm_model(model, model_path, 0, laplace_scale)


def _estimator(flags: Flags, largest_index: int) -> Any:
    model = getattr(widemargin, list(MACHINES.values())[flags.choice("s", 0, 5)])()
    kernel, tol = list(KERNELS.values())[flags.choice("t", 2, 5)], flags.number("e", 1e-3) / 100
    parameters = {"kernel": kernel, "degree": int(flags.number("d", 3)), "coef0": flags.number("r", 0.0)}
    parameters |= {"gamma": flags.number("g", 0.0) or 1 / max(largest_index, 1), "C": flags.number("c", 1.0)}
    parameters |= {
        "nu": flags.number("n", 0.5),
        "epsilon": flags.number("p", 0.1),
        "cache_size": flags.number("m", 2000),
    }
    parameters |= {"shrinking": bool(flags.choice("h", 1, 2)), "tol": min(tol, 1e-6) if kernel == "linear" else tol}
    return model.set_params(**{name: value for name, value in parameters.items() if hasattr(model, name)})


def _by_first_appearance(y: Floats) -> tuple[Array, Array]:
    """The labels in LIBSVM's order, and each row's position among them."""
    if (y % 1).any():
        raise ValueError(
            f"Class labels must be whole numbers, but one is {y[y % 1 != 0][0]:g}. For regression use -s 3."
        )
    labels, first_rows, codes = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first_rows)
    return labels[order], np.argsort(order)[codes]


def _serial_numbers(data: LibsvmData) -> Array:
    serials = data.by_index[:, 0].toarray().ravel()
    if serials.min() < 1 or serials.max() >= data.by_index.shape[1] or (serials % 1).any():
        raise ValueError("With -t 4, each row must begin 0:serial, with a serial number from 1 to the largest index.")
    return serials.astype(np.intp)


def _square_kernel(data: LibsvmData) -> Floats:
    return data.by_index[:, _serial_numbers(data)].toarray()


def _held_out_predictions(model: Any, X: Matrix, y: Array, count: int) -> Floats:
    count = min(count, len(y))
    if is_classifier(model):
        order = np.random.default_rng(0).permutation(len(y))
        order = order[np.argsort(y[order], kind="stable")]
        folds = [order[fold::count] for fold in range(count)]
    else:
        folds = [test for _, test in KFold(count, shuffle=True, random_state=0).split(y)]
    predicted = np.empty(len(y))
    for test in folds:
        weight = np.ones(len(y))
        weight[test] = 0
        if is_classifier(model) and len(rest := np.unique(y[weight > 0])) == 1:
            predicted[test] = rest[0]
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The model is constant|Every row")  # A grid search visits such corners.
            predicted[test] = clone(model).fit(X, y, sample_weight=weight).predict(X[test])
    return predicted


def _regression_figures(predicted: Floats, y: Floats) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        return float(np.mean((predicted - y) ** 2)), float(np.corrcoef(predicted, y)[0, 1] ** 2) if len(
            y
        ) > 1 else np.nan


def svm_predict(flags: Flags) -> None:
    data_path, model_path, output = map(Path, flags.files)
    check_outputs([output], [data_path, model_path])
    stored, data, wants_probabilities = (
        read_libsvm_model(model_path),
        read_libsvm_data(data_path),
        flags.choice("b", 0, 2),
    )
    if wants_probabilities and stored.prob_a is None:
        raise ValueError("The model has no probability estimates that we can use. Train it with -b 1.")
    first = int(stored.parameters["kernel"] == "precomputed")
    width = max(data.by_index.shape[1], stored.vectors.shape[1]) - first
    X, labels, head = data.matrix(first, width), stored.labels, ""
    if labels is None:
        predicted = stored.estimator(first, width).predict(X.toarray() if first else X).astype(np.float64)
        lines = [f"{value:.17g}" for value in predicted]
    elif len(labels) == 1:
        predicted, lines = np.full(X.shape[0], labels[0]), [str(labels[0])] * X.shape[0]
    else:
        scores = stored.estimator(first, width)._scores(X.toarray() if first else X) * (-1 if len(labels) == 2 else 1)
        shares = _probabilities(scores, stored) if wants_probabilities else _votes(scores, len(labels))
        predicted = labels[shares.argmax(axis=1)]
        lines = list(map(str, predicted))
        if wants_probabilities:
            head = f"labels {' '.join(map(str, labels))}\n"
            lines = [
                " ".join([label, *(f"{share:g}" for share in row)])
                for label, row in zip(lines, shares.tolist(), strict=True)
            ]
    with replacing(output) as file:
        file.write((head + "\n".join(lines) + "\n").encode())
    if stored.machine.endswith("SVR"):
        if wants_probabilities and stored.prob_a is not None:
            flags.say(_LAPLACE.format(stored.prob_a[0]))
        flags.say(
            "Mean squared error = {:g} (regression)\nSquared correlation coefficient = {:g} (regression)".format(
                *_regression_figures(predicted, data.y)
            )
        )
    else:
        right = int(np.sum(predicted == data.y))
        flags.say(f"Accuracy = {100 * right / len(lines):g}% ({right}/{len(lines)}) (classification)")


def _votes(scores: Floats, count: int) -> Floats:
    votes = np.zeros((len(scores), count))
    for column, (first, second) in enumerate(zip(*np.triu_indices(count, 1), strict=True)):
        votes[:, first] += scores[:, column] > 0
        votes[:, second] += scores[:, column] <= 0
    return votes


def _probabilities(scores: Floats, stored: Any) -> Floats:
    """Pairwise coupling by coordinate steps, stopped where LIBSVM stops, so that its digits come out."""
    count, pairwise = len(stored.labels), np.clip(expit(-(scores * stored.prob_a + stored.prob_b)), 1e-7, 1 - 1e-7)
    if count == 2:
        return np.hstack([pairwise, 1 - pairwise])
    first, second = np.triu_indices(count, 1)
    result = np.full((len(scores), count), 1 / count)
    for rows in np.array_split(np.arange(len(scores)), 1 + len(scores) * count**2 // 2**22):
        wins = np.zeros((len(rows), count, count))
        wins[:, first, second], wins[:, second, first] = pairwise[rows], 1 - pairwise[rows]
        system = -wins * wins.transpose(0, 2, 1)
        system[:, range(count), range(count)] = (wins**2).sum(axis=1)
        for _ in range(max(100, count)):
            image = np.einsum("nij,nj->ni", system, result[rows])
            is_open = np.abs(image - (image * result[rows]).sum(axis=1, keepdims=True)).max(axis=1) >= 0.005 / count
            rows, system, image, p = rows[is_open], system[is_open], image[is_open], result[rows[is_open]]
            if len(rows) == 0:
                break
            for code in range(count):
                step = ((image * p).sum(axis=1) - image[:, code]) / system[:, code, code]
                p[:, code] += step
                p, image = p / (1 + step[:, None]), (image + step[:, None] * system[:, code]) / (1 + step[:, None])
            result[rows] = p
    return result

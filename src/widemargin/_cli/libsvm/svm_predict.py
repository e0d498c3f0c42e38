"""`svm-predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.libsvm.results import say_figures, write_predictions
from widemargin._cli.output import check_outputs
from widemargin._core.types import Array, Floats, Matrix
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.svr import SVR, NuSVR
from widemargin._files.libsvm_model import LibsvmModel, read_libsvm_model
from widemargin._files.libsvm_text import read_libsvm_data
from widemargin._operators.wide_rows import columns_at, used_columns

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\nz: "
    "Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
)


def svm_predict(flags: Flags) -> None:
    data_path, model_path, output = map(Path, flags.files)
    check_outputs([output], [data_path, model_path])
    stored, data = read_libsvm_model(model_path), read_libsvm_data(data_path)
    wants_probabilities = bool(flags.choice("b", 0, 2))
    if stored.prob_a is None:
        if wants_probabilities:
            raise ValueError("The model has no probability estimates that we can use. Train it with -b 1.")
    elif not wants_probabilities:
        flags.say("Model supports probability estimates, but disabled in prediction.")
    elif stored.labels is None:
        flags.say(LAPLACE.format(stored.prob_a[0]))
    predicted, shares = predictions(stored, data.by_index, wants_probabilities)
    write_predictions(output, predicted, stored.labels, shares)
    say_figures(flags, predicted, data.y, stored.machine in (SVR, NuSVR), " (classification)")


def predictions(stored: LibsvmModel, rows: Matrix, by_probability: bool) -> tuple[Array, Floats | None]:
    """What LIBSVM predicts for rows in which column k holds index k, and any probabilities behind it."""
    scores = _scores(stored, rows)
    if stored.labels is None:
        return np.where(scores[:, 0] > 0, 1, -1) if stored.machine is OneClassSVM else scores[:, 0], None
    shares = _probabilities(scores, stored) if by_probability else _votes(scores, len(stored.labels))
    return stored.labels[shares.argmax(axis=1)], shares if by_probability else None


def _scores(stored: LibsvmModel, rows: Matrix) -> Floats:
    """The estimator sees only the columns in use, so a huge index costs nothing."""
    count = stored.vectors.shape[0]
    if count == 0:
        return np.tile(-stored.rho, (rows.shape[0], 1))
    if stored.parameters["kernel"] == "precomputed":
        X, vectors = (
            columns_at(rows, stored.serial_numbers).toarray(),
            sp.csr_matrix(np.arange(1.0, count + 1)[:, None]),
        )
    else:
        columns = used_columns(rows, stored.vectors)
        X, vectors = columns_at(rows, columns), columns_at(stored.vectors, columns)
    model = replace(stored, vectors=vectors, rho=np.zeros_like(stored.rho)).estimator(0, X.shape[1])
    return stored.sign * model._scores(X) - stored.rho


def _votes(scores: Floats, count: int) -> Floats:
    votes = np.zeros((len(scores), count))
    for column, (first, second) in enumerate(zip(*np.triu_indices(count, 1), strict=True)):
        votes[:, first] += scores[:, column] > 0
        votes[:, second] += scores[:, column] <= 0
    return votes


def _probabilities(scores: Floats, stored: Any) -> Floats:
    """Pairwise coupling by coordinate steps, stopped where LIBSVM stops, so that its digits come out."""
    with np.errstate(invalid="ignore"):  # An infinite score times a slope of 0 gets the least probability there too.
        pairwise = np.minimum(np.fmax(expit(-(scores * stored.prob_a + stored.prob_b)), 1e-7), 1 - 1e-7)
    if (count := len(stored.labels)) == 1:
        return np.ones((len(scores), 1))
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

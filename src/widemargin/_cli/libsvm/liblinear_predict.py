"""`liblinear-predict`."""

from pathlib import Path

import numpy as np
from scipy.special import log_expit, softmax

from widemargin._cli.libsvm.flags import Flags
from widemargin._cli.libsvm.results import say_figures, write_predictions
from widemargin._cli.output import check_outputs
from widemargin._core.types import Array, Floats, Matrix
from widemargin._estimators.linear_svm import LinearSVR
from widemargin._estimators.logistic import LogisticRegression
from widemargin._files.liblinear_model import LiblinearModel
from widemargin._files.libsvm_text import LibsvmData, read_libsvm_data


def liblinear_predict(flags: Flags) -> None:
    data_path, model_path, output = map(Path, flags.files)
    check_outputs([output], [data_path, model_path])
    stored, wants_probabilities = LiblinearModel.read(model_path), flags.choice("b", 0, 2)
    if wants_probabilities and stored.kind is not LogisticRegression:
        raise ValueError("Probability output is only supported for logistic regression: train with -s 0, 6 or 7.")
    data = read_rows(data_path)
    scores = scores_of(stored, data.matrix(1, stored.normals.shape[1]))
    predicted = predictions(stored, scores)
    write_predictions(
        output, predicted, stored.labels, softmax(log_expit(scores), axis=1) if wants_probabilities else None
    )
    say_figures(flags, predicted, data.y, stored.kind is LinearSVR)


def read_rows(path: Path) -> LibsvmData:
    data = read_libsvm_data(path)
    if data.first_index == 0:
        raise ValueError(
            f"{path} uses the index 0, but LIBLINEAR's features are numbered from 1. Add 1 to every index."
        )
    return data


def scores_of(stored: LiblinearModel, X: Matrix) -> Floats:
    """A column for each label, if there are labels."""
    scores = X @ stored.normals.T + stored.intercepts
    return scores[:, :1] * [1, -1] if stored.labels is not None and len(stored.labels) == 2 else scores


def predictions(stored: LiblinearModel, scores: Floats) -> Array:
    if stored.labels is None:
        return scores[:, 0] if stored.kind is LinearSVR else np.where(scores[:, 0] > 0, 1, -1)
    return stored.labels[1 * ~(scores[:, 0] > 0) if len(stored.labels) == 2 else scores.argmax(axis=1)]

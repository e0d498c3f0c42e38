"""LIBSVM's model files."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin._core.docstrings import documented
from widemargin._core.inputs import as_dense
from widemargin._core.streams import PathLike, replacing
from widemargin._core.types import Array, Floats, Indices, Mask, Matrix
from widemargin._estimators.one_class import OneClassSVM
from widemargin._estimators.svc import SVC, NuSVC
from widemargin._estimators.svr import SVR, NuSVR
from widemargin._files.libsvm_parser import MAX_INDEX
from widemargin._files.libsvm_text import feature_texts, parse_rows
from widemargin._files.model_header import Header
from widemargin._models.dual_table import pairs_of
from widemargin._models.links import Link
from widemargin._models.model import Model
from widemargin._operators.kernels.functions import Kernel
from widemargin._operators.wide_rows import columns_at, spread, used_columns

# In the order of the numbers that -s and -t take.
MACHINES: dict[str, Any] = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
KERNELS = {"linear": "linear", "polynomial": "poly", "rbf": "rbf", "sigmoid": "sigmoid", "precomputed": "precomputed"}
KERNEL_PARAMETERS = {
    "linear": (),
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "precomputed": (),
}
_WORDS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label"),
    *("probA", "probB", "prob_density_marks", "nr_sv"),
)
# Stands for an infinite rho in a classifier, which adds its scores up, in float32 too.
_DECISIVE = 1e30
# A linear model with more weights than this keeps only those of the columns in use.
_MAX_DENSE_WEIGHTS = 2**22


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    """A file's content, with its classes in its own order. Column k of `vectors` holds index k."""

    machine: Any
    parameters: dict[str, Any]
    labels: Array | None
    counts: Indices
    coefficients: Floats
    vectors: Matrix
    rho: Floats
    prob_a: Floats | None
    prob_b: Floats | None

    @classmethod
    def of(cls, model: Any, indices: Indices | None = None) -> "LibsvmModel":
        """A fitted estimator's content. Its columns have the given `indices`, or count from 1."""
        machine = _machine_of(model)
        check_is_fitted(model)
        fitted = model._model
        if model.kernel not in KERNELS.values() or fitted.landmarks is not None:
            raise ValueError(f"LIBSVM has only the exact kernels {', '.join(KERNELS)}.")
        if fitted.support_vectors is None and fitted.kernel is None:
            model = copy(model)
            model._model = fitted = _with_normals_as_vectors(fitted)
        if model.kernel == "precomputed":
            vectors = sp.csr_matrix(model.support_[:, None] + 1.0)
        elif indices is None:
            vectors = sp.hstack([sp.csr_matrix((len(model.support_), 1)), sp.csr_matrix(model.support_vectors_)], "csr")
        else:
            vectors = spread(model.support_vectors_, indices)
        labels = None if fitted.classes is None else Header.whole_labels(fitted.classes)
        sign, calibration = _sign(labels), fitted.calibration
        prob_a, prob_b = (None, None) if calibration is None else (-calibration[:, 0], -sign * calibration[:, 1])
        coefficients, rho = sign * as_dense(model.dual_coef_), -sign * model.intercept_
        return cls(machine, _parameters_of(model), labels, model.n_support_, coefficients, vectors, rho, prob_a, prob_b)

    @classmethod
    def without_vectors(cls, model: Any) -> "LibsvmModel":
        """An unfitted classifier's content, to which `with_weightless_classes` can add classes."""
        nothing, counts = np.zeros(0), np.zeros(0, dtype=np.intp)
        slopes, vectors = nothing if model.probability else None, sp.csr_matrix((0, 1))
        return cls(
            _machine_of(model),
            _parameters_of(model),
            counts,
            counts,
            np.zeros((0, 0)),
            vectors,
            nothing,
            slopes,
            slopes,
        )

    @property
    def sign(self) -> float:
        """What turns an estimator's scores into the file's."""
        return _sign(self.labels)

    @property
    def serial_numbers(self) -> Indices:
        """With a precomputed kernel, the support vectors' training rows, counted from 1."""
        return self.vectors[:, :1].toarray().ravel().astype(np.intp)

    def with_weightless_classes(self, labels: Array, has_weight: Mask) -> "LibsvmModel":
        """Make our classes those of `labels` that have weight. Any other loses each such pair by an infinite rho."""
        kept = np.flatnonzero(has_weight)
        counts = np.zeros(len(labels), dtype=np.intp)
        counts[kept[: len(self.counts)]] = self.counts
        own = np.repeat(np.arange(len(self.counts)), self.counts)
        coefficients = np.zeros((len(labels) - 1, len(own)))
        for row, values in enumerate(self.coefficients):
            other = row + (row >= own)
            coefficients[kept[other] - (other > own), np.arange(len(own))] = values
        first, second = (has_weight[side] for side in np.triu_indices(len(labels), 1))

        def by_pair(values: Floats, elsewhere: Floats | float) -> Floats:
            result = np.full(len(first), elsewhere)
            result[first & second] = values
            return result

        rho = by_pair(self.rho, np.select([first, second], [-np.inf, np.inf], 0.0))
        model = replace(self, labels=labels, counts=counts, coefficients=coefficients, rho=rho)
        if self.prob_a is None or self.prob_b is None:
            return model
        return replace(model, prob_a=by_pair(self.prob_a, -1.0), prob_b=by_pair(self.prob_b, 0.0))

    def with_ties_moved(self, towards: float) -> "LibsvmModel":
        """LIBSVM gives a score of 0 to a pair's later label, or the outside. We give it to the lesser, or the inside.

        Where the two disagree, move rho by its last digit: up to read a file, and down to write one.
        """
        disagree: Mask | bool = self.machine is OneClassSVM
        if self.labels is not None:
            first, second = np.triu_indices(len(self.labels), 1)
            disagree = self.labels[first] < self.labels[second]
        return replace(self, rho=np.where(disagree, np.nextafter(self.rho, towards), self.rho))

    def with_sorted_classes(self) -> "LibsvmModel":
        if self.labels is None:
            return self
        count, order = len(self.labels), np.argsort(self.labels)
        rank, own = np.argsort(order), np.repeat(np.arange(count), self.counts)
        coefficients, columns = np.empty_like(self.coefficients), np.arange(len(own))
        for row, values in enumerate(self.coefficients):
            other = row + (row >= own)
            sign = np.where((own < other) == (rank[own] < rank[other]), 1, -1)
            coefficients[rank[other] - (rank[other] > rank[own]), columns] = sign * values

        def by_pair(values: Floats, sign_if_swapped: int) -> Floats:
            square = np.zeros((count, count))
            square[np.triu_indices(count, 1)] = values
            return (square + sign_if_swapped * square.T)[np.ix_(order, order)][np.triu_indices(count, 1)]

        places = np.argsort(rank[own], kind="stable")
        model = replace(self, labels=self.labels[order], counts=self.counts[order], rho=by_pair(self.rho, -1))
        if self.prob_a is not None and self.prob_b is not None:
            model = replace(model, prob_a=by_pair(self.prob_a, 1), prob_b=by_pair(self.prob_b, -1))
        return replace(model, coefficients=coefficients[:, places], vectors=self.vectors[places])

    def estimator(self, first_index: int, width: int) -> Any:
        estimator, kernel = self.machine(**self.parameters), self.parameters["kernel"]
        sign, rho, rows = (
            self.sign,
            self.rho if self.labels is None else np.clip(self.rho, -_DECISIVE, _DECISIVE),
            self.vectors,
        )
        if kernel == "precomputed":
            support, vectors = self.serial_numbers - 1, np.empty((0, 0))
        else:
            support = np.arange(rows.shape[0])
            vectors = sp.csr_matrix((rows.data, rows.indices - first_index, rows.indptr), shape=(rows.shape[0], width))
        model = replace(
            estimator._model, intercepts=-sign * rho, classes=self.labels, multipliers=sign * self.coefficients
        )
        model = replace(model, support=support, support_counts=self.counts, support_vectors=vectors)
        if self.labels is not None and self.prob_a is not None and self.prob_b is not None:
            estimator.probability = True
            model = replace(model, link=Link.PLATT, calibration=np.column_stack([-self.prob_a, -sign * self.prob_b]))
        if kernel == "linear":
            columns = used_columns(vectors)
            rows = columns_at(vectors, columns)
            weights = spread(
                np.array([rows[places].T @ beta for places, beta in model.multipliers_by_task()]), columns, width
            )
            is_small = len(rho) * width <= max(_MAX_DENSE_WEIGHTS, 2 * weights.nnz)
            model = replace(model, weights=weights.toarray() if is_small else weights)
        else:
            gamma = self.parameters.get("gamma", 1.0)
            model = replace(
                model, kernel=Kernel(kernel, gamma, estimator.degree, estimator.coef0, is_sparse=width > 512)
            )
        estimator._model, estimator.n_features_in_ = model, width
        return estimator

    def write(self, path: PathLike) -> None:
        fields: dict[str, Any] = {
            "svm_type": _word_for(self.machine, MACHINES),
            "kernel_type": _word_for(self.parameters["kernel"], KERNELS),
            **{name: value for name, value in self.parameters.items() if name != "kernel"},
            "nr_class": 2 if self.labels is None else len(self.labels),
            "total_sv": self.vectors.shape[0],
            "rho": self.rho,
            "label": self.labels,
            "probA": self.prob_a,
            "probB": self.prob_b,
            "nr_sv": None if self.labels is None else self.counts,
        }
        with replacing(path) as file:
            file.write(Header.text({word: value for word, value in fields.items() if value is not None}, "SV").encode())
            for coefficients, row in zip(self.coefficients.T.tolist(), feature_texts(self.vectors, 0), strict=True):
                file.write(f"{' '.join(map(repr, coefficients))} {row} \n".encode())


def _with_normals_as_vectors(model: Model) -> Model:
    """A linear model that holds no rows. Each hyperplane's normal is a vector of its first class, with multiplier 1."""
    first, second = pairs_of(max(model.n_classes, 2))
    multipliers, places = np.zeros((second.max(), len(first))), np.arange(len(first))
    multipliers[second - 1, places] = 1
    counts = np.bincount(first, minlength=model.n_classes)
    return replace(model, support=places, multipliers=multipliers, support_counts=counts, support_vectors=model.normals)


def _sign(labels: Array | None) -> float:
    """Of two classes, our positive one is the second."""
    return -1.0 if labels is not None and len(labels) == 2 else 1.0


def _word_for(name: Any, words: dict[str, Any]) -> str:
    return next(word for word in words if words[word] == name)


def _machine_of(model: Any) -> Any:
    for kind in MACHINES.values():
        if isinstance(model, kind):
            return kind
    names = ", ".join(kind.__name__ for kind in MACHINES.values())
    raise ValueError(f"LIBSVM's format holds widemargin's {names}. Got {model!r}.")


def _parameters_of(model: Any) -> dict[str, Any]:
    values = {"degree": int(model.degree), "gamma": (model._model.kernel or model).gamma, "coef0": model.coef0}
    return {"kernel": model.kernel, **{name: values[name] for name in KERNEL_PARAMETERS[model.kernel]}}


def read_libsvm_model(path: PathLike) -> LibsvmModel:
    header = Header(path, _WORDS, "SV", "LIBSVM")
    machine, kernel = header.choice("svm_type", MACHINES), header.choice("kernel_type", KERNELS)
    parameters: dict[str, Any] = {"kernel": kernel}
    for name in KERNEL_PARAMETERS[kernel]:
        parameters[name] = header.count(name) if name == "degree" else float(header.numbers(name, 1)[0])
    if parameters.get("gamma", 0) < 0:
        raise header.fault("its gamma is negative")
    count, total, classifies = header.count("nr_class", 1), header.count("total_sv"), machine in (SVC, NuSVC)
    if not classifies and (count != 2 or header.fields.keys() & {"label", "nr_sv", "probB"}):
        raise header.fault("its header has classes, and its svm_type has none")
    labels = header.labels(count) if classifies else None
    counts = header.integers("nr_sv", count) if classifies else np.array([total])
    if not len(header.body) == total == counts.sum():
        raise header.fault(f"it announces {total} support vectors, {counts.sum()} by class, and has {len(header.body)}")
    pairs = count * (count - 1) // 2
    rho = header.numbers("rho", pairs, may_be_infinite=True)
    is_calibrated = machine is not OneClassSVM and header.fields.keys() & {"probA", "probB"}
    prob_a = header.numbers("probA", pairs) if is_calibrated else None
    prob_b = header.numbers("probB", pairs) if is_calibrated and classifies else None
    return LibsvmModel(machine, parameters, labels, counts, *_read_rows(header, count - 1, kernel), rho, prob_a, prob_b)


def _read_rows(header: Header, n_coefficients: int, kernel: str) -> tuple[Floats, Matrix]:
    split = [[*line.split(None, n_coefficients), ""] for line in header.body]
    coefficients = header.table([" ".join(parts[:n_coefficients]) for parts in split], n_coefficients).T
    if not split:
        return coefficients, sp.csr_matrix((0, 1))
    text = "".join(f"0 {parts[n_coefficients]}\n" for parts in split)
    if "#" in text or "q" in text:  # Data may have comments and query numbers, which the parser passes over.
        raise header.fault("a support vector holds more than index:value pairs")
    vectors = parse_rows(text, f"{header.path}, after SV")
    if kernel == "precomputed":
        serials = vectors[:, :1].toarray()
        if ((serials % 1 != 0) | (serials < 1) | (serials > MAX_INDEX)).any():
            raise header.fault("with a precomputed kernel, each support vector should be 0:serial")
    return coefficients, vectors


@documented
def import_libsvm(path: PathLike, *, n_features: int | None = None) -> Any:
    """Read a model file of LIBSVM's as a fitted estimator.

    The index 1 in the file is the first column, unless the file uses the index 0.

    Parameters
    ----------
    n_features : int or None
        The number of columns that the model is to take. None takes as many as the largest index in the file needs.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM
        A model that predicts. It has no `certificate_`, since the file holds neither C nor the training data.

    Examples
    --------
    >>> from widemargin import SVC, export_libsvm, import_libsvm
    >>> export_libsvm(SVC(C=10).fit([[0], [1], [3], [4]], [0, 0, 1, 1]), "rbf.model")
    >>> import_libsvm("rbf.model").predict([[3.5]]).tolist()
    [1]
    """
    model = read_libsvm_model(path).with_ties_moved(np.inf).with_sorted_classes()
    if model.labels is not None and len(model.labels) < 2:
        raise ValueError(f"{path} was trained on one class, so it is no classifier.")
    first_index = int(model.vectors.indices.min(initial=1) > 0)
    is_precomputed = model.parameters["kernel"] == "precomputed"
    needed = int(model.serial_numbers.max(initial=0)) if is_precomputed else model.vectors.shape[1] - first_index
    if n_features is not None and n_features < needed:
        raise ValueError(f"{path} uses {needed} features, more than n_features={n_features}.")
    return model.estimator(first_index, n_features or max(needed, 1))


@documented
def export_libsvm(model: Any, path: PathLike) -> None:
    """Write a fitted model as a file for LIBSVM's `svm-predict`. The first column gets the index 1.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        The fitted model. Its kernel must be one that LIBSVM has, and its class labels whole numbers.

    Examples
    --------
    >>> from pathlib import Path
    >>> from widemargin import SVC, export_libsvm
    >>> export_libsvm(SVC(C=10).fit([[0], [1], [3], [4]], [0, 0, 1, 1]), "rbf.model")
    >>> Path("rbf.model").read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type rbf']
    """
    LibsvmModel.of(model).with_ties_moved(-np.inf).write(path)

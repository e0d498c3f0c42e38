"""LIBSVM's model files."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin._files.libsvm_text import feature_texts, parse_rows
from widemargin._files.model_header import Header
from widemargin._files.streams import PathLike, replacing
from widemargin._inputs import as_dense
from widemargin._kernels.functions import Kernel
from widemargin._types import Array, Floats, Indices, Matrix

# In the order of the numbers that -s and -t take.
MACHINES = {"c_svc": "SVC", "nu_svc": "NuSVC", "one_class": "OneClassSVM", "epsilon_svr": "SVR", "nu_svr": "NuSVR"}
KERNELS = {"linear": "linear", "polynomial": "poly", "rbf": "rbf", "sigmoid": "sigmoid", "precomputed": "precomputed"}


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    """A file's content, with its classes in its own order. Column k of `vectors` holds index k."""

    machine: str
    parameters: dict[str, Any]
    labels: Array | None
    counts: Indices
    coefficients: Floats
    vectors: Matrix
    rho: Floats
    prob_a: Floats | None
    prob_b: Floats | None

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
        model, kernel = getattr(widemargin, self.machine)(**self.parameters), self.parameters["kernel"]
        sign = -1.0 if self.labels is not None and len(self.labels) == 2 else 1.0  # Our positive class is the second.
        model.dual_coef_, model.intercept_, model.n_support_ = sign * self.coefficients, -sign * self.rho, self.counts
        model.n_features_in_, model.support_, model._gamma = (
            width,
            np.arange(self.counts.sum()),
            self.parameters.get("gamma", 1.0),
        )
        if kernel == "precomputed":
            model.support_, model._support_rows = (
                self.vectors[:, 0].toarray().ravel().astype(np.intp) - 1,
                np.empty((0, 0)),
            )
            if not 0 <= model.support_.min(initial=0) <= model.support_.max(initial=0) < width:
                raise ValueError(f"The model refers to training rows beyond the {width} kernel columns given.")
        else:
            vectors = self.vectors[:, first_index:]
            model._support_rows = sp.csr_matrix(
                (vectors.data, vectors.indices, vectors.indptr), shape=(vectors.shape[0], width)
            )
        if self.labels is not None:
            model.classes_, model._calibration = self.labels, None
            if self.prob_a is not None and self.prob_b is not None:
                model.probability, model._calibration = True, np.column_stack([-self.prob_a, -sign * self.prob_b])
        model._kernel = None
        if kernel == "linear":
            model.coef_ = np.array([model._support_rows[places].T @ beta for places, beta in model._multipliers()])
        else:
            model._kernel = Kernel(kernel, model._gamma, model.degree, model.coef0, is_sparse=width > 512)
        return model


def read_libsvm_model(path: PathLike) -> LibsvmModel:
    header = Header(path, "SV", "LIBSVM")
    machine, kernel = header.choice("svm_type", MACHINES), header.choice("kernel_type", KERNELS)
    parameters: dict[str, Any] = {"kernel": kernel}
    for name in {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}.get(
        kernel, ()
    ):
        parameters[name] = header.count(name) if name == "degree" else float(header.numbers(name, 1)[0])
    count, total, classifies = header.count("nr_class"), header.count("total_sv"), machine.endswith("SVC")
    pairs, lines = count * (count - 1) // 2, header.body
    counts = header.numbers("nr_sv", count).astype(np.intp) if classifies else np.array([total])
    if not len(lines) == total == counts.sum() or counts.min(initial=0) < 0 or count < 1:
        raise header.fault(f"it announces {total} support vectors, and has {len(lines)}")
    split = [[*line.split(None, count - 1), ""] for line in lines]
    coefficients = header.table([" ".join(parts[: count - 1]) for parts in split], count - 1).T
    vectors = (
        parse_rows("".join(f"0 {parts[count - 1]}\n" for parts in split), f"{path}, after SV")
        if total
        else sp.csr_matrix((0, 1))
    )
    labels = header.numbers("label", count).astype(np.int64) if classifies else None
    prob_a, prob_b = (header.numbers(name, pairs) if name in header.fields else None for name in ("probA", "probB"))
    return LibsvmModel(
        machine, parameters, labels, counts, coefficients, vectors, header.numbers("rho", pairs), prob_a, prob_b
    )


def import_libsvm(path: PathLike, *, n_features: int | None = None) -> Any:
    """Read a LIBSVM model as an estimator that predicts. It has no certificate, since the file does not hold C.

    Index 1 is the first column, unless the file uses index 0. `n_features` defaults to the largest index used.
    """
    model = read_libsvm_model(path).with_sorted_classes()
    if model.labels is not None and len(model.labels) < 2:
        raise ValueError(f"{path} was trained on one class, so it is no classifier.")
    first_index = int(model.vectors.indices.min(initial=1) > 0)
    needed = (
        int(model.vectors.max())
        if model.parameters["kernel"] == "precomputed"
        else model.vectors.shape[1] - first_index
    )
    if n_features is not None and n_features < needed:
        raise ValueError(f"{path} uses {needed} features, more than n_features={n_features}.")
    return model.estimator(first_index, n_features or needed)


def export_libsvm(model: Any, path: PathLike) -> None:
    """Write a fitted `SVC`, `NuSVC`, `SVR`, `NuSVR` or `OneClassSVM` for LIBSVM. The first column is index 1."""
    write_libsvm_model(model, path, first_index=1)


def write_libsvm_model(model: Any, path: PathLike, first_index: int, laplace_scale: float | None = None) -> None:
    machine = next((word for word, name in MACHINES.items() if isinstance(model, getattr(widemargin, name))), None)
    if machine is None:
        raise ValueError(f"LIBSVM's format holds widemargin's {', '.join(MACHINES.values())}. Got {model!r}.")
    check_is_fitted(model)
    kernel = next((word for word, name in KERNELS.items() if model.kernel == name), None)
    if kernel is None or getattr(model, "n_components", None):
        raise ValueError(f"LIBSVM has only the exact kernels {', '.join(KERNELS.values())}.")
    if model._support_rows is None:
        raise ValueError("LIBSVM's format needs the support vectors, which a fit on blocks does not keep.")
    classes = getattr(model, "classes_", None)
    sign = -1.0 if classes is not None and len(classes) == 2 else 1.0
    fields: dict[str, Any] = {"svm_type": machine, "kernel_type": kernel}
    fields |= {"degree": model.degree} if kernel == "polynomial" else {}
    fields |= {"gamma": model._gamma} if kernel in ("polynomial", "rbf", "sigmoid") else {}
    fields |= {"coef0": model.coef0} if kernel in ("polynomial", "sigmoid") else {}
    fields |= {
        "nr_class": 2 if classes is None else len(classes),
        "total_sv": len(model.support_),
        "rho": -sign * model.intercept_,
    }
    if classes is not None:
        fields["label"] = Header.whole_labels(classes)
        if model._calibration is not None:
            fields |= {"probA": -model._calibration[:, 0], "probB": -sign * model._calibration[:, 1]}
        fields["nr_sv"] = model.n_support_
    elif laplace_scale is not None:
        fields["probA"] = laplace_scale
    rows = (
        (f"0:{row + 1}" for row in model.support_)
        if kernel == "precomputed"
        else feature_texts(model.support_vectors_, first_index)
    )
    with replacing(path) as file:
        file.write(Header.text(fields, "SV").encode())
        for coefficients, row in zip((sign * as_dense(model.dual_coef_).T).tolist(), rows, strict=True):
            file.write(f"{' '.join(map(repr, coefficients))} {row} \n".encode())

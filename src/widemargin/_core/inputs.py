"""Checks on the caller's data. Compiled loops trust what passes here."""

import sys
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin._core.types import Array, Floats, Indices, Mask, Matrix

# Types that are used as they come. Any other is converted to the first.
NUMERIC_TYPES = [np.dtype(code) for code in ("f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")]


def single_spacing(values: Floats) -> Floats:
    """The typical step between values in each column that was rounded to float32, and zero in any other.

    The values tell, since a frame of mixed types arrives as float64: all fit float32, and some need its last bit.
    """
    with np.errstate(all="ignore"):
        single = values.astype(np.float32)
        is_rounded = (single == values).all(axis=0) & (single.view(np.uint32) & 1).any(axis=0)
        return np.where(is_rounded, np.sqrt(np.mean(np.spacing(single).astype(np.float64) ** 2, axis=0)), 0.0)


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def from_tensor(value: Any, name: str = "X") -> Any:
    """A PyTorch tensor's numbers, in place unless they have 16 bits or fewer. Anything else stays as it is."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not issubclass(type(value), getattr(torch, "Tensor", ())):
        return value
    if value.device.type != "cpu":
        raise ValueError(f"{name} is a tensor on the device {str(value.device)!r}. Bring it over with {name}.cpu().")
    if value.layout != torch.strided:
        raise ValueError(f"{name} is a sparse tensor. Give a SciPy sparse matrix, or {name}.to_dense().")
    value = value.detach()
    return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()


def sound_sparse(X: Matrix, name: str = "X") -> Matrix:
    """Return a sparse matrix as CSR with sorted, distinct columns in each row, and a tensor as an array."""
    if not sp.issparse(X := from_tensor(X, name)):
        return X
    if X.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, but this sparse array has {X.ndim}.")
    if X.format in ("csr", "csc") and (fault := _structure_fault(X)):
        raise ValueError(f"{name} is a broken {X.format.upper()} matrix: {fault}.")
    X = X.tocsr()
    # A matrix caches whether it is canonical, and an edit in place leaves that stale. So ask a fresh wrapper.
    fresh = type(X)(X.shape, dtype=X.dtype)
    fresh.data, fresh.indices, fresh.indptr = X.data[: X.nnz], X.indices[: X.nnz], X.indptr
    if not fresh.has_canonical_format:
        fresh = fresh.copy()
        fresh.sum_duplicates()
    return fresh


def _structure_fault(X: Matrix) -> str | None:
    major, minor = X.shape if X.format == "csr" else X.shape[::-1]
    if X.indptr.dtype.kind not in "iu" or X.indices.dtype.kind not in "iu":
        return "indices and indptr must be integers"
    if X.indptr.shape != (major + 1,):
        return f"indptr has {X.indptr.size} entries, where {major + 1} are needed"
    if X.indptr[0] != 0 or (X.indptr[1:] < X.indptr[:-1]).any():
        return "indptr must start at 0 and never decrease"
    if X.data.ndim != 1 or X.data.shape != X.indices.shape or X.indptr[-1] > len(X.indices):
        return f"indptr ends at {X.indptr[-1]}, but there are {X.indices.size} indices and {X.data.size} values"
    used = X.indices[: X.indptr[-1]]  # Read as unsigned, a negative one is past any limit.
    if len(used) and used.view(used.dtype.str.replace("i", "u")).max() >= min(minor, np.iinfo(used.dtype).max + 1):
        return f"its indices run from {used.min()} to {used.max()}, outside the range 0 to {minor - 1}"
    return None


def describe_bad_row(X: Matrix, row: int) -> str:
    """Say which value made a row's length come out as NaN or infinity."""
    columns, values = (X[[row]].indices, X[[row]].data) if sp.issparse(X) else (np.arange(X.shape[1]), X[row])
    worst = np.argmax(np.abs(values))  # NaN counts as the largest.
    place = f"row {row}, column {columns[worst]}"
    if np.isnan(values[worst]):
        return f"Input X contains NaN at {place}. Impute missing values, or drop their rows."
    if np.isinf(values[worst]):
        return f"Input X contains infinity at {place}."
    return f"Input X contains {values[worst]:.3g} at {place}, which is too large to square in float64. Rescale it."


def row_weights(sample_weight: Any, n_rows: int, may_be_empty: bool = False) -> Floats:
    """One finite weight per row, none negative and, unless `may_be_empty`, some positive."""
    if sample_weight is None:
        return np.ones(n_rows)
    weight = np.array(from_tensor(sample_weight, "sample_weight"), dtype=np.float64)
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if not np.isfinite(weight).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weight.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weight.argmin()}. Give weight 0 to leave a row out.")
    if not (may_be_empty or weight.any()):
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    return weight


def label_signs(y: Any, n_rows: int) -> Floats:
    """-1 for the lesser of two labels and +1 for the greater. Labels that are signs already may be all alike."""
    labels: Array = np.asarray(y)
    if labels.shape != (n_rows,):
        raise ValueError(f"y has shape {labels.shape}, but X has {n_rows} rows.")
    classes = np.unique(labels)
    if (classes != classes).any():
        raise ValueError("Input y contains NaN.")
    if len(classes) == 2:
        return np.where(labels == classes[1], 1.0, -1.0)
    if set(classes.tolist()) <= {-1, 1}:
        return labels.astype(np.float64)
    raise ValueError(f"y must hold two classes, or only -1 and +1, but it holds {len(classes)}.")


def is_label_matrix(y: Any) -> bool:
    """Whether y has two or more columns. A single column is a vector."""
    try:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    except ValueError:
        raise ValueError(
            "The rows of y differ in length. Lists of labels need to become a 0/1 matrix first, as by "
            "scikit-learn's MultiLabelBinarizer."
        ) from None
    return len(shape) == 2 and shape[1] > 1


def label_matrix(y: Any, n_rows: int) -> Matrix:
    """A 0/1 matrix as booleans. A sparse one stays sparse, as CSR that stores only its ones."""
    if hasattr(y, "sparse"):  # A data frame of sparse columns.
        y = y.sparse.to_coo() if all(kind.fill_value == 0 for kind in y.dtypes) else y.sparse.to_dense()
    Y: Matrix = sound_sparse(y, "y") if sp.issparse(y) else np.asarray(y)
    if Y.shape[0] != n_rows:
        raise ValueError(f"y has shape {Y.shape}, but X has {n_rows} rows.")
    values = Y.data if sp.issparse(Y) else Y
    if values.dtype != bool and (is_other := ~_is_zero_or_one(values)).any():
        place = int(is_other.argmax())
        row, column = (
            (np.searchsorted(Y.indptr, place, "right") - 1, Y.indices[place])
            if sp.issparse(Y)
            else divmod(place, Y.shape[1])
        )
        raise ValueError(
            f"A y of several columns must hold only 0 and 1, with a column for each label, but row {row}, "
            f"column {column} holds {values.item(place)!r}."
        )
    return Y != 0 if sp.issparse(Y) else Y.astype(bool, copy=False)


def _is_zero_or_one(values: Array) -> Mask:
    if values.dtype.kind in "iuf":
        return (values == 0) | (values == 1)
    return np.vectorize(lambda value: isinstance(value, Real | np.bool_) and value in (0, 1), otypes=[bool])(values)


def encode_labels(y: Array) -> tuple[Array, Indices]:
    """The distinct labels in order, and each row's position among them."""
    if y.dtype.kind in "biuf":
        least, greatest = y.min(), y.max()
        is_greatest = y == greatest
        if least != greatest and least % 1 == greatest % 1 == 0 and (is_greatest | (y == least)).all():
            return np.array([least, greatest]), is_greatest.astype(np.intp)  # Two classes need no sort.
        if y.dtype.kind == "i" and least == 0 and greatest < len(y) and np.bincount(y).all():
            return np.arange(int(greatest) + 1, dtype=y.dtype), y.astype(np.intp)  # Nor do classes that are numbered.
    if y.dtype.kind not in "biuU":
        from sklearn.utils.multiclass import check_classification_targets  # Slow to import, and rarely needed.

        check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def class_weights(
    class_weight: Mapping[Any, float] | str | None, classes: Array, totals: Array, absent: Collection[Any] = ()
) -> Floats:
    """A weight for each class. `absent` labels are in y too, but only on rows without weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        return totals.sum() / (len(classes) * totals)
    keys = [_key_of(label, class_weight) for label in classes.tolist()]
    unknown = class_weight.keys() - {*keys, *(_key_of(label, class_weight) for label in absent)}
    # A fold may lack a class. So a label is taken for a mistake only while some class has no weight.
    if unknown and any(key not in class_weight for key in keys):
        named = [key for key in class_weight if key in unknown]
        raise ValueError(f"class_weight names {named}, but the classes are {classes.tolist()}.")
    weights = np.array([class_weight.get(key, 1.0) for key in keys], dtype=np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers that are not negative. Got {class_weight!r}.")
    return weights


def _key_of(label: Any, class_weight: Mapping[Any, float]) -> Any:
    """As in scikit-learn, the key 1 also names the label "1"."""
    if isinstance(label, str) and label not in class_weight:
        with suppress(ValueError):
            return int(label)
    return label


def folded(text: str) -> str:
    """A key under which spellings agree that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()

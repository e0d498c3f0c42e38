"""From what the caller passes to checked data. These also set or check `n_features_in_` and `feature_names_in_`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, OutlierMixin
from sklearn.utils.validation import validate_data

from widemargin._core.inputs import NUMERIC_TYPES, from_tensor, is_label_matrix, label_matrix, row_weights, sound_sparse
from widemargin._core.threads import thread_count
from widemargin._core.types import Matrix
from widemargin._estimators.parameters import wants_probabilities
from widemargin._fitting.blocks import in_slices
from widemargin._fitting.training import TrainingSet
from widemargin._operators.blocks.block_set import BlockSet
from widemargin._operators.blocks.sources import DaskSource, Source, is_dask

_NEEDS_MEMORY = (
    "This {} needs its rows in memory. On Dask, use a linear SVC or SVR, or one with n_components, "
    "or LinearSVC, LinearSVR, LogisticRegression, or LinearDiscriminantAnalysis. "
    "multi_class='crammer_singer' and penalty='firth' are not among them."
)
_NEEDS_VECTOR = (
    "y should be a 1d array for {}, but it has several columns. For a 0/1 matrix of labels, use LinearSVC or "
    "LogisticRegression, or wrap this model in scikit-learn's OneVsRestClassifier."
)
# On fewer rows than this, scikit-learn's validation takes longer than the prediction.
_FEW_ROWS = 100
_MOST_NAMED = 20


def validated(estimator: Any, X: Matrix, *targets: Any, **options: Any) -> Any:
    """scikit-learn's validation, which would quote a frame's text without naming its column."""
    try:
        return validate_data(estimator, sound_sparse(X), *(from_tensor(y, "y") for y in targets), **options)
    except (ValueError, TypeError) as error:
        names = [name for name in getattr(X, "columns", ()) if not _is_numeric(X[name])]
        if not names or "feature names" in str(error):
            raise
    raise ValueError(
        f"Column {names[0]!r} of X holds text or categories, and {type(estimator).__name__} needs numbers. "
        "Encode it first: make_pipeline(make_column_transformer((OneHotEncoder(handle_unknown='ignore'), "
        f"{names[:_MOST_NAMED]}), remainder='passthrough'), model)"
    )


def _is_numeric(column: Any) -> bool:
    values = np.asarray(column)
    for cell in values.flat if values.dtype.kind in "OUST" else ():
        try:
            float(cell)
        except ValueError:
            return False
        except TypeError:  # A gap, or something that is no text.
            continue
    return True


def weighted_rows(estimator: Any, X: Matrix, y: Any, sample_weight: Any, reset: bool = True) -> TrainingSet:
    if is_dask(X):
        raise ValueError(_NEEDS_MEMORY.format(type(estimator).__name__))
    X, y = from_tensor(X), from_tensor(y, "y")
    options = {"reset": reset, "accept_sparse": "csr", "dtype": NUMERIC_TYPES, "ensure_all_finite": False}
    is_plain = _is_plain(estimator, X) or _is_plain_sparse(estimator, X)
    is_plain = is_plain and (reset or X.shape[1] == vars(estimator).get("n_features_in_"))
    y = np.zeros(X.shape[0]) if is_plain and isinstance(estimator, OutlierMixin) else y
    has_plain_y = type(y) is np.ndarray and y.dtype.kind in "biuf" and np.isfinite(y).all()
    if is_plain and has_plain_y and y.shape == X.shape[:1]:
        X, estimator.n_features_in_ = sound_sparse(X), X.shape[1]
    elif isinstance(estimator, OutlierMixin):
        X = validated(estimator, X, **options)
        y = np.zeros(X.shape[0])
    elif isinstance(estimator, ClassifierMixin) and is_label_matrix(y):
        if not estimator._takes_labels:
            raise ValueError(_NEEDS_VECTOR.format(type(estimator).__name__))
        X = validated(estimator, X, **options)
        y = label_matrix(y, X.shape[0])
    else:
        X, y = validated(estimator, X, y, **options)
    if not isinstance(estimator, ClassifierMixin):
        y = np.ascontiguousarray(y, dtype=np.float64)
        if not np.abs(y).max() < 1e140:
            raise ValueError("Input y contains NaN, infinity, or a value too large to square in float64.")
    weight = row_weights(sample_weight, y.shape[0])
    return TrainingSet.of(X, y, weight, thread_count(estimator.n_jobs), estimator._centres_now(X))


def block_set(estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> BlockSet:
    if wants_probabilities(estimator):
        raise ValueError("probability=True needs the rows in memory.")
    if not estimator._fits_by_blocks:
        raise ValueError(_NEEDS_MEMORY.format(type(estimator).__name__))
    if isinstance(estimator, ClassifierMixin) and _has_columns(y):
        raise ValueError("A y with a column for each of many labels needs the rows in memory, and not on Dask.")
    if isinstance(estimator, OutlierMixin):  # Any numbers serve as targets.
        y = X.iloc[:, 0] if hasattr(X, "iloc") else X[:, 0]
    if is_dask(X) and y is not None:
        source = block_source(estimator, X, y, sample_weight)
    else:
        X, y = validated(estimator, X, y, accept_sparse="csr", dtype="numeric", ensure_all_finite=False)
        threads = 1 if callable(vars(estimator).get("kernel")) else thread_count(estimator.n_jobs)
        weight = None if sample_weight is None else row_weights(sample_weight, len(y))
        source = in_slices(X, y, weight, threads, estimator._budget.cache_bytes)
    classifies, class_weight = isinstance(estimator, ClassifierMixin), vars(estimator).get("class_weight")
    return BlockSet.of(source, classifies, class_weight, estimator._centres_rows)


def block_source(estimator: Any, X: Matrix, y: Any, sample_weight: Any) -> Source:
    source = DaskSource(X, y, sample_weight)
    estimator.n_features_in_ = source.n_columns
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in getattr(X, "columns", [None])):
        estimator.feature_names_in_ = np.array(X.columns, dtype=object)
    return source


def _has_columns(y: Any) -> bool:
    """A Dask frame's shape would have to be computed."""
    return len(y.columns) > 1 if hasattr(y, "columns") else is_label_matrix(y)


def rows_to_predict(estimator: Any, X: Matrix) -> Matrix:
    width = vars(estimator).get("n_features_in_")
    if _is_plain(estimator, X) and X.shape[1] == width and len(X) < _FEW_ROWS and np.isfinite(X).all():
        return X
    X = sound_sparse(X)
    if _is_plain_sparse(estimator, X) and X.shape[1] == width and X.shape[0] < _FEW_ROWS and np.isfinite(X.data).all():
        return X
    return validated(estimator, X, reset=False, accept_sparse="csr", dtype=NUMERIC_TYPES)


def _is_plain(estimator: Any, X: Matrix) -> bool:
    """Whether scikit-learn's validation, which takes longer than a small fit, would hand X back as it is."""
    is_array = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in NUMERIC_TYPES
    return is_array and "feature_names_in_" not in vars(estimator)


def _is_plain_sparse(estimator: Any, X: Matrix) -> bool:
    is_csr = type(X) in (sp.csr_matrix, sp.csr_array) and X.ndim == 2 and min(X.shape) > 0 and X.dtype in NUMERIC_TYPES
    return is_csr and "feature_names_in_" not in vars(estimator)

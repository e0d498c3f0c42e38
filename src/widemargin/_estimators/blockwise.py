"""Predicting block by block: lazily on Dask, and in slices on a memory map whose type needs converting."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast
from uuid import uuid4

import numpy as np

from widemargin._blocks.sources import is_dask, whole_rows
from widemargin._inputs import NUMERIC_TYPES
from widemargin._threads import slices_of
from widemargin._types import Array, Matrix

Method = TypeVar("Method", bound=Callable[..., Any])


def needs_converting(X: Matrix) -> bool:
    """Whether X is a memory map that compiled loops cannot read where it lies, such as one of float16."""
    return (
        isinstance(X, np.memmap)
        and X.ndim == 2
        and X.size > 0
        and X.dtype.kind in "iuf"
        and X.dtype not in NUMERIC_TYPES
    )


def blockwise(method: Method) -> Method:
    @wraps(method)
    def wrapper(self: Any, X: Matrix) -> Any:
        if needs_converting(X):
            return np.concatenate([method(self, X[part]) for part in slices_of(len(X), 2**20 // X.shape[1])])
        if not is_dask(X):
            return method(self, X)
        X = whole_rows(X if hasattr(X, "chunks") else _frame_as_array(self, X))
        nothing = _on_rows(self, method.__name__, np.zeros((1, X.shape[1])))[:0]
        chunks = (X.chunks[0], *((size,) for size in nothing.shape[1:]))
        shape = {"drop_axis": 1} if nothing.ndim == 1 else {}
        apply, name = partial(_on_block, self, method.__name__, nothing), f"{method.__name__}-{uuid4().hex}"
        return X.map_blocks(apply, chunks=chunks, meta=nothing, name=name, **shape)

    return cast(Method, wrapper)


def _frame_as_array(model: Any, frame: Any) -> Any:
    names = getattr(model, "feature_names_in_", None)
    if names is not None and list(frame.columns) != list(names):
        raise ValueError(f"The feature names should match those that were passed during fit: {list(names)}.")
    return frame.astype(np.float64).to_dask_array()


def _on_rows(model: Any, name: str, rows: Array) -> Array:
    nameless = object.__new__(type(model))  # The names were checked once, on the whole frame.
    vars(nameless).update((key, value) for key, value in vars(model).items() if key != "feature_names_in_")
    return getattr(nameless, name)(rows)


def _on_block(model: Any, name: str, nothing: Array, rows: Array) -> Array:
    return _on_rows(model, name, rows) if rows.shape[0] else nothing

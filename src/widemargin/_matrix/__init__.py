"""The data, as solvers see it: a few products and a way to take rows, whatever the storage."""

from widemargin._matrix.dense import DenseRows
from widemargin._matrix.rows import Rows
from widemargin._matrix.sparse import SparseRows
from widemargin._types import Matrix

__all__ = ["Rows", "as_rows"]


def as_rows(X: Matrix, threads: int = 1) -> Rows:
    """View a checked array or CSR matrix as rows. The view cannot write to it."""
    return SparseRows.of(X, threads) if hasattr(X, "indptr") else DenseRows.of(X, threads)

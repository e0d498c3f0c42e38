"""Nyström's approximation: the kernel's values against a few landmark rows, whitened, serve as features."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from widemargin._blocks.training import Block, BlockSet
from widemargin._kernels.functions import Kernel
from widemargin._kernels.tiles import Columns
from widemargin._threads import lazy
from widemargin._types import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Landmarks:
    kernel: Kernel
    rows: Floats

    @lazy
    def _columns(self) -> Columns:
        return Columns(self.kernel, self.kernel.points(self.rows, np.arange(len(self.rows))), 1)

    def __call__(self, X: Matrix) -> Floats:
        """The kernel's values for each row and each landmark."""
        return self._columns.matrix(self.kernel.points(X, np.arange(X.shape[0])))

    def basis(self) -> Floats:
        """The matrix that turns values into features whose inner products are the approximate kernel."""
        values, vectors = np.linalg.eigh(self(self.rows))
        kept = values > 1e-10 * max(values[-1], 1e-300)
        if not kept.any():
            raise ValueError("The kernel is zero or negative on the landmark rows, so it cannot be approximated.")
        return vectors[:, kept] / np.sqrt(values[kept])


def _candidates(count: int, n_rows: int, seed: int, block: Block) -> tuple[Floats, Floats]:
    # Keys depend on a row's number alone, so the choice is the same for any partitioning.
    keys = (block.ids.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    keys = ((keys ^ keys >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)) / 2.0**64
    chosen = np.flatnonzero(keys < (2 * count + 50) / n_rows)
    return keys[chosen], block.rows.take(chosen).to_dense() + block.rows.shift


def _itself(block: Block) -> Block:
    return block


def random_rows(data: BlockSet, count: int, seed: int) -> Floats:
    keys, rows = zip(*data.each(_itself, partial(_candidates, count, int(data.counts.sum()), seed)), strict=True)
    return np.concatenate(rows)[np.argsort(np.concatenate(keys))[:count]]

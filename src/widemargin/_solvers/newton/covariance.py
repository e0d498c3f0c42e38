"""A cheap model of the Hessian of many hyperplanes.

Each has its own total curvature, and its own centre: the mean of the rows under that curvature. What is left to model
is how the rows spread about the centres.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from widemargin._core.threads import by_rows, in_parallel, slices_of
from widemargin._core.types import Array, Floats, Indices
from widemargin._operators import Operator
from widemargin._problems.penalty import Penalty
from widemargin._solvers.linalg.hessian_system import scale_about

# The diagonal counts only for this share: on text, most eigenvalues equal the ridge and should stay together.
_SHARE_OF_DIAGONAL = 0.1
# A hyperplane is taken to have at least this share of the curvature that it had before. A hinge's can vanish at once.
_LEAST_MASS = 1e-3
# In a hyperplane's own covariance, that of all counts as so many samples for each column. It fills what they miss.
_PRIOR = 0.5
_SAMPLE_TILE = 512
N_LEADING = 256


class Sample(NamedTuple):
    """Pairs of a row and a hyperplane, drawn by their curvature, and the curvature that each stands for."""

    rows: Indices
    columns: Indices
    mass: Floats


class Survey(NamedTuple):
    """Where each hyperplane's curvature lies: its total, the mean of the rows under it, and a sample."""

    mass: Floats
    centres: Array
    sample: Sample | None


def sampled(curvature: Array, first_row: int, count: int) -> Sample:
    """At even steps along the running sum of a tile's curvature."""
    running = curvature.ravel().cumsum(dtype=np.float64)
    places = running.searchsorted((np.arange(count) + 0.5) * (running[-1] / count))
    rows, columns = np.divmod(np.minimum(places, len(running) - 1), curvature.shape[1])
    return Sample(first_row + rows, columns, np.full(count, running[-1] / count))


class Spread(Enum):
    """The model of the rows' covariance."""

    DIAGONAL = auto()  # The columns' variances.
    LEADING = auto()  # The leading eigenvectors of one matrix for all hyperplanes.
    SHARED = auto()  # All of them.
    OWN = auto()  # A matrix for each hyperplane.


class Preconditioner:
    def __init__(self, rows: Operator, penalty: Penalty, spread: Spread) -> None:
        self.rows, self.penalty, self.spread = rows, penalty, spread
        self.mass: Floats = np.zeros(0)
        self.inverses: list[Array] = []
        self.basis: Array = np.zeros((0, 0))
        if spread is Spread.DIAGONAL:
            self.spectrum = rows.column_squares(np.full(len(rows), _SHARE_OF_DIAGONAL / len(rows)))

    def renew(self, survey: Survey) -> None:
        dtype = survey.centres.dtype
        self.mass = np.maximum(survey.mass, _LEAST_MASS * self.mass if len(self.mass) else np.finfo(dtype).eps)
        self.stiffness = self.mass + self.penalty.intercept_ridge
        # Eliminating the intercept centres the rows, as far as it is free to move.
        self.centres = survey.centres
        self.centres *= (survey.mass / self.stiffness).astype(dtype)
        if survey.sample is not None and self.spread is Spread.OWN:
            self.inverses = []
            self.inverses = self._own_inverses(survey.sample)
        elif survey.sample is not None:
            spectrum, basis = self._eigenpairs(survey.sample)
            self.spectrum, self.basis = np.maximum(spectrum, 0), basis.astype(dtype)
        if not self.inverses:
            self.scaling = np.outer(self.spectrum.astype(dtype), self.mass.astype(dtype))
            self.scaling += 1
            np.reciprocal(self.scaling, out=self.scaling)

    def select(self, columns: Indices) -> None:
        self.mass, self.stiffness = self.mass[columns], self.stiffness[columns]
        self.centres = self.centres.take(columns, axis=1)
        if self.inverses:
            self.inverses = [self.inverses[column] for column in columns]
        else:
            self.scaling = self.scaling.take(columns, axis=1)

    def solve(self, right: Array) -> Array:
        out = np.empty_like(right)
        if self.spread is Spread.DIAGONAL:  # For wide rows, where this takes as long as a pass.

            def scale(part: slice) -> Array:
                arrays, sums = (right[part], self.centres[part], self.scaling[part]), np.zeros_like(right[-1])
                scale_about(*arrays, right[-1], out[part], sums)
                return sums

            out[-1] = right[-1] / self.stiffness - sum(by_rows(scale, self.centres, self.rows.threads))
            return out
        weights = np.subtract(right[:-1], np.multiply(self.centres, right[-1], out=out[:-1]), out=out[:-1])
        if self.spread is Spread.SHARED:
            np.matmul(self.basis, self.scaling * (self.basis.T @ weights), out=weights)
        elif self.spread is Spread.LEADING:  # All other eigenvalues are taken to equal the least of these.
            leading = self.basis @ ((self.scaling - self.scaling[0]) * (self.basis.T @ weights))
            weights *= self.scaling[0]
            weights += leading
        else:
            weights.T[:] = [root.T @ (root @ each) for root, each in zip(self.inverses, weights.T.copy(), strict=True)]
        out[-1] = right[-1] / self.stiffness - np.einsum("ij,ij->j", self.centres, weights)
        return out

    def _eigenpairs(self, sample: Sample) -> tuple[Array, Array]:
        """In ascending order. The leading ones come from a step of subspace iteration, begun at the last basis."""
        if self.spread is Spread.SHARED:
            return np.linalg.eigh(self._covariance(sample, self.rows.threads))
        basis, shape = self.basis, (len(self.centres), N_LEADING)
        basis = basis if basis.size else np.random.default_rng(0).standard_normal(shape, self.centres.dtype)
        basis = np.linalg.qr(self._covariance(sample, self.rows.threads, basis))[0]
        spectrum, rotation = np.linalg.eigh(basis.T @ self._covariance(sample, self.rows.threads, basis))
        return spectrum, basis @ rotation

    def _covariance(self, sample: Sample, threads: int, times: Array | None = None) -> Array:
        centres, shares = np.ascontiguousarray(self.centres.T), np.sqrt(sample.mass / (sample.mass.sum() or 1.0))

        def add(part: slice) -> Array:
            tile = self.rows.take(sample.rows[part]).on_threads(1).to_dense(dtype=centres.dtype)
            tile -= centres[sample.columns[part]]
            tile *= shares[part, None].astype(tile.dtype)
            return tile.T @ (tile if times is None else tile @ times)

        total = np.zeros((len(self.centres),) * 2 if times is None else times.shape, centres.dtype)
        tiles = slices_of(len(shares), _SAMPLE_TILE)
        for batch in slices_of(len(tiles), threads):
            for square in in_parallel(add, tiles[batch], threads):
                total += square
        return total

    def _own_inverses(self, sample: Sample) -> list[Array]:
        """For each hyperplane, the inverse of its block's Cholesky factor."""
        (width, count), dtype, threads = self.centres.shape, self.centres.dtype, self.rows.threads
        sizes = np.bincount(sample.columns, minlength=count)
        parts = np.split(np.argsort(sample.columns, kind="stable"), sizes.cumsum()[:-1])
        samples = [Sample(sample.rows[part], sample.columns[part], sample.mass[part]) for part in parts]
        own = in_parallel(lambda each: self._covariance(each, 1), samples, threads)
        shared = sum(size / sizes.sum() * matrix for size, matrix in zip(sizes.tolist(), own, strict=True))

        def invert(column: int) -> None:
            trust = float(sizes[column] / (sizes[column] + _PRIOR * width))
            block = (trust * own[column] + (1 - trust) * shared) * self.mass[column]
            block[np.diag_indices(width)] += 1 + width * np.finfo(dtype).eps * block.diagonal()
            potrf, trtri = get_lapack_funcs(("potrf", "trtri"), dtype=dtype)
            own[column] = trtri(potrf(block, lower=True)[0], lower=True, overwrite_c=True)[0]

        in_parallel(invert, range(count), threads)
        return own

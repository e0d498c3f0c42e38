"""Which rows are held out together. A row must not be tested on a model that has learned from its like."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold

from widemargin._cli.reading.datasets import Dataset, Groups
from widemargin._core.types import Array, Indices, Matrix
from widemargin._selection.grid import FOLDS, dealt_folds
from widemargin._tables.kinds import FEW_CODES

Splits = list[tuple[Indices, Indices]]

_SOME_ROWS = 1000


class Folds(NamedTuple):
    """`units` numbers the sets of rows that go together. `held_out` and `notes` tell the user of them."""

    splits: Splits
    units: Indices
    held_out: str = "random rows"
    notes: tuple[str, ...] = ()

    def within(self, rows: Indices, y: Any) -> Splits:
        """The folds as they cut some of the rows."""
        is_in = np.zeros(len(self.units), dtype=bool)
        is_in[rows] = True
        return _usable([(train[is_in[train]], test[is_in[test]]) for train, test in self.splits], y)


def folds_of(dataset: Dataset, *groups: Groups | None) -> Folds:
    """Shuffled, since files are often sorted; and the same every time. No splits if no row can be held out."""
    y, n_rows, known = dataset.y, dataset.X.shape[0], [each for each in groups if each]
    alone = np.arange(n_rows)
    if y is None or n_rows < 3:
        return Folds([], alone)
    is_asked, copies = any(each.is_asked for each in known), _copies(dataset.X)
    if is_asked and min(each.size for each in known) < 2:
        raise ValueError("--group needs a column with at least two different values.")
    units = _joined([copies, *(each.codes for each in known)])
    notes = [
        f"values of {each.name!r} repeat, so related rows share a fold; --group names another column"
        for each in known
        if not each.is_asked
    ]
    if n_copies := n_rows - len(np.unique(copies)):
        notes.append(f"identical rows share a fold ({n_copies:,} repeat an earlier one)")
    if dataset.times is not None or units.max() + 1 < n_rows:
        splits = _by_units(dataset, units) if dataset.times is None else _later_rows(dataset.times, units)
        if splits := _usable(splits, y):
            held_out = "later rows" if dataset.times is not None else "whole groups" if known else "random rows"
            return Folds(splits, units, held_out, tuple(notes))
        if is_asked or dataset.times is not None:
            option = "--group" if dataset.times is None else "--time"
            raise ValueError(f"Under {option}, no fold has training rows with different targets. More rows are needed.")
        return Folds([], alone)
    if dataset.task in ("values", "labels"):
        return Folds(list(KFold(min(FOLDS, n_rows), shuffle=True, random_state=0).split(alone)), alone)
    return Folds(dealt_folds(y, seed=0) if len(set(y.tolist())) < n_rows else [], alone)


def _by_units(dataset: Dataset, units: Indices) -> Splits:
    """A unit counts for the rarest class that it holds."""
    kinds = np.zeros(units.max() + 1, dtype=np.intp)
    if dataset.task == "classes":
        _, codes, counts = np.unique(dataset.y, return_inverse=True, return_counts=True)
        np.maximum.at(kinds, units, np.argsort(np.argsort(-counts))[codes])
        is_shared = np.bincount(np.unique(units * len(counts) + codes) % len(counts)) > 1
        kinds[(np.bincount(kinds)[kinds] == 1) & (np.bincount(units, ~is_shared[codes]) == 0)] = 0
    if len(np.unique(kinds)) == len(kinds):
        return []
    held = (np.isin(units, test) for _, test in dealt_folds(kinds, seed=0))
    return [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in held]


def _later_rows(times: Indices, units: Indices) -> Splits:
    """Each fold trains on all earlier times, apart from any unit that it is tested on."""
    edges = np.unique(np.quantile(times, np.arange(1, FOLDS + 1) / (FOLDS + 1), method="higher"))
    spans = ((start, (start <= times) & (times < end)) for start, end in pairwise([*edges.tolist(), np.inf]))
    return [
        (np.flatnonzero((times < start) & ~np.isin(units, units[is_test])), np.flatnonzero(is_test))
        for start, is_test in spans
    ]


def _usable(splits: Splits, y: Any) -> Splits:
    return [
        (train, test)
        for train, test in splits
        if len(test) and len(train) and (y.ndim > 1 or (y[train] != y[train[0]]).any())
    ]


def _joined(groupings: list[Array]) -> Indices:
    """The finest grouping that splits no group of any of these."""
    n_rows = len(groupings[0])
    pairs = (np.unique(codes, return_index=True, return_inverse=True)[1:] for codes in groupings)
    leaders = np.concatenate([first[own] for first, own in pairs])
    links = sp.coo_matrix((np.ones(len(leaders)), (np.resize(np.arange(n_rows), len(leaders)), leaders)), (n_rows,) * 2)
    return connected_components(links, directed=False)[1].astype(np.intp)


def _copies(X: Matrix) -> Array:
    """A number that identical rows share.

    With a few coarse columns most rows are alike by chance, and new rows will be too. Such a table, which stays so
    when each column is shuffled, has no copies. Where the fine measurements alone would tell all rows apart, rows
    that agree in those are copies, whatever run or analyst they name.
    """
    random, n_rows = np.random.default_rng(0), X.shape[0]
    if sp.issparse(X):
        X = sp.coo_matrix(X)
        keys, own, shuffled = _keys(X.data, X.col), *np.zeros((2, n_rows), np.uint64)
        np.add.at(own, X.row, keys)
        np.add.at(shuffled, random.integers(n_rows, size=X.nnz), keys)
    else:
        own, shuffled, fine, fine_shuffled = np.zeros((4, n_rows), np.uint64)
        for place, column in enumerate(np.asarray(X).T):
            is_text = isinstance(column[0], str)
            codes = {text: code for code, text in enumerate(dict.fromkeys(column))} if is_text else {}
            keys = _keys(np.array([*map(codes.get, column)]) if is_text else column, np.array([place]))
            own += keys
            shuffled += (mixed := random.permutation(keys))
            if not is_text and len(np.unique(keys[:_SOME_ROWS])) > FEW_CODES:
                fine, fine_shuffled = fine + keys, fine_shuffled + mixed
        if len(np.unique(fine_shuffled)) == n_rows:
            return fine
    return own if 2 * len(np.unique(shuffled)) > n_rows else np.arange(n_rows)


def _keys(values: Array, columns: Array) -> Array:
    """A hash of each value with its column, by SplitMix64's mixing."""
    keys = (values.astype(np.float64) + 0.0).view(np.uint64) + columns.astype(np.uint64) * 0x9E3779B97F4A7C15
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        keys = (keys ^ keys >> 30) * factor
    return keys ^ keys >> 31

"""From a table's numbers, categories and free text to a matrix."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy import stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from widemargin._core.inputs import folded
from widemargin._core.types import Array, Floats, Indices, Mask, Matrix

# A gap tells something at this level of significance, if so many rows have it and as many do not.
_TELLING, _FEWEST_GAPS = 0.01, 3
# From so many rows on, a word of one row is left out. It would teach nothing, and give that row away.
_ROWS_FOR_RARE_WORDS, _MOST_WORDS = 20, 100_000
# A target of more different numbers than this is a measurement.
_FEW_TARGETS = 20


class TableEncoder(TransformerMixin, BaseEstimator):
    """Imputes and standardises numeric columns, and one-hot encodes text ones, where missing is a category.

    The text columns among `words` get the TF-IDF of their words instead. Under `flags_gaps`, a numeric column whose
    gaps tell of the target gets an indicator. `placeholders` has each column's numbers that stand for a gap.
    Under `has_references`, each text column's first category that is not missing gets no indicator.
    X is an array with the columns `names`, or a data frame that has them.
    """

    __module__ = "widemargin"

    # What older models lack. `cased` has the text columns whose letter case counts.
    cased: Sequence[str] = ()
    words: Sequence[str] = ()
    placeholders: Mapping[str, Sequence[float]] | None = None
    flags_gaps = has_references = False

    def __init__(
        self,
        names: Sequence[str],
        is_text: Sequence[bool],
        impute: bool = True,
        scale: bool = True,
        cased: Sequence[str] = (),
        words: Sequence[str] = (),
        placeholders: Mapping[str, Sequence[float]] | None = None,
        flags_gaps: bool = False,
        has_references: bool = False,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    @property
    def numeric(self) -> list[str]:
        return [name for name, is_text in zip(self.names, self.is_text, strict=True) if not is_text]

    @property
    def categorical(self) -> list[str]:
        return [
            name for name, is_text in zip(self.names, self.is_text, strict=True) if is_text and name not in self.words
        ]

    @property
    def flagged(self) -> list[int]:
        """The places, among the numeric columns, of those whose gaps have an indicator."""
        return self.gaps_ if self.flags_gaps else []

    @property
    def references(self) -> dict[str, str]:
        pairs = zip(self.categorical, self.categories_, strict=True) if self.has_references else ()
        return {name: next(filter(None, known), "") for name, known in pairs}

    def key_of(self, name: str) -> Callable[[Any], str]:
        return _text if name in self.cased else _key

    def _split(self, X: Matrix) -> tuple[Floats, dict[str, Array]]:
        cells = np.asarray(X[list(self.names)] if hasattr(X, "columns") else X)
        if cells.ndim != 2 or cells.shape[1] != len(self.names):
            raise ValueError(f"X has shape {cells.shape}, but the model needs the columns {list(self.names)}.")
        is_text = np.array(self.is_text, dtype=bool)
        numbers = cells[:, ~is_text].astype(np.float64)
        for column, name in zip(numbers.T, self.numeric, strict=True) if self.placeholders else ():
            if codes := (self.placeholders or {}).get(name):
                column[np.isin(column, codes)] = np.nan
        return numbers, {self.names[k]: cells[:, k] for k in np.flatnonzero(is_text)}

    def fit(self, X: Matrix, y: Any = None) -> Self:
        self.__dict__.pop("n_features_in_", None)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Matrix, y: Any = None) -> Self:
        """Take in more rows, as if they had been there from the start. The first settle the gaps and the words."""
        numbers, texts = self._split(X)
        is_gap = np.isnan(numbers)
        if not hasattr(self, "n_features_in_"):
            self.n_features_in_, self.n_rows_ = len(self.names), 0
            self.fill_, self.present_, self.squares_ = np.zeros((3, numbers.shape[1]))
            self.categories_: list[list[str]] = [[] for _ in self.categorical]
            if self.flags_gaps:
                self.gaps_ = [] if y is None else _telling(is_gap, np.asarray(y))
            if self.words:
                self.vocabularies_, self.idfs_ = map(list, zip(*(_words_of(texts[k]) for k in self.words), strict=True))
        self.n_rows_ += len(numbers)
        present = (~is_gap).sum(axis=0)
        mean = np.nansum(numbers, axis=0) / np.maximum(present, 1)
        step, share = mean - self.fill_, present / np.maximum(self.present_ + present, 1)
        self.squares_ = self.squares_ + np.nansum((numbers - mean) ** 2, axis=0) + step**2 * self.present_ * share
        self.fill_, self.present_ = self.fill_ + step * share, self.present_ + present
        spread = np.sqrt(self.squares_ / self.n_rows_)
        self.mean_ = self.fill_ * self.scale
        self.scale_ = np.where(self.scale & (spread > 1e-11 * np.abs(self.fill_)), spread, 1.0)
        for known, name in zip(self.categories_, self.categorical, strict=True):
            spelling = {self.key_of(name)(text): text for text in [*sorted(map(_text, set(texts[name]))), *known]}
            known[:] = [spelling[each] for each in sorted(spelling)]
        return self

    def transform(self, X: Matrix) -> Matrix:
        numbers, texts = self._split(X)
        gaps = np.isnan(numbers[:, self.flagged]).astype(np.float64)
        if self.impute:
            np.copyto(numbers, self.fill_, where=np.isnan(numbers))
        numbers -= self.mean_
        numbers /= self.scale_
        if not texts:
            return np.hstack([numbers, gaps]) if self.flagged else numbers
        parts = []
        for name, codes, known in zip(self.categorical, self._codes(texts), self.categories_, strict=True):
            starts = np.append(0, np.cumsum(codes >= 0))
            parts.append(sp.csr_matrix((np.ones(starts[-1]), codes[codes >= 0], starts), (len(codes), len(known))))
            if self.has_references:
                parts[-1] = parts[-1][:, np.array(known) != self.references[name]]
        parts += [sp.csr_matrix(gaps), *(self._weighed(place, texts[name]) for place, name in enumerate(self.words))]
        rest = sp.hstack(parts, format="csr")
        if self.words or 4 * len(self.names) < numbers.shape[1] + rest.shape[1]:
            return sp.hstack([sp.csr_matrix(numbers), rest], format="csr")
        return np.hstack([numbers, rest.toarray()])

    def _weighed(self, place: int, cells: Array) -> Matrix:
        vocabulary = self.vocabularies_[place]
        if not vocabulary:
            return sp.csr_matrix((len(cells), 0))
        counts = CountVectorizer(vocabulary=vocabulary, dtype=np.float64).transform(map(_text, cells))
        counts.data = (1 + np.log(counts.data)) * self.idfs_[place][counts.indices]
        return normalize(counts)

    def _codes(self, texts: Mapping[str, Array]) -> list[Indices]:
        """Each cell's place among its column's categories, or -1."""
        codes = list[Indices]()
        for name, categories in zip(self.categorical, self.categories_, strict=True):
            key, column = self.key_of(name), texts[name].tolist()
            places = {key(text): code for code, text in enumerate(categories)}
            found = {text: places.get(key(text), -1) for text in set(column)}
            codes.append(np.fromiter(map(found.__getitem__, column), np.intp, len(column)))
        return codes

    def unseen(self, X: Matrix) -> dict[str, list[str]]:
        """The categories that fitting did not meet, by column. Their rows get no indicator."""
        pairs = zip(self.categorical, self._codes(texts := self._split(X)[1]), strict=True)
        return {name: sorted(set(texts[name][codes < 0])) for name, codes in pairs if (codes < 0).any()}

    def outputs(self) -> list[tuple[str, str]]:
        """Each feature's column, and its own name."""
        references, numeric = self.references, self.numeric
        categories = zip(self.categorical, self.categories_, strict=True)
        return [
            *((name, name) for name in numeric),
            *(
                (name, f"{name}={each or '(missing)'}")
                for name, known in categories
                for each in known
                if each != references.get(name)
            ),
            *((numeric[place], f"{numeric[place]}=(missing)") for place in self.flagged),
            *((name, f"{name}:{word}") for k, name in enumerate(self.words) for word in self.vocabularies_[k]),
        ]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([name for _, name in self.outputs()], dtype=object)


def _telling(is_gap: Mask, y: Array) -> list[int]:
    counts = is_gap.sum(axis=0)
    if not len(places := np.flatnonzero(np.minimum(counts, len(y) - counts) >= _FEWEST_GAPS)):
        return []
    labels, codes = np.unique(y, return_inverse=True)

    def chance(gaps: Mask) -> float:
        if y.dtype.kind == "f" and len(labels) > _FEW_TARGETS:
            return stats.mannwhitneyu(y[gaps], y[~gaps]).pvalue
        return stats.chi2_contingency(
            [np.bincount(codes[side], minlength=len(labels)) for side in (gaps, ~gaps)]
        ).pvalue

    return [place for place in places.tolist() if chance(is_gap[:, place]) < _TELLING]


def _words_of(cells: Array) -> tuple[list[str], Floats]:
    vectorizer = TfidfVectorizer(min_df=1 + (len(cells) >= _ROWS_FOR_RARE_WORDS), max_features=_MOST_WORDS)
    try:
        vectorizer.fit(map(_text, cells))
    except ValueError:  # No word is common enough.
        return [], np.zeros(0)
    return vectorizer.get_feature_names_out().tolist(), vectorizer.idf_


def _text(cell: Any) -> str:
    return "" if cell is None or str(cell) in ("nan", "<NA>") else str(cell).strip()


def _key(cell: Any) -> str:
    return folded(_text(cell))

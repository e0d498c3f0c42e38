"""The result of inference, and how it is shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any

import numpy as np

from widemargin._core.types import Array, Floats

_REMARKS = {
    "infinite": "Infinite: separation leaves no finite estimate. Firth's fit of two classes gives one.",
    "undetermined": "Undetermined: the column is collinear with others, or varies only on separated rows.",
}
_FIGURES = ("estimates", "standard_errors", "p_values", "lower", "upper")


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """The result of `inference`. It prints as a table with odds ratios, in a terminal and in a notebook.

    All figures are log odds for one unit of a column, with the intercept first. With k > 2 classes the arrays have
    k - 1 rows, one for each class against `classes_[0]`. An estimate that separation sends to infinity is infinite, and
    one that the data leave open is NaN. The other figures of both are NaN.

    Attributes
    ----------
    names : list of str
        'intercept', if the model has one, and then the columns' names.
    estimates : ndarray
        The coefficients.
    standard_errors : ndarray
        Their standard errors.
    p_values : ndarray
        For each, the two-sided test of its being zero.
    lower : ndarray
        The lower ends of the intervals.
    upper : ndarray
        The upper ends.
    covariance : ndarray
        That of `estimates.ravel()`.
    classes : ndarray
        The model's classes.
    level : float
        The intervals' level.
    intervals : str
        'wald' or 'profile'.
    errors : str
        'plain', 'robust' or 'clustered'.
    method : str
        How the model was fitted, in words.
    n_samples : float
        The number of rows, each counted by its weight.
    notes : list of str
        Reasons for caution.

    Examples
    --------
    >>> from widemargin import LogisticRegression, inference
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 1, 1, 1]
    >>> found = inference(LogisticRegression(penalty="firth").fit(X, y), X, y)
    >>> found.names, found.estimates.round(2), found.intervals
    (['intercept', 'x0'], array([-0.51,  2.46]), 'profile')
    """

    __module__ = "widemargin"

    names: list[str]
    estimates: Floats
    standard_errors: Floats
    p_values: Floats
    lower: Floats
    upper: Floats
    covariance: Floats
    classes: Array
    level: float
    intervals: str
    errors: str
    method: str
    n_samples: float
    notes: list[str]

    def to_frame(self) -> Any:
        """Give the table as a pandas data frame, which needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each coefficient, by name or, with more than two classes, by class and name.
        """
        import pandas as pd

        index = pd.Index(self.names)
        if self.estimates.ndim > 1:
            index = pd.MultiIndex.from_product([self.classes[1:], self.names], names=["class", None])
        return pd.DataFrame(self._records(), index)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the odds ratios as a forest plot, as `plot.forest` does.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or None, default=None
            The axes to draw on. None makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return import_module("widemargin.plot").forest(self, ax=ax)

    def _records(self) -> list[dict[str, Any]]:
        keys = (
            "estimate",
            "standard_error",
            "p_value",
            "lower",
            "upper",
            "odds_ratio",
            "odds_ratio_lower",
            "odds_ratio_upper",
        )
        figures = np.column_stack([getattr(self, name).ravel() for name in _FIGURES])
        with np.errstate(over="ignore"):
            figures = np.column_stack([figures, np.exp(figures[:, [0, 3, 4]])])
        marks = np.where(np.isinf(figures[:, 0]), "infinite", np.where(np.isnan(figures[:, 0]), "undetermined", ""))
        return [
            dict(zip(keys, row, strict=True)) | {"mark": mark}
            for row, mark in zip(figures.tolist(), marks.tolist(), strict=True)
        ]

    def _labels(self) -> list[str]:
        if self.estimates.ndim == 1:
            return self.names
        return [f"{label}: {name}" for label in self.classes[1:].tolist() for name in self.names]

    def _title(self) -> str:
        first, *others = self.classes.tolist()
        return (
            f"Odds of {others[0] if len(others) == 1 else 'each class'} against {first}, by {self.method} on "
            f"{self.n_samples:,.10g} rows; {self.intervals.replace('wald', 'Wald')} intervals"
            + f", {self.errors} errors"
            * (self.errors != "plain")
        )

    def _cells(self) -> Iterator[list[str]]:
        yield ["", "estimate", "std. error", "p", "odds ratio", f"{100 * self.level:.4g}% interval"]
        for label, each in zip(self._labels(), self._records(), strict=True):
            if each["mark"]:
                yield [label, f"{each['estimate']:+}".replace("+nan", ""), "", "", "", each["mark"]]
                continue
            ratio, *ends = (_odds(each[key], each["upper"] - each["lower"]) for key in ("estimate", "lower", "upper"))
            chance = "<0.0001" if each["p_value"] < 1e-4 else f"{each['p_value']:.4f}".replace("nan", "?")
            yield [
                label,
                f"{each['estimate']:.4g}",
                f"{each['standard_error']:.4g}".replace("nan", "?"),
                chance,
                ratio,
                " to ".join(ends),
            ]

    def _footnotes(self) -> list[str]:
        marks = {each["mark"] for each in self._records()}
        return [remark for mark, remark in _REMARKS.items() if mark in marks] + self.notes

    def __repr__(self) -> str:
        rows = [
            ["".join(letter if letter.isprintable() else " " for letter in cell) for cell in row]
            for row in self._cells()
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows)
        return "\n".join([self._title(), *lines, *self._footnotes()])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
            for place, cells in enumerate(self._cells())
            for tag in ["td" if place else "th"]
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._footnotes())
        return f"<p>{escape(self._title())}</p><table><tr>{'</tr><tr>'.join(rows)}</tr></table>{notes}"


def _odds(log_odds: float, width: float) -> str:
    """With enough digits to show an interval of that width, as one for each dollar needs."""
    if not abs(log_odds) < 700:
        return "?" if np.isnan(log_odds) else f"exp({log_odds:.4g})"
    digits = int(np.clip(2.5 - np.log10(width), 4, 12)) if width > 0 else 4
    return f"{np.exp(log_odds):.{digits}g}"

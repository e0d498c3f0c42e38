"""Pictures of a model's numbers: its margins, its coefficients, and how it fared over C and gamma."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from widemargin._core.docstrings import documented
from widemargin._core.types import Floats, Matrix
from widemargin._estimators import parts
from widemargin._estimators.slack import agreement_of_rows
from widemargin._fitting.hyperplanes import has_l1
from widemargin._inference.table import Inference
from widemargin._selection.results import standard_errors
from widemargin.plot import _canvas as canvas
from widemargin.plot._canvas import BAND, COLOURS, INK, LINES

_NAMED_LINES, _MOST_LINES = 10, 500
# Log odds beyond this would overflow a logarithmic axis.
_FARTHEST = 200


@documented
def margins(model: Any, X: Matrix, y: Any, *, ax: Axes | None = None, class_names: Sequence[str] | None = None) -> Axes:
    """Draw a histogram, for each class, of the rows' scores towards their own class.

    With two classes that score is `y f(x)`, with y as 1 or -1. A row below 0 is misclassified. In an SVM, a row below 1
    violates the margin.

    Parameters
    ----------
    model : estimator
        A fitted classifier, alone or in a pipeline or a search.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from widemargin import LinearSVC, plot
    >>> X, y = [[0, 0], [1, 1], [3, 2], [4, 4]], [0, 0, 1, 1]
    >>> ax = plot.margins(LinearSVC().fit(X, y), X, y, class_names=["small", "large"])
    """
    ax, (final, rows), labels = canvas.axes(ax), parts.final_view(model, X), np.ravel(y)
    agreement = agreement_of_rows(final, rows, labels)
    low, high = np.quantile(agreement, [0.002, 0.998])
    edges = np.linspace(min(low, -0.5), max(high, 1.5), 50)
    for code, label in enumerate(final.classes_):
        counts = np.histogram(np.clip(agreement[labels == label], edges[0], edges[-1]), edges)[0]
        name = canvas.plain(label if class_names is None else class_names[code])
        ax.stairs(
            counts,
            edges,
            color=COLOURS[code % len(COLOURS)],
            linestyle=LINES[code % 4],
            linewidth=1.8,
            label=name,
            zorder=3,
        )
    ax.axvline(0, color=INK, label=f"boundary\n({np.mean(agreement <= 0):.1%} beyond)")
    if parts.model_of(final).support is not None:
        ax.axvspan(0, 1, color=BAND, label="margin band")
    return canvas.finish(ax, "score towards the row's own class, y f(x)", "rows")


@documented
def forest(result: Inference, *, ax: Axes | None = None, most: int = 40) -> Axes:
    """Draw each column's odds ratio with its interval, on a logarithmic scale. The intercept is left out.

    Parameters
    ----------
    result : Inference
        What `inference` returned.
    most : int
        How many coefficients to show. If there are more, those with the smallest p-values are.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from widemargin import LogisticRegression, inference, plot
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 1, 1, 1]
    >>> ax = plot.forest(inference(LogisticRegression(penalty="firth").fit(X, y), X, y))
    """
    if not isinstance(result, Inference):
        raise ValueError(f"forest draws the result of inference(model, X, y). Got {result!r}.")
    ax, records, labels = canvas.axes(ax), result._records(), result._labels()
    places = np.flatnonzero(np.resize(np.array(result.names) != "intercept", len(labels)))
    places = np.sort(places[np.argsort(result.p_values.ravel()[places], kind="stable")[:most]])
    for height, each in enumerate(records[place] for place in places):
        if each["mark"]:
            ax.text(0.99, height, each["mark"], transform=ax.get_yaxis_transform(), ha="right", va="center")
        else:
            low, ratio, high = np.exp(np.clip([each["lower"], each["estimate"], each["upper"]], -_FARTHEST, _FARTHEST))
            ax.plot([low, ratio, high], [height] * 3, "s-", markevery=[1], color=COLOURS[0])
    ax.axvline(1, color=INK, linewidth=0.8)
    ax.set(xscale="log", ylim=(len(places) - 0.5, -0.5))
    ax.set_yticks(range(len(places)), [canvas.plain(labels[place]) for place in places])
    return canvas.finish(ax, f"odds ratio, with its {100 * result.level:.4g}% interval", "")


@documented
def coefficients(
    model: Any,
    *,
    ax: Axes | None = None,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[str] | None = None,
    most: int = 15,
) -> Axes:
    """Draw a linear model's largest coefficients, by name.

    Parameters
    ----------
    model : estimator
        A fitted linear model, alone or in a pipeline or a search. In a pipeline, the coefficients are those of the last
        step, so they apply to the columns after any scaling.
    most : int
        How many columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from widemargin import LinearSVC, plot
    >>> X, y = [[0, 0], [1, 1], [3, 2], [4, 4]], [0, 0, 1, 1]
    >>> ax = plot.coefficients(LinearSVC().fit(X, y), feature_names=["width", "height"])
    """
    ax, (front, final) = canvas.axes(ax), parts.split_model(model)
    if parts.model_of(final).weights is None:
        raise ValueError("coefficients needs a fitted linear model.")
    weights, names = (
        parts.model_of(final).normals,
        parts.feature_names(model) if feature_names is None else feature_names,
    )
    labels = [
        canvas.plain(label, 18) for label in (getattr(final, "classes_", []) if class_names is None else class_names)
    ]
    order = np.argsort(-np.abs(weights).max(axis=0), kind="stable")[:most]
    places = np.arange(len(order))
    if len(weights) == 1:
        w = weights[0, order]
        for side, colour, label in zip(
            (w < 0, w >= 0), COLOURS, [f"towards {label}" for label in labels] or ["lowers", "raises"], strict=False
        ):
            if side.any():
                ax.barh(places[side], w[side], color=colour, label=label)
    else:
        for code, (w, meaning) in enumerate(zip(weights[:21], parts.hyperplane_names(final, labels), strict=False)):
            ax.scatter(
                w[order],
                places,
                color=COLOURS[code % len(COLOURS)],
                marker=canvas.MARKERS[code % 10],
                label=meaning,
                zorder=3,
            )
        ax.grid(axis="y", color=BAND)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(places, [canvas.plain(names[column], 28) for column in order])
    ax.invert_yaxis()
    return canvas.finish(ax, "coefficient" + " of the prepared column" * (front is not None), "feature")


def _coefficient_path(Cs: Floats, models: list[Any], names: Sequence[Any] | None, ax: Axes) -> Axes:
    names = parts.feature_names(models[0]) if names is None else names
    if len(names) != models[0].n_features_in_:
        raise ValueError(
            f"feature_names has {len(names)} names, but the models have {models[0].n_features_in_} columns."
        )
    weights = [parts.model_of(model).normals for model in models]
    planes, columns = reduce(np.logical_or, weights, np.zeros(weights[0].shape, bool)).nonzero()
    lines = np.array([each[planes, columns] for each in weights])
    order = np.lexsort([-np.abs(lines).max(axis=0), (lines != 0).argmax(axis=0)])[:_MOST_LINES]
    meanings = parts.hyperplane_names(models[0], [canvas.plain(label, 18) for label in models[0].classes_])
    ax.plot(Cs, lines[:, order[_NAMED_LINES:]], color=BAND, linewidth=0.7)
    for rank, line in enumerate(order[:_NAMED_LINES]):
        label = canvas.plain(names[columns[line]], 28) + f" ({meanings[planes[line]]})" * (len(meanings) > 1)
        ax.plot(Cs, lines[:, line], color=COLOURS[rank % len(COLOURS)], linestyle=LINES[rank % 4], label=label)
    ax.axhline(0, color=INK, linewidth=0.8)
    return canvas.finish(ax, "C", "coefficient")


def _searched(search: Any, name: str) -> Floats:
    """Each candidate's value of a parameter, NaN where it has no numeric one."""
    values = (
        next(
            (value for key, value in each.items() if key.split("__")[-1] == name and not isinstance(value, str)), np.nan
        )
        for each in search.cv_results_["params"]
    )
    return np.fromiter(values, dtype=np.float64)


def _errors(search: Any) -> tuple[Floats, Floats, str]:
    """Each candidate's mean and standard error, as an error where the score is one in disguise."""
    metric = search.refit if isinstance(search.refit, str) else "score"
    means, spread = (
        search.cv_results_[f"mean_test_{metric}"],
        standard_errors(search.cv_results_, search.n_splits_, metric),
    )
    scoring = metric if metric != "score" else search.scoring
    if scoring in ("accuracy", "balanced_accuracy") or (scoring is None and hasattr(search, "classes_")):
        return 1 - means, spread, "error rate"
    if isinstance(scoring, str) and scoring.startswith("neg_"):
        return -means, spread, scoring[4:].replace("_", " ")
    return means, spread, "score"


@documented
def path(result: Any, *, ax: Axes | None = None, feature_names: Sequence[Any] | None = None) -> Axes:
    """Draw how the error changes with C or, under an L1 or elastic-net penalty, how the coefficients do.

    Parameters
    ----------
    result : PathSearchCV or RegularizationPath
        A fitted search over C gives the cross-validated error and its standard error, with other parameters at their
        best values. The result of `regularization_path` gives the training error, and the mean hinge loss that bounds
        it. If its models are sparse, it gives each coefficient's line instead, and names the first ten to leave zero.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from widemargin import LinearSVC, plot, regularization_path
    >>> X, y = [[0, 0], [1, 1], [3, 2], [4, 4]], [0, 0, 1, 1]
    >>> ax = plot.path(regularization_path(LinearSVC(), X, y, [0.1, 1, 10]))
    """
    ax = canvas.axes(ax)
    ax.set_xscale("log")
    if not hasattr(result, "cv_results_"):
        order = np.argsort(result.Cs)
        if has_l1(result.models[order[0]]._recipe()):
            return _coefficient_path(result.Cs[order], [result.models[place] for place in order], feature_names, ax)
        ax.plot(result.Cs[order], result.training_errors[order], "o-", color=COLOURS[0], label="training error")
        ax.plot(result.Cs[order], result.slack_bounds[order], "s--", color=COLOURS[1], label="its slack bound")
        return canvas.finish(ax, "C", "error")
    Cs, (means, spread, name), best = _searched(result, "C"), _errors(result), result.best_index_
    if np.isnan(Cs[best]):
        raise ValueError("path needs a search over C.")
    others = [
        {key: value for key, value in each.items() if key.split("__")[-1] != "C"}
        for each in result.cv_results_["params"]
    ]
    line = np.array([index for index in np.argsort(Cs) if others[index] == others[best]])
    ax.plot(Cs[line], means[line], "o-", color=COLOURS[0], label="cross-validated")
    ax.fill_between(
        Cs[line],
        (means - spread)[line],
        (means + spread)[line],
        color=COLOURS[0],
        alpha=0.15,
        linewidth=0,
        label="± a standard error",
    )
    ax.axvline(Cs[best], color=INK, linestyle="--", linewidth=1, label=f"chosen: C = {Cs[best]:.3g}")
    return canvas.finish(ax, "C", name)


@documented
def search_map(search: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a search's cross-validated error as a heat map over C and gamma, with a star on the chosen pair.

    Parameters
    ----------
    search : PathSearchCV
        A fitted search over both C and gamma.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC, PathSearchCV, plot
    >>> X, y = make_moons(100, noise=0.3, random_state=0)
    >>> search = PathSearchCV(SVC(), {"C": [0.1, 3, 1000], "gamma": [0.05, 2, 100]}).fit(X, y)
    >>> ax = plot.search_map(search)
    """
    ax, Cs, gammas, (means, _, name) = (
        canvas.axes(ax),
        _searched(search, "C"),
        _searched(search, "gamma"),
        _errors(search),
    )
    known = np.flatnonzero(~np.isnan(Cs) & ~np.isnan(gammas))
    if len(known) == 0:
        raise ValueError("search_map needs a search over both C and gamma.")
    (columns, across), (rows, up) = (np.unique(values[known], return_inverse=True) for values in (Cs, gammas))
    table = np.full((len(rows), len(columns)), np.nan)
    (np.fmax if name == "score" else np.fmin).at(table, (up, across), means[known])
    # The worst corners would otherwise use up the colours that tell the good cells apart.
    limits = {"vmin": np.nanquantile(table, 0.25)} if name == "score" else {"vmax": np.nanquantile(table, 0.75)}
    image = ax.imshow(
        table, origin="lower", aspect="auto", cmap="cividis" if name == "score" else "cividis_r", **limits
    )
    ax.figure.colorbar(
        image, ax=ax, label=f"cross-validated {name}", location="top", extend="min" if name == "score" else "max"
    )
    ax.set_xticks(range(len(columns)), [f"{value:.3g}" for value in columns])
    ax.set_yticks(range(len(rows)), [f"{value:.3g}" for value in rows])
    chosen = known == search.best_index_
    ax.plot(across[chosen], up[chosen], "*", color="white", markeredgecolor=INK, markersize=16, label="chosen")
    return canvas.finish(ax, "C", "gamma")

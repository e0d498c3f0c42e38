"""A model's boundary and margin among the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.spatial import KDTree
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import _safe_indexing

from widemargin._core.docstrings import documented
from widemargin._core.inputs import from_tensor
from widemargin._core.types import Array, Floats, Mask, Matrix
from widemargin._estimators.parts import final_view, model_of, split_model
from widemargin._estimators.perceptron import Perceptron
from widemargin._estimators.slack import agreement_of_rows
from widemargin._models.hyperplane import Hyperplane
from widemargin.plot import _canvas as canvas
from widemargin.plot._canvas import BAND, COLOURS, INK

_GRID = 160
_SLACK = COLOURS[5]


@documented
def boundary(
    model: Any,
    X: Matrix,
    y: Any,
    *,
    ax: Axes | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
) -> Axes:
    """Draw a model's decision boundary among the rows.

    For an SVM it adds the margin band, where scores lie between -1 and 1, and a line from each row that violates the
    margin to its edge of the band. Support vectors are ringed, which is right only if X is the training data. For
    regression the band is the tube within which errors cost nothing.

    Two columns are drawn as they are. With more, each row's true signed distance from the boundary is drawn against the
    direction in which the rows otherwise vary most, so a row is on the wrong side only if the model gets it wrong.

    Parameters
    ----------
    model : estimator or Hyperplane
        A fitted classifier or regressor, alone or in a pipeline or a search. A `Hyperplane` has the second of two
        classes, in sorted order, on its positive side.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from widemargin import SVC, plot
    >>> X, y = [[0, 0], [1, 1], [3, 2], [4, 4]], [0, 0, 1, 1]
    >>> ax = plot.boundary(SVC(kernel="linear").fit(X, y), X, y, feature_names=["width", "height"])
    >>> ax.get_xlabel()
    'width'
    """
    if isinstance(model, Hyperplane):
        model = _as_classifier(model, y)
    if not (is_classifier(model) or is_regressor(model)):
        raise ValueError(f"boundary draws a fitted classifier or regressor. Got {model!r}.")
    if model_of(split_model(model)[1]).has_labels:
        raise ValueError("A model of many labels has a boundary for each of them. Fit the label of interest alone.")
    ax, y, X = canvas.axes(ax), np.ravel(from_tensor(y, "y")), X.tocsr() if hasattr(X, "tocsr") else from_tensor(X)
    if np.shape(X)[0] != len(y):
        raise ValueError(f"X has {np.shape(X)[0]} rows, but y has {len(y)}.")
    shown = canvas.thinned(ax, y if is_classifier(model) else np.zeros(len(y)))
    rows, names = _safe_indexing(X, shown), canvas.column_labels(X, feature_names)
    is_support = np.isin(shown, getattr(split_model(model)[1], "support_", []))
    is_numeric = hasattr(rows, "tocsr") or (
        np.asarray(rows).dtype.kind in "biuf" and np.isfinite(np.asarray(rows)).all()
    )
    width = np.shape(rows)[1] if is_numeric else 0
    if is_regressor(model):
        return _tube(ax, model, rows, y[shown], is_support, names if width == 1 else None)
    if width == 2:
        return _plane(ax, model, rows, y[shown], is_support, names, class_names)
    return _side_view(ax, model, rows, y[shown], is_support, class_names)


def _as_classifier(plane: Hyperplane, y: Any) -> Perceptron:
    if len(classes := np.unique(y)) != 2:
        raise ValueError(f"A Hyperplane divides two classes, but y has {len(classes)}.")
    model = Perceptron()
    model.classes_, model.coef_, model.intercept_ = classes, np.array([plane.w]), np.array([plane.b])
    return model


def _like(X: Matrix, values: Floats) -> Matrix:
    """New rows in the container that the model was fitted on."""
    return type(X)(dict(zip(X.columns, values.T, strict=True))) if hasattr(X, "columns") else values


def _slack_lines(ax: Axes, starts: Floats, ends: Floats) -> None:
    if len(starts):
        style = {"linewidths": 1.0, "alpha": 0.8} if len(starts) < 80 else {"linewidths": 0.4, "alpha": 0.35}
        ax.add_collection(
            LineCollection(list(np.stack([starts, ends], axis=1)), colors=_SLACK, label="slack", zorder=2, **style)
        )


def _plane(ax: Axes, model: Any, X: Matrix, y: Array, is_support: Mask, names: list[str], class_names: Any) -> Axes:
    points, classes = canvas.dense(X), model.classes_
    canvas.frame(ax, points)
    xs, ys = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID))
    final, grid = final_view(model, _like(X, np.column_stack([xs.ravel(), ys.ravel()])))
    canvas.scatter_classes(ax, points, y, classes, class_names)
    ax.plot([], [], color=INK, label="boundary")
    if len(classes) == 2:
        scores = final.decision_function(grid).reshape(xs.shape)
        fields = [-scores, scores]
    else:
        fields = list(agreement_of_rows(final, grid, None).T.reshape(-1, *xs.shape))
    for code, field in enumerate(fields):
        if field.max() > 0:
            ax.contourf(xs, ys, field, [0, field.max()], colors=[COLOURS[code % len(COLOURS)]], alpha=0.07)
            ax.contour(xs, ys, field, [0], colors=INK, linewidths=1.4, linestyles="solid", zorder=5)
    if model_of(final).support is not None:
        ax.contourf(xs, ys, np.max(fields, axis=0), [-1e30, 1], colors=[BAND], zorder=1)
        ax.fill([], [], color=BAND, label="margin band")
        agreement, size = agreement_of_rows(*final_view(model, X), y), np.array([np.ptp(xs), np.ptp(ys)])
        size = np.ones(2) if ax.get_aspect() == 1 else size
        for label, field in zip(classes, fields, strict=True):
            if field.min() < 1 < field.max():
                edge = np.concatenate(
                    ax.contour(xs, ys, field, [1], colors=INK, linewidths=0.7, linestyles="dashed").allsegs[0]
                )
                violators = points[(y == label) & (agreement < 1 - 1e-3)]
                ends = edge[KDTree(edge / size).query(violators / size)[1]]
                if final is model and hasattr(final, "hyperplane_"):  # The nearest point may lie outside the frame.
                    plane, side = final.hyperplane_, 1 if label == classes[1] else -1
                    ends = violators + np.outer(side - violators @ plane.w - plane.b, plane.w / (plane.w @ plane.w))
                _slack_lines(ax, violators, ends)
        canvas.ring(ax, points[is_support], len(points))
    return canvas.finish(ax, *names)


def _side_view(ax: Axes, model: Any, X: Matrix, y: Array, is_support: Mask, class_names: Any) -> Axes:
    final, rows = final_view(model, X)
    agreement, data, classes = agreement_of_rows(final, rows, y), canvas.numeric(rows), final.classes_
    if len(classes) == 2:
        sides = np.where(y == classes[1], 1.0, -1.0)
        is_linear = hasattr(final, "hyperplane_")
        unit = 1 / float(np.linalg.norm(model_of(final).normals)) if is_linear else getattr(final, "margin_", 1.0)
        unit = unit if np.isfinite(unit) else 1.0
        normal = model_of(final).normals[0] if is_linear else data.T @ (sides * agreement - np.mean(sides * agreement))
        y_label = "signed distance from the boundary" + ("" if is_linear else ", in the kernel's space")
    else:
        sides, unit, normal, y_label = np.ones(len(y)), 1.0, None, "score of the row's own class in its closest contest"
    across = data[:, [0]] @ np.ones(1) if data.shape[1] == 1 else data @ canvas.leading_direction(data, normal)
    points = np.column_stack([across, sides * agreement * unit])
    canvas.scatter_classes(ax, points, y, classes, class_names)
    ax.axhline(0, color=INK, linewidth=1.4, label="boundary", zorder=5)
    if model_of(final).support is not None:
        ax.axhspan(-unit if len(classes) == 2 else 0, unit, color=BAND, label="margin band", zorder=1)
        violates = agreement < 1 - 1e-3
        _slack_lines(ax, points[violates], np.column_stack([across, sides * unit])[violates])
        canvas.ring(ax, points[is_support], len(points))
    return canvas.finish(ax, "the feature" if data.shape[1] == 1 else "leading remaining direction", y_label)


def _tube(ax: Axes, model: Any, X: Matrix, y: Floats, is_support: Mask, names: list[str] | None) -> Axes:
    """With one column, the curve over it. With more, the target against the prediction."""
    final, predicted = split_model(model)[1], model.predict(X)
    errors = np.abs(y - predicted)
    half_width = final.epsilon if hasattr(final, "epsilon") else float(np.quantile(errors, 1 - getattr(final, "nu", 1)))
    across = canvas.dense(X)[:, 0] if names else predicted
    grid = np.linspace(*canvas.padded_limits(across), 300)
    curve = model.predict(_like(X, grid[:, None])) if names else grid
    points = np.column_stack([across, y])
    ax.scatter(across, y, s=canvas.point_size(len(y)), color=COLOURS[0], linewidths=0, label="rows", zorder=3)
    ax.plot(grid, curve, color=INK, label="prediction", zorder=5)
    ax.fill_between(grid, curve - half_width, curve + half_width, color=BAND, label="tube", zorder=1)
    edges = np.column_stack([across, predicted + np.sign(y - predicted) * half_width])
    _slack_lines(ax, points[errors > half_width], edges[errors > half_width])
    canvas.ring(ax, points[is_support], len(points))
    return canvas.finish(ax, names[0] if names else "prediction", "target")

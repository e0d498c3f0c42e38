"""The top of the report: a fit in plain words, and the two pictures that a decision rests on."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import precision_recall_curve

from widemargin._core.types import Floats, Mask
from widemargin._tables.table import plain
from widemargin.plot._canvas import COLOURS, INK

_DRIVERS, _BARS, _FEW_ROWS, _BINS, _MOST_POINTS = 3, 10, 200, 10, 400
_CAUTION = "These are associations, not causes."


def verdict(summary: dict[str, Any], warnings: Sequence[str]) -> Iterator[str]:
    found = summary.get("cross_validation", {})
    yield _quality(summary, found)
    if wider := found.get("new_subjects"):
        error = plain(wider["error"], 3) if summary["task"] == "values" else f"{wider['error']:.1%}"
        yield f"For new values of {wider['column']}, which may name subjects, the error is {error}."
    yield _drivers(summary)
    reasons = [
        *warnings,
        *(
            f"{note[0].upper()}{note[1:]}."
            for note in summary["notes"]
            if "use --group" in note or "--group keeps" in note
        ),
    ]
    reasons += ["With so few rows, all these figures are rough."] * (summary["rows"] < _FEW_ROWS)
    yield " ".join(["What to distrust:", *reasons, "The figures hold only for rows like these."])


def _quality(summary: dict[str, Any], found: dict[str, Any]) -> str:
    if "micro_f1" in found:
        return f"The cross-validated micro-F1 is {found['micro_f1']:.2%}, on rows that the model had not seen."
    if "metric" not in found:
        return "This fit was not cross-validated, so nothing here says how it will do on new rows."
    opening = f"The model is {'better' if found['beats_constant'] else 'no better'} than guessing. "
    opening += f"On {found['held_out']} that it had not seen"
    if summary["task"] == "values":
        guessed = f"Always guessing one value is off by {plain(found['constant_error'], 3)}."
        return f"{opening}, it is off by {plain(found['error'], 3)} on average, and R² is {found['r2']:.2f}. {guessed}"
    text = (
        f"{opening}, it is wrong {found['error']:.1%} of the time"
        f"{', with all classes counted alike' * found['is_balanced']}. "
        f"Always guessing the commonest class is wrong {found['constant_error']:.1%} of the time."
    )
    if found["beats_constant"] and found["error"] > found["constant_error"]:
        text += " But that guess finds no row of any other class, and finding them costs some false alarms."
    name, rarest = min(found["classes"].items(), key=lambda item: item[1]["rows"] or np.inf)
    right = (
        "" if rarest["precision"] is None else f", and is right {rarest['precision']:.0%} of the times that it names it"
    )
    return f"{text} It finds {rarest['recall']:.0%} of the rows of the rarest class, {name}{right}."


def _drivers(summary: dict[str, Any]) -> str:
    if "drivers" not in summary:
        return "With a kernel, no column has a weight of its own, so this page cannot say what drives the model."
    ways, pushes = [f"towards {name}" for name in summary["classes"]] or ["down", "up"], []
    for each in summary["drivers"][:_DRIVERS]:
        cause = "" if each["feature"] == each["column"] else f"{each['feature']}: "
        way = f" ({cause}{ways[each['direction'] > 0]})" if "direction" in each else ""
        pushes.append(f"{each['column']}{way}")
    growing = ", as each grows or applies" * (len(summary["hyperplanes"]) == 1)
    return f"What drives it most{growing}: {', '.join(pushes) or 'nothing'}. {_CAUTION}"


def draw_drivers(drivers: Sequence[dict[str, Any]], *, ax: Axes) -> None:
    shown = drivers[:_BARS][::-1]
    ax.barh(range(len(shown)), [each["spread"] for each in shown], color=COLOURS[0])
    ax.set_yticks(range(len(shown)), [str(each["column"])[:30] for each in shown], parse_math=False)
    _finish(ax, "spread of its part of the score", "")


def draw_thresholds(is_second: Mask, scores: Floats, are_shares: bool, used: float | None, *, ax: Axes) -> None:
    precision, recall, thresholds = precision_recall_curve(is_second, scores)
    shown = slice(None, len(thresholds), 1 + len(thresholds) // _MOST_POINTS)
    ax.plot(thresholds[shown], precision[shown], color=COLOURS[0], label="precision")
    ax.plot(thresholds[shown], recall[shown], "--", color=COLOURS[1], label="recall")
    ax.axvline(used or 0.5 * are_shares, color=INK, linewidth=0.8, label="threshold in use")
    _finish(ax, f"threshold on the {'probability' if are_shares else 'score'}", "share")


def draw_calibration(is_second: Mask, shares: Floats, *, ax: Axes) -> None:
    groups = np.array_split(np.argsort(shares), max(1, min(_BINS, len(shares) // 10)))
    said, found = np.transpose([(shares[group].mean(), is_second[group].mean()) for group in groups])
    ax.plot(*[[0, max(said.max(), found.max())]] * 2, color=INK, linewidth=0.8, label="perfect")
    ax.plot(said, found, "o-", color=COLOURS[0], label="rows, in equal groups")
    _finish(ax, "probability given", "share that came true")


def _finish(ax: Axes, x_label: str, y_label: str) -> None:
    """Large letters, since a phone shows the picture at half its size."""
    ax.set_xlabel(x_label, fontsize=14)
    ax.set_ylabel(y_label, fontsize=14)
    ax.tick_params(labelsize=12)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_lines():
        ax.legend(frameon=False, fontsize=12, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

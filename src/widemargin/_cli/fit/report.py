"""One self-contained page that explains a fit. Every text on it passes through `escape`."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from widemargin import plot
from widemargin._cli.decision import predictions
from widemargin._cli.fit.estimate import Estimate
from widemargin._cli.fit.summary import column_names, summary_fields
from widemargin._cli.fit.verdict import draw_calibration, draw_drivers, draw_thresholds, verdict
from widemargin._cli.output import issued_warnings
from widemargin._cli.reading.datasets import Dataset, spelled
from widemargin._core.types import Array
from widemargin._estimators.parts import final_view
from widemargin._estimators.slack import slack_of_rows
from widemargin._inference.table import Inference
from widemargin._tables.table import plain

_MOST_CLASSES, _MOST_SUSPECTS = 30, 12
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 52rem; margin: auto; padding: 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
h1, p, dd { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: 9rem minmax(0, 1fr); gap: .2rem .8rem; } dt { color: #555; }
dd { margin: 0; white-space: pre-line; }
.table { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e6e6e6; }
tr > :first-child { text-align: left; }
figure { margin: 1.5rem 0; } img { width: 100%; height: auto; } figcaption { color: #555; font-size: .9rem; }
@media (max-width: 30rem) { dl { display: block; } dd { margin-bottom: .5rem; } }
"""
_ENDINGS = {
    "optimal": "That is within the tolerance, so the fit is finished: more computing would not improve it.",
    "max_iter": "The fit stopped at its limit on rounds, short of the tolerance. Raise --max-iter.",
    "max_time": "The fit stopped at its time limit, short of the tolerance. Raise --max-time.",
    "stalled": "The fit could get no closer, short of the tolerance. Scaling the columns or lowering C may help.",
}


def report_page(
    model: Any,
    search: Any,
    dataset: Dataset,
    summary: dict[str, Any],
    estimate: Estimate | None,
    effects: Inference | None,
) -> str:
    title = f"{summary['model']} on {summary['data']}"
    facts = "".join(
        f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>"
        for name, value in summary_fields(summary, False)
        if name not in ("by class", "columns")
    )
    sections = {"Verdict": "".join(map(_paragraph, verdict(summary, issued_warnings)))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Fonts may lack a user's letters.
        if effects:
            picture = _figure(partial(plot.forest, effects), "An interval that crosses 1 allows for no effect.")
            sections["Odds ratios"] = f'<div class="table">{effects._repr_html_()}</div>{picture}'
        if estimate is not None and estimate.classes is not None and len(estimate.classes) <= _MOST_CLASSES:
            sections["How well does it predict?"] = _held_out_section(estimate, dataset, summary)
        sections |= {
            "What was fitted": f"<dl>{facts}</dl>",
            "Is it the best fit?": _paragraph(_certificate_in_words(summary)),
        }
        if dataset.readings:
            sections["How each column was read"] = _table(["column", "read as"], dataset.readings.items())
        if dataset.task != "novelty":
            sections["Pictures"] = "".join(_figure(*each) for each in _pictures(model, search, dataset, summary))
        if dataset.task in ("classes", "values"):
            sections["Rows worth checking"] = _suspects(model, dataset)
    body = "".join(f"<h2>{escape(name)}</h2>{content}" for name, content in sections.items())
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body><h1>{escape(title)}</h1>{body}</body></html>\n"
    )


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f'<div class="table"><table>{line(header, "th")}{"".join(line(row, "td") for row in rows)}</table></div>'


def _certificate_in_words(summary: dict[str, Any]) -> str:
    proof = summary.get("certificate")
    if proof is None:
        return "This method follows a rule and minimises no objective, so there is no optimum to certify."
    if proof["status"] == "stationary":
        return "Firth's objective is not convex, so no optimum is proved. It was checked to be flat at this model."
    if proof["status"] == "indefinite":
        return "The kernel is indefinite on these data, so no optimum is claimed. Prefer the rbf kernel."
    return (
        "Fitting means making one number, the objective, as small as "
        f"possible. This model reaches {proof['primal']:.9g}, "
        "and its certificate proves that no model with these settings "
        f"can go below {proof['dual']:.9g}: a relative gap "
        f"of {proof['gap']:.1e}. {_ENDINGS[proof['status']]} This is about "
        "the training rows. The verdict is about new ones."
    )


def _held_out_section(estimate: Estimate, dataset: Dataset, summary: dict[str, Any]) -> str:
    assert estimate.classes is not None
    truth, classes, names = estimate.pooled("truth"), summary["cross_validation"]["classes"], summary["classes"]
    shares = (
        [name, *("-" if each[key] is None else f"{each[key]:.0%}" for key in ("precision", "recall"))]
        for name, each in classes.items()
    )
    parts = [
        _paragraph("Each row was predicted by a model fitted without it. The confusion matrix counts the rows."),
        _confusion(truth, estimate.pooled("predicted"), estimate.classes, dataset),
        _paragraph(
            "Precision is the share of a class's predictions that are right. "
            "Recall is the share of its rows that are found."
        ),
        _table(["class", "precision", "recall"], shares),
    ]
    if len(estimate.classes) == 2:
        has_shares, is_second, scores = (
            estimate.own[0].shares is not None,
            truth == estimate.classes[1],
            estimate.pooled("scores"),
        )
        caption = f"A higher threshold for {names[1]} makes fewer false alarms, and finds fewer of its rows."
        parts.append(
            _figure(partial(draw_thresholds, is_second, scores, has_shares, dataset.memo.get("threshold")), caption)
        )
        if has_shares:
            caption = f"Calibration: on the diagonal, a probability of {names[1]} comes true as often as it says."
            parts.append(_figure(partial(draw_calibration, is_second, scores), caption))
        else:
            parts.append(
                _paragraph("It has no probabilities whose calibration could be checked. --probability adds them.")
            )
    return "".join(parts)


def _confusion(truth: Array, predicted: Array, classes: Array, dataset: Dataset) -> str:
    names = spelled(classes, dataset.memo)
    counts = ([f"{np.sum(predicted[truth == own] == other):,}" for other in classes] for own in classes)
    return _table(["true ↓  predicted →", *names], ([name, *row] for name, row in zip(names, counts, strict=True)))


def _pictures(
    model: Any, search: Any, dataset: Dataset, summary: dict[str, Any]
) -> Iterator[tuple[Callable[..., Any], str]]:
    labels, X, y = summary["classes"] or None, dataset.X, dataset.y
    if dataset.task != "labels" and len(labels or ()) <= _MOST_CLASSES:
        names = getattr(dataset.front, "names", None)
        caption = (
            "The rows about the boundary. Ringed rows hold it in place."
            if labels
            else "The rows about the fitted function."
        )
        yield partial(plot.boundary, model, X, y, feature_names=names, class_names=labels), caption
        if labels:
            yield (
                partial(plot.margins, model, X, y, class_names=labels),
                "How firmly the rows are classified. Further right is safer.",
            )
    if summary.get("drivers"):
        yield partial(draw_drivers, summary["drivers"]), "The columns that move the predictions most."
    if len(summary.get("hyperplanes", ())) > 1 or (getattr(dataset.front, "words", None) and "hyperplanes" in summary):
        yield (
            partial(plot.coefficients, model, feature_names=column_names(model, dataset), class_names=labels),
            "The features that weigh most.",
        )
    if search is not None:
        yield partial(plot.path, search), "How C was chosen. A small C underfits, and a large one follows the noise."
        if "gamma" in summary["cross_validation"]["grid"]:
            yield partial(plot.search_map, search), "How C and gamma were chosen together."


def _figure(draw: Callable[..., Any], caption: str) -> str:
    figure, image = Figure(figsize=(6.0, 3.9), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(image, format="png", dpi=140, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img alt="{escape(caption)}" src="{source}"><figcaption>{escape(caption)}</figcaption></figure>'


def _suspects(model: Any, dataset: Dataset) -> str:
    assert dataset.y is not None
    slack = slack_of_rows(*final_view(model, dataset.X), dataset.y)
    worst = np.argsort(-slack, kind="stable")[:_MOST_SUSPECTS]
    worst = worst[slack[worst] > 1e-3]
    if len(worst) == 0:
        return _paragraph("No row violates the margin.")
    given, predicted = (
        spelled(values, dataset.memo) if dataset.task == "classes" else [plain(value, 6) for value in values]
        for values in (dataset.y[worst], predictions(model, dataset.X[worst], dataset.memo))
    )
    rows = zip(map(dataset.place, worst), given, predicted, (plain(value, 3) for value in slack[worst]), strict=True)
    advice = "These rows violate the margin most. A wrong label or a slip in data entry often shows up here."
    return _paragraph(advice) + _table(["where", "given", "predicted", "slack"], rows)

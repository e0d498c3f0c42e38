"""`widemargin predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor

from widemargin._cli.decision import predictions
from widemargin._cli.fit.estimate import by_class, class_lines
from widemargin._cli.label_scores import label_counts, label_fields, label_figures
from widemargin._cli.output import check_outputs, keep_whole_on_stdout, print_fields, print_json
from widemargin._cli.predict.explain import explanations
from widemargin._cli.predict.sink import Sink
from widemargin._cli.reading.datasets import feature_cells, imputed_note, spelled
from widemargin._cli.reading.sources import Source, opened
from widemargin._cli.settings import Reading, Wanted
from widemargin._core.errors import warn
from widemargin._core.types import Array, Mask, Matrix
from widemargin._estimators.base import Estimator
from widemargin._estimators.parts import model_of, split_model
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._files.libsvm_text import label_lists, read_libsvm_data
from widemargin._files.model_file import read_model
from widemargin._tables.columns import Columns
from widemargin._tables.habits import Habits
from widemargin._tables.spellings import slips
from widemargin._tables.table import Table, listed, plain


@dataclass(frozen=True)
class Batch:
    """Rows to predict, and the truth for those that are `known`. `gaps` counts the skipped rows before each."""

    X: Matrix
    truth: Array | None = None
    known: Mask | EllipsisType = ...
    notes: Sequence[str] = ()
    carried: dict[str, list[str]] = field(default_factory=dict)
    gaps: Array | None = None


def run_predict(model_path: Path, reading: Reading, output: Path | None, wanted: Wanted, as_json: bool) -> None:
    check_outputs([output], [model_path, reading.path])
    model, memo = read_model(model_path)
    _check_wanted(model, model_path, wanted)
    memo |= {} if wanted.threshold is None else {"threshold": wanted.threshold}
    summary: dict[str, Any] = {"rows": 0, "notes": []}
    scored, prints = list[tuple[Any, Any]](), output is None and not as_json
    if prints:
        keep_whole_on_stdout(spelled(getattr(model, "classes_", []), memo))
    with opened(reading) as source, Sink(output, prints, _has_labels(model), source.scratch).opened() as sink:
        for batch in _batches(source, model, memo, wanted.identifiers):
            predicted = predictions(model, batch.X, memo)
            columns = _output_columns(model, memo, batch.X, predicted, wanted)
            sink.add(
                {name + " (given)" * (name in columns): cells for name, cells in batch.carried.items()} | columns,
                batch.gaps,
            )
            summary["rows"] += predicted.shape[0]
            summary["notes"] += batch.notes
            if batch.truth is not None and (is_classifier(model) or is_regressor(model)):
                scored.append(
                    (predicted, batch.truth)
                    if _has_labels(model)
                    else (predicted[batch.known], batch.truth[batch.known])
                )
    if "priors" in memo:
        summary["notes"].append("predicted the class whose probability is highest against its share in training")
    if (threshold := memo.get("threshold")) is not None:
        summary["threshold"] = threshold
        summary["notes"].append(
            f"predicted {spelled(model.classes_, memo)[1]!r} where its probability is above {threshold:.3g}"
        )
    summary |= _score(model, memo, scored) if sum(predicted.shape[0] for predicted, _ in scored) else {}
    if as_json:
        print_json({**summary, "saved": output, **({"columns": sink.held} if sink.held else {})})
    else:
        print_fields(_fields(summary, output), to_stderr=prints)


def _check_wanted(model: Any, path: Path, wanted: Wanted) -> None:
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which does not predict.")
    fitted = model_of(final := split_model(model)[1])
    has_many_outputs = type(final).__name__.startswith("MultiOutput") or getattr(final, "multilabel_", False)
    if has_many_outputs or (wanted.explains and not isinstance(final, Estimator)):
        what = "predict" if has_many_outputs else "--explain"
        raise ValueError(f"{what} does not take a {type(final).__name__}. Use it in Python, through widemargin.load.")
    if (wanted.probabilities or wanted.threshold is not None) and not hasattr(model, "predict_proba"):
        raise ValueError("This model has no probabilities. Fit it with --probability, or with --model logistic.")
    if wanted.threshold is not None and not (fitted.has_two_classes and 0 <= wanted.threshold <= 1):
        raise ValueError("--threshold is a probability, for a model of two classes.")
    if wanted.scores and not hasattr(model, "decision_function"):
        raise ValueError("A regression model's predictions are its scores: leave out --scores.")
    if wanted.explains and (fitted.kernel is not None or fitted.has_labels):
        raise ValueError("--explain needs a linear model that gives each row one answer. Fit without --kernel.")


def _has_labels(model: Any) -> bool:
    return model_of(split_model(model)[1]).has_labels


def _batches(source: Source, model: Any, memo: dict[str, Any], identifiers: Sequence[str]) -> Iterator[Batch]:
    front = split_model(model)[0]
    encoder = front[0] if front is not None and isinstance(front[0], TableEncoder) else None
    names = list(encoder.names if encoder else getattr(model, "feature_names_in_", []))
    if source.is_libsvm or "first_index" in memo:
        if identifiers:
            raise ValueError(f"--id needs a table, and {source.name} is read as LIBSVM text.")
        if names:
            raise ValueError(
                f"The model needs a table with the columns {listed(names)}, but {source.name} is LIBSVM text."
            )
        data, first, width = (
            read_libsvm_data(source.path, source.name, _has_labels(model)),
            memo.get("first_index", 1),
            model.n_features_in_,
        )
        X = data.matrix(first, width)
        if X.nnz < data.by_index.nnz:
            warn(
                f"Ignored {data.by_index.nnz - X.nnz:,} values whose indices lie "
                f"outside the model's {first} to {first + width - 1}."
            )
        yield Batch(X, data.y)
        return
    habits = Habits.of(memo)
    for table in source.tables([] if memo.get("headerless") else names, habits):
        table = _with_training_names(table, memo, names, model.n_features_in_)
        columns = Columns(table, source.reading.decimal, habits)
        X = feature_cells(
            columns, encoder or TableEncoder(names or table.names, [False] * model.n_features_in_, impute=False)
        )
        novelties, truth = list(columns.novelties), _truth(columns, model, memo, names)
        columns.refuse_bad_cells()
        for novelty in novelties:
            warn(novelty)
        for name, values in encoder.unseen(X).items() if encoder else ():
            warn(f"Column {name!r} has categories not seen in training, which count as none: {listed(values)}.")
        notes = [note for note in (*table.notes, *columns.notes, encoder and imputed_note(encoder, X)) if note]
        carried = {
            table.names[position]: table.texts(position).tolist() for position in map(table.position, identifiers)
        }
        known = ... if truth is None else truth != "" if truth.dtype == object else ~np.isnan(truth)
        yield Batch(X if encoder or not names else _named(X, model), truth, known, notes, carried, table.gaps)


def _truth(columns: Columns, model: Any, memo: dict[str, Any], features: Sequence[str]) -> Array | None:
    position = _found(columns.table, memo["target"], features, memo) if memo.get("target") else None
    if position is None or columns.table.is_missing[:, position].all():
        return None
    if is_regressor(model) or (memo["spellings"] and columns.has_only_numbers(position)):
        return columns.numbers(position)
    known = spelled(getattr(model, "classes_", []), memo)
    labels = columns.categories(position, known, keeps_case=len(set(map(str.casefold, known))) < len(known))
    for slip, meant in slips(labels).items() if columns.habits.has_new_rules else ():
        if slip not in known:
            labels[labels == slip] = meant
            columns.notes[f"read {slip!r} in column {memo['target']!r} as {meant!r}"] = None
    return np.where(columns.table.texts(position) == "", memo.get("blank") or "", labels)


def _found(table: Table, name: str, roles: Sequence[str], memo: dict[str, Any]) -> int | None:
    """A name matches in another letter case, unless that may be another column's: T is not t, nor CO Co."""
    twins = Habits.of(memo).twins
    is_symbol = len(name) <= 2 and any(each in table.names and each != each.swapcase() for each in roles)
    if name not in table.names and (name in twins or (is_symbol and Habits.of(memo).ranges)):
        return None
    return table.find(name, [*roles, *twins])


def _named(X: Array, model: Any) -> Array:
    """The columns were matched by name already, so the model need not check for names that an array lacks."""
    front, final = split_model(model)
    vars(final if front is None else front[0]).pop("feature_names_in_", None)
    return X


def _with_training_names(table: Table, memo: dict[str, Any], names: list[str], width: int) -> Table:
    """A model trained without names takes columns by position, with or without the target."""
    layouts = (
        [memo["headerless"], [name for name in memo["headerless"] if name != memo["target"]]]
        if memo.get("headerless")
        else []
    )
    for layout in layouts:
        if len(layout) == len(table.names):
            return replace(table, names=layout)
    if layouts or (not names and len(table.names) != width):
        raise ValueError(
            f"{table.name} has {len(table.names)} columns, but the model was "
            f"fitted on {len(layouts[-1]) if layouts else width}."
        )
    roles, present = [*names, memo.get("target") or ""], set(table.names)
    if missing := [name for name in names if name not in present and _found(table, name, roles, memo) is None]:
        if len(missing) > 1:
            raise ValueError(f"{table.name} lacks the columns {listed(missing)}. It has {listed(table.names)}.")
        raise table.no_such_column(missing[0])
    return table


def _output_columns(
    model: Any, memo: dict[str, Any], X: Matrix, predicted: Array, wanted: Wanted
) -> dict[str, list[Any]]:
    labels, columns = spelled(getattr(model, "classes_", []), memo), dict[str, list[Any]]()
    if _has_labels(model):
        columns["prediction"] = label_lists(sp.csr_matrix(predicted), labels)
    else:
        columns["prediction"] = spelled(predicted, memo) if is_classifier(model) else predicted.tolist()
    if wanted.scores:
        values = model.decision_function(X).reshape(predicted.shape[0], -1).T
        names = (
            [f"score {name}" for name in (labels if len(values) == len(labels) else range(len(values)))]
            if len(values) > 1
            else ["score"]
        )
        columns.update(zip(names, values.tolist(), strict=True))
    if wanted.probabilities:
        columns.update(
            zip((f"probability {label}" for label in labels), model.predict_proba(X).T.tolist(), strict=True)
        )
    if wanted.explains:
        columns["explanation"] = explanations(model, memo, X, predicted)
    return columns


def _as_classes(model: Any, memo: dict[str, Any], truth: Array) -> Array:
    """The model's own label for each row, or None where it has no such class."""

    def key(label: Any) -> str:
        return str(label).casefold().removesuffix(".0")

    classes = model.classes_.tolist()
    known = {
        key(name): label
        for names in (spelled(classes, memo), classes)
        for name, label in zip(names, classes, strict=True)
    }
    found = {given: given if given in classes else known.get(key(given)) for given in set(truth.tolist())}
    if unknown := sorted(str(given) for given, label in found.items() if label is None):
        warn(f"The target has labels that the model does not know, which count as errors: {listed(unknown)}.")
    return np.array([found[given] for given in truth.tolist()], dtype=object)


def _score(model: Any, memo: dict[str, Any], scored: list[tuple[Any, Any]]) -> dict[str, Any]:
    if _has_labels(model):
        return label_figures(np.concatenate([label_counts(*pair, model.classes_) for pair in scored]))
    predicted, truth = map(np.concatenate, zip(*scored, strict=True))
    if is_classifier(model):
        truth = _as_classes(model, memo, truth)
        right, classes = int(np.sum(predicted == truth)), by_class(truth, predicted, model.classes_, memo)
        balanced = np.mean([each["recall"] for each in classes.values() if each["rows"]] or [0.0])
        return {
            "scored": len(truth),
            "correct": right,
            "accuracy": right / len(truth),
            "balanced_accuracy": balanced,
            "classes": classes,
        }
    errors = predicted - truth
    return {
        "scored": len(errors),
        "mean_absolute_error": np.abs(errors).mean(),
        "root_mean_squared_error": np.sqrt(np.mean(errors**2)),
    }


def _fields(summary: dict[str, Any], output: Path | None) -> list[tuple[str, str]]:
    fields = [("predicted", f"{summary['rows']:,} rows, in {output}")] if output else []
    if "micro_f1" in summary:
        fields += label_fields(summary)
    elif "accuracy" in summary:
        fields.append(("accuracy", f"{summary['accuracy']:.1%} ({summary['correct']:,} of {summary['scored']:,})"))
        fields.append(("by class", class_lines(summary["classes"])))
    elif "scored" in summary:
        fields.append(
            (
                "error",
                (
                    f"mean absolute {plain(summary['mean_absolute_error'])}, root mean "
                    f"square {plain(summary['root_mean_squared_error'])}"
                ),
            )
        )
    return fields + [("note", note) for note in summary["notes"]]

"""A file as something to learn from: features, a target, weights, and a record of what was decided on the way."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from widemargin._cli.reading.relatives import groups_of, likeness_to_subjects, times_of
from widemargin._cli.reading.sources import Source
from widemargin._cli.reading.target import MAX_CLASSES, Target, is_measurement
from widemargin._cli.settings import Roles
from widemargin._core.errors import warn
from widemargin._core.inputs import folded
from widemargin._core.types import Array, Floats, Indices, Mask, Matrix
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._files.libsvm_text import read_libsvm_data
from widemargin._operators.wide_rows import columns_at
from widemargin._tables.columns import Columns
from widemargin._tables.dates import are_day_numbers
from widemargin._tables.kinds import FREE_TEXT, IDENTIFIER, why_useless
from widemargin._tables.names import is_subject_name
from widemargin._tables.spellings import is_told_by_case
from widemargin._tables.table import Table, counted, listed


class Groups(NamedTuple):
    """A column's name, and a number for each row's value in it. `is_asked` if the user named the column."""

    name: str
    codes: Indices
    is_asked: bool = False

    @property
    def size(self) -> int:
        return len(np.unique(self.codes))


@dataclass(eq=False)
class Dataset:
    """`front` is the unfitted step that turns X into a matrix. `memo` goes into the model file, for `predict`."""

    X: Matrix
    y: Any
    weight: Floats | None
    front: Any
    task: str
    memo: dict[str, Any]
    place: Callable[[int], str]
    notes: list[str] = field(default_factory=list)
    origin: str = ""
    # Rows that were left out for want of a target.
    unlabelled: int = 0
    # A step that is fitted already, and that X has been through.
    encoder: TableEncoder | None = None
    # Under the task "labels", y is a 0/1 matrix. These are the labels in the file that its columns stand for.
    labels: Array | None = None
    # For cross-validation: the rows that belong together, those that may, and each row's rank in time.
    groups: Groups | None = None
    subjects: Groups | None = None
    times: Array | None = None
    # How each of a table's columns was read.
    readings: dict[str, str] = field(default_factory=dict)

    def all_notes(self) -> list[str]:
        if not self.unlabelled:
            return self.notes
        return [f"left out {counted(self.unlabelled, 'row')} with no {self.memo['target']}", *self.notes]


def spelled(labels: Any, memo: dict[str, Any]) -> list[str]:
    """Labels as the training file wrote them."""
    spellings = memo.get("spellings", {})
    return [spellings.get(label) or str(label) for label in np.asarray(labels).tolist()]


def read_dataset(source: Source, roles: Roles, task: str | None) -> Dataset:
    """`task` is "classes", "values", "novelty", or None to go by the target. Lists of labels make it "labels"."""
    if source.is_libsvm:
        return _libsvm_dataset(source, roles, task)
    (only,) = table_datasets(source, roles, task)
    if only.task == "classes" and only.unlabelled and len(labels := set(only.y.tolist())) == 1:
        raise ValueError(
            f"Column {only.memo['target']!r} has only one class, {listed(spelled(list(labels), only.memo))}, and "
            f"{counted(only.unlabelled, 'row')} with no value. If those are the other class, give them a label."
        )
    return only


def _libsvm_dataset(source: Source, roles: Roles, task: str | None) -> Dataset:
    if (
        roles.target
        or roles.weight
        or roles.drop
        or roles.keep
        or roles.text
        or roles.group
        or roles.time
        or roles.words
    ):
        raise ValueError(f"{source.name} is LIBSVM text, which has no named columns. Its first value is the target.")
    if source.reading.missing:
        raise ValueError(f"--missing is for tables, and {source.name} is LIBSVM text.")
    data, labels = read_libsvm_data(source.path, source.name, roles.multilabel or None), None
    if sp.issparse(data.y):
        task, labels = "labels", np.unique(data.y.indices).astype(int)
        if len(labels) < 2:
            raise ValueError(f"The lists of labels in {source.name} name fewer than two different labels.")
        y = columns_at(data.y, labels)
    else:
        task = task or ("values" if is_measurement(data.y) else "classes")
        y = data.y.astype(str) if task == "classes" and (data.y % 1).any() else data.y
    memo = {"first_index": data.first_index, "spellings": data.spellings if task == "classes" else {}}
    front = StandardScaler(with_mean=False) if roles.scale else None
    notes = ["divided each column by its standard deviation"] if roles.scale else []
    X = data.matrix(data.first_index)
    return _checked(Dataset(X, y, None, front, task, memo, lambda row: f"row {row + 1}", notes, labels=labels))


def _checked(dataset: Dataset) -> Dataset:
    if dataset.task == "classes" and dataset.y is not None and len(set(dataset.y.tolist())) > MAX_CLASSES:
        raise ValueError(f"The target has more than {MAX_CLASSES} labels. If it is a measurement, use --model svr.")
    return dataset


def table_datasets(source: Source, roles: Roles, task: str | None) -> Iterator[Dataset]:
    """One for each piece of the source. The first piece decides what the columns are."""
    if roles.multilabel:
        raise ValueError(f"--multilabel is for LIBSVM text, and {source.name} is a table.")
    tables = source.tables([roles.target] if roles.target and not re.fullmatch(r"-?\d{1,3}|-\d+", roles.target) else [])
    first = next(tables, None)
    if first is None:
        raise ValueError(f"{source.name} has no rows.")
    if roles.target is None and task != "novelty":
        raise ValueError(f"Say which column to predict, with --target. {source.name} has {listed(first.names)}.")
    plan = _Plan(Columns(first, source.reading.decimal), roles, task)
    for table in chain([first], tables):
        yield plan.dataset(
            plan.columns if table is first else Columns(table, source.reading.decimal, plan.columns.seen)
        )


def _named(table: Table, names: Sequence[str]) -> set[int]:
    """Each may also be a list with commas."""
    return {
        table.position(part) for name in names for part in ([name] if table.find(name) is not None else name.split(","))
    }


class _Plan:
    """The role of each column."""

    def __init__(self, columns: Columns, roles: Roles, task: str | None) -> None:
        table, said = columns.table, (roles.target, roles.weight, roles.group, roles.time)
        self.columns, self.roles = columns, roles
        target, *others = (None if name is None else table.position(name) for name in said)
        dropped, columns.verbatim, self.as_text, self.cased, worded = (
            _named(table, names) for names in (roles.drop, roles.keep, roles.text, roles.case, roles.words)
        )
        if target is not None and target in {*others, *dropped, *worded}:
            raise ValueError(
                f"Column {table.names[target]!r} is the target, so it cannot be dropped or have another role."
            )
        self.weight, self.group, self.time = (None if place is None else table.names[place] for place in others)
        self.target = (
            None if target is None else Target(columns, target, task, target in self.as_text, target in self.cased)
        )
        self.task = task or (self.target.task if self.target else "classes")
        uses = zip([target, *others], ("the target", "the weights", "the groups", "the times"), strict=True)
        self.uses = dict.fromkeys(dropped, "dropped") | {place: use for place, use in uses if place is not None}
        self.is_text, self.left_out = dict[str, bool](), dict[str, str]()
        features = [position for position in range(len(table.names)) if position not in self.uses]
        for position in features:
            if position in worded:
                self.is_text[table.names[position]] = True
            else:
                self._type(position, is_alone=len(features) == 1)
        self.words = [name for position, name in enumerate(table.names) if position in worded - set(self.uses)]
        if not self.is_text:
            self.words = [name for name, reason in self.left_out.items() if reason == FREE_TEXT and roles.encode]
            self.is_text = dict.fromkeys(self.words, True)
            self.left_out = {name: reason for name, reason in self.left_out.items() if name not in self.words}
        if not self.is_text:
            raise ValueError(f"{table.name} has no column to learn from. {self._left_out_note() or 'See --delimiter'}.")
        spellings = Counter(map(folded, table.names))
        columns.seen.twins = [name for name in table.names if spellings[folded(name)] > 1]
        columns.seen.missing = list(table.missing)

    def _type(self, position: int, is_alone: bool) -> None:
        columns, name, notes = self.columns, self.columns.table.names[position], dict(self.columns.notes)
        is_kept = position in columns.verbatim
        is_text = position in self.as_text or not columns.is_numeric(position)
        is_text = is_text or (not is_kept and columns.is_code(position))
        if is_text and is_told_by_case(columns.table.texts(position)):
            self.cased.add(position)
        if is_text:
            values = columns.categories(position, keeps_case=position in self.cased)
        else:
            values = columns.numbers(position, ", or use --text or --drop")
        present = values[values != "" if is_text else ~np.isnan(values)]
        is_wanted = is_kept or position in self.as_text or (is_alone and not is_text)
        reason = None if is_wanted else why_useless(self._telling_name(position), present, name in columns.seen.units)
        if reason := reason or ("text" if is_text and not self.roles.encode else None):
            self.left_out[name] = reason
            columns.notes = notes | {note: None for note in columns.notes if "but counts as text" in note}
            columns.forget(position)
            return
        self.is_text[name] = is_text
        if not (is_text or is_wanted or name in columns.seen.units) and are_day_numbers(present, is_named=False):
            columns.notes[f"the numbers of {name!r} may be dates; --drop leaves them out"] = None

    def _telling_name(self, position: int) -> str:
        """pandas writes its index first, without a name."""
        table = self.columns.table
        is_index = position == 0 and table.layout and table.layout.has_header and not table.layout.names[0]
        return "row id" if is_index and table.names[0] == "column1" else table.names[position]

    def _check_later(self, table: Table) -> None:
        """A folder's first piece has decided the columns, and must not hide one that the others have."""
        for position, name in enumerate(table.names):
            if self.left_out.get(name) == "empty" and not table.is_missing[:, position].all():
                raise ValueError(f"Column {name!r} is empty at first, but not in {table.name}. Give --keep or --drop.")
            if self.columns.table.find(name) is None:
                warn(f"Left out column {name!r}, which some files have but the first does not.")

    def _left_out_note(self) -> str:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in self.left_out.items())
        words = ", and --words learns from text" * (FREE_TEXT in self.left_out.values())
        return f"left out {reasons}; --keep uses a column anyway{words}" if reasons else ""

    def _encoder(self) -> TableEncoder:
        names, roles = self.columns.table.names, self.roles
        cased = [name for position in sorted(self.cased) if self.is_text.get(name := names[position])]
        placeholders = {
            names[position]: list[float]() for position in self.columns.verbatim
        } | self.columns.placeholders
        settings = roles.impute, roles.scale is not False, cased, self.words, placeholders
        return TableEncoder(
            list(self.is_text),
            list(self.is_text.values()),
            *settings,
            roles.impute and not roles.has_effects,
            roles.has_effects,
        )

    def dataset(self, columns: Columns) -> Dataset:
        table, target, encoder = columns.table, self.target, self._encoder()
        if columns is not self.columns:
            self._check_later(table)
        X, y, weight, spellings = feature_cells(columns, encoder), None, None, dict[Any, str]()
        used: Mask = np.ones(len(table), dtype=bool)
        if target is not None and self.task != "novelty":
            y, used, spellings = target.read(columns, column_of(table, target.name, encoder.names))
        if self.weight is not None:
            weight = columns.numbers(position := column_of(table, self.weight), are_measured=False)
            columns.fault(position, used & ~(weight >= 0), "the weight is missing or negative.", "in column {name!r},")
            weight = weight[used]
        columns.refuse_bad_cells()
        rows, has_header = np.flatnonzero(used), table.layout is None or table.layout.has_header
        memo: dict[str, Any] = {"target": target and target.name, "blank": target and target.blank}
        memo["spellings"] = spellings
        memo |= {"headerless": None if has_header else table.names, "habits": self.columns.seen.as_notes()}
        dataset = Dataset(X[used], y, weight, encoder, self.task, memo, lambda row: table.place(rows[row]))
        dataset.origin, dataset.unlabelled = table.name, len(table) - len(rows)
        dataset.times = None if self.time is None else times_of(columns, column_of(table, self.time), rows)
        dataset.notes, dataset.readings = self._notes(columns, encoder, X), self._readings()
        if y is not None:
            self._relate(columns, rows, dataset)
        return _checked(dataset)

    def _relate(self, columns: Columns, rows: Indices, dataset: Dataset) -> None:
        """Find the rows that belong together: as the user says, by an identifier, or perhaps by a feature."""

        def groups(name: str) -> Groups:
            return Groups(name, groups_of(columns, column_of(columns.table, name), rows))

        if self.group is not None:
            dataset.groups = groups(self.group)._replace(is_asked=True)
            return
        identifiers = [groups(name) for name, reason in self.left_out.items() if reason == IDENTIFIER]
        coarsest = min(identifiers, key=lambda each: each.size, default=None)
        if coarsest and coarsest.size < len(rows):
            if self.time is None:
                dataset.groups = coarsest
            else:
                dataset.notes.append(f"values of {coarsest.name!r} repeat; --group keeps related rows in one fold")
        likeness = {
            name: likeness_to_subjects(name, cells if is_text else cells.astype(float), dataset.y)
            for (name, is_text), cells in zip(self.is_text.items(), dataset.X.T, strict=True)
            if name not in self.words and (is_text or is_subject_name(name))
        }
        if any(likeness.values()):
            dataset.subjects = groups(max(likeness, key=likeness.__getitem__))

    def _readings(self) -> dict[str, str]:
        def reading(position: int, name: str) -> str:
            if position in self.uses or name in self.left_out:
                return self.uses.get(position) or f"left out ({self.left_out[name]})"
            if self.is_text[name]:
                return "words" if name in self.words else "categories"
            return f"numbers ({unit})" if (unit := self.columns.seen.units.get(name)) else "numbers"

        return {name: reading(position, name) for position, name in enumerate(self.columns.table.names)}

    def _notes(self, columns: Columns, encoder: TableEncoder, X: Array) -> list[str]:
        numeric, texts = encoder.numeric, encoder.categorical
        notes = [
            *columns.table.notes,
            *columns.notes,
            f"standardised {counted(len(numeric), 'numeric column')}" if encoder.scale and numeric else "",
            f"one-hot encoded {listed(texts)}" if texts else "",
            f"weighed the words of {listed(self.words)} by TF-IDF" if self.words else "",
            imputed_note(encoder, X),
            self._left_out_note(),
        ]
        return [note for note in notes if note]


def imputed_note(encoder: TableEncoder, cells: Array) -> str:
    kinds = zip(encoder.names, encoder.is_text, cells.T, strict=True)
    gaps = {name: np.count_nonzero(column != column) for name, is_text, column in kinds if not is_text}
    imputed = ", ".join(f"{name} ({count:,})" for name, count in gaps.items() if count)
    return imputed and f"imputed the mean for missing values in {imputed}"


def column_of(table: Table, name: str, others: Sequence[str] = ()) -> int:
    if (position := table.find(name, others)) is None:
        raise table.no_such_column(name)
    return position


def feature_cells(columns: Columns, encoder: TableEncoder) -> Array:
    """The columns that an encoder takes, in its order. One whose list of placeholders is empty has none."""
    table = columns.table
    cells = np.empty((len(table), len(encoder.names)), dtype=object if any(encoder.is_text) else np.float64)
    categories, places = iter(getattr(encoder, "categories_", ())), {name: k for k, name in enumerate(table.names)}
    for name, codes in (encoder.placeholders or {}).items():
        if codes:
            columns.placeholders[name] = list(codes)
        elif (position := table.find(name)) is not None:
            columns.verbatim.add(position)
    for number, (name, is_text) in enumerate(zip(encoder.names, encoder.is_text, strict=True)):
        position = places[name] if name in places else column_of(table, name, encoder.names)
        if name in encoder.words:
            cells[:, number] = table.texts(position)
        elif is_text:
            cells[:, number] = columns.categories(position, next(categories, ()), name in encoder.cased)
        else:
            cells[:, number] = values = columns.numbers(position)
            if not encoder.impute:
                columns.fault(position, np.isnan(values), "is missing, and imputing is off.", "{name!r}")
    return cells

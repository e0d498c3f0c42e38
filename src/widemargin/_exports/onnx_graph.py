"""A model as a graph of ordinary ONNX operators. It computes in float64, whatever the type of its input."""

from functools import partial, reduce
from itertools import count, pairwise
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from widemargin._core.inputs import as_dense
from widemargin._core.types import Array
from widemargin._exports.decisions import Decision, Member, Sigmoid
from widemargin._exports.plan import Clip, Fill, Normalize, Plan, Scale
from widemargin._models.dual_table import pair_of_each_line, pairs_of
from widemargin._models.links import Link
from widemargin._models.model import Rule

# The operators used here have kept their form since version 13, so they suit any from there on.
OLDEST_OPSET, OPSET = 13, 17
# Past this exponent for a row's distance from the centre, the quick formula for distances loses digits that matter.
_FAR = 1e5
# A file holds at most 2 GB.
_MOST_NUMBERS = 2.5e8


def _integers(values: list[int]) -> Array:
    return np.array(values, np.int64)


class Graph:
    """Nodes and constants, with names that begin with `prefix`. An operand is a name, or a value to be stored."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.size = 0
        self._names = (f"{prefix}n{number}" for number in count())

    def __call__(self, operator: str, *operands: Any, n_outputs: int = 1, **attributes: Any) -> str:
        inputs, outputs = list(map(self._named, operands)), [next(self._names) for _ in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name=f"{outputs[0]}_{operator}", **attributes))
        return outputs[0]

    def _named(self, operand: Any) -> str:
        if not isinstance(operand, str):
            self.check_room(np.size(operand))
            self.size += np.size(operand)
            self.constants.append(numpy_helper.from_array(np.asarray(operand), operand := next(self._names)))
        return operand

    def check_room(self, count: float) -> None:
        if self.size + count > _MOST_NUMBERS:
            raise ValueError(
                f"This model is too large for ONNX, whose files hold {_MOST_NUMBERS:,.0f} numbers, in dense matrices. "
                "export_c keeps sparse weights sparse."
            )

    def count(self, flags: str) -> str:
        """How many are true in each row."""
        return self.sum(self.real(flags), 1)

    def sum(self, value: str, axis: int, keeps: bool = True) -> str:
        return self("ReduceSum", value, _integers([axis]), keepdims=int(keeps))

    def real(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.DOUBLE)

    def columns(self, value: str, positions: Any) -> str:
        return self("Gather", value, np.asarray(positions, np.int64), axis=1)

    def shaped(self, value: str, *shape: int) -> str:
        return self("Reshape", value, _integers([-1, *shape]))

    def affine(self, value: str, factor: Any, offset: Any) -> str:
        return self("Add", self("Mul", value, np.float64(factor)), np.float64(offset))

    def sigmoid(self, value: str) -> str:
        return self("Div", 1.0, self("Add", 1.0, self("Exp", self("Neg", value))))


def outputs_of(plan: Plan, graph: Graph, rows: str, stops: bool = False) -> dict[str, str]:
    """Add the model to the graph. Gives the names of its label or value, its scores and its probabilities.

    A row that `predict` refuses gets `no_class` and NaN. Under `stops` it makes the run fail instead.
    """
    rows, faults = _prepared(plan, graph, graph.real(rows))
    model, scores = plan.model, _scores(plan, graph, rows)
    faults.append(graph.count(graph("Not", graph("Equal", scores, scores))))
    is_refused = graph("Greater", reduce(partial(graph, "Add"), faults), 0.0)
    if stops:  # ONNX has no assertion, but an index out of range is an error.
        zeros = graph("Gather", np.zeros(1), graph("Cast", is_refused, to=TensorProto.INT64))
        graph.nodes[-1].name += "_of_a_row_that_predict_refuses"
        scores = graph("Add", scores, zeros)

    def marked(values: str, mark: Any = np.nan) -> str:
        return graph("Where", is_refused, mark, values)

    if model.rule == Rule.VALUE:
        return {"value": graph.shaped(marked(scores))}
    decision = _votes(graph, scores, model.n_classes) if model.has_pairs else scores
    if model.rule == Rule.NOVELTY:
        winner = _ones_where(graph, "GreaterOrEqual", scores)
    elif model.has_labels or model.has_two_classes:
        winner = _ones_where(graph, "Greater", scores, plan.cut)
    else:
        winner = graph(
            "ArgMax", decision if plan.handicaps is None else graph("Add", decision, plan.handicaps), axis=1, keepdims=1
        )
    labels = labels_of(plan)
    winner, shown = marked(winner, np.int64(len(labels))), marked(decision if plan.shows_votes else scores)
    outputs = {
        "label": graph(
            "Gather", np.append(labels, no_class(plan)), winner if model.has_labels else graph.shaped(winner)
        ),
        "scores": graph.shaped(shown) if model.has_two_classes or model.rule == Rule.NOVELTY else shown,
    }
    return outputs | ({"probabilities": marked(_probabilities(plan, graph, scores))} if model.link else {})


def decided(decision: Decision, graph: Graph, rows: str) -> dict[str, str]:
    """As `outputs_of`, for a calibrated or thresholded model. NaN in a member's outputs marks a refused row."""
    own, threshold = [outputs_of(member.plan, graph, rows) for member in decision.members], decision.threshold
    outputs = {name: value for name, value in own[0].items() if name != "label"}
    if decision.is_calibrated:
        shares = (_calibrated(member, graph, each) for member, each in zip(decision.members, own, strict=True))
        outputs = {"probabilities": graph("Div", reduce(partial(graph, "Add"), shares), float(len(own)))}
    if threshold is None:
        values = outputs["probabilities"]
        winner = graph("ArgMax", values, axis=1, keepdims=1)
    else:
        if threshold.is_probability:
            values = graph.columns(outputs["probabilities"], [threshold.positive])
        else:
            values = graph.affine(graph.shaped(outputs["scores"], 1), 2 * threshold.positive - 1, 0)
        winner = _ones_where(graph, "GreaterOrEqual" if threshold.positive else "Less", values, threshold.level)
    labels, first = labels_of(decision.first), graph.columns(values, [0])
    winner = graph.shaped(graph("Where", graph("Equal", first, first), winner, np.int64(len(labels))))
    return {"label": graph("Gather", np.append(labels, no_class(decision.first)), winner), **outputs}


def _calibrated(member: Member, graph: Graph, own: dict[str, str]) -> str:
    """As `Member.probabilities`."""
    count = member.plan.model.n_classes
    values = graph.shaped(own["scores"], count if count > 2 else 1)
    refused = graph("Mul", graph.columns(values, [0]), 0.0)
    if member.sharpness is not None:
        signs = np.ones(1) if count > 2 else np.array([-1.0, 1.0])
        return graph("Add", graph("Softmax", graph("Mul", values, member.sharpness * signs), axis=1), refused)
    values = (
        graph.columns(own["probabilities"], np.arange(count)[-len(member.curves) :])
        if member.reads_probabilities
        else values
    )
    parts = []
    for place, curve in enumerate(member.curves):
        column = graph.columns(values, [place])
        if isinstance(curve, Sigmoid):
            parts.append(graph.sigmoid(graph.affine(column, *curve)))
        else:  # A sum of ramps, of which the last is level.
            widths, rises = np.diff(curve.x, append=np.inf), np.diff(curve.y, append=curve.y[-1])
            climbed = graph("Clip", graph("Div", graph("Sub", column, curve.x), widths), 0.0, 1.0)
            parts.append(graph("Add", graph("MatMul", climbed, rises[:, None]), curve.y[0]))
    shares = graph("Concat", *([graph("Sub", 1.0, parts[0])] if count == 2 else []), *parts, axis=1)
    shares = graph("Add", shares, graph.real(graph("Equal", graph.sum(shares, 1), 0.0)))
    return graph("Add", graph("Div", shares, graph.sum(shares, 1)), refused)


def labels_of(plan: Plan) -> Array:
    """What a label may be. Flags become 0 and 1, which leaves a value for no class."""
    if plan.model.rule in (Rule.NOVELTY, Rule.LABELS):
        return _integers([0, 1] if plan.model.has_labels else [-1, 1])
    classes = np.asarray(np.asarray(plan.model.classes).tolist())
    if classes.dtype.kind not in "biufU":
        raise ValueError(f"ONNX needs labels that are numbers or text, but the classes are {classes.tolist()}.")
    return classes.astype({"U": object, "b": np.int64}.get(classes.dtype.kind, classes.dtype))


def no_class(plan: Plan) -> Array:
    """The label of a row that `predict` refuses, as an array of one item."""
    labels = labels_of(plan)
    if labels.dtype.kind == "f" or plan.model.rule == Rule.NOVELTY:
        return np.array([np.nan if labels.dtype.kind == "f" else 0], labels.dtype)
    places = np.arange(len(labels) + 1)
    spare = np.array(["?" * place for place in places], object) if labels.dtype == object else -1 - places
    return spare.astype(labels.dtype)[~np.isin(spare.astype(labels.dtype), labels)][:1]


def _ones_where(graph: Graph, comparison: str, scores: str, cut: float = 0.0) -> str:
    return graph("Cast", graph(comparison, scores, cut), to=TensorProto.INT64)


def _prepared(plan: Plan, graph: Graph, rows: str) -> tuple[str, list[str]]:
    """The rows that the model sees, and counts of the entries that it or a step refuses."""

    def not_finite(values: str) -> str:
        return graph.count(graph("Not", graph("Less", graph("Abs", values), np.inf)))

    faults = [graph.count(graph("Equal", graph("Abs", rows), np.inf))] if plan.steps else []
    for step in plan.steps:
        match step:
            case Scale(centre, factor):
                rows = graph("Mul", graph("Sub", rows, centre), factor)
            case Fill(values):
                rows = graph("Where", graph("Equal", rows, rows), rows, values)
            case Clip(low, high):
                rows = graph("Where", graph("Equal", rows, rows), graph("Clip", rows, low, high), rows)
            case Normalize(norm):
                faults.append(not_finite(rows))
                sizes = graph("Mul", rows, rows) if norm == "l2" else graph("Abs", rows)
                size = (
                    graph("TopK", sizes, _integers([1]), n_outputs=2, axis=1) if norm == "max" else graph.sum(sizes, 1)
                )
                size = graph("Sqrt", size) if norm == "l2" else size
                rows = graph("Div", rows, graph("Where", graph("Greater", size, 0.0), size, 1.0))
    negatives = [graph.count(graph("Less", rows, 0.0))] if plan.refuses_negatives else []
    return rows, [*faults, not_finite(rows), *negatives]


def _scores(plan: Plan, graph: Graph, rows: str) -> str:
    """A column for each task."""
    model, intercepts = plan.model, plan.intercepts.copy()
    graph.check_room(np.prod(plan.vectors.shape, dtype=float))  # Before they are made dense.
    if plan.vectors.shape[0] == 0:
        return graph("Add", graph("MatMul", rows, np.zeros((plan.width, len(intercepts)))), intercepts)
    vectors = as_dense(plan.vectors).astype(np.float64)
    if model.kernel is None:
        return graph("Add", graph("MatMul", rows, vectors.T), intercepts)
    values, factors = _kernel(model.kernel, graph, rows, vectors), plan.factors.T
    if not plan.is_by_class:
        return graph("Add", graph("MatMul", values, factors), intercepts)
    edges, lines = pairwise([0, *model.support_counts.cumsum()]), model.n_classes - 1
    runs = [np.arange(start, end) if end > start else None for start, end in edges]
    sums = [
        graph(
            "MatMul",
            graph.columns(values, [0] if run is None else run),
            0 * factors[:1] if run is None else factors[run],
        )
        for run in runs
    ]
    (first, second), table = pairs_of(model.n_classes), graph("Concat", *sums, axis=1)
    sides = graph.columns(table, first * lines + second - 1), graph.columns(table, second * lines + first)
    return graph("Add", graph("Add", *sides), intercepts)


def _kernel(kernel: Any, graph: Graph, rows: str, vectors: Array) -> str:
    if kernel.name in ("poly", "sigmoid"):
        base = graph.affine(graph("MatMul", rows, vectors.T), kernel.gamma, kernel.coef0)
        return graph("Tanh", base) if kernel.name == "sigmoid" else graph("Pow", base, float(kernel.degree))
    if kernel.name == "tanimoto":
        total, apart = graph("Add", graph.sum(rows, 1), vectors.sum(axis=1)), _distances(graph, rows, vectors, False)
        either = graph("Add", total, apart)
        return graph("Where", graph("Greater", either, 0.0), graph("Div", graph("Sub", total, apart), either), 1.0)
    centred = vectors - (centre := np.median(vectors, axis=0))
    squares = np.einsum("ij,ij->i", centred, centred)
    if kernel.name == "laplacian" or kernel.gamma * squares.max() > _FAR:
        distances = _distances(graph, rows, vectors, kernel.name == "rbf")
    else:
        rows = graph("Sub", rows, centre)
        own = graph.sum(graph("Mul", rows, rows), 1)
        distances = graph("Add", graph("Add", graph("MatMul", rows, -2 * centred.T), squares), own)
    return graph("Exp", graph("Mul", distances, -float(kernel.gamma)))


def _distances(graph: Graph, rows: str, vectors: Array, is_squared: bool) -> str:
    """From differences, a row at a time, so that memory does not grow with rows times vectors times columns."""
    body = Graph(f"{rows}_each_")
    difference = body("Sub", vectors, row := f"{rows}_each")
    total = body.sum(body("Mul", difference, difference) if is_squared else body("Abs", difference), 1, keeps=False)
    first, last = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None])] for name in (row, total))
    graph.size += body.size
    # ONNX Runtime cannot scan a batch of no rows, so one row is added meanwhile.
    padded, loop = (
        graph("Pad", rows, _integers([0, 0, 1, 0])),
        helper.make_graph(body.nodes, row, first, last, body.constants),
    )
    return graph("Slice", graph("Scan", padded, body=loop, num_scan_inputs=1), *map(_integers, ([0], [-1], [0])))


def _votes(graph: Graph, scores: str, n_classes: int) -> str:
    """As `votes_of`."""
    is_first = np.arange(n_classes - 1) >= np.arange(n_classes)[:, None]
    table = graph.columns(scores, pair_of_each_line(n_classes))
    votes = graph.sum(graph.real(graph("Xor", graph("Less", table, 0.0), is_first)), 2, keeps=False)
    confidence = graph.sum(graph("Mul", table, 2.0 * is_first - 1), 2, keeps=False)
    return graph("Add", votes, graph("Div", confidence, graph.affine(graph("Abs", confidence), 3, 3)))


def _probabilities(plan: Plan, graph: Graph, scores: str) -> str:
    """As in `_models/links.py`."""
    model, table = plan.model, plan.model.calibration
    if model.has_labels or model.has_two_classes:
        scores = scores if table is None else graph.affine(scores, *table.T)
        return graph.sigmoid(scores if model.has_labels else graph("Mul", scores, np.array([-1.0, 1.0])))
    if table is None:
        shares = graph("Softmax", scores, axis=1) if model.link == Link.SOFTMAX else graph.sigmoid(scores)
    elif model.link == Link.PLATT:
        shares = _coupled(graph, scores, table, model.n_classes)
    else:
        mapped = graph("Add", graph("MatMul", scores, table[:, :-1].T), table[:, -1])
        shares = graph("Softmax", mapped, axis=1)
    return graph("Div", shares, graph.sum(shares, 1))


def _coupled(graph: Graph, scores: str, sigmoids: Array, size: int) -> str:
    """ONNX cannot solve a system, so this eliminates one class after another. The matrix is positive definite."""
    odds, numbers, identity = (
        graph("Clip", graph.affine(scores, *sigmoids.T), -16.0, 16.0),
        np.zeros((size, size)),
        np.eye(size),
    )
    numbers[pairs_of(size)] = np.arange(len(sigmoids))
    signs = np.sign(np.arange(size) - np.arange(size)[:, None]).astype(np.float64)
    wins = graph("Mul", graph.sigmoid(graph("Mul", graph.columns(odds, numbers + numbers.T), signs)), 1 - identity)
    system = graph("Sub", 1.0, graph("Mul", wins, graph("Transpose", wins, perm=[0, 2, 1])))
    system = graph("Add", system, graph("Mul", graph.sum(graph("Mul", wins, wins), 1), identity))
    system = graph("Pad", system, _integers([0, 0, 0, 0, 0, 1]), 1.0)
    for pivot in range(size):
        row, column = graph.columns(system, [pivot]), graph("Gather", system, _integers([pivot]), axis=2)
        row = graph("Div", row, graph.columns(column, [pivot]))
        system = graph("Sub", system, graph("Mul", graph("Sub", column, identity[:, [pivot]]), row))
    return graph("Max", graph("Gather", system, np.int64(size), axis=2), 1e-15)

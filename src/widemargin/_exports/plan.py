"""What an export computes: a few kinds of steps on a row, and then a model."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.special import logit
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler, normalize
from sklearn.utils.validation import check_is_fitted

from widemargin._core.inputs import as_dense
from widemargin._core.types import Floats, Matrix
from widemargin._estimators.base import Estimator
from widemargin._estimators.table_encoder import TableEncoder
from widemargin._models.model import Model

# An export's scores may be off by this share of their range.
TOLERANCE = 1e-4
_SAMPLE_ROWS = 64
_ANSWERS = ("predict", "decision_function", "predict_proba")


class Scale(NamedTuple):
    """(x - centre) * factor."""

    centre: Floats
    factor: Floats


class Fill(NamedTuple):
    """These values in the place of NaN."""

    values: Floats


class Clip(NamedTuple):
    low: float
    high: float


class Normalize(NamedTuple):
    norm: str


Step: TypeAlias = Scale | Fill | Clip | Normalize


@dataclass(frozen=True, eq=False)
class Plan:
    """`front` holds the original steps. A table's `encoder` is not among them: its indicators are inputs."""

    steps: list[Step]
    final: Any
    front: list[Any]
    encoder: TableEncoder | None
    # The probability above which the second of two classes is named, where the command has chosen one.
    threshold: float | None = None
    # Of three or more classes, what is added to each one's score before the largest is named.
    handicaps: Floats | None = None

    @classmethod
    def of(cls, model: Any) -> Self:
        *front, final = flattened(model) or [model]
        check_own(final)
        if (kernel := final._model.kernel) is not None and kernel.is_given:
            raise ValueError(f"A model with a {kernel.name} kernel cannot be exported. Use a built-in kernel.")
        encoder = front.pop(0) if front and type(front[0]) is TableEncoder else None
        steps = [] if encoder is None else _steps_of_table(encoder)
        for each in front:
            check_is_fitted(each)
            steps += _steps_of(each)
        plan = cls(steps, final, front, encoder)
        for each in front:
            if (width := getattr(each, "n_features_in_", plan.width)) != plan.width:
                raise ValueError(f"The step {type(each).__name__} has {width} columns, but the model {plan.width}.")
        return plan

    @property
    def model(self) -> Model:
        return self.final._model

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def vectors(self) -> Matrix:
        """What a row is compared with: a linear model's weights, or the kernel's rows."""
        model = self.model
        if model.kernel is None:
            return model.weights if sp.issparse(model.weights) else model.normals
        return model.support_vectors if model.landmarks is None else model.landmarks

    @property
    def factors(self) -> Floats:
        """A column for each of the kernel's rows."""
        return as_dense(self.model.multipliers if self.model.landmarks is None else self.model.landmark_factors)

    @property
    def is_by_class(self) -> bool:
        """Whether `factors` has LIBSVM's layout for pairs, and not a row for each score."""
        return self.model.has_pairs and self.model.kernel is not None and self.model.landmarks is None

    @property
    def intercepts(self) -> Floats:
        count = self.model.n_classes * (self.model.n_classes - 1) // 2 if self.is_by_class else None
        count = count or (self.vectors if self.model.kernel is None else self.factors).shape[0]
        values = np.ravel(self.model.intercepts).astype(np.float64)
        # An imported model breaks ties by subnormal intercepts. They would be zero in float32, in which ONNX Runtime
        # too decides whether an addition is idle.
        values[np.abs(values) < np.finfo(np.float64).smallest_normal] *= 2.0 ** (1074 - 149)
        return np.broadcast_to(values, count)

    @property
    def cut(self) -> float:
        """The score above which the second of two classes is named."""
        if self.threshold is None:
            return 0.0
        odds = float(logit(self.threshold))
        if self.model.calibration is None:
            return odds
        slope, offset = np.maximum(self.model.calibration[0], [1e-30, -np.inf])  # A sigmoid may be flat.
        return float((odds - offset) / slope)

    @property
    def refuses_negatives(self) -> bool:
        return self.model.kernel is not None and self.model.kernel.name == "tanimoto"

    @property
    def shows_votes(self) -> bool:
        return self.model.has_pairs and self.final.decision_function_shape == "ovr"

    @property
    def input_names(self) -> list[str] | None:
        first = self.encoder or [*self.front, self.final][0]
        names = first.get_feature_names_out() if self.encoder else getattr(first, "feature_names_in_", None)
        return None if names is None else list(map(str, names))

    def inputs(self, X: Matrix) -> Floats:
        """Rows as the export takes them. A table model also accepts a frame with its own columns."""
        if self.encoder is not None and hasattr(X, "columns"):
            return self._unscaled(as_dense(self.encoder.transform(X)), _steps_of_table(self.encoder))
        if hasattr(X, "columns") and (names := self.input_names) and list(map(str, X.columns)) != names:
            raise ValueError(f"X must have the model's columns, in their order: {names}.")
        rows = np.asarray(as_dense(X))
        if rows.dtype == object and hasattr(X, "astype"):  # Such as a frame of numbers and flags.
            with suppress(TypeError, ValueError):
                rows = np.asarray(X.astype(np.float64))
        if rows.ndim != 2 or rows.shape[1] != self.width or not len(rows) or rows.dtype.kind not in "biuf":
            raise ValueError(
                f"X must hold some rows of {self.width} numbers. It has shape {rows.shape} and type {rows.dtype}."
            )
        return rows

    def prepared(self, rows: Floats, dtype: Any = np.float64) -> Floats:
        rows = rows.astype(dtype)
        for step in self.steps:
            match step:
                case Scale(centre, factor):
                    rows = (rows - centre.astype(dtype)) * factor.astype(dtype)
                case Fill(values):
                    rows = np.where(np.isnan(rows), values.astype(dtype), rows)
                case Clip(low, high):
                    rows = rows.clip(low, high)
                case Normalize(norm):
                    rows = normalize(rows, norm)
        return rows

    def in_own_units(self) -> tuple[Floats, Floats]:
        """A linear model's weights and intercepts, with the scaling steps taken in."""
        weights, intercepts = self.model.normals, self.intercepts
        for step in reversed([step for step in self.steps if isinstance(step, Scale)]):
            weights, intercepts = weights * step.factor, intercepts - weights @ (step.factor * step.centre)
        return weights, intercepts

    def fillings(self) -> Floats:
        """What takes the place of a gap in each input, in its own unit; NaN if nothing does."""
        return self._unscaled(self.prepared(np.full((1, self.width), np.nan)), self.steps)[0]

    def sample_rows(self) -> Floats:
        """Made-up inputs around the model's boundaries, for when the caller gives none."""
        random, model, count = np.random.default_rng(0), self.model, max(2, min(_SAMPLE_ROWS, 2**22 // self.width))
        if model.kernel is not None and self.vectors.shape[0]:
            first, second = (as_dense(self.vectors[random.integers(self.vectors.shape[0], size=count)]) for _ in "12")
            return self._unscaled(first + random.random((count, 1)) * (second - first), self.steps)
        noise = random.standard_normal((count, self.width))
        if model.kernel is not None or model.classes is None or self.steps:
            return self._unscaled(np.abs(noise) if model.kernel else noise, self.steps)
        weights = as_dense(self.vectors[:count])
        on_boundaries = np.linalg.lstsq(weights, -self.intercepts[:count], rcond=1e-10)[0]
        return on_boundaries + noise / (np.linalg.norm(weights, axis=1).max() or 1.0)

    @staticmethod
    def _unscaled(rows: Floats, steps: list[Step]) -> Floats:
        for step in reversed(steps):
            rows = rows / step.factor + step.centre if isinstance(step, Scale) else rows
        return rows


def best_of(model: Any) -> Any:
    """A search's best model, and anything else as it is."""
    if not (hasattr(model, "refit") and hasattr(model, "estimator")) or hasattr(model, "response_method"):
        return model
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        check_answers(model)
        return best_of(model.best_estimator_)
    if not model.refit:
        raise ValueError("This search has no best model to export. Fit it with refit=True.")
    return model


def check_own(estimator: Any) -> None:
    if not isinstance(estimator, Estimator):
        raise ValueError(f"Only widemargin's estimators can be exported. Got {estimator!r}.")
    check_is_fitted(estimator)
    check_answers(estimator)


def check_answers(model: Any) -> None:
    """An export reads the fitted numbers, so it would silently leave out a subclass's own way of answering."""
    for name in _ANSWERS:
        owners = [kind for kind in type(model).__mro__ if name in vars(kind)]
        are_known = [kind.__module__.partition(".")[0] in ("widemargin", "sklearn") for kind in owners]
        # Another library's search, such as Optuna's, overrides nothing: it hands on to its best model.
        is_override = isinstance(model, Estimator) or any(are_known)
        if name in vars(model) or (owners and not are_known[0] and is_override):
            raise ValueError(f"{type(model).__name__} has its own {name}, which is code and cannot be exported.")


def flattened(model: Any) -> list[Any]:
    if not isinstance(model := best_of(model), Pipeline):
        return [model]
    check_answers(model)
    return [part for _, step in model.steps if step is not None and step != "passthrough" for part in flattened(step)]


def _steps_of_table(encoder: TableEncoder) -> list[Step]:
    if encoder.words:
        raise ValueError(f"Column {encoder.words[0]!r} is free text, whose words an export cannot weigh.")
    indicators = np.zeros(len(encoder.outputs()) - len(encoder.fill_))
    scale = Scale(np.r_[encoder.mean_, indicators], np.r_[1 / encoder.scale_, indicators + 1])
    return [Fill(np.r_[encoder.fill_, indicators]), scale] if encoder.impute else [scale]


def _fill_of(imputer: Any) -> Fill:
    if str(imputer.missing_values) not in ("nan", "<NA>"):
        raise ValueError(
            f"A SimpleImputer with missing_values={imputer.missing_values!r} cannot be exported. Mark gaps with NaN."
        )
    if any(isinstance(value, str) for value in imputer.statistics_):
        raise ValueError("A SimpleImputer that fills in text cannot be exported: an export takes numbers.")
    values = imputer.statistics_.astype(np.float64)
    if (imputer.add_indicator and len(imputer.indicator_.features_)) or np.isnan(values).any():
        raise ValueError("A SimpleImputer that adds or drops columns cannot be exported. Leave those columns out.")
    with warnings.catch_warnings(action="ignore"):  # It rounds its statistics to the type of its training rows.
        return Fill(np.asarray(imputer.transform(np.full((1, len(values)), np.nan)), np.float64)[0])


def _steps_of(step: Any) -> list[Step]:
    kind = type(step)
    if kind is Normalizer:
        return [Normalize(step.norm)]
    if kind is SimpleImputer:
        return [_fill_of(step)]
    if kind is StandardScaler:
        centre, scale = step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1
    elif kind is RobustScaler:
        centre, scale = step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1
    elif kind is MinMaxScaler:
        centre, scale = -step.min_.astype(np.float64) / step.scale_, 1 / step.scale_.astype(np.float64)
    elif kind is MaxAbsScaler:
        centre, scale = 0, step.scale_
    else:
        raise ValueError(
            f"The step {kind.__name__} cannot be exported: only scikit-learn's scalers and SimpleImputer can. "
            "For ONNX, call register_onnx_converters and use skl2onnx's to_onnx."
        )
    zeros = np.zeros(step.n_features_in_)
    limits = [Clip(*map(float, getattr(step, "feature_range", (-1, 1))))] if getattr(step, "clip", False) else []
    return [Scale(zeros + centre, 1 / (zeros + scale)), *limits]

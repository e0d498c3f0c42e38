"""The options of the commands, as plain records."""

from dataclasses import dataclass, field
from pathlib import Path

LIBSVM_TOOLS = ("svm-train", "svm-predict", "svm-scale", "liblinear-train", "liblinear-predict")
# What --metric takes, with scikit-learn's name for each.
CLASS_METRICS = {
    "accuracy": "accuracy",
    "balanced-accuracy": "balanced_accuracy",
    "f1": "f1_macro",
    "auc": "roc_auc",
    "log-loss": "neg_log_loss",
}
VALUE_METRICS = {
    "mae": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "r2": "r2",
}
MODELS = {
    "svm": "SVC",
    "svr": "SVR",
    "logistic": "LogisticRegression",
    "lda": "LinearDiscriminantAnalysis",
    "perceptron": "Perceptron",
    "linear-svc": "LinearSVC",
    "linear-svr": "LinearSVR",
    "nu-svc": "NuSVC",
    "nu-svr": "NuSVR",
    "one-class": "OneClassSVM",
}


@dataclass(frozen=True)
class Reading:
    """Where the data are, and how to read them."""

    path: Path
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip: int = 0
    header: bool | None = None
    sheet: str | None = None
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Roles:
    """What to do with a table's columns."""

    target: str | None = None
    weight: str | None = None
    drop: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    encode: bool = True
    impute: bool = True
    scale: bool | None = None
    multilabel: bool = False
    group: str | None = None
    time: str | None = None
    case: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    # Whether the coefficients are to be read as effects, each against a reference level.
    has_effects: bool = False


@dataclass(frozen=True)
class Wanted:
    """What `predict` is to write beside each prediction, and the probability at which it names the second class."""

    scores: bool = False
    probabilities: bool = False
    explains: bool = False
    identifiers: list[str] = field(default_factory=list)
    threshold: float | None = None

"""scikit-learn's own classes, which stay within our reach while its names give ours."""

from importlib import import_module
from typing import Any

HOMES = {
    **dict.fromkeys(["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"], "sklearn.svm"),
    **dict.fromkeys(["LogisticRegression", "LogisticRegressionCV", "Perceptron"], "sklearn.linear_model"),
    "LinearDiscriminantAnalysis": "sklearn.discriminant_analysis",
}
# By name, for as long as a patch lasts.
replaced: dict[str, type] = {}


def original(name: str) -> Any:
    return replaced.get(name) or getattr(import_module(HOMES[name]), name)

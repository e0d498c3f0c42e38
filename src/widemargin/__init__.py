"""Separating hyperplanes and support vector machines: every fit ends, and proves how close it is to the optimum.

The names exported here are the whole public interface. They load on first use, so that the command starts quickly.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin._core.version import __version__ as __version__
from widemargin._old_pickles import MovedModules

if TYPE_CHECKING:
    from widemargin import plot as plot
    from widemargin._certify import certify as certify
    from widemargin._core.certificate import Certificate as Certificate
    from widemargin._core.errors import NotSeparableError as NotSeparableError
    from widemargin._core.errors import SeparationWarning as SeparationWarning
    from widemargin._estimators.discriminant import LinearDiscriminantAnalysis as LinearDiscriminantAnalysis
    from widemargin._estimators.linear_svm import LinearSVC as LinearSVC
    from widemargin._estimators.linear_svm import LinearSVR as LinearSVR
    from widemargin._estimators.logistic import LogisticRegression as LogisticRegression
    from widemargin._estimators.one_class import OneClassSVM as OneClassSVM
    from widemargin._estimators.perceptron import Perceptron as Perceptron
    from widemargin._estimators.svc import SVC as SVC
    from widemargin._estimators.svc import NuSVC as NuSVC
    from widemargin._estimators.svr import SVR as SVR
    from widemargin._estimators.svr import NuSVR as NuSVR
    from widemargin._exports.c_header import export_c as export_c
    from widemargin._exports.namesakes import to_sklearn as to_sklearn
    from widemargin._exports.onnx_file import export_onnx as export_onnx
    from widemargin._exports.skl2onnx_plugin import register_onnx_converters as register_onnx_converters
    from widemargin._files.liblinear_model import export_liblinear as export_liblinear
    from widemargin._files.liblinear_model import import_liblinear as import_liblinear
    from widemargin._files.libsvm_model import export_libsvm as export_libsvm
    from widemargin._files.libsvm_model import import_libsvm as import_libsvm
    from widemargin._files.libsvm_text import read_libsvm as read_libsvm
    from widemargin._files.libsvm_text import write_libsvm as write_libsvm
    from widemargin._files.model_file import load as load
    from widemargin._files.model_file import save as save
    from widemargin._inference import inference as inference
    from widemargin._inference.table import Inference as Inference
    from widemargin._models.hyperplane import Hyperplane as Hyperplane
    from widemargin._patching import patch_sklearn as patch_sklearn
    from widemargin._patching import unpatch_sklearn as unpatch_sklearn
    from widemargin._selection.cross_validation import cross_val_predict as cross_val_predict
    from widemargin._selection.cross_validation import cross_val_score as cross_val_score
    from widemargin._selection.cross_validation import permutation_test_score as permutation_test_score
    from widemargin._selection.logistic_cv import LogisticRegressionCV as LogisticRegressionCV
    from widemargin._selection.path import RegularizationPath as RegularizationPath
    from widemargin._selection.path import regularization_path as regularization_path
    from widemargin._selection.search import PathSearchCV as PathSearchCV
    from widemargin._separability import Separability as Separability
    from widemargin._separability import separability as separability


_HOMES = {
    "Certificate": "_core.certificate",
    "Hyperplane": "_models.hyperplane",
    "Inference": "_inference.table",
    "LinearDiscriminantAnalysis": "_estimators.discriminant",
    "LinearSVC": "_estimators.linear_svm",
    "LinearSVR": "_estimators.linear_svm",
    "LogisticRegression": "_estimators.logistic",
    "LogisticRegressionCV": "_selection.logistic_cv",
    "NotSeparableError": "_core.errors",
    "NuSVC": "_estimators.svc",
    "NuSVR": "_estimators.svr",
    "OneClassSVM": "_estimators.one_class",
    "PathSearchCV": "_selection.search",
    "Perceptron": "_estimators.perceptron",
    "RegularizationPath": "_selection.path",
    "SVC": "_estimators.svc",
    "SVR": "_estimators.svr",
    "Separability": "_separability",
    "SeparationWarning": "_core.errors",
    "certify": "_certify",
    "cross_val_predict": "_selection.cross_validation",
    "cross_val_score": "_selection.cross_validation",
    "export_liblinear": "_files.liblinear_model",
    "export_libsvm": "_files.libsvm_model",
    "import_liblinear": "_files.liblinear_model",
    "import_libsvm": "_files.libsvm_model",
    "inference": "_inference",
    "load": "_files.model_file",
    "patch_sklearn": "_patching",
    "unpatch_sklearn": "_patching",
    "permutation_test_score": "_selection.cross_validation",
    "read_libsvm": "_files.libsvm_text",
    "regularization_path": "_selection.path",
    "save": "_files.model_file",
    "separability": "_separability",
    "export_c": "_exports.c_header",
    "export_onnx": "_exports.onnx_file",
    "register_onnx_converters": "_exports.skl2onnx_plugin",
    "to_sklearn": "_exports.namesakes",
    "write_libsvm": "_files.libsvm_text",
}

__all__ = list(_HOMES)

# Private classes that pickles hold. Like the public ones, they are pickled as widemargin.NAME, so that they can move.
_HOMES |= {
    "Kernel": "_operators.kernels.functions",
    "Labelled": "_operators.kernels.items",
    "Link": "_models.links",
    "Model": "_models.model",
    "Rule": "_models.model",
    "Status": "_core.certificate",
    "TableEncoder": "_estimators.table_encoder",
    "Verdict": "_separability",
}
sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("widemargin.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    return getattr(import_module(f"widemargin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "plot", "__version__"]

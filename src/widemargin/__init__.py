"""Separating hyperplanes and support vector machines: every fit ends, and proves how close it is to the optimum.

The names exported here are the whole public interface. They load on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin._certificate import Certificate as Certificate
    from widemargin._errors import NotSeparableError as NotSeparableError
    from widemargin._estimators.linear_svm import LinearSVC as LinearSVC
    from widemargin._estimators.svc import SVC as SVC
    from widemargin._files.libsvm_text import read_libsvm as read_libsvm
    from widemargin._files.model_file import load as load
    from widemargin._files.model_file import save as save
    from widemargin._geometry import Hyperplane as Hyperplane

__version__ = "0.1.0"

_HOMES = {
    "Certificate": "_certificate",
    "Hyperplane": "_geometry",
    "LinearSVC": "_estimators.linear_svm",
    "NotSeparableError": "_errors",
    "SVC": "_estimators.svc",
    "load": "_files.model_file",
    "read_libsvm": "_files.libsvm_text",
    "save": "_files.model_file",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    return getattr(import_module(f"widemargin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

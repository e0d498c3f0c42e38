"""Making scikit-learn's names give our estimators, so that a program needs no edit."""

import copyreg
import operator
import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import BACKENDS

from widemargin._core.originals import HOMES, original, replaced

_Loky: Any = BACKENDS.get("loky", object)


def patch_sklearn() -> None:
    """Make scikit-learn's names for our estimators give ours, in this process and in joblib's workers.

    Those are the classes of `sklearn.svm`, `LogisticRegression`, `LogisticRegressionCV`, `Perceptron` and
    `LinearDiscriminantAnalysis`. Call it before importing them, or any library that does: a name that is already
    imported keeps its class. An option that we refuse raises an error, and nothing falls back on scikit-learn.
    Models pickle under our names. A second call changes nothing.

    Examples
    --------
    >>> from widemargin import patch_sklearn, unpatch_sklearn
    >>> patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC.__module__
    'widemargin'
    >>> unpatch_sklearn()
    """
    if not replaced:
        ours = {name: getattr(import_module("widemargin"), name) for name in HOMES}
        replaced.update({name: original(name) for name in HOMES})
        _rebind(replaced, ours)
        copyreg.pickle(replaced["LinearDiscriminantAnalysis"], _reduced)
        if _Loky is not object:
            register_parallel_backend("loky", _PatchedWorkers)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models that exist, and names that were imported from scikit-learn meanwhile, stay ours.

    Examples
    --------
    >>> from widemargin import patch_sklearn, unpatch_sklearn
    >>> patch_sklearn()
    >>> unpatch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC.__module__
    'sklearn.svm._classes'
    """
    if replaced:
        _rebind({name: getattr(import_module("widemargin"), name) for name in HOMES}, replaced)
        del copyreg.dispatch_table[replaced["LinearDiscriminantAnalysis"]]
        replaced.clear()
        if _Loky is not object:
            register_parallel_backend("loky", _Loky)


def _rebind(old: Mapping[str, type], new: Mapping[str, type]) -> None:
    """In all of scikit-learn, whose ensembles import these too. A private module keeps the class that it defines."""
    for title, module in list(sys.modules.items()):
        for name in HOMES if title.startswith("sklearn.") else ():
            if title == HOMES[name] or (vars(module).get(name) is old[name] and title != replaced[name].__module__):
                setattr(module, name, new[name])


class _PatchedWorkers(_Loky):
    """A worker imports each library afresh, and must be patched before it does."""

    def configure(self, *arguments: Any, **options: Any) -> Any:
        own = options.pop("initializer", None) or getattr(self, "backend_kwargs", {}).get("initializer")
        return super().configure(
            *arguments, **options, initializer=partial(_start_worker, own) if own else patch_sklearn
        )


def _start_worker(initializer: Callable[..., None], *arguments: Any) -> None:
    patch_sklearn()
    initializer(*arguments)


class _ByName:
    """Stands for a class of scikit-learn's in a pickle, where the patch hides the only name that it has."""

    def __init__(self, kind: type) -> None:
        self.kind = kind

    def __call__(self) -> Any:
        return self.kind()

    def __deepcopy__(self, _memo: Any) -> "_ByName":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.kind.__module__}:{self.kind.__name__}",)


def _reduced(model: Any) -> tuple[Any, ...]:
    return operator.call, (_ByName(type(model)),), model.__getstate__()

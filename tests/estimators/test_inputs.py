"""Tensors, and frames that are not all numbers."""

import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import widemargin as wm
from tests.judges import noisy_classes

X, Y = noisy_classes(60, 3)
X = X.astype(np.float16).astype(np.float32)


@dataclass
class Tensor:
    """What we use of PyTorch's, with its refusals."""

    values: np.ndarray
    size: int = 4
    requires_grad: bool = False
    place: str = "cpu"
    layout: str = "strided"

    device = property(lambda self: SimpleNamespace(type=self.place))
    shape = property(lambda self: self.values.shape)

    def __len__(self):
        return len(self.values)

    def detach(self):
        return replace(self, requires_grad=False)

    def float(self):
        return replace(self, size=4)

    def is_floating_point(self):
        return self.values.dtype.kind == "f"

    def element_size(self):
        return self.size

    def numpy(self, *_, **__):
        if self.requires_grad or self.size < 4:
            raise RuntimeError("NumPy cannot take this tensor")
        return self.values

    __array__ = numpy


@pytest.fixture(autouse=True)
def _torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, strided="strided"))


@pytest.mark.parametrize("settings", [{"size": 2}, {"requires_grad": True}])
@pytest.mark.parametrize("kind", [wm.LogisticRegression, wm.SVC, wm.LinearSVR, wm.LogisticRegressionCV, wm.OneClassSVM])
def test_a_tensor_gives_the_arrays_model(kind, settings):
    rows, targets, weights = (Tensor(each, **settings) for each in (X, 1.0 * Y, np.ones(60)))
    assert_array_equal(kind().fit(rows, targets, weights).predict(rows), kind().fit(X, 1.0 * Y, np.ones(60)).predict(X))


def test_a_tensor_elsewhere_is_refused():
    with pytest.raises(ValueError, match=r"X\.cpu\(\)"):
        wm.SVC().fit(Tensor(X, place="cuda"), Y)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("kind", [wm.SVC, wm.LogisticRegressionCV])
def test_a_column_of_text_is_named_with_its_encoder(kind, dtype):
    frame = pd.DataFrame(X, columns=list("abc"))
    model, spoiled = kind().fit(frame, Y), frame.assign(b=pd.Series(["red", "blue", None] * 20, dtype=dtype))
    for action in (lambda: kind().fit(spoiled, Y), lambda: model.predict(spoiled)):
        with pytest.raises(ValueError, match=r"Column 'b'.*OneHotEncoder.*\['b'\]"):
            action()

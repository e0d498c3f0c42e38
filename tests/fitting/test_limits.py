"""Fits end, say how they ended, and leave things as they found them."""

import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from tests.judges import P, Y, assert_certified, blobs, linear_bounds, noisy_classes
from tests.solvers.engines import recorded
from widemargin import SVC, LinearSVC
from widemargin._core import limits


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_a_fit_cut_short_is_honest_and_can_go_on(limit):
    X, y = noisy_classes(3000, 20)
    with pytest.warns(ConvergenceWarning, match=f"gap of .*Raise {next(iter(limit))}"):
        model = LinearSVC(loss="hinge", warm_start=True, **limit).fit(X, y)
    assert model.certificate_.status == next(iter(limit))
    assert_allclose(linear_bounds(model, X, y), [model.certificate_.primal, model.certificate_.dual], atol=1e-9)
    assert model.certificate_.gap > 1e-6
    assert_certified(model.set_params(max_iter=None, max_time=None).fit(X, y), X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_warm_start_at_the_optimum_takes_one_round(classes):
    X, y = noisy_classes(9000, 20)
    y[::5] = classes - 1
    model = SVC(kernel="linear", warm_start=True).fit(X, y)
    assert model.n_iter_.min() > 1
    assert model.fit(X, y).n_iter_.max() == 1
    assert model.set_params(C=30).fit(X[:999, :5], y[:999]).certificate_.status == "optimal"


def test_same_input_same_model_and_the_input_is_untouched():
    X, y = noisy_classes(30_000, 40)
    copy = X.copy()
    first, second = (LinearSVC(loss="hinge", n_jobs=2).fit(X, y) for _ in range(2))
    assert_array_equal(first.dual_coef_, second.dual_coef_)
    assert_array_equal(first.coef_, second.coef_)
    assert_array_equal(X, copy)


@pytest.mark.parametrize("store", [np.float32, np.asfortranarray])
def test_memory_stays_under_half_the_input(store):
    X, y = noisy_classes(40_000, 200, noise=3)
    X = store(X)
    SVC(kernel="linear").fit(X, y)
    tracemalloc.start()
    model = SVC(kernel="linear").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_array_equal(pickle.loads(pickle.dumps(model)).support_vectors_, X[model.support_])
    X[:] = 0
    with pytest.raises(AttributeError, match="X has changed"):
        _ = model.support_vectors_


def test_verbose_shows_the_gap(capsys):
    LinearSVC(verbose=1).fit(P, Y)
    assert "round 1, gap" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("model", ["LinearSVC(loss='hinge', C=100, verbose=1)", "SVC(verbose=1)"])
def test_ctrl_c_stops_a_fit(model):
    code = (
        "import numpy as np, signal; from widemargin import *; r = np.random.default_rng(0);"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"{model}.fit(r.normal(size=(20000, 600)), r.integers(0, 12, 20000)); print('finished')"
    )
    process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "gap" in process.stderr.readline()
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert "KeyboardInterrupt" in errors
    assert not output


_CTRL_C_INSIDE_LLVM = """
import signal, widemargin
from numba.core.codegen import JITCodeLibrary as Library

def press_once(module):
    if not pressed:
        pressed.append(True)
        signal.raise_signal(signal.SIGINT)
    return real(module)

def fit():
    return widemargin.Perceptron().fit([[0], [1], [3], [4]], [0, 0, 1, 1]).predict([[0], [4]]).tolist()

pressed, real, Library._object_getbuffer_hook = [], Library._object_getbuffer_hook, staticmethod(press_once)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    fit()
except KeyboardInterrupt:
    print("interrupted")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
print(fit())
"""


def test_ctrl_c_is_not_lost_while_code_is_compiled_or_loaded(python, tmp_path):
    for _ in ("compiled", "loaded"):
        assert python(_CTRL_C_INSIDE_LLVM, NUMBA_CACHE_DIR=str(tmp_path)) == "interrupted\n[0, 1]\n"


def test_later_processes_do_not_compile(python):
    fit = "import widemargin; widemargin.SVC(kernel='linear').fit([[0], [1], [3], [4]], [0, 0, 1, 1])"
    python(fit)
    python(
        "from numba.core import event\n"
        f"with event.install_recorder('numba:compile') as seen: {fit}\nassert not seen.buffer"
    )


def broken(**changes):
    X = sp.csr_matrix(P + 1)
    vars(X).update({name: np.array(value, dtype=np.int32) for name, value in changes.items()})
    return X


@pytest.mark.parametrize(
    ("X", "y", "weight", "cause"),
    [
        ([[0], [np.nan], [3], [4]], Y, None, "NaN at row 1, column 0"),
        (sp.csr_matrix([[0], [1], [np.inf], [4]]), Y, None, "infinity at row 2"),
        (P * 1e200, Y, None, "too large"),
        (np.empty((0, 2)), [], None, "0 sample"),
        (P, [1, 1, 1, 1], None, "only one class"),
        (P, [0, 1], None, "inconsistent numbers"),
        (P, [0.5, 1.5, 0.5, 1.5], None, "continuous"),
        (P, Y, [1, 1], "sample_weight has shape"),
        (P, Y, [1, -1, 1, 1], "negative at row 1"),
        (broken(indices=[0, 0, 7, 0]), Y, None, "broken CSR.*outside"),
        (broken(indices=[0, -1, 0, 0]), Y, None, "broken CSR.*outside"),
        (broken(indptr=[0, 3, 2, 3, 4]), Y, None, "never decrease"),
        (broken(indptr=[0, 1, 2, 3, 9]), Y, None, "ends at 9"),
    ],
)
def test_bad_data_is_named_and_leaves_the_estimator_unfitted(X, y, weight, cause):
    model = LinearSVC()
    with pytest.raises(ValueError, match=cause):
        model.fit(X, y, weight)
    with pytest.raises(NotFittedError):
        model.predict(P)


@pytest.mark.parametrize(
    "parameter",
    [
        {"C": 0},
        {"C": np.nan},
        {"C": "1"},
        {"tol": -1},
        {"loss": "log"},
        {"penalty": "elasticnet"},
        {"n_jobs": 0},
        {"max_time": 0},
    ],
)
def test_bad_parameters_are_named(parameter):
    with pytest.raises(ValueError, match=f"'{next(iter(parameter))}' parameter"):
        LinearSVC(**parameter).fit(P, Y)


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"penalty": "l1"}])
@pytest.mark.parametrize("grace", [1e3, 0])
def test_classes_that_come_up_long_after_the_deadline_are_only_measured(settings, grace, monkeypatch):
    monkeypatch.setattr(limits, "_GRACE", grace)
    X, y = blobs([40] * 5, 3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), recorded() as used:
        model = LinearSVC(max_time=1e-9, **settings).fit(X, y)
    assert grace or model.certificate_.status == "max_time"  # Within the grace, one round may be enough.
    assert (used == ["standing_still"] * 5) == (not grace)
    slack = np.maximum(0, 1 - np.where(y[:, None] == model.classes_, 1, -1) * model.decision_function(X))
    prices = np.abs(model.coef_) if "penalty" in settings else model.coef_**2 / 2
    objectives = prices.sum(axis=1) + (slack ** (1 if "loss" in settings else 2)).sum(axis=0)
    assert_allclose([each.primal for each in model.certificates_], objectives)

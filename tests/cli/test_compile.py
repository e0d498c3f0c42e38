"""`widemargin compile`, and the word that a terminal gets while a fit compiles."""

import inspect
import io
import sys

import pytest

from widemargin._cli import rehearsal
from widemargin._core import code_cache
from widemargin._solvers import choose
from widemargin._solvers.solve import solve

# One part stands for all, which take minutes.
COMPILE = """
from widemargin._cli import rehearsal
rehearsal.ACTS, rehearsal.STORAGES = rehearsal.ACTS[-1:], ["float64"]
rehearsal.run_compile()
"""


def test_a_later_process_finds_the_code(python, tmp_path):
    cache = tmp_path / "cache"
    assert str(cache) in python(COMPILE, NUMBA_CACHE_DIR=str(cache))
    stored = set(cache.rglob("*.nbc"))
    (tmp_path / "rows").write_text("1 1:0.5\n-1 2:3\n")
    python("import widemargin; widemargin.read_libsvm('rows')", NUMBA_CACHE_DIR=str(cache))
    assert stored
    assert set(cache.rglob("*.nbc")) == stored


REHEARSE_ONE_FIT = """
import widemargin
from widemargin._cli import rehearsal
for storage in rehearsal.STORAGES:
    rehearsal.rehearse(lambda store: widemargin.Perceptron().fit(*rehearsal._rows(store, 20, 3)), storage)
"""

FIT_AS_USERS_STORE_ROWS = """
import numpy as np, pandas as pd, scipy.sparse as sp, widemargin
X = np.random.default_rng(1).standard_normal((30, 4)).clip(0)
for dtype in ("float64", "float32"):
    for store in (np.asarray, pd.DataFrame, sp.csr_array):
        widemargin.Perceptron().fit(store(X.astype(dtype)), np.arange(30) % 2)
"""


def test_arrays_frames_and_sparse_rows_are_rehearsed_in_both_precisions(python, tmp_path):
    python(REHEARSE_ONE_FIT, NUMBA_CACHE_DIR=str(tmp_path))
    stored = set(tmp_path.rglob("*.nbc"))
    python(FIT_AS_USERS_STORE_ROWS, NUMBA_CACHE_DIR=str(tmp_path))
    assert stored
    assert set(tmp_path.rglob("*.nbc")) == stored


def test_every_engine_is_rehearsed(monkeypatch):
    def recorded(problem, limits, start, stages):
        seen.add(stages[0].engine.func.__name__)
        solve(problem, limits, start, stages)

    seen = set()
    monkeypatch.setattr(rehearsal, "solve", lambda *given: (recorded if len(given) == 4 else solve)(*given))
    rehearsal._engines(rehearsal.STORAGES["float64"])
    engines = {name for name, each in vars(choose).items() if inspect.isgeneratorfunction(each)}
    without_loops = {"afresh", "narrower_tube", "in_row_space", "from_sample", "continued_smoothing", "standing_still"}
    assert engines - seen == without_loops


@pytest.mark.parametrize(("is_terminal", "patience", "times"), [(True, 0.0, 1), (True, 1e3, 0), (False, 0.0, 0)])
def test_a_terminal_is_told_once_of_a_long_wait(monkeypatch, is_terminal, patience, times):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(code_cache, "_PATIENCE", patience)
    notice = code_cache._Notice()
    for _ in range(2):
        notice.begin()
        if notice._timer and not patience:
            notice._timer.join()
        notice.end()
    assert screen.getvalue().count("widemargin compile") == times

"""Our pool: how large it is, and that it works wherever Python still runs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import widemargin as wm
from tests.judges import noisy_classes
from widemargin._core import threads as _threads
from widemargin._core.threads import in_parallel, serial_blas, thread_count


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(_threads, "_cores", lambda: 4)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    for name in ("OMP_NUM_THREADS", *_threads._BLAS_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    wm.LinearSVC()  # It loads the libraries.
    with threadpool_limits(4):
        yield


@pytest.mark.usefixtures("four_cores")
@pytest.mark.parametrize("api", [None, "blas", "openmp"])
def test_the_default_follows_threadpoolctl_but_not_our_own_hold_on_blas(api):
    with threadpool_limits(2, user_api=api):
        assert (thread_count(None), thread_count(3), thread_count(-1)) == (2, 3, 4)
        with serial_blas():
            assert thread_count(None) == 2
    with serial_blas():
        assert thread_count(None) == 4
    assert thread_count(None) == 4


@pytest.mark.usefixtures("four_cores")
def test_a_limit_counts_while_another_fit_holds_blas():
    with serial_blas(), threadpool_limits(2):
        assert thread_count(None) == 2


@pytest.mark.usefixtures("four_cores")
def test_a_variable_for_blas_alone_does_not_limit_us(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    with threadpool_limits(1, user_api="blas"):
        assert thread_count(None) == 4


@pytest.mark.usefixtures("four_cores")
def test_a_limited_fit_asks_for_no_other_thread(monkeypatch):
    asked, helper = [], _threads._Helper
    monkeypatch.setattr(_threads, "_Helper", lambda work: asked.append(work) or helper(work))
    with threadpool_limits(1):
        wm.LinearSVC().fit(*noisy_classes(30_000, 30))
    assert not asked
    wm.LinearSVC().fit(*noisy_classes(30_000, 30))
    assert asked


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_any_thread_can_begin_the_hold_on_blas_and_any_other_can_end_it():
    wm.LinearSVC()
    before, first, second = blas_threads(), serial_blas(), serial_blas()
    with serial_blas():
        pass
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        assert blas_threads() <= {1}
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert blas_threads() <= {1}
        assert blas_threads() == before


@pytest.mark.usefixtures("four_cores")
def test_a_blas_with_a_count_for_each_thread_is_held_and_given_back_in_each(monkeypatch):
    class Library(threading.local):
        num_threads = 3

        def set_num_threads(self, count):
            self.num_threads = count

        def info(self, debugging_info):
            return {"thread_limit_scope": "current_thread"}

    library, first = Library(), serial_blas()
    monkeypatch.setattr(_threads._libraries("blas"), "lib_controllers", [library])
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with serial_blas(), serial_blas():
            assert (library.num_threads, thread_count(None)) == (1, 3)
            other.submit(first.__exit__, None, None, None).result()
        assert (library.num_threads, other.submit(lambda: library.num_threads).result()) == (3, 3)


def test_an_error_on_another_thread_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def fail_elsewhere(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise KeyError

    with pytest.raises(KeyError):
        in_parallel(fail_elsewhere, range(2), 2)


def test_the_caller_does_all_the_work_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_threads._shared, "idle_threads", 0)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert in_parallel(abs, [-1, -2, -3], 3) == [1, 2, 3]


def test_fits_after_the_main_thread_has_ended(python):
    code = """
import atexit, threading, numpy as np
from widemargin import LinearSVC
def fit():
    X = np.random.default_rng(0).normal(size=(30_000, 30))
    print(LinearSVC(n_jobs=2).fit(X, X[:, 0] + X[:, 1] ** 3 > 0).certificate_.status)
threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
atexit.register(fit)
"""
    assert python(code) == "optimal\noptimal\n"


@pytest.mark.parametrize("length", [3, 300_000])
def test_runs_of_rows_end_with_their_array_and_so_suit_a_longer_one(length):
    longer = np.ones(length + 1)
    assert sum(_threads.by_rows(lambda part: longer[part].sum(), np.empty((length, 4)), 2)) == length

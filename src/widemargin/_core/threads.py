"""One level of threads: a shared pool for our loops, with BLAS held to one thread meanwhile."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# People set these to quieten BLAS alone, so they do not limit our threads.
_BLAS_VARIABLES = {"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"}
# A loop over fewer entries takes less time than waking a thread.
_ENTRIES_PER_THREAD = 150_000


class lazy(Generic[Result]):
    """`functools.cached_property` without the lock that, in Python 3.11, all instances of a class share."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, _owner: type | None = None) -> Result:
        return self if instance is None else vars(instance).setdefault(self.compute.__name__, self.compute(instance))  # type: ignore[return-value]


class _Shared:
    """What all fits in a process share. A forked child inherits no threads, so it starts afresh."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        # The pool: the work on offer, and how many threads wait for some. Executors take longer to hand it over.
        self.offers: SimpleQueue[_Helper] = SimpleQueue()
        self.idle_threads = 0
        self.running_fits = 0
        # BLAS's counts before our hold: those for the process, and those that each thread has for itself.
        self.blas_threads_before: dict[Any, int] = {}
        self.thread = threading.local()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


def _libraries(api: str) -> Any:
    return _loaded_libraries(api, "sklearn.base" in sys.modules)


@cache
def _loaded_libraries(api: str, _with_sklearn: bool) -> Any:
    """Looking takes milliseconds, so it is repeated only once scikit-learn has brought in the rest."""
    return ThreadpoolController().select(user_api=api)


def _threads_of(api: str) -> dict[Any, int]:
    return {library: count for library in _libraries(api).lib_controllers if (count := library.num_threads)}


@cache
def _is_per_thread(library: Any) -> bool:
    """Lately threadpoolctl limits MKL, and a BLAS on OpenMP, for the calling thread alone."""
    if getattr(library, "threading_layer", "") != "pthreads":
        with suppress(TypeError):  # It is too old to say, and limits the process.
            return library.info(debugging_info=True).get("thread_limit_scope") == "current_thread"
    return False


def _set_threads(counts: dict[Any, int]) -> None:
    """threadpoolctl 3.8 gives OpenBLAS to the thread that sets it, and ignores all others until that leaves a `with`.

    The thread that ends our hold need not be the one that began it, so each change gets a `with` that limits nothing.
    """
    with _libraries("none").limit() if counts else nullcontext():
        for library, count in counts.items():
            library.set_num_threads(count)


def _callers_limits() -> list[int]:
    """What `threadpoolctl` has left to BLAS and OpenMP, not counting our own hold on BLAS."""
    with _shared.lock:
        is_held = _shared.running_fits > 0
        blas = _threads_of("blas") | _shared.blas_threads_before | getattr(_shared.thread, "before", {})
    openmp = _threads_of("openmp")
    if is_held and any(getattr(each, "threading_layer", "") == "openmp" for each in _libraries("blas").lib_controllers):
        openmp = {}  # Holding such a BLAS holds OpenMP too.
    return [*(openmp if any(name in os.environ for name in _BLAS_VARIABLES) else blas | openmp).values()]


@cache
def _cores() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` stands for. None is all cores, or what a worker process or `threadpoolctl` allows."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    share = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set this in their workers.
    if not share.isdecimal() and multiprocessing.parent_process() is not None:
        return 1
    return max(1, min(int(share) if share.isdecimal() else _cores(), _cores(), *_callers_limits()))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last overlapping fit ends. Its idle threads spin, and would starve ours."""
    outer = getattr(_shared.thread, "before", {})
    with _shared.lock:
        counts = _threads_of("blas")
        own = {library: counts.pop(library) for library in list(counts) if _is_per_thread(library)}
        if _shared.running_fits == 0:
            _shared.blas_threads_before = counts
        _set_threads(dict.fromkeys(own if _shared.running_fits else own | counts, 1))
        _shared.running_fits, _shared.thread.before = _shared.running_fits + 1, outer or own
    try:
        yield
    finally:
        with _shared.lock:
            _shared.running_fits, _shared.thread.before = _shared.running_fits - 1, outer
            if _shared.running_fits == 0:
                own, _shared.blas_threads_before = own | _shared.blas_threads_before, {}
            _set_threads(own)


class _Helper:
    """Work offered to another thread. If none has taken it by the time of `finish`, none will."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._claim, self._running = threading.Lock(), threading.Lock()
        self._error: BaseException | None = None
        self._running.acquire()
        with _shared.lock:
            has_thread = _shared.idle_threads > 0
            _shared.idle_threads -= has_thread
        with suppress(RuntimeError):  # If Python has no thread for us, the caller does all the work.
            if not has_thread:
                threading.Thread(target=_serve, name="widemargin", daemon=True).start()
            _shared.offers.put(self)

    def run(self) -> None:
        try:
            if self._claim.acquire(blocking=False) and self._work is not None:
                self._work()
        except BaseException as error:
            self._error = error
        with _shared.lock:
            _shared.idle_threads += 1
        self._running.release()

    def finish(self) -> None:
        if not self._claim.acquire(blocking=False):
            self._running.acquire()
        self._work = None
        if self._error is not None:
            raise self._error


def _serve() -> None:
    while True:
        _shared.offers.get().run()


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Apply `function` to each item, on this thread and `threads - 1` others. Results keep the items' order.

    After an error or Ctrl-C no further item is started.
    """
    if threads <= 1 or len(items) <= 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))
    failed = False

    def work() -> None:
        nonlocal failed
        try:
            for position in waiting:
                if failed:
                    return
                results[position] = function(items[position])
        except BaseException:
            failed = True
            raise

    helpers = [_Helper(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        helper.finish()
    return [results[position] for position in range(len(items))]


def by_rows(function: Callable[[slice], Result], array: Any, threads: int) -> list[Result]:
    """Apply `function` to runs of an array's rows: one for each thread, if it is large enough to repay them."""
    threads = min(threads, array.size // _ENTRIES_PER_THREAD)
    parts = even_slices(len(array), threads)
    return in_parallel(function, parts, threads) if threads > 1 else [function(parts[0])]


def even_slices(length: int, count: int) -> list[slice]:
    """Cut `range(length)` into at most `count` slices of nearly equal size."""
    if (count := min(count, length)) <= 1:
        return [slice(0, length)]
    return [slice(*ends) for ends in pairwise(length * part // count for part in range(count + 1))]


def slices_of(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    return [slice(0, length)] if length <= size else even_slices(length, -(-length // max(size, 1)))

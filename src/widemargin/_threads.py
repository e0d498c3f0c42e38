"""One level of threads: a shared pool for our loops, with BLAS held to one thread meanwhile."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, Generic, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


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
        self.pool = ThreadPoolExecutor(256, thread_name_prefix="widemargin")
        self.running_fits = 0
        self.blas_limit: Any = None


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` stands for. None is all cores, or our share of them inside a worker process."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    share = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set this in their workers.
    if share.isdecimal():
        return max(1, min(int(share), _cores()))
    return _cores() if multiprocessing.parent_process() is None else 1


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last overlapping fit ends. Its idle threads spin, and would starve ours."""
    with _shared.lock:
        if _shared.running_fits == 0:
            _shared.blas_limit = _blas().limit(limits=1)
        _shared.running_fits += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.running_fits -= 1
            if _shared.running_fits == 0:
                _shared.blas_limit.restore_original_limits()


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

    helpers = [_shared.pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(items))]


def even_slices(length: int, count: int) -> list[slice]:
    """Cut `range(length)` into at most `count` slices of nearly equal size."""
    count = max(1, min(count, length))
    return [slice(*ends) for ends in pairwise(length * part // count for part in range(count + 1))]


def slices_of(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    return even_slices(length, -(-length // max(size, 1)))

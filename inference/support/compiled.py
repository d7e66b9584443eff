"""How hot loops are compiled, and how they are spread over the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar, cast

import numba
import numpy as np

from inference.support.kernel_cache import KernelCache
from inference.support.machine import Worker, dask_worker, usable_cores, work_for
from inference.support.pipeline import KernelCompiler, SubkernelCompiler

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# "contract" only fuses multiply-adds. The other fastmath flags would break log 0 = -inf.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

# Wraps a constant that is passed on. numba would compile the callee once more for the literal.
plain_int = cast(Callable[[Any], int], np.int64)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    compiled._cache = KernelCache(compiled)
    return cast(_Function, compiled)


def subkernel(function: _Function) -> _Function:
    """Compile a function that only kernels call. It gets no machine code of its own."""
    return cast(_Function, numba.njit(pipeline_class=SubkernelCompiler, **_OPTIONS)(function))


def thread_count() -> int:
    """Threads to use: the usable cores, at most ``NUMBA_NUM_THREADS`` (joblib sets it)."""
    return min(int(numba.config.NUMBA_NUM_THREADS), usable_cores())


_THREAD_NAME = "klcontrol-kernels"
_pools: dict[tuple[int, Worker | None], ThreadPoolExecutor] = {}


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map a function that spends its time in kernels over ``items``."""
    items = list(items)
    if len(items) < 2 or _works_alone():
        return [function(item) for item in items]
    return list(_pool().map(function, items))


def share_jobs(job: Callable[[int], None], numbers: range) -> None:
    """Do short jobs on all threads, this one included. None is still running after an error."""
    # The job is reached through this list alone, so a cancelled thread keeps no table alive.
    waiting = [(job, number) for number in reversed(numbers)]

    def work() -> None:
        try:
            while True:
                try:
                    do, number = waiting.pop()
                except IndexError:
                    return
                do(number)
        finally:
            waiting.clear()

    helpers = []
    try:
        for _ in range(0 if _works_alone() else min(thread_count(), len(numbers)) - 1):
            helpers.append(_pool().submit(work))
        work()
    finally:
        waiting.clear()
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()


def _works_alone() -> bool:
    return thread_count() == 1 or threading.current_thread().name.startswith(_THREAD_NAME)


def _pool() -> ThreadPoolExecutor:
    # A forked child inherits the pool but not its threads, hence one pool per process.
    worker = dask_worker()
    if (key := (os.getpid(), worker)) not in _pools:
        _pools[key] = ThreadPoolExecutor(thread_count(), _THREAD_NAME, work_for, (worker,))
    return _pools[key]

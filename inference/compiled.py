"""How hot loops are compiled, and how they are spread over the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# "contract" only fuses multiply-adds. The other fastmath flags would break log 0 = -inf.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

# Wraps a constant that is passed on. numba would compile the callee once more for the literal.
plain_int = cast(Callable[[Any], int], np.int64)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, and cache it on disk."""
    return cast(_Function, numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def subkernel(function: _Function) -> _Function:
    """Compile a function that only kernels call. Having no Python entry, it compiles faster."""
    compiler = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
    return cast(_Function, compiler(function))


def thread_count() -> int:
    """Threads to use: the usable cores, or ``NUMBA_NUM_THREADS`` (joblib sets it in workers)."""
    return int(numba.config.NUMBA_NUM_THREADS)


_THREAD_NAME = "klcontrol-kernels"
_pools: dict[int, ThreadPoolExecutor] = {}


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map a function that spends its time in kernels over ``items``."""
    items = list(items)
    nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if len(items) < 2 or thread_count() == 1 or nested:
        return [function(item) for item in items]
    # A forked child inherits the pool but not its threads, hence one pool per process.
    if os.getpid() not in _pools:
        _pools[os.getpid()] = ThreadPoolExecutor(thread_count(), _THREAD_NAME)
    return list(_pools[os.getpid()].map(function, items))

import os
from functools import partial

import numba
import psutil
import pytest
from sweep_tasks import callers, slow_draw, wait_until

from comparisons.sweep import backends
from comparisons.sweep.compiling import compiling_ahead


def compile_something():
    assert numba.njit(lambda: 1)() == 1


def test_no_worker_starts_unless_something_is_compiled(tmp_path):
    with compiling_ahead([partial(slow_draw, 0, tmp_path, 0)]):
        pass
    compile_something()
    assert not callers(tmp_path)


def test_a_worker_runs_beside_the_block_once_and_past_an_error(tmp_path):
    with compiling_ahead([partial(int, "no number"), partial(slow_draw, 0, tmp_path, 0)]):
        compile_something()
        wait_until(lambda: callers(tmp_path))
        assert os.getpid() not in callers(tmp_path)
        next(tmp_path.iterdir()).unlink()
        compile_something()
    assert not callers(tmp_path)


def test_an_interrupt_stops_the_worker(tmp_path):
    def interrupted():
        with compiling_ahead([partial(slow_draw, 0, tmp_path, 600)]):
            compile_something()
            wait_until(lambda: callers(tmp_path))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    wait_until(lambda: not psutil.pid_exists(*callers(tmp_path)))


def test_a_worker_that_dies_or_cannot_start_costs_nothing(monkeypatch):
    def refuse():
        raise BlockingIOError("no more processes")

    with compiling_ahead([partial(os._exit, 1)]):
        compile_something()
    monkeypatch.setattr(backends, "_interrupts_held", refuse)
    with compiling_ahead([int]):
        compile_something()

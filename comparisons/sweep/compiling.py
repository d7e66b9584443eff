"""Compiling on a second core, since numba compiles one kernel at a time in each process.

Processes share the kernels on disk, and look there just before they would compile one. So a worker
that goes through the same work from its other end spares this process all that it gets to first.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from comparisons.sweep.backends import Finished, Task, started_on_cores


@contextmanager
def compiling_ahead(tasks: Sequence[Task]) -> Iterator[None]:
    """If the block has to compile, a worker runs ``tasks`` meanwhile, for their kernels alone.

    Whatever goes wrong with the worker, the block only takes longer.
    """
    from numba.core import event

    thread, started = threading.current_thread(), list[Finished]()
    waiting = [{"ahead": partial(_run_all, tasks)}] if tasks else []

    class Starter(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if waiting and threading.current_thread() is thread:
                ahead = started_on_cores(waiting.pop(), jobs=2)  # with 1, joblib starts none
                with suppress(OSError):
                    started.append(workers.enter_context(ahead))

        def on_end(self, _: object) -> None:
            """The worker goes on by itself."""

    with ExitStack() as workers, event.install_listener("numba:compile", Starter()):
        yield
        for finished in started:
            with suppress(BrokenExecutor):
                list(finished)


def _run_all(tasks: Sequence[Task]) -> None:
    for task in tasks:
        with suppress(Exception):
            task()

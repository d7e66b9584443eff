"""Where a sweep's tasks run: on this machine's cores, or on a Dask cluster.

A backend takes tasks by key, and yields ``(key, result)`` in the order in which they finish.
"""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeAlias

Task: TypeAlias = Callable[[], Any]
Finished: TypeAlias = Generator[tuple[str, Any], None, None]

_CONNECT_SECONDS = 5  # Dask's own 30 are a long wait for a mistyped address
_TASKS_IN_FLIGHT = 4096  # enough to keep a cluster busy, without flooding its scheduler


def on_cores(tasks: Mapping[str, Task], jobs: int) -> Finished:
    """Run tasks in ``jobs`` worker processes."""
    with started_on_cores(tasks, jobs) as finished:
        # With `yield from`, an early end would close joblib's generator outside the filter below.
        for item in finished:  # noqa: UP028
            yield item


@contextmanager
def started_on_cores(tasks: Mapping[str, Task], jobs: int) -> Iterator[Finished]:
    """Start tasks in worker processes now. Those that outlast the block are stopped."""
    from joblib import Parallel, delayed

    # Batches would hold finished work back from the folder.
    parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
    with _interrupts_held():
        finished = parallel(delayed(_in_worker)(os.getpid(), *item) for item in tasks.items())
    try:
        yield finished
    except BrokenExecutor:
        raise ChildProcessError(
            "a worker process died, perhaps for lack of memory; try fewer --jobs"
        ) from None
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib remarks on unused results
            finished.close()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers started here inherit a deaf ear to Ctrl-C, which is their parent's to handle."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    from joblib.externals.loky.backend import resource_tracker as loky_tracker

    # Starting either of these helpers would lift the block again.
    resource_tracker.ensure_running()
    loky_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _in_worker(parent: int, key: str, task: Task) -> tuple[str, Any]:
    if os.getpid() != parent:
        _end_with(parent)
    return key, task()


@cache
def _end_with(parent: int) -> None:
    """Make this worker exit when its parent is killed, which would otherwise leave it behind."""

    def watch() -> None:
        while os.getppid() == parent:  # an orphan gets a new parent
            time.sleep(0.5)
        os._exit(1)

    # Under another joblib backend the worker may be no child of the sweep's process.
    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def cluster_client(address: str) -> Iterator[Any]:
    """Connect to a Dask scheduler."""
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "a scheduler needs Dask: install klcontrol with its extra, pip install '.[cluster]'"
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"no Dask scheduler answers at {address!r}: {error}") from None
    try:
        yield client
    finally:
        # A client that is closed while it seeks a lost scheduler logs a long traceback.
        log = logging.getLogger("distributed.client")
        was_disabled, log.disabled = log.disabled, True
        client.close()
        log.disabled = was_disabled


def on_cluster(tasks: Mapping[str, Task], client: Any) -> Finished:
    """Run tasks on a Dask cluster. The scheduler reruns those of a worker that dies."""
    from distributed import KilledWorker, as_completed

    waiting, ours = iter(tasks.items()), version("klcontrol")
    for found in client.run(version, "klcontrol").values():  # it might not even unpickle a task
        _check_version(found, ours)
    running = as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for key, task in islice(waiting, count):
            running.add(client.submit(_on_node, ours, key, task, pure=False))

    try:
        submit(_TASKS_IN_FLIGHT)
        for future in running:
            yield future.result()
            future.release()
            submit(1)
    except (CancelledError, KilledWorker) as error:
        raise ConnectionError(f"the cluster gave up on a task: {error}") from None


def _on_node(wanted: str, key: str, task: Task) -> tuple[str, Any]:
    _check_version(version("klcontrol"), wanted)
    return key, task()


def _check_version(found: str, wanted: str) -> None:
    if found != wanted:
        raise ImportError(f"a worker has klcontrol {found}, but this is {wanted}")

"""Sweeps: many independent tasks, run in parallel, saved as they finish, and resumed.

A task is a picklable function without arguments, such as a ``functools.partial``, that returns
plain values. It takes its randomness from ``task_seed``, so no result depends on when or
beside what it ran. Another CPU rounds differently, so the folder records each one.
"""

import hashlib
import json
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from comparisons.failures import failure_lines, reason_of
from comparisons.run_folder import RunFolder, cpu
from comparisons.sweep.backends import Finished, Task, cluster_client, on_cluster, on_cores
from comparisons.terminal import progress_bar, remark
from comparisons.text import builtin
from inference.support.arrays import Rng, checked_count

WARM_UP = "the warm-up"
_SECONDS_OF_TRIAL = 0.3  # of tasks run here, before their pace is trusted
_SECONDS_ALONE = 3.0  # a sweep that ends sooner would not win back its workers' start


@dataclass(frozen=True)
class SweepOptions:
    """How a sweep runs. On one kind of CPU, none of this changes a result.

    Attributes
    ----------
    jobs
        Worker processes; by default one for each core.
    scheduler
        The address of a Dask scheduler, to run there and not on this machine.
    overwrite
        Whether to replace what the folder holds, and start afresh.
    progress
        Whether to show progress on standard error.
    keep_going
        Whether a task that raises is only named in a warning and in the folder, and has no result.
        Otherwise its error ends the sweep.
    """

    jobs: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    progress: bool = False
    keep_going: bool = False

    def __post_init__(self) -> None:
        if self.jobs not in (None, -1):
            checked_count("jobs", self.jobs)

    @property
    def workers(self) -> int:
        """The number of local worker processes."""
        from inference.support.machine import usable_cores

        return usable_cores() if self.jobs is None or self.jobs == -1 else self.jobs


def root_seed(rng: Rng) -> int:
    """Return the whole number that a sweep's seeds derive from: ``rng`` itself, if it is one."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**48))
    return checked_count("rng", rng, 0)


def task_seed(root: int, *labels: str | float) -> int:
    """Return the seed of the task with these labels. It has 48 bits, which spreadsheets keep."""
    digest = hashlib.sha256(json.dumps([root, *labels], default=builtin).encode()).digest()
    return int.from_bytes(digest[:6])


def task_stem(key: str) -> str:
    """Return a key without what follows a ``#``, which tells a task from its smaller forerunner."""
    return re.sub(r"#[^|]*$", "", key)  # one before a | is part of a name


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Time a block, less what numba spends in it on compiling or on loading compiled code."""
    from numba.core import event

    compiling, start, end = event.TimingListener(), time.perf_counter(), None

    def seconds() -> float:
        passed = (end or time.perf_counter()) - start
        return max(passed - (float(compiling.duration) if compiling.done else 0.0), 0.0)

    with event.install_listener("numba:compiler_lock", compiling):
        yield seconds
    end = time.perf_counter()


class Outcome(NamedTuple):
    """By key, the results of a sweep's tasks, and the reasons of those that raised."""

    results: dict[str, Any]
    failed: dict[str, str]


class _Attempt(NamedTuple):
    result: Any
    reason: str | None
    cpu: str


def run_sweep(
    tasks: Mapping[str, Task],
    folder: RunFolder | None = None,
    options: SweepOptions | None = None,
    *,
    title: str = "Sweep",
    warm_up: Task | None = None,
) -> dict[str, Any]:
    """Run the tasks that ``folder`` does not hold yet, and return every result by its key.

    Results come in the order of ``tasks`` and as JSON reads them back (arrays and tuples become
    lists), so a resumed sweep returns just what an unbroken one does. ``warm_up`` is a small job
    that runs here before any local worker starts, so that kernels are compiled only once.
    """
    results, failed = attempt_sweep(
        tasks, folder, options or SweepOptions(), title=title, warm_up=warm_up
    )
    for line in failure_lines(failed):
        warnings.warn(line, stacklevel=2)
    return results


def attempt_sweep(
    tasks: Mapping[str, Task],
    folder: RunFolder | None,
    options: SweepOptions,
    *,
    title: str,
    warm_up: Task | None = None,
    provisional: Callable[[Any], bool] = lambda result: False,
    trial: bool = True,
) -> Outcome:
    """``run_sweep``, which also runs a task again if its saved result is ``provisional``.

    Without a ``trial`` of the tasks' pace, local workers start at once.
    """
    results = folder.finished() if folder else {}
    failed = folder.failed if folder else {}
    waiting = {
        key: partial(_attempt, task, options.keep_going)
        for key, task in tasks.items()
        if key not in results or provisional(results[key])
    }
    renewed = {task_stem(key) for key in waiting}
    for key in [key for key in failed if task_stem(key) in renewed]:
        del failed[key]
    done = len(tasks) - len(waiting)
    if done and options.progress:
        remark(f"{title}: {done:,} of {len(tasks):,} tasks are already finished")
    if warm_up:
        needed = failed.pop(WARM_UP, None) or waiting.keys() - results.keys()
        local = options.scheduler is None
        if needed and local and (reason := _attempt(warm_up, options.keep_going).reason):
            failed[WARM_UP] = reason
    if waiting:
        with ExitStack() as stack:
            if options.scheduler is None:
                jobs = min(options.workers, len(waiting))
                finished = (_on_this_machine if trial or jobs == 1 else on_cores)(waiting, jobs)
            else:
                client = stack.enter_context(cluster_client(options.scheduler))
                if not client.nthreads():
                    remark(f"The scheduler at {options.scheduler} has no workers yet; waiting")
                finished = on_cluster(waiting, client)
            advance = stack.enter_context(progress_bar(title, done, len(tasks), options.progress))
            for key, attempt in stack.enter_context(closing(finished)):
                if attempt.reason:
                    failed[key] = attempt.reason
                else:
                    result = json.loads(json.dumps(attempt.result, default=builtin))
                    if folder and (key not in results or results[key] != result):
                        folder.record(key, result, attempt.cpu)
                    results[key] = result
                advance()
    return Outcome(
        {key: results[key] for key in tasks if key in results},
        {key: failed[key] for key in [WARM_UP] * bool(warm_up) + [*waiting] if key in failed},
    )


def _attempt(task: Task, keep_going: bool) -> _Attempt:
    try:
        return _Attempt(task(), None, cpu())
    except (Exception, SystemExit) as error:
        if not keep_going:
            raise
        return _Attempt(None, reason_of(error), cpu())


def _on_this_machine(tasks: Mapping[str, Task], workers: int) -> Finished:
    """Run tasks here until their pace shows that starting workers will pay."""
    waiting, spent = dict(tasks), 0.0
    for done, (key, task) in enumerate(tasks.items(), start=1):
        with stopwatch() as seconds:
            result = task()
        spent += seconds()
        del waiting[key]
        yield key, result
        worth_it = spent > _SECONDS_OF_TRIAL and spent / done * len(waiting) > _SECONDS_ALONE
        if worth_it and (jobs := min(workers, len(waiting))) > 1:
            yield from on_cores(waiting, jobs)
            return

"""The memory and cores that this process may use, within its cgroups and its Dask worker.

joblib and Dask read the cgroup at the top of the hierarchy, which is a container's. Slurm and
systemd put their limits on a group further down, above the process's own.
"""

import math
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba

_PROCESS = Path("/proc/self")
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")  # v2, v2, v1
_UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")  # in memory.stat: v2, v1
_thread = threading.local()


class Worker(NamedTuple):
    """A Dask worker's limits. It runs one task on each of its threads."""

    memory: float
    threads: int


def dask_worker() -> Worker | None:
    """The limits of the worker whose task this thread runs, if any."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):  # not in a task
            worker = get_worker()
            return Worker(worker.memory_manager.memory_limit or math.inf, worker.state.nthreads)
    return getattr(_thread, "worker", None)


def work_for(worker: Worker | None) -> None:
    """Put this thread, which Dask does not know, under a worker's limits."""
    _thread.worker = worker


def usable_cores() -> int:
    """The cores that affinity, cgroups and a Dask worker leave to this process."""
    worker = dask_worker()
    threads = worker.threads if worker else math.inf
    return math.ceil(min(numba.config.NUMBA_DEFAULT_NUM_THREADS, _cpu_quota(_PROCESS), threads))


def free_memory() -> float:
    """Free bytes, within cgroups, ``ulimit -v`` and a task's share of a Dask worker."""
    import psutil

    system, process = psutil.virtual_memory(), psutil.Process()
    free, used = float(system.available), process.memory_info()
    for group, limit in _memory_limits(_PROCESS):
        if limit < system.total:
            free = min(free, limit - (_held(group) or used.rss))
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, cap - used.vms)
    if worker := dask_worker():
        free = min(free, worker.memory - used.rss) / worker.threads
    return max(free, 1.0)


def _held(group: Path) -> int:
    """What all of a group's processes hold, less the file cache, which gives way."""
    words = _text(group / "memory.stat").split()
    counts = dict(zip(words[::2], words[1::2], strict=True))
    return max(sum(int(counts.get(key, 0)) for key in keys) for keys in _UNRECLAIMABLE)


@cache
def _memory_limits(process: Path) -> list[tuple[Path, int]]:
    return [
        (group, int(limit))
        for group in _cgroups(process, "memory")
        for name in _MEMORY_LIMITS
        if (limit := _text(group / name)).isdigit()  # else "max", or no such file
    ]


@cache
def _cpu_quota(process: Path) -> float:
    cores = math.inf
    for group in _cgroups(process, "cpu"):
        quota, period = _text(group / "cpu.max").split() or (
            _text(group / "cpu.cfs_quota_us"),
            _text(group / "cpu.cfs_period_us"),
        )
        if quota.isdigit():  # else "max" or -1
            cores = min(cores, int(quota) / int(period))
    return cores


def _cgroups(process: Path, controller: str) -> list[Path]:
    """The folders of a process's cgroup and of those above it, in both versions."""
    member_of = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            member_of["cgroup" if controllers else "cgroup2"] = Path(group)
    folders = []
    for line in _text(process / "mountinfo").split("\n"):
        if " - cgroup" not in line:
            continue
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in member_of and (kind == "cgroup2" or controller in options.split(",")):
            with suppress(ValueError):  # a mount of some other part of the hierarchy
                own = member_of[kind].relative_to(root)
                folders += [mount / part for part in (own, *own.parents)]
    return folders


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""

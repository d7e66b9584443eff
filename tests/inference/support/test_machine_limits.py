"""The limits of cgroups and Dask workers, and sizes as people write them."""

import numba
import pytest
from scratch import write

from inference.support import machine
from inference.support.compiled import in_threads, thread_count
from inference.support.limits import Limits, format_bytes

CGROUPS = {
    "v1": {
        "proc/cgroup": "4:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job/step\n0::/\n",
        "proc/mountinfo": "1 0 0:1 / @/memory rw shared:1 - cgroup cgroup rw,memory\n"
        "2 0 0:2 /slurm @/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
        "memory/slurm/job/step/memory.limit_in_bytes": "9223372036854771712\n",
        "memory/slurm/job/memory.limit_in_bytes": "300000000\n",
        "memory/slurm/job/memory.stat": "rss 0\ntotal_cache 150000000\ntotal_rss 100000000\n",
        "cpu/job/step/cpu.cfs_quota_us": "-1\n",
        "cpu/job/cpu.cfs_quota_us": "250000\n",
        "cpu/job/cpu.cfs_period_us": "100000\n",
    },
    "v2": {
        "proc/cgroup": "0::/slurm/job/step\n",
        "proc/mountinfo": "1 0 0:1 / @ rw - cgroup2 cgroup2 rw,nsdelegate\n",
        "slurm/job/step/memory.max": "max\n",
        "slurm/job/step/cpu.max": "max 100000\n",
        "slurm/job/memory.max": "300000000\n",
        "slurm/job/memory.stat": "anon 90000000\nfile 150000000\nshmem 10000000\n",
        "slurm/job/cpu.max": "250000 100000\n",
        "slurm/cpu.max": "800000 100000\n",
    },
}


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.delenv("KLCONTROL_MEMORY_LIMIT", raising=False)
    for name in ("NUMBA_DEFAULT_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.setattr(numba.config, name, 64)


@pytest.mark.parametrize("version", CGROUPS)
def test_the_limits_of_a_nested_cgroup(version, tmp_path, monkeypatch, many_cores):
    write(tmp_path, {k: text.replace("@", str(tmp_path)) for k, text in CGROUPS[version].items()})
    monkeypatch.setattr(machine, "_PROCESS", tmp_path / "proc")
    assert (Limits().memory, thread_count()) == (1e8, 3)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_limits_of_a_dask_worker(threads, tmp_path, monkeypatch, many_cores):
    import psutil
    from distributed import Client

    def limits():
        return thread_count(), in_threads(lambda _: Limits().memory, range(2))

    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    worker = {"threads_per_worker": threads, "local_directory": tmp_path}
    worker["memory_limit"] = psutil.Process().memory_info().rss + 10**9
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **loopback, **worker) as client:
        found = client.submit(limits).result()
        assert thread_count() == 64
    assert found == (threads, pytest.approx([0.5e9 / threads] * 2, rel=0.1))


def test_sizes_are_read_and_written():
    sizes = {"4GB": 4e9, " 4 gb ": 4e9, "1kB": 1e3, "4Gi": 2**32, "500": 500, ".5 T": 5e11}
    assert {text: Limits(text).memory for text in sizes} == sizes
    written = [format_bytes(size) for size in (12, 1e6, 1.54e9, 3e40)]
    assert written == ["12 B", "1 MB", "1.5 GB", "3.0e+40 bytes"]


@pytest.mark.parametrize("text", ["1,5 GB", "4 000 MB", "1.2.3GB", "2 GB 500 MB", "-1", "nan", ""])
def test_a_size_is_never_read_in_part(text):
    with pytest.raises(ValueError, match="positive size"):
        Limits(text)


def test_memory_limits_as_people_write_them():
    assert [Limits(text).memory for text in ("4 GB", "1.5m", "2KiB", "1e6")] == [
        4e9,
        1.5e6,
        2048,
        1e6,
    ]

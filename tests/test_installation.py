"""Upgrades, read-only installations, the limits of clusters, and users' files in the way."""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numba
import numpy as np
import pytest

from _klcontrol_packages import PACKAGES
from comparisons import evaluate
from inference.support import kernel_cache, machine
from inference.support.compiled import in_threads, thread_count
from inference.support.limits import Limits, format_bytes
from klcontrol import StagHunt

ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs file modes")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(folder, *words, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


TOY = {
    "toy_constants.py": "SCALE = 10\nSHIFT = 0\nUNUSED = 1\nimport numpy\nROW = numpy.zeros(2000)",
    "toy_pair.py": "from typing import NamedTuple\nclass Pair(NamedTuple):\n  a: int\n  b: int",
    "toy_parts.py": """
import numba
from inference.support.compiled import subkernel
from toy_constants import ROW, SCALE
def emitter(step):
    def typer(context, x):
        return x(x), lambda context, builder, _, args: builder.add(args[0], args[0].type(step))
    return numba.extending.intrinsic(typer)
stepped = emitter(100)
@numba.njit(error_model="numpy")
def inner(x, extra=0):
    return stepped(x) * SCALE + extra + int(ROW[1000]) + 1 // (x - x)
@subkernel
def outer(x):
    return inner(x)
""",
    "toy_kernel.py": """
import toy_constants
from inference.support.compiled import kernel
from toy_parts import outer
@kernel
def run(nested):
    return outer(nested[0].a) + toy_constants.SHIFT
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Imports a kernel afresh, and returns its result and whether it came from the cache."""
    write(tmp_path / "site", TOY)
    (tmp_path / "tmp").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "user_cache_dir", lambda *_: tmp_path / "home")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))

    def run():
        try:
            kernel = importlib.import_module("toy_kernel").run
            pair = importlib.import_module("toy_pair").Pair(a=1, b=2)
            return kernel((pair, 0.5)), bool(kernel.stats.cache_hits)
        finally:
            for name in TOY:
                del sys.modules[name.removesuffix(".py")]

    return run


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("toy_parts.py", "+ extra", "+ extra + 1", (1011, False)),
        ("toy_parts.py", "extra=0", "extra=2", (1012, False)),
        ("toy_parts.py", "builder.add", "builder.sub", (-990, False)),
        ("toy_parts.py", "emitter(100)", "emitter(200)", (2010, False)),
        ("toy_constants.py", "SCALE = 10", "SCALE = 20", (2020, False)),
        ("toy_constants.py", "SHIFT = 0", "SHIFT = 3", (1013, False)),
        ("toy_constants.py", "(2000)", "(2000); ROW[1000] = 4", (1014, False)),
        ("toy_pair.py", "a: int\n  b: int", "b: int\n  a: int", (1010, False)),
        ("toy_constants.py", "UNUSED = 1", "UNUSED = 2", (1010, True)),
        ("toy_kernel.py", "@kernel", "# A comment.\n@kernel", (1010, True)),
    ],
)
def test_the_cache_follows_what_a_kernel_is_made_of(toy, tmp_path, file, old, new, expected):
    assert toy() == (1010, False)
    edit(tmp_path / "site" / file, old, new)
    assert toy() == expected
    assert len(list(tmp_path.rglob("*.kernel"))) == 1


def test_the_cache_follows_compiler_options(toy, tmp_path):
    toy()
    edit(tmp_path / "site/toy_parts.py", '"numpy"', '"python"')
    with pytest.raises(ZeroDivisionError):
        toy()


def test_a_damaged_cache_is_compiled_anew(toy, tmp_path):
    toy()
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:-100])
    assert [toy(), toy()] == [(1010, False), (1010, True)]


def test_every_kernel_is_described_alike_in_every_process(tmp_path):
    program = f"""
import importlib, pkgutil, zlib
from numba.extending import is_jitted
from inference.support.kernel_sources import compiled_from
for package in {PACKAGES}:
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        for value in filter(is_jitted, list(vars(importlib.import_module(found.name)).values())):
            assert type(value._cache).__name__ != "FunctionCache", value
            print(value.__name__, zlib.crc32(compiled_from(value, ()).encode()))
"""
    first, second = (python(tmp_path, "-c", program, PYTHONHASHSEED=seed) for seed in "12")
    assert first.returncode == 0, first.stderr
    assert first.stdout.splitlines() == second.stdout.splitlines() != []


def test_with_nowhere_to_write_kernels_still_run(toy, tmp_path):
    # A file in a folder's place stops root too.
    write(tmp_path, {"site/__pycache__": "", "home": ""})
    assert [toy(), toy()] == [(1010, False), (1010, True)]
    (file,) = (tmp_path / "tmp").rglob("*.kernel")
    file.unlink()
    file.parent.rmdir()
    file.parent.touch()
    assert [toy(), toy()] == [(1010, False)] * 2


@posix_only
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
@pytest.mark.parametrize("exposed", ["__pycache__", "*.kernel"])
def test_machine_code_that_others_can_write_is_not_loaded(toy, tmp_path, exposed, mode):
    toy()
    next(tmp_path.rglob(exposed)).chmod(mode)
    assert [toy(), toy()] == [(1010, False), (1010, True)]


@posix_only
def test_another_users_machine_code_is_not_loaded(toy, tmp_path, monkeypatch):
    toy()
    if os.geteuid() == 0:
        os.chown(tmp_path / "site/__pycache__", 12345, -1)
    else:
        monkeypatch.setattr(kernel_cache, "_USER", os.geteuid() + 1)
    assert toy() == (1010, False)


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


def test_the_dependencies_are_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["cluster"], *extras["env"]]
    declared = {re.match(r"[\w-]+", line)[0].replace("dask", "distributed") for line in required}
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    statements = re.findall(
        r"^ *(?:from (\w+)\S* import |import (\w+)\S*(?: as \w+)?$)", source, re.M
    )
    modules = set(map("".join, statements)) - {*PACKAGES, "_klcontrol_packages"}
    providers = packages_distributions()
    imported = {providers[module][0] for module in modules - sys.stdlib_module_names}
    assert {name.lower().replace("_", "-") for name in imported} == declared


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("inference.py", ["-c", "import klcontrol"]),
        ("inference/__init__.py", ["-c", "import policy_gradient"]),
        ("klcontrol.py", ["-c", "import comparisons.sweep"]),
        ("policy_gradient.py", ["-c", "from comparisons import compare"]),
        ("policy_gradient.py", ["-m", "comparisons", "compare"]),
        ("comparisons/__init__.py", ["-c", "from comparisons import compare"]),
    ],
)
def test_a_file_in_the_way_is_named(tmp_path, file, words):
    write(tmp_path, {file: ""})
    done = python(tmp_path, *words)
    assert str(tmp_path / file.removesuffix("/__init__.py")) in done.stderr.splitlines()[-1]
    assert done.stderr.count("Traceback") == 1


def test_a_file_that_hides_nothing_needed_does_no_harm(tmp_path):
    write(tmp_path, {"policy_gradient.py": "", "inference/results.csv": ""})
    assert python(tmp_path, "-c", "from comparisons import evaluate").stderr == ""


def test_a_policy_file_imports_its_own_modules_of_our_names(tmp_path):
    files = {
        "inference.py": "WEIGHT = 1",
        "helper.py": "import inference\nWEIGHT = inference.WEIGHT",
        "comparisons/__init__.py": "",
        "comparisons/sizes.py": "from inference import WEIGHT",
        "policy_gradient/weights.py": "WEIGHT = 1",
        "mine.py": """
import numpy as np
import comparisons.sizes, helper
from klcontrol import MOVES
from policy_gradient.weights import WEIGHT
def policy(t, positions):
    import inference
    weight = inference.WEIGHT * helper.WEIGHT * comparisons.sizes.WEIGHT * WEIGHT
    return np.full((*positions.shape[:2], len(MOVES)), weight / 5)
""",
    }
    write(tmp_path / "own", files)
    line = "compare duo --lam 1,2 --seeds 1 --methods passive --policy own/mine.py --jobs 2 --json"
    done = python(tmp_path, "-m", "comparisons", *line.split())
    assert done.returncode == 0, done.stderr
    costs = [row["reverse_kl"] for row in json.loads(done.stdout)["results"]]
    duo = StagHunt.load("duo")
    expected = [
        evaluate(lambda t, cells: np.full((len(cells), 2, 5), 0.2), duo, lam).reverse_kl
        for lam in (1, 2)
    ]
    assert costs[2:] == pytest.approx(expected)

"""Compiled kernels after an upgrade, in a read-only installation and among other users."""

import importlib
import os
import sys
import tempfile

import numba
import pytest
from scratch import python, write

from _klcontrol_packages import PACKAGES
from inference.support import kernel_cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs file modes")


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
from inference.support.kernel_cache import compiled_from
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
def test_machine_code_is_protected_under_any_umask(toy):
    before = os.umask(0)
    try:
        assert [toy(), toy()] == [(1010, False), (1010, True)]
    finally:
        os.umask(before)


@posix_only
def test_another_users_machine_code_is_not_loaded(toy, tmp_path, monkeypatch):
    toy()
    if os.geteuid() == 0:
        os.chown(tmp_path / "site/__pycache__", 12345, -1)
    else:
        monkeypatch.setattr(kernel_cache, "_USER", os.geteuid() + 1)
    assert toy() == (1010, False)

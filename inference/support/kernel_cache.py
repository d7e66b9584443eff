"""Machine code on disk, in place of numba's own cache.

That one watches only the kernel's own file, fails on import if it has nowhere to write, and loads
whatever it finds. Here each kernel has a file for each signature and processor. The file opens
with a digest of its sources and its content, so a stale or damaged one is compiled anew.
"""

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumMeta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import is_jitted
from numba.misc.appdirs import user_cache_dir

from inference.support import pipeline
from inference.support.files import atomic_write

_USER = 0 if sys.platform == "win32" else os.geteuid()
_DIGEST_BYTES = 32
# What these hold is known by its name and their versions.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_PIPELINE = hashlib.sha256(Path(pipeline.__file__).read_bytes()).hexdigest()


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one kernel. It does nothing until the kernel is first called."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None if it has to be compiled."""
        context.refresh()
        for path in self._files(signature, context.codegen()):
            try:
                with path.open("rb") as file:
                    # Asked of the open file, since its folder may have been swapped meanwhile.
                    if not _is_protected(os.fstat(file.fileno())):
                        continue
                    digest, content = file.read(_DIGEST_BYTES), file.read()
            except OSError:
                continue
            if digest == self._digest(signature, path, content):
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep the compiled kernel, if there is a place for it."""
        if compiled.library.has_dynamic_globals:  # it holds addresses in this process
            return
        content = dumps(compiled._reduce())
        for path in self._files(signature, compiled.codegen):
            with suppress(OSError):
                path.unlink(missing_ok=True)  # its permissions may be why it was passed over
                with atomic_write(path, follow_links=False, mode=0o644) as file:
                    file.write(self._digest(signature, path, content) + content)

    def _digest(self, signature: Any, path: Path, content: bytes) -> bytes:
        sources = path.name + compiled_from(self._kernel, signature)
        return hashlib.sha256(sources.encode() + content).digest()

    def _files(self, signature: Any, codegen: Any) -> Iterator[Path]:
        """Where the machine code may be: in protected folders, up to the first writable one."""
        function = self._kernel.py_func
        source = Path(function.__code__.co_filename).absolute()
        variant = (function.__qualname__, signature, codegen.magic_tuple(), sys.version_info[:2])
        for folder in _folders(source):
            # Installations that share a folder keep apart; one beside its source may be moved.
            owner = "" if folder.parent == source.parent else source
            key = hashlib.sha256(f"{owner}{variant}".encode()).hexdigest()[:16]
            with suppress(OSError):
                folder.mkdir(0o755, parents=True, exist_ok=True)
                if _is_protected(folder.lstat()):
                    yield folder / f"{source.stem}.{function.__name__}-{key}.kernel"
                    tempfile.TemporaryFile(dir=folder).close()
                    return


def _folders(source: Path) -> Iterator[Path]:
    own = f"klcontrol-{_USER}"
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, own)
    yield source.parent / "__pycache__"
    if (in_home := Path(user_cache_dir("numba", False), own)).is_absolute():  # else no home
        yield in_home
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), own)


def _is_protected(status: os.stat_result) -> bool:
    """Whether only this user and root can write there. Windows does not say."""
    return sys.platform == "win32" or (status.st_uid in (0, _USER) and not status.st_mode & 0o022)


def compiled_from(kernel: Any, argument_types: Any) -> str:
    """Describe a kernel for these numba types. Equal descriptions mean equal machine code.

    numba copies subkernels, intrinsics and the values of globals into a kernel's machine code, and
    reads a NamedTuple's fields by position. So the description follows the names in the bytecode,
    into whichever file they lead. Comments, line numbers and unused neighbours are no part of it.
    """
    compiler = [sys.version, numba.__version__, llvmlite.__version__, np.__version__, _PIPELINE]
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    return "\n".join(_described([compiler, settings, kernel, argument_types], (), set()))


def _described(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    """``names`` are those that the code at hand uses, and ``seen`` what is described already."""
    parts: Any = ()
    if isinstance(value, tuple | list):
        yield f"{len(value)} items"
        parts = (type(value), *value) if hasattr(value, "_fields") else value
    elif isinstance(value, set | frozenset):
        parts = [sorted(value, key=repr)]
    elif isinstance(value, dict):
        parts = [list(value.items())]
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.strides} {value.tobytes().hex()}"
    elif isinstance(value, numba.types.Type):
        yield str(value)
        if isinstance(value, numba.types.BaseTuple):
            parts = (getattr(value, "instance_class", None), *value)
    elif isinstance(value, CodeType):
        yield value.co_code.hex() + value.co_exceptiontable.hex()
        yield repr((value.co_argcount, value.co_names, value.co_varnames, value.co_freevars))
        parts = value.co_consts
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not _in_library(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            parts = [{name: vars(value)[name] for name in names if name in vars(value)}]
    elif callable(value) and hasattr(value, "__qualname__"):
        module = getattr(value, "__module__", None) or "builtins"
        yield f"{module}.{value.__qualname__}"
        if not _in_library(module) and value not in seen:
            seen.add(value)
            yield from _definition(value, seen)
    else:
        yield repr(value)
    for part in parts:
        yield from _described(part, names, seen)


def _definition(value: Any, seen: set[Any]) -> Iterator[str]:
    """Describe a kernel, an intrinsic, a plain function or a class."""
    if isinstance(value, type):
        members = value.__members__.values() if isinstance(value, EnumMeta) else ()
        fields = [getattr(value, key, None) for key in ("_fields", "_field_defaults")]
        yield from _described([fields, list(members)], (), seen)
        return
    if not isinstance(function := inspect.unwrap(value), FunctionType):
        return
    code, scope = function.__code__, function.__globals__
    if isinstance(value, FunctionType):  # it may be a stub, with its @overload beside it
        yield Path(code.co_filename).read_text(encoding="utf-8")
    names = tuple(_names(code))
    parts = [
        (value.targetoptions, value.locals) if is_jitted(value) else None,
        code,
        function.__defaults__,
        function.__kwdefaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        {name: scope[name] for name in names if name in scope},
    ]
    yield from _described(parts, names, seen)


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code uses, with those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _in_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES

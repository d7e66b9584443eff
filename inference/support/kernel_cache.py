"""Machine code on disk, in place of numba's own cache.

That one watches only the kernel's own file, fails on import if it has nowhere to write, and loads
whatever it finds. Here each kernel has a file for each signature and processor. The file opens
with a digest of its sources and its content, so a stale or damaged one is compiled anew.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from inference.support.files import atomic_write
from inference.support.kernel_sources import compiled_from

_USER = 0 if sys.platform == "win32" else os.geteuid()
_DIGEST_BYTES = 32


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

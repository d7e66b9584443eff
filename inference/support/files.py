"""Reading a text file, and writing a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from inference.support.errors import check_limit


def read_text(path: Path, max_bytes: int, name: str = "the file") -> str:
    """Return a UTF-8 file's text, without any byte-order mark. Errors call the file ``name``."""
    check_limit(f"bytes in {name}", path.stat().st_size, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; unpack it, or save it as UTF-8") from None


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, follow_links: bool = True, mode: int = 0o666
) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of ``path`` if the block ends without an error.

    An older file keeps its permissions, and a new one has at most ``mode``. A symbolic link is
    written through, or with ``follow_links=False`` replaced, which suits a folder from anyone.
    """
    target = Path(path).expanduser()
    older = target.exists() and (follow_links or not target.is_symlink())
    if older and not target.is_file():  # a pipe or device is not replaced, and a folder raises
        with target.open("wb") as stream:
            yield stream
        return
    if older and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {str(path)!r}, which is read-only")
    target = target.resolve() if follow_links else target
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {str(path)!r}: there is no folder {str(target.parent)!r}"
        )
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if older:
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

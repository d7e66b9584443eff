"""The folder of one run: what it is, the work that is finished, and its outputs.

``run.json`` holds the format version, the settings, library versions and the files written.
``finished.jsonl`` gets one line for each finished task, so a killed run loses at most the line
that it was writing. A lock keeps a second process out while the run is open.
"""

import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from comparisons.text import builtin, csv_text

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RESULTS_ROOT = Path("results")
_MANIFEST, _JOURNAL, _LOCK = "run.json", "finished.jsonl", ".lock"
_OUTPUTS = (_MANIFEST, _JOURNAL, "results.csv", "report.html", "figures")
_LIBRARIES = ("klcontrol", "numpy", "scipy", "numba", "pandas")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that the numbers depend on."""
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


class RunFolder:
    """An open run folder; see ``open_run``."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self._manifest = path, manifest

    def finished(self) -> dict[str, Any]:
        """Return the saved result of every finished task, by its key."""
        results = {}
        with suppress(FileNotFoundError), (self.path / _JOURNAL).open("rb") as journal:
            for line in journal:
                with suppress(ValueError, TypeError):  # a line cut short: its task runs again
                    key, result = json.loads(line)
                    results[key] = result
        return results

    def record(self, key: str, result: Any) -> None:
        """Save a task's result."""
        with (self.path / _JOURNAL).open("a", encoding="utf-8") as journal:
            # The line break comes first, to close a line that a killed run left open.
            journal.write("\n" + json.dumps([key, result], separators=(",", ":")))

    def write(self, name: str, content: str | bytes) -> Path:
        """Write an output file, whole or not at all."""
        if name not in self._manifest["files"]:
            self._manifest["files"].append(name)
            self.save_manifest()
        return _write_whole(self.path / name, content)

    def write_table(self, name: str, table: "pd.DataFrame") -> Path:
        """Write a table as CSV."""
        return self.write(name, csv_text(table))

    def save_manifest(self) -> None:
        _write_whole(self.path / _MANIFEST, json.dumps(self._manifest, indent=2) + "\n")


@contextmanager
def open_run(
    path: str | Path, settings: Mapping[str, Any], *, overwrite: bool = False
) -> Iterator[RunFolder]:
    """Start a run in a folder, or go on with the same run there.

    ``settings`` are plain values that decide the results. A folder with other results is refused,
    unless ``overwrite`` is set: then that run's own files are deleted and the run starts afresh.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_dir():
        raise ValueError(f"the output folder {str(path)!r} is a file")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ValueError(f"another run is writing to {str(path)!r} right now") from None
    try:
        manifest, old = _new_manifest(settings), _read_manifest(path)
        if overwrite:
            _delete_run(path, old)
        elif conflict := _conflict(path, old, manifest):
            raise ValueError(
                f"{str(path)!r} holds {conflict}; choose another folder, or replace what is there "
                "with --overwrite (overwrite=True)"
            )
        elif old is not None:
            if manifest["versions"] != old["versions"]:
                old["resumed_with"] = manifest["versions"]
            manifest = old
        folder = RunFolder(path, manifest)
        folder.save_manifest()
        try:
            yield folder
        except BaseException:
            # A run that ended before any result must not stand in the way of the next.
            if {file.name for file in path.iterdir()} <= {_MANIFEST, _LOCK}:
                (path / _MANIFEST).unlink(missing_ok=True)
            raise
    finally:
        lock.release()


def default_folder(name: str, settings: Mapping[str, Any]) -> Path:
    """Return the folder under ``results/`` that holds this run, or else the first unused one."""
    stem = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60]
    manifest = _new_manifest(settings)
    for path in sorted(RESULTS_ROOT.glob(f"{stem}*")):
        if (old := _read_manifest(path)) and not _conflict(path, old, manifest):
            return path
    paths = (RESULTS_ROOT / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(path for path in paths if not path.exists() or _is_unused(path))


def _is_unused(path: Path) -> bool:
    return path.is_dir() and all(file.name == _LOCK for file in path.iterdir())


def _new_manifest(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "settings": json.loads(json.dumps(dict(settings), default=builtin)),
        "versions": versions(),
        "files": [],
    }


def _read_manifest(path: Path) -> dict[str, Any] | None:
    """The folder's manifest, or None if it has none that this version can read."""
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    match manifest:
        case {"format_version": found, "settings": {}, "versions": {}, "files": [*_]}:
            return dict(manifest) if found == FORMAT_VERSION else None
    return None


def _conflict(path: Path, old: dict[str, Any] | None, new: dict[str, Any]) -> str | None:
    """Say what the folder holds that is not of this run."""
    if old is None:
        taken = [name for name in _OUTPUTS if (path / name).exists()]
        if _MANIFEST in taken:
            return f"a {_MANIFEST} that is damaged or not of format version {FORMAT_VERSION}"
        return f"{', '.join(taken)} from something else" if taken else None
    before, now = old["settings"], new["settings"]
    if before.get("command") != now.get("command"):
        return f"a different run (of {before.get('command')!r})"
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        return f"a different run (it differs in {', '.join(changed)})"
    if (made_by := old["versions"].get("klcontrol")) != new["versions"]["klcontrol"]:
        return f"a run made by klcontrol {made_by}"
    return None


def _delete_run(path: Path, manifest: dict[str, Any] | None) -> None:
    for name in [_JOURNAL, *(manifest["files"] if manifest else [])]:
        file = path / str(name)
        if file.resolve().is_relative_to(path.resolve()):  # a folder may come from anyone
            file.unlink(missing_ok=True)


def _write_whole(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    return partial.replace(path)

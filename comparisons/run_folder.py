"""The folder of one run: what it is, the work that is finished, and its outputs.

``run.json`` holds the format version, the settings, each request that the folder grew by, library
versions, CPUs, what failed, and the files written. No other file is ever replaced or deleted.
``finished.jsonl`` gets one line for each finished task, so a killed run loses at most the line
that it was writing. A lock keeps a second process out while the run is open.
"""

import json
import os
import platform
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from filelock import FileLock, Timeout

from comparisons.text import builtin, csv_text
from inference.support.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RESULTS_ROOT = Path("results")
MANIFEST, TABLE, REPORT, FIGURES = "run.json", "results.csv", "report.html", "figures"
_JOURNAL, _LOCK = "finished.jsonl", ".lock"
_PARTIAL = f".{'[0-9a-f]' * 32}.partial"  # as atomic_write names an unfinished file
_LIBRARIES = ("klcontrol", "numpy", "scipy", "numba", "pandas")


Objection: TypeAlias = Callable[["RunFolder"], str | None]


class FolderError(ValueError):
    """The folder cannot take this run, and was left as it is."""


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that the numbers depend on."""
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


@cache
def cpu() -> str:
    """Name the CPU that the kernels are compiled for, such as ``"x86_64 znver3"``."""
    from llvmlite.binding import get_host_cpu_name
    from numba import config

    return f"{platform.machine()} {config.CPU_NAME or get_host_cpu_name()}"


class RunFolder:
    """A run folder; see ``open_run``, ``reopen_run`` and ``read_run``."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.manifest, self.keeps_tables = path, manifest, False
        self.settings: dict[str, Any] = manifest["settings"]
        self.version = str(manifest["versions"].get("klcontrol"))
        self.failed: dict[str, str] = manifest.setdefault("failed", {})  # task -> reason
        self.not_shown: dict[str, str] = {}  # the same for the parts of the report

    @property
    def requests(self) -> list[dict[str, Any]]:
        """The settings of every call that the folder grew by, the earliest first."""
        return [self.settings | request for request in self.manifest.get("requests", [{}])]

    def holds(self, name: str) -> bool:
        """Whether a file of this name is there, and the run wrote it."""
        return name in self.manifest["files"] and (self.path / name).is_file()

    def finished(self) -> dict[str, Any]:
        """Return the saved result of every finished task, by its key."""
        results = {}
        with suppress(FileNotFoundError), (self.path / _JOURNAL).open("rb") as journal:
            for line in journal:
                with suppress(ValueError, TypeError):  # a line cut short: its task runs again
                    key, result = json.loads(line)
                    results[key] = result
        return results

    def record(self, key: str, result: Any, cpu: str) -> None:
        """Save a task's result, and note the CPU that it came from."""
        self._note("cpus", cpu)
        with (self.path / _JOURNAL).open("a", encoding="utf-8") as journal:
            # The line break comes first, to close a line that a killed run left open.
            journal.write("\n" + json.dumps([key, result], separators=(",", ":")))

    def write(self, name: str, content: str | bytes) -> Path:
        """Write an output file, whole or not at all."""
        _check_free(self.path, self.manifest, [name])
        self._note("files", name)
        return _write_whole(self.path / name, content)

    def write_table(self, name: str, table: "pd.DataFrame") -> Path:
        """Write a table as CSV."""
        if self.keeps_tables and (self.path / name).exists():
            return self.path / name
        return self.write(name, csv_text(table))

    def save_manifest(self) -> None:
        _write_whole(self.path / MANIFEST, json.dumps(self.manifest, indent=2) + "\n")

    def _note(self, list_name: str, item: str) -> None:
        if item not in (items := self.manifest.setdefault(list_name, [])):
            items.append(item)
            self.save_manifest()


@contextmanager
def open_run(
    path: str | Path,
    settings: Mapping[str, Any],
    *,
    overwrite: bool = False,
    growing: Collection[str] = (),
    objection: Objection = lambda folder: None,
) -> Iterator[RunFolder]:
    """Start a run in a folder, or go on with the same run there.

    ``settings`` are plain values that decide the results. Those named in ``growing`` only choose
    among tasks, and may differ from call to call; a mapping among them may gain entries but not
    change one. ``objection`` may look at the folder, and name what else it holds that is not of
    this run. A folder with other results is refused, unless ``overwrite`` is set: then that run's
    own files are deleted and the run starts afresh.
    """
    path = Path(path).expanduser()
    if path.exists() and not path.is_dir():
        raise FolderError(f"the output folder {str(path)!r} is a file")
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        manifest = _new_manifest(settings)
        request = _request(manifest, growing)
        old = read_run(path) if (path / MANIFEST).exists() else None
        _check_free(path, old.manifest if old else None, [TABLE, REPORT] + [_JOURNAL] * (not old))
        if old and overwrite:
            _delete_run(old)
        elif old:
            if conflict := _conflict(old, manifest, growing) or objection(old):
                raise FolderError(
                    f"{str(path)!r} holds {conflict}; choose another folder, or replace what is "
                    "there with --overwrite (overwrite=True)"
                )
            if manifest["versions"] != old.manifest["versions"]:
                old.manifest["resumed_with"] = manifest["versions"]
            manifest = old.manifest | {"settings": manifest["settings"]}
        if request not in manifest.setdefault("requests", []):
            manifest["requests"].append(request)
        folder = RunFolder(path, manifest)
        folder.save_manifest()
        try:
            yield folder
        except BaseException:
            folder.save_manifest()
            # A run that ended before any result must not stand in the way of the next.
            if not manifest["files"] and not (path / _JOURNAL).exists():
                (path / MANIFEST).unlink()
            raise
        folder.save_manifest()


def read_run(path: str | Path) -> RunFolder:
    """Return the run in a folder of any release, for reading. Nothing is written."""
    path = Path(path).expanduser()
    if not (path / MANIFEST).is_file():
        found = f"it has no {MANIFEST}" if path.is_dir() else "there is no folder of that name"
        raise FolderError(f"{str(path)!r} is not a run folder: {found}")
    with suppress(ValueError):
        match manifest := json.loads((path / MANIFEST).read_bytes()):
            case {"format_version": number, "settings": {}, "versions": {}, "files": [*_]}:
                if number == FORMAT_VERSION:
                    return RunFolder(path, dict(manifest))
    raise FolderError(
        f"{str(path / MANIFEST)!r} is damaged, another program's, or of a later format than "
        f"version {FORMAT_VERSION}; it is left as it is"
    )


@contextmanager
def reopen_run(path: str | Path) -> Iterator[RunFolder]:
    """Open the run in a folder of any release, to write its report again. Its tables are kept."""
    with _locked(read_run(path).path):
        folder = read_run(path)
        folder.keeps_tables = True
        yield folder
        folder.save_manifest()


def default_folder(
    name: str,
    settings: Mapping[str, Any],
    growing: Collection[str] = (),
    objection: Objection = lambda folder: None,
) -> Path:
    """Return the folder under ``results/`` that this run can add to, or else an unused one."""
    stem = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII).strip("-")[:60]
    manifest, idle = _new_manifest(settings), []
    for path in sorted(RESULTS_ROOT.glob(f"{stem}*"), key=lambda path: (len(path.name), path)):
        with suppress(ValueError, OSError):  # no run is there, or a process is writing to it
            ours = re.fullmatch(r"(-\d+)?", path.name.removeprefix(stem))
            if ours and not (_conflict(old := read_run(path), manifest, growing) or objection(old)):
                if _request(manifest, growing) in old.manifest.get("requests", []):
                    return path
                with _locked(path):
                    idle.append(path)
    paths = (RESULTS_ROOT / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return idle[0] if idle else next(filter(_is_unused, paths))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise FolderError(f"another run is writing to {str(path)!r} right now") from None
    with lock:
        for file in _litter(path):
            file.unlink()
        yield


def _litter(path: Path) -> list[Path]:
    """The files that a killed run was in the middle of writing."""
    folders = [path] + [path / FIGURES] * (not (path / FIGURES).is_symlink())
    return [file for folder in folders for file in folder.glob(_PARTIAL)]


def _is_unused(path: Path) -> bool:
    leftovers = {path / _LOCK, *_litter(path)}
    return not path.exists() or (path.is_dir() and leftovers.issuperset(path.iterdir()))


def _new_manifest(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "settings": json.loads(json.dumps(dict(settings), default=builtin)),
        "versions": versions(),
        "files": [],
    }


def _request(manifest: dict[str, Any], growing: Collection[str]) -> dict[str, Any]:
    return {key: manifest["settings"][key] for key in growing}


def _check_free(path: Path, manifest: dict[str, Any] | None, names: list[str]) -> None:
    """Refuse to write over a file that the run did not make."""
    ours = manifest["files"] if manifest else []
    if taken := [name for name in names if name not in ours and os.path.lexists(path / name)]:
        raise FolderError(
            f"{str(path)!r} holds {', '.join(taken)} from something else, which is never "
            "replaced; move that away, or choose another folder"
        )


def _conflict(old: RunFolder, new: dict[str, Any], growing: Collection[str]) -> str | None:
    """Say what the folder holds that is not of this run."""
    before, now = old.settings, new["settings"]
    if before.get("command") != now.get("command"):
        return f"a different run (of {before.get('command')!r})"
    if old.version != new["versions"]["klcontrol"]:
        return (
            f"a run made by klcontrol {old.version}, whose rows are not mixed with this version's "
            "(klcontrol report and load_results still open it)"
        )
    changed = [k for k in before | now if k not in growing and before.get(k) != now.get(k)]
    changed += {
        f"{key}: {name!r}": None
        for key in growing
        if isinstance(now[key], dict)
        for request in old.requests
        for name, value in now[key].items()
        if request.get(key, {}).get(name, value) != value
    }
    return f"a different run (it differs in {', '.join(changed)})" if changed else None


def _delete_run(folder: RunFolder) -> None:
    for name in [_JOURNAL, *folder.manifest["files"]]:
        file = folder.path / str(name)
        if file.resolve().is_relative_to(folder.path.resolve()):  # a folder may come from anyone
            file.unlink(missing_ok=True)


def _write_whole(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(exist_ok=True)
    with atomic_write(path, follow_links=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return path

"""Running a user's Python file to get a policy, a learner or a problem out of it."""

import builtins
import hashlib
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from _klcontrol_packages import PACKAGES, is_ours

USERS_CODE = "__klcontrol_user__"  # marks the file's globals, so that errors can point into it
_PREFIX = "klcontrol_user_"


@dataclass(frozen=True)
class SourceFile:
    """A file's text as it was read. A worker runs this, whatever its own disk holds."""

    path: Path
    text: bytes

    def run(self) -> ModuleType:
        """Run the text as a module."""
        path, module = self.path, ModuleType(_private_name(self.path))
        vars(module).update({"__file__": str(path), USERS_CODE: self})
        sys.modules[module.__name__] = module  # dataclasses and pickle look their module up
        specs = [PathFinder.find_spec(package, [str(path.parent)]) for package in PACKAGES]
        if any(spec and not is_ours(spec) for spec in specs):
            _import_beside_ours(path.parent)
        elif str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))  # as when Python runs the file
        # Compiled afresh: cached bytecode misses an edit made within the same second.
        exec(compile(self.text, path, "exec", dont_inherit=True), vars(module))
        return module


def pickled_with_files(*values: Any) -> tuple[bytes, tuple[SourceFile, ...]]:
    """Pickle a tuple, lambdas and all. Return it with the files to run before it is loaded."""
    from joblib import wrap_non_picklable_objects

    pickled = pickle.dumps(wrap_non_picklable_objects(values, keep_wrapper=False))
    ran = {name: module for name, module in sys.modules.copy().items() if name.startswith(_PREFIX)}
    files = (vars(ran[name]).get(USERS_CODE) for name in ran if name.encode() in pickled)
    return pickled, tuple(filter(None, files))


def portable(tasks: Mapping[str, Callable[[], Any]], held: Any) -> Mapping[str, Callable[[], Any]]:
    """Make a worker run the users' files that ``held`` has classes from, before it unpickles it."""
    if any(name.startswith(_PREFIX) for name in sys.modules.copy()):
        with suppress(TypeError, pickle.PicklingError):  # such a task can still run here
            files = [_RunOnArrival(file) for file in pickled_with_files(held)[1]]
            return {key: partial(_call, files, task) for key, task in tasks.items()}
    return tasks


def _call(_: object, task: Callable[[], Any]) -> Any:
    return task()


@dataclass(frozen=True)
class _RunOnArrival:
    file: SourceFile

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.file,)


def _arrived(file: SourceFile) -> _RunOnArrival:
    if getattr(sys.modules.get(_private_name(file.path)), USERS_CODE, None) != file:
        file.run()
    return _RunOnArrival(file)


def split_source(source: str | Path) -> tuple[Path, str]:
    """Split ``FILE.py:NAME``. Anything else is a path without a name."""
    file, colon, name = str(source).rpartition(":")
    if not (colon and file.lower().endswith(".py")):
        file, name = str(source), ""
    return Path(file).expanduser(), name


def named_by(source: str | Path, default: str) -> Any:
    """Return what ``FILE.py:NAME`` names. ``default`` stands in for a missing name."""
    path, name = split_source(source)
    if path.suffix.lower() != ".py" or not path.is_file():
        raise FileNotFoundError(f"there is no Python file {str(path)!r}; give FILE.py:NAME")
    return named_in_file(path, name or default)


def named_in_file(path: Path, name: str) -> Any:
    """Run a file as a module, and return what it calls ``name``, which may hold dots."""
    from inference.support.errors import unknown

    path = path.resolve()
    found: Any = SourceFile(path, path.read_bytes()).run()
    for part in name.split("."):
        if not hasattr(found, part):
            held = {key: getattr(found, key, None) for key in dir(found) if key[0] != "_"}
            public = [key for key, value in held.items() if not isinstance(value, ModuleType)]
            problem = unknown("name", part, public) if public else f"nothing is named {part!r}"
            raise ValueError(f"{path.name}: {problem}")
        found = getattr(found, part)
    return found


def _private_name(path: Path) -> str:
    return _PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]


@cache
def _import_beside_ours(folder: Path) -> None:
    finder = _UsersFolder(folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    builtins.__import__ = finder.imported


class _UsersFolder:
    """Imports from a folder that has, say, an ``inference.py`` of its own.

    On ``sys.path``, which workers inherit, the folder would hide our package. Instead its own
    code gets that module from a private package, and all other code gets ours.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._package = folder, _private_name(folder)
        self._import = builtins.__import__
        spec = ModuleSpec(self._package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[self._package] = module_from_spec(spec)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find the folder's other modules, as if it came first on ``sys.path``."""
        if path is not None or name in PACKAGES:
            return None
        return PathFinder.find_spec(name, [str(self._folder), *sys.path])

    def imported(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for ``__import__``."""
        top, *below = name.split(".")
        wanted = below[:1] or fromlist or ()
        if level or top not in PACKAGES or not self._means_own(globals or {}, top, wanted):
            return self._import(name, globals, locals, fromlist, level)
        module = self._import(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]

    def _means_own(self, importer: Mapping[str, Any], top: str, wanted: Sequence[str]) -> bool:
        file = Path(importer.get("__file__") or "")
        if file == self._folder / f"{top}.py" or not file.is_relative_to(self._folder):
            return False
        # A virtual environment may lie in the folder, but its modules are not named after it.
        first = Path(file.relative_to(self._folder).parts[0]).stem
        if not importer.get(USERS_CODE) and importer["__name__"].split(".")[0] not in (
            first,
            self._package,
        ):
            return False
        if not (spec := PathFinder.find_spec(top, [str(self._folder)])) or is_ours(spec):
            return False
        # A folder without __init__.py may hold mere results.
        inside = [str(self._folder / top)]
        return bool(spec.origin) or any(PathFinder.find_spec(part, inside) for part in wanted)

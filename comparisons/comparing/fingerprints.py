"""A fingerprint of what a user's function will do, taken without calling it.

It covers the function's code and defaults, the variables that it names, and in turn the user's
own functions, classes and modules among them. Installed libraries count by name alone. Comments,
line numbers and paths do not count, so another process gets the same fingerprint.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import filterfalse
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import joblib
import numpy as np

from _klcontrol_packages import PACKAGES
from comparisons.policy_sources import fingerprint as policy_fingerprint
from klcontrol import Problem, Solution, TrajectoryDistribution

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class Fingerprint(NamedTuple):
    """A digest, and the names of the user's modules that went into it."""

    digest: str
    modules: frozenset[str]


def code_fingerprint(function: Any) -> Fingerprint:
    """Digest all that a callable refers to, depth first."""
    digest, modules, waiting = hashlib.sha256(), set[str](), [function]
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no id is used again
    while waiting:
        value = waiting.pop()
        if type(value) in _ATOMS:
            token = repr(value)
        elif id(value) in seen:
            token = f"again {seen[id(value)][0]}"
        elif library_name := _library_name(value):
            token = library_name
        else:
            if type(value) not in (tuple, frozenset, CodeType):  # equal ones may or may not be one
                seen[id(value)] = len(seen), value
            if isinstance(value, ModuleType | FunctionType | type):
                modules.add(_home(value))
            waiting += (parts := _parts(value))
            token = f"{type(value).__name__} of {len(parts)}"
        digest.update(token.encode(errors="backslashreplace") + b"\n")
    return Fingerprint(digest.hexdigest()[:12], frozenset(filterfalse(_is_library, modules)))


def _home(value: ModuleType | FunctionType | type) -> str:
    if isinstance(value, FunctionType):  # a decorator copies __module__ from what it wraps
        return str(value.__globals__.get("__name__"))
    return value.__name__ if isinstance(value, ModuleType) else str(value.__module__)


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top in PACKAGES or top in sys.stdlib_module_names:
        return True
    with suppress(ValueError, ImportError):  # a notebook or a file that was run has no spec
        if top != "__main__" and (spec := find_spec(top)):
            places = [spec.origin or "", *(spec.submodule_search_locations or ())]
            return any(_LIBRARY_FOLDERS.intersection(Path(place).parts) for place in places)
    return False


def _library_name(value: Any) -> str | None:
    if not isinstance(value, ModuleType | FunctionType | type) or not _is_library(_home(value)):
        return None
    if isinstance(value, FunctionType) and value.__closure__:  # it may wrap the user's code
        return None
    return f"{_home(value)}.{vars(value).get('__qualname__', value.__name__)}"


def _parts(value: Any) -> list[Any]:
    """What a value consists of, leaving out caches and addresses."""
    kind = type(value)
    if kind in (tuple, list):
        return list(value)
    if kind in (dict, MappingProxyType):
        return list(value.items())
    match value:
        case set() | frozenset():
            return sorted(value, key=repr)
        case np.ndarray() if not value.dtype.hasobject:
            return [joblib.hash(np.asarray(value, order="C"))]
        case Problem():
            return [value.stored_form()]
        case Solution():
            return [value.problem, value.lam, value.method]
        case TrajectoryDistribution():
            return [policy_fingerprint(value)]
        case CodeType():
            code = value.co_code, value.co_exceptiontable
            return [*code, value.co_consts, value.co_names, value.co_varnames]
        case CellType():
            with suppress(ValueError):  # it is not filled yet
                return [value.cell_contents]
        case FunctionType():
            return _function_parts(value)
        case ModuleType():
            return _members(vars(value))
        case type():
            return [value.__bases__, *_members(vars(value))]
        case property():
            return [value.fget, value.fset]
        case staticmethod() | classmethod():
            return [value.__func__]
    if _is_library(str(kind.__module__)):
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # compiled or cached
            return [wrapped]
        if hasattr(kind, "detach") and hasattr(kind, "tolist"):  # a tensor pickles its address
            return [np.array(value.tolist())]
    with suppress(Exception):  # what cannot be pickled, such as a lock, counts by its type
        if isinstance(reduced := value.__reduce_ex__(4), str):
            return [reduced]
        return [kind, *reduced[:3], *(list(items or ()) for items in reduced[3:5])]
    return [kind, getattr(value, "__dict__", None)]


def _members(names: Mapping[str, Any]) -> list[Any]:
    """A class's or module's own entries, without those that Python adds."""
    return [
        (name, names[name])
        for name in sorted(names)
        if not name.startswith(("__", "_abc_")) or isinstance(names[name], FunctionType)
    ]


def _function_parts(function: FunctionType) -> list[Any]:
    if _is_library(_home(function)):
        return [function.__qualname__, vars(function).get("__wrapped__", function.__closure__)]
    defaults = function.__defaults__, function.__kwdefaults__
    named = _named(function.__code__, function.__globals__)
    attributes = _members(vars(function) | {"fingerprint": None})  # the user's stand-in for this
    return [function.__code__, defaults, function.__closure__, *attributes, *named]


def _named(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Yield the global variables that the code reads, and the user's modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        name = step.argval
        if isinstance(name, CodeType):
            yield from _named(name, names)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not name.startswith("__"):
            yield names.get(name)
        elif step.opname == "IMPORT_NAME":
            level, wanted = steps[at - 2].argval, steps[at - 1].argval
            if level or not _is_library(name):
                with suppress(Exception):  # training will raise it, if it gets there
                    yield __import__(name, names, None, wanted, level)

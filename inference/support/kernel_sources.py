"""A description of all that a kernel is compiled from, so that its cache knows when it is stale.

numba copies subkernels, intrinsics and the values of globals into a kernel's machine code, and
reads a NamedTuple's fields by position. So the description follows the names in the bytecode,
into whichever file they lead. Comments, line numbers and unused neighbours are no part of it.
"""

import inspect
import sys
from collections.abc import Iterator
from enum import EnumMeta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.extending import is_jitted

# What these hold is known by its name and their versions.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")


def compiled_from(kernel: Any, argument_types: Any) -> str:
    """Describe a kernel for these numba types. Equal descriptions mean equal machine code."""
    compiler = [sys.version, numba.__version__, llvmlite.__version__, np.__version__]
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

"""How klcontrol's packages load: names on first use, and no user's file in a package's place.

This stands outside the packages, since any of them may be the hidden one.
"""

import ast
import os
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any

PACKAGES = ("inference", "klcontrol", "policy_gradient", "comparisons")


def is_ours(spec: ModuleSpec) -> bool:
    """Whether an import has found the package that was installed with this file."""
    ours = os.path.join(os.path.dirname(__file__), spec.name, "__init__.py")
    return os.path.realpath(spec.origin or "") == os.path.realpath(ours)


def check_not_hidden(*packages: str) -> None:
    """Name the file that Python would import in place of one of these packages, unrun."""
    for name in packages:
        if (spec := find_spec(name)) and spec.origin and not is_ours(spec):
            path = os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin
            raise ImportError(
                f"{path} hides klcontrol's package {name!r}: rename it, or work in another folder",
                name=name,
                path=path,
            ) from None


def load_on_use(package: dict[str, Any]) -> tuple[list[str], Callable[[str], Any], Any]:
    """Return ``__all__``, ``__getattr__`` and ``__dir__`` for the package with these globals.

    A name is public if the source imports it as itself (``import x as x``). It loads on first use,
    and so does a module of the package.
    """
    nodes = ast.walk(ast.parse(package["__loader__"].get_source(package["__name__"])))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    homes = {one.asname: str(node.module) for node in imports for one in node.names if one.asname}

    def load(name: str) -> Any:
        if name not in homes:
            module = f"{package['__name__']}.{name}"
            if name.isidentifier() and not name.startswith("_") and find_spec(module):
                return import_module(module)
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        try:
            return package.setdefault(name, getattr(import_module(homes[name]), name))
        except ImportError:  # a hidden package is an error only if this name needs it
            check_not_hidden(*PACKAGES)
            raise

    return sorted(homes), load, homes.keys

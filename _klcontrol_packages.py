"""Finds a user's file that hides one of klcontrol's packages.

This stands outside the packages, since any of them may be the hidden one.
"""

import importlib
import os
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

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


def import_module(name: str) -> ModuleType:
    """Import one of our modules. A hidden package is an error only if the module needs it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        check_not_hidden(*PACKAGES)
        raise

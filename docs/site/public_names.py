"""Packages whose names load on first use work out ``__all__`` as they run, unseen by griffe."""

from importlib import import_module

from griffe import Extension, Module


class PublicNames(Extension):
    """Asks each package for its public names."""

    def on_package(self, *, pkg: Module, **_: object) -> None:
        pkg.exports = list(import_module(pkg.name).__all__)

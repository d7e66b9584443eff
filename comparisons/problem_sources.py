"""A game or problem, as named on a command line or handed to ``compare``."""

import inspect
from pathlib import Path

from comparisons.python_files import named_by, split_source
from klcontrol import Problem, StagHunt

_UNNAMED = "problem"


def load_problem(source: str | Path) -> Problem:
    """Load a preset, a game file, or ``FILE.py:NAME`` of a problem or a function that makes one."""
    path, name = split_source(source)
    if path.suffix.lower() != ".py":
        return StagHunt.load(source)
    found, verb = named_by(source, _UNNAMED), "is"
    if callable(found):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise ValueError(f"{source} must make a problem without arguments: {error}") from None
        found, verb = found(), "returns"
    if not isinstance(found, Problem):
        raise ValueError(f"{source} {verb} no Problem or StagHunt, but {found!r:.80}")
    if found.name == _UNNAMED:
        found.name = path.stem if name in ("", _UNNAMED) else name
    return found

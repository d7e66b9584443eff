"""Work that raised, in words: why, and which parts of a run it cost."""

import os
import traceback
from collections.abc import Mapping
from pathlib import Path

from comparisons.python_files import USERS_CODE

TRACEBACK_VARIABLE = "KLCONTROL_TRACEBACK"
_MOST_NAMED, _MOST_REASONS = 3, 20  # so that a run in which all fails still fits a screen


def explained(error: BaseException) -> str:
    """Say in a line what went wrong. An error in a user's file is given with its place."""
    cause: BaseException | None = error
    while cause is not None:
        for frame, line in reversed(list(traceback.walk_tb(cause.__traceback__))):
            if frame.f_globals.get(USERS_CODE):
                file = Path(frame.f_code.co_filename).name
                return f"{file}, line {line}: {type(cause).__name__}: {cause}"
        cause = cause.__cause__
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {str(error.filename)!r}"
    if isinstance(error, ValueError | OSError | ImportError | SyntaxError):
        return str(error) or type(error).__name__
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return f"{type(error).__name__}: {error} (set {TRACEBACK_VARIABLE}=1 to see where)"


def reason_of(error: BaseException) -> str:
    """Explain an error that the run goes on after, and print its traceback if that is asked for."""
    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(error)
    return explained(error)


def failure_lines(failed: Mapping[str, str]) -> list[str]:
    """Put ``{what: reason}`` in sentences, one for each reason."""
    by_reason: dict[str, list[str]] = {}
    for what, reason in failed.items():
        by_reason.setdefault(reason, []).append(what)
    lines = []
    for reason, names in by_reason.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        lines.append(f"{'; '.join(names[:_MOST_NAMED])}{more} failed: {reason}")
    others = len(lines) - _MOST_REASONS
    return lines[:_MOST_REASONS] + [f"There are {others:,} more reasons."] * (others > 0)

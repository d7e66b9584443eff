"""Errors that callers may want to tell apart. All are ``ValueError``."""

from collections.abc import Iterable
from difflib import get_close_matches


class TooLargeError(ValueError, MemoryError):
    """The job is past a limit, and was refused before its memory was taken."""


class ZeroWeightError(ValueError):
    """Every assignment has weight zero, so there is no distribution to report."""

    def __init__(
        self,
        reason: str = "every assignment has weight zero: the evidence is impossible, or factors "
        "contradict each other",
    ) -> None:
        super().__init__(reason)


def unknown(kind: str, given: object, choices: Iterable[str]) -> str:
    """Word the complaint about a name that is not among ``choices``, with the likely fix."""
    known = list(choices)
    close = get_close_matches(str(given).lower(), known, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    return f"unknown {kind} {given!r}: {hint}{'C' if hint else 'c'}hoose from {', '.join(known)}"

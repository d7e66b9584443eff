"""Errors that callers may want to tell apart. All are ``ValueError``."""

import math
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches

MAX_LOG_Z = 1e10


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


def check_limit(what: str, size: float, limit: float, advice: str = "") -> None:
    """Refuse a size past its limit."""
    if size > limit:  # a Decimal also holds the integers that a float cannot
        complaint = f"{what}: {Decimal(size):,.13g} is past the limit of {limit:,.0f}"
        raise TooLargeError(f"{complaint}; {advice}" if advice else complaint)


def check_log_z(log_z: float) -> None:
    """Refuse to report the distribution behind a total weight that is zero or beyond precision."""
    if log_z == -math.inf:
        raise ZeroWeightError
    if not abs(log_z) <= MAX_LOG_Z:
        raise ValueError(
            f"log Z is {log_z:.3g}; beyond ±{MAX_LOG_Z:g}, double precision no longer resolves "
            "the probabilities"
        )


def unknown(kind: str, given: object, choices: Iterable[str]) -> str:
    """Word the complaint about a name that is not among ``choices``, with the likely fix."""
    known = list(choices)
    close = get_close_matches(str(given).lower(), known, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    return f"unknown {kind} {given!r}: {hint}{'C' if hint else 'c'}hoose from {', '.join(known)}"

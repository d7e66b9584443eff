"""What a job may take. One ``Limits`` is made where a user calls, and travels with the work."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Real

from inference.support.errors import TooLargeError
from inference.support.machine import free_memory

_SMALL = 2**25  # bytes that are granted without asking the system
SAFE_SHARE = 0.5
DEFAULT_WORK_LIMIT = 3e10  # in a pass: about a minute on two cores
ENVIRONMENT_VARIABLE = "KLCONTROL_MEMORY_LIMIT"


@dataclass(frozen=True)
class Limits:
    """The limits as a user gave them; None is the default.

    ``memory_limit`` is in bytes, or a text such as ``"4 GB"``. Without one, the environment
    variable ``KLCONTROL_MEMORY_LIMIT`` is read, and then half of the free memory is taken.
    """

    memory_limit: float | str | None = None
    work_limit: float | None = None

    def __post_init__(self) -> None:
        if self.memory_limit is not None:
            _ = self.memory  # a mistyped size is refused before any work
        work = self.work_limit
        if work is not None and not (isinstance(work, Real) and work > 0):
            raise ValueError(f"the work limit must be a positive number, got {work!r}")

    @cached_property
    def memory(self) -> float:
        """The bytes. The default is read once, so that a job's own tables do not lower it."""
        limit = self.memory_limit
        if limit is None:
            limit = os.environ.get(ENVIRONMENT_VARIABLE) or SAFE_SHARE * free_memory()
        size = _parsed(limit) if isinstance(limit, str) else limit
        if not size > 0:
            raise ValueError(
                f"the memory limit must be a positive size such as '4 GB', got {limit!r}"
            )
        return float(size)

    @property
    def work(self) -> float:
        """The work that one pass may take."""
        return self.work_limit or DEFAULT_WORK_LIMIT

    def fits(self, size: float) -> bool:
        """Whether ``size`` bytes are within the limit."""
        is_default = self.memory_limit is None and not os.environ.get(ENVIRONMENT_VARIABLE)
        return (is_default and size <= _SMALL) or size <= self.memory

    def check(self, size: float, what: str, advice: str) -> None:
        """Refuse a job of ``size`` bytes that is past the limit."""
        if not self.fits(size):
            raise TooLargeError(
                f"{what} would need {format_bytes(size)}, and the memory limit is "
                f"{format_bytes(self.memory)}; {advice}"
            )


@cache
def _parsed(text: str) -> float:
    """The bytes that a text stands for, or NaN."""
    with suppress(ValueError):
        return float(text)
    from pydantic import ByteSize, TypeAdapter

    text = text.strip() + "B" * text.strip().lower().endswith("i")  # Kubernetes writes "4Gi"
    # ByteSize ignores what follows a match, and would take "1,5 GB" for one byte.
    if ByteSize.byte_string_re.fullmatch(text):
        with suppress(ValueError):
            return float(TypeAdapter(ByteSize).validate_python(text))
    return math.nan


def format_bytes(size: float) -> str:
    """Write a size for people: ``"1.5 GB"``."""
    from pydantic import ByteSize

    if size < 1e18:
        return ByteSize(size).human_readable(decimal=True, separator=" ").replace(".0 ", " ")
    return f"{size:.1e} bytes" if math.isfinite(size) else "more than 1e308 bytes"

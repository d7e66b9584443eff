"""The memory limit: its default, how it is written and how sizes are shown."""

import math
import os
from contextlib import suppress
from functools import cache

from inference.errors import TooLargeError
from inference.machine import free_memory

_SMALL = 2**25  # bytes that are granted without asking the system
SAFE_SHARE = 0.5
ENVIRONMENT_VARIABLE = "KLCONTROL_MEMORY_LIMIT"


def memory_limit_bytes(limit: float | str | None = None) -> float:
    """Return the limit in bytes.

    ``limit`` is a number of bytes or a text such as ``"4 GB"``. Without one, the environment
    variable ``KLCONTROL_MEMORY_LIMIT`` is read, and then half of the free memory is taken.
    """
    if limit is None:
        limit = os.environ.get(ENVIRONMENT_VARIABLE) or SAFE_SHARE * free_memory()
    size = _parsed(limit) if isinstance(limit, str) else limit
    if not size > 0:
        raise ValueError(f"the memory limit must be a positive size such as '4 GB', got {limit!r}")
    return float(size)


def fits_in_memory(size: float, limit: float | str | None = None) -> bool:
    """Whether ``size`` bytes are within the limit."""
    if size <= _SMALL and limit is None and not os.environ.get(ENVIRONMENT_VARIABLE):
        return True
    return size <= memory_limit_bytes(limit)


def check_memory(size: float, what: str, advice: str, limit: float | str | None = None) -> None:
    """Refuse a job of ``size`` bytes that is past the limit."""
    if not fits_in_memory(size, limit):
        raise TooLargeError(
            f"{what} would need {format_bytes(size)}, and the memory limit is "
            f"{format_bytes(memory_limit_bytes(limit))}; {advice}"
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

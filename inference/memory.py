"""The memory limit: its default, how it is written and how sizes are shown."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from inference.errors import TooLargeError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SMALL = 2**25  # bytes that are granted without asking the system
SAFE_SHARE = 0.5
ENVIRONMENT_VARIABLE = "KLCONTROL_MEMORY_LIMIT"


def memory_limit_bytes(limit: float | str | None = None) -> float:
    """Return the limit in bytes.

    ``limit`` is a number of bytes or a text such as ``"4 GB"``. Without one, the environment
    variable ``KLCONTROL_MEMORY_LIMIT`` is read, and then half of the free memory is taken.
    """
    if limit is None:
        limit = os.environ.get(ENVIRONMENT_VARIABLE) or SAFE_SHARE * _available()
    size = limit
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\d+)?)\s*([kmgtp]?)(i?)b?\s*", size.lower())
        base = 1024 if match and match[3] else 1000
        size = float(match[1]) * base ** list(_UNITS).index(match[2]) if match else math.nan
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


def _available() -> float:
    """Free memory, within what a container or ``ulimit -v`` leaves to this process."""
    import psutil

    free = float(psutil.virtual_memory().available)
    process = psutil.Process()
    used = process.memory_info()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            free = min(free, int(Path(path).read_bytes()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, cap - used.vms)
    return max(free, 1.0)


def format_bytes(size: float) -> str:
    """Write a size for people: ``"1.5 GB"``."""
    for prefix, unit in _UNITS.items():
        if size < 999.5 * unit:
            return f"{size / unit:.3g} {prefix.upper().replace('K', 'k')}B"
    return f"{size:.1e} bytes" if math.isfinite(size) else "more than 1e308 bytes"

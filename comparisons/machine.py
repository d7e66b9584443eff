"""What a result depends on besides its settings and seed: the libraries and the CPU."""

import platform
from functools import cache
from importlib.metadata import version

_LIBRARIES = ("klcontrol", "numpy", "scipy", "numba", "pandas")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that the numbers depend on."""
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


@cache
def cpu() -> str:
    """Name the CPU that the kernels are compiled for, such as ``"x86_64 znver3"``."""
    from llvmlite.binding import get_host_cpu_name
    from numba import config

    return f"{platform.machine()} {config.CPU_NAME or get_host_cpu_name()}"

"""The libraries that only the environments need."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def from_the_extra() -> Iterator[None]:
    """Say what to install if an import within fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'the environments need PettingZoo: run pip install ".[env]" in the klcontrol checkout, '
            "or pip install pettingzoo",
            name=error.name,
        ) from None

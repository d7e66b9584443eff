"""A progress bar, with an estimate of the time left, for work that turns out to be long."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

ENVIRONMENT_VARIABLE = "KLCONTROL_NO_PROGRESS"
_QUIET_SECONDS = 2.0
_LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"
_outermost = threading.Lock()


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield ``advance(amount)``, to be called, from any thread, as ``total`` gets done.

    The bar appears on standard error after two seconds, if someone is watching, and is erased at
    the end. Work inside other work shows none. Nor does any if ``KLCONTROL_NO_PROGRESS`` is set.
    """
    if not _outermost.acquire(blocking=False):
        yield lambda amount: None
        return
    bar = _Bar(title, total)
    try:
        yield bar.advance
    finally:
        _outermost.release()
        if bar.drawn is not None:
            bar.drawn.close()


class _Bar:
    def __init__(self, title: str, total: float) -> None:
        self._title, self._total, self._done = title, total, 0.0
        self._start, self._lock, self._due = time.time(), threading.Lock(), True
        self.drawn: Any = None

    def advance(self, amount: float) -> None:
        with self._lock:
            amount = min(amount, self._total - self._done)
            self._done += amount
            if self.drawn is not None:
                self.drawn.update(amount)
            elif self._due and time.time() - self._start >= _QUIET_SECONDS:
                self._due = False
                if _is_watched():
                    self._draw()

    def _draw(self) -> None:
        from tqdm import tqdm

        self.drawn = tqdm(
            desc=self._title,
            total=self._total,
            bar_format=_LAYOUT,
            leave=False,
            smoothing=0,
            delay=_QUIET_SECONDS,
        )
        self.drawn.start_t = self._start  # the estimate counts the quiet seconds too
        self.drawn.last_print_t = 0.0
        self.drawn.update(self._done)


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and this process is not a worker."""
    from multiprocessing import parent_process

    if os.environ.get(ENVIRONMENT_VARIABLE) or sys.stderr is None or parent_process():
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")

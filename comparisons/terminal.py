"""What the terminal shows. Results go to standard output, all else to standard error."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from comparisons.text import plain

_SECONDS_BETWEEN_LINES = 10  # often enough to show life, and seldom enough for a log


def remark(message: str) -> None:
    """Tell the user something that is not a result."""
    print("\n".join(map(plain, message.split("\n"))), file=sys.stderr, flush=True)


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay out a table; the first ``left`` columns are flush left. No cell is ever cut short."""
    from rich.box import SIMPLE_HEAD, Box
    from rich.console import Console
    from rich.table import Table

    dashes = Box(str(SIMPLE_HEAD).replace("─", "-"))  # any terminal can show these
    table = Table(box=dashes, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for column, name in enumerate(header):
        table.add_column(plain(name), justify="left" if column < left else "right")
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console(width=sys.maxsize, height=1, markup=False, emoji=False)
    return "\n".join(
        "".join(s.text for s in line).rstrip() for line in console.render_lines(table, pad=False)
    )


@contextmanager
def progress_bar(title: str, done: int, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Show progress as a bar, or in a log as a line now and then. Yields a function to advance."""
    if not shown:
        yield lambda: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        from inference.support.progress import progress as only_bar

        label = TextColumn("{task.description}", markup=False)
        columns = (label, *Progress.get_default_columns()[1:], MofNCompleteColumn())
        drawn = Progress(*columns, console=Console(stderr=True), transient=True)
        with drawn as progress, only_bar(title, total):  # so that no task draws one of its own
            bar = progress.add_task(plain(title), total=total, completed=done)
            yield lambda: progress.advance(bar)
    else:
        last_line = -float("inf")

        def advance() -> None:
            nonlocal done, last_line
            done += 1
            if done == total or time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                remark(f"{title}: {done:,} of {total:,} tasks")

        yield advance


@contextmanager
def compilation_announced() -> Iterator[None]:
    """Say so, once, if numba has to compile within the block."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        announced = False

        def on_start(self, _: object) -> None:
            if not self.announced:
                self.announced = True
                remark("Compiling the kernels. This happens once; later runs start at once.")

        def on_end(self, _: object) -> None:
            """The end needs no announcement."""

    with event.install_listener("numba:compile", Announcer()):
        yield

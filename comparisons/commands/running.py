"""What every command does around its work: short errors, and a clean standard output."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import typer

from comparisons.python_files import USERS_CODE
from comparisons.terminal import compilation_announced, remark
from comparisons.text import plain, strict_json

TRACEBACK_VARIABLE = "KLCONTROL_TRACEBACK"
_INTERRUPTED = 130


@contextmanager
def working(resumable: bool = False) -> Iterator[None]:
    """Do a command's work. Whatever a user's code prints meanwhile goes to standard error."""
    try:
        with _output_set_aside(), warnings.catch_warnings(), compilation_announced():
            warnings.showwarning = lambda message, *_, **__: remark(f"warning: {message}")
            yield
    except KeyboardInterrupt:
        saved = " Finished work is saved, and the same command resumes."
        remark("Interrupted." + saved * resumable)
        raise typer.Exit(_INTERRUPTED) from None
    except (Exception, SystemExit) as error:
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        remark(f"error: {_explained(error)}")
        raise typer.Exit(1) from None


@contextmanager
def _output_set_aside() -> Iterator[None]:
    """Send standard output to standard error, that of libraries and child processes too."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _explained(error: BaseException) -> str:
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
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return f"{type(error).__name__}: {error} (set {TRACEBACK_VARIABLE}=1 to see where)"


def show(as_json: bool, fields: Any, *texts: object) -> None:
    """Print a command's result: its fields as JSON, or else its texts as paragraphs."""
    lines = "\n\n".join(str(text) for text in texts if text).split("\n")
    print(strict_json(fields) if as_json else "\n".join(map(plain, lines)))

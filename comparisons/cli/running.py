"""What every command does around its work: short errors, and a clean standard output."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from comparisons.failures import TRACEBACK_VARIABLE, explained, failure_lines
from comparisons.terminal import compilation_announced, remark
from comparisons.text import plain, strict_json

_INCOMPLETE, _INTERRUPTED = 3, 130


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
        remark(f"error: {explained(error)}")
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


def exit_if_failed(failed: Mapping[str, str], advice: str) -> None:
    """End a command that wrote its results without some of their parts, and say which."""
    if failed:
        remark("\n".join([*(f"error: {line}" for line in failure_lines(failed)), advice]))
        raise typer.Exit(_INCOMPLETE)


def show(as_json: bool, fields: Any, *texts: object) -> None:
    """Print a command's result: its fields as JSON, or else its texts as paragraphs."""
    lines = "\n\n".join(str(text) for text in texts if text).split("\n")
    print(strict_json(fields) if as_json else "\n".join(map(plain, lines)))

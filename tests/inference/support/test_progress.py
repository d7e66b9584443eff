"""When the progress bar shows."""

import io
import sys

import pytest

from inference.support import progress as module
from inference.support.progress import ENVIRONMENT_VARIABLE, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, quiet_seconds=0.0):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(module, "_QUIET_SECONDS", quiet_seconds)
    with progress("outer", 4) as advance:
        with progress("inner", 1) as inner:
            inner(1)
        advance(1)
        advance(9)
    return stream.getvalue()


def test_only_the_outermost_bar_shows(monkeypatch):
    text = shown(monkeypatch, Terminal())
    assert "outer:  25%" in text
    assert "left" in text
    assert "inner" not in text


def test_short_work_logs_and_the_switch_show_nothing(monkeypatch):
    assert not shown(monkeypatch, Terminal(), quiet_seconds=1e9)
    assert not shown(monkeypatch, io.StringIO())
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, "1")
    assert not shown(monkeypatch, Terminal())


def test_a_bar_shows_again_after_an_interrupt(monkeypatch):
    with pytest.raises(KeyboardInterrupt), progress("stopped", 1):
        raise KeyboardInterrupt
    assert "outer" in shown(monkeypatch, Terminal())

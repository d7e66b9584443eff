"""A text file of numbers between white space, whose errors name the line."""

import math
import re
import sys
import warnings
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, DecimalException
from functools import cached_property
from pathlib import Path

import numpy as np

from inference.support.arrays import Floats, Ints, log_of
from inference.support.files import read_text

MAX_FILE_BYTES = 250 * 10**6
_WIDE = Context(Emax=MAX_EMAX, Emin=MIN_EMIN)
_WORD = re.compile(rb"\S+")
_NOT_A_NUMBER = re.compile(rb"(?<!\S)(?![-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?!\S))\S")


class NumberFile:
    """The numbers of a file, taken in order. ``#`` starts a comment.

    With ``titles``, the file must open with one of those words, in any letter case.
    """

    def __init__(self, path: str | Path, titles: tuple[str, ...] = ()) -> None:
        self._path = Path(path).expanduser()
        text = read_text(self._path, MAX_FILE_BYTES, str(path))
        self._text = (re.sub("#.*", "", text) if "#" in text else text).encode()
        self.title = self._remove_title(titles) if titles else ""
        self.numbers = self._parse()
        self.taken = 0

    def _remove_title(self, titles: tuple[str, ...]) -> str:
        first = _WORD.search(self._text)
        if not first or first[0].decode().upper() not in titles:
            found = repr(first[0].decode()[:30]) if first else "an empty file"
            raise ValueError(f"{self._path}: expected {' or '.join(titles)} first, got {found}")
        self._text = self._text.replace(first[0], b"", 1)
        return first[0].decode().upper()

    def _parse(self) -> Floats:
        if not _WORD.search(self._text):
            return np.empty(0)
        try:
            with warnings.catch_warnings(action="error"):  # numpy before 2.3 only warns
                return np.fromstring(self._text, sep=" ")
        except (ValueError, DeprecationWarning):
            found = _NOT_A_NUMBER.search(self._text)
            raise self._error_at(found.start() if found else 0, "expected a number") from None

    @cached_property
    def _starts(self) -> Ints:
        """Where each number starts in the text."""
        inked = np.frombuffer(b" " + self._text, np.uint8) > ord(" ")
        return np.flatnonzero(inked[1:] > inked[:-1])

    def opens_line(self, index: int) -> bool:
        """Whether a line break comes between the number at ``index`` and the one before."""
        return b"\n" in self._text[self._starts[index - 1] : self._starts[index]]

    def _word_at(self, place: int) -> str:
        word = _WORD.search(self._text, place)
        return word[0].decode() if word else ""

    def _error_at(self, place: int, complaint: str) -> ValueError:
        line = self._text.count(b"\n", 0, place) + 1
        got = self._word_at(place)[:30]
        return ValueError(f"{self._path}, line {line}: {complaint}, got {got!r}")

    def error(self, index: int, complaint: str) -> ValueError:
        """Word a complaint about the number at ``index``, which may lie past the end."""
        if index >= len(self.numbers):
            return ValueError(f"{self._path}: {complaint}, but the file ends")
        return self._error_at(int(self._starts[index]), complaint)

    def whole_at(self, indices: Ints, what: str, least: int = 0, most: int = 2**53) -> Ints:
        """Return the numbers at ``indices``, which must be whole and within the bounds."""
        values = self.numbers[indices]
        wrong = ~((values >= least) & (values <= most) & (values == np.floor(values)))
        if wrong.any():
            bounds = f"from {least} to {most}" if most < 2**53 else f"of at least {least}"
            complaint = f"expected {what}, a whole number {bounds}"
            raise self.error(int(indices[wrong.argmax()]), complaint)
        return values.astype(np.int64)

    def take(self, count: int, what: str, least: int = 0) -> Ints:
        """Take the next ``count`` numbers, which must be whole."""
        first, self.taken = self.taken, self.taken + count
        if self.taken > len(self.numbers):
            raise self.error(self.taken, f"expected {what}")
        return self.whole_at(np.arange(first, self.taken), what, least)

    def logarithms(self, indices: Ints) -> Floats:
        """Return the logarithms of the weights at ``indices``, even of 1e-400 and 1e400."""
        values = self.numbers[indices]
        if not (allowed := values >= 0).all():
            raise self.error(int(indices[allowed.argmin()]), "expected a weight of at least 0")
        logs = log_of(values)
        suspects = np.flatnonzero((values < sys.float_info.min) | (values == np.inf))
        if len(suspects):
            # A word with no character above "0" but an "e" is a true zero.
            codes = np.frombuffer(self._text, np.uint8)
            telling = (codes > ord("0")) & (codes | 32 != ord("e"))
            not_zero = np.logical_or.reduceat(telling, self._starts)
            for k in suspects[not_zero[indices[suspects]]]:
                logs[k] = self._wide_logarithm(int(indices[k]))
        return logs

    def _wide_logarithm(self, index: int) -> float:
        try:
            weight = Decimal(self._word_at(int(self._starts[index])))
            if weight == 0:
                return -math.inf
            power = weight.adjusted()
            mantissa = float(weight.scaleb(-power, _WIDE))
        except DecimalException:
            power, mantissa = 0, math.nan
        if not 0 < mantissa < math.inf:
            raise self.error(index, "expected a finite weight of at least 0")
        return math.log(mantissa) + power * math.log(10)

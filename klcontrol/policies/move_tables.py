"""Users' tables of moves and logged paths, in whatever container, as plain arrays of numbers."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from inference.support.inputs import as_array, as_floats, is_labelled
from inference.support.limits import Limits


def plain_numbers(
    given: Any,
    name: str,
    columns: Sequence[str] | None = None,
    rows: Sequence[Hashable] | None = None,
) -> np.ndarray:
    """Return real numbers as an array. One that is already so is not copied, however large.

    In pandas objects, the last axis is labelled by ``columns`` or by numbers from 0, and the one
    before it by ``rows``. Where either is None, the order counts.
    """
    if type(given) is np.ndarray and given.dtype.kind in "fiub":
        return given
    if hasattr(given, "toarray"):
        Limits().check(8.0 * math.prod(given.shape), f"{name}, made dense,", "pass a smaller one")
    numbered = columns and is_labelled(given) and given.axes[-1].dtype.kind in "iu"
    array = as_array(name, given, (rows, range(given.shape[-1]) if numbered else columns))
    return array if array.dtype.kind in "fiub" else as_floats(name, array)

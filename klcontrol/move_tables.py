"""Users' tables of moves and logged paths, in whatever container, as plain arrays of numbers."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from inference.errors import TooLargeError
from inference.memory import check_memory


def plain_numbers(
    given: Any,
    name: str,
    columns: Sequence[Hashable] = (),
    rows: Sequence[Hashable] | None = (),
) -> np.ndarray:
    """Return real numbers as an array, with NaN for those that are masked or missing.

    A pandas axis is read by its labels: 0, 1, … in any order, or the names in ``columns`` for the
    last axis and in ``rows`` for the one before it. With ``rows=None``, rows stay in their order.
    """
    if type(given) is np.ndarray and given.dtype.kind in "fiub":
        return given
    try:
        array = np.asarray(_unwrapped(given, columns, rows))
        if array.dtype.kind not in "fiubOUST":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "fiub" else array.astype(np.float64)
    except TooLargeError:
        raise
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{name} is no array of numbers ({error})") from None


def _unwrapped(given: Any, columns: Sequence[Hashable], rows: Sequence[Hashable] | None) -> Any:
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), np.nan, given.data)
    if isinstance(given, np.ndarray) and given.dtype == object:
        given = given.tolist()
    if isinstance(given, list | tuple):
        if not given or isinstance(given[0], float | int):
            return given
        return [_unwrapped(item, columns, rows) for item in given]
    if hasattr(given, "toarray"):
        check_memory(
            8.0 * math.prod(given.shape), "a dense copy of a sparse array", "pass a smaller one"
        )
        return given.toarray()
    if not hasattr(given, "iloc"):
        return given
    values = given.astype(object).to_numpy(na_value=np.nan)
    values = values[..., _label_order(given.axes[-1], columns)]
    if given.ndim == 2 and rows is not None:
        values = values[_label_order(given.index, rows)]
    return values.tolist()


def _label_order(axis: Any, names: Sequence[Hashable]) -> list[int]:
    place = {label: k for k, label in enumerate(axis)}
    for wanted in (names, range(len(axis))):
        if len(wanted) == len(axis) and all(label in place for label in wanted):
            return [place[label] for label in wanted]
    named = f" or {list(names)!r:.80}" if names else ""
    raise ValueError(
        f"its labels {list(axis)!r:.80} are not 0 to {len(axis) - 1}{named}; "
        "use .to_numpy() to have it read by position"
    )

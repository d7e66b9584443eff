"""Array aliases and the small array helpers that every package shares."""

import math
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Rng: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None

_Array = TypeVar("_Array", bound=NDArray[Any])
_ENTRIES_PER_BATCH = 2**22
# Below the smallest normal double, digits are lost one by one.
_LOG_RANGE = (math.log(sys.float_info.min), math.log(sys.float_info.max))


def read_only(array: _Array) -> _Array:
    """Return a view of ``array`` that cannot be written."""
    view = array.view()
    view.flags.writeable = False
    return view


def offsets(sizes: Any) -> Ints:
    """Return where each of a run of blocks starts, followed by where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Concatenate ``arange(start, start + size)`` over the blocks."""
    first = offsets(sizes)
    return np.repeat(starts - first[:-1], sizes) + np.arange(first[-1])


def batches(count: int, entries_per_row: int) -> Iterator[slice]:
    """Split ``count`` rows so that a table over a batch stays small."""
    size = max(1, _ENTRIES_PER_BATCH // max(entries_per_row, 1))
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def log_of(weights: Any) -> Floats:
    """Natural logarithm in double precision, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(weights, dtype=np.float64))


def weighted(probabilities: Floats, values: Floats) -> Floats:
    """Multiply, taking 0 × ±inf and 0 × NaN as 0."""
    return probabilities * np.where(probabilities > 0, values, 0.0)


def is_whole(value: object) -> TypeGuard[int]:
    """Whether ``value`` is an integer, and not a boolean that passes for one."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def checked_count(name: str, value: object, least: int = 1) -> int:
    """Return ``value`` as an int, or say that it is not a whole number of at least ``least``."""
    if not is_whole(value) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def row_keys(rows: Ints) -> NDArray[np.void]:
    """Turn each row of state numbers into one item, to sort and search whole rows."""
    return np.array(rows, np.int32, order="C").view(f"V{4 * rows.shape[1]}").ravel()


def beyond_doubles(log_weights: Floats) -> Bools:
    """Mark the weights that a double cannot hold. A true zero is not one of them."""
    too_small = (log_weights < _LOG_RANGE[0]) & (log_weights > -np.inf)
    return too_small | (log_weights > _LOG_RANGE[1])


def as_doubles(log_weights: Floats, scope: object, advice: str) -> Floats:
    """Return a factor's weights, or refuse if one would turn into 0 or inf."""
    if (beyond := beyond_doubles(log_weights)).any():
        raise ValueError(
            f"the factor on {scope} has the weight exp({log_weights[beyond][0]:.6g}), which a "
            f"double cannot hold; {advice}"
        )
    return np.exp(log_weights)

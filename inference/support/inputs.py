"""Users' lists and tables as plain ones, by what they mean. Errors name the argument."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Floats

# The labels along each of a table's last axes, or None where only the order counts.
Axes: TypeAlias = Sequence[Sequence[Hashable] | None]


def is_labelled(values: Any) -> TypeGuard[Any]:
    """Whether this is a pandas Series or DataFrame. Importing pandas to ask would be slow."""
    return hasattr(values, "iloc")


def as_label(value: Any) -> Any:
    """Return a node or state as a dictionary key: a list or an array stands for a tuple."""
    if type(value) in (str, int, tuple):
        return value
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(as_label, value)) if isinstance(value, list) else value


def label_key(label: Any) -> tuple[bool, Hashable]:
    """Return a key under which True and False are names of their own, not 1 and 0."""
    return isinstance(label, bool | np.bool_), label


def listed(name: str, values: Any, *, ordered: bool = True) -> list[Any]:
    """Return the items of a list-like argument. A set will do unless it must be ``ordered``."""
    if type(values) in (list, tuple):
        return list(values)
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise ValueError(f"{name} must be a list, such as [{values!r:.60}]")
    # Going through these would give their keys. A graph's nodes are a set as well as a mapping.
    keyed = isinstance(values, Mapping) and not isinstance(values, Set)
    if keyed or (is_labelled(values) and values.ndim > 1):
        raise ValueError(f"{name} must be a list, got a {type(values).__name__}")
    items = list(values)
    if ordered and len(items) > 1 and isinstance(values, set | frozenset):
        raise ValueError(f"{name} must be a list, since the order matters and a set has none")
    if ordered and is_labelled(values):
        index, numbers = list(values.index), list(range(len(items)))
        if set(index) == set(numbers) and index != numbers:
            raise ValueError(
                f"the order of {name} matters, but the Series' index and rows disagree on it; "
                "use .sort_index() or .tolist()"
            )
    return items


def as_dict(name: str, values: Any) -> dict[Any, Any]:
    """Return a copy of a mapping or a Series. None is empty."""
    if values is None:
        return {}
    if not hasattr(values, "items") or getattr(values, "ndim", 1) != 1:
        raise ValueError(f"{name} must be a dict or a Series, got a {type(values).__name__}")
    if len(found := dict(values.items())) < len(values):
        raise ValueError(f"a label is repeated in {name}")
    return found


def as_array(name: str, values: Any, axes: Axes = ()) -> NDArray[Any]:
    """Return a dense array, which may share memory. pandas labels are matched with ``axes``."""
    if isinstance(values, list | tuple):
        if _has_special_rows(values):
            values = [as_array(name, row, axes) for row in values]
    elif is_labelled(values):
        wanted = [None, None, *axes][-values.ndim :]
        places = [_places(name, *pair) for pair in zip(values.axes, wanted, strict=True)]
        values = values.to_numpy()[np.ix_(*places)]
    elif hasattr(values, "toarray"):
        values = values.toarray()
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"there are masked entries in {name}; give them a value with .filled()")
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None


def as_floats(name: str, values: Any, axes: Axes = ()) -> Floats:
    """Like ``as_array``, but a copy in double precision."""
    array = as_array(name, values, axes)
    try:
        if array.dtype.kind in "cmMV":  # NumPy would cast these, and lose their meaning
            raise TypeError(f"got {array.dtype}")
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be real numbers: {error}") from None


def _has_special_rows(rows: Sequence[Any]) -> bool:
    """Whether nested lists hold rows whose labels, mask or sparsity NumPy would not see."""
    if not rows or type(rows[0]) in (int, float):
        return False
    for kind in set(map(type, rows)) - {list, tuple}:
        if is_labelled(kind) or hasattr(kind, "toarray") or issubclass(kind, np.ma.MaskedArray):
            return True
    return isinstance(rows[0], list | tuple) and _has_special_rows(rows[0])


def _places(name: str, given: Iterable[Hashable], wanted: Sequence[Hashable] | None) -> list[int]:
    """Return where each wanted label is. The default 0, 1, ... stand for any other labels."""
    keys = [label_key(label) for label in given]
    place, in_order = {key: k for k, key in enumerate(keys)}, list(range(len(keys)))
    if wanted is None:
        return in_order
    if len(keys) == len(wanted):
        if all(label_key(label) in place for label in wanted):
            return [place[label_key(label)] for label in wanted]
        if list(place) == [label_key(k) for k in in_order]:
            return in_order
    raise ValueError(
        f"the labels of {name} must be {_shown(wanted)}, each once and in any order; got "
        f"{_shown([label for _, label in keys])}. To go by position, use .to_numpy()"
    )


def _shown(labels: Sequence[Hashable]) -> str:
    more = f", ... ({len(labels)} in all)" if len(labels) > 6 else ""
    return f"[{', '.join(map(repr, labels[:6]))}{more}]"

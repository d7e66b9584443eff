"""What frameworks return, as NumPy arrays. They are known by their attributes, never imported."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from inference.support.arrays import Floats
from inference.support.inputs import as_array, as_floats, is_labelled
from inference.support.limits import Limits
from klcontrol.model.problem import Problem

# What a user has said that plain numbers mean.
Scale: TypeAlias = Literal["probabilities", "log", "logits"]

_PARAMETERS = ("logits", "probs")
_WRAPPED = ("distribution", "distributions", "base_dist")  # Stable-Baselines3; ``Independent``


@dataclass(frozen=True, eq=False)
class Logits:
    """The logits (..., move) of a distribution object, which need no ``logits=True``."""

    logits: np.ndarray


def scale_of(log: bool, logits: bool) -> Scale:
    return "logits" if logits else "log" if log else "probabilities"


def move_names(problem: Problem) -> list[str]:
    """The labels that a table's moves may have, in order."""
    return [problem.move_name(move) for move in range(problem.n_moves)]


def has_few_bits(values: Floats, bits: int) -> bool:
    """Whether the mantissas are this short: 8 bits for bfloat16, and 11 for float16."""
    return bool((np.ldexp(np.frexp(values[np.isfinite(values)])[0], bits) % 1 == 0).all())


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
    axes = (rows, range(given.shape[-1]) if numbered else columns)
    array = as_array(name, _detached(given), axes)
    if array.dtype.name == "bfloat16":  # JAX's, which NumPy takes for raw bytes
        return array.astype(np.float32)
    return array if array.dtype.kind in "fiub" else as_floats(name, array)


def _detached(given: Any) -> Any:
    """Free torch's tensors, in lists too, of their gradient, their device and bfloat16."""
    if hasattr(given, "detach"):
        tensor = given.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(given, list | tuple) and given and type(given[0]) not in (int, float):
        return [_detached(item) for item in given]
    return given


def plain_output(
    given: Any, name: str, columns: Sequence[str] | None = None
) -> np.ndarray | Logits:
    """Read what a policy returned. A list of distributions has one for each agent."""
    if type(given) is np.ndarray or is_labelled(given):
        return plain_numbers(given, name, columns)
    if type(given) in (list, tuple):  # a named tuple may have logits
        if given and _is_distribution(given[0]):
            return stacked([plain_output(own, name, columns) for own in given], name, axis=-2)
    elif parameter := _parameter(given):
        values = plain_numbers(getattr(given, parameter), name, columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            return Logits(values if parameter == "logits" else np.log(values, dtype=np.float64))
    elif inner := next((key for key in _WRAPPED if hasattr(given, key)), None):
        return plain_output(getattr(given, inner), name, columns)
    return plain_numbers(given, name, columns)


def stacked(outputs: Sequence[np.ndarray | Logits], name: str, axis: int) -> np.ndarray | Logits:
    """``numpy.stack`` for what ``plain_output`` gives."""
    arrays = [own.logits if isinstance(own, Logits) else own for own in outputs]
    if len({(isinstance(o, Logits), a.shape) for o, a in zip(outputs, arrays, strict=True)}) > 1:
        raise ValueError(f"the parts of {name} must be all distributions or none, of one shape")
    joined = np.stack(arrays, axis)
    return Logits(joined) if isinstance(outputs[0], Logits) else joined


def _is_distribution(given: Any) -> bool:
    return not is_labelled(given) and any(hasattr(given, key) for key in _PARAMETERS + _WRAPPED)


def _parameter(given: Any) -> str | None:
    """Which of ``logits`` and ``probs`` a distribution was made from: the first that it stored.

    The other has lost the small probabilities. torch clips them on the way to logits, and they
    underflow on the way back.
    """
    stored = [key.lstrip("_") for key, v in getattr(given, "__dict__", {}).items() if v is not None]
    names = (key for key in (*stored, *_PARAMETERS) if key in _PARAMETERS)
    return next((key for key in names if getattr(given, key, None) is not None), None)

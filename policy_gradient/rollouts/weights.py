"""How the returns of a batch of rollouts weigh them, in the thesis's learners."""

from collections.abc import Callable
from typing import NamedTuple

import numba

from inference.support.arrays import Floats
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place


class Weighting(NamedTuple):
    """A rollout weighs exp(return), or else return + ``baseline``, before normalising."""

    exponential: bool
    baseline: float = 0.0


# These see finite numbers only, and may combine them in any order, so they are vectorised.
_reduction: Callable[[Callable[[Floats], float]], Callable[[Floats], float]] = numba.njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"reassoc", "nnan", "nsz"}
)


@_reduction
def largest(values: Floats) -> float:
    """The maximum of finite numbers."""
    peak: float = values[0]
    for i in range(len(values)):
        peak = values[i] if values[i] > peak else peak
    return peak


@_reduction
def summed(values: Floats) -> float:
    """The sum of finite numbers."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@_reduction
def absolute_sum(values: Floats) -> float:
    """The sum of the magnitudes of finite numbers."""
    total = 0.0
    for i in range(len(values)):
        total += abs(values[i])
    return total


@kernel
def weigh(returns: Floats, exponential: bool, baseline: float) -> None:
    """Turn returns (controller, rollout) into weights whose magnitudes sum to 1 in each row."""
    for controller in range(len(returns)):
        row = returns[controller]
        shift = -largest(row) if exponential else baseline
        for i in range(len(row)):
            row[i] += shift
        if exponential:
            exp_in_place(row, len(row))
        total = absolute_sum(row)
        scale = 1 / total if total > 1e-300 else 0.0
        for i in range(len(row)):
            row[i] *= scale

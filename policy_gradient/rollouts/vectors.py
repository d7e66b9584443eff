"""Small pieces for kernels that run on vector instructions, which numba would not use unaided."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from inference.support.arrays import Floats
from inference.support.compiled import subkernel
from policy_gradient.features.terms import Indices

# These see finite numbers only, and may combine them in any order.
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


def _thresholds_passed(context: Any, thresholds: Any, row: Any, value: Any) -> Any:
    """How many of ``thresholds[4 * row : 4 * row + 4]`` are at most ``value``, all uint32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        four = ir.VectorType(ir.IntType(32), 4)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, four.as_pointer()), [arguments[1]])
        first = builder.insert_element(four(None), arguments[2], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, four(None))
        passed = builder.icmp_unsigned("<=", builder.load(address, align=4), copies)
        return builder.ctpop(builder.zext(builder.bitcast(passed, ir.IntType(4)), ir.IntType(64)))

    return types.uint64(thresholds, types.uint64, types.uint32), emit


thresholds_passed = intrinsic(_thresholds_passed)


@subkernel
def fill_random(counter: np.uint64, words: Indices) -> np.uint64:
    """Fill each half of each 64-bit word with 31 bits of SplitMix64. Returns the next counter."""
    for i in range(len(words)):
        counter += np.uint64(0x9E3779B97F4A7C15)
        z = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[i] = (z ^ (z >> np.uint64(31))) & np.uint64(0x7FFFFFFF7FFFFFFF)
    return counter

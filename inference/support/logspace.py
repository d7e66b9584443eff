"""Arithmetic on logarithms, where log 0 is -inf.

The C library's ``exp`` and ``log`` take one number at a time. The loops here are polynomials
without branches, which the compiler turns into vector instructions; both are good to 2 ulp.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, subkernel

LN2_HIGH = 0.6931471803691238  # the leading 32 bits of ln 2, so that n × LN2_HIGH is exact
LN2_LOW = 1.9082149292705877e-10
LOG2_E = 1 / math.log(2)
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
_STRETCH = 2048
_u = np.uint64
EXP_UNDERFLOW = -708.0


def _bit_cast(source: Any, target: Any) -> Any:
    def typer(context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typer)


_bits_of = _bit_cast(types.float64, types.int64)
_float_of = _bit_cast(types.int64, types.float64)


@subkernel
def exp_in_place(values: Floats, count: int) -> None:
    """Exponentiate ``values[:count]``, which are below 709. NaN and anything below -708 give 0."""
    for i in range(count):
        x = values[i]
        shifted = x * LOG2_E + ROUNDER
        n = shifted - ROUNDER
        r = x - n * LN2_HIGH - n * LN2_LOW
        series = 0.0
        for k in range(len(EXP_SERIES)):
            series = series * r + EXP_SERIES[k]
        power = _float_of(_bits_of(series) + (_bits_of(shifted) << 52))
        values[i] = power if x > EXP_UNDERFLOW else 0.0


@subkernel
def log_in_place(values: Floats, count: int) -> None:
    """Take the logarithm of ``values[:count]``, which are 0 or normal positive numbers."""
    for i in range(count):
        x = values[i]
        n = (_bits_of(x) - _SQRT_HALF_BITS) >> 52
        mantissa = _float_of(_bits_of(x) - (n << 52))
        s = (mantissa - 1.0) / (mantissa + 1.0)
        series = 0.0
        for k in range(len(ATANH_SERIES)):
            series = series * (s * s) + ATANH_SERIES[k]
        logarithm = n * LN2_HIGH + (s * series + n * LN2_LOW)
        values[i] = logarithm if x > 0.0 else -np.inf


@kernel
def _normalise_blocks(values: Floats, starts: Ints, totals: Floats) -> None:
    # A stretch of blocks at a time, so that the scratch stays in the cache.
    room = _STRETCH
    for block in range(len(totals)):
        room = max(room, starts[block + 1] - starts[block])
    terms, sums, first = np.empty(room), np.empty(_STRETCH), 0
    while first < len(totals):
        end, base = first + 1, starts[first]
        while end < min(len(totals), first + _STRETCH) and starts[end + 1] - base <= room:
            end += 1
        for block in range(first, end):
            peak = -np.inf
            for i in range(_u(starts[block]), _u(starts[block + 1])):
                peak = values[i] if values[i] > peak else peak
            totals[block], shift = peak, peak if peak > -np.inf else 0.0
            for i in range(_u(starts[block]), _u(starts[block + 1])):
                values[i] = terms[i - _u(base)] = values[i] - shift
        exp_in_place(terms, starts[end] - base)
        for block in range(first, end):
            total = 0.0
            for i in range(_u(starts[block] - base), _u(starts[block + 1] - base)):
                total += terms[i]
            sums[block - first] = max(total, 1.0)  # 0 in a block without weight
        log_in_place(sums, end - first)
        for block in range(first, end):
            log_total = sums[block - first]
            totals[block] += log_total
            for i in range(_u(starts[block]), _u(starts[block + 1])):
                values[i] -= log_total
        first = end


def normalise_blocks(
    log_weights: Floats, starts: Ints, *, in_place: bool = False
) -> tuple[Floats, Floats]:
    """Return log-probabilities within each block ``starts[b]:starts[b + 1]``, and its log total.

    A block without weight stays at -inf.
    """
    values = log_weights if in_place else np.array(log_weights, np.float64, order="C").reshape(-1)
    totals = np.empty(len(starts) - 1)
    _normalise_blocks(values, starts, totals)
    return values, totals


def _normalise_rows(log_weights: Floats) -> tuple[Floats, Floats]:
    return normalise_blocks(log_weights, np.arange(0, log_weights.size + 1, log_weights.shape[-1]))


def log_softmax(log_weights: Floats) -> Floats:
    """Normalise along the last axis. A row without weight stays at -inf."""
    return _normalise_rows(log_weights)[0].reshape(log_weights.shape)


def log_sum(log_weights: Floats) -> Floats:
    """Log of the total weight along the last axis."""
    return _normalise_rows(log_weights)[1].reshape(log_weights.shape[:-1])

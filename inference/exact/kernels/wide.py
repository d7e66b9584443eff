"""Wide numbers: a weight as ``mantissa × 2^exponent``, where the exponent is a whole double.

They span what logarithms do, yet adding them takes no ``exp``. Zero has the exponent -inf.
Everything here works on vectors.
"""

import math

import numpy as np

from inference.exact.kernels.vectors import (
    Vector,
    exponent_of,
    filled,
    greater,
    if_greater,
    power_of_two,
)
from inference.support.compiled import subkernel
from inference.support.logspace import ATANH_SERIES, EXP_SERIES, LN2_HIGH, LN2_LOW, LOG2_E, ROUNDER

_SQRT_2 = math.sqrt(2)


@subkernel
def from_log(x: Vector) -> tuple[Vector, Vector]:
    """Return the mantissa, which is near 1, and the exponent."""
    exponent = x * LOG2_E + ROUNDER - ROUNDER
    r = x - exponent * LN2_HIGH - exponent * LN2_LOW
    r = if_greater(r * r, 1.0, 0.0, greater(r, -1.0))  # NaN at -inf, and noise past ±2^53
    square, even, odd = r * r, filled(EXP_SERIES[0]), filled(EXP_SERIES[1])
    for k in range(2, len(EXP_SERIES) - 1, 2):  # two chains, which overlap in the processor
        even, odd = even * square + EXP_SERIES[k], odd * square + EXP_SERIES[k + 1]
    return even * square + odd * r + 1.0, exponent


@subkernel
def to_log(mantissa: Vector, exponent: Vector) -> Vector:
    shift = exponent_of(mantissa * _SQRT_2)
    near_one = mantissa * power_of_two(shift * -1.0)
    s = (near_one - 1.0) / (near_one + 1.0)
    square = s * s
    fourth, odd, even = square * square, filled(ATANH_SERIES[0]), filled(ATANH_SERIES[1])
    for k in range(2, len(ATANH_SERIES), 2):
        odd, even = odd * fourth + ATANH_SERIES[k], even * fourth + ATANH_SERIES[k + 1]
    whole = exponent + shift
    logarithm = whole * LN2_HIGH + (s * (odd * square + even) + whole * LN2_LOW)
    return if_greater(mantissa, 0.0, logarithm, -np.inf)


@subkernel
def add(
    mantissa: Vector, exponent: Vector, other: Vector, other_exponent: Vector
) -> tuple[Vector, Vector]:
    top = greater(exponent, other_exponent)
    return mantissa * power_of_two(exponent - top) + other * power_of_two(other_exponent - top), top

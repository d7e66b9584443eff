"""What each way of solving an endless problem finds, and how each can fail."""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats

WORST_ERROR = 1e-6  # relative; an answer that is not certain to be within it is refused
GAIN_WITHOUT_END = (
    "the gain is without end: agents can earn more by staying away from the exits than that costs "
    "in control, so Z is infinite; raise λ, lower the rewards on the way, or give a discount"
)


class NotConvergedError(ValueError):
    """An iteration ended without an answer that could be certified."""


class Found(NamedTuple):
    """Values, and on average the gain of a step, all over λ. ``error`` bounds that of the cost."""

    values: Floats
    gain: float
    error: float
    residual: float
    iterations: int


NOTHING = Found(np.empty(0), -np.inf, 0.0, 0.0, 0)

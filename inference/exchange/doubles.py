"""Weights as plain doubles, which is what other tools take."""

import math
import sys

import numpy as np

from inference.support.arrays import Bools, Floats

# Below the smallest normal double, digits are lost one by one.
_LOG_RANGE = (math.log(sys.float_info.min), math.log(sys.float_info.max))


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

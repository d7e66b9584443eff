"""What all bounds on log Z share: the best pair so far, the work that is left, and a descent.

A search for bounds takes steps whose order does not depend on the work allowed, and ends at the
first that it cannot pay for. So more work never gives a looser bound.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from inference.support.arrays import Floats
from inference.support.display import Summarised
from inference.support.limits import Limits

DEFAULT_WORK = 4e8
MOST_WORK = 1e14  # days; it ends a search that has no limit
_STEPS = 1024
ROUNDING = 8 * _STEPS * 2.0**-53  # of the size of all terms together: eight roundings a step
_CLOSE = 1e-6  # nats


@dataclass(frozen=True, repr=False)
class LogZBounds(Summarised):
    """Two numbers with log Z between them, for certain.

    Attributes
    ----------
    lower, upper
        The bounds. ``lower`` is -inf if nothing of positive weight was found, and ``upper`` is -inf
        if there is none.
    exact
        Whether an exact plan fitted. Then the two differ by rounding alone.
    """

    lower: float
    upper: float
    exact: bool

    @property
    def gap(self) -> float:
        """``upper - lower``, in nats."""
        return self.upper - self.lower if self.upper > self.lower else 0.0

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"gap": self.gap}


class Bracket:
    """The best bounds so far. ``size`` is how large the logarithms behind log Z can add up to."""

    def __init__(self, size: float, work: float) -> None:
        self.lower, self.upper, self._work = -math.inf, math.inf, min(work, MOST_WORK)
        self.size = 1.0 + size

    @property
    def is_closed(self) -> bool:
        """Whether no more work is called for."""
        return self.upper <= self.lower + _CLOSE

    def pay(self, work: float) -> bool:
        """Take ``work`` from what is left. After one refusal, all are refused."""
        self._work -= work
        return self._work >= 0 and not self.is_closed

    def at_least(self, value: float, size: float = 0.0) -> None:
        """Take in a lower bound. ``size`` is that of any terms that are not the model's own."""
        if (certain := value - 4 * ROUNDING * (self.size + size)) > self.lower:
            self.lower = float(certain)

    def at_most(self, value: float, size: float = 0.0) -> None:
        """Take in an upper bound, likewise."""
        if (certain := value + 4 * ROUNDING * (self.size + size)) < self.upper:
            self.upper = float(certain)


def around(log_z: float, size: float) -> tuple[float, float]:
    """The bounds that an exact answer gives. They lie within those of any ``Bracket``."""
    return float(log_z - ROUNDING * (1 + size)), float(log_z + ROUNDING * (1 + size))


def bounding_limits(memory_limit: float | str | None, work_limit: float | None) -> Limits:
    """Check a user's limits. Bounds take less work by default than exact answers may."""
    return Limits(memory_limit, DEFAULT_WORK if work_limit is None else work_limit)


def size_over(steps: int, size: float) -> float:
    """Raise the size of a sum of very many steps, whose errors of rounding may all add up."""
    return float(size * max(1.0, steps / _STEPS))


def finite_size(values: Floats) -> float:
    """The largest of ``values`` in size, short of -inf."""
    return float(abs(values).max(initial=0.0, where=values > -np.inf))


class _SpentError(Exception):
    pass


def descend(
    function: Callable[[Floats], tuple[float, Floats]], start: Floats, calls: int
) -> Floats:
    """Return the best point that L-BFGS finds in ``calls`` of a function with its gradient."""
    from scipy.optimize import minimize

    least, best = math.inf, start

    def counted(point: Floats) -> tuple[float, Floats]:
        nonlocal least, best, calls
        if (calls := calls - 1) < 0:  # SciPy's own limit lets a line search run on
            raise _SpentError
        value, gradient = function(point)
        if not math.isfinite(value):
            raise _SpentError
        if value < least:
            least, best = value, point.copy()
        return value, gradient

    with suppress(_SpentError):
        minimize(counted, start, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-7})
    return best

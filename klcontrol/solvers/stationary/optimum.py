"""The optimal values of an endless problem at one λ, looked up by joint state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.solvers.stationary.chains import Chain
from klcontrol.solvers.stationary.outcomes import Found
from klcontrol.solvers.stationary.steps import StateSpace


@dataclass(frozen=True, eq=False)
class Optimum:
    """The solution on the joint states with these ``numbers``, which p* never leaves."""

    space: StateSpace
    numbers: Ints
    found: Found
    method: str
    chain: Callable[[], Chain]  # p*'s; it is large, and made anew

    @cached_property
    def _table(self) -> Floats:
        table = np.full(int(self.space.size) + 1, -np.inf)
        table[self.numbers] = self.found.values
        return table

    def at(self, states: Ints) -> Floats:
        """V / λ in joint states (batch, agent); -inf where p* does not go."""
        return self._table[self.space.numbers(states)]

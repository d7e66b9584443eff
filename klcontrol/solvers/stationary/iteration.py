"""Value iteration with Anderson's acceleration, run until only rounding is left.

With T one step of the recursion, the residual T v - v bounds the error. On average, the gain lies
between its least and its greatest entry (Collatz and Wielandt). Under a discount, the values lie
within 1 / (1 - γ) times it. Up to an exit the factor is the most steps that are to be expected,
which a second, rough iteration finds.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from inference.support.arrays import Bools, Floats
from klcontrol.model.horizons import AVERAGE, FIRST_EXIT
from klcontrol.model.problem import Problem
from klcontrol.solvers.stationary.outcomes import WORST_ERROR, NotConvergedError

STRIDE = 12  # plain steps between extrapolations
MEMORY = 12  # rounds that an extrapolation draws on
_FINE, _PATIENCE = 1e-13, 4  # a residual to stop at; rounds without progress that mean rounding


class Budget:
    """Counts steps, and ends an iteration that takes too many."""

    def __init__(self, steps: float) -> None:
        self._steps, self.spent, self.residual = steps, 0, math.inf

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._steps:
            raise NotConvergedError(
                f"{self._steps:,.0f} steps of value iteration left a residual of "
                f"{self.residual:.2g}: the chain mixes slowly, or its gain depends on the state"
            )


# From a point: its image after a round, its residual, and the residual that rounding could explain.
Round = Callable[[Floats], tuple[Floats, float, float]]


def fixed_point(advance: Round, x: Floats, budget: Budget, goal: float = _FINE) -> Iterator[Floats]:
    """Yield each point once it has been advanced. The last has reached the goal, or rounding."""
    changes, images = np.empty((2, MEMORY, len(x)))
    gram, kept, last = np.zeros((MEMORY, MEMORY)), 0, None
    best, idle, rounds = math.inf, 0, 0
    while True:
        budget.spend(STRIDE)
        image, residual, rounding = advance(x)
        budget.residual, rounds = residual, rounds + 1
        yield x
        idle, best = (0, residual) if residual < 0.7 * best else (idle + 1, best)
        if residual <= goal or (residual <= rounding and idle >= _PATIENCE):
            return
        if last and kept and not residual <= 10 * best:  # the leap was a bad one
            x, kept, last = last[1], 0, None
            continue
        change = image - x
        if last:
            slot, kept = kept % MEMORY, kept + 1
            changes[slot], images[slot] = change - last[0], image - last[1]
            gram[slot, :kept] = gram[:kept, slot] = changes[:kept] @ changes[slot]
        x, last = image, (change, image)
        if used := min(kept, MEMORY):
            sizes = np.sqrt(gram.diagonal()[:used]) + 1e-300
            scaled = gram[:used, :used] / sizes / sizes[:, None]
            mix = np.linalg.lstsq(scaled, changes[:used] @ change / sizes, rcond=1e-13)[0]
            leap = (mix / sizes) @ images[:used]
            # Plain steps can undo a leap of this length in about the time that has been spent.
            longest = 4 * rounds * abs(change).max()
            x = image - leap * min(1.0, longest / (abs(leap).max() + 1e-300))


class ValueIteration:
    """Iterates ``advance(values, steps)``, which leaves the ``ended`` states at 0.

    Going through it runs one round at a time; ``values`` and ``change`` are those of the last.
    It has ``stalled`` if the least and the greatest change are what they were before.
    """

    def __init__(
        self,
        problem: Problem,
        advance: Callable[[Floats, int], Floats],
        values: Floats,
        ended: Bools,
        budget: Budget,
    ) -> None:
        self._criterion, self._discount = problem.criterion, problem.discount or 1.0
        self._advance, self._ended, self._budget = advance, ended, budget
        # A constant in the values is their slowest part, and can be left until the end.
        self._relative = not ended.any()
        self.values, self.change, self.gain, self.residual = values, values, 0.0, math.inf
        self.stalled, self._narrowest = False, (-math.inf, math.inf)
        self._rounds = fixed_point(self._round, values, budget)

    def __iter__(self) -> Iterator[Floats]:
        return self._rounds

    def _round(self, values: Floats) -> tuple[Floats, float, float]:
        self.values, self.change = values, self._advance(values, 1) - values
        low, high = float(self.change.min()), float(self.change.max())
        self.gain = (low + high) / 2 if self._relative else 0.0
        self.residual = max(high - self.gain, self.gain - low)
        # Half a step keeps a periodic chain from going round and round.
        image = self._advance(values + self.change / (2 if self._relative else 1), STRIDE - 1)
        rounding = _FINE * (10 + abs(values).max() + abs(self.gain))
        moved = abs(low - self._narrowest[0]) + abs(high - self._narrowest[1])
        self.stalled = self.residual > rounding and moved < 1e-4 * self.residual + rounding / 100
        self._narrowest = min(self._narrowest, (low, high), key=lambda ends: ends[1] - ends[0])
        return image - image.mean() * self._relative, self.residual, rounding

    def finished(self) -> tuple[Floats, float, float]:
        """Run to the end. Returns the values, the gain, and a bound on the error of the cost."""
        deque(self, maxlen=0)
        values, gain = self.values, self.gain
        residual = self.residual + 2e-16 * (1 + abs(values).max() + abs(gain))
        if self._criterion == AVERAGE:
            return values, gain, residual
        steps = self._most_steps(residual) if self._criterion == FIRST_EXIT else None
        steps = steps or 1 / (1 - self._discount)
        values, error = values + gain * steps, residual * steps
        if error > WORST_ERROR * (1 + abs(values).max()):
            raise NotConvergedError(
                f"value iteration left an error of up to {error:.2g}, over {steps:.2g} steps"
            )
        return values, 0.0, error

    def _most_steps(self, residual: float) -> float:
        """Bound the steps to an exit, by how a small rise in the values dies away."""
        rise, going = 1e3 * residual, np.where(self._ended, 0.0, 1.0)

        def advance(rounds: Floats) -> tuple[Floats, float, float]:
            left = (self._advance(self.values + rise * rounds, STRIDE) - self.values) / rise
            return going * (1 + left), float(abs(going * (1 + left) - rounds).max()), 0.0

        (rounds,) = deque(fixed_point(advance, going, self._budget, goal=0.25), maxlen=1)
        return 2 * STRIDE * max(float(rounds.max()), 1.0)

"""The Markov chain that a stationary policy makes of the joint states: where it spends its time."""

from abc import ABC, abstractmethod
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from inference.support.arrays import Bools, Floats, Ints
from klcontrol.model.horizons import AVERAGE
from klcontrol.model.problem import Problem
from klcontrol.solvers.stationary.direct.elimination import Elimination, Factors
from klcontrol.solvers.stationary.iteration import STRIDE, Budget, fixed_point
from klcontrol.solvers.stationary.outcomes import WORST_ERROR, NotConvergedError

NEVER = 1e-250  # the long run is that of a chain that stops with this chance a step


class Chain(ABC):
    """Nothing moves on from the ``ended`` states. An iteration may take ``most_steps``."""

    rounding = 1e-12  # of one ``push``

    def __init__(self, problem: Problem, ended: Bools, most_steps: float) -> None:
        self.problem, self.ended, self.most_steps = problem, ended, most_steps
        self.discount = problem.discount or 1.0

    @abstractmethod
    def push(self, chances: Floats) -> Floats:
        """Move each state's chance on by one step."""

    def _first_guess(self, source: Floats) -> Floats:
        """Chances that have the same long run as ``source``."""
        return source

    def _settled(self, chances: Floats, steps: int) -> Floats:
        """On average: the shares of the states after so many steps."""
        for _ in range(steps):
            chances = self.push(chances)
        return np.asarray(chances / chances.sum())

    def visits(self, start: int) -> Floats:
        """Σ γ^t P(x_t = x) from t = 0; on average, each state's share of the long run."""
        source, average = np.zeros(len(self.ended)), self.problem.criterion == AVERAGE
        source[start] = 1.0
        # The total is the slowest to settle, and without exits it is known.
        total = None if average or self.ended.any() else 1 / (1 - self.discount)

        def step(mass: Floats) -> Floats:
            moved = self.push(mass)
            # Half a step keeps a periodic chain from going round and round.
            return (mass + moved) / 2 if average else source + self.discount * moved

        def advance(given: Floats) -> tuple[Floats, float, float]:
            mass = step(given.clip(0.0))
            residual = float(abs(mass - given).sum() / mass.sum())
            if average:
                return self._settled(mass, STRIDE - 1), residual, self.rounding
            for _ in range(STRIDE - 1):
                mass = step(mass)
            return mass * (total / mass.sum() if total else 1.0), residual, self.rounding

        guess = self._first_guess(source) if average else source * (total or 1.0)
        (mass,) = deque(fixed_point(advance, guess, Budget(self.most_steps)), maxlen=1)
        mass = mass.clip(0.0)
        lost = 1 - mass @ np.where(self.ended | average, 1.0, 1 - self.discount)
        if abs(lost) > WORST_ERROR:
            raise NotConvergedError(f"the occupancy is off by {lost:.2g}: the chain mixes slowly")
        return mass


class ListedChain(Chain):
    """A chain with the probability of every edge. With an ``elimination``, nothing is iterated."""

    def __init__(
        self,
        problem: Problem,
        edges: tuple[Ints, Ints, Floats],
        ended: Bools,
        elimination: Elimination | None,
        most_steps: float,
    ) -> None:
        super().__init__(problem, ended, most_steps)
        self.source, self.target, chances = edges
        self.chances, self.elimination = np.where(ended[self.source], 0.0, chances), elimination

    @cached_property
    def matrix(self) -> Any:
        return csr_array((self.chances, (self.source, self.target)), shape=(len(self.ended),) * 2)

    @cached_property
    def factors(self) -> Factors | None:
        if not self.elimination:
            return None
        stop = NEVER if self.problem.criterion == AVERAGE else 1 - self.discount
        leak = np.where(self.ended, 1.0, stop)
        return self.elimination.factor(self.discount * self.chances, leak)

    def push(self, chances: Floats) -> Floats:
        return np.asarray(chances @ self.matrix)

    def visits(self, start: int) -> Floats:
        if not self.factors:
            return super().visits(start)
        mass = self.factors.solve(1.0 * (np.arange(len(self.ended)) == start), transposed=True)
        return mass / mass.sum() if self.problem.criterion == AVERAGE else mass

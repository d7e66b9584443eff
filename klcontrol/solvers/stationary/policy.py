"""p* of an endless problem: its moves and its values."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.logspace import normalise_blocks
from klcontrol.model.horizons import AVERAGE, ended
from klcontrol.policies.endless import EndlessPolicy
from klcontrol.solvers.stationary.optimum import Optimum
from klcontrol.solvers.stationary.plan import StationaryPlan
from klcontrol.solvers.stationary.steps import (
    Steps,
    option_means,
    starts_of,
    step_rewards,
    steps_from,
    steps_in_batches,
)


class StationaryPolicy(EndlessPolicy):
    """The optimal policy, which ignores the time. It answers for any state.

    For states that p* does not reach, the problem is solved again from there. Where nothing of
    finite cost can be done, and once the episode is over, it is q.
    """

    independent, longest_episode = False, 2**62

    def __init__(self, plan: StationaryPlan, lam: float) -> None:
        self.plan, self.problem, self.lam, self.limits = plan, plan.problem, lam, plan.limits
        self.optimum = plan.optimum(lam)
        self._optima = [self.optimum]

    def _solved_from(self, states: Ints) -> Optimum:
        return StationaryPlan(self.problem, self.limits, states).optimum(self.lam)

    def _covering(self, states: Ints) -> Iterator[tuple[Ints, Optimum]]:
        """Share out the rows among solutions that know them. Those of no value are left out."""
        left, known = np.arange(len(states)), iter(self._optima.copy())
        while len(left):
            optimum = next(known, None) or self._solved_from(states[left])
            found = optimum.at(states[left]) > -np.inf
            if optimum not in self._optima:
                if not found.any():
                    return
                self._optima = [self.optimum, optimum, *self._optima[1:3]]
            yield left[found], optimum
            left = left[~found]

    @cached_property
    def start_value(self) -> float:
        """Minus the cost, over λ."""
        if self.problem.criterion == AVERAGE:
            return self.optimum.found.gain
        return float(self.optimum.at(self.problem.starts[None])[0])

    def values(self, states: Ints) -> Floats:
        """V / λ in joint states (batch, agent)."""
        values, start = np.full(len(states), -np.inf), self.problem.starts[None]
        for rows, optimum in self._covering(states):
            if self.problem.criterion != AVERAGE:
                values[rows] = optimum.at(states[rows])
            elif len(rows):
                # Only values of one solution can be set against each other.
                while len(rows):
                    if optimum is not self.optimum:
                        optimum = self._solved_from(np.vstack([start, states[rows]]))
                    found, base = optimum.at(states[rows]), optimum.at(start)[0]
                    known = (found > -np.inf) | (base > -np.inf)
                    values[rows[known]] = found[known] - base + self.start_value
                    rows = rows[~known]
        return values

    def log_chances(self, optimum: Optimum, states: Ints, steps: Steps) -> Floats:
        """The log-probability of each edge out of states that ``optimum`` knows."""
        ahead = (self.problem.discount or 1.0) * optimum.at(steps.arrivals)
        gains = step_rewards(self.problem, states, steps) / self.lam + ahead
        gains[ended(self.problem.exits, states)[steps.row]] = 0.0
        first = np.flatnonzero(np.diff(steps.option, prepend=-1))
        weights = steps.log_passive[first] + option_means(steps, gains)
        options = normalise_blocks(weights, starts_of(steps.row[first], len(states)))[0]
        return options[steps.option] + steps.log_chance

    def log_moves(self, t: int, states: Ints) -> Floats:
        table, left = np.full((len(states), self.table_width), -np.inf), np.ones(len(states), bool)
        places = self.problem.n_moves ** np.arange(self.problem.n_agents)[::-1]
        for found, optimum in self._covering(states):
            left[found] = False
            for rows, steps in steps_in_batches(self.problem, states[found]):
                chances = self.log_chances(optimum, states[found[rows]], steps)
                table[found[rows][steps.row], steps.moves @ places] = chances
        if left.any():
            steps = steps_from(self.problem, states[left])
            chances = steps.log_passive + steps.log_chance
            table[np.flatnonzero(left)[steps.row], steps.moves @ places] = chances
        return table

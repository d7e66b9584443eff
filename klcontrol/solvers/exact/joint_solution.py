"""The exact solution, read off one pass forward over the joint states."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, batches, read_only, weighted
from inference.support.errors import check_log_z
from klcontrol.model.reach import explore
from klcontrol.solvers.exact.joint.forward import log_move_masses, occupancies
from klcontrol.solvers.exact.joint.plan import JointPlan
from klcontrol.solvers.exact.solution import ExactSolution


class _Totals(NamedTuple):
    reward: float
    final_kinds: Floats  # the chance of each joint kind at the horizon
    marginals: dict[int, list[Floats]]  # by time and agent, over the places


class JointSolution(ExactSolution):
    """p* by the backward recursion."""

    plan: JointPlan

    @cached_property
    def _totals(self) -> _Totals:
        check_log_z(self.log_z)
        space, rewards = self.plan.space, self.plan.transitions.rewards
        reward, kinds, kept = 0.0, np.empty(0), {}
        for t, chances in occupancies(self.plan.recursion(self.lam), self.log_z):
            marginals = _own_marginals(chances, space.shapes[t])
            if self.plan.keeps_marginals:
                kept[t] = marginals
            if self.problem.payoffs.scores(t):
                paid, kinds = rewards.at(t), rewards.by_kind(t, chances)
                reward += weighted(kinds, paid.shared).sum()
                for agent, own in enumerate(marginals):
                    reward += weighted(own, paid.own[space.rows(agent, t)]).sum()
        scored_last = self.problem.payoffs.scores(self.problem.horizon)
        return _Totals(float(reward), kinds if scored_last else np.empty(0), kept)

    @property
    def expected_reward(self) -> float:
        return self._totals.reward

    @cached_property
    def _catches(self) -> tuple[Floats, float]:
        """Each quorum's chance to be met at the horizon, and the chance that some is."""
        payoffs, chances = self.problem.payoffs, self._totals.final_kinds
        each, some, kinds = np.zeros(len(payoffs.quorums.size)), 0.0, chances.nonzero()[0]
        for rows in batches(len(kinds), 8 * (len(each) + self.problem.n_agents)):
            met = payoffs.final_catches(self.plan.transitions.rewards.examples(kinds[rows]))
            each += chances[kinds[rows]] @ met
            some += float(chances[kinds[rows]] @ met.any(axis=1))
        return read_only(np.minimum(each, 1.0)), min(float(some), 1.0)

    @property
    def catch_probabilities(self) -> Floats:
        return self._catches[0]

    def _catch_chance(self) -> tuple[float, float]:
        return self._catches[1], 0.0

    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        space, marginals = self.plan.space, self._totals.marginals.get(t)
        if marginals is None:
            passing = occupancies(self.plan.recursion(self.lam), self.log_z)
            marginals = _own_marginals(next(x for time, x in passing if time == t), space.shapes[t])
        return space.row_state[space.rows(agent, t)], marginals[agent]

    def _dense_marginals(self, shape: tuple[int, ...]) -> Floats:
        if self.plan.keeps_marginals:
            return super()._dense_marginals(shape)
        check_log_z(self.log_z)
        space, dense = self.plan.space, np.zeros((*shape[:2], math.prod(shape[2:])))
        dense[0, np.arange(shape[1]), self.problem.starts] = 1.0
        for t, chances in occupancies(self.plan.recursion(self.lam), self.log_z):
            for agent, own in enumerate(_own_marginals(chances, space.shapes[t])):
                dense[t, agent, space.row_state[space.rows(agent, t)]] = own
        return dense.reshape(shape)

    @cached_property
    def log_edge_probabilities(self) -> Floats:
        reach = explore(self.problem, self.limits)
        space, stencil = self.plan.space, self.plan.transitions.backward.logarithmic
        sources = np.append(reach.state, reach.starts[0])[reach.source]
        n_rows, entries = len(space.row_state), np.flatnonzero(stencil.weight > -np.inf)
        keys = (np.searchsorted(stencil.start, entries, "right") - 1) * n_rows + stencil.column[
            entries
        ]
        found = np.empty(len(sources))
        for t, masses in enumerate(log_move_masses(self.plan.recursion(self.lam), self.log_z)):
            for agent in range(self.problem.n_agents):
                edges = reach.edges(agent, t + 1)
                rows = space.first_row[agent] + space.place_of[agent, sources[edges]]
                columns = space.place_of[agent, reach.state[reach.target[edges]]]
                found[edges] = masses[entries[np.searchsorted(keys, rows * n_rows + columns)]]
        return found


def _own_marginals(chances: Floats, shape: Ints) -> list[Floats]:
    marginals = []
    for size in shape.tolist():
        table = chances.reshape(size, -1)
        marginals.append(table.sum(axis=1))
        chances = table.sum(axis=0)
    return marginals

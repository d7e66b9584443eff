"""The exact solution, read off one pass forward over the joint states."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, read_only, weighted
from inference.support.errors import check_log_z
from klcontrol.model.reach import Reach
from klcontrol.solvers.exact.joint.forward import log_move_masses, occupancies
from klcontrol.solvers.exact.joint.plan import JointPlan
from klcontrol.solvers.exact.joint.stencil import find_entries
from klcontrol.solvers.exact.joint.transitions import edge_rewards
from klcontrol.solvers.exact.solution import ExactSolution


class _Totals(NamedTuple):
    reward: float
    final_kinds: Floats  # the chance of each joint kind at the horizon
    marginals: dict[int, list[Floats]]  # by time and agent, over the places


class JointSolution(ExactSolution):
    """p* by the backward recursion."""

    plan: JointPlan
    _log_edges: Floats | None = None

    @cached_property
    def _totals(self) -> _Totals:
        return self._follow(self.plan.keeps_marginals and not self.plan.spares_marginals)

    def _follow(self, keep_marginals: bool) -> _Totals:
        check_log_z(self.policy.start_value)
        space, rewards = self.plan.space, self.plan.transitions.rewards
        reward, kinds, kept = 0.0, np.empty(0), {}
        for t, chances in occupancies(self.plan.recursion(self.lam), self.policy.start_value):
            marginals = _own_marginals(chances, space.shapes[t])
            if keep_marginals:
                kept[t] = marginals
            if self.problem.payoffs.by_states.scores(t):
                paid, kinds = rewards.at(t), rewards.by_kind(t, chances)
                reward += weighted(kinds, paid.shared).sum()
                for agent, own in enumerate(marginals):
                    reward += weighted(own, paid.own[space.rows(agent, t)]).sum()
        scored_last = self.problem.payoffs.by_states.scores(self.problem.horizon)
        return _Totals(float(reward), kinds if scored_last else np.empty(0), kept)

    @cached_property
    def expected_reward(self) -> float:
        return self._totals.reward + (self._move_reward() if self.problem.payoffs.moves else 0.0)

    def _move_reward(self) -> float:
        space, entries, reward = self.plan.space, self.plan.transitions.backward.entries, 0.0
        wanted, agents = (
            np.zeros(space.shapes[1:].shape, np.bool_),
            space.row_agent[space.edges.row],
        )
        for table in self.problem.payoffs.moves:
            if np.any(table.values, where=table.values > -np.inf):
                wanted[np.ix_(table.row[1:] >= 0, table.agents)] = True
        steps = log_move_masses(self.plan.recursion(self.lam), self.policy.start_value, wanted)
        for t, masses in enumerate(steps, 1):
            chances = np.exp(masses[entries])
            paid = np.bincount(agents, weighted(chances, edge_rewards(space, t)))[wanted[t - 1]]
            # At small λ, log Z is too large to normalise by.
            reward += (paid / np.bincount(agents, chances)[wanted[t - 1]]).sum()
        return float(reward)

    @cached_property
    def _catches(self) -> tuple[Floats, float]:
        """Each quorum's chance to be met at the horizon, and the chance that some is."""
        payoffs, chances = self.problem.payoffs, self._totals.final_kinds
        each, some = np.zeros(len(payoffs.quorums.size)), 0.0
        for kinds, met in self.plan.transitions.rewards.final_catches(chances.nonzero()[0]):
            each += chances[kinds] @ met
            some += float(chances[kinds] @ met.any(axis=1))
        return read_only(np.minimum(each, 1.0)), min(float(some), 1.0)

    @property
    def catch_probabilities(self) -> Floats:
        return self._catches[0]

    def _catch_chance(self) -> tuple[float, float]:
        return self._catches[1], 0.0

    def state_marginal(self, t: int, agent: int) -> tuple[Ints, Floats]:
        if self.plan.keeps_marginals and not ("_totals" in vars(self) and self._totals.marginals):
            self._totals = self._follow(True)
        space, marginals = self.plan.space, self._totals.marginals.get(t)
        if marginals is None:
            passing = occupancies(self.plan.recursion(self.lam), self.policy.start_value)
            marginals = _own_marginals(next(x for time, x in passing if time == t), space.shapes[t])
        return space.row_state[space.rows(agent, t)], marginals[agent]

    def _dense_marginals(self, shape: tuple[int, ...]) -> Floats:
        if self.plan.keeps_marginals:
            return super()._dense_marginals(shape)
        check_log_z(self.policy.start_value)
        space, dense = self.plan.space, np.zeros((*shape[:2], math.prod(shape[2:])))
        dense[0, np.arange(shape[1]), self.problem.starts] = 1.0
        for t, chances in occupancies(self.plan.recursion(self.lam), self.policy.start_value):
            for agent, own in enumerate(_own_marginals(chances, space.shapes[t])):
                dense[t, agent, space.row_state[space.rows(agent, t)]] = own
        return dense.reshape(shape)

    def log_edge_probabilities(self, reach: Reach) -> Floats:
        if self._log_edges is not None:
            return self._log_edges
        space, stencil = self.plan.space, self.plan.transitions.backward.passive.logarithmic
        agents = reach.per_edge(np.arange(reach.n_layers) // reach.steps)
        rows = space.first_row[agents] + space.place_of[agents, reach.source_state]
        entries = find_entries(stencil, rows, space.place_of[agents, reach.state[reach.target]])
        found, wanted = np.empty(len(rows)), np.ones(space.shapes[1:].shape, np.bool_)
        steps = log_move_masses(self.plan.recursion(self.lam), self.policy.start_value, wanted)
        for t, masses in enumerate(steps, 1):
            for agent in range(self.problem.n_agents):
                found[reach.edges(agent, t)] = masses[entries[reach.edges(agent, t)]]
        self._log_edges = found
        return found


def _own_marginals(chances: Floats, shape: Ints) -> list[Floats]:
    marginals = []
    for size in shape.tolist():
        table = chances.reshape(size, -1)
        marginals.append(table.sum(axis=1))
        chances = table.sum(axis=0)
    return marginals

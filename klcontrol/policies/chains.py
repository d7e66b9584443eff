"""Policies in which each agent follows a Markov chain of its own, as under q or after BP.

Everything about such a policy follows from the chance of each edge of ``Reach``, at any size.
"""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches, offsets, ranges
from inference.support.compiled import kernel
from inference.support.logspace import normalise_blocks
from klcontrol.encoding.builder import Encoding, Role
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.model.reach import Reach, explore
from klcontrol.policies.endless import EndlessPolicy
from klcontrol.policies.protocol import Policy


class ChainPolicy(Policy):
    """Each agent's move depends on the time and on its own state alone.

    ``log_weights`` has a weight for each edge of ``reach``, normalised here over the edges that
    leave a node. Where they are all zero, and in states out of its reach, an agent follows q.
    """

    independent = True

    def __init__(self, reach: Reach, log_weights: Floats) -> None:
        self.problem, self.reach, self.limits = reach.problem, reach, reach.limits
        log_steps, totals = normalise_blocks(log_weights, reach.fans)
        stuck = np.repeat(totals == -np.inf, np.diff(reach.fans))
        self.log_steps: Floats = np.where(stuck, reach.log_passive, log_steps)

    def log_moves(self, t: int, states: Ints) -> Floats:
        nodes, log_passive = self.reach.find(t, states), self.problem.passive.log_moves(states)
        # A node's edges are its legal moves, in order.
        legal = log_passive > -np.inf
        edges = (self.reach.first_edge[nodes] - 1)[..., None] + legal.cumsum(axis=-1)
        known = legal & (nodes >= 0)[..., None]
        return np.where(known, self.log_steps.take(edges, mode="clip"), log_passive)

    @cached_property
    def _flow(self) -> tuple[Floats, Floats, Bools]:
        """The chance of each node and edge, and the edges that can be taken, however unlikely."""
        reach = self.reach
        mass = np.zeros(len(reach.state) + self.problem.n_agents)
        mass[len(reach.state) :] = 1.0
        possible = self.log_steps > -np.inf
        chances = np.exp(self.log_steps)
        _push(reach.source, reach.target, chances, possible, mass, mass > 0)
        return mass[: len(reach.state)], chances, possible

    @property
    def node_probabilities(self) -> Floats:
        return self._flow[0]

    @property
    def edge_probabilities(self) -> Floats:
        return self._flow[1]

    def weight_probabilities(self, encoding: Encoding) -> tuple[Floats, Bools]:
        """The chance of each weight of an encoding from the same start, and whether it has any.

        The weights that keep agents apart, which come last, are left out.
        """
        reach, counting, (nodes, edges, support) = self.reach, encoding.counting, self._flow
        visited = np.bincount(reach.target, support, len(nodes)) > 0
        site_start, at_sites = offsets(counting.site_size), encoding.site_nodes
        values = site_start[:-1].repeat(reach.sizes[counting.site_layer])
        values += counting.node_site[at_sites]
        site_chances = np.bincount(values, nodes[at_sites], site_start[-1]).astype(float)

        # Head counts flow along a chain of links as positions do along edges.
        count_start, link = offsets(counting.size_after), counting.link
        before, value, after = counting.entries.T
        source = np.where(counting.is_first[link], count_start[-1], count_start[link - 1] + before)
        links = site_chances[site_start[counting.site[link]] + value]
        mass, possible = np.append(np.zeros(count_start[-1]), 1.0), links > 0
        _push(source, count_start[link] + after, links, possible, mass, mass > 0)

        scopes = [encoding.graph.scope(table) for table in encoding.factors(Role.TABLE)]
        bounds = reach.node_start

        def by_weight(of_moves: np.ndarray, of_nodes: np.ndarray, of_links: np.ndarray) -> Any:
            axes = ([of_nodes[bounds[k] : bounds[k + 1]] for k in scope] for scope in scopes)
            blocks = {
                Role.MOVE: [of_moves],
                Role.SITE: [of_nodes[at_sites]],
                Role.LINK: [of_links],
                Role.TABLE: [reduce(np.outer, own).ravel() for own in axes],
            }
            return np.concatenate([part for role in blocks for part in blocks[role]])

        return by_weight(edges, nodes, links), by_weight(support, visited, possible)


class PassivePolicy(ChainPolicy):
    """The passive dynamics q."""

    heeds_chance = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def reach(self) -> Reach:  # type: ignore[override]
        return explore(self.problem, self.limits)

    @property
    def log_steps(self) -> Floats:  # type: ignore[override]
        return self.reach.log_passive

    def log_moves(self, t: int, states: Ints) -> Floats:
        return self.problem.passive.log_moves(states)


class _EndlessPassive(EndlessPolicy, PassivePolicy):
    """The passive dynamics of a problem without a horizon."""


def passive_policy(problem: Problem) -> PassivePolicy:
    """Return the passive dynamics q as a policy: in a stag hunt, the random walk."""
    if isinstance(problem, Problem) and problem.endless:
        return _EndlessPassive(problem)
    return PassivePolicy(checked_problem(problem, uncontrolled=True))


class _TabulatedChains(ChainPolicy):
    """Chains that leave questions about single states to the policy that they were read from."""

    def __init__(self, reach: Reach, log_weights: Floats, source: Policy) -> None:
        super().__init__(reach, log_weights)
        self._source = source

    def log_moves(self, t: int, states: Ints) -> Floats:
        return self._source.log_moves(t, states)


def as_chains(policy: Policy, *, timed: bool = True) -> ChainPolicy:
    """Tabulate a policy in which no agent looks at the others, in the states that it reaches.

    Unless it is ``timed``, its moves do not change, and each state is asked about once.
    """
    problem, reach = policy.problem, explore(policy.problem, policy.limits)
    weights, dynamics = np.full(len(reach.move), -np.inf), problem.dynamics
    layers, reached = list(problem.starts[:, None]), [np.ones(1, np.bool_)] * problem.n_agents
    starts = [dynamics.row_start[first:] for first in dynamics.first_row]
    # By agent, and by entry of its own rows.
    known = [np.full(s[n] - s[0], np.nan) for s, n in zip(starts, dynamics.n_states, strict=True)]
    for t in range(problem.horizon):
        asked = [layer[there] for layer, there in zip(layers, reached, strict=True)]
        for agent in range(0 if timed else problem.n_agents):
            new = np.isnan(known[agent][starts[agent][asked[agent]] - starts[agent][0]])
            asked[agent] = asked[agent][new] if new.any() else asked[agent][:1]
        states = np.stack([np.resize(own, max(map(len, asked))) for own in asked], axis=1)
        for rows in batches(len(states), policy.table_width):
            table, widths = policy.log_moves(t, states[rows]), problem.passive.widths(states[rows])
            for agent, own in enumerate(starts):
                entries = ranges(own[states[rows, agent]] - own[0], widths[:, agent])
                exists = np.arange(problem.n_moves) < widths[:, agent, None]
                known[agent][entries] = table[:, agent][exists]
        for agent, there in enumerate(reached):
            edges = reach.edges(agent, t + 1)
            source, target = reach.ends[edges].T
            entries = starts[agent][layers[agent][source]] - starts[agent][0] + reach.move[edges]
            weights[edges] = np.where(there[source], known[agent][entries], -np.inf)
            layers[agent] = reach.state[reach.nodes(agent, t + 1)]
            reached[agent] = np.bincount(target, weights[edges] > -np.inf) > 0
    return _TabulatedChains(reach, weights, policy)


@kernel
def _push(
    source: Ints, target: Ints, chances: Floats, possible: Bools, mass: Floats, reached: Bools
) -> None:
    """Push ``mass`` along edges in order. ``chances`` and ``possible`` cease to be conditional."""
    for edge in range(len(source)):
        chances[edge] *= mass[source[edge]]
        possible[edge] &= reached[source[edge]]
        mass[target[edge]] += chances[edge]
        reached[target[edge]] |= possible[edge]

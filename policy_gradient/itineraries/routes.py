"""Each agent's ways from stop to stop. Nothing here depends on what the rewards pay."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from inference.support.errors import ZeroWeightError, check_limit
from inference.support.limits import Limits
from inference.support.logspace import normalise_blocks
from klcontrol.model.payoffs import Payoffs
from klcontrol.model.problem import NO_FEASIBLE_PATH, Problem
from klcontrol.model.reach import explore
from policy_gradient.terms import constraints

MAX_LEGS = 500_000  # from stops; every rollout weighs them all
MAX_HOPS = 30_000_000
_BYTES_PER_HOP = 120
_ADVICE = "shorten the horizon, or score shared rewards at fewer times"


class Routes:
    """The nodes and edges of ``Reach`` that lie on a path which no own reward forbids.

    Attributes
    ----------
    agent, time, state
        Of each node. The starts come last, as in ``Reach.source``.
    edges
        Those that can be used, by time of arrival: ``edges[by_time[t - 1]]`` arrive at t.
    """

    def __init__(self, problem: Problem, limits: Limits) -> None:
        self.problem, self.reach = problem, (reach := explore(problem, limits))
        agents, times = reach.agent_and_time(reach.node_layer)
        self.agent = np.append(agents, np.arange(problem.n_agents))
        self.time = np.append(times, np.zeros(problem.n_agents, np.int64))
        self.state = np.append(reach.state, problem.starts)
        self.starts = len(reach.state) + np.arange(problem.n_agents)
        self._keep(np.arange(len(reach.move)))
        if problem.payoffs.forbids:
            self._keep(np.flatnonzero(self.earned(constraints(problem)) > -np.inf))
        entered, leads_on = self.time == 0, self.time == problem.horizon
        for forward, backward in zip(self.by_time, self.by_time[::-1], strict=True):
            edges = self.edges[forward]
            entered[reach.target[edges[entered[reach.source[edges]]]]] = True
            edges = self.edges[backward]
            leads_on[reach.source[edges[leads_on[reach.target[edges]]]]] = True
        self.usable: Bools = entered & leads_on
        if not self.usable[self.starts].all():
            raise ZeroWeightError(NO_FEASIBLE_PATH)
        ends = reach.source[self.edges], reach.target[self.edges]
        self._keep(self.edges[self.usable[ends[0]] & self.usable[ends[1]]])

    def _keep(self, edges: Ints) -> None:
        times = self.time[self.reach.target[edges]]
        self.edges = edges[np.argsort(times, kind="stable")]
        bounds = offsets(np.bincount(times, minlength=self.problem.horizon + 1)[1:])
        self.by_time = [slice(*pair) for pair in pairwise(bounds.tolist())]

    @cached_property
    def steps(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Each edge's time of arrival, agent, state before and state after."""
        source, target = self.reach.source, self.reach.target
        return self.time[target], self.agent[target], self.state[source], self.state[target]

    def earned(self, payoffs: Payoffs) -> Floats:
        """What each edge pays its agent alone, by these payoffs."""
        times, agents, _, states = self.steps
        own = payoffs.by_states.own_rewards(times, agents, states)
        return own + payoffs.move_rewards(*self.steps)

    def values(self, earned: Floats) -> Floats:
        """Log E_q[exp of what the edges to come have ``earned``], from each node."""
        reach, values = self.reach, np.where(self.time == self.problem.horizon, 0.0, -np.inf)
        for edges in (self.edges[layer] for layer in reversed(self.by_time)):
            onward = reach.log_passive[edges] + earned[edges] + values[reach.target[edges]]
            np.logaddexp.at(values, reach.source[edges], onward)
        return values

    def nodes_at(self, t: int, states: Ints, agents: Ints) -> Ints:
        """The nodes of agents in states at time ``t``; -1 for those that cannot be used."""
        nodes = self.reach.find(t, states, agents)
        return np.where(self.usable[nodes], nodes, -1)

    @cached_property
    def meetings(self) -> list[tuple[int, int, Ints]]:
        """Each time at which a quorum is scored and can be met: t, the quorum, members' nodes."""
        quorums, found = self.problem.payoffs.quorums, []
        for t, q in np.argwhere(quorums.scored).tolist():
            members = np.flatnonzero(quorums.members[quorums.team[q]])
            nodes = self.nodes_at(t, quorums.state[q], members)
            if (nodes >= 0).sum() >= quorums.size[q]:
                found.append((t, q, nodes[nodes >= 0]))
        return found

    @cached_property
    def is_stop(self) -> Bools:
        """The nodes that a shared reward looks at."""
        stops = np.zeros(len(self.state), np.bool_)
        for _, _, nodes in self.meetings:
            stops[nodes] = True
        for table in self.problem.payoffs.tables:
            stops |= np.isin(self.agent, table.agents) & (table.row[self.time] >= 0)
        return stops & self.usable


class Legs:
    """For every node, a leg to each stop that can come next, or to the horizon without one.

    A *hop* is an edge with which a leg can begin. Leg k has the hops ``hop_start[k]`` and on.

    Attributes
    ----------
    first, count
        Each node's legs.
    goal
        The node that each leg leads to; -1 for the horizon.
    edge, onward
        Of each hop: its edge, and the leg that is left to go, or -1.
    """

    def __init__(self, routes: Routes) -> None:
        self._reach, n_nodes = (reach := routes.reach), len(routes.state)
        self.first, self.count = np.zeros((2, n_nodes), np.int64)
        goals, n_legs, n_hops, from_stops = np.zeros(0, np.int64), 0, 0, 0
        parts: list[tuple[Ints, ...]] = []
        self._layers: list[tuple[slice, slice]] = []
        for layer in reversed(routes.by_time):
            edges = routes.edges[layer]
            target = reach.target[edges]
            arrives = routes.is_stop[target] | (not parts)
            ways = np.where(arrives, 1, self.count[target])
            size, what = n_hops + int(ways.sum()), "the moves toward shared rewards"
            check_limit(what, size, MAX_HOPS, _ADVICE)
            reach.limits.check(_BYTES_PER_HOP * size, what, _ADVICE)
            onward = ranges(np.where(arrives, -1, self.first[target]), ways)
            goal = np.where(routes.is_stop[target], target, -1).repeat(ways)
            goal[onward >= 0] = goals[onward[onward >= 0] - (n_legs - len(goals))]
            edges = edges.repeat(ways)
            keys = reach.source[edges] * (n_nodes + 1) + goal + 1
            order = np.argsort(keys, kind="stable")
            keys, sizes = np.unique(keys, return_counts=True)
            sources, first, count = np.unique(
                keys // (n_nodes + 1), return_index=True, return_counts=True
            )
            self.first[sources], self.count[sources] = n_legs + first, count
            from_stops += count[routes.is_stop[sources]].sum()
            check_limit("ways from one shared reward to the next", from_stops, MAX_LEGS, _ADVICE)
            goals = keys % (n_nodes + 1) - 1
            parts.append((goals, sizes, edges[order], onward[order]))
            legs, hops = slice(n_legs, n_legs + len(goals)), slice(n_hops, n_hops + len(edges))
            self._layers.append((legs, hops))
            n_legs, n_hops = legs.stop, hops.stop
        self.goal, sizes, self.edge, self.onward = map(np.concatenate, zip(*parts, strict=True))
        self.hop_start = offsets(sizes)

    def weigh(self, earned: Floats) -> tuple[Floats, Floats]:
        """Each leg's log E_q[exp ``earned``], and each hop's log-probability given its leg."""
        weights = np.zeros(len(self.goal) + 1)  # the last is that of no leg
        log_hops = (self._reach.log_passive + earned)[self.edge]
        for legs, hops in self._layers:
            log_hops[hops], weights[legs] = normalise_blocks(
                log_hops[hops] + weights[self.onward[hops]],
                self.hop_start[legs.start : legs.stop + 1] - hops.start,
            )
        return weights[:-1], log_hops

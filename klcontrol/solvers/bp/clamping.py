"""The tree of BP runs in which the agents are clamped one after another, in the order of turns.

An agent matters to the others only through its *interface*: its sites, its crossings, and its
positions where a shared table reads them. Trajectories that agree on the interfaces so far share
one BP run, which starts from the messages of the run before it.

Given everyone's interface, the agents are independent chains. Where interfaces have few values,
the leaves of the tree are therefore a small mixture of such chains.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from inference.approximate.propagation import Propagation, Settings
from inference.support.arrays import Floats, Ints, offsets
from inference.support.logspace import normalise_blocks
from klcontrol.encoding.builder import Role
from klcontrol.solvers.bp.schedule import Schedule

# Whatever BP has reached by then, the policy is well defined, and it is scored as it is.
_RERUN_ROUNDS, _RERUN_TOLERANCE = 30, 1e-3
# Each member of a mixture may cost a BP run, and keeps a double for every move (32 MB in all).
_MAX_MEMBERS, _MAX_MEMBER_MOVES = 1000, 2**22
_POSITION, _SITE, _CROSSING = range(3)


class Interface(NamedTuple):
    """An agent's variables that others see."""

    edges: Ints  # of the factor graph: the messages that clamping pins
    steps: Ints
    sizes: Ints
    kinds: Ints


class Clamping:
    """Reruns BP from a ``solved`` run."""

    def __init__(self, schedule: Schedule, solved: Propagation, settings: Settings) -> None:
        self._schedule, self._solved, self._reach = schedule, solved, schedule.encoding.reach
        self._settings = settings._replace(
            max_iterations=min(settings.max_iterations, _RERUN_ROUNDS),
            tolerance=max(settings.tolerance, _RERUN_TOLERANCE),
        )
        encoding, graph = schedule.encoding, schedule.encoding.graph
        tabled = np.unique(graph.scopes[encoding.role[graph.edge_factors] == Role.TABLE])
        factors = np.append(encoding.factors(Role.SITE), encoding.factors(Role.MOVE)[tabled])
        kinds = np.where(encoding.role[factors] == Role.SITE, _SITE, _POSITION)
        crossed = encoding.seen_layer[len(encoding.counting.site_layer) :]
        factors = np.append(factors, encoding.factors(Role.MOVE)[crossed])
        kinds = np.append(kinds, np.full(len(crossed), _CROSSING))
        agents, steps = np.divmod(encoding.layer[factors], self._reach.steps)
        edges = graph.scope_start[factors] + 1 + (kinds == _CROSSING)
        sizes = graph.cardinalities[graph.scopes[edges]]
        owned = {agent: np.flatnonzero(agents == agent) for agent in schedule.agents[:-1].tolist()}
        self.last = int(schedule.agents[-1])  # nobody is left to see this agent
        self.interfaces = {
            agent: Interface(edges[own], steps[own], sizes[own], kinds[own])
            for agent, own in (owned | {self.last: edges[:0]}).items()
        }

    def walk(self, visit: Callable[..., Iterable[tuple[Ints, Any]]], carried: Any) -> None:
        """Go through the tree depth first, calling ``visit(agent, log weights, carried)``.

        The weights are of the agent's moves, given those before it. ``visit`` yields the branches:
        values of the agent's interface, each with what to carry on.
        """
        schedule, bp = self._schedule, self._solved.twin()
        stack = [(0, bp.messages, np.empty(0, np.int64), carried)]
        while stack:
            turn, messages, values, carried = stack.pop()
            bp.messages, agent = messages.copy(), int(schedule.agents[turn])
            if len(values):
                bp.pin(self.interfaces[schedule.agents[turn - 1]].edges, values)
                schedule.iterate(bp, self._settings, turn)
            bp.sweep(schedule.edges_of(turn))
            weights = schedule.log_steps(bp, range(agent, agent + 1))
            stack += [(turn + 1, bp.messages, *branch) for branch in visit(agent, weights, carried)]

    def values_on(self, moves: Ints, kinds: Ints) -> Ints:
        """The values that interface variables take on these edges of the reach."""
        reach, encoding = self._reach, self._schedule.encoding
        sites = encoding.counting.node_site[reach.target[moves]]
        values = np.where(kinds == _SITE, sites, reach.ends[moves, 1])
        if encoding.contests:
            values = np.where(kinds == _CROSSING, encoding.contests.edge_crossing[moves], values)
        return values.astype(np.int64)

    def mixture(self) -> tuple[Floats, Floats] | None:
        """The log chance of each leaf, and the log steps given it. None if there are too many."""
        reach, shares, members = self._reach, [], []
        count = math.prod(size for own in self.interfaces.values() for size in own.sizes.tolist())
        if count > min(_MAX_MEMBERS, _MAX_MEMBER_MOVES / len(reach.move)):
            return None

        def visit(agent: int, weights: Floats, above: Any) -> Iterator[tuple[Ints, Any]]:
            values = np.array(list(product(*map(range, self.interfaces[agent].sizes))), np.int64)
            log_chances, steps = self._given(agent, weights, values)
            first = reach.edges(agent, 1).start
            for k in np.flatnonzero(log_chances > -np.inf):
                share, log_steps = above[0] + log_chances[k], above[1].copy()
                log_steps[first : first + len(weights)] = steps[k]
                if agent == self.last:
                    shares.append(share)
                    members.append(log_steps)
                else:
                    yield values[k], (share, log_steps)

        self.walk(visit, (0.0, np.empty(len(reach.move))))
        return np.array(shares), np.stack(members)

    def _given(self, agent: int, weights: Floats, values: Ints) -> tuple[Floats, Floats]:
        """The log chance of each row of interface values, and the agent's log steps given it."""
        reach, interface = self._reach, self.interfaces[agent]
        log_steps, first = np.empty((len(values), len(weights))), reach.edges(agent, 1).start
        ahead = np.zeros((len(values), reach.sizes[(agent + 1) * reach.steps - 1]))
        for step in reversed(range(reach.steps)):
            moves = reach.edges(agent, step + 1)
            own = slice(moves.start - first, moves.stop - first)
            source, target = reach.ends[moves].T
            fans = offsets(np.bincount(source))
            chain, totals = normalise_blocks(weights[own], fans)
            chain = np.where(totals[source] > -np.inf, chain, reach.log_passive[moves])
            joint = chain + ahead[:, target]
            for k in np.flatnonzero(interface.steps == step):
                there = self.values_on(np.r_[moves], interface.kinds[k])
                joint[there != values[:, k, None]] = -np.inf
            ahead = np.logaddexp.reduceat(joint, fans[:-1], axis=1)
            log_steps[:, own] = joint - np.where(ahead > -np.inf, ahead, 0.0)[:, source]
        return ahead[:, 0], log_steps

"""The states that each agent can reach at each step, and the moves between them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints, read_only
from inference.support.compiled import kernel
from inference.support.errors import TooLargeError
from inference.support.limits import Limits, format_bytes
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.problem import Problem

BYTES_PER_EDGE = 150  # over building the graph, solving it and keeping the answer
_EDGES_PER_LAYER = 10  # what a layer's own bookkeeping weighs
_FEW_EDGES = 500_000
_u = np.uint64
_Arrays = tuple[Ints, Ints, Ints, Ints, Ints, Floats]  # those of ``Reach``, from ``node_start`` on


@dataclass(frozen=True, eq=False)
class Reach:
    """A layered graph for each agent, from a batch of joint states at time ``now``.

    Layer ``agent × steps + k`` has a *node* for each state that the agent can be in at time
    ``now + k + 1``, and an *edge* for each move that arrives there. An edge's ends are numbered
    within their layers; in an agent's first layer, edges come from the rows of the batch.
    """

    problem: Problem
    now: int
    starts: Ints
    node_start: Ints
    state: Ints
    edge_start: Ints
    ends: Ints  # (edge, 2)
    move: Ints
    log_passive: Floats
    limits: Limits

    @property
    def steps(self) -> int:
        return self.problem.horizon - self.now

    @property
    def n_layers(self) -> int:
        return len(self.node_start) - 1

    @cached_property
    def sizes(self) -> Ints:
        """The nodes of each layer."""
        return self.node_start[1:] - self.node_start[:-1]

    @cached_property
    def node_layer(self) -> Ints:
        return np.repeat(np.arange(self.n_layers), self.sizes)

    def agent_and_time(self, layers: Ints) -> tuple[Ints, Ints]:
        agents, steps = np.divmod(layers, self.steps)
        return agents, steps + self.now + 1

    def nodes(self, agent: int, t: int) -> slice:
        """The nodes of an agent at time ``t`` > ``now``."""
        layer = agent * self.steps + t - self.now - 1
        return slice(self.node_start[layer], self.node_start[layer + 1])

    def edges(self, agent: int, t: int) -> slice:
        """The edges of an agent that arrive at time ``t``."""
        layer = agent * self.steps + t - self.now - 1
        return slice(self.edge_start[layer], self.edge_start[layer + 1])

    def per_edge(self, of_layers: Ints) -> Ints:
        """Repeat a number for each layer over its edges."""
        return np.repeat(of_layers, self.edge_start[1:] - self.edge_start[:-1])

    @cached_property
    def target(self) -> Ints:
        """The node that each edge arrives at."""
        return self.per_edge(self.node_start[:-1]) + self.ends[:, 1]

    @cached_property
    def source(self) -> Ints:
        """The node that each edge leaves. The starts follow all nodes, by agent and then row."""
        before = np.roll(self.node_start[:-1], 1)
        before[:: self.steps] = len(self.state) + len(self.starts) * np.arange(
            self.problem.n_agents
        )
        return self.per_edge(before) + self.ends[:, 0]

    @property
    def source_state(self) -> Ints:
        """The state that each edge leaves."""
        return np.asarray(np.append(self.state, self.starts.T)[self.source])

    def move_rewards(self) -> Floats:
        """What the move tables pay for each edge."""
        agents, times = map(self.per_edge, self.agent_and_time(np.arange(self.n_layers)))
        ends = self.source_state, self.state[self.target]
        return self.problem.payoffs.move_rewards(times, agents, *ends)

    @cached_property
    def fans(self) -> Ints:
        """Where each run of edges with one source starts, and where the last one ends."""
        return np.flatnonzero(np.diff(self.source, prepend=-1, append=-1))

    @cached_property
    def first_edge(self) -> Ints:
        """The first edge that leaves each node, in the numbering of ``source``."""
        first = np.zeros(len(self.state) + self.starts.size, np.int64)
        first[self.source[self.fans[:-1]]] = self.fans[:-1]
        return first

    def spread(self, probabilities: Floats) -> Floats:
        """Lay out the nodes' probabilities, from the start, as (T+1, M, *state_shape)."""
        problem = self.problem
        shape = (problem.horizon + 1, problem.n_agents, math.prod(problem.state_shape))
        dense = np.zeros(shape)
        agents, times = self.agent_and_time(np.arange(self.n_layers))
        rows = (times * shape[1] + agents) * shape[2]
        dense.ravel()[np.repeat(rows, self.sizes) + self.state] = probabilities
        dense[0, np.arange(shape[1]), problem.starts] = 1.0
        return read_only(dense.reshape(*shape[:2], *problem.state_shape))

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        keys = self.node_layer * self.problem.dynamics.n_states.max() + self.state
        order = np.argsort(keys)
        return keys[order], order

    def find(self, t: int, states: Ints, agents: Ints | None = None) -> Ints:
        """Return the nodes of ``states`` (..., agent) at time ``t``; -1 for those out of reach."""
        agents = np.arange(self.problem.n_agents) if agents is None else agents
        if t == self.now:
            return np.where(states == self.starts[0, agents], len(self.state) + agents, -1)
        keys, order = self._sorted
        layers = agents * self.steps + t - self.now - 1
        wanted = layers * self.problem.dynamics.n_states.max() + states
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[at] == wanted, order[at], -1)


def explore(problem: Problem, limits: Limits, now: int = 0, starts: Ints | None = None) -> Reach:
    """Find what can be reached from ``starts`` (batch, agent); by default, from the start."""
    starts = np.array(problem.starts[None] if starts is None else starts, np.int64, order="C")
    steps, n_states = problem.horizon - now, int(problem.dynamics.n_states.max())
    place = np.zeros(n_states, np.int32)
    layers = np.empty((2, max(n_states, len(starts)) + 1), np.int32)

    n_layers = problem.n_agents * steps

    def refuse_past(edges: float) -> float:
        limit = limits.memory
        if edges * BYTES_PER_EDGE > limit:
            raise TooLargeError(
                f"the moves that the {problem.agent_noun}s can make in {steps:,} steps alone need "
                f"more than the memory limit of {format_bytes(limit)}; shorten the horizon"
            )
        return limit / BYTES_PER_EDGE

    if n_layers > _FEW_EDGES:
        refuse_past(_EDGES_PER_LAYER * n_layers)
    node_start, edge_start = np.zeros((2, n_layers + 1), np.int64)

    def walk(nodes: int, edges: int, most: float) -> tuple[Reach, int]:
        state, log_passive = np.empty(nodes, np.int64), np.empty(edges)
        ends, move = np.empty((edges, 2), np.int32), np.empty(edges, np.int32)
        found = (node_start, state, edge_start, ends, move, log_passive)
        count = _walk(problem.dynamics, starts, place, layers, float(most), found)
        return Reach(problem, now, starts, *found, limits), count

    # Count first, and stop counting at the limit, so that a hopeless problem is refused at once.
    edges = walk(0, 0, _FEW_EDGES)[1]
    if edges > _FEW_EDGES:
        edges = walk(0, 0, refuse_past(edges))[1]
        refuse_past(edges)
    return walk(node_start[-1], edges, edges)[0]


@kernel
def _walk(
    dynamics: Dynamics, starts: Ints, place: Ints, layers: Ints, most: float, out: _Arrays
) -> int:
    """Write the layers as far as there is room, and count the edges, to just past ``most``."""
    node_start, state, edge_start, ends, move, log_passive = out
    row_start, targets, log_q = dynamics.row_start, dynamics.targets, dynamics.log_passive
    n_agents, nodes, edges = starts.shape[1], 0, 0
    steps = (len(node_start) - 1) // n_agents
    for agent in range(n_agents):
        size, first_row = len(starts), dynamics.first_row[agent]
        for k in range(size):
            layers[0, k] = starts[k, agent]
        for step in range(steps):
            here, there, found = layers[step % 2], layers[1 - step % 2], 0
            for source in range(size):
                row = _u(first_row + here[source])
                for slot in range(_u(row_start[row]), _u(row_start[row + _u(1)])):
                    if log_q[slot] == -np.inf:
                        continue
                    target = np.uint32(targets[slot])
                    known, there[_u(found)] = place[target], target
                    found += known == 0
                    place[target] = known = known if known else found
                    if edges < len(move):
                        at = _u(edges)
                        ends[at, 0], ends[at, 1] = source, known - 1
                        move[at], log_passive[at] = slot - _u(row_start[row]), log_q[slot]
                    edges += 1
            for k in range(found):
                place[there[k]] = 0
                if nodes + k < len(state):
                    state[nodes + k] = there[k]
            nodes, size = nodes + found, found
            node_start[agent * steps + step + 1] = nodes
            edge_start[agent * steps + step + 1] = edges
            if edges > most:
                return edges
    return edges

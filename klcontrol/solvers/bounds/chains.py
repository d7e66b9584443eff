"""Each agent as a short chain over its visits, and the marks that it leaves on the ties.

A chain has a *layer* for each time at which some stop is kept, and for the horizon. Its state there
is the kept stop that the agent was at last; or the leg that it has just come by, if a count looks
at that edge. A *mark* is what a tie can see of one agent: that it takes a seat of a count, or that
it is at one node of a table.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from inference.support.arrays import Bools, Ints, ranges
from klcontrol.solvers.bounds.legs import Legs
from klcontrol.solvers.bounds.ties import Ties


class Layer(NamedTuple):
    """The ways into one layer's states. ``leg`` is -1 where the agent is still on its way."""

    ends: Ints  # (way, 2): the state before, and the state
    leg: Ints
    names: Ints  # of the states: a stop; or the number of stops, plus a leg; or -1 past all visits


class Marks(NamedTuple):
    """Those of the counts, and then those of the tables, which are ties too, after the counts."""

    tie: Ints
    agent: Ints
    step: Ints  # what it adds to the tie's digit: 1, and in a table its part of the index too


class Chains:
    """The chains of all agents.

    Attributes
    ----------
    ends, leg
        Those of all layers in a row, agent by agent.
    sizes, ways
        The states of each layer, and the ways into it, as (agent, layer).
    left
        The marks that each state leaves: (state, mark), with the states of all layers in a row.
    """

    def __init__(self, ties: Ties, legs: Legs) -> None:
        self.ties, self.legs, horizon = ties, legs, ties.problem.horizon
        reach, n_stops = ties.reach, len(legs.kept)
        self.marks, self._mark, self._place = _marks(ties)
        on_edge = self._place >= ties.n_nodes
        edges = self._place[on_edge] - ties.n_nodes
        watched = legs.between(reach.source[edges], reach.target[edges])
        self._arrival = np.where(legs.kept[legs.end], legs.end, -1)
        self._arrival[watched] = n_stops + watched
        self._stop_of = np.concatenate([np.arange(n_stops), legs.end, [-1]])
        self._first_leg = np.searchsorted(legs.origin, np.arange(n_stops + 1))
        self._latest = np.zeros(n_stops, np.int64)
        np.maximum.at(self._latest, legs.origin, legs.time[legs.end])

        times = np.union1d(legs.time[legs.kept], [horizon])[1:].tolist()
        chains = [self._chain(start, times) for start in legs.starts]
        self.sizes = np.array([[len(layer.names) for layer in own] for own in chains])
        self.ways = np.array([[len(layer.leg) for layer in own] for own in chains])
        layers = (layer for own in chains for layer in own)
        self.ends, self.leg, names = map(np.concatenate, zip(*layers, strict=True))

        agent, layer = np.indices(self.sizes.shape).reshape(2, -1).repeat(self.sizes.ravel(), 1)
        stops = self._stop_of[names]
        there = np.flatnonzero((names >= 0) & (legs.time[stops] == np.array(times)[layer]))
        by_leg = there[names[there] >= n_stops]
        states, seen = np.append(there, by_leg), np.append(stops[there], names[by_leg])
        asked = legs.stop.take(self._place, mode="clip")
        asked[on_edge] = n_stops + watched
        span = len(self._stop_of)
        found, at = _matches(
            agent[states] * span + seen, self.marks.agent[self._mark] * span + asked
        )
        shape = len(names), len(self.marks.tie)
        self.left = csr_array((np.ones(len(at), np.int64), (states[found], self._mark[at])), shape)

    def _chain(self, start: int, times: list[int]) -> list[Layer]:
        legs, first, layers, stops = self.legs, self._first_leg, [], np.array([start])
        for t in times:
            counts = first[stops + 1] - first[stops]
            leg, source = ranges(first[stops], counts), np.arange(len(stops)).repeat(counts)
            arrives, waits = legs.time[legs.end[leg]] == t, np.flatnonzero(self._latest[stops] > t)
            leg, source = leg[arrives], np.append(source[arrives], waits)
            names, state = np.unique(np.append(self._arrival[leg], stops[waits]), False, True)
            ends = np.stack([source, state], axis=1).astype(np.int32)
            layers.append(Layer(ends, np.append(leg, np.full(len(waits), -1)), names))
            stops = self._stop_of[names]
        return layers

    def left_by(self, path: Ints) -> Bools:
        """The marks that a path of states (T+1, M) leaves."""
        ties, reach = self.ties, self.ties.reach
        at = path[ties.time, ties.agent] == ties.state
        taken = np.append(at[: ties.n_nodes], at[reach.source] & at[reach.target])
        return np.bincount(self._mark, taken[self._place], len(self.marks.tie)) > 0


def _marks(ties: Ties) -> tuple[Marks, Ints, Ints]:
    """Also returns pairs of a mark and a place that leaves it."""
    reach, counts, n_agents = ties.reach, ties.counts, ties.problem.n_agents
    agent = ties.agent[np.append(np.arange(ties.n_nodes), reach.target)[counts.place]]
    keys, mark = np.unique(counts.of_seat * n_agents + agent, return_inverse=True)
    axes = [
        (k, layer, math.prod(table.reward.shape[axis + 1 :]))
        for k, table in enumerate(ties.tables)
        for axis, layer in enumerate(table.layers)
    ]
    table, layers, strides = np.array(axes, np.int64).reshape(-1, 3).T
    sizes = reach.sizes[layers]
    nodes = ranges(reach.node_start[layers], sizes)
    marks = Marks(
        np.append(keys // n_agents, len(counts.size) + table.repeat(sizes)),
        np.append(keys % n_agents, ties.agent[nodes]),
        np.append(0 * keys, ranges(0 * sizes, sizes) * strides.repeat(sizes)) + 1,
    )
    return marks, np.append(mark, len(keys) + np.arange(len(nodes))), np.append(counts.place, nodes)


def _matches(keys: Ints, others: Ints) -> tuple[Ints, Ints]:
    """Every pair of an index into ``keys`` and one into ``others`` with the same number there."""
    order = np.argsort(others, kind="stable")
    first, end = (np.searchsorted(others[order], keys, side) for side in ("left", "right"))
    return np.arange(len(keys)).repeat(end - first), order[ranges(first, end - first)]

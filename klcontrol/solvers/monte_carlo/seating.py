"""The ties that bind agents together, as records, and the places that have a seat in each."""

import numpy as np

from inference.support.arrays import Floats, Ints, offsets, ranges
from inference.support.errors import check_limit
from klcontrol.solvers.bounds.ties import Ties
from klcontrol.solvers.monte_carlo.kernels.records import MEMBER, TIE, Records


class Seating:
    """Seat k is at ``place[k]``, in ``tie[k]``. The counts come first, and then the tables.

    A tie that only one agent can fill, or that pays each head for itself, is part of ``own``: what
    an agent earns on each edge. ``watched`` are the nodes that the other ties look at.
    """

    def __init__(self, ties: Ties) -> None:
        reach, counts, n_nodes = ties.reach, ties.counts, ties.n_nodes
        node = np.append(np.arange(n_nodes), reach.target)[counts.place]
        of_seat, n_agents = counts.of_seat, ties.problem.n_agents
        pairs = np.unique(of_seat * n_agents + ties.agent[node])
        n_members = np.bincount(pairs // n_agents, minlength=len(counts.size))
        binds = (n_members > 1) & ((counts.size > 1) | ~counts.each)
        alone = (~binds & (counts.size == 1))[of_seat]
        of_nodes = np.bincount(node[alone], counts.reward[of_seat[alone]], n_nodes).astype(float)
        for layers, reward in ties.tables:
            if len(layers) == 1:
                of_nodes[reach.node_start[layers[0]] : reach.node_start[layers[0] + 1]] += reward
        self.own: Floats = ties.own + of_nodes[reach.target]

        tables = [table for table in ties.tables if len(table.layers) > 1]
        self.values = np.concatenate([np.zeros(0), *(table.reward.ravel() for table in tables)])
        check_limit("the entries of the reward tables", len(self.values), 2**31 - 1)
        layers = np.array([layer for table in tables for layer in table.layers], np.int64)
        arities = np.array([len(table.layers) for table in tables], np.int64)
        in_tables = ranges(reach.node_start[layers], reach.sizes[layers])
        n_counts, seated = int(binds.sum()), binds[of_seat]
        table_of_seat = np.arange(len(tables)).repeat(arities).repeat(reach.sizes[layers])
        self.tie = np.append((binds.cumsum() - 1)[of_seat[seated]], n_counts + table_of_seat)
        self.place = np.append(counts.place[seated], in_tables)
        edges = self.place[self.place >= n_nodes] - n_nodes
        self.watched = np.concatenate([node[seated], in_tables, reach.source[edges]])

        counted = pairs[binds[pairs // n_agents]] % n_agents
        self.members = np.zeros(len(counted) + len(layers), MEMBER)
        self.members["agent"] = np.append(counted, layers // reach.steps)
        self.members["stride"][len(counted) :] = [
            np.prod(table.reward.shape[axis + 1 :])
            for table in tables
            for axis in range(len(table.layers))
        ]

        self._ties = records = np.zeros(n_counts + len(tables) + 1, TIE)
        records["first_member"] = offsets(np.append(n_members[binds], arities))
        records["size"][:-1] = np.append(counts.size[binds], arities)
        records["each"][:n_counts] = counts.each[binds]
        records["reward"][:n_counts] = counts.reward[binds]
        records["first_value"] = records["spot"] = -1
        records["first_value"][n_counts:] = offsets([table.reward.size for table in tables])
        one = np.append(
            node[counts.first[:-1][binds]], reach.node_start[layers[offsets(arities)[:-1]]]
        )
        self._time = ties.time[one]
        wanted = np.flatnonzero((records["reward"] > 0) & (records["size"] > 1))
        keys = self._time[wanted] * (ties.state.max() + 1) + ties.state[one[wanted]]
        records["spot"][wanted] = np.unique(keys, return_inverse=True)[1]

    def records(self, times: Ints) -> Records:
        """The ties, and one more to end them, given the time of each stage."""
        self._ties["stage"][:-1] = np.searchsorted(times, self._time)
        return self._ties

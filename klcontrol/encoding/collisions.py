"""Separations as factors.

A *spot* is what only one member of a separation may have at a step: a state, or where swaps are
forbidden, a pair of states that is crossed in either direction. Only spots that two members can
contest count. An agent *claims* one by a value of its site, or of its *crossing*: a third variable
of its move factor, which is 0 or says which contested pair the move crosses.

There are two encodings. *Pair tables* forbid two agents' claims to one spot, and suit a few agents
that can meet anywhere. A *claim chain* hands on from agent to agent whether one spot is taken, and
suits many agents that can meet in a few places.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from inference.support.limits import Limits
from klcontrol.encoding.blocks import Block
from klcontrol.encoding.counting import Counting
from klcontrol.model.move_terms import crossings
from klcontrol.model.reach import Reach

_BYTES_PER_WEIGHT = 100.0  # with what BP or a tree makes of them


class Claimants(NamedTuple):
    """Nodes or edges that claim contested spots. One may be listed for several separations."""

    item: Ints
    layer: Ints
    spot: Ints


class Contests:
    """The contested spots within reach.

    Attributes
    ----------
    on_nodes, on_edges
        The nodes and the edges that claim one. Those nodes need a value of their site.
    crossing_layer, crossing_size, edge_crossing
        The crossing variables, and their value on each edge; 0 without one.
    """

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self.on_nodes = _contested(reach, reach.node_layer, reach.state, None)
        # Either encoding sets each state that an agent contests against as many others.
        _check(
            reach.limits,
            (np.bincount(reach.node_layer[np.unique(self.on_nodes.item)]) ** 2.0).sum() / 2,
        )
        edge_layer, sources = reach.per_edge(np.arange(reach.n_layers)), reach.source_state
        targets = reach.state[reach.target]
        ways = np.sign(targets - sources)
        self.on_edges = found = _contested(reach, edge_layer, crossings(sources, targets), ways)

        pair = crossings(sources[found.item], targets[found.item])
        value, first = _numbered(found.layer, pair)
        per_layer = np.bincount(found.layer[first], minlength=reach.n_layers)
        self.crossing_layer = np.flatnonzero(per_layer)
        self.crossing_size = per_layer[self.crossing_layer] + 1
        self.edge_crossing = np.zeros(len(targets), np.int32)
        self.edge_crossing[found.item] = value - offsets(per_layer)[found.layer] + 1

    def claims(self, counting: Counting, rank: Ints) -> "Claims":
        """The claims, on variables numbered from 0: the sites, and then the crossings."""
        nodes, edges, (site_layer, site_size, node_site) = (
            self.on_nodes,
            self.on_edges,
            counting[:3],
        )
        sites = np.searchsorted(site_layer, nodes.layer)
        crossed = len(site_layer) + np.searchsorted(self.crossing_layer, edges.layer)
        variable, layer = np.append(sites, crossed), np.append(nodes.layer, edges.layer)
        value = np.append(node_site[nodes.item], self.edge_crossing[edges.item])
        spot = np.append(nodes.spot, edges.spot + nodes.spot.max(initial=-1) + 1)
        order = _numbered(spot, rank[layer // self._reach.steps])[1]
        sizes = np.append(site_size, self.crossing_size)
        return Claims(self._reach, spot[order], layer[order], variable[order], value[order], sizes)


class Claims:
    """Spot by spot, and for each in the order in which the agents are ranked."""

    def __init__(
        self, reach: Reach, spot: Ints, layer: Ints, variable: Ints, value: Ints, sizes: Ints
    ) -> None:
        self.spot, self.layer, self._variable, self._value = spot, layer, variable, value
        self._limits, self._sizes = reach.limits, sizes
        self._later = np.searchsorted(spot, spot, "right") - np.arange(len(spot)) - 1
        self.is_last: Bools = self._later == 0
        self._is_first: Bools = np.roll(self.is_last, 1)
        self._chain_entries = np.where(self._is_first, sizes[variable], 2 * sizes[variable] - 1)

    @cached_property
    def prefers_chains(self) -> bool:
        """Whether claim chains take fewer weights than pair tables."""
        weights = self._chain_entries.sum()
        # Each pair of claims is a weight of some table, so their number may settle it.
        return bool(self._later.sum() > weights or self._pairs[-1].sum() > weights)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints, Ints, Ints, Ints]:
        """Pairs of claims to one spot, and their table; then each table's first pair, and size."""
        _check(self._limits, self._later.sum())
        one = np.arange(len(self.spot)).repeat(self._later)
        other = ranges(np.arange(1, len(self.spot) + 1), self._later)
        table, first = _numbered(self._variable[one], self._variable[other])
        sizes = self._sizes[self._variable[one[first]]] * self._sizes[self._variable[other[first]]]
        return one, other, table, first, sizes

    def pair_tables(self, first_site: int) -> Block:
        """A dense factor for each two variables that can claim one spot."""
        one, other, table, first, sizes = self._pairs
        _check(self._limits, sizes.sum())
        reward: Floats = np.zeros(sizes.sum())
        entry = self._value[one] * self._sizes[self._variable[other]] + self._value[other]
        reward[offsets(sizes)[table] + entry] = -np.inf
        scopes = first_site + self._variable[np.array([one[first], other[first]]).ravel("F")]
        head = self.layer[one[first]], np.full(len(first), -1), np.full(len(first), 2), sizes
        return Block(*head, scopes, np.zeros(0, np.int32), reward)

    def chains(self, first_site: int, first_taken: int) -> Block:
        """A sparse factor for each claim, on (taken before, its variable, taken after)."""
        counts, inner = self._chain_entries, ~self.is_last
        _check(self._limits, counts.sum())
        claim = np.arange(len(counts)).repeat(counts)
        before, value = np.divmod(ranges(0 * counts, counts), self._sizes[self._variable][claim])
        value += before & (value >= self._value[claim])  # a spot that is taken cannot be claimed
        entries = np.array([before, value, before | (value == self._value[claim])], np.int32).T
        after = first_taken + inner.cumsum() - 1
        scopes = np.array([after - inner, first_site + self._variable, after]).T
        held = np.array([~self._is_first, np.ones(len(after), bool), inner]).T
        head = self.layer, np.full(len(counts), -1), held.sum(axis=1), counts
        return Block(*head, scopes[held], entries[held[claim]], np.zeros(len(claim)))


def _check(limits: Limits, weights: float) -> None:
    advice = "apply NoCollisions to fewer agents or times"
    limits.check(_BYTES_PER_WEIGHT * weights, "the factors against collisions", advice)


def _contested(reach: Reach, layers: Ints, places: Ints, ways: Ints | None) -> Claimants:
    """Which of the nodes, or edges, claim a place that another member can claim at that time.

    Edges come with ``ways``, 1 or -1 by direction and 0 for staying, and must contest both.
    """
    agents, times = reach.agent_and_time(layers)
    items = [
        np.flatnonzero(term.scored[times] & np.isin(agents, term.agents))
        for term in reach.problem.payoffs.separations
        if ways is None or term.swaps
    ]
    item = np.concatenate([np.zeros(0, np.int64), *items])
    term = np.repeat(np.arange(len(items)), list(map(len, items)))
    spot = _numbered(term * (reach.problem.horizon + 1) + times[item], places[item])[0]
    kept = np.bincount(spot[_numbered(spot, agents[item])[1]])[spot] > 1
    for way in () if ways is None else (ways > 0, ways < 0):
        kept &= np.bincount(spot, way[item])[spot] > 0
    return Claimants(item[kept], layers[item[kept]], np.unique(spot[kept], return_inverse=True)[1])


def _numbered(major: Ints, minor: Ints) -> tuple[Ints, Ints]:
    """Number the distinct pairs in rising order. Returns each one's number, and one of each."""
    order = np.lexsort((minor, major))
    is_new = (np.diff(major[order], prepend=-1) != 0) | (np.diff(minor[order], prepend=-1) != 0)
    numbers = np.empty_like(order)
    numbers[order] = is_new.cumsum() - 1
    return numbers, order[is_new]

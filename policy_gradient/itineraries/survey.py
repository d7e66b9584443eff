"""Rollouts that head for the entries of the rewards that pay, however far off those are."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Ints, offsets, ranges
from policy_gradient.itineraries.prices import PriceList
from policy_gradient.itineraries.routes import Routes

VISITS = 4  # to each entry, in other company each time, which tells its price from the others'


class Survey:
    """A list of *goals*: for each price, edges that earn it. A ``budget`` cuts the list short."""

    def __init__(self, routes: Routes, price_list: PriceList, budget: int, rng: Generator) -> None:
        self._routes, self._rng, reach = routes, rng, routes.reach
        self._into, self._out_of = self._fans(reach.target), self._fans(reach.source)
        goals, order = [np.zeros((0, 1), np.int64)], []
        for _ in range(VISITS):
            first = sum(map(len, goals))
            goals += self._goals(price_list, budget)
            order.append(first + rng.permutation(sum(map(len, goals)) - first))
        self._order = np.concatenate(order)[:budget]
        self._edges = np.concatenate([part.ravel() for part in goals])
        self._start = offsets(np.concatenate([np.full(*part.shape) for part in goals]))

    def __len__(self) -> int:
        return len(self._order)

    def _fans(self, ends: Ints) -> tuple[Ints, Ints]:
        edges = self._routes.edges
        sizes = np.bincount(ends[edges], minlength=len(self._routes.state))
        return offsets(sizes), edges[np.argsort(ends[edges], kind="stable")]

    def _any(self, fans: tuple[Ints, Ints], nodes: Ints) -> Ints:
        """One of each node's edges, at random."""
        start, edges = fans
        first = start[nodes]
        picks = self._rng.random(nodes.shape) * (start[nodes + 1] - first)
        return edges.take(first + picks.astype(np.int64))

    def _goals(self, price_list: PriceList, budget: int) -> Iterator[Ints]:
        """For every price that can be earned, edges (price, agent) that earn it together."""
        routes, rng = self._routes, self._rng
        edges = rng.permutation(routes.edges)
        for numbers in price_list.own_numbers(*(part[edges] for part in routes.steps)):
            numbers, first = np.unique(numbers, return_index=True)
            yield edges[first[numbers > 0], None]
        for _, q, nodes in routes.meetings:
            size = price_list.numbers.quorums.size[q]
            yield self._any(self._into, rng.permutation(nodes)[None, :size])
        for agents, row, table in price_list.numbers.tables:
            entries = rng.permutation(np.argwhere(table))[:budget]
            for t in rng.permutation(np.flatnonzero(row >= 0)).tolist():
                due = np.flatnonzero(entries[:, 0] == row[t])
                nodes = routes.nodes_at(t, entries[due, 1:], agents)
                reached = (nodes >= 0).all(axis=1)
                yield self._any(self._into, nodes[reached])
                entries = np.delete(entries, due[reached], axis=0)

    def play(self, numbers: Ints) -> Ints:
        """Paths (path, T+1, agent) through these goals. All other moves are random."""
        routes, reach = self._routes, self._routes.reach
        chosen, goals = self._order[numbers], np.full((len(numbers), len(routes.starts)), -1)
        sizes = self._start[chosen + 1] - self._start[chosen]
        edges = self._edges[ranges(self._start[chosen], sizes)]
        goals[np.arange(len(goals)).repeat(sizes), routes.agent[reach.target[edges]]] = edges
        due = np.where(goals >= 0, routes.time[reach.target[goals]], 0)
        nodes = np.tile(routes.starts, (routes.problem.horizon + 1, len(goals), 1))
        for t in range(due.max(initial=0), 0, -1):
            edges = goals[due == t]
            nodes[t][due == t], nodes[t - 1][due == t] = reach.target[edges], reach.source[edges]
            nodes[t - 1][due > t] = reach.source[self._any(self._into, nodes[t][due > t])]
        for t in range(1, len(nodes)):
            nodes[t][due < t] = reach.target[self._any(self._out_of, nodes[t - 1][due < t])]
        return routes.state[nodes.swapaxes(0, 1)]

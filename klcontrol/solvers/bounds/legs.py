"""Agents' paths, without the stretches that no tie looks at.

A *stop* is a node of ``Reach`` that the agents of one kind share, and an *arc* is such an edge.
Only the starts, and the stops that a tie looks at, are *kept*. A *leg* stands for all ways from one
kept stop to another past none, or from one to the horizon.
"""

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel
from klcontrol.solvers.bounds.ties import Ties

_Arcs = tuple[Ints, Ints, Bools]  # each stop's first arc; their targets; the kept stops


class Legs:
    """Leg k runs from ``origin[k]`` to ``end[k]``, and earns ``reward[k]`` at best.

    Legs are in the order of their origins, and stops in that of time. ``stop`` is that of each
    node, and then of each agent's start.
    """

    def __init__(self, ties: Ties) -> None:
        reach, problem = ties.reach, ties.problem
        agents, times, states = ties.agent, ties.time, ties.state
        keys = (times * problem.n_agents + ties.kinds()[agents]) * (states.max() + 1) + states
        _, one, self.stop = np.unique(keys, return_index=True, return_inverse=True)
        self.time, self._state, count = times[one], states[one], len(one)
        self.starts, self._horizon = self.stop[ties.n_nodes :], problem.horizon

        stands_for_stop = np.zeros(len(keys), np.bool_)
        stands_for_stop[one] = True
        edges = np.flatnonzero(stands_for_stop[reach.source])
        edges = edges[np.argsort(self.stop[reach.source[edges]], kind="stable")]
        source, target = self.stop[reach.source[edges]], self.stop[reach.target[edges]]
        self.kept = np.zeros(count, np.bool_)
        self.kept[self.starts] = self.kept[self.stop[ties.watched()]] = True
        first = np.searchsorted(source, np.arange(count + 1))
        self._arcs = first, target, self.kept
        self._own, self._log_q = ties.own[edges], reach.log_passive[edges]
        found, legs, _ = self._search(np.flatnonzero(self.kept), len(edges))
        if found > len(edges):  # the arcs themselves are fewer
            self.kept[:] = True
            found, legs, _ = self._search(np.arange(count), len(edges))
        self.origin, self.end, self.reward = legs[0][:found], legs[1][:found], legs[2][:found]

    def _search(
        self, origins: Ints, room: int, lam: float | None = None
    ) -> tuple[int, tuple[Ints, Ints, Floats], Ints]:
        """Without λ it maximises rewards, and with λ it sums weights."""
        legs = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        before, queue = np.empty((2, len(self.kept) + 1), np.int64)
        scratch = np.full(len(self.kept), -np.inf), before, queue
        values = self._own if lam is None else self._log_q + self._own / lam
        return _find_legs(self._arcs, values, lam is None, origins, scratch, legs), legs, before

    def log_weights(self, lam: float) -> Floats:
        """The log of the total weight of each leg's ways."""
        return self._search(np.flatnonzero(self.kept), len(self.end), lam)[1][2]

    def between(self, sources: Ints, targets: Ints) -> Ints:
        """The legs along edges whose ends, given as nodes, are kept."""
        keys = self.origin * len(self.kept) + self.end
        wanted, order = self.stop[sources] * len(self.kept) + self.stop[targets], np.argsort(keys)
        return order[np.searchsorted(keys, wanted, sorter=order)]

    def path(self, flows: Ints) -> Ints:
        """The states (T+1, M) of agents that take each leg as often as ``flows`` says."""
        stops = np.full((self._horizon + 1, len(self.starts)), -1)
        stops[: self.time[0] + 1] = self.starts
        for leg in np.arange(len(flows)).repeat(flows).tolist():
            origin, stop = self.origin[leg], self.end[leg]
            now = self.time[origin]
            agent = np.flatnonzero((stops[now] == origin) & (stops[now + 1] < 0))[0]
            is_long = self.time[stop] > now + 1
            before = self._search(self.origin[leg : leg + 1], 0)[2] if is_long else None
            for t in range(self.time[stop], now, -1):
                stops[t, agent] = stop
                stop = origin if before is None else before[stop]
        return np.asarray(self._state[stops])


@kernel
def _find_legs(
    arcs: _Arcs,
    values: Floats,
    maximise: bool,
    origins: Ints,
    scratch: tuple[Floats, Ints, Ints],
    legs: tuple[Ints, Ints, Floats],
) -> int:
    """Count the legs from ``origins``, until they pass the room in ``legs``, and write them."""
    (first, target, kept), (total, before, queue) = arcs, scratch
    found = 0
    for origin in origins:
        queue[0], total[origin], head, tail, last = origin, 0.0, 0, 1, -1
        while head < tail:  # breadth first, so a stop's turn comes after all ways into it
            stop, head = queue[head], head + 1
            if kept[stop] and stop != origin:
                continue
            if first[stop] == first[stop + 1]:  # at the horizon, one stop stands for all
                if last >= 0 and not maximise:
                    total[last] = np.logaddexp(total[last], total[stop])
                elif last < 0 or total[stop] > total[last]:
                    last = stop
            for arc in range(first[stop], first[stop + 1]):
                there, value = target[arc], total[stop] + values[arc]
                if total[there] == -np.inf:
                    queue[tail], tail = there, tail + (value > -np.inf)
                elif not maximise:
                    value = np.logaddexp(total[there], value)
                if value > total[there]:
                    total[there], before[there] = value, stop
        queue[tail] = last  # so that the legs come in one order, whichever stop stands for all
        for k in range(1, tail + 1):
            stop = queue[k]
            if kept[stop] if k < tail else last not in (-1, origin):
                if found < len(legs[0]):
                    legs[0][found], legs[1][found], legs[2][found] = origin, stop, total[stop]
                found += 1
        for k in range(tail):
            total[queue[k]] = -np.inf
        if found > len(legs[0]):
            break
    return found

"""The agents' turns, and what each of them sees of the earlier ones when it weighs a stop.

What the earlier agents have done is kept in *registers*: the head count of each meeting, up to its
quorum, and the entry so far of each table at each time. An agent's *situation* is one number for
the last head counts of the quorums that bear most on it. A *term* (base, a, stride, b) is the
weight number base + register[a] × stride + register[b].

Each stop has four *slots* of terms. The first always counts. Of the others one does, by whether the
stop before was in another state, in the same state a step ago, or in the same state longer ago.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, offsets, ranges
from policy_gradient.itineraries.routes import Legs, Routes
from policy_gradient.terms import RewardTerms

SLOTS = 4
ALWAYS, ENTERS, STAYS, RETURNS = range(SLOTS)
ZERO, SITUATION, _FIRST_MEETING = range(3)  # registers
MAX_SITUATIONS = 256
_NO_CAP = 2**62


class Lists(NamedTuple):
    """List k is the rows ``items[start[k]:start[k + 1]]``."""

    start: Ints
    items: Ints


def _packed(lists: list[list[Any]], width: int) -> Lists:
    items = np.array([item for own in lists for item in own], np.int64).reshape(-1, width)
    return Lists(offsets(list(map(len, lists))), items)


class Layout:
    """Stops are numbered turn by turn: an agent's start, its stops by time, and the horizon.

    Attributes
    ----------
    order
        The agent of each turn.
    turn_start, stop_node, stop_at
        Each turn's first stop, each stop's node (-1 for the horizon), and each node's stop or -1.
    leg_start, leg, leg_slot
        Each stop's legs, their numbers in ``Legs``, and the slots at which they arrive.
    terms, marks, situations
        By slot, its terms. By stop, the (register, amount, cap) that making it adds. By turn, the
        (register, stride) that make up the situation.
    size
        The weights of the outlook. Those of ``shared_gains`` follow them.
    """

    def __init__(self, routes: Routes, legs: Legs) -> None:
        self._routes, self._quorums = routes, routes.problem.payoffs.quorums
        attends = _attendance(routes)
        self.order = _turn_order(attends)
        self._turn, self._attends = np.argsort(self.order), attends[self.order]
        self._number_stops(legs)
        self._terms: list[list[Any]] = [[] for _ in range(SLOTS * len(self.stop_node))]
        self._marks: list[list[Any]] = [[] for _ in self.stop_node]
        self.size, self.n_registers = 0, _FIRST_MEETING + len(routes.meetings)
        self._add_outlooks()
        self._add_shared()
        self.terms, self.marks = _packed(self._terms, 4), _packed(self._marks, 3)

    def _number_stops(self, legs: Legs) -> None:
        routes, n_agents = self._routes, len(self.order)
        nodes = np.append(routes.starts, np.flatnonzero(routes.is_stop))
        turns = np.append(self._turn[routes.agent[nodes]], np.arange(n_agents))
        self.stop_node = np.append(nodes, np.full(n_agents, -1))[np.argsort(turns, kind="stable")]
        self.turn_start = offsets(np.bincount(turns))
        self.stop_at = np.full(len(routes.state), -1)
        self.stop_at[self.stop_node[self.stop_node >= 0]] = np.flatnonzero(self.stop_node >= 0)
        counts = legs.count[self.stop_node] * (self.stop_node >= 0)
        self.leg_start, self.leg = offsets(counts), ranges(legs.first[self.stop_node], counts)
        source, goal = self.stop_node.repeat(counts), legs.goal[self.leg]
        horizon = self.turn_start[self._turn[routes.agent[source]] + 1] - 1
        again = (routes.state[source] == routes.state[goal]) & (routes.time[source] > 0)
        next_step = routes.time[goal] == routes.time[source] + 1
        kind = np.where(again, np.where(next_step, STAYS, RETURNS), ENTERS)
        self.leg_slot = SLOTS * np.where(goal >= 0, self.stop_at[goal], horizon) + kind

    def _weights(self, count: int) -> int:
        """Make room for more weights, and return the number of the first."""
        self.size += int(count)
        return self.size - int(count)

    def _list_situations(self) -> list[int]:
        """Make ``situations``, and return how many each turn has."""
        last = {q: _FIRST_MEETING + k for k, (_, q, _) in enumerate(self._routes.meetings)}
        situations, counts = [], []
        for turn in range(len(self.order)):
            digits, count = [], 1
            for q, radix in _bearing_on(turn, self._attends, self._quorums.size):
                if count * radix <= MAX_SITUATIONS:
                    digits.append((last[q], count))
                    count *= radix
            situations.append(digits)
            counts.append(count)
        self.situations = _packed(situations, 2)
        return counts

    def _add_outlooks(self) -> None:
        """Give weights to the stops whose reward a later agent has a part in.

        Each way to arrive has one for each head count there. In each situation, an agent also has
        one for every stop at a quorum, and one for coming to it, whatever the time.
        """
        routes, sizes, counts = self._routes, self._quorums.size, self._list_situations()
        used = np.bincount(self.leg_slot, minlength=len(self._terms)) > 0
        last_turn = {q: turn for turn, q in np.transpose(self._attends.nonzero()).tolist()}

        def add_by_kind(stop: int, register: int, radix: int) -> None:
            for slot in range(SLOTS * stop + ENTERS, SLOTS * (stop + 1)):
                if used[slot]:
                    self._terms[slot].append((self._weights(radix), ZERO, 0, register))

        shared: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for register, (_, q, nodes) in enumerate(routes.meetings, _FIRST_MEETING):
            for earlier, stop in enumerate(np.sort(self.stop_at[nodes]).tolist()):
                turn = self._turn[routes.agent[self.stop_node[stop]]]
                if turn < last_turn[q]:
                    add_by_kind(stop, register, min(earlier, sizes[q]) + 1)
                    shared[turn, q].append((stop, register))
        for (turn, q), stops in shared.items():
            if (count := counts[turn]) == 1:
                continue
            for kind in (ALWAYS, ENTERS) if len(stops) > 1 else (ALWAYS,):
                base = self._weights(count * (min(turn, sizes[q]) + 1))
                for stop, register in stops:
                    self._terms[SLOTS * stop + kind].append((base, register, count, SITUATION))
        ahead = np.zeros(len(self.order), np.bool_)
        for table in routes.problem.payoffs.tables:
            ahead[table.agents] |= self._turn[table.agents] < self._turn[table.agents].max()
        for node in np.flatnonzero(routes.is_stop & ahead[routes.agent]):
            add_by_kind(self.stop_at[node], ZERO, 1)

    def _add_shared(self) -> None:
        """Add the terms of ``shared_gains``. A table pays the last of its agents."""
        routes, base = self._routes, self.size
        for register, (_, q, nodes) in enumerate(routes.meetings, _FIRST_MEETING):
            size = self._quorums.size[q]
            for stop in self.stop_at[nodes].tolist():
                self._terms[SLOTS * stop].append((base, ZERO, 0, register))
                self._marks[stop].append((register, 1, size))
            base += size + 1
        for agents, row, values in routes.problem.payoffs.tables:
            strides = values[0].size // np.cumprod(values.shape[1:])
            closing = self._turn[agents].max()
            for agent, stride in zip(agents, strides, strict=True):
                scored = (routes.agent == agent) & (row[routes.time] >= 0)
                for node in np.flatnonzero(routes.is_stop & scored):
                    t, stop = routes.time[node], self.stop_at[node]
                    amount = routes.state[node] * stride
                    if self._turn[agent] < closing:
                        self._marks[stop].append((self.n_registers + t, amount, _NO_CAP))
                    else:
                        entry = base + row[t] * values[0].size + amount
                        self._terms[SLOTS * stop].append((entry, ZERO, 0, self.n_registers + t))
            base, self.n_registers = base + values.size, self.n_registers + len(row)

    def shared_gains(self, terms: RewardTerms) -> Floats:
        """What one more agent adds to each meeting, by the heads before it; then the tables."""
        quorums, gains = terms.quorums, [np.zeros(0)]
        for t, q, _ in self._routes.meetings:
            heads = np.arange(quorums.size[q] + 2)
            paid = (heads >= quorums.size[q]) * (heads if quorums.each[q] else 1)
            gains.append(quorums.reward[t, q] * np.diff(paid))
        return np.concatenate([*gains, *(table.values.ravel() for table in terms.tables)])


def _attendance(routes: Routes) -> Any:
    """A sparse matrix (agent, quorum), with 1 where the agent can help to meet the quorum."""
    from scipy.sparse import csr_array

    pairs = {
        (agent, q) for _, q, nodes in routes.meetings for agent in routes.agent[nodes].tolist()
    }
    ends = tuple(np.array(sorted(pairs), np.int64).reshape(-1, 2).T)
    shape = len(routes.starts), len(routes.problem.payoffs.quorums.size)
    return csr_array((np.ones(len(pairs), np.int64), ends), shape=shape)


def _turn_order(attends: Any) -> Ints:
    """Keep few quorums open at a time: take next whoever opens fewest, and joins most."""
    opened, order = np.zeros(attends.shape[1], np.int64), np.empty(attends.shape[0], np.int64)
    done, total = np.zeros(len(order), np.bool_), attends.sum(axis=1)
    for turn in range(len(order)):
        joins = attends @ opened
        apart = (joins == 0) & (total > 0)
        order[turn] = agent = np.lexsort((-joins, total - joins, apart, done))[0]
        done[agent] = True
        opened[attends.indices[attends.indptr[agent] : attends.indptr[agent + 1]]] = 1
    return order


def _bearing_on(turn: int, attends: Any, sizes: Ints) -> list[tuple[int, int]]:
    """The quorums through which earlier turns bear on this one, nearest first, with their radix.

    They share a later agent with one of its own quorums, or do so at one or two removes.
    """
    later, earlier = attends[turn + 1 :], attends[:turn].sum(axis=0)
    links = [attends[[turn]].toarray()[0]]
    for _ in range(3):
        links.append(later.T @ (later @ np.minimum(links[-1], 1000)))
    ranked = np.lexsort([-link for link in links[:0:-1]])
    ranked = ranked[(links[-1][ranked] > 0) & (earlier[ranked] > 0)]
    radices = np.minimum(earlier, sizes)[ranked] + 1
    return list(zip(ranked.tolist(), radices.tolist(), strict=True))

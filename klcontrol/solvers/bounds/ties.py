"""A problem as agents that walk alone through ``Reach``, and the *ties* between them.

A *place* is a node of ``Reach``, or an edge, numbered after the nodes. A *count* is a tie that pays
by how many of its *seats*, each a place, are taken. A *table* is a tie that pays by the nodes of a
few agents.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from inference.approximate.anytime import finite_size, size_over
from inference.support.arrays import Bools, Floats, Ints, offsets, ranges
from klcontrol.model.move_terms import MoveTable, Separation, crossings
from klcontrol.model.problem import Problem
from klcontrol.model.reach import Reach
from klcontrol.model.terms import Table

_Seats = tuple[Ints, Bools, Floats, Ints, Ints]  # as ``Counts``, with lengths for ``first``


class Counts(NamedTuple):
    """Count c pays ``reward``, once or to ``each``, when ``size`` of its seats are taken."""

    size: Ints
    each: Bools
    reward: Floats  # -inf forbids
    first: Ints  # its seats are ``place[first[c]:first[c + 1]]``
    place: Ints

    @property
    def of_seat(self) -> Ints:
        return np.repeat(np.arange(len(self.size)), np.diff(self.first))


class Joint(NamedTuple):
    """A shared table at one time, with an axis for the nodes of each of ``layers``."""

    layers: Ints
    reward: Floats


class Ties:
    """All that a problem pays. ``own`` is what an agent earns alone on each edge.

    ``agent``, ``time`` and ``state`` are those of each node, and then of each agent's start.
    """

    def __init__(self, reach: Reach) -> None:
        problem, payoffs = reach.problem, reach.problem.payoffs
        self.reach, self.problem, self.n_nodes = reach, problem, len(reach.state)
        agent, time = reach.agent_and_time(reach.node_layer)
        self.agent = np.append(agent, np.arange(problem.n_agents))
        self.time = np.append(time, np.full(problem.n_agents, reach.now))
        self.state = np.append(reach.state, reach.starts[0])
        self.own = payoffs.by_states.own_rewards(time, agent, reach.state)[reach.target]
        if payoffs.moves:
            move = self.state[reach.source], self.state[reach.target]
            self.own += payoffs.move_rewards(time[reach.target], agent[reach.target], *move)
        seats = [self._quorum_seats()]
        for separation in payoffs.separations:
            seats += self._separation_seats(separation)
        size, each, reward, lengths, place = map(np.concatenate, zip(*seats, strict=True))
        self.counts, self.tables = (
            Counts(size, each, reward, offsets(lengths), place),
            _tables(reach),
        )

    def _quorum_seats(self) -> _Seats:
        quorums = self.problem.payoffs.quorums
        node, quorum = quorums.on(self.reach.state)
        reward = quorums.reward[self.time[node], quorum]
        seated = (reward != 0) & quorums.members[quorums.team[quorum], self.agent[node]]
        node, quorum = node[seated], quorum[seated]
        rule = quorums.size[quorum], quorums.each[quorum], reward[seated]
        return _grouped(self.time[node], quorum, node, rule)

    def _separation_seats(self, separation: Separation) -> list[_Seats]:
        """A collision is a quorum of two that is forbidden: on a state, or on a crossing."""
        applies = separation.scored[self.time] & np.isin(self.agent, separation.agents)
        node, rule = np.flatnonzero(applies[: self.n_nodes]), (2, False, -np.inf)
        seats = [_grouped(self.time[node], self.state[node], node, rule)]
        if separation.swaps:
            source, target = self.state[self.reach.source], self.state[self.reach.target]
            edge = np.flatnonzero(
                applies[self.reach.target] & (source != target) & (self.own > -np.inf)
            )
            time, crossing = self.time[self.reach.target[edge]], crossings(source, target)[edge]
            seats.append(_grouped(time, crossing, self.n_nodes + edge, rule))
        return seats

    def watched(self) -> Ints:
        """The nodes that some tie looks at, with the ends of such edges."""
        reach, place = self.reach, self.counts.place
        layers = np.unique([layer for table in self.tables for layer in table.layers]).astype(int)
        in_tables = ranges(reach.node_start[layers], reach.sizes[layers])
        edges = place[place >= self.n_nodes] - self.n_nodes
        ends = reach.source[edges], reach.target[edges]
        return np.concatenate([place[place < self.n_nodes], in_tables, *ends])

    def kinds(self) -> Ints:
        """A number for each agent, the same for those that differ in their start alone."""
        problem, payoffs = self.problem, self.problem.payoffs
        agents = np.arange(problem.n_agents)
        teams = [term[0] for term in (*payoffs.by_states.own, *payoffs.moves, *payoffs.separations)]
        marks = [problem.dynamics.first_row, *payoffs.quorums.members]
        marks += [np.isin(agents, team) for team in teams]
        marks += [np.isin(agents, table.agents) * (agents + 1) for table in payoffs.tables]
        return np.unique(np.array(marks), axis=1, return_inverse=True)[1].ravel()


def size_of(problem: Problem, lam: float) -> float:
    """What rounding is measured against: the most that one path's logarithms can add up to."""
    payoffs, quorums = problem.payoffs, problem.payoffs.quorums
    paid = float(abs(quorums.reward).sum(axis=0) @ np.where(quorums.each, problem.n_agents, 1))
    terms: list[Table | MoveTable] = [*payoffs.by_states.own, *payoffs.moves, *payoffs.tables]
    for term in terms:
        paid += finite_size(term.values) * len(term.agents) * np.count_nonzero(term.row >= 0)
    moves = problem.n_agents * problem.horizon
    return size_over(moves, paid / lam + moves * finite_size(problem.dynamics.log_passive))


def _grouped(time: Ints, label: Ints, place: Ints, rule: tuple[Any, Any, Any]) -> _Seats:
    """Make a count of the seats with one time and label, if there are enough of them."""
    order = np.lexsort((place, label, time))
    first = np.flatnonzero(np.diff(time[order], prepend=-1) | np.diff(label[order], prepend=-1))
    lengths = np.diff(first, append=len(order))
    size, each, reward = (np.broadcast_to(part, len(order))[order[first]] for part in rule)
    kept = lengths >= size
    return size[kept], each[kept], reward[kept], lengths[kept], place[order[kept.repeat(lengths)]]


def _tables(reach: Reach) -> list[Joint]:
    scored = [
        (values[row[t]], agents, t)
        for agents, row, values in reach.problem.payoffs.tables
        for t in np.flatnonzero(row >= 0).tolist()
        if t > reach.now
    ]
    states = [[reach.state[reach.nodes(agent, t)] for agent in agents] for _, agents, t in scored]
    size = sum(math.prod(map(len, axes)) for axes in states)
    reach.limits.check(64.0 * size, "the reward tables", "score them at fewer times")
    return [
        Joint(agents * reach.steps + t - reach.now - 1, values[np.ix_(*axes)])
        for (values, agents, t), axes in zip(scored, states, strict=True)
    ]

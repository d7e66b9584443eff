"""An order of the agents and rewards that follows from a problem's content, not its numbering.

Agents are sorted by their starts. Those that start together are told apart by *colours*: hashes of
their dynamics and own rewards, refined by the colours of the quorums and tables that they share
with others. Agents that stay alike are taken to be interchangeable: one of them is singled out,
and the colours are refined again.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Ints
from klcontrol.model.move_terms import MoveTable, Separation
from klcontrol.model.problem import Problem
from klcontrol.model.terms import Table

Hashes: TypeAlias = NDArray[np.uint64]


class Ranks(NamedTuple):
    """The place of each agent, each quorum, and each table and then separation, in the order."""

    agents: Ints
    quorums: Ints
    tables: Ints


def canonical_ranks(problem: Problem) -> Ranks:
    """Rank the agents and rewards of a problem."""
    payoffs = problem.payoffs
    quorums, names = payoffs.quorums, _state_names(problem)
    starts, states = names[problem.starts], names[quorums.state]
    plain = len(quorums.members) == 1 and _distinct(states)
    plain &= not (payoffs.tables or payoffs.separations)
    if plain and _distinct(starts):
        return Ranks(_ranks(starts), _ranks(states), starts[:0])
    own = _own_colours(problem, names)
    if plain:
        return Ranks(_ranks(own, starts), _ranks(states), starts[:0])

    # A *term* is a quorum, shared table or separation, and a *role* is how it reads an agent.
    times = np.arange(problem.horizon + 1)[:, None]
    paid = _hash(times, quorums.scored, quorums.reward).sum(axis=0)
    of_quorums = _hash(states, quorums.size, quorums.each, paid)
    quorum, member = np.nonzero(quorums.members[quorums.team])
    roles = [_roles(table, names) for table in payoffs.tables]
    for members, scored, swaps in payoffs.separations:
        roles.append(_hash(times[scored], np.array([swaps])).sum().repeat(len(members)))
    shared: list[Table | Separation] = [*payoffs.tables, *payoffs.separations]
    tables = list(enumerate(shared, len(states)))
    term = np.concatenate([quorum, *(np.full(len(table.agents), k) for k, table in tables)])
    agent = np.concatenate([member, *(table.agents for _, table in tables)])
    role = np.concatenate([of_quorums[quorum], *roles])

    colours = _hash(starts, own)
    while True:
        terms = _sums(term, _hash(role, colours[agent]), len(states) + len(tables))
        received = _sums(agent, _hash(role, terms[term]), problem.n_agents)
        before, colours = len(np.unique(colours)), _hash(colours, received)
        values, first, which = np.unique(colours, return_index=True, return_inverse=True)
        if len(values) > before:
            continue
        # Agents of one colour in the very same terms can be swapped as they are.
        places = _sums(agent, _hash(role, term), problem.n_agents)
        unsettled = which[places != places[first][which]]
        if not len(unsettled):
            of_rewards = _ranks(terms[: len(states)], states), _ranks(terms[len(states) :])
            return Ranks(_ranks(colours, starts), *of_rewards)
        colours[first[unsettled.min()]] ^= np.uint64(1)


def _state_names(problem: Problem) -> Ints:
    """A graph's nodes are numbered as the agents bring them, so their names are ranked instead."""
    if problem.nodes is None or problem.nodes == list(range(len(problem.nodes))):
        return np.arange(problem.dynamics.n_states.max())
    return _ranks(np.array([repr(node) for node in problem.nodes]))


def _own_colours(problem: Problem, names: Ints) -> Hashes:
    dynamics, colours = problem.dynamics, np.zeros(problem.n_agents, np.uint64)
    rows, first, which = np.unique(dynamics.first_row, return_index=True, return_inverse=True)
    for kind, row in enumerate(rows if len(rows) > 1 else ()):
        bounds = dynamics.row_start[row : row + dynamics.n_states[first[kind]] + 1]
        entries = slice(bounds[0], bounds[-1])
        sources = names[: len(bounds) - 1].repeat(np.diff(bounds))
        moves = _hash(sources, names[dynamics.targets[entries]], dynamics.log_passive[entries])
        colours[which == kind] = moves.sum()
    for table in problem.payoffs.by_states.own:
        if len(table.agents) < problem.n_agents:
            colours[table.agents] += _roles(table, names)
    for tolls in problem.payoffs.moves:
        paid = _hash(tolls.values[:, :-1], _when(tolls)[:, None], *names[tolls.ends])
        colours[tolls.agents] += paid.sum()
    return colours


def _when(table: Table | MoveTable) -> Hashes:
    """A hash of the times at which each row of a table is paid."""
    scored = np.flatnonzero(table.row >= 0)
    return _sums(table.row[scored], _hash(scored), len(table.values))


def _roles(table: Table, names: Ints) -> Hashes:
    """A hash for each state axis of a table, whatever the order of those axes."""
    rows, *axes = np.ix_(*map(np.arange, table.values.shape))
    entries = _hash(table.values, _when(table)[rows], sum(_hash(names[axis]) for axis in axes))
    return np.array([_hash(entries, names[axis]).sum() for axis in axes], np.uint64)


def _hash(*arrays: Any) -> Hashes:
    """Hash arrays entry by entry, to 64 bits, with SplitMix64's constants. They broadcast."""
    mixed = np.ones(1, np.uint64)
    for array in arrays:
        bits = (array + 0.0).view(np.uint64) if array.dtype.kind == "f" else array.astype(np.uint64)
        mixed = (mixed ^ bits) + np.uint64(0x9E3779B97F4A7C15)
        for shift in (30, 27):
            mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> np.uint64(31)
    return mixed


def _sums(groups: Ints, hashes: Hashes, count: int) -> Hashes:
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, groups, hashes)
    return sums


def _distinct(values: Ints) -> bool:
    return len(set(values.tolist())) == len(values)


def _ranks(*keys: np.ndarray) -> Ints:
    """Each item's place when sorted by the keys, of which the last counts first."""
    return np.argsort(np.lexsort(keys))

"""The terms that every reward is made of, checked and laid out as arrays.

An *own table* pays each of its agents by that agent's state. A *shared table* pays by the joint
state of a few agents. A *quorum* pays when enough of its members are in one state. A *move
table* and a *separation* look at a whole step (see ``move_terms``). Solvers, graders and learners
know these terms, and no kind of reward.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, checked_count, is_whole
from inference.support.inputs import as_floats, as_label, listed
from klcontrol.model.move_terms import MoveTable, Separation, move_keys

Numbers: TypeAlias = Sequence[int] | None  # of agents or times; None is all


class Table(NamedTuple):
    """Rewards ``values[row[t]]`` at step t, indexed by state; none where ``row[t]`` is -1."""

    agents: Ints
    row: Ints
    values: Floats


@dataclass(frozen=True)
class Quarry:
    """In place of a quorum's state: wherever this agent is.

    It must be uncontrolled, since only code that treats such agents knows of quorums that move.
    """

    agent: int


class Quorums(NamedTuple):
    """The quorum rewards. Those on state s are ``first_at[s]``, ``next_at`` of that, ... to -1.

    One that follows a ``Quarry`` is on no such list, and its ``state`` is ``~agent``.
    """

    state: Ints
    size: Ints
    each: Bools
    scored: Bools  # (time, quorum)
    reward: Floats  # (time, quorum)
    team: Ints  # the row of ``members`` that counts toward each quorum
    members: Bools  # (team, agent)
    first_at: Ints
    next_at: Ints

    def on(self, states: Ints) -> tuple[Ints, Ints]:
        """Every pair of an index into ``states`` and a quorum on the state there."""
        first = self.first_at[states]
        places = [np.flatnonzero(first >= 0)]
        found = [first[places[0]].astype(np.int64)]
        while (more := self.next_at[found[-1]] >= 0).any():
            places.append(places[-1][more])
            found.append(self.next_at[found[-1]][more])
        return np.concatenate(places), np.concatenate(found)


class Terms:
    """Collects the terms of a problem's rewards. ``name`` is what an error calls an argument."""

    def __init__(
        self,
        horizon: int,
        n_states: Ints,
        state_index: Callable[[int, Hashable, str], int],
        nodes: Sequence[Hashable] | None,
    ) -> None:
        self.horizon, self.n_states = horizon, n_states
        self._state_index, self._nodes = state_index, nodes
        self.own: list[Table] = []
        self.tables: list[Table] = []
        self.moves: list[MoveTable] = []
        self.separations: list[Separation] = []
        self._teams: dict[tuple[int, ...] | None, int] = {None: 0}
        self._quorums: list[tuple[int, int, bool, int, Ints, Floats]] = []

    def add_own(self, name: str, values: Any, agents: Numbers, times: Numbers) -> None:
        """Pay each of the agents ``values``, which is (state,) or (time, state)."""
        paid = self._alike(name, agents)
        self.own.append(self._table(name, values, paid, self.n_states[paid[:1]], times))

    def add_table(self, name: str, values: Any, agents: Numbers, times: Numbers) -> None:
        """Pay the team ``values``, with an axis for each agent after an optional one for time."""
        read = self._agents(agents, ordered=True)
        self.tables.append(self._table(name, values, read, self.n_states[read], times))

    def add_quorum(
        self,
        name: str,
        state: Hashable,
        reward: Any,
        size: int,
        each: bool,
        agents: Numbers,
        times: Numbers,
    ) -> None:
        """Pay ``reward``, once or to ``each``, when ``size`` of the agents are in ``state``."""
        members = None if agents is None else tuple(self._agents(agents).tolist())
        if isinstance(state, Quarry):
            number = ~state.agent
        else:
            number = self._state_index(min(members or [0]), state, f"{name}'s state")
        steps, values = self._over_time(f"{name}'s reward", reward, (), times)
        _check_flag("each", each)
        if values.shape not in ((), steps.shape) or not np.isfinite(values).all():
            raise ValueError(
                f"{name} needs one finite reward, or one for each of its {len(steps)} times; "
                f"got {reward!r}"
            )
        team = self._teams.setdefault(members, len(self._teams))
        self._quorums.append((number, checked_count("quorum", size), each, team, steps, values))

    def add_moves(self, name: str, matrix: Any, agents: Numbers, times: Numbers) -> None:
        """Pay each of the agents ``matrix[state, next state]``, which may have a time axis first.

        A sparse matrix stays sparse.
        """
        paid = self._alike(name, agents)
        sizes = self.n_states[paid[[0, 0]]]
        if hasattr(matrix, "tocoo") and matrix.ndim == 2:
            if matrix.shape != (shape := tuple(sizes.tolist())):
                raise ValueError(f"{name} must have shape {shape}, got {matrix.shape}")
            entries = matrix.tocoo()
            keys, which = np.unique(move_keys(*entries.coords), return_inverse=True)
            summed = np.bincount(which, as_floats(name, entries.data), len(keys))
            _, row, values = self._table(name, summed, paid, np.array([len(keys)]), times)
        else:
            _, row, values = self._table(name, matrix, paid, sizes, times)
            sources, targets = np.nonzero(values.any(axis=0))
            keys, values = move_keys(sources, targets), values[:, sources, targets]
        values, keys = np.pad(values, [(0, 0), (0, 1)]), np.append(keys, np.iinfo(np.int64).max)
        self.moves.append(MoveTable(paid, row, values, keys))

    def add_separation(self, swaps: bool, agents: Numbers, times: Numbers) -> None:
        """Forbid any two of the agents to share a state, and with ``swaps`` to exchange theirs."""
        _check_flag("swaps", swaps)
        members, scored = np.sort(self._agents(agents)), np.zeros(self.horizon + 1, np.bool_)
        scored[self._times(times)] = True
        if len(members) > 1:
            self.separations.append(Separation(members, scored, bool(swaps)))

    def by_move(self, name: str, moves: list[Any], paid: Floats, agents: Numbers) -> Any:
        """A matrix for ``add_moves``: ``paid`` for the pairs of states that a user has named."""
        from scipy.sparse import coo_array

        agent, ends = self._alike(name, agents)[0], np.empty((2, len(moves)), np.int64)
        for k, move in enumerate(map(as_label, moves)):
            if not isinstance(move, tuple) or len(move) != 2:
                raise ValueError(f"{name} must have keys (state, next state), got {move!r}")
            ends[:, k] = [self._state_index(agent, state, name) for state in move]
        return coo_array((paid, tuple(ends)), shape=(self.n_states[agent],) * 2)

    def by_state(self, name: str, states: list[Hashable], paid: Any, agents: Numbers) -> Floats:
        """Values for ``add_own``: ``paid`` in the states that a user has named, and 0 elsewhere."""
        agent = self._alike(name, agents)[0]
        values = np.zeros(self.n_states[agent])
        values[[self._state_index(agent, state, name) for state in states]] = paid
        return values

    def quorums(self) -> Quorums:
        """The quorums so far, side by side."""
        state, size, team, next_at = np.empty((4, len(self._quorums)), np.int64)
        reward = np.zeros((self.horizon + 1, len(state)))
        each, scored = np.zeros(len(state), np.bool_), np.zeros(reward.shape, np.bool_)
        first_at = np.full(self.n_states.max(), -1, np.int32)
        for q, quorum in enumerate(self._quorums):
            state[q], size[q], each[q], team[q], times, values = quorum
            scored[:, q][times], reward[:, q][times] = True, values
            next_at[q] = -1
            if state[q] >= 0:
                next_at[q], first_at[state[q]] = first_at[state[q]], q
        members = np.zeros((len(self._teams), len(self.n_states)), np.bool_)
        for agents, row in self._teams.items():
            members[row, self._agents(agents)] = True
        return Quorums(state, size, each, scored, reward, team, members, first_at, next_at)

    def _agents(self, agents: Numbers, ordered: bool = False) -> Ints:
        count = len(self.n_states)
        if agents is None:
            return np.arange(count)
        return _distinct("agents", listed("agents", agents, ordered=ordered), 0, count - 1)

    def _alike(self, name: str, agents: Numbers) -> Ints:
        sizes = self.n_states[numbers := self._agents(agents)]
        if (sizes != sizes[0]).any():
            raise ValueError(
                f"{name} cover agents with {sizes.min()} and {sizes.max()} states; "
                "give each kind of agent its own reward, with agents=[...]"
            )
        return numbers

    def _times(self, times: Numbers, ordered: bool = False) -> Ints:
        if times is None:
            return np.arange(1, self.horizon + 1)
        given = listed("times", times, ordered=ordered)
        counted = [int(t) + self.horizon + 1 if is_whole(t) and t < 0 else t for t in given]
        return _distinct("times", counted, 1, self.horizon)

    def _over_time(
        self, name: str, values: Any, shape: tuple[int, ...], times: Numbers
    ) -> tuple[Ints, Floats]:
        """Return the scored steps, and the values by state with or without an axis for those."""
        steps = self._times(times)
        table = as_floats(name, values, [steps.tolist(), *(self._nodes or range(n) for n in shape)])
        return self._times(times, ordered=True) if table.ndim > len(shape) else steps, table

    def _table(self, name: str, values: Any, agents: Ints, sizes: Ints, times: Numbers) -> Table:
        shape = tuple(sizes.tolist())
        steps, table = self._over_time(name, values, shape, times)
        if table.shape not in (shape, (len(steps), *shape)):
            raise ValueError(
                f"{name} must have shape {shape}, or {(len(steps), *shape)} to vary in time; "
                f"got {table.shape}"
            )
        if not (table < np.inf).all():
            raise ValueError(f"{name} must not hold NaN or +inf")
        row = np.full(self.horizon + 1, -1)
        row[steps] = 0 if table.shape == shape else np.arange(len(steps))
        return Table(agents, row, table[None] if table.shape == shape else table)


def _check_flag(name: str, flag: Any) -> None:
    if not isinstance(flag, int | np.integer | np.bool_):
        raise ValueError(f"{name} must be True or False, got {flag!r}")


def _distinct(name: str, items: list[Any], least: int, most: int) -> Ints:
    whole = all(is_whole(item) and least <= item <= most for item in items)
    if not items or not whole or len(set(items)) < len(items):
        raise ValueError(
            f"a reward's {name} must be distinct whole numbers from {least} to {most}, got {items}"
        )
    return np.array(items, np.int64)

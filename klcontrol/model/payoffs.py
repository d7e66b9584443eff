"""What a problem's rewards pay for a step: the one reward rule."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets
from klcontrol.model.move_terms import MoveTable
from klcontrol.model.paying import pay, pay_own
from klcontrol.model.terms import Table, Terms


class Earnings(NamedTuple):
    """What a batch of joint states pays. All but ``team`` are (batch, agent)."""

    team: Floats
    own: Floats  # an agent's own rewards, and the full reward of all that it has a part in
    shares: Floats  # the same, but split so as to add up to the team's
    in_quorum: Bools


class _Lookup(NamedTuple):
    """All tables end to end, the shared ones first.

    Group k is ``items[first[k]:first[k + 1]]``. Each agent has a group, of its own tables. After
    those each shared table has one, of pairs of an agent and its number of states.
    """

    values: Floats
    start: Ints  # (time, table): where the table's row lies in ``values``, or -1
    first: Ints
    items: Ints


# The kernel leaves out what it is given no room for.
_NO_FLAGS = np.zeros((0, 0), np.bool_)
_TEAM_ONLY = np.zeros((0, 0)), np.zeros((0, 0)), _NO_FLAGS


class Payoffs:
    """All rewards of a problem. Times run from 0, which is never scored, to the horizon.

    Step t leads from the states ``before``, at t - 1, to the ``states`` at t. Code that adds up the
    terms itself must not miss ``moves`` and ``separations``. So where there are any, ``own``,
    ``own_rewards`` and ``shared_rewards`` refuse, and are to be asked of ``by_states``.

    Attributes
    ----------
    on_moves
        Whether what a step pays depends on the states before it.
    """

    def __init__(self, terms: Terms) -> None:
        self._own, self.tables, self.quorums = terms.own, terms.tables, terms.quorums()
        self.moves, self.separations = terms.moves, terms.separations
        self.on_moves = bool(self.moves) or any(term.swaps for term in self.separations)
        self._horizon, self._n_agents = terms.horizon, len(terms.n_states)
        scored = self.quorums.scored.any(axis=1)
        for table in self.all_tables:
            scored |= table.row >= 0
        for separation in self.separations:
            scored |= separation.scored
        self._scores: list[bool] = np.ravel(scored).tolist()
        self._by_states = None
        if self.moves or self.separations:
            rest = copy(terms)
            rest.moves, rest.separations = [], []
            self._by_states = Payoffs(rest)

    @property
    def by_states(self) -> "Payoffs":
        """The own tables, shared tables and quorums alone."""
        return self._by_states or self

    def refuse_moves(self, what: str = "this computation") -> None:
        """Refuse if there are move tables or separations, which ``what`` does not treat."""
        if self._by_states:
            raise ValueError(f"{what} does not treat MoveReward or NoCollisions")

    @property
    def own(self) -> list[Table]:
        self.refuse_moves()
        return self._own

    @property
    def all_tables(self) -> list[Table | MoveTable]:
        """The own tables, the shared tables and the move tables."""
        return [*self._own, *self.tables, *self.moves]

    @property
    def terms(self) -> list[tuple[Any, ...]]:
        """Every term, as a tuple of arrays."""
        return [*self._own, *self.tables, self.quorums, *self.moves, *self.separations]

    @cached_property
    def forbids(self) -> bool:
        """Whether any reward is -inf."""
        return bool(self.separations) or any(np.isinf(t.values).any() for t in self.all_tables)

    @cached_property
    def largest(self) -> float:
        """The most, in size, that one term pays, short of -inf."""
        tables = [self.quorums.reward, *(table.values for table in self.all_tables)]
        return max(float(abs(table).max(initial=0.0, where=table > -np.inf)) for table in tables)

    @cached_property
    def _lookup(self) -> _Lookup:
        tables = [*self.tables, *self.own]
        values = np.concatenate([np.zeros(0), *(table.values.ravel() for table in tables)])
        start, at = np.empty((self._horizon + 1, len(tables)), np.int64), 0
        for k, (agents, row, table) in enumerate(tables):
            start[:, k] = np.where(row >= 0, at + row * table[0].size, -1)
            if k < len(self.tables):  # these can be large, so they are kept once
                view = values[at : at + table.size].reshape(table.shape)
                self.tables[k] = Table(agents, row, view)
            at += table.size
        none = np.zeros(0, np.int64)
        owners = np.concatenate([none, *(table.agents for table in self.own)])
        owned = np.repeat(np.arange(len(self.own)), [len(table.agents) for table in self.own])
        axes = [np.ravel([table.agents, table.values.shape[1:]], "F") for table in self.tables]
        return _Lookup(
            values,
            start,
            offsets([*np.bincount(owners, minlength=self._n_agents).tolist(), *map(len, axes)]),
            np.concatenate([len(self.tables) + owned[np.argsort(owners, kind="stable")], *axes]),
        )

    @cached_property
    def periods(self) -> Ints:
        """A number for each time 0 … T. It rises where some term pays otherwise than before."""
        changes = (np.diff(self.quorums.reward, axis=0) != 0).any(axis=1)
        for separation in self.separations:
            changes |= np.diff(separation.scored)
        for table in self.all_tables:
            for t in np.flatnonzero((np.diff(table.row) != 0) & ~changes).tolist():
                changes[t] = np.any(_paid_at(table, t) != _paid_at(table, t + 1))
        return offsets(changes)

    def scores(self, t: int) -> bool:
        """Whether any reward applies at step ``t``."""
        return self._scores[t]

    def watched(self, agents: Ints, states: Ints) -> Bools:
        """Whether a shared table or a quorum looks at an agent in a state. The two broadcast."""
        agents, states = np.broadcast_arrays(agents, states)
        quorums, flat = self.quorums, agents.ravel()
        moving = quorums.state < 0
        anywhere = np.ravel(quorums.members[np.unique(quorums.team[moving])].any(axis=0))
        anywhere[~quorums.state[moving]] = True
        for table in self.tables:
            anywhere[table.agents] = True
        watched, (place, quorum) = anywhere[flat], quorums.on(states.ravel())
        watched[place[quorums.members[quorums.team[quorum], flat[place]]]] = True
        return watched.reshape(agents.shape)

    def own_rewards(self, times: Ints | int, agents: Ints, states: Ints) -> Floats:
        """What agents earn by their own state alone. The arguments broadcast; the states exist."""
        asked = np.empty((3, *np.broadcast(times, agents, states).shape), np.int64)
        asked[0], asked[1], asked[2] = times, agents, states
        earned = np.zeros(asked.shape[1:])
        pay_own(tuple(self._lookup), asked.reshape(3, -1), earned.reshape(-1))
        return earned

    def move_rewards(self, times: Ints | int, agents: Ints, sources: Ints, targets: Ints) -> Floats:
        """What agents earn by their own moves, which arrive at ``times``. All four broadcast."""
        times = np.asarray(times)
        earned = np.zeros(np.broadcast(times, agents, sources, targets).shape)
        for table in self.moves:
            is_paid = np.zeros(self._n_agents, np.bool_)
            is_paid[table.agents] = True
            earned += np.where(is_paid[agents], table.paid(times, sources, targets), 0.0)
        return earned

    def apart(self, t: int, *, swaps: bool = False) -> Bools:
        """The pairs (agent, agent) that must not share a state at ``t``; or, must not swap."""
        pairs = np.zeros((self._n_agents, self._n_agents), np.bool_)
        for term in self.separations:
            pairs[np.ix_(term.agents, term.agents)] |= term.scored[t] and (term.swaps or not swaps)
        np.fill_diagonal(pairs, False)
        return pairs

    def colliding(self, t: int, states: Ints, before: Ints | None) -> Bools:
        """Who breaks a separation at step ``t``, (batch, agent). With None, swaps go unseen."""
        broken = np.zeros(states.shape, np.bool_)
        for term in self.separations:
            if term.scored[t]:
                broken[:, term.agents] |= term.broken_by(states, before)
        return broken

    def _by_step(self, t: int, states: Ints, before: Ints | None) -> Floats:
        """What the move tables and separations pay each agent, (batch, agent)."""
        if before is None and self.on_moves:
            raise ValueError(
                "this problem has a MoveReward or forbids swaps, so a reward depends on the states "
                "before the step as well"
            )
        paid = np.where(self.colliding(t, states, before), -np.inf, 0.0)
        if self.moves and before is not None:
            paid += self.move_rewards(t, np.arange(self._n_agents), before, states)
        return paid

    def earnings(self, t: int, states: Ints, before: Ints | None = None) -> Earnings:
        """Like ``total``, to the team and to each agent."""
        if self._by_states:
            team, own, shares, in_quorum = self._by_states.earnings(t, states)
            paid = self._by_step(t, states, before)
            return Earnings(team + paid.sum(axis=1), own + paid, shares + paid, in_quorum)
        shape = states.shape
        by_agent = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.bool_)
        return Earnings(self._pay(t, states, True, by_agent), *by_agent)

    def total(self, t: int, states: Ints, before: Ints | None = None) -> Floats:
        """The team's reward for step ``t``, from the joint states ``before`` to ``states``.

        Both are (batch, agent). ``before`` may be left out unless ``on_moves``.
        """
        if self._by_states:
            on_the_way: Floats = self._by_step(t, states, before).sum(axis=1)
            return self._by_states.total(t, states) + on_the_way
        return self._pay(t, states, True)

    def shared_rewards(self, t: int, states: Ints) -> Floats:
        """Like ``total``, without what agents earn by their own state alone."""
        self.refuse_moves()
        return self._pay(t, states, False)

    def of_paths(self, paths: Ints) -> Floats:
        """The total reward of each path (batch, time, agent)."""
        steps = (self.total(t, paths[:, t], paths[:, t - 1]) for t in range(1, self._horizon + 1))
        return sum(steps, np.zeros(len(paths)))

    def met(self, states: Ints) -> Bools:
        """Which quorums are met, scored or not, as (batch, quorum), in states (batch, agent)."""
        met = np.zeros((len(states), len(self.quorums.state)), np.bool_)
        self.by_states._pay(0, states, False, met=met)
        return met

    def final_catches(self, states: Ints) -> Bools:
        """Like ``met``, for states at the horizon: only quorums that are scored there count."""
        return np.where(self.quorums.scored[-1], self.met(states), False)

    def _pay(
        self,
        t: int,
        states: Ints,
        with_own: bool,
        by_agent: tuple[Floats, Floats, Bools] = _TEAM_ONLY,
        met: Bools = _NO_FLAGS,
    ) -> Floats:
        team = np.zeros(len(states))
        if self._scores[t] or met.size:
            states = np.array(states, np.int64, order="C")
            terms = self._lookup + self.quorums  # numba takes a plain tuple quickest
            pay(terms, int(t), states, with_own, (team, *by_agent, met))
        return team


def _paid_at(table: Table | MoveTable, t: int) -> Floats | float:
    return table.values[table.row[t]] if table.row[t] >= 0 else 0.0

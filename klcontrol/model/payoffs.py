"""A problem's rewards, checked and laid out as arrays, and their value in given states."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, checked_count, is_whole
from inference.support.compiled import kernel
from inference.support.inputs import as_dict, as_floats, is_labelled, listed
from klcontrol.model.rewards import Forbidden, QuorumReward, Reward, StateReward, TableReward


class Table(NamedTuple):
    """Rewards ``values[row[t]]`` at step t, indexed by state; none where ``row[t]`` is -1."""

    agents: Ints
    row: Ints
    values: Floats


class Quorums(NamedTuple):
    """The quorum rewards. Those on state s are ``first_at[s]``, ``next_at`` of that, ... to -1."""

    state: Ints
    size: Ints
    each: Bools
    scored: Bools  # (time, quorum)
    reward: Floats  # (time, quorum)
    team: Ints  # the row of ``members`` that counts toward each quorum
    members: Bools  # (team, agent)
    first_at: Ints
    next_at: Ints


class Earnings(NamedTuple):
    """What a batch of joint states pays. All but ``team`` are (batch, agent)."""

    team: Floats
    own: Floats  # an agent's own rewards, and the full reward of all that it has a part in
    shares: Floats  # the same, but split so as to add up to the team's
    in_quorum: Bools


class Payoffs:
    """All rewards of a problem. Times run from 0, which is never scored, to the horizon."""

    def __init__(
        self,
        rewards: Iterable[Reward],
        horizon: int,
        n_states: Ints,
        state_index: Callable[[int, Hashable, str], int],
        nodes: Sequence[Hashable] | None = None,
    ) -> None:
        self._horizon, self._n_states, self._nodes = horizon, n_states, nodes
        self.own: list[Table] = []
        self.tables: list[Table] = []
        quorums = []
        for reward in rewards:
            if not isinstance(reward, Reward):
                raise ValueError(
                    "a reward must be a StateReward, Forbidden, QuorumReward or TableReward, "
                    f"got {type(reward).__name__}"
                )
            if isinstance(reward, QuorumReward):
                quorums.append(reward)
            elif isinstance(reward, TableReward):
                agents = self._agents(reward.agents, ordered=True)
                self.tables.append(self._table(reward, agents, reward.table, n_states[agents]))
            else:
                self.own.append(self._own_table(reward, state_index))
        self.quorums = self._quorums(quorums, state_index)

    def _agents(self, agents: Sequence[int] | None, ordered: bool = False) -> Ints:
        count = len(self._n_states)
        if agents is None:
            return np.arange(count)
        return _distinct("agents", listed("agents", agents, ordered=ordered), 0, count - 1)

    def _times(self, times: Sequence[int] | None, ordered: bool = False) -> Ints:
        if times is None:
            return np.arange(1, self._horizon + 1)
        given = listed("times", times, ordered=ordered)
        counted = [int(t) + self._horizon + 1 if is_whole(t) and t < 0 else t for t in given]
        return _distinct("times", counted, 1, self._horizon)

    def _over_time(
        self, name: str, reward: Reward, values: Any, shape: tuple[int, ...]
    ) -> tuple[Ints, Floats]:
        """Return a reward's times, and its values by state with or without an axis for those."""
        times = self._times(reward.times)
        table = as_floats(name, values, [times.tolist(), *(self._nodes or range(n) for n in shape)])
        return self._times(reward.times, ordered=True) if table.ndim > len(shape) else times, table

    def _table(self, reward: Reward, agents: Ints, values: Any, sizes: Ints) -> Table:
        kind, shape = type(reward).__name__, tuple(sizes.tolist())
        argument = "table" if isinstance(reward, TableReward) else "values"
        times, table = self._over_time(f"a {kind}'s {argument}", reward, values, shape)
        if table.shape not in (shape, (len(times), *shape)):
            raise ValueError(
                f"a {kind}'s {argument} must have shape {shape}, or {(len(times), *shape)} to "
                f"vary in time; got {table.shape}"
            )
        if not (table < np.inf).all():
            raise ValueError(f"a {kind}'s {argument} must not hold NaN or +inf")
        row = np.full(self._horizon + 1, -1)
        row[times] = 0 if table.shape == shape else np.arange(len(times))
        return Table(agents, row, table.reshape(-1, *shape))

    def _own_table(
        self, reward: StateReward | Forbidden, state_index: Callable[[int, Hashable, str], int]
    ) -> Table:
        agents = self._agents(reward.agents)
        sizes = self._n_states[agents]
        if sizes.min() != sizes.max():
            raise ValueError(
                f"a {type(reward).__name__} covers agents with {sizes.min()} and {sizes.max()} "
                "states; give each kind of agent its own, with agents=[...]"
            )
        paid: Floats | float
        if isinstance(reward, Forbidden):
            name, paid = "Forbidden's states", -np.inf
            states = listed(name, reward.states, ordered=False)
        elif _by_state(reward.values):
            name = "a StateReward's values"
            given = as_dict(name, reward.values)
            states, paid = list(given), as_floats(name, list(given.values()))
            if paid.ndim != 1:
                raise ValueError(f"{name} must give each state one number")
        else:
            return self._table(reward, agents, reward.values, sizes[:1])
        values = np.zeros(sizes[0])
        values[[state_index(agents[0], state, name) for state in states]] = paid
        return self._table(reward, agents, values, sizes[:1])

    def _quorums(
        self, rewards: list[QuorumReward], state_index: Callable[[int, Hashable, str], int]
    ) -> Quorums:
        teams: dict[tuple[int, ...] | None, int] = {None: 0}
        team = [
            teams.setdefault(
                None if r.agents is None else tuple(self._agents(r.agents).tolist()), len(teams)
            )
            for r in rewards
        ]
        members = np.zeros((len(teams), len(self._n_states)), np.bool_)
        for agents, row in teams.items():
            members[row, self._agents(agents)] = True
        leaders = members.argmax(axis=1)
        state = [
            state_index(leaders[k], r.state, "a QuorumReward's state")
            for k, r in zip(team, rewards, strict=True)
        ]
        scored = np.zeros((self._horizon + 1, len(rewards)), np.bool_)
        paid = np.zeros(scored.shape)
        first_at = np.full(self._n_states.max(), -1, np.int32)
        next_at = np.empty(len(rewards), np.int64)
        for q, reward in enumerate(rewards):
            times, values = self._over_time("a QuorumReward's reward", reward, reward.reward, ())
            if not isinstance(reward.each, int | np.integer | np.bool_):
                raise ValueError(f"each must be True or False, got {reward.each!r}")
            if values.shape not in ((), times.shape) or not np.isfinite(values).all():
                raise ValueError(
                    f"a QuorumReward needs one finite reward, or one for each of its "
                    f"{len(times)} times; got {reward.reward!r}"
                )
            scored[times, q], paid[times, q] = True, values
            next_at[q], first_at[state[q]] = first_at[state[q]], q
        return Quorums(
            state=np.array(state, np.int64),
            size=np.array([checked_count("quorum", r.quorum) for r in rewards], np.int64),
            each=np.array([r.each for r in rewards], np.bool_),
            scored=scored,
            reward=paid,
            team=np.array(team, np.int64),
            members=members,
            first_at=first_at,
            next_at=next_at,
        )

    def scores(self, t: int) -> bool:
        """Whether any reward applies at step ``t``."""
        tables = (*self.own, *self.tables)
        return any(table.row[t] >= 0 for table in tables) or bool(self.quorums.scored[t].any())

    def own_rewards(self, times: Ints | int, agents: Ints, states: Ints) -> Floats:
        """What agents earn by their own state alone. The three arguments broadcast."""
        total = np.zeros(np.broadcast_shapes(np.shape(times), agents.shape, states.shape))
        for table in self.own:
            rows, paid = table.row[times], np.zeros(len(self._n_states), np.bool_)
            paid[table.agents] = True
            values = table.values.take(rows * table.values.shape[1] + states, mode="clip")
            total += np.where((rows >= 0) & paid[agents], values, 0.0)
        return total

    def head_counts(self, states: Ints) -> Ints:
        """Members on each quorum's state, as (batch, quorum), for ``states`` (batch, agent)."""
        counts = np.zeros((len(states), len(self.quorums.state)), np.int32)
        _count_heads(self.quorums, np.array(states, np.int64, order="C"), counts)
        return counts

    def met(self, states: Ints) -> Bools:
        """Which quorums are met, as (batch, quorum), for ``states`` (batch, agent)."""
        return self.head_counts(states) >= self.quorums.size

    def final_catches(self, states: Ints) -> Bools:
        """Like ``met``, for states at the horizon: only quorums that are scored there count."""
        return np.where(self.quorums.scored[-1], self.met(states), False)

    def earnings(self, t: int, states: Ints) -> Earnings:
        """What joint states (batch, agent) pay at step ``t``. This is the one reward rule."""
        own = self.own_rewards(t, np.arange(states.shape[1]), states)
        paid = Earnings(own.sum(axis=1), own, own.copy(), np.zeros(states.shape, np.bool_))
        for table in self.tables:
            if table.row[t] >= 0:
                reward = table.values[table.row[t]][tuple(states[:, table.agents].T)]
                paid.team[:] += reward
                paid.own[:, table.agents] += reward[:, None]
                paid.shares[:, table.agents] += reward[:, None] / len(table.agents)
        if self.quorums.scored[t].any():
            _pay_quorums(self.quorums, t, np.array(states, np.int64, order="C"), paid)
        return paid

    def total(self, t: int, states: Ints) -> Floats:
        """The team's reward in each joint state (batch, agent) at step ``t``."""
        return self.earnings(t, states).team if self.scores(t) else np.zeros(len(states))

    def of_paths(self, paths: Ints) -> Floats:
        """The total reward of each path (batch, time, agent)."""
        steps = (self.total(t, paths[:, t]) for t in range(1, self._horizon + 1))
        return sum(steps, np.zeros(len(paths)))


def _by_state(values: Any) -> bool:
    """Whether these are ``{state: reward}``. SciPy's DOK matrices are mappings too."""
    return (isinstance(values, Mapping) and not hasattr(values, "toarray")) or (
        is_labelled(values) and values.ndim == 1
    )


def _distinct(name: str, items: list[Any], least: int, most: int) -> Ints:
    whole = all(is_whole(item) and least <= item <= most for item in items)
    if not items or not whole or len(set(items)) < len(items):
        raise ValueError(
            f"a reward's {name} must be distinct whole numbers from {least} to {most}, got {items}"
        )
    return np.array(items, np.int64)


@kernel
def _pay_quorums(quorums: Quorums, t: int, states: Ints, paid: Earnings) -> None:
    """Add what the quorums pay, in time and memory that do not grow with their number."""
    heads, counted_in = np.zeros(len(quorums.state), np.int64), np.full(len(quorums.state), -1)
    for row in range(states.shape[0]):
        for paying in range(2):
            for agent in range(states.shape[1]):
                q = np.int64(quorums.first_at[states[row, agent]])
                while q >= 0:
                    member = quorums.members[quorums.team[q], agent] and quorums.scored[t, q]
                    if member and not paying:
                        heads[q], counted_in[q] = heads[q] * (counted_in[q] == row) + 1, row
                    elif member and heads[q] >= quorums.size[q]:
                        reward, each = quorums.reward[t, q], quorums.each[q]
                        paid.team[row] += reward if each or counted_in[q] == row else 0.0
                        paid.own[row, agent] += reward
                        paid.shares[row, agent] += reward if each else reward / heads[q]
                        paid.in_quorum[row, agent], counted_in[q] = True, -1
                    q = quorums.next_at[q]


@kernel
def _count_heads(quorums: Quorums, states: Ints, counts: Ints) -> None:
    for row in range(states.shape[0]):
        for agent in range(states.shape[1]):
            q = np.int64(quorums.first_at[states[row, agent]])
            while q >= 0:
                counts[row, q] += quorums.members[quorums.team[q], agent]
                q = quorums.next_at[q]

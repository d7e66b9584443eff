"""A problem's rewards over its joint states, without a table of them.

Rewards on an agent's own state are a vector for each agent. Those that agents share depend only on
each one's *kind* of place: 0 where no such reward looks, else one kind for each place. They are
tabulated over the kinds, by the problem's own rule. Collisions are ruled out beside that table,
since they tell all places apart. Rewards on moves are in ``transitions``.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches, offsets
from klcontrol.model.joint_states import JointSpace
from klcontrol.solvers.exact.joint.collisions import Apart
from klcontrol.solvers.exact.joint.step import Gains

_NO_NUMBERS, _NO_KINDS = np.empty(0), np.empty(0, np.int64)
NO_GAINS = Gains(_NO_NUMBERS, np.ones(1), _NO_NUMBERS, _NO_KINDS, _NO_KINDS, _NO_KINDS)


class StepRewards(NamedTuple):
    """The rewards of one step, and bounds on every finite sum of some of them."""

    own: Floats  # by row of the space
    shared: Floats  # by joint kind
    least: float
    most: float


class JointRewards:
    """The rewards on a space. Consecutive steps that are scored alike share their arrays."""

    def __init__(self, space: JointSpace) -> None:
        self.space, self._payoffs = space, space.problem.payoffs.by_states
        watched = self._payoffs.watched(space.row_agent, space.row_state)
        counted = offsets(watched)
        self.n_kinds: Ints = np.diff(counted[space.first_row]) + 1
        self._kind = np.where(watched, counted[1:] - counted[space.first_row[space.row_agent]], 0)
        self._recent: tuple[int, StepRewards] | None = None

    @cached_property
    def _strides(self) -> Ints:
        return np.asarray(self.n_kinds.prod() // self.n_kinds.cumprod())

    @cached_property
    def row_kinds(self) -> Ints:
        """What each row of the space adds to the number of a joint kind."""
        return np.asarray(self._kind * self._strides[self.space.row_agent])

    def examples(self, kinds: Ints) -> Ints:
        """A joint state (batch, agent) of each of these joint kinds."""
        space, first = self.space, offsets(self.n_kinds)[:-1]
        # An agent with no place of kind 0 never has that kind, so any state can stand for it.
        example = space.problem.starts.repeat(self.n_kinds)
        example[first[space.row_agent] + self._kind] = space.row_state
        return np.asarray(example[first + kinds[:, None] // self._strides % self.n_kinds])

    def at(self, t: int) -> StepRewards:
        space, payoffs, recent = self.space, self._payoffs, self._recent
        if recent is None or recent[0] != payoffs.periods[t]:
            own = payoffs.own_rewards(t, space.row_agent, space.row_state)
            shared, width = np.empty(self.n_kinds.prod()), self.n_kinds[-1]
            last = self.examples(np.arange(width))[:, -1]
            for rows in batches(len(shared) // width, 32 * len(self.n_kinds) * width):
                first, end = rows.start * width, rows.stop * width
                states = self.examples(np.arange(first, end, width)).repeat(width, axis=0)
                states.reshape(-1, width, len(self.n_kinds))[..., -1] = last
                shared[first:end] = payoffs.shared_rewards(t, states)
            parts = np.append(own, shared)
            parts[parts == -np.inf] = 0.0
            least = np.minimum(np.minimum.reduceat(parts, space.first_row), 0.0).sum()
            most = np.maximum(np.maximum.reduceat(parts, space.first_row), 0.0).sum()
            recent = self._recent = payoffs.periods[t], StepRewards(own, shared, least, most)
        return recent[1]

    def apart(self, t: int) -> Apart | None:
        """The joint states in which agents collide at time ``t``, if there are any."""
        payoffs = self.space.problem.payoffs
        if not payoffs.separations or not any(term.scored[t] for term in payoffs.separations):
            return None
        return Apart(self.space, payoffs.apart(t))

    def over_rows(self, t: int, of_places: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
        """Combine a number for each place, over the joint places of all agents but the last."""
        total = np.full(1, how.identity, of_places.dtype)
        for agent in range(self.space.problem.n_agents - 1):
            total = how.outer(total, of_places[self.space.rows(agent, t)]).ravel()
        return total

    def _joint_kinds(self, t: int) -> Ints:
        last = self.space.rows(self.space.problem.n_agents - 1, t)
        return np.ravel(self.over_rows(t, self.row_kinds)[:, None] + self.row_kinds[last])

    def table(self, t: int) -> Floats:
        """The reward of every joint state at time ``t``, in a problem with none on moves."""
        if (payoffs := self.space.problem.payoffs).on_moves:
            payoffs.refuse_moves()
        return self.on_arrival(t)

    def on_arrival(self, t: int) -> Floats:
        """What arriving in each joint state at time ``t`` pays, whichever move led there."""
        shape = self.space.shapes[t]
        if self._payoffs.scores(t):
            own, shared = self.at(t)[:2]
            last = own[self.space.rows(len(shape) - 1, t)]
            table = np.ravel(self.over_rows(t, own)[:, None] + last) + shared[self._joint_kinds(t)]
        else:
            table = np.zeros(shape.prod())
        if apart := self.apart(t):
            apart.fill(table, shape, -np.inf, 0, shape[0])
        return table

    def final_catches(self, kinds: Ints) -> Iterator[tuple[Ints, Bools]]:
        """Yield batches of joint kinds, with the quorums that each meets at the horizon."""
        for rows in batches(
            len(kinds), 8 * len(self._payoffs.quorums.size) + 32 * len(self.n_kinds)
        ):
            yield kinds[rows], self._payoffs.final_catches(self.examples(kinds[rows]))

    @cached_property
    def catches(self) -> Bools:
        """Whether some quorum is met, in every joint state at the horizon."""
        batched = self.final_catches(np.arange(self.n_kinds.prod()))
        some = np.concatenate([np.ravel(met.any(axis=1)) for _, met in batched])
        return np.asarray(some[self._joint_kinds(self.space.problem.horizon)])

    def by_kind(self, t: int, chances: Floats) -> Floats:
        """Combine a number for each joint state at time ``t`` by its joint kind."""
        found, counts = np.zeros(self.n_kinds), []
        for agent in range(len(self.n_kinds)):
            watched = self._kind[self.space.rows(agent, t)] > 0
            table = chances.reshape(len(watched), -1)
            # The agent that was slowest becomes fastest, so all end up in their old order.
            chances = np.vstack([table.sum(axis=0, where=~watched[:, None]), table[watched]]).T
            counts.append(chances.shape[1])
        found[tuple(map(slice, counts))] = chances.reshape(counts)
        return found.ravel()

    def gains(self, t: int, weights: tuple[Floats, Floats], in_logs: bool) -> Gains:
        """The weights of the own and the shared rewards, as the kernel takes them at time ``t``."""
        (own, shared), last = weights, self.space.rows(self.space.problem.n_agents - 1, t)
        of_row = self.over_rows(t, own, np.add if in_logs else np.multiply)
        row_kinds = self.over_rows(t, self.row_kinds)
        return Gains(of_row, own[last], shared, row_kinds, self.row_kinds[last], self._special)

    @cached_property
    def _special(self) -> Ints:
        return np.flatnonzero(self._kind[self.space.first_row[-2] :])

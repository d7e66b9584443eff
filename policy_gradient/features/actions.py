"""What a policy can choose in a joint state.

A *controller* is the central one, whose actions are the joint moves (agent 0 slowest), or
under distributed control each hunter, whose actions are its 5 moves.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.model.joint_states import joint_sums
from policy_gradient.features.base import FeatureSet, Terms


class Actions(NamedTuple):
    """The actions in a batch of states. Row k of ``terms`` is ``log_q.flat[k]``."""

    log_q: Floats  # (state, controller, action); -inf if blocked or forbidden
    terms: Terms

    def logits(self, table: Floats) -> Floats:
        """log q + θ·φ."""
        logits = self.terms.sums(table).reshape(self.log_q.shape)
        logits += self.log_q
        return logits


def actions_in(features: FeatureSet, t: int, states: Ints) -> Actions:
    """List the actions at time ``t`` in ``states`` (batch, agent), a C-ordered int64 array."""
    passive, n_agents = features.game.passive, states.shape[1]
    if features.independent:
        return Actions(passive.log_moves(states), features.terms(states))
    targets, log_q = passive.moves(states)
    following = targets.reshape(len(states), -1).take(_joint_moves(*targets.shape[1:]), axis=1)
    following, log_q = following.reshape(-1, n_agents), joint_sums(log_q)
    if (allowed := features.allowed(t, states, following)) is not None:
        allowed = allowed.reshape(log_q.shape) & (log_q > -np.inf)
        # A state with no way on is one that the policy never enters. There it may do anything.
        log_q = np.where(allowed | ~allowed.any(axis=1, keepdims=True), log_q, -np.inf)
    return Actions(log_q[:, None], features.step_terms(states, following))


@cache
def _joint_moves(n_agents: int, n_moves: int) -> Ints:
    """(joint move, agent): where each agent's part stands in a flat (agent, move) table."""
    return np.asarray(list(np.ndindex((n_moves,) * n_agents)) + n_moves * np.arange(n_agents))


@cache
def move_strides(n_agents: int, n_moves: int) -> Ints:
    """What one more of each agent's move adds to the number of a joint move."""
    return np.asarray(n_moves ** np.arange(n_agents)[::-1])


def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Return where each distinct row first appears, and which of those each row equals."""
    first, which = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    buckets = np.full(2 << len(rows).bit_length(), -1, np.int32)
    return first[: _group_rows(rows, buckets, first, which)], which


@kernel
def _group_rows(rows: Ints, buckets: Ints, first: Ints, which: Ints) -> int:
    count, mask = 0, len(buckets) - 1
    for row in range(len(rows)):
        key = np.uint64(0)
        for column in range(rows.shape[1]):
            key = (key + np.uint64(rows[row, column])) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(32)
        bucket = np.int64(key) & mask
        while buckets[bucket] >= 0:
            differences = 0
            for column in range(rows.shape[1]):
                differences |= rows[row, column] ^ rows[first[buckets[bucket]], column]
            if not differences:
                break
            bucket = (bucket + 1) & mask
        if buckets[bucket] < 0:
            buckets[bucket], first[count] = count, row
            count += 1
        which[row] = buckets[bucket]
    return count

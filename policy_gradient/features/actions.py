"""What a policy can choose in a joint state.

A *controller* is the central one, whose actions are the 5^M joint moves (hunter 0 slowest), or
under distributed control each hunter, whose actions are its 5 moves.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.model.joint_states import joint_sums
from policy_gradient.features.base import N_MOVES, FeatureSet, Terms


class Actions(NamedTuple):
    """The actions in a batch of states. Row k of ``terms`` and ``cells`` is ``log_q.flat[k]``."""

    log_q: Floats  # (state, controller, action); -inf if blocked
    terms: Terms
    cells: Ints  # where each joint move leads; empty under distributed control

    def logits(self, table: Floats) -> Floats:
        """log q + θ·φ. As q is uniform, it only masks blocked moves and shifts the rest."""
        logits = self.terms.sums(table).reshape(self.log_q.shape)
        logits += self.log_q
        return logits


def actions_in(features: FeatureSet, states: Ints) -> Actions:
    """List the actions in ``states`` (batch, hunter), a C-ordered int64 array."""
    passive, n_hunters = features.game.passive, states.shape[1]
    if features.independent:
        return Actions(passive.log_moves(states), features.terms(states), states[:0])
    targets, log_q = passive.moves(states)
    cells = targets.reshape(len(states), -1).take(_joint_moves(n_hunters), axis=1)
    cells = cells.reshape(-1, n_hunters)
    return Actions(joint_sums(log_q)[:, None], features.terms(cells), cells)


@cache
def _joint_moves(n_hunters: int) -> Ints:
    """(joint move, hunter): where each hunter's part stands in a flat (hunter, move) table."""
    return np.asarray(list(np.ndindex((N_MOVES,) * n_hunters)) + N_MOVES * np.arange(n_hunters))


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

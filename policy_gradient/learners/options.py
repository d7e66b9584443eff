"""What a policy can choose in a joint state, and what the hunters get for it.

A *chooser* is the central controller, whose options are the 5^M joint moves (hunter 0 slowest),
or under distributed control each hunter, whose options are its 5 moves.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.terms import Terms
from policy_gradient.features.thesis import N_MOVES, FeatureSet


class Options(NamedTuple):
    """The options in a batch of states. Row k of ``terms`` and ``cells`` is ``log_q.flat[k]``."""

    log_q: Floats  # (state, chooser, option); -inf if blocked
    terms: Terms
    cells: Ints  # where the chooser's hunters end up

    def logits(self, table: Floats) -> Floats:
        """log q + θ·φ. As q is uniform, it only masks blocked moves and shifts the rest."""
        logits = self.terms.sums(table).reshape(self.log_q.shape)
        logits += self.log_q
        return logits


def options_in(features: FeatureSet, states: Ints) -> Options:
    """List the options in ``states`` (batch, hunter), a C-ordered int64 array."""
    targets, log_q = features.game.passive.moves(states)
    if features.independent:
        return Options(log_q, features.terms(states), targets.reshape(-1, 1))
    n_states, n_hunters = states.shape
    cells = np.empty((n_states * N_MOVES**n_hunters, n_hunters), np.int64)
    joint_log_q = np.empty(len(cells))
    _combine_moves(targets, log_q, cells, joint_log_q)
    return Options(
        joint_log_q.reshape(n_states, 1, N_MOVES**n_hunters), features.terms(cells), cells
    )


@kernel
def _combine_moves(targets: Ints, log_q: Floats, cells: Ints, joint_log_q: Floats) -> None:
    joint_log_q[:] = 0.0
    n_hunters = targets.shape[1]
    for hunter in range(n_hunters):
        before, after = N_MOVES**hunter, N_MOVES ** (n_hunters - 1 - hunter)
        row = np.uint64(0)
        for state in range(len(targets)):
            for _ in range(before):
                for move in range(N_MOVES):
                    cell, log_share = targets[state, hunter, move], log_q[state, hunter, move]
                    for _ in range(after):
                        cells[row, hunter] = cell
                        joint_log_q[row] += log_share
                        row += np.uint64(1)


class Catches(NamedTuple):
    """What joint states pay if they are scored."""

    own: Floats  # (state, hunter): a hare's reward, or the full reward of a stag caught
    shares: Floats  # (state, hunter): the same, but adding up to the team's reward
    totals: Floats  # (3, state): the team's reward, and hunters on hares and on stags caught

    def rewards(self, independent: bool) -> Floats:
        """What each of the thesis's choosers learns from, (chooser, state)."""
        return self.own.T if independent else self.totals[:1]


def catches_in(game: StagHunt, states: Ints) -> Catches:
    """Find what is caught in ``states`` (batch, hunter)."""
    found = Catches(np.empty(states.shape), np.empty(states.shape), np.zeros((3, len(states))))
    prey = game.has_hare.ravel(), game.has_stag.ravel(), game.hare_reward, game.stag_reward
    _find_catches(states, *prey, game.quorum, game.stag_pays == "each", *found)
    return found


@kernel
def _find_catches(
    states: Ints,
    has_hare: Bools,
    has_stag: Bools,
    hare_reward: float,
    stag_reward: float,
    quorum: int,
    each: bool,
    own: Floats,
    shares: Floats,
    totals: Floats,
) -> None:
    for row in range(len(states)):
        for hunter in range(states.shape[1]):
            cell = states[row, hunter]
            own[row, hunter] = shares[row, hunter] = hare_reward * has_hare[cell]
            totals[1, row] += has_hare[cell]
            if has_stag[cell]:
                heads = 0
                for other in range(states.shape[1]):
                    heads += states[row, other] == cell
                if heads >= quorum:
                    own[row, hunter] = stag_reward
                    shares[row, hunter] = stag_reward if each else stag_reward / heads
                    totals[2, row] += 1
            totals[0, row] += shares[row, hunter]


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

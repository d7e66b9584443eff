"""The two terms that look at a whole step, from states to next states, and what they pay."""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints


class MoveTable(NamedTuple):
    """Pays each of its agents ``values[row[t], k]`` for the move ``keys[k]`` that arrives at t.

    It pays nothing where ``row[t]`` is -1, or for a move that is not listed.
    """

    agents: Ints
    row: Ints
    values: Floats
    keys: Ints  # of ``move_keys``, in rising order; the last is past every move

    @property
    def ends(self) -> Ints:
        """The states that the listed moves leave and enter, (2, move)."""
        return np.array(np.divmod(self.keys[:-1], 1 << 32))

    def paid(self, times: Ints, sources: Ints, targets: Ints) -> Floats:
        """What one of its agents earns by moves that arrive at these times."""
        keys, rows = move_keys(sources, targets), self.row[times]
        at = np.searchsorted(self.keys, keys)
        return np.where((self.keys[at] == keys) & (rows >= 0), self.values[rows, at], 0.0)


class Separation(NamedTuple):
    """Where ``scored[t]``, no two of its agents share a state at time t.

    With ``swaps``, no two exchange their states on the way there either.
    """

    agents: Ints
    scored: Bools
    swaps: bool

    def broken_by(self, states: Ints, before: Ints | None) -> Bools:
        """Which of its agents collide, (batch, member). Without ``before``, swaps go unseen."""
        here = states[:, self.agents]
        broken = _repeated(here)
        if self.swaps and before is not None:
            broken |= _repeated(crossings(before[:, self.agents], here))
        return broken


def move_keys(sources: Ints, targets: Ints) -> Ints:
    """A number for each pair of states."""
    return np.asarray((np.asarray(sources, np.int64) << 32) + targets)


def crossings(sources: Ints, targets: Ints) -> Ints:
    """A number that a move shares with its reverse. Two agents with the same one collide."""
    return move_keys(np.minimum(sources, targets), np.maximum(sources, targets))


def _repeated(rows: Ints) -> Bools:
    """Mark the entries that have an equal in their row."""
    ordered, repeated = np.sort(rows, axis=1), np.zeros(rows.shape, np.bool_)
    row, place = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
    order = rows.argsort(axis=1) if len(row) else rows
    repeated[row, order[row, place]] = repeated[row, order[row, place + 1]] = True
    return repeated

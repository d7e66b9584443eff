"""The passive dynamics q on batches of state numbers (..., agent). Nothing here is checked."""

from functools import cached_property

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel
from klcontrol.model.dynamics import Dynamics


class Passive:
    """Where moves lead, and how likely q makes them. Move k is the k-th entry of a state's row."""

    def __init__(self, dynamics: Dynamics, starts: Ints) -> None:
        self._dynamics, self._starts = dynamics, starts
        self._shared = not dynamics.first_row.any()

    @cached_property
    def n_moves(self) -> int:
        return int(np.diff(self._dynamics.row_start).max())

    def _rows(self, states: Ints) -> Ints:
        return states if self._shared else states + self._dynamics.first_row

    def _by_move(self, of_entries: np.ndarray, rows: Ints, missing: float | None) -> np.ndarray:
        """Gather (..., agent, move). A short row is filled with ``missing``, or its first entry."""
        row_start = self._dynamics.row_start
        if len(of_entries) == self.n_moves * (len(row_start) - 1):
            return of_entries.reshape(-1, self.n_moves).take(rows, axis=0)
        first = row_start[rows][..., None]
        entries = first + np.arange(self.n_moves)
        exists = entries < row_start[rows + 1][..., None]
        found = of_entries[np.where(exists, entries, first)]
        return found if missing is None else np.where(exists, found, missing)

    def log_moves(self, states: Ints) -> Floats:
        """Log q of every move, (..., agent, move); -inf if it is blocked or missing."""
        return self._by_move(self._dynamics.log_passive, self._rows(states), -np.inf)

    def moves(self, states: Ints) -> tuple[Ints, Floats]:
        """The next state of every move, and ``log_moves``. One of -inf leads nowhere new."""
        targets = self._by_move(self._dynamics.targets, self._rows(states), None)
        return targets.astype(np.int64), self.log_moves(states)

    def step(self, states: Ints, moves: Ints) -> Ints:
        """The states that existing ``moves`` lead to."""
        entries = self._dynamics.row_start.take(self._rows(states)) + moves
        return self._dynamics.targets.take(entries).astype(np.int64)

    def _entries_between(self, states: Ints, next_states: Ints) -> tuple[Ints, Ints]:
        """Each state's row, and the entry of it that leads to the next state, or -1."""
        rows = np.array(self._rows(states), np.int64, order="C")
        entries = np.array(np.broadcast_to(next_states, rows.shape), np.int64, order="C")
        _find_entries(self._dynamics, rows.reshape(-1), entries.reshape(-1))
        return rows, entries

    def moves_between(self, states: Ints, next_states: Ints) -> tuple[Ints, Bools]:
        """The move that takes each agent to its next state, and whether there is one."""
        rows, entries = self._entries_between(states, next_states)
        return np.maximum(entries - self._dynamics.row_start.take(rows), 0), entries >= 0

    def log_prob(self, paths: Ints) -> Floats:
        """Log q of each path (batch, time, agent); -inf if it cannot happen."""
        entries = self._entries_between(paths[:, :-1], paths[:, 1:])[1]
        legal = (paths[:, 0] == self._starts).all(axis=1) & (entries >= 0).all(axis=(1, 2))
        return np.where(legal, self._dynamics.log_passive.take(entries).sum(axis=(1, 2)), -np.inf)


@kernel
def _find_entries(dynamics: Dynamics, rows: Ints, targets: Ints) -> None:
    """Replace each of ``targets`` by the open entry of its row that leads there, or by -1."""
    row_start, leads_to, log_passive = dynamics.row_start, dynamics.targets, dynamics.log_passive
    for k in range(len(rows)):
        found = -1
        for entry in range(row_start[rows[k]], row_start[rows[k] + 1]):
            at = np.uint64(entry)
            found = entry if (leads_to[at] == targets[k]) & (log_passive[at] > -np.inf) else found
        targets[k] = found

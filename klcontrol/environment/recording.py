"""The episodes that an environment has played."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from klcontrol.stag_hunt.grid import MOVES


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """The finished episodes of one game, in the order in which they ended.

    Attributes
    ----------
    paths
        Cells, (episode, T+1, M, 2). Stags that wander follow the hunters.
    probabilities
        (episode, T, M, 5) if any were recorded, with NaN at the steps that had none.
    """

    paths: Ints
    probabilities: Floats | None

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"Recording({len(self)} episodes)"


class Recorder:
    """Follows episodes that run side by side, and keeps each one that reaches its horizon."""

    def __init__(self, n: int, horizon: int, n_hunters: int, n_agents: int) -> None:
        self._rows, self._n_hunters = np.arange(n), n_hunters
        self._paths = np.zeros((n, horizon + 1, n_agents), np.int32)
        self._probabilities: Floats | None = None
        self._is_whole = np.zeros(n, np.bool_)  # whether it began since the log was last cleared
        self._finished: list[tuple[Ints, Ints, Floats | None]] = []

    def start(self, rows: slice | Bools, states: Ints) -> None:
        self._paths[rows, 0], self._is_whole[rows] = states, True
        if self._probabilities is not None:
            self._probabilities[rows] = np.nan

    def note(self, t: Ints, probabilities: Floats) -> None:
        if self._probabilities is None:
            self._probabilities = np.full(
                (*self._paths.shape[:2], self._n_hunters, len(MOVES)), np.nan
            )
        self._probabilities[self._rows, t] = probabilities

    def arrive(self, t: Ints, games: Ints, states: Ints, ended: Bools) -> None:
        self._paths[self._rows, t] = states
        if (kept := ended & self._is_whole).any():
            noted = None if self._probabilities is None else self._probabilities[kept]
            self._finished.append((games[kept], self._paths[kept], noted))

    def clear(self, t: Ints) -> None:
        self._finished, self._is_whole = [], t == 0

    def episodes(self, games: Sequence[int], horizon: int) -> tuple[Ints, Floats | None]:
        """The paths of states and the probabilities of some games, which have this horizon."""
        paths, noted = [self._paths[:0, : horizon + 1]], []
        for played, states, probabilities in self._finished:
            wanted = np.isin(played, games)
            paths.append(states[wanted, : horizon + 1])
            if self._probabilities is not None:
                blank = np.full((len(paths[-1]), horizon, *self._probabilities.shape[2:]), np.nan)
                noted.append(blank if probabilities is None else probabilities[wanted, :horizon])
        table = np.concatenate(noted) if noted else None
        return np.concatenate(paths), None if table is None or np.isnan(table).all() else table

"""What hunters observe, for a batch of joint states in one game or in several.

The cells of all games are numbered in one run, game after game, so a batch may mix them. Stags
that wander follow the hunters in a joint state; they are seen, and observe nothing.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Bools, Ints, checked_count, offsets
from inference.support.compiled import kernel
from inference.support.errors import unknown
from inference.support.inputs import listed
from inference.support.limits import Limits
from klcontrol.model.dynamics import Dynamics
from klcontrol.stag_hunt.grid import MOVES

OBSERVATIONS = ("dict", "flat", "planes")
PLANES = ("own cell", "other hunters", "hares", "stags", "walls", "time")
_HEAD = 4  # a vector opens with the time, the hunter, and its row and column

Observation: TypeAlias = dict[str, NDArray[Any]] | NDArray[np.float32]


class Layout(Protocol):
    """The part of a stag hunt that can be seen."""

    shape: tuple[int, int]
    horizon: int
    n_agents: int
    n_hunters: int
    dynamics: Dynamics
    is_open: Bools
    has_hare: Bools
    has_stag: Bools


class View:
    """One kind of observation of games that have equally many hunters and agents.

    Attributes
    ----------
    first_cell
        The number of each game's first cell.
    legal
        (cell, move): 1 where the move is not blocked.
    shape
        Of one hunter's array; for ``"dict"``, of its vector.
    """

    def __init__(self, games: Sequence[Layout], kind: str, grid: Sequence[int] | None) -> None:
        check_kind(kind, grid)
        self.kind, self.n_hunters, self.n_agents = kind, games[0].n_hunters, games[0].n_agents
        self.horizons = np.array([game.horizon for game in games])
        self.first_cell = offsets([game.is_open.size for game in games])
        self.grid = _checked_grid(grid, games)
        is_legal = np.concatenate([game.dynamics.log_passive > -np.inf for game in games])
        self.legal = is_legal.view(np.int8).reshape(-1, len(MOVES))
        self._hunters: NDArray[Any] = np.arange(self.n_hunters)
        clocks: list[NDArray[Any]] = [np.arange(horizon + 1) for horizon in self.horizons]
        self.shape: tuple[int, ...] = (_HEAD + 2 * self.n_agents,)
        if kind == "flat":
            self._hunters = _centred(self._hunters, self.n_hunters - 1)
            clocks = [_centred(t, t[-1]) for t in clocks]
            self.shape = (self.shape[0] + len(MOVES),)
        elif kind == "planes":
            self.shape = (len(PLANES), *self.grid)
            # p* depends on the steps that are left, and changes most when they are few.
            clocks = [1 / (1 + t[::-1]) for t in clocks]
            size = 8.0 * len(games) * math.prod(self.shape)
            Limits().check(size, "the planes", "use fewer games or a smaller grid")
            self._scenery = np.stack([_scenery(game, self.grid) for game in games])
        self._cells = np.concatenate([_cells(game.shape, kind == "flat") for game in games])
        self._clocks, self._first_time = np.concatenate(clocks), offsets(self.horizons + 1)
        self.size = self.n_hunters * math.prod(self.shape)  # numbers in one joint state

    def __call__(self, t: Ints, games: Ints, states: Ints) -> Observation:
        """Observe ``states`` (batch, agent) at times ``t`` of ``games``, both (batch,)."""
        clock = t if self.kind == "dict" else self._clocks.take(self._first_time.take(games) + t)
        if self.kind == "planes":
            return self._planes(clock, games, states)
        vectors = np.empty((len(states), self.n_hunters, *self.shape), clock.dtype)
        _fill_vectors(clock, self._hunters, self._cells, states, vectors)
        masks = self.legal.take(states[:, : self.n_hunters], axis=0)
        if self.kind == "dict":
            return {"observation": vectors, "action_mask": masks}
        vectors[..., -len(MOVES) :] = masks
        return vectors

    def _planes(self, clock: NDArray[Any], games: Ints, states: Ints) -> NDArray[np.float32]:
        cells = self._cells.take(states[:, : self.n_hunters], axis=0)
        row, hunter = np.arange(len(states))[:, None], self._hunters
        place = cells[..., 0], cells[..., 1]
        shared = self._scenery.take(games, axis=0)
        np.add.at(shared[:, PLANES.index("other hunters")], (row, *place), np.float32(1))
        if self.n_agents > self.n_hunters:
            stags = self._cells.take(states[:, self.n_hunters :], axis=0).transpose(2, 0, 1)
            shared[:, PLANES.index("stags")] = 0
            np.add.at(shared[:, PLANES.index("stags")], (row, *stags), np.float32(1))
        shared[:, PLANES.index("time")] = clock[:, None, None]
        planes = shared[:, None].repeat(self.n_hunters, axis=1)
        planes[row, hunter, PLANES.index("own cell"), *place] = 1
        planes[row, hunter, PLANES.index("other hunters"), *place] -= 1
        return planes

    def of_paths(self, paths: Ints, since: int = 0) -> Observation:
        """Observe paths (batch, time, agent) of the first game, which begin at ``since``."""
        t = np.tile(since + np.arange(paths.shape[1]), len(paths))
        seen = self(t, np.zeros_like(t), paths.reshape(-1, self.n_agents).copy())
        return mapped(seen, lambda array: array.reshape(*paths.shape[:2], *array.shape[1:]))


def check_kind(kind: str, grid: Sequence[int] | None) -> None:
    if kind not in OBSERVATIONS:
        raise ValueError(unknown("observation", kind, OBSERVATIONS))
    if grid is not None and kind != "planes":
        raise ValueError("grid is the size of the planes; it needs observation='planes'")


def rows_of(seen: Observation) -> Iterable[Observation]:
    """Split an observation along its first axis."""
    if not isinstance(seen, dict):
        return seen
    pairs = zip(seen["observation"], seen["action_mask"], strict=True)
    return ({"observation": vector, "action_mask": mask} for vector, mask in pairs)


def joined(array: NDArray[Any], axis: int) -> NDArray[Any]:
    """What a central controller sees: the hunters' arrays, along ``axis``, end to end."""
    return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])


def mapped(seen: Observation, function: Any) -> Observation:
    """Apply a function to an observation's array, or to both of them."""
    if isinstance(seen, dict):
        return {name: function(array) for name, array in seen.items()}
    return np.asarray(function(seen))


def _centred(values: Any, highest: Any) -> NDArray[np.float32]:
    """Map 0 … highest onto -1 … 1."""
    return np.asarray((2 * values - highest) / np.maximum(highest, 1), np.float32)


def _cells(shape: tuple[int, int], centred: bool) -> NDArray[Any]:
    """The row and the column of each cell."""
    rows, columns = (_centred(np.arange(n), n - 1) if centred else np.arange(n) for n in shape)
    cells = np.empty((*shape, 2), np.float32 if centred else np.int32)
    cells[..., 0], cells[..., 1] = rows[:, None], columns
    return cells.reshape(-1, 2)


def _checked_grid(grid: Sequence[int] | None, games: Sequence[Layout]) -> tuple[int, ...]:
    largest = tuple(map(max, zip(*(game.shape for game in games), strict=True)))
    if grid is None:
        return largest
    sizes = tuple(checked_count("each size in grid", size) for size in listed("grid", grid))
    if len(sizes) != 2 or sizes[0] < largest[0] or sizes[1] < largest[1]:
        raise ValueError(f"grid must be rows and columns of at least {largest}, got {sizes}")
    return sizes


def _scenery(game: Layout, grid: tuple[int, ...]) -> NDArray[np.float32]:
    """The planes without hunters or time. Walls fill the grid below and right of the game."""
    planes = np.zeros((len(PLANES), *grid), np.float32)
    planes[PLANES.index("walls")] = 1
    for name, mask in ("hares", game.has_hare), ("stags", game.has_stag), ("walls", ~game.is_open):
        planes[PLANES.index(name), : game.shape[0], : game.shape[1]] = mask
    return planes


@kernel
def _fill_vectors(clock: Any, hunters: Any, cells: Any, states: Ints, vectors: Any) -> None:
    n_rows, n_agents = states.shape
    everyone = np.empty(2 * n_agents, vectors.dtype)
    for row in range(n_rows):
        for agent in range(n_agents):
            cell = np.uint64(states[row, agent])
            everyone[2 * agent], everyone[2 * agent + 1] = cells[cell, 0], cells[cell, 1]
        for hunter in range(len(hunters)):
            vector = vectors[row, hunter]
            vector[0], vector[1] = clock[row], hunters[hunter]
            vector[2], vector[3] = everyone[2 * hunter], everyone[2 * hunter + 1]
            for k in range(2 * n_agents):
                vector[np.uint64(_HEAD + k)] = everyone[k]

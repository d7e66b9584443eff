"""The stag hunt: a ``Problem`` on a grid, with hares and stags."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference.support.arrays import Bools, Ints, Rng, checked_count, read_only
from inference.support.errors import check_limit
from inference.support.files import atomic_write
from klcontrol.model.horizons import EVERY_STEP
from klcontrol.model.problem import MAX_AGENTS, Problem, Regime
from klcontrol.model.rewards import QuorumReward, StateReward
from klcontrol.model.terms import Quarry
from klcontrol.stag_hunt.files import CELL_AXES, checked_keys, find_game, read_keys, without_layout
from klcontrol.stag_hunt.grid import MOVES, grid_walk
from klcontrol.stag_hunt.pictures import html_picture, rgb_picture
from klcontrol.stag_hunt.regimes import hunt_regime
from klcontrol.stag_hunt.views import View

Cells: TypeAlias = Iterable[Sequence[int]] | Ints


class StagHunt(Problem):
    """Hunters on a grid. A hare pays any hunter on it; a stag pays once a quorum is on it.

    The arguments are the keys of a game file. A game does not change; see ``replace``.

    Parameters
    ----------
    shape
        The grid's rows and columns. Cells are ``(row, column)``, from 0.
    horizon
        The number of steps, T, or ``math.inf`` for an endless hunt, whose cost is that of a step.
    hunters, hares, stags, walls
        Cells. Hunters may share one, and may start on prey.
    cost
        ``"end"`` scores x_T, ``"path"`` scores x_1 … x_T. The default is ``"end"``, but an
        endless hunt has only ``"path"``.
    hare_reward, stag_reward
        What a hare pays each hunter on it, and what a caught stag pays.
    stag_pays
        ``"team"`` pays ``stag_reward`` once, ``"each"`` once for every hunter on the stag.
    quorum
        The hunters it takes to catch a stag.
    stags_wander
        Whether the stags take the hunters' random walk, whatever is done. They are then
        uncontrolled agents, and positions list them after the ``n_hunters`` hunters.
    map
        The grid drawn as text, in place of ``shape`` and cells: ``H`` hunter, ``h`` hare,
        ``S`` stag, ``#`` wall, ``.`` open.
    name
        A label for tables and reports.

    Attributes
    ----------
    is_open, has_hare, has_stag
        Masks over the grid at the start, (row, column).
        Cell ``(r, c)`` is state ``r * columns + c``.
    """

    agent_noun, position_names = "hunter", ("row", "column")
    blocked_move_lands = MOVES.index("stay")
    reports_catches = True
    _how_to_change = "use game.replace({}=...)"

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        horizon: float | None = None,
        hunters: Cells | None = None,
        hares: Cells | None = None,
        stags: Cells | None = None,
        *,
        walls: Cells | None = None,
        cost: str | None = None,
        hare_reward: float = 1.0,
        stag_reward: float = 3.0,
        stag_pays: str = "team",
        quorum: int = 2,
        stags_wander: bool = False,
        map: str | Sequence[str] | None = None,
        name: str = "stag hunt",
    ) -> None:
        cells = {"hunters": hunters, "hares": hares, "stags": stags, "walls": walls}
        layout = {"shape": shape, "horizon": horizon, **cells, "map": map, "cost": cost}
        rules: dict[str, Any] = {"hare_reward": hare_reward, "stag_reward": stag_reward}
        rules |= {"stag_pays": stag_pays, "quorum": quorum, "stags_wander": stags_wander}
        keys = checked_keys({k: v for k, v in layout.items() if v is not None} | rules)
        self._keys = keys
        self.shape, self.hunters, self.walls = keys.shape, keys.hunters, keys.walls
        self.hares, self.hare_reward = keys.hares, keys.hare_reward
        self.stags, self.stag_reward = keys.stags, keys.stag_reward
        self.cost, self.stag_pays, self.quorum = keys.cost, keys.stag_pays, keys.quorum
        self.stags_wander, self.n_hunters = keys.stags_wander, len(keys.hunters)
        self.is_open = read_only(~self._mask(self.walls))
        self.has_hare, self.has_stag = self._mask(self.hares), self._mask(self.stags)

        times, each = [-1] if self.cost == "end" else None, self.stag_pays == "each"
        starts = self._numbers(self.hunters + self.stags * self.stags_wander)
        wandering = range(self.n_hunters, len(starts))
        self.interchangeable = not wandering
        paid: Any = {"agents": range(self.n_hunters) if wandering else None, "times": times}
        on_hares = StateReward(self.has_hare.ravel() * self.hare_reward, **paid)
        on_stags = [
            QuorumReward(where, self.stag_reward, quorum=self.quorum, each=each, **paid)
            for where in ([Quarry(stag) for stag in wandering] or self._numbers(self.stags))
        ]
        walk, rewards = grid_walk(self.is_open, len(starts)), [on_hares, *on_stags]
        super().__init__(
            walk, starts, keys.horizon, rewards, uncontrolled=wandering, name=str(name)
        )

    def _numbers(self, cells: Iterable[tuple[int, int]]) -> list[int]:
        return [row * self.shape[1] + column for row, column in cells]

    def _mask(self, cells: Iterable[tuple[int, int]]) -> Bools:
        mask = np.zeros(self.shape, np.bool_)
        mask.ravel()[self._numbers(cells)] = True
        return read_only(mask)

    @classmethod
    def load(cls, source: str | Path) -> "StagHunt":
        """Load a preset by its name, or a TOML or JSON game file by its path."""
        path = find_game(source)
        try:
            keys = read_keys(path)
            name = keys.pop("name", path.stem)
            return cls(**dict(checked_keys(keys)), name=name)
        except ValueError as error:
            raise type(error)(f"{source}: {error}") from None

    @classmethod
    def random(
        cls,
        shape: Sequence[int] = (20, 20),
        horizon: float = 10,
        hunters: int = 10,
        hares: int | None = None,
        stags: int | None = None,
        *,
        cost: str | None = None,
        hare_reward: float = 2.0,
        stag_reward: float = 10.0,
        stag_pays: str = "team",
        quorum: int = 2,
        stags_wander: bool = False,
        rng: Rng = None,
    ) -> "StagHunt":
        """Draw a layout with that many hunters, hares and stags.

        Prey are on distinct cells, hunters anywhere. The defaults are those of Kappen, Gómez and
        Opper: two hares for each hunter, a stag for every two, and rewards of 2 and 10.
        """
        rows, columns = checked_keys({"shape": shape, "horizon": 1, "hunters": [(0, 0)]}).shape
        check_limit("hunters", checked_count("hunters", hunters), MAX_AGENTS)
        hares = checked_count("hares", 2 * hunters if hares is None else hares, 0)
        stags = checked_count("stags", hunters // 2 if stags is None else stags, 0)
        if hares + stags > rows * columns:
            raise ValueError(f"{hares} hares and {stags} stags do not fit a {rows}×{columns} grid")
        generator = np.random.default_rng(rng)
        prey = generator.choice(rows * columns, hares + stags, replace=False)
        starts = generator.integers(rows * columns, size=hunters)
        cells = [[divmod(s, columns) for s in group.tolist()] for group in (starts, prey)]
        return cls(
            (rows, columns),
            horizon,
            cells[0],
            cells[1][:hares],
            cells[1][hares:],
            cost=cost,
            hare_reward=hare_reward,
            stag_reward=stag_reward,
            stag_pays=stag_pays,
            quorum=quorum,
            stags_wander=stags_wander,
            name="random",
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the game's keys as plain lists and numbers: ``StagHunt(**keys)`` is the game.

        They are valid JSON, so an endless horizon is the text ``"inf"``. ``stags_wander`` is
        there only if it is true.
        """
        left_out = None if self.stags_wander else {"stags_wander"}
        return self._keys.model_dump(mode="json", exclude=left_out)

    def replace(self, **keys: Any) -> "StagHunt":
        """Return the game with some keys changed. A ``map`` replaces the whole layout."""
        name = keys.pop("name", self.name)
        kept = without_layout(dict(self._keys)) if "map" in keys else dict(self._keys)
        return StagHunt(**dict(checked_keys(kept | keys)), name=name)

    def save(self, path: str | Path) -> None:
        """Write a game file: JSON if the name ends in ``.json``, else TOML.

        The game's name is not written: a loaded game is named after its file.
        """
        keys = self.to_dict()
        # These values are written alike in both formats, but for TOML's own infinity.
        toml = "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())
        toml = toml.replace('"inf"', "inf")
        text = json.dumps(keys) if Path(path).suffix.lower() == ".json" else toml
        with atomic_write(path) as file:
            file.write(f"{text}\n".encode())

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.shape

    def to_positions(self, states: Ints) -> Ints:
        positions = np.empty((*np.shape(states), 2), np.int64)
        np.divmod(states, self.shape[1], out=(positions[..., 0], positions[..., 1]))
        return positions

    def to_states(self, positions: ArrayLike) -> Ints:
        cells = self._whole_numbers(positions, [range(self.n_agents), CELL_AXES])
        rows, columns = cells[..., 0], cells[..., 1]
        outside = (rows < 0) | (rows >= self.shape[0]) | (columns < 0) | (columns >= self.shape[1])
        if outside.any():
            size = "×".join(map(str, self.shape))
            raise ValueError(f"the cell {cells[outside][0].tolist()} is off the {size} grid")
        return rows * self.shape[1] + columns

    def _state_numbers(self, states: ArrayLike) -> Ints:
        given = super()._state_numbers(states)
        if given.shape == (2, 2) and (given < self.shape).all():
            raise ValueError(
                "states could be two hunters' cells, or two rows of state numbers. Convert cells "
                "with to_states([cells]), or give the rows one at a time"
            )
        return given

    def caught(self, states: ArrayLike) -> Bools:
        """Which stags are caught, as (batch, stag), in rows of state numbers (batch, hunter)."""
        return self.payoffs.met(self._state_numbers(states))

    def end_events(self, states: Ints) -> dict[str, Bools]:
        caught = self.payoffs.earnings(
            EVERY_STEP if self.endless else self.horizon, states
        ).in_quorum
        on_prey = {"stag": caught, "hare": self.has_hare.ravel()[states[:, : self.n_hunters]]}
        return {prey: np.asarray(hunters.any(axis=1)) for prey, hunters in on_prey.items()}

    def regime(self, policy: Any, *, ties: bool = True) -> Regime | None:
        return None if self.endless or self.uncontrolled else hunt_regime(policy, self, ties)

    def pixels(self, positions: Ints) -> NDArray[np.uint8]:
        """Return a picture (height, width, 3) with the agents on these cells (agent, 2)."""
        return rgb_picture(self._keys, positions)

    def observations(self, paths: Ints, kind: str | None, grid: Sequence[int] | None) -> Any:
        return View([self], kind or "dict", grid).of_paths(paths)

    def move_name(self, move: int) -> str:
        return MOVES[move]

    def describe_uncontrolled(self) -> str:
        return "stags that wander"

    def stored_form(self) -> dict[str, Any]:
        return self.to_dict()

    def description(self) -> str:
        """Return the game's size and rules, as sentences for a report."""
        length = "no horizon" if self.endless else f"horizon {self.horizon}"
        return (
            f"A stag hunt on a {self.shape[0]}×{self.shape[1]} grid with {length} "
            f"and {self.cost} cost. Hunters: {self.n_hunters}; hares: {len(self.hares)}, worth "
            f"{self.hare_reward:g}; stags: {len(self.stags)}, worth {self.stag_reward:g} to "
            f"{'each of ' * (self.stag_pays == 'each')}a quorum of {self.quorum}."
            f"{' The stags wander.' * self.stags_wander}"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StagHunt) and self._keys == other._keys

    def __hash__(self) -> int:
        return hash(self._keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(StagHunt, **self.to_dict(), name=self.name), ()

    def __repr__(self) -> str:
        return (
            f"StagHunt({self.name!r}, {self.shape[0]}×{self.shape[1]}, horizon {self.horizon}, "
            f"{self.n_hunters} hunters, {len(self.hares)} hares, {len(self.stags)} "
            f"{'wandering ' * self.stags_wander}stags, {self.cost} cost)"
        )

    def _repr_html_(self) -> str:
        return html_picture(self._keys, self.name)

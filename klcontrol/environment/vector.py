"""Many stag hunts at once, as a Gymnasium ``VectorEnv``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, checked_count, read_only
from klcontrol.environment.extra import from_the_extra
from klcontrol.environment.games import Games
from klcontrol.environment.hunts import RENDER_MODES, Hunts
from klcontrol.environment.spaces import space_of
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation

with from_the_extra():
    from gymnasium import spaces
    from gymnasium.vector import AutoresetMode, VectorEnv
    from gymnasium.vector.utils import batch_space


class VectorStagHunt(Hunts, VectorEnv[Observation, Any, Any]):
    """``n`` games that step at once. The other arguments are those of ``StagHuntEnv``.

    Actions are (n, M), observations (n, M, ...), and rewards (n,), or (n, M) if individual.
    As is Gymnasium's default, the step after an episode's last only starts the next one: it
    ignores that game's actions, and pays nothing.
    """

    metadata = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": 2,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        game: Games,
        n: int,
        *,
        observation: str = "dict",
        grid: Sequence[int] | None = None,
        rewards: str = "team",
        lam: float | None = None,
        masked: bool | None = None,
        record: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs = n = checked_count("n", n)
        super().__init__(game, n, observation, grid, rewards, lam, masked, record, render_mode)
        n_hunters = self._view.n_hunters
        self.single_observation_space = space_of(
            self._view, lambda own: np.stack([own] * n_hunters)
        )
        self.single_action_space = spaces.MultiDiscrete([len(MOVES)] * n_hunters)
        self.observation_space = batch_space(self.single_observation_space, n)
        self.action_space = batch_space(self.single_action_space, n)
        self._started = False

    @property
    def positions(self) -> Ints:
        """The hunters' cells, and then those of stags that wander: (n, agent, 2)."""
        columns = np.array([game.shape[1] for game in self.games])[self._playing, None]
        own_states = self._states - self._view.first_cell[self._playing, None]
        return np.stack(np.divmod(own_states, columns), axis=-1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start every game anew. ``seed`` seeds the draw of games, the stags and the action space.

        The option ``"game"`` picks these episodes' game, or lists one for each. ``"reset_mask"``,
        n booleans, starts only some. Others are refused.
        """
        asked = self._asked_games(options, "reset_mask")
        rows = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_)))
        if rows.shape != (self.num_envs,) or rows.dtype != np.bool_:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {rows!r:.80}")
        if not (self._started or rows.all()):
            raise ValueError("the first reset must start every game; leave out reset_mask")
        super().reset(seed=seed)
        if seed is not None:
            self.action_space.seed(int(self.np_random.integers(2**63)))
        self._start(rows, asked)
        self._started = True
        return self._observe(), self._infos()

    def step(self, actions: Any) -> tuple[Observation, Floats, Bools, Bools, dict[str, Any]]:
        """Move every hunter of every game. The info holds ``team_reward``, (n,)."""
        if not self._started:
            raise RuntimeError("no episode is running; call reset() first")
        moves, over = self._checked_moves(actions), self._t == self._horizons
        if not (restarting := np.count_nonzero(over)):
            team, paid, ended = self._advance(moves)
        elif restarting < self.num_envs:
            team, paid, ended = self._advance(np.where(over[:, None], MOVES.index("stay"), moves))
            team[over] = paid[over] = 0.0
            self._start(over, None)
        else:
            team, ended = np.zeros(self.num_envs), ~over
            paid = np.zeros(moves.shape) if self.reward_mode == "individual" else team
            self._start(slice(None), None)
        infos = self._infos(team_reward=team.copy())
        return self._observe(), paid, ended, np.zeros(self.num_envs, np.bool_), infos

    def action_masks(self) -> Bools:
        """Return which moves are not blocked, (n, M, 5)."""
        return self._masks()

    def render(self) -> tuple[Any, ...] | None:
        """Return each game's pixels or text, or print the texts, by ``render_mode``."""
        frames = tuple(map(self._picture, range(self.num_envs if self.render_mode else 0)))
        return None if self.render_mode in (None, "human") else frames

    def _infos(self, **fields: Any) -> dict[str, Any]:
        if self.render_mode == "human":
            self.render()
        if len(self.games) > 1:
            fields["game"] = read_only(self._playing)
        # Gymnasium pairs each field with the games that have it.
        return fields | {f"_{name}": np.ones(self.num_envs, np.bool_) for name in fields}

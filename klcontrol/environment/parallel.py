"""The stag hunt as a PettingZoo ``ParallelEnv``, for training with other libraries."""

from collections.abc import Mapping, Sequence
from operator import index
from typing import Any, ClassVar

import numpy as np

from inference.support.arrays import Rng
from klcontrol.environment.extra import from_the_extra
from klcontrol.environment.games import Games
from klcontrol.environment.hunts import RENDER_MODES, OneHunt
from klcontrol.environment.spaces import space_of
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation

with from_the_extra():
    from gymnasium import spaces
    from pettingzoo import ParallelEnv

_Observations = dict[str, Observation]
_Infos = dict[str, dict[str, Any]]


class StagHuntEnv(OneHunt, ParallelEnv):  # type: ignore[misc]
    """All hunters move at once, for exactly ``game.horizon`` steps.

    Agents are ``"hunter_0"``, ``"hunter_1"``, ... Actions 0 to 4 are stay, up, down, left and
    right; a blocked one leaves the hunter in place. Stags that wander move at the same time, and
    observations show them: after the hunters in a vector, and counted on their plane.

    Parameters
    ----------
    game
        A ``StagHunt``, a preset's name or a game file; or a list of them, with equally many
        hunters, from which each episode's is drawn.
    observation
        ``"dict"``, of ``"action_mask"`` and the integers ``"observation"``:
        ``[t, hunter, own row, own column, row 0, column 0, row 1, ...]``. ``"flat"``, the same
        scaled to -1 … 1, and then the mask. ``"planes"``, (6, rows, columns): own cell, other
        hunters, hares, stags, walls, and 1 / (1 + steps left).
    grid
        The rows and columns of the planes; by default the least that hold every game.
    rewards
        ``"team"`` gives every hunter the game's whole reward, which is what p* optimises.
        ``"individual"`` gives each its own hare, or the full reward of a stag it helps to catch.
    lam
        Adds λ log q of the actions to the reward: the team's, or each hunter's own. The soft
        optimum of the team's reward at temperature λ is then p*.
    masked
        Whether the learner applies the action masks, on which that term depends. By default it
        does if it gets them, as with ``"dict"``.
    record
        Keep the finished episodes; see ``log``.
    render_mode
        ``"rgb_array"``, ``"ansi"``, ``"human"`` or None.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "stag_hunt_v0",
        "render_modes": RENDER_MODES,
        "render_fps": 2,
        "is_parallelizable": True,
    }

    def __init__(
        self,
        game: Games,
        *,
        observation: str = "dict",
        grid: Sequence[int] | None = None,
        rewards: str = "team",
        lam: float | None = None,
        masked: bool | None = None,
        record: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(game, 1, observation, grid, rewards, lam, masked, record, render_mode)
        self.possible_agents = [f"hunter_{hunter}" for hunter in range(self.game.n_hunters)]
        self.agents: list[str] = []
        self._rng: Rng = None
        last_cell = [size - 1 for size in self.grid]
        highest = [self._view.horizons.max(), *last_cell * self.game.n_agents]
        self.state_space = spaces.Box(0, np.array(highest), dtype=np.int64)
        self.observation_spaces = dict.fromkeys(
            self.possible_agents, space_of(self._view, np.asarray)
        )
        self.action_spaces: dict[str, spaces.Discrete[np.int64]] = {
            agent: spaces.Discrete(len(MOVES)) for agent in self.possible_agents
        }

    @property
    def np_random(self) -> np.random.Generator:
        """What draws games and stags' moves. Made on first use, so copies of a new env differ."""
        self._rng = np.random.default_rng(self._rng)
        return self._rng

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_Observations, _Infos]:
        """Start an episode. ``seed`` seeds the draw of games, the stags and the action spaces.

        ``options={"game": ...}`` picks a game of the list, or its place. Others are refused.
        """
        asked = self._asked_games(options)
        if seed is not None:
            seeds = np.random.SeedSequence(seed).generate_state(self.game.n_hunters).tolist()
            for space, own_seed in zip(self.action_spaces.values(), seeds, strict=True):
                space.seed(own_seed)
            self._rng = seed
        self.agents = list(self.possible_agents)
        self._start(slice(None), asked)
        return self._observations(), self._infos(self._info())

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[_Observations, dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        """Move every hunter. Each info holds ``team_reward``: the game's, without λ log q.

        The last step terminates, and never truncates: time is observed, and nothing follows.
        """
        if not self.agents:
            raise RuntimeError("no episode is running; call reset() first")
        agents = self.possible_agents
        team, paid, ended = self._advance(np.array([self._moves(actions)]))
        if over := ended.item():
            self.agents = []
        rewards = paid[0].tolist() if paid.ndim == 2 else paid.tolist() * len(agents)
        return (
            self._observations(),
            dict(zip(agents, rewards, strict=True)),
            dict.fromkeys(agents, over),
            dict.fromkeys(agents, False),
            self._infos(self._info(team_reward=team.item())),
        )

    def _moves(self, actions: Mapping[str, Any]) -> list[int]:
        if odd := actions.keys() ^ self.action_spaces.keys():
            name = min(odd, key=str)
            raise ValueError(f"{'unknown agent' if name in actions else 'no action for'} {name!r}")
        moves = []
        for hunter, agent in enumerate(self.possible_agents):
            try:
                moves.append(index(actions[agent]))
            except TypeError:
                moves.append(-1)
            if not 0 <= moves[-1] < len(MOVES):
                self._refuse_action(hunter, actions[agent])
        return moves

    def _observations(self) -> _Observations:
        seen, agents = self._observe(), enumerate(self.possible_agents)
        if not isinstance(seen, dict):
            return {agent: seen[0, hunter] for hunter, agent in agents}
        vectors, masks = seen["observation"][0], seen["action_mask"][0]
        return {agent: {"observation": vectors[k], "action_mask": masks[k]} for k, agent in agents}

    def _infos(self, info: dict[str, Any]) -> _Infos:
        infos = {agent: info.copy() for agent in self.possible_agents}
        if self.masked and self._view.kind != "dict":  # PettingZoo's other place for a mask
            for own, mask in zip(infos.values(), self._masks()[0], strict=True):
                own["action_mask"] = mask.view(np.int8)
        return infos

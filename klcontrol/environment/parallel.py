"""The stag hunt as a PettingZoo ``ParallelEnv``, for training with other libraries."""

from collections.abc import Mapping
from operator import index
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Ints
from inference.support.errors import check_limit, unknown
from klcontrol.environment.observations import Observation, observe
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES

try:
    from gymnasium import spaces
    from pettingzoo import ParallelEnv
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'the environment needs PettingZoo: run pip install ".[env]" in the klcontrol checkout, '
        "or pip install pettingzoo",
        name=error.name,
    ) from None


MAX_HUNTERS = 5000  # everyone sees everyone, so a step's observations grow with the square
_REWARDS = ("team", "individual")
_Observations = dict[str, Observation]
_Infos = dict[str, dict[str, Any]]


class StagHuntEnv(ParallelEnv):  # type: ignore[misc]
    """All hunters move at once, for exactly ``game.horizon`` steps.

    Agents are ``"hunter_0"``, ``"hunter_1"``, ... Actions 0 to 4 are stay, up, down, left and
    right; a blocked one leaves the hunter in place. An observation is a dict of ``"action_mask"``
    and ``"observation"``: ``[t, hunter, own row, own column, row 0, column 0, row 1, ...]``.

    Parameters
    ----------
    game
        A ``StagHunt``, a preset's name or a game file.
    rewards
        ``"team"`` gives every hunter the game's whole reward, which is what p* optimises.
        ``"individual"`` gives each its own hare, or the full reward of a stag it helps to catch.
    render_mode
        ``"rgb_array"`` or None.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "stag_hunt_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 2,
        "is_parallelizable": True,
    }

    def __init__(
        self, game: StagHunt | str | Path, *, rewards: str = "team", render_mode: str | None = None
    ) -> None:
        if not isinstance(game, StagHunt | str | Path):
            raise ValueError(f"the environment needs a StagHunt, got {game!r:.80}")
        self.game = game = game if isinstance(game, StagHunt) else StagHunt.load(game)
        if rewards not in _REWARDS:
            raise ValueError(unknown("rewards", rewards, _REWARDS))
        if render_mode not in (None, "rgb_array"):
            raise ValueError(unknown("render_mode", render_mode, ["rgb_array"]))
        check_limit("hunters in the environment", game.n_agents, MAX_HUNTERS)
        self.reward_mode, self.render_mode = rewards, render_mode
        self.possible_agents = [f"hunter_{hunter}" for hunter in range(game.n_agents)]
        self.agents: list[str] = []
        self._t, self._states = 0, game.starts

        last_cell = [size - 1 for size in game.shape]
        self.state_space = _counts_up_to([game.horizon, *last_cell * game.n_agents])
        vector = _counts_up_to([game.horizon, game.n_agents - 1, *last_cell * (game.n_agents + 1)])
        mask = spaces.Box(0, 1, (len(MOVES),), np.int8)
        seen = spaces.Dict({"observation": vector, "action_mask": mask})
        self.observation_spaces = dict.fromkeys(self.possible_agents, seen)
        self.action_spaces: dict[str, spaces.Discrete[np.int64]] = {
            agent: spaces.Discrete(len(MOVES)) for agent in self.possible_agents
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    @property
    def positions(self) -> Ints:
        """The hunters' cells, (hunter, 2)."""
        return self.game.to_positions(self._states)

    def state(self) -> Ints:
        """Return ``[t, row 0, column 0, row 1, column 1, ...]``."""
        return np.append(self._t, self.positions)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_Observations, _Infos]:
        """Start an episode. The game has no chance in it: ``seed`` seeds the action spaces."""
        if seed is not None:
            seeds = np.random.SeedSequence(seed).generate_state(self.game.n_agents).tolist()
            for space, own_seed in zip(self.action_spaces.values(), seeds, strict=True):
                space.seed(own_seed)
        self.agents = list(self.possible_agents)
        self._t, self._states = 0, self.game.starts
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[_Observations, dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        """Move every hunter. Each info holds ``team_reward``, in either reward mode.

        The last step terminates, and never truncates: time is observed, and nothing follows.
        """
        if not self.agents:
            raise RuntimeError("no episode is running; call reset() first")
        agents = self.possible_agents
        self._states = self.game.passive.step(self._states, np.array(self._moves(actions)))
        self._t += 1
        payoffs, states = self.game.payoffs, self._states[None]
        team, over = payoffs.total(self._t, states).item(), self._t == self.game.horizon
        if over:
            self.agents = []
        paid = [team] * len(agents)
        if self.reward_mode == "individual":
            paid = payoffs.earnings(self._t, states).own[0].tolist()
        return (
            self._observations(),
            dict(zip(agents, paid, strict=True)),
            dict.fromkeys(agents, over),
            dict.fromkeys(agents, False),
            {agent: {"team_reward": team} for agent in agents},
        )

    def render(self) -> NDArray[np.uint8] | None:
        """Return the picture (height, width, 3) if ``render_mode`` is ``"rgb_array"``."""
        return self.game.pixels(self.positions) if self.render_mode else None

    def _moves(self, actions: Mapping[str, Any]) -> list[int]:
        if odd := actions.keys() ^ self.action_spaces.keys():
            name = min(odd, key=str)
            raise ValueError(f"{'unknown agent' if name in actions else 'no action for'} {name!r}")
        moves = []
        for agent in self.possible_agents:
            try:
                moves.append(index(actions[agent]))
            except TypeError:
                moves.append(-1)
            if not 0 <= moves[-1] < len(MOVES):
                raise ValueError(
                    f"the action of {agent} must be a whole number from 0 to 4 "
                    f"({', '.join(MOVES)}), got {actions[agent]!r}"
                )
        return moves

    def _observations(self) -> _Observations:
        vectors, masks = observe(self.game, self._t, self._states)
        return {
            agent: {"observation": vectors[hunter], "action_mask": masks[hunter]}
            for hunter, agent in enumerate(self.possible_agents)
        }


def _counts_up_to(highest: list[int]) -> spaces.Box:
    return spaces.Box(0, np.array(highest), dtype=np.int64)

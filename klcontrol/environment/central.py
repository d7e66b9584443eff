"""The stag hunt as a Gymnasium ``Env``, for libraries that know only one agent."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from inference.support.arrays import Bools
from inference.support.errors import check_limit
from klcontrol.environment.extra import from_the_extra
from klcontrol.environment.games import Games, split_moves
from klcontrol.environment.hunts import RENDER_MODES, OneHunt
from klcontrol.environment.spaces import space_of
from klcontrol.policies.protocol import MAX_JOINT_MOVES
from klcontrol.policies.users.outputs import plain_numbers
from klcontrol.stag_hunt.grid import MOVES
from klcontrol.stag_hunt.views import Observation, joined, mapped

with from_the_extra():
    from gymnasium import Env, spaces


class CentralStagHunt(OneHunt, Env[Observation, Any]):
    """One controller moves all hunters, and is paid the team's reward.

    It sees their observations joined along the first axis. The other arguments are those of
    ``StagHuntEnv``.

    Parameters
    ----------
    joint
        Whether an action is one of the 5**M joint moves, with hunter 0 slowest. By default it is
        a move for each hunter, which libraries draw independently; p* does not.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        game: Games,
        *,
        observation: str = "dict",
        grid: Sequence[int] | None = None,
        joint: bool = False,
        lam: float | None = None,
        masked: bool | None = None,
        record: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(game, 1, observation, grid, "team", lam, masked, record, render_mode)
        self.joint, self._running, n_hunters = joint, False, self.game.n_hunters
        self.observation_space = space_of(self._view, lambda own: np.concatenate([own] * n_hunters))
        self.action_space = spaces.MultiDiscrete([len(MOVES)] * n_hunters)
        if joint:
            check_limit("joint moves", len(MOVES) ** n_hunters, MAX_JOINT_MOVES, "use joint=False")
            self.action_space = spaces.Discrete(len(MOVES) ** n_hunters)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode; see ``StagHuntEnv.reset``."""
        asked = self._asked_games(options)
        super().reset(seed=seed)
        self._start(slice(None), asked)
        self._running = True
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Move every hunter; see ``StagHuntEnv.step``."""
        if not self._running:
            raise RuntimeError("no episode is running; call reset() first")
        if self.joint:
            action = split_moves(self.game, plain_numbers(action, "the action"))
        team, paid, ended = self._advance(self._checked_moves(action))
        self._running = not ended.item()
        info = self._info(team_reward=team.item())
        return self._observation(), paid.item(), ended.item(), False, info

    def action_masks(self) -> Bools:
        """Return which actions are not blocked: (5 M,), or (5**M,) for joint moves."""
        masks = self._masks()[0]
        return np.ravel(reduce(np.logical_and.outer, masks) if self.joint else masks)

    def _observation(self) -> Observation:
        return mapped(self._observe(), lambda array: joined(array[0], 0))

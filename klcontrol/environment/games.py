"""The list of games that an environment draws from, joined so that one call steps them all."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from inference.support.arrays import Floats, Ints, log_of
from inference.support.errors import check_limit
from inference.support.inputs import listed
from klcontrol.model.problem import Problem, checked_problem
from klcontrol.model.rewards import StateReward
from klcontrol.policies.protocol import own_moves
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES

MAX_HUNTERS = 5000  # everyone sees everyone, so a step's observations grow with the square

Games: TypeAlias = StagHunt | str | Path | Sequence[StagHunt | str | Path]


def checked_game(game: object) -> StagHunt:
    """Return a game, given as itself, a preset's name or a file."""
    if not isinstance(game, StagHunt | str | Path):
        raise ValueError(f"the environment needs a StagHunt, got {game!r:.80}")
    game = game if isinstance(game, StagHunt) else StagHunt.load(game)
    checked_problem(game, "the environment", uncontrolled=True)
    return game


def checked_games(given: Games) -> tuple[StagHunt, ...]:
    """Return one game or several, if one environment can play them all."""
    several = np.iterable(given) and not isinstance(given, str)
    if not (games := tuple(map(checked_game, listed("games", given) if several else [given]))):
        raise ValueError("the list of games is empty")
    if len(counts := sorted({game.n_hunters for game in games})) > 1:
        raise ValueError(f"an environment's games must have equally many hunters, got {counts}")
    check_limit("hunters in the environment", games[0].n_agents, MAX_HUNTERS)
    rules = {(game.n_agents, game.stag_reward, game.stag_pays, game.quorum) for game in games}
    if len(rules) > 1 and any(game.uncontrolled for game in games):
        raise ValueError(
            "if stags wander in one of an environment's games, they must do so in all, and be "
            "alike in number, stag_reward, stag_pays and quorum"
        )
    return games


def side_by_side(games: Sequence[StagHunt], first_cell: Ints) -> Problem:
    """One problem whose states are the cells of all games, and whose last step pays as theirs."""
    if len(games) == 1:
        return games[0]
    targets, hares = [], []
    stags: list[Any] = []
    for game, first in zip(games, first_cell.tolist(), strict=False):
        targets.append(game.dynamics.targets + first)
        rewards: Sequence[Any] = game.rewards
        hares.append(rewards[0].values)
        if game.uncontrolled:  # the same agents are the stags of every game
            stags = list(rewards[1:])
        else:
            stags += [replace(stag, state=stag.state + first) for stag in rewards[1:]]
    dynamics = games[0].dynamics._replace(
        n_states=np.full(games[0].n_agents, first_cell[-1]),
        row_start=len(MOVES) * np.arange(first_cell[-1] + 1),
        targets=np.concatenate(targets),
        log_passive=np.concatenate([game.dynamics.log_passive for game in games]),
    )
    on_hares = StateReward(np.concatenate(hares), agents=games[0].controlled)
    return Problem(
        dynamics, games[0].starts, 1, [on_hares, *stags], uncontrolled=games[0].uncontrolled
    )


def split_moves(game: StagHunt, joint_moves: np.ndarray) -> Ints:
    """Check a user's joint moves (...), and return each hunter's, (..., hunter)."""
    count = len(MOVES) ** game.n_hunters
    if joint_moves.dtype.kind not in "iu" or joint_moves.min() < 0 or joint_moves.max() >= count:
        raise ValueError(
            f"a joint move is a whole number from 0 to {count - 1}, got {joint_moves!s:.80}"
        )
    return own_moves(game, joint_moves)[..., game.n_agents - game.n_hunters :]


def log_action_priors(problem: Problem, masked: bool) -> Floats:
    """Log q of each action, (cell × move,), such that the actions of one step add up to its q.

    Without masks, staying and the k blocked actions are k + 1 ways to one step, so they share its
    q. Otherwise a maximum-entropy learner would gain log(k + 1) nats by staying beside a wall.
    """
    log_q = problem.dynamics.log_passive.reshape(-1, len(MOVES))
    if masked:
        return log_q.ravel()
    stay = MOVES.index("stay")
    stays = (log_q == -np.inf) | (np.arange(len(MOVES)) == stay)
    shared = log_q[:, [stay]] - log_of(stays.sum(axis=1, keepdims=True))
    return np.where(stays, shared, log_q).ravel()

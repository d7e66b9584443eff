"""The thesis's measures of a policy, taken as it takes them: over sampled games."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from inference.support.arrays import Floats
from klcontrol import StagHunt
from klcontrol.policies.protocol import Policy, drawn, given, of_moves
from klcontrol.policies.rollout import Transition
from klcontrol.stag_hunt.regimes import find_regime

GAMES = 1000


def thesis_measures(
    policy: Policy, game: StagHunt, control: str, seed: int, games: int = GAMES
) -> dict[str, float]:
    """Measure a policy over sampled games, and along its greedy (the thesis's MAP) trajectory.

    Under centralized control an action is a joint move, and rewards are the team's. Under
    distributed control both are one hunter's, averaged over the hunters. Every step's reward
    counts toward ``mean_reward``, whichever cost the policy was trained with.
    """
    greedy = find_regime(policy, ties=False).path
    moves, _ = game.passive.moves_between(greedy[:-1], greedy[1:])
    rng, shape = np.random.default_rng(seed), (games, game.n_agents)
    sampled = _measured(game, control, policy.play(games, lambda t: drawn(rng.random(shape))))
    along_greedy = _measured(game, control, policy.play(1, lambda t: given(moves[None, t])))
    return {
        "action_probability": sampled["probability"].mean(),
        "end_reward": sampled["reward"][-games:].mean(),
        "mean_reward": sampled["reward"].mean(),
        "map_reward": along_greedy["reward"].max(),
        "map_action_probability": along_greedy["probability"].mean(),
        "hare_share": sampled["on_hare"].mean(),
        "stag_share": sampled["on_stag"].mean(),
    }


def _measured(
    game: StagHunt, control: str, rollout: Iterable[Transition[Floats]]
) -> dict[str, Any]:
    """By name, arrays with a row for each step and episode, step by step."""
    steps = list(rollout)
    states = np.concatenate([step.next_states for step in steps])
    log_probs = np.concatenate([of_moves(step.details, step.moves) for step in steps])
    paid, central = game.payoffs.earnings(game.horizon, states), control == "centralized"
    return {
        "probability": np.exp(log_probs.sum(axis=1) if central else log_probs),
        "reward": paid.team if central else paid.own.mean(axis=1),
        "on_hare": game.has_hare.take(states),
        "on_stag": paid.in_quorum,
    }

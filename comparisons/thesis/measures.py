"""The thesis's measures of a policy, taken as it takes them: over sampled games."""

import numpy as np

from comparisons.tournaments import hunters_on_prey
from inference.support.arrays import Floats, Ints
from klcontrol import StagHunt
from klcontrol.policies.protocol import Policy, drawn, given, of_moves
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
    paths, log_probs = _play(policy, game, games, np.random.default_rng(seed), greedy)
    on_hares, on_stags = hunters_on_prey(game, paths)
    if control == "centralized":
        probabilities = np.exp(log_probs.sum(axis=2))
        states = paths[:, 1:].reshape(-1, game.n_agents)
        rewards = game.payoffs.total(game.horizon, states).reshape(
            on_hares.shape
        )  # T is always scored
    else:
        probabilities = np.exp(log_probs).mean(axis=2)
        rewards = (on_hares * game.hare_reward + on_stags * game.stag_reward) / game.n_agents
    return {
        "action_probability": probabilities[1:].mean(),
        "end_reward": rewards[1:, -1].mean(),
        "mean_reward": rewards[1:].mean(),
        "map_reward": rewards[0].max(),
        "map_action_probability": probabilities[0].mean(),
        "hare_share": on_hares[1:].mean() / game.n_agents,
        "stag_share": on_stags[1:].mean() / game.n_agents,
    }


def _play(
    policy: Policy, game: StagHunt, games: int, rng: np.random.Generator, first: Ints
) -> tuple[Ints, Floats]:
    """Follow the path ``first``, then sample games. Also returns each move's log-probability."""
    paths = np.tile(first, (games + 1, 1, 1))
    log_probs = np.empty((games + 1, game.horizon, game.n_agents))
    for t in range(game.horizon):
        moves, tables = policy.decide(t, paths[1:, t], drawn(rng.random((games, game.n_agents))))
        paths[1:, t + 1] = game.passive.step(paths[1:, t], moves)
        log_probs[1:, t] = of_moves(tables, moves)
        moves, _ = game.passive.moves_between(paths[:1, t], paths[:1, t + 1])
        log_probs[:1, t] = of_moves(policy.decide(t, paths[:1, t], given(moves))[1], moves)
    return paths, log_probs

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax

from comparisons.tournaments import tournament, tournament_game
from klcontrol import StagHunt, history_policy, passive_policy
from policy_gradient import train


def always(move):
    return lambda t, positions: np.tile(np.eye(5)[move], (*positions.shape[:2], 1))


def learned(seed, **options):
    game = StagHunt.load("duo-path")
    return train(game, 0.3, "ce", "distributed", 5, 200, rng=seed, **options).policy


def test_random_games_follow_the_thesis():
    generator = np.random.default_rng(0)
    games = [tournament_game(rng=generator) for _ in range(1500)]
    assert {side for game in games for side in game.shape} == set(range(4, 11))
    assert set(Counter(game.n_agents for game in games)) == set(range(2, 9))
    for game in games:
        room = game.shape[0] * game.shape[1] - len(game.stags)
        assert len(game.stags) == np.ceil(game.n_agents / 2)
        assert len(game.hares) == min(np.floor(1.75 * game.n_agents + 0.5), room)
    # A mean of 49 cells; each of the two draws adds 2 hunters on average.
    hunters = np.array([game.n_agents for game in games])
    expected = 2 + 2 * (49 / 150 + 49 / 300)
    assert abs(hunters.mean() - expected) < 4 * hunters.std() / np.sqrt(len(games))


@pytest.mark.parametrize(("cost", "steps"), [("path", 3), ("end", 1)])
def test_rewards_are_individual_and_follow_the_cost(cost, steps):
    hunters = [(0, 0), (0, 0), (2, 2), (1, 1)]
    game = StagHunt((3, 3), 3, hunters, hares=[(2, 2)], stags=[(0, 0), (1, 1)], cost=cost)
    (row,) = tournament(always(0), [game]).itertuples()
    assert row.reward == steps * (3 + 3 + 1 + 0) / 4
    assert row.stag_rate == 1


def test_rates_match_a_game_that_can_be_worked_out():
    # The walk reaches the hare half the time: moving right then ties, and otherwise wins.
    games = [StagHunt((1, 2), 1, [(0, 0)], hares=[(0, 1)])] * 400
    right, stay = tournament({"right": always(4), "stay": always(0)}, games).itertuples()
    assert abs(right.random_reward - 0.5) < 4 * 0.5 / np.sqrt(len(games))
    assert (right.tie_rate, right.loss_rate, right.match_won) == (right.random_reward, 0, True)
    assert (stay.win_rate, stay.loss_rate, stay.match_won) == (0, stay.random_reward, False)
    assert right.win_rate == pytest.approx(1 - right.tie_rate)


def test_the_walk_plays_apart_from_its_opponent():
    (row,) = tournament(passive_policy, 200).itertuples()
    assert min(row.win_rate, row.loss_rate) > 0.2


def test_policies_in_a_batch_play_as_they_do_alone():
    policies = {"a": learned(0), "b": learned(1), "c": learned(2, vision=(1, 3))}
    together = tournament(policies, 30, matches=2, rng=5)
    alone = tournament({name: p.for_problem for name, p in policies.items()}, 30, 2, rng=5)
    assert together.equals(alone)
    assert together["reward"].nunique() == 6


def test_a_policy_that_starts_from_zero_reaches_the_thesis_figures():
    game = StagHunt.load("duo-path")
    table = tournament(train(game, 0.1, "ce", "distributed", initial_spread=0, rng=0), 100, 3)
    assert table["match_won"].all()
    assert table["reward"].mean() > 2.5 * table["random_reward"].mean()


def test_bad_entrants_are_refused():
    with pytest.raises(ValueError, match="distributed policies"):
        tournament({"table": np.ones(5)})
    with pytest.raises(ValueError, match="games"):
        tournament(passive_policy, 0)
    centralized = train(StagHunt.load("duo"), 1.0, iterations=1, rollouts=10, rng=0).policy
    with pytest.raises(ValueError, match="distributed"):
        tournament(centralized, 3)


def test_adapters_and_logits_play_as_the_plain_policy_does():
    def rightward(t, positions):
        return np.broadcast_to([0.0, 0.0, 0.0, 0.0, 2.0], (*positions.shape[:2], 5))

    def remembering(t, paths):
        return rightward(t, paths[:, -1])

    plain = tournament(lambda t, positions: softmax(rightward(t, positions), axis=-1), 5)
    for entrant in (rightward, history_policy(remembering)):
        assert tournament(entrant, 5, logits=True).equals(plain)

import numpy as np
import pytest
from enumeration import enumerate_game, random_game, random_problem
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import logsumexp

from inference import TooLargeError
from klcontrol import StagHunt, solve
from klcontrol.environment import VectorStagHunt


@given(st.integers(0, 10**6), st.sampled_from([0.05, 1.0]), st.booleans())
def test_they_match_enumeration(seed, lam, on_grid):
    problem = random_game(seed)
    own = random_problem(seed, moves=seed % 2 == 1)
    problem, truth = (problem, enumerate_game(problem)) if on_grid else own
    assume(truth.log_z(lam) > -np.inf)
    shown, log_best = solve(problem, lam).demonstrations(3, rng=seed), truth.log_optimal(lam)
    if not on_grid:
        np.testing.assert_array_equal(shown.observations, shown.paths[:, :-1])
    for k, moves in enumerate(shown.moves):
        alike, paid = np.ones(len(log_best), bool), 0.0
        for t in range(problem.horizon):
            weight = logsumexp(log_best[alike]) + truth.log_z(lam)
            log_passive = logsumexp(truth.log_q[alike])
            assert shown.values[k, t] == pytest.approx(lam * (weight - log_passive) - paid)
            paid += shown.rewards[k, t]
            for agent, made in enumerate(moves[t]):
                chances = np.exp(log_best[alike] - logsumexp(log_best[alike]))
                expected = np.bincount(truth.moves[alike, t, agent], chances, problem.n_moves)
                np.testing.assert_allclose(shown.probabilities[k, t, agent], expected, atol=1e-12)
                alike &= truth.moves[:, t, agent] == made
        np.testing.assert_array_equal(truth.paths[alike], [shown.paths[k]])
        assert (paid, shown.log_prob[k].sum()) == pytest.approx(
            (truth.reward[alike][0], log_best[alike][0])
        )


@pytest.mark.parametrize("observation", ["dict", "flat", "planes"])
def test_the_environment_shows_and_pays_the_same(observation):
    game = StagHunt.load("maze")
    shown = solve(game, 0.5).demonstrations(20, observation=observation, rng=0)
    env = VectorStagHunt(game, 20, observation=observation)
    seen, _ = env.reset()
    for t in range(game.horizon):
        if observation == "dict":
            np.testing.assert_equal(seen, {k: v[:, t] for k, v in shown.observations.items()})
        else:
            np.testing.assert_array_equal(seen, shown.observations[:, t])
        seen, rewards, *_ = env.step(shown.moves[:, t])
        np.testing.assert_array_equal(rewards, shown.rewards[:, t])


def test_ten_hunters():
    best = solve(StagHunt.load("field"), 0.5)
    shown = best.demonstrations(50, rng=0)
    np.testing.assert_allclose(shown.values[:, 0], -best.cost)
    np.testing.assert_allclose(shown.values[:, 6], best.value(6, shown.paths[:, 6]))
    np.testing.assert_allclose(shown.log_prob.sum(axis=1), best.log_prob(shown.paths))


def test_refusals():
    game = StagHunt.load("duo")
    with pytest.raises(ValueError, match="use method 'exact'"):
        solve(game, 0.5, method="bp").demonstrations(5)
    with pytest.raises(TooLargeError, match="demonstrations"):
        solve(game, 0.5).demonstrations(10**12, observation="planes")
    with pytest.raises(ValueError, match="for stag hunts"):
        solve(random_problem(0, forbid=False)[0], 0.5).demonstrations(5, observation="flat")

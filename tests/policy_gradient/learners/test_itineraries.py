"""Agents that draw their itineraries in turn: the policy against enumeration, and its learner."""

import pickle

import numpy as np
import pytest
from enumeration import random_problem
from scipy.special import logsumexp

from comparisons import evaluate
from klcontrol import StagHunt, solve
from policy_gradient import load_policy, train
from policy_gradient.itineraries.features import ItineraryFeatures
from policy_gradient.itineraries.turns import Turns
from policy_gradient.loading import learned_policy
from policy_gradient.terms import RewardTerms

FIVE = StagHunt.random((6, 6), 4, 5, cost="path", rng=3)


def small_problems(count):
    """Random problems with every kind of reward that itineraries treat."""
    for seed in range(count):
        problem, listed = random_problem(seed, moves=bool(seed % 2))
        if not RewardTerms.of(problem).forbids_jointly and listed.reward.max() > -np.inf:
            yield problem, listed


def test_any_weights_give_a_distribution_that_its_samples_follow():
    rng = np.random.default_rng(0)
    for problem, listed in small_problems(60):
        features = ItineraryFeatures(problem, (0, 0))
        policy = learned_policy(features, rng.normal(size=features.size), {})
        log_p = policy.log_prob(listed.paths)
        assert logsumexp(log_p) == pytest.approx(0, abs=1e-9)
        assert np.array_equal(log_p == -np.inf, listed.reward == -np.inf)
        drawn = policy.sample(2000, rng=rng)
        for likely in np.argsort(log_p)[-3:]:
            share, p = (
                (drawn == listed.paths[likely]).all(axis=(1, 2)).mean(),
                np.exp(log_p[likely]),
            )
            assert share == pytest.approx(p, abs=5 * np.sqrt(p / 2000) + 1e-3)


def test_the_rows_are_the_gradient_of_log_p():
    features, rng = ItineraryFeatures(FIVE, (0, 0)), np.random.default_rng(0)
    prices, outlook = features.split(rng.normal(size=features.size)).values()
    turns, step = Turns(features, prices), rng.normal(size=len(outlook))
    played = turns.draw(50, outlook, rng, rows=True)
    moved = turns.follow(features.stops_on(played.paths), outlook + 1e-6 * step)
    rows = np.arange(50).repeat(played.sizes)
    slopes = np.bincount(rows, played.amounts * step[played.ids])
    # Features within 0.01 of their expectation are left out.
    assert slopes == pytest.approx((moved.log_p - played.log_p) / 1e-6, abs=0.05)
    assert slopes.std() > 0.5


@pytest.mark.parametrize(("lam", "nats"), [(0.1, 0.05), (2.0, 0.02)])
def test_ten_hunters_reach_the_optimum(lam, nats):
    game = StagHunt.random(rng=11)
    policy = train(game, lam, "natural", iterations=40, rollouts=500, rng=0).policy
    score = evaluate(policy, game, lam, samples=2000, rng=0)
    assert (
        score.expected_cost / lam + solve(game, lam).log_z < nats + 3 * score.expected_cost_se / lam
    )
    assert score.reverse_kl < nats
    assert score.regime == solve(game, lam).regime


def test_a_pair_sets_out_for_a_stag_that_chance_never_finds():
    idle = [(0, 0), (0, 1), (2, 20)]
    game = StagHunt(
        (3, 21), 9, [(1, 1), (1, 19), *idle], [(0, 2), (0, 18)], [(1, 10)], stag_reward=30
    )
    policy = train(game, 0.2, "natural", iterations=30, rollouts=200, rng=0).policy
    assert game.caught(game.to_states(policy.sample(100, rng=0)[:, -1])).all()


def test_rewards_are_known_from_rollouts_alone(monkeypatch):
    """A game that answers its rollouts as another would is learned as that other."""
    other, game = FIVE.replace(hare_reward=5, stag_reward=1), FIVE.replace()
    monkeypatch.setattr(game.payoffs, "earnings", other.payoffs.earnings)
    thetas = [
        train(g, 0.5, "natural", "centralized", 5, 100, rng=0).policy.theta for g in (game, other)
    ]
    assert np.array_equal(*thetas)


@pytest.mark.parametrize("lam", [1e-6, 1e9])
@pytest.mark.parametrize("rollouts", [1, 3, 200])
def test_extremes_stay_finite(lam, rollouts):
    fit = train(FIVE, lam, "natural", iterations=8, rollouts=rollouts, rng=0)
    assert np.isfinite(fit.history.to_numpy()).all()
    assert np.isfinite(fit.policy.log_prob(fit.policy.sample(5, rng=0))).all()


def test_the_history_and_the_saved_policy_describe_the_policy(tmp_path):
    fit = train(FIVE, 0.5, "natural", iterations=30, rollouts=500, checkpoints=3, rng=0)
    score = evaluate(fit, FIVE, 0.5, samples=1000, rng=0)
    assert fit.history.mean_cost.iloc[-1] == pytest.approx(score.expected_cost, abs=0.2)
    assert fit.history.mean_cost.min() > solve(FIVE, 0.5).cost - 0.1
    fit.policy.save(tmp_path / "policy")
    paths = fit.policy.sample(20, rng=0)
    for copy in (load_policy(tmp_path / "policy"), pickle.loads(pickle.dumps(fit)).policy):
        assert np.array_equal(copy.log_prob(paths), fit.policy.log_prob(paths))
    assert fit.policy.sample(0).shape == (0, 5, 5, 2)

"""Sampled floors, against the exact ones."""

import numpy as np
import pytest
from brute_force import some_features
from enumeration import enumerate_game, random_problem

from comparisons import floor
from comparisons.floors.sampled.stationary import TimeAveraged
from inference.support.errors import TooLargeError
from klcontrol import MoveReward, Problem, QuorumReward, StagHunt, StateReward, solve

DUO, FIELD = StagHunt.load("duo"), StagHunt.load("field")
SAMPLED = {"exact": False, "samples": 2000, "rng": 0}


@pytest.mark.parametrize(
    "policy_class", ["independent", "stationary", "centralized", "distributed", some_features]
)
def test_a_forward_estimate_covers_the_floor(policy_class):
    truth, found = floor(DUO, 0.3, policy_class), floor(DUO, 0.3, policy_class, **SAMPLED)
    assert abs(found.kl - truth.kl) < 4 * found.kl_se < 0.4
    assert not found.certain
    assert found.samples == 2000
    assert "estimate" in repr(found)
    if policy_class in ("independent", "stationary"):
        assert found.kind == "estimate"
        assert found.in_sample_kl is None
        assert abs(found.reverse_kl - truth.reverse_kl) < 4 * found.reverse_kl_se
    else:
        assert abs(found.in_sample_kl - truth.kl) < 4 * found.in_sample_kl_se
        assert "biased high" in repr(found)
        assert "biased low" in repr(found)


def test_a_small_sample_brackets_the_floor():
    truth = floor(DUO, 1, "distributed").kl
    fits = [floor(DUO, 1, "distributed", exact=False, samples=40, rng=seed) for seed in range(8)]
    assert np.mean([fit.in_sample_kl for fit in fits]) < truth < np.mean([fit.kl for fit in fits])


@pytest.mark.parametrize("policy_class", ["independent", some_features])
def test_a_sampled_search_comes_near_and_says_that_it_may_not(policy_class):
    truth = floor(DUO, 0.5, policy_class, direction="reverse")
    found = floor(DUO, 0.5, policy_class, direction="reverse", **SAMPLED)
    assert truth.kl - 4 * found.kl_se < found.kl < 1.25 * truth.kl + 4 * found.kl_se
    assert found.kind == "best found, may be loose"
    assert found.note


def test_the_time_average_is_the_stationary_fit():
    rng = np.random.default_rng(0)
    own = [StateReward(rng.normal(size=(3, 3))), MoveReward(rng.normal(size=(3, 3, 3)))]
    passive = [[0.5, 0.5, 0], [0, 0.3, 0.7], [1, 0, 0]]
    problem = Problem(passive, [0, 1], 3, [*own, QuorumReward(1, 2.0, times=[3])])
    averaged, table = TimeAveraged(solve(problem, 0.5).policy), floor(problem, 0.5, "stationary")
    paths = averaged.sample(200, rng=0)
    assert averaged.log_prob(paths) == pytest.approx(table.policy.log_prob(paths))
    game = StagHunt((1, 4), 3, [(0, 0), (0, 1)], [(0, 0)], [(0, 3)])
    averaged, paths = TimeAveraged(solve(game, 0.5).policy), enumerate_game(game).paths
    expected = floor(game, 0.5, "stationary").policy.log_prob(paths)
    assert averaged.log_prob(paths) == pytest.approx(expected)


def test_no_sample_passes_for_safe_where_steps_are_forbidden():
    checked = 0
    for problem, everything in (random_problem(seed, moves=True) for seed in range(14)):
        if everything.reward.min() == -np.inf < everything.reward.max():
            truth, found = (floor(problem, 1, "independent", **own) for own in ({}, SAMPLED))
            assert abs(found.kl - truth.kl) < 4 * found.kl_se
            assert found.reverse_kl == np.inf or found.reverse_kl_kind == "lower bound"
            assert not floor(problem, 1, "independent", direction="reverse", **SAMPLED).samples
            assert floor(problem, 1, some_features, direction="reverse", **SAMPLED).kl == np.inf
            checked += 1
    assert checked > 3


def test_ten_hunters_are_sampled():
    best = solve(FIELD, 0.5)
    found = floor(FIELD, 0.5, "independent", samples=200, reference=best, rng=0)
    assert found.kind == "estimate"
    assert 0 < found.kl < floor(FIELD, 0.5, "own-state", reference=best).kl
    for policy_class, options, cause in [
        ("independent", {"exact": True}, "exact=True"),
        ("stationary", {"direction": "reverse"}, "search over all joint states"),
        ("centralized", {}, r"class 'centralized' weighs all 5\^10 joint moves"),
        (some_features, {}, r"5\^10 joint moves"),
    ]:
        with pytest.raises(TooLargeError, match=cause):
            floor(FIELD, 0.5, policy_class, reference=best, **options)


def test_a_time_average_needs_agents_that_meet_only_at_the_end():
    with pytest.raises(TooLargeError, match="before the last step"):
        floor(StagHunt.load("duo-path"), 1, "stationary", exact=False)

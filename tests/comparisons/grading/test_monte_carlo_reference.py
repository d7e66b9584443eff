"""Scores against a Monte Carlo reference, on games small enough to enumerate."""

import copy
import math

import numpy as np
import pytest
from enumeration import divergence, enumerate_game, random_policy, random_problem

from comparisons import diagnose, evaluate, evaluate_log, floor, occupancy_of
from inference.support.arrays import log_of
from inference.support.errors import TooLargeError
from klcontrol import StagHunt, as_policy, passive_policy, solve
from klcontrol.policies.chains import ChainPolicy

GAME, LAMS = StagHunt.load("duo-path").replace(horizon=3), (0.3, 1.0, 3.0)
EVERYTHING = enumerate_game(GAME)


def estimate(problem, lam, rng=0):
    return solve(problem, lam, "monte-carlo", precision=0.2, rng=rng)


@pytest.fixture(scope="module")
def near():
    return estimate(GAME, 1.0)


def truths(everything, log_p, lam):
    log_best = everything.log_optimal(lam)
    return {"reverse_kl": divergence(log_p, log_best), "forward_kl": divergence(log_best, log_p)}


def covers(score, name, truth):
    if getattr(score, f"{name}_kind") == "lower bound":
        return getattr(score, f"{name}_lower") <= truth + 1e-9
    value = getattr(score, name)
    return value == truth or abs(value - truth) <= 1.96 * getattr(score, f"{name}_se") + 1e-9


def test_intervals_cover_the_truth():
    policies = passive_policy(GAME), as_policy(random_policy(0, GAME), GAME), solve(GAME, 2).policy
    log_ps, found = [policy.log_prob(EVERYTHING.paths) for policy in policies], []
    for seed in range(5):
        for near in estimate(GAME, LAMS, seed):
            for policy, log_p in zip(policies, log_ps, strict=True):
                options = {"reference": near, "samples": 500, "rng": seed}
                exact = None if policy is policies[0] else False
                score = evaluate(policy, GAME, near.lam, exact=exact, **options)
                assert (score.reference, score.exact) == ("monte-carlo", False)
                kls = truths(EVERYTHING, log_p, near.lam)
                found += [covers(score, *item) for item in kls.items()]
    assert np.mean(found) >= 0.95 - 3 * math.sqrt(0.05 * 0.95 / 15)  # 15 references are shared


def test_a_chain_keeps_its_exact_cost(near):
    policy = solve(GAME, 1.0, "bp")
    score, truth = evaluate(policy, GAME, 1, reference=near, rng=0), evaluate(policy, GAME, 1)
    assert (score.expected_cost, score.expected_cost_se) == (pytest.approx(truth.expected_cost), 0)
    assert score.reverse_kl == pytest.approx(truth.expected_cost + near.log_z)
    assert score.reverse_kl_se == score.optimal_cost_se == near.log_z_se
    assert (truth.reference, truth.optimal_cost_se) == ("exact", 0)
    assert "Monte Carlo" in str(score)


@pytest.mark.parametrize("seed", range(24))
def test_infinite_kls_are_those_of_enumeration(seed):
    problem, everything = random_problem(seed, moves=seed % 3 > 0)
    if everything.reward.max() == -np.inf:
        return
    rng, reach, near = (
        np.random.default_rng(seed),
        passive_policy(problem).reach,
        estimate(problem, 2),
    )
    sparse = ChainPolicy(reach, log_of(rng.random(len(reach.move)) > 0.15))
    for policy in (sparse, solve(problem, 1, "bp").policy, solve(problem, 1).policy):
        kls = truths(everything, policy.log_prob(everything.paths), 2)
        for exact in (None, False):
            score = evaluate(policy, problem, 2, reference=near, exact=exact, samples=300, rng=0)
            for name, truth in kls.items():
                assert (getattr(score, name) == np.inf) == (truth == np.inf), (name, score)


def test_a_missing_move_is_found_however_little_p_star_makes_it():
    near, reach = estimate(GAME, 0.05), passive_policy(GAME).reach
    log_mass = solve(GAME, 0.05).log_edge_probabilities(reach)
    policy = ChainPolicy(reach, log_of(np.arange(len(log_mass)) != log_mass.argmin()))
    assert log_mass.min() < -20
    for played in (policy, policy.__call__):
        score = evaluate(played, GAME, 0.05, reference=near, rng=0)
        assert (score.forward_kl, score.forward_kl_kind) == (np.inf, "exact")
        assert "the policy never" in score.note


def test_which_reference_is_used():
    def used(**options):
        return evaluate(passive_policy(GAME), GAME, 1.0, samples=100, **{"rng": 0} | options)

    assert used().reference == "exact"
    assert used(work_limit=1).reference == "monte-carlo"
    assert used(reference="monte-carlo") == used(reference="monte-carlo")
    assert used(reference="monte-carlo", rng=1).optimal_cost != used(work_limit=1).optimal_cost
    for without in ({"reference": "none"}, {"reference": "exact"}, {"exact": True}):
        score = used(work_limit=1, **without)
        assert (score.reference, score.reverse_kl, score.exact) == (None, None, True)
    with pytest.raises(ValueError, match="needs the exact"):
        used(reference="monte-carlo", exact=True)
    with pytest.raises(ValueError, match="monte-carlo"):
        used(reference="montecarlo")


@pytest.mark.parametrize("fault", ["unconverged", "refuted"])
def test_a_reference_in_doubt_gives_only_bounds(near, fault):
    frozen, policy = copy.copy(near), solve(GAME, 1.0, "bp").policy
    truth, paths = evaluate(policy, GAME, 1.0).reverse_kl, policy.sample(2000, rng=0)
    if fault == "unconverged":
        frozen.converged, frozen.doubt = False, "the runs disagree"
        with pytest.raises(TooLargeError, match="the runs disagree"):
            occupancy_of(policy, GAME, 1.0, reference=frozen)
    else:
        frozen.log_z = frozen._start_value = near.log_z - truth - 3
    score = evaluate(policy, GAME, 1.0, reference=frozen, rng=0)
    logged = evaluate_log(paths, GAME, 1.0, log_prob=policy.log_prob(paths), reference=frozen)
    for found in (score, logged):
        assert (found.reverse_kl, found.reverse_kl_kind, found.optimal_cost) == (
            None,
            "bounds",
            None,
        )
        assert found.reverse_kl_lower <= truth <= found.reverse_kl_upper < np.inf
        assert "not converged" in found.note
        assert "between" in str(found)
    assert score.forward_kl is logged.marginal_distance is None


def test_a_monte_carlo_solution_is_scored_with_its_own_error(near):
    for reference in (near, None):
        score = evaluate(near, GAME, 1.0, reference=reference, samples=500, rng=0)
        assert score.expected_cost == pytest.approx(near.cost)
        assert score.reverse_kl_kind == score.forward_kl_kind == "estimate"
        assert covers(score, "reverse_kl", 0) or score.reverse_kl < 4 * near.log_z_se
        assert min(score.expected_cost_se, score.reverse_kl_se) > near.log_z_se / 2


def test_a_log_and_occupancy_agree_with_the_exact_ones(near):
    policy = solve(GAME, 2.0).policy
    paths = policy.sample(1000, rng=0)
    exact, score = (
        evaluate_log(paths, GAME, 1.0, log_prob=policy.log_prob(paths), reference=given, rng=0)
        for given in (None, near)
    )
    assert (exact.reference, score.reference) == ("exact", "monte-carlo")
    assert score.reverse_kl_se == pytest.approx(math.hypot(exact.reverse_kl_se, near.log_z_se))
    assert score.reverse_kl == pytest.approx(exact.reverse_kl, abs=4 * near.log_z_se)
    assert score.optimal_reward == pytest.approx(
        exact.optimal_reward, abs=4 * score.optimal_reward_se
    )
    assert score.marginal_distance == pytest.approx(
        exact.marginal_distance, abs=score.marginal_noise
    )
    found = occupancy_of(policy, GAME, 1.0, reference=near)
    assert found.reference == "monte-carlo"
    np.testing.assert_allclose(found.optimal, solve(GAME, 1.0).marginals, atol=0.05)


def test_what_needs_the_moves_of_p_star_refuses(near):
    with pytest.raises(ValueError, match="needs the exact p"):
        diagnose(passive_policy(GAME), GAME, 1.0, reference=near)
    with pytest.raises(ValueError, match="needs the exact p"):
        floor(GAME, 1.0, "independent", reference=near)

"""Scores, values and floors where rewards look at moves, against enumeration."""

import numpy as np
import pytest
from engines import only
from enumeration import divergence, lams, random_problem, seeds
from hypothesis import assume, given, settings

from comparisons import diagnose, evaluate, evaluate_log, floor, occupancy_of, policy_value
from inference.support.arrays import log_of, weighted
from klcontrol import MoveReward, NoCollisions, Problem, passive_policy, solve
from klcontrol.model.reach import explore
from klcontrol.policies.chains import ChainPolicy


def policies(problem, seed):
    """Chains and a callable, each with some moves ruled out; q; BP's two; p* at another λ."""
    rng, reach = np.random.default_rng(seed), explore(problem, passive_policy(problem).limits)
    tables = rng.random((problem.horizon, 7, problem.n_agents, problem.n_moves)) ** 3

    def watchful(t, states):
        legal = problem.passive.log_moves(states) > -np.inf
        weights = tables[t, states.sum(axis=1) % 7] * legal
        weights[weights < weights.max(axis=2, keepdims=True) * (seed % 2) / 2] = 0
        return weights / weights.sum(axis=2, keepdims=True)

    chains = ChainPolicy(reach, log_of(np.maximum(rng.random(len(reach.move)) - 0.6, 0)))
    solved = [solve(problem, 2.0, method).policy for method in ("bp", "bp-coordinated", "exact")]
    return [chains, watchful, passive_policy(problem), *solved]


def log_chances(policy, everything):
    if hasattr(policy, "log_prob"):
        return policy.log_prob(everything.paths)
    return everything.log_policy(policy)


def expected(log_p, values):
    return (
        -np.inf
        if (values[log_p > -np.inf] == -np.inf).any()
        else weighted(np.exp(log_p), values).sum()
    )


@pytest.mark.parametrize("engine", ["tree", "joint"])
@settings(max_examples=25)
@given(seeds, lams)
def test_scores_and_values_agree_with_enumeration(engine, seed, lam):
    problem, everything = random_problem(seed, moves=True)
    assume(everything.reward.max() > -np.inf and len(everything.paths) < 2000)
    log_best = everything.log_optimal(lam)
    with only(engine):
        best = solve(problem, lam)
    for policy in policies(problem, seed):
        log_p, score = (
            log_chances(policy, everything),
            evaluate(policy, problem, lam, reference=best),
        )
        reward = expected(log_p, everything.reward)
        wanted = divergence(log_p, log_best), divergence(log_best, log_p), reward
        found = score.reverse_kl, score.forward_kl, score.expected_reward
        assert found == pytest.approx(wanted, rel=1e-8, abs=1e-7)
        assert reward > -np.inf or "t=" in score.note
        if not hasattr(policy, "log_prob") or hasattr(policy, "decide"):
            value = reward - lam * divergence(log_p, everything.log_q)
            assert policy_value(policy, problem, lam, 0, problem.starts) == pytest.approx(value)


@settings(max_examples=15)
@given(seeds)
def test_diagnoses_occupancy_samples_and_floors(seed):
    problem, everything = random_problem(seed, moves=True)
    assume(everything.reward.max() > -np.inf and len(everything.paths) < 2000)
    best, log_best = solve(problem, 0.7), everything.log_optimal(0.7)
    policy = policies(problem, seed)[1]
    log_p = log_chances(policy, everything)
    reverse = divergence(log_p, log_best)
    parts = diagnose(policy, problem, 0.7, reference=best).by_time.reverse_kl
    assert parts.sum() == pytest.approx(reverse)
    there = everything.paths[..., None] == np.arange(problem.state_shape[0])
    found = occupancy_of(policy, problem, 0.7, reference=best).policy
    np.testing.assert_allclose(found, np.tensordot(np.exp(log_p), there, 1), atol=1e-9)
    sampled = evaluate(policy, problem, 0.7, reference=best, exact=False, samples=300, rng=0)
    if reverse < np.inf or seed % 2 == 0:  # a policy that rules out no move is always caught
        assert sampled.reverse_kl == pytest.approx(
            reverse, abs=0.2 + 8 * (sampled.reverse_kl_se or 0)
        )
    for kind in ("stationary", "independent"):
        least = floor(problem, 0.7, kind, reference=best)
        log_fit = least.policy.log_prob(everything.paths)
        assert least.forward_kl == pytest.approx(divergence(log_best, log_fit), abs=1e-8)
        assert least.reverse_kl == pytest.approx(divergence(log_fit, log_best), abs=1e-8)


@pytest.mark.parametrize(
    ("reward", "words"),
    [(NoCollisions(), "colli"), (MoveReward({(0, 1): -np.inf}, times=[2]), "forbidden")],
)
def test_a_step_that_is_never_drawn_still_makes_the_cost_infinite(reward, words):
    # Each is drawn across once in 1e9 steps.
    problem = Problem(np.full((2, 2), 0.5), [0, 1], 2, [reward])

    def timid(t, states):
        return np.where(states[..., None] == [0, 1], 1 - 1e-9, 1e-9)

    paths = np.tile(problem.starts, (20, 3, 1))
    scores = [evaluate(timid, problem, 1.0, exact=exact, rng=0) for exact in (True, False)]
    scores.append(evaluate_log(paths, problem, 1.0, probabilities=timid(0, paths[:, :-1])))
    for score in scores:
        assert score.reverse_kl == score.expected_cost == np.inf
        assert words in score.note
        assert "t=" in score.note


def test_chains_that_can_only_swap():
    problem = Problem([[0, 1], [1, 0]], [0, 1], 3, [NoCollisions(times=[2])])
    walk = passive_policy(problem)
    values = [policy_value(walk, problem, 1.0, t, [[0, 1], [1, 1]]).tolist() for t in (1, 2)]
    assert values == [[-np.inf, -np.inf], [0, 0]]

"""``natural`` and Z-learning on problems that are no stag hunt."""

import math

import networkx as nx
import numpy as np
import pytest
from enumeration import random_problem
from scipy.special import logsumexp, softmax

from comparisons import evaluate
from inference.support.arrays import log_of
from klcontrol import (
    Forbidden,
    MoveReward,
    NoCollisions,
    Problem,
    QuorumReward,
    StagHunt,
    StateReward,
    TableReward,
    TooLargeError,
    ZeroWeightError,
    solve,
)
from policy_gradient import load_policy, train
from policy_gradient.learners.table import default_learners


def line(n):
    graph = nx.path_graph(n)
    graph.add_edges_from((node, node) for node in range(n))
    return graph


def reverse_kl(policy, listed, lam):
    log_p, log_best = policy.log_prob(listed.paths), listed.log_q + listed.reward / lam
    assert logsumexp(log_p) == pytest.approx(0, abs=1e-6)
    kept = log_p > -np.inf
    return np.exp(log_p[kept]) @ (log_p[kept] - log_best[kept]) + logsumexp(log_best)


def sampled_kl(policy, problem, lam):
    paths = policy.sample(2000, rng=0)
    log_best = problem.passive.log_prob(paths) + problem.payoffs.of_paths(paths) / lam
    return np.mean(policy.log_prob(paths) - log_best) + solve(problem, lam).log_z


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_are_learned_and_saved(seed, tmp_path):
    (problem, listed), lam = random_problem(seed, moves=seed % 3 > 0), (0.05, 1.0)[seed % 2]
    for method in default_learners(problem):
        if listed.reward.max() == -np.inf:
            with pytest.raises(ZeroWeightError):
                train(problem, lam, method)
            continue
        policy = train(problem, lam, method, iterations=60, rollouts=500, rng=0).policy
        few, paths = len(listed.paths) < 5000, listed.paths[:: 1 + len(listed.paths) // 500]
        assert (reverse_kl(policy, listed, lam) if few else sampled_kl(policy, problem, lam)) < 0.02
        policy.save(tmp_path / "policy")
        loaded = load_policy(tmp_path / "policy", problem)
        assert np.array_equal(loaded.log_prob(paths), policy.log_prob(paths))
        assert loaded.problem.payoffs.of_paths(listed.paths) == pytest.approx(listed.reward)


def test_robots_pass_each_other_without_a_dead_end():
    corridor = line(5)
    corridor.add_edges_from([(2, 5), (5, 5)])
    goals = [StateReward({4 - 4 * k: 5.0}, agents=[k], times=[-1]) for k in (0, 1)]
    rewards = [*goals, NoCollisions(swaps=True), Forbidden([3], times=[7])]
    problem = Problem(corridor, [0, 4], 8, rewards)
    policy = train(problem, 0.2, "natural", rollouts=300, rng=0).policy
    assert abs(sampled_kl(policy, problem, 0.2)) < 0.01


def test_robots_that_must_not_collide_reach_far_goals():
    goals = [StateReward({17 + 2 * k: 10.0}, agents=[k], times=[-1]) for k in (0, 1)]
    problem = Problem(line(20), [0, 2], 22, [*goals, NoCollisions()])
    policy = train(problem, 0.1, "natural", iterations=30, rollouts=300, rng=0).policy
    assert abs(sampled_kl(policy, problem, 0.1)) < 0.05


def test_many_agents_with_their_own_dynamics_and_every_finite_reward():
    rng = np.random.default_rng(0)
    rewards = [
        QuorumReward(3, 4.0, quorum=3, times=[-1]),
        QuorumReward(0, -1.0, each=True, agents=[0, 1, 2]),
        TableReward([4, 1], rng.normal(size=(7, 7)), times=[2]),
        MoveReward({(2, 3): -0.5, (5, 4): -np.inf}),
        StateReward(rng.normal(size=(4, 7)), agents=[0, 5]),
        Forbidden([6], times=[-1]),
    ]
    problem = Problem([line(7), nx.cycle_graph(7)] * 3, [0, 1, 2, 3, 4, 0], 4, rewards)
    policy = train(problem, 0.5, "natural", iterations=50, rollouts=1000, rng=0).policy
    assert abs(sampled_kl(policy, problem, 0.5)) < 0.2


def test_agents_that_share_nothing_get_markov_chains():
    problem = Problem(line(40), [0, 5] * 4, 45, [StateReward({39: 9.0, 2: 0.1}, times=[-1])])
    policy = train(problem, 0.1, "natural", iterations=3, rollouts=50, rng=0).policy
    score = evaluate(policy, problem, 0.1)
    assert (score.exact, score.reverse_kl) == (True, pytest.approx(0, abs=1e-6))
    assert policy(0, [problem.starts]).shape == (1, 8, 3)


def test_hard_constraints_on_a_large_team_are_refused_with_the_cause():
    with pytest.raises(TooLargeError, match=r"collisions.*finite penalty"):
        train(Problem(line(30), range(12), 10, [NoCollisions()]), 1.0, "natural")


@pytest.mark.parametrize("lam", [1e-4, 1.0])
@pytest.mark.parametrize("sign", [-1, 1])
def test_z_learning_reaches_the_optimum_at_any_temperature(lam, sign):
    values = sign * np.random.default_rng(0).random((6, 9))
    problem = Problem(line(9), [4], 6, [StateReward(values)])
    policy = train(problem, lam, "z-learning", iterations=20, rollouts=200, rng=0).policy
    assert evaluate(policy, problem, lam).reverse_kl < 1e-6


@pytest.mark.parametrize("lam", [0.01, 1.0])
@pytest.mark.parametrize("on_moves", [False, True])
@pytest.mark.parametrize("kind", [{"exits": [0, 6]}, {"discount": 0.9}, {}])
def test_z_learning_without_a_horizon(kind, on_moves, lam, tmp_path):
    rng, graph = np.random.default_rng(1), line(7).to_directed()
    graph.add_edges_from([(3, 7), (7, 8), (8, 8)])  # a way that ends in a forbidden state
    by_state, by_move = -rng.random(9), -rng.random((9, 9)) * on_moves
    rewards = [StateReward(by_state), Forbidden([8]), *[MoveReward(by_move)] * on_moves]
    problem, states = Problem(graph, [3], math.inf, rewards, **kind), np.arange(1, 6)[:, None]
    policy = train(problem, lam, "z-learning", iterations=8, rollouts=60, rng=0).policy

    # Damped value iteration on the line alone. The way off it is left out, but keeps its share.
    edges, values = nx.to_numpy_array(graph, range(9)), np.zeros(7)
    log_weights = (log_of(edges / edges.sum(axis=1)[:, None]) + (by_state + by_move) / lam)[:7, :7]
    for _ in range(1000):
        logits = log_weights + kind.get("discount", 1) * values
        values = (values + np.logaddexp.reduce(logits, axis=1)) / 2
        values[kind.get("exits", [])] = 0
    best = softmax(logits, axis=1)[states, states + np.arange(-1, 2)]
    assert policy(0, states)[:, :3] == pytest.approx(best, abs=1e-3)
    policy.save(tmp_path / "policy")
    assert np.array_equal(load_policy(tmp_path / "policy", problem)(5, states), policy(0, states))


def test_the_table_says_what_is_compared_by_default():
    assert default_learners(StagHunt.load("field")) == ["reinforce", "ce", "natural"]
    assert default_learners(Problem(line(3), [0, 1], 2)) == ["natural"]
    assert default_learners(Problem(line(3), [0], 2)) == ["natural", "z-learning"]
    assert default_learners(Problem(line(3), [0], math.inf)) == ["z-learning"]
    assert default_learners(Problem(line(3), [0, 1], 2, uncontrolled=[1])) == []

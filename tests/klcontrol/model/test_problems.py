"""Users' own problems."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import divergence, lams, random_problem, seeds
from hypothesis import given, settings
from scipy import sparse

from comparisons import diagnose, evaluate
from klcontrol import (
    Forbidden,
    Problem,
    QuorumReward,
    StateReward,
    TableReward,
    ZeroWeightError,
    passive_policy,
    solve,
)


@settings(max_examples=150)
@given(seeds, lams)
def test_solution_agrees_with_enumeration(seed, lam):
    problem, everything = random_problem(seed)
    if everything.log_z(lam) == -np.inf:
        with pytest.raises(ZeroWeightError, match="no feasible path"):
            solve(problem, lam)
        return
    best, log_p = solve(problem, lam), everything.log_optimal(lam)
    assert best.log_z == pytest.approx(everything.log_z(lam), rel=1e-11, abs=1e-11)
    assert best.control_cost == pytest.approx(divergence(log_p, everything.log_q), abs=1e-6)
    assert best.regime is best.stag_probability is None
    np.testing.assert_allclose(best.log_prob(everything.paths), log_p, atol=1e-9)
    assert np.isfinite(best.log_prob(best.sample(50, rng=0))).all()
    at = everything.paths[..., None] == np.arange(problem.state_shape[0])
    np.testing.assert_allclose(best.marginals, np.tensordot(np.exp(log_p), at, 1), atol=1e-10)


@settings(max_examples=100)
@given(seeds, lams)
def test_scores_agree_with_enumeration(seed, lam):
    problem, everything = random_problem(seed)
    if everything.log_z(lam) == -np.inf:
        return
    log_best, walk = everything.log_optimal(lam), passive_policy(problem)
    policies = [solve(problem, lam, method).policy for method in ("bp", "bp-coordinated")]
    for policy in (walk, *policies, solve(problem, 2 * lam).policy):
        log_p = policy.log_prob(everything.paths)
        assert np.exp(log_p).sum() == pytest.approx(1)
        forms = [policy]
        if callable(policy):
            forms.append(lambda t, x, policy=policy: policy(t, x, log=True))
        for form in forms:
            score = evaluate(form, problem, lam, log=True)
            assert score.reverse_kl == pytest.approx(divergence(log_p, log_best), abs=1e-6)
            assert score.forward_kl == pytest.approx(divergence(log_best, log_p), abs=1e-6)
            assert ("infinite" in score.note) == np.isinf(score.reverse_kl + score.forward_kl)


@given(seeds)
def test_sampling_finds_a_forbidden_move(seed):
    problem, everything = random_problem(seed)
    if everything.log_z(1) > -np.inf:
        walk = passive_policy(problem)
        score, truth = (
            evaluate(walk.__call__, problem, 1, exact=False, rng=0),
            evaluate(walk, problem, 1),
        )
        assert score.reverse_kl == pytest.approx(
            truth.reverse_kl, abs=5 * score.reverse_kl_se + 1e-9
        )
        assert score.forward_kl == pytest.approx(
            truth.forward_kl, abs=5 * score.forward_kl_se + 1e-9
        )


def test_a_dead_end_can_be_diagnosed():
    problem = Problem([[0.5, 0.5, 0], [0, 0, 1], [0, 0, 1]], [0], 2, [Forbidden([2])])
    found = diagnose(passive_policy(problem), problem, 1)
    assert found.score.reverse_kl == np.inf
    assert found.moves.query("state == '[1]'").optimal.isna().all()
    assert "nan" in str(found)


@pytest.mark.parametrize("values", [[0, 0, 5.0], {2: 5.0}, pd.Series({2: 5.0, 0: 0.0})])
def test_numbered_nodes_keep_their_numbers(values):
    problem = Problem(nx.Graph([(0, 0), (0, 2), (2, 1)]), [0], 1, [StateReward(values)])
    assert solve(problem, 1).log_z == pytest.approx(np.log((1 + np.exp(5)) / 2))
    assert solve(problem, 1).most_probable_path().ravel().tolist() == [0, 2]


def test_a_problem_does_not_change():
    with pytest.raises(AttributeError, match="does not change"):
        Problem(np.stack([np.eye(2)] * 2), [0, 1], 1).starts = [1, 1]


def test_todorovs_recursion_for_one_agent():
    rng, n, horizon, lam = np.random.default_rng(0), 40, 25, 0.8
    passive = sparse.random_array((n, n), density=0.1, rng=rng) + sparse.eye_array(n)
    passive = sparse.csr_array(passive / passive.sum(axis=1)[:, None])
    rewards, desirability = rng.normal(size=(horizon, n)), np.ones(n)
    for reward in rewards[::-1]:
        arrival = np.exp(reward / lam) * desirability
        desirability = passive @ arrival
    best = solve(Problem(passive, [3], horizon, [StateReward(rewards)]), lam)
    assert best.log_z == pytest.approx(np.log(desirability[3]), rel=1e-12)
    for state in (3, 17):  # also from a state that the agent is not in
        row = passive.toarray()[state]
        moves = (row * arrival / desirability[state])[row > 0]
        np.testing.assert_allclose(best.policy(0, [[state]])[0, : len(moves)], moves)


def test_agents_on_different_graphs_meet_by_node_name():
    first = nx.DiGraph([("a", "hub", {"weight": 3}), ("a", "a"), ("hub", "hub")])
    second = nx.Graph([("hub", "b"), ("b", "c")])
    problem = Problem([first, second], ["a", "b"], 1, [QuorumReward("hub", 2.0)])
    meet = 3 / 4 * 1 / 2
    assert solve(problem, 1).log_z == pytest.approx(np.log(meet * np.e**2 + 1 - meet))
    assert problem.nodes == ["a", "hub", "b", "c"]


@pytest.mark.parametrize(
    ("passive", "rewards", "message"),
    [
        ([[0.5, 0.4], [0, 1]], [], "row 0 must sum to one, got 0.9"),
        ([[1.5, -0.5], [0, 1]], [], "negative"),
        (np.ones((2, 3)) / 3, [], "square"),
        (nx.DiGraph([(0, 1)]), [], "no edge leaves node 1"),
        (np.eye(2), [StateReward([1, 2, 3])], r"shape \(2,\)"),
        (np.eye(2), [StateReward([1, np.nan])], "NaN"),
        (np.eye(2), [StateReward({5: 1})], "states 0 to 1, got 5"),
        (np.eye(2), [StateReward([1, 2], times=[0])], "times must be"),
        (np.eye(2), [TableReward([0, 0], np.eye(2))], "agents must be"),
        (np.eye(2), [StateReward([1, 2], agents=[False])], "agents must be"),
        (np.eye(2), [StateReward([1, 2], times=-1)], r"times must be a list, such as \[-1\]"),
        (np.eye(2), [Forbidden([False, True])], "got False"),
        (np.eye(2), [Forbidden("12")], "states must be a list"),
        (np.eye(2), Forbidden([1]), "rewards must be a list"),
        (np.eye(2), [QuorumReward(0, 1, quorum=0)], "quorum"),
        (np.eye(2), [Forbidden([0], times=[-1])], "no feasible path"),
    ],
)
def test_bad_problems_name_their_cause(passive, rewards, message):
    for method in ("exact", "bp"):
        with pytest.raises(ValueError, match=message):
            solve(Problem(passive, [0], 2, rewards), 1, method)

"""Plain and coordinated BP on control problems."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from enumeration import caught, enumerate_game, lams, random_game, random_problem, seeds
from hypothesis import given

from comparisons import evaluate
from inference import loopy_bp
from klcontrol import (
    Problem,
    QuorumReward,
    StagHunt,
    TableReward,
    TooLargeError,
    factor_graph,
    solve,
)


@pytest.mark.parametrize("lam", [0.001, 0.1, 1.0])
def test_bp_is_exact_on_the_tree_of_duo_but_its_policy_is_not(lam):
    game = StagHunt.load("duo")
    best, bp, coordinated = (solve(game, lam, m) for m in ("exact", "bp", "bp-coordinated"))
    assert bp.converged
    assert not bp.exact
    assert bp.log_z == pytest.approx(best.log_z, rel=1e-10)
    np.testing.assert_allclose(bp.marginals, best.marginals, atol=1e-10)
    score = evaluate(coordinated, game, lam)
    assert score.exact
    assert (score.reverse_kl, score.forward_kl) == pytest.approx((0, 0), abs=1e-8)
    assert lam < 0.1 or evaluate(bp, game, lam).reverse_kl > 1e-3


@given(seeds)
def test_the_chain_schedule_reaches_the_general_fixed_point(seed):
    for problem in (random_game(seed), random_problem(seed, forbid=False)[0]):
        bp = solve(problem, 5.0, "bp", tolerance=1e-10)
        general = loopy_bp(factor_graph(problem, 5.0), tolerance=1e-10)
        assert bp.converged
        assert bp.log_z == pytest.approx(general.log_z, abs=1e-8)
        for t, agent in np.ndindex(problem.horizon, problem.n_agents):
            ours = bp.sparse_marginal(t + 1, agent)[1]
            np.testing.assert_allclose(ours, general.marginals["x", agent, t + 1], atol=1e-8)


@given(seeds, lams)
def test_policies_are_distributions_that_their_samples_follow(seed, lam):
    game, n = random_game(seed), 3000
    everything = enumerate_game(game)
    catches = caught(game, everything.paths[:, -1])
    for method in ("bp", "bp-coordinated"):
        solution = solve(game, lam, method)
        log_p = solution.log_prob(everything.paths)
        chances = np.exp(log_p)
        assert chances.sum() == pytest.approx(1)
        error = 4 * solution.stag_probability_se + 1e-9
        assert solution.stag_probability == pytest.approx(chances @ catches.any(axis=1), abs=error)
        likeliest = everything.paths[chances.argmax()]
        hits = (solution.sample(n, rng=0) == likeliest).all(axis=(1, 2, 3)).sum()
        assert abs(hits - n * chances.max()) <= 5 * np.sqrt(n * chances.max()) + 3


@given(seeds, lams)
def test_a_tree_finds_the_catch_chance_that_a_list_of_the_landings_does(seed, lam):
    game = random_game(seed)
    listed = solve(game, lam, "bp").stag_probability
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("klcontrol.solvers.exact.catches._MAX_LISTED", 0)
        assert solve(game, lam, "bp").stag_probability == pytest.approx(listed, abs=1e-12)


def test_a_coordinated_paths_probability_does_not_depend_on_its_batch():
    game = StagHunt.random((8, 8), 5, 6, cost="path", rng=3)
    policy = solve(game, 0.3, "bp-coordinated").policy
    paths, log_probs = policy.sample_with_log_prob(30, np.random.default_rng(0))
    alone = [policy.log_prob(path) for path in game.to_positions(paths)]
    np.testing.assert_array_equal(alone, log_probs)


def test_coordination_cuts_the_reverse_kl_to_under_a_fifth():
    games = [StagHunt.random(rng=seed) for seed in range(100, 110)]
    plain, coordinated = (
        np.mean([evaluate(solve(g, 0.1, m), g, 0.1, samples=200, rng=0).reverse_kl for g in games])
        for m in ("bp", "bp-coordinated")
    )
    assert coordinated < plain / 5


@pytest.mark.parametrize("cost", ["end", "path"])
def test_low_temperature_gives_no_nan_and_mostly_converges(cost):
    solutions = [
        solve(StagHunt.random(cost=cost, rng=seed), 0.001, "bp") for seed in range(200, 220)
    ]
    assert sum(solution.converged for solution in solutions) >= 18
    for solution in solutions:
        assert np.isfinite(solution.log_z)
        np.testing.assert_allclose(solution.marginals.sum(axis=(2, 3)), 1)


def test_a_run_that_is_cut_short_says_so():
    solution = solve(StagHunt.load("field-path"), 1.0, "bp", max_iterations=2)
    assert (solution.converged, solution.iterations) == (False, 2)
    assert "NOT CONVERGED" in repr(solution)
    assert "Bethe estimate" in str(solution)
    assert str(solution).count("(estimate)") == 3  # the cost and its parts are not log Z


def test_warm_starts_reach_the_same_point_in_fewer_rounds():
    game, sweep = StagHunt.load("field"), np.linspace(0.5, 0.49, 8)
    cold, warm = (solve(game, sweep, "bp", warm_start=flag) for flag in (False, True))
    assert [s.log_z for s in warm] == pytest.approx([s.log_z for s in cold], abs=1e-6)
    assert sum(s.iterations for s in warm) < sum(s.iterations for s in cold)


def test_many_hunters_need_no_dense_array(monkeypatch):
    game = StagHunt.random((200, 200), 6, 400, cost="path", rng=0)
    monkeypatch.setenv("KLCONTROL_MEMORY_LIMIT", "300 MB")
    solution = solve(game, 1.0, "bp")
    cells, chances = solution.sparse_marginal(6, 399)
    assert chances.sum() == pytest.approx(1)
    assert abs(cells - game.hunters[399]).sum(axis=1).max() == 6
    with pytest.raises(TooLargeError, match="sparse_marginal"):
        _ = solution.marginals


def assert_renumbering_changes_nothing(problem, renumbered, order, lam, rounds=None):
    """Agent k of ``renumbered`` is agent ``order[k]`` of ``problem``."""
    one, other = (solve(p, lam, "bp", max_iterations=rounds) for p in (problem, renumbered))
    assert other.iterations == one.iterations
    assert other.log_z == pytest.approx(one.log_z, rel=1e-11, abs=1e-9)
    np.testing.assert_allclose(other.marginals, one.marginals[:, order], atol=1e-9)
    one, other = (
        solve(p, lam, "bp-coordinated", max_iterations=rounds) for p in (problem, renumbered)
    )
    paths = one.sample(3, rng=0)
    np.testing.assert_array_equal(other.sample(3, rng=0), paths[:, :, order])
    np.testing.assert_allclose(other.log_prob(paths[:, :, order]), one.log_prob(paths), atol=1e-9)


@pytest.mark.parametrize(("seed", "lam", "rounds"), [(0, 0.1, None), (1, 0.01, 60), (2, 0.1, 3)])
def test_numbering_of_hunters_and_stags_changes_nothing(seed, lam, rounds):
    game = StagHunt.random((15, 15), 10, 10, cost="path", rng=seed)
    order = [1, 2, 7, 8, 0, 4, 9, 5, 6, 3]
    renumbered = game.replace(hunters=[game.hunters[k] for k in order], stags=game.stags[::-1])
    assert_renumbering_changes_nothing(game, renumbered, order, lam, rounds)


def renumber(passive, starts, horizon, rewards, order):
    new = np.argsort(order)
    moved = [replace(r, agents=new[r.agents].tolist()) if r.agents else r for r in rewards]
    return Problem([passive[k] for k in order], [starts[k] for k in order], horizon, moved)


@given(seeds)
def test_agents_that_start_together_are_ordered_by_their_dynamics_and_rewards(seed):
    rng = np.random.default_rng(seed)
    kinds, order = rng.dirichlet(np.ones(3), (2, 3)), rng.permutation(5)
    passive = [kinds[k].copy() for k in rng.integers(2, size=5)]
    rewards = [TableReward([k, k + 1], rng.normal(size=(3, 3))) for k in range(4)]
    for state in (0, 1, 1):
        team = rng.permutation(5)[:3].tolist()
        rewards.append(QuorumReward(state, rng.uniform(1, 5), agents=team))
    problem = Problem(passive, [0] * 5, 2, rewards)
    renumbered = renumber(passive, [0] * 5, 2, rewards[::-1], order)
    assert_renumbering_changes_nothing(problem, renumbered, order, 0.2, rounds=12)


@given(seeds)
def test_a_ring_of_like_agents_gets_one_answer(seed):
    passive, order = [np.full((3, 3), 1 / 3)] * 6, np.random.default_rng(seed).permutation(6)
    rewards = [QuorumReward(k % 2, 3.0, agents=[k, (k + 1) % 6]) for k in range(6)]
    problems = Problem(passive, [2] * 6, 2, rewards), renumber(passive, [2] * 6, 2, rewards, order)
    one, other = (solve(problem, 0.3, "bp", max_iterations=2) for problem in problems)
    assert other.log_z == pytest.approx(one.log_z, abs=1e-9)


def test_agents_on_graphs_of_their_own_are_ordered_by_node_names():
    graphs, starts = [nx.complete_graph(names) for names in ("abcd", "dcba", "cadb")], "abd"
    rewards = [QuorumReward("c", 4.0), QuorumReward("a", 3.0)]
    one, other = (
        solve(renumber(graphs, starts, 3, rewards, order), 0.3, "bp", max_iterations=2)
        for order in ([0, 1, 2], [1, 2, 0])
    )
    assert other.log_z == pytest.approx(one.log_z, abs=1e-9)

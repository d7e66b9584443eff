"""The junction tree and the joint recursion, each against enumeration and value iteration."""

import tracemalloc

import numpy as np
import pytest
from engines import ENGINES, only
from enumeration import random_game, random_problem
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from comparisons import evaluate
from klcontrol import (
    Forbidden,
    Problem,
    StagHunt,
    StateReward,
    find_regime,
    passive_policy,
    plan,
    solve,
)
from klcontrol.solvers.exact.tree import shortcuts

seeds = st.integers(0, 10**6)
lams = st.sampled_from([0.001, 0.02, 0.3, 1.0, 1000.0])


def value_iteration(problem, lam):
    """V_t over all joint states, as (T+1, state, ..., state), from dense matrices in logarithms."""
    n, agents = int(problem.dynamics.n_states.max()), problem.n_agents
    states = np.indices([n] * agents).reshape(agents, -1).T
    targets, log_q = problem.passive.moves(np.arange(n)[:, None].repeat(agents, axis=1))
    values = [np.zeros([n] * agents)]
    for t in range(problem.horizon, 0, -1):
        table = values[-1] + problem.payoffs.total(t, states).reshape(values[-1].shape) / lam
        for agent in range(agents):
            terms = np.moveaxis(table, agent, -1)[..., targets[:, agent]] + log_q[:, agent]
            table = np.moveaxis(logsumexp(terms, axis=-1), -1, agent)
        values.append(table)
    return states, lam * np.array(values[::-1]).reshape(problem.horizon + 1, -1)


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=60)
@given(seeds, lams)
def test_any_problem_agrees_with_enumeration(engine, seed, lam):
    problem, everything = random_problem(seed)
    assume(everything.reward.max() > -np.inf)
    log_p = everything.log_optimal(lam)
    chances, possible = np.exp(log_p), log_p > -np.inf
    with only(engine):
        best = solve(problem, lam)
        assert (best.plan.order_name == "joint states") == (engine != "tree")
        assert best.log_z == pytest.approx(everything.log_z(lam), rel=1e-11, abs=1e-11)
        reward = chances[possible] @ everything.reward[possible]
        assert best.expected_reward == pytest.approx(reward, abs=1e-8)
        met = problem.payoffs.final_catches(everything.paths[:, -1])
        np.testing.assert_allclose(best.catch_probabilities, chances @ met, atol=1e-9)
        for t, agent in np.ndindex(best.marginals.shape[:2]):
            wanted = np.bincount(everything.paths[:, t, agent], chances, problem.state_shape[0])
            np.testing.assert_allclose(best.marginals[t, agent], wanted, atol=1e-9)
            np.testing.assert_allclose(best.marginal(t, agent), wanted, atol=1e-9)
        assert best.log_prob(best.most_probable_path()) == pytest.approx(log_p.max(), abs=1e-8)
        forward = chances[possible] @ (log_p - everything.log_q)[possible]
        score = evaluate(passive_policy(problem), problem, lam, reference=best)
        assert score.forward_kl == pytest.approx(forward, abs=1e-6)

        paths, moves, total = everything.paths[possible], everything.moves[possible], 0.0
        for t in range(problem.horizon):
            steps = best.policy.conditionals(t, paths[:, t], moves[:, t])
            total += np.take_along_axis(steps, moves[:, t, :, None], 2).sum(axis=(1, 2))
        np.testing.assert_allclose(total, log_p[possible], atol=1e-8)
        first = [np.bincount(own, chances, problem.n_moves) for own in everything.moves[:, 0].T]
        np.testing.assert_allclose(best.policy.marginals(0, problem.starts), first, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=40)
@given(seeds, lams)
def test_values_of_every_state_agree_with_value_iteration(engine, seed, lam):
    problem, everything = random_problem(seed)
    assume(everything.reward.max() > -np.inf)
    states, values = value_iteration(problem, lam)
    with only(engine):
        best = solve(problem, lam)
        assert best.value(0, problem.starts) == pytest.approx(-best.cost)
        for t in range(problem.horizon + 1):
            np.testing.assert_allclose(best.value(t, states), values[t], atol=1e-9)
        arrivals = problem.passive.step(states, 0 * states)
        numbers = np.ravel_multi_index(arrivals.T, [problem.state_shape[0]] * problem.n_agents)
        wanted = problem.payoffs.total(1, arrivals) + values[1, numbers]
        np.testing.assert_allclose(best.q_values(0, states, 0 * states), wanted, atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES[1:])
@pytest.mark.parametrize("lam", [0.001, 0.02, 0.05, 0.1, 0.5, 1000])
@pytest.mark.parametrize(("shape", "hunters"), [((3, 60), 1), ((2, 12), 2), ((2, 4), 3)])
def test_long_horizons_pass_between_doubles_and_logarithms(engine, lam, shape, hunters):
    game = StagHunt.random(shape, 150, hunters, cost="path", rng=1)
    states, values = value_iteration(game, lam)
    with only(engine):
        best = solve(game, lam)
        for t in (149, 0, 70, 71, 69, 120):
            found = best.value(t, game.to_positions(states))
            np.testing.assert_allclose(found, values[t], rtol=1e-11, atol=1e-9)
        # E[r] is the slope of log Z in 1/λ.
        near = [solve(game, lam / (1 + step)).log_z for step in (1e-5, -1e-5)]
        assert best.expected_reward == pytest.approx(lam * (near[0] - near[1]) / 2e-5, rel=1e-4)


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_a_weight_far_below_the_rest_is_not_lost(engine):
    # The only way past the last step is to stay in the state that costs 30 nats at each of them.
    rewards = [StateReward([0, -30]), Forbidden([0], times=[-1])]
    with only(engine):
        best = solve(Problem([[1, 0], [0.5, 0.5]], [1], 200, rewards), 1.0)
    assert best.log_z == pytest.approx(200 * (np.log(0.5) - 30), rel=1e-12)
    assert best.marginal(100, 0).tolist() == [0, 1]


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_samples_follow_the_marginals(engine):
    game, n = StagHunt.random((3, 4), 12, 3, cost="path", rng=2), 20_000
    with only("tree"):
        marginals = solve(game, 4.0).marginals.reshape(13, 3, -1)
    with only(engine):
        states = game.to_states(solve(game, 4.0).sample(n, rng=0))
    shares = (states[..., None] == np.arange(12)).mean(axis=0)
    assert (abs(shares - marginals) <= 5 * np.sqrt(marginals * (1 - marginals) / n) + 2 / n).all()


def test_the_planner_takes_the_joint_states_only_where_all_are_tied():
    marathon = StagHunt.load("marathon")
    assert plan(marathon.replace(horizon=200)).order_name == "joint states"
    assert plan(marathon.replace(horizon=200, cost="end")).order_name != "joint states"
    assert plan(marathon.replace(hunters=[*marathon.hunters, (0, 0)]), memory_limit="1 GB").fits
    assert plan(StagHunt.random((100, 100), 1000, 1, rng=0), memory_limit="500 MB").fits


def test_memory_grows_with_the_root_of_the_horizon_at_most():
    def peak(ask, horizon):
        game = StagHunt.random((6, 6), horizon, 3, cost="path", rng=0)
        tracemalloc.start()
        try:
            ask(best := solve(game, 1.0))
            return tracemalloc.get_traced_memory()[1], best.plan.memory
        finally:
            tracemalloc.stop()

    def everything(best):
        return best.expected_reward, best.sample(2, rng=0)

    with only("joint, as if large"):
        peak(everything, 20)  # compiles
        assert peak(lambda best: None, 1600)[0] < 12 * 8 * 36**3  # tables, of the 1,600 there are
        (short, _), (long, planned) = peak(everything, 25), peak(everything, 400)
    assert long < min(5 * short, planned)


def test_values_on_a_game_with_ten_hunters():
    field = StagHunt.load("field")
    best = solve(field, 0.5)
    starts = np.random.default_rng(0).integers(20, size=(3, 10, 2))
    wanted = [-solve(field.replace(hunters=s.tolist(), horizon=6), 0.5).cost for s in starts]
    assert best.value(field.horizon - 6, starts) == pytest.approx(wanted, rel=1e-10)
    with pytest.raises(ValueError, match="no values"):
        solve(field, 0.5, "bp").value(0, field.hunters)


@given(seeds, lams)
def test_a_long_game_with_end_cost_looks_ahead_by_shortcuts(seed, lam):
    game = random_game(seed).replace(horizon=16, cost="end")
    states, values = value_iteration(game, lam)
    with only("joint"):
        wanted = solve(game, lam)
        paths = wanted.sample(5, rng=0)
        moves = wanted.policy(9, paths[:, 9]), wanted.policy.marginals(3, paths[:, 3])
    with only("tree"):
        best = solve(game, lam)
        assert best.plan.shortcut(lam, 9, game.to_states(paths[:, 9])) is not None
        np.testing.assert_allclose(best.value(5, game.to_positions(states)), values[5], atol=1e-9)
        np.testing.assert_allclose(best.policy(9, paths[:, 9]), moves[0], atol=1e-9)
        np.testing.assert_allclose(best.policy.marginals(3, paths[:, 3]), moves[1], atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_shortcuts_give_many_hunters_the_same_greedy_path(seed, monkeypatch):
    game = StagHunt.random((7, 9), 16, 6, rng=seed)
    short = find_regime(solve(game, 0.5).policy)
    monkeypatch.setattr(shortcuts, "_LONG_HORIZON", 17)
    assert short.path.tolist() == find_regime(solve(game, 0.5).policy).path.tolist()


@settings(max_examples=150)
@given(seeds)
def test_rewards_at_the_edge_of_the_range_lose_nothing(seed):
    rng = np.random.default_rng(seed)
    levels = rng.choice([-900, -780, -690, -400, 0, 400, 690, 780, 900], size=(8, 1))
    values = levels + rng.choice([0, 1, 300]) * rng.normal(size=(8, 3))
    problem = Problem(rng.dirichlet(np.ones(3), 3), [0], 8, [StateReward(values)])
    with only("joint"):
        found = solve(problem, 1.0).log_z
    assert found == pytest.approx(value_iteration(problem, 1.0)[1][0, 0], rel=1e-12, abs=1e-10)

"""Rewards on moves, and collisions, in every solver."""

import itertools

import networkx as nx
import numpy as np
import pytest
from engines import ENGINES, only
from enumeration import collides, lams, random_problem, seeds
from hypothesis import assume, given, settings
from scipy.special import logsumexp

from inference import junction_tree
from inference.support.errors import ZeroWeightError
from klcontrol import (
    MoveReward,
    NoCollisions,
    Problem,
    StateReward,
    factor_graph,
    plan,
    solve,
    time_layout,
)
from klcontrol.encoding.collisions import Claims


def robots(shape, routes, horizon, *rewards):
    floor = nx.convert_node_labels_to_integers(nx.grid_2d_graph(*shape))
    floor.add_edges_from((node, node) for node in list(floor))
    prizes = [StateReward({goal: 5}, agents=[k], times=[-1]) for k, (_, goal) in enumerate(routes)]
    return Problem(floor, [start for start, _ in routes], horizon, [*prizes, *rewards])


def steps_and_values(problem, lam):
    """Every joint step that q allows, and V_t in nats of every joint state, by listing them."""
    n, agents = problem.state_shape[0], problem.n_agents
    states = np.indices([n] * agents).reshape(agents, -1).T
    targets, log_q = problem.passive.moves(states)
    moves = np.indices([problem.n_moves] * agents).reshape(agents, -1).T
    log_q, after = log_q[:, range(agents), moves].sum(axis=2), targets[:, range(agents), moves]
    ends = after.reshape(-1, agents), states.repeat(len(moves), axis=0)
    values, weights = [np.zeros(len(states))], []
    for t in range(problem.horizon, 0, -1):
        ahead = values[-1][np.ravel_multi_index(ends[0].T, [n] * agents)]
        weights.append(log_q + (problem.payoffs.total(t, *ends) / lam + ahead).reshape(log_q.shape))
        values.append(logsumexp(weights[-1], axis=1))
    return states, weights[::-1], values[::-1]


@pytest.mark.parametrize("engine", [*ENGINES, "tree, chained"])
@settings(max_examples=40)
@given(seeds, lams)
def test_any_problem_agrees_with_enumeration(engine, seed, lam):
    problem, everything = random_problem(seed, moves=True)
    with only(engine.removesuffix(", chained")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Claims, "prefers_chains", engine.endswith("chained"))
        if everything.reward.max() == -np.inf:
            with pytest.raises(ZeroWeightError):
                solve(problem, lam)
            return
        log_p = everything.log_optimal(lam)
        possible = log_p > -np.inf
        paths, moves, log_p = (
            everything.paths[possible],
            everything.moves[possible],
            log_p[possible],
        )
        best, chances = solve(problem, lam), np.exp(log_p)
        assert best.log_z == pytest.approx(everything.log_z(lam), rel=1e-11, abs=1e-11)
        assert best.expected_reward == pytest.approx(
            chances @ everything.reward[possible], abs=1e-8
        )
        for t, agent in np.ndindex(best.marginals.shape[:2]):
            wanted = np.bincount(paths[:, t, agent], chances, problem.state_shape[0])
            np.testing.assert_allclose(best.marginals[t, agent], wanted, atol=1e-9)
        assert best.log_prob(best.most_probable_path()) == pytest.approx(log_p.max(), abs=1e-8)
        assert np.isfinite(best.log_prob(best.sample(30, rng=0))).all()
        first = [np.bincount(own, chances, problem.n_moves) for own in moves[:, 0].T]
        np.testing.assert_allclose(best.policy.marginals(0, problem.starts), first, atol=1e-9)
        some, total = slice(None, None, len(paths) // 50 + 1), 0.0
        for t in range(problem.horizon):
            steps = best.policy.conditionals(t, paths[some, t], moves[some, t])
            total += np.take_along_axis(steps, moves[some, t, :, None], 2).sum(axis=(1, 2))
        np.testing.assert_allclose(total, log_p[some], atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES[:2])
@settings(max_examples=25)
@given(seeds, lams)
def test_values_and_moves_in_every_state(engine, seed, lam):
    problem, everything = random_problem(seed, moves=True)
    assume(everything.reward.max() > -np.inf and problem.n_agents < 4)
    states, weights, values = steps_and_values(problem, lam)
    with only(engine):
        best = solve(problem, lam)
        for t in range(problem.horizon):
            np.testing.assert_allclose(best.value(t, states), lam * values[t], atol=1e-9)
            log_q = problem.passive.log_moves(states)[:, :, 0].sum(axis=1)
            found = best.q_values(t, states, 0 * states)
            np.testing.assert_allclose(found, lam * (weights[t][:, 0] - log_q), atol=1e-9)
            free = values[t] > -np.inf
            wanted = weights[t][free] - values[t][free, None]
            np.testing.assert_allclose(best.policy(t, states[free], log=True), wanted, atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES[1:])
@pytest.mark.parametrize("lam", [0.001, 0.02, 0.5])
@pytest.mark.parametrize("swaps", [False, True])
def test_a_long_horizon_on_rows_of_whole_vectors(engine, lam, swaps):
    tolls = MoveReward(np.random.default_rng(0).normal(size=(10, 10)) / 9, times=range(3, 10))
    problem = robots((2, 5), [(0, 9), (9, 0), (9, 4)], 12, NoCollisions(swaps), tolls)
    states, _, values = steps_and_values(problem, lam)
    with only(engine):
        best = solve(problem, lam)
        for t in (0, 5, 10):
            np.testing.assert_allclose(best.value(t, states), lam * values[t], atol=1e-9)
        near = [solve(problem, lam / (1 + step)).log_z for step in (1e-5, -1e-5)]
        assert best.expected_reward == pytest.approx(lam * (near[0] - near[1]) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forbidden_swap_that_outweighs_all_else_leaves_no_trace(engine):
    # Neither can pass in a corridor, so one reaches the far end only if the other is not there.
    with only(engine):
        best = solve(robots((1, 2), [(0, 1), (1, 0)], 3, NoCollisions()), 0.001)
    assert best.log_z == pytest.approx(3 * np.log(1 / 4), abs=1e-11)


def test_three_robots_and_their_samples():
    problem, n = robots((3, 3), [(0, 8), (8, 0), (2, 6)], 6, NoCollisions()), 20_000
    best = solve(problem, 0.5)
    assert best.log_z == pytest.approx(19.307489472, abs=1e-9)
    paths, marginals = best.sample(n, rng=0), best.marginals
    assert not collides(paths, range(3), range(1, 7), swaps=True).any()
    shares = (paths[..., None] == np.arange(9)).mean(axis=0)
    assert (abs(shares - marginals) <= 5 * np.sqrt(marginals * (1 - marginals) / n) + 2 / n).all()


def test_five_robots_fit_the_default_limits():
    assert plan(robots((5, 6), [(k, 29 - k) for k in range(5)], 12, NoCollisions())).fits


def test_many_agents_that_can_meet_in_one_state_are_counted():
    # Each has a state of its own, and may step into state 0: at most one does.
    passive = np.eye(41) / 2
    passive[:, 0] += 0.5
    problem = Problem(passive, range(1, 41), 1, [NoCollisions()])
    assert solve(problem, 1.0).log_z == pytest.approx(np.log(41) - 40 * np.log(2))
    assert solve(problem, 1.0, "bp").log_z == pytest.approx(np.log(41) - 40 * np.log(2))
    assert ("taken", 0, 1, 0) in time_layout(factor_graph(problem, 1.0))


@settings(max_examples=12)
@given(seeds)
def test_the_factor_graph_and_pgmpy_agree_with_enumeration(seed):
    problem, everything = random_problem(seed, moves=True)
    assume(everything.reward.max() > -np.inf and problem.n_agents < 4)
    graph, log_z = factor_graph(problem, 0.7), pytest.approx(everything.log_z(0.7), abs=1e-9)
    assert junction_tree(graph).log_z == log_z
    assert solve(problem, 0.7, "pgmpy").log_z == log_z
    assert len(time_layout(graph)) == len(graph.variables)


@pytest.mark.parametrize("chained", [False, True])
@settings(max_examples=30)
@given(seeds)
def test_bp_reaches_a_fixed_point_and_its_policies_are_distributions(chained, seed):
    problem, everything = random_problem(seed, moves=True)
    assume(everything.reward.max() > -np.inf and len(everything.paths) < 600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Claims, "prefers_chains", chained)
        for method in ("bp", "bp-coordinated"):
            found = solve(problem, 0.7, method, tolerance=1e-10)
            assert logsumexp(found.log_prob(everything.paths)) == pytest.approx(0, abs=1e-9)
            assert len(found.catch_probabilities) == len(problem.payoffs.quorums.state)
    # At a fixed point, each factor's belief gives every one of its variables the same marginal.
    graph, chances, seen = found.encoding.graph, found.weight_probabilities, {}
    for factor in range(graph.n_factors if found.converged else 0):
        scope, own = graph.scope(factor), chances[graph.weights_of(factor)]
        dense = np.indices(graph.cardinalities[scope]).reshape(len(scope), -1)
        for variable, states in zip(
            scope, graph.entries(factor).T if graph.sparse[factor] else dense, strict=True
        ):
            marginal = np.bincount(states, own, graph.cardinalities[variable])
            np.testing.assert_allclose(marginal, seen.setdefault(variable, marginal), atol=1e-6)


def test_coordinated_robots_do_not_collide_and_their_numbering_changes_nothing():
    routes, found = [(0, 8), (8, 0), (0, 6)], []
    for order in itertools.islice(itertools.permutations(routes), 0, None, 2):
        near = solve(robots((3, 3), order, 6, NoCollisions()), 0.5, "bp-coordinated")
        assert not collides(near.sample(30, rng=0), range(3), range(1, 7), swaps=True).any()
        found.append(near.log_z)
    assert found == pytest.approx([found[0]] * 3, abs=1e-9)

import math
import pickle

import numpy as np
import pytest
from scipy import linalg, sparse
from value_iteration import KINDS, random_endless

from klcontrol import (
    Forbidden,
    Problem,
    StagHunt,
    StateReward,
    TableReward,
    TooLargeError,
    ZeroWeightError,
    plan,
    solve,
)
from klcontrol.solvers.stationary import plan as planning
from klcontrol.solvers.stationary.direct.elimination import Elimination


def walk(side):
    line = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
    links = sparse.kronsum(line, line) + sparse.eye_array(side**2)
    return sparse.diags_array(1 / links.sum(axis=1)) @ links


def maze(side, reward=-1.0):
    rewards = [StateReward(np.full(side**2, reward))]
    return Problem(walk(side), [0], math.inf, rewards, exits=[side**2 - 1])


@pytest.fixture(params=["nested dissection", "value iteration"])
def way(request, monkeypatch):
    """Make the planner begin with each way of solving."""
    flops = math.inf if request.param == "nested dissection" else -math.inf
    monkeypatch.setattr(planning, "_CHEAP_FLOPS", flops)
    return request.param


def test_known_values(way):
    warm, cool, cold = solve(maze(30), [1, 0.01, 0.001])
    assert warm.plan.order_name == warm.policy.optimum.method == way
    assert [warm.log_z, cool.log_z] == pytest.approx([-105.844018675, -5853.926918483], abs=1e-9)
    # Only the shortest paths count, of 58 steps, and their weight under q is the same.
    assert cold.log_z + 58_000 == pytest.approx(cool.log_z + 5800, abs=1e-8)
    assert cold.expected_steps == pytest.approx(58) == len(cold.most_probable_path()) - 1
    discounted = solve(Problem(walk(5), [0], math.inf, [StateReward({12: 1})], discount=0.9), 0.5)
    assert (discounted.cost, discounted.log_z) == (pytest.approx(-2.098236929, abs=1e-9), None)
    hunts = solve(StagHunt.load("duo-path").replace(horizon=math.inf), [0.5, 2])
    assert [s.cost for s in hunts] == pytest.approx([-1.418271020, -0.409310173], abs=1e-9)
    assert all("cost" in str(s) for s in (warm, discounted, *hunts))


@pytest.mark.parametrize("kind", KINDS)
def test_random_problems_agree_with_plain_value_iteration(kind, monkeypatch):
    compared = 0
    for seed in range(20, 44):
        dense = random_endless(seed, kind, chance=seed % 4 == 3)
        lam = (1, 0.3, 3, 0.05, 0.001)[seed % 5]
        if not (expected := dense.solve(lam, 300)):
            continue
        values, cost = expected
        for flops in (math.inf, -math.inf):
            monkeypatch.setattr(planning, "_CHEAP_FLOPS", flops)
            if cost == math.inf:
                with pytest.raises(ZeroWeightError, match=r"no exit can be|no feasible path"):
                    solve(dense.problem, lam)
                continue
            best, compared = solve(dense.problem, lam), compared + 1
            assert abs(best.cost - cost) <= best.cost_error + 1e-9
            assert best.cost_error < 1e-8
            assert lam * best.control_cost - best.expected_reward == pytest.approx(cost, abs=1e-8)
            if kind == "average" and lam < 0.1:  # parts that tie leave the rest open
                continue
            chain = dense.policy(values, lam)
            visits = dense.visits(chain) * ~dense.ended * (1 - (dense.problem.discount or 0))
            own = [np.bincount(states, visits) for states in dense.states.T]
            assert best.occupancy == pytest.approx(np.array(own), abs=1e-7)
            seen = visits > 1e-12
            found = best.value(7, dense.states[seen]) + best.cost
            assert found == pytest.approx(lam * (values[seen] - values[dense.start]), abs=1e-7)
    assert compared >= 16


@pytest.mark.parametrize("kind", KINDS)
def test_values_moves_and_samples_fit_together(kind):
    problem, lam, n = random_endless(5, kind, bare=True).problem, 1.5, 4000
    best, start = solve(problem, lam), problem.starts[None]
    moves = best.policy.act(0, start, rng=0)
    log_q = problem.passive.log_moves(start)[0, range(problem.n_agents), moves[0]].sum()
    ahead = best.q_values(3, start, moves) - best.value(0, start) + best.cost * (kind == "average")
    path = np.stack([start, problem.step(start, moves)], axis=1)
    assert best.log_prob(path) == pytest.approx(log_q + ahead / lam)
    drawn, chances = best.sample(n, 3, rng=0)[:, 3, 0], best.marginal(3, 0)
    shares = np.bincount(drawn, minlength=len(chances)) / n
    assert (abs(shares - chances) <= 5 * np.sqrt(abs(chances * (1 - chances)) / n) + 1e-9).all()
    assert pickle.loads(pickle.dumps(best)).value(0, start) == pytest.approx(-best.cost)


def test_a_gambler_s_ruin_has_its_closed_form(way):
    fair = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(11, 11)).toarray()
    fair[[0, -1]] = 0
    best = solve(Problem(fair, [3], math.inf, exits=[0, 10]), 1.0)
    assert (best.log_z, best.expected_steps) == pytest.approx((0, 3 * 7), abs=1e-9)
    assert best.exit_probabilities[0, [0, 10]] == pytest.approx([0.7, 0.3])
    assert set(best.sample(200, rng=0)[:, -1, 0]) == {0, 10}


def test_an_exit_against_a_strong_drift_keeps_every_digit():
    n, drift = 60, sparse.diags_array([0.9, 0.1], offsets=[-1, 1], shape=(60, 60)).toarray()
    drift[0, 0], drift[-1] = 0.9, 0
    best = solve(Problem(drift, [0], math.inf, exits=[n - 1]), 1.0)
    steps = sum((9.0 ** (k + 1) - 1) / 0.8 for k in range(n - 1))
    assert best.log_z == 0
    assert best.expected_steps == pytest.approx(steps, rel=1e-12)


def test_what_has_no_answer_names_its_cause(way):
    with pytest.raises(ValueError, match="gain is without end"):
        solve(maze(4, 0.5), 1.0)
    loop = [StateReward([math.log(2), math.log(2)])]
    with pytest.raises(ValueError, match="gain is without end"):  # each episode has weight 1
        solve(Problem([[0.5, 0.5], [0, 1]], [0], math.inf, loop, exits=[1]), 1.0)
    with pytest.raises(ZeroWeightError, match="no exit can be reached"):
        solve(Problem(walk(3), [0], math.inf, [Forbidden([5, 7])], exits=[8]), 1.0)
    crowd = StagHunt.load("field-path").replace(horizon=math.inf)
    assert not plan(crowd).fits
    with pytest.raises(TooLargeError, match="joint states"):
        solve(crowd, 1.0)


def test_reducible_and_periodic_chains(way):
    # From 0, into a cycle that pays 1 a step, or a trap that pays less. State 4 is out of reach.
    q = np.eye(5)[[0, 2, 1, 3, 4]]
    q[0] = 0, 0.5, 0, 0.5, 0
    best = solve(Problem(q, [0], math.inf, [StateReward([0, 2, 0, 0.9, 5])]), 0.001)
    assert best.cost == pytest.approx(-1)
    assert best.occupancy[0] == pytest.approx([0, 0.5, 0.5, 0, 0])
    values = best.value(0, [[1], [2], [3], [4]])
    assert values[1] - values[0] == pytest.approx(1)
    assert values[2:].tolist() == [-np.inf, np.inf]


def test_a_slightly_better_place_far_away_wins_at_low_temperature(way):
    # A hunter stays on a hare more cheaply by the wall, where q has four moves, not five.
    game = StagHunt((7, 7), math.inf, [(4, 4)], [(4, 4), (0, 1)])
    best = pickle.loads(pickle.dumps(solve(game, 0.001)))
    assert best.policy.optimum.method == way
    assert best.cost == pytest.approx(-1 + 0.001 * math.log(4), abs=1e-12)
    assert best.occupancy[0, 0, 1] == pytest.approx(1)


def test_hares_that_nearly_tie_are_told_apart():
    hares = [(16, 14), (1, 10), (0, 6), (10, 1), (6, 2), (5, 6), (0, 16), (12, 10)]
    rewards = np.zeros((20, 20))
    rewards[tuple(np.transpose(hares))] = 2.0
    best = solve(Problem(walk(20), [0], math.inf, [StateReward(rewards.ravel())]), 0.5)
    roots = linalg.eigvals(walk(20).toarray() * np.exp(rewards.ravel() / 0.5))
    assert best.log_z == pytest.approx(np.log(roots.real.max()), abs=1e-11)


@pytest.mark.parametrize("drift", [1.0, 3.0])
def test_the_long_run_of_a_team_is_the_product_of_the_eigenvectors(drift, monkeypatch):
    # A drift round the ring takes away the reversibility on which the first guess rests.
    monkeypatch.setattr(planning, "_CHEAP_FLOPS", -math.inf)
    rng, ring = np.random.default_rng(3), np.roll(np.eye(7), 1, axis=1)
    q = drift * ring + ring.T + np.diag(np.arange(7) % 2)
    q /= q.sum(axis=1, keepdims=True)
    table = rng.normal(size=(7, 7))
    best = solve(Problem(q, [0, 3], math.inf, [TableReward([0, 1], table)]), 0.8)
    roots, left, right = linalg.eig(np.kron(q, q) * np.exp(table / 0.8).ravel(), left=True)
    shares = abs(left * right)[:, roots.real.argmax()].reshape(7, 7)
    assert best.log_z == pytest.approx(np.log(roots.real.max()), abs=1e-11)
    expected = np.array([shares.sum(axis=1), shares.sum(axis=0)]) / shares.sum()
    assert best.occupancy == pytest.approx(expected, abs=1e-10)


def test_elimination_solves_random_sparse_systems():
    rng = np.random.default_rng(0)
    for n, degree in [(1, 1), (90, 1), (300, 2), (250, 6)]:
        ends = rng.integers(n, size=(2, n * degree), dtype=np.int32)
        ends[1, :: degree + 1] = 0  # a hub
        weights, given = rng.random(n * degree), rng.normal(size=n)
        totals = np.bincount(ends[0], weights, n) + 0.1
        weights /= totals[ends[0]]
        matrix = np.eye(n) - sparse.coo_array((weights, ends), shape=(n, n)).toarray()
        for leak in (0.1 / totals, None):
            factors = Elimination.within(math.inf, *ends, n).factor(weights, leak)
            assert matrix @ factors.solve(given) == pytest.approx(given)
            assert factors.solve(given, transposed=True) @ matrix == pytest.approx(given)

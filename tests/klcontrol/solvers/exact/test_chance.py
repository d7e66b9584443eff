"""Uncontrolled agents, against backward induction over dense tables."""

import pickle

import numpy as np
import pytest
from backward_induction import Tables, random_chance, walk
from enumeration import lams, seeds
from hypothesis import given, settings

import klcontrol
from inference import TooLargeError, ZeroWeightError
from klcontrol import Forbidden, MoveReward, NoCollisions, Problem, TableReward, solve
from klcontrol.policies.chains import PassivePolicy
from klcontrol.solvers.table import SOLVERS


def pursuit(horizon=8):
    meeting = TableReward([0, 1], 3 * np.eye(25), times=[-1])
    return Problem(walk((5, 5)), [0, 24], horizon, [meeting], uncontrolled=[1])


def test_a_hunter_and_a_target():
    best = solve(pursuit(), 0.3)
    assert best.cost == pytest.approx(-0.107998272, abs=1e-9)
    assert best.log_z is None
    assert "log_z" not in f"{best} {best!r}"
    assert best.marginal(8, 1) == pytest.approx(np.linalg.matrix_power(walk((5, 5)), 8)[24])
    assert pickle.loads(pickle.dumps(best)).control_cost == pytest.approx(best.control_cost)


def check_solution(tables, lam):
    problem, states, (values, steps) = tables.problem, tables.states, tables.solve(lam)
    if values[0, tables.start] == -np.inf:
        with pytest.raises(ZeroWeightError, match="no feasible policy"):
            solve(problem, lam)
        return
    best, close = solve(problem, lam), {"rel": 1e-8, "abs": 1e-8}
    assert best.cost == pytest.approx(-lam * values[0, tables.start], rel=1e-11, abs=1e-11)
    assert best.expected_reward == pytest.approx(tables.mean(steps, tables.rewards), **close)
    assert best.control_cost == pytest.approx(tables.divergence(steps, tables.log_q), abs=1e-6)
    assert best.marginals == pytest.approx(tables.marginals(steps), **close)
    met = tables.occupancy(steps)[-1] @ ((states == 0).sum(axis=1) >= 2)
    assert best.catch_probabilities.sum() == pytest.approx(met, **close)

    rng, likeliest = (
        np.random.default_rng(0),
        np.where(range(len(states)) == tables.start, 0, -np.inf),
    )
    for t, step in enumerate(steps):
        assert best.value(t, states) == pytest.approx(lam * values[t], **close)
        # States on p*'s way are read from its tables, and others are solved for.
        for known in likeliest > -np.inf, values[t] > -np.inf:
            rows = np.flatnonzero(known)
            moves = best.policy.act(t, states[rows], rng=rng)
            arrivals = problem.step(states[rows], moves)
            wanted = step[rows, tables.numbers(arrivals)]
            own = best.policy.conditionals(t, states[rows], moves)
            assert np.take_along_axis(own, moves[..., None], 2).sum((1, 2)) == pytest.approx(
                wanted, **close
            )
            joint = np.ravel_multi_index(moves.T, [problem.n_moves] * problem.n_agents)
            table = best.policy(t, states[rows], log=True)
            assert table[range(len(rows)), joint] == pytest.approx(wanted, **close)
            own = best.policy.marginals(t, states[rows])[:, problem.uncontrolled]
            passive = np.exp(problem.passive.log_moves(states[rows]))[:, problem.uncontrolled]
            assert own == pytest.approx(passive, **close)
        if problem.controlled:
            tilt = wanted - tables.log_q[rows, tables.numbers(arrivals)] + values[t, rows]
            found = best.q_values(t, states[rows], moves[:, problem.controlled])
            assert found == pytest.approx(lam * tilt, **close)
        likeliest = (likeliest[:, None] + step).max(axis=0)
    assert best.log_prob(best.most_probable_path()) == pytest.approx(likeliest.max(), **close)

    walks = PassivePolicy(problem).sample(20, rng=0)
    paths = np.concatenate([best.sample(20, rng=0), walks])
    numbers = tables.numbers(paths)
    wanted = steps[range(problem.horizon), numbers[:, :-1], numbers[:, 1:]].sum(axis=1)
    assert np.isfinite(wanted[:20]).all()
    assert best.log_prob(paths) == pytest.approx(wanted, **close)


@settings(max_examples=80)
@given(seeds, lams)
def test_random_problems_match_backward_induction(seed, lam):
    check_solution(random_chance(seed), lam)


@pytest.mark.parametrize("lam", [0.001, 1.0])
@pytest.mark.parametrize("guard", [0, 2])
def test_nobody_swaps_with_a_guard_who_never_stays(lam, guard):
    patrol = 0.8 * np.roll(np.eye(6), 1, axis=1) + 0.2 * np.roll(np.eye(6), 2, axis=1)
    matrices = [patrol if agent == guard else np.full((6, 6), 1 / 6) for agent in range(3)]
    toll = np.random.default_rng(0).normal(size=(6, 6))
    rewards = [NoCollisions(), MoveReward(toll), klcontrol.QuorumReward(0, 1.0)]
    problem = Problem(matrices, [0, 1, 2], 3, rewards, uncontrolled=[guard])
    x = np.array(list(np.ndindex(6, 6, 6)))[:, None]
    y = x.swapaxes(0, 1)
    paid = toll[x, y].sum(axis=2)
    for a, b in (0, 1), (0, 2), (1, 2):
        paid[
            (y[..., a] == y[..., b]) | ((y[..., a] == x[..., b]) & (y[..., b] == x[..., a]))
        ] = -np.inf
    check_solution(Tables(problem, matrices, np.array([paid] * 3)), lam)


def test_the_slightest_risk_forbids_a_move():
    rare = np.array([[1.0, 1e-300], [0.0, 1.0]])
    clash = TableReward([0, 1], [[0, 0], [100, -np.inf]])
    best = solve(Problem([np.full((2, 2), 0.5), rare], [0, 0], 1, [clash], uncontrolled=[1]), 1.0)
    assert best.cost == pytest.approx(np.log(2))
    with pytest.raises(ZeroWeightError, match="no feasible policy"):
        solve(Problem(rare, [0, 0], 1, [Forbidden([1], agents=[1])], uncontrolled=[1]), 1.0)


def test_samples_and_demonstrations_follow_p_star():
    best, n = solve(pursuit(), 0.3), 4000
    shown = best.demonstrations(n, rng=0)
    assert shown.moves.shape == (n, 8, 1)
    assert shown.values[:, 0] == pytest.approx(-best.cost)
    assert shown.values[:, 7] == pytest.approx(best.value(7, shown.paths[:, 7]))
    returns = shown.rewards.sum(axis=1)
    assert abs(returns.mean() - best.expected_reward) < 4 * returns.std() / n**0.5


def test_a_large_table_in_little_memory_matches_the_plain_formula():
    q, lam = walk((7, 7)), 0.2
    rewards = [TableReward([hunter, 1], np.eye(49)) for hunter in (0, 2)]
    problem = Problem(q, [0, 24, 48], 40, rewards, uncontrolled=[1])
    paid, values = np.eye(49)[:, :, None] + np.eye(49), 0.0
    for _ in range(40):
        means = np.einsum("yb,abc->ayc", q, paid + values, optimize=True)
        values = lam * np.log(np.einsum("xa,ayc,zc->xyz", q, np.exp(means / lam), q, optimize=True))
    tight = solve(problem, lam, memory_limit=klcontrol.plan(problem).memory / 2)
    assert tight.cost == pytest.approx(-values[0, 24, 48], rel=1e-11)
    assert tight.marginal(40, 1) == pytest.approx(np.linalg.matrix_power(q, 40)[24])


@pytest.mark.parametrize("method", [name for name in SOLVERS if name != "exact"])
def test_other_methods_refuse(method):
    with pytest.raises(ValueError, match=f"method '{method}' cannot treat uncontrolled agents"):
        solve(pursuit(), 1.0, method)


def test_graphs_bounds_and_crowds_are_refused():
    for call in klcontrol.bounds, klcontrol.factor_graph:
        with pytest.raises(ValueError, match="cannot treat uncontrolled agents"):
            call(pursuit(), 1.0)
    with pytest.raises(TooLargeError, match="no other method treats chance"):
        solve(Problem(walk((5, 5)), [0] * 12, 8, uncontrolled=[0]), 1.0)

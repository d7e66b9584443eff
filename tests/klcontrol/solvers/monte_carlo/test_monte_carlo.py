"""The Monte Carlo reference against enumeration and the exact solver, and its own checks."""

import pickle

import numba
import numpy as np
import pytest
from enumeration import enumerate_game, random_game, random_problem

from inference.support.errors import TooLargeError, ZeroWeightError
from inference.support.limits import Limits
from klcontrol import NoCollisions, Problem, StagHunt, StateReward, TableReward, solve
from klcontrol.model.reach import explore
from klcontrol.solvers.monte_carlo import annealing
from klcontrol.solvers.monte_carlo.kernels.sweeps import sweep
from klcontrol.solvers.monte_carlo.network import Network

DUO = StagHunt.load("duo-path")
COINS = np.full((2, 2), 0.5)


def sampled(problem, lam, **options):
    return solve(problem, lam, "monte-carlo", **{"rng": 0} | options)


def assert_agrees(near, everything):
    log_optimal, problem = everything.log_optimal(near.lam), near.problem
    assert near.converged
    assert abs(near.log_z - everything.log_z(near.lam)) <= 4 * near.log_z_se + 1e-8
    possible, chances = log_optimal > -np.inf, np.exp(log_optimal)
    reward = chances[possible] @ everything.reward[possible]
    assert abs(near.expected_reward - reward) <= 5 * near.expected_reward_se + 1e-8
    states = problem.to_states(everything.paths)
    places = range(np.prod(problem.state_shape))
    marginals = np.stack([np.tensordot(chances, states == k, 1) for k in places], axis=-1)
    close = 0.08 if near.log_z_se else 1e-9
    np.testing.assert_allclose(near.marginals.reshape(marginals.shape), marginals, atol=close)
    catches = chances @ problem.payoffs.final_catches(states[:, -1])
    np.testing.assert_allclose(near.catch_probabilities, catches, atol=close)
    shift = everything.log_z(near.lam) - near.log_z
    np.testing.assert_allclose(near.log_prob(everything.paths), log_optimal + shift, atol=1e-6)
    assert (near.log_prob(near.sample(100, rng=0)) > -np.inf).all()


@pytest.mark.parametrize("seed", range(6))
def test_small_games_agree_with_enumeration(seed):
    for near in sampled(game := random_game(seed), [2.0, 0.3]):
        assert_agrees(near, enumerate_game(game))


@pytest.mark.parametrize("seed", range(10))
def test_problems_with_every_kind_of_reward_agree_with_enumeration(seed):
    problem, everything = random_problem(seed, moves=True)
    for near in sampled(problem, [1e3, 0.7, 1e-3]):
        assert_agrees(near, everything)


@pytest.mark.parametrize(
    ("hunters", "lam", "rules"),
    [
        (4, 1.5, {"cost": "path"}),
        (5, 1.0, {"cost": "end"}),
        (4, 1.2, {"cost": "path", "quorum": 3}),
        (4, 4.0, {"cost": "path", "stag_pays": "each"}),
    ],
)
def test_sweeps_leave_the_optimum_as_it_is(hunters, lam, rules):
    game = StagHunt.random((4, 4), 4, hunters, 3, 3, stag_reward=6.0, rng=hunters, **rules)
    network, best, rng = (
        Network(explore(game, Limits())),
        solve(game, lam),
        np.random.default_rng(0),
    )
    particles = network.particles(game.to_states(best.sample(2000, rng=rng)))
    level, desk, rewards = network.level(1 / lam, np.inf)[0], network.desk(), []
    for _ in range(10):
        sweep(network.graph, level, desk, particles, rng)
        rewards.append(game.payoffs.of_paths(network.paths(1 / lam, particles, rng)))
    means = np.mean(rewards[2:], axis=0)
    assert abs(means.mean() - best.expected_reward) < 4 * means.std() / len(means) ** 0.5


def test_a_larger_game_agrees_with_the_exact_solver():
    game, lams = StagHunt.random((7, 7), 6, 6, cost="path", rng=3), [3.0, 1.0, 0.003]
    for near, best in zip(sampled(game, lams, precision=0.2), solve(game, lams), strict=True):
        assert near.converged
        assert abs(near.log_z - best.log_z) < 4 * near.log_z_se <= 0.8
        assert abs(near.stag_probability - best.stag_probability) < 4 * near.stag_probability_se


@pytest.mark.parametrize("rules", [{"hunters": [(1, 1)], "quorum": 1}, {"stag_reward": 0.0}])
def test_untied_agents_are_solved_exactly(rules):
    near, best = sampled(game := DUO.replace(**rules), 0.5), solve(game, 0.5)
    assert (near.log_z_se, near.expected_reward_se, near.stag_probability_se) == (0, 0, 0)
    for name in ("log_z", "expected_reward", "marginals", "catch_probabilities"):
        np.testing.assert_allclose(getattr(near, name), getattr(best, name), atol=1e-12)
    assert near.regime == best.regime


@pytest.mark.parametrize(("lam", "label"), [(1.0, "risk"), (0.3, "payoff")])
def test_the_regime_is_that_of_the_optimum_but_not_certified(lam, label):
    near = sampled(DUO, lam)
    assert near.regime == solve(DUO, lam).regime == label
    assert near.regime_rule == "joint move, not certified"
    assert "±" in repr(near)
    assert str(near).count("Monte Carlo estimate") == 4
    assert near.summary()["log_z_se"] == near.log_z_se


def test_samples_are_fresh_and_their_means_have_errors():
    near, best = sampled(DUO, 1.0), solve(DUO, 1.0)
    paths, runs = near.policy.sample_by_run(4000, np.random.default_rng(0))
    assert len(np.unique(paths, axis=0)) > 3000
    mean, error = near.policy.mean_with_error(DUO.payoffs.of_paths(paths), runs)
    assert abs(mean - best.expected_reward) < 4 * error < 0.4
    excess = near.policy.log_prob_states(paths) - best.policy.log_prob_states(paths)
    assert near.policy.mean_with_error(excess, runs, -1.0)[1] == pytest.approx(near.log_z_se, 0.01)
    assert near.sample(0).shape == (0, 5, 2, 2)


def test_the_seed_alone_decides(monkeypatch):
    seed = np.random.SeedSequence(3)
    first = sampled(DUO, [1.0, 0.3], rng=seed)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    again = sampled(DUO, [0.3, 1.0, 0.3], rng=seed)
    assert [first[k].log_z for k in (1, 0, 1)] == [near.log_z for near in again]
    assert sampled(DUO, [1.0, 0.3], rng=4)[0].log_z != first[0].log_z


def test_a_solution_survives_pickling():
    near = sampled(DUO, 1.0)
    copy = pickle.loads(stored := pickle.dumps(near))
    assert len(stored) < 1e6
    assert (copy.log_z, copy.log_z_se, copy.converged) == (near.log_z, near.log_z_se, True)
    np.testing.assert_array_equal(copy.sample(5, rng=1), near.sample(5, rng=1))
    np.testing.assert_array_equal(copy.marginals, near.marginals)


def test_hard_constraints_that_q_seldom_keeps():
    # Six agents on six states, with no swaps: 1.5% of q's steps keep apart.
    problem = Problem(np.full((6, 6), 1 / 6), range(6), 3, [NoCollisions(swaps=True)])
    near = sampled(problem, 1.0)
    without_swaps = 720 * (1 - 1 / 2 + 1 / 8 - 1 / 48)  # permutations with no cycle of two
    assert abs(near.log_z - 3 * np.log(without_swaps / 6**6)) < 4 * near.log_z_se <= 0.4
    assert np.isfinite(problem.payoffs.of_paths(near.sample(500, rng=0))).all()


@pytest.mark.parametrize(
    "reward",
    [NoCollisions(), TableReward([0, 1], np.full((2, 2), -np.inf)), StateReward([-np.inf] * 2)],
)
def test_an_infeasible_problem_gets_the_usual_error(reward):
    with pytest.raises(ZeroWeightError, match="no feasible path"):
        sampled(Problem(COINS, [0, 1, 0], 2, [reward]), 1.0)


def test_a_precision_that_is_out_of_reach_is_not_converged(monkeypatch):
    monkeypatch.setattr("klcontrol.solvers.monte_carlo.solving.LEAST_WORK", 1.0)
    near = sampled(DUO, 1.0, precision=1e-4, work_limit=1e7)
    assert near.converged is False
    assert "NOT CONVERGED" in str(near)
    assert "work_limit" in near.doubt


def test_tiny_runs_are_not_converged_however_well_they_agree(monkeypatch):
    monkeypatch.setattr("klcontrol.solvers.monte_carlo.solving.LEAST_WORK", 1.0)
    near = sampled(StagHunt.load("field-path"), 10.0, work_limit=1)
    assert near.log_z_se < 0.1
    assert "too small" in near.doubt


def test_runs_that_all_miss_the_best_paths_are_not_converged(monkeypatch):
    def stuck(graph, level, desk, particles, rng, singly=False):
        """After their first draw, the particles never move. So the runs agree, and are wrong."""
        sweep(graph, level, desk, particles[: len(particles) * singly], rng, singly=True)
        desk.work[0] += 1e3
        return np.zeros((len(particles), 2))

    monkeypatch.setattr(annealing, "sweep", stuck)
    far = StagHunt((1, 13), 6, [(0, 0), (0, 12)], stags=[(0, 6)], stag_reward=10.0)
    near = sampled(far, 0.1)
    assert near.converged is False
    assert "certainly at least" in near.doubt
    assert near.log_z < 1 < solve(far, 0.1).log_z


@pytest.mark.parametrize("precision", [0, -1.0, np.nan, "0.1", True])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(ValueError, match="precision must be a positive number"):
        sampled(DUO, 1.0, precision=precision)


def test_the_memory_limit_holds():
    with pytest.raises(TooLargeError, match="memory limit"):
        sampled(StagHunt.load("field-path"), 1.0, memory_limit="100 kB")

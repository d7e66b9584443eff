"""The Monte Carlo reference against enumeration, and what it promises about itself."""

import pickle

import numpy as np
import pytest
from enumeration import enumerate_game, random_game, random_problem

from klcontrol import StagHunt, solve


def sampled(problem, lam, **options):
    return solve(problem, lam, "monte-carlo", **{"rng": 0} | options)


def test_a_solution_survives_pickling():
    near = sampled(StagHunt.load("duo-path"), 1.0)
    copy = pickle.loads(stored := pickle.dumps(near))
    assert len(stored) < 1e6
    assert (copy.log_z, copy.log_z_se, copy.converged) == (near.log_z, near.log_z_se, True)
    np.testing.assert_array_equal(copy.sample(5, rng=1), near.sample(5, rng=1))
    np.testing.assert_array_equal(copy.marginals, near.marginals)


@pytest.mark.parametrize("seed", range(6))
def test_small_games_agree_with_enumeration(seed):
    everything = enumerate_game(game := random_game(seed))
    for near in sampled(game, [2.0, 0.3]):
        assert abs(near.log_z - everything.log_z(near.lam)) <= 4 * near.log_z_se + 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_small_problems_agree_with_enumeration(seed):
    problem, everything = random_problem(seed, forbid=False)
    for near in sampled(problem, [2.0, 0.3]):
        assert abs(near.log_z - everything.log_z(near.lam)) <= 4 * near.log_z_se + 1e-9

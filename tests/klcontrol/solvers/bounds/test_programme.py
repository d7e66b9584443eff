import numpy as np
import pytest
from enumeration import enumerate_game, random_game, random_problem

from klcontrol import StagHunt, solve
from klcontrol.solvers.bounds.programme import best_reward


def small_problem(seed):
    if seed % 3:
        return random_problem(seed, moves=seed % 3 == 2)
    return (game := random_game(seed)), enumerate_game(game)


@pytest.mark.parametrize("seed", range(60))
def test_the_best_reward_is_that_of_the_best_enumerated_path(seed):
    problem, everything = small_problem(seed)
    best, most = best_reward(problem), everything.reward.max()
    assert best.bound >= most
    assert best.reward == pytest.approx(most, abs=1e-5)
    if most > -np.inf:
        assert best.bound < most + 0.01
        same = (everything.paths == problem.to_positions(best.path)).reshape(
            len(everything.paths), -1
        )
        assert everything.reward[same.all(axis=1)] == pytest.approx([best.reward])


def test_the_best_reward_is_the_cold_limit_of_the_exact_cost():
    game = StagHunt.random((8, 8), 5, 6, cost="path", rng=3)
    best = best_reward(game)
    assert best.bound == best.reward == pytest.approx(-solve(game, 1e-4).cost, abs=0.01)

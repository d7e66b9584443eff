"""Entry points on the kinds of problem and policy that they were not first written for."""

import math

import numpy as np
import pytest
from matplotlib import pyplot

from comparisons import (
    animate_hunt,
    diagnose,
    evaluate,
    evaluate_log,
    occupancy_of,
    plot_occupancy,
    read_log,
    write_log,
)
from klcontrol import (
    Problem,
    StagHunt,
    StateReward,
    find_regime,
    history_policy,
    observation_policy,
    passive_policy,
    solve,
)
from klcontrol.examples import blocks_world
from policy_gradient import load_policy, train

WORLD = blocks_world((2, 1, 0), 3)
HUNT = StagHunt((2, 3), 3, [(0, 0), (1, 2)], [(1, 0)], [(0, 1)], cost="path")
ENDLESS = HUNT.replace(horizon=math.inf)


def uniform(t, positions):
    return np.full((len(positions), 2, 5), 0.2)


def test_a_table_is_indexed_by_state_whatever_the_positions():
    best = solve(WORLD, 0.5)
    allowed = WORLD.to_positions(np.arange(WORLD.state_shape[0] - 1)[:, None])
    table = np.pad([best.policy(t, allowed) for t in range(3)], [(0, 0), (0, 1), (0, 0)])
    assert evaluate(table, WORLD, 0.5).expected_cost == pytest.approx(best.cost)


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_a_log_holds_a_problems_own_positions(name, tmp_path):
    walk = passive_policy(WORLD)
    paths = walk.sample(50, rng=0)
    assert (paths == -1).any()
    write_log(tmp_path / name, paths, WORLD, log_prob=walk.log_prob(paths))
    assert np.array_equal(read_log(tmp_path / name, WORLD).paths, paths)
    assert evaluate_log(tmp_path / name, WORLD, 0.5).reverse_kl == math.inf


@pytest.mark.parametrize("method", ["natural", "z-learning"])
def test_a_loaded_policy_shows_its_problems_own_positions(method, tmp_path):
    policy = train(WORLD, 0.5, method, iterations=2, rollouts=20, rng=0).policy
    policy.save(file := tmp_path / "saved.policy")
    assert np.array_equal(load_policy(file, WORLD).sample(5, rng=0), policy.sample(5, rng=0))
    other = blocks_world((2, 1, 0), 3, goal=(0, 1, 2))
    assert np.allclose(occupancy_of(file, other, 1).policy, occupancy_of(policy, WORLD, 1).policy)


def test_a_regime_is_that_of_the_policy_as_it_plays_the_game():
    policy = train(HUNT, 0.5, "ce", "distributed", iterations=3, rollouts=50, rng=0).policy
    other = StagHunt((3, 4), 4, [(2, 3), (0, 1)], [(2, 0)], [(1, 2)])
    wanted = find_regime(policy.for_problem(other)).path
    assert np.array_equal(find_regime(policy, other).path, wanted)
    best = solve(HUNT, 0.1)
    remembering = history_policy(lambda t, paths: best.policy(t, paths[:, -1]))
    assert find_regime(best).label == find_regime(remembering, HUNT).label == "payoff"
    with pytest.raises(ValueError, match="made for"):
        find_regime(best, other)
    with pytest.raises(ValueError, match="needs the game"):
        find_regime(uniform)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (diagnose, "a diagnosis needs a finite horizon"),
        (occupancy_of, r"finite horizon.*\.occupancy"),
        (plot_occupancy, r"finite horizon.*\.occupancy"),
        (evaluate_log, "a log needs a finite horizon"),
        (lambda f, *rest: evaluate(observation_policy(f), *rest), "observations show the time"),
    ],
)
def test_what_needs_a_horizon_says_so(call, message):
    with pytest.raises(ValueError, match=message):
        call(uniform, ENDLESS, 0.5)


def test_an_episode_is_animated_up_to_its_exit():
    walk = Problem(np.full((2, 2), 0.5), [0], math.inf, [StateReward([-1, 5])], exits=[1])
    film = animate_hunt(walk, [[0], [0], [0], [1], [1]])
    film._init_draw()
    assert film._func(4)[1].get_text() == "t = 4, reward so far 3"
    with pytest.raises(ValueError, match="legal move"):
        animate_hunt(walk, [[0], [1], [0]])
    pyplot.close("all")


def test_a_diagnosis_lists_the_moves_that_are_chosen():
    found = diagnose(uniform, HUNT.replace(stags_wander=True), 0.5)
    assert set(found.moves["hunter"]) == {0, 1}
    assert found.table_samples == 0


def test_a_sampled_diagnosis_says_on_how_many_trajectories_it_rests():
    found = diagnose(passive_policy(field := StagHunt.load("field")), field, 2, samples=40, rng=0)
    assert 0 < found.table_samples <= found.score.samples
    assert f"(sampled, {found.table_samples} trajectories)" in repr(found)

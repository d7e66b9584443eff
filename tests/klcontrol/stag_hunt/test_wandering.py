"""Stags that wander: the rules, the files, and the environments."""

import math
import pickle

import numpy as np
import pytest
from backward_induction import hunt_tables, walk
from enumeration import lams, random_game, seeds
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from pettingzoo.test import parallel_api_test, parallel_seed_test

import klcontrol
from klcontrol import StagHunt, solve
from klcontrol.environment import CentralStagHunt, StagHuntEnv, VectorStagHunt, observation_policy

GAME = StagHunt(map="H.h\n#S.\nh.H", horizon=3, cost="path", stags_wander=True)


@settings(max_examples=25)
@given(seeds, lams)
def test_random_hunts_match_backward_induction(seed, lam):
    game = random_game(seed, hunters=1 + seed % 2)
    stags = game.stags[: 1 if game.is_open.size ** (game.n_agents + 2) > 1300 else 2]
    if not stags or game.is_open.size ** (game.n_agents + 1) > 1300:
        return
    game = game.replace(stags=stags, stags_wander=True)
    (tables, caught), best = hunt_tables(game), solve(game, lam)
    values, steps = tables.solve(lam)
    ends = tables.occupancy(steps)[-1]
    assert best.cost == pytest.approx(-lam * values[0, tables.start], rel=1e-11, abs=1e-11)
    assert best.expected_reward == pytest.approx(tables.mean(steps, tables.rewards), abs=1e-8)
    assert best.catch_probabilities == pytest.approx(ends @ caught, abs=1e-8)
    assert best.stag_probability == pytest.approx(ends @ caught.any(axis=1), abs=1e-8)
    earned = game.payoffs.earnings(game.horizon, tables.states)
    assert earned.shares[:, : game.n_hunters].sum(axis=1) == pytest.approx(tables.rewards[-1, 0])


def test_two_stags_and_a_hare_on_one_cell_all_pay():
    game = StagHunt(map="HHSSh", horizon=4, stag_pays="each", stags_wander=True)
    together, no_hunter = [[4, 4, 4, 4]], [[0, 1, 4, 4]]
    assert (game.reward(4, together), game.reward(4, no_hunter)) == (2 * 1 + 2 * 2 * 3, 0)


def test_an_endless_hunt_costs_what_a_step_of_a_long_one_does():
    best = solve(GAME.replace(horizon=math.inf), 0.5)
    shorter, longer = (solve(GAME.replace(horizon=steps), 0.5) for steps in (300, 301))
    assert best.cost == pytest.approx(longer.cost - shorter.cost, abs=1e-8)
    hunters, stag = np.split(best.joint_occupancy()[0], [2], axis=1)
    caught = (hunters == stag).all(axis=(1, 2))
    assert best.stag_probability == pytest.approx(best.joint_occupancy()[1] @ caught)


@pytest.mark.parametrize("name", ["hunt.toml", "hunt.json"])
def test_the_key_is_saved_only_where_it_is_true(tmp_path, name):
    GAME.save(tmp_path / name)
    assert StagHunt.load(tmp_path / name) == GAME == pickle.loads(pickle.dumps(GAME))
    still = GAME.replace(stags_wander=False)
    assert (still.n_agents, GAME.n_agents, GAME.n_hunters) == (2, 3, 2)
    assert GAME.to_dict() == still.stored_form() | {"stags_wander": True}
    assert "stags_wander" not in still.stored_form()
    with pytest.raises(ValueError, match="stags_wander must be a valid boolean"):
        GAME.replace(stags_wander="sometimes")


def test_there_is_a_stag_probability_but_no_regime():
    best = solve(GAME, 0.5)
    assert best.regime is None
    assert "stag_probability" in str(best)
    with pytest.raises(ValueError, match=r"stags that wander\) chance picks the path"):
        klcontrol.critical_lambda(GAME)


def test_a_huge_hunt_is_played_without_any_table():
    game = StagHunt.random((100, 100), 10, 100, stags_wander=True, rng=0)
    env = VectorStagHunt(game, 2, rewards="individual")
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[1].shape == (2, 100)


@pytest.mark.parametrize("observation", ["dict", "flat", "planes"])
def test_the_libraries_accept_the_environments(observation):
    games = [GAME, GAME.replace(map="HH\nS.", horizon=2)]
    parallel_api_test(StagHuntEnv(games, observation=observation), num_cycles=10)
    parallel_seed_test(lambda: StagHuntEnv(GAME, observation=observation), num_cycles=10)
    check_env(CentralStagHunt(GAME, observation=observation, joint=True), skip_render_check=True)
    with pytest.raises(ValueError, match="if stags wander in one"):
        StagHuntEnv([GAME, GAME.replace(stags_wander=False)])


def test_p_star_earns_its_value_in_the_environment():
    lam, n, rng = 0.5, 4000, np.random.default_rng(0)
    best, returns = solve(GAME, lam), 0.0
    env = VectorStagHunt(GAME, n, observation="planes", lam=lam, masked=True, record=True)
    env.reset(seed=0)
    for t in range(GAME.horizon):
        moves = best.policy.act(t, here := env.positions, rng=rng)
        log_p = np.take_along_axis(best.policy.conditionals(t, here, moves), moves[..., None], 2)
        seen, paid, *_ = env.step(moves[:, :2])
        returns += paid - lam * log_p[:, :2].sum(axis=(1, 2))
    assert abs(returns.mean() + best.cost) < 4 * returns.std() / n**0.5
    stags = GAME.to_states(env.log().paths[:, -1])[:, 2]
    assert (seen[:, 0, 3].reshape(n, 9) == np.eye(9)[stags]).all()
    wanted = np.linalg.matrix_power(walk((3, 3), GAME.walls), 3)[4]
    assert np.bincount(stags) / n == pytest.approx(wanted, abs=4 * 0.5 / n**0.5)


@pytest.mark.parametrize("central", [False, True])
def test_a_function_of_observations_sees_the_stag(central):
    def down_if_the_stag_is_low(seen):
        move = 2 * (seen["observation"][-2] == 2)
        return np.array(6 * move if central else move)

    policy = observation_policy(down_if_the_stag_is_low, central=central)
    moves = klcontrol.as_policy(policy, GAME).marginals(1, [[0, 1], [0, 2], [2, 1]])
    assert moves[:2, 2].tolist() == [1, 1]
    assert moves[2] == pytest.approx([0.25, 0.25, 0, 0.25, 0.25])


def test_pictures_show_where_the_stag_is():
    moved = GAME.pixels(np.array([[0, 0], [2, 2], [0, 1]]))
    assert (moved == GAME.replace(map="HSh\n#..\nh.H").pixels(np.array(GAME.hunters))).all()
    env = StagHuntEnv(GAME, render_mode="ansi")
    env.reset(seed=0)
    assert env.render() == "t = 0\nH.h\n#S.\nh.H"

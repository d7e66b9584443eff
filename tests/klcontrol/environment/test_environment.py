import importlib
import itertools
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

from klcontrol import StagHunt
from klcontrol.environment import StagHuntEnv, control_penalty, observation_policy

STAY, UP, DOWN, LEFT, RIGHT = range(5)
CORRIDOR = StagHunt(map=["HSH", "h#H"], horizon=3, cost="path")


def act(env, *moves):
    return env.step(dict(zip(env.agents, moves, strict=True)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("game", ["duo", "maze", StagHunt((1, 1), 1, [(0, 0)])])
def test_pettingzoos_own_tests(game):
    parallel_api_test(StagHuntEnv(game))
    parallel_seed_test(lambda: StagHuntEnv(game))


@pytest.mark.filterwarnings("ignore")
def test_it_converts_to_the_turn_based_api():
    api_test(parallel_to_aec(StagHuntEnv("maze", render_mode="rgb_array")), num_cycles=20)


def test_equal_seeds_give_equal_episodes_when_stepped_in_turn():
    envs, episodes = [StagHuntEnv("marathon") for _ in range(3)], [[], [], []]
    for env, seed in zip(envs, [0, 0, 1], strict=True):
        env.reset(seed=seed)
    while envs[0].agents:
        for env, episode in zip(envs, episodes, strict=True):
            env.step({agent: env.action_space(agent).sample() for agent in env.agents})
            episode.append(env.state().tolist())
    assert episodes[0] == episodes[1] != episodes[2]


def test_an_episode_has_exactly_the_horizons_steps():
    env, ends = StagHuntEnv(CORRIDOR), []
    env.reset()
    while env.agents:
        _, _, terminated, truncated, _ = act(env, STAY, STAY, STAY)
        ends.append((terminated["hunter_0"], truncated["hunter_0"]))
    assert ends == [(False, False), (False, False), (True, False)]
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})


def test_observations_masks_and_blocked_moves():
    env = StagHuntEnv(CORRIDOR, rewards="individual")
    first, _ = env.reset()
    seen, rewards, *_, infos = act(env, RIGHT, LEFT, LEFT)
    assert first["hunter_2"]["observation"].tolist() == [0, 2, 1, 2, 0, 0, 0, 2, 1, 2]
    assert seen["hunter_1"]["observation"].tolist() == [1, 1, 0, 1, 0, 1, 0, 1, 1, 2]
    assert seen["hunter_2"]["action_mask"].tolist() == [1, 1, 0, 0, 0]
    assert list(rewards.values()) == [3, 3, 0]
    assert infos["hunter_2"] == {"team_reward": 3}
    assert env.observation_space("hunter_1").contains(seen["hunter_1"])
    assert env.state_space.contains(env.state())
    assert pickle.loads(pickle.dumps(env)).state().tolist() == [1, 0, 1, 0, 1, 1, 2]


@given(st.integers(0, 10**6), st.sampled_from(["end", "path"]), st.sampled_from(["team", "each"]))
def test_the_team_reward_is_the_games(seed, cost, stag_pays):
    rules = {"cost": cost, "stag_pays": stag_pays, "quorum": 1 + seed % 3}
    game = StagHunt.random((2, 3), 4, 6, 2, 2, rng=seed, **rules)
    env = StagHuntEnv(game)
    env.reset(seed=seed)
    for t in range(1, 5):
        _, rewards, *_ = env.step({a: env.action_space(a).sample() for a in env.agents})
        assert set(rewards.values()) == {game.reward(t, game.to_states(env.positions[None]))[0]}


@pytest.mark.parametrize("action", [-1, 5, 1.5, "up", None, np.array([1, 2])], ids=str)
def test_a_bad_action_changes_nothing(action):
    env = StagHuntEnv(CORRIDOR)
    env.reset()
    with pytest.raises(ValueError, match="action of hunter_1"):
        act(env, RIGHT, action, STAY)
    with pytest.raises(ValueError, match="no action for 'hunter_1'"):
        env.step({"hunter_0": RIGHT})
    assert env.state().tolist() == [0, 0, 0, 0, 2, 1, 2]


def test_the_picture_follows_the_hunters():
    env = StagHuntEnv(CORRIDOR, render_mode="rgb_array")
    env.reset()
    act(env, DOWN, STAY, UP)
    picture = env.render()
    assert (picture.shape, picture.dtype) == ((96, 144, 3), np.uint8)
    assert np.argwhere(picture[24::48, 24::48].max(axis=-1) < 50).tolist() == [[0, 2], [1, 0]]
    assert StagHuntEnv(CORRIDOR).render() is None


def test_blocked_moves_count_toward_staying():
    p, mask = np.array([0.1, 0.2, 0.3, 0.15, 0.25]), [1, 0, 1, 0, 1]
    expected = 2 * np.log(3 * np.array([0.45, 0.45, 0.3, 0.45, 0.25]))
    np.testing.assert_allclose(control_penalty([p] * 5, range(5), [mask] * 5, 2), expected)
    assert control_penalty(np.log(p), DOWN, mask, 2, log=True) == pytest.approx(expected[DOWN])
    with pytest.raises(ValueError, match="logits"):
        control_penalty(np.log(p), DOWN, mask, 2)


def test_a_joint_tables_penalty_is_the_sum_for_independent_hunters():
    p, masks = np.random.default_rng(0).dirichlet(np.ones(5), 2), [[1, 0, 1, 0, 1], [1, 1, 1, 1, 0]]
    for actions in itertools.product(range(5), repeat=2):
        joint = control_penalty(np.outer(*p).ravel(), actions, masks, 0.5)
        assert joint == pytest.approx(control_penalty(p, actions, masks, 0.5).sum())


@pytest.mark.parametrize("batched", [False, True])
def test_the_adapter_shows_what_the_environment_shows(batched):
    weights = np.random.default_rng(0).random((10, 5))

    def function(seen):
        scores = seen["observation"] @ weights * seen["action_mask"]
        return scores / scores.sum(axis=-1, keepdims=True)

    env, policy = StagHuntEnv(CORRIDOR), observation_policy(function, CORRIDOR, batched=batched)
    env.reset()
    seen, *_ = act(env, DOWN, LEFT, UP)
    answers = policy(1, [CORRIDOR.hunters, env.positions])
    np.testing.assert_allclose(answers[1], [function(seen[agent]) for agent in env.agents])
    with pytest.raises(ValueError, match=r"at t=0 in .* hunter 0 .* got shape \(\)"):
        observation_policy(lambda seen: 1.0, CORRIDOR, batched=batched)(0, [CORRIDOR.hunters])


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    monkeypatch.delitem(sys.modules, "klcontrol.environment.parallel")
    monkeypatch.delattr("klcontrol.environment.StagHuntEnv")
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[env\]"'):
        _ = importlib.import_module("klcontrol.environment").StagHuntEnv

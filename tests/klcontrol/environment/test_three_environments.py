import math
import pickle

import numpy as np
import pytest
from enumeration import random_game, state_reward
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test, render_test
from pettingzoo.utils import parallel_to_aec

from klcontrol import StagHunt
from klcontrol.environment import CentralStagHunt, StagHuntEnv, VectorStagHunt

KINDS = ["dict", "flat", "planes"]
CORRIDOR = StagHunt(map=["HSH", "h#H"], horizon=3, cost="path")
LAYOUTS = [random_game(seed, hunters=2) for seed in range(5)]


def arrays(seen):
    return list(seen.values()) if isinstance(seen, dict) else [seen]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observation", KINDS)
def test_the_libraries_own_checks(observation):
    parallel_api_test(StagHuntEnv(LAYOUTS, observation=observation, lam=0.5), num_cycles=20)
    parallel_seed_test(lambda: StagHuntEnv(LAYOUTS, observation=observation), num_cycles=20)
    for joint in (False, True):
        env = CentralStagHunt(LAYOUTS, observation=observation, joint=joint)
        check_env(env, skip_render_check=True)


def test_rendering(capsys):
    render_test(lambda render_mode: parallel_to_aec(StagHuntEnv("duo", render_mode=render_mode)))
    capsys.readouterr()
    CentralStagHunt(CORRIDOR, render_mode="human").reset()
    assert capsys.readouterr().out == "t = 0\nHSH\nh#H\n\n"
    env = VectorStagHunt(CORRIDOR, 2, render_mode="ansi")
    env.reset()
    env.step([[4, 3, 0], [2, 0, 1]])
    assert env.render() == ("t = 1\n.H.\nh#H", "t = 1\n.SH\nH#.")


def test_flat_observations_and_planes():
    flat, planes = (
        StagHuntEnv(CORRIDOR, observation="flat"),
        StagHuntEnv(CORRIDOR, observation="planes", grid=(3, 3)),
    )
    seen = []
    for env in (flat, planes):
        env.reset()
        seen.append(env.step(dict(zip(env.agents, [4, 3, 0], strict=True)))[0]["hunter_1"])
    assert seen[0] == pytest.approx([-1 / 3, 0, -1, 0, -1, 0, -1, 0, 1, 1, 1, 0, 0, 1, 1])
    assert seen[1][:5].reshape(5, 9).tolist() == [
        [0, 1, 0, 0, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, 1, 1, 1],
    ]
    assert seen[1][5] == pytest.approx(1 / 3)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.sampled_from(["team", "individual"]))
def test_each_row_of_a_vector_plays_as_its_game_does_alone(seed, observation, rewards):
    games = [random_game(seed + k, hunters=1 + seed % 3) for k in range(1 + seed % 4)]
    options = {"observation": observation, "lam": 0.3, "masked": False}
    vector = VectorStagHunt(games, 4, rewards=rewards, **options)
    options["grid"] = vector.grid if observation == "planes" else None
    (seen, infos), loops = vector.reset(seed=seed), [None] * 4
    for _ in range(8):
        assert vector.observation_space.contains(seen)
        for row, loop in enumerate(loops):
            if loop is None:
                game = games[infos.get("game", [0] * 4)[row]]
                loops[row] = StagHuntEnv(game, rewards=rewards, **options)
                loops[row].reset()
        actions = vector.action_space.sample()
        seen, paid, ended, truncated, infos = vector.step(actions)
        assert not truncated.any()
        for row, loop in enumerate(loops):
            if not loop.agents:
                assert (ended[row], paid[row].any(), infos["team_reward"][row]) == (False, False, 0)
                loops[row] = None
                continue
            own_seen, own_paid, *_ = loop.step(dict(zip(loop.agents, actions[row], strict=True)))
            game, cells = loop.game, loop.positions
            scored = game.cost == "path" or not loop.agents
            assert infos["team_reward"][row] == pytest.approx(scored * state_reward(game, cells))
            assert (ended[row], vector.positions[row].tolist()) == (not loop.agents, cells.tolist())
            np.testing.assert_allclose(list(own_paid.values()), paid[row])
            for hunter, own in enumerate(own_seen.values()):
                for alone, together in zip(arrays(own), arrays(seen), strict=True):
                    np.testing.assert_array_equal(alone, together[row, hunter])


@pytest.mark.parametrize("observation", KINDS)
def test_the_central_controller_sees_and_moves_all_hunters(observation):
    options = {"observation": observation, "lam": 0.5, "masked": True}
    loop, each = StagHuntEnv(CORRIDOR, **options), CentralStagHunt(CORRIDOR, **options)
    joint = CentralStagHunt(CORRIDOR, joint=True, **options)
    for env in (loop, each, joint):
        env.reset()
    assert np.flatnonzero(each.action_masks()).tolist() == [0, 2, 4, 5, 7, 8, 10, 11]
    assert (joint.action_masks().sum(), joint.action_masks()[4 * 25 + 3 * 5 + 1]) == (18, True)
    seen, rewards, *_, infos = loop.step(dict(zip(loop.agents, [4, 3, 1], strict=True)))
    mask = (seen if observation == "dict" else infos)["hunter_2"]["action_mask"]
    assert mask.tolist() == [1, 0, 1, 1, 0]
    for together, reward, *_ in (each.step([4, 3, 1]), joint.step(4 * 25 + 3 * 5 + 1)):
        assert reward == rewards["hunter_0"] == pytest.approx(3 - 0.5 * np.log(18))
        for k, array in enumerate(arrays(together)):
            parts = [arrays(own)[k] for own in seen.values()]
            np.testing.assert_array_equal(array, np.concatenate(parts))


def test_games_are_drawn_evenly_by_the_seed():
    env, n = VectorStagHunt(LAYOUTS, 2000), 2000
    drawn = [env.reset(seed=seed)[1]["game"] for seed in (0, 0, 1)]
    assert drawn[0].tolist() == drawn[1].tolist() != drawn[2].tolist()
    assert abs(np.bincount(drawn[0]) - n / 5).max() < 5 * math.sqrt(n * 0.2 * 0.8)

    def draws(env, seed=None):
        env.reset(seed=seed)
        return [env.reset()[1]["hunter_0"]["game"] for _ in range(30)]

    loop = StagHuntEnv(LAYOUTS)
    copy = pickle.loads(pickle.dumps(loop))  # as SuperSuit makes its copies
    assert draws(loop) != draws(copy)
    assert draws(loop, 3) == draws(copy, 3)


def test_options_are_honoured_or_refused():
    loop, central, vector = (
        StagHuntEnv(LAYOUTS),
        CentralStagHunt(LAYOUTS),
        VectorStagHunt(LAYOUTS, 3),
    )
    for env in (loop, central):
        for place, game in enumerate(LAYOUTS):
            env.reset(options={"game": place if place % 2 else game})
            assert (env.game, env.positions.tolist()) == (game, np.array(game.hunters).tolist())
    assert vector.reset(options={"game": [4, 1, 1]})[1]["game"].tolist() == [4, 1, 1]
    vector.step(np.zeros((3, 2), int))
    seen, infos = vector.reset(options={"game": 2, "reset_mask": np.array([False, True, False])})
    assert (infos["game"].tolist(), seen["observation"][:, 0, 0].tolist()) == ([4, 2, 1], [1, 0, 1])
    for env in (loop, central, vector):
        for options in ({"hunters": [(0, 0)]}, {"options": 1, "game": 0}, {"options": 2}):
            with pytest.raises(ValueError, match="unknown option"):
                env.reset(options=options)
        for game in (5, -1, True, CORRIDOR):
            with pytest.raises(ValueError, match="one of the environment's games"):
                env.reset(options={"game": game})


def test_gymnasiums_vector_wrappers_count_whole_episodes():
    env = DictInfoToList(RecordEpisodeStatistics(VectorStagHunt(CORRIDOR, 2)))
    env.reset()
    infos = [env.step(np.array([[2, 0, 0], [0, 0, 0]]))[-1] for _ in range(7)]
    for step in (2, 6):
        assert [(i["episode"]["r"], i["episode"]["l"]) for i in infos[step]] == [(3, 3), (0, 3)]


@pytest.mark.parametrize("actions", [[[0, 0, 5]], [[0, -1, 0]], [[0.0, 1, 1]], [0, 0, 0]], ids=str)
def test_bad_actions_change_nothing(actions):
    env = VectorStagHunt(CORRIDOR, 1)
    with pytest.raises(RuntimeError, match="reset"):
        env.step(actions)
    env.reset()
    with pytest.raises(ValueError, match="whole number"):
        env.step(actions)
    assert env.step([[0, 0, 0]])[0]["observation"][0, 0, 0] == 1


@pytest.mark.parametrize(
    ("game", "options", "cause"),
    [
        ([], {}, "empty"),
        (["duo", "maze"], {}, r"equally many hunters, got \[2, 3\]"),
        (CORRIDOR.replace(horizon=math.inf), {}, "finite horizon"),
        ("duo", {"observation": "plane"}, "did you mean 'planes'"),
        ("duo", {"grid": (9, 9)}, "needs observation='planes'"),
        ("duo", {"observation": "planes", "grid": (4, 9)}, r"at least \(5, 5\)"),
        ("duo", {"observation": "planes", "grid": (10**6, 10**6)}, "memory limit"),
        ("duo", {"lam": 0}, "positive"),
    ],
)
def test_what_cannot_be_played_is_refused(game, options, cause):
    with pytest.raises(ValueError, match=cause):
        StagHuntEnv(game, **options)

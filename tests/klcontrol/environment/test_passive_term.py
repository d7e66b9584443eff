"""The soft optimum of the environments' own rewards is p*."""

import numpy as np
import pytest
from enumeration import enumerate_game, random_game
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from klcontrol import StagHunt
from klcontrol.environment import CentralStagHunt, StagHuntEnv, VectorStagHunt


def play(game, actions, **options):
    """Rewards (sequence, T, ...), paths, and whether each sequence (T, M) has no blocked move."""
    env = VectorStagHunt(game, len(actions), record=True, **options)
    seen, _ = env.reset()
    rewards, legal = [], np.ones(len(actions), bool)
    for step in actions.swapaxes(0, 1):
        legal &= np.take_along_axis(seen["action_mask"], step[..., None], 2).all(axis=(1, 2))
        seen, reward, *_ = env.step(step)
        rewards.append(reward)
    return np.stack(rewards, axis=1), env.log().paths, legal


def soft_optimum(rewards, n_actions, lam):
    """Soft value iteration on the tree of all action sequences: the value, and their log p."""
    value, log_prob = np.zeros(len(rewards)), np.zeros(len(rewards))
    for t in reversed(range(rewards.shape[1])):
        below = len(rewards) // len(value)
        q = (rewards[::below, t] + value).reshape(-1, n_actions)
        value = lam * logsumexp(q / lam, axis=1)
        with np.errstate(invalid="ignore"):
            log_prob += np.repeat((q - value[:, None]).ravel() / lam, below)
    return value[0], log_prob


def all_actions(game):
    length = game.horizon * game.n_agents
    return np.indices([5] * length).reshape(length, -1).T.reshape(-1, game.horizon, game.n_agents)


def assert_is_optimal(game, lam, paths, log_prob):
    truth, chances = enumerate_game(game), {}
    for path, chance in zip(paths, np.exp(log_prob), strict=True):
        chances[path.tobytes()] = chances.get(path.tobytes(), 0) + chance
    found = [chances[path.tobytes()] for path in truth.paths]
    np.testing.assert_allclose(found, np.exp(truth.log_optimal(lam)), rtol=1e-9)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0.2, 1.0, 3.0]), st.booleans())
def test_with_team_rewards(seed, lam, masked):
    game = random_game(seed)
    actions = all_actions(game)
    allowed = play(game, actions)[2] if masked else np.ones(len(actions), bool)
    rewards = np.full(actions.shape[:2], -np.inf)
    rewards[allowed], paths, _ = play(game, actions[allowed], lam=lam, masked=masked)
    value, log_prob = soft_optimum(rewards, 5**game.n_agents, lam)
    assert value == pytest.approx(lam * enumerate_game(game).log_z(lam))
    assert_is_optimal(game, lam, paths, log_prob[allowed])


@pytest.mark.parametrize("seed", range(4))
def test_selfish_hunters_reach_it_where_there_are_no_stags(seed):
    game, lam = random_game(seed, hunters=2).replace(stags=[]), 0.7
    actions = all_actions(game)
    rewards, paths, _ = play(game, actions, lam=lam, masked=False, rewards="individual")
    log_prob = np.zeros(len(actions))
    for hunter in range(2):
        alone = ~actions[..., 1 - hunter].any(axis=1)
        own = soft_optimum(rewards[alone, :, hunter], 5, lam)[1]
        log_prob += own[np.ravel_multi_index(actions[..., hunter].T, [5] * game.horizon)]
    assert_is_optimal(game, lam, paths, log_prob)


def test_a_learner_that_masks_otherwise_than_declared_is_refused():
    corner = StagHunt(map=["H.", ".h"], horizon=2)
    env = StagHuntEnv(corner, lam=1.0)
    env.reset()
    with pytest.raises(ValueError, match=r"blocked move 'up'.*masked=False"):
        env.step({"hunter_0": 1})
    assert env.state().tolist() == [0, 0, 0]
    _, rewards, *_, infos = env.step({"hunter_0": 0})
    assert (rewards["hunter_0"], infos["hunter_0"]) == (-np.log(3), {"team_reward": 0})
    with pytest.raises(ValueError, match="masked=True"):
        CentralStagHunt(corner, observation="flat", lam=1.0).action_masks()

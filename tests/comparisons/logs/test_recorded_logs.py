import numpy as np
import pytest
from enumeration import random_game
from gymnasium.wrappers import RecordEpisodeStatistics

from comparisons import evaluate, evaluate_log, read_log, write_log
from klcontrol import StagHunt
from klcontrol.environment import CentralStagHunt, StagHuntEnv, VectorStagHunt

DUO = StagHunt.load("duo")


def test_a_vectors_log_holds_each_games_finished_episodes():
    games = [random_game(seed, hunters=2) for seed in (0, 1, 2, 3, 1)]
    env = VectorStagHunt(games, 16, record=True)
    env.reset(seed=0)
    running, finished = [[cells] for cells in env.positions], {game: [] for game in games}
    ended = np.zeros(16, bool)
    for _ in range(11):
        restarted, (*_, ended, _, infos) = ended, env.step(env.action_space.sample())
        for row, cells in enumerate(env.positions):
            running[row] = [cells] if restarted[row] else [*running[row], cells]
            if ended[row]:
                finished[games[infos["game"][row]]].append(running[row])
    for game, paths in finished.items():
        np.testing.assert_array_equal(read_log(env, game).paths, paths)
    with pytest.raises(ValueError, match="which one"):
        env.log()
    with pytest.raises(ValueError, match="one of the environment's games"):
        evaluate_log(env, DUO, 1.0)


def test_recorded_probabilities_give_the_reverse_kl(tmp_path):
    rng, n = np.random.default_rng(0), 2000
    table = rng.dirichlet(np.full(5, 3), (2, 5, 5))
    env = VectorStagHunt(DUO, n, record=True)
    env.reset()
    for _ in range(2 * DUO.horizon + 3):
        chances = table[np.arange(2), env.positions[..., 0], env.positions[..., 1]]
        env.record_probabilities(chances)
        env.step((chances / rng.exponential(size=chances.shape)).argmax(axis=-1))
    write_log(tmp_path / "log.npz", env, DUO)
    score = evaluate_log(tmp_path / "log.npz", DUO, 1.0, rng=0)
    assert score.episodes == 2 * n
    assert abs(score.reverse_kl - evaluate(table, DUO, 1.0).reverse_kl) < 4 * score.reverse_kl_se


@pytest.mark.parametrize("central", [False, True])
def test_abandoned_and_cleared_episodes_are_left_out(central):
    env = (CentralStagHunt if central else StagHuntEnv)(DUO, record=True)
    wrapped = RecordEpisodeStatistics(env) if central else env

    def play(move, steps):
        for _ in range(steps):
            wrapped.step([move, 0] if central else {"hunter_0": move, "hunter_1": 0})

    for move, steps in ((1, 4), (2, 3), (3, 4), (4, 2)):
        wrapped.reset()
        play(move, steps)
    assert read_log(wrapped, DUO).paths[:, -1, 0].tolist() == [[0, 1], [1, 0]]
    env.clear_log()
    play(4, 2)
    with pytest.raises(ValueError, match="no episodes"):
        read_log(wrapped, DUO)
    wrapped.reset()
    env.record_probabilities(np.full((2, 5), 0.2))
    play(0, 4)
    with pytest.raises(ValueError, match=r"episode 0, t=1: .* are missing"):
        read_log(env.log(), DUO)
    with pytest.raises(ValueError, match="record=True"):
        read_log(type(env)(DUO), DUO)

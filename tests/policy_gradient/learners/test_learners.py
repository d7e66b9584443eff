"""What ``train`` reaches, and what it refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from comparisons import evaluate
from klcontrol import Problem, StagHunt, TooLargeError, passive_policy, solve
from policy_gradient import CONTROLS, DEFAULT_RATES, centralized_features, train
from policy_gradient.features.thesis import GridFeatures
from policy_gradient.learners.base import Settings
from policy_gradient.learners.table import LEARNERS, Method
from policy_gradient.learners.thesis import CrossEntropy

DUO, DUO_PATH, FIELD = map(StagHunt.load, ("duo", "duo-path", "field"))
METHODS = ("reinforce", "ce", "natural")
every_learner = pytest.mark.parametrize(
    ("method", "control"), [(method, control) for method in METHODS for control in CONTROLS]
)


def graded(game, lam, *settings, rng=0):
    return evaluate(train(game, lam, *settings, rng=rng).policy, game, lam)


def mean_reward(policy, game):
    paths = policy.for_problem(game).sample(500, rng=0)
    return game.payoffs.of_paths(game.to_states(paths)).mean()


@pytest.mark.parametrize("lam", [0.001, 0.1, 0.5, 0.9, 2.0])
@pytest.mark.parametrize("game", [DUO, DUO_PATH], ids=["end", "path"])
def test_natural_reaches_the_optimum(game, lam):
    score = graded(game, lam, "natural")
    assert score.reverse_kl < 0.05
    assert score.regime == solve(game, lam).regime


@pytest.mark.parametrize(
    "game",
    [
        StagHunt.load("maze"),
        StagHunt(map=["H..h", ".#S.", "h..H", ".H.."], horizon=4, stag_pays="each"),
        StagHunt(map=["h...H"], horizon=6, cost="path"),
        # A random walk catches this stag once in 10^7 games.
        StagHunt((3, 13), 6, [(1, 0), (1, 12)], [(0, 0), (0, 12)], [(1, 6)], stag_reward=10),
    ],
    ids=["maze", "three", "alone", "far stag"],
)
def test_natural_carries_over_to_other_layouts(game):
    assert graded(game, 0.2, "natural").reverse_kl < 0.05


def test_natural_learns_from_its_rollouts_only():
    assert graded(DUO, 0.1, "natural", "centralized", 3, 2).reverse_kl > 10


@pytest.mark.parametrize("lam", [0.1, 2.0])
def test_distributed_natural_comes_close(lam):
    assert graded(DUO_PATH, lam, "natural", "distributed").reverse_kl < 0.1


def test_ce_changes_regime_while_reinforce_settles_for_hares():
    def stag_share(method, lam):
        return np.mean([graded(DUO, lam, method, rng=s).regime == "payoff" for s in range(20)])

    assert stag_share("ce", 0.3) > 0.6
    assert stag_share("ce", 1.2) < 0.2
    assert stag_share("reinforce", 0.3) < 0.3


@pytest.mark.parametrize("game", [DUO, DUO_PATH], ids=["end", "path"])
@pytest.mark.parametrize(
    ("method", "control", "nats"),
    [
        ("ce", "centralized", 0.1),
        ("ce", "distributed", 0.5),
        ("reinforce", "centralized", 0.3),
        ("reinforce", "distributed", 3),
    ],
)
def test_the_default_rates_settle_where_control_is_dear(game, method, control, nats):
    kls = [graded(game, 2.0, method, control, rng=seed).reverse_kl for seed in range(5)]
    assert np.median(kls) < nats


def test_the_first_weights_have_the_spread_asked_for():
    def theta(**given):
        return train(DUO, 1.0, "ce", "distributed", 1, 10, 1e-12, rng=0, **given).policy.theta

    np.testing.assert_allclose(theta(initial_spread=0), 0, atol=1e-9)
    np.testing.assert_allclose(theta(initial_spread=0.5), theta() / 4, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_ten_distributed_hunters_learn(method):
    game = StagHunt.load("field-path")
    fit = train(game, 0.5, method, "distributed", 30, 200, rng=0)
    assert fit.history.mean_cost.iloc[-1] < fit.history.mean_cost.iloc[0] - 10
    if method != "reinforce":  # which stays clear of prey if its first weights do
        assert mean_reward(fit.policy, game) > 3 * mean_reward(passive_policy(game), game)


@pytest.mark.parametrize("method", ["ce", "natural"])
def test_training_on_a_set_carries_over_to_fresh_games(method):
    games = [
        StagHunt.random((5 + k % 3, 6), 3 + k % 3, 2 + k % 2, cost="path", rng=k) for k in range(32)
    ]
    policy = train(games[:24], 0.5, method, "distributed", 60, 500, rng=0).policy
    fresh = [*games[24:], games[0].replace(horizon=9)]
    earned = sum(mean_reward(policy, game) for game in fresh)
    assert earned > 3 * sum(mean_reward(passive_policy(game), game) for game in fresh)


@pytest.mark.parametrize(
    ("count", "iterations", "rollouts"), [(3, 1, 2000), (50, 4, 300), (9, 9, 1)]
)
def test_every_game_is_played_within_the_budget(count, iterations, rollouts):
    settings = Settings([GridFeatures(DUO, (2, 2))] * count, 1.0, iterations, rollouts, 1.0)
    assert {game for k in range(iterations) for game in settings.turn(k)} == set(range(count))
    assert 0 < len(settings.turn(0)) * settings.rollouts_each <= rollouts


@every_learner
def test_the_seed_alone_decides(method, control):
    def theta(seed):
        return train(DUO_PATH, 0.5, method, control, 12, 300, rng=seed).policy.theta

    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(theta, [7, 7, 8])
    assert np.array_equal(first, second)
    assert np.array_equal(first, theta(np.random.default_rng(7)))
    assert not np.array_equal(first, other)


@every_learner
@pytest.mark.parametrize("lam", [1e-6, 0.001, 1e9])
def test_extremes_stay_finite(method, control, lam):
    rate = 1.0 if method == "natural" else 1e6
    for game, rollouts in (
        (DUO_PATH, 200),
        (StagHunt.load("maze"), 3),
        (StagHunt((1, 1), 1, [(0, 0)]), 1),
    ):
        fit = train(game, lam, method, control, 15, rollouts, rate, rng=0)
        assert np.isfinite(fit.history.to_numpy()).all()
        assert np.isfinite(fit.policy.log_prob(fit.policy.sample(5, rng=0))).all()


@every_learner
def test_the_history_describes_the_policy(method, control):
    fit = pickle.loads(pickle.dumps(train(DUO_PATH, 0.5, method, control, rng=1)))
    before = train(DUO_PATH, 0.5, method, control, 99, rng=1).policy
    assert fit.history.iteration.tolist() == list(range(1, 101))
    # No way of playing costs less than p*, the exploring ones included.
    assert fit.history.mean_cost.min() > solve(DUO_PATH, 0.5).cost - 0.1
    last, score = fit.history.iloc[-1], evaluate(before, DUO_PATH, 0.5)
    assert last.mean_cost == pytest.approx(score.expected_cost, abs=0.2)
    if method != "natural":  # whose schedule depends on the number of iterations
        assert last.step_norm == pytest.approx(np.linalg.norm(fit.policy.theta - before.theta))


class Idle(CrossEntropy):
    def step(self, rng, theta, iteration):
        return theta, super().step(rng, theta, iteration)[1]


def test_train_follows_the_table_of_learners(monkeypatch):
    idle = Method(f"{__name__}:Idle", "policy_gradient.features.thesis:GridFeatures", 0.25)
    monkeypatch.setitem(LEARNERS, ("ce", "centralized"), idle)
    monkeypatch.delitem(LEARNERS, ("ce", "distributed"))
    fit = train(DUO, 1.0, "ce", iterations=2, rng=0)
    assert (fit.policy.trained_with["learning_rate"], fit.history.step_norm.max()) == (0.25, 0)
    with pytest.raises(ValueError, match="no distributed control"):
        train(DUO, 1.0, "ce", "distributed")


@every_learner
def test_the_default_rates_are_those_used(method, control):
    policy = train(DUO, 1.0, method, control, 1, 10, rng=0).policy
    assert policy.trained_with["learning_rate"] == DEFAULT_RATES[method, control]


def test_a_crowd_on_one_cell_learns():
    game = StagHunt((1, 1), 2, [(0, 0)] * 70, hares=[(0, 0)])
    assert train(game, 1.0, "ce", "distributed", 1, rng=0).history.mean_reward[0] == 70


def test_weights_have_names_and_shapes():
    def shapes(control):
        weights = train(DUO, 1.0, "ce", control, 1, vision=(1, 2)).policy.weights
        return {name: block.shape for name, block in weights.items()}

    assert shapes("centralized") == {"hares": (4,), "stags": (1,), "hunters": (3, 3)}
    assert shapes("distributed") == {"prey": (3, 5), "hunters": (3, 3)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lam": 0}, "lam"),
        ({"lam": float("nan")}, "lam"),
        ({"method": "reinforc"}, "did you mean 'reinforce'"),
        ({"control": None}, "unknown control"),
        ({"iterations": 0}, "iterations"),
        ({"rollouts": 2.5}, "rollouts"),
        ({"learning_rate": float("inf")}, "learning_rate"),
        ({"learning_rate": 2, "method": "natural"}, "at most 1"),
        ({"initial_spread": -1}, "initial_spread"),
        ({"initial_spread": 1, "method": "natural"}, "initial_spread"),
        ({"vision": -1}, "vision"),
        ({"vision": (1, 2, 3)}, "vision"),
        ({"rng": -1}, "rng"),
        ({"memory_limit": "plenty"}, "memory limit"),
        ({"game": []}, "empty"),
        ({"game": "duo"}, r"StagHunt.load\('duo'\)"),
        ({"game": Problem(np.eye(2), [0], 1)}, "general Problem"),
        ({"game": [DUO, DUO.replace(stags=[(1, 2)])]}, "tied to its game"),
        ({"game": [FIELD, DUO], "method": "natural"}, "tied to its game"),
        ({"game": DUO.replace(horizon=np.inf, cost="path")}, "needs a finite horizon"),
        ({"game": Problem(np.eye(2), [0, 1], 1, uncontrolled=[1])}, "uncontrolled"),
        ({"method": "z-learning"}, "one agent"),
        ({"checkpoints": 0}, "checkpoints"),
        ({"game": [DUO] * 5, "iterations": 2, "rollouts": 2}, "each of 5 games"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        train(**{"game": DUO, "lam": 1.0} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"game": FIELD}, "5\\^10 joint moves.*distributed"),
        ({"game": FIELD, "method": "natural", "memory_limit": "1 MB"}, "memory limit"),
        ({"rollouts": 10**13}, "fewer rollouts"),
        ({"iterations": 10**12}, "iterations"),
        ({"vision": 10**6}, "vision"),
        ({"game": FIELD, "control": "distributed", "memory_limit": "1 MB"}, "memory limit"),
    ],
)
def test_what_cannot_fit_is_refused(change, message):
    with pytest.raises(TooLargeError, match=message):
        train(**{"game": DUO, "lam": 1.0} | change)


@pytest.mark.parametrize("states", [[[0, 25]], [[0, -1]], [0, 1], [[0.5, 1]]])
def test_features_refuse_what_is_no_state(states):
    with pytest.raises(ValueError, match="states"):
        centralized_features(DUO, states)


def test_checkpoints_are_the_policies_along_one_run():
    game = StagHunt.load("duo")
    fit = train(game, 0.5, "ce", iterations=10, rollouts=50, checkpoints=4, rng=0)
    assert list(fit.checkpoints) == [150, 250, 400, 500]
    assert fit.checkpoints[500] is fit.policy
    shorter = train(game, 0.5, "ce", iterations=5, rollouts=50, rng=0).policy
    assert np.array_equal(fit.checkpoints[250].theta, shorter.theta)
    assert len(train(game, 0.5, iterations=3, rollouts=5, checkpoints=9).checkpoints) == 3

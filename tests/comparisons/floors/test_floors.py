"""Floors of the softmax classes, against other optimisers and closed forms."""

import itertools
import pickle

import numpy as np
import pytest
from enumeration import STEPS, enumerate_game, lams, random_game, random_problem, seeds
from hypothesis import given, settings
from scipy.optimize import minimize
from scipy.special import log_softmax, xlogy

from comparisons import evaluate, floor
from comparisons.floors.classes import CLASSES
from inference.support.errors import TooLargeError
from klcontrol import StagHunt
from policy_gradient import train
from policy_gradient.features.thesis import centralized_features, distributed_features

DUO = StagHunt.load("duo")


def distance(t, positions, arrivals):
    return abs(arrivals - DUO.stags[0]).sum(axis=(1, 2))[:, None]


def one_hot(t, positions, arrivals):
    return np.eye(9 * DUO.horizon)[9 * t + distance(t, positions, arrivals)[:, 0]]


def least_by_bfgs(game, lam, policy_class):
    """The least forward KL that BFGS finds, with p*'s moves counted from every trajectory."""
    everything, hunters = enumerate_game(game), game.n_agents
    optimal = np.exp(everything.log_optimal(lam))
    cells, which = np.unique(
        everything.paths[:, :-1].reshape(-1, hunters, 2), axis=0, return_inverse=True
    )
    which, moves = which.ravel(), everything.moves.reshape(-1, hunters)
    legal = np.zeros((len(cells), hunters, 5), bool)
    legal[which] = ~everything.blocked.reshape(-1, hunters, 5)
    visits, each = optimal.repeat(game.horizon), np.arange(hunters)
    if policy_class == "distributed":
        features, counts = distributed_features(game, game.to_states(cells)), np.zeros(legal.shape)
        np.add.at(counts, (which[:, None], each, moves), visits[:, None])
    else:
        joint = np.array(list(itertools.product(range(5), repeat=hunters)))
        arrivals = (cells[:, :, None] + STEPS * legal[..., None])[:, each, joint]
        features = centralized_features(game, game.to_states(arrivals).reshape(-1, hunters))
        legal = legal[:, each, joint].all(axis=2)
        features, counts = features.reshape(*legal.shape, -1), np.zeros(legal.shape)
        np.add.at(counts, (which, np.ravel_multi_index(moves.T, [5] * hunters)), visits)

    def forward_kl(theta):
        log_p = log_softmax(np.where(legal, features @ theta, -np.inf), axis=-1)
        excess = np.exp(log_p) * counts.sum(axis=-1, keepdims=True) - counts
        return -counts[legal] @ log_p[legal], excess[legal] @ features[legal]

    found = minimize(forward_kl, np.zeros(features.shape[-1]), jac=True, options={"gtol": 1e-9})
    return found.fun + xlogy(optimal, optimal).sum()


@pytest.mark.parametrize("policy_class", ["centralized", "distributed"])
@settings(max_examples=25)
@given(seeds, lams)
def test_another_optimiser_finds_the_same_floor(policy_class, seed, lam):
    game = random_game(seed)
    found, other = floor(game, lam, policy_class).forward_kl, least_by_bfgs(game, lam, policy_class)
    assert other - 1e-3 < found < other + 1e-7


@pytest.mark.parametrize("policy_class", ["centralized", "distributed"])
@pytest.mark.parametrize("lam", [0.02, 0.1, 0.3])
def test_a_floor_that_only_an_infinite_theta_reaches(policy_class, lam):
    game = StagHunt.random((5, 5), 5, 2, cost="path", rng=5)
    assert floor(game, lam, policy_class).forward_kl < 1e-8


@pytest.mark.parametrize("lam", [0.001, 0.05, 1])
def test_features_that_can_express_the_optimum_have_no_floor(lam):
    game = StagHunt((2, 3), 3, [(0, 0), (1, 2)], [(0, 1)], [(1, 0)], cost="path")

    def arrival(t, positions, arrivals):
        return np.eye(36 * 3)[36 * t + game.to_states(arrivals) @ [6, 1]]

    assert floor(game, lam, arrival).forward_kl < 1e-8


def test_one_hot_features_fit_each_step_apart():
    def only_at(step):
        return lambda t, x, to: one_hot(t, x, to) * (t == step)

    walk = floor(DUO, 0.05, lambda t, x, to: np.zeros((len(x), 1))).forward_kl
    gains = [walk - floor(DUO, 0.05, only_at(t)).forward_kl for t in range(DUO.horizon)]
    assert floor(DUO, 0.05, one_hot).forward_kl == pytest.approx(walk - sum(gains), abs=1e-8)


@pytest.mark.parametrize("lam", [0.001, 0.3])
@pytest.mark.parametrize(
    "written",
    [
        lambda a, b: [a, b, a, a - 2 * b, 0 * a, 1 + 0 * a],
        lambda a, b: [a, a + 1e-5 * b],
        lambda a, b: [a, a + 2.0**-30 * b],
        lambda a, b: [1e-100 * a, 1e100 * b],
        lambda a, b: [a + 1e9, b],
        lambda a, b: [a, b, (0.1 * a + 0.7) - 0.1 * a],
    ],
    ids=["collinear", "similar", "nearly the same", "scaled", "shifted", "rounding"],
)
def test_features_with_the_same_span_have_the_same_floor(written, lam):
    def floor_of(columns):
        def features(t, positions, arrivals):
            near = distance(t, positions, arrivals)[:, 0]
            return np.stack(columns(near, t * near), axis=1)

        return floor(DUO, lam, features).forward_kl

    assert floor_of(written) == pytest.approx(floor_of(lambda a, b: [a, b]), abs=1e-6)


@pytest.mark.parametrize("control", ["centralized", "distributed"])
def test_no_trained_policy_is_below_its_floor(control):
    game = StagHunt.random((4, 4), 4, 3, 3, 1, cost="path", quorum=3, rng=1)
    least = floor(game, 2.0, control).forward_kl
    for method in ("reinforce", "ce"):
        fit = train(game, 2.0, method, control=control, iterations=30, rollouts=500, rng=0)
        assert evaluate(fit, game, 2.0).forward_kl >= least


def test_pooled_formations_give_the_floor_of_the_features_written_out():
    game = StagHunt((3, 3), 3, [(0, 0), (2, 2), (0, 0), (1, 2)], [(0, 2)], [(2, 0)], walls=[(1, 1)])

    def written_out(t, positions, arrivals):
        return centralized_features(game, game.to_states(arrivals))

    expected = floor(game, 0.4, written_out).forward_kl
    assert floor(game, 0.4, "centralized").forward_kl == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("policy_class", [*CLASSES, one_hot])
def test_a_floor_survives_pickling(policy_class):
    found = floor(DUO, 0.3, policy_class)
    copy = pickle.loads(pickle.dumps(found))
    assert evaluate(copy.policy, DUO, 0.3).forward_kl == pytest.approx(found.forward_kl)


@pytest.mark.parametrize("policy_class", ["stationary", "independent"])
def test_the_floor_of_a_general_problem_survives_pickling(policy_class):
    problem, _ = random_problem(3, forbid=False)
    found = floor(problem, 0.5, policy_class)
    copy = pickle.loads(pickle.dumps(found.policy))
    assert evaluate(copy, problem, 0.5).forward_kl == pytest.approx(found.forward_kl)


def test_the_number_of_features_must_not_change():
    with pytest.raises(ValueError, match="1 features at t=0 and 2 at t=1"):
        floor(DUO, 1, lambda t, x, to: np.ones((len(x), t + 1)))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_features_out_of_range_are_refused(value):
    with pytest.raises(ValueError, match="finite numbers"):
        floor(DUO, 1, lambda t, x, to: np.full((len(x), 1), value))


def test_a_fit_obeys_the_memory_limit():
    with pytest.raises(TooLargeError, match="fitting these features"):
        floor(DUO, 1, one_hot, memory_limit="1MB")

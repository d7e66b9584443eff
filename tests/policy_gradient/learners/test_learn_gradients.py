"""Features, policies and sampled gradients against the thesis's formulas and full enumeration."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from klcontrol import StagHunt
from policy_gradient import LearnedPolicy, centralized_features, distributed_features
from policy_gradient.features.base import Terms
from policy_gradient.features.indicators import OccupancyFeatures, SightFeatures
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.learners.advantages import hunter_rows
from policy_gradient.learners.base import Settings
from policy_gradient.learners.regression import Rows, ridge, stacked
from policy_gradient.learners.thesis import CrossEntropy, Reinforce, sampled_gradient
from policy_gradient.rollouts.batch import Rollouts
from policy_gradient.rollouts.weights import Weighting
from policy_gradient.tabulated.gradient import TabulatedGradient

STEPS = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
VISION = (1, 2)
LAM = 1.5


@st.composite
def games(draw, most_hunters=4):
    shape = draw(st.integers(1, 6)), draw(st.integers(4, 13))
    cells = draw(st.permutations(list(np.ndindex(shape))))
    hunters = draw(st.lists(st.sampled_from(cells[:3]), min_size=1, max_size=most_hunters))
    hares, stags, walls = cells[::5], cells[1::7][:2], cells[3::10]
    stags = [cell for cell in stags if cell not in hares]
    walls = [cell for cell in walls if cell not in hares + stags]
    return StagHunt(shape, 2, hunters, hares, stags, walls=walls, quorum=draw(st.integers(1, 3)))


def gaussians(shape, cell):
    axes = []
    for length, x in zip(shape, cell, strict=True):
        n = max(round(math.sqrt(length)), 3)
        dx = (length - 1) / n
        z = [(x - (i + 0.5) * dx) / (dx * 4 / 6) if dx else 0.0 for i in range(n)]
        axes.append(np.exp(-np.square(z) / 2))
    return np.outer(*axes).ravel()


def team_features(game, cells):
    caught = [hare in cells for hare in game.hares]
    caught += [cells.count(stag) >= game.quorum for stag in game.stags]
    return np.r_[caught, sum(gaussians(game.shape, cell) for cell in cells)]


def hunter_features(game, centre, others):
    window = tuple(2 * radius + 1 for radius in VISION)
    prey, hunters = [], 0 * gaussians(window, (0, 0))
    for place in np.ndindex(window):
        cell = tuple(c + p - r for c, p, r in zip(centre, place, VISION, strict=True))
        prey.append((cell in game.hares) + 2 * (cell in game.stags))
        hunters += others.count(cell) * gaussians(window, place)
    return np.r_[prey, hunters]


def neighbours(game, cell):
    around = [(cell[0] + down, cell[1] + right) for down, right in STEPS]
    inside = [0 <= r < game.shape[0] and 0 <= c < game.shape[1] for r, c in around]
    return [c for c, ok in zip(around, inside, strict=True) if ok and c not in game.walls]


def choices(game, cells, theta, central):
    """For each joint move: the next cells, and each chooser's log p, log q and score."""
    moves = [neighbours(game, cell) for cell in cells]
    if central:
        vectors = [[team_features(game, after) for after in itertools.product(*moves)]]
    else:
        vectors = [
            [hunter_features(game, cell, cells[:i] + cells[i + 1 :]) for cell in own]
            for i, own in enumerate(moves)
        ]
    options = []
    for phi in map(np.array, vectors):
        log_p = log_softmax(phi @ theta)
        log_q = np.full(len(phi), -math.log(len(phi)))
        options.append(np.column_stack([log_p, log_q, phi - np.exp(log_p) @ phi]))
    return zip(itertools.product(*moves), map(np.array, itertools.product(*options)), strict=True)


def rewards(game, cells):
    """The team's reward, and then each hunter's own."""
    caught = [stag for stag in game.stags if cells.count(stag) >= game.quorum]
    own = [game.hare_reward * (c in game.hares) + game.stag_reward * (c in caught) for c in cells]
    shared = sum(cells.count(stag) - 1 for stag in caught) * (game.stag_pays == "team")
    return np.array([sum(own) - shared * game.stag_reward, *own])


def enumerate_paths(game, theta, central):
    """Every path, its (chooser, [log p, log q, score]) and its rewards."""
    paths = [([game.hunters], 0.0, 0.0)]
    for t in range(1, game.horizon + 1):
        scored = game.cost == "path" or t == game.horizon
        paths = [
            ([*path, after], sums + step, paid + scored * rewards(game, after))
            for path, sums, paid in paths
            for after, step in choices(game, path[-1], theta, central)
        ]
    return tuple(np.array(column) for column in zip(*paths, strict=True))


def small_game(cost, hunters=2):
    starts = [(0, 1), (1, 2), (1, 0)][:hunters]
    pays = "team" if hunters == 2 else "each"
    keys = {"walls": [(2, 3)], "cost": cost, "stag_pays": pays}
    return StagHunt((3, 4), 4 - hunters, starts, [(0, 1), (2, 2)], [(1, 1)], **keys)


def assert_agree(samples, exact):
    error = np.std(samples, axis=0) / math.sqrt(len(samples))
    assert (abs(np.mean(samples, axis=0) - exact) <= 5.5 * error + 1e-9).all()
    assert error.max() < 0.05 * abs(exact).max()  # or the test could not tell


@given(games())
def test_features_follow_the_thesis(game):
    state = game.starts[None]
    assert centralized_features(game, state)[0] == pytest.approx(team_features(game, game.hunters))
    seen = distributed_features(game, state, VISION)[0]
    for hunter, cell in enumerate(game.hunters):
        others = game.hunters[:hunter] + game.hunters[hunter + 1 :]
        for move, (down, right) in enumerate(STEPS):
            target = cell[0] + down, cell[1] + right
            target = target if target in neighbours(game, cell) else cell
            assert seen[hunter, move] == pytest.approx(hunter_features(game, target, others))


@pytest.mark.parametrize("kind", [GridFeatures, WindowFeatures])
def test_log_prob_matches_enumeration(kind):
    features = kind(small_game("end"), VISION)
    theta = np.random.default_rng(0).normal(0, 2, features.size)
    paths, sums, _ = enumerate_paths(features.game, theta, not kind.independent)
    policy = LearnedPolicy(features, theta)
    assert policy.log_prob(paths) == pytest.approx(sums[:, :, 0].sum(axis=1))


@pytest.mark.parametrize("hunters", [2, 3])
@pytest.mark.parametrize("cost", ["end", "path"])
@pytest.mark.parametrize("kind", [GridFeatures, WindowFeatures])
@pytest.mark.parametrize("learner", [Reinforce, CrossEntropy])
def test_sampled_gradients_match_enumeration(learner, kind, cost, hunters):
    game, rng, n = small_game(cost, hunters), np.random.default_rng(1), 12_001
    features, central = kind(game, VISION), not kind.independent
    theta = rng.normal(0, 0.3, features.size)
    paths, sums, paid = enumerate_paths(game, theta, central)
    p, log_ratios = np.exp(sums[:, :, 0].sum(axis=1)), sums[:, :, 0] - sums[:, :, 1]
    costs = LAM * log_ratios - (paid[:, :1] if central else paid[:, 1:])
    if learner is CrossEntropy:
        weights = np.exp(-costs / LAM)
    else:
        weights = -(costs - game.horizon * LAM * math.log(5**hunters if central else 5))
    gradient = np.einsum("p,pc,pcf->f", p, weights / (p @ abs(weights)), sums[:, :, 2:])
    steps = [[tuple(map(tuple, cells)) for cells in path[1:]] for path in paths]
    own = np.array([[rewards(game, cells)[1:] for cells in path] for path in steps])
    shares = [p @ (own == prize).mean(axis=(1, 2)) for prize in (1.0, 3.0)]
    means = np.array([p @ log_ratios.sum(axis=1), p @ paid[:, 0], *shares])

    weighting = learner(Settings([features], LAM, 1, n, 1.0)).weighting(features)
    tabulated = TabulatedGradient(features, LAM, n, weighting)
    for estimate in (tabulated, partial(sampled_gradient, features, LAM, n, weighting)):
        runs = [estimate(theta, rng) for _ in range(60)]
        assert_agree([run[0] for run in runs], gradient)
        assert_agree([run[1] for run in runs], means)


@pytest.mark.parametrize("kind", [GridFeatures, WindowFeatures])
@pytest.mark.parametrize(
    "game",
    [
        StagHunt(map=["H.#.h", "h.#S.", ".S#HH"], horizon=3, cost="path"),
        StagHunt(map=["H..S..H", "h.....h"], horizon=3, stag_pays="each"),
        StagHunt(map=["h.H", "#.S"], horizon=9, cost="path", quorum=1),
    ],
    ids=["walled apart", "barely in reach", "more steps than cells"],
)
def test_the_fused_loop_agrees_with_the_general_one(game, kind):
    features, rng = kind(game, VISION), np.random.default_rng(4)
    theta, job = rng.normal(0, 0.2, features.size), (features, LAM, 3000, Weighting(False, 20.0))
    fused, general = TabulatedGradient(*job), partial(sampled_gradient, *job)
    gaps = [np.hstack(fused(theta, rng)) - np.hstack(general(theta, rng)) for _ in range(60)]
    error = np.std(gaps, axis=0) / math.sqrt(len(gaps))
    assert (abs(np.mean(gaps, axis=0)) <= 5.5 * error + 1e-9).all()
    assert error.max() < 0.02  # or the test could not tell


@pytest.mark.parametrize("cost", ["end", "path"])
def test_hunters_advantages_give_the_slope_of_the_team_cost(cost):
    game, rng, n = small_game(cost), np.random.default_rng(2), 20_000
    features = SightFeatures(game, VISION)
    theta = rng.normal(0, 0.3, (game.horizon, features.size))
    paths, sums, paid = enumerate_paths(game, np.zeros(GridFeatures(game, VISION).size), True)

    def objective(weights):
        log_p = LearnedPolicy(features, weights).log_prob(paths)
        return np.exp(log_p) @ (paid[:, 0] / LAM - log_p + sums[:, 0, 1])

    nudges = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    slopes = np.array([objective(theta + h) - objective(theta - h) for h in nudges]) / 2e-5
    samples = []
    for _ in range(40):
        by_time = hunter_rows(Rollouts(features, theta, LAM, n, rng, split=True))
        samples.append(np.ravel([as_matrix(r, features.size).T @ r.totals / n for r in by_time]))
    assert_agree(samples, slopes)


def as_matrix(rows, n_columns):
    matrix = rows.terms.matrix(n_columns)
    matrix.data = rows.values
    return matrix.toarray()


def test_ridge_solves_the_normal_equations():
    rng = np.random.default_rng(3)
    parts = [
        Rows(
            Terms(np.arange(0, 31, 3), rng.integers(2, 12, 30, np.int32)),
            rng.normal(size=30),
            rng.integers(1, 9, 10).astype(float),
            rng.normal(size=10),
        )
        for _ in range(2)
    ]
    design = np.vstack([as_matrix(part, 12) for part in parts])
    rows = stacked(parts)
    gram = design.T @ (rows.counts[:, None] * design) + 0.5 * np.eye(12)
    exact = np.linalg.solve(gram, design.T @ rows.totals)
    fit = ridge(rows, 0.5, 30)
    assert np.bincount(fit.columns, fit.x, 12) == pytest.approx(exact, abs=1e-8)
    assert fit.explained == pytest.approx(exact @ gram @ exact)


@pytest.mark.parametrize("hunters", [1, 2, 3, 4])
def test_each_placing_of_the_team_has_an_indicator_of_its_own(hunters):
    features = OccupancyFeatures(StagHunt((2, 3), 3, [(0, 0)] * hunters), VISION)
    states = np.array(list(np.ndindex((6,) * hunters)))
    ids = features.terms(states).ids.reshape(len(states), -1)
    teams = {(tuple(sorted(state)), team) for state, team in zip(states, ids[:, -1], strict=True)}
    assert len(teams) == len(set(ids[:, -1])) == math.comb(5 + hunters, hunters)
    assert set(ids.ravel()) == set(range(features.size))


def test_a_hunter_relates_a_stag_to_its_partners():
    game = StagHunt(map=["H.S.H", "..H..", "h...."], horizon=1)
    features = SightFeatures(game, (2, 2))
    stay = features.dense(game.starts[None])[::5]
    first, _, third = (LearnedPolicy(features, [vector]).weights for vector in stay)
    assert np.argwhere(first["stag_hunts"][0]).tolist() == [[0, 2, 1]]
    assert np.argwhere(third["stag_hunts"][0]).tolist() == [[0, 1, 2]]
    assert first["nearest_hare"][0].tolist() == [0, 0, 1, 0, 0, 0]
    spare = game.replace(hunters=[(0, 0), (0, 1), (1, 2)])
    vector = SightFeatures(spare, (2, 2)).dense(spare.starts[None])[:1]
    assert LearnedPolicy(features, vector).weights["stag_hunts"][0, 1, 2, 1] == 1

import itertools
import json
import math

import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom

from comparisons import evaluate, evaluate_log, read_log, write_log
from klcontrol import Forbidden, Problem, StagHunt, as_policy, passive_policy, solve

GAME = StagHunt(map=["HSHh"], horizon=2, cost="path")
LAM = 1.5


def enumerate_corridor():
    """Every path of GAME as columns (path, time, hunter), with log q, reward and log p*."""
    walks = [
        [w for w in itertools.product([start], range(4), range(4)) if abs(np.diff(w)).max() <= 1]
        for start in (0, 2)
    ]
    columns = np.array(list(itertools.product(*walks))).transpose(0, 2, 1)
    log_q = -np.log(np.array([2, 3, 3, 2])[columns[:, :-1]]).sum(axis=(1, 2))
    later = columns[:, 1:]
    reward = (later == 3).sum(axis=(1, 2)) + 3 * (later == 1).all(axis=2).sum(axis=1)
    return columns, log_q, reward, log_q + reward / LAM - logsumexp(log_q + reward / LAM)


def cells(columns):
    return np.stack([0 * columns, columns], axis=-1)


def test_every_field_agrees_with_enumeration(tmp_path):
    columns, log_q, reward, log_best = enumerate_corridor()
    rng, n = np.random.default_rng(0), 300
    p = rng.dirichlet(np.ones(len(columns)))
    drawn = rng.choice(len(p), n, p=p)
    write_log(tmp_path / "log.csv", cells(columns[drawn]), GAME, log_prob=np.log(p[drawn]))
    score = evaluate_log(tmp_path / "log.csv", GAME, LAM, rng=0)
    for name, values in {
        "mean_reward": reward,
        "mean_log_prob": log_best,
        "reverse_kl": np.log(p) - log_best,
        "control_cost": np.log(p) - log_q,
        "expected_cost": LAM * (np.log(p) - log_q) - reward,
    }.items():
        assert getattr(score, name) == pytest.approx(values[drawn].mean())
        # Beside the sampling error, there is an allowance of some nats over n for unseen episodes.
        allowance = np.sqrt(getattr(score, f"{name}_se") ** 2 - values[drawn].var(ddof=1) / n)
        assert 1 / n < allowance < 50 / n
    ends = columns[drawn, -1]
    assert score.stag_probability == score.catch_probabilities[0] == (ends == 1).all(axis=1).mean()
    assert score.hare_probability == (ends == 3).any(axis=1).mean()

    visits = columns[:, 1:, :, None] == np.arange(4)
    optimal = np.tensordot(np.exp(log_best), visits, 1).ravel()
    distance = abs(visits[drawn].mean(axis=0).ravel() - optimal).sum() / 8
    counts = np.arange(n + 1)[:, None]
    noise = (binom.pmf(counts, n, optimal) * abs(counts / n - optimal)).sum() / 8
    assert (score.marginal_distance, score.marginal_noise) == pytest.approx((distance, noise))
    assert json.loads(json.dumps(score.summary())) == score.summary()
    assert "sampling noise alone" in str(score)


def test_the_stated_spreads_match_those_of_repeated_logs():
    best = solve(GAME, LAM)
    for policy, spread in ((best, "noise_sd"), (passive_policy(GAME), "distance_se")):
        scores = [evaluate_log(policy.sample(600, rng=k), GAME, LAM, rng=k) for k in range(60)]
        stated = np.mean([getattr(score, f"marginal_{spread}") for score in scores])
        actual = np.std([score.marginal_distance for score in scores], ddof=1)
        assert stated == pytest.approx(actual, rel=4 / math.sqrt(2 * 59))


def test_p_star_scores_zero_and_small_lambda_is_flagged():
    game = StagHunt.load("duo")
    best = solve(game, 0.001)
    paths = best.sample(100, rng=0)
    score = evaluate_log(paths, game, 0.001, log_prob=best.log_prob(paths))
    assert score.reverse_kl == pytest.approx(0, abs=1e-9)
    # A lower bound is 0 for many a wrong sum; the cost is not.
    assert score.control_cost * 0.001 - score.mean_reward == pytest.approx(best.cost, abs=1e-9)
    assert score.stag_probability == 1
    assert score.stag_probability_se > 0
    assert score.reverse_kl_kind == "lower bound"
    assert score.reverse_kl_se == pytest.approx(1.5 * (3 / 0.001 + 10) / 100)


def test_log_probabilities_that_cannot_be_right_give_no_kl():
    columns, log_q, *_ = enumerate_corridor()
    twice = evaluate_log(cells(columns[[0, 0]]), GAME, LAM, log_prob=[-3, -4])
    per_step = evaluate_log(cells(columns), GAME, LAM, log_prob=log_q / 2)
    assert twice.reverse_kl is per_step.reverse_kl is per_step.expected_cost is None
    assert "equal episodes" in twice.note
    assert "summed over all steps" in per_step.note


def played(game, chances, episodes, seed=0):
    """Paths of hunters who all draw from the same five chances, and the actions' log_prob."""
    actions = np.random.default_rng(seed).choice(
        5, (episodes, game.horizon, game.n_agents), p=chances
    )
    steps, paths = (
        np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]),
        [np.tile(game.hunters, (episodes, 1, 1))],
    )
    for t in range(game.horizon):
        paths.append(np.clip(paths[-1] + steps[actions[:, t]], 0, np.array(game.shape) - 1))
    table = np.broadcast_to(chances, (*actions.shape, 5))
    return np.stack(paths, axis=1), np.log(chances)[actions].sum(axis=(1, 2)), table


@pytest.mark.parametrize("name", ["duo", "field", "field-path"])
def test_unmerged_blocked_moves_are_named(name):
    game = StagHunt.load(name)
    paths, unmerged, _ = played(game, np.full(5, 0.2), 60)
    score = evaluate_log(paths, game, 1, log_prob=unmerged)
    assert score.control_cost is score.expected_cost is score.reverse_kl is None
    assert "blocked moves" in score.note


@pytest.mark.parametrize("name", ["duo", "field"])
def test_step_probabilities_are_merged(name):
    game, chances = StagHunt.load(name), np.array([0.1, 0.3, 0.2, 0.25, 0.15])
    paths, unmerged, table = played(game, chances, 1000)
    own = np.broadcast_to(chances, (game.n_agents, *game.shape, 5))
    merged = read_log(paths, game, log_prob=unmerged, probabilities=table).log_prob
    assert merged == pytest.approx(as_policy(own, game).log_prob(paths))
    score, truth = evaluate_log(paths, game, 1, probabilities=table), evaluate(own, game, 1)
    for field in ("reverse_kl", "control_cost", "expected_cost"):
        error = getattr(score, f"{field}_se")
        assert getattr(score, field) == pytest.approx(getattr(truth, field), abs=4 * error)


def test_noise_never_gives_a_negative_kl_and_is_named_where_it_beats_p_star():
    near, best, notes = solve(GAME, 50), solve(GAME, 40), ""
    for seed in range(12):
        paths = near.sample(30, rng=seed)
        logged = evaluate_log(paths, GAME, 40, log_prob=near.log_prob(paths))
        for score in (logged, evaluate(near, GAME, 40, exact=False, samples=30, rng=seed)):
            assert min(score.control_cost, score.reverse_kl) >= 0
            assert score.optimal_cost == best.cost
            assert (score.expected_cost < best.cost) == ("below p*'s" in score.note)
            notes += score.note
    assert "Sampling error put the control cost at -" in notes
    assert "Sampling error put the expected cost" in notes


def test_a_log_that_happens_to_miss_a_forbidden_state():
    problem, paths = Problem(nx.cycle_graph(3), [0], 1, [Forbidden([2])]), [[[0], [1]]] * 50
    vague = evaluate_log(paths, problem, 1, log_prob=np.log([0.99] * 50))
    assert vague.reverse_kl_kind == "lower bound"
    assert "forbidden" in vague.note
    told = evaluate_log(paths, problem, 1, probabilities=[[[[0.99, 0.01]]]] * 50)
    assert told.reverse_kl == told.expected_cost == math.inf


def test_without_an_exact_plan_the_cost_remains():
    game = StagHunt.load("field-path").replace(horizon=12)
    walk = passive_policy(game)
    paths = walk.sample(20, rng=0)
    score = evaluate_log(paths, game, 1, log_prob=walk.log_prob(paths), reference="exact")
    assert score.reverse_kl is score.marginal_distance is None
    assert score.expected_cost == pytest.approx(-score.mean_reward)
    assert "Nothing is compared with p*" in str(score)


def test_one_episode_through_a_forbidden_state():
    problem = Problem(nx.cycle_graph(3), [0], 1, [Forbidden([2])])
    score = evaluate_log([[[0], [2]]], problem, 1, log_prob=[-1.0])
    assert (score.reverse_kl, score.reverse_kl_se, score.marginal_distance) == (math.inf, 0, 1)
    assert score.stag_probability is None
    assert "forbidden" in str(score)

"""Policies that remember, take turns or share a coin are scored as enumeration scores them."""

import pickle
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
from enumeration import divergence, enumerate_game, greedy_label, random_game, random_problem, seeds
from hypothesis import assume, given, settings
from scipy.special import logsumexp, softmax

from comparisons import diagnose, evaluate, occupancy_of, policy_value
from klcontrol import (
    StagHunt,
    as_policy,
    autoregressive_policy,
    history_policy,
    mixture,
    passive_policy,
    solve,
)

LAM = 0.7
SMALL = StagHunt((2, 3), 3, [(0, 0), (1, 2)], stags=[(0, 2)], hares=[(1, 0)])


class Case(NamedTuple):
    """A policy, and its log-probability of each enumerated path."""

    policy: object
    log_p: np.ndarray


def chances(seed, sparse, exists, *keys):
    """Random probabilities (batch, ...) over what ``exists``, which depend on all the keys."""
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=(11, *exists.shape[1:]))
    flat = np.column_stack([np.reshape(key, (len(exists), -1)) for key in keys])
    weights = weights[flat @ rng.integers(1, 11, flat.shape[1]) % 11] * exists
    if sparse:
        weights *= weights >= 0.6 * weights.max(axis=-1, keepdims=True)
    return weights / weights.sum(axis=-1, keepdims=True)


def existing(problem, positions):
    """A hunter may try any move; in a general problem, only those of its row."""
    legal = problem.passive.log_moves(problem.to_states(positions)) > -np.inf
    return legal | isinstance(problem, StagHunt)


def remembering(problem, everything, seed, sparse=False, joint=False, markov=False):
    def f(t, paths):
        exists = existing(problem, paths[:, -1])
        if joint:
            picks = np.indices([problem.n_moves] * problem.n_agents).reshape(problem.n_agents, -1)
            exists = exists[:, np.arange(problem.n_agents)[:, None], picks].all(axis=1)
        return chances([seed, t], sparse, exists, paths[:, -1] if markov else paths)

    log_p = everything.log_policy(lambda t, _: f(t, everything.paths[:, : t + 1]))
    return Case((lambda t, x: f(t, x[:, None])) if markov else history_policy(f), log_p)


def taking_turns(problem, everything, seed, sparse=False):
    def f(t, positions, earlier):
        exists = existing(problem, positions)[:, earlier.shape[1]]
        return chances([seed, t, earlier.shape[1]], sparse, exists, positions, *earlier.T)

    chance, moves = np.ones(len(everything.paths)), everything.moves
    for t, k in np.ndindex(moves.shape[1:]):
        counts = np.arange(problem.n_moves) == moves[:, t, k, None]
        if everything.blocked is not None:
            counts |= everything.blocked[:, t, k] & (moves[:, t, k, None] == 0)
        chance *= (f(t, everything.paths[:, t], moves[:, t, :k]) * counts).sum(axis=1)
    with np.errstate(divide="ignore"):
        return Case(autoregressive_policy(f), np.log(chance))


def solved(problem, everything, seed, sparse=False):
    return Case(solve(problem, 2.0), everything.log_optimal(2.0))


def mixed(kinds, problem, everything, seed, sparse=False):
    cases = [KINDS[kind](problem, everything, seed + k, sparse) for k, kind in enumerate(kinds, 1)]
    weights = np.random.default_rng(seed).random(len(cases))
    log_p = logsumexp([case.log_p for case in cases], axis=0, b=weights[:, None] / weights.sum())
    return Case(mixture([case.policy for case in cases], weights), log_p)


KINDS = {
    "history": remembering,
    "joint history": partial(remembering, joint=True),
    "autoregressive": taking_turns,
    "markov": partial(remembering, markov=True),
    "solution": solved,
    "coin": partial(mixed, ["markov", "markov"]),
    "nested": partial(mixed, ["coin", "joint history", "autoregressive"]),
    "with a solution": partial(mixed, ["solution", "history"]),
}
ADAPTED = [kind for kind in KINDS if kind not in ("markov", "solution")]


def truth_of(everything, log_p):
    log_best, possible = everything.log_optimal(LAM), log_p > -np.inf
    rewards = everything.reward[possible]
    reward = -np.inf if rewards.min() == -np.inf else np.exp(log_p[possible]) @ rewards
    return {
        "reverse_kl": divergence(log_p, log_best),
        "forward_kl": divergence(log_best, log_p),
        "expected_cost": LAM * divergence(log_p, everything.log_q) - reward,
    }


@pytest.mark.parametrize("kind", ADAPTED)
@settings(max_examples=14)
@given(seed=seeds)
def test_exact_results_match_enumeration(kind, seed):
    hunt = random_game(seed)
    problem, everything = (hunt, enumerate_game(hunt)) if seed % 2 else random_problem(seed)
    assume(everything.reward.max() > -np.inf)
    policy, log_p = KINDS[kind](problem, everything, seed, seed % 3 == 0)
    best, truth = solve(problem, LAM), truth_of(everything, log_p)
    policy = as_policy(policy, problem)
    assert policy.log_prob(everything.paths) == pytest.approx(log_p)

    found = diagnose(policy, problem, LAM, reference=best)
    for score in (evaluate(policy, problem, LAM, reference=best), found.score):
        assert score.exact
        assert {name: getattr(score, name) for name in truth} == pytest.approx(truth, abs=1e-9)
        assert score.regime == (greedy_label(hunt, everything, log_p) if seed % 2 else None)
    for name in ("reverse_kl", "forward_kl"):
        assert found.by_time[name].sum() == pytest.approx(truth[name], abs=1e-9)
    value = policy_value(policy, problem, LAM, 0, everything.paths[0, 0])
    assert value.exact
    assert float(value) == pytest.approx(-truth["expected_cost"])
    last = occupancy_of(policy, problem, LAM, reference=best).policy[-1, 0].ravel()
    states = problem.to_states(everything.paths[:, -1])[:, 0]
    assert last == pytest.approx(np.bincount(states, np.exp(log_p), len(last)))


@pytest.mark.parametrize("kind", ADAPTED)
def test_samples_and_steps_match_enumeration(kind):
    everything = enumerate_game(SMALL)
    policy, log_p = KINDS[kind](SMALL, everything, 5)
    policy, options = as_policy(policy, SMALL), {"exact": False, "samples": 2000, "rng": 0}
    score, truth = evaluate(policy, SMALL, LAM, **options), truth_of(everything, log_p)
    for name, value in truth.items():
        assert abs(getattr(score, name) - value) < 4 * getattr(score, f"{name}_se") < 0.5
    value = policy_value(policy, SMALL, LAM, 0, SMALL.hunters, **options)
    assert abs(value + truth["expected_cost"]) < 4 * value.se < 0.5

    paths, total = everything.paths, 0.0
    for t, moves in enumerate(everything.moves.swapaxes(0, 1)):
        steps = policy.conditionals(t, paths[:, t], moves, past=paths[:, :t])
        assert np.exp(steps).sum(axis=-1) == pytest.approx(1)
        total += np.take_along_axis(steps, moves[..., None], -1).sum(axis=(1, 2))
    assert total == pytest.approx(log_p)

    rows, copies = (paths[:, :2] == paths[0, :2]).all(axis=(1, 2, 3)), paths[[0] * 4000]
    wanted = np.bincount(everything.moves[rows, 1, 1], softmax(log_p[rows]), 5)
    drawn = policy.act(1, copies[:, 1], past=copies[:, :1], rng=0)[:, 1]
    assert np.bincount(drawn, minlength=5) / 4000 == pytest.approx(wanted, abs=4 * 0.5 / 4000**0.5)


def test_a_diagnosis_gives_the_moves_after_the_worst_past():
    everything = enumerate_game(SMALL)
    policy, log_p = KINDS["nested"](SMALL, everything, 1)
    found = diagnose(policy, SMALL, LAM, top=40)
    for top in found.states.drop_duplicates(["t", "state"]).itertuples():
        before = [
            str(path[: top.t].tolist()) + str(path[top.t].tolist()) for path in everything.paths
        ]
        rows = np.array(before) == top.past + top.state
        wanted = np.bincount(everything.moves[rows, top.t, 1], softmax(log_p[rows]))
        moves = found.moves.query("t == @top.t and state == @top.state and hunter == 1")
        assert moves.policy.to_numpy() == pytest.approx(wanted[wanted > 0])


def test_a_member_with_only_whole_paths():
    everything, coordinated = enumerate_game(SMALL), solve(SMALL, LAM, "bp-coordinated")
    log_p = np.logaddexp(coordinated.log_prob(everything.paths), everything.log_q) - np.log(2)
    found = diagnose(mixture([coordinated, passive_policy(SMALL)]), SMALL, LAM)
    assert found.score.reverse_kl == pytest.approx(truth_of(everything, log_p)["reverse_kl"])
    assert found.by_time.reverse_kl.sum() == pytest.approx(found.score.reverse_kl)


def crowd(hunters):
    """All start in the middle of a row of three cells, between a hare and a stag."""
    return StagHunt((1, 3), 2, [(0, 1)] * hunters, hares=[(0, 0)], stags=[(0, 2)])


def test_many_hunters_take_turns_without_a_table():
    """Each hunter follows q, so the passive policy's exact score is the truth."""
    game = crowd(30)

    def f(t, positions, earlier):
        assert len(positions) <= 2**14
        return game.passive.log_moves(game.to_states(positions[:, :]))[:, earlier.shape[1]]

    policy, options = (
        as_policy(autoregressive_policy(f, log=True), game),
        {"samples": 200, "rng": 0},
    )
    truth, found = evaluate(passive_policy(game), game, 5), diagnose(policy, game, 5, **options)
    for name in ("reverse_kl", "forward_kl"):
        error = getattr(found.score, f"{name}_se")
        assert abs(getattr(found.score, name) - getattr(truth, name)) < 6 * error
    assert found.score.regime == truth.regime
    assert set(found.moves.policy.round(9)) <= {0.5, round(1 / 3, 9)}
    value = policy_value(policy, game, 5, 0, game.hunters, **options)
    assert abs(value + truth.expected_cost) < 4 * value.se
    assert occupancy_of(policy, game, 5, **options).samples == 200


def test_a_sampled_diagnosis_of_a_memory_has_its_past():
    game = crowd(8)
    policy = mixture([solve(game, 0.3), passive_policy(game)])
    found = diagnose(policy, game, 1, samples=200, top=2, rng=0)
    assert not found.score.exact
    assert set(found.states.past) <= {"[]", str([[[0, 1]] * 8])}
    assert found.by_time.reverse_kl.sum() == pytest.approx(found.score.reverse_kl)


def test_a_coin_between_two_plans_is_exact_for_any_number_of_hunters():
    game = crowd(40)
    left, right = (lambda t, x, move=move: np.full(x.shape[:2], move) for move in (3, 4))
    score = evaluate(mixture([left, right], [1, 3]), game, 1)
    entropy = -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    assert score.exact
    assert score.control_cost == pytest.approx(40 * np.log(3 * 2) - entropy)
    assert (score.stag_probability, score.forward_kl) == (pytest.approx(0.75), np.inf)
    assert (score.regime, score.regime_rule) == ("payoff", "joint move")
    assert "never makes hunter 0's move" in score.note


def test_the_likeliest_joint_move_need_not_begin_with_the_likeliest_move():
    def f(t, positions, earlier):
        chances = np.tile([0.0, 0, 0, 0.6, 0.4], (len(positions), 1))
        if earlier.shape[1]:
            chances[:] = np.where(earlier[:, :1] == 4, [0, 0, 0, 0, 1], [0.1, 0, 0, 0.9, 0])
        return chances

    game = StagHunt((1, 3), 1, [(0, 1)] * 12, hares=[(0, 0)], stags=[(0, 2)])
    score = evaluate(autoregressive_policy(f), game, 1)
    assert (score.regime, score.regime_rule) == ("payoff", "joint move")


def test_a_memory_is_never_ignored():
    everything = enumerate_game(SMALL)
    for kind in ("history", "coin"):
        policy, here = as_policy(KINDS[kind](SMALL, everything, 0).policy, SMALL), SMALL.hunters
        for ask in (
            policy,
            policy.marginals,
            policy.act,
            partial(policy.conditionals, moves=[0, 0]),
        ):
            with pytest.raises(ValueError, match="has a memory"):
                ask(1, here)
        with pytest.raises(ValueError, match="past must hold"):
            policy.act(2, here, past=[here])
        with pytest.raises(ValueError, match="form a path"):
            policy.act(1, here, past=[here[::-1]])


def test_hidden_state_and_draws_are_refused_in_every_adapter():
    rng = np.random.default_rng(0)
    for policy in (
        history_policy(lambda t, paths: rng.integers(5, size=(len(paths), 2))),
        autoregressive_policy(lambda t, x, earlier: rng.integers(5, size=len(x))),
        mixture([passive_policy(SMALL), lambda t, x: rng.integers(5, size=(len(x), 2))]),
    ):
        with pytest.raises(ValueError, match=r"sampled move.*history_policy"):
            as_policy(policy, SMALL)
    nan = autoregressive_policy(lambda t, x, e: np.full((len(x), 5), np.nan if e.size else 0.2))
    with pytest.raises(ValueError, match="NaN for hunter 1"):
        as_policy(nan, SMALL)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan], "ab", [[1, 1]]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weights"):
        mixture([passive_policy(SMALL)] * 2, weights)


def test_they_pickle_and_load_from_files(tmp_path):
    policy = KINDS["nested"](SMALL, enumerate_game(SMALL), 0).policy
    for form in (policy, as_policy(policy, SMALL)):
        copy = pickle.loads(cloudpickle.dumps(form))
        assert evaluate(copy, SMALL, 1) == evaluate(policy, SMALL, 1)
    (tmp_path / "mine.py").write_text(
        "import klcontrol\n@klcontrol.history_policy\n"
        "def policy(t, paths):\n    return paths.sum(axis=(1, 3)) % 5\n"
    )
    same = history_policy(lambda t, paths: paths.sum(axis=(1, 3)) % 5)
    assert evaluate(tmp_path / "mine.py", SMALL, 1) == evaluate(same, SMALL, 1)


def test_a_list_of_games_gives_a_list_of_scores():
    games = [SMALL, crowd(3), StagHunt.load("duo")]
    policy = lambda t, x: softmax(x[..., :1] * np.arange(5.0), axis=-1)  # noqa: E731
    scores, best = [evaluate(policy, game, 1) for game in games], [solve(g, 1) for g in games]
    assert evaluate(policy, games, 1) == evaluate(policy, iter(games), 1, reference=best) == scores
    for reference in (best[0], best[:2], best[::-1]):
        with pytest.raises(ValueError, match="reference"):
            evaluate(policy, games, 1, reference=reference)
    with pytest.raises(ValueError, match="game 1 of the list"):
        evaluate(best[0], games, 1)
    with pytest.raises(ValueError, match="empty"):
        evaluate(policy, [], 1)

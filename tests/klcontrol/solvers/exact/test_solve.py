"""Exact solutions of stag hunts, against enumeration and reference values."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

# From a separate implementation, itself checked against full enumeration.
from engines import ENGINES, only
from enumeration import (
    REFERENCE,
    caught,
    divergence,
    enumerate_game,
    greedy_label,
    lams,
    random_game,
    seeds,
)
from hypothesis import given, settings

from inference import junction_tree
from klcontrol import StagHunt, TooLargeError, critical_lambda, factor_graph, plan, solve


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_log_z(name):
    expected = REFERENCE[name]["log_z"]
    solutions = solve(StagHunt.load(name), [float(lam) for lam in expected])
    assert [s.log_z for s in solutions] == pytest.approx(list(expected.values()), rel=1e-9)
    assert all(s.exact and s.plan is solutions[0].plan for s in solutions)


def test_published_values_of_the_classic_game():
    hot, cold = solve(StagHunt.load("classic"), [10, 0.1])
    assert (round(hot.log_z, 2), round(cold.log_z)) == (0.06, 93)


@pytest.mark.parametrize("engine", ENGINES[:2])
@settings(max_examples=100)
@given(seeds, lams)
def test_solution_agrees_with_enumeration(engine, seed, lam):
    game = random_game(seed)
    with only(engine):
        best, everything = solve(game, lam), enumerate_game(game)
    log_p = everything.log_optimal(lam)
    chances, catches = np.exp(log_p), caught(game, everything.paths[:, -1])
    assert best.log_z == pytest.approx(everything.log_z(lam), rel=1e-11, abs=1e-11)
    assert best.cost == pytest.approx(-lam * best.log_z)
    assert best.expected_reward == pytest.approx(chances @ everything.reward, abs=1e-9)
    assert best.control_cost == pytest.approx(divergence(log_p, everything.log_q), abs=1e-6)
    assert best.stag_probability == pytest.approx(chances @ catches.any(axis=1), abs=1e-10)
    np.testing.assert_allclose(best.catch_probabilities, chances @ catches, atol=1e-10)
    np.testing.assert_allclose(best.log_prob(everything.paths), log_p, atol=1e-9)
    assert best.log_prob(best.most_probable_path()) == pytest.approx(log_p.max(), abs=1e-9)
    assert best.regime == greedy_label(game, everything, log_p)

    expected = np.zeros(best.marginals.shape)
    for t, hunter in np.ndindex(expected.shape[:2]):
        np.add.at(expected[t, hunter], tuple(everything.paths[:, t, hunter].T), chances)
        np.testing.assert_array_equal(best.marginal(t, hunter), best.marginals[t, hunter])
    np.testing.assert_allclose(best.marginals, expected, atol=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@given(seed=seeds, lam=lams)
def test_policy_steps_multiply_to_p_star(engine, seed, lam):
    game = random_game(seed)
    everything = enumerate_game(game)
    rows = np.random.default_rng(seed).permutation(len(everything.paths))[:40]
    paths, moves = everything.paths[rows], everything.moves[rows]
    with only(engine):
        policy, by_table, by_hunter = solve(game, lam).policy, 0.0, 0.0
        for t in range(game.horizon):
            table = policy(t, paths[:, t], log=True).reshape(-1, *[5] * game.n_agents)
            by_table += table[(np.arange(len(rows)), *moves[:, t].T)]
            steps = policy.conditionals(t, paths[:, t], moves[:, t])
            by_hunter += np.take_along_axis(steps, moves[:, t, :, None], 2).sum(axis=(1, 2))
            last = np.exp(table).reshape(len(rows), -1, 5).sum(axis=1)
            np.testing.assert_allclose(policy.marginals(t, paths[:, t])[:, -1], last, atol=1e-9)
    np.testing.assert_allclose(by_table, everything.log_optimal(lam)[rows], atol=1e-8)
    np.testing.assert_allclose(by_hunter, everything.log_optimal(lam)[rows], atol=1e-8)


@settings(max_examples=25)
@given(seeds, lams)
def test_five_hunters_are_labelled_by_their_joint_move(seed, lam):
    game = random_game(seed, hunters=5)
    best, everything = solve(game, lam), enumerate_game(game)
    assert best.regime_rule == "joint move"
    assert best.regime == greedy_label(game, everything, everything.log_optimal(lam))


def test_policy_of_ten_hunters_multiplies_to_p_star():
    game = StagHunt.load("field")
    best = solve(game, 0.3)
    paths = solve(game, 5).sample(600, rng=0)  # mostly far from where p* goes
    total = 0.0
    for t in range(game.horizon):
        moves, _ = game.passive.moves_between(
            game.to_states(paths[:, t]), game.to_states(paths[:, t + 1])
        )
        steps = best.policy.conditionals(t, paths[:, t], moves)
        total += np.take_along_axis(steps, moves[..., None], 2).sum(axis=(1, 2))
    np.testing.assert_allclose(total, best.log_prob(paths), atol=1e-8)


@pytest.mark.parametrize("name", ["duo-path", "maze", "field", "herd"])
def test_samples_agree_with_the_marginals(name):
    game, n = StagHunt.load(name), 4000
    best = solve(game, 1.0)
    paths, counts = best.sample(n, rng=0), np.zeros(best.marginals.shape)
    for t, hunter in np.ndindex(counts.shape[:2]):
        np.add.at(counts[t, hunter], tuple(paths[:, t, hunter].T), 1)
    assert (abs(counts - n * best.marginals) <= 5 * np.sqrt(n * best.marginals) + 4).all()
    assert np.isfinite(best.log_prob(paths)).all()
    np.testing.assert_array_equal(paths, best.sample(n, rng=0))


def test_joined_counts_give_the_plain_graphs_answers():
    game = StagHunt.random((5, 5), 6, hunters=10, hares=3, stags=9, rng=0)
    best, plain = solve(game, 2.0), junction_tree(factor_graph(game, 2.0))
    assert best.plan.elimination.graph.n_factors < best.encoding.graph.n_factors
    assert best.log_z == pytest.approx(plain.log_z, rel=1e-12)
    np.testing.assert_allclose(
        best.sparse_marginal(6, 3)[1], plain.marginals["x", 3, 6], atol=1e-12
    )
    warmer, cooler = solve(game, [1 / 0.4999, 1 / 0.5001])  # d log Z / d(1/λ) is the mean reward
    assert best.expected_reward == pytest.approx((cooler.log_z - warmer.log_z) / 2e-4, rel=1e-6)


@pytest.mark.parametrize("name", ["field", "plains", "herd", "crowd"])
def test_memory_stays_within_the_plan(name):
    game = StagHunt.load(name)
    solve(StagHunt.load("duo"), 1).summary()  # loading kernels is not part of it
    tracemalloc.start()
    best = solve(game, 1.0)
    assert best.marginal(1, 0).sum() == pytest.approx(1)
    assert best.expected_reward > 0
    assert best.stag_probability > 0
    assert np.isfinite(best.log_prob(best.most_probable_path()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= best.plan.memory < 1e9


def test_work_grows_in_step_with_the_horizon():
    short, long = (plan(StagHunt.load("duo-path").replace(horizon=T)) for T in (400, 4000))
    assert 9 < long.work / short.work < 12


def test_a_plan_past_a_limit_is_refused_with_its_size():
    game = StagHunt.load("field-path").replace(horizon=12)
    assert not plan(game).fits
    with pytest.raises(TooLargeError, match=r"need .*B of memory.*monte-carlo.*bounds"):
        solve(game, 1.0)
    with pytest.raises(TooLargeError, match="memory limit is 1 MB"):
        solve(StagHunt.load("field"), 1.0, memory_limit="1 MB")
    with pytest.raises(TooLargeError, match="shorten the horizon"):
        solve(StagHunt.random((500, 500), 5000, 100, rng=0), 1.0, "bp", memory_limit="200 MB")
    assert not plan(StagHunt.random((30, 30), 12, 200, cost="path", rng=0)).fits


@pytest.mark.parametrize("name", ["duo", "duo-path"])
def test_critical_lambda_brackets_both_changes(name):
    game = StagHunt.load(name)
    found, everything = critical_lambda(game), enumerate_game(game)
    labels = [
        greedy_label(game, everything, everything.log_optimal(found.label_flip * factor))
        for factor in (0.9999, 1.0001)
    ]
    assert labels == [found.below, found.above] == ["payoff", "risk"]
    chances = np.exp(everything.log_optimal(found.half_probability))
    assert chances @ caught(game, everything.paths[:, -1])[:, 0] == pytest.approx(0.5, abs=1e-6)


def test_critical_lambda_says_when_there_is_none():
    found = critical_lambda(StagHunt.load("duo").replace(stags=[]))
    assert found.label_flip is found.half_probability is None
    assert "no change of regime" in str(found)


def test_a_tie_that_decides_the_label_is_reported():
    alone = StagHunt(map="h.H.S", horizon=2, hare_reward=3, quorum=1)
    assert (solve(alone, 0.1).regime, solve(alone, 0.1).regime_tie) == ("risk", True)
    assert solve(StagHunt.load("duo"), 0.1).regime_tie is False


@pytest.mark.parametrize("name", ["duo", "maze"])
def test_pgmpy_gives_the_same_answer(name):
    ours, theirs = (solve(StagHunt.load(name), 0.1, method) for method in ("exact", "pgmpy"))
    assert theirs.log_z == pytest.approx(ours.log_z, rel=1e-10)
    np.testing.assert_allclose(theirs.marginals, ours.marginals, atol=1e-10)


@pytest.mark.parametrize("method", ["exact", "bp", "bp-coordinated"])
def test_solutions_can_be_pickled(method):
    best = solve(StagHunt.load("duo"), 0.5, method)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(best)).sample(5, rng=0), best.sample(5, rng=0)
    )


def test_rewards_too_large_for_double_precision_are_refused():
    with pytest.raises(ValueError, match="no longer resolves"):
        solve(StagHunt.load("duo").replace(stag_reward=1e9), 0.001)


def test_the_control_cost_keeps_its_digits_at_tiny_lambda():
    frozen, *colder = solve(StagHunt.load("herd"), [0.001, 1e-5, 1e-6])
    assert [s.control_cost for s in colder] == pytest.approx([frozen.control_cost] * 2, abs=2e-5)


def test_threads_can_read_one_solution():
    game = StagHunt.load("field")
    alone = solve(game, 1.0)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(100):
            shared = solve(game, 1.0)
            marginals, reward = pool.map(getattr, [shared] * 2, ["marginals", "expected_reward"])
            np.testing.assert_array_equal(marginals, alone.marginals)
            assert reward == alone.expected_reward


def test_impossible_paths_have_no_probability():
    best = solve(StagHunt.load("duo"), 1.0)
    paths = best.sample(3, rng=0)
    paths[0, 0, 0], paths[1, 1, 0] = (0, 0), (4, 4)
    assert np.isfinite(best.log_prob(paths)).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lam": 0}, "positive"),
        ({"lam": float("nan")}, "positive"),
        ({"lam": [1, -1]}, "got -1"),
        ({"lam": "1"}, "positive"),
        ({"lam": 1e-30}, "double precision"),
        ({"lam": []}, "empty"),
        ({"lam": 1, "method": "exakt"}, "did you mean 'exact'"),
        ({"lam": 1, "work_limit": -1}, "work limit"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        solve(StagHunt.load("duo"), **arguments)

"""The ways of scoring that large games take, each against a plainer one on small games."""

import numpy as np
import pytest
from engines import only
from enumeration import (
    divergence,
    enumerate_game,
    lams,
    random_game,
    random_policy,
    random_problem,
    seeds,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from comparisons import diagnose, evaluate, policy_value
from comparisons.grading.methods import by_chains, by_own_moves
from inference.support import arrays, progress
from klcontrol import Problem, StagHunt, StateReward, ZeroWeightError, passive_policy, solve

NUMBERS = ("reverse_kl", "forward_kl", "expected_reward", "control_cost", "stag_probability")


def assert_same(first, second):
    for name in NUMBERS:
        assert getattr(first, name) == pytest.approx(getattr(second, name), abs=1e-8), name


@settings(max_examples=60)
@given(seeds, lams, st.sampled_from(["soft", "deterministic"]))
def test_own_moves_give_the_scores_of_joint_moves(seed, lam, kind):
    game = random_game(seed)
    policy, everything = random_policy(seed, game, False, kind), enumerate_game(game)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(by_own_moves, "_FEWEST_TERMS", 0)
        patch.setattr(by_own_moves, "_FEWEST_AGENTS", 1)
        patch.setattr(arrays, "_ENTRIES_PER_BATCH", 2000)
        score = evaluate(policy, game, lam)
    assert_same(score, evaluate(policy, game, lam))
    forward = divergence(everything.log_optimal(lam), everything.log_policy(policy))
    assert score.forward_kl == pytest.approx(forward, abs=1e-8)
    assert ("never makes hunter" in score.note) == (forward == np.inf)


@settings(max_examples=60)
@given(seeds, lams, st.booleans())
def test_the_passive_policy_is_scored_without_a_graph(seed, lam, hunt):
    problem = random_game(seed) if hunt else random_problem(seed)[0]
    with only("joint"), pytest.MonkeyPatch.context() as patch:
        try:
            unrolled = evaluate(passive_policy(problem), problem, lam)
        except ZeroWeightError:
            return
        patch.setattr(by_chains, "_UNROLLED_NODES", 0)
        assert_same(evaluate(passive_policy(problem), problem, lam), unrolled)


@pytest.mark.parametrize("starts", [[0], [0, 5]])
def test_a_full_row_changes_no_score(starts, monkeypatch):
    rng, n = np.random.default_rng(0), 24
    passive = (np.eye(n) + np.roll(np.eye(n), 1, axis=1)) / 2
    passive[0] = 1 / n
    problem = Problem(passive, starts, 3, [StateReward(rng.normal(size=n))])
    own = rng.random((len(starts), n, n)) * np.sort(passive > 0)[:, ::-1]
    monkeypatch.setattr(arrays, "_ENTRIES_PER_BATCH", 20 * n)
    policies = [passive_policy(problem), solve(problem, 2).policy, solve(problem, 2, "bp").policy]
    for policy in policies:

        def disguised(t, positions, policy=policy):
            return policy(t, positions)

        assert_same(diagnose(policy, problem, 1).score, evaluate(disguised, problem, 1))
        found = (policy_value(p, problem, 1, 1, [starts]) for p in (policy, disguised))
        np.testing.assert_allclose(*found)
    table = own / own.sum(axis=-1, keepdims=True)
    monkeypatch.setattr(arrays, "_ENTRIES_PER_BATCH", 4 * n)
    looked_up = evaluate(lambda t, x: table[np.arange(len(starts)), x], problem, 1)
    assert_same(evaluate(table, problem, 1), looked_up)


def test_the_default_is_exact_by_work():
    games = [StagHunt.random(shape, 4, 4, rng=0) for shape in ((5, 5), (7, 7))]
    games[1] = games[1].replace(horizon=8)
    found = [evaluate(random_policy(0, g), g, 1.0, samples=100).exact for g in games]
    assert found == [True, False]


@pytest.mark.parametrize(("exact", "title"), [(True, "Grading"), (False, "Sampling")])
def test_a_score_reports_all_of_its_progress(exact, title, monkeypatch):
    done = {}

    def advance(bar, amount):
        done[bar._title] = done.get(bar._title, 0.0) + amount / bar._total

    monkeypatch.setattr(progress._Bar, "advance", advance)
    game = StagHunt.load("duo")
    evaluate(random_policy(0, game), game, 1.0, exact=exact, samples=100)
    assert done[title] == pytest.approx(1.0)

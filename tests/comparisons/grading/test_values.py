"""A policy's values, against enumeration and plain policy evaluation."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from enumeration import enumerate_game, lams, random_game, random_policy, random_problem, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from test_memory import GAME, Habitual

from comparisons import evaluate, policy_value
from comparisons.grading.values import joint_values
from comparisons.grading.values import policy_values as values
from klcontrol import (
    Forbidden,
    Problem,
    StagHunt,
    StateReward,
    TooLargeError,
    ZeroWeightError,
    as_policy,
    passive_policy,
    solve,
)

DUO, FIELD = StagHunt.load("duo"), StagHunt.load("field")


def uniform(t, positions):
    return np.full((*positions.shape[:2], 5), 0.2)


def plain_values(policy, problem, lam, now):
    """Every joint state, and its value by the definition."""
    states = list(itertools.product(*map(range, problem.dynamics.n_states)))
    value, everyone = dict.fromkeys(states, 0.0), np.arange(problem.n_agents)
    targets, log_q = problem.passive.moves(np.array(states))
    for t in range(problem.horizon - 1, now - 1, -1):
        rewards = problem.reward(t + 1, states)
        ahead = {x: value[x] + reward for x, reward in zip(states, rewards, strict=True)}
        for k, (x, table) in enumerate(zip(states, policy(t, states, log=True), strict=True)):
            value[x] = 0.0
            for moves in itertools.product(range(problem.n_moves), repeat=problem.n_agents):
                if (log_p := table[everyone, moves].sum()) > -np.inf:
                    gain = ahead[tuple(targets[k, everyone, moves])]
                    value[x] += np.exp(log_p) * (
                        gain - lam * (log_p - log_q[k, everyone, moves].sum())
                    )
    return np.array(states), np.array([value[x] for x in states])


def random_table(seed, problem):
    """Each agent looks at its own state, and rules some moves out."""
    rng, every = np.random.default_rng(seed), np.arange(problem.state_shape[0])
    legal = problem.passive.log_moves(every[:, None].repeat(problem.n_agents, 1)) > -np.inf
    table = rng.random((problem.horizon, *legal.swapaxes(0, 1).shape)) * legal.swapaxes(0, 1)
    table *= table >= 0.5 * table.max(axis=-1, keepdims=True)
    return table / table.sum(axis=-1, keepdims=True)


@settings(max_examples=120)
@given(seeds, lams, st.sampled_from(["passive", "table", "bp"]), st.booleans())
def test_every_way_agrees_with_policy_evaluation(seed, lam, kind, keeps_answers):
    problem, _ = random_problem(seed)
    try:
        if kind == "table":
            policy = as_policy(random_table(seed, problem), problem)
        else:
            policy = solve(problem, lam, "bp").policy if kind == "bp" else passive_policy(problem)
    except (ZeroWeightError, ValueError):  # no feasible path, or a table of two layouts
        return
    now = seed % problem.horizon
    with np.errstate(invalid="ignore"):
        states, truth = plain_values(policy, problem, lam, now)
    truth[np.isnan(truth)] = -np.inf  # a chance that underflows, of a forbidden state

    def disguised(t, positions):
        return policy(t, positions, log=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joint_values, "_KEPT_BYTES", 2**26 * keeps_answers)
        found = [policy_value(disguised, problem, lam, now, states, log=True)]
        for price in (0, 1e30):  # by the chains, and by the joint states
            patch.setattr(values, "_CHAIN_PRICE", price)
            found.append(policy_value(policy, problem, lam, now, states))
    for each in found:
        assert each.exact
        assert not each.se.any()
        np.testing.assert_allclose(each, truth, atol=1e-9)


@settings(max_examples=40)
@given(seeds, lams, st.booleans(), st.sampled_from(["soft", "deterministic"]))
def test_the_start_agrees_with_enumeration(seed, lam, joint, kind):
    game = random_game(seed)
    policy, everything = random_policy(seed, game, joint, kind), enumerate_game(game)
    log_p = everything.log_policy(policy)
    taken = log_p > -np.inf
    truth = np.exp(log_p[taken]) @ (everything.reward - lam * (log_p - everything.log_q))[taken]
    assert policy_value(policy, game, lam, 0, [game.hunters])[0] == pytest.approx(truth, abs=1e-9)
    sampled = policy_value(policy, game, lam, 0, [game.hunters], exact=False, rng=seed)
    assert abs(sampled[0] - truth) < 5 * sampled.se[0]


def test_the_optimum_has_its_own_values_by_any_way():
    best, cells = solve(DUO, 0.3), np.random.default_rng(0).integers(5, size=(3, 4, 2, 2))
    for t in range(DUO.horizon + 1):
        for policy in (best, lambda t, positions: best.policy(t, positions)):
            found = policy_value(policy, DUO, 0.3, t, cells)
            np.testing.assert_allclose(found, best.value(t, cells), atol=1e-10, strict=True)
    elsewhere = policy_value(best, DUO, 2.0, 0, DUO.hunters)
    assert elsewhere == pytest.approx(-evaluate(best, DUO, 2.0).expected_cost)


def test_a_dead_end_is_worth_minus_infinity():
    problem = Problem(np.eye(2), [0], 3, [Forbidden([1]), StateReward([1.0, 0.0])])
    for lam in (1.0, 2.0):
        assert policy_value(solve(problem, 1.0), problem, lam, 1, [[0], [1]]).tolist() == [
            2,
            -np.inf,
        ]
    sampled = policy_value(passive_policy(problem), problem, 1, 0, [[0], [1]], exact=False)
    assert "upper bounds" in str(sampled)
    assert sampled[1] == -np.inf


def test_a_policy_is_asked_only_where_it_can_go():
    def stays(t, positions):
        known = (positions == DUO.hunters).all(axis=(1, 2)) | (positions == 2).all(axis=(1, 2))
        return np.where(known[:, None, None], np.eye(5)[[0, 0]], np.nan)

    found = policy_value(stays, DUO, 0.5, 1, [[(2, 2), (2, 2)]])
    reward = DUO.reward(DUO.horizon, DUO.to_states([[(2, 2), (2, 2)]]))[0]
    assert found[0] == pytest.approx(reward - 0.5 * 3 * 2 * np.log(5))


def test_chains_are_exact_on_the_field_and_others_are_sampled():
    passive = passive_policy(FIELD)
    cells = np.stack([FIELD.hunters, np.resize(FIELD.stags, (10, 2))])
    exact = policy_value(passive, FIELD, 1.0, 0, cells)
    assert exact.exact
    assert exact[0] == pytest.approx(-evaluate(passive, FIELD, 1.0).expected_cost)
    sampled = policy_value(lambda t, x: passive(t, x), FIELD, 1.0, 0, cells, samples=3000, rng=0)
    assert (sampled.exact, sampled.samples) == (False, 3000)
    assert (abs(sampled - exact) < 4 * sampled.se).all()
    with pytest.raises(TooLargeError, match="leave out exact=True"):
        policy_value(uniform, FIELD, 1.0, 0, cells, exact=True)


def test_states_far_apart_are_valued_one_by_one():
    game = StagHunt((60, 60), 3, [(0, 0)] * 3, stags=[(30, 30)], hares=[(10, 10)], cost="path")
    cells = np.random.default_rng(0).integers(60, size=(40, 3, 2))
    cells[0], passive = [(30, 29), (31, 30), (10, 9)], passive_policy(game)
    found = policy_value(lambda t, x: passive(t, x), game, 1.0, 0, cells)
    assert found.exact
    np.testing.assert_allclose(found, policy_value(passive, game, 1.0, 0, cells), atol=1e-12)


def test_values_are_plain_to_numpy_and_keep_their_label():
    found = policy_value(uniform, DUO, 1.0, 0, [DUO.hunters, [(2, 2)] * 2], work_limit=10, rng=0)
    assert "±" in repr(found)
    assert "exact" in repr(policy_value(uniform, DUO, 1.0, 0, DUO.hunters))
    assert (type(found - 1), type(found.mean())) == (np.ndarray, np.float64)
    assert found[::-1].se.tolist() == found.se.tolist()[::-1]
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found)):
        assert (twin.exact, twin.se.tolist()) == (False, found.se.tolist())
    assert np.isnan(np.sort(found).se).all()


def test_what_has_no_value_is_refused():
    start = policy_value(Habitual(GAME), GAME, 2.0, 0, GAME.hunters, rng=0)
    assert float(start) == pytest.approx(-evaluate(Habitual(GAME), GAME, 2.0).expected_cost)
    with pytest.raises(ValueError, match="has a memory"):
        policy_value(Habitual(GAME), GAME, 2.0, 1, GAME.hunters)
    with pytest.raises(ValueError, match="only paths"):
        policy_value(solve(DUO, 1.0, "bp-coordinated"), DUO, 1.0, 0, DUO.hunters)
    with pytest.raises(ValueError, match="t runs from 0 to 4"):
        policy_value(uniform, DUO, 1.0, 5, DUO.hunters)

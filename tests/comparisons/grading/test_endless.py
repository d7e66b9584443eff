import math

import numpy as np
import pytest
from value_iteration import KINDS, random_endless

from comparisons import evaluate, policy_value
from comparisons.grading.stationary import played
from klcontrol import Forbidden, Problem, StagHunt, StateReward, passive_policy, solve
from policy_gradient import train


def divergences(p, q):
    return (p * np.log(np.divide(p, q, out=np.ones_like(p), where=p > 0))).sum(axis=1)


@pytest.mark.parametrize("work", [1e8, -1e8])  # by elimination, and by iteration
@pytest.mark.parametrize("kind", KINDS)
def test_scores_agree_with_dense_chains(kind, work, monkeypatch):
    monkeypatch.setattr(played, "_CHEAP_WORK", work)
    compared = 0
    for seed in range(8):
        dense, lam = random_endless(seed, kind, chance=seed % 4 == 3, bare=True), 2.0
        optimal, other = dense.solve(lam, 300), dense.solve(5.0, 300)
        if not optimal or not other or optimal[1] == math.inf:
            continue
        best, chain = dense.policy(optimal[0], lam), dense.policy(other[0], 5.0)
        if ((best > 0) != (chain > 0)).any():
            continue
        policy, compared = solve(dense.problem, 5.0).policy, compared + 1
        visits, live = dense.visits(chain), chain.any(axis=1)
        if not np.isfinite(visits).all():
            continue
        steps = (chain * dense.reward).sum(1) - lam * divergences(
            chain, dense.controlled * dense.chance
        )
        score = evaluate(lambda t, x, policy=policy: policy(t, x), dense.problem, lam)
        assert score.expected_cost == pytest.approx(-visits @ steps, abs=1e-8)
        assert score.reverse_kl == pytest.approx(visits @ divergences(chain, best), abs=1e-8)
        forward = dense.visits(best) @ divergences(best, chain)
        assert score.forward_kl == pytest.approx(forward, abs=1e-8)
        # Values meet their own recursion wherever the policy goes.
        seen = (visits > 1e-12) & live
        values = np.zeros(len(seen))
        values[seen] = policy_value(policy, dense.problem, lam, 4, dense.states[seen])
        ahead = steps + (dense.problem.discount or 1) * chain @ values
        ahead += score.expected_cost * (kind == "average")
        assert values[seen] == pytest.approx(ahead[seen], abs=1e-7)
    assert compared >= 3


def test_a_policy_that_may_never_exit_costs_without_end():
    q = [[0, 0.5, 0.5], [0, 0.5, 0.5], [0, 0, 1]]
    problem = Problem(q, [0], math.inf, [StateReward([-1, -1, 0])], exits=[2])
    score = evaluate(np.array([[[0.5, 0.5], [1, 0], [0, 0]]]), problem, 1.0)
    assert score.expected_cost == score.reverse_kl == score.forward_kl == math.inf
    assert "never exits" in score.note
    straight = np.array([[[0, 1], [np.nan, np.nan], [0, 0]]])  # it never comes to state 1
    assert evaluate(straight, problem, 1.0).expected_cost == pytest.approx(math.log(2))
    assert evaluate(passive_policy(problem), problem, 1.0).expected_cost == pytest.approx(1)


def test_a_policy_must_ignore_the_time():
    problem = Problem(np.full((2, 2), 0.5), [0], math.inf, discount=0.5)
    with pytest.raises(ValueError, match="moves at t=0 and t=1 differ"):
        evaluate(lambda t, x: np.full((len(x), 1), t % 2), problem, 1.0)


@pytest.mark.parametrize("control", ["centralized", "distributed"])
def test_the_thesis_s_policies_are_graded_on_the_endless_hunt(control):
    game = StagHunt.load("duo-path")
    endless = game.replace(horizon=math.inf)
    policy = train(game, 0.5, "reinforce", control=control, iterations=5, rollouts=50, rng=0).policy
    score = evaluate(policy, endless, 0.5)
    states, moves = (np.indices(shape).reshape(2, -1).T for shape in [(25, 25), (5, 5)])
    chances, chain = policy(0, game.to_positions(states)), np.zeros((625, 625))
    if control == "distributed":
        chances = (chances[:, 0, :, None] * chances[:, 1, None]).reshape(625, 25)
    for move, own in zip(moves, chances.T, strict=True):
        chain[range(625), game.step(states, np.tile(move, (625, 1))) @ [25, 1]] += own
    shares = np.linalg.solve(np.eye(625) - chain.T + 1, np.ones(625))
    assert score.expected_reward == pytest.approx(shares @ game.reward(1, states), abs=1e-9)
    assert score.stag_probability == pytest.approx(
        shares @ game.caught(states).any(axis=1), abs=1e-9
    )
    assert evaluate(solve(endless, 0.5), endless, 0.5).reverse_kl == 0


def test_the_note_names_the_first_forbidden_step_and_not_one_after_it():
    q = np.array([[1.0, 0, 0], [0.5, 0, 0.5], [0, 1, 0]])
    problem = Problem(q, [2], math.inf, [Forbidden([0])], discount=0.9)
    assert "in [1] the policy" in evaluate(passive_policy(problem), problem, 1.0).note

"""Grading with uncontrolled agents, against dense tables."""

import numpy as np
import pytest
from backward_induction import random_chance
from enumeration import lams, seeds
from hypothesis import given, settings

import klcontrol
import policy_gradient
from comparisons import diagnose, evaluate, evaluate_log, floor, occupancy_of, policy_value
from klcontrol import StagHunt, solve
from klcontrol.environment import VectorStagHunt

GAME = StagHunt(map="H.h\n#S.\nh.H", horizon=3, cost="path", stags_wander=True)


def random_moves(tables, seed):
    """Moves (step, joint state, agent, move), and the log steps if the controlled follow them."""
    problem, states = tables.problem, tables.states
    passive = np.exp(problem.passive.log_moves(states))
    moves = passive * np.random.default_rng(seed).random((problem.horizon, *passive.shape))
    moves /= moves.sum(axis=-1, keepdims=True)
    steps = np.ones((problem.horizon, len(states), len(states)))
    for agent, matrix in enumerate(tables.matrices):
        rows = np.array([matrix[states[:, agent]]] * problem.horizon)
        if agent in problem.controlled:
            rows[rows > 0] = moves[:, :, agent][moves[:, :, agent] > 0]
        steps *= rows[:, :, states[:, agent]]
    with np.errstate(divide="ignore"):
        return moves, np.log(steps)


@settings(max_examples=25)
@given(seeds, lams)
def test_scores_values_and_occupancy_are_exact(seed, lam):
    tables = random_chance(seed, forbid=seed % 2)
    problem, (values, best) = tables.problem, tables.solve(lam)
    if values[0, tables.start] == -np.inf or not problem.controlled:
        return
    moves, steps = random_moves(tables, seed)

    def policy(t, states):
        return moves[t, tables.numbers(states)][:, problem.controlled]

    cost = lam * tables.divergence(steps, tables.log_q) - tables.mean(steps, tables.rewards)
    wanted = [cost / lam + values[0, tables.start], tables.divergence(best, steps), cost]
    remembering = klcontrol.history_policy(lambda t, paths: policy(t, paths[:, -1]))
    for form in [policy, remembering][: 1 + (problem.horizon * problem.n_agents < 7)]:
        for score in evaluate(form, problem, lam), diagnose(form, problem, lam).score:
            found = [score.reverse_kl, score.forward_kl, score.expected_cost]
            assert found == pytest.approx(wanted, rel=1e-7, abs=1e-7)
    assert policy_value(policy, problem, lam, 0, problem.starts) == pytest.approx(-cost)
    assert occupancy_of(policy, problem, lam).policy == pytest.approx(tables.marginals(steps))
    passive = np.array([tables.log_q] * problem.horizon)
    score = evaluate(klcontrol.passive_policy(problem), problem, lam)
    assert score.reverse_kl == pytest.approx(tables.divergence(passive, best), rel=1e-7, abs=1e-7)


def test_no_form_of_a_policy_steers_or_sees_chance():
    q, own = np.full((3, 3), 1 / 3), np.array([[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]])
    meetings = [klcontrol.TableReward([0, hunter], np.eye(3)) for hunter in (1, 2)]
    problem = klcontrol.Problem(q, [0, 1, 2], 4, meetings, uncontrolled=[0])
    steering, joint = np.vstack([[1, 0, 0], own]), np.outer(*own).ravel()

    def always(answer):
        return lambda t, states: np.array([answer] * len(states))

    forms = [
        *map(always, [own, steering, joint, np.outer(steering[0], joint).ravel()]),
        own[:, None].repeat(3, axis=1),
        np.broadcast_to(joint, (3, 3, 3, 9)),
        klcontrol.autoregressive_policy(lambda t, x, seen: np.array([own[seen.shape[1]]] * len(x))),
        klcontrol.mixture([always(own), always(steering)]),
    ]
    paths = klcontrol.passive_policy(problem).sample(30, rng=0)
    wanted = np.log(own[0, paths[:, 1:, 1]] * own[1, paths[:, 1:, 2]] / 3).sum(axis=1)
    for form in forms:
        assert klcontrol.as_policy(form, problem).log_prob(paths) == pytest.approx(wanted)
    chosen = klcontrol.as_policy(always([2, 1]), problem).marginals(0, [0, 1, 2])
    assert chosen == pytest.approx(np.array([q[0], [0, 0, 1], [0, 1, 0]]))


def test_sampled_scores_and_logs_agree_with_the_exact_one():
    own, n = np.array([[0.1, 0.1, 0.3, 0.1, 0.4], [0.3, 0.3, 0.1, 0.2, 0.1]]), 3000

    def policy(t, positions):
        return np.array([own] * len(positions))

    exact, sampled = (evaluate(policy, GAME, 0.5, exact=how, rng=0) for how in (True, False))
    env, rng = VectorStagHunt(GAME, n, record=True), np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(GAME.horizon):
        env.record_probabilities(policy(0, range(n)))
        env.step(np.stack([rng.choice(5, n, p=row) for row in own], axis=1))
    logged = evaluate_log(env, GAME, 0.5, rng=0)
    for score, names in (sampled, ["forward_kl", "expected_reward"]), (logged, []):
        for name in ["reverse_kl", "expected_cost", "stag_probability", *names]:
            gap = getattr(score, name) - getattr(exact, name)
            assert abs(gap) < 4 * getattr(score, f"{name}_se") < 0.3, name
    best = solve(GAME, 0.5)
    assert evaluate(best, GAME, 0.5).reverse_kl == pytest.approx(0, abs=1e-12)
    passive = klcontrol.passive_policy(GAME)
    value = policy_value(passive, GAME, 0.5, 0, GAME.to_positions(GAME.starts))
    assert value == pytest.approx(-evaluate(passive, GAME, 0.5).expected_cost)
    with pytest.raises(ValueError, match="may or may not count"):
        evaluate_log(best.sample(2, rng=0), GAME, 0.5, log_prob=[-9.0, -9.0])


def test_what_would_steer_the_stag_refuses():
    learned = policy_gradient.train(
        GAME.replace(stags_wander=False), 0.5, "ce", "distributed", 1, 8
    )
    for call in (
        lambda: learned.policy.for_problem(GAME),
        lambda: floor(GAME, 0.5, "independent"),
        lambda: policy_gradient.train(GAME, 0.5),
        lambda: evaluate(solve(GAME, 0.5), GAME, 0.5, reference="monte-carlo"),
    ):
        with pytest.raises(ValueError, match="cannot treat uncontrolled"):
            call()

    class Own(klcontrol.TrajectoryDistribution):
        problem, sample_states, log_prob_states = GAME, None, None

    with pytest.raises(ValueError, match="may steer the uncontrolled agents"):
        evaluate(Own(), GAME, 0.5)

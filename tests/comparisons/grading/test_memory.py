"""A policy that carries a memory through the rollout is scored as it plays."""

import numpy as np
import pytest
from enumeration import divergence, enumerate_game, greedy_label
from scipy.special import log_softmax

from comparisons import diagnose, evaluate, occupancy_of
from klcontrol import Forbidden, Policy, Problem, StagHunt
from klcontrol.policies.rollout import Decision

GAME = StagHunt(shape=(2, 3), horizon=3, hunters=[(0, 0), (1, 2)], stags=[(0, 2)], hares=[(1, 0)])
HABIT = 1.5


class Habitual(Policy):
    """Follows q, but adds ``HABIT`` to the logit of each agent's last move."""

    independent = True

    def __init__(self, problem):
        self.problem = problem

    def log_moves(self, t, states):
        raise AssertionError("asked without its memory")

    def advance(self, t, states, choose, memory):
        logits = self.problem.passive.log_moves(states)
        if memory is not None:
            logits = logits + HABIT * np.eye(self.problem.n_moves)[memory]
        log_probs = log_softmax(logits, axis=-1)
        moves = choose(log_probs, slice(None), slice(None))
        return Decision(moves, log_probs, moves)


def test_its_scores_agree_with_enumeration():
    everything = enumerate_game(GAME)
    moves, cells = everything.moves, everything.paths[:, :-1]
    targets = cells[..., None, :] + [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
    logits = np.where(((targets >= 0) & (targets < GAME.shape)).all(axis=-1), 0.0, -np.inf)
    logits[:, 1:] += HABIT * np.eye(5)[moves[:, :-1]]
    log_p = np.take_along_axis(log_softmax(logits, axis=-1), moves[..., None], -1).sum((1, 2, 3))
    log_best = everything.log_optimal(2.0)
    truth = {"reverse_kl": divergence(log_p, log_best), "forward_kl": divergence(log_best, log_p)}

    exact, sampled = (evaluate(Habitual(GAME), GAME, 2.0, exact=e, rng=0) for e in (None, False))
    assert (exact.exact, sampled.exact) == (True, False)
    assert exact.regime == greedy_label(GAME, everything, log_p)
    for name, value in truth.items():
        assert getattr(exact, name) == pytest.approx(value, abs=1e-9)
        assert abs(getattr(sampled, name) - value) < 4 * getattr(sampled, f"{name}_se") < 0.2
    assert occupancy_of(Habitual(GAME), GAME, 2.0).samples == 0
    parts = diagnose(Habitual(GAME), GAME, 2.0).by_time.sum()
    assert {name: parts[name] for name in truth} == pytest.approx(truth)


def test_its_way_into_a_forbidden_state_is_found():
    steps = sum(np.roll(np.eye(30), shift, axis=1) for shift in (-1, 0, 1)) / 3
    problem = Problem(steps, [0], 14, [Forbidden([14])])
    score = evaluate(Habitual(problem), problem, 1, samples=10, rng=0)
    assert score.reverse_kl == np.inf
    assert "to [14], which is forbidden" in score.note

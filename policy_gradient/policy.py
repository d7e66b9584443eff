"""Learned policies: a softmax over legal moves, with logits θ·φ."""

import math
from typing import Self

import numpy as np

from inference.arrays import Floats, Ints, read_only
from inference.logspace import log_softmax
from klcontrol.policy import Policy
from klcontrol.problem import Problem
from klcontrol.stag_hunt import StagHunt
from policy_gradient.features import FeatureSet, checked_game
from policy_gradient.terms import Terms


def options(features: FeatureSet, states: Ints) -> tuple[Terms, Floats, Ints]:
    game = features.game
    targets, log_q = game.moves(states)
    if features.independent:
        return features.terms(states), log_q, targets
    moves = np.indices((5,) * game.n_agents).reshape(game.n_agents, -1).T
    hunters = np.arange(game.n_agents)
    following = targets[:, hunters, moves]
    terms = features.terms(np.ascontiguousarray(following.reshape(-1, game.n_agents)))
    return terms, log_q[:, hunters, moves].sum(axis=-1), following


class LearnedPolicy(Policy):
    problem: StagHunt

    def __init__(self, features: FeatureSet, theta: Floats) -> None:
        self.features, self.problem = features, features.game
        self.independent = features.independent
        self.theta = read_only(theta)
        self._table = features.expand(theta)

    @property
    def weights(self) -> dict[str, Floats]:
        blocks = self.features.blocks
        ends = np.cumsum([math.prod(shape) for shape in blocks.values()])
        runs = np.split(self.theta, ends[:-1], axis=-1)
        return {
            name: run.reshape(*run.shape[:-1], *shape)
            for (name, shape), run in zip(blocks.items(), runs, strict=True)
        }

    def log_moves(self, t: int, states: Ints) -> Floats:
        terms, log_q, _ = options(self.features, np.array(states, np.int64, order="C"))
        return log_softmax(log_q + terms.sums(self._table).reshape(log_q.shape))

    def for_problem(self, problem: Problem) -> Self:
        features = type(self.features)(checked_game(problem), self.features.vision)
        if features.needs() != self.features.needs():
            raise ValueError("the policy does not fit this game")
        return type(self)(features, self.theta)

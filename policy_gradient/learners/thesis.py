"""The thesis's two learners: REINFORCE and cross-entropy.

A rollout τ has the return G = r(τ)/λ − log p(τ)/q(τ), which is −V/λ in the thesis. Both learners
start from θ ~ N(0, 2²) and repeat, a fixed number of times,

    θ ← θ + rate × Σ_τ weight(τ) ∇ log p(τ).

    reinforce   weight = (G + T log A) / Σ |G + T log A|, with A actions in the open
    ce          weight = exp G / Σ exp G

Under distributed control every hunter has a return and weights of its own, from its own moves and
rewards, and the hunters' steps add up.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from inference.support.arrays import Floats
from policy_gradient.features.base import N_MOVES, HuntFeatures, spread_rows
from policy_gradient.learners.base import Learner, Settings
from policy_gradient.rollouts.batch import BatchMeans, Rollouts, rollout_bytes
from policy_gradient.rollouts.weights import Weighting, weigh
from policy_gradient.tabulated.gradient import BYTES_PER_ENTRY, TabulatedGradient
from policy_gradient.tabulated.transitions import entry_bound

# Draws a batch from the policy θ, and returns the gradient and the batch's means.
Estimator: TypeAlias = Callable[[Floats, Generator], tuple[Floats, BatchMeans]]

MAX_TABLE_ENTRIES = 8_000_000  # over all games
_TABLE_ADVANTAGE = 6  # entries that a table fills in the time that ``Rollouts`` takes for an action


def is_tabulated(settings: Settings[HuntFeatures], features: HuntFeatures) -> bool:
    """Whether a table over all joint states is the quicker way to draw this game's rollouts."""
    game = features.game
    actions = N_MOVES * game.n_agents if features.independent else N_MOVES**game.n_agents
    met = settings.rollouts_each * game.horizon * actions
    room = MAX_TABLE_ENTRIES / len(settings.games)
    return (
        entry_bound(game) <= min(_TABLE_ADVANTAGE * met, room)
        and features.n_terms * features.size <= room
    )


def sampled_gradient(
    features: HuntFeatures, lam: float, n: int, weighting: Weighting, theta: Floats, rng: Generator
) -> tuple[Floats, BatchMeans]:
    """Σ weight × ∇ log p(τ), where ∇ log p of a move is its features less the expected ones."""
    batch, amounts = Rollouts(features, theta, lam, n, rng), np.zeros(features.n_terms)
    weights = sum((step.details.gains for step in batch.steps), np.zeros(1))
    weigh(weights, *weighting)
    for choices in (step.details for step in batch.steps):
        p = choices.probabilities
        taken = np.bincount(choices.taken.ravel(), weights.ravel(), p.size)
        expected = p * np.einsum("sa->s", taken.reshape(p.shape))[:, None]
        spread_rows(*choices.terms, taken - expected.ravel(), amounts)
    return features.contract(amounts), batch.means


class ThesisLearner(Learner[HuntFeatures]):
    """A step along the weighted score. Subclasses say how rollouts are weighted."""

    max_rate, default_spread = 1e6, 2.0  # the spread is the thesis's

    @cached_property
    def _estimators(self) -> list[Estimator]:
        return list(map(self._estimator, self.settings.games))

    def _estimator(self, features: HuntFeatures) -> Estimator:
        lam, n, weighting = self.settings.lam, self.settings.rollouts_each, self.weighting(features)
        if is_tabulated(self.settings, features):
            return TabulatedGradient(features, lam, n, weighting)
        return partial(sampled_gradient, features, lam, n, weighting)

    @abstractmethod
    def weighting(self, features: HuntFeatures) -> Weighting:
        """How returns become weights on this game."""

    def bytes_needed(self) -> float:
        n, tables, largest_batch = self.settings.rollouts_each, 0, 0.0
        for features in self.settings.games:
            game = features.game
            if is_tabulated(self.settings, features):
                tables += BYTES_PER_ENTRY * entry_bound(game)
                tables += 4 * n * (game.horizon + 10) * game.n_agents
            else:
                largest_batch = max(largest_batch, rollout_bytes(features, n))
        return tables + largest_batch

    def initial(self, rng: Generator) -> Floats:
        return rng.normal(0.0, self.settings.spread, self.settings.games[0].size)

    def step(self, rng: Generator, theta: Floats, iteration: int) -> tuple[Floats, BatchMeans]:
        if len(self._estimators) == 1:
            gradient, means = self._estimators[0](theta, rng)
        else:
            parts = [self._estimators[game](theta, rng) for game in self.settings.turn(iteration)]
            gradient, averaged = (np.mean(part, axis=0) for part in zip(*parts, strict=True))
            means = BatchMeans(*averaged)
        return theta + self.settings.rate * gradient, means


class Reinforce(ThesisLearner):
    """Descends the cost, and so KL(p‖p*). Its baseline makes every weight positive."""

    def weighting(self, features: HuntFeatures) -> Weighting:
        moves = features.game.horizon * (1 if features.independent else features.game.n_agents)
        return Weighting(exponential=False, baseline=moves * math.log(N_MOVES))


class CrossEntropy(ThesisLearner):
    """Descends KL(p*‖p), with importance weights."""

    def weighting(self, features: HuntFeatures) -> Weighting:
        return Weighting(exponential=True)

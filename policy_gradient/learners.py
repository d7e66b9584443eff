"""The shape of a learner, and the thesis's two: REINFORCE and cross-entropy.

A rollout τ has the return G = r(τ)/λ − log p(τ)/q(τ), which is −V/λ in the thesis. Both learners
start from θ ~ N(0, 2²) and repeat, a fixed number of times,

    θ ← θ + rate × Σ_τ weight(τ) ∇ log p(τ).

    reinforce   weight = (G + T log A) / Σ |G + T log A|, with A options in the open
    ce          weight = exp G / Σ exp G

Under distributed control every hunter has a return and weights of its own, from its own moves and
rewards, and the hunters' steps add up.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from inference.arrays import Floats
from inference.compiled import kernel
from inference.logspace import exp_in_place
from policy_gradient.arena import slot_bound
from policy_gradient.features import N_MOVES, FeatureSet
from policy_gradient.rollouts import Batch, Rollouts
from policy_gradient.tabulated import TabulatedRollouts

Sampler: TypeAlias = Callable[[Floats, np.random.Generator], Batch]

INITIAL_SPREAD = 2.0
ROLLOUTS_PER_GAME = 250  # fewer would bias weights that are normalised within a game
MAX_TABLE_SLOTS = 8_000_000  # over all games
_TABLE_ADVANTAGE = 6  # slots that a table fills in the time that ``Rollouts`` takes for one


@dataclass(frozen=True)
class Course:
    """What a learner is asked to do: the games, as feature sets, and the budget."""

    games: Sequence[FeatureSet]
    lam: float
    iterations: int
    rollouts: int
    rate: float

    @property
    def games_at_once(self) -> int:
        """How many games share an iteration's rollouts. Every game gets its turn."""
        count = len(self.games)
        return min(count, max(self.rollouts // ROLLOUTS_PER_GAME, -(-count // self.iterations)))

    @property
    def rollouts_each(self) -> int:
        """The rollouts that a game gets on its turn."""
        return self.rollouts // self.games_at_once

    def turn(self, iteration: int) -> Sequence[int]:
        """The games that this iteration plays."""
        at_once, count = self.games_at_once, len(self.games)
        return [(iteration * at_once + k) % count for k in range(at_once)]


class Learner(ABC):
    """A step takes randomness and θ, and returns the next θ and the batch's means."""

    def __init__(self, course: Course) -> None:
        self.course = course

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Floats:
        """The θ to start from."""

    @abstractmethod
    def step(
        self, rng: np.random.Generator, theta: Floats, iteration: int
    ) -> tuple[Floats, Floats]:
        """Draw one iteration's rollouts, and learn from them."""


def is_tabulated(course: Course, features: FeatureSet) -> bool:
    """Whether a table over all joint states is the quicker way to draw this game's rollouts."""
    game = features.game
    options = N_MOVES * game.n_agents if features.independent else N_MOVES**game.n_agents
    met = course.rollouts_each * game.horizon * options
    return slot_bound(game) <= min(_TABLE_ADVANTAGE * met, MAX_TABLE_SLOTS / len(course.games))


def _sampler(course: Course, features: FeatureSet) -> Sampler:
    lam, n, horizon = course.lam, course.rollouts_each, features.game.horizon
    if is_tabulated(course, features):
        return TabulatedRollouts(features, lam, n).draw
    return lambda theta, rng: Rollouts(features, [features.expand(theta)] * horizon, lam, n, rng)


class ThesisLearner(Learner):
    """A step along the weighted score. Subclasses say how rollouts are weighted."""

    def __init__(self, course: Course) -> None:
        super().__init__(course)
        self._samplers = [_sampler(course, features) for features in course.games]

    @abstractmethod
    def weights(self, returns: Floats, features: FeatureSet) -> Floats:
        """Turn returns (chooser, rollout) into weights."""

    def initial(self, rng: np.random.Generator) -> Floats:
        return rng.normal(0.0, INITIAL_SPREAD, self.course.games[0].size)

    def step(
        self, rng: np.random.Generator, theta: Floats, iteration: int
    ) -> tuple[Floats, Floats]:
        course = self.course
        if len(course.games) == 1:
            gradient, means = self._gradient(rng, theta, 0)
        else:
            parts = [self._gradient(rng, theta, game) for game in course.turn(iteration)]
            gradient, means = (np.mean(part, axis=0) for part in zip(*parts, strict=True))
        return theta + course.rate * gradient, means

    def _gradient(
        self, rng: np.random.Generator, theta: Floats, game: int
    ) -> tuple[Floats, Floats]:
        batch = self._samplers[game](theta, rng)
        return batch.score(self.weights(batch.returns, self.course.games[game])), batch.means


class Reinforce(ThesisLearner):
    """Descends the cost, and so KL(p‖p*). Its baseline makes every weight positive."""

    def weights(self, returns: Floats, features: FeatureSet) -> Floats:
        moves = features.game.horizon * features.game.n_agents / len(returns)
        weights = returns + moves * math.log(N_MOVES)
        _normalise(weights, False)
        return weights


class CrossEntropy(ThesisLearner):
    """Descends KL(p*‖p), with importance weights."""

    def weights(self, returns: Floats, features: FeatureSet) -> Floats:
        weights: Floats = returns - returns.max(axis=1, keepdims=True)
        _normalise(weights, True)
        return weights


@kernel
def _normalise(weights: Floats, exponentiate: bool) -> None:
    for chooser in range(len(weights)):
        row = weights[chooser]
        if exponentiate:
            exp_in_place(row, len(row))
        total = 0.0
        for i in range(len(row)):
            total += abs(row[i])
        if total > 0.0:
            for i in range(len(row)):
                row[i] /= total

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

from inference.support.arrays import Floats
from policy_gradient.features.thesis import N_MOVES, FeatureSet
from policy_gradient.learners.rollouts import Rollouts
from policy_gradient.learners.weighting import Weighting
from policy_gradient.tabulated.arena import slot_bound
from policy_gradient.tabulated.gradient import TabulatedGradient

# Draws a batch from the policy θ, and returns the gradient and the batch's means.
Estimator: TypeAlias = Callable[[Floats, np.random.Generator], tuple[Floats, Floats]]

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
    spread: float = INITIAL_SPREAD  # of the first θ of the thesis's learners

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
    room = MAX_TABLE_SLOTS / len(course.games)
    return (
        slot_bound(game) <= min(_TABLE_ADVANTAGE * met, room)
        and features.n_terms * features.size <= room
    )


def estimator(course: Course, features: FeatureSet, weighting: Weighting) -> Estimator:
    """Return the quicker way to estimate the gradient on one game."""
    lam, n = course.lam, course.rollouts_each
    if is_tabulated(course, features):
        return TabulatedGradient(features, lam, n, weighting)

    def estimate(theta: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        batch = Rollouts(features, features.tables(theta), lam, n, rng)
        return batch.gradient(weighting), batch.means

    return estimate


class ThesisLearner(Learner):
    """A step along the weighted score. Subclasses say how rollouts are weighted."""

    def __init__(self, course: Course) -> None:
        super().__init__(course)
        self._estimators = [estimator(course, game, self.weighting(game)) for game in course.games]

    @abstractmethod
    def weighting(self, features: FeatureSet) -> Weighting:
        """How returns become weights on this game."""

    def initial(self, rng: np.random.Generator) -> Floats:
        return rng.normal(0.0, self.course.spread, self.course.games[0].size)

    def step(
        self, rng: np.random.Generator, theta: Floats, iteration: int
    ) -> tuple[Floats, Floats]:
        if len(self._estimators) == 1:
            gradient, means = self._estimators[0](theta, rng)
        else:
            parts = [self._estimators[game](theta, rng) for game in self.course.turn(iteration)]
            gradient, means = (np.mean(part, axis=0) for part in zip(*parts, strict=True))
        return theta + self.course.rate * gradient, means


class Reinforce(ThesisLearner):
    """Descends the cost, and so KL(p‖p*). Its baseline makes every weight positive."""

    def weighting(self, features: FeatureSet) -> Weighting:
        moves = features.game.horizon * (1 if features.independent else features.game.n_agents)
        return Weighting(exponential=False, baseline=moves * math.log(N_MOVES))


class CrossEntropy(ThesisLearner):
    """Descends KL(p*‖p), with importance weights."""

    def weighting(self, features: FeatureSet) -> Weighting:
        return Weighting(exponential=True)

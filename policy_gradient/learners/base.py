"""The shape of a learner, and what it is asked to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from numpy.random import Generator

from inference.support.arrays import Floats
from policy_gradient.features.base import Parametrisation
from policy_gradient.rollouts.batch import BatchMeans

ROLLOUTS_PER_GAME = 250  # fewer would bias weights that are normalised within a game
_Features = TypeVar("_Features", bound=Parametrisation)


@dataclass(frozen=True)
class Settings(Generic[_Features]):
    """What a learner is asked to do: the games, as feature sets, and the budget."""

    games: Sequence[_Features]
    lam: float
    iterations: int
    rollouts: int
    rate: float
    spread: float = 0.0  # the standard deviation of the first θ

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


@dataclass
class Learner(ABC, Generic[_Features]):
    """A step takes randomness and θ, and returns the next θ and the batch's means."""

    settings: Settings[_Features]
    max_rate: ClassVar[float]
    default_spread: ClassVar[float] = 0.0  # 0 if it has no random start

    @abstractmethod
    def bytes_needed(self) -> float:
        """A generous estimate of the memory that a step takes, beside that of θ."""

    @abstractmethod
    def initial(self, rng: Generator) -> Floats:
        """The θ to start from. It is called once, before the first step."""

    @abstractmethod
    def step(self, rng: Generator, theta: Floats, iteration: int) -> tuple[Floats, BatchMeans]:
        """Draw one iteration's rollouts, and learn from them."""

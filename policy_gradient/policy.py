"""Learned policies: a softmax over the legal moves, with logits θ·φ."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints, batches, read_only
from inference.support.logspace import log_softmax
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.actions import actions_in
from policy_gradient.features.base import FeatureSet
from policy_gradient.storage import read_policy, write_policy

MAX_WEIGHT = 1e100  # so that no sum of them overflows


class LearnedPolicy(Policy):
    """A policy from ``train`` or ``load_policy``.

    Attributes
    ----------
    theta
        The weights: (feature,), or for the ``natural`` learner (time, feature).
    trained_with
        The settings that ``train`` was given.
    """

    problem: StagHunt

    def __init__(
        self, features: FeatureSet, theta: ArrayLike, trained_with: Mapping[str, Any] | None = None
    ) -> None:
        weights = np.array(theta, np.float64, order="C")
        if weights.shape[features.timed :] != (features.size,) or not weights.size:
            wanted = f"(time, {features.size})" if features.timed else f"({features.size},)"
            raise ValueError(f"theta must have shape {wanted}, got {weights.shape}")
        if not (abs(weights) <= MAX_WEIGHT).all():
            raise ValueError(f"theta holds NaN, or a weight beyond ±{MAX_WEIGHT:g}")
        self.features, self.problem, self._theta = features, features.game, weights
        self.independent = features.independent
        self.trained_with = MappingProxyType(dict(trained_with or {}))

    @property
    def theta(self) -> Floats:
        return read_only(self._theta)

    @property
    def control(self) -> str:
        """``"centralized"`` or ``"distributed"``."""
        return "distributed" if self.independent else "centralized"

    @property
    def weights(self) -> dict[str, Floats]:
        """``theta`` cut into its named blocks, each in the shape of what it describes."""
        return self.features.split(self.theta)

    @cached_property
    def _tables(self) -> list[Floats]:
        return self.features.tables(self._theta)

    def log_moves(self, t: int, states: Ints) -> Floats:
        shape = (self.problem.n_agents, self.problem.n_moves) if self.independent else ()
        log_probs = np.empty((len(states), *(shape or [self.table_width])))
        # An action's terms take far more room than its probability.
        for rows in batches(len(states), 32 * self.table_width):
            actions = actions_in(self.features, np.array(states[rows], np.int64, order="C"))
            log_probs[rows] = log_softmax(actions.logits(self._tables[t])).reshape(
                -1, *log_probs.shape[1:]
            )
        return log_probs

    def for_problem(self, problem: Problem) -> Self:
        """Return the policy as it plays ``problem``. A distributed one plays any stag hunt."""
        if problem is self.problem:
            return self
        return type(self)(self.features.on(problem), self._theta, self.trained_with)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy for ``load_policy``. The file is replaced whole, or left as it was."""
        write_policy(path, self.features, self._theta, self.trained_with)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.features, self._theta, dict(self.trained_with))

    def __repr__(self) -> str:
        method = self.trained_with.get("method", self.features.name)
        size = f"{self._theta.size:,} weights"
        return f"LearnedPolicy({self.control} {method}, {size}, {self.problem!r})"


def load_policy(path: str | PathLike[str], game: StagHunt | None = None) -> LearnedPolicy:
    """Load a policy that ``policy.save`` wrote. No code in the file is run.

    Parameters
    ----------
    game
        The game to play, if not the one that the policy was saved with. A game that the policy
        does not fit is refused.
    """
    policy = read_policy(path, LearnedPolicy)
    return policy if game is None else policy.for_problem(game)

"""Learned policies: what all have in common, and the Markov ones, with logits log q + θ·φ."""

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
from klcontrol.policies.protocol import Policy, TrajectoryDistribution
from policy_gradient import files
from policy_gradient.features.actions import actions_in
from policy_gradient.features.base import FeatureSet, HuntFeatures, Parametrisation

MAX_WEIGHT = 1e100  # so that no sum of them overflows


class Learned(TrajectoryDistribution):
    """What ``train`` and ``load_policy`` return.

    Attributes
    ----------
    theta
        The weights: (feature,), or (time, feature) if each step has its own.
    trained_with
        The settings that ``train`` was given.
    """

    def __init__(
        self,
        features: Parametrisation,
        theta: ArrayLike,
        trained_with: Mapping[str, Any] | None = None,
    ) -> None:
        weights = np.array(theta, np.float64, order="C")
        if weights.shape[features.timed :] != (features.size,) or 0 in weights.shape[:-1]:
            wanted = f"(time, {features.size})" if features.timed else f"({features.size},)"
            raise ValueError(f"theta must have shape {wanted}, got {weights.shape}")
        if not (abs(weights) <= MAX_WEIGHT).all():
            raise ValueError(f"theta holds NaN, or a weight beyond ±{MAX_WEIGHT:g}")
        self.features, self.problem, self._theta = features, features.game, weights
        self.trained_with = MappingProxyType(dict(trained_with or {}))

    @property
    def theta(self) -> Floats:
        return read_only(self._theta)

    @property
    def control(self) -> str:
        """``"centralized"`` or ``"distributed"``."""
        return "distributed" if self.features.independent else "centralized"

    @property
    def weights(self) -> dict[str, Floats]:
        """``theta`` cut into its named blocks, each in the shape of what it describes."""
        return self.features.split(self.theta)

    def for_problem(self, problem: Problem) -> Self:
        """Return the policy as it plays ``problem``, or say why it does not fit."""
        own = super().for_problem(problem).problem
        # A file keeps its problem without the way in which that shows its positions.
        if type(own) is not type(problem) and own.stored_form() == problem.stored_form():
            features = type(self.features)(problem, self.features.vision)
            return type(self)(features, self._theta, self.trained_with)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the policy for ``load_policy``. The file is replaced whole, or left as it was."""
        header = {
            "features": self.features.name,
            "vision": self.features.vision,
            "blocks": list(self.features.blocks.items()),
            "trained_with": dict(self.trained_with),
        }
        files.write(path, header, self.problem, self._theta)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.features, self._theta, dict(self.trained_with))

    def __repr__(self) -> str:
        method = self.trained_with.get("method", self.features.name)
        size = f"{self._theta.size:,} weights"
        return f"{type(self).__name__}({self.control} {method}, {size}, {self.problem!r})"


class LearnedPolicy(Learned, Policy):
    """A Markov policy from ``train`` or ``load_policy``.

    Attributes
    ----------
    theta
        The weights: (feature,), or (time, feature) if each step has its own.
    trained_with
        The settings that ``train`` was given.
    """

    features: FeatureSet

    @cached_property
    def independent(self) -> bool:  # type: ignore[override]
        return self.features.independent

    @cached_property
    def _table(self) -> Floats:
        return self.features.expand(self._theta)

    def log_moves(self, t: int, states: Ints) -> Floats:
        features = self.features
        table = self._table[features.row(self._theta, t)] if features.timed else self._table
        shape = (self.problem.n_agents, self.problem.n_moves) if self.independent else ()
        log_probs = np.empty((len(states), *(shape or [self.table_width])))
        # An action's terms take far more room than its probability.
        for rows in batches(len(states), 32 * self.table_width):
            actions = actions_in(features, t, np.array(states[rows], np.int64, order="C"))
            log_probs[rows] = log_softmax(actions.logits(table)).reshape(-1, *log_probs.shape[1:])
        return log_probs

    def for_problem(self, problem: Problem) -> Self:
        """Return the policy as it plays ``problem``. A distributed one plays any stag hunt."""
        if problem is self.problem or not isinstance(self.features, HuntFeatures):
            return super().for_problem(problem)
        return type(self)(self.features.on(problem), self._theta, self.trained_with)

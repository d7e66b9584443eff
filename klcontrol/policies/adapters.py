"""``as_policy``: whatever a user has for a policy, as a distribution over trajectories."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.policies.users.callables import CallablePolicy
from klcontrol.policies.users.checks import SUM_TOLERANCE as SUM_TOLERANCE
from klcontrol.policies.users.checks import merge_blocked as merge_blocked
from klcontrol.policies.users.outputs import Scale, scale_of
from klcontrol.policies.users.outputs import move_names as move_names
from klcontrol.policies.users.outputs import plain_numbers as plain_numbers
from klcontrol.policies.users.tables import tabulated


class Unbound(ABC):
    """A policy that has no problem yet. It gets one when it is scored, or from ``as_policy``."""

    @abstractmethod
    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        """Play ``problem``. ``scale`` holds unless the policy was made with one of its own."""


def as_policy(
    policy: Any, problem: Problem, log: bool = False, *, logits: bool = False
) -> TrajectoryDistribution:
    """Return anything that stands for a policy as a distribution over the problem's trajectories.

    Parameters
    ----------
    policy
        A built-in policy; a solution or a fit, for its ``policy``; a callable
        ``policy(t, positions)``; or an array. With ``cell`` for the axes of one agent's state, an
        array is (M, cell, move), (cell × M, M, move) or (cell × M, move ** M), with or without
        a leading time axis. It may be empty in states that the policy never reaches. A callable
        is refused if its answer depends on chance, on earlier calls or on the rest of the batch.
    log, logits
        Whether a callable or an array gives log-probabilities, or logits: those plus any constant
        for each row. A distribution object and whole-number moves need neither.
    """
    return adapted(policy, checked_problem(problem), log, logits=logits, vet=True)


def adapted(
    policy: Any, problem: Problem, log: bool, *, logits: bool = False, vet: bool
) -> TrajectoryDistribution:
    """``as_policy``. Without ``vet``, a callable is taken to repeat itself, as it did before."""
    inner = getattr(policy, "policy", None)
    policy = inner if isinstance(inner, TrajectoryDistribution) else policy
    if isinstance(policy, TrajectoryDistribution):
        return policy.for_problem(problem)
    if hasattr(policy, "for_problem"):  # an ``observation_policy`` without a game of its own
        policy = policy.for_problem(problem)
    scale = scale_of(log, logits)
    if isinstance(policy, Unbound):
        return policy.bind(problem, scale, vet)
    if callable(policy):
        return CallablePolicy(policy, problem, scale, vet)
    is_table = np.iterable(policy) or hasattr(policy, "shape") or hasattr(policy, "__array__")
    if not is_table or isinstance(policy, str | Mapping):
        raise ValueError(
            f"a policy is a callable, a table of numbers or a built-in policy, got {policy!r:.80}"
        )
    states = problem.nodes or range(problem.state_shape[-1])
    table = plain_numbers(policy, "the policy table", move_names(problem), states)
    return tabulated(table, problem, scale)

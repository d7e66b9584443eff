"""``as_policy``: whatever a user has for a policy, as a distribution over trajectories."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from klcontrol.model.problem import Problem, checked_problem
from klcontrol.policies.endless import AnyEndless, EndlessPolicy, first_step
from klcontrol.policies.protocol import TrajectoryDistribution
from klcontrol.policies.users.callables import CallablePolicy, FunctionPolicy
from klcontrol.policies.users.outputs import Scale, move_names, plain_numbers, scale_of
from klcontrol.policies.users.tables import tabulated


class Unbound(ABC):
    """A policy that has no problem yet. It gets one when it is scored, or from ``as_policy``."""

    needs_horizon: str | None = None  # why it cannot play an endless problem

    @abstractmethod
    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        """Play ``problem``. ``scale`` holds unless the policy was made with one of its own."""


def declared(log: bool, logits: bool) -> Scale | None:
    """The scale that an adapter's flags give it, if any."""
    return scale_of(log, logits) if log or logits else None


class UnboundFunction(Unbound):
    """A user's function, and the ``kind`` of policy that its ``adapter`` makes of it."""

    def __init__(
        self, adapter: str, kind: type[FunctionPolicy], f: Callable[..., Any], scale: Scale | None
    ) -> None:
        if not callable(f) or isinstance(f, TrajectoryDistribution):
            raise ValueError(f"{adapter} takes a function, got {f!r:.80}")
        self._adapter, self._kind, self._function, self._scale = adapter, kind, f, scale
        self.__name__ = getattr(f, "__name__", type(f).__name__)

    def bind(self, problem: Problem, scale: Scale, vet: bool) -> TrajectoryDistribution:
        return self._kind(self._function, problem, self._scale or scale, vet)

    def __repr__(self) -> str:
        return f"{self._adapter}({self.__name__})"


def as_policy(
    policy: Any, problem: Problem, log: bool = False, *, logits: bool = False
) -> TrajectoryDistribution:
    """Return anything that stands for a policy as a distribution over the problem's trajectories.

    Parameters
    ----------
    policy
        A built-in policy; a solution or a fit, for its ``policy``; what ``history_policy``,
        ``autoregressive_policy`` or ``mixture`` returns; a callable ``policy(t, positions)``; or an
        array. With ``cell`` for the axes of one agent's state, an array is (M, cell, move),
        (cell × M, M, move) or (cell × M, move ** M), with or without a leading time axis. It may be
        empty in states that the policy never reaches. A callable is refused if its answer depends
        on chance, on earlier calls or on the rest of the batch. Moves may be given for the
        controlled agents alone; the others follow q, whatever is said of them.
    log, logits
        Whether a callable or an array gives log-probabilities, or logits: those plus any constant
        for each row. A distribution object and whole-number moves need neither.
    """
    problem = checked_problem(problem, endless=True, uncontrolled=True)
    return adapted(policy, problem, log, logits=logits, vet=True)


def adapted(
    policy: Any, problem: Problem, log: bool, *, logits: bool = False, vet: bool
) -> TrajectoryDistribution:
    """``as_policy``. Without ``vet``, a callable is taken to repeat itself, as it did before."""
    inner = getattr(policy, "policy", None)
    policy = inner if isinstance(inner, TrajectoryDistribution) else policy
    if isinstance(policy, TrajectoryDistribution):
        played = policy.for_problem(problem)
        if problem.uncontrolled and not (problem.endless or played.heeds_chance):
            raise ValueError(
                f"a {type(played).__name__} may steer the uncontrolled agents; give its moves as a "
                "function of (t, positions), or by history_policy"
            )
        ready = isinstance(played, EndlessPolicy) and played.problem == problem
        return played if ready or not problem.endless else AnyEndless(played, problem)
    scale = scale_of(log, logits)
    if problem.endless:
        if isinstance(policy, Unbound) and policy.needs_horizon:
            raise ValueError(policy.needs_horizon)
        return AnyEndless(_read(policy, first_step(problem), scale, vet, timed=False), problem)
    return _read(policy, problem, scale, vet, timed=True)


def _read(
    policy: Any, problem: Problem, scale: Scale, vet: bool, timed: bool
) -> TrajectoryDistribution:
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
    return tabulated(table, problem, scale, timed)

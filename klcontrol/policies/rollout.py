"""The one rollout: a batch of episodes, with whatever the policy remembers carried along."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from inference.support.arrays import Ints
from klcontrol.model.problem import Problem

_Details = TypeVar("_Details")


class Decision(NamedTuple, Generic[_Details]):
    """The moves (episode, agent), what the caller wants to know of them, and the next memory."""

    moves: Ints
    details: _Details
    memory: Any = None


class Transition(NamedTuple, Generic[_Details]):
    """The step at time ``t`` of every episode."""

    t: int
    states: Ints
    moves: Ints
    next_states: Ints
    details: _Details


def roll_out(
    problem: Problem,
    n: int,
    act: Callable[[int, Ints, Any], Decision[_Details]],
    memory: Any = None,
    now: int = 0,
    starts: Ints | None = None,
) -> Iterator[Transition[_Details]]:
    """Play ``n`` episodes by ``act(t, states, memory)``, from ``starts`` (n, agent) at ``now``."""
    states = np.tile(problem.starts, (n, 1)) if starts is None else starts
    for t in range(now, problem.horizon):
        moves, details, memory = act(t, states, memory)
        next_states = problem.passive.step(states, moves)
        yield Transition(t, states, moves, next_states, details)
        states = next_states


def paths_of(transitions: Iterable[Transition[Any]]) -> Ints:
    """Run a rollout to its end, and return its paths (episode, T+1, agent)."""
    first = next(steps := iter(transitions))
    return np.stack([first.states, first.next_states, *(s.next_states for s in steps)], axis=1)

"""The kinds of reward that a ``Problem`` is made of.

In each, ``times`` lists the steps that are scored, from 1 to the horizon; -1 is the last step,
and the default is every step. ``agents`` defaults to all. States are numbers, or node names where
the dynamics are a networkx graph. A Series or DataFrame is read by its labels: states, and steps on
the time axis. A reward keeps its own copy of what it is given.

A new kind is a subclass of ``Reward`` that lays itself out as the terms of ``Terms``.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set, ValuesView
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats
from inference.support.inputs import as_dict, as_floats, is_labelled, listed
from klcontrol.model.terms import Terms


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        flat = not value or isinstance(value[0], int | float | Real)
        return value[:] if flat else type(value)(map(_copied, value))
    if isinstance(value, Iterator | ValuesView | Set) and not isinstance(value, set | frozenset):
        return list(map(_copied, value))
    if isinstance(value, Hashable):  # a node may be equal only to itself
        return value
    return value.copy() if hasattr(value, "copy") else deepcopy(value)


class Reward(ABC):
    """A kind of reward."""

    @abstractmethod
    def lay_out(self, terms: Terms) -> None:
        """Add the terms that this reward is made of."""

    def __post_init__(self) -> None:
        # A buffer may be refilled, or an iterator used up, before a problem reads the reward.
        for name, value in vars(self).items():
            if value is not None and type(value) not in (int, float, bool):
                object.__setattr__(self, name, _copied(value))


@dataclass(frozen=True, eq=False)
class StateReward(Reward):
    """Pays each agent by its own state.

    ``values`` is ``{state: reward}``, an array (state,), or an array (time, state) with a row for
    each of ``times``.
    """

    values: Mapping[Any, float] | ArrayLike
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        name, values = "a StateReward's values", self.values
        if _is_keyed(values):
            values = terms.by_state(name, *_keys_and_numbers(name, values, "state"), self.agents)
        terms.add_own(name, values, self.agents, self.times)


def _keys_and_numbers(name: str, values: Any, key: str) -> tuple[list[Any], Floats]:
    given = as_dict(name, values)
    if (paid := as_floats(name, list(given.values()))).ndim != 1:
        raise ValueError(f"{name} must give each {key} one number")
    return list(given), paid


def _is_keyed(values: Any) -> bool:
    """Whether these are ``{key: reward}``. SciPy's DOK matrices are mappings too."""
    return (isinstance(values, Mapping) and not hasattr(values, "toarray")) or (
        is_labelled(values) and values.ndim == 1
    )


@dataclass(frozen=True, eq=False)
class Forbidden(Reward):
    """States that the agents must not be in: a reward of -inf."""

    states: Sequence[Hashable]
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        name = "Forbidden's states"
        states = listed(name, self.states, ordered=False)
        values = terms.by_state(name, states, -np.inf, self.agents)
        terms.add_own(name, values, self.agents, self.times)


@dataclass(frozen=True, eq=False)
class QuorumReward(Reward):
    """Pays ``reward`` when at least ``quorum`` of the agents are in ``state``.

    ``reward`` is a number, or one for each of ``times``. With ``each``, it is paid once for every
    agent that is there.
    """

    state: Hashable
    reward: float | Sequence[float]
    _: KW_ONLY
    quorum: int = 2
    each: bool = False
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        rule = self.state, self.reward, self.quorum, self.each
        terms.add_quorum("a QuorumReward", *rule, self.agents, self.times)


@dataclass(frozen=True, eq=False)
class TableReward(Reward):
    """Pays by the joint state of a few agents; -inf forbids that joint state.

    ``table`` has an axis for each of ``agents``, and may have a leading one for ``times``.
    """

    agents: Sequence[int]
    table: ArrayLike
    _: KW_ONLY
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        terms.add_table("a TableReward's table", self.table, self.agents, self.times)


@dataclass(frozen=True, eq=False)
class MoveReward(Reward):
    """Pays each agent for going from one state to the next; -inf forbids that move.

    ``matrix`` is ``{(state, next state): reward}``, or a dense or sparse matrix or a DataFrame with
    a row for each state and a column for each next state. An array may have a leading axis for
    ``times``. A move counts at the time of its arrival, and pays in the given direction only.
    """

    matrix: Mapping[Any, float] | ArrayLike
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        name, matrix = "a MoveReward's matrix", self.matrix
        if _is_keyed(matrix):
            matrix = terms.by_move(name, *_keys_and_numbers(name, matrix, "move"), self.agents)
        terms.add_moves(name, matrix, self.agents, self.times)


@dataclass(frozen=True, eq=False)
class NoCollisions(Reward):
    """Forbids any two of the agents to be in one state: a reward of -inf.

    With ``swaps``, they must not exchange states in one step either. An agent may still enter a
    state as another leaves it, and agents may start together.
    """

    swaps: bool = True
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None

    def lay_out(self, terms: Terms) -> None:
        terms.add_separation(self.swaps, self.agents, self.times)

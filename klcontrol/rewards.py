"""The kinds of reward that a ``Problem`` is made of.

In each, ``times`` lists the steps that are scored, from 1 to the horizon; -1 is the last step,
and the default is every step. ``agents`` defaults to all. States are numbers, or node names where
the dynamics are a networkx graph.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class StateReward:
    """Pays each agent by its own state.

    ``values`` is ``{state: reward}``, an array (state,), or an array (time, state) with a row for
    each of ``times``.
    """

    values: Mapping[Any, float] | ArrayLike
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class Forbidden:
    """States that the agents must not be in: a reward of -inf."""

    states: Sequence[Hashable]
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class QuorumReward:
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


@dataclass(frozen=True, eq=False)
class TableReward:
    """Pays by the joint state of a few agents; -inf forbids that joint state.

    ``table`` has an axis for each of ``agents``, and may have a leading one for ``times``.
    """

    agents: Sequence[int]
    table: ArrayLike
    _: KW_ONLY
    times: Sequence[int] | None = None


Reward: TypeAlias = StateReward | Forbidden | QuorumReward | TableReward

"""The kinds of reward that a ``Problem`` is made of.

In each, ``times`` lists the steps that are scored, from 1 to the horizon; -1 is the last step,
and the default is every step. ``agents`` defaults to all. States are numbers, or node names where
the dynamics are a networkx graph. A Series or DataFrame is read by its labels: states, and steps on
the time axis. A reward keeps its own copy of what it is given.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set, ValuesView
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, TypeAlias

from numpy.typing import ArrayLike


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        flat = not value or isinstance(value[0], int | float | Real)
        return value[:] if flat else type(value)(map(_copied, value))
    if isinstance(value, Iterator | ValuesView | Set) and not isinstance(value, set | frozenset):
        return list(map(_copied, value))
    if isinstance(value, Hashable):  # a node may be equal only to itself
        return value
    return value.copy() if hasattr(value, "copy") else deepcopy(value)


class _OwnsItsArguments:
    """A buffer may be refilled, or an iterator used up, before a problem reads the reward."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and type(value) not in (int, float, bool):
                object.__setattr__(self, name, _copied(value))


@dataclass(frozen=True, eq=False)
class StateReward(_OwnsItsArguments):
    """Pays each agent by its own state.

    ``values`` is ``{state: reward}``, an array (state,), or an array (time, state) with a row for
    each of ``times``.
    """

    values: Mapping[Any, float] | ArrayLike
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class Forbidden(_OwnsItsArguments):
    """States that the agents must not be in: a reward of -inf."""

    states: Sequence[Hashable]
    _: KW_ONLY
    agents: Sequence[int] | None = None
    times: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class QuorumReward(_OwnsItsArguments):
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
class TableReward(_OwnsItsArguments):
    """Pays by the joint state of a few agents; -inf forbids that joint state.

    ``table`` has an axis for each of ``agents``, and may have a leading one for ``times``.
    """

    agents: Sequence[int]
    table: ArrayLike
    _: KW_ONLY
    times: Sequence[int] | None = None


Reward: TypeAlias = StateReward | Forbidden | QuorumReward | TableReward

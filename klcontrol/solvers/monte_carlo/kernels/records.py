"""What the kernels read: the network of visits, and its weights at one temperature.

A *visit* is a time and a state in which some tie looks at an agent. Each agent also has one for its
start, and one past the horizon. The times that have visits are numbered as *stages*. An *arc* leads
from a visit to the agent's next, and stands for all the ways there; agents of one kind share that
sum, a *leg*. A *spot* is a stage and a state in which a quorum of two or more earns something.

A *particle* is (agent, stage): the arc by which the agent arrives at that stage, or ``NO_VISIT``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Floats, Ints
from inference.support.compiled import plain_int, subkernel

Records: TypeAlias = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

IN, OUT = plain_int(1), plain_int(-1)  # numba would compile a subkernel anew for each literal
NO_VISIT, FREE = -1, -2  # besides a visit, what an agent can be pinned to at a stage
NEGLIGIBLE = -37.0  # a term this far below the largest, in nats, leaves a sum of doubles as it is

# Sums are first tried in plain doubles. A weight beyond e^±PLAIN_RANGE is NaN there, and a sum that
# it spoils is done again in logarithms.
PLAIN_RANGE = 330.0


def plain(log_weights: Floats) -> Floats:
    """The weights, or NaN where the product of two could leave the range of doubles."""
    beyond = (abs(log_weights) > PLAIN_RANGE) & (log_weights > -np.inf)
    return np.exp(np.where(beyond, np.nan, log_weights))


def _record(whole: str, real: str = "") -> np.dtype[Any]:
    fields = [(name, "f8") for name in real.split()] + [(name, "i4") for name in whole.split()]
    return np.dtype(fields, align=True)


# The seats of a visit or an arc, and a visit's arcs, end where those of the next begin.
VISIT = _record("stage state entry spot first_arc first_seat seats_on_arcs")
ARC = _record("source target leg first_seat")
# A count pays ``reward`` from ``size`` heads on. A table has ``size`` members, and ``first_value``.
TIE = _record("size each stage spot first_member first_value", "reward")
MEMBER = _record("agent stride")
# Log weights of the paths to a visit, without and with what it earns, and of those from it on.
MARK = _record("first_arc", "ahead through behind gain extra plain")
# A spot where a crew may pledge to meet.
PLEDGE = _record("spot stage forced chosen", "synergy weight enter leave through plain")


class Graph(NamedTuple):
    visits: Records
    arcs: Records  # by target, then source
    seats: Ints  # the tie of each
    ties: Records
    members: Records  # of each tie, from its ``first_member`` on
    values: Floats  # of all tables
    first: Ints  # (agent, stage + 1): where the visits of each stage begin
    at_spot: Ints  # (agent, spot): the visit there, or -1
    kind: Ints  # (agent,)
    foci: Ints  # ties, as often as moves are to centre on them
    posts: Ints  # the ties that have a spot at the last stage with any


class Level(NamedTuple):
    """The target q exp(beta × reward - penalty × broken constraints + guide)."""

    beta: float
    penalty: float
    legs: Floats  # log weights
    alone: Records  # each visit's ``MARK``, for an agent that is alone
    between: Floats  # (kind, spot, spots back - 1): log weight of all ways from an earlier spot
    guide: Floats  # what each visit adds to the log weight
    plain_legs: Floats  # the same weights, as ``plain`` gives them
    plain_between: Floats
    fits: Floats  # (agent, post, stage), as ``roles`` describes


class Desk(NamedTuple):
    """A thread's scratch."""

    at: Ints  # the particle at hand
    heads: Ints  # of each tie
    entries: Ints  # (agent, stage): the ``entry`` of each agent's visit, along its axis of tables
    marks: Records
    pins: Ints  # (agent, stage)
    pledges: Records
    work: Floats  # (1,)


def borrowing(function: _Function) -> _Function:
    """Compile a subkernel that allocates nothing, and so need not count references to arrays.

    Threads share the graph, and would spend most of their time contending for those counts.
    """
    compiled: Any = subkernel(function)
    compiled.targetoptions["_nrt"] = False
    return compiled  # type: ignore[no-any-return]


def inlined(function: _Function) -> _Function:
    """Like ``borrowing``, for a function that does less than it takes to pass it the graph."""
    compiled: Any = borrowing(function)
    compiled.targetoptions["forceinline"] = True
    return compiled  # type: ignore[no-any-return]

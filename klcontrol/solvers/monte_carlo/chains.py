"""One agent given the others: a chain over its visits, which is summed and drawn exactly.

Agents are taken out of a particle and put back one at a time. What an agent *gains* at a visit is
what its coming adds to the log weight of those who are in; a table pays when its last agent comes.
"""

import math

import numpy as np

from inference.support.arrays import Ints
from klcontrol.solvers.monte_carlo.records import (
    FREE,
    NEGLIGIBLE,
    NO_VISIT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)

_WORK_OF_ARC, _WORK_OF_VISIT, _WORK_OF_CHAIN = 2.0, 12.0, 60.0  # in the units of ``work_limit``


@inlined
def log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log(1.0 + math.exp(low - high)) if low > high + NEGLIGIBLE else high


@inlined
def earned(graph: Graph, desk: Desk, first_seat: int, end_seat: int) -> tuple[float, int]:
    """What one more head on these seats adds: the reward, and the constraints broken."""
    reward, broken = 0.0, 0
    for seat in range(first_seat, end_seat):
        tie, heads = graph.ties[graph.seats[seat]], desk.heads[graph.seats[seat]] + 1
        if heads < tie.size:
            continue
        paid = tie.reward
        if tie.first_value >= 0:
            entry = tie.first_value
            for k in range(tie.first_member, tie.first_member + tie.size):
                entry += graph.members[k].stride * desk.entries[graph.members[k].agent, tie.stage]
            paid = graph.values[entry]
        elif tie.each:
            paid *= tie.size if heads == tie.size else 1
        elif heads > tie.size and paid > -np.inf:
            continue
        if paid > -np.inf:
            reward += paid
        else:
            broken += 1
    return reward, broken


@inlined
def gained(graph: Graph, level: Level, desk: Desk, first_seat: int, end_seat: int) -> float:
    reward, broken = earned(graph, desk, first_seat, end_seat)
    return level.beta * reward - (level.penalty * broken if broken else 0.0)


@inlined
def gain_at(graph: Graph, level: Level, desk: Desk, agent: int, visit: int) -> float:
    """What an agent that is out would gain at a visit."""
    here = graph.visits[visit]
    desk.entries[agent, here.stage] = here.entry
    return gained(graph, level, desk, here.first_seat, graph.visits[visit + 1].first_seat)


@inlined
def visit_of(graph: Graph, arc: int) -> int:
    return graph.arcs[arc].target if arc >= 0 else NO_VISIT


@inlined
def _count(graph: Graph, desk: Desk, first_seat: int, end_seat: int, change: int) -> None:
    for seat in range(first_seat, end_seat):
        desk.heads[graph.seats[seat]] += change


@inlined
def count_at(graph: Graph, desk: Desk, visit: int, change: int) -> None:
    _count(graph, desk, graph.visits[visit].first_seat, graph.visits[visit + 1].first_seat, change)


@inlined
def seat(graph: Graph, desk: Desk, agent: int, change: int) -> None:
    """Put an agent in, with a ``change`` of 1, or take it out, with -1."""
    for stage in range(1, desk.at.shape[1] - 1):
        arc = desk.at[agent, stage]
        if arc >= 0:
            desk.entries[agent, stage] = graph.visits[graph.arcs[arc].target].entry
            count_at(graph, desk, graph.arcs[arc].target, change)
            _count(graph, desk, graph.arcs[arc].first_seat, graph.arcs[arc + 1].first_seat, change)


@borrowing
def copy_row(source: Ints, target: Ints, agent: int) -> None:
    for stage in range(source.shape[1]):
        target[agent, stage] = source[agent, stage]


@inlined
def gather(graph: Graph, level: Level, desk: Desk, visit: int, earliest: int) -> float:
    """The log weight of the paths to a visit, from visits that are no earlier than ``earliest``."""
    here, mark, arcs = graph.visits[visit], desk.marks[visit], graph.arcs
    end = graph.visits[visit + 1].first_arc
    arc, peak, best = end, -np.inf, -1
    while arc > here.first_arc and arcs[arc - 1].source >= earliest:
        arc -= 1
        term = desk.marks[arcs[arc].source].through + level.legs[arcs[arc].leg]
        if here.seats_on_arcs:
            term += gained(graph, level, desk, arcs[arc].first_seat, arcs[arc + 1].first_seat)
        desk.terms[arc] = term
        if term > peak:
            peak, best = term, arc
    mark.first_arc, mark.best_arc, total = arc, best, 1.0
    for other in range(arc, end):
        if other != best and desk.terms[other] > peak + NEGLIGIBLE:
            total += math.exp(desk.terms[other] - peak)
    desk.work[0] += _WORK_OF_VISIT + _WORK_OF_ARC * (end - arc)
    return peak + math.log(total) if total > 1.0 else peak


@borrowing
def forward(graph: Graph, level: Level, desk: Desk, agent: int) -> float:
    """The log weight of all paths through the pins of an agent that is out. It spends ``extra``."""
    marks, earliest = desk.marks, graph.first[agent, 0]
    marks[earliest].through = 0.0
    desk.work[0] += _WORK_OF_CHAIN
    for stage in range(1, desk.at.shape[1]):
        pin = desk.pins[agent, stage]
        for visit in range(graph.first[agent, stage], graph.first[agent, stage + 1]):
            mark = marks[visit]
            mark.ahead = mark.through = -np.inf
            if pin == FREE or pin == visit:  # noqa: SIM109
                mark.gain = gain_at(graph, level, desk, agent, visit)
                if mark.gain > -np.inf:
                    mark.ahead = gather(graph, level, desk, visit, earliest)
                    mark.through = mark.ahead + mark.gain + mark.extra
            mark.extra = 0.0
        earliest = max(earliest, pin)
    return float(marks[graph.first[agent, -1] - 1].through)


@borrowing
def backward(graph: Graph, level: Level, desk: Desk, agent: int) -> None:
    """After ``forward``, find the log weight of the paths from each visit on, but for swaps."""
    marks, end = desk.marks, graph.first[agent, -1] - 1
    for visit in range(graph.first[agent, 0], end):
        marks[visit].behind, marks[visit].extra = -np.inf, 0.0  # a peak, and a sum relative to it
    marks[end].behind, marks[end].extra = 0.0, 1.0
    for visit in range(end, graph.first[agent, 0] - 1, -1):
        mark = marks[visit]
        mark.behind += math.log(mark.extra) if mark.extra > 1.0 else 0.0
        mark.extra = 0.0
        if visit == graph.first[agent, 0] or mark.behind + mark.through == -np.inf:
            continue
        last = graph.visits[visit + 1].first_arc
        desk.work[0] += _WORK_OF_VISIT + _WORK_OF_ARC * (last - mark.first_arc)
        for arc in range(mark.first_arc, last):
            source = marks[graph.arcs[arc].source]
            rise = mark.behind + mark.gain + level.legs[graph.arcs[arc].leg]
            if rise > source.behind:
                source.extra = source.extra * math.exp(source.behind - rise) + 1.0
                source.behind = rise
            elif rise > source.behind + NEGLIGIBLE:
                source.extra += math.exp(rise - source.behind)


@borrowing
def draw(graph: Graph, desk: Desk, agent: int, rng: np.random.Generator) -> None:
    """After ``forward``, draw the agent's row of the particle."""
    for stage in range(desk.at.shape[1]):
        desk.at[agent, stage] = NO_VISIT
    visit = graph.first[agent, -1] - 1
    while visit != graph.first[agent, 0]:
        mark, end = desk.marks[visit], graph.visits[visit + 1].first_arc
        chosen = mark.best_arc
        if desk.terms[chosen] < mark.ahead:
            left = rng.random() - math.exp(desk.terms[chosen] - mark.ahead)
            while left >= 0.0 and end > mark.first_arc:
                end -= 1
                if end != mark.best_arc:
                    left -= math.exp(desk.terms[end] - mark.ahead)
                    chosen = end if left < 0.0 else chosen
        desk.at[agent, graph.visits[visit].stage] = chosen
        visit = graph.arcs[chosen].source

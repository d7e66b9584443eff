"""One agent given the others: a chain over its visits, which is summed and drawn exactly.

Agents are taken out of a particle and put back one at a time. What an agent *gains* at a visit is
what its coming adds to the log weight of those who are in; a table pays when its last agent comes.
"""

import math

import numpy as np

from inference.support.arrays import Ints
from inference.support.compiled import plain_int
from klcontrol.solvers.monte_carlo.kernels.records import (
    FREE,
    NEGLIGIBLE,
    NO_VISIT,
    PLAIN_RANGE,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)

_WORK_OF_ARC, _WORK_OF_VISIT, _WORK_OF_CHAIN = 0.5, 8.0, 60.0  # in the units of ``work_limit``
_DEARER_IN_LOGS = 2.0


@inlined
def added(peak: float, total: float, term: float) -> tuple[float, float]:
    """Add e^term to a sum that is kept as e^peak × total."""
    if term > peak - NEGLIGIBLE:
        return term, 1.0
    if term > peak:
        return term, total * math.exp(peak - term) + 1.0
    return peak, total + math.exp(term - peak) if term > peak + NEGLIGIBLE else total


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
    end_seat = graph.visits[visit + 1].first_seat
    return gained(graph, level, desk, here.first_seat, end_seat) + float(level.guide[visit])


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


@borrowing
def seat(graph: Graph, desk: Desk, agent: int, change: int) -> None:
    """Put an agent ``IN``, or take it ``OUT``."""
    for stage in range(1, desk.at.shape[1] - 1):
        arc = desk.at[agent, stage]
        if arc >= 0:
            desk.entries[agent, stage] = graph.visits[graph.arcs[arc].target].entry
            count_at(graph, desk, plain_int(graph.arcs[arc].target), change)
            _count(graph, desk, graph.arcs[arc].first_seat, graph.arcs[arc + 1].first_seat, change)


@borrowing
def copy_row(source: Ints, target: Ints, agent: int) -> None:
    for stage in range(source.shape[1]):
        target[agent, stage] = source[agent, stage]


@inlined
def to_plain(log_weight: float) -> float:
    if abs(log_weight) <= PLAIN_RANGE:
        return math.exp(log_weight)
    return 0.0 if log_weight == -np.inf else np.nan


@inlined
def _along(graph: Graph, level: Level, desk: Desk, arc: int) -> float:
    """The log weight of the paths that end with an arc."""
    here, after = graph.arcs[arc], graph.arcs[arc + 1]
    term = desk.marks[here.source].through + level.legs[here.leg]
    if here.first_seat < after.first_seat:
        term += gained(graph, level, desk, here.first_seat, after.first_seat)
    return float(term)


@inlined
def gather(graph: Graph, level: Level, desk: Desk, visit: int, earliest: int, gain: float) -> None:
    """Mark a visit with the paths to it, from visits that are no earlier than ``earliest``."""
    here, mark, arcs = graph.visits[visit], desk.marks[visit], graph.arcs
    first, end = np.uint64(here.first_arc), np.uint64(graph.visits[visit + 1].first_arc)
    arc, total, one = end, 0.0, np.uint64(1)
    while arc > first and arcs[arc - one].source >= earliest:
        arc -= one
        source, leg = np.uint32(arcs[arc].source), np.uint32(arcs[arc].leg)
        total += desk.marks[source].plain * level.plain_legs[leg]
    work, mark.first_arc = _WORK_OF_VISIT + _WORK_OF_ARC * (end - arc), arc
    if here.seats_on_arcs or math.isnan(total):
        peak, total, work = -np.inf, 0.0, _DEARER_IN_LOGS * work
        for other in range(mark.first_arc, graph.visits[visit + 1].first_arc):
            peak, total = added(peak, total, _along(graph, level, desk, plain_int(other)))
        mark.ahead = peak + math.log(total) if total > 1.0 else peak
        mark.plain = to_plain(mark.ahead + gain)
    else:
        mark.ahead = math.log(total) if total > 0.0 else -np.inf
        is_same = gain == 0.0 and abs(mark.ahead) <= PLAIN_RANGE
        mark.plain = total if is_same else to_plain(mark.ahead + gain)
    mark.through = mark.ahead + gain
    desk.work[0] += work


@borrowing
def forward(graph: Graph, level: Level, desk: Desk, agent: int) -> float:
    """The log weight of all paths through the pins of an agent that is out. It spends ``extra``."""
    marks, earliest = desk.marks, graph.first[agent, 0]
    marks[earliest].through, marks[earliest].plain = 0.0, 1.0
    desk.work[0] += _WORK_OF_CHAIN
    for stage in range(1, desk.at.shape[1]):
        pin = desk.pins[agent, stage]
        for visit in range(graph.first[agent, stage], graph.first[agent, stage + 1]):
            mark = marks[visit]
            mark.ahead, mark.through, mark.plain = -np.inf, -np.inf, 0.0
            if pin == FREE or pin == visit:  # noqa: SIM109
                mark.gain = gain_at(graph, level, desk, agent, visit)
                if mark.gain > -np.inf:
                    gather(graph, level, desk, visit, earliest, mark.gain + mark.extra)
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
        desk.work[0] += _WORK_OF_VISIT + 4 * _WORK_OF_ARC * (last - mark.first_arc)
        for arc in range(mark.first_arc, last):
            source = marks[graph.arcs[arc].source]
            rise = mark.behind + mark.gain + level.legs[graph.arcs[arc].leg]
            source.behind, source.extra = added(source.behind, source.extra, rise)


@borrowing
def draw(graph: Graph, level: Level, desk: Desk, agent: int, rng: np.random.Generator) -> None:
    """After ``forward``, draw the agent's row of the particle."""
    for stage in range(desk.at.shape[1]):
        desk.at[agent, stage] = NO_VISIT
    visit = graph.first[agent, -1] - 1
    while visit != graph.first[agent, 0]:
        mark, arc = desk.marks[visit], plain_int(graph.visits[visit + 1].first_arc)
        left, chosen = rng.random(), -1
        while left >= 0.0 and arc > mark.first_arc:
            arc -= 1
            log_share = _along(graph, level, desk, arc) - mark.ahead
            if log_share > NEGLIGIBLE:
                left, chosen = left - math.exp(log_share), arc
        desk.at[agent, graph.visits[visit].stage] = chosen
        visit = graph.arcs[chosen].source

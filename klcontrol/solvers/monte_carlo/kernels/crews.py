"""A *crew*: a few agents that are redrawn together, so that they can set out for a quorum.

Where the whole crew is on a spot, it gains a *synergy* J beyond what its members would gain singly.
With e^J = 1 + (e^J - 1), the second term is a *pledge* to meet there. Pledges are auxiliary
variables: given the paths, each meeting is pledged with probability 1 - e^-J. They are proposed as
one chain over spots, with every member's paths summed out, and then the members are drawn in turn,
pinned to them. A meeting that the pins already demand is *forced*, and has no factor of its own.
"""

import math

import numpy as np

from inference.support.arrays import Ints
from inference.support.compiled import plain_int
from klcontrol.solvers.monte_carlo.kernels.chains import (
    added,
    backward,
    copy_row,
    count_at,
    draw,
    forward,
    gain_at,
    seat,
    to_plain,
    visit_of,
)
from klcontrol.solvers.monte_carlo.kernels.records import (
    FREE,
    IN,
    OUT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)

_WORK_OF_SPOT, _WORK_OF_LINK = 25.0, 0.7
_TINY = 1e-140


@inlined
def _link(graph: Graph, level: Level, crew: Ints, earlier: int, spot: int) -> float:
    """The log weight of all the crew's ways from one spot to a later one."""
    if spot - earlier > level.between.shape[2]:
        return -np.inf
    total = 0.0
    for k in range(len(crew)):
        total += level.between[graph.kind[crew[k]], spot, spot - earlier - 1]
    return total


@inlined
def _describe(
    graph: Graph, level: Level, desk: Desk, crew: Ints, careful: int, spot: int, number: int
) -> bool:
    """Fill in a pledge, and say whether the crew can make it."""
    pledge, pinned = desk.pledges[number], 0
    for k in range(len(crew)):
        visit = graph.at_spot[crew[k], spot]
        if visit < 0:
            return False
        pledge.stage = graph.visits[visit].stage
        pin = desk.pins[crew[k], pledge.stage]
        if pin != FREE and pin != visit:
            return False
        pinned += pin == visit
    singly = together = pledge.enter = pledge.leave = 0.0
    for k in range(len(crew)):
        visit = graph.at_spot[crew[k], spot]
        mark = desk.marks[visit] if careful >> k & 1 else level.alone[visit]
        pledge.enter += mark.ahead
        pledge.leave += mark.behind
        singly += gain_at(graph, level, desk, crew[k], visit)
    for k in range(len(crew)):
        together += gain_at(graph, level, desk, crew[k], graph.at_spot[crew[k], spot])
        count_at(graph, desk, graph.at_spot[crew[k], spot], IN)
    for k in range(len(crew)):
        count_at(graph, desk, graph.at_spot[crew[k], spot], OUT)
    pledge.spot, pledge.forced, pledge.synergy = spot, pinned == len(crew), together - singly
    desk.work[0] += _WORK_OF_SPOT
    if pledge.forced:
        pledge.weight = 0.0
        return True
    if not (pledge.synergy > 0.0 and pledge.enter + pledge.leave > -np.inf):
        return False
    pledge.weight = together + math.log(-math.expm1(-pledge.synergy))
    return True


@borrowing
def plan(graph: Graph, level: Level, desk: Desk, crew: Ints, careful: int) -> int:
    """Sum the chains of pledges of a crew that is out. Returns the number of possible pledges.

    The record after them is the chain's end. Before its first pledge and after its last, member k
    minds its pins and the agents that are in if bit k of ``careful`` is set; that costs two passes.
    """
    pledges, unpledged = desk.pledges, 0.0
    for k in range(len(crew)):
        if careful >> k & 1:
            unpledged += forward(graph, level, desk, crew[k])
            backward(graph, level, desk, crew[k])
        else:
            unpledged += level.alone[graph.first[crew[k], 0]].behind
    count, forced, band = plain_int(0), -1, level.between.shape[2]
    for spot in range(graph.at_spot.shape[1]):
        if not _describe(graph, level, desk, crew, careful, spot, count):
            continue
        pledge, first = pledges[count], max(forced, count - band, 0)
        if forced >= 0:
            pledge.enter = -np.inf
        total = to_plain(pledge.enter)
        for earlier in range(first, count):
            back, term = np.uint32(spot - pledges[earlier].spot - 1), pledges[earlier].plain
            for k in range(len(crew) if back < band else 0):
                term *= level.plain_between[np.uint32(graph.kind[crew[k]]), np.uint32(spot), back]
            total += term if back < band else 0.0
        peak, work = 0.0, _WORK_OF_LINK * (count - first)
        if not _TINY < total < np.inf:  # a product of more than two may leave the range
            peak, total, work = pledge.enter, 1.0, 3 * work
            for earlier in range(first, count):
                link = _link(graph, level, crew, pledges[earlier].spot, spot)
                peak, total = added(peak, total, pledges[earlier].through + link)
        pledge.through = peak + math.log(total) + pledge.weight
        pledge.plain = to_plain(pledge.through)
        if pledge.forced:
            forced, unpledged = count, -np.inf
        desk.work[0] += work
        count += 1
    peak, total = unpledged, 1.0
    for number in range(max(forced, 0), count):
        peak, total = added(peak, total, pledges[number].through + pledges[number].leave)
    end = pledges[count]
    end.enter, end.weight, end.through = unpledged, 0.0, peak + math.log(total)
    return count


@inlined
def _step(graph: Graph, level: Level, desk: Desk, crew: Ints, count: int, a: int, b: int) -> float:
    """The log weight between pledge ``a``, or the start at -1, and pledge ``b``, or the end."""
    if a < 0:
        return float(desk.pledges[b].enter)
    if b == count:
        return float(desk.pledges[a].leave)
    return _link(graph, level, crew, desk.pledges[a].spot, plain_int(desk.pledges[b].spot))


@inlined
def _propose(
    graph: Graph, level: Level, desk: Desk, crew: Ints, count: int, rng: np.random.Generator
) -> None:
    pledges, later = desk.pledges, count
    total, left = pledges[later].through, rng.random()
    for number in range(count - 1, -1, -1):
        pledge = pledges[number]
        step = _step(graph, level, desk, crew, count, number, later)
        left -= math.exp(pledge.through + step - total)
        pledge.chosen = left < 0.0 or pledge.forced
        if pledge.chosen:
            later, total, left = number, pledge.through - pledge.weight, rng.random()


@inlined
def _recall(
    graph: Graph, desk: Desk, crew: Ints, count: int, old: Ints, rng: np.random.Generator
) -> None:
    for number in range(count):
        pledge, met = desk.pledges[number], True
        for k in range(len(crew)):
            there = graph.at_spot[crew[k], pledge.spot]
            met &= visit_of(graph, old[crew[k], pledge.stage]) == there
        pledge.chosen = pledge.forced or (met and rng.random() > math.exp(-pledge.synergy))


@borrowing
def grow(
    graph: Graph,
    level: Level,
    desk: Desk,
    crew: Ints,
    count: int,
    old: Ints,
    is_new: bool,
    log_weight: float,
    rng: np.random.Generator,
) -> float:
    """After ``plan``, put a crew in: on new paths, or else on its rows of ``old``.

    Returns ``log_weight`` plus the log of what that adds to the target's weight, over the chance of
    proposing it. Once that is -inf, members go back on their old paths. One agent needs no plan.
    """
    pledges = desk.pledges
    if count:
        if is_new:
            _propose(graph, level, desk, crew, count, rng)
        else:
            _recall(graph, desk, crew, count, old, rng)
        earlier, chain = plain_int(-1), 0.0
        for number in range(count + 1):
            if number == count or pledges[number].chosen:
                chain += _step(graph, level, desk, crew, count, earlier, number)
                chain, earlier = chain + pledges[number].weight, number
        log_weight += pledges[count].through - chain if chain > -np.inf else -np.inf
    for k in range(len(crew)):
        agent = crew[k]
        if log_weight > -np.inf:
            _pin(graph, desk, crew, k, count)
            log_weight += forward(graph, level, desk, agent)
        if is_new and log_weight > -np.inf:
            draw(graph, level, desk, agent, rng)
        else:
            copy_row(old, desk.at, agent)
        seat(graph, desk, agent, IN)
    return log_weight


@inlined
def _pin(graph: Graph, desk: Desk, crew: Ints, k: int, count: int) -> None:
    """Pin member k to the pledges. The last member takes the pledges' factors as extra gains."""
    for number in range(count):
        pledge = desk.pledges[number]
        if pledge.forced:
            continue
        visit, met = graph.at_spot[crew[k], pledge.spot], k == len(crew) - 1
        for j in range(k if met else 0):
            there = graph.at_spot[crew[j], pledge.spot]
            met &= visit_of(graph, desk.at[crew[j], pledge.stage]) == there
        if pledge.chosen:
            desk.pins[crew[k], pledge.stage] = visit
        if met:
            pledged = math.log(-math.expm1(-pledge.synergy))
            desk.marks[visit].extra = pledged if pledge.chosen else -pledge.synergy

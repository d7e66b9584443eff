"""Markov moves on a particle, which leave a level's target as it is.

A sweep redraws each agent exactly, and makes Metropolis-Hastings moves between. Such a move centres
on one tie, at its stage. It takes up to three of that tie's agents as *leaders*, gives each a crew
from those who stand with it, takes them all out, and lets the leaders change crews. The crews then
grow back in a random order, within a window of stages. A leader takes over the later visits of the
one whose place it takes, and perhaps the visit at the tie's stage. The old paths are weighed by
growing them back in the same way.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.solvers.monte_carlo.chains import (
    copy_row,
    draw,
    earned,
    forward,
    seat,
    visit_of,
)
from klcontrol.solvers.monte_carlo.crews import grow, plan
from klcontrol.solvers.monte_carlo.records import (
    FREE,
    NO_VISIT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)

MOST_CREWS = 3
_STRANGER = 0.3  # the weight of all who do not stand with a leader, against 1 for each who does
_CREW_IF_BUSY, _CREW_IF_IDLE = 0.85, 0.25
_WORK_OF_MOVE, _WORK_OF_STAGE = 150.0, 4.0


class _Move(NamedTuple):
    """Scratch. Rows of ``crews`` open with the leader."""

    old: Ints  # particles
    new: Ints
    crews: Ints  # (old or new, crew, member)
    sizes: Ints
    order: Ints
    stands: Ints  # (agent,): the spot where its quorum is met; -1 if idle, -2 once it has a crew


@inlined
def _below(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)


@inlined
def _stand(graph: Graph, desk: Desk, agent: int, stage: int) -> int:
    visit = visit_of(graph, desk.at[agent, stage])
    if visit >= 0:
        for k in range(graph.visits[visit].first_seat, graph.visits[visit + 1].first_seat):
            tie = graph.ties[graph.seats[k]]
            if tie.spot >= 0 and desk.heads[graph.seats[k]] >= tie.size:
                return int(tie.spot)
    return -1


@inlined
def _appeal(graph: Graph, move: _Move, stand: int, agent: int, spot: int) -> float:
    own = move.stands[agent]
    if own == -2 or (graph.at_spot[agent, spot] < 0 and not own == stand >= 0):
        return 0.0
    return 1.0 if own == stand else _STRANGER / len(move.stands)


@borrowing
def _recruit(
    graph: Graph, desk: Desk, move: _Move, focus: int, n: int, side: int, rng: np.random.Generator
) -> float:
    """The log chance that ``n`` leaders get their crews: drawn for ``side`` 0, and given for 1."""
    tie, crews, stands, chance = graph.ties[focus], move.crews[side], move.stands, 1.0
    if tie.spot < 0:
        for crew in range(n):
            move.sizes[crew] = 1
        return 0.0
    for agent in range(len(stands)):
        stands[agent] = _stand(graph, desk, agent, tie.stage)
    for crew in range(n):
        stands[crews[crew, 0]] = -2
    desk.work[0] += len(stands) * (1.0 + n)
    for crew in range(n):
        stand = _stand(graph, desk, crews[crew, 0], tie.stage)
        whole = 1.0 if n == 1 else _CREW_IF_BUSY if stand >= 0 else _CREW_IF_IDLE
        if side == 0:
            move.sizes[crew] = tie.size if rng.random() < whole else 1
        chance *= whole if move.sizes[crew] > 1 else 1.0 - whole
        for k in range(1, move.sizes[crew]):
            total = 0.0
            for agent in range(len(stands)):
                total += _appeal(graph, move, stand, agent, tie.spot)
            if total == 0.0:
                return -np.inf
            left = rng.random() * total
            for agent in range(len(stands) if side == 0 else 0):
                appeal = _appeal(graph, move, stand, agent, tie.spot)
                if appeal > 0.0 and left >= 0.0:
                    crews[crew, k], left = agent, left - appeal
            chance *= _appeal(graph, move, stand, crews[crew, k], tie.spot) / total
            stands[crews[crew, k]] = -2
    return math.log(chance)


@inlined
def _find(graph: Graph, agent: int, stage: int, state: int) -> int:
    """The agent's visit to a state, or FREE if it has none."""
    low, high = graph.first[agent, stage], graph.first[agent, stage + 1]
    while low < high:
        middle = (low + high) // 2
        if graph.visits[middle].state == state:
            return int(middle)
        low, high = (middle + 1, high) if graph.visits[middle].state < state else (low, middle)
    return FREE


@borrowing
def _pin(
    graph: Graph, desk: Desk, move: _Move, n: int, side: int, window: tuple[int, int, int]
) -> bool:
    """Pin the crews of one side, outside the window and at its anchor. Says whether they can be."""
    first, last, anchor = window
    for crew in range(n):
        for k in range(move.sizes[crew]):
            agent, donor = move.crews[side, crew, k], move.crews[0, crew, k]
            desk.work[0] += _WORK_OF_STAGE * desk.at.shape[1]
            for stage in range(1, desk.at.shape[1] - 1):
                pin = FREE
                if stage < first:
                    pin = visit_of(graph, move.old[agent, stage])
                elif stage > last or stage == anchor:
                    pin = visit_of(graph, move.old[donor, stage])
                    if pin != NO_VISIT and donor != agent:
                        pin = _find(graph, agent, stage, graph.visits[pin].state)
                        if pin == FREE:
                            return False
                desk.pins[agent, stage] = pin
    return True


@borrowing
def _take_out(graph: Graph, desk: Desk, move: _Move, n: int, keep: Ints) -> None:
    for crew in range(n):
        for k in range(move.sizes[crew]):
            seat(graph, desk, move.crews[0, crew, k], -1)
            copy_row(desk.at, keep, move.crews[0, crew, k])


@borrowing
def _put_in(graph: Graph, desk: Desk, crew: Ints, rows: Ints) -> None:
    for k in range(len(crew)):
        copy_row(rows, desk.at, crew[k])
        seat(graph, desk, crew[k], 1)


@inlined
def _is_as_before(desk: Desk, move: _Move, n: int) -> bool:
    for crew in range(n):
        for k in range(move.sizes[crew]):
            agent = move.crews[0, crew, k]
            for stage in range(desk.at.shape[1]):
                if desk.at[agent, stage] != move.old[agent, stage]:
                    return False
    return True


@inlined
def _lead(graph: Graph, move: _Move, focus: int, wanted: int, rng: np.random.Generator) -> int:
    """Draw leaders among the tie's agents, and say how many: fewer, if one came twice."""
    first, end = graph.ties[focus].first_member, graph.ties[focus + 1].first_member
    n = 0
    for _ in range(4 * wanted):
        agent, is_new = graph.members[first + _below(rng, end - first)].agent, n < wanted
        for crew in range(n):
            is_new &= move.crews[0, crew, 0] != agent
        if is_new:
            move.crews[0, n, 0], n = agent, n + 1
    return n


@borrowing
def _regrow(
    graph: Graph, level: Level, desk: Desk, move: _Move, mix: Floats, rng: np.random.Generator
) -> None:
    focus, last_stage = graph.foci[_below(rng, len(graph.foci))], desk.at.shape[1] - 2
    stage, kind = graph.ties[focus].stage, rng.random()
    wanted = 1 if kind < mix[0] and graph.ties[focus].spot >= 0 else 2 if kind < mix[1] else 3
    n = _lead(graph, move, focus, wanted, rng)
    desk.work[0] += _WORK_OF_MOVE
    log_ratio = -_recruit(graph, desk, move, focus, n, np.int64(0), rng)
    if log_ratio == np.inf:
        return
    anchor = stage if n > 1 and rng.random() < mix[2] else -1
    turn = 1 + _below(rng, n - 1) if anchor > 0 or rng.random() < mix[5] else 0
    first, last, careful = 1, last_stage, -1 if rng.random() < mix[3] else 0
    if rng.random() < mix[4] and last_stage > 1:
        width = math.exp(rng.random() * math.log(2.0 * last_stage))
        first, last = stage - int(rng.random() * width), stage + int(rng.random() * width)
        careful = -1
    window = first, last, anchor
    for crew in range(n):
        for k in range(move.sizes[crew]):
            move.crews[1, crew, k] = move.crews[0, crew if k else (crew + turn) % n, k]

    _take_out(graph, desk, move, n, move.old)
    count = 0
    for side in range(1, -1, -1):
        log_weight = 0.0 if _pin(graph, desk, move, n, side, window) else -np.inf
        for crew in range(n):
            other = _below(rng, crew + 1)
            move.order[crew] = move.order[other]
            move.order[other] = crew
        for place in range(n):
            members = move.crews[side, move.order[place], : move.sizes[move.order[place]]]
            if log_weight == -np.inf:
                _put_in(graph, desk, members, move.old)
                continue
            if side == 1 or n > 1:
                count = plan(graph, level, desk, members, careful) if len(members) > 1 else 0
            log_weight += grow(graph, level, desk, members, count, move.old, side == 1, rng)
        if side == 0:  # the old paths are in again
            if log_weight == -np.inf or not math.log(rng.random()) < log_ratio - log_weight:
                return
            _take_out(graph, desk, move, n, move.old)
            break
        if log_weight > -np.inf and _is_as_before(desk, move, n):
            return
        if log_weight > -np.inf:
            log_ratio += log_weight + _recruit(graph, desk, move, focus, n, side, rng)
        _take_out(graph, desk, move, n, move.new)
        if log_weight == -np.inf or log_ratio == -np.inf:
            break
    for crew in range(n):
        rows = move.new if side == 0 else move.old
        _put_in(graph, desk, move.crews[0, crew, : move.sizes[crew]], rows)


@borrowing
def _sweep(
    graph: Graph,
    level: Level,
    desk: Desk,
    move: _Move,
    mix: Floats,
    regrowths: float,
    rng: np.random.Generator,
) -> None:
    for agent in range(len(desk.at)):
        for _ in range(int(regrowths + rng.random()) if len(graph.foci) else 0):
            _regrow(graph, level, desk, move, mix, rng)
        for stage in range(desk.at.shape[1]):
            desk.pins[agent, stage] = FREE
        seat(graph, desk, agent, -1)
        if forward(graph, level, desk, agent) > -np.inf:
            draw(graph, desk, agent, rng)
        seat(graph, desk, agent, 1)


@borrowing
def _clear(graph: Graph, level: Level, desk: Desk) -> tuple[float, int]:
    """Take everyone out. Returns what the ties paid, and how many constraints were broken."""
    reward, broken = 0.0, 0
    for agent in range(len(desk.at)):
        seat(graph, desk, agent, -1)
        for stage in range(1, desk.at.shape[1] - 1):
            arc = desk.at[agent, stage]
            if arc >= 0:
                visit, arcs, visits = graph.arcs[arc].target, graph.arcs, graph.visits
                here = earned(graph, desk, visits[visit].first_seat, visits[visit + 1].first_seat)
                way = earned(graph, desk, arcs[arc].first_seat, arcs[arc + 1].first_seat)
                reward, broken = reward + here[0] + way[0], broken + here[1] + way[1]
    return reward, broken


@kernel
def _sweep_all(
    graph: Graph,
    level: Level,
    desk: Desk,
    move: _Move,
    mix: Floats,
    regrowths: float,
    particles: Ints,
    tallies: Floats,
    rng: np.random.Generator,
) -> None:
    for k in range(len(particles)):
        particle = particles[k]
        for agent in range(len(desk.at)):
            copy_row(particle, desk.at, agent)
            seat(graph, desk, agent, 1)
        _sweep(graph, level, desk, move, mix, regrowths, rng)
        tallies[k, 0], tallies[k, 1] = _clear(graph, level, desk)
        for agent in range(len(desk.at)):
            copy_row(desk.at, particle, agent)


MIX = np.array([0.3, 0.85, 0.5, 0.2, 0.3, 0.8])


def sweep(
    graph: Graph,
    level: Level,
    desk: Desk,
    particles: Ints,
    regrowths: float,
    rng: np.random.Generator,
) -> Floats:
    """Sweep each particle once, in place, with so many ``regrowths`` for each agent.

    Returns each one's reward from ties and its number of broken constraints, (particle, 2). Without
    regrowths, the particles may be empty.
    """
    most = int(graph.ties["size"].max(initial=1))
    crews, per_crew = np.zeros((2, MOST_CREWS, most), int), np.zeros((2, MOST_CREWS), int)
    move = _Move(desk.at.copy(), desk.at.copy(), crews, *per_crew, np.zeros(len(desk.at), int))
    tallies = np.empty((len(particles), 2))
    _sweep_all(graph, level, desk, move, MIX, float(regrowths), particles, tallies, rng)
    return tallies

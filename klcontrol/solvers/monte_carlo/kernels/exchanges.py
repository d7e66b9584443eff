"""A move that centres on one tie, at its stage, and lets a few of its agents change places.

It takes up to three of the tie's agents as *leaders*, and may give each a crew from those who stand
with it. The leaders change crews, and all grow back within a window of stages. A leader takes over
the later visits of the one whose place it takes, and perhaps the visit at the tie's stage, the
*anchor*. One leader with a crew of idle agents sets out for a quorum, and the reverse leaves one.
"""

import math

import numpy as np

from inference.support.arrays import Ints
from klcontrol.solvers.monte_carlo.kernels.chains import visit_of
from klcontrol.solvers.monte_carlo.kernels.records import (
    FREE,
    NO_VISIT,
    OUT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)
from klcontrol.solvers.monte_carlo.kernels.regrowth import (
    NEW,
    OLD,
    Move,
    below,
    grow_side,
    has_changed,
    met_at,
    settle,
    shift,
)

_STRANGER = 0.3  # the weight of all who do not stand with a leader, against 1 for each who does
_CREW_IF_BUSY, _CREW_IF_IDLE = 0.7, 0.25
# The chances of the kinds of move.
_WITH_CREWS, _ONE_CREW, _TWO_LEADERS = 0.5, 0.5, 0.7
_ANCHORED, _CAREFUL, _WINDOWED = 0.6, 0.2, 0.3
_TAKEN = -2
_WORK_OF_MOVE, _WORK_OF_STAGE = 150.0, 4.0


@inlined
def _appeal(graph: Graph, move: Move, stand: int, agent: int, spot: int) -> float:
    own = move.stands[0, agent]
    if own == _TAKEN or (graph.at_spot[agent, spot] < 0 and not own == stand >= 0):
        return 0.0
    return 1.0 if own == stand else _STRANGER / move.stands.shape[1]


@borrowing
def _recruit(
    graph: Graph, desk: Desk, move: Move, focus: int, n: int, side: int, rng: np.random.Generator
) -> float:
    """The log chance that ``n`` leaders get their crews, which are drawn for the old side."""
    tie, crews, stands, chance = graph.ties[focus], move.crews[side], move.stands[0], 1.0
    for agent in range(len(stands)):
        stands[agent] = met_at(graph, desk, agent, tie.stage)
    for crew in range(n):
        stands[crews[crew, 0]] = _TAKEN
    desk.work[0] += len(stands) * (1.0 + n)
    for crew in range(n):
        stand = met_at(graph, desk, crews[crew, 0], tie.stage)
        whole = 1.0 if n == 1 else _CREW_IF_BUSY if stand >= 0 else _CREW_IF_IDLE
        if side == OLD:
            move.sizes[OLD, crew] = tie.size if rng.random() < whole else 1
        chance *= whole if move.sizes[OLD, crew] > 1 else 1.0 - whole
        for k in range(1, move.sizes[OLD, crew]):
            total = 0.0
            for agent in range(len(stands)):
                total += _appeal(graph, move, stand, agent, tie.spot)
            if total == 0.0:
                return -np.inf
            left = rng.random() * total
            for agent in range(len(stands) if side == OLD else 0):
                appeal = _appeal(graph, move, stand, agent, tie.spot)
                if appeal > 0.0 and left >= 0.0:
                    crews[crew, k], left = agent, left - appeal
            chance *= _appeal(graph, move, stand, crews[crew, k], tie.spot) / total
            stands[crews[crew, k]] = _TAKEN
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
    graph: Graph, desk: Desk, move: Move, old: Ints, side: int, window: tuple[int, int, int]
) -> bool:
    """Pin a side's crews, outside the window and at its anchor. Says whether they can be."""
    (first, last, anchor), crew = window, 0
    while move.sizes[side, crew]:
        for k in range(move.sizes[side, crew]):
            agent, donor = move.crews[side, crew, k], move.crews[OLD, crew, k]
            desk.work[0] += _WORK_OF_STAGE * desk.at.shape[1]
            for stage in range(1, desk.at.shape[1] - 1):
                pin = FREE
                if stage < first:
                    pin = visit_of(graph, old[agent, stage])
                elif stage > last or stage == anchor:
                    pin = visit_of(graph, old[donor, stage])
                    if pin != NO_VISIT and donor != agent:
                        pin = _find(graph, agent, stage, graph.visits[pin].state)
                        if pin == FREE:
                            return False
                desk.pins[agent, stage] = pin
        crew += 1
    return True


@inlined
def _lead(graph: Graph, move: Move, focus: int, wanted: int, rng: np.random.Generator) -> int:
    """Draw leaders among the tie's agents, and say how many were found."""
    first, end = graph.ties[focus].first_member, graph.ties[focus + 1].first_member
    n = 0
    for _ in range(4 * wanted):
        agent, is_new = graph.members[first + below(rng, end - first)].agent, True
        for crew in range(n):
            is_new &= move.crews[OLD, crew, 0] != agent
        if is_new:
            move.crews[OLD, n, 0], move.sizes[OLD, n], n = agent, 1, n + 1
        if n == wanted:
            break
    move.sizes[OLD, n] = move.sizes[NEW, n] = 0
    return n


@borrowing
def exchange(graph: Graph, level: Level, desk: Desk, move: Move, rng: np.random.Generator) -> None:
    """Make the move. Nothing but the crews is chosen by looking at the particle."""
    focus, last_stage = graph.foci[below(rng, len(graph.foci))], desk.at.shape[1] - 2
    stage, has_crews = (
        graph.ties[focus].stage,
        graph.ties[focus].spot >= 0 and rng.random() < _WITH_CREWS,
    )
    wanted = (
        1 if has_crews and rng.random() < _ONE_CREW else 2 if rng.random() < _TWO_LEADERS else 3
    )
    n = _lead(graph, move, focus, wanted, rng)
    desk.work[0] += _WORK_OF_MOVE
    log_ratio = -_recruit(graph, desk, move, focus, n, OLD, rng) if has_crews else 0.0
    if log_ratio == np.inf:
        return
    anchor = stage if n > 1 and rng.random() < _ANCHORED else -1
    turn = 1 + below(rng, n - 1) if anchor > 0 or rng.random() < 0.5 else 0
    first, last, careful = 1, last_stage, -1 if rng.random() < _CAREFUL else 0
    if rng.random() < _WINDOWED and last_stage > 1:
        width = math.exp(rng.random() * math.log(2.0 * last_stage))
        first, last = stage - int(rng.random() * width), stage + int(rng.random() * width)
        careful = -1
    for crew in range(n):
        move.sizes[NEW, crew] = move.sizes[OLD, crew]
        for k in range(move.sizes[OLD, crew]):
            move.crews[NEW, crew, k] = move.crews[OLD, crew if k else (crew + turn) % n, k]
    if not _pin(graph, desk, move, desk.at, NEW, (first, last, anchor)):
        return

    shift(graph, desk, move, OLD, OUT)
    log_ratio += grow_side(graph, level, desk, move, NEW, careful, rng)
    if has_changed(desk, move):
        log_ratio += _recruit(graph, desk, move, focus, n, NEW, rng) if has_crews else 0.0
        _pin(graph, desk, move, move.rows[OLD], OLD, (first, last, anchor))
        settle(graph, level, desk, move, log_ratio, careful, rng)

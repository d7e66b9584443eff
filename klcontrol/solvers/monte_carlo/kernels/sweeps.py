"""A sweep: each agent is redrawn exactly, between moves that change several at once."""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.solvers.monte_carlo.kernels.chains import copy_row, draw, earned, forward, seat
from klcontrol.solvers.monte_carlo.kernels.exchanges import exchange
from klcontrol.solvers.monte_carlo.kernels.records import (
    FREE,
    IN,
    OUT,
    Desk,
    Graph,
    Level,
    borrowing,
)
from klcontrol.solvers.monte_carlo.kernels.regrowth import Move, scratch
from klcontrol.solvers.monte_carlo.kernels.roles import recast

_RECASTS, _EXCHANGES = 0.12, 0.6  # for each agent in a sweep


def sweep(
    graph: Graph,
    level: Level,
    desk: Desk,
    particles: Ints,
    rng: np.random.Generator,
    *,
    singly: bool = False,
) -> Floats:
    """Sweep each particle once, in place. With ``singly``, only redraw; the particles may be empty.

    Returns each one's reward from ties and its number of broken constraints, (particle, 2).
    """
    tallies, jointly = np.empty((len(particles), 2)), not singly and len(graph.foci) > 0
    _sweep(graph, level, desk, scratch(graph, desk), jointly, particles, tallies, rng)
    return tallies


@borrowing
def _clear(graph: Graph, desk: Desk) -> tuple[float, int]:
    """Take everyone out. Returns what the ties paid, and how many constraints were broken."""
    reward, broken = 0.0, 0
    for agent in range(len(desk.at)):
        seat(graph, desk, agent, OUT)
        for stage in range(1, desk.at.shape[1] - 1):
            arc = desk.at[agent, stage]
            if arc >= 0:
                visit, arcs, visits = graph.arcs[arc].target, graph.arcs, graph.visits
                here = earned(graph, desk, visits[visit].first_seat, visits[visit + 1].first_seat)
                way = earned(graph, desk, arcs[arc].first_seat, arcs[arc + 1].first_seat)
                reward, broken = reward + here[0] + way[0], broken + here[1] + way[1]
    return reward, broken


@kernel
def _sweep(
    graph: Graph,
    level: Level,
    desk: Desk,
    move: Move,
    jointly: bool,
    particles: Ints,
    tallies: Floats,
    rng: np.random.Generator,
) -> None:
    for k in range(len(particles)):
        particle = particles[k]
        for agent in range(len(particle)):
            copy_row(particle, desk.at, agent)
            seat(graph, desk, agent, IN)
        for agent in range(len(particle)):
            if jointly and len(graph.posts) and rng.random() < _RECASTS:
                recast(graph, level, desk, move, rng)
            if jointly and rng.random() < _EXCHANGES:
                exchange(graph, level, desk, move, rng)
            for stage in range(desk.at.shape[1]):
                desk.pins[agent, stage] = FREE
            seat(graph, desk, agent, OUT)
            if forward(graph, level, desk, agent) > -np.inf:
                draw(graph, level, desk, agent, rng)
            seat(graph, desk, agent, IN)
        tallies[k, 0], tallies[k, 1] = _clear(graph, desk)
        for agent in range(len(particle)):
            copy_row(desk.at, particle, agent)

"""What all Metropolis-Hastings moves share: some agents are taken out, and grow back in crews.

Side ``NEW`` lists the crews that they are to form, and side ``OLD`` those of the reverse move. The
crews of a side grow in a random order, each given those before it. The old paths are weighed by
growing them back in the same way.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import plain_int
from klcontrol.solvers.monte_carlo.kernels.chains import copy_row, seat, visit_of
from klcontrol.solvers.monte_carlo.kernels.crews import grow, plan
from klcontrol.solvers.monte_carlo.kernels.records import (
    IN,
    OUT,
    Desk,
    Graph,
    Level,
    borrowing,
    inlined,
)

MOST_POSTS, LARGEST_CAST = 5, 10  # whose roles are drawn at once
OLD, NEW = plain_int(0), plain_int(1)


class Move(NamedTuple):
    """Scratch."""

    rows: Ints  # (side, agent, stage): the paths of those who are taken out
    crews: Ints  # (side, crew, member)
    sizes: Ints  # (side, crew), ended by 0
    order: Ints
    stands: Ints  # (3, agent)
    notes: Ints  # (post,)
    posts: Ints
    terms: Floats
    worth: Floats  # (post chosen, set of the cast)
    used: Floats


def scratch(graph: Graph, desk: Desk) -> Move:
    (n_agents, n_stages), most = desk.at.shape, int(graph.ties["size"].max(initial=1))
    crews, sizes = np.zeros((2, n_agents, most), int), np.zeros((2, n_agents + 1), int)
    by_agent, by_post = np.zeros((4, n_agents), int), np.zeros((2, len(graph.posts)), int)
    worth, used = np.zeros((2, MOST_POSTS + 1, 2**LARGEST_CAST))
    rows, terms = np.stack([desk.at, desk.at]), np.zeros(n_stages + LARGEST_CAST)
    return Move(
        rows, crews, sizes, by_agent[0], by_agent[1:], by_post[0], by_post[1], terms, worth, used
    )


@inlined
def below(rng: np.random.Generator, count: int) -> int:
    return int(rng.random() * count)


@inlined
def met_at(graph: Graph, desk: Desk, agent: int, stage: int) -> int:
    """The first tie with a spot whose quorum the agent is part of at a stage, or -1."""
    visit = visit_of(graph, desk.at[agent, stage])
    if visit >= 0:
        for k in range(graph.visits[visit].first_seat, graph.visits[visit + 1].first_seat):
            tie = graph.ties[graph.seats[k]]
            if tie.spot >= 0 and desk.heads[graph.seats[k]] >= tie.size:
                return int(graph.seats[k])
    return -1


@borrowing
def shift(graph: Graph, desk: Desk, move: Move, side: int, change: int) -> None:
    """Take the agents ``OUT`` and keep their paths as a side's; or put them in on those."""
    crew, rows = 0, move.rows[side]
    while move.sizes[OLD, crew]:
        for k in range(move.sizes[OLD, crew]):
            agent = move.crews[OLD, crew, k]
            if change > 0:
                copy_row(rows, desk.at, agent)
            else:
                copy_row(desk.at, rows, agent)
            seat(graph, desk, agent, change)
        crew += 1


@borrowing
def grow_side(
    graph: Graph,
    level: Level,
    desk: Desk,
    move: Move,
    side: int,
    careful: int,
    rng: np.random.Generator,
) -> float:
    """Grow a side's crews through their pins, and return their log weight, as ``grow`` does."""
    n, log_weight = plain_int(0), 0.0
    while move.sizes[side, n]:
        other = below(rng, n + 1)
        move.order[n] = move.order[other]
        move.order[other], n = n, n + 1
    for place in range(n):
        crew = move.crews[side, move.order[place], : move.sizes[side, move.order[place]]]
        count = plain_int(0)
        if len(crew) > 1 and log_weight > -np.inf:
            count = plan(graph, level, desk, crew, careful)
        old = move.rows[OLD]
        log_weight = grow(graph, level, desk, crew, count, old, side == NEW, log_weight, rng)
    return log_weight


@borrowing
def has_changed(desk: Desk, move: Move) -> bool:
    """Whether the paths that are in differ from the old ones."""
    crew = 0
    while move.sizes[OLD, crew]:
        for k in range(move.sizes[OLD, crew]):
            agent = move.crews[OLD, crew, k]
            for stage in range(desk.at.shape[1]):
                if desk.at[agent, stage] != move.rows[OLD, agent, stage]:
                    return True
        crew += 1
    return False


@borrowing
def settle(
    graph: Graph,
    level: Level,
    desk: Desk,
    move: Move,
    log_ratio: float,
    careful: int,
    rng: np.random.Generator,
) -> None:
    """Accept or refuse the new paths, which are in. ``log_ratio`` lacks only the old ones' weight.

    The pins must be those of the old side.
    """
    shift(graph, desk, move, NEW, OUT)
    if not log_ratio > -np.inf:
        shift(graph, desk, move, OLD, IN)
        return
    log_weight = grow_side(graph, level, desk, move, OLD, careful, rng)
    if log_weight > -np.inf and math.log(rng.random()) < log_ratio - log_weight:
        shift(graph, desk, move, OLD, OUT)
        shift(graph, desk, move, NEW, IN)

"""Sums over the ways from one visit to the next, on the moves of ``Reach``.

Each agent's last layer leads on to one more node, its end. A *cone* is what can be reached from a
visit without passing another.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel
from klcontrol.solvers.monte_carlo.kernels.records import borrowing

_NODE = np.dtype([("weight", "f8"), ("total", "f8"), ("mean", "f8"), ("last", "i8")])


class Moves(NamedTuple):
    """The edges that are allowed, by source."""

    first: Ints  # (node + 1,)
    source: Ints
    target: Ints
    log_passive: Floats
    reward: Floats
    is_visit: Bools  # (node,)


class _Cone(NamedTuple):
    nodes: np.ndarray  # the log weight of the ways to each, their mean value, and the last edge
    queue: Ints
    earlier: Ints  # (edge,): the edge into the same node before it, or -1


def _cone(moves: Moves) -> _Cone:
    count = len(moves.is_visit)
    return _Cone(np.zeros(count, _NODE), np.empty(count, int), np.empty(len(moves.target), int))


def weigh(
    moves: Moves, origins: Ints, beta: float, values: Floats, room: int
) -> tuple[Ints, Floats, Floats, Ints, int]:
    """Find the legs from ``origins``, as far as there is ``room``, in an order that never changes.

    Returns the node where each ends, its log weight, its mean of the edges' ``values``, the number
    of legs from each origin, and the number of nodes gone through.
    """
    found = np.empty(room, np.int64), np.empty(room), np.empty(room), np.zeros(len(origins), int)
    return *found, _weigh(moves, _cone(moves), origins, beta, values, found)


def trace(moves: Moves, beta: float, ends: Ints, rng: np.random.Generator, out: Ints) -> None:
    """Draw a way for each row of ``ends``: an origin, an end, and that end's place in ``out``.

    The rows are sorted by origin. The nodes before the end go to the places before it.
    """
    _trace(moves, _cone(moves), beta, ends, rng, out)


def flows(moves: Moves, beta: float, origins: Ints, ends: Ints, shares: Floats) -> Floats:
    """The chance of each edge, from that of each pair of an origin, in order, and an end."""
    through = np.zeros(len(moves.target))
    _flow(moves, _cone(moves), beta, origins, ends, shares, through)
    return through


@borrowing
def _spread(moves: Moves, cone: _Cone, origin: int, beta: float, values: Floats) -> int:
    """Go through the cone of ``origin``, breadth first. Returns the length of its queue."""
    nodes, queue, earlier = cone
    start, queue[0], head, tail = nodes[origin], origin, 0, 1
    start.weight, start.total, start.mean = 0.0, 1.0, 0.0
    while head < tail:
        node, here = queue[head], nodes[queue[head]]
        here.weight += math.log(here.total)
        here.mean /= here.total
        here.total, head = 0.0, head + 1  # which leaves it unseen for the next cone
        if moves.is_visit[node] and node != origin:
            continue
        for edge in range(moves.first[node], moves.first[node + 1]):
            if moves.log_passive[edge] == -np.inf:
                continue
            there = nodes[moves.target[edge]]
            weight = here.weight + moves.log_passive[edge] + beta * moves.reward[edge]
            if there.total == 0.0:
                there.weight, there.mean, there.last = weight, 0.0, -1
                queue[tail], tail = moves.target[edge], tail + 1
            share = math.exp(-abs(weight - there.weight))
            if weight > there.weight:
                there.weight, there.total = weight, there.total * share
                there.mean, share = there.mean * share, 1.0
            there.total += share
            there.mean += share * (here.mean + values[edge])
            earlier[edge], there.last = there.last, edge
    return tail


@borrowing
def _share(moves: Moves, cone: _Cone, beta: float, edge: int) -> float:
    """The chance that a way to the edge's target came along it."""
    weight = cone.nodes[moves.source[edge]].weight - cone.nodes[moves.target[edge]].weight
    return math.exp(weight + moves.log_passive[edge] + beta * moves.reward[edge])


@kernel
def _weigh(
    moves: Moves,
    cone: _Cone,
    origins: Ints,
    beta: float,
    values: Floats,
    found: tuple[Ints, Floats, Floats, Ints],
) -> int:
    ends, weights, means, counts = found
    leg = seen = 0
    for k in range(len(origins)):
        size = _spread(moves, cone, origins[k], beta, values)
        seen += size
        for place in range(1, size):
            node = cone.queue[place]
            if moves.is_visit[node]:
                if leg < len(ends):
                    there = cone.nodes[node]
                    ends[leg], weights[leg], means[leg] = node, there.weight, there.mean
                leg += 1
                counts[k] += 1
    return seen


@kernel
def _trace(
    moves: Moves, cone: _Cone, beta: float, ends: Ints, rng: np.random.Generator, out: Ints
) -> None:
    for row in range(len(ends)):
        origin, node, place = ends[row, 0], ends[row, 1], ends[row, 2]
        if row == 0 or origin != ends[row - 1, 0]:
            _spread(moves, cone, origin, beta, moves.reward)
        while node != origin:
            out[place] = node
            edge, left = cone.nodes[node].last, rng.random()
            while cone.earlier[edge] >= 0:
                left -= _share(moves, cone, beta, edge)
                if left < 0.0:
                    break
                edge = cone.earlier[edge]
            node, place = moves.source[edge], place - 1


@kernel
def _flow(
    moves: Moves,
    cone: _Cone,
    beta: float,
    origins: Ints,
    ends: Ints,
    shares: Floats,
    through: Floats,
) -> None:
    row = 0
    while row < len(origins):
        origin = origins[row]
        size = _spread(moves, cone, origin, beta, moves.reward)
        for place in range(size):  # ``mean`` now holds the chance of coming by
            cone.nodes[cone.queue[place]].mean = 0.0
        while row < len(origins) and origins[row] == origin:
            cone.nodes[ends[row]].mean += shares[row]
            row += 1
        for place in range(size - 1, 0, -1):
            there = cone.nodes[cone.queue[place]]
            edge = there.last
            while edge >= 0 and there.mean > 0.0:
                flow = there.mean * _share(moves, cone, beta, edge)
                through[edge] += flow
                cone.nodes[moves.source[edge]].mean += flow
                edge = cone.earlier[edge]

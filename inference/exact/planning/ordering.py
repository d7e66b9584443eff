"""Greedy elimination orders.

Two variables are neighbours when a table holds both. Eliminating one joins all its neighbours;
its *fill* is the weight of the pairs that this newly joins, and its *size* that of their table.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel

MAX_WIDTH = 128  # no table over more variables than this will ever be computed
_OUT_OF_SPACE = -1
_TOO_WIDE = 1e300


class Heuristic(NamedTuple):
    """The variable with the least ``fill × fill_weight + log size`` goes next."""

    name: str
    fill_weight: float
    state_power: float  # a new pair weighs (states × states) ** state_power


HEURISTICS = (
    Heuristic("min-fill", 1e3, 0.0),
    Heuristic("weighted min-fill", 1e3, 1.0),
    Heuristic("min-size", 0.0, 0.0),
)


class _Links(NamedTuple):
    """Neighbours as linked lists. Links to eliminated variables are dropped when next met."""

    head: Ints
    next: Ints
    to: Ints
    used: Ints  # two numbers: the links in use, and the length of ``stale``
    degree: Ints
    gone: Bools
    mark: Ints
    weight: Floats
    stale: Ints  # the variables whose score is out of date
    is_stale: Bools


def greedy_order(
    graph: Packed, heuristic: Heuristic, first: Ints, kept: int, largest: float, seed: int = 0
) -> Ints | None:
    """Eliminate ``first`` in its order, and then the other variables but ``kept`` greedily.

    Gives up, with None, at a table of more than ``largest`` entries. A nonzero ``seed`` jitters
    the scores.
    """
    count = len(graph.cardinalities)
    jitter = np.random.default_rng(seed).uniform(1, 1.5, count) if seed else np.ones(count)
    order = np.empty(count, np.int64)
    order[: len(first)] = first
    space = 8 * len(graph.scopes) + 4 * MAX_WIDTH**2
    while True:
        links = _Links(
            head=np.full(count, -1),
            next=np.empty(space, np.int64),
            to=np.empty(space, np.int64),
            used=np.array([0, count]),
            degree=np.zeros(count, np.int64),
            gone=graph.cardinalities == 1,
            mark=np.full(count, -1),
            weight=graph.cardinalities.astype(np.float64) ** heuristic.state_power,
            stale=np.arange(count),
            is_stale=np.ones(count, np.bool_),
        )
        length = _eliminate(
            graph.scope_start,
            graph.scopes,
            np.log(graph.cardinalities),
            links,
            jitter * heuristic.fill_weight,
            jitter,
            kept,
            math.log(largest) + 1e-9,
            order,
            len(first),
            np.empty((2, count + 1), np.int64),
            np.full(2 * count, np.inf),
        )
        if length != _OUT_OF_SPACE:
            left = np.flatnonzero(~links.gone)
            return order[:length] if (left == kept).all() else None
        space *= 4


@subkernel
def _neighbours(links: _Links, variable: int, found: Ints) -> int:
    """List a variable's neighbours, the one with the most neighbours last, and count them."""
    count, previous, link = 0, -1, links.head[variable]
    while link >= 0:
        if not links.gone[links.to[link]]:
            found[count] = links.to[link]
            if count and links.degree[found[count]] < links.degree[found[count - 1]]:
                found[count], found[count - 1] = found[count - 1], found[count]
            count, previous = count + 1, link
        elif previous < 0:
            links.head[variable] = links.next[link]
        else:
            links.next[previous] = links.next[link]
        link = links.next[link]
    return count


@subkernel
def _outdate(links: _Links, variable: int) -> None:
    if not links.is_stale[variable]:
        links.is_stale[variable], links.stale[links.used[1]] = True, variable
        links.used[1] += 1


@subkernel
def _visit_unlinked(links: _Links, group: Ints, count: int, scratch: Ints, join: bool) -> float:
    """Weigh the pairs in ``group[:count]`` that are not neighbours, and ``join`` them if asked."""
    total = 0.0
    for i in range(count - 1):  # so the last one, which may be a hub, is not scanned
        a = group[i]
        for k in range(_neighbours(links, a, scratch)):
            links.mark[scratch[k]] = a
        for j in range(i + 1, count):
            b = group[j]
            if links.mark[b] == a:
                continue
            total += links.weight[a] * links.weight[b]
            if join:
                if links.degree[b] < MAX_WIDTH:  # the shared neighbours lose some fill
                    for k in range(_neighbours(links, b, scratch)):
                        if links.mark[scratch[k]] == a:
                            _outdate(links, scratch[k])
                for source, target in ((a, b), (b, a)):
                    link = links.used[0]
                    links.to[link], links.next[link] = target, links.head[source]
                    links.head[source] = link
                    links.degree[source] += 1
                    links.used[0] += 1
    return total


@subkernel
def _set_score(scores: Floats, variable: int, score: float) -> None:
    """Update a tournament tree: the leaves are its second half, a parent is its lesser child."""
    node = len(scores) // 2 + variable
    scores[node] = score
    while node > 1:
        node //= 2
        scores[node] = min(scores[2 * node], scores[2 * node + 1])


@kernel
def _eliminate(
    scope_start: Ints,
    scopes: Ints,
    log_states: Floats,
    links: _Links,
    fill_weight: Floats,
    size_weight: Floats,
    kept: int,
    log_largest: float,
    order: Ints,
    forced: int,
    scratch: Ints,
    scores: Floats,
) -> int:
    count = len(log_states)
    group, other = scratch[0], scratch[1]
    yes, no = count >= 0, count < 0  # not literals, which would compile the callee twice
    for f in range(len(scope_start) - 1):
        width = plain_int(0)
        for member in range(scope_start[f], scope_start[f + 1]):
            if not links.gone[scopes[member]]:
                group[width] = scopes[member]
                if width and links.degree[group[width]] < links.degree[group[width - 1]]:
                    group[width], group[width - 1] = group[width - 1], group[width]
                width += 1
        if links.used[0] + width * width > len(links.to):
            return _OUT_OF_SPACE
        _visit_unlinked(links, group, width, other, yes)

    for step in range(count):
        if step >= forced:
            while links.used[1]:
                links.used[1] -= 1
                v = links.stale[links.used[1]]
                links.is_stale[v] = False
                if not links.gone[v] and v != kept:
                    score = _TOO_WIDE
                    if links.degree[v] * math.log(2) <= log_largest:
                        width, log_size = _neighbours(links, v, group), 0.0
                        for j in range(width):
                            log_size += log_states[group[j]]
                        if log_size <= log_largest:
                            fill = _visit_unlinked(links, group, width, other, no)
                            score = fill_weight[v] * fill + size_weight[v] * log_size
                    _set_score(scores, v, score)
            if scores[1] >= _TOO_WIDE:
                return step
            node = 1
            while node < count:
                node = 2 * node + (scores[2 * node] > scores[2 * node + 1])
            order[step] = node - count
        v = order[step]
        if links.gone[v]:
            continue
        width, log_size = _neighbours(links, v, group), 0.0
        for j in range(width):
            log_size += log_states[group[j]]
            links.degree[group[j]] -= 1
            _outdate(links, group[j])
        if width > MAX_WIDTH or log_size > log_largest:
            return step
        if links.used[0] + width * width > len(links.to):
            return _OUT_OF_SPACE
        links.gone[v] = True
        _set_score(scores, v, np.inf)
        _visit_unlinked(links, group, width, other, yes)
    return count

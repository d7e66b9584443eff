"""An order in which to eliminate the states of a sparse chain, by nested dissection.

A breadth-first search from a far state cuts a connected part at its thinnest level. The two sides
come first in the order, each cut likewise, and then the cut. Each cut or small part is a *front*:
its states are eliminated together, in a dense matrix over them and their *boundary*, the later
states that they have become linked to. The order depends on the links alone, so it serves every λ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from inference.support.arrays import Ints, offsets
from inference.support.compiled import kernel, plain_int, subkernel

_LEAF = 16  # states that are not worth cutting
_HUB = 10  # times √states: a state with more links would bring all levels together, and goes last
_u = np.uint64


class Fronts(NamedTuple):
    """Front f eliminates the positions ``first[f]:first[f + 1]``. Children come before parents."""

    first: Ints
    boundary_start: Ints
    boundary: Ints  # positions
    child: Ints  # the latest, or -1
    sibling: Ints  # the one before, or -1
    stacked_at: Ints  # where a front leaves the new links among its boundary, for its parent


def dissect(source: Ints, target: Ints, n: int, most_flops: float) -> tuple[Ints, Fronts] | None:
    """Return each state's position and the fronts, or None if they would take too long."""
    links = coo_array((np.ones(len(source), np.bool_), (source, target)), shape=(n, n)).tocsr()
    links = links + links.T
    start, linked = links.indptr.astype(np.int64), links.indices.astype(np.int32)
    is_hub = np.diff(start) > _HUB * math.sqrt(n)
    order = np.argsort(is_hub, kind="stable").astype(np.int32)
    position, parent_at = np.empty(n, np.int32), np.full(n, -2)
    position[order] = np.arange(n)
    ordinary = n - int(is_hub.sum())
    parent_at[ordinary : ordinary + 1] = -1
    parts, scratch = np.empty((n + 1, 3), np.int64), np.zeros((3, n + 1), np.int32)
    parts[0] = 0, ordinary, ordinary if ordinary < n else -1
    _cut(start, linked, order, position, parent_at, parts, scratch)

    first = np.append(np.flatnonzero(parent_at > -2), n)
    above = parent_at[first[:-1]]
    parent, room = np.where(above < 0, -1, np.searchsorted(first, above)), 8 * n
    while True:
        child, sibling, stacked_at = np.full((3, len(parent)), -1)
        boundary_start, boundary = offsets(0 * parent), np.empty(room, np.int32)
        fronts = Fronts(first, boundary_start, boundary, child, sibling, stacked_at)
        seen = np.full(n, -1)
        flops = _find_boundaries(start, linked, order, position, parent, fronts, seen, most_flops)
        if flops >= 0:
            return (position, fronts) if flops <= most_flops else None
        room *= 4


@subkernel
def _search(
    start: Ints, linked: Ints, position: Ints, low: int, high: int, root: int, scratch: Ints
) -> int:
    """List the states of a part that ``root`` reaches, with their levels from 1. Count them."""
    queue, level, found, done = scratch[0], scratch[1], 1, 0
    queue[0], level[root] = root, 1
    while done < found:
        state, done = _u(queue[_u(done)]), done + 1
        for link in range(_u(start[state]), _u(start[state + _u(1)])):
            other = _u(linked[link])
            if level[other] == 0 and low <= position[other] < high:
                level[other], queue[_u(found)], found = level[state] + 1, other, found + 1
    return found


@kernel
def _cut(
    start: Ints,
    linked: Ints,
    order: Ints,
    position: Ints,
    parent_at: Ints,
    parts: Ints,
    scratch: Ints,
) -> None:
    """Rearrange ``order``. At the first position of each front, note that of its parent."""
    queue, level, width, waiting = scratch[0], scratch[1], scratch[2], 1
    while waiting:
        waiting -= 1
        low, high, parent = parts[waiting, 0], parts[waiting, 1], parts[waiting, 2]
        if high - low <= _LEAF:
            if high > low:
                parent_at[low] = parent
            continue
        size, root = 0, plain_int(order[low])
        for _ in range(2):
            for k in range(size):
                level[queue[k]] = 0
            size = _search(start, linked, position, low, high, root, scratch)
            root = plain_int(queue[size - 1])
        depth, middle, thinnest, before = level[root], 0, np.inf, 0
        for k in range(size):
            width[level[queue[k]]] += 1
        for k in range(1, depth + 1):
            after = size - before - width[k]
            if before and after and size > _LEAF and width[k] / (before * after) < thinnest:
                middle, thinnest = k, width[k] / (before * after)
            before, width[k] = before + width[k], 0

        # The near side, then the far side, then the cut: those of the middle level that link on.
        near, end, cut = low, low + size, low + size
        at = low
        for k in range(size):
            state, links_on = queue[k], False
            if level[state] == middle:
                for link in range(start[state], start[state + 1]):
                    links_on |= level[linked[link]] > middle
            cut, at = cut - links_on, at + (not links_on)
            to, near = cut if links_on else at - 1, at if level[state] <= middle else near
            other = order[to]
            order[position[state]], position[other] = other, position[state]
            order[to], position[state] = state, to
        for k in range(size):
            level[queue[k]] = 0
        parent_at[cut if middle else low] = parent
        for begin, stop, above in ((end, high, parent), (low, near, cut), (near, cut, cut)):
            if stop > begin and (middle or begin == end):
                parts[waiting, 0], parts[waiting, 1], parts[waiting, 2] = begin, stop, above
                waiting += 1


@kernel
def _find_boundaries(
    start: Ints,
    linked: Ints,
    order: Ints,
    position: Ints,
    parent: Ints,
    fronts: Fronts,
    seen: Ints,
    most_flops: float,
) -> float:
    """Fill in the fronts, and count the flops to just past the most. -1 asks for more room."""
    first, boundary_start, boundary, child, sibling, stacked_at = fronts
    filled, top, flops = 0, 0, 0.0
    for front in range(len(parent)):
        end, below = first[front + 1], child[front]
        if filled + len(order) - end > len(boundary):
            return -1.0
        while below >= 0:
            for k in range(boundary_start[below], boundary_start[below + 1]):
                at = boundary[k]
                if at >= end and seen[at] != front:
                    seen[at], boundary[filled], filled = front, at, filled + 1
            top, below = stacked_at[below], sibling[below]
        for k in range(first[front], end):
            for link in range(start[order[k]], start[order[k] + 1]):
                at = position[linked[link]]
                if at >= end and seen[at] != front:
                    seen[at], boundary[filled], filled = front, at, filled + 1
        outer = filled - boundary_start[front]
        boundary_start[front + 1], stacked_at[front], top = filled, top, top + outer * (outer + 1)
        if parent[front] >= 0:
            sibling[front], child[parent[front]] = child[parent[front]], front
        flops += 2 / 3 * (float(end - first[front] + outer) ** 3 - float(outer) ** 3)
        if flops > most_flops:
            break
    return flops

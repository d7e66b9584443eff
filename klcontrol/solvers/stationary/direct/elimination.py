"""Solve x = b + P x, or its transpose, by eliminating states front by front.

Eliminating state k adds P[i, k] P[k, j] / d_k to each link i → j, where d_k = 1 - P[k, k]. If each
row's *leak* is known (what it lacks of summing to one), d_k is the sum of the leak and the other
links. Nothing is then subtracted (Grassmann, Taksar and Heyman), so a non-negative b gives every
entry of x to full precision, however slowly the chain leaks.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from inference.exact.kernels.vectors import LANES, load, store
from inference.support.arrays import Floats, Ints, offsets
from inference.support.compiled import kernel, subkernel
from klcontrol.solvers.stationary.direct.dissection import Fronts, dissect

FLOPS_PER_TERM = 30  # in the planner's unit of work
_PANEL = 32  # states that are eliminated before the rest of a front is updated
_ROWS = 4  # that are updated together; a front is padded for them, and for whole vectors
_FLOPS_AT_ONCE = 2e9  # of one call of the kernel, so that Ctrl-C is heard
_u = np.uint64


def grouped(keys: Ints, n: int) -> tuple[Ints, Ints]:
    """Sort by keys below ``n`` in linear time. Returns where each key starts, and the order."""
    rows = np.arange(len(keys) + 1)
    by_key = csr_array((np.ones(len(keys), np.bool_), keys, rows), shape=(len(keys), n)).tocsc()
    return by_key.indptr.astype(np.int64), by_key.indices.astype(np.int64)


class _Links(NamedTuple):
    """The links between positions, by the earlier of their two ends."""

    start: Ints
    source: Ints
    target: Ints


class Elimination:
    """The order and the price of eliminating a chain with these links, whatever their weights."""

    def __init__(self, source: Ints, target: Ints, position: Ints, fronts: Fronts) -> None:
        self.position, self.fronts = position, fronts
        source, target = position[source], position[target]
        start, self._order = grouped(np.minimum(source, target), len(position))
        self._links = _Links(start, source[self._order], target[self._order])
        inner, outer = np.diff(fronts.first), np.diff(fronts.boundary_start)
        self.stored_at = offsets(inner * (inner + 2 * outer))
        self.widest = int((inner + outer).max())
        self._stacked = int((fronts.stacked_at + outer * (outer + 1)).max())
        flops = np.cumsum(2 / 3 * ((1.0 * inner + outer) ** 3 - (1.0 * outer) ** 3))
        self.flops = float(flops[-1])
        breaks = np.flatnonzero(np.diff(flops // _FLOPS_AT_ONCE)) + 1
        self._calls = list(zip([0, *breaks], [*breaks, len(flops)], strict=True))
        self.memory = 8.0 * (self.stored_at[-1] + self._stacked + self.widest**2)

    @classmethod
    def within(cls, work: float, source: Ints, target: Ints, n: int) -> "Elimination | None":
        """Order a chain of ``n`` states, unless eliminating it would take more ``work``."""
        found = dissect(source, target, n, float(work * FLOPS_PER_TERM))
        return cls(source, target, *found) if found else None

    def factor(self, weights: Floats, leak: Floats | None) -> "Factors":
        """Eliminate P, given by link. With a ``leak``, the self-loops are not read."""
        n, width = len(self.position), self.widest + 1 + LANES
        stored, pivots, leaks = np.empty(self.stored_at[-1]), np.zeros(n), leak is not None
        pivots[self.position] = leak if leaks else 0.0
        out = self.stored_at, stored, pivots
        scratch = np.empty(width * width), np.empty(self._stacked), np.empty((2, n), np.int64)
        weights = weights[self._order]
        for first, end in self._calls:
            _factor(self.fronts, self._links, weights, leaks, int(first), int(end), scratch, out)
        return Factors(self, stored, pivots)


class Factors(NamedTuple):
    """An eliminated chain. All ``pivots`` are positive just if the powers of P have a sum."""

    elimination: Elimination
    stored: Floats
    pivots: Floats  # d, by position

    def solve(self, given: Floats, *, transposed: bool = False) -> Floats:
        """Return x = ``given`` + P x."""
        plan, x = self.elimination, np.empty(len(given))
        x[plan.position] = given
        factors = plan.stored_at, self.stored, self.pivots
        _substitute(plan.fronts, factors, x, np.empty(plan.widest), transposed)
        return x[plan.position]


@subkernel
def _add_row(matrix: Floats, to: int, weight: float, row: int, first: int, end: int) -> None:
    whole = end - (end - first) % LANES
    for j in range(first, whole, LANES):
        store(matrix, to + j, load(matrix, to + j) + load(matrix, row + j) * weight)
    for j in range(whole, end):
        matrix[_u(to + j)] += matrix[_u(row + j)] * weight


@subkernel
def _eliminate(matrix: Floats, size: int, width: int, pivots: Floats, leaks: bool) -> None:
    """Eliminate a front's first states. Column ``size`` is the leak. Rows end up divided by d."""
    for first in range(0, len(pivots), _PANEL):
        end = min(first + _PANEL, len(pivots))
        for i in range(first, size):
            row, last = i * width, size + 1 if i < end else end
            for k in range(first, min(i, end)):
                if matrix[_u(row + k)] != 0.0:
                    _add_row(matrix, row, matrix[_u(row + k)], k * width, k + 1, last)
            if i < end:
                total = 0.0
                for j in range(i + 1, last):
                    total += matrix[_u(row + j)]
                pivot = total if leaks else 1.0 - matrix[row + i]
                pivots[i] = pivot
                for j in range(i + 1, last):
                    matrix[_u(row + j)] /= pivot
        for i in range(end, size, _ROWS):
            r0, r1, r2, r3 = i * width, (i + 1) * width, (i + 2) * width, (i + 3) * width
            for j in range(end, size + 1, LANES):
                a, b = load(matrix, r0 + j), load(matrix, r1 + j)
                c, d = load(matrix, r2 + j), load(matrix, r3 + j)
                for k in range(first, end):
                    on = load(matrix, k * width + j)
                    a, b = a + on * matrix[_u(r0 + k)], b + on * matrix[_u(r1 + k)]
                    c, d = c + on * matrix[_u(r2 + k)], d + on * matrix[_u(r3 + k)]
                store(matrix, r0 + j, a)
                store(matrix, r1 + j, b)
                store(matrix, r2 + j, c)
                store(matrix, r3 + j, d)


@kernel
def _factor(
    fronts: Fronts,
    links: _Links,
    weights: Floats,
    leaks: bool,
    first_front: int,
    end_front: int,
    scratch: tuple[Floats, Floats, Ints],
    out: tuple[Ints, Floats, Floats],
) -> None:
    """Gather and eliminate some fronts. A state's pivot takes the place of its leak."""
    first, boundary_start, boundary, child, sibling, stacked_at = fronts
    (matrix, stack, numbers), (stored_at, stored, pivots) = scratch, out
    place, places = numbers[0], numbers[1]
    for front in range(first_front, end_front):
        low, high, rim = first[front], first[front + 1], boundary_start[front]
        inner, outer = high - low, boundary_start[front + 1] - rim
        size, below = inner + outer, child[front]
        width = size + 1 + LANES
        for k in range(_u((size + _ROWS) * width)):
            matrix[k] = 0.0
        for k in range(inner):
            place[low + k], matrix[k * width + size] = k, pivots[low + k]
        for k in range(outer):
            place[boundary[rim + k]] = inner + k
        for k in range(links.start[low], links.start[high]):
            matrix[place[links.source[k]] * width + place[links.target[k]]] += weights[k]
        while below >= 0:
            count, at = boundary_start[below + 1] - boundary_start[below], _u(stacked_at[below])
            for k in range(count):
                places[k] = place[boundary[boundary_start[below] + k]]
            for i in range(count):
                row = places[i] * width
                for j in range(_u(count)):
                    matrix[_u(row + places[j])] += stack[at + j]
                matrix[row + size] += stack[at + _u(count)]
                at += _u(count + 1)
            below = sibling[below]
        _eliminate(matrix, size, width, pivots[low:high], leaks)
        to, at = _u(stored_at[front]), _u(stacked_at[front])
        for i in range(size):
            row, kept = _u(i * width), _u(size if i < inner else inner)
            for j in range(kept):
                stored[to + j] = matrix[row + j]
            passed = _u(0 if i < inner else outer + 1)
            for j in range(passed):
                stack[at + j] = matrix[row + kept + j]
            to, at = to + kept, at + passed


@kernel
def _substitute(
    fronts: Fronts, factors: tuple[Ints, Floats, Floats], x: Floats, near: Floats, transposed: bool
) -> None:
    """Pass up through the fronts and down again.

    Up, the links to earlier states are read by row, or those to later ones by column if
    ``transposed``; and down, the other half.
    """
    (stored_at, stored, pivots), count = factors, len(fronts.child)
    for turn in range(2 * count):
        up = turn < count
        front, earlier = turn if up else 2 * count - 1 - turn, up != transposed
        low, rim = fronts.first[front], fronts.boundary_start[front]
        inner = fronts.first[front + 1] - low
        size = inner + fronts.boundary_start[front + 1] - rim
        for k in range(size):
            near[k] = x[low + k if k < inner else fronts.boundary[rim + k - inner]]
        rows = size if earlier else inner
        for step in range(rows):
            i = step if up else rows - 1 - step
            row = _u(stored_at[front] + min(i, inner) * size + max(i - inner, 0) * inner)
            begin, end = _u(0 if earlier else i + 1), _u(min(i, inner) if earlier else size)
            total = near[i]
            for j in range(begin, begin if transposed else end):
                total += stored[row + j] * near[j]
            total /= pivots[low + i] if earlier and i < inner else 1.0
            near[i] = total
            for j in range(begin, end if transposed else begin):
                near[j] += stored[row + j] * total
        for k in range(size if up else inner):
            x[low + k if k < inner else fronts.boundary[rim + k - inner]] = near[k]

"""A step of the joint recursion in which agents must not exchange their states.

Subtracting the swaps from the sum over all moves would leave only rounding at small λ, where a
forbidden swap can outweigh all else by e^1000. So they are left out of the sum instead.

Agents are fixed in a place one after another, depth first, and each sums its moves out of a
*block* over the next places of the agents after it. To those, a fixed agent's state looks
different from each neighbouring state: coming from there, they rule out the move that would swap
with theirs. Such a move gets an *extra column* of the block, whose sum leaves that one term out.
A block thus grows by a few columns on each axis, and all but the first stay in the cache.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.kernels.vectors import LANES, filled, load, store
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel
from inference.support.logspace import exp_in_place, log_in_place
from klcontrol.solvers.exact.joint.stencil import Stencil, mix_entries, mix_log_entries

_NEGLIGIBLE = -40.0  # a term so far below the largest is lost in the rounding of their sum
_u = np.uint64


class Walk(NamedTuple):
    """The agents in the order in which they are fixed. Entries and rows are the stencil's."""

    first_row: Ints
    before: Ints  # the places of each in the table that is summed
    after: Ints  # and in the result
    widest: Ints  # (agent, later agent): the most columns in the first one's block
    reverse: Ints  # (agent, entry): its entry that would swap with this one, or -1
    row_state: Ints
    apart: Bools  # (agent, agent): the result is zero where these share a state
    place_of: Ints  # the last agent's place of each state


class _Moves(NamedTuple):
    """Scratch for the moves of the agent that is being fixed."""

    at: Ints  # where each one's part of the block above starts
    weight: Floats
    barred: Ints  # how many extra columns on the way to this row leave it out


@subkernel
def add_log(peaks: Floats, sums: Floats, at: int, term: float) -> None:
    """Add exp(term) to a total that is kept as ``sums × exp(peaks)``."""
    gap = term - peaks[at]
    if gap > 0.0:
        peaks[at], sums[at] = term, 1.0 + (sums[at] * np.exp(-gap) if gap < -_NEGLIGIBLE else 0.0)
    elif gap > _NEGLIGIBLE:
        sums[at] += np.exp(gap)


@subkernel
def _sum_block(
    source: Floats,
    blocks: Floats,
    to: int,
    axes: tuple[int, Ints, Ints, Ints],
    extra: tuple[Ints, Ints],
    moves: _Moves,
    count: int,
    terms: Floats,
    in_logs: bool,
    maximise: bool,
) -> None:
    """Sum ``count`` moves into the block at ``to``, a row of the last axis at a time.

    An extra column copies the column ``parent`` of the block above, without the move ``left_out``.
    """
    (agent, old, new, index), (parent, left_out), (at, weight, barred) = axes, extra, moves
    last, rows = len(index) - 1, 1
    length, width, zero = old[last], new[last], -np.inf if in_logs else 0.0
    for axis in range(agent + 1, last):
        rows, index[axis] = rows * new[axis], 0
    for _ in range(rows):
        base, live = 0, 0
        for k in range(count):
            barred[_u(k)] = 0
        for axis in range(_u(agent + 1), _u(last)):
            column = index[axis]
            if column >= old[axis]:
                barred[_u(left_out[axis, _u(column)])] = 1
                column = parent[axis, _u(column)]
            base = base * old[axis] + column
        base *= length
        if in_logs:
            for j in range(width):
                blocks[_u(to + j)] = -np.inf
            for k in range(count):
                if not barred[k]:
                    w, first, own = weight[k], at[k] + base, _u(live * width)
                    for j in range(_u(length)):
                        terms[own + j] = w + source[_u(first) + j]
                    for j in range(_u(length), _u(width)):
                        term = w + source[_u(first + parent[last, j])]
                        terms[own + j] = -np.inf if left_out[last, j] == k else term
                    for j in range(_u(width)):
                        peak, term = blocks[_u(to) + j], terms[own + j]
                        blocks[_u(to) + j] = term if term > peak else peak
                    live += 1
            if live > 1 and not maximise:
                _add_log_totals(terms, live, width, blocks, to)
        else:
            whole = length if length >= LANES else 0
            for lane in range(0, whole, LANES):
                j, sums = min(lane, length - LANES), filled(0.0)  # the last vector overlaps
                for k in range(_u(count)):
                    if not barred[k]:
                        sums = sums + load(source, at[k] + base + j) * weight[k]
                store(blocks, to + j, sums)
            for j in range(_u(whole), _u(width)):
                is_extra, total = j >= _u(length), zero
                first = base + (parent[_u(last), j] if is_extra else plain_int(j))
                skipped = left_out[_u(last), j] if is_extra else -1
                for k in range(_u(count)):
                    kept = (barred[k] == 0) & (plain_int(k) != skipped)
                    total += source[_u(at[k] + first)] * weight[k] * kept
                blocks[_u(to) + j] = total
        to, axis = to + width, last - 1
        while axis > agent and index[_u(axis)] == new[_u(axis)] - 1:
            index[_u(axis)], axis = 0, axis - 1
        index[_u(axis)] += 1


@subkernel
def _add_log_totals(terms: Floats, rows: int, width: int, peaks: Floats, to: int) -> None:
    """Turn the peaks of the columns of ``terms`` into the logarithms of their sums."""
    for row in range(rows):
        for j in range(_u(width)):
            terms[_u(row * width) + j] -= peaks[_u(to) + j]
    exp_in_place(terms, rows * width)
    for row in range(1, rows):
        for j in range(_u(width)):
            terms[j] += terms[_u(row * width) + j]
    log_in_place(terms, width)
    for j in range(_u(width)):
        peaks[_u(to) + j] += terms[j]


@kernel
def step_without_swaps(
    stencil: Stencil,
    walk: Walk,
    table: Floats,
    out: Floats,
    first: int,
    end: int,
    masses: Floats,
    in_logs: bool,
    maximise: bool,
) -> None:
    """Fill in the places ``first:end`` of the first axis of ``out``.

    Given ``masses`` (2, entry), ``out`` is read instead, as the weight of getting to each state.
    The weight of the paths through each of the last agent's entries, less its own, is added to
    ``masses[1] × exp(masses[0])``.
    """
    first_row, before, after, widest, reverse, row_state, apart, place_of = walk
    start, weight, column = stencil.start, stencil.weight, stencil.column.copy()
    own = Stencil(stencil.first_row, start, column, weight, np.ones(len(stencil.band), np.int64))
    n, last, zero = len(before), len(before) - 1, -np.inf if in_logs else 0.0
    # Row k + 1 of ``sizes`` is the shape of agent k's block, and row 0 that of the table.
    sizes, block_start, rest = np.empty((n, n), np.int64), np.zeros(n, np.int64), after.copy()
    degree = 0
    for row in range(len(start) - 1):
        degree = max(degree, start[row + 1] - start[row])
    for agent in range(n):
        sizes[0, agent] = sizes[1, agent] = before[agent]
        rest[agent] = room = 1
        for later in range(agent + 1, n):
            rest[agent], room = rest[agent] * after[later], room * widest[agent, later]
        if agent < last:
            block_start[agent + 1] = block_start[agent] + room
    most = 0
    for agent in range(1, n):
        most = max(most, widest[agent - 1, agent])
    blocks, terms = np.empty(block_start[last]), np.empty(degree * most)
    parent, left_out = np.empty((n, most), np.int64), np.empty((n, most), np.int64)
    changed, index = np.empty((n, most), np.int64), np.empty(n, np.int64)
    moves = _Moves(np.empty(degree, np.int64), np.empty(degree), np.empty(degree, np.int64))
    place, state, number = np.empty(n, np.int64), np.empty(n, np.int64), np.zeros(n, np.int64)
    low, high, one = first_row[last], first_row[last] + after[last], plain_int(1)
    peaks, sums, innermost = masses[0], masses[1], blocks[block_start[last - 1] :]

    agent, place[0] = 0, first - 1
    while agent >= 0:
        for later in range(agent + 1, n):  # take back the extra columns of the place before
            for j in range(sizes[agent + 1, later] - 1, sizes[agent, later] - 1, -1):
                column[changed[later, j]] = parent[later, j]
            sizes[agent + 1, later] = sizes[agent, later]
        place[agent] += 1
        if place[agent] == (after[agent] if agent else end):
            agent -= 1
            continue
        row, to = first_row[agent] + place[agent], number[agent] + place[agent] * rest[agent]
        state[agent], collides = row_state[row], False
        for earlier in range(agent):
            collides |= apart[earlier, agent] & (state[earlier] == state[agent])
        if collides:
            for j in range(0 if len(sums) else rest[agent]):
                out[_u(to + j)] = zero
            continue

        count, stride = 0, 1
        for later in range(agent + 1, n):
            stride *= sizes[agent, later]
        for e in range(start[row], start[row + 1]):
            if weight[e] > zero:
                moves.at[count] = column[e] * stride + (block_start[agent - 1] if agent else 0)
                moves.weight[count] = weight[e]
                for later in range(agent + 1, n):
                    back, j = reverse[later, e], sizes[agent + 1, later]
                    if 0 <= back < start[first_row[later] + after[later]] and weight[back] > zero:
                        parent[later, j], left_out[later, j] = column[back], count
                        changed[later, j], column[back], sizes[agent + 1, later] = back, j, j + 1
                count += 1
        axes, source = (agent, sizes[agent], sizes[agent + 1], index), blocks if agent else table
        extra, at = (parent, left_out), block_start[agent]
        _sum_block(source, blocks, at, axes, extra, moves, count, terms, in_logs, maximise)

        if agent < last - 1:
            agent += 1
            place[agent], number[agent] = -1, to
            for later in range(agent + 1, n):
                sizes[agent + 1, later] = sizes[agent, later]
        elif len(sums):
            for row in range(low, high):
                here = out[_u(to + row - low)]
                for e in range(_u(start[row]), _u(start[row + 1] if here > zero else 0)):
                    if in_logs:
                        add_log(peaks, sums, plain_int(e), here + innermost[column[e]])
                    else:
                        sums[e] += here * innermost[column[e]]
        else:
            if in_logs:
                mix_log_entries(own, low, high, innermost, one, one, one, out[to:], maximise)
            else:
                mix_entries(own, low, high, innermost, out[to:])
            for earlier in range(last):
                if apart[earlier, last] and place_of[state[earlier]] < after[last]:
                    out[to + place_of[state[earlier]]] = zero

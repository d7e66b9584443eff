"""The kernel of the joint recursion: take a table through every agent's matrix, and reward it.

A table is cut into *slabs* along its first axis. A slab goes through all the axes and gets its
rewards while it is in the cache, and threads take different slabs. A table holds plain weights or
their logarithms; ``tables`` knows which is safe.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.kernels.vectors import LANES, load, store
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel
from klcontrol.solvers.exact.joint.stencil import Stencil, mix

_SLAB = 12_000  # entries that stay in the second-level cache
_u = np.uint64


class Gains(NamedTuple):
    """The rewards of a table seen as (row, last agent's place), plain or logarithmic.

    An entry gains ``of_row``, ``of_column`` and ``shared[row_kind + column_kind]``. ``special``
    lists the columns whose kind is not 0. Without rows, nothing is gained.
    """

    of_row: Floats
    of_column: Floats
    shared: Floats
    row_kind: Ints
    column_kind: Ints
    special: Ints


class Step(NamedTuple):
    """The shapes of a table before and after, and the agents that move."""

    before: Ints
    after: Ints
    moving: Bools


@subkernel
def _gain(gains: Gains, first: int, end: int, out: Floats, in_logs: bool) -> None:
    """Give the entries ``first:end`` of a table their rewards; ``out`` starts at the first."""
    of_row, of_column, shared, row_kind, column_kind, special = gains
    width = len(of_column)
    for row in range(first // width, -(-end // width) if len(gains.of_row) else 0):
        low, high = max(first - row * width, 0), min(end - row * width, width)
        at, kind, own = row * width - first, row_kind[_u(row)], of_row[_u(row)]
        if in_logs:
            for j in range(low, high):
                gain = own + of_column[_u(j)] + shared[_u(kind + column_kind[_u(j)])]
                out[_u(at + j)] += gain
        elif shared[kind] == 1.0:  # as in most rows
            whole = high - (high - low) % LANES
            for j in range(low, whole, LANES):
                store(out, at + j, load(out, at + j) * load(of_column, j) * own)
            for j in range(whole, high):
                out[_u(at + j)] *= own * of_column[_u(j)]
            for k in range(len(special)):
                if low <= special[k] < high:
                    out[_u(at + special[k])] *= shared[_u(kind + column_kind[_u(special[k])])]
        else:
            for j in range(low, high):
                gain = own * of_column[_u(j)] * shared[_u(kind + column_kind[_u(j)])]
                out[_u(at + j)] *= gain


@kernel
def apply_step(
    stencil: Stencil,
    gains: Gains,
    step: Step,
    table: Floats,
    out: Floats,
    first: int,
    end: int,
    repeats: int,
    in_logs: bool,
    maximise: bool,
) -> None:
    """Fill in the places ``first:end`` of the first axis of ``out``.

    With ``repeats`` over 1, the whole step is taken so many times, ending in ``out``.
    """
    rest_before = rest_after = widest = 1
    last = -1
    for axis in range(len(step.moving)):
        last = axis if step.moving[axis] else last
        if axis:
            rest_before, rest_after = rest_before * step.before[axis], rest_after * step.after[axis]
            widest *= max(step.before[axis], step.after[axis])
    places = min(max(_SLAB // widest, 1), end - first)
    scratch = np.empty((2, places * widest if last > 0 else 0))
    other = np.empty(len(out) if repeats > 1 else 0)
    for repeat in range(repeats):
        result = other if (repeats - repeat) % 2 == 0 else out
        for place in range(first, end, places):
            count, slab = min(places, end - place), result[place * rest_after :]
            source, pre, post = table[place * rest_before :], plain_int(1), rest_before
            used = 0
            for axis in range(last + 1):
                post //= step.before[axis] if axis else 1
                rows = step.after[axis] if axis else count
                if step.moving[axis]:
                    low = stencil.first_row[axis] + (0 if axis else place)
                    target, n = slab if axis == last else scratch[used % 2], step.before[axis]
                    whole = source if axis else table
                    mix(stencil, low, low + rows, whole, pre, n, post, target, in_logs, maximise)
                    source, used = target, used + 1
                pre *= rows
            for i in range(count * rest_after if last < 0 else 0):
                slab[i] = source[i]
            _gain(gains, place * rest_after, (place + count) * rest_after, slab, in_logs)
        table = result

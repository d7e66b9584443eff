"""The general kernel of exact inference: multiply two log tables, and sum or maximise.

A step's terms are cut into equal *tiles*: the entries of its sparse table, if it has one, times a
few variables. The offsets of a tile's terms in each table are listed once, and an odometer over
the other variables moves the tile along. Every sum is taken relative to its own largest term, so
no weight is lost however far it lies below others in the table.
"""

import numpy as np

from inference.exact.kernels.tiles import (
    LOCAL,
    MEMBER,
    RESULT,
    STATES,
    A,
    expand,
    list_entries,
    place,
    step_axes,
)
from inference.exact.planning.network import Network
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel
from inference.support.logspace import exp_in_place, log_in_place

_TILE = 256  # terms that are enough to hide the odometer
_SHORT_TILE, _LONG_TILE = 32, 8192  # a variable is passed over rather than make the tile too long
_u = np.uint64


@subkernel
def _sort_axes(
    axes: Ints, count: int, entries: int, sparse_result: bool, rows: Ints
) -> tuple[int, int, int, int, int, int, int]:
    """List in ``rows`` the dense variables of a tile, the result's others, and the summed others.

    Returns how many there are of each; a tile's terms and its sums; the tiles of the result; and
    how many tiles of terms go into each.
    """
    inner, outer, summed, by_stride = rows[0], rows[1], rows[2], rows[3]
    n_dense, n_sums = 0, entries if sparse_result else 1
    for row in range(count):
        if axes[row, MEMBER] < 0:
            summed[row] = 1 << 62  # for now, its least stride: close entries belong in one tile
            for role in range(3):
                if axes[row, role]:
                    summed[row] = min(summed[row], axes[row, role])
            k = n_dense
            while k and summed[by_stride[k - 1]] > summed[row]:
                by_stride[k], k = by_stride[k - 1], k - 1
            by_stride[k], n_dense = row, n_dense + 1
        elif axes[row, RESULT]:
            axes[row, LOCAL], n_sums = n_sums, n_sums * axes[row, STATES]
    n_inner = n_outer = n_summed = plain_int(0)
    length, tiles, repeats = entries, 1, 1
    for k in range(n_dense):
        row = by_stride[k]
        states = axes[row, STATES]
        if length < _SHORT_TILE or (length < _TILE and length * states <= _LONG_TILE):
            inner[n_inner], n_inner, length = row, n_inner + 1, length * states
            if axes[row, RESULT]:
                axes[row, LOCAL], n_sums = n_sums, n_sums * states
        elif axes[row, RESULT]:
            outer[n_outer], n_outer, tiles = row, n_outer + 1, tiles * states
        else:
            summed[n_summed], n_summed, repeats = row, n_summed + 1, repeats * states
    return n_inner, n_outer, n_summed, length, n_sums, tiles, repeats


@subkernel
def _contract(
    net: Network,
    of_a: Floats,
    of_b: Floats,
    values: Floats,
    result: int,
    maximise: bool,
    part: int,
    parts: int,
) -> None:
    axes, count, sparse = step_axes(net, result)
    entries = net.offset[sparse + 1] - net.offset[sparse] if sparse >= 0 else 1
    rows = np.empty((4, count + 1), np.int64)
    n_inner, n_outer, n_summed, length, n_sums, tiles, repeats = _sort_axes(
        axes, count, entries, net.sparse[result], rows
    )
    inner, outer, summed = rows[0], rows[1], rows[2]

    # Term i of a tile is a[in_a[i]] + b[in_b[i]], and goes to sum local[i], at in_result[that].
    listed = np.empty((3, length + 1), np.uint32)
    for k in range(3):
        message = net.inputs[result, k] if k < 2 else result
        list_entries(net, axes, count, sparse, A + k, message, listed[k])
        filled = entries
        for j in range(n_inner):
            expand(listed[k], filled, axes[inner[j], STATES], axes[inner[j], A + k])
            filled *= axes[inner[j], STATES]
    in_a, in_b, local = listed[0], listed[1], listed[2]
    in_result = np.empty(n_sums + 1, np.uint32)
    in_result[0], filled = 0, plain_int(1)
    if net.sparse[result]:
        expand(in_result, filled, entries, filled)
        filled = entries
    for k in range(count + n_inner):
        row = k if k < count else inner[k - count]
        if axes[row, RESULT] and (k >= count or axes[row, MEMBER] >= 0):
            expand(in_result, filled, axes[row, STATES], axes[row, RESULT])
            filled *= axes[row, STATES]

    terms, peaks, totals = np.empty(length), np.empty(n_sums), np.empty(n_sums)
    one_term_each = repeats == 1 and length == n_sums and (sparse < 0 or net.sparse[result])
    for tile in range(tiles * part // parts, tiles * (part + 1) // parts):
        at, tile_a, tile_b = place(axes, outer, n_outer, tile)
        at += net.start[result]
        tile_a += net.start[net.inputs[result, 0]]
        tile_b += net.start[net.inputs[result, 1]]
        if one_term_each:
            for i in range(length):
                term = of_a[_u(tile_a) + in_a[i]] + of_b[_u(tile_b) + in_b[i]]
                values[_u(at) + in_result[i]] = term
            continue
        for i in range(n_sums):
            peaks[i], totals[i] = -np.inf, 0.0
        for repeat in range(repeats):
            _, a, b = place(axes, summed, n_summed, repeat)
            first_a, first_b = _u(tile_a + a), _u(tile_b + b)
            for i in range(length):
                term, peak = of_a[first_a + in_a[i]] + of_b[first_b + in_b[i]], peaks[local[i]]
                terms[i], peaks[local[i]] = term, term if term > peak else peak
        for repeat in range(0 if maximise else repeats):
            if repeats > 1:
                _, a, b = place(axes, summed, n_summed, repeat)
                first_a, first_b = _u(tile_a + a), _u(tile_b + b)
                for i in range(length):
                    terms[i] = of_a[first_a + in_a[i]] + of_b[first_b + in_b[i]]
            for i in range(length):
                terms[i] -= peaks[local[i]]
            exp_in_place(terms, length)
            for i in range(length):
                totals[local[i]] += terms[i]
        if not maximise:
            log_in_place(totals, n_sums)
        for i in range(n_sums):
            values[_u(at) + in_result[i]] = peaks[i] + totals[i]


@kernel
def compute(
    net: Network,
    of_a: Floats,
    of_b: Floats,
    values: Floats,
    messages: Ints,
    maximise: bool,
    part: int,
    parts: int,
) -> None:
    """Compute ``messages`` in order. Threads share one message by each taking a ``part`` of it.

    The inputs lie in ``of_a`` and ``of_b`` and the results in ``values``, which may be one array.
    """
    for message in messages:
        _contract(net, of_a, of_b, values, message, maximise, part, parts)

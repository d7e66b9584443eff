"""The agents' sparse matrices, and the loops that apply one along an axis of a table.

Along that axis, the table is seen as (pre, place, post): each place is a *run* of ``post`` entries.
Each loop comes for plain weights and for their logarithms.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from inference.exact.kernels.vectors import LANES, load, store
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel
from inference.support.logspace import exp_in_place, log_in_place

WIDTH = 5  # rows are padded to a multiple of this many entries, which the loops spell out
_TURNED = 112  # rows that are transposed at once, to make runs out of the last axis
_LONG_BAND = 32  # rows
_RUN, _SHORT_RUN = 256, 48  # entries of a run that are summed together in logarithms
_STRETCH = 1024  # terms that are exponentiated together
_u = np.uint64


class Stencil(NamedTuple):
    """All agents' matrices in compressed rows. Padding has weight zero."""

    first_row: Ints
    start: Ints
    column: np.ndarray  # uint32
    weight: Floats  # plain or logarithmic, like the table
    band: Ints  # how many rows from each on are the same row, shifted one column further each


def find_entries(stencil: Stencil, rows: Ints, columns: Ints) -> Ints:
    """Where a stencil with logarithmic weights has these entries; -1 for those that it lacks."""
    entries, n = np.flatnonzero(stencil.weight > -np.inf), len(stencil.start)
    keys = (np.searchsorted(stencil.start, entries, "right") - 1) * n + stencil.column[entries]
    at = np.searchsorted(keys, wanted := rows * n + columns).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, entries[at], -1)


@kernel
def find_bands(stencil: Stencil) -> None:
    """Fill in ``band``."""
    start, column, weight = stencil.start, stencil.column, stencil.weight
    for row in range(len(stencil.band) - 2, -1, -1):
        alike = start[row + 2] - start[row] == 2 * WIDTH
        for e in range(start[row], start[row] + WIDTH):
            alike &= (column[e + WIDTH] == column[e] + 1) & (weight[e + WIDTH] == weight[e])
        stencil.band[row] = stencil.band[row + 1] * alike + 1


def _turn_four(context: Any, table: Any, at: Any, step: Any, out: Any, to: Any, skip: Any) -> Any:
    """Transpose 4×4 entries in vector registers. Rows lie ``step`` apart, and then ``skip``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(k: int, row: int) -> Any:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            index = builder.add(
                arguments[k + 1], builder.mul(arguments[k + 2], ir.IntType(64)(row))
            )
            four = ir.VectorType(ir.DoubleType(), 4)
            return builder.bitcast(builder.gep(data, [index]), four.as_pointer())

        def mixed(x: Any, y: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(x, y, ir.VectorType(ir.IntType(32), 4)(lanes))

        a, b, c, d = (builder.load(address(0, row), align=8) for row in range(4))
        pairs = [(mixed(a, b, m), mixed(c, d, m)) for m in ([0, 4, 2, 6], [1, 5, 3, 7])]
        for row in range(4):
            lanes = [0, 1, 4, 5] if row < 2 else [2, 3, 6, 7]
            builder.store(mixed(*pairs[row % 2], lanes), address(3, row), align=8)

    return types.void(table, types.int64, types.int64, out, types.int64, types.int64), emit


turn_four = intrinsic(_turn_four)


@subkernel
def _turn(table: Floats, rows: int, columns: int, out: Floats) -> None:
    """Transpose. The last block of four in each direction overlaps the one before."""
    for first_row in range(0, rows, 4):
        for first_column in range(0, columns, 4):
            row, column = min(first_row, rows - 4), min(first_column, columns - 4)
            turn_four(table, row * columns + column, columns, out, column * rows + row, rows)


@subkernel
def _mix_runs(
    stencil: Stencil, first: int, end: int, table: Floats, pre: int, n: int, post: int, out: Floats
) -> None:
    """out[p, row, :] = Σ weight × table[p, column, :], for the rows ``first:end``."""
    _, start, column, weight, band = stencil
    row = first
    while row < end:
        # Along the last axis, the rows of a band make one run.
        rows, e = min(band[_u(row)], end - row) if post == 1 else 1, _u(start[_u(row)])
        e1, e2, e3, e4 = e + _u(1), e + _u(2), e + _u(3), e + _u(4)
        w0, w1, w2, w3, w4 = weight[e], weight[e1], weight[e2], weight[e3], weight[e4]
        a0, a1, a2 = column[e] * post, column[e1] * post, column[e2] * post
        a3, a4, length = column[e3] * post, column[e4] * post, rows * post
        for p in range(pre):
            source, at = p * n * post, (p * (end - first) + row - first) * post
            if length < LANES:
                for i in range(source, source + length):
                    total = w0 * table[_u(a0 + i)] + w1 * table[_u(a1 + i)] + w2 * table[_u(a2 + i)]
                    out[_u(at + i - source)] = (
                        total + w3 * table[_u(a3 + i)] + w4 * table[_u(a4 + i)]
                    )
            else:
                for lane in range(0, length, LANES):
                    i = source + min(
                        lane, length - LANES
                    )  # the last vector overlaps the one before
                    sums = load(table, a0 + i) * w0 + load(table, a1 + i) * w1
                    sums = sums + load(table, a2 + i) * w2 + load(table, a3 + i) * w3
                    store(out, at + i - source, sums + load(table, a4 + i) * w4)
        for more in range(e + _u(WIDTH), _u(start[_u(row + 1)])):
            for p in range(pre):
                source, at = (p * n + column[more]) * post, (p * (end - first) + row - first) * post
                for i in range(post):
                    out[_u(at + i)] += weight[more] * table[_u(source + i)]
        row += rows


@subkernel
def mix_entries(stencil: Stencil, first: int, end: int, table: Floats, out: Floats) -> None:
    """The same for a single vector. Long bands are left to ``_mix_runs``."""
    _, start, column, weight, band = stencil
    row = first
    while row < end:
        e = _u(start[_u(row)])
        while row < end and band[_u(row)] < _LONG_BAND:
            total = 0.0
            while e < _u(start[_u(row + 1)]):
                e1, e2, e3, e4 = e + _u(1), e + _u(2), e + _u(3), e + _u(4)
                part = weight[e] * table[column[e]] + weight[e1] * table[column[e1]]
                part += weight[e2] * table[column[e2]] + weight[e3] * table[column[e3]]
                total, e = total + (part + weight[e4] * table[column[e4]]), e + _u(WIDTH)
            out[_u(row - first)], row = total, row + 1
        if row < end:
            rows, one = min(band[_u(row)], end - row), plain_int(1)
            _mix_runs(stencil, row, row + rows, table, one, one, one, out[row - first :])
            row += rows


@subkernel
def mix_log_entries(
    stencil: Stencil,
    first: int,
    end: int,
    table: Floats,
    pre: int,
    n: int,
    post: int,
    out: Floats,
    maximise: bool,
) -> None:
    """``_mix_log_runs`` for short runs, whose terms are gathered one by one."""
    start, column, weight = stencil.start, stencil.column, stencil.weight
    room = _STRETCH
    for row in range(first, end):
        room = max(room, start[row + 1] - start[row])
    terms, sums, ends = np.empty(2 * room), np.empty(room), np.empty(room, np.uint64)
    filled, count, written, last = _u(0), _u(0), _u(0), _u(pre * (end - first) * post)
    for p in range(pre):
        for row in range(first, end):
            low, high = _u(start[row]), _u(start[row + 1])
            for i in range(post):
                source, peak = _u(p * n * post + i), -np.inf
                for e in range(low, high, _u(WIDTH)):
                    for k in range(_u(WIDTH)):
                        term = weight[e + k] + table[source + _u(column[e + k]) * _u(post)]
                        terms[filled + e + k - low], peak = term, term if term > peak else peak
                out[written + count] = peak
                for e in range(filled, filled + high - low, _u(WIDTH)):
                    for k in range(_u(WIDTH)):
                        terms[e + k] -= peak
                filled += high - low
                ends[count], count = filled, count + _u(1)
                if filled >= _STRETCH or written + count == last:
                    if not maximise:
                        _add_log_sums(terms, ends, count, sums, out[written:])
                    filled, count, written = _u(0), _u(0), written + count


@subkernel
def _add_log_sums(
    terms: Floats, ends: np.ndarray, count: np.uint64, sums: Floats, out: Floats
) -> None:
    exp_in_place(terms, plain_int(ends[count - _u(1)]))
    e = _u(0)
    for i in range(count):
        total = 0.0
        while e < ends[i]:
            total += terms[e] + terms[e + _u(1)] + terms[e + _u(2)] + terms[e + _u(3)]
            total, e = total + terms[e + _u(4)], e + _u(WIDTH)
        sums[i] = total
    log_in_place(sums, plain_int(count))
    for i in range(count):
        out[i] += sums[i]


@subkernel
def _mix_log_runs(
    stencil: Stencil,
    first: int,
    end: int,
    table: Floats,
    pre: int,
    n: int,
    post: int,
    out: Floats,
    maximise: bool,
) -> None:
    """``_mix_runs`` in logarithms. Each sum is taken relative to its own largest term."""
    start, column, weight = stencil.start, stencil.column, stencil.weight
    peaks, terms, sums = np.empty(_RUN), np.empty(_RUN), np.empty(_RUN)
    for p in range(pre):
        for row in range(first, end):
            for skip in range(0, post, _RUN):
                count, at = (
                    min(_RUN, post - skip),
                    _u((p * (end - first) + row - first) * post + skip),
                )
                for i in range(count):
                    peaks[i], sums[i] = -np.inf, 0.0
                for summing in range(1 if maximise else 2):
                    for e in range(start[row], start[row + 1]):
                        source, w = _u((p * n + column[e]) * post + skip), weight[e]
                        for i in range(_u(0 if summing or w == -np.inf else count)):
                            term = w + table[source + i]
                            peaks[i] = term if term > peaks[i] else peaks[i]
                        if summing and w > -np.inf:
                            for i in range(_u(count)):
                                terms[i] = w + table[source + i] - peaks[i]
                            exp_in_place(terms, count)
                            for i in range(count):
                                sums[i] += terms[i]
                log_in_place(sums, 0 if maximise else count)
                for i in range(_u(count)):
                    out[at + i] = peaks[i] + sums[i]


@subkernel
def mix(
    stencil: Stencil,
    first: int,
    end: int,
    table: Floats,
    pre: int,
    n: int,
    post: int,
    out: Floats,
    in_logs: bool,
    maximise: bool,
) -> None:
    """Apply the rows ``first:end`` along one axis. The last is transposed, to make runs of it."""
    rows = end - first
    turns = post == 1 and min(pre, n, rows) >= 4
    if in_logs and not turns and post < _SHORT_RUN:
        mix_log_entries(stencil, first, end, table, pre, n, post, out, maximise)
    elif post == 1 and not turns:
        for p in range(pre):
            mix_entries(stencil, first, end, table[p * n :], out[p * rows :])
    else:
        blocks, room = (-(-pre // _TURNED), min(pre, _TURNED)) if turns else (1, 0)
        turned, mixed = np.empty(room * n), np.empty(room * rows)
        source, target = (turned, mixed) if turns else (table, out)
        for block in range(blocks):
            p = pre * block // blocks
            count = pre * (block + 1) // blocks - p
            before, after = (1, count) if turns else (pre, post)
            if turns:
                _turn(table[p * n :], count, n, turned)
            if in_logs:
                _mix_log_runs(stencil, first, end, source, before, n, after, target, maximise)
            else:
                _mix_runs(stencil, first, end, source, before, n, after, target)
            if turns:
                _turn(mixed, rows, count, out[p * rows :])

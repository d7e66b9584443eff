"""Large steps as matrix products and stencils, a block at a time.

Tables hold logarithms. A block of each input is read into wide numbers, which takes one ``exp`` for
each entry and none for a term.

A dense block is first multiplied in plain doubles, with each row of W and column of X scaled to a
largest entry of about 1, and nonzero entries raised to at least 2^-500. No product then underflows,
so a sum of 0 is a true zero, and a sum above 2^-430 is right to the last digit. Sums in between
are done again in wide numbers, each relative to its own largest term, as are all sparse ones.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.kernels.panels import (
    Panel,
    accumulate,
    aligned,
    new_panel,
    padded,
    read,
    write,
)
from inference.exact.kernels.shapes import Shape, W, X, list_offsets
from inference.exact.kernels.tiles import RESULT
from inference.exact.kernels.vectors import (
    LANES,
    Vector,
    any_positive,
    filled,
    greater,
    if_greater,
    load,
    power_of_two,
    store,
)
from inference.exact.kernels.wide import add
from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel

_LEAST_EXPONENT = -500.0
_TRUSTED = 2.0**-430
_PLAIN_DEPTH, _PLAIN_ROWS = 6, 3  # below these, scaling costs more than plain doubles save
_u = np.uint64


class Blocks(NamedTuple):
    """How many joint states of each group go into one block."""

    rows: int
    columns: int
    depth: int


class Job(NamedTuple):
    """Some blocks of the result, summed over some of the depth."""

    first_block: int
    end_block: int
    first_depth: int
    end_depth: int
    adds: bool  # to what the result already holds
    maximise: bool


@subkernel
def _wide_sum(
    w: Panel,
    w_at: int,
    w_step: int,
    x: Panel,
    x_at: int,
    lines: Ints,
    first: int,
    end: int,
    maximise: bool,
) -> tuple[Vector, Vector]:
    """Σ w[w_at + t × w_step] × (the vector of x on line ``lines[t]``), over t in ``first:end``."""
    total, top = filled(0.0), filled(-np.inf)
    for t in range(first, end):
        at = x_at + lines[_u(t)] * LANES
        top = greater(load(x.exponents, at) + w.exponents[_u(w_at + t * w_step)], top)
    for t in range(first, first if maximise else end):
        at, weight = x_at + lines[_u(t)] * LANES, _u(w_at + t * w_step)
        scale = power_of_two(load(x.exponents, at) + w.exponents[weight] - top)
        total = total + load(x.mantissas, at) * w.mantissas[weight] * scale
    return total, top


@subkernel
def _put(sums: Panel, at: int, total: Vector, top: Vector, adds: bool, maximise: bool) -> None:
    if adds and maximise:
        top = greater(top, load(sums.exponents, at))
    elif adds:
        total, top = add(total, top, load(sums.mantissas, at), load(sums.exponents, at))
    store(sums.mantissas, at, total)
    store(sums.exponents, at, top)


@subkernel
def _scale(panel: Panel, n_lines: int, n_lanes: int, plain: Floats, tops: Floats) -> None:
    """Write a panel as plain doubles, relative to the largest exponent in each lane."""
    for j in range(0, n_lanes, LANES):
        top, first, end = filled(-np.inf), j * n_lines, (j + LANES) * n_lines
        for at in range(first, end, LANES):
            top = greater(load(panel.exponents, at), top)
        store(tops, j, top)
        for at in range(first, end, LANES):
            exponent = load(panel.exponents, at)
            scale = power_of_two(greater(exponent - top, _LEAST_EXPONENT))
            store(plain, at, if_greater(exponent, -np.inf, load(panel.mantissas, at) * scale, 0.0))


@subkernel
def _plain_sums(w: Floats, w_at: int, x: Floats, x_at: int, depth: int, sums: Floats) -> None:
    """Four rows of W times a vector of columns of X."""
    first = second = third = fourth = filled(0.0)
    for k in range(depth):
        vector, at = load(x, x_at + k * LANES), w_at + k * LANES
        first, second = first + vector * w[_u(at)], second + vector * w[_u(at + 1)]
        third, fourth = third + vector * w[_u(at + 2)], fourth + vector * w[_u(at + 3)]
    store(sums, 0, first)
    store(sums, LANES, second)
    store(sums, 2 * LANES, third)
    store(sums, 3 * LANES, fourth)


@kernel
def multiply(
    shape: Shape, blocks: Blocks, w_table: Floats, x_table: Floats, result: Floats, job: Job
) -> None:
    """Do a job of a step whose vectors run along the columns."""
    maximise, sparse, row_start = job.maximise, shape.is_sparse, shape.row_start
    n_entries, width = shape.entries.shape[1], padded(blocks.columns)
    batch, rows = np.empty((3, 1), np.int64), np.empty((3, padded(blocks.rows)), np.int64)
    columns, depth = np.empty((3, width), np.int64), np.empty((3, blocks.depth), np.int64)
    w_size = padded(n_entries) if sparse else padded(blocks.rows) * blocks.depth
    w, x = new_panel(w_size), new_panel(width * blocks.depth)
    sums = new_panel(width * blocks.rows)
    plain = not (sparse or maximise) and blocks.depth >= _PLAIN_DEPTH and blocks.rows >= _PLAIN_ROWS
    plain_w, plain_x = aligned(plain * w_size), aligned(plain * width * blocks.depth)
    w_tops, x_tops, four = aligned(padded(blocks.rows)), aligned(width), aligned(4 * LANES)
    lines = np.empty(padded(n_entries) if sparse else blocks.depth, np.int64)
    zero, one = plain_int(0), plain_int(1)
    if sparse:
        for t in range(len(lines)):
            lines[t] = shape.entries[2, min(t, n_entries - 1)]
        batch[W, 0] = 0
        read(w_table, zero, batch[W], one, lines, n_entries, w, maximise)
    for t in range(n_entries if sparse else blocks.depth):
        lines[t] = shape.entries[1, t] if sparse else t
    w_step = 1 if sparse else LANES

    row_blocks = -(-shape.rows.size // blocks.rows)
    column_blocks = -(-shape.columns.size // blocks.columns)
    for block in range(job.first_block, job.end_block):
        # The batch changes fastest, because its variables may share cache lines.
        rest, in_batch = divmod(block, shape.batch.size)
        row, column = rest // column_blocks * blocks.rows, rest % column_blocks * blocks.columns
        n_rows = min(blocks.rows, shape.rows.size - row)
        n_columns = min(blocks.columns, shape.columns.size - column)
        list_offsets(shape.batch, in_batch, one, batch)
        if block == job.first_block or (in_batch == 0 and row_blocks > 1):
            list_offsets(shape.rows, row, n_rows, rows)
        if block == job.first_block or in_batch == 0:
            list_offsets(shape.columns, column, n_columns, columns)
        at = batch[RESULT, 0]
        if job.adds:
            read(result, at, rows[RESULT], n_rows, columns[RESULT], n_columns, sums, maximise)
        for k in range(job.first_depth, job.end_depth, blocks.depth):
            n_lines, adds = min(blocks.depth, job.end_depth - k), job.adds or k > job.first_depth
            list_offsets(shape.depth, k, n_lines, depth)
            read(x_table, batch[X, 0], depth[X], n_lines, columns[X], n_columns, x, maximise)
            if not sparse:
                read(w_table, batch[W, 0], depth[W], n_lines, rows[W], n_rows, w, maximise)
            if plain:
                _scale(w, n_lines, n_rows, plain_w, w_tops)
                _scale(x, n_lines, n_columns, plain_x, x_tops)
            for j in range(0, n_columns, LANES):
                x_at = j * n_lines
                for i in range(n_rows):
                    if sparse:
                        w_at, first, end = zero, row_start[_u(i)], row_start[_u(i + 1)]
                    else:
                        w_at, first, end = (i & -LANES) * n_lines + (i & LANES - 1), zero, n_lines
                    if plain:
                        if i & 3 == 0:
                            _plain_sums(plain_w, w_at, plain_x, x_at, n_lines, four)
                        total = load(four, (i & 3) * LANES)
                        top = if_greater(total, 0.0, load(x_tops, j) + w_tops[_u(i)], -np.inf)
                    if not plain or any_positive(if_greater(total, _TRUSTED, 0.0, total)):
                        total, top = _wide_sum(
                            w, w_at, w_step, x, x_at, lines, first, end, maximise
                        )
                    _put(sums, j * n_rows + i * LANES, total, top, adds, maximise)
        write(result, at, rows[RESULT], n_rows, columns[RESULT], n_columns, sums, maximise)


@kernel
def dot(
    shape: Shape, blocks: Blocks, w_table: Floats, x_table: Floats, result: Floats, job: Job
) -> None:
    """Do a job of a step whose vectors run along the depth. It has few sums, or sparse ones."""
    maximise, entries, n_entries = job.maximise, shape.entries, shape.entries.shape[1]
    n_rows, n_columns, width = shape.rows.size, shape.columns.size, padded(blocks.depth)
    batch, rows = np.empty((3, 1), np.int64), np.empty((3, n_rows), np.int64)
    columns, depth = np.empty((3, n_columns), np.int64), np.empty((3, width), np.int64)
    w, x = new_panel(n_rows * width), new_panel(n_columns * width)
    sums, zero, one = new_panel(n_entries * LANES), plain_int(0), plain_int(1)
    list_offsets(shape.rows, zero, n_rows, rows)
    list_offsets(shape.columns, zero, n_columns, columns)
    for block in range(job.first_block, job.end_block):
        list_offsets(shape.batch, block, one, batch)
        for k in range(job.first_depth, job.end_depth, blocks.depth):
            n_lanes = min(blocks.depth, job.end_depth - k)
            list_offsets(shape.depth, k, n_lanes, depth)
            read(w_table, batch[W, 0], rows[W], n_rows, depth[W], n_lanes, w, maximise)
            read(x_table, batch[X, 0], columns[X], n_columns, depth[X], n_lanes, x, maximise)
            for j in range(n_lanes, padded(n_lanes)):  # repeats must not count
                for i in range(n_rows):
                    w.exponents[(j & -LANES) * n_rows + i * LANES + j % LANES] = -np.inf
            for entry in range(n_entries):
                w_at, x_at = entries[0, entry] * LANES, entries[1, entry] * LANES
                total, top = filled(0.0), filled(-np.inf)
                for j in range(0, n_lanes, LANES):
                    a, b = w_at + j * n_rows, x_at + j * n_columns
                    top = greater(load(w.exponents, a) + load(x.exponents, b), top)
                for j in range(0, 0 if maximise else n_lanes, LANES):
                    a, b = w_at + j * n_rows, x_at + j * n_columns
                    scale = power_of_two(load(w.exponents, a) + load(x.exponents, b) - top)
                    total = total + load(w.mantissas, a) * load(x.mantissas, b) * scale
                _put(sums, entry * LANES, total, top, k > job.first_depth, maximise)
        _write_lane_totals(sums, entries[2], result, batch[RESULT, 0], job)


@subkernel
def _write_lane_totals(sums: Panel, offsets: Ints, result: Floats, base: int, job: Job) -> None:
    """Add up each vector of ``sums``, and write it to ``result[base + offsets]``."""
    count, one = len(offsets), plain_int(1)
    totals, lane = new_panel(padded(count)), new_panel(padded(count))
    at, line = np.empty(padded(count), np.int64), np.empty(1, np.int64)
    line[0] = 0
    for t in range(len(at)):
        at[t], totals.mantissas[t], totals.exponents[t] = offsets[min(t, count - 1)], 0.0, -np.inf
    if job.adds:
        read(result, base, line, one, at, count, totals, job.maximise)
    for k in range(LANES):
        for t in range(len(at)):
            source = min(t, count - 1) * LANES + k
            lane.mantissas[t], lane.exponents[t] = sums.mantissas[source], sums.exponents[source]
        accumulate(totals, lane, count, job.maximise)
    write(result, base, line, one, at, count, totals, job.maximise)

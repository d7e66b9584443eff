"""Blocks of a log table, copied out as wide numbers in the order that a product reads them.

A panel has *lines* (the index that a product sums over) and *lanes* (the index that its vectors run
along). The vector of lanes ``j : j + LANES`` on line ``k`` lies at ``j × lines + k × LANES``.
When maximising, the exponents are the logarithms themselves and the mantissas go unused.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.kernels.vectors import LANES, gather, greater, load, scatter, store
from inference.exact.kernels.wide import add, from_log, to_log
from inference.support.arrays import Floats, Ints
from inference.support.compiled import subkernel


class Panel(NamedTuple):
    mantissas: Floats
    exponents: Floats


@subkernel
def aligned(size: int) -> Floats:
    """Room for ``size`` doubles, in which no vector straddles two cache lines."""
    room = np.empty(size + 2 * LANES)
    return room[-np.int64(room.ctypes.data) // 8 % LANES :]


@subkernel
def new_panel(size: int) -> Panel:
    return Panel(aligned(size), aligned(size))


@subkernel
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@subkernel
def _is_run(offsets: Ints, count: int) -> bool:
    """Whether each vector's offsets are consecutive."""
    gaps = 0
    for j in range(0, count, LANES):
        for lane in range(1, LANES):
            gaps |= offsets[np.uint64(j + lane)] - offsets[np.uint64(j)] - lane
    return gaps == 0


@subkernel
def read(
    table: Floats,
    base: int,
    lines: Ints,
    n_lines: int,
    lanes: Ints,
    n_lanes: int,
    panel: Panel,
    maximise: bool,
) -> None:
    """Fill ``panel`` from ``table[base + lines[k] + lanes[j]]``."""
    mantissas, exponents = panel
    whole = n_lanes // LANES * LANES
    in_runs = whole if _is_run(lanes, whole) else 0
    for k in range(n_lines):
        first = base + lines[k]
        for j in range(0, in_runs, LANES):
            store(exponents, j * n_lines + k * LANES, load(table, first + lanes[np.uint64(j)]))
        for j in range(in_runs, n_lanes, LANES):
            store(exponents, j * n_lines + k * LANES, gather(table, first, lanes, j))
    for at in range(0, 0 if maximise else n_lines * padded(n_lanes), LANES):
        mantissa, exponent = from_log(load(exponents, at))
        store(mantissas, at, mantissa)
        store(exponents, at, exponent)


@subkernel
def write(
    table: Floats,
    base: int,
    lines: Ints,
    n_lines: int,
    lanes: Ints,
    n_lanes: int,
    panel: Panel,
    maximise: bool,
) -> None:
    """The reverse of ``read``. It uses the panel up."""
    mantissas, exponents = panel
    for at in range(0, 0 if maximise else n_lines * padded(n_lanes), LANES):
        store(exponents, at, to_log(load(mantissas, at), load(exponents, at)))
    whole = n_lanes // LANES * LANES
    in_runs = whole if _is_run(lanes, whole) else 0
    for k in range(n_lines):
        first = base + lines[k]
        for j in range(0, in_runs, LANES):
            store(table, first + lanes[np.uint64(j)], load(exponents, j * n_lines + k * LANES))
        for j in range(in_runs, n_lanes, LANES):
            scatter(table, first, lanes, j, load(exponents, j * n_lines + k * LANES))


@subkernel
def accumulate(totals: Panel, more: Panel, size: int, maximise: bool) -> None:
    """Add the first ``size`` numbers of ``more`` to ``totals``."""
    for at in range(0, size, LANES):
        ours, theirs = load(totals.exponents, at), load(more.exponents, at)
        if maximise:
            store(totals.exponents, at, greater(ours, theirs))
        else:
            mantissa, top = add(load(totals.mantissas, at), ours, load(more.mantissas, at), theirs)
            store(totals.mantissas, at, mantissa)
            store(totals.exponents, at, top)

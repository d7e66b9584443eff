"""A large step, seen as a batch of matrix products: result[b, i, j] = Σ_k W[b, i, k] X[b, k, j].

Each of b, i, j and k stands for a *group* of variables. Nothing is transposed in memory: a group
lists where its joint states lie in the three tables, a block at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.exact.kernels.tiles import MEMBER, RESULT, STATES, A, B, step_axes
from inference.exact.kernels.vectors import LANES
from inference.exact.planning.network import Network
from inference.exact.planning.pricing import MIN_COLUMNS
from inference.support.arrays import Ints
from inference.support.compiled import kernel, subkernel

W, X = A, B  # the columns of an axis table, once the inputs are in their places
_LISTED = 64  # joint states that are enough to hide the divisions for the other variables


class Group(NamedTuple):
    """The first variable changes fastest."""

    size: int
    axes: Ints  # rows of an axis table
    n_listed: int  # how many of them ``listed`` covers
    listed: Ints  # (table, joint state): offsets


class Shape(NamedTuple):
    """The groups of a step. A sparse table, be it W or the result, has ``entries``.

    In a *dot* step, vectors run along the depth; in the others, along the columns.
    """

    batch: Group
    rows: Group
    columns: Group
    depth: Group
    is_dot: bool
    is_sparse: bool
    is_swapped: bool  # W is the second input
    entries: Ints  # (3, entry): its row, its line of X, and its offset in its own table
    row_start: Ints  # entries are sorted by row
    x_lines: int  # the joint states of the sparse table's variables in X


@kernel
def axis_table(net: Network, message: int) -> tuple[Ints, int]:
    """The variables of a step, and its sparse message or -1."""
    axes, count, sparse = step_axes(net, message)
    return axes[:count], sparse


def group(axes: list[list[int]]) -> Group:
    table = np.array(axes, np.int64).reshape(-1, MEMBER + 1)
    return Group(_size(axes), table, *_list_first(table))


@kernel
def _list_first(axes: Ints) -> tuple[int, Ints]:
    count, length = 0, 1
    while count < len(axes) and length < _LISTED:
        count, length = count + 1, length * axes[count, STATES]
    listed, length = np.empty((3, length), np.int64), 1
    for table in range(3):
        listed[table, 0], length = 0, 1
        for row in range(count):
            for i in range(length, length * axes[row, STATES]):
                listed[table, i] = listed[table, i - length] + axes[row, table]
            length *= axes[row, STATES]
    return count, listed


@subkernel
def list_offsets(group: Group, first: int, count: int, found: Ints) -> None:
    """Write the offsets of ``count`` joint states to ``found``, (table, state).

    The last is repeated to fill a vector.
    """
    axes, listed, done = group.axes, group.listed, 0
    while done < count:
        rest, start = divmod(first + done, listed.shape[1])
        run = min(listed.shape[1] - start, count - done)
        result = w = x = 0
        for row in range(group.n_listed, len(axes)):
            rest, state = divmod(rest, axes[row, STATES])
            result += state * axes[row, RESULT]
            w, x = w + state * axes[row, W], x + state * axes[row, X]
        for i in range(run):
            source, target = np.uint64(start + i), np.uint64(done + i)
            found[RESULT, target] = result + listed[RESULT, source]
            found[W, target], found[X, target] = w + listed[W, source], x + listed[X, source]
        done += run
    for i in range(count, min(count + LANES, found.shape[1])):
        for table in range(3):
            found[table, i] = found[table, count - 1]


def shape_of(net: Network, message: int) -> Shape:
    """Group the variables of a step that has at most one sparse table."""
    table, sparse = axis_table(net, message)
    axes: list[list[int]] = table.tolist()
    if sparse < 0:
        only = [_size([v for v in axes if v[RESULT] and not v[other]]) for other in (B, A)]
        swapped = only[0] > only[1]
    else:
        swapped = bool(sparse == net.inputs[message, 1])
    for v in axes if swapped else ():
        v[A], v[B] = v[B], v[A]
    axes.sort(key=lambda v: v[X] or v[RESULT] or v[W])  # so that X is read in its own order
    members, dense = [v for v in axes if v[MEMBER] >= 0], [v for v in axes if v[MEMBER] < 0]
    batch = [v for v in dense if v[RESULT] and v[W] and v[X]]
    rows = [v for v in dense if v[RESULT] and v[W] and not v[X]]
    columns = [v for v in dense if v[RESULT] and not v[W]]
    depth = [v for v in dense if not v[RESULT]]
    is_dot = _size(columns) < MIN_COLUMNS

    entries, row_start, x_lines = np.empty((3, 0), np.int64), np.zeros(1, np.int64), 1
    if sparse >= 0:
        is_dot = sparse == message
        rows, lines = (
            [v for v in members if v[W if is_dot else RESULT]],
            [v for v in members if v[X]],
        )
        start = net.entry_start[net.table[sparse] : net.table[sparse] + 2]
        arity = net.scope_end[sparse] - net.scope_first[sparse]
        states = net.entry_states[start[0] : start[1]].reshape(-1, arity)
        strides = np.array([_strides(rows, arity), _strides(lines, arity)], np.int64)
        (entries, row_start), x_lines = _sort_entries(states, strides, _size(rows)), _size(lines)
        columns, depth = (lines, depth) if is_dot else (columns, lines + depth)
    groups = group(batch), group(rows), group(columns), group(depth)
    if is_dot and sparse < 0:
        row, column = np.divmod(np.arange(_size(rows) * _size(columns)), _size(columns))
        at = groups[1].listed[RESULT, row] + groups[2].listed[RESULT, column]
        entries = np.array([row, column, at])
    return Shape(*groups, is_dot, sparse >= 0, swapped, entries, row_start, x_lines)


def _size(axes: list[list[int]]) -> int:
    return math.prod([v[STATES] for v in axes])


def _strides(axes: list[list[int]], arity: int) -> list[int]:
    """What each variable of a sparse table counts for in a joint state of ``axes``."""
    strides, stride = [0] * arity, 1
    for v in axes:
        strides[v[MEMBER]], stride = stride, stride * v[STATES]
    return strides


@kernel
def _sort_entries(states: Ints, strides: Ints, n_rows: int) -> tuple[Ints, Ints]:
    """Return a shape's ``entries`` and ``row_start``, by a counting sort."""
    numbers, row_start = np.zeros((2, len(states)), np.int64), np.zeros(n_rows + 2, np.int64)
    for entry in range(len(states)):
        for member in range(states.shape[1]):
            numbers[0, entry] += strides[0, member] * states[entry, member]
            numbers[1, entry] += strides[1, member] * states[entry, member]
        row_start[numbers[0, entry] + 2] += 1
    for row in range(n_rows):
        row_start[row + 2] += row_start[row + 1]
    entries = np.empty((3, len(states)), np.int64)
    for entry in range(len(states)):
        row = numbers[0, entry]
        at, row_start[row + 1] = row_start[row + 1], row_start[row + 1] + 1
        entries[0, at], entries[1, at], entries[2, at] = row, numbers[1, entry], entry
    return entries, row_start[:-1]

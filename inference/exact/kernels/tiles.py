"""Index arithmetic for one step of the tree: where its terms lie in its three messages."""

import numpy as np

from inference.exact.planning.network import Network
from inference.support.arrays import Ints
from inference.support.compiled import plain_int, subkernel

# Columns of an axis table: a variable's stride in each of the three messages, then these.
RESULT, A, B, LOCAL, STATES, VARIABLE, MEMBER = range(7)
_u = np.uint64  # unsigned indices spare numba's check for negative ones


@subkernel
def step_axes(net: Network, result: int) -> tuple[Ints, int, int]:
    """Tabulate the variables of a step. Also returns their number and its sparse message, or -1."""
    messages = (result, net.inputs[result, 0], net.inputs[result, 1])
    room = 0
    for message in messages:
        room += net.scope_end[message] - net.scope_first[message]
    axes = np.empty((room + 1, 7), np.int64)
    count, sparse = 0, -1
    for role in range(3):
        message, stride = messages[role], 1
        for member in range(net.scope_end[message] - 1, net.scope_first[message] - 1, -1):
            variable, row = net.scopes[member], 0
            if net.cardinalities[variable] == 1:
                continue
            while row < count and axes[row, VARIABLE] != variable:
                row += 1
            if row == count:
                count += 1
                axes[row, RESULT] = axes[row, A] = axes[row, B] = axes[row, LOCAL] = 0
                axes[row, STATES], axes[row, VARIABLE] = net.cardinalities[variable], variable
                axes[row, MEMBER] = -1
            if net.sparse[message]:
                axes[row, MEMBER] = member - net.scope_first[message]
            else:
                axes[row, role] = stride
                stride *= axes[row, STATES]
        if net.sparse[message]:
            sparse = message
    return axes, count, sparse


@subkernel
def list_entries(
    net: Network, axes: Ints, count: int, sparse: int, column: int, message: int, listed: Ints
) -> None:
    """Write where each sparse entry lies in ``message``, whose strides are in ``column``."""
    if sparse < 0:
        listed[0] = 0
        return
    entries = net.offset[sparse + 1] - net.offset[sparse]
    arity = _u(net.scope_end[sparse] - net.scope_first[sparse])
    for entry in range(entries):
        listed[entry] = entry if net.sparse[message] else 0
    for row in range(0 if net.sparse[message] else count):
        if axes[row, MEMBER] >= 0 and axes[row, column]:
            first, stride = (
                _u(net.entry_start[net.table[sparse]] + axes[row, MEMBER]),
                axes[row, column],
            )
            for entry in range(entries):
                listed[entry] += stride * net.entry_states[first + _u(entry) * arity]


@subkernel
def expand(listed: np.ndarray, length: int, states: int, stride: int) -> None:
    """Repeat ``listed[:length]`` for each state of one more variable."""
    for state in range(1, states):
        for i in range(length):
            listed[_u(state * length + i)] = listed[i] + state * stride


@subkernel
def place(axes: Ints, rows: Ints, count: int, index: int) -> tuple[int, int, int]:
    """Set an odometer over ``rows[:count]`` to ``index``; return the three offsets there."""
    result = a = b = 0
    for k in range(count):
        row = rows[k]
        states = np.uint32(axes[row, STATES])
        state, index = plain_int(_u(index) % states), plain_int(_u(index) // states)
        result += state * axes[row, RESULT]
        a, b = a + state * axes[row, A], b + state * axes[row, B]
    return result, a, b

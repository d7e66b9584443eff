"""Laying out the agents' moves as a stencil, with no copy of them on the way."""

import numpy as np

from inference.support.arrays import Ints, offsets
from inference.support.compiled import kernel
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.joint_states import JointSpace
from klcontrol.solvers.exact.joint.stencil import WIDTH, Stencil


def stencil_of(space: JointSpace, *, reverse: bool) -> Stencil:
    """Log q of the space's edges. Rows are the places they leave, or if ``reverse`` arrive at."""
    n_rows = len(space.row_state)
    where = space.problem.dynamics, space.shapes[-2].copy(), space.row_state, space.place_of
    degrees, band = np.zeros(n_rows, np.int64), np.ones(n_rows, np.int64)
    empty = Stencil(space.first_row, band, np.empty(0, np.uint32), np.empty(0), band)
    _fill(empty, degrees, *where, reverse)
    start = offsets(np.maximum(-(-degrees // WIDTH), 1) * WIDTH)
    column, weight = np.zeros(start[-1], np.uint32), np.full(start[-1], -np.inf)
    stencil = Stencil(space.first_row, start, column, weight, band)
    _fill(stencil, start[:-1].copy(), *where, reverse)
    return stencil


@kernel
def _fill(
    stencil: Stencil,
    ends: Ints,
    dynamics: Dynamics,
    leaving: Ints,
    row_state: Ints,
    place_of: Ints,
    reverse: bool,
) -> None:
    """Append each edge to its row, and sort the rows. With no room, only count in ``ends``."""
    first_row, start, column, weight, _ = stencil
    for agent in range(len(leaving)):
        for place in range(leaving[agent]):
            own = dynamics.first_row[agent] + row_state[first_row[agent] + place]
            for entry in range(dynamics.row_start[own], dynamics.row_start[own + 1]):
                if dynamics.log_passive[entry] > -np.inf:
                    target = place_of[agent, dynamics.targets[entry]]
                    row = first_row[agent] + (target if reverse else place)
                    if len(column):
                        column[ends[row]] = place if reverse else target
                        weight[ends[row]] = dynamics.log_passive[entry]
                    ends[row] += 1
    for row in range(len(ends) if len(column) else 0):
        first, gap = start[row], ends[row] - start[row]
        while gap > 1:  # Shell's sort
            gap = gap // 3 if gap > 24 else 1
            for entry in range(first + gap, ends[row]):
                key, value, at = column[entry], weight[entry], entry
                while at - gap >= first and column[at - gap] > key:
                    column[at], weight[at] = column[at - gap], weight[at - gap]
                    at -= gap
                column[at], weight[at] = key, value
        for entry in range(ends[row], start[row + 1]):
            column[entry] = column[first]

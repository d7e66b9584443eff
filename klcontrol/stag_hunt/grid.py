"""The five moves, and the random walk on a grid."""

import numpy as np

from inference.support.arrays import Bools
from klcontrol.model.dynamics import Dynamics

MOVES = ("stay", "up", "down", "left", "right")
"""The moves' names, in the order of every table of moves."""
STEPS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


def grid_walk(is_open: Bools, n_agents: int) -> Dynamics:
    """The uniform walk on a grid's open cells. Every row has the five ``MOVES``, in order."""
    rows, columns = is_open.shape
    fenced = np.zeros((rows + 2, columns + 2), np.bool_)
    fenced[1:-1, 1:-1] = is_open
    cells = np.arange(is_open.size, dtype=np.int32).reshape(rows, columns)
    legal = np.empty((len(STEPS), rows, columns), np.bool_)
    targets = np.empty((rows, columns, len(STEPS)), np.int32)
    for move, (down, right) in enumerate(STEPS):
        legal[move] = fenced[1 + down : rows + 1 + down, 1 + right : columns + 1 + right]
        targets[..., move] = cells + legal[move] * np.int32(down * columns + right)
    legal[0] = True
    log_share = -np.log(np.arange(1, len(STEPS) + 1))[legal.sum(axis=0, dtype=np.int8) - 1]
    return Dynamics(
        first_row=np.zeros(n_agents, np.int64),
        n_states=np.full(n_agents, is_open.size),
        row_start=np.arange(0, targets.size + 1, len(STEPS)),
        targets=targets.ravel(),
        log_passive=np.where(legal, log_share, -np.inf).transpose(1, 2, 0).ravel(),
    )

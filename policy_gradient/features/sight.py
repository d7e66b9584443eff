"""What a hunter sees from each cell that it can move to, and how far it can get."""

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Bools, Ints
from inference.support.compiled import kernel
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import STEPS
from policy_gradient.features.base import Terms

HARE, STAG, HUNTER = range(3)


def moves_from(game: StagHunt, starts: ArrayLike) -> Ints:
    """The moves from the nearest of ``starts`` to each cell; T + 1 stands for any more than T."""
    steps = game.dynamics.targets.reshape(-1, len(STEPS))
    moves, frontier = np.full(len(steps), game.horizon + 1, np.int32), np.asarray(starts)
    for count in range(game.horizon + 1):
        moves[frontier] = count
        around = steps[frontier].ravel()
        frontier = np.unique(around[moves[around] > count])
        if not len(frontier):
            break
    return moves


def window_terms(game: StagHunt, vision: tuple[int, int], states: Ints) -> Terms:
    """One row for each state, hunter and move, with a term (kind, row, column) per thing seen."""
    start = np.zeros(states.size * len(STEPS) + 1, np.int64)
    return Terms(start, _look(states, (game.is_open, game.has_hare, game.has_stag), vision, start))


@kernel
def _look(states: Ints, grid: tuple[Bools, ...], vision: tuple[int, int], start: Ints) -> Ints:
    (is_open, has_hare, has_stag), (tall, wide) = grid, vision
    n_rows, n_columns = is_open.shape
    n_hunters, height, width = states.shape[1], 2 * tall + 1, 2 * wide + 1
    room = (height + 2) * (width + 2) + n_hunters + 1
    seen = np.empty((room, 3), np.int64)  # kind, row, column
    rows, columns = np.empty(n_hunters, np.int64), np.empty(n_hunters, np.int64)
    index = np.empty(4 * len(start) + len(STEPS) * room, np.int32)
    action = end = 0
    for state in range(len(states)):
        for hunter in range(n_hunters):
            rows[hunter] = states[state, hunter] // n_columns
            columns[hunter] = states[state, hunter] - rows[hunter] * n_columns
        for hunter in range(n_hunters):
            row, column = rows[hunter], columns[hunter]
            count = 0
            for r in range(max(row - tall - 1, 0), min(row + tall + 2, n_rows)):
                for c in range(max(column - wide - 1, 0), min(column + wide + 2, n_columns)):
                    seen[count, 0], seen[count, 1], seen[count, 2] = has_stag[r, c], r, c
                    count += has_hare[r, c] | has_stag[r, c]
            for other in range(n_hunters):
                r, c = rows[other], columns[other]
                seen[count, 0], seen[count, 1], seen[count, 2] = HUNTER, r, c
                near = (abs(r - row) <= tall + 1) & (abs(c - column) <= wide + 1)
                count += near & (other != hunter)
            if end + len(STEPS) * room > len(index):
                grown = np.empty(2 * len(index), np.int32)
                for k in range(end):
                    grown[k] = index[k]
                index = grown
            for down, right in STEPS:
                r, c = row + down, column + right
                if not (0 <= r < n_rows and 0 <= c < n_columns and is_open[r, c]):
                    r, c = row, column
                for k in range(count):
                    y, x = seen[k, 1] - r + tall, seen[k, 2] - c + wide
                    index[end] = (seen[k, 0] * height + y) * width + x
                    end += (y >= 0) & (y < height) & (x >= 0) & (x < width)
                action += 1
                start[action] = end
    return index[:end]

"""Users' tables of moves: out of whatever container, and with blocked moves merged."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats
from inference.support.compiled import kernel
from inference.support.inputs import as_array, as_floats, is_labelled
from inference.support.limits import Limits


def plain_numbers(
    given: Any,
    name: str,
    columns: Sequence[str] | None = None,
    rows: Sequence[Hashable] | None = None,
) -> np.ndarray:
    """Return real numbers as an array. One that is already so is not copied, however large.

    In pandas objects, the last axis is labelled by ``columns`` or by numbers from 0, and the one
    before it by ``rows``. Where either is None, the order counts.
    """
    if type(given) is np.ndarray and given.dtype.kind in "fiub":
        return given
    if hasattr(given, "toarray"):
        Limits().check(8.0 * math.prod(given.shape), f"{name}, made dense,", "pass a smaller one")
    numbered = columns and is_labelled(given) and given.axes[-1].dtype.kind in "iu"
    array = as_array(name, given, (rows, range(given.shape[-1]) if numbered else columns))
    return array if array.dtype.kind in "fiub" else as_floats(name, array)


def merge_blocked(log_probs: Floats, blocked: Bools, lands: int) -> None:
    """Count the ``blocked`` moves (batch, agent, move) toward the move ``lands``, in place.

    ``log_probs`` is contiguous, and of that shape or (batch, joint move).
    """
    batch, n_agents, n_moves = blocked.shape
    if log_probs.ndim == 3:
        _merge(log_probs.reshape(-1, 1, n_moves, 1), blocked.reshape(-1, n_moves), lands)
        return
    for agent in range(n_agents):
        by_move = log_probs.reshape(
            batch, n_moves**agent, n_moves, n_moves ** (n_agents - agent - 1)
        )
        _merge(by_move, blocked[:, agent].copy(), lands)


@kernel
def _merge(table: Floats, blocked: Bools, lands: int) -> None:
    for row, move in np.ndindex(blocked.shape):
        if blocked[row, move] and move != lands:
            for i, j in np.ndindex(table.shape[1], table.shape[3]):
                merged = np.logaddexp(table[row, i, lands, j], table[row, i, move, j])
                table[row, i, lands, j], table[row, i, move, j] = merged, -np.inf

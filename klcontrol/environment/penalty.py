"""The control cost of the moves that a learner takes. Nothing here needs PettingZoo."""

import numpy as np
from numpy.typing import ArrayLike

from inference.support.arrays import Floats, log_of
from klcontrol.model.problem import checked_lam
from klcontrol.policies.protocol import of_moves
from klcontrol.policies.users.checks import SUM_TOLERANCE, merge_blocked
from klcontrol.policies.users.outputs import plain_numbers
from klcontrol.stag_hunt.grid import MOVES


def control_penalty(
    probabilities: ArrayLike,
    actions: ArrayLike,
    action_masks: ArrayLike,
    lam: float,
    *,
    log: bool = False,
) -> Floats:
    """Return λ·log(p/q) of the moves taken.

    The team's reward less every hunter's penalty, summed over an episode, has the mean -C(p).
    A blocked move leaves the hunter in place, so its probability counts toward staying.

    Parameters
    ----------
    probabilities
        The policy's output before the step: (..., 5), which gives a penalty for each action; or
        (..., 5**M) over joint moves, which gives one for each joint action (..., M).
    actions, action_masks
        The actions taken (...), and the masks observed before them (..., 5).
    log
        Whether ``probabilities`` are logarithms.
    """
    lam = checked_lam(lam)
    table = np.asarray(plain_numbers(probabilities, "probabilities", MOVES), np.float64)
    taken = np.asarray(actions)
    legal = plain_numbers(action_masks, "action_masks", MOVES) != 0
    in_range = taken.dtype.kind in "iu" and ((taken >= 0) & (taken < len(MOVES))).all()
    if legal.shape != (*taken.shape, len(MOVES)) or not in_range:
        raise ValueError(
            "actions must be whole numbers from 0 to 4, with a mask of 5 entries each; "
            f"got shapes {taken.shape} and {legal.shape}"
        )
    hunters, log_passive = 1, -np.log(legal.sum(axis=-1))
    if table.shape != legal.shape:
        if not taken.ndim or table.shape != (*taken.shape[:-1], len(MOVES) ** taken.shape[-1]):
            raise ValueError(
                f"probabilities must have shape {legal.shape}, or (..., 5**M) over joint moves; "
                f"got {table.shape}"
            )
        hunters, log_passive = taken.shape[-1], log_passive.sum(axis=-1)
    weights = np.exp(table) if log else table
    totals = weights.sum(axis=-1)
    if not ((weights >= 0).all() and (abs(totals - 1) <= SUM_TOLERANCE).all()):
        raise ValueError("probabilities must be at least 0 and sum to one; are they logits?")
    merged = np.array(table if log else log_of(table), order="C").reshape(-1, table.shape[-1])
    merge_blocked(merged, ~legal.reshape(-1, hunters, len(MOVES)), stay := MOVES.index("stay"))
    landed = np.where(of_moves(legal, taken.astype(np.int64)), taken, stay).reshape(-1, hunters)
    made = np.ravel_multi_index(tuple(landed.T), [len(MOVES)] * hunters)
    log_taken = of_moves(merged, np.asarray(made)).reshape(np.shape(totals))
    penalties: Floats = lam * (log_taken - np.log(totals) - log_passive)
    return penalties

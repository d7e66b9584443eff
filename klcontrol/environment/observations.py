"""What a hunter sees in the environment, and the two bridges to an outside learner.

Nothing here needs PettingZoo.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inference.support.arrays import Floats, Ints, log_of
from klcontrol.model.problem import checked_lam
from klcontrol.policies.adapters import SUM_TOLERANCE, merge_blocked, plain_numbers
from klcontrol.policies.protocol import of_moves
from klcontrol.stag_hunt.game import StagHunt
from klcontrol.stag_hunt.grid import MOVES

Observation: TypeAlias = dict[str, NDArray[Any]]
AgentFunction: TypeAlias = Callable[[Observation], ArrayLike]


def observe(game: StagHunt, t: int, states: Ints) -> tuple[Ints, NDArray[np.int8]]:
    """Return every hunter's observation vector and action mask in ``states`` (..., hunter).

    A vector is ``[t, hunter, own row, own column, row 0, column 0, row 1, column 1, ...]``.
    """
    cells = game.to_positions(states)
    vectors = np.empty((*states.shape, 4 + 2 * game.n_agents), np.int64)
    vectors[..., 0] = t
    vectors[..., 1] = np.arange(game.n_agents)
    vectors[..., 2:4] = cells
    vectors[..., 4:] = cells.reshape(*states.shape[:-1], 1, 2 * game.n_agents)
    return vectors, (game.passive.log_moves(states) > -np.inf).view(np.int8)


def observation_policy(
    function: AgentFunction | Sequence[AgentFunction], game: StagHunt, *, batched: bool = False
) -> Callable[[int, ArrayLike], Floats]:
    """Turn a per-hunter function of the environment's observation into ``policy(t, positions)``.

    Parameters
    ----------
    function
        Takes one hunter's observation, a dict of ``"observation"`` and ``"action_mask"``, and
        returns its five move probabilities (or their logarithms: then score it with
        ``log=True``). Give a list for one function per hunter.
    batched
        Call it with a leading batch axis on both arrays, which is much faster.
    """
    functions = [function] * game.n_agents if callable(function) else list(function)
    if len(functions) != game.n_agents or not all(map(callable, functions)):
        raise ValueError(f"expected a function, or a list of {game.n_agents}: one for each hunter")
    return partial(_ask_hunters, functions, game, batched)


def _ask_hunters(
    functions: list[AgentFunction], game: StagHunt, batched: bool, t: int, positions: ArrayLike
) -> Floats:
    given = game.to_states(positions)
    states = given.reshape(-1, game.n_agents)
    vectors, masks = observe(game, t, states)
    answers = np.empty(masks.shape)
    calls: Sequence[slice | int] = [slice(None)] if batched else range(len(states))
    for hunter, function in enumerate(functions):
        name = f"the answer for hunter {hunter} at t={t}"
        for rows in calls:
            seen = {"observation": vectors[rows, hunter], "action_mask": masks[rows, hunter]}
            answer = plain_numbers(function(seen), name, MOVES)
            wanted = answers[rows, hunter].shape
            if answer.shape != wanted:
                state = game.describe(states[rows].reshape(-1, game.n_agents)[0])
                raise ValueError(
                    f"at t={t} in {state}, the function for hunter {hunter} must return move "
                    f"probabilities of shape {wanted}, got shape {answer.shape}"
                )
            answers[rows, hunter] = answer
    return answers.reshape(*given.shape, len(MOVES))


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

"""A small game's joint states, with where every move leads and what every state pays.

A step is taken in *stages*, one hunter at a time, so that every choice is among five moves. Under
distributed control each stage reads the state that the step began in. Under centralized control it
reads the state so far, and a move's logit is the log total of all joint moves that begin so, which
is the normaliser of the next stage.

All logits stand in one array: that of each distinct outcome, then -inf for blocked moves, and then
the normaliser of each (stage, state). An *entry* of the table is a (stage, move, state).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.joint_states import JointSpace
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.actions import distinct_rows
from policy_gradient.features.base import N_MOVES, HuntFeatures, Indices, Terms
from policy_gradient.rollouts.batch import controller_rewards

_CACHED_ENTRIES = 300_000


class Transitions(NamedTuple):
    """The table. A hunter can stay, so the joint states at the horizon include all earlier ones."""

    start: int
    every_step: bool  # whether every step is scored, or the last alone
    outcomes: Terms
    basis: Floats  # (term, feature)
    logit_at: Indices  # (stage, move, state): where the move's logit stands
    shifts: Ints  # (stage, move, state): what the move adds to the state's number
    log_q: Floats  # (stage, state): that of each legal move
    rewards: Floats  # (controller, state)
    team_rewards: Floats  # (state,), like the next two, which count hunters
    on_hares: Ints
    on_stags: Ints


def entry_bound(game: StagHunt) -> int:
    """At least as many entries as the game's table has."""
    cells = min(2 * game.horizon * (game.horizon + 1) + 1, game.is_open.size - len(set(game.walls)))
    states = max(cells, 2) ** min(game.n_agents, 64)  # one cell must not pass any number of hunters
    return int(N_MOVES * game.n_agents * states)


def _build(kind: type[HuntFeatures], game: StagHunt, vision: tuple[int, int]) -> Transitions:
    features, space, steps = kind(game, vision), JointSpace(game), game.horizon
    numbers = np.arange(int(space.counts[steps]))
    states = np.ascontiguousarray(space.states(steps, numbers))
    shifts = np.empty((game.n_agents, N_MOVES, len(states)), np.int32)
    blocked, log_q = np.empty(shifts.shape, np.bool_), np.empty(states.T.shape)
    for hunter in range(game.n_agents):
        # A move shifts the number alike wherever the others are, so one state a cell is enough.
        first, cell = distinct_rows(states[:, hunter, None].copy())
        targets, passive = (table[:, hunter].T for table in game.passive.moves(states[first]))
        moved = np.tile(states[first], (N_MOVES, 1))
        moved[:, hunter] = targets.ravel()
        reached = space.numbers(steps, moved).reshape(targets.shape)
        # A move out of reach starts on a cell that is only entered at the horizon.
        legal = (reached >= 0) & (passive > -np.inf)
        shifts[hunter] = np.where(legal, reached - first, 0).take(cell, axis=1)
        blocked[hunter], log_q[hunter] = ~legal.take(cell, axis=1), passive[0, cell]
    outcomes, logit_at = _outcomes(features, states, numbers + shifts)
    logit_at[blocked] = len(outcomes.start) - 1
    paid = game.payoffs.earnings(game.horizon, states)
    return Transitions(
        int(space.numbers(steps, game.starts[None])[0]),
        game.cost == "path",
        *features.basis(outcomes),
        logit_at.astype(np.uint32),
        shifts,
        log_q,
        rewards=controller_rewards(paid, features.independent).copy(),
        team_rewards=paid.team,
        on_hares=np.einsum("sh->s", game.has_hare.take(states), dtype=np.int32),
        on_stags=np.einsum("sh->s", paid.in_quorum, dtype=np.int32),
    )


def _outcomes(features: HuntFeatures, states: Ints, following: Ints) -> tuple[Terms, Ints]:
    """Find the distinct outcomes and each entry's logit. Features do not tell hunters apart."""
    n_states, n_hunters = states.shape
    if features.independent:
        views = np.empty((n_states, n_hunters, N_MOVES, n_hunters), np.int64)
        for hunter in range(n_hunters):
            views[:, hunter, :, 0] = states[following[hunter].T, hunter]
            views[:, hunter, :, 1:] = np.sort(np.delete(states, hunter, axis=1))[:, None]
        first, which = distinct_rows(views.reshape(-1, n_hunters))
        logit_at = which.reshape(views.shape[:3]).transpose(1, 2, 0).copy()
        return features.terms(states).take(first), logit_at
    first, which = distinct_rows(np.sort(states))
    logit_at = following + len(first) + 1 + n_states * np.arange(1, n_hunters + 1)[:, None, None]
    logit_at[-1] = which[following[-1]]
    return features.terms(states[first]), logit_at


_cached = lru_cache(maxsize=8)(_build)


def transitions_of(features: HuntFeatures) -> Transitions:
    """Return the game's table. Small ones are kept, for the next seed or λ."""
    build = _cached if entry_bound(features.game) <= _CACHED_ENTRIES else _build
    return build(type(features), features.game, features.vision)

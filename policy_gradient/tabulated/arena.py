"""A small game's joint states, numbered and linked, for ``tabulated``.

A step is taken in *stages*, one hunter at a time, so that every choice has five options. Under
distributed control each stage reads the state that the step began in. Under centralized control it
reads the state so far, and a move's logit is the log total of all joint moves that begin so, which
is the normaliser of the next stage.

Links point into one array of *values*: the logit of each distinct outcome, then -inf for blocked
moves, and then the normaliser of each (stage, state). A *slot* is a (stage, move, state).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.sight import reachable
from policy_gradient.features.terms import Indices, Terms
from policy_gradient.features.thesis import N_MOVES, FeatureSet
from policy_gradient.learners.options import catches_in, distinct_rows

_CACHED_SLOTS = 300_000


class Arena(NamedTuple):
    """A game's joint states, numbered: the product of the cells that each hunter can reach."""

    start: int
    outcomes: Terms
    basis: Floats  # (term, feature)
    links: Indices  # (stage, move, state): where ``values`` holds the move's logit
    shifts: Ints  # (stage, move, state): what the move adds to the state's number
    log_q: Floats  # (stage, state): that of each legal move
    rewards: Floats  # (chooser, state)
    totals: Floats  # as in ``Catches``


def slot_bound(game: StagHunt) -> int:
    """At least as many slots as the game's arena has."""
    cells = min(2 * game.horizon * (game.horizon + 1) + 1, game.is_open.size - len(set(game.walls)))
    return int(N_MOVES * game.n_agents * cells ** min(game.n_agents, 64))


def _build_arena(kind: type[FeatureSet], game: StagHunt, vision: tuple[int, int]) -> Arena:
    features, n_hunters = kind(game, vision), game.n_agents
    reach = [reachable(game, [start]) for start in game.starts]
    sizes = [len(cells) for cells in reach]
    places = np.indices(sizes).reshape(n_hunters, -1)
    states = np.stack([cells[place] for cells, place in zip(reach, places, strict=True)], axis=1)
    shifts = np.empty((n_hunters, N_MOVES, len(states)), np.int32)
    blocked, log_q = np.empty(shifts.shape, np.bool_), np.empty(places.shape)
    start = 0
    for hunter, cells in enumerate(reach):
        stride = math.prod(sizes[hunter + 1 :])
        targets = game.dynamics.targets.reshape(-1, N_MOVES)[cells].T
        passive = game.dynamics.log_passive.reshape(-1, N_MOVES)[cells].T
        # A move out of reach starts on a cell that is only entered at the horizon.
        legal = np.isin(targets, cells) & (passive > -np.inf)
        jumps = np.where(legal, np.searchsorted(cells, targets) - np.arange(len(cells)), 0)
        shifts[hunter] = (jumps * stride)[:, places[hunter]]
        blocked[hunter], log_q[hunter] = ~legal[:, places[hunter]], passive[0, places[hunter]]
        start += stride * int(np.searchsorted(cells, game.starts[hunter]))
    following = shifts + np.arange(len(states))
    outcomes, links = _link(features, states, following)
    links[blocked] = len(outcomes.start) - 1
    catches = catches_in(game, states)
    rewards = np.ascontiguousarray(catches.rewards(features.independent))
    return Arena(
        start,
        *features.basis(outcomes),
        links.astype(np.uint32),
        shifts,
        log_q,
        rewards,
        catches.totals,
    )


def _link(features: FeatureSet, states: Ints, following: Ints) -> tuple[Terms, Ints]:
    """Find the distinct outcomes and link every slot. Features do not tell hunters apart."""
    n_states, n_hunters = states.shape
    if features.independent:
        views = np.empty((n_states, n_hunters, N_MOVES, n_hunters), np.int64)
        for hunter in range(n_hunters):
            views[:, hunter, :, 0] = states[following[hunter].T, hunter]
            views[:, hunter, :, 1:] = np.sort(np.delete(states, hunter, axis=1))[:, None]
        first, which = distinct_rows(views.reshape(-1, n_hunters))
        links = which.reshape(views.shape[:3]).transpose(1, 2, 0).copy()
        return features.terms(states).take(first), links
    first, which = distinct_rows(np.sort(states))
    links = following + len(first) + 1 + n_states * np.arange(1, n_hunters + 1)[:, None, None]
    links[-1] = which[following[-1]]
    return features.terms(states[first]), links


_cached_arena = lru_cache(maxsize=8)(_build_arena)


def arena_of(features: FeatureSet) -> Arena:
    """Number the game's states. Small arenas are kept, for the next seed or λ."""
    build = _cached_arena if slot_bound(features.game) <= _CACHED_SLOTS else _build_arena
    return build(type(features), features.game, features.vision)

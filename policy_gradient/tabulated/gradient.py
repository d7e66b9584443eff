"""The thesis's gradient on a game so small that the whole policy fits a table.

It is the estimate of ``rollouts``, several times sooner: one kernel tabulates the policy over the
``arena``, walks the rollouts through the table, and sums weights per slot instead of per rollout.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, subkernel
from policy_gradient.features.terms import Indices, spread_rows, sum_rows
from policy_gradient.features.thesis import N_MOVES, FeatureSet
from policy_gradient.learners.rollouts import N_MEANS
from policy_gradient.learners.weighting import Weighting, weigh
from policy_gradient.tabulated.arena import arena_of
from policy_gradient.tabulated.stages import pull_back, tabulate
from policy_gradient.tabulated.vectors import fill_random, levels_passed, summed

BYTES_PER_SLOT = 72


class _Board(NamedTuple):
    """An arena at one λ, with room for a batch."""

    outcome_start: Ints
    outcome_ids: Ints
    links: Indices
    shifts: Ints
    rewards: Floats  # over λ
    totals: Floats
    credits: Floats  # (stage, state): log q, plus the state's reward if every step is scored
    shares: Floats
    gains: Floats
    levels: Indices
    slots: Indices  # (time, stage, rollout)
    start: int
    every_step: bool


class TabulatedGradient:
    """Estimates the gradient again and again, in the same buffers."""

    def __init__(self, features: FeatureSet, lam: float, n: int, weighting: Weighting) -> None:
        game, arena = features.game, arena_of(features)
        n_stages, _, n_states = shape = arena.links.shape
        rewards, credits = arena.rewards / lam, arena.log_q.copy()
        if game.cost == "path":  # collecting a reward on leaving its state saves a look-up
            credits[: len(rewards)] += rewards
        self._basis, self._weighting = arena.basis, weighting
        self._board = _Board(
            *arena.outcomes,
            arena.links,
            arena.shifts,
            rewards,
            arena.totals,
            credits,
            shares=np.empty(shape),
            gains=np.empty(shape),
            levels=np.empty((n_stages, n_states * (N_MOVES - 1)), np.uint32),
            slots=np.empty((game.horizon, n_stages, n), np.uint32),
            start=arena.start,
            every_step=game.cost == "path",
        )

    def __call__(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        table, means = self._basis.dot(theta), np.empty(N_MEANS)
        _estimate(self._board, int(rng.random() * 2**53), *self._weighting, table, means)
        return table.dot(self._basis), means


@kernel
def _estimate(
    board: _Board, seed: int, exponential: bool, baseline: float, table: Floats, means: Floats
) -> None:
    """Replace each term's weight in ``table`` by the slope along it."""
    n_stages, _, n_states = board.links.shape
    horizon, n, n_outcomes = len(board.slots), board.slots.shape[2], len(board.outcome_start) - 1
    values = np.empty(n_outcomes + 1 + n_stages * n_states)
    normalisers = values[n_outcomes + 1 :].reshape(n_stages, n_states)
    sum_rows(board.outcome_start, board.outcome_ids, table, values)
    values[n_outcomes] = -np.inf
    for stage in range(n_stages - 1, -1, -1):
        tables = board.shares[stage], board.gains[stage], board.levels[stage]
        tabulate(values, board.links[stage], board.credits[stage], *tables, normalisers[stage])

    weights = np.empty((len(board.rewards), n))
    _walk(board, seed, weights, means)
    weigh(weights, exponential, baseline)

    # Weights are summed in fixed point, as whole numbers pile up in one place faster.
    unit, units = horizon / 2.0**62, np.empty(n, np.int64)
    piles = np.empty((_pile_count(n_states, n), N_MOVES * n_states), np.int64)
    values[:] = 0.0
    for stage in range(n_stages):
        for i in range(n if stage < len(weights) else 0):
            units[i] = np.int64(weights[stage, i] * (1 / unit))
        piles[:] = 0
        for t in range(horizon):
            _pile_up(board.slots[t, stage], units, piles)
        taken = _merged(piles).reshape(N_MOVES, n_states)
        pull_back(taken, unit, board.links[stage], board.shares[stage], normalisers[stage], values)
    table[:] = 0.0
    spread_rows(board.outcome_start, board.outcome_ids, values, table)


@subkernel
def _walk(board: _Board, seed: int, returns: Floats, means: Floats) -> None:
    horizon, n_stages, n = board.slots.shape
    n_choosers, n_states = board.rewards.shape
    counter, words = np.uint64(seed), np.empty((n + 1) // 2, np.uint64)
    randoms = words.view(np.uint32)
    states, ones = np.empty(n, np.uint32), np.empty(n, np.int64)
    began = states if n_choosers == 1 else np.empty(n, np.uint32)
    visits = np.empty((2, _pile_count(n_states, n), n_states), np.int64)  # unscored, scored
    states[:], ones[:], visits[:] = board.start, 1, 0
    for chooser in range(n_choosers):
        returns[chooser] = -board.rewards[chooser, board.start] if board.every_step else 0.0
    for t in range(horizon):
        for i in range(n if n_choosers > 1 else 0):
            began[i] = states[i]
        for stage in range(n_stages):
            counter = fill_random(counter, words)
            levels, chosen = board.levels[stage], board.slots[t, stage]
            shifts, gains = board.shifts[stage].ravel(), board.gains[stage].ravel()
            gained = returns[stage % n_choosers]
            if t == 0 and stage < n_choosers:
                _first_moves(board.start, levels, shifts, gains, randoms, chosen, states, gained)
                continue
            for i in range(n):
                state = np.uint64(began[i])
                slot = levels_passed(levels, state, randoms[i]) * np.uint64(n_states) + state
                chosen[i] = slot
                states[i] += shifts[slot]
                gained[i] += gains[slot]
        _pile_up(states, ones, visits[int(board.every_step or t == horizon - 1)])
    for chooser in range(n_choosers):
        for i in range(n):
            returns[chooser, i] += board.rewards[chooser, states[i]]
    _summarise(board, _merged(visits[0]), _merged(visits[1]), summed(returns.ravel()), means)


@subkernel
def _first_moves(
    start: int,
    levels: Indices,
    shifts: Ints,
    gains: Floats,
    randoms: Indices,
    chosen: Indices,
    states: Indices,
    gained: Floats,
) -> None:
    """A stage in which all rollouts are at the start. Needing no look-ups, it is vectorised."""
    n_states, at = len(shifts) // N_MOVES, 4 * start
    level = levels[at], levels[at + 1], levels[at + 2], levels[at + 3]
    slot = start, start + n_states, start + 2 * n_states, start + 3 * n_states, start + 4 * n_states
    shift = shifts[slot[0]], shifts[slot[1]], shifts[slot[2]], shifts[slot[3]], shifts[slot[4]]
    gain = gains[slot[0]], gains[slot[1]], gains[slot[2]], gains[slot[3]], gains[slot[4]]
    for i in range(len(chosen)):
        taken, moved, won = slot[0], shift[0], gain[0]
        for move in range(1, N_MOVES):
            if randoms[i] >= level[move - 1]:
                taken, moved, won = slot[move], shift[move], gain[move]
        chosen[i] = taken
        states[i] += moved
        gained[i] += won


@subkernel
def _summarise(board: _Board, unscored: Ints, scored: Ints, returned: float, means: Floats) -> None:
    rewards, totals, n = board.rewards, board.totals, board.slots.shape[2]
    paid = team = hares = stags = 0.0
    for chooser in range(len(rewards)):
        for state in range(len(scored)):
            paid += scored[state] * rewards[chooser, state]
    for state in range(len(scored)):
        team += scored[state] * totals[0, state]
        hares += (unscored[state] + scored[state]) * totals[1, state]
        stags += (unscored[state] + scored[state]) * totals[2, state]
    means[0], means[1] = (paid - returned) / n, team / n
    means[2], means[3] = hares / board.slots.size, stags / board.slots.size


@subkernel
def _pile_count(n_states: int, n: int) -> int:
    """Additions to one place wait for each other, so where many meet they go to four piles."""
    return 4 if n_states < n else 1


@subkernel
def _pile_up(places: Indices, amounts: Ints, piles: Ints) -> None:
    whole = len(places) // 4 if len(piles) == 4 else 0
    for i in range(whole):
        for pile in range(4):
            piles[pile, places[4 * i + pile]] += amounts[4 * i + pile]
    for i in range(np.uint64(4 * whole), np.uint64(len(places))):
        piles[0, places[i]] += amounts[i]


@subkernel
def _merged(piles: Ints) -> Ints:
    first: Ints = piles[0]
    for place in range(len(first) if len(piles) == 4 else 0):
        first[place] += piles[1, place] + piles[2, place] + piles[3, place]
    return first

"""The thesis's gradient on a game so small that the whole policy fits a table.

It is ``sampled_gradient``, several times sooner: one kernel tabulates the policy, walks the
rollouts through the table, and sums their weights per entry of the table instead of per rollout.
"""

from typing import Any

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, subkernel
from policy_gradient.features.base import N_MOVES, HuntFeatures, Indices, spread_rows, sum_rows
from policy_gradient.rollouts.batch import BatchMeans
from policy_gradient.rollouts.weights import Weighting, summed, weigh
from policy_gradient.tabulated.stages import (
    Buffers,
    fill_random,
    pull_back,
    tabulate,
    thresholds_passed,
)
from policy_gradient.tabulated.transitions import Transitions, transitions_of

BYTES_PER_ENTRY = 72


class TabulatedGradient:
    """Estimates the gradient again and again, in the same buffers."""

    def __init__(self, features: HuntFeatures, lam: float, n: int, weighting: Weighting) -> None:
        game = transitions_of(features)
        n_stages, _, n_states = shape = game.shifts.shape
        rewards, bonuses = game.rewards / lam, game.log_q.copy()
        if game.every_step:  # collecting a reward on leaving its state saves a look-up
            bonuses[: len(rewards)] += rewards
        thresholds = np.empty((n_stages, n_states * (N_MOVES - 1)), np.uint32)
        taken = np.empty((features.game.horizon, n_stages, n), np.uint32)
        work = Buffers(bonuses, np.empty(shape), np.empty(shape), thresholds, taken)
        # Plain tuples pass in and out of a kernel sooner than named ones.
        self._fields = tuple(game._replace(rewards=rewards)), tuple(work), tuple(weighting)
        self._basis = game.basis

    def __call__(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, BatchMeans]:
        table, seed = self._basis.dot(theta), int(rng.random() * 2**53)
        means = _estimate(self._fields, seed, table)
        return table.dot(self._basis), BatchMeans(*means)


@kernel
def _estimate(fields: Any, seed: int, table: Floats) -> Any:
    """Replace each term's weight in ``table`` by the slope along it. Rewards are over λ."""
    transitions, buffers, weighting = fields
    game, work = Transitions(*transitions), Buffers(*buffers)
    horizon, n_stages, n = work.taken.shape
    n_states, n_outcomes = len(game.team_rewards), len(game.outcomes.start) - 1
    logits = np.empty(n_outcomes + 1 + n_stages * n_states)
    normalisers = logits[n_outcomes + 1 :].reshape(n_stages, n_states)
    sum_rows(game.outcomes.start, game.outcomes.ids, table, logits)
    logits[n_outcomes] = -np.inf
    for stage in range(n_stages - 1, -1, -1):
        tabulate(logits, game.logit_at[stage], work, stage, normalisers[stage])

    weights = np.empty((len(game.rewards), n))
    means = _walk(game, work, seed, weights)
    weigh(weights, *weighting)

    # Weights are summed in fixed point, as whole numbers add up in one place faster.
    unit, units = horizon / 2.0**62, np.empty(n, np.int64)
    histograms = np.empty((_histogram_count(n_states, n), N_MOVES * n_states), np.int64)
    slopes = logits  # reused, and with it the normalisers
    slopes[:] = 0.0
    for stage in range(n_stages):
        for i in range(n if stage < len(weights) else 0):
            units[i] = np.int64(weights[stage, i] * (1 / unit))
        histograms[:] = 0
        for t in range(horizon):
            _add_up(work.taken[t, stage], units, histograms)
        taken = _merged(histograms).reshape(N_MOVES, n_states)
        pull_back(taken, unit, game.logit_at[stage], work.p[stage], normalisers[stage], slopes)
    table[:] = 0.0
    spread_rows(game.outcomes.start, game.outcomes.ids, slopes, table)
    return means[:]


@subkernel
def _walk(game: Transitions, work: Buffers, seed: int, returns: Floats) -> BatchMeans:
    horizon, n_stages, n = work.taken.shape
    n_controllers, n_states = game.rewards.shape
    counter, words = np.uint64(seed), np.empty((n + 1) // 2, np.uint64)
    randoms = words.view(np.uint32)
    states, ones = np.empty(n, np.uint32), np.empty(n, np.int64)
    began = states if n_controllers == 1 else np.empty(n, np.uint32)
    unscored = np.zeros((_histogram_count(n_states, n), n_states), np.int64)  # visits
    scored = np.zeros(unscored.shape, np.int64)
    states[:], ones[:] = game.start, 1
    for controller in range(n_controllers):
        returns[controller] = -game.rewards[controller, game.start] if game.every_step else 0.0
    for t in range(horizon):
        for i in range(n if n_controllers > 1 else 0):
            began[i] = states[i]
        for stage in range(n_stages):
            counter = fill_random(counter, words)
            thresholds, taken = work.thresholds[stage], work.taken[t, stage]
            shifts, gains = game.shifts[stage].ravel(), work.gains[stage].ravel()
            gained = returns[stage % n_controllers]
            if t == 0 and stage < n_controllers:
                _first_moves(game, work, stage, randoms, states, gained)
                continue
            for i in range(n):
                state = np.uint64(began[i])
                move = thresholds_passed(thresholds, state, randoms[i])
                taken[i] = entry = move * np.uint64(n_states) + state
                states[i] += shifts[entry]
                gained[i] += gains[entry]
        _add_up(states, ones, scored if game.every_step or t == horizon - 1 else unscored)
    for controller in range(n_controllers):
        for i in range(n):
            returns[controller, i] += game.rewards[controller, states[i]]
    return _means(game, _merged(unscored), _merged(scored), returns, work.taken.size)


@subkernel
def _first_moves(
    game: Transitions, work: Buffers, stage: int, randoms: Indices, states: Indices, gained: Floats
) -> None:
    """A stage in which all rollouts are at the start. Needing no look-ups, it is vectorised."""
    start, thresholds, taken = game.start, work.thresholds[stage], work.taken[0, stage]
    shifts, gains = game.shifts[stage].ravel(), work.gains[stage].ravel()
    n_states, k = len(shifts) // N_MOVES, 4 * start
    threshold = thresholds[k], thresholds[k + 1], thresholds[k + 2], thresholds[k + 3]
    at = start, start + n_states, start + 2 * n_states, start + 3 * n_states, start + 4 * n_states
    shift = shifts[at[0]], shifts[at[1]], shifts[at[2]], shifts[at[3]], shifts[at[4]]
    gain = gains[at[0]], gains[at[1]], gains[at[2]], gains[at[3]], gains[at[4]]
    for i in range(len(taken)):
        entry, moved, won = at[0], shift[0], gain[0]
        for move in range(1, N_MOVES):
            if randoms[i] >= threshold[move - 1]:
                entry, moved, won = at[move], shift[move], gain[move]
        taken[i] = entry
        states[i] += moved
        gained[i] += won


@subkernel
def _means(
    game: Transitions, unscored: Ints, scored: Ints, returns: Floats, moves: int
) -> BatchMeans:
    paid, team, hares, stags, n = 0.0, 0.0, 0, 0, returns.shape[1]
    for controller in range(len(returns)):
        for state in range(len(scored)):
            paid += scored[state] * game.rewards[controller, state]
    for state in range(len(scored)):
        team += scored[state] * game.team_rewards[state]
        hares += (unscored[state] + scored[state]) * game.on_hares[state]
        stags += (unscored[state] + scored[state]) * game.on_stags[state]
    return BatchMeans((paid - summed(returns.ravel())) / n, team / n, hares / moves, stags / moves)


@subkernel
def _histogram_count(n_states: int, n: int) -> int:
    """Additions to one place wait for each other, so where many meet they go to four copies."""
    return 4 if n_states < n else 1


@subkernel
def _add_up(places: Indices, amounts: Ints, histograms: Ints) -> None:
    whole = len(places) // 4 if len(histograms) == 4 else 0
    for i in range(whole):
        for copy in range(4):
            histograms[copy, places[4 * i + copy]] += amounts[4 * i + copy]
    for i in range(np.uint64(4 * whole), np.uint64(len(places))):
        histograms[0, places[i]] += amounts[i]


@subkernel
def _merged(histograms: Ints) -> Ints:
    first: Ints = histograms[0]
    for place in range(len(first) if len(histograms) == 4 else 0):
        first[place] += histograms[1, place] + histograms[2, place] + histograms[3, place]
    return first

"""The thesis's gradient on a game so small that the whole policy fits a table.

It is ``sampled_gradient``, several times sooner: one kernel tabulates the policy, walks the
rollouts through the table, and sums their weights per entry of the table instead of per rollout.
"""

from typing import Any, NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, subkernel
from policy_gradient.features.base import N_MOVES, HuntFeatures, Indices, spread_rows, sum_rows
from policy_gradient.rollouts.batch import BatchMeans
from policy_gradient.rollouts.weights import Weighting, summed, weigh
from policy_gradient.tabulated.stages import (
    Table,
    fill_random,
    pull_back,
    tabulate,
    thresholds_passed,
)
from policy_gradient.tabulated.transitions import transitions_of

BYTES_PER_ENTRY = 72


class _Rules(NamedTuple):
    """What rollouts look up."""

    start: int
    every_step: bool
    thresholds: Indices  # (stage, state × 4): cumulative probabilities
    shifts: Ints  # (stage, entry)
    gains: Floats  # (stage, entry): those of the ``Table``
    rewards: Floats  # (controller, state), over λ


class _Batch(NamedTuple):
    """The rollouts' way through the table."""

    words: Indices
    randoms: Indices  # the halves of ``words``
    states: Indices
    began: Indices  # the states that a stage reads: with one controller, the same array
    taken: Indices  # (time, stage, rollout): the entry, within its stage
    returns: Floats  # (controller, rollout)
    amounts: Ints  # (rollout,): what each adds to a histogram
    unscored: Ints  # (copy, state): the visits at steps that are not scored
    scored: Ints


class TabulatedGradient:
    """Estimates the gradient again and again, in the same buffers.

    All arrays and their views are made here, as a kernel that makes none compiles far sooner.
    """

    def __init__(self, features: HuntFeatures, lam: float, n: int, weighting: Weighting) -> None:
        game = transitions_of(features)
        n_stages, _, n_states = shape = game.shifts.shape
        rewards, bonuses = game.rewards / lam, game.log_q.copy()
        if game.every_step:  # collecting a reward on leaving its state saves a look-up
            bonuses[: len(rewards)] += rewards
        logits = np.empty(len(game.outcomes.start) + bonuses.size)
        normalisers = logits[-bonuses.size :].reshape(bonuses.shape)
        p, gains, scratch = np.empty(shape), np.empty(shape), np.empty((3, n_states))
        flat_p, flat_gains = p.reshape(n_stages, -1), gains.reshape(n_stages, -1)
        shifts = game.shifts.reshape(n_stages, -1)
        table = Table(game.logit_at, logits, normalisers, bonuses, p, flat_p, gains, scratch)
        thresholds = np.empty((n_stages, n_states * (N_MOVES - 1)), np.uint32)
        rules = _Rules(game.start, game.every_step, thresholds, shifts, flat_gains, rewards)

        # Additions to one place wait for each other, so where many meet they go to four copies.
        copies = 4 if n_states < n else 1
        words, states = np.empty((n + 1) // 2, np.uint64), np.empty(n, np.uint32)
        batch = _Batch(
            words=words,
            randoms=words.view(np.uint32),
            states=states,
            began=states if len(rewards) == 1 else np.empty_like(states),
            taken=np.empty((features.game.horizon, n_stages, n), np.uint32),
            returns=np.empty((len(rewards), n)),
            amounts=np.empty(n, np.int64),
            unscored=np.empty((copies, n_states), np.int64),
            scored=np.empty((copies, n_states), np.int64),
        )
        counted = game.team_rewards, game.on_hares, game.on_stags
        # Plain tuples pass in and out of a kernel sooner than named ones.
        parts = map(tuple, (table, rules, batch, game.outcomes, weighting))
        self._fields = *parts, counted, np.empty((copies, N_MOVES * n_states), np.int64)
        self._basis = game.basis

    def __call__(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, BatchMeans]:
        terms, seed = self._basis.dot(theta), int(rng.random() * 2**53)
        means = _estimate(self._fields, seed, terms)
        return terms.dot(self._basis), BatchMeans(*means)


@kernel
def _estimate(fields: Any, seed: int, terms: Floats) -> tuple[float, float, float, float]:
    """Replace each term's weight by the slope along it. Returns the batch's means."""
    table, rules, batch = Table(*fields[0]), _Rules(*fields[1]), _Batch(*fields[2])
    (first_term, term_ids), weighting, counted, histograms = fields[3:]
    (horizon, n_stages, n), logits = batch.taken.shape, table.logits
    sum_rows(first_term, term_ids, terms, logits)
    logits[len(first_term) - 1] = -np.inf
    for stage in range(n_stages - 1, -1, -1):
        tabulate(table, stage, rules.thresholds[stage])

    _walk(rules, batch, seed)
    means, weights = _means(rules.rewards, counted, batch), batch.returns
    weigh(weights, *weighting)

    # Weights are summed in fixed point, as whole numbers add up in one place faster.
    unit, units = horizon / 2.0**62, batch.amounts
    for i in range(len(logits)):  # from here on they hold slopes, and so do the normalisers
        logits[i] = 0.0
    for stage in range(n_stages):
        for i in range(n if stage < len(weights) else 0):
            units[i] = np.int64(weights[stage, i] * (1 / unit))
        _clear(histograms)
        for t in range(horizon):
            _add_up(batch.taken[t, stage], units, histograms)
        _merge(histograms)
        pull_back(table, stage, histograms[0], unit)
    for i in range(len(terms)):
        terms[i] = 0.0
    spread_rows(first_term, term_ids, logits, terms)
    return means


@subkernel
def _walk(rules: _Rules, batch: _Batch, seed: int) -> None:
    words, randoms, states, began, all_taken, returns, ones, unscored, scored = batch
    (horizon, n_stages, n), rewards = all_taken.shape, rules.rewards
    (n_controllers, n_states), counter = rewards.shape, np.uint64(seed)
    _clear(unscored)
    _clear(scored)
    for i in range(n):
        states[i], ones[i] = rules.start, 1
    for controller in range(n_controllers):
        at_start = -rewards[controller, rules.start] if rules.every_step else 0.0
        for i in range(n):
            returns[controller, i] = at_start
    for t in range(horizon):
        for i in range(n if n_controllers > 1 else 0):
            began[i] = states[i]
        for stage in range(n_stages):
            counter = fill_random(counter, words)
            thresholds, taken = rules.thresholds[stage], all_taken[t, stage]
            shifts, gains = rules.shifts[stage], rules.gains[stage]
            gained = returns[stage % n_controllers]
            if t == 0 and stage < n_controllers:
                _first_moves(rules, stage, randoms, states, taken, gained)
                continue
            for i in range(n):
                state = np.uint64(began[i])
                move = thresholds_passed(thresholds, state, randoms[i])
                taken[i] = entry = move * np.uint64(n_states) + state
                states[i] += shifts[entry]
                gained[i] += gains[entry]
        _add_up(states, ones, scored if rules.every_step or t == horizon - 1 else unscored)
    for controller in range(n_controllers):
        for i in range(n):
            returns[controller, i] += rewards[controller, states[i]]
    _merge(unscored)
    _merge(scored)


@subkernel
def _first_moves(
    rules: _Rules, stage: int, randoms: Indices, states: Indices, taken: Indices, gained: Floats
) -> None:
    """A stage in which all rollouts are at the start. Needing no look-ups, it is vectorised."""
    start, thresholds = rules.start, rules.thresholds[stage]
    shifts, gains = rules.shifts[stage], rules.gains[stage]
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
def _means(rewards: Floats, counted: Any, batch: _Batch) -> tuple[float, float, float, float]:
    """The fields of ``BatchMeans``."""
    team_rewards, on_hares, on_stags = counted
    unscored, scored, returns = batch.unscored[0], batch.scored[0], batch.returns
    paid, returned, team, hares, stags = 0.0, 0.0, 0.0, 0, 0
    for controller in range(len(returns)):
        returned += summed(returns[controller])
        for state in range(len(scored)):
            paid += scored[state] * rewards[controller, state]
    for state in range(len(scored)):
        team += scored[state] * team_rewards[state]
        hares += (unscored[state] + scored[state]) * on_hares[state]
        stags += (unscored[state] + scored[state]) * on_stags[state]
    n, moves = returns.shape[1], batch.taken.size
    return (paid - returned) / n, team / n, hares / moves, stags / moves


@subkernel
def _clear(histograms: Ints) -> None:
    for copy in range(len(histograms)):
        for place in range(histograms.shape[1]):
            histograms[copy, place] = 0


@subkernel
def _add_up(places: Indices, amounts: Ints, histograms: Ints) -> None:
    whole = len(places) // 4 if len(histograms) == 4 else 0
    for i in range(whole):
        for copy in range(4):
            histograms[copy, places[4 * i + copy]] += amounts[4 * i + copy]
    for i in range(np.uint64(4 * whole), np.uint64(len(places))):
        histograms[0, places[i]] += amounts[i]


@subkernel
def _merge(histograms: Ints) -> None:
    """Add the copies to the first."""
    for place in range(histograms.shape[1] if len(histograms) == 4 else 0):
        histograms[0, place] += histograms[1, place] + histograms[2, place] + histograms[3, place]

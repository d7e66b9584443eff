"""Rollouts on a game so small that the whole policy fits a table: the same batch, far sooner.

Each batch tabulates the policy over the ``arena``, walks the rollouts through the table, and sums
scores per slot instead of per rollout.
"""

import numpy as np

from inference.arrays import Floats, Ints
from inference.compiled import kernel, subkernel
from inference.logspace import exp_in_place, log_in_place
from policy_gradient.arena import arena_of
from policy_gradient.features import N_MOVES, FeatureSet
from policy_gradient.rollouts import N_MEANS
from policy_gradient.terms import Indices

BYTES_PER_SLOT = 72
_LEVELS = np.uint64(N_MOVES - 1)
_SCALE = 2.0**31  # a move is drawn with 31 random bits


class TabulatedRollouts:
    """Draws batch after batch into the same buffers. It is the ``Batch`` that it drew last."""

    def __init__(self, features: FeatureSet, lam: float, n: int) -> None:
        game, arena = features.game, arena_of(features)
        n_stages, _, n_states = shape = arena.links.shape
        self._features, self._arena = features, arena
        self._probabilities, self._log_ratios = np.empty(shape), np.empty(shape)
        self._levels = np.empty((n_stages, n_states * (N_MOVES - 1)), np.uint32)
        self._slots = np.empty((game.horizon, n_stages, n), np.uint32)
        self._rewards = arena.rewards / lam
        self._first_scored = 0 if game.cost == "path" else game.horizon - 1
        self.returns, self.means = np.empty((len(arena.rewards), n)), np.empty(N_MEANS)

    def draw(self, theta: Floats, rng: np.random.Generator) -> "TabulatedRollouts":
        """Replace the batch by one from the policy with these weights."""
        arena, tables = self._arena, (self._log_ratios, self._levels)
        logits = arena.outcomes.sums(self._features.expand(theta))
        _tabulate(logits, arena.links, arena.log_q, self._probabilities, *tables)
        payoffs = self._rewards, arena.totals, self._first_scored
        results = self._slots, self.returns, self.means
        _walk(int(rng.random() * 2**53), arena.start, arena.shifts, *tables, *payoffs, *results)
        return self

    def score(self, weights: Floats) -> Floats:
        outcomes, amounts = self._arena.outcomes, np.zeros(self._features.n_terms)
        links = self._arena.links
        slopes = np.zeros(len(outcomes.start) + len(links) * links.shape[2])
        _pull_back(weights, self._slots, links, self._probabilities, slopes)
        outcomes.spread(slopes[: len(outcomes.start) - 1], amounts)
        return self._features.contract(amounts)


@kernel
def _tabulate(
    logits: Floats,
    links: Indices,
    log_q: Floats,
    shares: Floats,
    log_ratios: Floats,
    levels: Indices,
) -> None:
    """Fill in each slot's probability and log p/q, and each state's cumulative levels."""
    n_stages, _, n_states = links.shape
    values = np.empty(len(logits) + 1 + n_stages * n_states)
    for outcome in range(len(logits)):
        values[outcome] = logits[outcome]
    values[len(logits)] = -np.inf
    totals = np.empty(n_states)
    for stage in range(n_stages - 1, -1, -1):
        p, log_p, level = shares[stage], log_ratios[stage], levels[stage]
        peaks = values[len(logits) + 1 + stage * n_states :]
        for move in range(N_MOVES):
            for state in range(n_states):
                log_p[move, state] = values[links[stage, move, state]]
        for state in range(n_states):
            peak = log_p[0, state]
            for move in range(1, N_MOVES):
                peak = log_p[move, state] if log_p[move, state] > peak else peak
            peaks[state] = peak
        for move in range(N_MOVES):
            for state in range(n_states):
                p[move, state] = log_p[move, state] - peaks[state]
            exp_in_place(p[move], n_states)
        for state in range(n_states):
            first = p[0, state] + p[1, state]
            second = first + p[2, state]
            third = second + p[3, state]
            total = third + p[4, state]
            scale = _SCALE / total
            level[4 * state] = np.uint32(p[0, state] * scale + 0.5)
            level[4 * state + 1] = np.uint32(first * scale + 0.5)
            level[4 * state + 2] = np.uint32(second * scale + 0.5)
            level[4 * state + 3] = np.uint32(third * scale + 0.5)
            totals[state] = total
        for move in range(N_MOVES):
            for state in range(n_states):
                p[move, state] /= totals[state]
        log_in_place(totals, n_states)
        for state in range(n_states):
            peaks[state] += totals[state]
        for move in range(N_MOVES):
            for state in range(n_states):
                log_p[move, state] -= peaks[state] + log_q[stage, move, state]


@subkernel
def _fill_random(counter: np.uint64, words: Indices) -> np.uint64:
    """SplitMix64, which unlike numpy's generators runs on vector instructions."""
    for i in range(len(words)):
        counter += np.uint64(0x9E3779B97F4A7C15)
        z = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[i] = (z ^ (z >> np.uint64(31))) & np.uint64(0x7FFFFFFF7FFFFFFF)
    return counter


@kernel
def _walk(
    seed: int,
    start: int,
    shifts: Ints,
    log_ratios: Floats,
    levels: Indices,
    rewards: Floats,
    totals: Floats,
    first_scored: int,
    slots: Indices,
    returns: Floats,
    means: Floats,
) -> None:
    horizon, n_stages, n = slots.shape
    n_choosers, n_states = rewards.shape
    counter, words = np.uint64(seed), np.empty((n + 1) // 2, np.uint64)
    randoms = words.view(np.uint32)
    states, began = np.full(n, start, np.uint32), np.empty(n, np.uint32)
    visits = np.zeros((2, n_states), np.int64)  # at steps that are not scored, and that are
    returns[:] = 0.0
    for t in range(horizon):
        for stage in range(n_stages):
            if stage == 0 or n_choosers == 1:
                for i in range(n):
                    began[i] = states[i]
            counter = _fill_random(counter, words)
            level, chosen, gained = levels[stage], slots[t, stage], returns[stage % n_choosers]
            shift, log_ratio = shifts[stage].ravel(), log_ratios[stage].ravel()
            for i in range(n):
                state, move = np.uint64(began[i]), np.uint64(0)
                for k in range(_LEVELS):
                    move += np.uint64(randoms[i] >= level[_LEVELS * state + k])
                slot = move * np.uint64(n_states) + state
                chosen[i] = slot
                states[i] += shift[slot]
                gained[i] -= log_ratio[slot]
        seen = visits[int(t >= first_scored)]
        for i in range(n):
            seen[states[i]] += 1
        for chooser in range(n_choosers if t >= first_scored else 0):
            for i in range(n):
                returns[chooser, i] += rewards[chooser, states[i]]
    paid = team = hares = stags = 0.0
    for s in range(n_states):
        scored, all_visits = visits[1, s], visits[0, s] + visits[1, s]
        for chooser in range(n_choosers):
            paid += scored * rewards[chooser, s]
        team += scored * totals[0, s]
        hares += all_visits * totals[1, s]
        stags += all_visits * totals[2, s]
    means[0], means[1] = (paid - returns.sum()) / n, team / n
    means[2], means[3] = hares / slots.size, stags / slots.size


@kernel
def _pull_back(
    weights: Floats, slots: Indices, links: Indices, shares: Floats, slopes: Floats
) -> None:
    """Add the slope of Σ weight × log p along each value, where log p = link − normaliser."""
    n_stages, _, n_states = links.shape
    flat = np.empty(N_MOVES * n_states)
    taken = flat.reshape(N_MOVES, n_states)
    for stage in range(n_stages):
        flat[:] = 0.0
        for i in range(slots.shape[2]):
            weight = weights[stage % len(weights), i]
            for t in range(len(slots)):
                flat[slots[t, stage, i]] += weight
        normalisers = slopes[len(slopes) - (n_stages - stage) * n_states :]
        for move in range(N_MOVES):
            for state in range(n_states):
                normalisers[state] -= taken[move, state]
        for move in range(N_MOVES):
            for state in range(n_states):
                slope = taken[move, state] + shares[stage, move, state] * normalisers[state]
                slopes[links[stage, move, state]] += slope

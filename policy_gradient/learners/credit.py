"""Advantages of sampled moves, in nats, beside the features that are to explain them."""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from policy_gradient.features.terms import Terms
from policy_gradient.features.thesis import N_MOVES
from policy_gradient.learners.options import distinct_rows
from policy_gradient.learners.regression import Rows
from policy_gradient.learners.rollouts import Rollouts, Step

TRACE_DECAY = 0.5


def team_rows(batch: Rollouts, *, only_gains: bool) -> list[Rows]:
    """Credit the central controller, with a row for each next state that was reached.

    The policy is its own critic: at p*, its log normaliser is the return to come. A move's
    advantage is its temporal difference plus ``TRACE_DECAY`` times the next move's advantage.
    Rollouts that were led by the hand may have been led badly; ``only_gains`` ignores their losses.
    """
    rows = []
    advantages = ahead = np.zeros(len(batch.steps[0].states))
    for step in reversed(batch.steps):
        here = step.log_totals[step.slots[0] // step.probabilities.shape[1]]
        advantages = TRACE_DECAY * advantages + ahead - here - step.log_ratios[0]
        if step.scored:
            advantages += step.catches.totals[0] / batch.lam
        if only_gains:
            advantages = np.maximum(advantages, 0.0)
        first, which = distinct_rows(step.states)
        terms = batch.features.terms(step.states.take(first, axis=0))
        counts, totals = (np.bincount(which, w).astype(np.float64) for w in (None, advantages))
        rows.append(Rows(terms, np.ones(len(terms.ids)), counts, totals))
        ahead = here
    return rows[::-1]


def hunter_rows(batch: Rollouts) -> list[Rows]:
    """Credit each hunter, with a row of chosen minus expected features for each slot taken.

    The team's return is split among the hunters, each less its usual share from the cell where it
    stands. A move is credited with the shares of all who could see a cell in common with the mover.
    Those of hunters further off would add much noise and little else.
    """
    game, rows = batch.features.game, []
    tall, wide = (2 * (radius + 1) for radius in batch.features.vision)
    to_come = np.zeros(batch.steps[0].slots.shape)
    tallies = np.zeros((2, game.is_open.size))
    for step in reversed(batch.steps):
        to_come -= step.log_ratios
        if step.scored:
            to_come += step.catches.shares.T / batch.lam
        advantages = np.zeros_like(to_come)
        _share_credit(to_come, step.began, game.shape[1], tall, wide, tallies, advantages)
        rows.append(_centred_rows(step, advantages, batch.features.n_terms))
    return rows[::-1]


@kernel
def _share_credit(
    to_come: Floats,
    states: Ints,
    n_columns: int,
    tall: int,
    wide: int,
    tallies: Floats,
    out: Floats,
) -> None:
    n_hunters, n = to_come.shape
    rows, columns = np.empty((n_hunters, n), np.int32), np.empty((n_hunters, n), np.int32)
    surplus = np.empty((n_hunters, n))
    for hunter in range(n_hunters):
        for i in range(n):
            tallies[0, states[i, hunter]] += 1.0
            tallies[1, states[i, hunter]] += to_come[hunter, i]
        for i in range(n):
            cell = states[i, hunter]
            rows[hunter, i] = cell // n_columns
            columns[hunter, i] = cell - rows[hunter, i] * n_columns
            surplus[hunter, i] = to_come[hunter, i] - tallies[1, cell] / tallies[0, cell]
        for i in range(n):
            tallies[0, states[i, hunter]] = tallies[1, states[i, hunter]] = 0.0
    for hunter in range(n_hunters):
        for other in range(n_hunters):
            for i in range(n):
                down, right = (
                    rows[other, i] - rows[hunter, i],
                    columns[other, i] - columns[hunter, i],
                )
                out[hunter, i] += surplus[other, i] * ((abs(down) <= tall) & (abs(right) <= wide))


def _centred_rows(step: Step, advantages: Floats, n_terms: int) -> Rows:
    counts = np.bincount(step.slots.ravel())
    taken = np.flatnonzero(counts > 0)
    totals = np.bincount(step.slots.ravel(), advantages.ravel())[taken].astype(np.float64)
    start = np.zeros(len(taken) + 1, np.int64)
    index, values = _centre(*step.terms, step.probabilities.ravel(), taken, n_terms, start)
    return Rows(Terms(start, index), values, counts[taken].astype(np.float64), totals)


@kernel
def _centre(
    slot_start: Ints, slot_index: Ints, shares: Floats, taken: Ints, n_terms: int, start: Ints
) -> tuple[Ints, Floats]:
    room = 1
    for slot in taken:
        first = slot - slot % N_MOVES
        room += min(slot_start[first + N_MOVES] - slot_start[first], n_terms)
    index, values = np.empty(room, np.int32), np.empty(room)
    sums, last_row = np.zeros(n_terms), np.full(n_terms, -1)
    end = 0
    for row in range(len(taken)):
        first = taken[row] - taken[row] % N_MOVES
        for slot in range(first, first + N_MOVES):
            amount = (slot == taken[row]) - shares[slot]
            for k in range(np.uint64(slot_start[slot]), np.uint64(slot_start[slot + 1])):
                term = np.uint32(slot_index[k])
                sums[term] += amount
                index[end] = term
                end += last_row[term] != row
                last_row[term] = row
        listed, end = end, start[row]
        for k in range(start[row], listed):
            term = np.uint32(index[k])
            index[end], values[end] = term, sums[term]
            # What every move shares cancels, and a move that is all but certain teaches nothing.
            end += abs(sums[term]) > 1e-9
            sums[term] = 0.0
        start[row + 1] = end
    return index[:end], values[:end]

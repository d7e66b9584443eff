"""Advantages of sampled moves, in nats, beside the features that are to explain them."""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from policy_gradient.features.actions import distinct_rows
from policy_gradient.features.base import N_MOVES, Terms, checked_game
from policy_gradient.learners.regression import Rows
from policy_gradient.rollouts.batch import Choices, Rollouts

TRACE_DECAY = 0.5  # between trusting the critic (0) and the noisier sampled return (1)
_SETTLED = 1e-5  # nats; advantages this small leave a KL of about their square
_NEGLIGIBLE = 1e-9  # a centred feature this small is rounding, or of a move that is all but certain


def team_rows(batch: Rollouts, n_guided: int) -> list[Rows | None]:
    """Credit the central controller, with a row for each next state, or step, that was taken.

    The policy is its own critic: at p*, its log normaliser is the return to come. A move's
    advantage is its temporal difference plus ``TRACE_DECAY`` times the next move's advantage.
    The first ``n_guided`` rollouts may have been guided badly, so their losses are ignored.
    """
    game, rows = batch.features.game, list[Rows | None]()
    advantages = ahead = np.zeros(len(batch.steps[0].states))
    for _, states, _, next_states, choices in reversed(batch.steps):
        here = choices.log_totals[choices.taken.ravel() // game.n_moves**game.n_agents]
        advantages = TRACE_DECAY * advantages + ahead - here + choices.gains.ravel()
        np.maximum(advantages[:n_guided], 0.0, out=advantages[:n_guided])
        ahead = here
        if abs(advantages).max() < _SETTLED:
            rows.append(None)
            continue
        first, which = distinct_rows(
            choices.taken.reshape(-1, 1) if game.payoffs.moves else next_states
        )
        terms = batch.features.step_terms(states.take(first, 0), next_states.take(first, 0))
        counts, totals = (np.bincount(which, w).astype(np.float64) for w in (None, advantages))
        rows.append(Rows(terms, np.ones(len(terms.ids)), counts, totals))
    return rows[::-1]


def hunter_rows(batch: Rollouts) -> list[Rows]:
    """Credit each hunter, with a row of chosen minus expected features for each action taken.

    The team's return is split among the hunters, each less its usual share from the cell where it
    stands. A move is credited with the shares of all who could see a cell in common with the mover.
    Those of hunters further off would add much noise and little else.
    """
    game, rows = checked_game(batch.features.game), []
    near = tuple(2 * radius + 2 for radius in batch.features.vision)
    to_come = np.zeros(batch.steps[0].details.taken.shape)
    by_cell = np.zeros(game.is_open.size), np.zeros(game.is_open.size)
    for step in reversed(batch.steps):
        to_come += step.details.gains
        advantages = np.zeros_like(to_come)
        _share_credit(to_come, step.states, game.shape[1], near, by_cell, advantages)
        rows.append(_centred_rows(step.details, advantages, batch.features.n_terms))
    return rows[::-1]


@kernel
def _share_credit(
    to_come: Floats,
    states: Ints,
    n_columns: int,
    near: tuple[int, ...],
    by_cell: tuple[Floats, Floats],
    out: Floats,
) -> None:
    (n_hunters, n), (tall, wide), (visits, totals) = to_come.shape, near, by_cell
    rows, columns = np.empty((n_hunters, n), np.int32), np.empty((n_hunters, n), np.int32)
    surplus, cells = np.empty((n_hunters, n)), np.empty(n, np.uint32)
    for hunter in range(n_hunters):
        for i in range(n):
            cells[i] = states[i, hunter]
            visits[cells[i]] += 1.0
            totals[cells[i]] += to_come[hunter, i]
        for i in range(n):
            cell = cells[i]
            rows[hunter, i] = cell // np.uint32(n_columns)
            columns[hunter, i] = cell - rows[hunter, i] * n_columns
            surplus[hunter, i] = to_come[hunter, i] - totals[cell] / visits[cell]
        for i in range(n):
            visits[cells[i]] = totals[cells[i]] = 0.0
    for hunter in range(n_hunters):
        for other in range(n_hunters):
            for i in range(n):
                down = rows[other, i] - rows[hunter, i]
                right = columns[other, i] - columns[hunter, i]
                out[hunter, i] += surplus[other, i] * ((abs(down) <= tall) & (abs(right) <= wide))


def _centred_rows(choices: Choices, advantages: Floats, n_terms: int) -> Rows:
    counts = np.bincount(choices.taken.ravel())
    taken = np.flatnonzero(counts > 0)
    totals = np.bincount(choices.taken.ravel(), advantages.ravel())[taken].astype(np.float64)
    start = np.zeros(len(taken) + 1, np.int64)
    index, values = _centre(*choices.terms, choices.probabilities.ravel(), taken, n_terms, start)
    return Rows(Terms(start, index), values, counts[taken].astype(np.float64), totals)


@kernel
def _centre(
    term_start: Ints, term_ids: Ints, p: Floats, taken: Ints, n_terms: int, start: Ints
) -> tuple[Ints, Floats]:
    room = 1
    for action in taken:
        first = action - action % N_MOVES
        room += min(term_start[first + N_MOVES] - term_start[first], n_terms)
    index, values = np.empty(room, np.int32), np.empty(room)
    sums, last_row = np.zeros(n_terms), np.full(n_terms, -1)
    end = 0
    for row in range(len(taken)):
        first = taken[row] - taken[row] % N_MOVES
        for action in range(first, first + N_MOVES):
            amount = (action == taken[row]) - p[action]
            for k in range(np.uint64(term_start[action]), np.uint64(term_start[action + 1])):
                term = np.uint32(term_ids[k])
                sums[term] += amount
                index[end] = term
                end += last_row[term] != row
                last_row[term] = row
        listed, end = end, start[row]
        for k in range(start[row], listed):
            term = np.uint32(index[k])
            index[end], values[end] = term, sums[term]
            end += abs(sums[term]) > _NEGLIGIBLE
            sums[term] = 0.0
        start[row + 1] = end
    return index[:end], values[:end]

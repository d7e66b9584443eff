"""A policy as a table over ``Transitions``, and the way back from that table to its logits."""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import subkernel
from inference.support.logspace import exp_in_place, log_in_place
from policy_gradient.features.base import N_MOVES
from policy_gradient.features.terms import Indices

_SCALE = 2.0**31  # a move is drawn with 31 random bits


@subkernel
def tabulate(
    logits: Floats,
    logit_at: Indices,
    bonuses: Floats,
    p: Floats,
    gains: Floats,
    thresholds: Indices,
    normalisers: Floats,
) -> None:
    """Fill in one stage from the ``logits`` that ``logit_at`` points to.

    ``p`` and ``gains`` are (move, state): a move's probability, and what it adds to the return,
    which is ``bonuses`` − log p. ``thresholds`` has four cumulative probabilities for each state.
    """
    n_states = logit_at.shape[1]
    totals, inverses, peaks = np.empty(n_states), np.empty(n_states), np.empty(n_states)
    for move in range(N_MOVES):
        for state in range(n_states):
            gains[move, state] = logits[logit_at[move, state]]
    for state in range(n_states):
        peak = gains[0, state]
        for move in range(1, N_MOVES):
            peak = gains[move, state] if gains[move, state] > peak else peak
        peaks[state] = peak
    for move in range(N_MOVES):
        for state in range(n_states):
            p[move, state] = gains[move, state] - peaks[state]
    exp_in_place(p.ravel(), p.size)
    for state in range(n_states):
        first = p[0, state] + p[1, state]
        second = first + p[2, state]
        third = second + p[3, state]
        totals[state] = third + p[4, state]
        inverses[state] = 1 / totals[state]
        scale = _SCALE * inverses[state]
        thresholds[4 * state] = np.uint32(p[0, state] * scale + 0.5)
        thresholds[4 * state + 1] = np.uint32(first * scale + 0.5)
        thresholds[4 * state + 2] = np.uint32(second * scale + 0.5)
        thresholds[4 * state + 3] = np.uint32(third * scale + 0.5)
    log_in_place(totals, n_states)
    for move in range(N_MOVES):
        for state in range(n_states):
            p[move, state] *= inverses[state]
            gains[move, state] = peaks[state] - gains[move, state] + totals[state] + bonuses[state]
    for state in range(n_states):
        normalisers[state] = peaks[state] + totals[state]


@subkernel
def pull_back(
    taken: Ints, unit: float, logit_at: Indices, p: Floats, normalisers: Floats, slopes: Floats
) -> None:
    """Add the slope of Σ weight × log p along each logit, as log p = logit − normaliser.

    An entry's weight is ``unit × taken``. ``normalisers`` comes with the slopes along those.
    """
    for move in range(N_MOVES):
        for state in range(len(normalisers)):
            normalisers[state] -= unit * taken[move, state]
    for state in range(len(normalisers)):
        total = normalisers[state]
        for move in range(N_MOVES):
            slopes[logit_at[move, state]] += unit * taken[move, state] + p[move, state] * total

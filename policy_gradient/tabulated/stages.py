"""A policy as a table over an ``arena``, and the way back from that table to its logits."""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import subkernel
from inference.support.logspace import exp_in_place, log_in_place
from policy_gradient.features.terms import Indices
from policy_gradient.features.thesis import N_MOVES

_SCALE = 2.0**31  # a move is drawn with 31 random bits


@subkernel
def tabulate(
    values: Floats,
    links: Indices,
    credits: Floats,
    shares: Floats,
    gains: Floats,
    levels: Indices,
    normalisers: Floats,
) -> None:
    """Fill in one stage from the ``values`` that its ``links`` point to.

    ``shares`` and ``gains`` are (move, state): the probability p, and ``credits`` − log p.
    ``levels`` has four cumulative probabilities for each state.
    """
    n_states = links.shape[1]
    totals, inverses, peaks = np.empty(n_states), np.empty(n_states), np.empty(n_states)
    for move in range(N_MOVES):
        for state in range(n_states):
            gains[move, state] = values[links[move, state]]
    for state in range(n_states):
        peak = gains[0, state]
        for move in range(1, N_MOVES):
            peak = gains[move, state] if gains[move, state] > peak else peak
        peaks[state] = peak
    for move in range(N_MOVES):
        for state in range(n_states):
            shares[move, state] = gains[move, state] - peaks[state]
    exp_in_place(shares.ravel(), shares.size)
    for state in range(n_states):
        first = shares[0, state] + shares[1, state]
        second = first + shares[2, state]
        third = second + shares[3, state]
        totals[state] = third + shares[4, state]
        inverses[state] = 1 / totals[state]
        scale = _SCALE * inverses[state]
        levels[4 * state] = np.uint32(shares[0, state] * scale + 0.5)
        levels[4 * state + 1] = np.uint32(first * scale + 0.5)
        levels[4 * state + 2] = np.uint32(second * scale + 0.5)
        levels[4 * state + 3] = np.uint32(third * scale + 0.5)
    log_in_place(totals, n_states)
    for move in range(N_MOVES):
        for state in range(n_states):
            shares[move, state] *= inverses[state]
            gains[move, state] = peaks[state] - gains[move, state] + totals[state] + credits[state]
    for state in range(n_states):
        normalisers[state] = peaks[state] + totals[state]


@subkernel
def pull_back(
    taken: Ints, unit: float, links: Indices, shares: Floats, normalisers: Floats, slopes: Floats
) -> None:
    """Add the slope of Σ weight × log p along each value, as log p = value − normaliser.

    A slot's weight is ``unit × taken``. ``normalisers`` comes with the slopes along those.
    """
    for move in range(N_MOVES):
        for state in range(len(normalisers)):
            normalisers[state] -= unit * taken[move, state]
    for state in range(len(normalisers)):
        total = normalisers[state]
        for move in range(N_MOVES):
            slopes[links[move, state]] += unit * taken[move, state] + shares[move, state] * total

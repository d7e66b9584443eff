"""A policy as a table over ``Transitions``, and the way back from that table to its logits."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from inference.support.arrays import Floats, Ints
from inference.support.compiled import subkernel
from inference.support.logspace import exp_in_place, log_in_place
from policy_gradient.features.base import N_MOVES, Indices

_SCALE = 2.0**31  # a move is drawn with 31 random bits


class Table(NamedTuple):
    """The policy, stage by stage."""

    logit_at: Indices  # (stage, move, state)
    logits: Floats
    normalisers: Floats  # (stage, state): the end of ``logits``
    bonuses: Floats  # (stage, state): log q, plus the state's reward if every step is scored
    p: Floats  # (stage, move, state)
    flat_p: Floats  # (stage, entry): the same array
    gains: Floats  # (stage, move, state): what the move adds to the return, its bonus − log p
    scratch: Floats  # (3, state)


@subkernel
def tabulate(table: Table, stage: int, thresholds: Indices) -> None:
    """Fill in one stage, and its cumulative probabilities. Later stages must be done."""
    at, logits, normalisers = table.logit_at[stage], table.logits, table.normalisers[stage]
    bonuses, p, gains = table.bonuses[stage], table.p[stage], table.gains[stage]
    totals, inverses, peaks = table.scratch[0], table.scratch[1], table.scratch[2]
    n_states = at.shape[1]
    for move in range(N_MOVES):
        for state in range(n_states):
            gains[move, state] = logits[at[move, state]]
    for state in range(n_states):
        peak = gains[0, state]
        for move in range(1, N_MOVES):
            peak = gains[move, state] if gains[move, state] > peak else peak
        peaks[state] = peak
    for move in range(N_MOVES):
        for state in range(n_states):
            p[move, state] = gains[move, state] - peaks[state]
    exp_in_place(table.flat_p[stage], p.size)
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
def pull_back(table: Table, stage: int, taken: Ints, unit: float) -> None:
    """Add the slope of Σ weight × log p along each logit, as log p = logit − normaliser.

    An entry's weight is ``unit × taken``. The table's logits and normalisers hold the slopes.
    """
    at, p, normalisers = table.logit_at[stage], table.p[stage], table.normalisers[stage]
    slopes, n_states = table.logits, len(normalisers)
    for move in range(N_MOVES):
        for state in range(n_states):
            normalisers[state] -= unit * taken[np.uint64(move * n_states + state)]
    for state in range(n_states):
        total = normalisers[state]
        for move in range(N_MOVES):
            weight = unit * taken[np.uint64(move * n_states + state)]
            slopes[at[move, state]] += weight + p[move, state] * total


def _thresholds_passed(context: Any, thresholds: Any, row: Any, value: Any) -> Any:
    """How many of ``thresholds[4 * row : 4 * row + 4]`` are at most ``value``, all uint32."""

    # One vector comparison, which numba would not use unaided.
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        four = ir.VectorType(ir.IntType(32), 4)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, four.as_pointer()), [arguments[1]])
        first = builder.insert_element(four(None), arguments[2], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, four(None))
        passed = builder.icmp_unsigned("<=", builder.load(address, align=4), copies)
        return builder.ctpop(builder.zext(builder.bitcast(passed, ir.IntType(4)), ir.IntType(64)))

    return types.uint64(thresholds, types.uint64, types.uint32), emit


thresholds_passed = intrinsic(_thresholds_passed)


@subkernel
def fill_random(counter: np.uint64, words: Indices) -> np.uint64:
    """Fill each half of each 64-bit word with 31 bits of SplitMix64. Returns the next counter."""
    for i in range(len(words)):
        counter += np.uint64(0x9E3779B97F4A7C15)
        z = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[i] = (z ^ (z >> np.uint64(31))) & np.uint64(0x7FFFFFFF7FFFFFFF)
    return counter

"""p*'s moves at a step that forbids swaps, where the agents cannot be summed out one at a time."""

import math
from functools import partial

import numpy as np

from inference.support.arrays import Floats, Ints, log_of, row_keys
from inference.support.compiled import in_threads, kernel, thread_count
from inference.support.logspace import log_softmax
from klcontrol.policies.protocol import Choose
from klcontrol.solvers.exact.joint.recursion import Recursion
from klcontrol.solvers.exact.joint.stencil import Stencil
from klcontrol.solvers.exact.joint.swaps import add_log, step_without_swaps
from klcontrol.solvers.exact.joint.tables import Table

_ROWS_PER_JOB = 256


def decide_by_listing(
    recursion: Recursion, t: int, states: Ints, choose: Choose | None
) -> tuple[Ints, Floats]:
    """``Policy.decide``, through every joint move. Without ``choose``, each agent's own moves."""
    space, backward, maximise = recursion.space, recursion.transitions.backward, recursion.maximise
    matrices, table = recursion.matrices(t + 1), recursion.ahead(t)
    assert matrices.swaps
    table = table.logarithmic() if maximise else table.ready_for(matrices.fall, matrices.rise)
    stencil = matrices.logarithmic if table.in_logs else matrices.plain
    move_of = np.full(len(stencil.weight), -1)
    move_of[backward.entries] = space.edges.move
    shape = recursion.ahead_shape(t)
    step = matrices.swaps.reverse, move_of, shape.prod() // shape.cumprod(), table.values
    rows, n_moves = space.places(states) + space.first_row[:-1], space.problem.n_moves
    moves, log_probs = np.full(states.shape, -1), np.empty((*states.shape, n_moves))

    def weigh(agent: int, asked: Ints) -> Floats:
        peaks, sums = np.zeros((2, len(asked), n_moves))
        peaks[:] = -np.inf if table.in_logs else 0.0
        _weigh_moves(stencil, step, rows[asked], moves[asked], agent, peaks, sums, table.in_logs)
        return peaks if maximise else peaks + log_of(sums)

    for agent in range(states.shape[1]):
        cases = row_keys(np.hstack([rows, moves]))
        _, first, which = np.unique(cases, return_index=True, return_inverse=True)
        jobs = np.array_split(first, len(first) // _ROWS_PER_JOB + 1)
        weights = np.vstack(in_threads(partial(weigh, agent), jobs))
        log_probs[:, agent], one = log_softmax(weights)[which], slice(agent, agent + 1)
        if choose:
            moves[:, one] = choose(log_probs[:, one], slice(None), one)
    return moves, log_probs


def log_masses_without_swaps(recursion: Recursion, t: int, here: Table, agent: int) -> Floats:
    """The log weight of all paths through each entry of one agent, at the step from time ``t``.

    ``here`` is the weight of getting to each state at that time.
    """
    now, later = recursion.space.shapes[t], recursion.ahead_shape(t)
    matrices = recursion.matrices(t + 1)
    assert matrices.swaps
    fall = matrices.fall - min(here.low, 0.0)
    rise = matrices.rise + max(here.high, 0.0) + math.log(len(here.values))
    ahead = recursion.ahead(t)
    ahead = ahead.logarithmic() if here.in_logs else ahead.ready_for(fall, rise)
    here = here.logarithmic() if (in_logs := ahead.in_logs) else here
    stencil = matrices.logarithmic if in_logs else matrices.plain
    order = np.append(np.delete(np.arange(len(now)), agent), agent)
    walk = matrices.swaps.walk(later, now, recursion.transitions.rewards.apart(t), order)
    onward, so_far = [
        np.ravel(table.values.reshape(shape).transpose(order))
        for table, shape in ((ahead, later), (here, now))
    ]

    def add_up(places: Ints) -> Floats:
        masses = np.zeros((2, len(stencil.weight)))
        masses[0] = -np.inf if in_logs else 0.0
        step_without_swaps(
            stencil, walk, onward, so_far, places[0], places[-1] + 1, masses, in_logs, False
        )
        return np.asarray(masses[0] + log_of(masses[1]))

    parts = np.array_split(np.arange(walk.after[0]), min(walk.after[0], 4 * thread_count()))
    total = np.logaddexp.reduce(in_threads(add_up, parts))
    return np.asarray(total + matrices.logarithmic.weight + (here.shift + ahead.shift))


@kernel
def _weigh_moves(
    stencil: Stencil,
    step: tuple[Ints, Ints, Ints, Floats],
    rows: Ints,
    moves: Ints,
    asked: int,
    peaks: Floats,
    sums: Floats,
    in_logs: bool,
) -> None:
    """Total the joint moves from each of ``rows``, by the move of the agent that is ``asked``.

    An agent makes its one of ``moves``, or any if that is -1. Totals are as in ``add_log``.
    """
    start, column, weight = stencil.start, stencil.column, stencil.weight
    reverse, move_of, strides, table = step
    n, zero = len(strides), -np.inf if in_logs else 0.0
    entry, number, so_far = np.empty(n, np.int64), np.zeros(n, np.int64), np.empty(n)
    so_far[0] = 0.0 if in_logs else 1.0
    for k in range(len(rows)):
        agent, entry[0], own_peaks, own_sums = 0, start[rows[k, 0]] - 1, peaks[k], sums[k]
        while agent >= 0:
            entry[agent] = e = entry[agent] + 1
            if e == start[rows[k, agent] + 1]:
                agent -= 1
                continue
            allowed = weight[e] > zero and (moves[k, agent] < 0 or moves[k, agent] == move_of[e])
            for earlier in range(agent):
                allowed &= reverse[agent, entry[earlier]] != e
            if not allowed:
                continue
            to = number[agent] + column[e] * strides[agent]
            total = so_far[agent] + weight[e] if in_logs else so_far[agent] * weight[e]
            if agent < n - 1:
                agent += 1
                entry[agent], number[agent], so_far[agent] = start[rows[k, agent]] - 1, to, total
            elif in_logs:
                add_log(own_peaks, own_sums, move_of[entry[asked]], total + table[to])
            else:
                own_sums[move_of[entry[asked]]] += total * table[to]

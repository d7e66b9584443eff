"""Carry good news across a graph at once, where Newton's method would take it a state a step.

The states are settled as in Dijkstra's algorithm, first those whose value has risen most. Each
then takes one step of the recursion, from the values that its successors have by then.
"""

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel
from klcontrol.solvers.stationary.direct.graph import Graph

_SETTLED, _UNSEEN = -2, -1


def swept(
    graph: Graph, lam: float, before: Floats, values: Floats, offset: Floats, discount: float
) -> Floats:
    """Raise ``values`` toward v = discount × (T v + offset). A lower bound stays one."""
    return _run(graph, lam, before, values, offset, discount, False)


def from_exits(graph: Graph, lam: float, *, hopeful: bool) -> Floats:
    """Values up to an exit: a lower bound, or else a closer guess.

    A ``hopeful`` state takes its unsettled successors to be as good as itself.
    """
    zeros = np.zeros(graph.n)
    return _run(graph, lam, zeros, np.where(graph.ended, 0.0, -np.inf), zeros, 1.0, hopeful)


def _run(
    graph: Graph,
    lam: float,
    before: Floats,
    values: Floats,
    offset: Floats,
    discount: float,
    hopeful: bool,
) -> Floats:
    values, earned = values.copy(), graph.reward / lam
    # Only hopeful states read these: q, and what a step's reward takes away from it.
    passive = np.exp(graph.log_passive) if hopeful else earned
    spent = -passive * np.expm1(np.minimum(earned, 0.0)) if hopeful else earned
    links = graph.start, graph.source, graph.target, *graph.incoming
    weights = graph.log_passive + earned, passive, spent, graph.lost, offset
    heap = np.empty(graph.n, np.int64), np.full(graph.n, _UNSEEN), np.empty(graph.n)
    _sweep(links, weights, discount, hopeful, before, values, heap)
    return values


@subkernel
def _place(heap: tuple[Ints, Ints, Floats], size: int, at: int, state: int, key: float) -> None:
    """Put a state into the hole ``at`` of a heap, and move it to where it belongs."""
    states, slot, keys = heap
    while at and keys[(at - 1) // 2] < key:
        above = (at - 1) // 2
        states[at], keys[at], slot[states[above]], at = states[above], keys[above], at, above
    while 2 * at + 1 < size:
        below = 2 * at + 1
        below += below + 1 < size and keys[below + 1] > keys[below]
        if keys[below] <= key:
            break
        states[at], keys[at], slot[states[below]], at = states[below], keys[below], at, below
    states[at], keys[at], slot[state] = state, key, at


@kernel
def _sweep(
    links: tuple[Ints, ...],
    weights: tuple[Floats, ...],
    discount: float,
    hopeful: bool,
    before: Floats,
    values: Floats,
    heap: tuple[Ints, Ints, Floats],
) -> None:
    start, source, target, first_in, incoming = links
    log_weight, passive, spent, lost, offset = weights
    states, slot, keys = heap
    size = plain_int(0)
    for state in range(len(values)):
        if values[state] > -np.inf:
            size += 1
            _place(heap, size, size - 1, state, values[state] - before[state])
    while size:
        state, size = states[0], size - 1
        _place(heap, size, plain_int(0), states[size], keys[size])
        peak, total, leaving = -np.inf, 0.0, lost[state]
        for edge in range(start[state], start[state + 1]):
            known = not hopeful or slot[target[edge]] == _SETTLED
            leaving += passive[edge] if known else spent[edge]
            if known and values[target[edge]] > -np.inf:
                term = log_weight[edge] + values[target[edge]]
                ratio = np.exp(-abs(term - peak))
                total, peak = total * ratio + 1 if term > peak else total + ratio, max(term, peak)
        if total:
            found = peak + np.log(total / leaving if hopeful else total)
            values[state] = max(values[state], discount * (found + offset[state]))
        slot[state] = _SETTLED
        for k in range(first_in[state], first_in[state + 1]):
            other = plain_int(source[incoming[k]])
            found = discount * (log_weight[incoming[k]] + values[state] + offset[other])
            if slot[other] != _SETTLED and found > values[other]:
                size, at = size + (slot[other] == _UNSEEN), slot[other]
                values[other] = found
                _place(heap, size, size - 1 if at < 0 else at, other, found - before[other])

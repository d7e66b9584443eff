"""Sum-product messages on a loopy graph, in the log domain.

An *edge* joins a factor to one of its variables, and is numbered as in ``Packed.scopes``.
Its message, from factor f to variable v, is

    m[f→v](s) = log Σ exp(w(entry) + Σ cavity[u→f](entry's state of u))

over f's entries with v in state s and its other variables u, shifted to a maximum of 0.
cavity[u→f] is the sum of the other messages into u. A variable's messages are the leaves of a
binary tree of partial sums, so a cavity takes log(degree) additions and no subtraction: hard zeros
stay exact, and hubs stay cheap.

A round's *residual* is the largest change that any update asked for, before damping. One kind of
change is left out: a further fall on a state whose belief is already below e^-40, because a
message that tends to a hard zero falls for ever.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from inference.approximate.acceleration import Accelerator
from inference.packed import Packed, restrict
from inference.support.arrays import Floats, Ints, offsets, ranges
from inference.support.compiled import kernel, subkernel
from inference.support.logspace import exp_in_place, log_in_place, normalise_blocks

_NEGLIGIBLE = -40.0  # a log belief so far below the largest is lost in the rounding of their sum
_ROUNDING = 1e-14  # rounding alone moves a message by some 1e-16 of its size, at each addition
_FLOOR = -1e200  # keeps a runaway message from overflowing into a false hard zero
_PLAIN_ROUNDS = 4  # most runs end before there is anything to accelerate
_u = np.uint64


class _Wiring(NamedTuple):
    """Node k ≥ 2 of v's tree lies at ``tree_start[v] + (k - 2) × states``; k's parent is k // 2."""

    factor: Ints  # of each edge
    leaf: Ints  # of each edge
    tree_start: Ints


class Settings(NamedTuple):
    """How BP is run; see ``loopy_bp``."""

    damping: float | None
    max_iterations: int
    tolerance: float


class Convergence(NamedTuple):
    """How a run ended."""

    converged: bool
    iterations: int
    residual: float


class Propagation:
    """The messages of loopy belief propagation. ``messages`` may be saved and restored.

    Messages are added up in the ``order`` of their edges, so that rounding, which can decide
    where an unsteady run ends, need not depend on how the graph is numbered.
    """

    def __init__(self, graph: Packed, order: Ints) -> None:
        sizes = graph.cardinalities
        if not graph.sparse.all():
            graph = restrict(graph, np.full(len(sizes), -1), all_sparse=True)[0]
        self.graph, self._degree = graph, np.bincount(graph.scopes, minlength=len(sizes))
        leaves, leaf = np.maximum(self._degree, 2), np.empty_like(order)
        leaf[order[np.argsort(graph.scopes[order], kind="stable")]] = ranges(leaves, self._degree)
        self._wiring = _Wiring(graph.edge_factors, leaf, offsets((2 * leaves - 2) * sizes))
        self.messages = np.zeros(self._wiring.tree_start[-1])
        longest = max(np.diff(graph.weight_start).max(initial=1), sizes.max(initial=1))
        self._scratch = np.empty((4, longest))

    def twin(self) -> "Propagation":
        """Return a copy with messages of its own, for use in another thread."""
        other = copy(self)
        other.messages, other._scratch = self.messages.copy(), np.empty_like(self._scratch)
        return other

    def sweep(self, edges: Ints, damping: Floats | None = None, *, parallel: bool = False) -> float:
        """Update ``edges`` in order, or all from the old messages, and return the residual."""
        old = self.messages.copy() if parallel else self.messages
        keep = np.zeros(len(edges)) if damping is None else damping
        return _sweep(self.graph, self._wiring, edges, keep, old, self.messages, self._scratch)

    def pin(self, edges: Ints, states: Ints) -> None:
        """Make each edge's message rule out all states but one, until it is next updated."""
        _pin(self.graph, self._wiring, self.messages, edges, states)

    def run(
        self, edges: Ints, damped: Floats, settings: Settings, *, parallel: bool = False
    ) -> Convergence:
        """Sweep until the residual is within ``tolerance``.

        ``damped`` is 1 for the updates that damping applies to. Without a ``damping``, an
        ``Accelerator`` chooses it.
        """
        damping, max_iterations, tolerance = settings
        keep, residual, accelerator = damping or 0.0, np.inf, None
        for iteration in range(1, max_iterations + 1):
            residual = self.sweep(edges, damped * keep, parallel=parallel)
            if residual <= tolerance:
                return Convergence(True, iteration, residual)
            if damping is None and _PLAIN_ROUNDS < iteration < max_iterations:
                accelerator = accelerator or Accelerator(self._messages_of(edges))
                keep = accelerator.after_round(iteration, residual, self.messages)
        return Convergence(False, max_iterations, residual)

    def _messages_of(self, edges: Ints) -> Ints:
        """Where the trees of those edges' variables lie, in the order of their first updates."""
        starts, variables = self._wiring.tree_start, self.graph.scopes[edges]
        variables = variables[np.sort(np.unique(variables, return_index=True)[1])]
        return ranges(starts[variables], starts[variables + 1] - starts[variables])

    def log_beliefs(self, first: int, end: int, without: int = -1) -> Floats:
        """Unnormalised log beliefs over the weights of factors ``first:end``.

        The cavity of the variable at position ``without`` of each scope is left out.
        """
        starts = self.graph.weight_start
        beliefs = np.empty(starts[end] - starts[first])
        _beliefs(
            self.graph, self._wiring, self.messages, first, end, without, beliefs, self._scratch
        )
        return beliefs

    def marginals(self) -> tuple[float, Floats, Floats]:
        """Return the Bethe log Z, and the log marginals of all variables and of all weights."""
        sizes, starts = self.graph.cardinalities, offsets(self.graph.cardinalities)
        at = np.arange(starts[-1]) + np.repeat(self._wiring.tree_start[:-1] - starts[:-1], sizes)
        products = self.messages[at] + self.messages[at + np.repeat(sizes, sizes)]
        of_variables, variable_totals = normalise_blocks(products, starts, in_place=True)
        beliefs = self.log_beliefs(0, self.graph.n_factors)
        of_factors, factor_totals = normalise_blocks(
            beliefs, self.graph.weight_start, in_place=True
        )
        if np.isneginf(factor_totals).any() or np.isneginf(variable_totals).any():
            return -np.inf, of_variables, of_factors
        log_z = factor_totals.sum() + ((1 - self._degree) * variable_totals).sum()
        return float(log_z), of_variables, of_factors


@subkernel
def _cavity(messages: Floats, tree: int, states: int, node: int, cavity: Floats) -> None:
    for s in range(states):
        cavity[s] = 0.0
    while node > 1:
        sibling = _u(tree + ((node ^ 1) - 2) * states)
        for s in range(states):
            cavity[s] += messages[sibling + _u(s)]
        node //= 2


@subkernel
def _add_up(messages: Floats, tree: int, states: int, node: int) -> None:
    """Renew the partial sums above a leaf."""
    while node > 3:
        node //= 2
        parent, left = _u(tree + (node - 2) * states), _u(tree + (2 * node - 2) * states)
        for s in range(states):
            messages[parent + _u(s)] = messages[left + _u(s)] + messages[left + _u(states + s)]


@kernel
def _pin(graph: Packed, wiring: _Wiring, messages: Floats, edges: Ints, chosen: Ints) -> None:
    for k in range(len(edges)):
        v, node = graph.scopes[edges[k]], wiring.leaf[edges[k]]
        states, tree = graph.cardinalities[v], wiring.tree_start[v]
        for s in range(states):
            messages[tree + (node - 2) * states + s] = 0.0 if s == chosen[k] else -np.inf
        _add_up(messages, tree, states, node)


@subkernel
def _weigh(
    graph: Packed,
    wiring: _Wiring,
    messages: Floats,
    f: int,
    skip: int,
    terms: Floats,
    cavity: Floats,
) -> int:
    """Write factor f's weights plus all cavities but that of edge ``skip``, and count them."""
    first, entries = graph.weight_start[f], graph.weight_start[f + 1] - graph.weight_start[f]
    arity = _u(graph.scope_start[f + 1] - graph.scope_start[f])
    for e in range(entries):
        terms[e] = graph.log_weights[_u(first + e)]
    for edge in range(graph.scope_start[f], graph.scope_start[f + 1]):
        if edge != skip:
            v, at = graph.scopes[edge], _u(graph.entry_start[f] + edge - graph.scope_start[f])
            _cavity(
                messages, wiring.tree_start[v], graph.cardinalities[v], wiring.leaf[edge], cavity
            )
            for e in range(entries):
                terms[e] += cavity[np.uint32(graph.entry_states[at + _u(e) * arity])]
    return int(entries)


@kernel
def _beliefs(
    graph: Packed,
    wiring: _Wiring,
    messages: Floats,
    first: int,
    end: int,
    without: int,
    beliefs: Floats,
    scratch: Floats,
) -> None:
    for f in range(first, end):
        terms = beliefs[graph.weight_start[f] - graph.weight_start[first] :]
        _weigh(graph, wiring, messages, f, graph.scope_start[f] + without, terms, scratch[0])


@kernel
def _sweep(
    graph: Packed,
    wiring: _Wiring,
    edges: Ints,
    damping: Floats,
    old: Floats,
    new: Floats,
    scratch: Floats,
) -> float:
    terms, cavity, peaks, totals = scratch[0], scratch[1], scratch[2], scratch[3]
    residual = 0.0
    for k in range(len(edges)):
        edge = edges[k]
        f, v, node = wiring.factor[edge], graph.scopes[edge], wiring.leaf[edge]
        states, tree = graph.cardinalities[v], wiring.tree_start[v]
        entries = _weigh(graph, wiring, old, f, edge, terms, cavity)
        arity = _u(graph.scope_start[f + 1] - graph.scope_start[f])
        at = _u(graph.entry_start[f] + edge - graph.scope_start[f])
        for s in range(states):
            peaks[s], totals[s] = -np.inf, 0.0
        for e in range(entries):
            state = np.uint32(graph.entry_states[at + _u(e) * arity])
            peaks[state] = terms[e] if terms[e] > peaks[state] else peaks[state]
        for e in range(entries):
            terms[e] -= peaks[np.uint32(graph.entry_states[at + _u(e) * arity])]
        exp_in_place(terms, entries)
        for e in range(entries):
            totals[np.uint32(graph.entry_states[at + _u(e) * arity])] += terms[e]
        log_in_place(totals, states)

        _cavity(old, tree, states, node, cavity)
        top = top_belief = _FLOOR
        for s in range(states):
            totals[s] += peaks[s]
            top, top_belief = max(top, totals[s]), max(top_belief, totals[s] + cavity[s])
        own, keep = _u(tree + (node - 2) * states), damping[k]
        for s in range(states):
            before, message = old[own + _u(s)], totals[s] - top
            if message > -np.inf and before > -np.inf:
                message = max(message, _FLOOR)
                if message > before or totals[s] + cavity[s] - top_belief > _NEGLIGIBLE:
                    residual = max(residual, abs(message - before) + _ROUNDING * message)
                message += keep * (before - message)
            elif message != before:
                residual = max(residual, 1.0)
            new[own + _u(s)] = message
        _add_up(new, tree, states, node)
    return residual

"""Multiply sparse factors ahead of time, so that a large table meets them in a single step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inference.packed import Packed
from inference.support.arrays import Floats, Ints, offsets, ranges


class Joined(NamedTuple):
    """A graph whose weight ``new[k]`` has the original's weight ``old[k]`` as one of its parts."""

    graph: Packed
    old: Ints
    new: Ints

    def log_weights(self, original: Floats) -> Floats:
        """Carry log weights over from the original graph."""
        return np.bincount(self.new, original[self.old], len(self.graph.log_weights)).astype(float)

    def original_marginals(self, probabilities: Floats) -> Floats:
        """Carry the probabilities of the weights back to the original graph."""
        return np.bincount(self.old, probabilities[self.new]).astype(float)


def join(graph: Packed, groups: Sequence[Sequence[int]]) -> Joined:
    """Replace each group of sparse factors, which share exactly one variable, by their product.

    The other factors keep their order, and the products follow them.
    """
    single = np.setdiff1d(np.arange(graph.n_factors), np.concatenate(groups))

    def kept(starts: Ints) -> tuple[list[int], Ints]:
        sizes = np.diff(starts)[single]
        return sizes.tolist(), ranges(starts[single], sizes)

    arities, members = kept(graph.scope_start)
    counts, weights = kept(graph.weight_start)
    lengths, listed = kept(graph.entry_start)
    scopes, states = [graph.scopes[members]], [graph.entry_states[listed]]
    old, new, total = [weights], [np.arange(len(weights))], len(weights)
    for first, *others in groups:
        scope, entries = graph.scope(first), graph.entries(first)
        parts = graph.weight_start[first] + np.arange(len(entries))[:, None]
        for factor in others:
            their_scope, theirs = graph.scope(factor), graph.entries(factor)
            (here,), (there,) = np.nonzero(scope[:, None] == their_scope)
            left, right = np.nonzero(entries[:, here, None] == theirs[:, there])
            scope = np.concatenate([scope, np.delete(their_scope, there)])
            entries = np.hstack([entries[left], np.delete(theirs, there, axis=1)[right]])
            parts = np.column_stack([parts[left], graph.weight_start[factor] + right])
        scopes.append(scope)
        states.append(entries.ravel())
        old.append(parts.ravel())
        new.append(np.repeat(total + np.arange(len(parts)), parts.shape[1]))
        arities.append(len(scope))
        counts.append(len(entries))
        lengths.append(entries.size)
        total += len(entries)
    joined = Packed(
        cardinalities=graph.cardinalities,
        scope_start=offsets(arities),
        scopes=np.concatenate(scopes),
        weight_start=offsets(counts),
        log_weights=np.zeros(total),
        sparse=np.concatenate([graph.sparse[single], np.ones(len(groups), np.bool_)]),
        entry_start=offsets(lengths),
        entry_states=np.concatenate(states),
    )
    return Joined(joined, np.concatenate(old), np.concatenate(new))

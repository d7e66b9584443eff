"""The messages of a junction tree, as a network in which each is computed from two others.

With ⊗ for "multiply, and sum out what the result does not hold":

    up(table)     = up(left child) ⊗ up(right child)       a factor's is its weights
    down(table)   = down(parent) ⊗ up(sibling)             a root's is 1
    marginal(v)   = up(table) ⊗ down(table)                for a small table that holds v

Of n tables, message ``k`` is up(k), ``n + k`` is down(k) and ``2n + v`` is marginal(v).
"""

from typing import NamedTuple

import numpy as np

from inference.exact.planning.elimination import Tables
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints, offsets


class Network(NamedTuple):
    """One row for each message, after the first four arrays."""

    cardinalities: Ints
    scopes: Ints
    entry_start: Ints
    entry_states: Ints
    scope_first: Ints
    scope_end: Ints
    sparse: Bools
    table: Ints
    offset: Ints  # where its values lie in the array that messages share
    start: Ints  # the same, but 0 for a message that has an array of its own
    inputs: Ints  # (message, 2)
    terms: Floats


def wire(graph: Packed, tables: Tables, apart: Bools | None = None) -> Network:
    """Lay out the messages of a tree. Those of the tables ``apart`` have arrays of their own."""
    n, unit, n_variables = len(tables.size), graph.n_factors, len(graph.cardinalities)
    every, parent = np.arange(n), tables.parent
    is_root = parent < 0
    sibling = tables.children[parent].sum(axis=1) - every
    down_inputs = np.where(is_root[:, None], unit, np.stack([n + parent, sibling], axis=1))
    down_terms = np.where(is_root, tables.size, tables.terms[parent])

    # The down message of a step's result is needed anyway; that of a factor is extra work.
    price = tables.size + np.where(every < unit, down_terms, 0.0)
    holder = np.repeat(every, np.diff(tables.scope_start))
    lowest = np.full(n_variables, np.inf)
    np.minimum.at(lowest, tables.scopes, price[holder])
    cheapest = (price[holder] == lowest[tables.scopes]) & (graph.cardinalities[tables.scopes] > 1)
    source = np.full(n_variables, unit)
    source[tables.scopes[cheapest]] = holder[cheapest]

    own = len(tables.scopes) + np.arange(n_variables)
    first, end = tables.scope_start[:-1], tables.scope_start[1:]
    sizes = (tables.size if apart is None else tables.size * ~apart).astype(np.int64)
    offset = offsets(np.concatenate([sizes, sizes, graph.cardinalities]))
    start = offset[:-1]
    if apart is not None:
        start = start * np.concatenate([~apart, ~apart, np.ones(n_variables, np.bool_)])
    return Network(
        cardinalities=graph.cardinalities,
        scopes=np.concatenate([tables.scopes, np.arange(n_variables)]),
        entry_start=graph.entry_start,
        entry_states=graph.entry_states,
        scope_first=np.concatenate([first, first, own]),
        scope_end=np.concatenate([end, end, own + 1]),
        sparse=np.concatenate([tables.sparse, tables.sparse, np.zeros(n_variables, np.bool_)]),
        table=np.concatenate([every, every, source]),
        offset=offset,
        start=start,
        inputs=np.concatenate([tables.children, down_inputs, np.stack([source, n + source], 1)]),
        terms=np.concatenate([tables.terms, down_terms, tables.size[source]]),
    )

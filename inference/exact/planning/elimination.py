"""Turn an elimination order into a binary junction tree, without touching any weight.

Each step multiplies two tables and sums out every variable that no other table still holds. The
factors are the first tables, then comes the constant 1, then the result of each step. At most one
table of a step is sparse, and the step visits only its entries, times the other variables' states.
Those visits are the step's *terms*.
"""

from typing import NamedTuple

import numpy as np

from inference.exact.planning.ordering import MAX_WIDTH
from inference.packed import Packed
from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel, plain_int, subkernel

_OUT_OF_SPACE, _TOO_COSTLY = -1, -2
_CANDIDATES = 6  # the smallest tables of a bucket, among which the cheapest pair is sought
_WINDOW = 64  # how far a bucket is searched for them


class Tables(NamedTuple):
    """The tables of a tree. Sizes are floats, because a hopeless plan's overflow any integer."""

    scope_start: Ints
    scopes: Ints
    size: Floats
    sparse: Bools
    children: Ints  # (table, 2); -1 for factors
    parent: Ints  # -1 for roots
    terms: Floats


class _Holders(NamedTuple):
    """For each variable, the tables that hold it, as a list linked through ``scopes``."""

    head: Ints
    next: Ints
    table: Ints
    unused: Ints  # how many of those tables no step has used yet
    rank: Ints
    cardinalities: Ints


def eliminate(graph: Packed, order: Ints, kept: int, max_work: float) -> Tables | None:
    """Return the tree that ``order`` gives, or None once it has more than ``max_work`` terms."""
    n_factors, n_variables, n_members = graph.n_factors, len(graph.cardinalities), len(graph.scopes)
    capacity = 3 * n_factors + 2
    rank = np.full(n_variables, n_variables)
    rank[order] = np.arange(len(order))
    space = 6 * n_members + 4 * MAX_WIDTH
    while True:
        tables = Tables(
            scope_start=np.full(capacity + 1, n_members),
            scopes=np.empty(space, np.int64),
            size=np.ones(capacity),
            sparse=np.zeros(capacity, np.bool_),
            children=np.full((capacity, 2), -1),
            parent=np.full(capacity, -1),
            terms=np.zeros(capacity),
        )
        tables.scope_start[: n_factors + 1], tables.scopes[:n_members] = graph[1:3]
        tables.size[:n_factors] = graph.weight_start[1:] - graph.weight_start[:-1]
        tables.sparse[:n_factors] = graph.sparse
        holders = _Holders(
            head=np.full(n_variables, -1),
            next=np.empty(space, np.int64),
            table=np.empty(space, np.int64),
            unused=(np.arange(n_variables) == kept).astype(np.int64),  # so it is never summed out
            rank=rank,
            cardinalities=graph.cardinalities,
        )
        count = _take_steps(
            tables, holders, n_factors, order, max_work, np.empty_like(tables.parent)
        )
        if count == _TOO_COSTLY:
            return None
        if count != _OUT_OF_SPACE:
            scope_start = tables.scope_start[: count + 1]
            rest = (column[:count] for column in tables[2:])
            return Tables(scope_start, tables.scopes[: scope_start[-1]], *rest)  # type: ignore[arg-type]
        space *= 4


@subkernel
def _register(tables: Tables, holders: _Holders, table: int, change: int) -> None:
    for member in range(tables.scope_start[table], tables.scope_start[table + 1]):
        variable = tables.scopes[member]
        holders.unused[variable] += change
        if change > 0:
            holders.next[member], holders.table[member] = holders.head[variable], table
            holders.head[variable] = member


@subkernel
def _draft(tables: Tables, holders: _Holders, a: int, b: int, result: int) -> float:
    """Write down the step from ``a`` and ``b`` (the one that may be sparse), and price it."""
    scopes, start = tables.scopes, tables.scope_start
    terms, size, end = tables.size[b], 1.0, start[result]
    for table, other in ((b, a), (a, b)):
        for member in range(start[table], start[table + 1]):
            variable, shared = scopes[member], 0
            for k in range(start[other], start[other + 1]):
                shared += scopes[k] == variable
            if holders.cardinalities[variable] == 1 or (shared and table == a):
                continue
            if table == a:
                terms *= holders.cardinalities[variable]
            if holders.unused[variable] > 1 + shared:
                size *= holders.cardinalities[variable]
                k = end  # sorted by rank: what is eliminated first changes slowest
                while k > start[result] and holders.rank[scopes[k - 1]] > holders.rank[variable]:
                    scopes[k] = scopes[k - 1]
                    k -= 1
                scopes[k], end = variable, end + 1
    start[result + 1], tables.size[result], tables.terms[result] = end, size, terms
    tables.children[result, 0], tables.children[result, 1] = a, b
    return float(terms + size)


@subkernel
def _cheapest_pair(
    tables: Tables, holders: _Holders, bucket: Ints, count: int, unit: int, result: int
) -> tuple[int, int]:
    """Choose the next step among ``bucket[:count]``. Dense tables go first, to keep sparsity."""
    first = max(0, count - _WINDOW)
    for i in range(count - 1, max(first, count - 1 - _CANDIDATES), -1):  # the smallest go last
        for j in range(first, i):
            a, b = bucket[i], bucket[j]
            if (tables.sparse[b], tables.size[b]) < (tables.sparse[a], tables.size[a]):
                bucket[i], bucket[j] = b, a
    first = max(0, count - _CANDIDATES)
    dense = 0
    for i in range(first, count):
        dense += not tables.sparse[bucket[i]]
    if count == 1:
        return unit, bucket[0]
    least, pair = np.inf, (unit, bucket[count - 1])
    for i in range(count - max(dense, 1), count):
        a = bucket[i] if dense else unit
        for j in range(count - dense if dense > 1 else first, i if dense else count):
            cost = _draft(tables, holders, a, bucket[j], result)
            if cost < least:
                least, pair = cost, (a, bucket[j])
    return pair


@kernel
def _take_steps(
    tables: Tables, holders: _Holders, unit: int, order: Ints, max_work: float, bucket: Ints
) -> int:
    add, remove = plain_int(1), plain_int(-1)
    widest = MAX_WIDTH
    for factor in range(unit):
        _register(tables, holders, factor, add)
        widest = max(widest, tables.scope_start[factor + 1] - tables.scope_start[factor])
    result, work = unit + 1, 0.0
    # After the variables come the factors that no step has used; a step makes each a dense root.
    for position in range(len(order) + unit):
        count, variable = plain_int(0), -1
        if position >= len(order):
            bucket[0] = position - len(order)
            count += tables.parent[bucket[0]] < 0
        elif holders.cardinalities[order[position]] > 1:
            variable = order[position]
            member = holders.head[variable]
            while member >= 0:
                bucket[count] = holders.table[member]
                count += tables.parent[bucket[count]] < 0
                member = holders.next[member]
        while count:
            if tables.scope_start[result] + 2 * widest > len(tables.scopes):
                return _OUT_OF_SPACE
            a, b = _cheapest_pair(tables, holders, bucket, count, unit, result)
            work += _draft(tables, holders, a, b, result)
            if (
                work > max_work
                or tables.scope_start[result + 1] - tables.scope_start[result] > MAX_WIDTH
            ):
                return _TOO_COSTLY
            _register(tables, holders, result, add)
            for used in (a, b):
                _register(tables, holders, used, remove)
                for i in range(count - 1, -1 if used != unit else count, -1):
                    if bucket[i] == used:
                        tables.parent[used], count = result, count - 1
                        bucket[i] = bucket[count]
                        break
            if variable >= 0 and holders.unused[variable]:
                bucket[count], count = result, count + 1
            result += 1
    return result

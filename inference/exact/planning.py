"""Elimination plans: try orders, price each, keep the cheapest."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from inference.exact.elimination import Tables, eliminate
from inference.exact.network import Network, wire
from inference.exact.ordering import HEURISTICS, MAX_WIDTH, Heuristic, greedy_order
from inference.graph import Evidence, FactorGraph
from inference.packed import Packed, restrict
from inference.support.arrays import Ints
from inference.support.display import Summarised
from inference.support.errors import TooLargeError
from inference.support.limits import Limits, format_bytes

MAX_TABLE_ENTRIES = 2**32  # offsets within a table are 32-bit
_BEYOND_PRICING = 2.0**MAX_WIDTH
_TERMS_PER_TRY = 1500  # pricing an order takes as long as this many terms for each factor
_MAX_RESTARTS = 60
_MAX_RESTART_FACTORS = 100_000  # restarts × factors, which keeps a refusal quick
_HOPELESS_WORK = 1e15  # no further search would bring this within reach
_GREEDY_LARGEST = 2.0**50  # scoring wider cliques is slow, and of no use
_BYTES_PER_TABLE = 400


@dataclass(frozen=True, eq=False, repr=False)
class EliminationPlan(Summarised):
    """How a junction tree would be computed, and at what price.

    Attributes
    ----------
    order_name, order
        Where the elimination order came from, and its variables by number.
    largest_clique
        The most terms in one step. Zeros of sparse factors are not counted, being never visited.
    work
        The terms in one pass, which gives log Z. Marginals take one or two more passes.
    memory
        Bytes for the graph and for every message in both directions.

    All three are ``inf`` when no order was found, which takes cliques of over 2^50 entries.
    """

    order_name: str
    order: Ints
    largest_clique: float
    work: float
    memory: float
    graph: Packed
    tables: Tables | None
    kept: int
    limits: Limits

    @property
    def memory_limit(self) -> float:
        """The bytes that the plan may use."""
        return self.limits.memory

    @property
    def work_limit(self) -> float:
        """The terms that one pass may have."""
        return self.limits.work

    @cached_property
    def fits(self) -> bool:
        """Whether the plan can be run."""
        if self.tables is None or self.tables.size.max() > MAX_TABLE_ENTRIES:
            return False
        return self.work <= self.work_limit and self.limits.fits(self.memory)

    @cached_property
    def network(self) -> Network:
        """The messages to compute. A plan that does not fit is refused here."""
        self.check_fits()
        assert self.tables is not None
        return wire(self.graph, self.tables)

    def check_fits(self, advice: str = "use loopy_bp for an approximate answer") -> None:
        """Raise ``TooLargeError``, with the size and ``advice``, unless the plan fits."""
        if self.fits:
            return
        if self.tables is None:
            raise TooLargeError(
                f"the exact solution would need cliques of over 2^50 entries (9 PB); {advice}"
            )
        limit = "a table may have 2^32 entries"
        if self.memory > self.memory_limit:
            limit = f"the memory limit is {format_bytes(self.memory_limit)} (memory_limit)"
        elif self.work > self.work_limit:
            limit = f"the work limit is {_power(self.work_limit)} terms (work_limit)"
        raise TooLargeError(
            f"the exact solution would need {format_bytes(self.memory)} of memory and "
            f"{_power(self.work)} terms of work (largest clique {_power(self.largest_clique)} "
            f"entries), and {limit}; {advice}"
        )

    def summary(self) -> dict[str, Any]:
        return {
            "order_name": self.order_name,
            "largest_clique": self.largest_clique,
            "work": self.work,
            "work_limit": self.work_limit,
            "memory": self.memory,
            "memory_limit": self.memory_limit,
            "fits": self.fits,
        }

    def _rows(self) -> dict[str, str]:
        memory = format_bytes(self.memory) if self.tables else "beyond any machine"
        return {
            "order": self.order_name,
            "largest clique": f"{_power(self.largest_clique)} entries",
            "work": f"{_power(self.work)} terms a pass (limit {_power(self.work_limit)})",
            "memory": f"{memory} (limit {format_bytes(self.memory_limit)})",
            "fits": "yes" if self.fits else "no",
        }


def _power(count: float) -> str:
    if math.isinf(count):
        return "over 2^50"
    return f"{count:,.0f}" if count < 1e9 else f"{count:.3g}"


def plan_elimination(
    graph: FactorGraph,
    evidence: Evidence | None = None,
    *,
    orders: Mapping[str, Sequence[Hashable]] | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
) -> EliminationPlan:
    """Return the plan that ``junction_tree`` would follow, without running it.

    ``orders`` are named proposals, priced beside the built-in heuristics. One that leaves
    variables out is completed greedily.
    """
    observed = graph.observed(evidence)
    packed = restrict(graph.packed, observed)[0] if (observed >= 0).any() else graph.packed
    return plan_packed(packed, numbered_orders(graph, orders), Limits(memory_limit, work_limit))


def numbered_orders(
    graph: FactorGraph, orders: Mapping[str, Sequence[Hashable]] | None
) -> dict[str, Ints]:
    """Turn proposed orders from variables' names into their numbers."""
    return {
        name: np.array([graph.index(variable) for variable in dict.fromkeys(order)], np.int64)
        for name, order in (orders or {}).items()
    }


def plan_packed(
    graph: Packed,
    orders: Mapping[str, Ints],
    limits: Limits,
    *,
    kept: int = -1,
    extra_bytes: float = 0.0,
    restarts: bool = True,
) -> EliminationPlan:
    """Plan for flat arrays. The variable ``kept`` is not eliminated: it indexes a batch.

    ``extra_bytes`` is what the caller holds beside the messages.
    The search stops once it has cost about a third of what one more order could still save.
    """
    best = EliminationPlan(
        "none found",
        np.empty(0, np.int64),
        math.inf,
        math.inf,
        math.inf,
        graph,
        None,
        kept,
        limits,
    )
    for tried, (name, first, heuristic, seed) in enumerate(_attempts(graph, orders)):
        if best.work < 3 * _TERMS_PER_TRY * tried * graph.n_factors:
            break
        if (seed and not restarts) or (tried > len(orders) and best.work > _HOPELESS_WORK):
            break
        bound = min(best.work, _BEYOND_PRICING)
        order: Ints | None = first
        if len(first) < len(graph.cardinalities) - (kept >= 0):
            order = greedy_order(graph, heuristic, first, kept, min(bound, _GREEDY_LARGEST), seed)
        if order is not None and (tables := eliminate(graph, order, kept, bound)) is not None:
            best = _priced(name, order, graph, tables, kept, limits)
    return replace(best, memory=best.memory + extra_bytes)


def _attempts(
    graph: Packed, orders: Mapping[str, Ints]
) -> Iterator[tuple[str, Ints, Heuristic, int]]:
    starts = [*orders.items(), ("", np.empty(0, np.int64))]
    partial = [pair for pair in starts if len(pair[1]) < len(graph.cardinalities) - 1] or starts[
        -1:
    ]
    for name, first in starts:
        yield name or HEURISTICS[0].name, first, HEURISTICS[0], 0
    for heuristic in HEURISTICS[1:]:
        for name, first in partial:
            yield name or heuristic.name, first, heuristic, 0
    for seed in range(1, 1 + min(_MAX_RESTARTS, _MAX_RESTART_FACTORS // (graph.n_factors + 1))):
        (name, first), heuristic = partial[seed // 2 % len(partial)], HEURISTICS[seed % 2]
        yield name or f"randomised {heuristic.name}", first, heuristic, seed


def _priced(
    name: str, order: Ints, graph: Packed, tables: Tables, kept: int, limits: Limits
) -> EliminationPlan:
    results = tables.size[graph.n_factors :]
    # Both directions of every table; beliefs and marginals, and a copy of each; one step's scratch.
    entries = (
        2 * tables.size.sum()
        + 3 * len(graph.log_weights)
        + 3 * graph.cardinalities.sum(dtype=float)
    )
    memory = graph.nbytes + 8 * entries + _BYTES_PER_TABLE * len(tables.size) + 4 * results.max()
    return EliminationPlan(
        order_name=name,
        order=order,
        largest_clique=max(float(tables.terms.max()), 1.0),
        work=float(tables.terms.sum() + results.sum()),
        memory=float(memory),
        graph=graph,
        tables=tables,
        kept=kept,
        limits=limits,
    )

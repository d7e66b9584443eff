"""Elimination plans: try orders, price each, keep the cheapest, and make it fit."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inference.exact.planning import pricing
from inference.exact.planning.annealing import annealed, elimination_order
from inference.exact.planning.elimination import Tables, eliminate
from inference.exact.planning.network import Network, wire
from inference.exact.planning.ordering import HEURISTICS, MAX_WIDTH, Heuristic, greedy_order
from inference.exact.planning.priced import Priced
from inference.exact.planning.slicing import MAX_TABLE_ENTRIES, Slicing, choose_slices
from inference.graph import Evidence, FactorGraph
from inference.packed import Packed, restrict
from inference.support.arrays import Ints
from inference.support.limits import Limits

_BEYOND_PRICING = 2.0**MAX_WIDTH
_TERMS_PER_TRY = 1500  # pricing an order takes as long as this many terms for each factor
_MAX_RESTARTS = 60
_MAX_RESTART_FACTORS = 100_000  # restarts × factors, which keeps a refusal quick
_HOPELESS_WORK = 1e15  # no further search would bring this within reach
_GREEDY_LARGEST = 2.0**50  # scoring wider cliques is slow, and of no use
_SLICED_SHARE = 0.95  # of the memory limit, whose default moves with the free memory
_MARGINALS_ALLOWANCE = 2  # a pass over their finer slices may take this many work limits


@dataclass(frozen=True, eq=False, repr=False)
class EliminationPlan(Priced):
    """How a junction tree would be computed, and at what price.

    Attributes
    ----------
    order_name, order
        Where the elimination order came from, and its variables by number. Annealing may have
        moved a dear order far from where it started.
    largest_clique
        The most terms in one step. Zeros of sparse factors are not counted, being never visited.
    work
        The time of one pass, which gives log Z, in units of one term summed in logarithms (about
        2 ns on two cores). A term of a matrix product counts as 1/25. Marginals take two or three
        more passes.
    memory
        The most bytes held at once, whatever is asked. log Z alone takes less.
    slices
        How many runs log Z is cut into, to stay within the memory limit.

    Clique, work and memory are ``inf`` when no order was found, which takes cliques of over
    2^50 entries.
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
    is_large: bool = False
    is_slice: bool = False
    slicings: tuple[Slicing, Slicing] | None = None  # for log Z, and for everything else

    @property
    def slices(self) -> int:
        if not self.slicings:
            return 1
        return int(self.graph.cardinalities[self.slicings[0].variables].prod())

    @property
    def held_bytes(self) -> float:
        """What its messages may keep between one question and the next."""
        if self.tables is None or self.slicings:
            return 16.0 * len(self.graph.log_weights)
        return float(16 * self.tables.size.sum())

    advice = "use loopy_bp for an approximate answer"

    @cached_property
    def fits(self) -> bool:
        """Whether the plan can be run."""
        if self.tables is None or (
            not self.slicings and self.tables.size.max() > MAX_TABLE_ENTRIES
        ):
            return False
        return super().fits

    @cached_property
    def network(self) -> Network:
        """The messages to compute. A plan that does not fit is refused here."""
        self.check_fits()
        assert self.tables is not None
        assert not self.slicings, "a sliced plan is run by start_messages"
        unit = self.graph.n_factors
        apart = pricing.freeable(self.tables, unit, frugal=self.is_slice) if self.is_large else None
        return wire(self.graph, self.tables, apart)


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
    graph: Packed, orders: Mapping[str, Ints], limits: Limits, *, kept: int = -1
) -> EliminationPlan:
    """Plan for flat arrays. The variable ``kept`` is not eliminated: it indexes a batch."""
    return finished(draft(graph, orders, limits, kept=kept))


def draft(
    graph: Packed,
    orders: Mapping[str, Ints],
    limits: Limits,
    *,
    kept: int = -1,
    restarts: bool = True,
) -> EliminationPlan:
    """The plan of the cheapest order, not yet ``finished``.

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
        most_terms = bound / pricing.TERM_PRICE if best.is_large else bound
        order: Ints | None = first
        if len(first) < len(graph.cardinalities) - (kept >= 0):
            order = greedy_order(graph, heuristic, first, kept, min(bound, _GREEDY_LARGEST), seed)
        if order is not None and (tables := eliminate(graph, order, kept, most_terms)) is not None:
            other = _priced(name, order, graph, tables, kept, limits)
            best = other if other.work <= best.work else best
    return best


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
    work = pricing.plain_work(tables, graph.n_factors)
    if is_large := work >= pricing.LARGE_TREE:
        work = max(float(pricing.step_prices(tables, graph.n_factors).sum()), 1.0)
        memory = pricing.large_tree_memory(graph, tables)
    else:
        memory = pricing.small_tree_memory(graph, tables)
    return EliminationPlan(
        order_name=name,
        order=order,
        largest_clique=max(float(tables.terms.max()), 1.0),
        work=work,
        memory=memory,
        graph=graph,
        tables=tables,
        kept=kept,
        limits=limits,
        is_large=is_large,
    )


def finished(
    plan: EliminationPlan, extra_bytes: float = 0.0, anneals: bool = True
) -> EliminationPlan:
    """Anneal the tree of a ``draft`` if it is dear, and slice it if it does not fit in memory.

    ``extra_bytes`` is what the caller holds beside the messages.
    """
    if anneals and plan.tables and plan.is_large:
        tables = annealed(plan.graph, plan.tables)
        if tables is not plan.tables:
            order = elimination_order(plan.graph, tables)
            order = order[order != plan.kept]
            plan = _priced(plan.order_name, order, plan.graph, tables, plan.kept, plan.limits)
    plan = replace(plan, memory=plan.memory + extra_bytes) if extra_bytes else plan
    if plan.tables is None or plan.work > plan.work_limit or plan.fits:
        return plan
    room = _SLICED_SHARE * plan.memory_limit - extra_bytes
    most_work = _MARGINALS_ALLOWANCE * plan.work_limit
    if (slicings := choose_slices(plan.graph, plan.tables, plan.kept, room, most_work)) is None:
        return plan
    total, marginals = slicings
    memory = max(total.memory, marginals.memory) + extra_bytes
    return replace(plan, work=total.work, memory=memory, is_large=True, slicings=slicings)

"""Trade time for memory: fix a few variables, run the same tree for each of their joint states.

Each run is a *slice*. Tables that hold a sliced variable shrink, and steps that hold none of them
are repeated, so the variables to choose are those of the large tables and of the dear steps alike.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.exact.planning.elimination import Tables
from inference.exact.planning.pricing import FrugalMemory, small_tree_memory, step_prices
from inference.packed import Packed
from inference.support.arrays import Ints

MAX_TABLE_ENTRIES = 2**32  # offsets within a table are 32-bit
_CANDIDATES = 24
_SEGMENTS = (1, 2, 4, 8, 16, 32, 64, 128)
_HOPE = 1e6  # how far the next choices may beat the forecast of the last one
_BYTES_PER_SLICE = 24  # its total, and its chance
_SLICE_PRICE, _TABLE_PRICE, _WEIGHT_PRICE = 3e5, 500, 15  # of setting one slice up


class Slicing(NamedTuple):
    """Sliced variables, the work of one pass over all their slices, and the most bytes held."""

    variables: Ints
    cuts: Ints  # the steps at which segments start
    work: float
    memory: float


def without(tables: Tables, variable: int, states: int) -> Tables:
    """The tables once ``variable`` is fixed. A sparse one gets its average size."""
    holds = np.zeros(len(tables.size) + 1, np.bool_)  # the last stands for the child -1
    members = np.flatnonzero(tables.scopes == variable)
    holds[np.searchsorted(tables.scope_start, members, side="right") - 1] = True
    return tables._replace(
        size=np.where(holds[:-1], tables.size / states, tables.size),
        terms=np.where(holds[tables.children].any(axis=1), tables.terms / states, tables.terms),
    )


def choose_slices(
    graph: Packed, tables: Tables, kept: int, max_bytes: float, max_work: float
) -> tuple[Slicing, Slicing] | None:
    """Slice greedily until log Z fits in ``max_bytes``, and on until all other answers do.

    Gives up, with None, once a pass would take more than ``max_work``.
    """
    unit, states = graph.n_factors, graph.cardinalities
    setup = _SLICE_PRICE + _TABLE_PRICE * len(tables.size) + _WEIGHT_PRICE * len(graph.log_weights)
    copies = graph.nbytes + 32 * len(graph.log_weights)  # a slice's graph, and the running sums
    least = copies + small_tree_memory(graph, tables._replace(size=np.minimum(tables.size, 1.0)))
    holder = np.repeat(np.arange(len(tables.size)), np.diff(tables.scope_start))
    chosen, count, for_total = np.empty(0, np.int64), 1.0, None

    def slice_work(tables: Tables) -> float:
        return float(setup + step_prices(tables, unit).sum())

    def bulk(tables: Tables) -> float:  # a peak is made of the largest few tables
        return float(np.linalg.norm(tables.size[unit:]))

    while (
        work := count * slice_work(tables)
    ) <= max_work and least + _BYTES_PER_SLICE * count < max_bytes:
        frugal, beside, lowest = (
            FrugalMemory(graph, tables),
            copies + _BYTES_PER_SLICE * count,
            math.inf,
        )
        room = max_bytes - beside if tables.size.max() <= MAX_TABLE_ENTRIES else 0
        if for_total is None and frugal.for_total <= room:
            for_total = Slicing(chosen, chosen[:0], work, frugal.for_total + beside)
        for segments in _SEGMENTS:
            memory, cuts = frugal.for_marginals(segments)
            if for_total and memory <= room:
                return for_total, Slicing(chosen, cuts, work, memory + beside)
            lowest = min(lowest, memory + beside)

        held = np.bincount(tables.scopes, (tables.size**2)[holder] * (holder > unit), len(states))
        held[chosen], held[kept : kept + 1] = 0, 0
        best, best_loss = None, math.inf
        for variable in np.argsort(-held, kind="stable")[: min(_CANDIDATES, np.sum(held > 0))]:
            sliced = without(tables, variable, states[variable])
            extra = math.log(count * states[variable] * slice_work(sliced) / work)
            # The small constant prefers the greater saving among choices that cost nothing.
            loss = (max(extra, 0) + 0.01) / (math.log(bulk(tables) / bulk(sliced)) + 1e-12)
            if loss < best_loss:
                best, best_loss = (variable, sliced), loss
        # At this rate, the saving that is still needed would cost far too much.
        if not best or best_loss * math.log(lowest / max_bytes) > math.log(_HOPE * max_work / work):
            break
        chosen, count, tables = np.append(chosen, best[0]), count * float(states[best[0]]), best[1]
    return None

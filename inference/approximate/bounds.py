"""Certain bounds on log Z for any factor graph, from ever larger tables.

The upper bound is by weighted mini-buckets. For the lower one, a likely assignment is read off
them, and some variables are held at it until the rest can be summed exactly: a part of Z.
"""

import math

import numpy as np

from inference.approximate.anytime import (
    Bracket,
    LogZBounds,
    around,
    bounding_limits,
    descend,
    finite_size,
    size_over,
)
from inference.approximate.mini_buckets import MiniBuckets, partition, scopes_of
from inference.exact.planning.ordering import HEURISTICS, greedy_order
from inference.exact.planning.plans import draft, plan_packed
from inference.exact.sliced_messages import start_messages
from inference.graph import Evidence, FactorGraph
from inference.packed import Packed, restrict
from inference.support.arrays import Floats, Ints
from inference.support.limits import Limits

_CALLS, _PASSES = 25, 3  # of the bound with its slope, at each size; and the passes of one
_GROWTH = 4  # of the tables
_ROOM_BELOW = 16  # the lower bound takes a single pass, so its tables may be larger
_BYTES_PER_TERM = 60
_WIDEST = 2.0**128
_LEAST_LOSS = 1e-3  # nats


def log_z_bounds(
    graph: FactorGraph,
    evidence: Evidence | None = None,
    *,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
) -> LogZBounds:
    """Return a ``lower`` and an ``upper`` bound on log Z, both certain.

    Parameters
    ----------
    evidence, memory_limit
        As in ``junction_tree``.
    work_limit
        The work in all, in the units of ``plan_elimination``; by default 4e8, a few seconds. More
        never loosens a bound, and from the exact plan's work on, the two meet.
    """
    if not isinstance(graph, FactorGraph):
        raise ValueError(f"expected a FactorGraph, got {type(graph).__name__}")
    limits, packed = bounding_limits(memory_limit, work_limit), graph.packed
    packed = restrict(packed, graph.observed(evidence))[0]
    tables = [packed.log_weights[packed.weights_of(f)] for f in range(packed.n_factors)]
    log_states = float(np.log(packed.cardinalities).sum())
    size = size_over(len(packed.scopes), sum(map(finite_size, tables)) + log_states)
    if (plan := plan_packed(packed, {}, limits)).fits:
        return LogZBounds(*around(start_messages(plan).log_z(), size), exact=True)
    bracket = Bracket(size, limits.work)
    bracket.at_most(crude := sum(table.max(initial=-np.inf) for table in tables) + log_states)
    if (packed.cardinalities[packed.scopes] == 1).all():  # one weight each, so that is log Z
        bracket.at_least(crude)
    elif not bracket.is_closed:
        _tighten(packed, limits, bracket)
    return LogZBounds(bracket.lower, bracket.upper, exact=False)


def _tighten(graph: Packed, limits: Limits, bracket: Bracket) -> None:
    every = np.arange(len(graph.cardinalities))
    greedy = greedy_order(graph, HEURISTICS[0], every[:0], -1, _WIDEST)
    order = every if greedy is None else np.append(greedy, np.setdiff1d(every, greedy))
    most, last = 1, None
    while (most := most * _GROWTH) < _WIDEST:
        parts, terms = partition(graph, order, most)
        if parts == last:
            continue
        is_paid = bracket.pay((_CALLS * _PASSES + _ROOM_BELOW) * terms)
        # The smallest tables are granted in any case, so that no bound is left without a try.
        if not (is_paid or last is None) or not limits.fits(_BYTES_PER_TERM * terms):
            return
        buckets, last = MiniBuckets(graph, parts), parts
        point = descend(buckets.bound_and_slope, buckets.start, _CALLS)
        bracket.at_most(*buckets.bound(point))
        chosen, losses = buckets.decode(point)
        held = _cutset(graph, order, losses, most * _ROOM_BELOW)
        rest = restrict(graph, np.where(held, chosen, -1))[0]
        unlimited = Limits(limits.memory_limit, math.inf)
        if (plan := draft(rest, {"the bound's": order}, unlimited, restarts=False)).fits:
            bracket.at_least(start_messages(plan).log_z())
        if len(parts) == len({part.variable for part in parts}):  # nothing was cut
            return


def _cutset(graph: Packed, order: Ints, losses: Floats, most: int) -> Ints:
    """Mark variables to hold, so that no bucket passes ``most`` entries.

    First go those that lose little, and that would stay in the tables for long.
    """
    rank, log_states = np.argsort(order), np.log(graph.cardinalities)
    buckets: list[set[int]] = [set() for _ in order]
    held = np.zeros(len(order), np.int64)
    for variables in filter(None, scopes_of(graph)):
        buckets[rank[list(variables)].min()] |= variables
    for step, bucket in enumerate(buckets):
        scope = np.array(sorted(bucket), np.int64)
        scope = scope[held[scope] == 0]
        gains = log_states[scope] * (rank[scope] - step + 1) / (losses[scope] + _LEAST_LOSS)
        scope = scope[np.argsort(gains, kind="stable")]
        fits = log_states[scope].cumsum() <= math.log(most) + 1e-9
        held[scope[~fits]] = 1
        if len(passed := scope[fits & (rank[scope] > step)]):
            buckets[rank[passed].min()] |= set(passed.tolist())
    return held

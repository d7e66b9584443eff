"""Exact answers by pgmpy's variable elimination, which shares no code with the junction tree.

pgmpy multiplies plain doubles. The factors are first rescaled, keeping their product, until each
sums to at most 1 over the variables that no earlier factor has. Then no partial sum exceeds 1, in
any elimination order, so nothing overflows, and each underflow moves the scaled Z by less than
1e-307. A scaled Z far above that is right to rounding, and any other is refused.
"""

import math
import warnings
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from inference.exchange.pgmpy_models import Table, dense_tables, markov_network, merge_tables
from inference.graph import FactorGraph
from inference.support.arrays import Floats
from inference.support.errors import ZeroWeightError, check_limit
from inference.support.limits import Limits

MAX_OPERATIONS = 1e12
_SMALLEST_TRUSTED = 1e-280  # 1e-307 × MAX_OPERATIONS is still 1e-15 of it
_COPIES = 5  # two operands, their transposed copies and the result


def pgmpy_log_z(graph: FactorGraph, *, memory_limit: float | str | None = None) -> float:
    """Return log Z given the graph's evidence, by pgmpy.

    Raises ``ValueError`` where doubles cannot hold the answer, and ``TooLargeError`` where
    pgmpy's elimination order would pass the memory limit.
    """
    return _split(graph, Limits(memory_limit))[0]


def pgmpy_marginals(
    graph: FactorGraph,
    variables: Iterable[Hashable] | None = None,
    *,
    memory_limit: float | str | None = None,
) -> dict[Hashable, Floats]:
    """Return the marginals of ``variables`` (default: all), by one elimination each.

    Refuses what ``pgmpy_log_z`` refuses. Probabilities are right to about 1e-15 absolute.
    """
    wanted = graph.variables if variables is None else list(variables)
    indices = [graph.index(variable) for variable in wanted]
    log_z, parts = _split(graph, Limits(memory_limit))
    if log_z == -math.inf:
        raise ZeroWeightError("every assignment has weight zero, so there are no marginals")
    part_of = {index: part for part in parts for index in part.states}
    observed = graph.observed()
    marginals = {}
    for variable, index in zip(wanted, indices, strict=True):
        if index in part_of:
            weights = part_of[index].weights(index)
        else:
            weights = np.zeros(len(graph.states(variable)))
            weights[max(observed[index], 0)] = 1.0
        marginals[variable] = weights / weights.sum()
    return marginals


def _split(graph: FactorGraph, limits: Limits) -> tuple[float, list["_Part"]]:
    """Fix the observed and one-state variables. Returns log Z and the connected parts."""
    from networkx.utils import UnionFind

    sizes = graph.packed.cardinalities
    fixed = np.where(sizes == 1, 0, graph.observed())
    tables: list[Table] = [((v,), np.zeros(sizes[v])) for v in np.flatnonzero(fixed < 0).tolist()]
    constant, connected = 0.0, UnionFind()
    for names, table in dense_tables(graph, limits):
        scope = [graph.index(name) for name in names]
        table = table[tuple(slice(None) if fixed[v] < 0 else fixed[v] for v in scope)]
        if free := tuple(v for v in scope if fixed[v] < 0):
            connected.union(*free)
            tables.append((free, table))
        else:
            constant += float(table)
    groups: dict[int, list[Table]] = {}
    for free_scope, table in tables:
        groups.setdefault(connected[free_scope[0]], []).append((free_scope, table))
    parts = [_Part(merge_tables(group), limits) for group in groups.values()]
    return constant + sum(part.log_z for part in parts), parts


def _scaled(tables: list[Table]) -> tuple[float, list[Table]]:
    """Return the log of a constant and plain weights, whose product is that of the log tables."""
    from scipy.special import logsumexp

    # Unary factors come last, where they bring no new variable: less of the range is wasted.
    tables = sorted(tables, key=lambda table: len(table[0]) == 1)
    scopes, logs = [scope for scope, _ in tables], [table for _, table in tables]
    home = {v: k for k in reversed(range(len(scopes))) for v in scopes[k]}
    log_scale = 0.0
    for k, scope in reversed(list(enumerate(scopes))):
        new = tuple(axis for axis, v in enumerate(scope) if home[v] == k)
        sums = logsumexp(logs[k], axis=new, keepdims=True) if new else logs[k]
        for axis, v in enumerate(scope):
            if home[v] < k:
                # What this table can give each state of v moves to the table that introduced v.
                peaks = sums.max(axis=tuple(set(range(len(scope))) - {axis}), keepdims=True)
                shape = [-1 if other == v else 1 for other in scopes[home[v]]]
                logs[home[v]] = logs[home[v]] + peaks.reshape(shape)
                peaks = np.where(peaks > -np.inf, peaks, 0.0)
                logs[k], sums = logs[k] - peaks, sums - peaks
        scale = float(sums.max())
        log_scale += scale
        logs[k] = np.exp(logs[k] - scale if scale > -math.inf else logs[k])
    return log_scale, list(zip(scopes, logs, strict=True))


class _Part:
    """A connected part of a graph, scaled for pgmpy."""

    def __init__(self, tables: list[Table], limits: Limits) -> None:
        self._tables, self._limits = tables, limits
        self.states: dict[Any, Any] = {
            v: range(size) for scope, t in tables for v, size in zip(scope, t.shape, strict=True)
        }
        self._log_scale, scaled = _scaled(tables)
        self._engine = self._elimination(scaled)

    def _elimination(self, tables: list[Table]) -> Any:
        with warnings.catch_warnings(action="ignore"):  # the import warns of pgmpy's own changes
            from pgmpy.inference import VariableElimination

        engine = VariableElimination(markov_network(self.states, tables))
        if any(factor.values.dtype != np.float64 for factor in engine.model.factors):
            raise ValueError("pgmpy.config must be left at the numpy backend and float64")
        return engine

    @cached_property
    def log_z(self) -> float:
        first = next(iter(self.states))
        if (total := self.weights(first).sum()) >= _SMALLEST_TRUSTED:
            return math.log(total) + self._log_scale
        # Counting the possible assignments cannot underflow, so a count of 0 is a true zero.
        counting = self._elimination(
            [(s, np.where(t > -np.inf, 1.0, 0.0)) for s, t in self._tables]
        )
        with np.errstate(all="ignore"):
            if not counting.query([first], show_progress=False).values.any():
                return -math.inf
        raise ValueError(
            "pgmpy works in plain doubles, and these weights span more than they hold; "
            "use the junction tree (for a control problem: method='exact', or a larger λ)"
        )

    def weights(self, variable: int) -> Floats:
        """Return the scaled total weight of each state of a variable."""
        self._check_cost(variable)
        with np.errstate(under="ignore"):
            return np.asarray(self._engine.query([variable], show_progress=False).values)

    def _check_cost(self, variable: int) -> None:
        """Price the contraction that pgmpy is about to hand to opt_einsum."""
        from opt_einsum import contract_path

        number = {v: k for k, v in enumerate(self.states)}
        operands: list[Any] = []
        for factor in self._engine.model.factors:
            operands += [factor.values, [number[v] for v in factor.variables]]
        _, path = contract_path(*operands, [number[variable]], optimize="greedy")
        size = 8 * _COPIES * float(path.largest_intermediate)
        advice = "use the junction tree (method='exact')"
        self._limits.check(size, "pgmpy's elimination order", advice)
        check_limit("operations in pgmpy's elimination", path.opt_cost, MAX_OPERATIONS, advice)

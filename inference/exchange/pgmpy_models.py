"""Models to and from pgmpy, which is imported on use."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from inference.graph import FactorGraph
from inference.support.arrays import Floats, as_doubles, log_of
from inference.support.inputs import label_key
from inference.support.limits import Limits

Table = tuple[tuple[Hashable, ...], Floats]


def from_pgmpy(model: Any) -> FactorGraph:
    """Convert a discrete Bayesian network, Markov network or factor graph of pgmpy.

    The names of variables and states are kept. Where two factors list a variable's states in
    different orders, they are matched by name. A factor without names follows the named order.
    """
    from pgmpy import models
    from pgmpy.factors.discrete import DiscreteFactor

    if isinstance(model, models.DiscreteBayesianNetwork):
        factors = list(model.cpds)
        if missing := set(model) - {cpd.variable for cpd in factors}:
            raise ValueError(f"the variable {min(missing, key=str)!r} has no CPD")
    elif isinstance(model, models.DiscreteMarkovNetwork | models.FactorGraph):
        factors = list(model.factors)
    else:
        raise ValueError(
            "expected pgmpy's DiscreteBayesianNetwork, DiscreteMarkovNetwork or FactorGraph, "
            f"got {type(model).__name__}"
        )
    if others := [factor for factor in factors if not isinstance(factor, DiscreteFactor)]:
        raise ValueError(f"only discrete factors can be converted, got {type(others[0]).__name__}")
    states = _states_by_variable(factors)
    graph = FactorGraph()
    for node in model:
        if isinstance(node, DiscreteFactor):
            continue
        if node not in states:
            raise ValueError(f"the variable {node!r} is in no factor, so its states are unknown")
        graph.add_variable(node, len(states[node]) if _unnamed(states[node]) else states[node])
    for factor in factors:
        table = np.asarray(factor.values)
        for axis, (variable, own) in enumerate(_listed_states(factor)):
            if own != states[variable]:
                table = table.take(_matching(variable, own, states[variable]), axis)
        graph.add_factor(factor.variables, table)
    return graph


def _listed_states(factor: Any) -> Iterable[tuple[Hashable, list[Hashable]]]:
    for variable, size in zip(factor.variables, factor.cardinality, strict=True):
        yield variable, list(factor.state_names.get(variable, range(size)))


def _unnamed(states: Sequence[Hashable]) -> bool:
    """Whether these are the numbers that pgmpy fills in. ``[False, True]`` are names."""
    return all(type(state) is int and state == k for k, state in enumerate(states))


def _states_by_variable(factors: list[Any]) -> dict[Hashable, list[Hashable]]:
    states: dict[Hashable, list[Hashable]] = {}
    for factor in factors:
        for variable, own in _listed_states(factor):
            if variable not in states or _unnamed(states[variable]):
                states[variable] = own
    return states


def _matching(variable: Hashable, own: list[Hashable], wanted: list[Hashable]) -> list[int]:
    """Return where a factor keeps each of the variable's states."""
    # Python takes True for 1, but the numbers that pgmpy fills in do not stand for truth values.
    by_position = _unnamed(own) and set(map(label_key, own)) != set(map(label_key, wanted))
    if by_position and len(own) == len(wanted):
        return list(range(len(own)))
    if set(own) == set(wanted):
        place = {state: k for k, state in enumerate(own)}
        return [place[state] for state in wanted]
    raise ValueError(f"{variable!r} has the states {wanted} in one factor and {own} in another")


def to_pgmpy(graph: FactorGraph) -> Any:
    """Return a pgmpy ``DiscreteMarkovNetwork`` with the same weight on every assignment.

    Factors over the same variables are multiplied into one, since pgmpy's algorithms drop one of
    two equal factors. The graph's evidence becomes factors of ones and zeros, and a variable in
    no factor gets a factor of ones. A weight that a double cannot hold is an error.
    """
    if not graph.variables:
        raise ValueError("pgmpy cannot hold a graph without variables")
    tables = dense_tables(graph, Limits())
    for variable, state in zip(graph.variables, graph.observed(), strict=True):
        if state >= 0:
            tables.append(((variable,), log_of(np.arange(len(graph.states(variable))) == state)))
    covered = {variable for scope, _ in tables for variable in scope}
    tables += [((v,), np.zeros(len(graph.states(v)))) for v in graph.variables if v not in covered]
    merged = merge_tables(tables)
    advice = "pgmpy has no log weights, so scale the factor (for a control problem, raise λ)"
    plain = [(scope, as_doubles(table, scope, advice)) for scope, table in merged]
    return markov_network({variable: graph.states(variable) for variable in graph.variables}, plain)


def dense_tables(graph: FactorGraph, limits: Limits) -> list[Table]:
    """Return every factor as a full table of log weights, if a few copies of them all fit."""
    size = 40 * sum(np.prod(factor.shape, dtype=np.float64) for factor in graph.factors)
    limits.check(size, "full tables", "pgmpy has no sparse factors, so use the junction tree")
    return [(factor.scope, factor.dense()) for factor in graph.factors]


def merge_tables(tables: list[Table]) -> list[Table]:
    """Add up log tables over the same variables. Constants join the first other table."""
    merged: dict[frozenset[Hashable], Table] = {}
    for scope, table in tables:
        first, total = merged.get(frozenset(scope), (scope, np.zeros(())))
        merged[frozenset(scope)] = first, total + table.transpose([*map(scope.index, first)])
    _, constant = merged.pop(frozenset(), ((), np.zeros(())))
    (scope, table), *rest = merged.values()
    return [(scope, table + constant), *rest]


def markov_network(states: dict[Hashable, Sequence[Hashable]], tables: list[Table]) -> Any:
    """Build a network from each variable's states and tables of plain weights."""
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork()
    network.add_nodes_from(states)
    for scope, table in tables:
        network.add_edges_from(list(combinations(scope, 2)))
        names = {variable: list(states[variable]) for variable in scope}
        # add_factors would go through all nodes for each factor.
        network.factors.append(DiscreteFactor(list(scope), table.shape, table, names))
    return network

"""An upper bound on log Z by weighted mini-buckets.

Variables are eliminated in order. Where the tables f₁ … fₙ of a variable x are too large together,
they are cut into *mini-buckets*, by Hölder's inequality with weights w that add up to one:

    Σₓ Πₘ fₘ ≤ Πₘ (Σₓ (fₘ exp θₘ)^(1/wₘ))^wₘ        for any *shifts* θ that add up to zero

The bound is convex in θ and w. Its slope in θₘ is a marginal, and in wₘ the entropy of x given the
rest of the mini-bucket. Each mini-bucket holds its tables divided by w, so that the passes are
those of a junction tree, with a change of scale from one mini-bucket to the next.
"""

import math
from typing import NamedTuple

import numpy as np

from inference.exact.kernels.contraction import compute
from inference.exact.planning.elimination import Tables
from inference.exact.planning.network import wire
from inference.packed import Packed
from inference.support.arrays import Floats, Ints, offsets, ranges, weighted
from inference.support.logspace import normalise_blocks

_SHIFT_ENTRIES = 64  # a shift covers the variables that a bucket's parts share, up to this size
_LOGIT_RANGE = 8.0  # keeps every weight positive


class Part(NamedTuple):
    """A mini-bucket. An input is a factor, or the number of factors plus an earlier part's."""

    variable: int
    inputs: list[int]
    scope: frozenset[int]


def scopes_of(graph: Packed) -> list[frozenset[int]]:
    """Each factor's variables, without those of one state."""
    scopes = map(graph.scope, range(graph.n_factors))
    return [frozenset(scope[graph.cardinalities[scope] > 1].tolist()) for scope in scopes]


def partition(graph: Packed, order: Ints, most: int) -> tuple[list[Part], float]:
    """Mini-buckets of at most ``most`` entries, or of one table; and about their terms in all."""
    states, rank, scopes = (
        graph.cardinalities.tolist(),
        np.argsort(order).tolist(),
        scopes_of(graph),
    )
    buckets: list[list[int]] = [[] for _ in states]
    parts, terms = list[Part](), 0

    def size(scope: frozenset[int]) -> int:
        return math.prod(states[variable] for variable in scope)

    def file(table: int) -> None:
        if scopes[table]:
            buckets[min(scopes[table], key=rank.__getitem__)].append(table)

    for factor in range(graph.n_factors):
        file(factor)
    for variable in order.tolist():
        own: list[Part] = []
        for table in sorted(buckets[variable], key=lambda table: -size(scopes[table])):
            for k, part in enumerate(own):
                if size(joint := part.scope | scopes[table]) <= max(most, size(part.scope)):
                    own[k] = Part(variable, [table, *part.inputs], joint)
                    break
            else:
                own.append(Part(variable, [table], scopes[table]))
        for part in own:
            parts.append(part)
            scopes.append(part.scope - {variable})
            terms += 2 * size(part.scope)
            file(len(scopes) - 1)
    return parts, float(min(terms, 10**300))


class MiniBuckets:
    """The bound as a function of a point: the shifts, and then the logits of the weights.

    The tables of the tree are the factors, a shift for each part, the constant 1, and the steps.
    """

    def __init__(self, graph: Packed, parts: list[Part]) -> None:
        self._graph, self._parts, n_factors = graph, parts, graph.n_factors
        self._first_part = np.flatnonzero(
            np.diff([part.variable for part in parts], prepend=-1, append=-1)
        )
        self._bucket = np.arange(len(self._first_part) - 1).repeat(np.diff(self._first_part))
        self._unit = n_factors + len(parts)
        tables, self._result, self._owner = self._tree()
        self._net = net = wire(graph._replace(sparse=tables.sparse[: self._unit]), tables)
        self._n, self._values = len(tables.size), np.zeros(net.offset[-1])
        self._sizes = sizes = tables.size.astype(np.int64)
        self._down = int(net.offset[self._n])  # how far a downward message lies past the upward one

        shifts = sizes[n_factors : self._unit]
        self._slot = ranges(offsets(shifts[self._first_part[:-1]])[self._bucket], shifts)
        self._sharers = np.bincount(self._slot)[self._slot]
        self.start = np.zeros(len(self._slot) + len(parts))
        self._given_by = self._owner[: self._unit].repeat(sizes[: self._unit])
        lone = np.flatnonzero(self._owner[:n_factors] < 0)
        totals = normalise_blocks(graph.log_weights, graph.weight_start)[1]
        unheld = np.delete(graph.cardinalities, [part.variable for part in parts])
        self._constant = float(totals[lone].sum() + np.log(unheld).sum())

        # Parts of one depth do not wait for each other.
        depth = [0] * n_factors
        for part in parts:
            depth.append(1 + max(depth[table] for table in part.inputs))
        of_part = np.array([*depth[n_factors:], 0])
        made_at = np.zeros(self._n, np.int64)
        made_at[self._unit + 1 :] = of_part[:-1].repeat([len(part.inputs) for part in parts])
        levels = range(1, of_part.max() + 1)
        self._steps = [np.flatnonzero(made_at == level) for level in levels]
        self._inputs = [self._n + tables.children[steps[::-1]].ravel() for steps in self._steps]
        self._sent = []  # the entries of each depth's results, and their parts
        for level in levels:
            results = self._result[own := np.flatnonzero(of_part == level)]
            self._sent.append(
                (ranges(net.offset[results], sizes[results]), own.repeat(sizes[results]))
            )

    def _tree(self) -> tuple[Tables, Ints, Ints]:
        """The tables; each part's result; and the part that takes each table in, or -1."""
        graph, parts, states = self._graph, self._parts, self._graph.cardinalities.tolist()
        scopes = [graph.scope(factor).tolist() for factor in range(graph.n_factors)]
        for first, end in zip(self._first_part[:-1], self._first_part[1:], strict=True):
            shift = [parts[first].variable]
            shared = frozenset.intersection(*(part.scope for part in parts[first:end]))
            for other in sorted(shared - {shift[0]}) if end - first > 1 else ():
                if math.prod(states[v] for v in (*shift, other)) <= _SHIFT_ENTRIES:
                    shift.append(other)
            scopes += [shift] * (end - first)
        scopes.append([])
        children, results = [(-1, -1)] * len(scopes), list[int]()
        taken: dict[int, int] = {}
        for k, (variable, inputs, _) in enumerate(parts):
            product = graph.n_factors + k
            taken[product] = k
            for given in inputs:
                table = given if given < graph.n_factors else results[given - graph.n_factors]
                summed = {variable} if given == inputs[-1] else set()
                scopes.append(sorted({*scopes[product], *scopes[table]} - summed))
                children.append((product, table))
                product, taken[table] = len(scopes) - 1, k
            results.append(product)
        n, pairs = len(scopes), np.array(children)
        size = np.array([math.prod(states[v] for v in scope) for scope in scopes], float)
        size[: graph.n_factors] = np.diff(graph.weight_start)
        parent, owner = np.full((2, n), -1)
        parent[pairs[self._unit + 1 :]] = np.arange(self._unit + 1, n)[:, None]
        owner[list(taken)] = list(taken.values())
        flat = np.array([variable for scope in scopes for variable in scope], np.int64)
        sparse = np.append(graph.sparse, np.zeros(n - graph.n_factors, np.bool_))
        tables = Tables(offsets([*map(len, scopes)]), flat, size, sparse, pairs, parent, size)
        return tables, np.array(results), owner

    def _balanced(self, of_shifts: Floats) -> Floats:
        return of_shifts - np.bincount(self._slot, of_shifts)[self._slot] / self._sharers

    def _weights(self, point: Floats) -> Floats:
        """Each part's weight, and a last 1 for tables that no part takes in."""
        logits = point[len(self._slot) :].clip(-_LOGIT_RANGE, _LOGIT_RANGE)
        return np.append(np.exp(normalise_blocks(logits, self._first_part)[0]), 1.0)

    def _run(self, messages: Ints) -> None:
        compute(self._net, self._values, self._values, self._values, messages, False, 0, 1)

    def bound(self, point: Floats) -> tuple[float, float]:
        """The upper bound, and how large the shifts in it can add up to."""
        weights, values = self._weights(point), self._values
        shifts = self._balanced(point[: len(self._slot)])
        given = np.append(self._graph.log_weights, shifts)
        values[: len(given)] = given / weights[self._given_by]
        self._scale = weights[:-1] / weights[self._owner[self._result]]
        for steps, (entries, part) in zip(self._steps, self._sent, strict=True):
            self._run(steps)
            values[entries] *= self._scale[part]
        roots = self._net.offset[self._result[self._owner[self._result] < 0]]
        return self._constant + float(values[roots].sum()), float(abs(shifts).max()) * len(
            self._parts
        )

    def bound_and_slope(self, point: Floats) -> tuple[float, Floats]:
        if (bound := self.bound(point)[0]) == -math.inf:
            return bound, 0 * point
        values, down, n_parts = self._values, self._down, len(self._parts)
        taker, sent = self._owner[self._result], np.zeros(n_parts)
        roots = self._net.offset[self._result[taker < 0]]
        values[down + roots] = -values[roots]
        for inputs, (entries, part) in zip(self._inputs[::-1], self._sent[::-1], strict=True):
            up = values[entries]
            beliefs = np.minimum(up + values[down + entries], 0.0)
            sent += np.bincount(part, weighted(np.exp(beliefs), up), n_parts)
            values[down + entries] = beliefs - np.where(up > -np.inf, up, 0.0) / self._scale[part]
            self._run(inputs)
        up = values[: len(self._given_by)]
        chances = np.exp(np.minimum(up + values[down : down + len(up)], 0.0))
        takers = np.append(self._given_by, taker) + 1
        taken = np.bincount(takers, np.append(weighted(chances, up), sent), n_parts + 1)[1:]
        entropy, weights = sent / self._scale - taken, self._weights(point)[:-1]
        entropy -= np.bincount(self._bucket, weights * entropy)[self._bucket]
        is_free = abs(point[len(self._slot) :]) < _LOGIT_RANGE
        of_shifts = self._balanced(chances[len(self._graph.log_weights) :])
        return bound, np.append(of_shifts, weights * entropy * is_free)

    def decode(self, point: Floats) -> tuple[Ints, Floats]:
        """A likely assignment, last variable first, and about the nats that each choice loses."""
        self.bound(point)
        graph, weights = self._graph, self._weights(point)
        chosen, losses = (
            np.zeros(len(graph.cardinalities), np.int64),
            np.zeros(len(graph.cardinalities)),
        )
        numbers = np.append(np.arange(graph.n_factors), self._result)
        for first, end in zip(self._first_part[-2::-1], self._first_part[:0:-1], strict=True):
            variable = self._parts[first].variable
            scores = np.zeros(graph.cardinalities[variable])
            for k in range(first, end):
                for table in numbers[self._parts[k].inputs]:
                    scores += weights[k] * self._line(table, variable, chosen)
            chosen[variable] = scores.argmax()
            if (best := scores.max()) > -np.inf:
                losses[variable] = math.log(np.exp(scores - best).sum())
        return chosen, losses

    def _line(self, table: int, variable: int, chosen: Ints) -> Floats:
        """A table along one variable, with the others as chosen."""
        net, states = self._net, self._graph.cardinalities
        scope = net.scopes[net.scope_first[table] : net.scope_end[table]]
        values = self._values[net.offset[table] : net.offset[table + 1]]
        if not net.sparse[table]:
            at = [slice(None) if other == variable else chosen[other] for other in scope.tolist()]
            return values.reshape(states[scope])[tuple(at)]
        entries, line = self._graph.entries(table), np.full(states[variable], -np.inf)
        agrees = ((entries == chosen[scope]) | (scope == variable)).all(axis=1)
        line[entries[agrees][:, scope == variable].ravel()] = values[agrees]
        return line

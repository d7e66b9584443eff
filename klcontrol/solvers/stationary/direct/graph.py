"""An endless problem as a list of edges between joint states, and one step of its recursion."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.compiled import kernel
from inference.support.logspace import normalise_blocks
from klcontrol.model.horizons import FIRST_EXIT, ended
from klcontrol.solvers.stationary.direct.elimination import grouped
from klcontrol.solvers.stationary.steps import (
    StateSpace,
    option_means,
    reached,
    starts_of,
    step_rewards,
    steps_in_batches,
)

BYTES_PER_EDGE = 160  # over listing, ordering and solving
EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Links:
    """Edges between ``n`` states, in the order of their sources."""

    n: int
    source: Ints  # int32, like target
    target: Ints

    @cached_property
    def start(self) -> Ints:
        return starts_of(self.source, self.n)

    @cached_property
    def incoming(self) -> tuple[Ints, Ints]:
        """Where each state's incoming edges start, in a list of the edges by target."""
        return grouped(self.target, self.n)

    def reached_from(self, states: Ints, usable: Bools | None = None) -> Bools:
        usable = np.ones(len(self.source), np.bool_) if usable is None else usable
        return reached(self.start, self.target, usable, states)

    def leading_to(self, goals: Bools, usable: Bools | None = None) -> Bools:
        start, edges = self.incoming
        usable = np.ones(len(edges), np.bool_) if usable is None else usable[edges]
        return reached(start, self.source[edges], usable, np.flatnonzero(goals))

    def classes(self, usable: Bools | slice = slice(None)) -> Ints:
        """Label the states, alike where each can be reached from the other."""
        ends = self.source[usable], self.target[usable]
        matrix = csr_array((np.ones(len(ends[0]), np.bool_), ends), shape=(self.n, self.n))
        return np.asarray(connected_components(matrix, connection="strong")[1])


class Backup(NamedTuple):
    """T v - v, the chance of each edge under the policy that v gives, and the former's rounding."""

    residual: Floats
    chances: Floats
    rounding: Floats


@dataclass(frozen=True, eq=False)
class Graph(Links):
    """All edges of an option hold its ``log_passive`` and its mean ``reward``.

    An ended state has one edge, to itself. Every state has an option.
    """

    numbers: Ints  # of the states, in their space
    ended: Bools
    lost: Floats  # the share of q that the options left out have
    log_passive: Floats
    reward: Floats
    chance: Floats
    opens: Bools  # whether an edge is the first of its option

    @cached_property
    def has_chance(self) -> bool:
        return not self.opens.all()

    @cached_property
    def _options(self) -> tuple[Ints | slice, Ints]:
        """The first edge of each option, and the first option of each state."""
        first = np.flatnonzero(self.opens) if self.has_chance else slice(None)
        return first, offsets(self.opens)[self.start]

    @cached_property
    def _passive(self) -> Floats:
        return np.exp(self.log_passive[self._options[0]])

    def _means(self, of_edges: Floats) -> Floats:
        if not self.has_chance:
            return of_edges
        return np.add.reduceat(self.chance * of_edges, np.flatnonzero(self.opens))

    def within(self, kept: Bools, usable: Bools | None = None) -> "Graph":
        """The ``kept`` states, with their ``usable`` edges to each other. Options stay whole."""
        edges = kept[self.source] & kept[self.target] & (True if usable is None else usable)
        if edges.all():
            return self
        gone = ~edges & self.opens
        lost = self.lost + np.bincount(self.source[gone], np.exp(self.log_passive[gone]), self.n)
        renumbered = (np.cumsum(kept) - 1).astype(np.int32)
        return Graph(
            int(kept.sum()),
            renumbered[self.source[edges]],
            renumbered[self.target[edges]],
            self.numbers[kept],
            self.ended[kept],
            lost[kept],
            self.log_passive[edges],
            self.reward[edges],
            self.chance[edges],
            self.opens[edges],
        )

    def advance(self, values: Floats, lam: float, discount: float = 1.0) -> Floats:
        """T v, where values are over λ."""
        first, start = self._options
        ahead = self.reward[first] / lam + discount * self._means(values[self.target])
        return normalise_blocks(self.log_passive[first] + ahead, start, in_place=True)[1]

    def backup(self, values: Floats, lam: float) -> Backup:
        """One step without a discount, from differences of values, which lose no digits."""
        first, start = self._options
        log_passive, earned = self.log_passive[first], self.reward[first] / lam
        rises = values[self.target] - values[self.source]
        sizes, gains = abs(earned) + self._means(abs(rises)), earned + self._means(rises)
        log_policy, residual = normalise_blocks(log_passive + gains, start, in_place=True)
        policy, rounding = np.exp(log_policy, out=log_policy), np.empty(self.n)
        _refine(start, (self._passive, gains, policy, sizes), self.lost, residual, rounding)
        chances = policy[np.cumsum(self.opens) - 1] * self.chance if self.has_chance else policy
        return Backup(residual, chances, rounding)


@kernel
def _refine(
    start: Ints, options: tuple[Floats, ...], lost: Floats, residual: Floats, rounding: Floats
) -> None:
    """Take each small residual again, in a form that keeps its digits, and bound the rounding."""
    passive, gains, policy, sizes = options
    for state in range(len(residual)):
        small, total, summed, size = abs(residual[state]) < 0.5, 0.0, 0.0, 0.0
        for k in range(start[state], start[state + 1]):
            size, small = size + policy[k] * sizes[k], small and gains[k] < 700
            if small:  # this takes q to sum to exactly one, and so resolves far below rounding
                term = passive[k] * np.expm1(gains[k])
                total, summed = total + term, summed + abs(term)
        if small:
            residual[state] = np.log1p(total - lost[state])
        size += summed + lost[state] if small else 1.0
        rounding[state] = EPSILON * (size + abs(residual[state]))


def graph_of(space: StateSpace) -> Graph:
    """List the edges that some policy of finite cost takes from the space's starts."""
    problem, states, parts = space.problem, space.states(), []
    over = ended(problem.exits, states)
    for rows, steps in steps_in_batches(problem, states):
        rewards = option_means(steps, step_rewards(problem, states[rows], steps))[steps.option]
        source, target = rows.start + steps.row, space.numbers(steps.arrivals)
        going, opens = ~over[source], np.diff(steps.option, prepend=-1) > 0
        kept = going | (np.diff(source, prepend=-1) > 0)
        ends = source.astype(np.int32), np.where(going, target, source).astype(np.int32)
        weights = going * steps.log_passive, rewards, np.exp(going * steps.log_chance)
        parts.append([of_edges[kept] for of_edges in (*ends, *weights, opens)])
    source, target, *rest = map(np.concatenate, zip(*parts, strict=True))
    n = len(states)
    graph = Graph(n, source, target, np.arange(n), over, np.zeros(n), *rest)
    usable = _safe(graph, problem.criterion == FIRST_EXIT)
    starts = space.numbers(space.starts)
    live = np.bincount(source[usable], minlength=n) > 0
    kept = graph.reached_from(starts[live[starts]], usable)
    return graph.within(kept, usable) if kept.any() else replace(graph, n=0)


def _safe(graph: Graph, must_exit: bool) -> Bools:
    """The edges of the options after which one can surely exit, or else go on for ever."""
    usable, option = graph.reward > -np.inf, np.cumsum(graph.opens) - 1
    while True:
        goals = graph.ended
        if not must_exit:
            if usable.all():
                return usable
            classes = graph.classes(usable)
            on_cycle = usable & (classes[graph.source] == classes[graph.target])
            goals = np.bincount(graph.source[on_cycle], minlength=graph.n) > 0
        risky = usable & ~graph.leading_to(goals, usable)[graph.target]
        if not risky.any():
            return usable
        usable &= (np.bincount(option, risky) == 0)[option]

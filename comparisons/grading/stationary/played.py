"""The chain that a policy makes of an endless problem, and what it earns from each state."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches, weighted
from inference.support.limits import Limits
from klcontrol.model.horizons import AVERAGE, FIRST_EXIT, ended
from klcontrol.policies.endless import EndlessPolicy
from klcontrol.solvers.stationary.chains import NEVER, ListedChain
from klcontrol.solvers.stationary.direct.elimination import Elimination
from klcontrol.solvers.stationary.direct.graph import BYTES_PER_EDGE, EPSILON, Links
from klcontrol.solvers.stationary.iteration import Budget, ValueIteration
from klcontrol.solvers.stationary.outcomes import WORST_ERROR, NotConvergedError
from klcontrol.solvers.stationary.policy import StationaryPolicy
from klcontrol.solvers.stationary.steps import StateSpace, step_rewards, steps_in_batches

_CHEAP_WORK, _WORK_PER_EDGE = 1e8, 300  # an elimination within these is taken at once
_PATIENT_STEPS = 5000


class Edges(NamedTuple):
    """Legal joint moves, with their log-probabilities under the policy, under q and under p*."""

    source: Ints
    target: Ints
    log_policy: Floats
    log_passive: Floats
    log_best: Floats
    reward: Floats


class Played:
    """A policy's chain over the states that it reaches from ``starts`` (batch, agent).

    Attributes
    ----------
    states, starts
        Those joint states, and the place of each start among them.
    edges, taken, links
        Every legal move out of them, and those that the policy takes. The target of one that it
        does not take means nothing.
    """

    def __init__(
        self, policy: EndlessPolicy, starts: Ints, limits: Limits, best: StationaryPolicy | None
    ) -> None:
        self.problem, self._policy, self._best, self._limits = policy.problem, policy, best, limits
        self._space = space = StateSpace(self.problem, starts)
        what = "an exact score without a horizon lists all joint moves, which"
        limits.check(BYTES_PER_EDGE * space.edges, what, "use fewer agents or states")
        n, first = int(space.size), space.numbers(starts)
        try:
            parts = [*self._edges_from(np.arange(n))]
        except (ValueError, LookupError):  # a policy need not be defined where it never goes
            parts = [*self._edges_in_reach(first, n)]
        edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
        visited = Links(n, *edges[:2]).reached_from(first, edges.log_policy > -np.inf)
        place, kept = (np.cumsum(visited) - 1).astype(np.int32), visited[edges.source]
        edges = Edges._make(of_edges[kept] for of_edges in edges)
        self.edges = edges = edges._replace(source=place[edges.source], target=place[edges.target])
        self.states, self.starts = space.states(np.flatnonzero(visited)), place[first]
        self.taken = edges.log_policy > -np.inf
        self.links = Links(len(self.states), edges.source[self.taken], edges.target[self.taken])
        self.ended = ended(self.problem.exits, self.states)
        policy.check_timeless(self.states)

    def _edges_from(self, numbers: Ints) -> Iterator[Edges]:
        problem, space, best = self.problem, self._space, self._best
        yield Edges(*np.empty((2, 0), np.int32), *np.empty((4, 0)))
        numbers = numbers[~ended(problem.exits, space.states(numbers))]
        for part in batches(len(numbers), self._policy.table_width):
            states = space.states(numbers[part])
            for rows, steps in steps_in_batches(problem, states):
                log_passive = steps.log_passive + steps.log_chance
                yield Edges(
                    numbers[part][rows][steps.row].astype(np.int32),
                    space.numbers(steps.arrivals).astype(np.int32),
                    self._policy.log_chances_of(states[rows], steps.row, steps.moves),
                    log_passive,
                    best.log_chances(best.optimum, states[rows], steps) if best else log_passive,
                    step_rewards(problem, states[rows], steps),
                )

    def _edges_in_reach(self, first: Ints, n: int) -> Iterator[Edges]:
        seen, new, parts = np.zeros(n, np.bool_), np.unique(first), []
        while len(new):
            seen[new] = True
            parts += (found := [*self._edges_from(new)])
            new = np.unique(np.concatenate([e.target[e.log_policy > -np.inf] for e in found]))
            new = new[~seen[new]]
        edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(edges.source, kind="stable")
        yield Edges._make(of_edges[order] for of_edges in edges)

    def mean(self, of_edges: Floats) -> Floats:
        """The mean of a number for each edge, over each state's step. -inf counts as 0."""
        terms = weighted(np.exp(self.edges.log_policy), np.where(of_edges > -np.inf, of_edges, 0))
        return np.bincount(self.edges.source, terms, self.links.n).astype(np.float64)

    @cached_property
    def rewards(self) -> Floats:
        return self.mean(self.edges.reward)

    @cached_property
    def divergences(self) -> Floats:
        """KL(p‖q) of each state's step."""
        return self.mean(self.edges.log_policy - self.edges.log_passive)

    @cached_property
    def _closed(self) -> tuple[Bools, Ints]:
        """The states that are returned to for ever, and a label for each state's class."""
        links, classes = self.links, self.links.classes()
        leaves = classes[links.source] != classes[links.target]
        return ~np.isin(classes, classes[links.source[leaves]]) & ~self.ended, classes

    @cached_property
    def trapped(self) -> Bools:
        """The states of closed sets without an exit, where there should be one."""
        return self._closed[0] if self.problem.criterion == FIRST_EXIT else self.ended & False

    @cached_property
    def forbidden(self) -> Bools:
        """The edges that are taken, and must not be."""
        return np.asarray(self.taken & (self.edges.reward == -np.inf))

    @cached_property
    def doomed(self) -> Bools:
        """The states from which the cost is infinite."""
        offends = np.bincount(self.edges.source[self.forbidden], minlength=self.links.n) > 0
        return self.links.leading_to(offends | self.trapped)

    def _chain_within(self, work: float) -> ListedChain:
        links = self.links
        order = Elimination.within(
            min(work, self._limits.work), links.source, links.target, links.n
        )
        edges = links.source, links.target, np.exp(self.edges.log_policy[self.taken])
        fitting = order if order and self._limits.fits(order.memory) else None
        most_steps = min(self._limits.work / (len(links.source) + 1e4), 1e6)
        return ListedChain(self.problem, edges, self.ended | self.trapped, fitting, most_steps)

    @cached_property
    def _chain(self) -> ListedChain:
        return self._chain_within(_CHEAP_WORK + _WORK_PER_EDGE * len(self.links.source))

    def totals(self, of_steps: Floats) -> Floats:
        """From each state, the total of what steps pay; on average, the gain of a step."""
        average = self.problem.criterion == AVERAGE
        if found := self._iterated(of_steps):
            return np.full(len(of_steps), found[1]) if average else found[0]
        assert self._chain.factors
        totals = self._chain.factors.solve(
            of_steps * ~self._chain.ended * (NEVER if average else 1)
        )
        if not np.isfinite(totals).all():
            raise NotConvergedError("the policy exits so rarely that its cost is past the doubles")
        return totals

    def _iterated(self, of_steps: Floats) -> tuple[Floats, float, float] | None:
        """Values, gain and error by iteration. None says that the chain is eliminated instead."""
        chain = self._chain

        def advance(values: Floats, steps: int) -> Floats:
            for _ in range(steps):
                values = of_steps * ~chain.ended + chain.discount * (chain.matrix @ values)
            return values

        def run(steps: float) -> tuple[Floats, float, float]:
            start, budget = np.zeros(len(of_steps)), Budget(steps)
            return ValueIteration(self.problem, advance, start, chain.ended, budget).finished()

        try:
            return None if chain.elimination else run(min(chain.most_steps, _PATIENT_STEPS))
        except NotConvergedError:
            self._chain = self._chain_within(self._limits.work)
            return None if self._chain.elimination else run(chain.most_steps)

    def relative_values(self, of_steps: Floats) -> Floats:
        """On average: by how much the total from each state is ahead of its gain in every step."""
        if found := self._iterated(of_steps):
            return found[0]
        chain, (closed, classes) = self._chain, self._closed
        assert chain.factors
        assert chain.elimination
        # Count up to the most visited state of each closed set, and then centre each set on 0.
        order = np.argsort(-chain.factors.solve(np.ones(len(closed)), transposed=True))
        pinned = np.zeros(len(closed), np.bool_)
        pinned[order[np.unique(classes[order], return_index=True)[1]]] = True
        pinned &= closed
        factors = chain.elimination.factor(
            chain.chances * ~pinned[chain.source], pinned.astype(np.float64)
        )
        values = factors.solve((of_steps - self.totals(of_steps)) * ~pinned)
        rounding = factors.solve(EPSILON * abs(of_steps) * ~pinned)
        if not (rounding <= WORST_ERROR * (1 + abs(values))).all():
            raise NotConvergedError(
                "the policy passes between some states so rarely that double precision cannot set "
                "their values against each other"
            )
        return values - self.totals(values)

"""Value iteration on tables over all joint states, by the joint recursion's step.

That step sums one agent's moves at a time, so no joint move is ever listed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of
from inference.support.logspace import log_softmax
from klcontrol.model.horizons import AVERAGE, DISCOUNTED, EVERY_STEP, FIRST_EXIT, ended, forfeited
from klcontrol.solvers.exact.joint.recursion import Recursion
from klcontrol.solvers.exact.joint.tables import Table
from klcontrol.solvers.exact.joint.transitions import Transitions
from klcontrol.solvers.stationary.chains import Chain
from klcontrol.solvers.stationary.iteration import STRIDE, Budget, ValueIteration
from klcontrol.solvers.stationary.optimum import Optimum
from klcontrol.solvers.stationary.outcomes import (
    GAIN_WITHOUT_END,
    NOTHING,
    Found,
    NotConvergedError,
)
from klcontrol.solvers.stationary.steps import StateSpace

METHOD = "value iteration"
_REVIEW = 16  # rounds, after which the iteration is searched for a gain without end
_TIE = 1e-9
_LEADING = 1e-3  # of the residual; states whose values rise within this of the fastest lead


class Tables:
    """The recursion at one λ. Its values are over λ, and -inf where there is no way on."""

    def __init__(self, joint: "Factored", lam: float) -> None:
        self.joint, self.lam, self._discount = joint, lam, joint.space.problem.discount or 1.0
        self._recursion = Recursion(joint.transitions, lam, 0)
        self._everyone = np.ones(joint.space.problem.n_agents, np.bool_)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.joint, self.lam)

    def back(self, table: Table) -> Table:
        return self._recursion.moved(self._recursion.rewarded(table, EVERY_STEP), 0, self._everyone)

    def forward(self, log_weights: Floats) -> Floats:
        moved = self._recursion.pushed(Table(log_weights, in_logs=True), 0)
        return self._recursion.rewarded(moved, EVERY_STEP).logs()

    def spread(self, numbers: Ints, values: Floats) -> Floats:
        table = np.full(int(self.joint.space.size), -np.inf)
        table[numbers] = values
        return table

    def advance(self, numbers: Ints, values: Floats, steps: int, at_end: float = 0.0) -> Floats:
        """Take steps from the values of some states, with -inf in the others."""
        table = Table(self.spread(numbers, values), in_logs=True)
        if self.joint.space.problem.criterion == AVERAGE:
            for _ in range(steps):
                table = self.back(table)
            return table.logs(numbers)
        values, (rows, forfeit) = table.values, self.joint.forfeits
        for _ in range(steps):
            values = self.back(Table(self._discount * values, in_logs=True)).logs()
            values[rows] -= forfeit / self.lam
            values[self.joint.ended] = at_end
        return values[numbers]


class _TiltedChain(Chain):
    """p*, which is the recursion's step between two scalings."""

    def __init__(self, tables: Tables, numbers: Ints, values: Floats, most_steps: float) -> None:
        super().__init__(tables.joint.space.problem, tables.joint.ended[numbers], most_steps)
        values = values - values.max()  # a constant changes no move, and costs digits
        self._tables, self._numbers, self._ahead = tables, numbers, self.discount * values
        totals = tables.back(Table(tables.spread(numbers, self._ahead), in_logs=True))
        self._totals = np.where(self.ended, np.inf, totals.logs(numbers))
        self.rounding = Chain.rounding + 1e-14 * abs(values).max()

    def _first_guess(self, source: Floats) -> Floats:
        # From one start, mass takes ages to even out among mirror images, as when agents are alike.
        top = np.arange(len(source)) == self._ahead.argmax()
        back = partial(self._tables.joint.warm.advance, self._numbers, steps=1)
        if not _closure(back, top, Budget(self.most_steps)).all():
            return source  # there are several closed sets, and the start decides their shares
        return np.exp(log_softmax(2 * self._ahead))

    def push(self, chances: Floats) -> Floats:
        weights = self._tables.spread(self._numbers, log_of(chances) - self._totals)
        return np.asarray(np.exp(self._tables.forward(weights)[self._numbers] + self._ahead))


def _closure(step: Callable[[Floats], Floats], marked: Bools, budget: Budget) -> Bools:
    """Add to the marked states all to which steps, in logarithms, give weight."""
    while True:
        budget.spend(1)
        if not (found := (step(np.where(marked, 0.0, -np.inf)) > -np.inf) & ~marked).any():
            return marked
        marked = marked | found


def _grown(tables: Tables, numbers: Ints, values: Floats, budget: Budget) -> Floats:
    """Take steps until every state that leads to a finite value has one."""
    known, average = 0, tables.joint.space.problem.criterion == AVERAGE
    while known < (known := int((values > -np.inf).sum())) < len(values):
        for _ in range(STRIDE):
            budget.spend(1)
            later = tables.advance(numbers, values, 1)
            # Keep what is known, or it would go round a periodic chain without filling it.
            values = np.maximum(later - (later.max() - values.max()) * average, values)
    return values


class Factored:
    """The solver of one space, for any λ."""

    def __init__(self, space: StateSpace) -> None:
        self.space, self.transitions = space, Transitions(space.joint)
        problem, states = space.problem, space.states() if space.problem.exits else None
        self.ended, self.forfeits = np.zeros(int(space.size), np.bool_), (np.arange(0), np.zeros(0))
        if states is not None:
            forfeit = forfeited(problem.payoffs, problem.exits, states)
            self.ended = ended(problem.exits, states)
            self.forfeits = np.flatnonzero(forfeit), forfeit[forfeit != 0]
        self._reachable: Ints | None = None

    @property
    def warm(self) -> Tables:
        """For questions of what is possible, which are cheapest where all weights are in range."""
        return Tables(self, 1.0 + self.space.problem.payoffs.largest)

    def _live(self, budget: Budget) -> Ints:
        """The states that can be reached, and from which an exit can be, or an endless path."""
        problem, every = self.space.problem, np.arange(len(self.ended))
        if self._reachable is None:
            back, live = partial(self.warm.advance, every, steps=1), every >= 0
            if problem.criterion == FIRST_EXIT:
                live = _closure(back, self.ended, budget)
            elif problem.payoffs.forbids:
                live = ~_closure(
                    lambda dead: log_of(back(log_of(dead < 0)) == -np.inf), ~live, budget
                )
            # Elsewhere a gain may be greater, or without end. With a discount that does no harm.
            if problem.criterion != DISCOUNTED:
                starts = np.isin(every, self.space.numbers(self.space.starts))
                live &= _closure(self.warm.forward, starts, budget)
            self._reachable = np.flatnonzero(live)
        return self._reachable

    def solve(self, lam: float, most_steps: float, later_steps: float) -> Optimum:
        """Iterate for at most so many steps. The optimum's chain may take ``later_steps``."""
        problem, tables, budget = self.space.problem, Tables(self, lam), Budget(most_steps)
        numbers, found, floor = self._live(budget), NOTHING, -math.inf
        values = np.where(self.ended[numbers] | (problem.criterion != FIRST_EXIT), 0.0, -np.inf)
        values = _grown(tables, numbers, values, budget)
        while len(numbers) and found is NOTHING:
            advance = partial(tables.advance, numbers)
            rounds = ValueIteration(problem, advance, values, self.ended[numbers], budget)
            for count, _ in enumerate(rounds, 1):
                if problem.criterion == FIRST_EXIT and count % _REVIEW == 0:
                    self._check_bounded(tables, numbers, rounds)
                if problem.criterion == AVERAGE and rounds.stalled:
                    # Parts that gain less would take ages to sink. Grow them anew from the best.
                    best = rounds.change >= rounds.change.max() - _LEADING * rounds.residual
                    values = _grown(tables, numbers, np.where(best, rounds.values, -np.inf), budget)
                    kept = values > -np.inf
                    floor = rounds.change[~kept].max(initial=floor)
                    numbers, values = numbers[kept], values[kept]
                    break
            else:
                found = Found(*rounds.finished(), rounds.residual, budget.spent)
        if len(numbers) and found.gain <= floor:
            raise NotConvergedError("value iteration could not tell which closed set gains most")
        chain = partial(_TiltedChain, tables, numbers, found.values, later_steps)
        return Optimum(self.space, numbers, found, METHOD, chain)

    def _check_bounded(self, tables: Tables, numbers: Ints, rounds: ValueIteration) -> None:
        """Look for states whose values grow by paths that stay among them, and so never stop."""
        growing = rounds.change > 0
        for _ in range(_REVIEW):
            values = np.where(growing, rounds.values, -np.inf)
            later = tables.advance(numbers, values, STRIDE, at_end=-np.inf)
            still = growing & (later > rounds.values + _TIE * (1 + abs(rounds.values)))
            if not still.any():
                return
            if (still == growing).all():
                raise ValueError(GAIN_WITHOUT_END)
            growing = still

"""Value iteration on tables over all joint states, and the chain of the policy that it finds."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, log_of
from inference.support.logspace import log_softmax
from klcontrol.model.horizons import AVERAGE, DISCOUNTED, EVERY_STEP, FIRST_EXIT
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
from klcontrol.solvers.stationary.tables import Layout, Tables

METHOD = "value iteration"
_REVIEW = 16  # rounds, after which the iteration is searched for a gain without end
_TIE = 1e-9
_EARLY, _SLOW = 2, 1e-2  # a round, and a residual in it that shows parts of different gains
_SINKING, _DEPTH = 500, 200.0  # steps, and the most nats
_LEADING = 1e-3  # of the residual; states whose values rise within this of the fastest lead


class _TiltedChain(Chain):
    """p*, which is the recursion's step between two scalings."""

    def __init__(self, tables: Tables, numbers: Ints, values: Floats, most_steps: float) -> None:
        super().__init__(tables.problem, tables.layout.ended[numbers], most_steps)
        values = values - values.max()  # a constant changes no move, and costs digits
        self._tables, self._numbers, self._ahead = tables, numbers, self.discount * values
        totals = tables.back(numbers, self._ahead)
        self._totals = np.where(self.ended, np.inf, totals)
        unsettled = np.ptp(totals - values) if self.problem.criterion == AVERAGE else 0.0
        self.rounding = Chain.rounding + 1e-14 * abs(values).max() + 2 * unsettled

    def _first_guess(self, source: Floats) -> Floats:
        # From one start, mass takes ages to even out among mirror images, as when agents are alike.
        layout, numbers = self._tables.layout, self._numbers
        top = np.arange(len(layout.ended)) == numbers[self._ahead.argmax()]
        if not _closure(layout.warm.before, top, Budget(self.most_steps))[numbers].all():
            return source  # there are several closed sets, and the start decides their shares
        # This is the answer where agents take random walks on undirected graphs.
        degrees = reduce(np.add.outer, map(np.log, layout.space.degrees)).ravel()
        earned = layout.transitions.rewards.on_arrival(EVERY_STEP) / self._tables.lam
        return np.exp(log_softmax(2 * self._ahead + (degrees + earned)[numbers]))

    def push(self, chances: Floats) -> Floats:
        moved = self._tables.onward(self._numbers, log_of(chances) - self._totals)
        return np.asarray(np.exp(moved + self._ahead))

    def _settled(self, chances: Floats, steps: int) -> Floats:
        # Between two steps the scalings cancel, but for the gain, which is the same everywhere.
        moved = self._tables.onward(self._numbers, log_of(chances) - self._totals, steps)
        return np.exp(log_softmax(moved + self._ahead))


def _closure(step: Callable[[Bools], Bools], marked: Bools, budget: Budget) -> Bools:
    """Add to the marked states all that steps find from them."""
    while not marked.all():
        budget.spend(1)
        if not (found := step(marked) & ~marked).any():
            break
        marked = marked | found
    return marked


def _grown(tables: Tables, numbers: Ints, values: Floats, budget: Budget) -> Floats:
    """Take steps until every state that leads to a finite value has one."""
    known, average = 0, tables.problem.criterion == AVERAGE
    while known < (known := int((values > -np.inf).sum())) < len(values):
        for _ in range(STRIDE):
            budget.spend(1)
            later = tables.advance(numbers, values, 1)
            # Keep what is known, or it would go round a periodic chain without filling it.
            values = np.maximum(later - (later.max() - values.max()) * average, values)
    return values


def _sunk(values: Floats, change: Floats) -> Floats:
    """Lower the parts that gain less than the top does, as many steps would.

    A value that is too low is soon filled in from its neighbours; one too high takes long to sink.
    """
    return np.asarray(values + (_SINKING * (change - change[values.argmax()])).clip(-_DEPTH, 0.0))


class Factored:
    """The solver of one space, for any λ."""

    def __init__(self, space: StateSpace) -> None:
        self.space, self._layout = space, Layout(space)
        self.ended = self._layout.ended
        self._reachable: Ints | None = None

    def _live(self, budget: Budget) -> Ints:
        """The states that can be reached, and from which an exit can be, or an endless path."""
        if self._reachable is None:
            problem, warm, over = self.space.problem, self._layout.warm, self.ended
            live = np.ones(len(over), np.bool_)
            if problem.criterion == FIRST_EXIT:
                live = _closure(warm.before, over, budget)
            elif problem.payoffs.forbids:
                live = ~_closure(lambda dead: ~(warm.before(~dead) | over), ~live, budget)
            # Elsewhere a gain may be greater, or without end. With a discount that does no harm.
            if problem.criterion != DISCOUNTED:
                starts = np.zeros(len(over), np.bool_)
                starts[self.space.numbers(self.space.starts)] = True
                live = live & _closure(warm.after, starts, budget)
            self._reachable = np.flatnonzero(live)
        return self._reachable

    def solve(self, lam: float, most_steps: float, later_steps: float) -> Optimum:
        """Iterate for at most so many steps. The optimum's chain may take ``later_steps``."""
        problem, tables, budget = self.space.problem, Tables(self._layout, lam), Budget(most_steps)
        numbers, found, floor = self._live(budget), NOTHING, -math.inf
        values = np.where(self.ended[numbers] | (problem.criterion != FIRST_EXIT), 0.0, -np.inf)
        values, early = _grown(tables, numbers, values, budget), _EARLY
        while len(numbers) and found is NOTHING:
            advance = partial(tables.advance, numbers)
            rounds = ValueIteration(problem, advance, values, self.ended[numbers], budget)
            for count, _ in enumerate(rounds, 1):
                if problem.criterion == FIRST_EXIT and count % _REVIEW == 0:
                    self._check_bounded(tables, numbers, rounds)
                if problem.criterion == AVERAGE and count == early and rounds.residual > _SLOW:
                    values, early = _sunk(rounds.values, rounds.change), 0
                    break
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

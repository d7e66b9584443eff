"""Steps of the joint recursion on an endless problem, backward and forward.

A step sums one agent's moves at a time, so no joint move is ever listed. Values are logarithms, but
steps are taken in plain doubles wherever those are safe, and as many as can be between conversions.
"""

from functools import cached_property
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place, log_in_place
from klcontrol.model.horizons import AVERAGE, EVERY_STEP, ended, forfeited
from klcontrol.solvers.exact.joint.recursion import Recursion
from klcontrol.solvers.exact.joint.step import Step
from klcontrol.solvers.exact.joint.tables import RANGE, Matrices, Table, take_steps
from klcontrol.solvers.exact.joint.transitions import Transitions
from klcontrol.solvers.stationary.steps import StateSpace

_STRETCH = 2048  # entries that are converted while they are in the cache


class Layout:
    """What the tables of one space have in common, whatever their λ."""

    def __init__(self, space: StateSpace) -> None:
        self.space, self.transitions, problem = space, Transitions(space.joint), space.problem
        self.ended, self.forfeits = np.zeros(int(space.size), np.bool_), (np.arange(0), np.zeros(0))
        if problem.exits:
            forfeit = forfeited(problem.payoffs, problem.exits, states := space.states())
            self.ended = ended(problem.exits, states)
            self.forfeits = np.flatnonzero(forfeit), forfeit[forfeit != 0]

    @property
    def warm(self) -> "Tables":
        """For questions of what is possible, which are cheapest where all weights are in range."""
        return Tables(self, 1.0 + self.space.problem.payoffs.largest)


class Tables(Recursion):
    """The recursion at one λ. Its values are over λ, and -inf where there is no way on.

    Where a method takes ``numbers``, its arrays hold those states alone, and the rest have -inf.
    """

    def __init__(self, layout: Layout, lam: float) -> None:
        super().__init__(layout.transitions, lam, 0)
        self.layout, self.problem, self._size = layout, layout.space.problem, len(layout.ended)
        self._everyone = np.ones(self.problem.n_agents, np.bool_)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.layout, self.lam)

    def _spread(self, numbers: Ints, values: Floats) -> Floats:
        if len(numbers) == self._size:
            return values
        table = np.full(self._size, -np.inf)
        table[numbers] = values
        return table

    def _gathered(self, numbers: Ints, table: Floats) -> Floats:
        return table if len(numbers) == self._size else table[numbers]

    def _table(self, logs: Floats, scale: float = 1.0) -> Table:
        """A table of the log weights ``scale × logs``."""
        low, high, earned = scale * logs.min(), scale * logs.max(), self._earned(EVERY_STEP)
        if low == -np.inf:
            low = scale * logs.min(where=logs > -np.inf, initial=np.inf)
        if not low <= high < low + 2 * (RANGE - earned.fall - earned.rise):
            return Table(scale * logs, in_logs=True)
        half, weights = (high - low) / 2, np.empty(len(logs))
        _convert(logs, scale, -low - half, weights, False)
        return Table(weights, low + half, False, -half, half)

    @cached_property
    def _transposed(self) -> Matrices:
        return self.transitions.forward(0, self.lam, self.space.shapes[0])

    def _repeated(self, table: Table, matrices: Matrices, steps: int) -> Table:
        """Move a table and reward it, so many times. Its array may be overwritten."""
        shape, earned, spare = self.space.shapes[0], self._earned(EVERY_STEP), None
        step = Step(shape, shape, self._everyone)
        while steps:
            used = table.values
            table, taken = take_steps(table, matrices, step, earned, steps, spare=spare)
            steps, spare = steps - taken, used
        return table

    def _back(self, table: Table, steps: int = 1) -> Table:
        table = self.rewarded(table, EVERY_STEP)
        return self.moved(
            self._repeated(table, self.matrices(EVERY_STEP), steps - 1), 0, self._everyone
        )

    def back(self, numbers: Ints, ahead: Floats, steps: int = 1) -> Floats:
        """log Σ q exp(r / λ + ahead), so many times over, with no discount and no exit."""
        table = self._back(self._table(self._spread(numbers, ahead)), steps)
        return self._gathered(numbers, _logs(table))

    def onward(self, numbers: Ints, log_weights: Floats, steps: int = 1) -> Floats:
        """The transpose of ``back``."""
        table = self._repeated(
            self._table(self._spread(numbers, log_weights)), self._transposed, steps
        )
        return self._gathered(numbers, _logs(table))

    def advance(self, numbers: Ints, values: Floats, steps: int, at_end: float = 0.0) -> Floats:
        """Take steps of value iteration."""
        if self.problem.criterion == AVERAGE:
            return self.back(numbers, values, steps)
        values, (rows, forfeit) = self._spread(numbers, values), self.layout.forfeits
        for _ in range(steps):
            values = _logs(self._back(self._table(values, self.problem.discount or 1.0)))
            values[rows] -= forfeit / self.lam
            values[self.layout.ended] = at_end
        return self._gathered(numbers, values)

    def before(self, marked: Bools) -> Bools:
        """The states with an allowed step to a marked one."""
        return _weighted(self._back(Table(marked.astype(np.float64))))

    def after(self, marked: Bools) -> Bools:
        """The states with an allowed step from a marked one."""
        return _weighted(self._repeated(Table(marked.astype(np.float64)), self._transposed, 1))


def _weighted(table: Table) -> Bools:
    return table.values > (-np.inf if table.in_logs else 0.0)


def _logs(table: Table) -> Floats:
    """``table.logs()``, in the table's own array."""
    if table.in_logs:
        return np.add(table.values, table.shift, out=table.values)
    _convert(table.values, 1.0, table.shift, table.values, True)
    return table.values


@kernel
def _convert(values: Floats, scale: float, shift: float, out: Floats, to_logs: bool) -> None:
    """Write log(values) + shift, or else exp(scale × values + shift), in vector registers."""
    near = np.empty(_STRETCH)
    for first in range(0, len(values), _STRETCH):
        given, written = values[first : first + _STRETCH], out[first : first + _STRETCH]
        before, after = (0.0, shift) if to_logs else (shift, 0.0)
        for i in range(len(given)):
            near[i] = scale * given[i] + before
        if to_logs:
            log_in_place(near, len(given))
        else:
            exp_in_place(near, len(given))
        for i in range(len(given)):
            written[i] = near[i] + after

"""The recursion with uncontrolled agents. They are in y, and the controlled ones in x.

    A_t(x', y) = Σ_y' q(y' | y) W_{t+1}(x', y'),    V_t(x, y) = log Σ_x' q(x' | x) exp(A_t(x', y))

A is a mean of logarithms, which the step's kernel takes as it would a sum of weights. What is left
is the usual step, in which the uncontrolled agents stand still (see ``transitions``).

Entering the state of an uncontrolled agent risks a collision, which A shows. Only if that agent
cannot stay is a swap with it a risk of its own. In the few states where it is, moves are listed.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place, log_in_place, log_softmax, log_sum
from klcontrol.model.move_terms import move_keys
from klcontrol.solvers.exact.joint.recursion import NOTHING, Recursion, listed_moves
from klcontrol.solvers.exact.joint.rewards import NO_GAINS
from klcontrol.solvers.exact.joint.step import Step, apply_step
from klcontrol.solvers.exact.joint.tables import Matrices, Table, in_parts, take_steps

_STRETCH = 1024  # entries whose logarithms are taken while they are in the cache


class ChanceRecursion(Recursion):
    """The tables W_t at one λ, of a problem with uncontrolled agents."""

    _averaged: tuple[int, Table] | None = None

    @cached_property
    def _by_chance(self) -> Bools:
        return np.isin(self._agents, self.space.problem.uncontrolled)

    @cached_property
    def _movable(self) -> Bools:
        return ~self._by_chance | self.space.problem.payoffs.on_moves

    def ahead_shape(self, t: int) -> Ints:
        now, later = self.space.shapes[t : t + 2]
        return np.asarray(np.where(self._by_chance, now, later))

    def ahead(self, t: int) -> Table:
        with self._lock:
            if self._averaged is None or self._averaged[0] != t:
                self._averaged = t, self._mean(self.arrival(t + 1), t)
            return self._averaged[1]

    def _mean(self, table: Table, t: int) -> Table:
        """A_t of W_{t+1}. A mean lies among its terms, so the table keeps its form and bounds."""
        step = Step(self.space.shapes[t + 1], self.ahead_shape(t), self._by_chance)
        stencil = self.transitions.backward.passive.plain
        logs = table.values if table.in_logs else np.empty(len(table.values))
        out = np.empty(step.after.prod())
        slabs = out.reshape(step.after[0], -1)

        def take_logs(first: int, end: int) -> None:
            _logs(table.values[first:end], logs[first:end])

        def average(first: int, end: int) -> None:
            apply_step(stencil, NO_GAINS, step, logs, out, first, end, 1, False, False)
            _settle(slabs[first:end].ravel(), table.in_logs)

        if not table.in_logs:
            in_parts(take_logs, len(logs), len(logs), 3)
        in_parts(average, len(slabs), len(out), 3)
        return table._replace(values=out)

    def _valued(self, arrival: Table, t: int) -> Table:
        table = self.moved(self._mean(arrival, t), t, self._agents >= 0)
        for numbers, _, log_weights in self._swap_risks(t, arrival):
            table = table.logarithmic()
            table.values[numbers] = log_sum(log_weights) - table.shift
        return table

    def _step_back(
        self, table: Table, now: int, stop: int, spare: Floats | None
    ) -> tuple[Table, int]:
        t = now - 1
        if self.risks_swaps(t):
            return self.rewarded(self._valued(table, t), t), 1
        step = Step(self.ahead_shape(t), self.space.shapes[t], self._movable)
        ahead = self._mean(table, t)
        return take_steps(ahead, self.matrices(now), step, self._earned(t), spare=spare)

    @cached_property
    def _crossings(self) -> dict[tuple[int, int], Ints]:
        """For an agent and an uncontrolled one that must leave: the places (2, pair) of a swap."""
        space, edges, found = self.space, self.space.edges, {}
        agents, sources = space.row_agent[edges.row], space.row_state[edges.row]
        targets = space.row_state[space.first_row[agents] + edges.target]
        must_leave = ~np.isin(edges.row, edges.row[sources == targets])
        for agent, other in product(self._agents.tolist(), space.problem.uncontrolled):
            own, theirs = agents == agent, must_leave & (agents == other)
            ends = targets[theirs], sources[theirs]
            swapped = np.isin(move_keys(*ends), move_keys(sources[own], targets[own]))
            if agent != other and swapped.any():
                places = space.place_of[agent, ends[0]], space.place_of[other, ends[1]]
                found[agent, other] = np.array(places)[:, swapped]
        return found

    def risks_swaps(self, t: int) -> list[tuple[int, int]]:
        """The pairs for which A does not show all that is forbidden in the step from time ``t``."""
        payoffs = self.space.problem.payoffs
        if not payoffs.separations or not (pairs := payoffs.apart(t + 1, swaps=True)).any():
            return []
        return [pair for pair in self._crossings if pairs[pair]]

    def _swap_risks(self, t: int, arrival: Table) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield the numbers of the states in which such a pair may swap, and ``listed_moves``."""
        if not (pairs := self.risks_swaps(t)):
            return
        space, risky = self.space, np.zeros(self.space.shapes[t], np.bool_)
        for pair in pairs:
            places = self._crossings[pair]
            within = (space.shapes[t, list(pair)] > places.T).all(axis=1)
            np.moveaxis(risky, pair, (0, 1))[tuple(places[:, within])] = True
        numbers = np.flatnonzero(risky)
        for rows in batches(len(numbers), 4 * space.problem.n_moves**space.problem.n_agents):
            states = space.states(t, numbers[rows])
            yield numbers[rows], *listed_moves(space, t, states, arrival, self.lam)

    def flows(self, *, maximise: bool = False) -> Iterator[Floats]:
        """Yield the log of p*'s chance of each joint state, at times 1 … T.

        With ``maximise``, it is the chance of the likeliest path there.
        """
        space, chances, transitions = self.space, np.zeros(1), self.transitions
        add = np.maximum if maximise else np.logaddexp

        def pushed(weights: Floats, matrices: Matrices, step: Step) -> Floats:
            table = Table(weights, in_logs=True)
            return take_steps(table, matrices, step, NOTHING, maximise=maximise)[0].logs()

        for t in self.with_progress("Following p*", range(space.problem.horizon)):
            (now, later), between = space.shapes[t : t + 2], self.ahead_shape(t)
            ahead = self.ahead(t)
            weights = _quotient(chances, self.moved(ahead, t, self._agents >= 0).logs())
            listed = np.full(later.prod() if self.risks_swaps(t) else 0, -np.inf)
            for numbers, targets, log_weights in self._swap_risks(t, self.arrival(t + 1)):
                weights[numbers], flow = -np.inf, chances[numbers, None] + log_softmax(log_weights)
                add.at(listed, targets, flow)
            steered = transitions.forward(t, self.lam, now), Step(now, between, self._movable)
            drawn = transitions.forward(t, None, now), Step(between, later, self._by_chance)
            chances = pushed(pushed(weights, *steered) + ahead.logs(), *drawn)
            chances = add(chances, listed) if len(listed) else chances
            yield chances

    def forward(self) -> Iterator[tuple[int, Table, Table]]:
        total = self.values(0).logs()[0]
        yield 0, Table(np.ones(1)), Table(np.ones(1))
        for t, chances in enumerate(self.flows(), 1):
            before = Table(_quotient(chances, self.arrival(t).logs()), total, in_logs=True)
            yield t, before, self.rewarded(before, t)


def _quotient(log_chances: Floats, log_weights: Floats) -> Floats:
    """Divide in logarithms. A state without weight has no chance, and stays so."""
    out = np.full(len(log_chances), -np.inf)
    np.subtract(log_chances, log_weights, out=out, where=log_weights > -np.inf)
    return out


@kernel
def _logs(values: Floats, out: Floats) -> None:
    for first in range(0, len(out), _STRETCH):
        source, part = values[first:], out[first : first + _STRETCH]
        for i in range(len(part)):
            part[i] = source[i]
        log_in_place(part, len(part))


@kernel
def _settle(means: Floats, in_logs: bool) -> None:
    """Return to a table's form. NaN is 0 × -inf from padding, which repeats a move of the row."""
    for i in range(len(means) if in_logs else 0):
        means[i] = means[i] if means[i] > -np.inf else -np.inf
    exp_in_place(means, 0 if in_logs else len(means))

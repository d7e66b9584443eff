"""The joint states of an endless problem, and the joint moves out of a batch of them.

An *option* is a move of every controlled agent. An *edge* is an option together with a move of
every uncontrolled one, so without those the two are the same.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches, offsets, ranges
from inference.support.compiled import kernel
from klcontrol.model.horizons import EVERY_STEP
from klcontrol.model.joint_states import JointSpace
from klcontrol.model.problem import Problem
from klcontrol.policies.endless import stand_in

_MOST_STATES = 2**31 - 1


def reached(start: Ints, target: Ints, usable: Bools, sources: Ints) -> Bools:
    """Mark what ``sources`` lead to, themselves included, by the usable entries of sparse rows."""
    marked, queue = np.zeros(len(start) - 1, np.bool_), np.empty(len(start), np.int64)
    marked[sources] = True
    queue[: (found := int(marked.sum()))] = np.flatnonzero(marked)
    _spread(start, target, usable, marked, queue, found)
    return marked


@kernel
def _spread(
    start: Ints, target: Ints, usable: Bools, marked: Bools, queue: Ints, found: int
) -> None:
    done = 0
    while done < found:
        for entry in range(start[queue[done]], start[queue[done] + 1]):
            if usable[entry] and not marked[target[entry]]:
                marked[target[entry]], queue[found], found = True, target[entry], found + 1
        done += 1


class Steps(NamedTuple):
    """The edges out of a batch of joint states, by row and then by option."""

    row: Ints
    moves: Ints  # (edge, agent)
    arrivals: Ints  # (edge, agent)
    log_passive: Floats  # of the option
    log_chance: Floats  # of the uncontrolled moves
    option: Ints


def steps_from(problem: Problem, states: Ints) -> Steps:
    """List every legal joint move from ``states`` (batch, agent)."""
    dynamics = problem.dynamics
    entries: dict[int, Ints] = {}
    row = option = np.arange(len(states))
    for agent in sorted(range(problem.n_agents), key=lambda agent: agent in problem.uncontrolled):
        rows = states[row, agent] + dynamics.first_row[agent]
        first = dynamics.row_start[rows]
        widths = dynamics.row_start[rows + 1] - first
        entry, parent = ranges(first, widths), np.arange(len(row)).repeat(widths)
        legal = dynamics.log_passive[entry] > -np.inf
        row, parent = row[parent[legal]], parent[legal]
        entries = {other: own[parent] for other, own in entries.items()} | {agent: entry[legal]}
        option = option[parent] if agent in problem.uncontrolled else np.arange(len(row))
    table = np.stack([entries[agent] for agent in range(problem.n_agents)], axis=1)
    logs = np.zeros((2, len(row)))
    for agent, own in entries.items():
        logs[int(agent in problem.uncontrolled)] += dynamics.log_passive[own]
    moves = table - dynamics.row_start[states + dynamics.first_row][row]
    return Steps(row, moves, dynamics.targets[table].astype(np.int64), logs[0], logs[1], option)


def steps_in_batches(problem: Problem, states: Ints) -> Iterator[tuple[slice, Steps]]:
    """``steps_from``, a few rows at a time."""
    width = problem.passive.widths(states).prod(axis=1, dtype=np.float64).sum() / max(
        len(states), 1
    )
    for rows in batches(len(states), 4 * problem.n_agents * math.ceil(width)):
        yield rows, steps_from(problem, states[rows])


def step_rewards(problem: Problem, states: Ints, steps: Steps) -> Floats:
    """What each edge out of ``states`` pays."""
    return problem.step_rewards(EVERY_STEP, steps.arrivals, states[steps.row])


def option_means(steps: Steps, values: Floats) -> Floats:
    """The mean of a number for each edge, over each option. It is -inf if any of them is."""
    chances = np.where(values > -np.inf, np.exp(steps.log_chance), 1.0)
    return np.bincount(steps.option, chances * values).astype(np.float64, copy=False)


def starts_of(groups: Ints, n: int) -> Ints:
    """Where each of ``n`` groups starts in a sorted list, followed by where the last one ends."""
    return offsets(np.bincount(groups, minlength=n))


class StateSpace:
    """Every combination of the states that each agent can reach from ``starts`` (batch, agent).

    Attributes
    ----------
    size, edges
        The joint states and their joint moves; ``inf`` if they are too many to number.
    moves
        The moves of single agents, over all joint states: what a factored step sums.
    degrees
        For each agent, the number of moves from each of its places.
    """

    def __init__(self, problem: Problem, starts: Ints) -> None:
        self.problem, self.starts = problem, starts
        dynamics, own, degrees, self.size = problem.dynamics, [], [], 1.0
        legal = dynamics.log_passive > -np.inf
        counts = np.add.reduceat(legal, dynamics.row_start[:-1], dtype=np.int64)
        for agent, (first, n) in enumerate(zip(dynamics.first_row, dynamics.n_states, strict=True)):
            start = dynamics.row_start[first : first + n + 1]
            own.append(np.flatnonzero(reached(start, dynamics.targets, legal, starts[:, agent])))
            degrees.append(float(counts[first + own[-1]].mean()))
            self.size *= len(own[-1])
            if self.size > _MOST_STATES:
                self.size = self.edges = self.moves = math.inf
                return
        self.edges, self.moves = self.size * math.prod(degrees), self.size * sum(degrees)
        # One step from everywhere: that is the joint recursion's numbering, the same at both times.
        everywhere = np.stack([np.resize(states, max(map(len, own))) for states in own], axis=1)
        self.joint = JointSpace(stand_in(problem, EVERY_STEP), 0, everywhere)
        self.degrees = [
            counts[first + self.joint.row_state[self.joint.rows(agent)]]
            for agent, first in enumerate(dynamics.first_row)
        ]

    def numbers(self, states: Ints) -> Ints:
        """The numbers of joint states (batch, agent); -1 for those outside the space."""
        return self.joint.numbers(0, states)

    def states(self, numbers: Ints | None = None) -> Ints:
        """The joint states (batch, agent) with these numbers; by default, all."""
        return self.joint.states(0, np.arange(int(self.size)) if numbers is None else numbers)

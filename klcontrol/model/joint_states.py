"""The joint states that can be reached, and their one numbering.

An agent's states are put in the order in which it can first reach them, and a state's *place* is
its position in that order. The places within reach at time t are then the first few, so one list
of moves serves every time. The joint states at t are the product of those, agent 0 slowest.
They include all that can be reached at t, and may include more.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, offsets, ranges
from inference.support.compiled import kernel
from klcontrol.model.dynamics import Dynamics
from klcontrol.model.problem import Problem

_MOST_STATES = 2.0**40  # the search stops here, as no table of this size will be made


class Edges(NamedTuple):
    """Every legal move from the places that agents can leave. Rows are places, agent by agent."""

    row: Ints
    target: Ints  # a place of the same agent
    move: Ints
    log_passive: Floats


class JointSpace:
    """What can be reached from ``starts`` (batch, agent) at time ``now``; by default, the start.

    Attributes
    ----------
    shapes
        The number of each agent's places, (time, agent). Rows before ``now`` repeat its own.
    counts
        The joint states at each time, as floats; all are ``inf`` if the space is beyond any use.
    first_row
        Where each agent's places start in ``row_state``, which holds their states.
    """

    def __init__(self, problem: Problem, now: int = 0, starts: Ints | None = None) -> None:
        self.problem, self.now = problem, now
        self.starts = np.array(problem.starts[None] if starts is None else starts, np.int64)
        reached, shapes, size = [], [], 1.0
        seen = np.zeros(problem.dynamics.n_states.max(), np.bool_)
        for agent in range(problem.n_agents):
            order, counts = np.empty(len(seen), np.int64), np.empty(problem.horizon + 1, np.int64)
            own = self.starts[:, agent].copy()
            _breadth_first(problem.dynamics, agent, own, now, seen, order, counts)
            order = order[: counts[-1]].copy()
            if problem.n_agents == 1 and counts[(now + problem.horizon) // 2] == counts[-1]:
                # Nearly every step covers all states, and in their own order a lattice is banded.
                order[counts[now] :].sort()
                counts[now + 1 :] = counts[-1]
            reached.append(order)
            shapes.append(counts)
            if (size := size * counts[-1]) > _MOST_STATES:
                break
        self.shapes = np.stack(shapes, axis=1)
        self.counts: Floats = self.shapes.prod(axis=1, dtype=np.float64)
        if size > _MOST_STATES:
            self.counts[:] = math.inf
        self.first_row, self.row_state = offsets(self.shapes[-1]), np.concatenate(reached)

    @property
    def step_terms(self) -> Floats:
        """The pairs of a joint state and a joint move, at times 0 … T-1."""
        agents = min(self.problem.n_agents, 64)
        return np.asarray(self.counts[:-1] * float(self.problem.n_moves) ** agents)

    def rows(self, agent: int, t: int = -1) -> slice:
        """The rows of the places that an agent can have reached by time ``t``."""
        return slice(self.first_row[agent], self.first_row[agent] + self.shapes[t, agent])

    @cached_property
    def row_agent(self) -> Ints:
        return np.repeat(np.arange(self.problem.n_agents), self.shapes[-1])

    @property
    def lookup_size(self) -> int:
        return self.problem.n_agents * int(self.problem.dynamics.n_states.max())

    @cached_property
    def place_of(self) -> Ints:
        """(agent, state); past every place for a state out of reach."""
        places = np.full((self.problem.n_agents, self.problem.dynamics.n_states.max()), 2**31 - 1)
        places[self.row_agent, self.row_state] = ranges(0 * self.shapes[-1], self.shapes[-1])
        return places

    def places(self, states: Ints) -> Ints:
        """The places of states (..., agent)."""
        return np.asarray(self.place_of[np.arange(self.problem.n_agents), states])

    def strides(self, t: int) -> Ints:
        """What one place more of each agent adds to a joint state's number."""
        return np.asarray(int(self.counts[t]) // self.shapes[t].cumprod())

    def numbers(self, t: int, states: Ints) -> Ints:
        """The numbers of joint states (batch, agent); -1 for those out of reach."""
        places = self.places(states)
        return np.where((places < self.shapes[t]).all(axis=1), places @ self.strides(t), -1)

    def states(self, t: int, numbers: Ints) -> Ints:
        """The joint states (batch, agent) with these numbers."""
        places = numbers[:, None] // self.strides(t) % self.shapes[t]
        return np.asarray(self.row_state[places + self.first_row[:-1]])

    def moves(self, t: int, states: Ints) -> tuple[Ints, Floats]:
        """What each move adds to the next state's number, and its log q: (batch, agent, move)."""
        targets, log_passive = self.problem.passive.moves(states)
        places = self.places(targets.swapaxes(1, 2)) * self.strides(t + 1)
        return np.where(log_passive > -np.inf, places.swapaxes(1, 2), 0), log_passive

    @cached_property
    def edges(self) -> Edges:
        dynamics = self.problem.dynamics
        rows = ranges(self.first_row[:-1], self.shapes[-2])
        passive_rows = self.row_state[rows] + dynamics.first_row[self.row_agent[rows]]
        first = dynamics.row_start[passive_rows]
        degrees = dynamics.row_start[passive_rows + 1] - first
        entries = ranges(first, degrees)
        legal = dynamics.log_passive[entries] > -np.inf
        row, entries = rows.repeat(degrees)[legal], entries[legal]
        target = self.place_of[self.row_agent[row], dynamics.targets[entries]]
        move = entries - first.repeat(degrees)[legal]
        return Edges(row, target, move, dynamics.log_passive[entries])


def joint_sums(parts: np.ndarray) -> np.ndarray:
    """Add one number per agent, (batch, agent, move), for every joint move: (batch, joint move)."""
    total = parts[:, -1]
    for agent in range(parts.shape[1] - 2, -1, -1):
        total = (parts[:, agent, :, None] + total[:, None]).reshape(
            len(parts), parts.shape[2] * total.shape[1]
        )
    return total


def joint_move_rewards(problem: Problem, t: int, states: Ints, targets: Ints) -> Floats:
    """What each joint move from ``states`` (batch, agent) pays on its way to time ``t``.

    That is (batch, joint move), of the move tables and the swaps. The rest is paid on arrival.
    ``targets`` (batch, agent, move) is where each agent's moves lead.
    """
    payoffs, agents = problem.payoffs, np.arange(problem.n_agents)
    paid = joint_sums(payoffs.move_rewards(t, agents[:, None], states[..., None], targets))
    by_agent = paid.reshape(len(states), *[targets.shape[2]] * len(agents))
    for a, b in np.argwhere(np.triu(payoffs.apart(t, swaps=True))).tolist():
        enters, leaves = targets[:, a] == states[:, b, None], targets[:, b] == states[:, a, None]
        np.moveaxis(by_agent, [a + 1, b + 1], [1, 2])[enters[..., None] & leaves[:, None]] = -np.inf
    return by_agent.reshape(paid.shape)


@kernel
def _breadth_first(
    dynamics: Dynamics,
    agent: int,
    starts: Ints,
    now: int,
    seen: np.ndarray,
    order: Ints,
    counts: Ints,
) -> None:
    """List an agent's states in ``order``, and count those reached by each time."""
    found = left = 0
    for state in starts:
        if not seen[state]:
            seen[state], order[found], found = True, state, found + 1
    for t in range(len(counts)):
        for place in range(left, found if t > now else 0):
            row, left = dynamics.first_row[agent] + order[place], place + 1
            for entry in range(dynamics.row_start[row], dynamics.row_start[row + 1]):
                state = dynamics.targets[entry]
                if dynamics.log_passive[entry] > -np.inf and not seen[state]:
                    seen[state], order[found], found = True, state, found + 1
        counts[t] = found
    for place in range(found):
        seen[order[place]] = False

"""The joint states that can be reached, numbered, and p*'s values on them.

At time t the joint states are the product of the agents' layers, agent 0 slowest. The value

    V_t(x) = log Σ_x' q(x' | x) exp(W_{t+1}(x')),    W_t = r_t / λ + V_t,    V_T = 0

is backed up one agent at a time, and p*(x' | x) = q(x' | x) exp(W_{t+1}(x') - V_t(x)).
"""

import math
from functools import cached_property

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, batches, ranges
from inference.support.compiled import kernel
from inference.support.logspace import exp_in_place, log_in_place, log_softmax
from klcontrol.model.reach import Reach

_MAX_AGENTS = 24  # past this, even two moves each are too many joint moves


class JointSpace:
    """The product of the layers of a ``Reach`` from the problem's start.

    Attributes
    ----------
    counts
        The joint states at each time, as floats: the space may be far too large to use.
    """

    def __init__(self, reach: Reach) -> None:
        self.reach, self.problem = reach, reach.problem
        by_time = reach.sizes.reshape(-1, reach.steps).T
        self._shapes = np.vstack([np.ones_like(by_time[0]), by_time])
        with np.errstate(over="ignore"):
            self.counts: Floats = self._shapes.prod(axis=1, dtype=np.float64)
        if self.problem.n_agents > _MAX_AGENTS:
            self.counts[1:] = math.inf
        self._moves: dict[int, list[tuple[Ints, Floats]]] = {}

    @property
    def step_terms(self) -> Floats:
        """The pairs of a joint state and a joint move, at times 0 … T-1."""
        agents = min(self.problem.n_agents, _MAX_AGENTS + 1)
        return np.asarray(self.counts[:-1] * float(self.problem.n_moves) ** agents)

    def layer(self, t: int, agent: int) -> Ints:
        """The states of one agent at time ``t``."""
        if t == 0:
            return self.problem.starts[agent : agent + 1]
        return self.reach.state[self.reach.nodes(agent, t)]

    def _places(self, t: int, numbers: Ints) -> tuple[Ints, ...]:
        return np.unravel_index(numbers, tuple(self._shapes[t].tolist()))

    def states(self, t: int, numbers: Ints) -> Ints:
        """The joint states (batch, agent) with these numbers."""
        places = enumerate(self._places(t, numbers))
        return np.stack([self.layer(t, agent)[place] for agent, place in places], axis=1)

    def numbers(self, t: int, states: Ints) -> Ints:
        """The numbers of joint states (batch, agent); -1 for those out of reach."""
        nodes = self.reach.find(t, states)
        places = nodes - self.reach.node_start[t - 1 : -1 : self.reach.steps] if t else 0 * nodes
        return np.where((nodes >= 0).all(axis=1), places @ self._strides(t), -1)

    def _strides(self, t: int) -> Ints:
        return np.asarray(int(self.counts[t]) // self._shapes[t].cumprod())

    def _agent_moves(self, t: int) -> list[tuple[Ints, Floats]]:
        """For each agent, the next place and log q of each (place, move) at time ``t``."""
        if t not in self._moves:
            reach, tables = self.reach, []
            for agent, size in enumerate(self._shapes[t]):
                edges, shape = reach.edges(agent, t + 1), (size, self.problem.n_moves)
                at = reach.ends[edges, 0], reach.move[edges]
                tables.append(_padded(shape, at, reach.ends[edges, 1], reach.log_passive[edges]))
            self._moves[t] = tables
        return self._moves[t]

    def moves(self, t: int, numbers: Ints) -> tuple[Ints, Floats]:
        """What each move adds to the next state's number, and its log q: (batch, agent, move)."""
        strides = self._strides(t + 1)
        pairs = list(zip(self._agent_moves(t), self._places(t, numbers), strict=True))
        steps = np.stack([table[0][place] for table, place in pairs], axis=1) * strides[:, None]
        return steps, np.stack([table[1][place] for table, place in pairs], axis=1)

    @cached_property
    def rewards(self) -> list[Floats]:
        """The reward of every joint state, at each time."""
        problem, rewards = self.problem, [np.zeros(1)]
        for t in range(1, problem.horizon + 1):
            rewards.append(np.zeros(int(self.counts[t])))
            for rows in batches(len(rewards[t]) * problem.payoffs.scores(t), 64 * problem.n_agents):
                rewards[t][rows] = problem.payoffs.total(
                    t, self.states(t, np.arange(rows.start, rows.stop))
                )
        return rewards

    @cached_property
    def catches(self) -> Bools:
        """Whether some quorum is met, in every joint state at the horizon."""
        payoffs, met = self.problem.payoffs, np.empty(int(self.counts[-1]), np.bool_)
        for rows in batches(len(met), self.problem.n_agents + len(payoffs.quorums.size)):
            states = self.states(self.problem.horizon, np.arange(rows.start, rows.stop))
            met[rows] = payoffs.met(states).any(axis=1)
        return met

    def arrival_values(self, lam: float) -> list[Floats]:
        """W_t of every joint state, at each time."""
        values = [self.rewards[-1] / lam]
        for t in range(self.problem.horizon - 1, -1, -1):
            table = _through(values[-1], self._shapes[t + 1], self._agent_moves(t))
            values.append(table + self.rewards[t] / lam)
        return values[::-1]

    def log_occupancy(self, lam: float, arrival_values: list[Floats]) -> list[Floats]:
        """The log of p*'s chance to be in each joint state, at times 0 … T-1."""
        reach, ahead, found = self.reach, np.zeros(1), [np.zeros(1)]
        for t in range(1, self.problem.horizon):
            arrivals = []
            for agent, size in enumerate(self._shapes[t]):
                edges = reach.edges(agent, t)
                source, target = reach.ends[edges].T
                order, degrees = np.argsort(target), np.bincount(target)
                at = target[order], ranges(0 * degrees, degrees)
                values = source[order], reach.log_passive[edges][order]
                arrivals.append(_padded((size, degrees.max()), at, *values))
            ahead = _through(ahead + self.rewards[t - 1] / lam, self._shapes[t - 1], arrivals)
            found.append(log_softmax(ahead + arrival_values[t]))
        return found


def _padded(
    shape: tuple[int, int], at: tuple[Ints, Ints], places: Ints, log_passive: Floats
) -> tuple[Ints, Floats]:
    tables = np.zeros(shape, np.int64), np.full(shape, -np.inf)
    tables[0][at], tables[1][at] = places, log_passive
    return tables


def _through(table: Floats, shape: Ints, neighbours: list[tuple[Ints, Floats]]) -> Floats:
    """Sum a joint table over each agent's ``neighbours`` in turn."""
    for size, (places, log_passive) in zip(shape, neighbours, strict=True):
        # The agent that was slowest becomes fastest, so all end up in their old order.
        summed = np.empty((len(table) // size, len(places)))
        _back_up(table.reshape(size, -1), places, log_passive, summed)
        table = summed.ravel()
    return table


def joint_sums(parts: np.ndarray) -> np.ndarray:
    """Add one number per agent, (batch, agent, move), for every joint move: (batch, joint move)."""
    total = parts[:, -1]
    for agent in range(parts.shape[1] - 2, -1, -1):
        total = (parts[:, agent, :, None] + total[:, None]).reshape(
            len(parts), parts.shape[2] * total.shape[1]
        )
    return total


@kernel
def _back_up(table: Floats, places: Ints, log_passive: Floats, result: Floats) -> None:
    """result[rest, s] = log Σ_move exp(log_passive[s, move] + table[places[s, move], rest])."""
    block = 256
    peaks, terms, totals = np.empty(block), np.empty(block), np.empty(block)
    for first in range(0, table.shape[1], block):
        count = min(block, table.shape[1] - first)
        for s in range(len(places)):
            for i in range(count):
                peaks[i], totals[i] = -np.inf, 0.0
            for move in range(places.shape[1]):
                row, weight = table[places[s, move], first:], log_passive[s, move]
                for i in range(count):
                    peaks[i] = row[i] + weight if row[i] + weight > peaks[i] else peaks[i]
            for move in range(places.shape[1]):
                row, weight = table[places[s, move], first:], log_passive[s, move]
                if weight > -np.inf:
                    for i in range(count):
                        terms[i] = row[i] + weight - peaks[i]
                    exp_in_place(terms, count)
                    for i in range(count):
                        totals[i] += terms[i]
            log_in_place(totals, count)
            for i in range(count):
                result[first + i, s] = peaks[i] + totals[i]

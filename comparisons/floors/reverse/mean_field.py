"""Best responses among agents that each see only their own state, and the time.

Such agents are independent chains, and minus their cost in nats is

    J = Σ_i E[own reward / λ − log p_i/q_i] + E[what the ties pay] / λ.

The second mean is linear in the chances of one agent's *places*, its nodes and edges. The slopes
are that agent's *field*. Its best response is then the optimum of a one-agent problem, in which the
field is one more reward. Agents respond in turn, so J never falls.

A tie that forbids is first a fine, which rises until those with less to lose have given way.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from inference.support.arrays import Floats, Ints, offsets
from inference.support.compiled import kernel
from klcontrol.model.reach import Reach
from klcontrol.solvers.bounds.ties import Joint, Ties

_GIVEN_WAY = 1e-9  # after the fines, a place with less of a chance is free for others
_FINES, _LAST_FINE = 20, 1e3  # their number, and the last in units of the largest reward
_LEAST_CHANCE = 1e-150  # of what can happen, so that underflow never hides a collision
_AGENT_WORK = 3000  # the overhead of a response, in edges


@dataclass
class Chains:
    """The chance of each place, the log-probability of each edge, and J."""

    chances: Floats
    log_steps: Floats
    value: float = -math.inf


class MeanField:
    """The ties of a problem at one λ. Places are the nodes, then the starts, then the edges.

    ``work`` counts the responses so far, in edges.
    """

    def __init__(self, reach: Reach, lam: float) -> None:
        self.reach, self.ties, self._lam, self.work = reach, (ties := Ties(reach)), lam, 0.0
        counts, n_agents, self._first_edge = ties.counts, len(reach.starts[0]), len(ties.agent)
        self.owner = np.append(ties.agent, ties.agent[reach.target])
        self._base = reach.log_passive + ties.own / lam
        self._fans = np.searchsorted(reach.fans, reach.edge_start[:: reach.steps])
        place = counts.place + n_agents * (counts.place >= ties.n_nodes)
        order = np.argsort(self.owner[place], kind="stable")
        self._place, self._count = place[order], counts.of_seat[order]
        self._seats = offsets(np.bincount(self.owner[place], minlength=n_agents))
        self._bars = counts.reward == -np.inf
        self._reward = np.where(self._bars, 0.0, counts.reward / lam)
        self._heads = int(counts.size.max(initial=1))
        size = 8.0 * (self._heads + 2) * n_agents * len(counts.size)
        reach.limits.check(size, "this floor", "use a smaller game")
        # For each number of heads so far, how many more leave a count one short.
        self._missing = counts.size - 1 - np.arange(self._heads)[:, None]
        self._tables = [_Table(reach, table, lam) for table in ties.tables]
        self.forbids = bool(self._bars.any()) or any(t.barred.any() for t in self._tables)
        self.stake = 1 + reach.problem.payoffs.largest / lam
        tables = sum(table.paid.size * len(table.nodes) for table in self._tables)
        self._sweep_work = len(self._base) + n_agents * _AGENT_WORK + (size / 8 + tables) / 4

    def on_path(self, path: Ints) -> Floats:
        """The chances of the places, if the agents follow a path of states (T+1, M)."""
        at = path[self.ties.time, self.ties.agent] == self.ties.state
        return np.append(at, at[self.reach.source] & at[self.reach.target]).astype(np.float64)

    def presence(self, chances: Floats) -> Floats:
        """Each agent's chance to take a seat of each count, (agent, count)."""
        shape = len(self._seats) - 1, len(self._reward)
        cells = self.owner[self._place] * shape[1] + self._count
        totals = np.bincount(cells, chances[self._place], math.prod(shape))
        return totals.astype(np.float64).reshape(shape)

    def settle(
        self, chances: Floats, order: Ints, fine: float, tolerance: float, sweeps: int
    ) -> Chains:
        """Respond in this ``order``, from these chances and this first fine, until J stands."""
        chains = Chains(chances.copy(), np.empty(len(self._base)))
        if self.forbids and fine < math.inf:
            for raised in np.geomspace(fine, _LAST_FINE * self.stake, _FINES).tolist():
                self._sweep(chains, order, raised)
            chains.chances[chains.chances < _GIVEN_WAY] = 0.0
        for _ in range(sweeps):
            before, chains.value = chains.value, self._sweep(chains, order, math.inf)
            if not chains.value > before + tolerance:
                break
        return chains

    def _sweep(self, chains: Chains, order: Ints, fine: float) -> float:
        """Let each agent respond once. Returns J, or -inf if one found no way."""
        self.work += self._sweep_work
        reach, chances, hard = self.reach, chains.chances, fine == math.inf
        presence, value = self.presence(chances), 0.0
        crowd = (presence > 0 if hard else presence).sum(axis=0)
        later = [earlier := np.eye(self._heads, 1).repeat(len(self._reward), axis=1)]
        for agent in order[:0:-1].tolist():
            later.append(_with_one_more(later[-1], presence[agent]))
        field, scratch = np.zeros(len(chances)), np.zeros(self._first_edge)
        graph = reach.fans, reach.source, reach.target, self._base
        for agent in order.tolist():
            gains = self._gains(earlier, later.pop())
            if self.forbids:  # every such count is a collision, which takes two
                crowd = crowd - (presence[agent] > 0 if hard else presence[agent])
                gains -= _fined(crowd * self._bars, fine)
            seats = slice(self._seats[agent], self._seats[agent + 1])
            places, counts = self._place[seats], self._count[seats]
            np.add.at(field, places, gains[counts])
            for table in self._tables:
                table.add_field(agent, chances, fine, field)
            first, end = self._fans[agent : agent + 2]
            value += _respond(graph, first, end, field, scratch, chains.log_steps, chances)
            own = np.bincount(counts, chances[places], len(gains)).astype(np.float64)
            if self.forbids:
                crowd = crowd + (own > 0 if hard else own)
            value += float(own @ self._gains(earlier, None))
            earlier = _with_one_more(earlier, own)
        return float(value + sum(table.mean(chances) for table in self._tables))

    def _gains(self, some: Floats, others: Floats | None) -> Floats:
        """What one more head adds to each count, given those of two groups, (heads, count)."""
        counts, missing = self.ties.counts, self._missing
        if others is None:
            just, short = missing == 0, missing >= 0
        else:
            at = np.maximum(missing, 0), np.arange(len(counts.size))
            just, short = (table[at] * (missing >= 0) for table in (others, others.cumsum(axis=0)))
        completes = (some * just).sum(axis=0)
        paid_heads = counts.size * completes + 1 - (some * short).sum(axis=0)
        return np.asarray(self._reward * np.where(counts.each, paid_heads, completes))


def _with_one_more(heads: Floats, chance: Floats) -> Floats:
    """The chances of 0, 1, … heads, (heads, count), with another agent who may be there."""
    after = heads * (1 - chance)
    after[1:] += heads[:-1] * chance
    return after


def _fined(risk: Floats, fine: float) -> Floats:
    return np.where(risk > 0, fine, 0.0) * risk


class _Table:
    """A shared table at one time."""

    def __init__(self, reach: Reach, table: Joint, lam: float) -> None:
        self.agents = (table.layers // reach.steps).tolist()
        self.nodes = [slice(*reach.node_start[layer : layer + 2]) for layer in table.layers]
        self.barred = (table.reward == -np.inf).astype(np.float64)
        self.paid = np.where(self.barred, 0.0, table.reward / lam)

    def mean(self, chances: Floats) -> float:
        return float(reduce(np.dot, (chances[own] for own in self.nodes[::-1]), self.paid))

    def add_field(self, agent: int, chances: Floats, fine: float, field: Floats) -> None:
        if agent in self.agents:
            axis = self.agents.index(agent)
            others = [chances[own] for k, own in enumerate(self.nodes) if k != axis][::-1]
            paid = reduce(np.dot, others, np.moveaxis(self.paid, axis, 0))
            others = [np.sign(own) for own in others] if fine == math.inf else others
            risk = reduce(np.dot, others, np.moveaxis(self.barred, axis, 0))
            field[self.nodes[axis]] += paid - _fined(risk, fine)


@kernel
def _respond(
    graph: tuple[Ints, Ints, Ints, Floats],
    first: int,
    end: int,
    field: Floats,
    values: Floats,
    log_steps: Floats,
    chances: Floats,
) -> float:
    """Solve the agent with these fans, and return its own part of J."""
    fans, source, target, base = graph
    edges = len(values)  # where their places start
    for fan in range(end - 1, first - 1, -1):
        peak, total = -np.inf, 0.0
        for k in range(fans[fan], fans[fan + 1]):
            log_steps[k] = base[k] + field[edges + k] + field[target[k]] + values[target[k]]
            peak, chances[target[k]] = max(peak, log_steps[k]), 0.0
        values[source[fans[fan]]] = peak
        if peak > -np.inf:
            for k in range(fans[fan], fans[fan + 1]):
                total += math.exp(log_steps[k] - peak)
            total = math.log(total)
            values[source[fans[fan]]] += total
            for k in range(fans[fan], fans[fan + 1]):
                log_steps[k] = log_steps[k] - peak - total
    start, earned = source[fans[first]], 0.0
    chances[start] = 1.0
    for k in range(fans[first], fans[end]):
        chance = 0.0
        if chances[source[k]] > 0 and log_steps[k] > -np.inf:
            chance = max(chances[source[k]] * math.exp(log_steps[k]), _LEAST_CHANCE)
            earned += chance * (base[k] - log_steps[k])
        chances[edges + k] = chance
        chances[target[k]] += chance
    return earned if values[start] > -np.inf else -np.inf

"""The search among agents that choose independently, given the time and the joint state.

Every joint state has a choice of its own, so one pass back through time finds the best policy:

    V_t(x) = max over p_1 … p_M of E[r_{t+1}/λ + V_{t+1}(x′) − Σ_i log p_i/q_i].

Only that maximum is not certain. It is sought by best responses, from several starts.
"""

import math
from collections.abc import Iterator

import numpy as np

from comparisons.floors.projections import or_passive
from comparisons.floors.reverse.joint_graph import joint_moves
from inference.support.arrays import Bools, Floats, Ints, batches
from inference.support.compiled import kernel
from inference.support.logspace import log_softmax, log_sum
from inference.support.progress import progress
from klcontrol.model.joint_states import JointSpace
from klcontrol.policies.protocol import Policy, own_moves
from klcontrol.solvers.exact.policy import OptimalPolicy

_THOROUGH_TERMS = 2e6  # over all steps: the joint moves of the states that get every start
_RANDOM_STARTS = 24
_TOLERANCE = 1e-13  # nats a sweep, times p*'s chance of the state
_LOOSEST, _SWEEPS = 1e-3, 300
_GIVEN_WAY = 1e-12  # where moves clash, a rarer one is never made


class IndependentTables(Policy):
    """For each time, each agent's moves in every joint state of ``space``."""

    independent = True

    def __init__(self, space: JointSpace, tables: list[Floats]) -> None:
        self.problem, self._space, self._tables = space.problem, space, tables

    def log_moves(self, t: int, states: Ints) -> Floats:
        numbers = self._space.numbers(t, states)
        table = np.where(numbers[:, None, None] >= 0, self._tables[t][numbers], -np.inf)
        return or_passive(self, states, table)


def search_independent(optimum: OptimalPolicy, rival: Policy) -> Policy:
    """Return the best policy found. The moves of an independent ``rival`` are one of the starts."""
    problem, space, width = optimum.problem, optimum.space, optimum.table_width
    shape = problem.n_agents, problem.n_moves
    size = 8.0 * space.counts[:-1].sum() * (math.prod(shape) + 1)
    optimum.limits.check(size, "this floor", "use a smaller game")
    log_visits = [step.log_occupancy for step in optimum.joint_steps()]
    ranked = np.sort(np.concatenate(log_visits))
    likely = ranked[-min(len(ranked), 1 + int(_THOROUGH_TERMS / width))]
    values, tables = np.zeros(int(space.counts[-1])), []
    with progress("Searching", space.counts[:-1].sum()) as advance:
        for t in range(problem.horizon - 1, -1, -1):
            arrivals = optimum.plans.joint.transitions.rewards.on_arrival(t + 1) / optimum.lam
            ahead, values = arrivals + values, np.empty(len(log_visits[t]))
            tables.append(np.empty((len(values), *shape)))
            for rows in batches(len(values), 4 * width):
                states = space.states(t, np.arange(rows.start, rows.stop))
                targets, gains = joint_moves(optimum, t, states)
                legal = problem.passive.log_moves(states) > -np.inf
                choice = _Choice(gains + ahead[targets], legal, log_visits[t][rows])
                every = own_moves(problem, np.arange(width))
                choice.search(every, np.exp(rival.log_moves(t, states)), likely)
                values[rows], tables[-1][rows] = choice.values, choice.log_moves
                advance(len(states))
    return IndependentTables(space, tables[::-1])


class _Choice:
    """The best moves so far in a batch of states, whose joint moves are ``worth`` so much."""

    def __init__(self, worth: Floats, legal: Bools, log_visits: Floats) -> None:
        self._worth, self._legal, self._log_visits = worth, legal, log_visits
        self._tolerance = _TOLERANCE / np.maximum(np.exp(log_visits), _TOLERANCE / _LOOSEST)
        self._most = log_sum(worth)  # what agents that choose together would get
        self.values, self.log_moves = np.full(len(worth), -np.inf), np.full(legal.shape, -np.inf)

    def search(self, every: Ints, rival: Floats, likely: float) -> None:
        """``every`` lists the joint moves, (joint move, agent)."""
        worth, is_made = self._worth, np.eye(self._legal.shape[2])[every]
        self._climb(np.arange(len(worth)), is_made[worth.argmax(axis=1)], 0)
        rows = self._unsettled()
        self._climb(rows, np.tensordot(np.exp(log_softmax(worth[rows])), is_made, 1), 0)
        self._climb(rows, rival[rows], 0)
        rows = self._unsettled()
        rows = rows[self._log_visits[rows] >= likely]
        for chances, first in self._further_starts(rows, is_made) if len(rows) else ():
            self._climb(rows, chances, first)

    def _unsettled(self) -> Ints:
        return np.flatnonzero(self.values < self._most - self._tolerance)

    def _further_starts(self, rows: Ints, is_made: Floats) -> Iterator[tuple[Floats, int]]:
        """The best joint move with each own move in it; and where moves clash, sets of moves."""
        worth, legal, rng = self._worth[rows], self._legal[rows], np.random.default_rng(0)
        yield legal / legal.sum(axis=2, keepdims=True), 0
        for agent, move in np.ndindex(legal.shape[1:]):
            among = np.flatnonzero(is_made[:, agent, move])
            yield is_made[among[worth[:, among].argmax(axis=1)]], agent + 1
        clash = ((worth > -np.inf).sum(axis=1) < legal.sum(axis=2).prod(axis=1)).any()
        for k in range(_RANDOM_STARTS if clash else 0):
            weights = legal * rng.random(legal.shape)
            weights *= weights >= rng.random((*legal.shape[:2], 1)) * weights.max(2, keepdims=True)
            yield weights / weights.sum(axis=2, keepdims=True), k

    def _climb(self, rows: Ints, chances: Floats, first: int) -> None:
        found = self.values, self.log_moves
        _climb(self._worth, self._legal, self._tolerance, rows, chances, first, found)


@kernel
def _climb(
    worth: Floats,
    legal: Bools,
    tolerance: Floats,
    rows: Ints,
    starts: Floats,
    first: int,
    found: tuple[Floats, Floats],
) -> None:
    """Respond in turn from each row's start, agent ``first`` first, and keep what beats ``found``.

    Where the start risks a forbidden joint move, that is fined more and more until it does not.
    """
    _, n_agents, n_moves = legal.shape
    p, log_p = np.empty((n_agents, n_moves)), np.empty((n_agents, n_moves))
    weights, risks = np.empty(worth.shape[1] // n_moves), np.empty(n_moves)
    for k in range(len(rows)):
        row, value, fine, best, worst = rows[k], -np.inf, 1.0, -np.inf, np.inf
        for paid in worth[row]:
            best, worst = max(best, paid), min(worst, paid if paid > -np.inf else np.inf)
        for agent in range(n_agents):
            for move in range(n_moves):
                p[agent, move] = starts[k, agent, move] * legal[row, agent, move]
        least = 1e-300 ** (1 / n_agents)  # of a move that is made, so that no product underflows
        for _ in range(_SWEEPS if best > -np.inf else 0):
            entropy = total = 0.0
            for turn in range(n_agents):
                agent = (first + turn) % n_agents
                # The chances of the others' joint moves.
                weights[0], count = 1.0, 1
                for other in range(n_agents - 1, -1, -1):
                    if other != agent:
                        for move in range(n_moves - 1, -1, -1):
                            for i in range(count):
                                weights[move * count + i] = weights[i] * p[other, move]
                        count *= n_moves
                run, safe = n_moves ** (n_agents - 1 - agent), False
                for move in range(n_moves):
                    mean = risk = 0.0
                    for block in range(count // run if legal[row, agent, move] else 0):
                        at = (block * n_moves + move) * run
                        for i in range(run):
                            paid = worth[row, np.uint64(at + i)]
                            weight = weights[np.uint64(block * run + i)]
                            mean += weight * (max(paid, worst) - best)
                            risk += weight if paid == -np.inf else 0.0
                    log_p[agent, move] = mean if legal[row, agent, move] else -np.inf
                    risks[move], safe = risk, safe or (risk == 0 and legal[row, agent, move])
                peak, total = -np.inf, 0.0
                for move in range(n_moves):
                    if risks[move] > 0:
                        log_p[agent, move] -= np.inf if safe else fine * risks[move]
                    peak = max(peak, log_p[agent, move])
                for move in range(n_moves):
                    p[agent, move] = math.exp(log_p[agent, move] - peak)
                    total += p[agent, move]
                shift, clashes = peak + math.log(total), False
                for move in range(n_moves):
                    clashes |= risks[move] > 0
                for move in range(n_moves):
                    log_p[agent, move] -= shift
                    chance = p[agent, move] / total
                    if clashes and chance < _GIVEN_WAY:
                        log_p[agent, move] = -np.inf
                    p[agent, move] = max(chance, least) if log_p[agent, move] > -np.inf else 0.0
                    if turn < n_agents - 1 and p[agent, move] > 0:
                        entropy -= chance * log_p[agent, move]
                total = best + shift if safe else -np.inf
            before, value, fine = value, total + entropy, 2 * fine
            if value <= before + tolerance[row] if value > -np.inf else fine > 1e12:
                break
        if value > found[0][row]:
            found[0][row] = value
            for agent in range(n_agents):
                for move in range(n_moves):
                    found[1][row, agent, move] = log_p[agent, move]

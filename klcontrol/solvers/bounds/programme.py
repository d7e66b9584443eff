"""The best total reward, as an integer programme.

Agents of one kind share a whole-number flow through the moves of each step. A count with n seats
taken, out of N, has a binary y for "the quorum k is met", and z = n y heads to pay:

    k y ≤ z ≤ N y,      0 ≤ n − z ≤ (k − 1)(1 − y)

A table has a weight for each entry that is allowed, and those add up to the flows at its nodes.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from inference.approximate.anytime import finite_size
from inference.support.arrays import Floats, Ints
from inference.support.limits import Limits
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.solvers.bounds.legs import Legs
from klcontrol.solvers.bounds.ties import Ties

MAX_COLUMNS = 12_000  # HiGHS has no limit on the work at its root, which grows fast past this
_BYTES_PER_COLUMN, _WORK_PER_COLUMN = 3000, 1e5
_NODES = 200
_INFEASIBLE = 2  # a status of ``milp``
# HiGHS works to 1e-7 on each reduced cost, and to 1e-6 on the gap and on whole numbers.
_SLACK = 1e-5  # of the largest reward, for each move and each tie


@dataclass(frozen=True, eq=False)
class BestReward:
    """No path earns more than ``bound``, and ``path``, of states (T+1, M), earns ``reward``.

    Where none was found, ``path`` is None and ``reward`` is -inf. Then ``bound`` is -inf if there
    is none, and inf if that is not known.
    """

    bound: float
    reward: float
    path: Ints | None


class _Rows:
    """Collects a programme's columns and rows."""

    def __init__(self) -> None:
        self.n_columns = self.n_rows = 0
        self._columns: list[Any] = []
        self._rows: list[Any] = []
        self._entries: list[Any] = []

    def columns(self, reward: Floats, most: Any, whole: bool) -> Ints:
        """Add columns that run from 0 to ``most``. A reward of -inf holds one at 0."""
        allowed, self.n_columns = reward > -np.inf, self.n_columns + len(reward)
        self._columns.append([np.where(allowed, reward, 0), most * allowed, whole & allowed])
        return np.arange(self.n_columns - len(reward), self.n_columns)

    def rows(self, count: int, least: Any, most: Any, *terms: tuple[Any, Any, Any]) -> None:
        """Add rows. Each term lists rows, from 0, with their columns and coefficients."""
        for row, column, value in terms:
            self._entries.append(np.broadcast_arrays(row + self.n_rows, column, value))
        self._rows.append([np.broadcast_to(side, count) for side in (least, most)])
        self.n_rows += count

    def solve(self, nodes: int) -> tuple[Floats | None, float, Floats]:
        """The best columns found, HiGHS's bound, and the columns' rewards."""
        reward, most, whole = map(np.concatenate, zip(*self._columns, strict=True))
        row, column, value = map(np.concatenate, zip(*self._entries, strict=True))
        matrix = coo_array((value.astype(float), (row, column)), (self.n_rows, self.n_columns))
        scale = float(abs(reward).max()) or 1.0
        found = milp(
            -reward / scale,
            integrality=whole,
            bounds=Bounds(0, most),
            constraints=LinearConstraint(matrix, *np.hstack(self._rows)),
            options={"node_limit": nodes, "mip_rel_gap": 0.0},
        )
        if found.x is None:
            return None, -math.inf if found.status == _INFEASIBLE else math.inf, reward
        return found.x, -scale * found.mip_dual_bound, reward


def best_reward(problem: Problem, limits: Limits | None = None, nodes: int = _NODES) -> BestReward:
    """Find the best total reward, in at most so many ``nodes`` of branch and bound."""
    return Programme(Ties(explore(problem, limits or Limits()))).solve(nodes)


class Programme:
    """The programme of a problem. It is not tried if it has too many columns."""

    def __init__(self, ties: Ties, legs: Legs | None = None) -> None:
        self._ties, self._legs = ties, legs or Legs(ties)
        entries = sum(table.reward.size for table in ties.tables)
        flows = len(self._legs.end) + int(self._legs.kept.sum())
        self.n_columns = flows + 2 * len(ties.counts.size) + entries
        self.work = _WORK_PER_COLUMN * self.n_columns

    def solve(self, nodes: int = _NODES) -> BestReward:
        """Find the best reward, in at most so many ``nodes`` of branch and bound."""
        path, bound, rewards = self._best(self._legs.reward, nodes)
        ties, reward = self._ties, -math.inf
        if path is not None:
            steps, total = range(ties.reach.now + 1, len(path)), ties.problem.payoffs.total
            reward = math.fsum(total(t, path[t, None], path[t - 1, None])[0] for t in steps)
        parts = ties.reach.n_layers + len(ties.counts.size) + len(ties.tables)
        bound = _rounded_down(bound + _SLACK * parts * finite_size(rewards), rewards)
        return BestReward(max(bound, reward), reward, path if reward > -math.inf else None)

    def likeliest_visits(self, lam: float) -> Ints | None:
        """A path whose visits to the kept stops are, as far as is found, the likeliest under p*."""
        return self._best(lam * self._legs.log_weights(lam), 1)[0]

    def _best(self, of_legs: Floats, nodes: int) -> tuple[Ints | None, float, Floats]:
        """The best path found, HiGHS's bound, and the rewards of all columns."""
        size = _BYTES_PER_COLUMN * self.n_columns
        if self.n_columns > MAX_COLUMNS or not self._ties.reach.limits.fits(size):
            return None, math.inf, of_legs
        rows = _Rows()
        along, through = self._add_flows(rows, of_legs)
        self._add_counts(rows, along, through)
        self._add_tables(rows, through)
        values, bound, rewards = rows.solve(nodes)
        path = None if values is None else self._legs.path(np.rint(values[along]).astype(np.int64))
        return path, bound, rewards

    def _add_flows(self, rows: _Rows, of_legs: Floats) -> tuple[Ints, Ints]:
        """Add the flows. Returns the column of each leg, and that of each watched node."""
        legs, problem = self._legs, self._ties.problem
        number, count = np.cumsum(legs.kept) - 1, int(legs.kept.sum())
        along = rows.columns(of_legs, problem.n_agents, True)
        through, every = rows.columns(np.zeros(count), problem.n_agents, False), np.arange(count)
        starting, arrives = np.bincount(number[legs.starts], minlength=count), legs.kept[legs.end]
        arriving = number[legs.end[arrives]], along[arrives], -1
        rows.rows(count, starting, starting, (every, through, 1), arriving)
        inner = every[legs.time[legs.kept] < problem.horizon]
        rows.rows(len(inner), 0, 0, (inner, through[inner], 1), (number[legs.origin], along, -1))
        return along, through[number[legs.stop]]

    def _add_counts(self, rows: _Rows, along: Ints, through: Ints) -> None:
        counts, reach, n_nodes = self._ties.counts, self._ties.reach, self._ties.n_nodes
        seat_flows, on_edge = through.take(counts.place, mode="clip"), counts.place >= n_nodes
        edges = counts.place[on_edge] - n_nodes
        seat_flows[on_edge] = along[self._legs.between(reach.source[edges], reach.target[edges])]
        size, seats, count = counts.size, np.diff(counts.first), len(counts.size)
        met = rows.columns(np.where(counts.each, 0.0, counts.reward), 1, True)
        heads = rows.columns(np.where(counts.each, counts.reward, 0.0), seats, False)
        every = np.arange(count)
        # Seats of one kind of agent share a flow, which counts once.
        pairs = np.unique(counts.of_seat * rows.n_columns + seat_flows)
        unpaid = (*np.divmod(pairs, rows.n_columns), 1), (every, heads, -1)
        rows.rows(count, 0, np.inf, (every, heads, 1), (every, met, -size))
        rows.rows(count, -np.inf, 0, (every, heads, 1), (every, met, -seats))
        rows.rows(count, 0, np.inf, *unpaid)
        rows.rows(count, -np.inf, size - 1, *unpaid, (every, met, size - 1))

    def _add_tables(self, rows: _Rows, flow_at: Ints) -> None:
        for layers, reward in self._ties.tables:
            entries = rows.columns(reward.ravel(), 1, False)
            for layer, size, own in zip(
                layers, reward.shape, np.indices(reward.shape), strict=True
            ):
                every = np.arange(size)
                flows = flow_at[self._ties.reach.node_start[layer] + every]
                rows.rows(size, 0, 0, (own.ravel(), entries, 1), (every, flows, -1))


def _rounded_down(bound: float, rewards: Floats) -> float:
    """Where all rewards are multiples of one amount, so is every total."""
    units = np.unique(rewards) * 1024
    if not math.isfinite(bound) or abs(units).max() > 2**40 or (units % 1).any():
        return bound
    amount = float(np.gcd.reduce(units.astype(np.int64))) / 1024
    return amount * math.floor(bound / amount) if amount else 0.0

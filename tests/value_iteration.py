"""Random small endless problems, and their solution by plain value iteration.

Everything here is worked out from the definitions, over dense tables of joint states.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from klcontrol import (
    Forbidden,
    MoveReward,
    NoCollisions,
    Problem,
    QuorumReward,
    StateReward,
    TableReward,
)

KINDS = ("first exit", "discounted", "average")


@dataclass
class Dense:
    """A problem, with q and the rewards of its steps as (joint state, next joint state)."""

    problem: Problem
    states: np.ndarray
    controlled: np.ndarray  # the factor of q that the controlled agents have
    chance: np.ndarray  # and that of the others
    reward: np.ndarray
    ended: np.ndarray
    option: np.ndarray  # of each next state: where the controlled agents are

    @property
    def start(self):
        return int(np.flatnonzero((self.states == self.problem.starts).all(axis=1))[0])

    def _log_weights(self, values, lam):
        ahead = self.reward / lam + (self.problem.discount or 1.0) * values
        together = self.option[:, None] == self.option
        possible = self.chance * self.controlled > 0
        means = (self.chance * np.where(ahead > -np.inf, ahead, 0.0)) @ together
        risky = (possible & (ahead == -np.inf)) @ together
        with np.errstate(divide="ignore"):
            return np.where(risky, -np.inf, np.log(self.controlled * self.chance) + means)

    def step(self, values, lam):
        return np.where(self.ended, 0.0, logsumexp(self._log_weights(values, lam), axis=1))

    def policy(self, values, lam):
        """p(next | state); zero where there is no way on."""
        weights = self._log_weights(values, lam)
        totals = logsumexp(weights, axis=1, keepdims=True)
        return np.exp(weights - np.where(totals > -np.inf, totals, 0.0)) * ~self.ended[:, None]

    def solve(self, lam, steps=4000):
        """Return V / λ and the cost, or None where the iteration does not settle."""
        kind, values = self.problem.criterion, np.zeros(len(self.states))
        if kind == "first exit" and not self.problem.uncontrolled:
            values[~self.ended] = -np.inf
        last = np.zeros(len(values))
        for _ in range(steps):
            after = self.step(values, lam)
            finite = after > -np.inf
            change = np.where(finite, after - np.where(finite, values, 0.0), 0.0)
            steady = (finite == (values > -np.inf)).all()
            if steady and kind == "average" and abs(change - last).max() < 1e-12:
                after[change < change[self.start] - 1e-9] = -np.inf  # they fall behind for ever
                return after, -lam * change[self.start] if finite[self.start] else math.inf
            if steady and kind != "average" and abs(change).max() < 1e-12:
                return after, -lam * after[self.start]
            values, last = (after + values) / 2 if kind == "average" else after, change
        return None

    def visits(self, chain):
        """Σ γ^t P(x_t), or on average the long-run shares."""
        identity = np.eye(len(chain))
        if self.problem.criterion != "average":
            return np.linalg.inv(identity - (self.problem.discount or 1.0) * chain)[self.start]
        lazy = (identity + chain) / 2
        for _ in range(60):
            lazy = lazy @ lazy
            lazy /= lazy.sum(axis=1, keepdims=True)
        return lazy[self.start]


def random_endless(seed, kind, *, chance=False, bare=False):
    """One to three agents on sparse random graphs, often periodic or reducible, with every reward.

    A ``bare`` problem forbids nothing.
    """
    rng = np.random.default_rng(seed)
    m = int(rng.integers(1 + chance, 4))
    n = int(rng.integers(2, (20, 7, 5)[m - 1]))
    passives = []
    for _ in range(m):
        weights = rng.uniform(0.2, 1, (n, n)) * (rng.random((n, n)) < rng.choice([0.8, 2]) / n)
        weights[
            np.arange(n), rng.permutation(n) if rng.random() < 0.5 else np.roll(range(n), 1)
        ] += 1
        passives.append(weights / weights.sum(axis=1, keepdims=True))
    has_exits = kind == "first exit" or (kind == "discounted" and rng.random() < 0.3)
    exits = [rng.choice(n, rng.integers(1, 3), replace=False).tolist() for _ in range(m)]
    exits = [
        own if has_exits and (k == 0 or rng.random() < 0.8) else [] for k, own in enumerate(exits)
    ]
    own, moves = rng.normal(-1.0 * (kind == "first exit"), 0.6, n), rng.normal(0, 0.3, (n, n))
    moves *= rng.random() < 0.4
    table, meeting, each = rng.normal(0, 0.3, (n, n)), int(rng.integers(n)), bool(rng.integers(2))
    forbidden = int(rng.integers(n)) if rng.random() < 0.3 and not bare else None
    apart, swaps = m > 1 and rng.random() < 0.3 and not bare, bool(rng.integers(2))
    starts = [int(rng.choice([s for s in range(n) if s != forbidden])) for _ in range(m)]
    rewards = [StateReward(own), *[MoveReward(moves)] * bool(moves.any())]
    rewards += [TableReward([0, 1], table), QuorumReward(meeting, 0.5, each=each)] if m > 1 else []
    rewards += [Forbidden([forbidden])] * (forbidden is not None) + [
        NoCollisions(swaps=swaps)
    ] * apart
    problem = Problem(
        passives,
        starts,
        math.inf,
        rewards,
        exits=dict(enumerate(exits)) if has_exits else None,
        discount=rng.choice([0.5, 0.9, 0.98]) if kind == "discounted" else None,
        uncontrolled=[int(rng.integers(m))] if chance else [],
    )

    def quorum(heads):
        return 0.5 * (heads >= 2) * (heads if each else 1)

    def paid(x, y, out):
        total = sum(own[y[k]] + moves[x[k], y[k]] for k in range(m) if not out[k])
        if m > 1:
            total += 0.0 if out[0] and out[1] else table[y[0], y[1]]
            total += quorum(y.count(meeting)) - quorum(
                sum(out[k] for k in range(m) if x[k] == meeting)
            )
        pairs = itertools.combinations(range(m), 2)
        crash = any(y[i] == y[j] or (swaps and (x[i], x[j]) == (y[j], y[i])) for i, j in pairs)
        return -np.inf if forbidden in y or (apart and crash) else total

    states = list(itertools.product(range(n), repeat=m))
    factors, reward = np.ones((2, len(states), len(states))), np.zeros((len(states),) * 2)
    for (i, x), (j, y) in itertools.product(enumerate(states), repeat=2):
        out = [x[k] in exits[k] for k in range(m)]
        for k in range(m):
            factors[int(k in problem.uncontrolled), i, j] *= (
                x[k] == y[k] if out[k] else passives[k][x[k], y[k]]
            )
        reward[i, j] = paid(x, y, out) if factors[:, i, j].all() else 0.0
    ended = [has_exits and all(x[k] in exits[k] for k in range(m) if exits[k]) for x in states]
    steered = np.array(states) * [k not in problem.uncontrolled for k in range(m)]
    return Dense(
        problem, np.array(states), *factors, reward, np.array(ended), steered @ n ** np.arange(m)
    )

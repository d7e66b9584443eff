"""Random small problems with uncontrolled agents, solved over dense tables from the definitions."""

import itertools
from dataclasses import dataclass
from functools import reduce

import numpy as np
from enumeration import STEPS, heads_on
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


def times(chances, values):
    return chances * np.where(chances > 0, values, 0.0)


@dataclass
class Tables:
    """A problem, each agent's matrix, and the rewards as (step, joint state, next joint state)."""

    problem: Problem
    matrices: list
    rewards: np.ndarray

    def __post_init__(self):
        self.states = np.array(list(np.ndindex(*map(len, self.matrices))))
        self.start = self.numbers(self.problem.starts)
        with np.errstate(divide="ignore"):
            self.log_q = np.log(reduce(np.kron, self.matrices))

    def numbers(self, states):
        return np.ravel_multi_index(np.moveaxis(states, -1, 0), [len(q) for q in self.matrices])

    def solve(self, lam):
        """V / λ as (time, state), and log p* as (step, state, next state)."""
        by_chance = self.problem.uncontrolled
        chance = reduce(
            np.kron, [q if k in by_chance else q**0 for k, q in enumerate(self.matrices)]
        )
        steered = self.states[:, self.problem.controlled]
        together = (steered[:, None] == steered).all(axis=2)
        values, steps = [np.zeros(len(self.states))], []
        for reward in self.rewards[::-1]:
            gains = reward / lam + values[0]
            risky = ((chance > 0) & (gains == -np.inf)) @ together
            means = (chance * np.nan_to_num(gains, neginf=0.0)) @ together
            weights = np.where(risky, -np.inf, self.log_q + means)
            values.insert(0, logsumexp(weights, axis=1))
            steps.insert(0, weights - np.nan_to_num(values[0], neginf=0.0)[:, None])
        return np.array(values), np.array(steps)

    def occupancy(self, log_steps):
        chances = [np.eye(len(self.states))[self.start]]
        for step in np.exp(log_steps):
            chances.append(chances[-1] @ step)
        return np.array(chances)

    def mean(self, log_steps, values):
        """Of the sum of ``values`` (step, state, next state) over an episode."""
        return times(self.occupancy(log_steps)[:-1, :, None] * np.exp(log_steps), values).sum()

    def divergence(self, log_steps, log_others):
        with np.errstate(invalid="ignore"):
            return self.mean(log_steps, log_steps - log_others)

    def marginals(self, log_steps):
        chances = self.occupancy(log_steps)
        return np.array([[np.bincount(own, now) for own in self.states.T] for now in chances])


def random_chance(seed, forbid=True):
    """One to four agents, of which some cannot stay, with every kind of reward."""
    rng = np.random.default_rng(seed)
    m = int(rng.choice([1, 2, 2, 3, 3, 3, 4]))
    n, horizon = int(rng.integers(max(m, 2), (9, 9, 7, 5)[m - 1])), int(rng.integers(1, 5))
    by_chance = rng.permutation(m)[: rng.choice([1, 1, 1, 2])].tolist()
    matrices = []
    for agent in range(m):
        density = rng.choice([0.5, 2]) / n if agent in by_chance else 0.8
        weights = rng.uniform(0.2, 1, (n, n)) * (rng.random((n, n)) < density)
        weights[range(n), rng.permutation(n)] += 0.5
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    states = np.array(list(np.ndindex(*[n] * m)))
    x, y = states[:, None], states[None]
    own, table = rng.normal(size=(horizon, n)), rng.normal(size=(n,) * min(m, 2))
    pair = rng.permutation(m)[:2]
    rewards = [StateReward(own), TableReward(pair, table), QuorumReward(0, 1.5, times=[-1])]
    paid = np.zeros((horizon, len(states), len(states)))
    paid += own[:, y].sum(axis=-1) + table[tuple(states[:, pair].T)]
    paid[-1] += 1.5 * ((states == 0).sum(axis=1) >= 2)
    if rng.random() < 0.5:
        moves = rng.normal(size=(horizon, n, n))
        moves[rng.random(moves.shape) < 0.04 * forbid] = -np.inf
        rewards.append(MoveReward(moves))
        paid += moves[:, x, y].sum(axis=-1)
    if forbid and rng.random() < 0.3:
        when = int(rng.integers(horizon))
        rewards.append(Forbidden([n - 1], times=[when + 1]))
        paid[when, :, (states == n - 1).any(axis=1)] = -np.inf
    if forbid and m > 1 and rng.random() < 0.7:
        swaps, who = rng.random() < 0.8, rng.permutation(m)[: rng.integers(2, m + 2)]
        rewards.append(NoCollisions(swaps, agents=who))
        for a, b in itertools.combinations(who, 2):
            swapped = (y[..., a] == x[..., b]) & (y[..., b] == x[..., a])
            paid[:, (y[..., a] == y[..., b]) | (swaps & swapped)] = -np.inf
    starts = rng.permutation(n)[:m]
    return Tables(
        Problem(matrices, starts, horizon, rewards, uncontrolled=by_chance), matrices, paid
    )


def walk(shape, walls=()):
    """The uniform random walk on a grid, as a matrix."""
    cells = list(np.ndindex(*shape))
    near = np.array(
        [
            [a == b or ((b[0] - a[0], b[1] - a[1]) in STEPS and b not in walls) for b in cells]
            for a in cells
        ]
    )
    return near / near.sum(axis=1, keepdims=True)


def hunt_tables(game):
    """A hunt whose stags wander, and which of them are caught in each joint state."""
    cells, m = np.array(list(np.ndindex(*game.shape))), len(game.hunters)
    states = np.array(list(np.ndindex(*[len(cells)] * game.n_agents)))
    heads = (states[:, m:, None] == states[:, None, :m]).sum(axis=2)
    caught = heads >= game.quorum
    paid = game.stag_reward * (caught * (heads if game.stag_pays == "each" else 1)).sum(axis=1)
    paid += game.hare_reward * heads_on(game.hares, cells[states[:, :m]]).sum(axis=1)
    rewards = np.zeros((game.horizon, len(states), len(states)))
    rewards[0 if game.cost == "path" else -1 :] = paid
    return Tables(game, [walk(game.shape, game.walls)] * game.n_agents, rewards), caught

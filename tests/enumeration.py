"""Brute-force answers from the definitions alone, and random small inputs to ask them about."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from inference import FactorGraph
from klcontrol import (
    Forbidden,
    MoveReward,
    NoCollisions,
    Problem,
    QuorumReward,
    StagHunt,
    StateReward,
    TableReward,
)

STEPS = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]
seeds = st.integers(0, 2**32 - 1)
lams = st.sampled_from([0.001, 0.1, 0.7, 5.0])


def random_graph(seed, tree=False):
    """A graph of dense and sparse factors, some with zeros, and its log weight per assignment."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 5, rng.integers(1, 8)).tolist()
    graph, joint = FactorGraph(dict(enumerate(sizes))), np.zeros(sizes)
    everything = np.indices(sizes)
    if tree:
        scopes = [[v] for v in range(len(sizes))]
        scopes += [rng.permutation([v, rng.integers(v)]).tolist() for v in range(1, len(sizes))]
    else:
        arities = rng.integers(0, 5, rng.integers(0, 10))
        scopes = [rng.permutation(len(sizes))[:arity].tolist() for arity in arities]
    for scope in scopes:
        table = np.array(rng.normal(size=[sizes[v] for v in scope]) * rng.choice([1, 1, 2000]))
        if scope:
            table[rng.random(table.shape) < rng.choice([0, 0.1, 0.3])] = -np.inf
        if scope and rng.random() < 0.5:
            entries = rng.permutation(np.argwhere(table > -np.inf))
            graph.add_factor(scope, table[tuple(entries.T)], log=True, entries=entries)
        else:
            graph.add_factor(scope, table, log=True)
        joint += table[tuple(everything[v] for v in scope)]
    return graph, joint


def random_game(seed, hunters=None):
    rng = np.random.default_rng(seed)
    hunters = hunters or int(rng.integers(1, 4))
    shape = (int(rng.integers(1, 4)), int(rng.integers(2, 5))) if hunters < 5 else (1, 3)
    cells = rng.permutation(list(np.ndindex(shape))).tolist()
    walls = [cells.pop() for _ in range(rng.integers(0, len(cells) // 3 + 1))]
    starts = [cells[k] for k in rng.integers(len(cells), size=hunters)]
    stags, hares = int(rng.integers(0, 3)), int(rng.integers(0, 3))
    return StagHunt(
        shape,
        int(rng.integers(1, {1: 5, 2: 4}.get(hunters, 3))),
        starts,
        hares=cells[stags : stags + hares],
        stags=cells[:stags],
        walls=walls,
        cost=str(rng.choice(["end", "path"])),
        hare_reward=float(rng.choice([1, 0.7])),
        stag_reward=float(rng.choice([3, 2, 4.1])),
        stag_pays=str(rng.choice(["team", "each"])),
        quorum=int(rng.choice([1, 2, 2, 3])),
    )


@dataclass
class Enumerated:
    """Every trajectory that q allows: positions (path, T+1, M, ...), moves, log q and reward."""

    paths: np.ndarray
    moves: np.ndarray
    log_q: np.ndarray
    reward: np.ndarray
    blocked: np.ndarray = None  # (path, T, M, move), in a stag hunt

    def log_z(self, lam):
        return logsumexp(self.log_q + self.reward / lam)

    def log_optimal(self, lam):
        return self.log_q + self.reward / lam - self.log_z(lam)

    def log_policy(self, policy):
        """Log-probability of each path under a callable, in either form."""
        total, hunters = np.zeros(len(self.paths)), self.paths.shape[2]
        for t in range(self.moves.shape[1]):
            table = np.asarray(policy(t, self.paths[:, t]), float)
            counts = np.arange(table.shape[-1] if table.ndim == 3 else self.n_moves(table))
            counts = counts == self.moves[:, t, :, None]
            if self.blocked is not None:
                counts = counts | (self.blocked[:, t] & (self.moves[:, t, :, None] == 0))
            if table.ndim == 3:
                chance = (table * counts).sum(axis=2).prod(axis=1)
            else:
                for hunter in range(hunters):
                    table = table.reshape(len(table), counts.shape[2], -1)
                    table = (table * counts[:, hunter, :, None]).sum(axis=1)
                chance = table[:, 0]
            with np.errstate(divide="ignore"):
                total += np.log(chance)
        return total

    def n_moves(self, joint_table):
        return round(joint_table.shape[1] ** (1 / self.paths.shape[2]))


def divergence(log_p, log_other):
    possible = log_p > -np.inf
    if (log_other[possible] == -np.inf).any():
        return np.inf
    return np.exp(log_p[possible]) @ (log_p[possible] - log_other[possible])


def _product(starts, horizon, options):
    """Paths, moves and log q, where ``options(agent, position)`` lists (move, next, chance)."""
    own = []
    for agent, start in enumerate(starts):
        walks = [([start], [], 0.0)]
        for _ in range(horizon):
            walks = [
                ([*path, to], [*moves, move], log_q + np.log(chance))
                for path, moves, log_q in walks
                for move, to, chance in options(agent, path[-1])
            ]
        own.append([np.array(column) for column in zip(*walks, strict=True)])
    picks = np.indices([len(walks[0]) for walks in own]).reshape(len(own), -1)
    columns = [[walks[k][pick] for walks, pick in zip(own, picks, strict=True)] for k in range(3)]
    return np.stack(columns[0], axis=2), np.stack(columns[1], axis=2), sum(columns[2])


def heads_on(cells, positions):
    """Hunters on each of the cells, (..., cell), for positions (..., hunter, 2)."""
    cells = np.array(cells, int).reshape(-1, 2)
    return (positions[..., None, :] == cells).all(axis=-1).sum(axis=-2)


def state_reward(game, positions):
    heads = heads_on(game.stags, positions)
    paid = (heads >= game.quorum) * (heads if game.stag_pays == "each" else 1)
    hares = heads_on(game.hares, positions).sum(axis=-1)
    return game.hare_reward * hares + game.stag_reward * paid.sum(axis=-1)


def caught(game, positions):
    return heads_on(game.stags, positions) >= game.quorum


def enumerate_game(game):
    free = set(np.ndindex(game.shape)) - set(game.walls)

    def options(agent, cell):
        near = [(move, (cell[0] + r, cell[1] + c)) for move, (r, c) in enumerate(STEPS)]
        legal = [(move, to) for move, to in near if to in free]
        return [(move, to, 1 / len(legal)) for move, to in legal]

    paths, moves, log_q = _product(game.hunters, game.horizon, options)
    rewards = state_reward(game, paths[:, 1:] if game.cost == "path" else paths[:, -1:])
    blocked = heads_on(sorted(free), (paths[:, :-1, :, None] + np.array(STEPS))[..., None, :])
    return Enumerated(paths, moves, log_q, rewards.sum(axis=1), blocked.sum(axis=-1) == 0)


def collides(paths, agents, times, swaps):
    """Whether two of the agents meet, or pass through each other, on each path (path, T+1, M)."""
    found = np.zeros(len(paths), bool)
    for t, (a, b) in itertools.product(times, itertools.combinations(agents, 2)):
        now, before = paths[:, t].T, paths[:, t - 1].T
        found |= (now[a] == now[b]) | (swaps & (now[a] == before[b]) & (now[b] == before[a]))
    return found


def random_problem(seed, forbid=True, moves=False):
    """A general problem with every kind of reward on states, and its enumeration.

    With ``moves``, it has a ``MoveReward`` or ``NoCollisions`` too, or several.
    """
    rng = np.random.default_rng(seed)
    agents, states = int(rng.integers(1, 4)), int(rng.integers(2, 5))
    if moves:  # mostly several agents, with room to pass each other
        agents = int(rng.choice([1, 2, 2, 3, 3, 4]))
        states = int(rng.integers(max(agents, 2), 6))
    horizon = int(rng.integers(1, 4 if agents < 3 else 3))
    matrices = rng.random((agents, states, states)) * (rng.random((agents, states, states)) < 0.7)
    matrices[:, np.arange(states), rng.integers(states, size=states)] += 0.2
    matrices /= matrices.sum(axis=2, keepdims=True)
    starts = rng.integers(states, size=agents).tolist()

    def options(agent, state):
        row = matrices[agent, state]
        return [(move, to, row[to]) for move, to in enumerate(np.flatnonzero(row))]

    def some(values):
        return rng.permutation(values)[: rng.integers(1, len(values) + 1)].tolist()

    paths, taken, log_q = _product(starts, horizon, options)
    rewards, total = [], np.zeros(len(paths))
    kinds = rng.integers(4 if forbid else 3, size=rng.integers(0, 3 if moves else 6)).tolist()
    if moves:
        kinds += rng.integers(4, 6 if forbid and agents > 1 else 5, rng.integers(1, 4)).tolist()
    for kind in kinds:
        who, when = some(range(agents)), some(range(1, horizon + 1))
        there = paths[:, when][:, :, who]
        if kind == 0:
            values = rng.normal(size=(len(when), states))
            rewards.append(StateReward(values, agents=who, times=when))
            total += values[np.arange(len(when))[:, None], there].sum(axis=(1, 2))
        elif kind == 1:
            state, quorum, each = rng.integers(2), rng.integers(1, 3), rng.random() < 0.5
            values = rng.normal(size=len(when)) * 3
            rewards.append(
                QuorumReward(state, values, quorum=quorum, each=each, agents=who, times=when)
            )
            heads = (there == state).sum(axis=2)
            total += ((heads >= quorum) * (heads if each else 1)) @ values
        elif kind == 2:
            table = rng.normal(size=[states] * len(who))
            table[rng.random(table.shape) < 0.1 * forbid] = -np.inf
            rewards.append(TableReward(who, table, times=when))
            total += table[tuple(np.moveaxis(there, 2, 0))].sum(axis=1)
        elif kind == 4:
            matrix = rng.normal(size=(len(when), states, states))
            matrix *= rng.random(matrix.shape) < 0.7
            matrix[rng.random(matrix.shape) < 0.1 * forbid] = -np.inf
            rewards.append(MoveReward(matrix, agents=who, times=when))
            sources = paths[:, np.subtract(when, 1)][:, :, who]
            total += matrix[np.arange(len(when))[:, None], sources, there].sum(axis=(1, 2))
        elif kind == 5:
            who, swaps = who if len(who) > 1 else list(range(agents)), rng.random() < 0.7
            rewards.append(NoCollisions(swaps, agents=who, times=when))
            total[collides(paths, who, when, swaps)] = -np.inf
        else:
            rewards.append(Forbidden([states - 1], agents=who, times=when))
            total[(there == states - 1).any(axis=(1, 2))] = -np.inf
    return Problem(list(matrices), starts, horizon, rewards), Enumerated(paths, taken, log_q, total)


def random_policy(seed, game, joint=False, kind="soft"):
    """A callable that depends on the time and on the joint state."""
    rng, hunters = np.random.default_rng(seed), game.n_agents
    shape = (5**hunters,) if joint else (hunters, 5)
    tables = rng.dirichlet(np.ones(shape[-1]), (game.horizon, 7, *shape[:-1]))
    if kind == "deterministic":
        tables = (tables == tables.max(axis=-1, keepdims=True)).astype(float)
    mixer = rng.integers(1, 7, (hunters, 2))
    return lambda t, positions: tables[t, (positions * mixer).sum(axis=(1, 2)) % 7]


def greedy_path(everything, log_p):
    """The path of most probable joint moves, under a distribution over the enumerated paths."""
    rows, (_, horizon, hunters) = np.arange(len(log_p)), everything.moves.shape
    for t in range(horizon):
        numbers = np.ravel_multi_index(everything.moves[rows, t].T, [5] * hunters)
        _, which = np.unique(numbers, return_inverse=True)
        mass = np.full(which.max() + 1, -np.inf)
        np.logaddexp.at(mass, which, log_p[rows])
        rows = rows[which == np.flatnonzero(mass >= mass.max() - 1e-9)[0]]
    return everything.paths[rows[0]]


def greedy_label(game, everything, log_p):
    """The regime of that path."""
    states = greedy_path(everything, log_p)[1:]
    best = states[state_reward(game, states).round(9).argmax()]
    if caught(game, best).any():
        return "payoff"
    return "risk" if heads_on(game.hares, best).any() else "none"


# log Z of the presets, from a separate implementation.
REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())

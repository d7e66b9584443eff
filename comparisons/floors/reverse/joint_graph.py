"""The joint states and moves of all steps as one graph, for policies that are scored many times.

A *node* is a joint state at a time before T. Nodes with one *row* of a policy's table must move
alike. With d for a node's chance, minus the cost in nats is J = V(start), and

    V(x) = Σ_a p(a|x) A(x, a),   A(x, a) = log q(a|x) + r/λ + V(x′) − log p(a|x),
    ∂J/∂logit(row, a) = p(a|row) Σ_{x in row} d(x) (A(x, a) − V(x)).
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, row_keys
from inference.support.compiled import kernel
from klcontrol.model.joint_states import joint_move_rewards, joint_sums
from klcontrol.policies.protocol import Policy, own_moves
from klcontrol.solvers.exact.policy import OptimalPolicy

BYTES_PER_TERM = 120
_LEAST_CHANCE = 1e-200  # so that a row that is never visited still learns its best moves


def joint_moves(optimum: OptimalPolicy, t: int, states: Ints) -> tuple[Ints, Floats]:
    """Each joint move's next state, as a number; and log q + what the move itself pays over λ."""
    steps, log_passive = optimum.space.moves(t, states)
    gains = joint_sums(log_passive)
    if (problem := optimum.problem).payoffs.on_moves:
        targets = problem.passive.moves(states)[0]
        gains = gains + joint_move_rewards(problem, t + 1, states, targets) / optimum.lam
    return joint_sums(steps), gains


def joint_log_moves(policy: Policy, t: int, states: Ints) -> Floats:
    """Any policy's log-probabilities of the joint moves."""
    table = policy.log_moves(t, states)
    return joint_sums(table) if policy.independent else table


class Slopes(NamedTuple):
    """J; and for each row, Σ d (A − V) of each joint move, and Σ d."""

    value: float
    advantages: Floats
    visits: Floats


class JointGraph:
    """The nodes that q can reach. If ``pooled``, agents that swap states leave a node as it is.

    Attributes
    ----------
    layers
        The joint states of each time. Nodes are numbered in this order.
    forbidden
        The moves, (node, joint move), that q allows and the rewards do not.
    """

    def __init__(self, optimum: OptimalPolicy, *, pooled: bool = False) -> None:
        problem, space = optimum.problem, optimum.space
        states, self.layers, parts, count = problem.starts[None], [], [], 0
        self._pooled = pooled
        for t in range(problem.horizon):
            targets, gains = joint_moves(optimum, t, states)
            legal = joint_sums(problem.passive.log_moves(states)) > -np.inf
            paid = optimum.plans.joint.transitions.rewards.on_arrival(t + 1)
            if pooled:  # a row lists its moves for the agents in the order of their states
                places = problem.n_moves ** (problem.n_agents - 1 - states.argsort(axis=1))
                order = places @ own_moves(problem, np.arange(optimum.table_width)).T
                at = np.arange(len(states))[:, None], order
                states, targets, gains, legal = np.sort(states), targets[at], gains[at], legal[at]
            self.layers.append(states)
            count, onward = count + len(states), np.full(len(paid), -1)
            if t + 1 < problem.horizon:
                reached = np.flatnonzero(np.bincount(targets[legal]))
                states, nodes = self._distinct(space.states(t + 1, reached))
                onward[reached] = count + nodes
            parts.append((onward[targets], gains + paid[targets] / optimum.lam, legal))
        self._targets, self._gains, legal = map(np.concatenate, zip(*parts, strict=True))
        self.forbidden: Bools = legal & (self._gains == -np.inf)
        self._gains[~legal] = 0.0

    def _distinct(self, states: Ints) -> tuple[Ints, Ints]:
        keys = row_keys(np.sort(states, axis=1) if self._pooled else states)
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return states[first], which

    def timeless_rows(self) -> tuple[Ints, Ints]:
        """The distinct joint states, and which of them each node is."""
        return self._distinct(np.concatenate(self.layers))

    def fine(self, nats: float) -> None:
        """Set what a forbidden move costs."""
        self._gains[self.forbidden] = -nats

    def slopes(self, rows: Ints, log_moves: Floats) -> Slopes:
        """Score the policy that follows ``log_moves[rows[node]]``."""
        advantages, visits = np.zeros(log_moves.shape), np.zeros(len(log_moves))
        policy = rows, log_moves, np.exp(log_moves)
        value = _passes(self._targets, self._gains, policy, advantages, visits)
        return Slopes(value, advantages, visits)

    def flows(self, policy: Policy) -> Floats:
        """How often a policy makes each move, (node, joint move); with a trace in every node."""
        table = np.concatenate([joint_log_moves(policy, *own) for own in enumerate(self.layers)])
        visits = self.slopes(np.arange(len(table)), table).visits
        return np.asarray(np.exp(table) * visits[:, None])


@kernel
def _passes(
    targets: Ints,
    gains: Floats,
    policy: tuple[Ints, Floats, Floats],
    advantages: Floats,
    visits: Floats,
) -> float:
    rows, log_p, p = policy
    # The last entry, which is number -1, stands for every state at the horizon.
    chances, values = np.zeros(len(rows) + 1), np.zeros(len(rows) + 1)
    chances[0], worth = 1.0, np.empty(targets.shape[1])
    for node in range(len(rows)):
        for a in range(len(worth)):
            chances[targets[node, a]] += chances[node] * p[rows[node], a]
    for node in range(len(rows) - 1, -1, -1):
        row, chance, value = rows[node], max(chances[node], _LEAST_CHANCE), 0.0
        for a in range(len(worth)):
            made = log_p[row, a] > -np.inf
            worth[a] = gains[node, a] + values[targets[node, a]] - log_p[row, a] if made else 0.0
            value += p[row, a] * worth[a]
        values[node], visits[row] = value, visits[row] + chance
        for a in range(len(worth)):
            advantages[row, a] += chance * (worth[a] - value)
    return float(values[0])

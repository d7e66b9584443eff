"""The maximum-likelihood fit of a softmax class of policies to p*'s moves."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from comparisons.floors.softmax_fit import Choices, differences, fit_softmax, separate_choices
from comparisons.floors.visits import LOG_NEGLIGIBLE, Formations, check_size, visits
from inference.support.arrays import Bools, Floats, Ints, batches, offsets
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy, own_moves
from klcontrol.solvers.exact.policy import OptimalPolicy
from policy_gradient.features.base import checked_game, checked_vision
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.policy import LearnedPolicy

Features: TypeAlias = Callable[[int, Ints, Ints], Any]

_THESIS_VISION = 2  # cells in each direction, the default of train
_LARGEST_FEATURE = 1e120  # so that its square is a double


class FeaturePolicy(Policy):
    """The softmax of ``theta`` · a user's features, over the legal joint moves."""

    independent = False
    theta: Floats

    def __init__(self, problem: Problem, features: Features) -> None:
        self.problem, self.features = problem, features

    def table(self, t: int, states: Ints) -> Floats:
        """The features, (batch, joint move, F)."""
        problem, shown = self.problem, self.problem.to_positions
        moves = own_moves(problem, np.arange(self.table_width))
        arrivals = problem.passive.moves(states)[0][:, np.arange(problem.n_agents), moves]
        before = np.repeat(states, len(moves), axis=0)
        answer = self.features(t, shown(before), shown(arrivals.reshape(before.shape)))
        table = np.array(answer, np.float64)  # a copy: the function may reuse its array
        if (
            table.ndim != 2
            or not table.size
            or len(table) != len(before)
            or not (abs(table) <= _LARGEST_FEATURE).all()
        ):
            raise ValueError(
                f"at t={t}, features must be finite numbers of shape ({len(before)}, F), within "
                f"±{_LARGEST_FEATURE:g}; got shape {table.shape}"
            )
        return table.reshape(len(states), len(moves), -1)

    def legal(self, states: Ints) -> Bools:
        """Which joint moves q allows, (batch, joint move)."""
        return joint_sums(self.problem.passive.log_moves(states)) > -np.inf

    def log_moves(self, t: int, states: Ints) -> Floats:
        logits = np.empty((len(states), self.table_width))
        for rows in batches(len(states), self.table_width * len(self.theta)):
            table, legal = self.table(t, states[rows]), self.legal(states[rows])
            # What the moves share cancels, and would swamp the rest under a large θ.
            likeliest = np.where(legal, table @ self.theta, -np.inf).argmax(axis=1)
            usual = table[np.arange(len(table)), likeliest, None]
            logits[rows] = np.where(legal, differences(table, usual) @ self.theta, -np.inf)
        return log_softmax(logits)


def fit_features(optimum: OptimalPolicy, features: Features) -> Policy:
    """Fit the softmax of ``features(t, positions, next_positions)``."""
    policy, parts = FeaturePolicy(optimum.problem, features), []
    first = policy.table(0, optimum.problem.starts[None])
    count = sum(len(states) for _, states, _ in visits(optimum, LOG_NEGLIGIBLE))
    check_size(optimum, count * first.size)
    for t, states, log_chances in visits(optimum, LOG_NEGLIGIBLE):
        table = policy.table(t, states)
        if table.shape[2] != first.shape[2]:
            raise ValueError(
                f"there are {first.shape[2]} features at t=0 and {table.shape[2]} at t={t}; "
                "their number must not change"
            )
        flows = np.exp(optimum.log_moves(t, states) + log_chances[:, None])
        parts.append((table, flows, policy.legal(states)))
    policy.theta = fit_softmax(separate_choices(*map(np.concatenate, zip(*parts, strict=True))))
    return policy


def fit_centralized(optimum: OptimalPolicy) -> Policy:
    """Fit the features of centralized ``reinforce`` and ``ce``: those of the next formation."""
    game = checked_game(optimum.problem)
    features = GridFeatures(game, checked_vision(_THESIS_VISION))
    formations, width = Formations(optimum, game.horizon), optimum.table_width
    left, count = formations.visited(), len(formations.states)
    check_size(optimum, len(left) * width + count * features.size)
    counts, totals = np.zeros(count), np.zeros(len(left))
    arrivals = np.empty((len(left), width), np.int64)  # -1 for a blocked move
    for t, labels, examples, chances in formations.visits():
        groups, onward = np.searchsorted(left, labels), formations.labels(t + 1)
        for rows in batches(len(examples), width):
            places, log_passive = formations.moves(t, examples[rows])
            reached = onward[places]
            flows = np.exp(optimum.log_moves(t, examples[rows]))
            flows *= chances[rows, None]
            counts += np.bincount(reached.ravel(), flows.ravel(), count)
            if (new := totals[groups[rows]] == 0).any():
                legal = joint_sums(log_passive[new]) > -np.inf
                arrivals[groups[rows][new]] = np.where(legal, reached[new], -1)
            totals[groups[rows]] += flows.sum(axis=1)
    legal, used = arrivals >= 0, np.zeros(count, np.bool_)
    used[outcomes := arrivals[legal]] = True
    table, counts = features.dense(formations.states[used]), counts[used]
    table, starts = differences(table, table[counts.argmax()]), offsets(legal.sum(axis=1))
    choices = Choices(table, counts, totals, starts, (used.cumsum() - 1)[outcomes])
    return LearnedPolicy(features, fit_softmax(choices))


def fit_distributed(optimum: OptimalPolicy) -> Policy:
    """Fit the features of distributed ``reinforce`` and ``ce`` to each hunter's own moves."""
    game = checked_game(optimum.problem)
    features = WindowFeatures(game, checked_vision(_THESIS_VISION))
    formations = Formations(optimum, game.horizon - 1)
    left = formations.visited()
    counts = np.zeros((len(left), game.n_agents, game.n_moves))
    check_size(optimum, counts.size * features.size)
    for t, labels, examples, chances in formations.visits():
        for rows in batches(len(examples), optimum.table_width):
            states = examples[rows]
            flows = np.exp(optimum.move_marginals(t, states)) * chances[rows, None, None]
            in_order = np.take_along_axis(flows, states.argsort(axis=1)[..., None], axis=1)
            counts[np.searchsorted(left, labels[rows])] += in_order
    states = formations.states[left]
    choices = separate_choices(
        features.dense(states), counts, game.passive.log_moves(states) > -np.inf
    )
    return LearnedPolicy(features, fit_softmax(choices))

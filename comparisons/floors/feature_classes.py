"""The maximum-likelihood fit of a softmax class of policies to p*'s moves.

The thesis's features ignore the time and the hunters' numbers, and p* treats all hunters alike. So
their fits pool the visits to a *formation*: a joint state, at any time and in any order of the
hunters. With four hunters that is a twentieth of the states of one step.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from comparisons.floors.softmax_fit import Choices, differences, fit_softmax, separate_choices
from inference.support.arrays import Bools, Floats, Ints, batches, offsets
from inference.support.errors import TooLargeError
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.stag_hunt.game import StagHunt
from policy_gradient.features.base import checked_vision
from policy_gradient.features.thesis import GridFeatures, WindowFeatures
from policy_gradient.policy import LearnedPolicy

Features: TypeAlias = Callable[[int, Ints, Ints], Any]

MAX_FEATURE_ENTRIES = 5e7
_BYTES_PER_ENTRY = 56
_VISITED = -60.0  # states that p* visits more rarely add nothing to the likelihood
_THESIS_VISION = 2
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
        moves = np.indices([problem.n_moves] * problem.n_agents).reshape(problem.n_agents, -1).T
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
    policy, joint = FeaturePolicy(optimum.problem, features), optimum.shared.joint
    visited = [np.flatnonzero(log_visits > _VISITED) for log_visits in optimum.log_occupancy]
    first = policy.table(0, optimum.problem.starts[None])
    _check_size(optimum, sum(map(len, visited)) * first.size)
    parts = []
    for t, numbers in enumerate(visited):
        states = joint.states(t, numbers)
        table = policy.table(t, states)
        if table.shape[2] != first.shape[2]:
            raise ValueError(
                f"there are {first.shape[2]} features at t=0 and {table.shape[2]} at t={t}; "
                "their number must not change"
            )
        flows = np.exp(optimum.log_moves(t, states) + optimum.log_occupancy[t][numbers, None])
        parts.append((table, flows, policy.legal(states)))
    policy.theta = fit_softmax(separate_choices(*map(np.concatenate, zip(*parts, strict=True))))
    return policy


def fit_centralized(optimum: OptimalPolicy, game: StagHunt) -> Policy:
    """Fit the features of centralized ``reinforce`` and ``ce``: those of the next formation."""
    features, joint = GridFeatures(game, checked_vision(_THESIS_VISION)), optimum.shared.joint
    formations, width = _Formations(optimum, game.horizon), optimum.table_width
    left, count = formations.visited(), len(formations.states)
    _check_size(optimum, len(left) * width + count * features.size)
    counts, totals = np.zeros(count), np.zeros(len(left))
    arrivals = np.empty((len(left), width), np.int64)  # -1 for a blocked move
    for t, labels, numbers, visits in formations.visits():
        groups, onward = np.searchsorted(left, labels), formations.labels(t + 1)
        for rows in batches(len(numbers), width):
            steps, log_passive = joint.moves(t, numbers[rows])
            reached = onward[joint_sums(steps)]
            flows = np.exp(optimum.log_moves(t, joint.states(t, numbers[rows])))
            flows *= visits[rows, None]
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


def fit_distributed(optimum: OptimalPolicy, game: StagHunt) -> Policy:
    """Fit the features of distributed ``reinforce`` and ``ce`` to each hunter's own moves."""
    features, joint = WindowFeatures(game, checked_vision(_THESIS_VISION)), optimum.shared.joint
    formations = _Formations(optimum, game.horizon - 1)
    left = formations.visited()
    counts = np.zeros((len(left), game.n_agents, game.n_moves))
    _check_size(optimum, counts.size * features.size)
    for t, labels, numbers, visits in formations.visits():
        for rows in batches(len(numbers), optimum.table_width):
            states = joint.states(t, numbers[rows])
            flows = np.exp(optimum.move_marginals(t, states)) * visits[rows, None, None]
            in_order = np.take_along_axis(flows, states.argsort(axis=1)[..., None], axis=1)
            counts[np.searchsorted(left, labels[rows])] += in_order
    states = formations.states[left]
    choices = separate_choices(
        features.dense(states), counts, game.passive.log_moves(states) > -np.inf
    )
    return LearnedPolicy(features, fit_softmax(choices))


class _Formations:
    """The formations up to time ``last``, labelled from 0. ``states`` has each one, sorted."""

    def __init__(self, optimum: OptimalPolicy, last: int) -> None:
        self._optimum, self._joint, self._last = optimum, optimum.shared.joint, last
        _check_size(optimum, 2 * self._joint.counts[last])  # states and labels
        # Hunters can wait, so the joint states of the last time include all earlier ones.
        states = np.sort(self._every_state(last), axis=1)
        self._labels = np.zeros(len(states), np.int64)
        for cells in states.T:
            keys = self._labels * (cells.max() + 1) + cells
            self._labels = np.unique(keys, return_inverse=True)[1]
        self.states = np.empty((self._labels.max() + 1, states.shape[1]), np.int64)
        self.states[self._labels] = states

    def _every_state(self, t: int) -> Ints:
        return self._joint.states(t, np.arange(int(self._joint.counts[t])))

    def labels(self, t: int) -> Ints:
        """The formation of each joint state at time ``t``."""
        if self._joint.counts[t] == len(self._labels):
            return self._labels
        return self._labels[self._joint.numbers(self._last, self._every_state(t))]

    def visits(self) -> Iterator[tuple[int, Ints, Ints, Floats]]:
        """Each time, the formations that p* is in, a joint state for each, and their chances."""
        for t, log_visits in enumerate(self._optimum.log_occupancy):
            numbers = np.flatnonzero(log_visits > _VISITED)
            labels, examples = self.labels(t)[numbers], np.empty(len(self.states), np.int64)
            examples[labels] = numbers
            chances = np.bincount(labels, np.exp(log_visits[numbers])).astype(np.float64)
            seen = np.flatnonzero(chances)
            yield t, seen, examples[seen], chances[seen]

    def visited(self) -> Ints:
        """The formations from which p* ever moves, in order."""
        seen = np.zeros(len(self.states), np.bool_)
        for _, labels, _, _ in self.visits():
            seen[labels] = True
        return np.flatnonzero(seen)


def _check_size(optimum: OptimalPolicy, entries: float) -> None:
    advice = "use a smaller game or fewer features"
    if entries > MAX_FEATURE_ENTRIES:
        raise TooLargeError(
            f"fitting these features takes a table of {entries:.2g} numbers, and the limit is "
            f"{MAX_FEATURE_ENTRIES:.0g}; {advice}"
        )
    optimum.limits.check(_BYTES_PER_ENTRY * entries, "fitting these features", advice)

"""The softmax classes of policies, and their maximum-likelihood fits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from comparisons.floors.softmax_fit import Choices, differences, fit_softmax, separate_choices
from comparisons.floors.visits import LOG_NEGLIGIBLE, Formations, check_size, visits
from inference.support.arrays import Bools, Floats, Ints, batches, offsets
from inference.support.errors import TooLargeError
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy, own_moves
from klcontrol.solvers.exact.policy import OptimalPolicy
from policy_gradient.features.actions import actions_in, distinct_rows
from policy_gradient.features.base import (
    MAX_CENTRALIZED_HUNTERS,
    FeatureSet,
    checked_game,
    checked_vision,
)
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


class SoftmaxClass(ABC):
    """The policies in which each *controller* draws a legal action by the softmax of θ · features.

    Attributes
    ----------
    independent
        Whether each agent is a controller, or one chooses the joint move.
    pooled
        Whether the features ignore the time and the agents' numbers.
    size
        The number of features, F.
    """

    problem: Problem
    independent: bool
    pooled: bool
    size: int

    @abstractmethod
    def actions(self, t: int, states: Ints) -> tuple[Floats, Bools]:
        """The features (batch, controller, action, F), and which actions are legal."""

    @abstractmethod
    def policy(self, theta: Floats) -> Policy:
        """The policy with these weights."""

    @abstractmethod
    def fit(self, optimum: OptimalPolicy) -> Floats:
        """The θ of least forward KL."""

    @property
    def n_actions(self) -> float:
        """Those of all controllers in one joint state."""
        n_moves, n_agents = float(self.problem.n_moves), self.problem.n_agents
        return n_moves * n_agents if self.independent else n_moves ** min(n_agents, 32)

    @property
    def entries(self) -> float:
        """How many numbers the features of one joint state are."""
        return self.size * self.n_actions

    def imitate(self, paths: Ints, blur: float) -> Floats:
        """The likeliest θ for these paths, with a share ``blur`` of each choice spread evenly."""
        problem, parts = self.problem, []
        moves = problem.passive.moves_between(paths[:, :-1], paths[:, 1:])[0]
        if not self.independent:
            moves = (moves @ problem.n_moves ** np.arange(problem.n_agents)[::-1])[..., None]
        for t in range(problem.horizon):
            first, which = distinct_rows(np.ascontiguousarray(paths[:, t]))
            table, legal = self.actions(t, paths[first, t])
            counts = np.zeros(legal.shape)
            np.add.at(counts, (which[:, None], np.arange(legal.shape[1]), moves[:, t]), 1.0)
            even = legal * (counts.sum(axis=2) / legal.sum(axis=2))[..., None]
            parts.append((table, (counts + blur * (even - counts)) / len(paths), legal))
        return fit_softmax(separate_choices(*map(np.concatenate, zip(*parts, strict=True))))


class OwnFeatures(SoftmaxClass):
    """A user's ``features(t, positions, next_positions)`` of the joint moves."""

    independent = pooled = False

    def __init__(self, problem: Problem, features: Features) -> None:
        self.problem, self._reader = problem, FeaturePolicy(problem, features)

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return int(self._reader.table(0, self.problem.starts[None]).shape[2])

    def actions(self, t: int, states: Ints) -> tuple[Floats, Bools]:
        if (table := self._reader.table(t, states)).shape[2] != self.size:
            raise ValueError(
                f"there are {self.size} features at t=0 and {table.shape[2]} at t={t}; "
                "their number must not change"
            )
        return table[:, None], self._reader.legal(states)[:, None]

    def policy(self, theta: Floats) -> Policy:
        policy = FeaturePolicy(self.problem, self._reader.features)
        policy.theta = theta
        return policy

    def fit(self, optimum: OptimalPolicy) -> Floats:
        count = sum(len(states) for _, states, _ in visits(optimum, LOG_NEGLIGIBLE))
        check_size(optimum, count * self.entries)
        parts = []
        for t, states, log_chances in visits(optimum, LOG_NEGLIGIBLE):
            table, legal = self.actions(t, states)
            parts.append(
                (table, np.exp(optimum.log_moves(t, states) + log_chances[:, None]), legal)
            )
        return fit_softmax(separate_choices(*map(np.concatenate, zip(*parts, strict=True))))


class _ThesisFeatures(SoftmaxClass):
    pooled = True
    _kind: type[FeatureSet]

    def __init__(self, problem: Problem) -> None:
        self._features = self._kind(checked_game(problem), checked_vision(_THESIS_VISION))
        self.problem, self.size = problem, self._features.size

    @cached_property
    def _vectors(self) -> Floats:
        """The features of each term."""
        return np.stack([self._features.expand(unit) for unit in np.eye(self.size)], axis=1)

    def actions(self, t: int, states: Ints) -> tuple[Floats, Bools]:
        log_q, terms = actions_in(self._features, t, np.array(states, np.int64, order="C"))
        table = terms.matrix(len(self._vectors)) @ self._vectors
        return table.reshape(*log_q.shape, -1), log_q > -np.inf

    def policy(self, theta: Floats) -> Policy:
        return LearnedPolicy(self._features, theta)


class Centralized(_ThesisFeatures):
    """The features of centralized ``reinforce`` and ``ce``: those of the next formation."""

    independent, _kind = False, GridFeatures

    def __init__(self, problem: Problem) -> None:
        if (n := checked_game(problem).n_agents) > MAX_CENTRALIZED_HUNTERS:
            raise TooLargeError(
                f"the class 'centralized' weighs all 5^{n} joint moves, and takes "
                f"{MAX_CENTRALIZED_HUNTERS} hunters at most; use another class"
            )
        super().__init__(problem)

    def fit(self, optimum: OptimalPolicy) -> Floats:
        game, features = self.problem, self._features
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
        return fit_softmax(choices)


class Distributed(_ThesisFeatures):
    """The features of distributed ``reinforce`` and ``ce``, of each hunter's own moves."""

    independent, _kind = True, WindowFeatures

    def fit(self, optimum: OptimalPolicy) -> Floats:
        game, features = self.problem, self._features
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
        return fit_softmax(choices)

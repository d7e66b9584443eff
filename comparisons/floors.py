"""Floors: the least forward KL that any policy of a class can reach.

KL(p*‖p) is a constant minus the log-likelihood of p*'s moves, so the best policy of a class is its
maximum-likelihood fit to them. A floor bounds the forward KL only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from comparisons.grading.by_states import joint_states_fit, score_by_states
from comparisons.grading.softmax_fit import fit_softmax
from comparisons.scoring import require_optimum
from inference.arrays import Floats, Ints, row_keys
from inference.display import Summarised
from inference.errors import TooLargeError, unknown
from inference.logspace import log_softmax
from inference.memory import check_memory
from inference.planning import Limits
from klcontrol.joint import joint_sums
from klcontrol.optimal import OptimalPolicy
from klcontrol.policy import Policy, batches
from klcontrol.problem import Problem
from klcontrol.stag_hunt import StagHunt

CLASSES = ("stationary", "independent", "centralized", "distributed")
MAX_FEATURE_ENTRIES = 5e7
_VISITED = -60.0  # states that p* visits more rarely add nothing to the likelihood


@dataclass(frozen=True, repr=False)
class Floor(Summarised):
    """The best policy of a class.

    Attributes
    ----------
    forward_kl
        No policy of the class has less.
    reverse_kl
        That of the same policy. Others of the class may have less.
    """

    policy_class: str
    forward_kl: float
    reverse_kl: float
    policy: Policy

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("policy_class", "forward_kl", "reverse_kl")}


class _Projection(Policy):
    def __init__(self, optimum: OptimalPolicy, independent: bool) -> None:
        self.problem, self.optimum, self.independent = optimum.problem, optimum, independent

    def _or_passive(self, states: Ints, table: Floats) -> Floats:
        """Where p* never goes there is nothing to fit, so the policy follows q."""
        unfitted = np.isneginf(table).all(axis=-1, keepdims=True)
        if not unfitted.any():
            return table
        log_passive = self.problem.log_passive(states)
        return np.where(
            unfitted, log_passive if self.independent else joint_sums(log_passive), table
        )


class _Independent(_Projection):
    """Each agent draws from its own marginal of p*'s joint move."""

    def log_moves(self, t: int, states: Ints) -> Floats:
        table = np.full((*states.shape, self.problem.n_moves), -np.inf)
        numbers = self.optimum.shared.joint.numbers(t, states)
        if (seen := (numbers >= 0) & (self.optimum.log_occupancy[t][numbers] > -np.inf)).any():
            table[seen] = self.optimum.move_marginals(t, states[seen])
        return self._or_passive(states, table)


class _Stationary(_Projection):
    """p*'s moves in a state, averaged over the times at which p* is there."""

    def __init__(self, optimum: OptimalPolicy) -> None:
        super().__init__(optimum, independent=False)
        joint, occupancy = optimum.shared.joint, optimum.log_occupancy
        visited = [np.flatnonzero(log_visits > -np.inf) for log_visits in occupancy]
        keys = [row_keys(joint.states(t, numbers)) for t, numbers in enumerate(visited)]
        self._keys = np.unique(np.concatenate(keys))
        size = 32.0 * len(self._keys) * self.table_width
        check_memory(size, "this floor", "use a smaller game", optimum.shared.plan.limits.memory)
        flows = np.full((len(self._keys), self.table_width), -np.inf)
        for t, numbers in enumerate(visited):
            for rows in batches(len(numbers), self.table_width):
                at = np.searchsorted(self._keys, keys[t][rows])
                moves = optimum.log_moves(t, joint.states(t, numbers[rows]))
                flows[at] = np.logaddexp(flows[at], occupancy[t][numbers[rows], None] + moves)
        self._table = log_softmax(flows)

    def log_moves(self, t: int, states: Ints) -> Floats:
        keys = row_keys(states)
        at = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        table = np.where((self._keys[at] == keys)[:, None], self._table[at], -np.inf)
        return self._or_passive(states, table)


# The features of every choice in each state: (batch, joint move, F), or (batch, agent, move, F).
_ChoiceFeatures = Callable[[int, Ints], Floats]


class _Linear(_Projection):
    """A softmax over the legal moves, of ``theta`` · features."""

    def __init__(
        self, optimum: OptimalPolicy, independent: bool, features: _ChoiceFeatures
    ) -> None:
        super().__init__(optimum, independent)
        self._features, joint = features, optimum.shared.joint
        visited = [np.flatnonzero(log_visits > _VISITED) for log_visits in optimum.log_occupancy]
        size = sum(map(len, visited)) * features(0, self.problem.starts[None]).size
        if size > MAX_FEATURE_ENTRIES:
            raise TooLargeError(
                f"fitting these features takes a table of {size:.2g} numbers, and the limit is "
                f"{MAX_FEATURE_ENTRIES:.0g}; use a smaller game or fewer features"
            )
        parts = []
        for t, numbers in enumerate(visited):
            states = joint.states(t, numbers)
            moves = (optimum.move_marginals if independent else optimum.log_moves)(t, states)
            flows = np.exp(moves.T + optimum.log_occupancy[t][numbers]).T
            parts.append((features(t, states), flows, self._legal(states)))
        self.theta = fit_softmax(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _legal(self, states: Ints) -> np.ndarray:
        log_passive = self.problem.log_passive(states)
        return np.asarray((log_passive if self.independent else joint_sums(log_passive)) > -np.inf)

    def log_moves(self, t: int, states: Ints) -> Floats:
        logits = self._features(t, states) @ self.theta
        return log_softmax(np.where(self._legal(states), logits, -np.inf))


def _of_joint_moves(
    problem: Problem, features: Callable[[int, Ints, Ints], Any]
) -> _ChoiceFeatures:
    """Lay features of transitions (t, states, next states) out by joint move."""
    moves = np.indices([problem.n_moves] * problem.n_agents).reshape(problem.n_agents, -1).T

    def laid_out(t: int, states: Ints) -> Floats:
        arrivals = problem.moves(states)[0][:, np.arange(problem.n_agents), moves]
        before = np.repeat(states, len(moves), axis=0)
        # A copy, since the function may write its next answer into the same array.
        table = np.array(features(t, before, arrivals.reshape(before.shape)), np.float64)
        if (
            table.ndim != 2
            or not table.size
            or len(table) != len(before)
            or not np.isfinite(table).all()
        ):
            raise ValueError(
                f"at t={t}, features must be finite numbers of shape ({len(before)}, F); "
                f"got shape {table.shape}"
            )
        return table.reshape(len(states), len(moves), -1)

    return laid_out


def _best_in_class(optimum: OptimalPolicy, policy_class: Any) -> Policy:
    from policy_gradient.features import centralized_features, distributed_features

    problem = optimum.problem
    if callable(policy_class):
        shown = problem.to_positions
        own = _of_joint_moves(problem, lambda t, x, to: policy_class(t, shown(x), shown(to)))
        return _Linear(optimum, False, own)
    if policy_class == "stationary":
        return _Stationary(optimum)
    if policy_class == "independent":
        return _Independent(optimum, True)
    if not isinstance(problem, StagHunt):
        raise ValueError(f"the {policy_class} features are defined for a StagHunt")
    if policy_class == "distributed":
        return _Linear(optimum, True, lambda t, x: distributed_features(problem, x))
    thesis = _of_joint_moves(problem, lambda t, x, to: centralized_features(problem, to))
    return _Linear(optimum, False, thesis)


def floor(
    problem: Problem,
    lam: float,
    policy_class: str | Callable[[int, Ints, Ints], Any],
    *,
    memory_limit: float | str | None = None,
) -> Floor:
    """Return the least forward KL in a class of policies, and the policy that reaches it.

    Parameters
    ----------
    policy_class
        ``"stationary"``: any policy that ignores the time. ``"independent"``: any in which the
        agents choose independently. ``"centralized"``, ``"distributed"``: the features of
        ``reinforce`` and ``ce``. Or ``features(t, positions, next_positions)`` of shape
        (batch, F), for the softmax of θ · features over the legal joint moves.
    """
    if not callable(policy_class) and policy_class not in CLASSES:
        raise ValueError(unknown("policy class", policy_class, CLASSES))
    optimum = require_optimum(problem, lam, Limits(memory_limit)).policy
    if not joint_states_fit(optimum):
        raise TooLargeError("a floor sums over all joint states, and this problem has too many")
    policy = _best_in_class(optimum, policy_class)
    reverse, forward = (measure.value or 0.0 for measure in score_by_states(policy, optimum)[:2])
    return Floor("features" if callable(policy_class) else policy_class, forward, reverse, policy)

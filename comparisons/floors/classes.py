"""Floors: the least forward KL that any policy of a class can reach.

KL(p*‖p) is a constant minus the log-likelihood of p*'s moves, so a class reaches its floor at its
maximum-likelihood fit to them. A floor bounds the forward KL only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from comparisons.floors.feature_classes import (
    Features,
    fit_centralized,
    fit_distributed,
    fit_features,
)
from comparisons.floors.visits import is_visited, visits
from comparisons.grading.methods.by_states import joint_states_fit, score_by_states
from comparisons.grading.reference import Reference, reference_for
from inference.support.arrays import Floats, Ints, batches, row_keys
from inference.support.display import Summarised
from inference.support.errors import TooLargeError, unknown
from inference.support.limits import Limits
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.solution import Solution


@dataclass(frozen=True, repr=False)
class Floor(Summarised):
    """The policy of a class that has the least forward KL.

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
    def __init__(self, optimum: OptimalPolicy) -> None:
        self.problem, self.optimum = optimum.problem, optimum

    def _or_passive(self, states: Ints, table: Floats) -> Floats:
        """Where p* never goes there is nothing to fit, so the policy follows q."""
        unfitted = np.isneginf(table).all(axis=-1, keepdims=True)
        if not unfitted.any():
            return table
        log_passive = self.problem.passive.log_moves(states)
        return np.where(
            unfitted, log_passive if self.independent else joint_sums(log_passive), table
        )


class _Independent(_Projection):
    """Each agent draws from its own marginal of p*'s joint move."""

    independent = True

    def log_moves(self, t: int, states: Ints) -> Floats:
        table = np.full((*states.shape, self.problem.n_moves), -np.inf)
        if (seen := is_visited(self.optimum, t, states)).any():
            table[seen] = self.optimum.move_marginals(t, states[seen])
        return self._or_passive(states, table)


class _Stationary(_Projection):
    """p*'s moves in a state, averaged over the times at which p* is there."""

    independent = False

    def __init__(self, optimum: OptimalPolicy) -> None:
        super().__init__(optimum)
        keys = [row_keys(states) for _, states, _ in visits(optimum, -np.inf)]
        self._keys = np.unique(np.concatenate(keys))
        size = 32.0 * len(self._keys) * self.table_width
        optimum.limits.check(size, "this floor", "use a smaller game")
        flows = np.full((len(self._keys), self.table_width), -np.inf)
        for t, states, log_chances in visits(optimum, -np.inf):
            for rows in batches(len(states), self.table_width):
                at = np.searchsorted(self._keys, keys[t][rows])
                moves = optimum.log_moves(t, states[rows])
                flows[at] = np.logaddexp(flows[at], log_chances[rows, None] + moves)
        self._table = log_softmax(flows)

    def log_moves(self, t: int, states: Ints) -> Floats:
        keys = row_keys(states)
        at = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        table = np.where((self._keys[at] == keys)[:, None], self._table[at], -np.inf)
        return self._or_passive(states, table)


# For each class, its maximum-likelihood fit to p*.
CLASSES: dict[str, Callable[[OptimalPolicy], Policy]] = {
    "stationary": _Stationary,
    "independent": _Independent,
    "centralized": fit_centralized,
    "distributed": fit_distributed,
}


def floor(
    problem: Problem,
    lam: float,
    policy_class: str | Features,
    *,
    reference: Solution | Reference | None = None,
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
    reference, memory_limit
        As in ``evaluate``.
    """
    if not callable(policy_class) and policy_class not in list(CLASSES):
        raise ValueError(unknown("policy class", policy_class, CLASSES))
    optimum = reference_for(problem, lam, Limits(memory_limit), reference).required().policy
    if not joint_states_fit(optimum):
        raise TooLargeError("a floor sums over all joint states, and this problem has too many")
    if callable(policy_class):
        name, policy = "features", fit_features(optimum, policy_class)
    else:
        name, policy = policy_class, CLASSES[policy_class](optimum)
    found = score_by_states(policy, optimum)
    return Floor(name, found.forward_kl.value or 0.0, found.reverse_kl.value or 0.0, policy)

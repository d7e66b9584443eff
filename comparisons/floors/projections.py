"""The classes whose best fit to p* is an average of its moves, with nothing to optimise."""

import numpy as np

from comparisons.floors.visits import is_visited, visits
from inference.support.arrays import Floats, Ints, batches, row_keys
from inference.support.logspace import log_softmax
from klcontrol.model.joint_states import joint_sums
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.policies.chains import ChainPolicy
from klcontrol.policies.protocol import Policy
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.exact.solution import ExactSolution


def or_passive(policy: Policy, states: Ints, table: Floats) -> Floats:
    """Fill the empty rows of a policy's ``log_moves``: where it has no business, it follows q."""
    unfitted = np.isneginf(table).all(axis=-1, keepdims=True)
    if not unfitted.any():
        return table
    log_passive = policy.problem.passive.log_moves(states)
    return np.where(unfitted, log_passive if policy.independent else joint_sums(log_passive), table)


def fit_own_state(best: ExactSolution) -> ChainPolicy:
    """Each agent makes each of its moves as often as under p*, whatever the others do."""
    reach = explore(best.problem, best.limits)
    return ChainPolicy(reach, best.log_edge_probabilities(reach))


class MarginalPolicy(Policy):
    """Each agent draws from its own marginal of p*'s joint move.

    If the joint states are ``listed``, it follows q in those that p* never visits.
    """

    independent = True

    def __init__(self, optimum: OptimalPolicy, *, listed: bool = True) -> None:
        self.problem, self.optimum, self._listed = optimum.problem, optimum, listed

    def log_moves(self, t: int, states: Ints) -> Floats:
        table = np.full((*states.shape, self.problem.n_moves), -np.inf)
        seen = np.ones(len(states), np.bool_)
        if self._listed:
            seen = is_visited(self.optimum, t, states)
        elif self.problem.payoffs.forbids:
            seen = self.optimum.values(t, states) > -np.inf
        if seen.any():
            table[seen] = self.optimum.move_marginals(t, states[seen])
        return or_passive(self, states, table)


class StationaryPolicy(Policy):
    """A ``table`` of joint moves, with a row for each of the sorted ``keys`` of joint states."""

    independent = False

    def __init__(self, problem: Problem, keys: np.ndarray, table: Floats) -> None:
        self.problem, self._keys, self._table = problem, keys, table

    def log_moves(self, t: int, states: Ints) -> Floats:
        keys = row_keys(states)
        at = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        table = np.where((self._keys[at] == keys)[:, None], self._table[at], -np.inf)
        return or_passive(self, states, table)


def fit_stationary(optimum: OptimalPolicy) -> Policy:
    """p*'s moves in a state, averaged over the times at which p* is there."""
    by_time = [row_keys(states) for _, states, _ in visits(optimum, -np.inf)]
    keys, width = np.unique(np.concatenate(by_time)), optimum.table_width
    optimum.limits.check(32.0 * len(keys) * width, "this floor", "use a smaller game")
    flows = np.full((len(keys), width), -np.inf)
    for t, states, log_chances in visits(optimum, -np.inf):
        for rows in batches(len(states), width):
            at = np.searchsorted(keys, by_time[t][rows])
            moves = optimum.log_moves(t, states[rows])
            flows[at] = np.logaddexp(flows[at], log_chances[rows, None] + moves)
    return StationaryPolicy(optimum.problem, keys, log_softmax(flows))

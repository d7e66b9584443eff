"""The exact solution, whichever plan it came by."""

from abc import abstractmethod
from functools import cached_property

from numpy.typing import ArrayLike

from inference.support.arrays import Floats, Ints
from klcontrol.model.chance import value_of_moves
from klcontrol.model.reach import Reach
from klcontrol.solvers.exact.policy import OptimalPolicy
from klcontrol.solvers.solution import Solution

_COARSE = 1e10  # log Z × the largest log weight, from which the control cost would be 1e-6 off
_STEP = 0.01


class ExactSolution(Solution):
    """The optimum p*.

    Attributes
    ----------
    plan
        The ``Plan`` that was followed.
    """

    method, exact = "exact", True

    def __init__(self, policy: OptimalPolicy) -> None:
        self._policy, self.plan = policy, policy.plan
        super().__init__(policy.problem, policy.lam, policy.start_value, policy.limits)

    @property
    def policy(self) -> OptimalPolicy:
        return self._policy

    @abstractmethod
    def log_edge_probabilities(self, reach: Reach) -> Floats:
        """The pair marginals: the log chance of each edge of ``reach``, which is from the start."""

    @cached_property
    def control_cost(self) -> float:
        log_z = self._policy.start_value
        if abs(log_z) * self.plan.largest_reward / self.lam < _COARSE:
            return super().control_cost

        # E[r]/λ - log Z would multiply the marginals' rounding by huge rewards. E[r]/λ is also the
        # slope of log Z in a factor on all rewards, which a five-point difference finds.
        def scaled(steps: int) -> float:
            return float(self.plan.log_totals(self.lam / (1 + steps * _STEP))[0])

        slope = (8 * (scaled(1) - scaled(-1)) - (scaled(2) - scaled(-2))) / (12 * _STEP)
        return max(0.0, slope - log_z)

    def value(self, t: int, positions: ArrayLike) -> Floats:
        states, batch = self._policy.query(t, positions, last=self.problem.horizon)
        return self.lam * self._policy.values(t, states).reshape(batch)[()]

    def q_values(self, t: int, positions: ArrayLike, moves: ArrayLike) -> Floats:
        states, batch = self._policy.query(t, positions)

        def worth(before: Ints, arrivals: Ints) -> Floats:
            return self.lam * self._policy.arrival_values(t + 1, arrivals, before)

        return value_of_moves(self.problem, states, moves, batch, worth).reshape(batch)[()]

    def most_probable_path(self) -> Ints:
        return self.problem.to_positions(self.plan.draw_paths(self.lam, 1, None)[0])

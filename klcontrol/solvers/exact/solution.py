"""The exact solution, by the junction tree."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, Ints, read_only
from klcontrol.model.problem import Problem
from klcontrol.solvers.exact.catches import optimal_catch_chance
from klcontrol.solvers.exact.policy import OptimalPolicy, SharedPlan, shared_plan
from klcontrol.solvers.graph_solution import GraphSolution
from klcontrol.solvers.solution import Options

_COARSE = 1e10  # log Z × the largest log weight, from which the control cost would be 1e-6 off
_STEP = 0.01


class ExactSolution(GraphSolution):
    """The optimum p*.

    Attributes
    ----------
    plan
        The ``Plan`` that was followed.
    """

    method, exact = "exact", True

    def __init__(self, shared: SharedPlan, lam: float) -> None:
        self._shared, self._policy, self.plan = shared, OptimalPolicy(shared, lam), shared.plan
        self.encoding = shared.encoding
        super().__init__(self.plan.problem, lam, self._policy.log_z, self.plan.limits)

    @property
    def policy(self) -> OptimalPolicy:
        return self._policy

    @cached_property
    def node_probabilities(self) -> Floats:
        tree = self._shared.tree(self.lam)
        return read_only(np.exp(tree.log_marginals(self.encoding.reach.n_layers)))

    @cached_property
    def weight_probabilities(self) -> Floats:
        return read_only(self.plan.weight_probabilities(self._shared.tree(self.lam)))

    @cached_property
    def control_cost(self) -> float:
        log_z = self._policy.log_z
        if abs(log_z) * self.encoding.largest_reward / self.lam < _COARSE:
            return super().control_cost

        # E[r]/λ - log Z would multiply the marginals' rounding by huge rewards. E[r]/λ is also the
        # slope of log Z in a factor on all rewards, which a five-point difference finds.
        def scaled(steps: int) -> float:
            weights = self.encoding.graph.log_weights + self.encoding.reward * (
                (1 + steps * _STEP) / self.lam
            )
            return self._shared.scratch_tree(weights).log_z()

        slope = (8 * (scaled(1) - scaled(-1)) - (scaled(2) - scaled(-2))) / (12 * _STEP)
        return max(0.0, slope - log_z)

    def _catch_chance(self) -> tuple[float, float]:
        # The bounds from single stags keep full precision where the difference of two log Z can't.
        chance = optimal_catch_chance(self._shared, self.lam, self._policy.log_z)
        each = self.catch_probabilities
        return float(np.clip(chance, each.max(initial=0.0), min(each.sum(), 1.0))), 0.0

    def most_probable_path(self) -> Ints:
        tree = self._shared.scratch_tree(self.encoding.log_weights(self.lam), maximise=True)
        best = self.plan.paths(tree.draw(1, np.random.default_rng(0)))[0]
        return self.problem.to_positions(best)


def solve_exactly(problem: Problem, lams: Sequence[float], options: Options) -> list[ExactSolution]:
    """Solve at each λ, on one plan."""
    shared = shared_plan(problem, options.limits)
    return [ExactSolution(shared, lam) for lam in lams]

"""Exact solutions: by the junction tree, and by pgmpy as an independent check."""

from functools import cached_property

import numpy as np

from inference.arrays import Floats, Ints, read_only
from inference.pgmpy_check import pgmpy_log_z, pgmpy_marginals
from klcontrol.catches import optimal_catch_chance
from klcontrol.encoding import named_graph
from klcontrol.optimal import OptimalPolicy, SharedPlan
from klcontrol.solution import Solution
from klcontrol.stag_hunt import StagHunt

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

    def __init__(self, shared: SharedPlan, lam: float) -> None:
        self._shared, self._policy, self.plan = shared, OptimalPolicy(shared, lam), shared.plan
        super().__init__(shared.encoding, lam, self._policy.log_z)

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

    def _catch_chance(self, game: StagHunt) -> tuple[float, float]:
        # The bounds from single stags keep full precision where the difference of two log Z can't.
        chance = optimal_catch_chance(self._shared, self.lam, self._policy.log_z)
        each = self.catch_probabilities
        return float(np.clip(chance, each.max(initial=0.0), min(each.sum(), 1.0))), 0.0

    def most_probable_path(self) -> Ints:
        tree = self._shared.scratch_tree(self.encoding.log_weights(self.lam), maximise=True)
        best = self.plan.paths(tree.draw(1, np.random.default_rng(0)))[0]
        return self.problem.to_positions(best)


class PgmpySolution(ExactSolution):
    """``log_z``, ``cost`` and the marginals come from pgmpy; the rest from the junction tree."""

    method = "pgmpy"

    def __init__(self, shared: SharedPlan, lam: float) -> None:
        super().__init__(shared, lam)
        self._graph = named_graph(self.encoding, lam)
        self.log_z = pgmpy_log_z(self._graph, memory_limit=self.plan.limits.memory)

    @cached_property
    def node_probabilities(self) -> Floats:
        layers = self._graph.variables[: self.encoding.reach.n_layers]
        found = pgmpy_marginals(self._graph, layers, memory_limit=self.plan.limits.memory)
        return read_only(np.concatenate([found[layer] for layer in layers]))

"""The exact solution, read off the junction tree."""

from functools import cached_property

import numpy as np

from inference.support.arrays import Floats, read_only
from klcontrol.encoding.builder import Encoding
from klcontrol.model.reach import Reach
from klcontrol.solvers.exact.solution import ExactSolution
from klcontrol.solvers.exact.tree.plan import TreePlan
from klcontrol.solvers.graph_solution import GraphSolution


class TreeSolution(ExactSolution, GraphSolution):
    """p* by the junction tree."""

    plan: TreePlan

    @property
    def encoding(self) -> Encoding:  # type: ignore[override]
        return self.plan.encoding

    @cached_property
    def node_probabilities(self) -> Floats:
        tree = self.plan.tree(self.lam)
        return read_only(np.exp(tree.log_marginals(self.encoding.reach.n_layers)))

    @cached_property
    def weight_probabilities(self) -> Floats:
        return read_only(self.plan.weight_probabilities(self.lam))

    def log_edge_probabilities(self, reach: Reach) -> Floats:
        return self._log_edges

    @cached_property
    def _log_edges(self) -> Floats:
        return self.plan.tree(self.lam).log_factor_marginals(0, self.encoding.reach.n_layers)

    def _catch_chance(self) -> tuple[float, float]:
        # The bounds from single stags keep full precision where the difference of two log Z can't.
        each, chance = self.catch_probabilities, self.plan.catch_chance(self.lam)
        return float(np.clip(chance, each.max(initial=0.0), min(each.sum(), 1.0))), 0.0

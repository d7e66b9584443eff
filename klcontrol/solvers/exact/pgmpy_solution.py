"""The exact solution by pgmpy, as an independent check."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from inference.pgmpy_check import pgmpy_log_z, pgmpy_marginals
from inference.support.arrays import Floats, read_only
from klcontrol.encoding.builder import named_graph
from klcontrol.model.problem import Problem
from klcontrol.model.reach import explore
from klcontrol.solvers.exact.policy import OptimalPolicy, Plans
from klcontrol.solvers.exact.tree.plan import plan_tree
from klcontrol.solvers.exact.tree_solution import TreeSolution
from klcontrol.solvers.solution import Options


class PgmpySolution(TreeSolution):
    """``log_z``, ``cost`` and the marginals come from pgmpy; the rest from the junction tree."""

    method = "pgmpy"

    def __init__(self, policy: OptimalPolicy) -> None:
        super().__init__(policy)
        self._graph = named_graph(self.encoding, self.lam)
        self.log_z = pgmpy_log_z(self._graph, memory_limit=self.limits.memory)

    @cached_property
    def node_probabilities(self) -> Floats:
        layers = self._graph.variables[: self.encoding.reach.n_layers]
        found = pgmpy_marginals(self._graph, layers, memory_limit=self.limits.memory)
        return read_only(np.concatenate([found[layer] for layer in layers]))


def solve_by_pgmpy(
    problem: Problem, lams: Sequence[float], options: Options
) -> list[PgmpySolution]:
    """Solve by pgmpy's variable elimination."""
    plans = Plans(plan_tree(explore(problem, options.limits)))
    return [PgmpySolution(OptimalPolicy(plans, lam)) for lam in lams]

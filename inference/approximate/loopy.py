"""Approximate inference by loopy belief propagation."""

from numbers import Real
from typing import Any

import numpy as np

from inference.approximate.propagation import Propagation, Settings
from inference.graph import Evidence, FactorGraph
from inference.packed import Packed
from inference.results import GraphResult
from inference.support.arrays import Floats, Ints, checked_count
from inference.support.errors import check_log_z, unknown
from inference.support.limits import Limits

SCHEDULES = ("sequential", "parallel")


def check_settings(damping: float | None, max_iterations: int, tolerance: float) -> None:
    """Say what is wrong with the settings of a run, if anything."""
    checked_count("max_iterations", max_iterations)
    if damping is not None and not (isinstance(damping, Real) and 0 <= damping < 1):
        raise ValueError(f"damping must be at least 0 and below 1, got {damping!r}")
    if not (isinstance(tolerance, Real) and 0 <= tolerance < np.inf):
        raise ValueError(f"tolerance must be a finite number of at least 0, got {tolerance!r}")


class LoopyResult(GraphResult):
    """Approximate answers, which are exact on a tree.

    Attributes
    ----------
    log_z
        The Bethe estimate.
    converged, iterations, residual
        Whether the last round changed no log message by more than the tolerance, the rounds that
        were run, and that last change.
    """

    exact = False

    def __init__(
        self, graph: FactorGraph, evidence: Evidence | None, settings: Settings, parallel: bool
    ) -> None:
        super().__init__(graph, evidence)
        packed = self._packed
        states = packed.cardinalities.astype(float)
        size = 48 * states.sum() + 32 * states[packed.scopes].sum() + 40 * len(packed.log_weights)
        Limits().check(size, "belief propagation", "use a smaller graph")
        numbered = np.arange(len(packed.scopes))
        propagation = Propagation(packed, numbered)
        edges = numbered if parallel else _there_and_back(packed)
        outcome = propagation.run(edges, np.ones(len(edges)), settings, parallel=parallel)
        self.converged, self.iterations, self.residual = outcome
        self.log_z, self._of_variables, self._of_factors = propagation.marginals()

    def _log_marginals(self) -> Floats:
        check_log_z(self.log_z)
        return self._of_variables

    def _log_factor_marginal(self, factor: int) -> Floats:
        check_log_z(self.log_z)
        return self._of_factors[self._packed.weights_of(factor)]

    def _title(self) -> str:
        return f"Loopy BP (approximate{'' if self.converged else ', NOT CONVERGED'})"

    def summary(self) -> dict[str, Any]:
        fields = ("log_z", "exact", "converged", "iterations", "residual")
        return {name: getattr(self, name) for name in fields}


def _there_and_back(graph: Packed) -> Ints:
    """Order the edges toward the roots of a breadth-first forest and back, which solves a tree."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    if not len(graph.scopes):
        return graph.scopes
    n_variables = len(graph.cardinalities)
    factors = n_variables + graph.edge_factors
    shape = (n_variables + graph.n_factors,) * 2
    # An observed variable passes nothing on, so it does not close a loop.
    live = graph.cardinalities[graph.scopes] > 1
    links = csr_array((np.ones(live.sum()), (factors[live], graph.scopes[live])), shape)
    roots = np.unique(connected_components(links, directed=False)[1], return_index=True)[1]
    depth = dijkstra(links, directed=False, indices=roots, min_only=True)
    inward = depth[graph.scopes] < depth[factors]
    return np.argsort(np.where(inward, -depth[factors], depth[factors]), kind="stable")


def loopy_bp(
    graph: FactorGraph,
    evidence: Evidence | None = None,
    *,
    damping: float | None = None,
    max_iterations: int = 500,
    tolerance: float = 1e-8,
    schedule: str = "sequential",
) -> LoopyResult:
    """Approximate log Z and the marginals by sum-product message passing.

    Parameters
    ----------
    evidence
        ``{variable: state}``, in addition to ``graph.evidence``.
    damping
        The share of its old log value that a message keeps. By default it starts at 0, and is
        raised when progress stalls; messages that creep along a line are then extrapolated too.
    max_iterations, tolerance
        The run ends after so many rounds, or once no log message changes by more than
        ``tolerance``. The result's ``converged`` says which.
    schedule
        ``"sequential"`` uses each new message at once; ``"parallel"`` only in the next round.
    """
    check_settings(damping, max_iterations, tolerance)
    if schedule not in SCHEDULES:
        raise ValueError(unknown("schedule", schedule, SCHEDULES))
    settings = Settings(damping, max_iterations, tolerance)
    return LoopyResult(graph, evidence, settings, schedule == "parallel")

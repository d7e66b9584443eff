"""Exact inference by junction tree."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from inference.exact.planning.plans import numbered_orders, plan_packed
from inference.exact.sliced_messages import start_messages
from inference.graph import Evidence, FactorGraph
from inference.results import GraphResult
from inference.support.arrays import Floats, Ints, Rng, checked_count
from inference.support.limits import Limits


class JunctionTreeResult(GraphResult):
    """Exact answers. ``log_z`` is computed at once, and the rest on first use.

    Attributes
    ----------
    log_z
        The natural log of the total weight that agrees with the evidence. If it is -inf, the
        other answers raise ``ZeroWeightError``.
    plan
        The ``EliminationPlan`` that was followed.
    """

    exact = True

    def __init__(
        self,
        graph: FactorGraph,
        evidence: Evidence | None,
        orders: Mapping[str, Sequence[Hashable]] | None,
        limits: Limits,
    ) -> None:
        super().__init__(graph, evidence)
        proposals = numbered_orders(graph, orders)
        self.plan = plan_packed(self._packed, proposals, limits)
        self._messages = start_messages(self.plan)
        self.log_z = self._messages.log_z()

    def _log_marginals(self) -> Floats:
        return self._messages.log_marginals()

    def _log_factor_marginal(self, factor: int) -> Floats:
        return self._messages.log_factor_marginals(factor, factor + 1)

    def _with_evidence(self, states: Ints) -> Ints:
        return (states.T + np.maximum(self._observed, 0)).astype(np.int64, order="C")

    def map(self) -> dict[Hashable, Hashable]:
        """Return a most probable assignment of all variables together, as ``{variable: state}``."""
        if self.plan.slicings is None:  # drop the sums, to stay within the planned memory
            self._messages = start_messages(self.plan)
        best = start_messages(self.plan, maximise=True).draw(1, np.random.default_rng(0))
        numbers = zip(self._graph.variables, self._with_evidence(best)[0].tolist(), strict=True)
        return {variable: self._graph.states(variable)[state] for variable, state in numbers}

    def sample(self, n: int, *, rng: Rng = None) -> Ints:
        """Draw exact samples: state numbers, (n, variable), in the order of ``graph.variables``."""
        count = checked_count("n", n, 0)
        size = 24.0 * count * len(self._observed)
        self.plan.limits.check(size, f"{count:,} samples", "draw fewer at once")
        return self._with_evidence(self._messages.draw(count, np.random.default_rng(rng)))

    def summary(self) -> dict[str, Any]:
        return {"log_z": self.log_z, "exact": True, "variables": len(self._observed)}


def junction_tree(
    graph: FactorGraph,
    evidence: Evidence | None = None,
    *,
    orders: Mapping[str, Sequence[Hashable]] | None = None,
    memory_limit: float | str | None = None,
    work_limit: float | None = None,
) -> JunctionTreeResult:
    """Solve a factor graph exactly.

    Parameters
    ----------
    evidence
        ``{variable: state}``, in addition to ``graph.evidence``. Named states go by name.
    orders
        Named elimination orders, to be priced beside the built-in heuristics.
    memory_limit
        Bytes, or a text such as ``"4 GB"``; half of the free memory by default. A tree that needs
        more is run in slices, which takes longer.
    work_limit
        The most work in one pass; by default 3e10, which is about a minute. A plan past either
        limit raises ``TooLargeError`` before anything is allocated.
    """
    return JunctionTreeResult(graph, evidence, orders, Limits(memory_limit, work_limit))

"""What exact and approximate results share: evidence, and marginals by name."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np

from inference.graph import Evidence, FactorGraph
from inference.packed import restrict
from inference.support.arrays import Floats, is_whole, offsets, read_only
from inference.support.display import Summarised


class GraphResult(Summarised):
    """The answer for a graph with evidence, as the graph stood when it was asked."""

    def __init__(self, graph: FactorGraph, evidence: Evidence | None) -> None:
        self._graph = graph.copy()
        self._observed = graph.observed(evidence)
        self._packed, self._origins = graph.packed, None
        if (self._observed >= 0).any():
            self._packed, self._origins = restrict(graph.packed, self._observed)

    def _log_marginals(self) -> Floats:
        """Log marginals of the restricted graph's variables, one after another."""
        raise NotImplementedError

    def _log_factor_marginal(self, factor: int) -> Floats:
        """Log marginal over the weights of one of the restricted graph's factors."""
        raise NotImplementedError

    @cached_property
    def marginals(self) -> Mapping[Hashable, Floats]:
        """Each variable's probabilities given the evidence, in the order of its states."""
        sizes = self._graph.packed.cardinalities
        starts, seen = offsets(sizes), self._observed >= 0
        flat = np.zeros(starts[-1])
        solved = np.exp(self._log_marginals())
        flat[np.repeat(~seen, sizes)] = solved[np.repeat(~seen, self._packed.cardinalities)]
        flat[starts[:-1][seen] + self._observed[seen]] = 1.0
        flat, bounds = read_only(flat), starts.tolist()
        parts = (flat[first:end] for first, end in pairwise(bounds))
        return dict(zip(self._graph.variables, parts, strict=True))

    def factor_marginal(self, factor: int) -> Floats:
        """Return the joint probabilities of a factor's variables, with an axis for each."""
        full = self._graph.packed
        if not is_whole(factor) or not 0 <= factor < full.n_factors:
            raise ValueError(f"factors are numbered 0 to {full.n_factors - 1}, got {factor!r}")
        span = full.weights_of(factor)
        probabilities = np.exp(self._log_factor_marginal(factor))
        if self._origins is not None:
            kept, probabilities = probabilities, np.zeros(span.stop - span.start)
            probabilities[self._origins[self._packed.weights_of(factor)] - span.start] = kept
        return self._graph.factor(factor).spread(probabilities, 0.0)

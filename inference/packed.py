"""A factor graph as flat arrays, and its restriction to evidence."""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets
from inference.support.compiled import kernel


class Packed(NamedTuple):
    """Variables and factors are numbers. Factor ``f`` owns ``x[x_start[f]:x_start[f + 1]]``.

    A dense factor's weights run with the last variable of its scope changing fastest. A sparse
    factor has one row of ``entry_states`` per weight. Weights of equal rows add up.
    """

    cardinalities: Ints
    scope_start: Ints
    scopes: Ints
    weight_start: Ints
    log_weights: Floats
    sparse: Bools
    entry_start: Ints
    entry_states: Ints  # int32; the other integers are int64

    @property
    def n_factors(self) -> int:
        return len(self.sparse)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @property
    def edge_factors(self) -> Ints:
        """The factor of each entry of ``scopes``."""
        return np.repeat(np.arange(self.n_factors), np.diff(self.scope_start))

    def scope(self, factor: int) -> Ints:
        return self.scopes[self.scope_start[factor] : self.scope_start[factor + 1]]

    def weights_of(self, factor: int) -> slice:
        return slice(self.weight_start[factor], self.weight_start[factor + 1])

    def entries(self, factor: int) -> Ints:
        """A sparse factor's assignments, as (entry, variable of the scope)."""
        listed = self.entry_states[self.entry_start[factor] : self.entry_start[factor + 1]]
        return listed.reshape(-1, len(self.scope(factor)))


def restrict(graph: Packed, observed: Ints, *, all_sparse: bool = False) -> tuple[Packed, Ints]:
    """Keep the weights that agree with ``observed`` (a state per variable, or -1).

    Observed variables are left with one state. Also returns where each kept weight came from.
    ``all_sparse`` lists the entries of dense factors too.
    """
    sparse = graph.sparse | all_sparse
    arities = np.diff(graph.scope_start) * sparse
    origins = np.empty(len(graph.log_weights), np.int64)
    sizes = np.zeros(graph.n_factors, np.int64)
    states = np.empty(arities @ np.diff(graph.weight_start), np.int32)
    _keep_agreeing(graph, observed, sparse, origins, sizes, states)
    origins = origins[: sizes.sum()]
    restricted = graph._replace(
        cardinalities=np.where(observed < 0, graph.cardinalities, 1),
        weight_start=offsets(sizes),
        log_weights=graph.log_weights[origins],
        sparse=sparse,
        entry_start=offsets(sizes * arities),
        entry_states=states[: sizes @ arities],
    )
    return restricted, origins


@kernel
def _keep_agreeing(
    graph: Packed, observed: Ints, listed: Bools, origins: Ints, sizes: Ints, states: Ints
) -> None:
    kept = written = 0
    for f in range(len(sizes)):
        first, arity = graph.scope_start[f], graph.scope_start[f + 1] - graph.scope_start[f]
        for entry in range(graph.weight_start[f + 1] - graph.weight_start[f]):
            rest, agrees = entry, True
            for member in range(arity - 1, -1, -1):
                variable = graph.scopes[first + member]
                if graph.sparse[f]:
                    state = graph.entry_states[graph.entry_start[f] + entry * arity + member]
                else:
                    rest, state = divmod(rest, graph.cardinalities[variable])
                agrees = agrees and (observed[variable] < 0 or observed[variable] == state)
                if listed[f]:
                    states[written + member] = state if observed[variable] < 0 else 0
            if agrees:
                origins[kept] = graph.weight_start[f] + entry
                kept += 1
                sizes[f] += 1
                written += arity * listed[f]

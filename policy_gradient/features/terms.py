"""Sparse features. A logit is a sum of a few *terms*, each an entry of one table of weights.

"A hare two cells to the left" is a term. A feature set says which terms each action has, and how
the table follows, linearly, from θ.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from inference.support.arrays import Floats, Ints, offsets, ranges
from inference.support.compiled import kernel

# Unsigned indices spare numba its check for negative ones.
Indices: TypeAlias = NDArray[np.unsignedinteger[Any]]


class Terms(NamedTuple):
    """Row ``k`` has the terms ``ids[start[k]:start[k + 1]]``."""

    start: Ints
    ids: Ints  # int32

    def sums(self, table: Floats) -> Floats:
        """Each row's total of ``table`` over its terms."""
        totals = np.empty(len(self.start) - 1)
        sum_rows(self.start, self.ids, table, totals)
        return totals

    def take(self, rows: Ints) -> "Terms":
        """Keep these rows."""
        first = self.start[rows]
        sizes = self.start[rows + 1] - first
        return Terms(offsets(sizes), self.ids[ranges(first, sizes)])

    def matrix(self, n_terms: int) -> Any:
        """How often each row has each term, as a scipy sparse matrix."""
        from scipy.sparse import csr_array

        shape = (len(self.start) - 1, n_terms)
        return csr_array((np.ones(len(self.ids)), self.ids, self.start), shape)


@kernel
def sum_rows(start: Ints, ids: Ints, table: Floats, totals: Floats) -> None:
    """``Terms.sums``, for kernels."""
    for row in range(len(start) - 1):
        total = 0.0
        for k in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            total += table[np.uint32(ids[k])]
        totals[row] = total


@kernel
def spread_rows(start: Ints, ids: Ints, amounts: Floats, table: Floats) -> None:
    """Add each row's amount to ``table`` at its terms: the transpose of ``sum_rows``."""
    for row in range(len(start) - 1):
        amount = amounts[row]
        for k in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            table[np.uint32(ids[k])] += amount

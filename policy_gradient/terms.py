"""Sparse features. A logit is a sum of a few *terms*, each an entry of one table of weights.

"A hare two cells to the left" is a term. A feature set says which terms each option has, and how
the table follows, linearly, from θ.
"""

from typing import Any, NamedTuple

import numpy as np

from inference.arrays import Floats, Ints
from inference.compiled import kernel


class Terms(NamedTuple):
    """Row ``k`` has the terms ``index[start[k]:start[k + 1]]``."""

    start: Ints
    index: Ints  # int32

    def sums(self, table: Floats) -> Floats:
        """Each row's total of ``table`` over its terms."""
        totals = np.empty(len(self.start) - 1)
        _sum_rows(self.start, self.index, table, totals)
        return totals

    def spread(self, amounts: Floats, table: Floats) -> None:
        """Add each row's amount to ``table`` at its terms: the transpose of ``sums``."""
        _spread_rows(self.start, self.index, amounts, table)

    def matrix(self, n_terms: int) -> Any:
        """How often each row has each term, as a scipy sparse matrix."""
        from scipy.sparse import csr_array

        shape = (len(self.start) - 1, n_terms)
        return csr_array((np.ones(len(self.index)), self.index, self.start), shape)


@kernel
def _sum_rows(start: Ints, index: Ints, table: Floats, totals: Floats) -> None:
    for row in range(len(totals)):
        total = 0.0
        for k in range(start[row], start[row + 1]):
            total += table[index[k]]
        totals[row] = total


@kernel
def _spread_rows(start: Ints, index: Ints, amounts: Floats, table: Floats) -> None:
    for row in range(len(amounts)):
        for k in range(start[row], start[row + 1]):
            table[index[k]] += amounts[row]

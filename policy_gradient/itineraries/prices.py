"""What the rewards pay, as estimated from the team's reward at each step of its rollouts.

The learner is told which entries of each term pay anything and which are forbidden, but no amount.
Each entry that pays has a *price*, in nats. A step's reward is linear in the prices, so least
squares finds them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, offsets
from klcontrol.model.problem import Problem
from policy_gradient.terms import RewardTerms

_DAMPING = 1e-6  # keeps a price where it is if the rollouts do not determine it
_PRECISION = 1e-12


class PriceList:
    """Numbers the entries that pay. ``numbers`` holds the terms with those from 1, and else 0."""

    def __init__(self, problem: Problem) -> None:
        terms = RewardTerms.of(problem)
        self._forbidden = [values == -np.inf for values in terms.values]
        pays = [np.isfinite(values) & (values != 0) for values in terms.values]
        first = offsets([mask.sum() for mask in pays])
        numbers = [
            (at + m.cumsum().reshape(m.shape)) * m for at, m in zip(first, pays, strict=False)
        ]
        self.size, self.numbers = int(first[-1]), terms.paying(numbers)

    def terms(self, prices: Floats) -> RewardTerms:
        """The terms at these prices."""
        padded, pairs = (
            np.append(0.0, prices),
            zip(self._forbidden, self.numbers.values, strict=True),
        )
        return self.numbers.paying([np.where(barred, -np.inf, padded[k]) for barred, k in pairs])

    def own_numbers(self, times: Any, agents: Ints, before: Ints, states: Ints) -> Iterator[Ints]:
        """For each table that pays agents alone, the number that each step earns. All broadcast."""
        for members, row, numbers in self.numbers.own:
            paid = np.isin(agents, members) & (row[times] >= 0)
            yield numbers[row[times], states * paid].astype(np.int64) * paid
        for table in self.numbers.moves:
            yield table.paid(times, before, states).astype(np.int64) * np.isin(agents, table.agents)

    def counts(self, t: int, before: Ints, states: Ints) -> Any:
        """How often each of a batch of steps earns each price, as a sparse matrix."""
        from scipy.sparse import coo_array

        (n, n_agents), quorums = states.shape, self.numbers.quorums
        found = list(self.own_numbers(t, np.arange(n_agents), before, states))
        for agents, row, table in self.numbers.tables:
            if row[t] >= 0:
                found.append(table[row[t]][tuple(states[:, agents].T)][:, None].astype(np.int64))
        numbers = np.hstack([np.zeros((n, 0), np.int64), *found])
        place, q = quorums.on(states.ravel())
        counted = quorums.members[quorums.team[q], place % n_agents]
        pairs, heads = np.unique(
            (place // n_agents * len(quorums.size) + q)[counted], return_counts=True
        )
        rows, q = np.divmod(pairs, len(quorums.size))
        amounts = (heads >= quorums.size[q]) * np.where(quorums.each[q], heads, 1)
        amounts = np.append(np.ones(np.count_nonzero(numbers)), amounts)
        rows = np.append(np.nonzero(numbers)[0], rows)
        columns = np.append(numbers[numbers > 0], quorums.reward[t, q])
        return coo_array((amounts, (rows, columns)), shape=(n, self.size + 1)).tocsr()[:, 1:]


class PriceFit:
    """Least squares over all the steps that it has been shown."""

    def __init__(self, price_list: PriceList) -> None:
        from scipy.sparse import csr_array

        self._list, size = price_list, price_list.size
        self._gram, self._moments = csr_array((size, size)), np.zeros(size)

    def improved(self, prices: Floats, paths: Ints, paid: Floats, used: Bools) -> Floats:
        """Take in the ``used`` steps (path, step) of ``paths``, and what they ``paid``."""
        from scipy.sparse import diags_array, vstack
        from scipy.sparse.linalg import cg

        steps = [(t, paths[rows]) for t, rows in enumerate(used.T, 1) if rows.any()]
        counts = vstack([self._list.counts(t, part[:, t - 1], part[:, t]) for t, part in steps])
        self._gram += counts.T @ counts
        self._moments += counts.T @ paid.T[used.T]
        damped = self._gram + diags_array(np.full(len(prices), _DAMPING))
        scale, close = diags_array(1 / damped.diagonal()), _PRECISION * abs(self._moments).max()
        for _ in range(2):  # the second round undoes the damping of the first
            left = self._moments - self._gram @ prices
            prices = prices + cg(damped, left, rtol=0, atol=close or 1.0, maxiter=200, M=scale)[0]
        return prices

"""Passes over the branches of all bundles: a maximum, a softened one, and a mean."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from inference.support.arrays import Floats, Ints
from inference.support.compiled import kernel
from klcontrol.solvers.bounds.branches import Branches

_MAXIMUM, _SUM, _MEAN = range(3)


def soft_maximum(
    branches: Branches, paid: Floats, prices: Floats, softness: float
) -> tuple[float, Floats]:
    """The bundles' softened best of what branches are ``paid``, less the prices of their labels.

    Also returns the chance of each label at that temperature.
    """
    chances, taken = np.zeros(len(paid)), np.zeros(len(prices))
    totals = _totals(branches, (paid - prices[branches.label]) / softness, _SUM, chances)
    _forward(branches, 0, len(totals) - 1, chances, _at_roots(branches, 1.0, 0.0), taken)
    return softness * float(totals[branches.roots].sum()), taken


def means(branches: Branches, paid: Floats, chances: Floats) -> Floats:
    """What each bundle pays on average, if each block picks its label alone by these chances."""
    return _totals(branches, paid, _MEAN, chances[branches.label])[branches.roots]


def worths(
    branches: Branches, paid: Floats, chances: Floats, first_block: Ints
) -> Iterator[Floats]:
    """For one group after another, the mean pay given each of its labels, up to a constant.

    The caller may change a group's ``chances`` in between, and later groups will see that.
    """
    taken, unread = chances[branches.label], np.zeros(len(chances))
    given = paid + _totals(branches, paid, _MEAN, taken)[branches.target]
    reached = _at_roots(branches, 1.0, 0.0)
    for first, end in pairwise(branches.first_fork[first_block].tolist()):
        own = slice(branches.first[first], branches.first[end])
        labels = branches.label[own]
        weights = reached[first:end].repeat(np.diff(branches.first[first : end + 1]))
        yield np.asarray(np.bincount(labels - labels[:1], weights * given[own]), float)
        taken[own] = chances[labels]
        _forward(branches, first, end, taken, reached, unread)


def squeezed(branches: Branches, paid: Floats, prices: Floats) -> Floats:
    """Return prices that cover what each bundle pays, whatever the labels, and no more.

    Block by block, each price is made as low as the others allow. It is -inf for a label that the
    bundle forbids.
    """
    later = _totals(branches, paid - prices[branches.label], _MAXIMUM, np.zeros(len(paid)))
    covering = np.full(len(prices), -np.inf)
    _squeeze(branches, paid, _at_roots(branches, 0.0, -np.inf), later, covering)
    return covering


def _at_roots(branches: Branches, there: float, elsewhere: float) -> Floats:
    values = np.full(len(branches.first), elsewhere)
    values[branches.roots] = there
    return values


def _totals(branches: Branches, values: Floats, rule: int, chances: Floats) -> Floats:
    totals = np.zeros(len(branches.first))
    _backward(branches, values, rule, totals, chances)
    return totals


@kernel
def _backward(
    branches: Branches, values: Floats, rule: int, totals: Floats, chances: Floats
) -> None:
    """Write each fork's total. A sum in logarithms writes the ``chances``; a mean reads them."""
    first, target = branches.first, branches.target
    for fork in range(len(totals) - 2, -1, -1):
        peak, total = -np.inf, 0.0
        for k in range(first[fork], first[fork + 1]):
            value = values[k] + totals[target[k]]
            peak, total = max(peak, value), total + chances[k] * value
        totals[fork] = total if rule == _MEAN else peak
        if rule == _SUM and peak > -np.inf:
            total = 0.0
            for k in range(first[fork], first[fork + 1]):
                chances[k] = math.exp(values[k] + totals[target[k]] - peak)
                total += chances[k]
            for k in range(first[fork], first[fork + 1]):
                chances[k] /= total
            totals[fork] += math.log(total)


@kernel
def _forward(
    branches: Branches, first: int, end: int, chances: Floats, reached: Floats, taken: Floats
) -> None:
    for fork in range(first, end):
        for k in range(branches.first[fork], branches.first[fork + 1]):
            reached[branches.target[k]] += reached[fork] * chances[k]
            taken[branches.label[k]] += reached[fork] * chances[k]


@kernel
def _squeeze(
    branches: Branches, paid: Floats, earlier: Floats, later: Floats, prices: Floats
) -> None:
    first, target, label, _, first_fork = branches
    for block in range(len(first_fork) - 1):
        for fork in range(first_fork[block], first_fork[block + 1]):
            for k in range(first[fork], first[fork + 1]):
                prices[label[k]] = max(prices[label[k]], earlier[fork] + paid[k] + later[target[k]])
        for fork in range(first_fork[block], first_fork[block + 1]):
            for k in range(first[fork], first[fork + 1]):
                if prices[label[k]] > -np.inf:
                    excess = earlier[fork] + paid[k] - prices[label[k]]
                    earlier[target[k]] = max(earlier[target[k]], excess)

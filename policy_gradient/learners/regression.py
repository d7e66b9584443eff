"""Ridge regression on sparse rows, by conjugate gradients. Its cost is linear in the rows."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from inference.support.arrays import Floats, Ints, offsets
from inference.support.compiled import kernel
from policy_gradient.features.base import Indices, Terms


class Rows(NamedTuple):
    """Sparse rows. Each stands for ``counts`` samples, whose targets add up to ``totals``."""

    terms: Terms
    values: Floats  # beside ``terms.ids``
    counts: Floats
    totals: Floats


class Ridge(NamedTuple):
    """A regression's answer."""

    columns: Ints  # those that the rows use
    x: Floats  # on those columns
    explained: float  # Σ target × row·x, which is Σ (row·x)² + damping |x|²


def stacked(parts: Sequence[Rows]) -> Rows:
    """Join sets of rows over the same columns."""
    if len(parts) == 1:
        return parts[0]
    start = offsets(np.concatenate([np.diff(part.terms.start) for part in parts]))
    arrays = [(part.terms.ids, part.values, part.counts, part.totals) for part in parts]
    ids, values, counts, totals = map(np.concatenate, zip(*arrays, strict=True))
    return Rows(Terms(start, ids), values, counts, totals)


def ridge(rows: Rows, damping: float, rounds: int) -> Ridge:
    """Approach the x that minimises Σ (target − row·x)² + damping |x|², starting from 0."""
    start, index = rows.terms
    used = np.zeros(index.max(initial=0) + 1, np.uint32)
    columns, numbers = np.empty_like(index), np.empty(len(index), np.uint32)
    x = np.zeros(_renumber(index, used, columns, numbers))
    renumbered = rows._replace(terms=Terms(start, cast(Ints, numbers)))
    return Ridge(columns[: len(x)], x, _conjugate_gradients(renumbered, damping, rounds, x))


@kernel
def _renumber(index: Ints, used: Indices, columns: Ints, numbers: Indices) -> int:
    """Number the columns by first use. ``used`` holds each one's number plus one."""
    count = 0
    for k in range(len(index)):
        if not used[index[k]]:
            columns[count] = index[k]
            count += 1
            used[index[k]] = count
        numbers[k] = used[index[k]] - 1
    return count


@kernel
def _conjugate_gradients(rows: Rows, damping: float, rounds: int, x: Floats) -> float:
    (start, columns), values, counts, totals = rows
    residual, diagonal = np.zeros(len(x)), np.zeros(len(x))
    direction, image = np.zeros(len(x)), np.zeros(len(x))
    for row in range(len(counts)):
        for k in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            residual[columns[k]] += values[k] * totals[row]
            diagonal[columns[k]] += values[k] * values[k] * counts[row]
    previous, explained = np.inf, 0.0
    for _ in range(rounds):
        size = 0.0
        for j in range(len(x)):
            image[j] = residual[j] / (diagonal[j] + damping)
            size += residual[j] * image[j]
        if size < 1e-20:  # solved, to rounding
            break
        for j in range(len(x)):
            direction[j] = image[j] + size / previous * direction[j]
            image[j] = damping * direction[j]
        for row in range(len(counts)):
            first, last, along = np.uint64(start[row]), np.uint64(start[row + 1]), 0.0
            for k in range(first, last):
                along += values[k] * direction[columns[k]]
            along *= counts[row]
            for k in range(first, last):
                image[columns[k]] += values[k] * along
        curvature = 0.0
        for j in range(len(x)):
            curvature += direction[j] * image[j]
        for j in range(len(x)):
            x[j] += size / curvature * direction[j]
            residual[j] -= size / curvature * image[j]
        previous, explained = size, explained + size * size / curvature
    return explained

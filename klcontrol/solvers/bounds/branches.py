"""Bundles of ties, each as a layered graph that the groups of agents pass through in turn.

A *bundle* is a table, or a few counts of one time. A *block* is a bundle and a group with a part in
it, and its *labels* are what the group can show there: a *code*, with a digit for each tie. The
digit is the number of seats taken, or the group's part of the index into a table. A *fork* is the
code of the groups so far, and has a *branch* for each label of the next block. A way through the
graph earns what the bundle pays for those labels.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints, offsets, ranges
from klcontrol.solvers.bounds.ties import Ties

BITS = 10  # of a digit; a bundle's last digit takes all the bits that are left
_BYTES_PER_BRANCH = 120


class Branches(NamedTuple):
    """In the order of their forks, which is that of the blocks. All ways end in the last fork."""

    first: Ints  # of each fork's branches
    target: Ints
    label: Ints
    roots: Ints  # each bundle's first fork
    first_fork: Ints  # of each block


class Blocks(NamedTuple):
    """In the order of their groups. Block b has the labels ``first[b]:first[b + 1]``."""

    group: Ints
    bundle: Ints
    first: Ints
    code: Ints  # of each label


def distinct_pairs(small: Ints, large: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct pairs in rising order, as two columns, and the number of each given one."""
    values, rank = np.unique(large, return_inverse=True)
    keys, number = np.unique(small * len(values) + rank, return_inverse=True)
    return keys // max(len(values), 1), values[keys % max(len(values), 1)], number


def digit_places(bundle: Ints) -> Ints:
    """Each tie's place within its bundle."""
    sizes, place = np.bincount(bundle), np.empty(len(bundle), np.int64)
    place[np.argsort(bundle, kind="stable")] = ranges(0 * sizes, sizes)
    return place


def digit_of(code: Ints, place: Ints | int, digits: Ints) -> Ints:
    """The digit at a place, in codes of so many ``digits``."""
    return np.asarray((code >> BITS * place) & np.where(digits > place + 1, 2**BITS - 1, -1))


def lay_out(ties: Ties, bundle: Ints, last_group: Ints, blocks: Blocks) -> tuple[Branches, Floats]:
    """The branches and their rewards, given each tie's bundle and the last group in that tie."""
    n_bundles, rule = int(bundle.max(initial=-1)) + 1, _Rule(ties, bundle, last_group)
    # Forks are numbered as they are made. Each bundle's latest are ``count`` from ``latest`` on.
    codes, made = np.zeros(n_bundles, np.int64), n_bundles
    latest, count = np.arange(n_bundles), np.ones(n_bundles, np.int64)
    closing = np.zeros(n_bundles, np.int64)
    np.maximum.at(closing, bundle, last_group)
    parts, total = [(*np.zeros((5, 0), np.int64), np.zeros(0))], 0
    for own in np.split(np.arange(len(blocks.group)), np.flatnonzero(np.diff(blocks.group)) + 1):
        bundles, n_forks = blocks.bundle[own], count[blocks.bundle[own]]
        forks, fork_block = ranges(latest[bundles], n_forks), own.repeat(n_forks)
        widths = blocks.first[fork_block + 1] - blocks.first[fork_block]
        total += widths.sum()
        ties.reach.limits.check(_BYTES_PER_BRANCH * total, "the ties", "use fewer of them")
        label, block = ranges(blocks.first[fork_block], widths), fork_block.repeat(widths)
        within, group = blocks.bundle[block], blocks.group[block]
        after, reward = rule.add(within, group, codes[forks].repeat(widths), blocks.code[label])
        goes_on, target = closing[within] > group, np.full(len(label), -1)
        of_new, new, number = distinct_pairs(within[goes_on], after[goes_on])
        if made + len(new) > len(codes):
            codes = np.resize(codes, 2 * (made + len(new)))
        codes[made : made + len(new)], target[goes_on] = new, made + number
        latest[bundles] = made + np.searchsorted(of_new, bundles)
        count[bundles] = made + np.searchsorted(of_new, bundles, "right") - latest[bundles]
        made += len(new)
        parts.append((forks, n_forks, widths, target, label, reward))
    forks, n_forks, widths, target, label, reward = map(np.concatenate, zip(*parts, strict=True))
    rank = np.append(np.argsort(forks), made)
    return Branches(
        offsets(widths), rank[target], label, rank[:n_bundles], offsets(n_forks)
    ), reward


class _Rule:
    """What a label adds to a fork's code, and what it earns."""

    def __init__(self, ties: Ties, bundle: Ints, last_group: Ints) -> None:
        self._counts, self._last_group, sizes = ties.counts, last_group, np.bincount(bundle)
        self._sizes, self._tie_at = sizes, np.full((sizes.max(initial=0), len(sizes)), -1)
        self._tie_at[digit_places(bundle), bundle] = np.arange(len(bundle))
        tables = [table.reward for table in ties.tables]
        self._values = np.concatenate([[], *map(np.ravel, tables)])
        self._table_at = offsets([table.size for table in tables])[:-1]
        self._table_at -= np.array([table.ndim for table in tables], np.int64)  # see ``Marks.step``

    def add(self, bundle: Ints, group: Ints, code: Ints, shown: Ints) -> tuple[Ints, Floats]:
        after, earned, n_counts = 0 * code, np.zeros(len(code)), len(self._counts.size)
        for place, ties in enumerate(self._tie_at):
            at = np.flatnonzero(ties[bundle] >= 0)
            tie, digits = ties[bundle[at]], self._sizes[bundle[at]]
            before, more = digit_of(code[at], place, digits), digit_of(shown[at], place, digits)
            digit, is_open = before + more, self._last_group[tie] > group[at]
            read = (tie >= n_counts) & ~is_open
            earned[at[read]] = self._values[self._table_at[tie[read] - n_counts] + digit[read]]
            counted = tie < n_counts
            size, each, reward = (part[tie[counted]] for part in self._counts[:3])
            paid, due = (
                (heads >= size) * np.where(each, heads, 1)
                for heads in (before[counted], digit[counted])
            )
            earned[at[counted]] += np.where(due > paid, reward, 0.0) * (due - paid)
            digit[counted] = np.minimum(digit[counted], size)
            after[at] += (digit * is_open) << BITS * place
        return after, earned

"""What to join next, so that the upper bound falls most.

It lets one agent be half in each of two counts at once, unless they are in a bundle. And it lets
groups that are unsure of their labels show them in concert, so each bundle's slack is put down to
the pairs of groups that are both unsure of one of its ties.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, triu

from inference.support.arrays import Floats, Ints, offsets, ranges
from klcontrol.solvers.bounds.branches import BITS, digit_of, distinct_pairs
from klcontrol.solvers.bounds.chains import Chains
from klcontrol.solvers.bounds.groups import Groups, members_of

_MOST_FORKS = 243  # in a block: five quorums of two
_LEAST_OVERLAP = 1e-6
_GROWTH = 2.0  # of the terms, from one grouping to the next
_WORTHWHILE = 0.02  # of the greatest gain
_RIVAL = 0.3  # of the gain of a merge that is put off, and that this one would make dearer
_MOST_PAIRS = 2e7  # that are ranked
_TERMS_PER_BRANCH = 0.2  # where the ties take most of the work, the groups grow faster
_TINY = 1e-9


def _ranked(items: Ints, meetings: Ints, weights: Floats, shares: Floats) -> tuple[Ints, Floats]:
    """Pairs of items that meet, (pair, 2), by the falling sum of weight × weight × share."""
    if not len(items) or (np.bincount(meetings) ** 2.0).sum() > _MOST_PAIRS:
        return np.zeros((0, 2), np.int64), np.zeros(0)
    present = csr_array((weights, (items, meetings)), (items.max() + 1, len(shares)))
    gains = triu(present @ diags_array(shares) @ present.T, 1, "coo")
    order = np.argsort(-gains.data, kind="stable")
    return np.stack(gains.coords, axis=1)[order], gains.data[order]


def bundled(alone: Groups, chances: Floats) -> Ints:
    """Bundle the counts that agents are torn between, from the chances of lone agents' labels."""
    ties, marks, counts = alone.chains.ties, alone.chains.marks, alone.chains.ties.counts
    gainful = (counts.reward > 0) & (counts.size > 1) & (np.diff(counts.first) < 2**BITS)
    seats = np.flatnonzero(np.isin(marks.tie, np.flatnonzero(gainful)))
    tie, taken = marks.tie[seats], 1 - chances[alone.blocks.first[alone.block[seats]]]
    layer = marks.agent[seats] * ties.reach.steps + ties.time[counts.place[counts.first[tie]]] - 1
    pairs, gains = _ranked(tie, layer, np.maximum(taken, _TINY), np.ones(ties.reach.n_layers))
    bundle, members = alone.bundle.copy(), {tie: [tie] for tie in range(len(counts.size))}
    for pair in pairs[gains > _LEAST_OVERLAP]:
        a, b = bundle[pair].tolist()
        if a != b and (counts.size[members[a] + members[b]] + 1.0).prod() <= _MOST_FORKS:
            bundle[members[b]] = a
            members[a] += members.pop(b)
    return np.unique(bundle, return_inverse=True)[1]


def _gains(groups: Groups, chances: Floats, slack: Floats) -> tuple[Ints, Floats]:
    """Rank the pairs of groups by their part in the slack."""
    blocks, sizes = groups.blocks, np.bincount(groups.bundle)
    digits = sizes[blocks.bundle[groups.of_label]]
    label, place = np.arange(len(chances)).repeat(digits), ranges(0 * digits, digits)
    block, digit = groups.of_label[label], digit_of(blocks.code[label], place, digits[label])
    widths = sizes[blocks.bundle]  # a *column* is a block and one of its digits
    column, _, number = distinct_pairs(offsets(widths)[block] + place, digit)
    likeliest = np.zeros(widths.sum())
    np.maximum.at(likeliest, column, np.bincount(number, chances[label]))
    doubt, tie = (
        np.sqrt(np.maximum(1 - likeliest, _TINY)),
        ranges(offsets(sizes)[blocks.bundle], widths),
    )
    of_tie = np.arange(len(sizes)).repeat(sizes)
    total = np.bincount(of_tie, np.bincount(tie, doubt) ** 2 - np.bincount(tie, doubt**2))
    shares = np.maximum(slack, _TINY) / np.maximum(total, _TINY)
    return _ranked(blocks.group.repeat(widths), tie, doubt, shares[of_tie])


def terms(chains: Chains, agents: Ints) -> float:
    """About how many terms a pass over one group takes."""
    sizes = chains.sizes[agents].astype(float)
    return float((sizes.prod(axis=0) * (chains.ways[agents] / sizes).sum(axis=0)).sum())


def merged(groups: Groups, chances: Floats, slack: Floats) -> tuple[Ints, float] | None:
    """Larger groups and their terms, which are a few times as many; None if no tie is shared."""
    chains, (pairs, gains) = groups.chains, _gains(groups, chances, slack)
    members, leader = dict(enumerate(members_of(groups.group))), np.arange(groups.n_groups)
    prices = [terms(chains, agents) for agents in members.values()]
    total = sum(prices)
    most = total + _TERMS_PER_BRANCH * len(groups.reward)
    ranked = gains >= _WORTHWHILE * gains.max(initial=0)
    while len(pairs) and len(members) == groups.n_groups:
        most, put_off = most * _GROWTH, np.zeros(groups.n_groups)
        for pair, gain in zip(pairs[ranked], gains[ranked].tolist(), strict=True):
            a, b = both = leader[pair].tolist()
            if a == b or gain < _RIVAL * put_off[both].max():
                continue
            price = terms(chains, agents := np.append(members[a], members[b]))
            if total + price - prices[a] - prices[b] > most:
                put_off[both] = np.maximum(put_off[both], gain)
                continue
            total, prices[a] = total + price - prices[a] - prices[b], price
            members[a], leader[leader == b], put_off[a] = agents, a, put_off[both].max()
            del members[b]
    return (np.unique(leader[groups.group], return_inverse=True)[1], total) if len(pairs) else None

"""Quorum rewards as chains of head counts.

An agent that can count toward some quorum at a time has a *site* variable: 0, or which of those
states it is in. A quorum at one time, if enough of its members can be there, is a *count chain*
with a *link* for each of them: a sparse factor on (count before, site, count after), with counts
capped at the quorum. The link that completes the quorum pays the reward.
"""

from typing import NamedTuple

import numpy as np

from inference.support.arrays import Bools, Floats, Ints, ranges
from klcontrol.model.reach import Reach


class Counting(NamedTuple):
    """Sites, links (chain by chain, in order) and the links' entries."""

    site_layer: Ints
    site_size: Ints
    node_site: Ints  # the value of the site variable in each node; 0 without one

    quorum: Ints  # of each link, like the next five
    site: Ints
    is_first: Bools
    is_last: Bools
    size_after: Ints  # the states of the count after it
    n_entries: Ints

    link: Ints  # of each entry, like the rest
    entries: Ints  # (entry, 3): count before, site, count after
    reward: Floats
    completes: Bools


def count_heads(reach: Reach, agent_rank: Ints, contested: Ints | None = None) -> Counting:
    """Lay out the count chains. Each visits its agents in the order of ``agent_rank``.

    The nodes that are ``contested`` get a value of their site too.
    """
    quorums = reach.problem.payoffs.quorums
    node, quorum = quorums.on(reach.state)
    layer = reach.node_layer[node]
    agent, time = reach.agent_and_time(layer)
    counts = quorums.scored[time, quorum] & quorums.members[quorums.team[quorum], agent]
    chain = time * len(quorums.state) + quorum
    order = np.flatnonzero(counts)[np.lexsort((agent_rank[agent[counts]], chain[counts]))]
    padded = np.concatenate([[-1], chain[order], [-1]])
    bounds = np.flatnonzero(padded[1:] != padded[:-1])
    lengths = bounds[1:] - bounds[:-1]
    position, length = ranges(0 * lengths, lengths), lengths.repeat(lengths)
    possible = length >= quorums.size[quorum[order]]
    order, position, length = order[possible], position[possible], length[possible]
    node, quorum, layer, time = node[order], quorum[order], layer[order], time[order]

    node_site = np.zeros(len(reach.state), np.int32)
    node_site[node if contested is None else np.append(node, contested)] = 1
    marked = np.flatnonzero(node_site)
    per_layer = np.bincount(reach.node_layer[marked], minlength=reach.n_layers)
    site_layer = np.flatnonzero(per_layer)
    node_site[marked] = ranges(np.ones_like(site_layer), per_layer[site_layer])
    site, site_size = np.searchsorted(site_layer, layer), per_layer[site_layer] + 1

    needed, is_last = quorums.size[quorum], position == length - 1
    n_entries = (np.minimum(position, needed) + 1) * site_size[site]
    reach.limits.check(200.0 * n_entries.sum(), "the head counts", "use fewer quorums")
    link = np.arange(len(node)).repeat(n_entries)
    before, value = np.divmod(ranges(0 * n_entries, n_entries), site_size[site][link])
    present, cap = value == node_site[node][link], needed[link]
    completes = present & (before == cap - 1)
    each = quorums.each[quorum][link]
    shares = np.where(each, completes * cap + (present & (before == cap)), completes)
    after = np.where(is_last[link], 0, np.minimum(before + present, cap))
    return Counting(
        site_layer=site_layer,
        site_size=site_size,
        node_site=node_site,
        quorum=quorum,
        site=site,
        is_first=position == 0,
        is_last=is_last,
        size_after=np.where(is_last, 1, np.minimum(position + 1, needed) + 1),
        n_entries=n_entries,
        link=link,
        entries=np.array([before, value, after], np.int32).T,
        reward=shares * quorums.reward[time, quorum][link],
        completes=completes,
    )

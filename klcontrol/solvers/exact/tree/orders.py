"""What the structure of a problem suggests to the planner: orders, and factors to join."""

import heapq
from itertools import groupby

import numpy as np

from inference.support.arrays import Ints
from klcontrol.encoding.builder import Encoding

_JOINT_COUNTS = 256  # the most joint states of the counts in one joined factor
_POSITION, _COUNT, _SITE = range(3)


def proposed_orders(encoding: Encoding) -> dict[str, Ints]:
    """Elimination orders. Each ends with the first agent, where a walk over the agents begins."""
    reach, noun = encoding.reach, encoding.problem.agent_noun
    by_kind = np.arange(reach.n_layers), encoding.seen_layer, encoding.passed_layer
    layers = np.concatenate(by_kind)
    kind = np.repeat([_POSITION, _SITE, _COUNT], list(map(len, by_kind)))
    variables = np.arange(len(layers)) + (kind != _POSITION)
    agent, time = reach.agent_and_time(layers)
    later_first, position = -encoding.agent_rank[agent], kind == _POSITION

    # Going forward carries nothing but the position, if only the last step couples the agents.
    forward = len(reach.starts) == 1 and (time[~position] == reach.problem.horizon).all()
    along = time if forward else -time

    def order(*keys: Ints) -> Ints:
        return np.asarray(variables[np.lexsort(keys[::-1])])

    within_step = np.where(position, _SITE + 1, kind)
    return {
        "paths first, then greedy": order(kind, later_first, along)[: reach.n_layers],
        f"{noun} by {noun}": order(later_first, kind, along),
        "step by step": order(-time, within_step, later_first),
        f"{noun} by {noun}, carrying the counts": order(later_first, -time, within_step),
    }


def joinable_links(encoding: Encoding) -> list[list[int]]:
    """Groups of links with one site. Joined, they add an agent to several counts at once."""
    counting = encoding.counting
    sizes = (encoding.problem.payoffs.quorums.size[counting.quorum] + 1).tolist()
    groups: list[list[int]] = []
    sites = counting.site.tolist()
    for _, links in groupby(np.argsort(sites, kind="stable").tolist(), sites.__getitem__):
        states = _JOINT_COUNTS
        for link in links:
            if states * sizes[link] > _JOINT_COUNTS:
                groups.append([])
                states = 1
            groups[-1].append(encoding.first_link + link)
            states *= sizes[link]
    return [group for group in groups if len(group) > 1]


def sweeping_rank(encoding: Encoding) -> Ints:
    """Rank the agents so that few counts are open at once: next is who opens least, net."""
    counting, n_agents = encoding.counting, encoding.problem.n_agents
    agents = encoding.reach.agent_and_time(encoding.link_layer)[0].tolist()
    chains = (np.cumsum(counting.is_first) - 1).tolist()
    waiting: list[set[int]] = [set() for _ in range(int(counting.is_first.sum()))]
    joins: list[list[int]] = [[] for _ in range(n_agents)]
    for agent, chain in zip(agents, chains, strict=True):
        waiting[chain].add(agent)
        joins[agent].append(chain)
    # An agent that touches nothing open starts a new front, so it waits until there is no other.
    score = [len(own) + len(waiting) for own in joins]
    queue = sorted(zip(score, range(n_agents), strict=True))
    rank, opened, touched, placed = np.full(n_agents, -1), set(), set(), 0
    while queue:
        _, agent = heapq.heappop(queue)
        if rank[agent] >= 0:
            continue
        rank[agent], placed = placed, placed + 1
        for chain in joins[agent]:
            waiting[chain].remove(agent)
            gain = (chain not in opened) + (len(waiting[chain]) == 1)
            opened.add(chain)
            for other in sorted(waiting[chain]) if gain else ():
                score[other] -= gain + len(waiting) * (other not in touched)
                touched.add(other)
                heapq.heappush(queue, (score[other], other))
    return rank

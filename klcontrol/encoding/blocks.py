"""Factors of one role, side by side, as they go into a ``Packed`` graph."""

import math
from typing import NamedTuple

import numpy as np

from inference.support.arrays import Floats, Ints
from klcontrol.model.reach import Reach


class Block(NamedTuple):
    """A dense block has no ``entries``."""

    layer: Ints
    term: Ints
    arities: Ints
    sizes: Ints
    scopes: Ints
    entries: Ints
    reward: Floats  # none for the moves, whose many weights are written in place


def table_block(reach: Reach) -> Block:
    """Each shared table, cut down to the reachable states, at each time that it scores."""
    tables = reach.problem.payoffs.tables
    scored = [
        (term, t, table.agents * reach.steps + t - reach.now - 1)
        for term, table in enumerate(tables)
        for t in range(reach.now + 1, reach.problem.horizon + 1)
        if table.row[t] >= 0
    ]
    size = sum(math.prod(reach.sizes[layers].tolist()) for _, _, layers in scored)
    reach.limits.check(64.0 * size, "the reward tables", "score them at fewer times")
    factors, rewards = np.empty((4, len(scored)), np.int64), [np.zeros(0)]
    for k, (term, t, layers) in enumerate(scored):
        agents, row, values = tables[term]
        states = [reach.state[reach.nodes(agent, t)] for agent in agents]
        rewards.append(values[row[t]][np.ix_(*states)].ravel())
        factors[:, k] = layers[0], term, len(layers), len(rewards[-1])
    scopes = np.array([layer for _, _, layers in scored for layer in layers], np.int64)
    return Block._make((*factors, scopes, np.zeros(0, np.int32), np.concatenate(rewards)))

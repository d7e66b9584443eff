"""Lookaheads of two steps, however long the horizon, where only the last step is scored.

There an agent matters to the others only through its last site. So one pass back over its chain
gives β(node, site), the weight of getting from any node to each site, and a lookahead needs only
the first move and then a jump of weight β. Following p* for T steps takes time T, not T².
"""

import numpy as np

from inference.support.arrays import Floats, Ints, offsets
from inference.support.compiled import kernel
from klcontrol.encoding.builder import Encoding
from klcontrol.model.reach import Reach

_LONG_HORIZON = 16  # below this, a lookahead's own graph is as quick to build
_MEMORY_SHARE = 1 / 4  # of the limit


def has_shortcuts(encoding: Encoding) -> bool:
    """Whether the problem is of this kind, forbids nothing, and has room for β."""
    problem, reach = encoding.problem, encoding.reach
    size = 8.0 * len(reach.state) * encoding.counting.site_size.max(initial=1)
    return (
        problem.horizon >= _LONG_HORIZON
        and not any(map(problem.payoffs.scores, range(problem.horizon)))
        and not problem.payoffs.tables
        and not problem.payoffs.moves
        and not problem.payoffs.forbids
        and reach.limits.fits(size / _MEMORY_SHARE)
    )


class Shortcuts:
    """β at one λ, over the nodes of the whole problem's encoding."""

    def __init__(self, encoding: Encoding, lam: float) -> None:
        self._reach = reach = encoding.reach
        problem, width = reach.problem, encoding.counting.site_size.max(initial=1)
        last = np.flatnonzero(reach.node_layer % reach.steps == reach.steps - 1)
        agents, sites = reach.node_layer[last] // reach.steps, encoding.counting.node_site[last]
        # One state stands for each site. The encoding will pay its reward, so β leaves that out.
        self._states = np.zeros((problem.n_agents, width), np.int64)
        self._states[agents, sites] = reach.state[last]
        earned, standing = (
            problem.payoffs.own_rewards(problem.horizon, agents, states)
            for states in (reach.state[last], self._states[agents, sites])
        )
        self._beta = np.full((len(reach.state), width), -np.inf)
        self._beta[last, sites] = (earned - standing) / lam
        chains = (reach.node_start, reach.edge_start, reach.ends, reach.log_passive)
        _pass_back(*chains, reach.steps, self._beta)

    def reach_from(self, t: int, states: Ints, agents: Ints | None = None) -> Reach | None:
        """Two layers for each of ``agents``, from ``states`` (batch, agent) if all are in reach."""
        reach, problem, n_nodes = self._reach, self._reach.problem, len(self._beta)
        agents = np.arange(problem.n_agents) if agents is None else agents
        if t > problem.horizon - 3 or (reach.find(t, states, agents) < 0).any():
            return None
        targets, log_q = problem.passive.moves(states)
        targets, log_q = targets.swapaxes(0, 1), log_q.swapaxes(0, 1)
        column, row, move = np.nonzero(log_q > -np.inf)
        arrivals = reach.find(t + 1, targets[column, row, move], agents[column])
        keys, arrival = np.unique(column * n_nodes + arrivals, return_inverse=True)
        owner, nodes = np.divmod(keys, n_nodes)
        source, site = np.nonzero(self._beta[nodes] > -np.inf)
        keys, end = np.unique(owner[source] * n_nodes + site, return_inverse=True)
        end_owner, end_site = np.divmod(keys, n_nodes)

        # Each agent's first layer goes before its second, and ends are numbered within layers.
        def in_layers(first: Ints, second: Ints) -> tuple[Ints, Ints]:
            layers = np.concatenate([2 * first, 2 * second + 1])
            return offsets(np.bincount(layers)), layers.argsort(kind="stable")

        first_node, first_end = (offsets(np.bincount(whose)) for whose in (owner, end_owner))
        node_start, by_node = in_layers(owner, end_owner)
        edge_start, by_edge = in_layers(column, owner[source])
        moves = np.column_stack([row, arrival - first_node[column]])
        jumps = np.column_stack(
            [source - first_node[owner[source]], end - first_end[owner[source]]]
        )
        return Reach(
            problem,
            problem.horizon - 2,
            states,
            node_start,
            np.append(reach.state[nodes], self._states[agents[end_owner], end_site])[by_node],
            edge_start,
            np.vstack([moves, jumps])[by_edge].astype(np.int32),
            np.append(move, 0 * site)[by_edge].astype(np.int32),
            np.append(log_q[column, row, move], self._beta[nodes[source], site])[by_edge],
            reach.limits,
        )


@kernel
def _pass_back(
    node_start: Ints, edge_start: Ints, ends: Ints, log_passive: Floats, steps: int, beta: Floats
) -> None:
    for layer in range(len(node_start) - 2, 0, -1):
        for edge in range(edge_start[layer], edge_start[layer + 1] if layer % steps else 0):
            source, target = (
                node_start[layer - 1] + ends[edge, 0],
                node_start[layer] + ends[edge, 1],
            )
            for site in range(beta.shape[1]):
                term = log_passive[edge] + beta[target, site]
                if term > -np.inf:
                    beta[source, site] = np.logaddexp(beta[source, site], term)
